"""The `expert_gate` gate."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from gatelab.gates.autoencoder import compute_residual
from gatelab.gates.per_expert import PerExpertGate, Scorer
from gatelab.models.inference_cache import FusedSequential
from gatelab.models.recipe import Range, Recipe
from gatelab.models.trainable import Train
from gatelab.samples import Samples, Shape
from gatelab.utils.errors import require_positive

ORIGINAL_RECIPE = Recipe(
    epochs=100, batch_size=12, optimizer="adagrad", lr=0.01, weight_decay=5e-4, schedule="constant"
)


class BinaryCrossEntropy(torch.autograd.Function):
    """Summed binary cross-entropy from logits, without the `log1p` that dominates torch's implementation."""

    generate_vmap_rule = True

    @staticmethod
    def forward(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and its gradient with respect to `logits`."""
        clamped = logits.clamp(min=-30)  # Keeps the sigmoid above 0; softplus is negligible below -30.
        probability = clamped.sigmoid()
        logit_gradient = probability - target
        return clamped.sub_(probability.log_()).addcmul(logits, target, value=-1).sum(), logit_gradient

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
        context.mark_non_differentiable(output[1])
        context.set_materialize_grads(False)
        context.save_for_backward(output[1])

    @staticmethod
    def backward(context: Any, gradient: Tensor, _: Any) -> tuple[Tensor, None]:
        return context.saved_tensors[0] * gradient, None


class TaskAutoencoder(Scorer):
    """One expert's autoencoder. See `ExpertGate`."""

    center: Tensor  # [feature_count]

    def __init__(
        self,
        shape: Shape,
        code: int = 100,
        temperature: float = 2.0,
        error: Literal["norm", "sum", "mean"] = "norm",
    ) -> None:
        super().__init__(shape)
        require_positive(code=code, temperature=temperature)
        self.temperature, self.error_scale = temperature, error
        self.net = FusedSequential(
            nn.Linear(shape.features, code), nn.ReLU(), nn.Linear(code, shape.features)
        )
        self.register_buffer("center", torch.zeros(shape.features))
        self.register_load_state_dict_pre_hook(_add_missing_center)

    def on_train_start(self, data: Samples) -> None:
        self.center = data.x.mean(0).to(self.center)

    def loss(self, batch: Samples) -> Tensor:
        logits = self.net(batch.x - self.center).to(batch.x.dtype)
        return BinaryCrossEntropy.apply(logits, batch.x)[0] / len(batch)

    def compute_error(self, z: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(compute_residual(self.net.forward_sigmoid(z - self.center), z), dim=1)
        if self.error_scale == "norm":
            return norm
        return norm.square() / (z.shape[1] if self.error_scale == "mean" else 1)

    def forward(self, x: Tensor) -> Tensor:
        return -self.compute_error(x) / self.temperature


def _add_missing_center(scorer: TaskAutoencoder, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Weights from releases before 0.3.0 have no center, so the scorer keeps its initial zeros."""
    state.setdefault(f"{prefix}center", scorer.center)


class ExpertGate(PerExpertGate):
    """One undercomplete autoencoder per expert, on standardized features passed through a sigmoid.

    Expert Gate (Aljundi, Chakravarty and Tuytelaars 2017): z = sigmoid((x - mean) / std) is reconstructed
    through 100 ReLU units, trained by cross-entropy. The score is -error / temperature, so that its softmax
    is the paper's confidence.

    Departures: the paper takes mean and std from ImageNet; here they are pooled over the training data, and
    stay frozen when experts are added. Layers have torch's initialization, not the authors' sparse one.
    The first layer reads z minus the expert's mean z. That is the same family of functions, but on the
    all-positive z itself, AdaGrad's first steps leave most ReLU units inactive for good. The default recipe
    is 20 epochs at batch 32 without weight decay; the authors' is `ORIGINAL_RECIPE`.

    Args:
        shape: Dimensions of the routing problem.
        code: Size of the code.
        temperature: Softmax temperature.
        error: The Euclidean norm of the residual, or the sum or mean of its squares. The paper does not
            specify it. It changes confidences but not routes.
    """

    scorer = TaskAutoencoder
    recipe = Recipe(epochs=20, batch_size=32, optimizer="adagrad", lr=0.01, schedule="constant")
    search_space = {
        "code": Range(10, 500, log=True),
        "train.lr": Range(3e-3, 1e-1, log=True),
    }
    mean: Tensor
    std: Tensor

    def __init__(self, shape: Shape, **settings: Any) -> None:
        super().__init__(shape, **settings)
        self.register_buffer("mean", torch.zeros(shape.features))
        self.register_buffer("std", torch.ones(shape.features))

    def fit(self, data: Samples, train: Train) -> None:
        constant = data.x.amin(0) == data.x.amax(0)  # The float32 std of a constant column is not exactly 0.
        self.mean = data.x.mean(0)
        self.std = (data.x - self.mean).square_().mean(0).sqrt().masked_fill(constant, 1.0)
        super().fit(data, train)

    def transform(self, x: Tensor) -> Tensor:
        return (x - self.mean).div_(self.std).sigmoid_()

    def errors(self, x: Tensor) -> Tensor:
        """Return reconstruction errors, `[sample_count, expert_count]`."""
        return -self.scores(x) * self.scorers[0].temperature

    def confidence(self, x: Tensor) -> Tensor:
        """Return the paper's temperature softmax, `[sample_count, expert_count]`."""
        return self.scores(x).softmax(1)

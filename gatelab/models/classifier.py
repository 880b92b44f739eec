"""The default model of an expert for which the user supplies none."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gatelab.models.architectures import build_small_cnn
from gatelab.models.perceptron import build_perceptron
from gatelab.models.trainable import Trainable
from gatelab.samples import Samples, Shape
from gatelab.utils.compute import enable_onednn_matmul
from gatelab.utils.seeds import use_seed

HIDDEN_WIDTH = 128
BATCH_SIZE = 1024


class Classifier(Trainable):
    """A weighted mean of a logistic regression and a small network, over the classes in `shape`.

    Either part may be absent. Format 1 classifiers have only the network.

    Args:
        shape: Dimensions of the data. A three-dimensional `shape.sample` selects a CNN, not a perceptron.
    """

    classes: Tensor
    center: Tensor | None  # [feature_count]
    scale: Tensor | None  # [feature_count]
    weight: Tensor | None  # [class_count, feature_count]
    bias: Tensor | None  # [class_count]
    network_share: Tensor | None

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        classes = sorted({label for expert_classes in shape.classes for label in expert_classes})
        self.register_buffer("classes", torch.tensor(classes), persistent=False)
        for name in ("center", "scale", "weight", "bias", "network_share"):
            self.register_buffer(name, None)
        self.net: nn.Module | None = None

    @staticmethod
    def restore(shape: Shape, state: Mapping[str, Tensor]) -> "Classifier":
        """Rebuild an expert's classifier from its `state_dict`."""
        classifier = Classifier(shape)
        if any(key.startswith("net.") for key in state):
            with use_seed(0):
                classifier.add_network(HIDDEN_WIDTH)
        classifier.load_state_dict(state)
        return classifier.eval()

    def add_network(self, hidden_width: int) -> None:
        """Add an untrained network. `hidden_width` applies to the perceptron."""
        sample, class_count = self.shape.sample, len(self.classes)
        if len(sample) == 3:
            self.net = nn.Sequential(nn.Unflatten(1, sample), build_small_cnn(sample, class_count))
        else:
            self.net = build_perceptron(self.shape.features, (hidden_width,), class_count)

    def standardize(self, x: Tensor) -> Tensor:
        """Rescale features, whose spread within one expert differs from that in the pooled data."""
        return x if self.center is None or self.scale is None else (x - self.center).div_(self.scale)

    def forward(self, x: Tensor) -> Tensor:
        """Map `[batch, features]` to probabilities `[batch, len(self.classes)]`."""
        x = self.standardize(x)
        if self.net is not None and self.network_share is None:
            return self.net(x).softmax(1)
        probabilities = F.linear(x, self.weight, self.bias).softmax(1)  # type: ignore[arg-type]
        if self.net is None:
            return probabilities
        return probabilities.lerp(self.net(x).softmax(1), self.network_share)  # type: ignore[arg-type]

    @torch.no_grad()
    def predict_probabilities(self, x: Tensor) -> Tensor:
        """Call `forward` in batches, without gradients."""
        with enable_onednn_matmul(len(x)):
            return torch.cat([self(rows) for rows in x.split(BATCH_SIZE)])

    def loss(self, batch: Samples) -> Tensor:
        """Return the network's cross-entropy."""
        assert self.net is not None
        return F.cross_entropy(self.net(self.standardize(batch.x)), torch.searchsorted(self.classes, batch.y))

"""Base class of every gate."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from gatelab.models.inference_cache import InferenceCache, use_inference_cache
from gatelab.models.recipe import Range, Recipe, SearchSpace
from gatelab.models.trainable import Trainable
from gatelab.samples import Samples, Shape
from gatelab.utils.compute import enable_onednn_matmul

OWNER_NOTE = "learns only which expert is best on each sample, not the quality of each expert"


class ScoreShapeError(ValueError):
    """A gate's `forward` did not return one score per sample and expert."""


@dataclass(frozen=True)
class Uses:
    """The data that a gate depends on. Reports show it beside the gate's accuracy.

    Attributes:
        all_data: The gate is fitted on all experts' data at once.
        labels: The gate uses class labels for routing.
        stored_samples: The fitted gate contains training samples.
    """

    all_data: bool = True
    labels: bool = False
    stored_samples: bool = False


class Gate(Trainable):
    """A module that scores every expert for every sample. The highest score selects the expert.

    A subclass implements `forward`; a closed-form gate also implements `fit`. The constructor's typed
    keyword arguments become the `gate.*` config keys.

    Args:
        shape: Dimensions of the routing problem.

    Attributes:
        recipe: Default training settings, or None for a gate that never calls `train`.
        search_space: Settings that `gatelab sweep` searches.
        uses: The data that the gate depends on.
        predicts_quality: With outcomes, scores are each expert's predicted quality. False for a gate that
            learns from `Samples.expert`, the best expert, alone.
        log_prior: Log of each expert's fraction of the training samples, `[expert_count]`.
    """

    recipe: ClassVar[Recipe | None] = Recipe()
    search_space: ClassVar[SearchSpace] = {"train.lr": Range(1e-4, 1e-1, log=True)}
    uses: Uses = Uses()
    predicts_quality: bool = True
    log_prior: Tensor
    _inference_cache: InferenceCache | None = None  # Set by `freeze_gate`.

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.register_buffer("log_prior", torch.zeros(shape.experts), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Score a batch. A row's scores must not depend on other rows.

        Args:
            x: Encoded samples, `[batch_size, feature_count]`.

        Returns:
            Raw scores without softmax, `[batch_size, expert_count]`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement forward(x).")

    def on_train_start(self, data: Samples) -> None:
        counts = data.expert.bincount(minlength=self.shape.experts).clamp(min=1)
        self.log_prior.copy_((counts / counts.sum()).log())

    def loss(self, batch: Samples) -> Tensor:
        """Return the default training loss.

        With one owner per sample it is the cross-entropy with logit adjustment, so that scores do not favor
        large experts. With outcomes it is the mean squared error to the observed cells of `batch.quality`.
        """
        scores = self(batch.x)
        require_score_shape(self, scores, len(batch))
        if batch.quality is not None:
            is_observed = batch.quality.isfinite()
            errors = (scores - batch.quality.nan_to_num()) * is_observed
            return errors.square().sum() / is_observed.sum().clamp(min=1)
        return F.cross_entropy(scores + self.log_prior, batch.expert)

    def classify(self, x: Tensor, expert: Tensor) -> Tensor | None:
        """Predict each row's class within an expert.

        Args:
            x: Encoded samples, `[batch_size, feature_count]`.
            expert: Expert indices, `[batch_size]`.

        Returns:
            Values of `Samples.y`, `[batch_size]`, or None if the gate does not predict classes.
        """
        return None

    def notes(self) -> list[str]:
        """Return remarks that reports show with this gate's results."""
        return [OWNER_NOTE] if self.shape.outcomes and not self.predicts_quality else []

    def train(self, mode: bool = True) -> Self:
        self._inference_cache = None  # `fit`, `add`, `remove` and `load_state_dict` all call `train`.
        return super().train(mode)

    def scores(self, x: Tensor, batch_size: int = 1024) -> Tensor:
        """Run `forward` in batches on the gate's device, without gradients.

        Args:
            x: Encoded samples, `[sample_count, feature_count]`.
            batch_size: Maximum rows per call of `forward`.

        Returns:
            Float32 scores on the CPU, `[sample_count, expert_count]`.
        """
        with self._enter_inference(x, batch_size) as device:
            if len(x) <= batch_size:
                return self(x.to(device)).float().cpu()
            return torch.cat([self(rows.to(device)) for rows in x.split(batch_size)]).float().cpu()

    def predict_fine_classes(self, x: Tensor, expert: Tensor, batch_size: int = 1024) -> Tensor | None:
        """Run `classify` in batches, as `scores` runs `forward`."""
        classes = []
        with self._enter_inference(x, batch_size) as device:
            for rows, experts in zip(x.split(batch_size), expert.split(batch_size), strict=True):
                if (batch_classes := self.classify(rows.to(device), experts.to(device))) is None:
                    return None
                classes.append(batch_classes.cpu())
        return torch.cat(classes)

    @contextmanager
    def _enter_inference(self, x: Tensor, batch_size: int) -> Iterator[torch.device]:
        """Yield the gate's device. An unfrozen gate gets a temporary cache if `x` spans several batches."""
        device, cache = self.log_prior.device, self._inference_cache
        if self.training or device.type != "cpu" or x.dtype != torch.float32:
            cache = None
        elif cache is None and len(x) > batch_size:
            cache = InferenceCache()
        with torch.no_grad(), enable_onednn_matmul(len(x)), use_inference_cache(cache):
            yield device


def require_score_shape(gate: Gate, scores: Tensor, sample_count: int) -> None:
    """Raise a `ScoreShapeError` unless `scores` is `[sample_count, expert_count]`."""
    if scores.shape != (sample_count, gate.shape.experts):
        raise ScoreShapeError(
            f"{type(gate).__name__}.forward returned shape {list(scores.shape)}; expected "
            f"[sample_count={sample_count}, expert_count={gate.shape.experts}]. "
            "Give the last layer shape.experts outputs."
        )


def freeze_gate(gate: Gate) -> Gate:
    """Keep the gate's inference cache across calls. Weights must not change until `train` or `eval`."""
    # Saved tensors are contiguous. Another layout selects other kernels, whose rounding differs.
    for tensor in (*gate.parameters(), *gate.buffers()):
        tensor.data = tensor.data.contiguous()
    gate._inference_cache = InferenceCache()
    return gate

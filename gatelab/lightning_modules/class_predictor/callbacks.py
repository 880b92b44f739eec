"""Callbacks that learn the class grouping from training data, and one that monitors a mixture's routing."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from pytorch_lightning import Callback, Trainer

from gatelab.metrics.gating import compute_expert_loads, get_assignments
from gatelab.models.specialties import assign_elasso, assign_fully_balanced
from gatelab.utils.errors import InputError, require_positive
from gatelab.utils.seeds import derive_seed

SpecialtyRule = Literal["fully_balanced", "elasso"]
MAX_CONFUSION_SAMPLES = 50_000


@dataclass(eq=False)
class UpdateSpecialties(Callback):
    """Alternate a `Generalist`'s SGD steps with updates of its specialties."""

    every: float  # interval between updates, in epochs
    samples: int
    rule: SpecialtyRule = "fully_balanced"
    weight: float | None = None  # size penalty of the elasso rule

    def __post_init__(self) -> None:
        require_positive(update_every=self.every, update_samples=self.samples)
        if (self.weight or 0) < 0:
            raise InputError(f"partition.weight must be at least 0, not {self.weight}.")

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        steps_per_epoch = int(trainer.num_training_batches)
        step = trainer.current_epoch * steps_per_epoch + index + 1
        if step % min(
            max(1, round(self.every * steps_per_epoch)), (trainer.max_epochs or 1) * steps_per_epoch
        ):
            return
        generator = torch.Generator().manual_seed(derive_seed(module.seed, f"update after step {step}"))
        counts, specialty = module.accumulate_predictions(self.samples, generator), module.model.specialty
        if self.rule == "elasso":
            # By default, the penalty for an imbalance of one class is a third of a class's samples.
            weight = float(counts.sum()) / 3 / counts.shape[1] ** 0.5 if self.weight is None else self.weight
            specialty.copy_(assign_elasso(counts, specialty, weight, generator))
        else:
            specialty.copy_(assign_fully_balanced(counts, generator))


@dataclass(eq=False)
class MeasureConfusion(Callback):
    """Fill `ConfusionEstimator.confusion` with summed probabilities, since training error may be zero."""

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        generator = torch.Generator().manual_seed(module.seed)
        module.model.confusion.copy_(
            module.accumulate_predictions(MAX_CONFUSION_SAMPLES, generator, soft=True)
        )


@dataclass(eq=False)
class TrackRouting(Callback):
    """Log a `TopKMixture`'s `val_routing_stability` and validation `load/INDEX` after each epoch."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.first_expert = module.compute_validation_weights().argmax(1)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        weights = module.compute_validation_weights()
        previous, self.first_expert = self.first_expert, weights.argmax(1)
        loads = compute_expert_loads(get_assignments(weights.numpy()))
        metrics = {f"load/{index}": load for index, load in enumerate(loads.tolist())}
        metrics["val_routing_stability"] = (previous == self.first_expert).double().mean().item()
        module.log_dict(metrics, sync_dist=True)

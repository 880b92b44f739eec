"""The interface between the harness and a training backend."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from gatelab.gates import Gate, Recipe, Trainable
from gatelab.lightning_modules.losses import LOSS_NAME, average_by_name
from gatelab.lightning_modules.random_state import seed_all_generators
from gatelab.lightning_modules.training_modes import enable_training, find_frozen_modules
from gatelab.models.trainable import EpochHook
from gatelab.samples import Samples
from gatelab.utils.seeds import derive_seed


class DivergenceError(ArithmeticError):
    """A training loss became NaN or infinite."""


@dataclass(eq=False)
class TrainingJob:
    """One call of `train`.

    Attributes:
        modules: Independent modules, each of which minimises its own `loss`.
        datasets: The training samples of each module.
        recipe: The optimiser, schedule and batch size.
        record_metrics: Receives each epoch's metrics.
        on_epoch_end: The gate's hook, which may return more metrics.
        gate: The gate that consists of exactly these modules, if there is one.
        validation: Samples on which `gate` is scored during training.
        error: The exception that ended the job, when it ran together with other jobs.
    """

    modules: Sequence[Trainable]
    datasets: Sequence[Samples]
    recipe: Recipe
    record_metrics: Callable[[Mapping[str, float]], None]
    on_epoch_end: EpochHook | None = None
    gate: Gate | None = None
    validation: Samples | None = None
    error: BaseException | None = None
    root: nn.Module = field(init=False)  # contains the gate and the modules

    def __post_init__(self) -> None:
        parts = set(self.gate.modules()) if self.gate else set()
        self.root = nn.ModuleList([*filter(None, [self.gate]), *(m for m in self.modules if m not in parts)])
        self._frozen_modules = [frozen for module in self.modules for frozen in find_frozen_modules(module)]

    def enable_training(self) -> None:
        """Put the modules in training mode, except for their frozen submodules."""
        enable_training(nn.ModuleList(self.modules), self._frozen_modules)
        self._is_training = True

    @torch.no_grad()
    def end_epoch(self, epoch: int, means: Mapping[Trainable, Mapping[str, float]]) -> dict[str, float]:
        """Check the losses, switch to eval mode, run the gate's hook, and return the epoch's metrics.

        Args:
            epoch: The index of the finished epoch.
            means: Each module's step values, averaged over the epoch.

        Raises:
            DivergenceError: If a loss is not finite.
        """
        for module, values in means.items():
            if not math.isfinite(loss := values[LOSS_NAME]):
                owner = f" for expert {module.shape.names[0]!r}" if module.shape.experts == 1 else ""
                raise DivergenceError(
                    f"the loss of {type(module).__name__}{owner} is {loss} in epoch {epoch + 1}; "
                    f"expected a finite value. Try a train.lr below {self.recipe.lr}."
                )
        metrics = average_by_name(means.values())
        if self._is_training:
            self.root.eval()
            self._is_training = False
        if self.on_epoch_end:
            with seed_all_generators(derive_seed(self.modules[0].seed, f"hook {epoch}")):
                hook_metrics = self.on_epoch_end(epoch)
            if isinstance(hook_metrics, Mapping):
                metrics |= {name: float(value) for name, value in hook_metrics.items()}
        return metrics


@dataclass
class TrainingBackend(ABC):
    """A way to run `train`. All backends use the same batches, and agree up to rounding and random noise.

    Attributes:
        trainer_arguments: Keyword arguments for Lightning's `Trainer`.
    """

    trainer_arguments: Mapping[str, Any]

    @abstractmethod
    def run_job(self, job: TrainingJob) -> None:
        """Train the job's modules in place, and leave them on the CPU."""

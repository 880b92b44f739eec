"""The `train` function that every gate receives in `fit`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from gatelab.gates import Gate, Recipe, Trainable
from gatelab.lightning_modules.backends import select_backend
from gatelab.lightning_modules.backends.base import TrainingJob
from gatelab.lightning_modules.joint_training import submit_job
from gatelab.lightning_modules.training_modes import record_training_modes
from gatelab.models.trainable import EpochHook
from gatelab.samples import Samples
from gatelab.utils.compute import enable_onednn_matmul
from gatelab.utils.seeds import use_seed


class Harness:
    """Implements `gatelab.Train` on the fastest backend that honours the Trainer arguments.

    Args:
        recipe: The default recipe of each `train` call.
        trainer: Keyword arguments for Lightning's `Trainer`. `max_epochs` replaces `recipe.epochs`.
        workers: The number of CPU threads that may train modules concurrently.
        on_epoch: Called after every epoch with its index and metrics. The index starts at 0 and continues
            across `train` calls, so it is the position in `curves["train_loss"]`.

    Attributes:
        curves: Each metric's values by epoch.
    """

    def __init__(
        self,
        recipe: Recipe | None = None,
        trainer: Mapping[str, Any] | None = None,
        workers: int = 1,
        on_epoch: Callable[[int, Mapping[str, float]], None] | None = None,
    ) -> None:
        trainer_arguments = dict(trainer or {})
        self.recipe = recipe or Recipe()
        if epoch_count := trainer_arguments.pop("max_epochs", None):
            self.recipe = replace(self.recipe, epochs=epoch_count)  # the schedule depends on it
        self.backend = select_backend(trainer_arguments, workers)
        self.on_epoch = on_epoch
        self.curves: dict[str, list[float]] = defaultdict(list)
        self._gate: Gate | None = None
        self._validation: Samples | None = None

    def fit(self, gate: Gate, data: Samples, validation: Samples | None = None) -> Gate:
        """Fit `gate` on `data`, and return it in eval mode.

        Args:
            gate: The gate, which is changed in place.
            data: The training samples.
            validation: Samples for validation metrics. The gate's own `fit` never receives them.
        """
        self._gate, self._validation = gate, validation
        record_training_modes(gate)
        with use_seed(gate.seed), enable_onednn_matmul():
            gate.fit(data, self)
        return gate.eval()

    def __call__(
        self,
        modules: Trainable | Sequence[Trainable],
        data: Samples | Sequence[Samples],
        on_epoch_end: EpochHook | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        """Minimise each module's `loss` on its data. See `gatelab.Train`."""
        modules = [modules] if isinstance(modules, Trainable) else list(modules)
        datasets = [data] * len(modules) if isinstance(data, Samples) else list(data)
        for module, dataset in zip(modules, datasets, strict=True):
            if not isinstance(module, Trainable):
                raise TypeError(
                    f"`train` received a {type(module).__name__}; expected a Gate, a Scorer or another "
                    "gatelab.Trainable, or a list of them."
                )
            module.on_train_start(dataset)

        is_whole_gate = self._gate and set(nn.ModuleList(modules).parameters()) == set(
            self._gate.parameters()
        )
        gate, validation = (self._gate, self._validation) if is_whole_gate else (None, None)
        recipe = recipe or self.recipe
        job = TrainingJob(modules, datasets, recipe, self._record_metrics, on_epoch_end, gate, validation)
        submit_job(self.backend, job)

        with torch.no_grad():
            for module, dataset in zip(modules, datasets, strict=True):
                module.eval().on_train_end(dataset)

    def _record_metrics(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self.curves[name].append(value)
        if self.on_epoch:
            self.on_epoch(len(self.curves["train_loss"]) - 1, metrics)

"""Training in stages that are cached on disk. A finished stage is loaded, and an interrupted one resumes.

DIRECTORY/DATA/NAME-KEY/last.ckpt              written after each epoch, until the stage finishes
DIRECTORY/DATA/NAME-KEY/weights.safetensors    the final weights, with the `History` as metadata
"""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from xxhash import xxh3_128

from gatelab.lightning_modules.class_predictor.augmentation import Augmentation
from gatelab.lightning_modules.class_predictor.batch_sources import SplitSources
from gatelab.lightning_modules.class_predictor.callbacks import UpdateSpecialties
from gatelab.lightning_modules.class_predictor.module import ClassPredictorModule, EpochStepModule
from gatelab.lightning_modules.class_predictor.schedule import Schedule
from gatelab.lightning_modules.trainer import create_trainer
from gatelab.models.predictors import ClassPredictor
from gatelab.models.wide_layers import WideConv
from gatelab.utils.digests import compute_digest
from gatelab.utils.files import replace_file_atomically
from gatelab.utils.seeds import derive_seed, use_seed


@dataclass
class History:
    """Training time and per-epoch metrics of one stage."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0  # of the first process, over its threads
    curves: dict[str, list[float]] = field(default_factory=dict)


EpochCallback = Callable[[str, int, History], None]  # stage name, epoch count, history


@dataclass
class StageTrainer:
    """Train the stages of one trial, and collect each one's `History` in `histories`."""

    sources: SplitSources
    augmentation: Augmentation
    directory: Path
    seed: int
    trainer: Mapping[str, Any] = field(default_factory=dict)
    identity: Any = None  # other JSON-serialisable settings that affect the weights
    mixed_precision: bool = False  # on a GPU
    on_epoch: EpochCallback = lambda name, epochs, history: None
    histories: dict[str, History] = field(default_factory=dict)

    def train(self, name: str, model: ClassPredictor, schedule: Schedule, callback: Any = None) -> None:
        """Train `model` in place, or load its cached weights. It ends on the CPU.

        Args:
            name: Name of the stage.
            model: Its initial weights are part of the cache key, which therefore covers earlier stages.
            schedule: Optimiser settings and learning-rate schedule.
            callback: An optional Lightning callback, whose `repr` is part of the cache key.
        """
        settings = (asdict(schedule), asdict(self.augmentation), repr(callback), self.mixed_precision)
        key = compute_digest(repr(model), _compute_weights_digest(model), settings, self.seed, self.identity)
        weights_path = self.directory / self.sources.fingerprint / f"{name}-{key}" / "weights.safetensors"
        if not weights_path.exists():
            self._fit(name, model, schedule, callback, weights_path)
        model.cpu().load_state_dict(load_file(weights_path))
        with safe_open(weights_path, "pt") as file:
            self.histories[name] = History(**json.loads(file.metadata()["history"]))

    @property
    def device(self) -> torch.device:
        with self._create_trainer() as trainer:
            return trainer.strategy.root_device

    def _fit(self, name: str, model: ClassPredictor, schedule: Schedule, callback: Any, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            use_seed(self.seed),
            self._create_trainer(max_epochs=schedule.epochs) as trainer,
            # Parallel trials may share a stage, but the processes of one DDP run must all enter it.
            FileLock(path.with_name(".lock")) if trainer.world_size == 1 else nullcontext(),
        ):
            if trainer.world_size == 1 and path.exists():
                return
            module_class = self._select_module_class(trainer, callback)
            seed = derive_seed(self.seed, name)
            module = module_class(
                convert_to_channels_last(model), self.sources, schedule, self.augmentation, seed
            )
            checkpoint = StageCheckpoint(path, partial(self.on_epoch, name, schedule.epochs))
            trainer.callbacks += [callback, checkpoint] if callback else [checkpoint]  # type: ignore[attr-defined]
            resume_path = checkpoint.path if checkpoint.path.exists() else None
            trainer.fit(module, ckpt_path=resume_path, weights_only=True)

    def _select_module_class(self, trainer: Trainer, callback: Any) -> type[ClassPredictorModule]:
        """`UpdateSpecialties` and most `trainer.*` arguments need Lightning's per-batch hooks."""
        needs_batch_hooks = self.trainer.keys() - {"accelerator"} or isinstance(callback, UpdateSpecialties)
        has_vectors = len(self.sources.inputs.sample) == 1
        on_cpu = trainer.strategy.root_device.type == "cpu"
        return EpochStepModule if has_vectors and on_cpu and not needs_batch_hooks else ClassPredictorModule

    def _create_trainer(self, **defaults: Any) -> AbstractContextManager[Trainer]:
        # Lightning's "auto" would also select MPS or XLA, which lack float64 and other operations used here.
        accelerator = self.trainer.get("accelerator", "auto")
        if accelerator == "auto":
            accelerator = "cuda" if torch.cuda.is_available() else "cpu"
        on_gpu = torch.cuda.is_available() and accelerator != "cpu"
        if on_gpu and self.mixed_precision:
            defaults["precision"] = "bf16-mixed"
        if on_gpu and not self.trainer.get("deterministic"):
            defaults["benchmark"] = True
        arguments = {**self.trainer, "accelerator": accelerator}
        return create_trainer(arguments, use_distributed_sampler=False, **defaults)


class StageCheckpoint(Checkpoint):
    """Report each epoch, save a checkpoint at the module's interval, and save the final weights."""

    def __init__(self, weights_path: Path, on_epoch: Callable[[History], None]) -> None:
        self.weights_path, self.path = weights_path, weights_path.with_name("last.ckpt")
        self.on_epoch, self.history = on_epoch, History()
        self.saved_seconds = 0.0  # the training time at the last checkpoint

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.history)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history = History(**state)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self.start_time, self.cpu_start_time = time.perf_counter(), time.process_time()

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self.history.seconds += time.perf_counter() - self.start_time
        self.history.cpu_seconds += time.process_time() - self.cpu_start_time
        for name, value in trainer.callback_metrics.items():
            self.history.curves.setdefault(name, []).append(float(value))
        # Lightning skips on_train_end when it resumes from the last epoch, so that one is not saved.
        is_due = self.history.seconds - self.saved_seconds >= module.checkpoint_interval_seconds
        if is_due and trainer.current_epoch + 1 != trainer.max_epochs:
            self.saved_seconds = self.history.seconds
            # Every process must call save_checkpoint, though only the first writes.
            with (
                replace_file_atomically(self.path)
                if trainer.is_global_zero
                else nullcontext("") as temporary_path
            ):
                trainer.save_checkpoint(temporary_path)
        if trainer.is_global_zero:
            self.on_epoch(self.history)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            state = {
                name: tensor.cpu().contiguous().clone() for name, tensor in module.model.state_dict().items()
            }
            with replace_file_atomically(self.weights_path) as temporary_path:
                save_file(state, temporary_path, {"history": json.dumps(asdict(self.history))})
            self.path.unlink(missing_ok=True)
        trainer.strategy.barrier()


def convert_to_channels_last[Model: nn.Module](model: Model) -> Model:
    """Convert the convolution weights of `model` to channels-last format, in place."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | WideConv):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return model


def _compute_weights_digest(model: nn.Module) -> str:
    hasher = xxh3_128()
    for tensor in model.state_dict().values():
        hasher.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
    return hasher.hexdigest()

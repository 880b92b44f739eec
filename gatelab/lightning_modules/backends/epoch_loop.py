"""The loop of the backends that run their own optimiser steps, and that stack and capture them."""

import warnings
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import count

import torch
from pytorch_lightning import LightningModule

from gatelab.lightning_modules.backends.base import TrainingBackend, TrainingJob
from gatelab.lightning_modules.backends.dropout import use_keyed_dropout
from gatelab.lightning_modules.backends.python_state import PythonState
from gatelab.lightning_modules.backends.sampler import BatchSampler
from gatelab.lightning_modules.backends.stacking import measure_pure_step
from gatelab.lightning_modules.backends.worker import Member, Worker
from gatelab.lightning_modules.trainer import create_trainer, disable_gpu_probing
from gatelab.lightning_modules.validation import METRIC_NAME, ValidationSample
from gatelab.samples import Samples
from gatelab.utils.compute import flush_denormals
from gatelab.utils.seeds import use_seed

MIN_CAPTURED_STEP_COUNT = 30  # Probing and capturing a step cost about as much as 20 eager steps.

EpochMetrics = Generator[dict[TrainingJob, dict[str, float]]]


class SharedStackError(RuntimeError):
    """A step failed in a stack with members of several jobs, so the job that caused it is unknown."""


@dataclass
class EpochBackend(TrainingBackend):
    """Groups modules into workers and runs them one epoch at a time. A subclass handles one device type."""

    @property
    def device(self) -> torch.device | None:
        """The device, or None if the arguments need a `Trainer`. Only jobs without one can run together."""
        accelerator = self.trainer_arguments["accelerator"]
        is_plain = len(self.trainer_arguments) == 1 and accelerator in ("cpu", "cuda")
        return torch.device(accelerator) if is_plain else None

    def run_job(self, job: TrainingJob) -> None:
        if self.device:
            self.run_jobs([job])
        else:
            with (
                create_trainer(self.trainer_arguments, max_epochs=job.recipe.epochs) as trainer,
                closing(self._iterate_epochs([job], trainer.strategy.root_device)) as epochs,
            ):
                trainer.fit(EpochModule(job, epochs))
        if job.error:
            raise job.error

    def run_jobs(self, jobs: Sequence[TrainingJob]) -> None:
        """Train several jobs together on `device`. A job that fails gets an `error`, and the others go on."""
        assert self.device
        with disable_gpu_probing():
            for _ in self._iterate_epochs(jobs, self.device):
                pass

    @abstractmethod
    def create_workers(self, members: Sequence[Member], step_bytes: int) -> list[Worker]:
        """Divide members with identical pure steps, each of which saves `step_bytes`, into workers."""

    @abstractmethod
    def run_epoch(self, workers: Sequence[Worker], epoch: int) -> None:
        """Set each worker's learning rates and run its epoch, inside `attribute_errors`."""

    def measure_step(self, member: Member) -> int | None:
        """Return the result of `measure_pure_step` for a batch of the member's size."""
        rows = torch.arange(member.sampler.batch_size, device=member.data.x.device) % len(member.data)
        return measure_pure_step(member.module, member.data[rows])

    def _iterate_epochs(self, jobs: Sequence[TrainingJob], device: torch.device) -> EpochMetrics:
        members: list[Member] = []
        workers: list[Worker] = []
        validations = {job: _sample_validation(job) for job in jobs}
        with ExitStack() as cleanup:
            cleanup.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*(not yet implemented the batching rule|capturable=True)")
            device_data: dict[Hashable, Samples] = {}
            for job in jobs:
                cleanup.callback(job.root.to(device).cpu)
                for module, data in zip(job.modules, job.datasets, strict=True):
                    cleanup.enter_context(use_keyed_dropout(module, device))
                    if (key := _get_data_key(data)) not in device_data:
                        device_data[key] = data.to(device)
                    sampler = BatchSampler(len(data), job.recipe.batch_size, module.seed)
                    members.append(Member(job, module, device_data[key], sampler))
            cleanup.callback(lambda: _close_workers(workers))

            states: dict[Member, PythonState] = {}
            for epoch in count():
                running = [job for job in jobs if not job.error and epoch < job.recipe.epochs]
                active = [member for member in members if member.job in running]
                if not active:
                    return
                # With many small modules, switching their modes would cost as much as a replayed epoch.
                if not workers or states or active != members or not all(w.is_replayed for w in workers):
                    for job in running:
                        job.enable_training()
                is_changed = any(PythonState.from_module(m.module) != state for m, state in states.items())
                if not workers or is_changed or active != members:
                    _close_workers(workers)
                    # A hook that has changed the step once is likely to change it after every epoch.
                    members, workers = active, self._group_members(active, 1 if is_changed else None)
                    watched = [m for w in workers if w.capture for m in w.members if m.job.on_epoch_end]
                    states = {member: PythonState.from_module(member.module) for member in watched}
                if workers:
                    self.run_epoch(workers, epoch)
                yield _end_epoch(workers, epoch, validations)

    def _group_members(self, members: Sequence[Member], epoch_count: int | None) -> list[Worker]:
        """Create workers that are expected to last for `epoch_count` epochs, or else for the whole job."""
        groups: dict[Hashable, list[Member]] = defaultdict(list)
        for member in members:
            signature = tuple(PythonState.from_module(member.module).signature)
            layout = [(c.shape[1:], c.dtype) for c in vars(member.data).values() if c is not None]
            groups[signature, member.sampler.batch_size, member.sampler.step_count, *layout].append(member)
        workers = []
        for group in groups.values():
            step_count = (epoch_count or group[0].job.recipe.epochs) * group[0].sampler.step_count
            step_bytes = self.measure_step(group[0]) if step_count >= MIN_CAPTURED_STEP_COUNT else None
            if step_bytes is not None:
                workers += self.create_workers(group, step_bytes)
                continue
            for member in group:
                with attribute_errors([member]):
                    workers.append(Worker([member]))
        return sorted(workers, key=lambda worker: -worker.step_count * len(worker.members))


@contextmanager
def attribute_errors(members: Sequence[Member]) -> Iterator[None]:
    """Store an exception of the block as the `error` of the members' jobs."""
    try:
        yield
    except Exception as error:
        jobs = {member.job for member in members}
        for job in jobs:
            job.error = job.error or (error if len(jobs) == 1 else SharedStackError(str(error)))


def _get_data_key(data: Samples) -> Hashable:
    """Return a key that is equal for views of the same memory, such as one expert's rows in two trials."""
    return tuple((c.data_ptr(), c.shape, c.stride()) for c in vars(data).values() if c is not None)


def _sample_validation(job: TrainingJob) -> ValidationSample | None:
    row_count = sum(map(len, job.datasets)) // len(job.datasets)
    return ValidationSample(job.validation, row_count) if job.validation else None


def _close_workers(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.close()


def _end_epoch(
    workers: Sequence[Worker], epoch: int, validations: dict[TrainingJob, ValidationSample | None]
) -> dict[TrainingJob, dict[str, float]]:
    """Compute and record the metrics of each job that is still running."""
    means = {module: values for worker in workers for module, values in worker.compute_means().items()}
    metrics = {}
    for job in dict.fromkeys(m.job for worker in workers for m in worker.members if not m.job.error):
        try:
            metrics[job] = job.end_epoch(epoch, {module: means[module] for module in job.modules})
            if job.gate and (validation := validations[job]):
                try:
                    with use_seed(0), flush_denormals():
                        metrics[job][METRIC_NAME] = validation.compute_accuracy(job.gate)
                except Exception:  # `forward` may depend on state that `fit` sets only after `train`.
                    validations[job] = None
            job.record_metrics(metrics[job])
        except Exception as error:
            job.error = error
    return metrics


class EpochModule(LightningModule):
    """Runs a whole epoch in each training step, so that a `Trainer` can apply its loggers and time limit."""

    def __init__(self, job: TrainingJob, epochs: EpochMetrics) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.job, self.epochs, self.root = job, epochs, job.root

    def configure_optimizers(self) -> None:
        """The workers own the optimisers."""

    def train_dataloader(self) -> list[int]:
        return [0]

    def training_step(self, _: int) -> None:
        metrics = next(self.epochs)
        if self.job.error:
            raise self.job.error
        for logger in self.loggers:
            logger.log_metrics({**metrics[self.job], "epoch": self.current_epoch}, step=self.current_epoch)

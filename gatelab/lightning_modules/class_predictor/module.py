"""The LightningModule of every class predictor."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.nn import functional as F

from gatelab.lightning_modules.class_predictor.augmentation import Augmentation
from gatelab.lightning_modules.class_predictor.batch_sources import (
    EVALUATION_BATCH_SIZE,
    Batch,
    InMemorySource,
    SplitSources,
)
from gatelab.lightning_modules.class_predictor.schedule import Schedule
from gatelab.models.layers import Trunk
from gatelab.models.predictors import ClassPredictor
from gatelab.utils.compute import enable_onednn_matmul
from gatelab.utils.seeds import derive_seed


class ClassPredictorModule(LightningModule):
    """Train a class predictor. It provides its own data loaders, so `Trainer().fit(module)` suffices.

    An epoch's randomness depends only on `seed` and the epoch index, so resuming is exact. Each batch is
    sharded among the DDP processes.

    Args:
        model: The network to train.
        sources: The training and validation samples.
        schedule: Optimiser settings and learning-rate schedule.
        augmentation: Image augmentation settings.
        seed: Seed of the batch order, augmentation and dropout.
    """

    mean: Tensor
    checkpoint_interval_seconds = 0.0  # minimum time between the checkpoints at the ends of epochs

    def __init__(
        self,
        model: ClassPredictor,
        sources: SplitSources,
        schedule: Schedule,
        augmentation: Augmentation,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.model, self.sources, self.schedule = model, sources, schedule
        self.augmentation, self.seed = augmentation, seed
        self.batch_size = min(schedule.batch_size, len(sources.train))
        self.steps_per_epoch = len(sources.train) // self.batch_size  # drops the incomplete last batch
        self.register_buffer("mean", sources.inputs.mean, persistent=False)
        self.losses: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.augmentation.crop_center(x))

    def configure_optimizers(self) -> Any:
        optimizer = self.schedule.make_optimizer(self.model)
        steps = int(self.trainer.estimated_stepping_batches)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.schedule.compute_lr_factor(step, steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def train_dataloader(self) -> "BatchLoader":
        return BatchLoader(self._iter_training_batches, self.steps_per_epoch)

    def val_dataloader(self) -> "BatchLoader":
        """Give every process the whole split, so that no sample is repeated or dropped."""
        batch_count = math.ceil(len(self.sources.val) / EVALUATION_BATCH_SIZE)
        return BatchLoader(lambda: self.sources.val.iter_in_order(self.device), batch_count)

    def training_step(self, batch: Batch) -> Tensor | None:
        return self._compute_loss(batch)

    def _compute_loss(self, batch: Batch) -> Tensor:
        x, y = batch
        x = self.augmentation.augment_batch(x, self.schedule.mirror, self.mean)
        loss = self.model.loss(x, y, self.schedule.label_smoothing)
        self.losses.append(loss.detach())
        return loss

    def validation_step(self, batch: Batch) -> None:
        x, y = batch
        is_correct = self(x).argmax(1) == self.model.get_targets(y)
        self.log("val_accuracy", is_correct.float().mean(), batch_size=len(y), sync_dist=True)

    def on_train_epoch_end(self) -> None:
        loss = self.trainer.strategy.reduce(torch.stack(self.losses).float().mean())
        self.losses.clear()
        if not loss.isfinite():
            raise FloatingPointError(
                f"the loss is {float(loss)} in epoch {self.current_epoch + 1}. Lower lr={self.schedule.lr}."
            )
        self.log("loss", loss, sync_dist=True)

    @torch.no_grad()
    def accumulate_predictions(
        self, sample_count: int, generator: torch.Generator, soft: bool = False
    ) -> Tensor:
        """Sum the predictions on `sample_count` random training samples into `[classes, outputs]`.

        Predictions are one-hot, or probabilities if `soft` is set.
        """
        rows = torch.randperm(len(self.sources.train), generator=generator)[:sample_count]
        batches = rows[self.global_rank :: self.trainer.world_size].split(EVALUATION_BATCH_SIZE)
        was_training, sums = self.model.training, []
        self.model.eval()
        for x, y in self.sources.train.iter_batches(batches, self.device):
            with self.trainer.precision_plugin.forward_context():
                logits = self(x).float()
            predictions = logits.softmax(1) if soft else F.one_hot(logits.argmax(1), logits.shape[1]).float()
            sums.append(logits.new_zeros(self.sources.classes, logits.shape[1]).index_add(0, y, predictions))
        self.model.train(was_training)
        return self.trainer.strategy.reduce(torch.stack(sums).sum(0), reduce_op="sum").cpu()

    @torch.no_grad()
    def compute_validation_weights(self) -> Tensor:
        """Return a `TopKMixture`'s gating weights on the validation split, `[samples, experts]`."""
        model: Any = self.model
        was_training = model.training
        batches = (self.augmentation.crop_center(x) for x, _ in self.sources.val.iter_in_order(self.device))
        model.eval()
        weights = torch.cat([model.assign(x)[1].weights for x in batches])
        model.train(was_training)
        return weights.cpu()

    def _iter_training_batches(self) -> Iterator[Batch]:
        epoch, rank = self.current_epoch, self.global_rank
        torch.manual_seed(derive_seed(self.seed, f"epoch {epoch} on process {rank}"))
        generator = torch.Generator().manual_seed(derive_seed(self.seed, f"order of epoch {epoch}"))
        order = torch.randperm(len(self.sources.train), generator=generator)
        rows = order[: self.steps_per_epoch * self.batch_size].view(-1, self.batch_size)
        shards = rows[:, rank :: self.trainer.world_size]
        yield from self.sources.train.iter_batches(shards.unbind(), self.device)


class EpochStepModule(ClassPredictorModule):
    """The same optimiser steps, with a whole epoch as one Lightning step. For vectors in one CPU process.

    Lightning's per-batch hooks and a checkpoint per epoch take as long as training a small network does.
    """

    checkpoint_interval_seconds = 30.0

    def setup(self, stage: str) -> None:
        self.automatic_optimization = False
        train, val, trunk = self.sources.train, self.sources.val, getattr(self.model, "trunk", None)
        if isinstance(trunk, Trunk) and isinstance(train, InMemorySource) and isinstance(val, InMemorySource):
            self.sources = replace(self.sources, train=train.compressed, val=val.compressed)
            if train.compressed is not train:
                trunk.optimize_for_sparse_input()

    def configure_optimizers(self) -> Any:
        return self.schedule.make_optimizer(self.model, fused=True)

    def train_dataloader(self) -> "BatchLoader":
        return BatchLoader(lambda: iter([(self.mean, self.mean)]), 1)  # `training_step` ignores this batch

    def training_step(self, batch: Batch) -> None:
        (optimizer,) = self.trainer.optimizers
        step_count = self.schedule.epochs * self.steps_per_epoch
        first_step = self.current_epoch * self.steps_per_epoch
        with enable_onednn_matmul(self.batch_size):
            for step, samples in enumerate(self._iter_training_batches(), first_step):
                factor = self.schedule.compute_lr_factor(step, step_count)
                for group in optimizer.param_groups:
                    group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor
                optimizer.zero_grad()
                self._compute_loss(samples).backward()
                optimizer.step()


class BatchLoader:
    """A sized iterable that calls `batches` on each iteration."""

    def __init__(self, batches: Callable[[], Iterator[Batch]], count: int) -> None:
        self.batches, self.count = batches, count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        yield from self.batches()

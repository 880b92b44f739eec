"""Partitions: which expert owns which classes. Computed specialties replace the suite's experts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from gatelab.datamodules import EncodedSuite
from gatelab.lightning_modules.class_predictor.batch_sources import SplitSources
from gatelab.lightning_modules.class_predictor.callbacks import SpecialtyRule
from gatelab.lightning_modules.class_predictor.stages import EpochCallback, StageTrainer
from gatelab.models.architectures import LAYOUTS, NamedArchitecture
from gatelab.models.specialties import require_groupable
from gatelab.samples import SPLITS
from gatelab.studies.config import DataConfig
from gatelab.studies.methods.predictor.recipes import load_recipe
from gatelab.studies.methods.predictor.training import (
    CHECKPOINT_DIRECTORY,
    Grouping,
    PredictorTrainer,
    draw_initial_specialties,
)
from gatelab.utils.compute import use_threads
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError, require_positive

UPDATE_SAMPLES_PER_CLASS = 50


@dataclass(frozen=True)
class PartitionContext:
    """The inputs of a partition function. Its keyword arguments are the `partition.*` keys."""

    data: EncodedSuite
    study_directory: Path  # caches what is trained
    on_epoch: EpochCallback

    def create_trainer(self, grouping: Grouping, seed: int, epochs: int) -> PredictorTrainer:
        """Return the trainer of a small network whose first stage lasts `epochs`."""
        require_positive(**{"partition.epochs": epochs})
        require_groupable(len(self.data.shape.class_names), grouping.experts)
        sources = SplitSources.from_encoded(self.data)
        architecture = "alexnet_c100" if len(sources.inputs.sample) == 3 else "mlp"
        recipe = load_recipe("fast", architecture, {"generalist.epochs": epochs})
        # A network quickly fits any grouping of few classes, and a later update would only confirm it.
        one_step_per_class = sources.classes * recipe.generalist.batch_size / len(sources.train)
        recipe = replace(
            recipe,
            update_every=min(recipe.update_every, one_step_per_class),
            update_samples=UPDATE_SAMPLES_PER_CLASS * sources.classes,
        )
        stages = StageTrainer(
            sources,
            recipe.images,
            self.study_directory / CHECKPOINT_DIRECTORY,
            seed,
            mixed_precision=recipe.mixed_precision,
            on_epoch=self.on_epoch,
        )
        return PredictorTrainer(
            stages, NamedArchitecture(LAYOUTS[architecture], sources.inputs), recipe, grouping
        )


def keep_given_partition(context: PartitionContext) -> None:
    """The suite's own experts."""


def learn_partition(
    context: PartitionContext,
    experts: int = 10,
    seed: int = 0,
    rule: SpecialtyRule = "fully_balanced",
    weight: float | None = None,
    epochs: int = 4,
) -> Tensor:
    """The specialties of Network of Experts' generalist. `weight` applies to the elasso rule."""
    trainer = context.create_trainer(Grouping("learned", experts, rule, weight), seed, epochs)
    return trainer.train_generalist().specialty


def draw_random_partition(context: PartitionContext, experts: int = 10, seed: int = 0) -> Tensor:
    """Random groups of classes, of equal size."""
    return draw_initial_specialties(len(context.data.shape.class_names), experts, seed)


def cluster_partition(context: PartitionContext, experts: int = 10, seed: int = 0, epochs: int = 4) -> Tensor:
    """Spectral clusters of the classes that a briefly trained network confuses."""
    return context.create_trainer(Grouping("spectral", experts), seed, epochs).cluster_classes()[0]


# Each returns the specialty of every class, `[classes]`, or None to leave the data as it is.
PARTITIONS: dict[str, Callable[..., Tensor | None]] = {
    "given": keep_given_partition,
    "learned": learn_partition,
    "random": draw_random_partition,
    "spectral": cluster_partition,
}


def apply_partition(
    data: EncodedSuite, config: DataConfig, study_directory: Path, on_epoch: EpochCallback
) -> EncodedSuite:
    """Return the same rows with the owners that `config.partition` assigns.

    Raises:
        InputError: If the partition has fewer than two experts, or leaves one without training data.
    """
    name, settings = config.partition, config.partition_settings
    if settings.get("experts", 2) < 2:
        raise InputError(f"partition.experts must be at least 2, not {settings['experts']}.")
    with use_threads(1):  # rounding, and so the partition, would depend on the number of cores
        specialty = PARTITIONS[name](PartitionContext(data, study_directory, on_epoch), **settings)
    if specialty is None:
        return data

    splits = {
        split: replace(getattr(data, split), expert=specialty[getattr(data, split).y]) for split in SPLITS
    }
    expert_count, trained = int(specialty.max()) + 1, data.train.y.unique()
    classes = tuple(tuple(trained[specialty[trained] == index].tolist()) for index in range(expert_count))
    if not all(classes):
        raise InputError(f"partition={name} leaves an expert without training data. Lower partition.experts.")
    names = tuple(f"specialty_{index}" for index in range(expert_count))
    return replace(
        data,
        **splits,
        shape=replace(data.shape, experts=expert_count, names=names, classes=classes),
        fingerprint=compute_digest(data.fingerprint, name, specialty.tolist()),
        partition=name,
    )

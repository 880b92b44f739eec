"""The training stages of each class predictor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gatelab.lightning_modules.class_predictor.callbacks import (
    MeasureConfusion,
    SpecialtyRule,
    TrackRouting,
    UpdateSpecialties,
)
from gatelab.lightning_modules.class_predictor.schedule import Schedule
from gatelab.lightning_modules.class_predictor.stages import StageTrainer
from gatelab.models.architectures import Architecture, NamedArchitecture, count_parameters
from gatelab.models.gating import GatingType, find_gating
from gatelab.models.mixture import DenseNetwork, Mixture, TopKMixture
from gatelab.models.predictors import (
    BaseNetwork,
    ClassPredictor,
    ConfusionEstimator,
    Generalist,
    Hierarchy,
    Tree,
)
from gatelab.models.sparse import RoutedTree
from gatelab.models.specialties import assign_random_specialties, assign_spectral
from gatelab.studies.methods.predictor.recipes import PredictorRecipe
from gatelab.utils.seeds import derive_seed, use_seed

CHECKPOINT_DIRECTORY = "checkpoints"  # in a study; it caches the stages


@dataclass(frozen=True)
class Grouping:
    """How classes are grouped into specialties."""

    name: str = "learned"  # or random, spectral or given
    experts: int = 10
    rule: SpecialtyRule = "fully_balanced"
    weight: float | None = None
    given: Tensor | None = None  # each class's owner in the suite


@dataclass(frozen=True)
class PredictorTrainer:
    """Trains any class predictor on one architecture. Each `train_*` method returns the trained model."""

    stages: StageTrainer
    architecture: Architecture
    recipe: PredictorRecipe
    grouping: Grouping

    @property
    def class_count(self) -> int:
        """The number of classes of the data."""
        return self.stages.sources.classes

    @property
    def single_stage(self) -> Schedule:
        """The schedule of one-stage predictors, which get as many epochs as both stages of the tree."""
        return replace(self.recipe.train, epochs=self.recipe.generalist.epochs + self.recipe.train.epochs)

    def train_base(self) -> BaseNetwork:
        """Train the base network."""
        schedule = replace(self.single_stage, epochs=self.recipe.base_epochs or self.single_stage.epochs)
        return self._train_stage("base", lambda: BaseNetwork(self.architecture, self.class_count), schedule)

    def train_matched_base(self) -> BaseNetwork:
        """Train the base network, widened to as many parameters as the tree."""
        assert isinstance(self.architecture, NamedArchitecture)
        with use_seed(0):
            parameter_count = count_parameters(Tree(self.architecture, self._draw_specialties()))
            widened = self.architecture.widen_to(parameter_count, self.class_count)
        return self._train_stage(
            "matched_base", lambda: BaseNetwork(widened, self.class_count), self.single_stage
        )

    def train_generalist(self) -> Generalist:
        """Train the first stage. Its specialties change during training only under `learned`."""
        grouping, recipe, update = self.grouping, self.recipe, None
        if grouping.name == "learned":
            update = UpdateSpecialties(
                recipe.update_every, recipe.update_samples, grouping.rule, grouping.weight
            )
        initial = self.cluster_classes()[0] if grouping.name == "spectral" else grouping.given
        specialty = self._draw_specialties() if initial is None else initial
        return self._train_stage(
            "generalist", lambda: Generalist(self.architecture, specialty), recipe.generalist, update
        )

    def train_tree(self) -> Tree:
        """Train the generalist, and then the tree that starts from its trunk."""
        generalist = self.train_generalist()

        def build_tree() -> Tree:
            tree = Tree(self.architecture, generalist.specialty)
            tree.initialize_from(generalist)
            return tree

        return self._train_stage("tree", build_tree, self.recipe.train)

    def train_sparse_tree(self) -> RoutedTree:
        """Train the tree, and then a routing head on its frozen trunk."""
        tree = self.train_tree()
        return self._train_stage(
            "head", lambda: RoutedTree(tree, self.architecture.inputs.sample), self.recipe.head
        )

    def train_hd_cnn(self) -> Hierarchy:
        """Cluster the classes, and train a hierarchy that starts from the clustering's network."""
        specialty, estimator = self.cluster_classes()

        def build_hierarchy() -> Hierarchy:
            model = Hierarchy(self.architecture, specialty)
            model.initialize_from(estimator)
            model.head.load_state_dict(estimator.head.state_dict())
            return model

        return self._train_stage("hd_cnn", build_hierarchy, self.recipe.train)

    def train_mixture(self) -> Mixture:
        """Train a dense mixture of experts."""
        sizes = (self.class_count, self.grouping.experts)
        return self._train_stage("mixture", lambda: Mixture(self.architecture, *sizes), self.single_stage)

    def train_top_k_mixture(self, top_k: int, gating: GatingType, settings: Mapping[str, Any]) -> TopKMixture:
        """Train a mixture together with the gating function that selects its experts."""
        arguments = (self.architecture, self.class_count, self.grouping.experts, top_k, gating, settings)
        return self._train_stage(
            "top_k_mixture", lambda: TopKMixture(*arguments), self.single_stage, TrackRouting()
        )

    def train_dense(self, active_count: int) -> DenseNetwork:
        """Train a network with the parameters of a `top_k` mixture that runs `active_count` experts."""
        with use_seed(0):
            sizes = (self.class_count, self.grouping.experts, active_count)
            mixture = TopKMixture(self.architecture, *sizes, find_gating("top_k"), {})
        arguments = (self.architecture, self.class_count, mixture.count_active_parameters(active_count))
        return self._train_stage("dense", lambda: DenseNetwork(*arguments), self.single_stage)

    def cluster_classes(self) -> tuple[Tensor, ConfusionEstimator]:
        """Return spectral clusters of the classes, and the network whose confusion gave them."""
        # The stage's name seeds its weights, so renaming it would change published figures.
        estimator = self._train_stage(
            "scout",
            lambda: ConfusionEstimator(self.architecture, self.class_count),
            self.recipe.generalist,
            MeasureConfusion(),
        )
        return assign_spectral(
            estimator.confusion, self.grouping.experts, self.stages.seed % 2**32
        ), estimator

    def _draw_specialties(self) -> Tensor:
        return draw_initial_specialties(self.class_count, self.grouping.experts, self.stages.seed)

    def _train_stage[Model: ClassPredictor](
        self, name: str, build: Callable[[], Model], schedule: Schedule, callback: object = None
    ) -> Model:
        with use_seed(derive_seed(self.stages.seed, f"start of {name}")):
            model = build()
        self.stages.train(name, model, schedule, callback)
        return model


def draw_initial_specialties(class_count: int, expert_count: int, seed: int) -> Tensor:
    """Return the random, balanced specialty of each class, `[classes]`."""
    generator = torch.Generator().manual_seed(derive_seed(seed, "specialties"))
    return assign_random_specialties(class_count, expert_count, generator)

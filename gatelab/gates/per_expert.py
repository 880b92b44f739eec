"""Gates with one independent scorer per expert, which can add or remove an expert without a refit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gatelab.gates.base import Gate, Uses
from gatelab.models.trainable import Train, Trainable
from gatelab.samples import Samples, Shape
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.grouping import group_indices
from gatelab.utils.seeds import derive_seed, use_seed

MIN_OWNED_SAMPLES = 8


class Scorer(Trainable):
    """A module that scores samples for one expert and is fitted on that expert's data alone.

    A subclass implements `forward`, and either `loss` or `fit`. Scorers that keep the default `fit` are
    trained in parallel. `shape` describes the one expert.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Map `[batch_size, feature_count]` to scores `[batch_size]`, where higher is better."""
        raise NotImplementedError(f"{type(self).__name__} must implement forward(x).")

    def classify(self, x: Tensor) -> Tensor | None:
        """Return values of `Samples.y`, `[batch_size]`, or None if the scorer does not predict classes."""
        return None


class PerExpertGate(Gate):
    """A gate that holds one instance of the class attribute `scorer` per expert.

    Args:
        shape: Dimensions of the routing problem.
        **settings: Keyword arguments of the scorer's constructor.
    """

    scorer: ClassVar[type[Scorer]]
    uses = Uses(all_data=False)
    predicts_quality = False
    scorer_seed: Tensor

    def __init__(self, shape: Shape, **settings: Any) -> None:
        super().__init__(shape)
        self.settings = settings
        self.register_buffer("scorer_seed", torch.tensor(self.seed))  # Saved for experts added later.
        self.scorers: Any = nn.ModuleList(self._build_scorer(shape, index) for index in range(shape.experts))

    def transform(self, x: Tensor) -> Tensor:
        """Preprocess `x` for all scorers. The function must not change after `fit`."""
        return x

    def fit(self, data: Samples, train: Train) -> None:
        datasets = data.by_expert(self.shape.experts)
        if data.quality is not None:
            datasets = [extend_rare_expert(data, subset, index) for index, subset in enumerate(datasets)]
        self._fit_scorers(list(self.scorers), datasets, train)

    def forward(self, x: Tensor) -> Tensor:
        x = self.transform(x)
        return torch.stack([scorer(x) for scorer in self.scorers]).T.contiguous()  # faster than dim=1

    def loss(self, batch: Samples) -> Tensor:
        raise TypeError(
            f"{type(self).__name__} has one loss per expert, so a single Trainer cannot fit it. "
            "Use gatelab.fit(gate, datamodule); Trainer.test then works."
        )

    def classify(self, x: Tensor, expert: Tensor) -> Tensor | None:
        x, classes = self.transform(x), torch.empty_like(expert)
        scorers = list(self.scorers)  # Indexing a ModuleList is slow.
        for index, rows in group_indices(expert):
            if (expert_classes := scorers[index].classify(x.index_select(0, rows))) is None:
                return None
            classes[rows] = expert_classes
        return classes

    def add(self, name: str, data: Samples, train: Train, class_names: Sequence[str] | None = None) -> None:
        """Fit a scorer for a new expert and append it. The other experts' scores do not change.

        Args:
            name: Name of the new expert.
            data: Its training samples. `data.y` indexes `class_names`.
            train: Training loop.
            class_names: The gate's class names followed by any new ones.

        Raises:
            InputError: An expert named `name` exists.
        """
        if name in self.shape.names:
            raise InputError(f"There is already an expert named {name!r}. Remove it or use another name.")
        shape = replace(
            self.shape,
            experts=self.shape.experts + 1,
            names=(*self.shape.names, name),
            classes=(*self.shape.classes, tuple(data.y.unique().tolist())),
            class_names=tuple(class_names or self.shape.class_names),
        )
        scorer = self._build_scorer(shape, self.shape.experts).to(self.log_prior.device)
        self._fit_scorers([scorer], [data], train)
        self.scorers.append(scorer)
        self._set_shape(shape)

    def remove(self, name: str) -> None:
        """Remove the expert `name`. The other experts' scores do not change.

        Raises:
            InputError: No expert is named `name`.
        """
        if name not in self.shape.names:
            raise make_choice_error("expert", name, self.shape.names)
        removed = self.shape.names.index(name)
        del self.scorers[removed]
        self._set_shape(self.shape.select_experts([i for i in range(self.shape.experts) if i != removed]))

    def _set_shape(self, shape: Shape) -> None:
        self.shape, self.log_prior = shape, self.log_prior.new_zeros(shape.experts)
        self.eval()

    def _build_scorer(self, shape: Shape, index: int) -> Scorer:
        # The seed derives from the expert's name, so a scorer does not depend on the other experts.
        with use_seed(derive_seed(int(self.scorer_seed), shape.names[index])):
            return self.scorer(shape.select_experts([index]), **self.settings)

    def _fit_scorers(self, scorers: list[Scorer], datasets: list[Samples], train: Train) -> None:
        datasets = [replace(data, x=self.transform(data.x)) for data in datasets]
        if self.scorer.fit is Scorer.fit:
            train(scorers, datasets)
            return
        for scorer, data in zip(scorers, datasets, strict=True):
            with use_seed(scorer.seed):
                scorer.fit(data, train)


def extend_rare_expert(data: Samples, owned: Samples, index: int) -> Samples:
    """Return `owned`, or for an expert that is rarely the best, the samples on which it is closest to it."""
    if data.quality is None or len(owned) >= MIN_OWNED_SAMPLES:
        return owned
    quality = data.quality.nan_to_num(-1e30)
    rows = (quality[:, index] - quality.amax(1)).topk(min(MIN_OWNED_SAMPLES, len(data))).indices
    return Samples(data.x[rows], torch.full_like(rows, index), torch.full_like(rows, index))

"""The experts' models, and the fusion of their predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gatelab.models.classifier import Classifier
from gatelab.models.user_model import ModelInputError, UserModel
from gatelab.samples import Raw, Shape
from gatelab.utils.grouping import group_indices

NO_ANSWER = -1

# Maps an expert index and row indices to the probabilities of that expert's classes, in ascending order.
ExpertFunction = Callable[[int, Tensor], Tensor]


@dataclass(frozen=True)
class Answers:
    """Predictions of the selected experts. Both tensors are `[batch, k, max_class_count]`, zero-padded."""

    classes: Tensor
    probabilities: Tensor

    @staticmethod
    def collect(selected: Tensor, shape: Shape, run_expert: ExpertFunction) -> "Answers":
        """Call `run_expert` once for each distinct expert index in `selected`, `[batch, k]`."""
        size = (selected.numel(), max(map(len, shape.classes)))
        classes, probabilities = torch.zeros(size, dtype=torch.int64), torch.zeros(size)
        for expert, indices in group_indices(selected.flatten()):
            labels = sorted(shape.classes[expert])
            classes[indices, : len(labels)] = torch.tensor(labels)
            probabilities[indices, : len(labels)] = run_expert(expert, indices // selected.shape[1])
        return Answers(classes.unflatten(0, selected.shape), probabilities.unflatten(0, selected.shape))

    def fuse(self, weights: Tensor) -> Tensor:
        """Return the class `[batch]` with the highest weighted probability, or `NO_ANSWER` if all are zero.

        Args:
            weights: `[batch, k]`, the weights of the first `k` selected experts.
        """
        k = weights.shape[1]
        votes = (self.probabilities[:, :k] * weights[:, :, None]).flatten(1)
        classes = self.classes[:, :k].flatten(1)
        rows = max(1, 2**24 // (int(classes.max()) + 1))  # limits the memory of `totals`
        winners = []
        for vote, vote_classes in zip(votes.split(rows), classes.split(rows), strict=True):
            totals = vote.new_zeros(len(vote), int(vote_classes.max()) + 1)
            max_vote, winner = totals.scatter_add_(1, vote_classes, vote).max(1)
            winners.append(winner.masked_fill(max_vote == 0, NO_ANSWER))
        return torch.cat(winners)


class ExpertPool:
    """One model per expert, by name. An expert with a single class needs none.

    Args:
        classifiers: Built-in classifiers, which take encoded samples.
        own: User-supplied models, which take raw samples.
    """

    def __init__(self, classifiers: Mapping[str, Classifier], own: Mapping[str, UserModel]) -> None:
        self.classifiers, self.own = dict(classifiers), dict(own)

    @staticmethod
    def restore(state: Mapping[str, Tensor], shape: Shape) -> "ExpertPool":
        """Rebuild the classifiers of the experts in `shape` from the result of `get_state`."""
        states = split_state_by_expert(state)
        classifiers = {
            name: Classifier.restore(shape.select_experts([index]), states[name])
            for index, name in enumerate(shape.names)
            if name in states
        }
        return ExpertPool(classifiers, {})

    def get_state(self) -> dict[str, Tensor]:
        """Return the classifiers' weights, keyed `EXPERT/PARAMETER`. User models are not included."""
        models = self.classifiers.items()
        return {f"{name}/{key}": value for name, model in models for key, value in model.state_dict().items()}

    def run_classifier(self, name: str, x: Tensor) -> Tensor:
        """Return expert `name`'s probabilities `[batch, classes]` for encoded samples `x`."""
        if name not in self.classifiers:
            return torch.ones(len(x), 1)
        return self.classifiers[name].predict_probabilities(x)

    def run_user_model(self, name: str, raw: Raw) -> Tensor:
        """Return expert `name`'s probabilities `[batch, classes]`, or zeros if its model raises."""
        try:
            return self.own[name](raw)
        except ModelInputError:
            return torch.zeros(len(raw), len(self.own[name].labels))


def split_state_by_expert(state: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Convert the result of `ExpertPool.get_state` to one state dict per expert name."""
    states: dict[str, dict[str, Tensor]] = {}
    for full_key, tensor in state.items():
        name, _, key = full_key.rpartition("/")
        states.setdefault(name, {})[key] = tensor
    return states


def get_expert_labels(shape: Shape, expert: int) -> Sequence[str]:
    """Return the class names of the expert with index `expert`, without a common `dataset/` prefix."""
    names = [shape.class_names[c] for c in sorted(shape.classes[expert])]
    datasets = {name.partition("/")[0] for name in names}
    qualified = len(datasets) == 1 and all("/" in name for name in names)
    return [name.partition("/")[2] for name in names] if qualified else names

"""The `ensemble` gate."""

from copy import copy
from typing import Any

import torch
from torch import Tensor, nn

from gatelab.gates.base import Gate, Uses
from gatelab.gates.defaults import get_ensemble_candidates, select_ensemble_members
from gatelab.gates.numerics.blending import fit_mixture, fit_quality_weights
from gatelab.gates.numerics.targets import split_holdout
from gatelab.gates.registry import find_gate, is_built_in_gate
from gatelab.models.recipe import Range, Recipe
from gatelab.models.trainable import Train, register_empty_buffers
from gatelab.samples import Samples, Shape
from gatelab.utils.errors import InputError
from gatelab.utils.seeds import derive_seed, use_seed

MAX_HOLDOUT_ROWS = 4000
MAX_SELECTION_ROWS = 16_000
MIN_WEIGHT = 0.05  # A member with a smaller weight is dropped.


class EnsembleGate(Gate):
    """A weighted blend of member gates, with weights fitted on a holdout from the training data.

    Members are fitted without the holdout. Each gets a temperature that calibrates its softmax on the
    holdout, and the weights maximize the likelihood of the mixture of those probabilities under a prior that
    favors equal weights. Members that keep a weight of at least 5% are then fitted again on all the data.

    Scores are the mixture's log-probabilities, shifted so that the best one is the weighted mean of the
    members' standardized best scores, which rejection thresholds use. With outcomes, scores are the weighted
    mean of the members' predicted quality.

    Args:
        shape: Dimensions of the routing problem.
        members: Names of built-in gates, which use their default settings. None is `kernel`, `forest`,
            `boosting` and `density`, or above 512 features `kernel`, `linear`, `density` and `generalist`.
            With outcomes, it is `kernel`, `forest` and `pairwise`, or above 512 features `linear`, `knn` and
            `pca_kernel`. Slow members are left out for large data.
        holdout: Fraction of the training samples, up to 4,000, on which the weights are fitted.
    """

    recipe = None
    search_space = {"holdout": Range(0.1, 0.5)}
    weights: Tensor  # [active_count]
    temperatures: Tensor
    level_means: Tensor  # of each member's best score on the holdout
    level_stds: Tensor

    def __init__(self, shape: Shape, members: list[str] | None = None, holdout: float = 0.25) -> None:
        super().__init__(shape)
        if not 0 < holdout < 1:
            raise InputError(f"holdout must be in (0, 1), not {holdout}.")
        self.holdout, self.selects_members = holdout, members is None
        self.names = list(get_ensemble_candidates(shape) if members is None else members)
        # A saved router builds this gate without asking for permission, so a member must not import code.
        if not self.names or not all(is_built_in_gate(name) and name != "ensemble" for name in self.names):
            raise InputError(f"members={members} is invalid; expected built-in gates other than ensemble.")
        self.members: Any = nn.ModuleList(map(self._build_member, self.names))
        self.active: list[int] = []  # indices of the members that have a weight
        register_empty_buffers(self, "weights", "temperatures", "level_means", "level_stds")
        self.register_state_dict_post_hook(_remove_unused_members)
        self.register_load_state_dict_pre_hook(_add_unused_members)

    @property
    def uses(self) -> Uses:  # type: ignore[override]
        uses = [self.members[index].uses for index in self.active]
        return Uses(True, any(each.labels for each in uses), any(each.stored_samples for each in uses))

    def fit(self, data: Samples, train: Train) -> None:
        names = select_ensemble_members(self.shape, len(data)) if self.selects_members else self.names
        holdout_rows, rows = split_holdout(data.expert, min(self.holdout, MAX_HOLDOUT_ROWS / len(data)))
        subset, holdout = data[rows[:MAX_SELECTION_ROWS]], data[holdout_rows if len(holdout_rows) else rows]
        if len(subset.expert.unique()) < len(data.expert.unique()):  # Truncation dropped a small expert.
            subset = data[rows]
        scores = torch.stack([self._fit_member(name, subset, train).scores(holdout.x) for name in names])
        holdout = holdout.to("cpu")
        if holdout.quality is None:
            weights, temperatures = fit_mixture(scores, holdout.expert)
        else:
            weights, temperatures = fit_quality_weights(scores, holdout.quality), torch.ones(len(names))
        keep = weights >= min(MIN_WEIGHT, float(weights.max()))
        self.weights, self.temperatures = weights[keep] / weights[keep].sum(), temperatures[keep]
        self.level_stds, self.level_means = torch.std_mean(scores[keep].amax(2), dim=1, correction=0)
        self.level_stds = self.level_stds.maximum(0.1 * self.temperatures)
        self.active = [self.names.index(name) for name, kept in zip(names, keep, strict=True) if kept]
        for index in self.active:
            self.members[index] = self._fit_member(self.names[index], data, train)
        self.to(data.x.device)

    def forward(self, x: Tensor) -> Tensor:
        scores = torch.stack([self.members[index](x) for index in self.active], dim=2)
        if self.shape.outcomes:
            return (scores * self.weights).sum(2)
        mixture = ((scores / self.temperatures).log_softmax(1) + self.weights.log()).logsumexp(2)
        level = ((scores.amax(1) - self.level_means) / self.level_stds * self.weights).sum(1, keepdim=True)
        return mixture - mixture.amax(1, keepdim=True) + level

    def classify(self, x: Tensor, expert: Tensor) -> Tensor | None:
        predictions = (self.members[index].classify(x, expert) for index in self.active)
        return next((classes for classes in predictions if classes is not None), None)

    def notes(self) -> list[str]:
        weights = zip(self.active, self.weights.tolist(), strict=True)
        notes = [note for index in self.active for note in self.members[index].notes()]
        return ["blends " + ", ".join(f"{weight:.0%} {self.names[i]}" for i, weight in weights), *notes]

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.active, dtype=torch.int64)

    def set_extra_state(self, state: Tensor) -> None:
        self.active = state.tolist()

    def _build_member(self, name: str) -> Gate:
        with use_seed(derive_seed(self.seed, name)):
            return find_gate(name).build(self.shape, {})

    def _fit_member(self, name: str, data: Samples, train: Train) -> Gate:
        member, train = self._build_member(name), copy(train)
        train.recipe = member.recipe or Recipe()
        with use_seed(member.seed):
            member.fit(data, train)
        if self.shape.outcomes and not member.predicts_quality:
            raise InputError(
                f"The member {name} does not predict quality, so it cannot be blended. Remove it."
            )
        return member.eval()


def _get_unused_state(gate: EnsembleGate, state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the initial state of the members that have no weight in `state`."""
    unused: dict[str, Tensor] = {}
    for index in set(range(len(gate.members))).difference(state[f"{prefix}_extra_state"].tolist()):
        unused |= gate.members[index].state_dict(prefix=f"{prefix}members.{index}.")
    return unused


def _remove_unused_members(gate: EnsembleGate, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for key in _get_unused_state(gate, state, prefix):
        del state[key]


def _add_unused_members(gate: EnsembleGate, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state |= _get_unused_state(gate, state, prefix) | state

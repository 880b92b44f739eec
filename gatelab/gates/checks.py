"""Executable gate contract. Each check fits or queries a gate on three well-separated Gaussian blobs."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gatelab.gates.base import Gate, ScoreShapeError
from gatelab.gates.gate_type import GateType
from gatelab.gates.weights import are_scores_close, restore_gate, serialize_state
from gatelab.samples import Samples, Shape
from gatelab.utils.seeds import use_seed

SHAPE = Shape(features=16, experts=3, classes=((0, 1, 2), (3, 4, 5), (6, 7, 8)))
MIN_ACCURACY = 0.95
COLUMNS = ("x", "expert", "y")
# Later checks depend on these, so a failure of one ends the run.
REQUIRED_CHECKS = ("fits", "shape", "finite")
CHECKS = (*REQUIRED_CHECKS, "direction", "batch_independence", "seeding", "untouched_inputs", "reload")


@dataclass(frozen=True)
class Check:
    """Result of one check. `problem` describes the fault and its fix, and is None if the check passed."""

    name: str
    problem: str | None

    @property
    def passed(self) -> bool:
        return self.problem is None


class ContractError(Exception):
    """A gate violates the contract."""


def blobs(per_class: int, seed: int) -> Samples:
    """Generate samples of `SHAPE` in [0, 1]: experts are far apart, and an expert's classes are close."""
    y = torch.arange(9).repeat_interleave(per_class)
    feature = torch.arange(SHAPE.features)
    centers = 0.2 + 0.5 * (feature % 3 == y[:, None] // 3) + 0.1 * (feature // 6 == y[:, None] % 3)
    noise = torch.randn(centers.shape, generator=torch.Generator().manual_seed(seed))
    return Samples(centers + 0.03 * noise, y // 3, y)


@dataclass
class ContractChecker:
    """Runs `CHECKS` in order. A check's docstring is the advice shown if the gate raises an exception."""

    gate_type: GateType
    settings: Mapping[str, Any]
    fit: Callable[[Gate, Samples], object]

    def run_checks(self) -> list[Check]:
        self.train_data, self.test_data = blobs(50, seed=0), blobs(10, seed=1)
        return run_checks(self, CHECKS, REQUIRED_CHECKS)

    def check_fits(self) -> None:
        """The constructor must take a Shape and call super().__init__(shape); fit must take (data, train)."""
        try:
            self.gate, self.data_after_fit = self._fit_gate()
        except ScoreShapeError as error:
            raise ContractError(str(error)) from error
        require(self.gate.shape == SHAPE, "Pass the constructor's `shape` to super().__init__ unchanged.")

    def check_shape(self) -> None:
        """forward must map [batch_size, feature_count] to a float tensor [batch_size, expert_count]."""
        self.scores = scores = compute_scores(self.gate, self.test_data.x)
        is_tensor, expected = isinstance(scores, Tensor), (len(self.test_data), SHAPE.experts)
        actual = f"{scores.dtype} {list(scores.shape)}" if is_tensor else type(scores).__name__
        require(
            is_tensor and scores.shape == expected and scores.is_floating_point(),
            f"forward returned {actual}; expected floats [batch_size={expected[0]}, expert_count=3].",
        )

    def check_finite(self) -> None:
        """Scores must be finite for any finite input."""
        constant_rows = torch.tensor([0.0, 1.0, 5.0])[:, None].repeat(1, SHAPE.features)
        require(
            self.scores.isfinite().all() and compute_scores(self.gate, constant_rows).isfinite().all(),
            "Some scores are NaN or infinite. Add a small floor before each division, log and square root.",
        )

    def check_direction(self) -> None:
        """The correct expert must have the highest score."""
        accuracy = (self.scores.argmax(1) == self.test_data.expert).float().mean()
        require(
            (self.scores.argmin(1) == self.test_data.expert).float().mean() <= accuracy.clamp(min=0.5),
            "The correct expert has the lowest score, but the highest wins. Negate distances and errors.",
        )
        require(
            accuracy >= MIN_ACCURACY,
            f"Accuracy on well-separated blobs is {accuracy:.0%}; expected at least {MIN_ACCURACY:.0%}. "
            "Check loss, fit and recipe.epochs.",
        )

    def check_batch_independence(self) -> None:
        """forward must accept any batch size, including 1."""
        order = torch.randperm(len(self.test_data), generator=torch.Generator().manual_seed(0))
        for size in (1, 7, len(order)):
            scores = [compute_scores(self.gate, rows) for rows in self.test_data.x[order].split(size)]
            require(
                are_scores_close(self.scores[order], torch.cat(scores)),
                f"A row's scores change in shuffled batches of {size}. Reduce over features, never over the "
                "batch; keep statistics from fit in buffers; draw random numbers only if self.training.",
            )

    def check_seeding(self) -> None:
        """A second fit with the same seed must give the same gate."""
        require(
            self._has_same_scores(self._fit_gate()[0]),
            "Two fits with one seed differ. Draw random numbers from torch, or seed others with self.seed.",
        )

    def check_untouched_inputs(self) -> None:
        """Inputs are shared with other gates and must not be modified."""
        with torch.no_grad():
            self.gate(x := self.test_data.x.clone())
        require(x.equal(self.test_data.x), "forward modified its input. Write `x = x - m`, not `x -= m`.")
        require(
            all(getattr(self.data_after_fit, name).equal(getattr(self.train_data, name)) for name in COLUMNS),
            "fit modified its data, which other gates share. Work on a copy.",
        )

    def check_reload(self) -> None:
        """All fitted state must be in parameters and buffers that the constructor registers."""
        weights = serialize_state(self.gate.state_dict())
        require(
            self._has_same_scores(restore_gate(self.gate_type, SHAPE, self.settings, weights)),
            "Scores change after saving and loading. Store fitted state with register_buffer or parameters.",
        )

    def _fit_gate(self) -> tuple[Gate, Samples]:
        with use_seed(1):
            gate = self.gate_type.build(SHAPE, self.settings)
        self.fit(gate, data := deepcopy(self.train_data))
        return gate, data

    def _has_same_scores(self, gate: Gate) -> bool:
        return are_scores_close(self.scores, compute_scores(gate, self.test_data.x))


def run_checks(checker: object, names: Sequence[str], required_names: Sequence[str]) -> list[Check]:
    """Call `checker.check_NAME` for each name, and stop after a failure of one in `required_names`."""
    results = []
    for name in names:
        check, problem = getattr(checker, f"check_{name}"), None
        try:
            check()
        except ContractError as error:
            problem = str(error)
        except Exception as error:
            problem = f"It raised {type(error).__name__}: {error}\n{check.__doc__}"
        results.append(Check(name, problem))
        if problem and name in required_names:
            break
    return results


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ContractError(problem)


@torch.no_grad()
def compute_scores(gate: Gate, x: Tensor) -> Tensor:
    return gate(x.clone())

"""The search of one gate's or predictor's settings, with Optuna's TPE sampler.

A search stores nothing. It is seeded, proposes settings in rounds of a fixed size, and receives a round's
results only when the round has ended, in the order proposed. So it can be replayed from the study's records.
"""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from gatelab.gates import Range, list_gates
from gatelab.metrics.spec import MetricSpec
from gatelab.studies.config import DataConfig, TrialConfig, to_plain
from gatelab.studies.grid import MAX_TRIAL_COUNT, Request, read_request
from gatelab.studies.keys import KeyReader, Point, expand_axes
from gatelab.studies.methods.base import Grid
from gatelab.studies.overrides import Overrides
from gatelab.studies.records import TrialRecord
from gatelab.studies.search_space import Space, build_space
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError, make_choice_error, require_positive
from gatelab.utils.seeds import derive_seed

FIRST_ROUND_SIZE = 8  # the default setting, and then random ones, which TPE needs to start
TPE_ATTEMPTS, RANDOM_ATTEMPTS = 4, 16  # to find a setting that has not been tried
SIGNIFICANT_DIGITS = 3  # so that a setting can be read and typed


@dataclass(frozen=True)
class SweepOptions:
    """The `sweep.*` keys."""

    trials: int = 16  # the settings that each gate may try; each runs on every seed
    batch: int = 4  # the settings that each gate tries at once, after the first round
    seed: int = 0  # of the proposals
    space: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_positive(**{"sweep.trials": self.trials, "sweep.batch": self.batch})


@dataclass(frozen=True)
class Candidate:
    """A proposed setting."""

    trials: list[TrialConfig]  # one for each seed
    proposal: optuna.Trial | None  # None for the default setting, which may lie outside the space


class Search:
    """Proposes settings of one grid on one data config."""

    def __init__(self, data: DataConfig, grid: Grid, space: Space, options: SweepOptions) -> None:
        self.data, self.grid, self.space, self.options = data, grid, space, options
        self.seeds = list(dict.fromkeys(grid.axes["seed"]))
        defaults = grid.make_config(data, {}).flat
        self.default = {  # the defaults, as far as the user's values allow
            key: next((value for value in values if to_plain(value) == defaults.get(key)), values[0])
            for key, values in grid.axes.items()
            if key in space
        }
        self.distributions = {key: _make_distribution(values) for key, values in space.items()}
        self.tried: set[str] = set()
        seed = derive_seed(options.seed, grid.name) % 2**32
        self.tpe_sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=FIRST_ROUND_SIZE - 1)
        self.random_sampler = optuna.samplers.RandomSampler(seed=seed ^ 1)
        with _suppress_optuna_logs():
            self.study = optuna.create_study(direction="maximize", sampler=self.tpe_sampler)

    def list_extreme_configs(self) -> list[TrialConfig]:
        """Return the configs to validate: the default, and each choice and each end of a range on its own."""
        ends = {
            key: [each.low, each.high] if isinstance(each, Range) else each
            for key, each in self.space.items()
        }
        points = [self.default, *(self.default | {key: end} for key in ends for end in ends[key])]
        return [self._make_config(point, self.seeds[0]) for point in points]

    def propose(self) -> list[Candidate]:
        """Return the next round. It is empty once the budget is spent, or every setting has been tried."""
        size = self.options.batch if self.tried else max(FIRST_ROUND_SIZE, self.options.batch)
        candidates = [] if self.tried else [self._make_candidate(self.default, None)]
        with _suppress_optuna_logs():
            while len(candidates) < size and len(self.tried) < self.options.trials:
                if not (candidate := self._find_new_candidate()):
                    break
                candidates.append(candidate)
        return candidates

    def report(self, candidate: Candidate, records: Sequence[TrialRecord], metric: MetricSpec) -> None:
        """Give the sampler the results of a candidate's trials.

        With folds, the sampler gets no results and so proposes at random. One fold's validation samples are
        another's test samples, and proposals that followed their scores would be fitted to test data.
        """
        score = compute_search_score(records, metric)
        has_folds = len({record.data for record in records}) > 1
        if candidate.proposal and not has_folds:
            with _suppress_optuna_logs():
                self.study.tell(candidate.proposal, score)

    def _find_new_candidate(self) -> Candidate | None:
        for proposal in chain(self._sample_proposals(), self._enumerate_proposals()):
            if self._compute_point_digest(point := self._make_point(proposal.params)) not in self.tried:
                return self._make_candidate(point, proposal)
            self.study.tell(proposal, state=optuna.trial.TrialState.FAIL)  # samplers ignore failed trials
        return None

    def _sample_proposals(self) -> Iterator[optuna.Trial]:
        for sampler in [self.tpe_sampler] * TPE_ATTEMPTS + [self.random_sampler] * RANDOM_ATTEMPTS:
            self.study.sampler = sampler
            yield self.study.ask(self.distributions)

    def _enumerate_proposals(self) -> Iterator[optuna.Trial]:
        """Find the last settings of a small space, which sampling would take long to find."""
        axes = {
            key: list(_list_parameters(values, len(self.tried) + 1)) for key, values in self.space.items()
        }
        for parameters in expand_axes(axes):
            if self._compute_point_digest(self._make_point(parameters)) not in self.tried:
                self.study.enqueue_trial(parameters)
                yield self.study.ask(self.distributions)

    def _make_point(self, parameters: Mapping[str, Any]) -> Point:
        return {key: _convert_parameter(values, parameters[key]) for key, values in self.space.items()}

    def _make_candidate(self, point: Point, proposal: optuna.Trial | None) -> Candidate:
        self.tried.add(self._compute_point_digest(point))
        return Candidate([self._make_config(point, seed) for seed in self.seeds], proposal)

    def _make_config(self, point: Point, seed: int) -> TrialConfig:
        return self.grid.make_config(self.data, point | {"seed": seed})

    def _compute_point_digest(self, point: Point) -> str:
        return compute_digest(self._make_config(point, 0).flat)


def read_sweep(overrides: Overrides) -> tuple[Request, list[Search]]:
    """Return a request with the configs to validate, and a search for each grid on each data config.

    Raises:
        InputError: If a key or search space is invalid, or the sweep has more than 100,000 trials.
    """
    keys = KeyReader({key: value for key, value in overrides.items() if key.startswith("sweep.")})
    options = keys.read_dataclass(SweepOptions, "sweep.")
    keys.reject_unread_keys()
    request = read_request({key: value for key, value in overrides.items() if key not in keys.given})

    changes: dict[str, dict[str, Any]] = {
        name: {} for name in (*list_gates(), *(grid.name for grid in request.grids))
    }
    for key, value in options.space.items():
        name, _, setting = key.partition(".")
        if name not in changes:
            raise make_choice_error("gate in sweep.space", name, changes)
        if not setting:
            raise InputError(f"sweep.space.{name} must name a setting, as in sweep.space.knn.k=1,3,5.")
        changes[name][setting] = value
    searches = [
        Search(data, grid, build_space(grid, changes[grid.name]), options)
        for data in {trial.data.id: trial.data for trial in request.trials}.values()
        for grid in request.grids
    ]
    if (count := options.trials * sum(len(search.seeds) for search in searches)) > MAX_TRIAL_COUNT:
        raise InputError(
            f"This sweep has {count:,} trials, and the limit is {MAX_TRIAL_COUNT:,}. Lower sweep.trials."
        )
    return replace(
        request, trials=[config for search in searches for config in search.list_extreme_configs()]
    ), searches


def compute_search_score(records: Sequence[TrialRecord], metric: MetricSpec) -> float:
    """Return the mean validation value over seeds, signed so that higher is better.

    A setting with a failed seed gets the lowest score, since the surviving seeds are a biased sample.

    Raises:
        InputError: If a finished trial lacks the metric.
    """
    name = f"val_{metric.name}"
    for record in records:
        if record.status == "ok" and name not in record.metrics:
            raise InputError(
                f"{record.gate} has no {metric.name} to search by. Change metric=, or leave it out."
            )
    if any(record.status == "failed" for record in records):
        return -math.inf
    return metric.sign * statistics.fmean(record.metrics[name] for record in records)


def _is_integer(values: Range) -> bool:
    return isinstance(values.low, int) and isinstance(values.high, int)


def _make_distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))  # by position: Optuna takes no list as a choice
    if _is_integer(values):
        return IntDistribution(int(values.low), int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _convert_parameter(values: Range | list[Any], parameter: Any) -> Any:
    if not isinstance(values, Range):
        return values[parameter]
    if _is_integer(values):
        return parameter
    rounded = float(f"{parameter:.{SIGNIFICANT_DIGITS}g}")
    # Rounding would leave few distinct values in a narrow range, such as 0.99 to 0.999.
    is_too_coarse = 10 ** (1 - SIGNIFICANT_DIGITS) * abs(parameter) > (values.high - values.low) / 10
    return rounded if values.low <= rounded <= values.high and not is_too_coarse else parameter


def _list_parameters(values: Range | list[Any], max_count: int) -> Sequence[Any]:
    if not isinstance(values, Range):
        return range(len(values))
    return (
        range(int(values.low), int(values.high) + 1)[:max_count]
        if _is_integer(values)
        else [values.low, values.high]
    )


@contextmanager
def _suppress_optuna_logs() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)

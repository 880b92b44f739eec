"""The verdict of a study: its leaderboards and its winner."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from gatelab.analysis.baselines import QUALITY
from gatelab.analysis.estimator import Estimator
from gatelab.analysis.leaderboard import Leaderboard, build_leaderboard
from gatelab.analysis.rows import Row, aggregate_trials, get_data_key, group_by
from gatelab.metrics.registry import DEFAULT_METRIC, METRICS
from gatelab.studies.records import TrialRecord
from gatelab.studies.study import Study

END_TO_END = "end_to_end_accuracy"  # The only metric that compares across partitions and methods.


@dataclass(frozen=True)
class Verdict:
    """The result of a study.

    Attributes:
        metric: The requested metric, or None. A leaderboard on which no row has it uses another.
        leaderboards: One per suite, encoder and partition.
        overall: One per suite and partition. It pools the leaderboards of several encoders, and is otherwise
            the element of `leaderboards` itself.
        end_to_end: One pooled leaderboard per suite whose rows differ in partition, or are not all gates.
        records: The trials that have run.
        pending_count: The number of planned trials that have not run.
    """

    metric: str | None
    leaderboards: tuple[Leaderboard, ...]
    overall: tuple[Leaderboard, ...]
    end_to_end: tuple[Leaderboard, ...]
    records: tuple[TrialRecord, ...]
    pending_count: int

    @property
    def winner(self) -> Row | None:
        """The winner over all encoders. None with several suites or partitions, which do not compare."""
        return self.overall[0].winner if len(self.overall) == 1 else None


def compute_verdict(study: Study) -> Verdict:
    """Compute the leaderboards of `study` from its stored trials.

    Raises:
        InputError: If a file of the study is damaged.
    """
    records, estimator, metric = study.load_records(), Estimator(study), study.requested_metric
    boards, overall = [], []
    for tables in group_by(aggregate_trials(study, records), _get_encoder_group_key):
        all_rows = [row for rows in tables for row in rows]
        pooled_metric = _choose_pooled_metric(all_rows, metric) if len(tables) > 1 else None
        pooled = build_leaderboard(all_rows, pooled_metric, estimator) if pooled_metric else None
        encoder_boards = []
        for rows in tables:
            own_metric = _choose_metric(rows, metric)
            family = pooled.family if pooled and own_metric == pooled_metric else None
            encoder_boards.append(build_leaderboard(rows, own_metric, estimator, family))
        boards += encoder_boards
        overall += [pooled] if pooled else encoder_boards

    end_to_end = []
    for siblings in group_by(boards, lambda board: get_data_key(board.data, without="partition")):
        rows = [row for board in siblings for row in board.all_rows if row.get_values(END_TO_END)]
        has_unranked_predictors = siblings[0].metric != END_TO_END and not all(row.is_gate for row in rows)
        if has_unranked_predictors or len({row.data.fingerprint for row in rows}) > 1:
            end_to_end.append(build_leaderboard(rows, END_TO_END, estimator))
    estimator.release_memory()
    pending_count = max(len(study.list_planned_keys()) - len(records), 0)
    return Verdict(metric, tuple(boards), tuple(overall), tuple(end_to_end), tuple(records), pending_count)


def choose_default_metric(records: Sequence[TrialRecord], default: str = DEFAULT_METRIC) -> str:
    """Return the metric that selects among `records` if no `metric=` is given.

    With outcomes and costs, quality alone would favour the gate that spends most. So the whole frontier
    decides, by AIQ, unless all trials have the same budget.
    """
    if not any(QUALITY in record.metrics for record in records):
        return default
    budgets = {record.config.get("budget") for record in records}
    has_common_budget = len(budgets) == 1 and None not in budgets
    return "aiq" if not has_common_budget and any("val_aiq" in r.metrics for r in records) else QUALITY


def _get_encoder_group_key(rows: Sequence[Row]) -> Hashable:
    return get_data_key(rows[0].data, without="encoder"), rows[0].data.suite_fingerprint


def _choose_pooled_metric(rows: Sequence[Row], requested: str | None) -> str | None:
    """Return the metric that compares `rows` of several encoders, or None if none does."""
    if all(row.data.shape.classes == rows[0].data.shape.classes for row in rows):
        return _choose_metric(rows, requested)
    # A partition that is learned from the features gives each encoder different experts.
    return END_TO_END if any(row.get_values(END_TO_END) for row in rows) else None


def _choose_metric(rows: Sequence[Row], requested: str | None) -> str:
    preferred = choose_default_metric([record for row in rows for record in row.finished])
    candidates = [
        requested or preferred,
        preferred,
        *(name for name, spec in METRICS.items() if spec.selectable),
    ]
    return next(
        (name for name in candidates if any(r.get_values(f"val_{name}") for r in rows)), candidates[0]
    )

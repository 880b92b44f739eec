"""A leaderboard: rows that are selected and ordered on validation data, with their test intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf
from statistics import fmean

from gatelab.analysis.baselines import (
    QUALITY,
    BaselineComparison,
    build_baseline_rows,
    compare_with_baselines,
    has_cost_limit,
)
from gatelab.analysis.breakdown import Category, compute_breakdown
from gatelab.analysis.diagnostics import compute_chance, compute_load
from gatelab.analysis.estimator import Estimator
from gatelab.analysis.intervals import ComparisonFamily
from gatelab.analysis.rows import Row
from gatelab.analysis.selection import (
    get_selection_score,
    is_improvement,
    select_best_row,
    select_fold_winners,
    select_listed_rows,
    sort_by_validation,
)
from gatelab.metrics.spec import MetricSpec
from gatelab.studies.records import DataRecord
from gatelab.studies.study import Study


@dataclass(frozen=True)
class Leaderboard:
    """Rows that compare on one metric.

    Attributes:
        estimator: Reads the rows' predictions.
        data: The first row's data. With folds it is the first fold.
        metric: The name of the metric that selects the winner.
        rows: The winner, then the other rows in order of their validation score.
        winner: The first row, or None if no row finished with the metric. With folds, its test scores are
            those of its `fold_winners`, while `rows[0]` keeps the scores of its own trials.
        all_rows: Every setting of every gate, in the study's order and without intervals.
        chance: By metric, the score of always choosing the largest expert.
        family: The comparisons for which the rows' differences hold simultaneously.
        breakdown: The test scores by the `by=` column, for `rows` and then `baselines`.
        baselines: With outcomes, the baseline rows by name.
        comparison: With outcomes, the test of the winner against the baselines.
    """

    estimator: Estimator = field(repr=False, compare=False)
    data: DataRecord
    metric: str
    rows: tuple[Row, ...]
    winner: Row | None
    all_rows: tuple[Row, ...]
    chance: dict[str, float]
    family: ComparisonFamily
    breakdown: tuple[Category, ...]
    baselines: dict[str, Row]
    comparison: BaselineComparison | None

    @property
    def study(self) -> Study:
        """The study that holds the rows' files."""
        return self.estimator.study

    @property
    def spec(self) -> MetricSpec:
        """The selection metric, in the direction that it has on this data."""
        return self.rows[0].get_spec(self.metric)

    @property
    def breakdown_metric(self) -> str:
        """The metric of `breakdown`. With outcomes it is the quality, since ratios need many samples."""
        return QUALITY if self.baselines else self.metric

    @property
    def ties(self) -> list[Row]:
        """The rows that tie with the winner."""
        return [row for row in self.rows if row.tied]

    @property
    def skipped_rows(self) -> list[Row]:
        """The rows that lead the winner on validation data, but have too few finished trials to win."""
        best = get_selection_score(self.winner, self.metric) if self.winner else inf
        return [row for row in self.rows if get_selection_score(row, self.metric) > best]

    @property
    def better_rows(self) -> list[Row]:
        """The rows that are significantly better than the winner on test data."""
        return [row for row in self.rows if is_improvement(row.difference, self.spec)]

    @property
    def imprecise_ties(self) -> list[Row]:
        """The tied rows that are twice as far from the winner as some row that does not tie."""
        gaps = [(row, abs(row.difference.mean)) for row in self.rows if row.difference]
        smallest_significant_gap = min((gap for row, gap in gaps if not row.tied), default=inf)
        return [row for row, gap in gaps if row.tied and gap > 2 * smallest_significant_gap]

    @property
    def is_at_chance(self) -> bool:
        """Whether the winner's interval fails to exceed the score of always choosing the largest expert."""
        if self.winner is None or self.metric not in self.chance or self.data.shape.experts < 2:
            return False
        return not is_improvement(self.winner.intervals[self.metric], self.spec, self.chance[self.metric])

    @property
    def has_gates(self) -> bool:
        """Whether some row is a gate."""
        return any(row.is_gate for row in self.rows)

    @property
    def is_pooled(self) -> bool:
        """Whether the rows come from several data records."""
        return any(row.data.fingerprint != self.data.fingerprint for row in self.rows)

    @property
    def folds(self) -> list[DataRecord]:
        """The data of each fold on which some trial ran. Without folds, it has one element."""
        records = (self.study.load_data(record.data) for row in self.all_rows for record in row.records)
        return sorted({data.fold: data for data in records}.values(), key=lambda data: data.fold or 0)

    def is_winner(self, row: Row) -> bool:
        """Return whether `row`, one of `rows`, won."""
        return self.winner is not None and row is self.rows[0]

    def get_validation_score(self, row: Row) -> float | None:
        """Return the mean of this leaderboard's metric on validation data, or None if `row` lacks it."""
        return row.mean(f"val_{self.metric}")

    def compute_baseline(self, metric: str) -> float | None:
        """Return the mean over seeds of a baseline that rows record as `metric`, or None if none does."""
        records = [record for row in reversed(self.rows) for record in row.finished]
        values = {
            (self.study.load_data(r.data).fold, r.seed): r.metrics[metric]
            for r in records
            if metric in r.metrics
        }
        return fmean(values.values()) if values else None


def build_leaderboard(
    rows: Sequence[Row], metric: str, estimator: Estimator, family: ComparisonFamily | None = None
) -> Leaderboard:
    """Select the winner on validation data, and compare each row with it on test data.

    Args:
        rows: Every setting of every gate.
        metric: The name of the metric that selects the winner.
        estimator: Reads the rows' predictions.
        family: That of a pooled leaderboard that includes `rows`, so that both agree on ties.
    """
    listed_rows = select_listed_rows(rows, metric, estimator)
    winner = select_best_row(listed_rows, metric, estimator)
    has_folds = any(row.data.fold is not None for row in rows)
    if family is None:
        row_count = sum(bool(row.get_values(metric)) for row in (rows if has_folds else listed_rows))
        family = estimator.estimate_family(listed_rows, metric, count_comparisons(row_count, has_folds))

    measured = []
    for row in sorted(sort_by_validation(listed_rows, metric), key=lambda row: row is not winner):
        difference = None
        if winner is not None and row is not winner and row.get_values(metric):
            difference = estimator.compute_difference(row, winner, metric, "test", family)
        measured.append(
            replace(estimator.add_intervals(row), difference=difference, load=compute_load(estimator, row))
        )

    winner = selected = measured[0] if winner else None
    if winner and has_folds:
        fold_winners = tuple(select_fold_winners(rows, metric, estimator))
        selected = replace(winner, records=tuple(record for row in fold_winners for record in row.records))
        winner = replace(
            winner, intervals=estimator.add_intervals(selected).intervals, fold_winners=fold_winners
        )
    baselines, comparison = {}, None
    if selected and selected.has_outcomes:
        baselines = build_baseline_rows(selected, estimator, any(map(has_cost_limit, selected.finished)))
        comparison = compare_with_baselines(selected, metric, estimator, baselines)
    return Leaderboard(
        estimator=estimator,
        data=measured[0].data,
        metric=metric,
        rows=tuple(measured),
        winner=winner,
        all_rows=tuple(rows),
        chance=next((compute_chance(estimator, row) for row in measured if row.load), {}),
        family=family,
        breakdown=compute_breakdown(
            [*measured, *baselines.values()], QUALITY if baselines else metric, estimator
        ),
        baselines=baselines,
        comparison=comparison,
    )


def count_comparisons(row_count: int, has_folds: bool) -> int:
    """Return the number of differences that must hold simultaneously among `row_count` rows.

    Without folds, the winner is independent of the test samples, so only its own comparisons count. With
    folds, the test samples also selected it, so every pair counts.
    """
    return row_count * (row_count - 1) // 2 if has_folds else row_count - 1

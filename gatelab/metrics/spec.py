"""The description of a metric, and the per-sample arrays from which it is computed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

type Arrays = Mapping[str, np.ndarray]
type Unit = Literal[
    "percent", "number", "significant", "count", "seconds", "milliseconds", "microseconds", "bytes"
]


@dataclass(frozen=True)
class EvaluatedSplit:
    """The ground truth of one split, and one trial's predictions for it.

    Attributes:
        truth: Arrays with a row per sample: `expert`, `y` and, if samples are grouped, `group`.
        predictions: The arrays that `Study.load_predictions` lists, without the split's prefix.
    """

    truth: Arrays
    predictions: Arrays

    @staticmethod
    def select(split: str, truth: Arrays, predictions: Arrays) -> "EvaluatedSplit":
        """Select the arrays named `SPLIT_NAME` from a study's ground truth and a trial's predictions."""
        prefix = f"{split}_"
        return EvaluatedSplit(
            {key.removeprefix(prefix): array for key, array in truth.items() if key.startswith(prefix)},
            {key.removeprefix(prefix): array for key, array in predictions.items() if key.startswith(prefix)},
        )

    def wrap(self, values: np.ndarray, strata: np.ndarray | None = None) -> "SampleValues":
        """Attach this split's groups to `values`, `[samples]`."""
        return SampleValues(values, strata, self.truth.get("group"))


@dataclass(frozen=True)
class SampleValues:
    """Per-sample values whose mean is a metric, and whose variance is the metric's sampling variance.

    A metric that is not a plain mean, such as an AUROC or a ratio, supplies its linearization.

    Attributes:
        values: `[samples]`. Boolean for an accuracy.
        strata: `[samples]`, non-negative integers. If given, every stratum has the same weight in the mean.
        groups: `[samples]`, integers. If given, the group is the unit of resampling.
    """

    values: np.ndarray
    strata: np.ndarray | None = None
    groups: np.ndarray | None = None

    def compute_mean(self) -> float:
        """Return the value of the metric."""
        if self.strata is None:
            return float(self.values.mean(dtype=np.float64))
        counts = np.bincount(self.strata)
        return float((np.bincount(self.strata, self.values)[counts > 0] / counts[counts > 0]).mean())


@dataclass(frozen=True)
class MetricSpec:
    """One metric, as `metric=`, tables, results.csv, W&B and figures read it.

    Attributes:
        name: The key in a trial's metrics and the column in results.csv. `val_NAME` is its validation value.
        label: Its name in sentences, table headings and axis labels.
        higher_is_better: None for a diagnostic, which ranks nothing.
        unit: How a value is formatted. A `percent` value is stored as a fraction. A `number` has the
            same decimals throughout a column, and a `significant` value has three significant digits.
        compute_values: Returns the per-sample values. None for a metric that a method measures, like a time.
        requires: The predictions that `compute_values` reads. A trial without them has no such metric.
        heading: Its column heading, where that is shorter than `label`.
        table: The report table that shows it: `leaderboard`, or a key of `reports.tables.METRIC_TABLES`.
            With None, a metric that has per-sample values is shown under "Other metrics".
        baseline_of: For a baseline, the metric below whose column it appears as a reference row.
        follows_direction: It is in the units of the user's quality, so `direction=minimize` reverses it.
        pools_folds: It is not a mean, so it is computed once on the test samples of all folds.
    """

    name: str
    label: str
    higher_is_better: bool | None
    unit: Unit = "percent"
    compute_values: Callable[[EvaluatedSplit], SampleValues | None] | None = None
    requires: tuple[str, ...] = ()
    heading: str = ""
    table: str | None = None
    baseline_of: str | None = None
    follows_direction: bool = False
    pools_folds: bool = False

    @property
    def selectable(self) -> bool:
        """Whether `metric=` accepts it, which needs a direction and a value on validation data."""
        return self.higher_is_better is not None and self.compute_values is not None

    @property
    def column_heading(self) -> str:
        """The heading of its column in a table."""
        return self.heading or self.label

    @property
    def sign(self) -> int:
        """The factor that turns a value into one for which higher is better."""
        return -1 if self.higher_is_better is False else 1

    def apply_direction(self, minimize: bool) -> "MetricSpec":
        """Return this metric for data whose quality is minimized or not."""
        return replace(self, higher_is_better=False) if minimize and self.follows_direction else self

    def assign_table(self, table: str, heading: str = "") -> "MetricSpec":
        """Return a copy that the report table named `table` shows under `heading`."""
        return replace(self, table=table, heading=heading)

    def evaluate(self, split: EvaluatedSplit) -> SampleValues | None:
        """Return the per-sample values on `split`, or None if the metric does not apply to it."""
        if self.compute_values is None or not all(name in split.predictions for name in self.requires):
            return None
        return self.compute_values(split)

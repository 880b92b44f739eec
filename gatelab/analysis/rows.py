"""A leaderboard row: one gate at one setting, over its seeds."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from math import isnan
from statistics import fmean
from typing import Any

from gatelab.analysis.intervals import Interval
from gatelab.metrics.registry import METRICS
from gatelab.metrics.spec import MetricSpec
from gatelab.studies.records import DataRecord, TrialRecord, format_label, format_setting
from gatelab.studies.study import Study


@dataclass(frozen=True)
class ExpertLoad:
    """Where a gate routed the test samples.

    Attributes:
        recall: By expert, the share of its own samples that it received, or NaN if it owns none.
        share: By expert, the share of all samples that it received.
        owned: By expert, the number of samples that it owns.
        collapsed_onto: For each seed that routed nearly all samples to one expert, that expert's index.
    """

    recall: tuple[float, ...]
    share: tuple[float, ...]
    owned: tuple[int, ...]
    collapsed_onto: tuple[int, ...]


@dataclass(frozen=True)
class Row:
    """One gate at one setting. Only `Leaderboard.rows` have `intervals` and what follows.

    Attributes:
        data: The data that the trials ran on. With folds it is the first fold.
        records: The trials in order of fold and seed, including failed ones.
        missing_count: The number of folds and seeds that other rows have and this row has not run.
        common_keys: Keys of `setting` that the whole study shares, and that row names therefore omit.
        settings_tried: Above 1, the row is the best of that many settings.
        intervals: By metric, the interval on test data.
        difference: This row minus the winner, on test data. All rows' intervals hold simultaneously.
        load: Where the test samples were routed.
        fold_winners: On `Leaderboard.winner` with folds, the row that each fold's validation data selects.
    """

    data: DataRecord
    records: tuple[TrialRecord, ...]
    missing_count: int = 0
    common_keys: frozenset[str] = frozenset()
    settings_tried: int = 1
    intervals: dict[str, Interval] = field(default_factory=dict)
    difference: Interval | None = None
    load: ExpertLoad | None = None
    fold_winners: tuple["Row", ...] = ()

    @property
    def gate(self) -> str:
        """The gate's name."""
        return self.records[0].gate

    @property
    def setting(self) -> dict[str, Any]:
        """The config keys that differ from the gate's defaults."""
        return self.records[0].setting

    @property
    def label(self) -> str:
        """The gate's name and setting."""
        return format_label(self.gate, self.setting)

    @property
    def tied(self) -> bool:
        """Whether test data cannot tell the row from the winner."""
        return self.difference is not None and 0 in self.difference

    @property
    def finished(self) -> list[TrialRecord]:
        """The trials that succeeded."""
        return [record for record in self.records if record.status == "ok"]

    @property
    def failed(self) -> list[TrialRecord]:
        """The trials that failed."""
        return [record for record in self.records if record.status == "failed"]

    @property
    def expected_count(self) -> int:
        """The number of trials that a complete row has."""
        return len(self.records) + self.missing_count

    @property
    def is_complete(self) -> bool:
        """Whether every expected trial succeeded."""
        return len(self.finished) == self.expected_count

    @property
    def is_gate(self) -> bool:
        """Whether the row is a gate. A class predictor has no metric of its chosen experts alone."""
        inputs = [("expert",), ("choice",)]
        return any(self.get_values(name) for name, spec in METRICS.items() if spec.requires in inputs)

    @property
    def has_outcomes(self) -> bool:
        """Whether the row routes by recorded outcomes, and not by owner."""
        return bool(self.get_values("quality"))

    def get_spec(self, metric: str) -> MetricSpec:
        """Return the registered `metric`, in the direction that it has on this row's data."""
        return METRICS[metric].apply_direction(self.data.minimize)

    def get_values(self, metric: str) -> list[float]:
        """Return `metric` of each finished trial, or an empty list if any of them lacks it."""
        values = [record.metrics.get(metric) for record in self.finished]
        defined = [value for value in values if value is not None and not isnan(value)]
        return defined if len(defined) == len(values) else []

    def mean(self, name: str) -> float | None:
        """Return the mean of the metric `name` over the finished trials, or None if any of them lacks it.

        A ratio such as `gap_closed` is computed once over all folds.
        """
        if name in self.intervals and (
            self.fold_winners or (self.data.fold is not None and METRICS[name].pools_folds)
        ):
            return self.intervals[name].mean
        return fmean(values) if (values := self.get_values(name)) else None

    def compute_top_k_means(self, metric: str) -> list[float]:
        """Return the mean of `metric` when 1, 2, ... experts run."""
        curves = [record.by_top_k.get(metric, []) for record in self.finished]
        return [fmean(at_k) for at_k in zip(*curves, strict=False)]


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Group `items` by `key`, in order of first appearance."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def find_common_keys(records: Sequence[TrialRecord]) -> frozenset[str]:
    """Return the keys, such as `train.epochs`, that were changed alike for all trials that take them."""
    changed = {
        key: v for record in records for key, v in record.setting.items() if not key.startswith("gate.")
    }
    return frozenset(
        key for key, value in changed.items() if all(r.config.get(key, value) == value for r in records)
    )


def aggregate_trials(study: Study, records: Sequence[TrialRecord]) -> list[list[Row]]:
    """Group `records` into one list per suite, encoder and partition, with one row per gate and setting."""

    def get_table_key(record: TrialRecord) -> Hashable:
        data = study.load_data(record.data)
        return data.fingerprint if data.fold is None else get_data_key(data)

    common_keys, tables = find_common_keys(records), []
    for table_records in group_by(records, get_table_key):
        expected_count = len({(record.data, record.seed) for record in table_records})
        first_fold = min((study.load_data(r.data) for r in table_records), key=lambda data: data.fold or 0)
        rows = [
            Row(
                first_fold,
                tuple(
                    sorted(group, key=lambda record: (study.load_data(record.data).fold or 0, record.seed))
                ),
                missing_count=max(expected_count - len(group), 0),
                common_keys=common_keys.intersection(group[0].setting),
            )
            for group in group_by(table_records, lambda record: (record.gate, format_setting(record.setting)))
        ]
        tables.append(rows)
    return tables


def get_data_key(data: DataRecord, without: str = "") -> Hashable:
    """Return what identifies `data` and its sibling folds, apart from `without`: `encoder` or `partition`."""
    parts = {"suite": data.suite, "encoder": data.encoder, "partition": data.partition} | data.setting
    kept = {key: value for key, value in parts.items() if key.partition(".")[0] != without}
    return format_setting(kept), data.fold is None

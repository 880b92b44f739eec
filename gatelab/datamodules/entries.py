"""Reads the data that the entries of a suite's YAML file refer to."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gatelab.datamodules.datasets.base import DatasetModule, MissingDatasetError
from gatelab.datamodules.registry import DATASETS
from gatelab.datamodules.suite_file import Entry, SuiteFile
from gatelab.samples import Dataset
from gatelab.samples.splits import get_labels
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.settings import Setting, get_schema, resolve_settings


class EntryReader:
    """Reads each source once, and gives entries that take a `share` of one source disjoint rows.

    Args:
        data_dir: Directory of the built-in datasets.
        options: Reader options for entries with a `path`. An entry's own options take precedence.
        by_subject: Whether to group samples by subject, in datasets that have subjects.

    Attributes:
        notes: One note per optional entry whose data is missing.
    """

    def __init__(self, data_dir: str | Path | None, options: Mapping[str, Any], by_subject: bool) -> None:
        self.data_dir, self.options, self.by_subject = data_dir, options, by_subject
        self.notes: list[str] = []
        self._modules: dict[str, DatasetModule] = {}
        self._file_datasets: dict[str, Dataset] = {}
        self._allocated_shares: dict[tuple[str, str | None, str], float] = {}

    def read_experts(self, suite_file: SuiteFile) -> dict[str, Dataset]:
        """Return each expert's dataset, without the optional experts whose data is missing."""
        datasets = {
            name: dataset
            for name, entry in suite_file.experts.items()
            if (dataset := self.read_entry(entry, f"experts.{name}"))
        }
        if not datasets:
            raise InputError(" ".join([f"No expert of {suite_file.name} has data.", *self.notes]))
        if self.options:
            from gatelab.samples.readers import check_listed_columns

            check_listed_columns(datasets.values(), self.options)
        return datasets

    def read_entry(self, entry: Entry, key: str) -> Dataset | None:
        """Return the samples of `entry`, or None if it is optional and missing. Errors name `key`."""
        try:
            dataset = self._read_path(entry, key) if entry.path else self._read_built_in(entry, key)
        except MissingDatasetError as error:
            name = key.removeprefix("experts.")
            if not entry.optional:
                raise InputError(f"{name} is absent. {error}") from error
            self.notes.append(f"{name} is absent, so the suite runs without it. {error}")
            return None
        if entry.merge:
            dataset = _merge_classes(dataset, entry.merge, f"{key}.merge")
        if entry.classes is not None:
            class_indices = _get_class_indices(dataset, entry.classes, f"{key}.classes")
            dataset = dataset.take(np.flatnonzero(np.isin(get_labels(dataset), class_indices)))
        if entry.share is not None or entry.class_shares:
            dataset = self._take_share(dataset, entry, key)
        if not len(dataset):
            raise InputError(f"{key} selects no samples.")
        return dataset

    def _read_path(self, entry: Entry, key: str) -> Dataset:
        from gatelab.samples.readers import check_listed_columns, read_dataset

        path, options = Path(str(entry.path)), {**self.options, **(entry.options or {})}
        if key == "unknown" and not (entry.merge or entry.classes or entry.class_shares):
            options["annotated"] = False
        if not path.exists():
            raise MissingDatasetError(f"{path} does not exist.")
        if (cache_key := compute_digest(entry.path, options)) not in self._file_datasets:
            self._file_datasets[cache_key] = read_dataset(path, partial=True, **options)
            check_listed_columns([self._file_datasets[cache_key]], entry.options or {})
        return self._file_datasets[cache_key]

    def _read_built_in(self, entry: Entry, key: str) -> Dataset:
        name, options = str(entry.dataset), dict(entry.options or {})
        if name not in DATASETS:
            raise make_choice_error(f"{key}.dataset", name, DATASETS)
        if self.by_subject and has_subjects(entry):
            options["by_subject"] = True
        options = resolve_settings(_get_dataset_schema(name), options, f"{key}.options.")
        module = self._modules.setdefault(
            compute_digest(name, options), DATASETS[name](self.data_dir, **options)
        )
        return module.select_rows(entry.rows) if entry.rows else module.dataset

    def _take_share(self, dataset: Dataset, entry: Entry, key: str) -> Dataset:
        """From a fixed permutation of each class, take the next slice that no earlier entry has taken."""
        class_shares, y = entry.class_shares or {}, get_labels(dataset)
        _get_class_indices(dataset, class_shares, f"{key}.class_shares")
        slices = []
        for label in np.unique(y):
            name = dataset.class_names[label] if dataset.y is not None else ""
            pool = (str(entry.dataset or entry.path), entry.rows, name)
            start = self._allocated_shares.get(pool, 0)
            end = self._allocated_shares[pool] = round(start + class_shares.get(name, entry.share or 0), 9)
            if end > 1:
                raise InputError(
                    f"{key} raises the total share of class {name!r} to {end}; the maximum is 1."
                )
            rows = np.random.default_rng(0).permutation(np.flatnonzero(y == label))
            slices.append(rows[round(start * len(rows)) : round(end * len(rows))])
        return dataset.take(np.sort(np.concatenate([y[:0], *slices])))


def has_subjects(entry: Entry) -> bool:
    """Return whether `entry` names a built-in dataset that accepts `by_subject`."""
    return entry.dataset in DATASETS and "by_subject" in _get_dataset_schema(entry.dataset)


def _get_dataset_schema(name: str) -> dict[str, Setting]:
    """Return the constructor arguments that a built-in dataset adds to those of `DatasetModule`."""
    inherited = get_schema(DatasetModule)
    return {key: setting for key, setting in get_schema(DATASETS[name]).items() if key not in inherited}


def _merge_classes(dataset: Dataset, merge: Mapping[str, list[str]], key: str) -> Dataset:
    names = list(dataset.class_names)
    for new_name, old_names in merge.items():
        for index in _get_class_indices(dataset, old_names, f"{key}.{new_name}"):
            names[index] = new_name
    class_names = tuple(dict.fromkeys(names))
    new_indices = np.array(list(map(class_names.index, names)))
    return replace(dataset, y=new_indices[get_labels(dataset)], class_names=class_names)


def _get_class_indices(dataset: Dataset, names: Iterable[str], key: str) -> list[int]:
    for name in names:
        if dataset.y is None:
            raise InputError(f"{key} requires class labels, but {dataset.origin} has none.")
        if name not in dataset.class_names:
            raise make_choice_error(f"class in {key}", name, dataset.class_names)
    return [dataset.class_names.index(name) for name in names]

"""Builds a suite from experts' datasets: splits, a common class list and a fingerprint."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gatelab.encoders import default_encoder
from gatelab.samples import SPLITS, Dataset, Expert, Raw, Suite
from gatelab.samples.raw import get_common_bit_depth
from gatelab.samples.splits import SplitRule, get_labels, plan_splits, take_splits, validate_labels
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError


def assemble_folds(
    name: str,
    datasets: Mapping[str, Dataset],
    split: SplitRule | None = None,
    split_seed: int = 0,
    *,
    folds: int | None = None,
    encoder: str | None = None,
    shared_labels: bool = False,
    labels: bool = True,
    train_samples: int | None = None,
    unknown: Raw | None = None,
    notes: Sequence[str] = (),
) -> list[Suite]:
    """Split the experts' datasets, and build one suite per fold. `load_folds` documents the arguments.

    `labels` and `train_samples` apply after splitting, so they never change the test split.
    """
    for owner, dataset in datasets.items():
        validate_labels(owner, dataset)
    bit_depth = get_common_bit_depth(dataset.raw for dataset in datasets.values())
    datasets = {owner: replace(d, raw=d.raw.with_bit_depth(bit_depth)) for owner, d in datasets.items()}
    plan = plan_splits(datasets, split, split_seed, folds)
    all_clusters = np.concatenate(list(plan.clusters.values()))
    has_groups = np.bincount(all_clusters).max() > 1
    datasets = {
        owner: replace(d, y=d.y if labels else None, group=plan.clusters[owner] if has_groups else None)
        for owner, d in datasets.items()
    }
    if shared_labels:
        datasets = _merge_label_spellings(datasets)
    class_names, class_indices = _index_classes(datasets, shared_labels)
    unknown_digests = np.empty(0, np.uint64) if unknown is None else unknown.compute_digests()
    unknown_parts = _divide_unknown(unknown, unknown_digests, len(plan.assignments), split_seed)

    suites = []
    for fold, assignments in plan.assignments.items():
        experts, content_hash = [], hashlib.sha256()
        for owner, dataset in datasets.items():
            train, val, test = (
                replace(part, y=class_indices[owner][get_labels(part)], class_names=class_names)
                for part in take_splits(owner, dataset, assignments[owner])
            )
            if train_samples is not None:
                train = _take_stratified_subset(train, train_samples, split_seed)
            experts.append(Expert(owner, train, val, test, labelled=dataset.y is not None))
            y = class_indices[owner][get_labels(dataset)]
            for column in (plan.digests[owner], assignments[owner], y, dataset.by):
                content_hash.update(b"" if column is None else column.tobytes())
        unknown_part = unknown_parts[fold or 0]
        if bit_depth:
            experts, unknown_part = _fit_bit_depth(experts, unknown_part)
        content_hash.update(unknown_digests.tobytes())
        summaries = [(e.name, len(e.train), e.labelled, e.train.raw.describe()) for e in experts]
        subset_seed = None if train_samples is None else split_seed
        suite = Suite(
            name=name,
            experts=tuple(experts),
            class_names=class_names,
            encoder=encoder or default_encoder([expert.train.raw for expert in experts]),
            fingerprint=compute_digest(
                content_hash.hexdigest(), summaries, class_names, shared_labels, subset_seed
            ),
            shared_labels=shared_labels,
            unknown=unknown_part,
            notes=(*notes, *plan.notes),
            fold=fold,
        )
        suites.append(suite)
    return suites


def _fit_bit_depth(experts: list[Expert], unknown: Raw | None) -> tuple[list[Expert], Raw | None]:
    """Scale all 16-bit images by the range of the training images alone."""
    bit_depth = max(expert.train.raw.measure_bit_depth() or 0 for expert in experts) or 16
    scaled_experts = []
    for expert in experts:
        train, val, test = (replace(expert[s], raw=expert[s].raw.with_bit_depth(bit_depth)) for s in SPLITS)
        scaled_experts.append(replace(expert, train=train, val=val, test=test))
    return scaled_experts, None if unknown is None else unknown.with_bit_depth(bit_depth)


def _divide_unknown(unknown: Raw | None, digests: np.ndarray, fold_count: int, seed: int) -> list[Raw | None]:
    """Divide the unknown samples evenly among the folds, so that none is tested twice."""
    if unknown is None or fold_count == 1:
        return [unknown] * fold_count
    distinct, inverse = np.unique_inverse(digests)
    if len(distinct) < fold_count:
        raise InputError(
            f"The unknown data has {len(distinct)} distinct samples; {fold_count} folds need one each."
        )
    row_folds = np.random.default_rng(seed).permutation(len(distinct))[inverse] % fold_count
    return [unknown.take(np.flatnonzero(row_folds == fold)) for fold in range(fold_count)]


def _merge_label_spellings(datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """Give labels that differ between experts only in letter case or spacing the first expert's spelling."""
    from gatelab.samples.readers.labels import merge_spellings

    labels = [label for dataset in datasets.values() for label in dataset.class_names]
    spellings = dict(zip(labels, merge_spellings(labels, np.ones(len(labels), np.int64)), strict=True))
    return {
        name: replace(d, class_names=tuple(map(spellings.__getitem__, d.class_names)))
        for name, d in datasets.items()
    }


def _index_classes(
    datasets: Mapping[str, Dataset], shared_labels: bool
) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    """Return the suite's class names, and each expert's lookup table from its labels to the suite's."""
    shared_names = _order_shared_classes(datasets) if shared_labels else ()
    classes: dict[tuple[str, ...], int] = {(name,): index for index, name in enumerate(shared_names)}
    lookup_tables = {}
    for name, dataset in datasets.items():
        present = np.unique(get_labels(dataset))
        prefix = () if shared_labels else (name,)
        keys = [(name,) if dataset.y is None else (*prefix, dataset.class_names[label]) for label in present]
        lookup_tables[name] = np.zeros(present.max() + 1, np.int64)
        lookup_tables[name][present] = [classes.setdefault(key, len(classes)) for key in keys]
    return tuple(map("/".join, classes)), lookup_tables


def _order_shared_classes(datasets: Mapping[str, Dataset]) -> list[str]:
    """Order classes as experts' models score them: as in a dataset that lists them all, or else sorted."""
    labelled = [dataset for dataset in datasets.values() if dataset.y is not None]
    used = {dataset.class_names[label] for dataset in labelled for label in np.unique(get_labels(dataset))}
    for dataset in labelled:
        if used <= set(dataset.class_names):
            return [name for name in dict.fromkeys(dataset.class_names) if name in used]
    return sorted(used, key=lambda name: (int(name) if name.isdecimal() else math.inf, name))


def _take_stratified_subset(train: Dataset, sample_count: int, seed: int) -> Dataset:
    """Take at most `sample_count` samples. With the same `seed`, every larger subset contains this one."""
    labels = get_labels(train)
    permutation = np.random.default_rng(seed).permutation(len(train))
    rows = permutation[np.argsort(labels[permutation], kind="stable")]
    y, counts = labels[rows], np.bincount(labels)
    quantile_in_class = (np.arange(len(rows)) - (np.cumsum(counts) - counts)[y]) / counts[y]
    return train.take(np.sort(rows[np.argsort(quantile_in_class, kind="stable")[:sample_count]]))

"""Assigns rows to cross-validation folds."""

import heapq
from collections.abc import Mapping

import numpy as np

from gatelab.samples.dataset import Dataset
from gatelab.samples.random_order import FOLD_STREAM
from gatelab.samples.stratification import Indices, get_strata
from gatelab.utils.errors import InputError

UNASSIGNED = -1


def assign_folds(
    datasets: Mapping[str, Dataset],
    labels: Mapping[str, Indices],
    clusters: Mapping[str, Indices],
    fold_count: int | None,
    seed: int,
) -> dict[str, Indices]:
    """Return the fold in which each row is tested.

    Args:
        datasets: Each expert's samples. `Dataset.fold` holds the user's own folds, if any.
        labels: `[row_count]` class indices by expert.
        clusters: `[row_count]` cluster ids by expert.
        fold_count: Number of folds to generate, stratified by expert and class with whole clusters.
        seed: Seed of the generated folds.

    Returns:
        `[row_count]` fold indices from 0 by expert.

    Raises:
        InputError: If an expert would be absent from a fold, or `fold_count` contradicts the user's folds.
    """
    if fold_count is None or any(dataset.fold is not None for dataset in datasets.values()):
        return _index_user_folds(datasets, fold_count)
    if fold_count < 2:
        raise InputError(f"folds must be at least 2, not {fold_count}.")
    cluster_folds = np.full(1 + max(ids.max() for ids in clusters.values()), UNASSIGNED)
    cluster_counts = {expert: len(np.unique(ids)) for expert, ids in clusters.items()}
    # The most constrained experts are assigned first, and fix the fold of the clusters that they share.
    for expert in sorted(datasets, key=lambda name: (cluster_counts[name], name)):
        if fold_count <= cluster_counts[expert]:
            _balance_folds(cluster_folds, clusters[expert], labels[expert], fold_count, seed)
        if len(set(np.unique(cluster_folds[clusters[expert]])) - {UNASSIGNED}) < fold_count:
            raise InputError(
                f"folds={fold_count} is too many for expert {expert!r}. Duplicates and groups stay in one "
                f"fold, so its {len(datasets[expert]):,} samples count as {cluster_counts[expert]:,}. "
                "Use fewer folds."
            )
    return {expert: cluster_folds[ids] for expert, ids in clusters.items()}


def _balance_folds(
    cluster_folds: Indices, clusters: Indices, labels: Indices, fold_count: int, seed: int
) -> None:
    """Put each unassigned cluster into the smallest fold, class by class and in order of decreasing size."""
    cluster_ids, first_rows, inverse, sizes = np.unique_all(clusters)
    sort_keys = np.random.default_rng([seed, FOLD_STREAM]).random(len(clusters))[first_rows]
    # Clusters larger than half a fold come first, or the other clusters could not compensate for them.
    strata = np.where(2 * fold_count * sizes > len(clusters), -1, get_strata(labels, first_rows, inverse))
    order = np.lexsort((sort_keys, -sizes, strata))
    order = order[cluster_folds[cluster_ids[order]] == UNASSIGNED]
    row_folds = cluster_folds[clusters]
    fold_sizes = np.bincount(row_folds[row_folds != UNASSIGNED], minlength=fold_count).tolist()
    heap = sorted(zip(fold_sizes, range(fold_count), strict=True))
    cluster_folds[cluster_ids[order]] = [
        heapq.heapreplace(heap, (heap[0][0] + size, heap[0][1]))[1] for size in sizes[order].tolist()
    ]


def _index_user_folds(datasets: Mapping[str, Dataset], fold_count: int | None) -> dict[str, Indices]:
    """Number the values of the `fold` column: integers by value, and other names alphabetically."""
    columns = {expert: np.unique_inverse(d.fold) for expert, d in datasets.items() if d.fold is not None}
    names = {str(name) for column in columns.values() for name in column.values}
    ordered_names = sorted(names, key=lambda name: (int(name) if name.isdecimal() else np.inf, name))
    if len(names) < 2:
        raise InputError(
            f"The fold column has only the value {ordered_names[0]!r}; expected at least 2 folds."
        )
    if fold_count not in (None, len(names)):
        raise InputError(
            f"folds={fold_count} contradicts the fold column's {len(names):,} folds. Omit folds=."
        )
    for expert in datasets:
        if missing := names.difference(columns[expert].values.tolist() if expert in columns else ()):
            raise InputError(
                f"Expert {expert!r} is absent from fold {min(missing)!r}. Every fold needs every expert. "
                "Correct the fold column, or use folds=K with group=COLUMN."
            )
    indices = {name: index for index, name in enumerate(ordered_names)}
    return {
        e: np.array([indices[name] for name in values])[inverse] for e, (values, inverse) in columns.items()
    }

"""Stratified, deterministic train, validation and test splits.

Duplicates and the rows of one group form a *cluster*, and each cluster is assigned to one split.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gatelab.samples.dataset import SPLITS, Dataset
from gatelab.samples.folds import assign_folds
from gatelab.samples.leaks.clusters import find_clusters
from gatelab.samples.leaks.conflicts import describe_conflicts, find_redundant_copies
from gatelab.samples.random_order import FOLD_VALIDATION_STREAM, select_split_stream
from gatelab.samples.stratification import NO_SPLIT, Indices, assign_clusters
from gatelab.utils.errors import InputError

SplitRule = Literal["resplit", "publisher"]

TRAIN, VAL, TEST = range(len(SPLITS))
REDUNDANT = -2  # a held-out row that another expert's identical row represents
RESPLIT_FRACTIONS = (0.5, 0.25, 0.25)
# Training and validation parts of a predefined training split, and of a fold's training part.
PREDEFINED_FRACTIONS = (0.9, 0.1)
FOLD_FRACTIONS = (0.8, 0.2)
MAX_UNCHECKED_CLASS_COUNT = 20


@dataclass(frozen=True)
class SplitPlan:
    """The split of every row. Each array has the shape `[row_count]`, and is keyed by expert.

    Attributes:
        digests: `Raw.compute_digests()`.
        clusters: Cluster ids, consistent across experts and folds.
        assignments: By fold, indices into `SPLITS`, or negative for an omitted row. Without
            cross-validation, the only key is None.
        notes: What the leak checks found.
    """

    digests: dict[str, NDArray[np.uint64]]
    clusters: dict[str, Indices]
    assignments: dict[int | None, dict[str, Indices]]
    notes: tuple[str, ...]


def plan_splits(
    datasets: Mapping[str, Dataset],
    split: SplitRule | None = None,
    split_seed: int = 0,
    folds: int | None = None,
) -> SplitPlan:
    """Assign every row to a split, keeping each cluster in one split across all experts.

    A predefined test split and a user's fold stay complete. A row whose cluster also occurs in a later split
    is omitted instead.

    Args:
        datasets: Each expert's samples.
        split: "resplit" ignores predefined splits, "publisher" requires one, and None keeps any that exist.
            Cross-validation always ignores them.
        split_seed: Seed of the assignment.
        folds: Number of cross-validation folds to generate. `Dataset.fold` defines the folds if it is set.

    Raises:
        InputError: If an expert would have an empty split, or the experts share nearly all samples.
    """
    if split_seed < 0:
        raise InputError(f"split_seed must be 0 or above, not {split_seed}.")
    for name, dataset in datasets.items():
        if not len(dataset):
            raise InputError(f"Expert {name!r} has no samples.")
    has_folds = folds is not None or any(dataset.fold is not None for dataset in datasets.values())
    has_split = any(map(has_predefined_split, datasets.values()))
    if split == "publisher" and not (has_split or has_folds):
        raise InputError(
            "split=publisher requires a predefined split, and the data has none. Use split=resplit."
        )
    keeps_split = has_split and split != "resplit" and not has_folds

    digests = {name: dataset.raw.compute_digests() for name, dataset in datasets.items()}
    notes = describe_conflicts(datasets, digests)
    fixed = [n for n, d in datasets.items() if d.fold is not None or (keeps_split and d.split is not None)]
    clusters, cluster_notes = find_clusters(datasets, digests, fixed)
    labels = {name: get_labels(dataset) for name, dataset in datasets.items()}
    predefined: dict[int | None, dict[str, Indices]] = {None: {}}
    try:
        if has_folds:
            row_folds = assign_folds(datasets, labels, clusters, folds, split_seed)
            predefined = {
                fold: {name: np.where(column == fold, TEST, TRAIN) for name, column in row_folds.items()}
                for fold in range(1 + max(column.max() for column in row_folds.values()))
            }
            notes += ["Cross-validation pools all samples, and ignores the data's own split."] * has_split
        elif keeps_split:
            predefined[None] = {
                n: _normalize_split(d.split) for n, d in datasets.items() if d.split is not None
            }
            if unsplit := ", ".join(name for name in datasets if name not in predefined[None]):
                notes.append(f"These experts have no predefined split, and are split 50/25/25: {unsplit}.")
        stream = (
            [split_seed, FOLD_VALIDATION_STREAM]
            if has_folds
            else select_split_stream(datasets.values(), split_seed)
        )
        assignments = {
            fold: _omit_redundant(
                _assign_splits(
                    labels, clusters, columns, stream, None if fold is None else fold / len(predefined)
                ),
                digests,
                split_seed,
            )
            for fold, columns in predefined.items()
        }
    except InputError as error:
        raise InputError(" ".join([str(error), *cluster_notes])) from None
    return SplitPlan(digests, clusters, assignments, (*notes, *cluster_notes))


def split_dataset(
    dataset: Dataset,
    name: str,
    split: SplitRule | None = None,
    split_seed: int = 0,
    folds: int | None = None,
    fold: int = 0,
) -> tuple[Dataset, Dataset, Dataset]:
    """Return the three parts that a suite would give the expert `name`, in `fold` if it has folds."""
    validate_labels(name, dataset)
    plan = plan_splits({name: dataset}, split, split_seed, folds)
    dataset = replace(dataset, notes=(*dataset.notes, *plan.notes))
    return take_splits(name, dataset, (plan.assignments.get(None) or plan.assignments[fold])[name])


def take_splits(name: str, dataset: Dataset, assignment: Indices) -> tuple[Dataset, Dataset, Dataset]:
    """Return the three parts of `dataset`, noting excluded rows and classes without training rows."""
    notes = list(dataset.notes)
    if excluded_count := int((assignment == NO_SPLIT).sum()):
        notes.append(
            f"{name}: excluded {excluded_count:,} of {len(dataset):,} samples, because a later split "
            "contains a duplicate or a sample of the same group."
        )
    if dataset.y is not None and len(unseen := np.setdiff1d(dataset.y, dataset.y[assignment == TRAIN])):
        example = dataset.class_names[unseen[0]]
        notes.append(f"{name}: classes without a training sample: {len(unseen):,}, such as {example!r}.")
    dataset = replace(dataset, notes=tuple(notes))
    train, val, test = (dataset.take(np.flatnonzero(assignment == index)) for index in (TRAIN, VAL, TEST))
    return train, val, test


def get_labels(dataset: Dataset) -> Indices:
    """Return the `[sample_count]` class indices. All samples of an unlabelled dataset have class 0."""
    return np.zeros(len(dataset), np.int64) if dataset.y is None else dataset.y


def has_predefined_split(dataset: Dataset) -> bool:
    """Return whether the rows of `dataset` are marked with more than one split."""
    return dataset.split is not None and bool((dataset.split != dataset.split[:1]).any())


def validate_labels(name: str, dataset: Dataset) -> None:
    """Reject nearly unique labels, which leave no test data: a class's first sample is for training."""
    class_count = len(np.unique(get_labels(dataset)))
    max_class_count = max(MAX_UNCHECKED_CLASS_COUNT, len(dataset) / len(SPLITS))
    if class_count > max_class_count and not has_predefined_split(dataset):
        raise InputError(
            f"Expert {name!r} has {class_count:,} different labels in {len(dataset):,} samples, so they are "
            "measurements or ids, not classes. Select the label with label=, or exclude it with ignore=[...]."
        )


def _normalize_split(split: Indices) -> Indices:
    """Relabel validation rows as test rows in a predefined split that has no test rows."""
    return split if (split == TEST).any() else np.where(split == VAL, TEST, TRAIN)


def _assign_splits(
    labels: Mapping[str, Indices],
    clusters: Mapping[str, Indices],
    predefined: Mapping[str, Indices],
    stream: list[int],
    fold_offset: float | None,
) -> dict[str, Indices]:
    """`fold_offset` is the fold's index over the fold count, or None without cross-validation."""
    cluster_splits = np.full(sum(map(len, labels.values())), NO_SPLIT)
    for name, column in predefined.items():
        np.maximum.at(cluster_splits, clusters[name], column)
    is_kept = {name: column == cluster_splits[clusters[name]] for name, column in predefined.items()}
    cluster_splits[cluster_splits == TRAIN] = NO_SPLIT  # Validation data may still be drawn from these.
    for name, column in predefined.items():
        if (column[is_kept[name]] == VAL).any():
            cluster_splits[clusters[name][is_kept[name] & (column == TRAIN)]] = TRAIN

    assignments = {name: np.full(len(labels[name]), NO_SPLIT) for name in labels}
    # The most constrained experts are assigned first, and fix the split of the clusters that they share.
    for name in sorted(labels, key=lambda n: (n not in predefined, len(np.unique(clusters[n])), n)):
        rows = is_kept.get(name, slice(None))
        row_clusters, y = clusters[name][rows], labels[name][rows]
        pending = cluster_splits[row_clusters] == NO_SPLIT if name in predefined else slice(None)
        if fold_offset is None:
            fractions = PREDEFINED_FRACTIONS if name in predefined else RESPLIT_FRACTIONS
            keys = np.random.default_rng(stream).random(len(y[pending]))
        else:  # Rotating one fixed order makes the folds' validation rows overlap as little as possible.
            fractions = FOLD_FRACTIONS
            keys = (np.random.default_rng(stream).random(len(labels[name])) + fold_offset) % 1
            keys = keys[rows][pending]
        assign_clusters(cluster_splits, row_clusters[pending], y[pending], fractions, keys)
        assignments[name][rows] = cluster_splits[row_clusters]
        _require_nonempty_splits(name, assignments[name], row_clusters, name in predefined)
    return assignments


def _omit_redundant(
    assignments: dict[str, Indices], digests: Mapping[str, NDArray[np.uint64]], split_seed: int
) -> dict[str, Indices]:
    names = sorted(assignments)
    sizes = [len(assignments[name]) for name in names]
    splits, all_digests = (
        np.concatenate([column[name] for name in names]) for column in (assignments, digests)
    )
    experts = np.repeat(np.arange(len(names)), sizes)
    for rows in (np.flatnonzero(splits == VAL), np.flatnonzero(splits == TEST)):
        splits[rows[find_redundant_copies(all_digests[rows], experts[rows], split_seed)]] = REDUNDANT
    return assignments | dict(zip(names, np.split(splits, np.cumsum(sizes)[:-1]), strict=True))


def _require_nonempty_splits(name: str, assignment: Indices, clusters: Indices, is_predefined: bool) -> None:
    if empty := [split for index, split in enumerate(SPLITS) if not (assignment == index).any()]:
        fix = "Add samples, or check that the directories or the expert= column name the experts."
        if len(clusters) > 1 and len(np.unique(clusters)) == 1:
            fix = "Check that the samples differ in their features, and belong to several groups."
        elif is_predefined:
            fix = "Add samples, correct its split, or use split=resplit."
        raise InputError(
            f"Expert {name!r} would have no {' or '.join(empty)} samples. Duplicates and groups stay in one "
            f"split, so its {len(assignment):,} samples count as {len(np.unique(clusters)):,}. {fix}"
        )

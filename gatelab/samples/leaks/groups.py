"""Group columns: non-feature columns whose values name a person or another entity with several rows."""

import re
from dataclasses import replace

import numpy as np

from gatelab.samples.dataset import ColumnInfo, Dataset
from gatelab.samples.leaks.column import Column, get_compared_features, split_words
from gatelab.samples.leaks.entity_codes import MIN_ENTITY_COUNT, has_similar_rows
from gatelab.samples.table import Table, strip_separators

ID_SUFFIX = r"(u?u?id|idx|no|nr|num|number|code|name|key|#)"
PERSON = r"(patient|participant|person|respondent)"
# Without a suffix, these can also be ordinary categories: a school subject, a returning customer.
AMBIGUOUS = r"(subject|subj|user|author|writer|speaker|student|customer|client|donor|volunteer|session)"
ENTITY = r"(visit|encounter|family|household|animal|mouse|device)"
GROUP_NAME = re.compile(
    f"{PERSON}{ID_SUFFIX}?|{AMBIGUOUS}{ID_SUFFIX}|{ENTITY}u?u?id|id({PERSON}|{AMBIGUOUS})"
)
MIN_GROUP_COUNT = 3  # one per split
MIN_AMBIGUOUS_GROUP_COUNT = 8
MIN_ID_GROUP_COUNT = 20  # An id with fewer values usually names a site or a class.


def is_named_group(name: str, value_count: int) -> bool:
    """Return whether `name` denotes a person or session, and `value_count` groups can fill the splits."""
    key = "".join(split_words(name))
    if GROUP_NAME.fullmatch(key):
        return value_count >= MIN_GROUP_COUNT
    return value_count >= MIN_AMBIGUOUS_GROUP_COUNT and bool(re.fullmatch(AMBIGUOUS, key))


def is_group_column(column: Column) -> bool:
    """Return whether a feature column is named as a person or session. Its values are names, not features."""
    if not is_named_group(column.name, MIN_AMBIGUOUS_GROUP_COUNT):
        return False
    values = np.concatenate(list(column.values.values()))
    values = np.unique(values[~np.isnan(values)])
    return bool((values % 1 == 0).all()) and is_named_group(column.name, len(values))


def find_group_columns(dataset: Dataset, keeps_split: bool) -> list[str]:
    """Return the keys of `dataset.metadata` that define groups, with the smallest groups first.

    Args:
        dataset: One expert's samples.
        keeps_split: Whether the data's own split is kept. Then only names count, because an id column may
            restart in each split's file, and a false group would exclude training samples.
    """
    value_counts = {}
    for name, codes in dataset.metadata.items():
        value_count = int(np.count_nonzero(np.bincount(codes[codes >= 0])))
        if value_count == np.count_nonzero(codes >= 0):
            continue
        if _is_label_copy(dataset, codes, value_count):
            continue
        is_group = is_named_group(name, value_count)
        if not (is_group or keeps_split) and value_count >= max(MIN_ENTITY_COUNT, len(dataset) ** 0.5):
            is_group = "id" in split_words(name)[1:] and value_count >= MIN_ID_GROUP_COUNT
            if not is_group and isinstance(dataset.raw, Table):
                features = get_compared_features(dataset.raw)[1]
                is_group = has_similar_rows(np.where(codes < 0, np.nan, codes), features)
        if is_group:
            value_counts[name] = value_count
    return sorted(value_counts, key=lambda name: -value_counts[name])


def _is_label_copy(dataset: Dataset, codes: np.ndarray, value_count: int) -> bool:
    """Return whether each code is one class, like `class_id`. Such groups would hold out whole classes."""
    if dataset.y is None or value_count > len(dataset.class_names):
        return False
    class_count = len(np.unique(dataset.y))
    return value_count == class_count == len(np.unique(codes * len(dataset.class_names) + dataset.y))


def mark_group_columns(dataset: Dataset) -> Dataset:
    """Return `dataset` with its group columns marked as such in `Dataset.columns`."""
    names = set(
        map(
            strip_separators,
            find_group_columns(dataset, dataset.split is not None or dataset.fold is not None),
        )
    )
    reason = "each value names a person or entity with several rows"
    columns = (
        ColumnInfo(c.name, "group", reason) if strip_separators(c.name) in names else c
        for c in dataset.columns
    )
    return replace(dataset, columns=tuple(columns))

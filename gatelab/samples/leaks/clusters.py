"""Clusters: the sets of rows that duplicates, near-duplicates and groups connect, across all experts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from gatelab.samples.dataset import Dataset
from gatelab.samples.images import ImageFiles
from gatelab.samples.leaks.groups import MIN_GROUP_COUNT, find_group_columns
from gatelab.samples.leaks.near_duplicates import MAX_COPY_COUNT, find_near_duplicates
from gatelab.samples.leaks.text_variants import iter_variant_digests
from gatelab.samples.raw import Raw
from gatelab.utils.digests import compute_digest
from gatelab.utils.directories import get_cache_directory
from gatelab.utils.files import replace_file_atomically

Indices = NDArray[np.int64]
Digests = NDArray[np.uint64]

MAX_CLUSTER_FRACTION = 0.5


def find_clusters(
    datasets: Mapping[str, Dataset], digests: Mapping[str, Digests], predefined: Collection[str] = ()
) -> tuple[dict[str, Indices], list[str]]:
    """Connect identical rows, near-duplicates and rows of one group.

    Args:
        datasets: Each expert's samples. Experts with the same `origin` share group values.
        digests: `Raw.compute_digests()` of each dataset.
        predefined: The experts whose own split or folds are kept. A false link would omit their training
            samples, so links that rest on numeric similarity alone are not made.

    Returns:
        `[row_count]` cluster ids by expert, which are shared between experts, and notes on what was found.
    """
    boundaries = np.cumsum([len(dataset) for dataset in datasets.values()])
    rows = dict(zip(datasets, np.split(np.arange(boundaries[-1]), boundaries[:-1]), strict=True))
    _, first_rows, ids = np.unique(
        np.concatenate(list(digests.values())), return_index=True, return_inverse=True
    )
    notes = []
    for pairs in _iter_near_duplicates(datasets, digests, rows, predefined):
        ids = _merge_clusters(ids, pairs)
    if copy_count := len(first_rows) - len(np.unique(ids)):
        notes.append(f"Near-duplicates that stay in the same split as their original: {copy_count:,}.")

    # Rows and values of each group column, by origin. The explicit groups have no column name.
    columns: dict[tuple[str, str | None], list[tuple[Indices, Indices]]] = {}
    for expert, dataset in datasets.items():
        if dataset.group is not None:
            columns.setdefault((dataset.origin or expert, None), []).append((rows[expert], dataset.group))
    for expert, dataset in datasets.items():
        for name in find_group_columns(dataset, keeps_split=expert in predefined):
            codes = dataset.metadata[name]
            key = (dataset.origin or expert, name)
            columns.setdefault(key, []).append((rows[expert][codes >= 0], codes[codes >= 0]))
    for (_, column_name), parts in columns.items():
        merged = _merge_clusters(ids, _pair_equal_values(*map(np.concatenate, zip(*parts, strict=True))))
        if column_name is None:
            ids = merged
        elif any(_is_collapsed(merged[part_rows], values) for part_rows, values in parts):
            notes.append(
                f"The column {column_name!r} does not define groups, because together with other groups it "
                f"connects most rows. To group by it, set group={column_name} and ignore=[...] the others."
            )
        else:
            ids = merged
            notes.append(
                f"Rows with equal {column_name!r} stay in one split. Disable with ignore=[{column_name}]."
            )
    return {expert: ids[rows[expert]] for expert in datasets}, list(dict.fromkeys(notes))


def _iter_near_duplicates(
    datasets: Mapping[str, Dataset],
    digests: Mapping[str, Digests],
    rows: Mapping[str, Indices],
    predefined: Collection[str],
) -> Iterator[Indices]:
    """Yield `[pair_count, 2]` rows. Texts and images are compared across experts, and numbers within each."""
    variants = [
        (rows[expert][text_rows], text_digests)
        for expert, dataset in datasets.items()
        for text_rows, text_digests in iter_variant_digests(dataset.raw)
    ]
    if variants:
        yield _pair_equal_values(*map(np.concatenate, zip(*variants, strict=True)))
    image_experts = [expert for expert, dataset in datasets.items() if dataset.raw.kind == "image"]
    pools: list[Sequence[str]] = [
        [e] for e, d in datasets.items() if d.raw.kind in ("vector", "table") and e not in predefined
    ]
    for experts in filter(None, [image_experts, *pools]):
        distinct = {expert: np.sort(np.unique(digests[expert], return_index=True)[1]) for expert in experts}
        # A cluster must leave room for an expert's other splits.
        max_copy_count = min(MAX_COPY_COUNT, min(map(len, distinct.values())) // MIN_GROUP_COUNT)
        raws = [datasets[expert].raw.take(distinct[expert]) for expert in experts]
        if any(isinstance(raw, ImageFiles) for raw in raws):
            pairs = _find_cached_pairs(
                raws, np.concatenate([digests[e][distinct[e]] for e in experts]), max_copy_count
            )
        else:
            pairs = find_near_duplicates(raws, max_copy_count)
        yield np.concatenate([rows[expert][distinct[expert]] for expert in experts])[pairs]


def _find_cached_pairs(raws: Sequence[Raw], digests: Digests, max_copy_count: int) -> Indices:
    """Cache `find_near_duplicates`, so that only the first command on a set of image files decodes them."""
    source = Path(__file__).with_name("near_duplicates.py").read_bytes()
    key = compute_digest(xxh3_128_hexdigest(source + digests.tobytes()), list(map(len, raws)), max_copy_count)
    path = get_cache_directory() / "duplicates" / f"{key}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    pairs = find_near_duplicates(raws, max_copy_count)
    with suppress(OSError), replace_file_atomically(path) as temporary_path:
        np.save(temporary_path, pairs)
    return pairs


def _pair_equal_values(rows: Indices, values: Indices | Digests) -> Indices:
    """Pair each row with the first row that has its value."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.column_stack([rows, rows[first[inverse]]])


def _merge_clusters(ids: Indices, pairs: Indices) -> Indices:
    edges = ids[pairs]
    if not len(edges := edges[edges[:, 0] != edges[:, 1]]):
        return ids
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(ids), len(ids)))
    return connected_components(graph, directed=False)[1].astype(np.int64)[ids]


def _is_collapsed(ids: Indices, values: Indices) -> bool:
    """Return whether crossed columns, such as users and the items that they rate, merged most groups."""
    cluster_sizes, group_sizes = np.unique_counts(ids).counts, np.unique_counts(values).counts
    max_size = max(MAX_CLUSTER_FRACTION * len(ids), float(group_sizes.max()))
    return bool(len(cluster_sizes) < MIN_GROUP_COUNT or cluster_sizes.max() > max_size)

"""Grouping of a batch's rows by expert."""

from collections.abc import Iterator

from torch import Tensor


def group_indices(values: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield each distinct integer of `values`, `[row_count]`, with the ascending indices of its rows."""
    sorted_values, order = values.sort(stable=True)
    distinct, counts = sorted_values.unique_consecutive(return_counts=True)
    return zip(distinct.tolist(), order.split(counts.tolist()), strict=True)

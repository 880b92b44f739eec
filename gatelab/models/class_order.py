"""Matches the outputs of a user's model to an expert's classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIGNIFICANCE = 0.005
MIN_ACCURACY_GAIN = 0.05
BOOLEAN_ALIASES = {"true": "1", "false": "0", "1": "true", "0": "false"}


def find_label_indices(values: Sequence[Any], labels: Sequence[str]) -> list[int]:
    """Return the index in `labels` of each value, or -1. 7 matches "7" and 7.0, and True matches "true"."""
    exact = {label: index for index, label in enumerate(labels)}
    by_casefold = {label.casefold(): index for label, index in exact.items()}

    def find_index(value: Any) -> int:
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        name = str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
        alias = BOOLEAN_ALIASES.get(name.casefold(), "")
        return exact.get(name, by_casefold.get(name.casefold(), by_casefold.get(alias, -1) if alias else -1))

    return list(map(find_index, values))


def get_declared_classes(model: Any) -> list[Any] | None:
    """Return the classes that `model` declares for its score columns, as `classes_` or `class_to_idx`."""
    model = getattr(model, "func", model)  # functools.partial
    for owner in (model, getattr(model, "__self__", None)):
        if isinstance(mapping := getattr(owner, "class_to_idx", None), Mapping):
            return sorted(mapping, key=mapping.__getitem__)
        if (classes := getattr(owner, "classes_", None)) is not None:
            return classes.tolist() if hasattr(classes, "tolist") else list(classes)
    return None


def find_better_order(
    predicted: NDArray[np.int64], actual: NDArray[np.int64], class_count: int
) -> list[int] | None:
    """Return the class of each score column if another assignment is clearly more accurate, or else None.

    Each half of the samples is relabelled by the assignment that suits the other half, so that a weak model
    with many classes does not gain by chance. A sign test then compares the two sets of answers.

    Args:
        predicted: The column with the highest score, `[sample_count]`.
        actual: The true class index, `[sample_count]`.
        class_count: The number of classes.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.special import bdtrc

    def fit_assignment(rows: NDArray[np.int64]) -> NDArray[np.int64]:
        counts = 0.5 * np.eye(class_count)  # Ties keep the current order.
        np.add.at(counts, (predicted[rows], actual[rows]), 1)
        return linear_sum_assignment(counts, maximize=True)[1]

    order, relabelled = np.argsort(actual, kind="stable"), predicted.copy()
    for rows, other_rows in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        relabelled[rows] = fit_assignment(other_rows)[predicted[rows]]
    gains, losses = (
        int(((a == actual) & (b != actual)).sum())
        for a, b in ((relabelled, predicted), (predicted, relabelled))
    )
    if (
        gains - losses > MIN_ACCURACY_GAIN * len(actual)
        and bdtrc(gains - 1, gains + losses, 0.5) < SIGNIFICANCE
    ):
        return fit_assignment(order).tolist()
    return None

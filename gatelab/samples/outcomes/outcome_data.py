"""Samples with each expert's outcomes, and the checks that every layout shares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gatelab.samples import Dataset
from gatelab.utils.errors import InputError, make_choice_error


@dataclass(frozen=True)
class OutcomeData:
    """What an outcome reader returns.

    Attributes:
        dataset: The samples. `quality` and `cost` are `[samples, experts]`, with NaN where unobserved.
        expert_names: The experts, in the order of those columns.
        minimize: Whether the source says that lower quality values are better.
    """

    dataset: Dataset
    expert_names: tuple[str, ...]
    minimize: bool = False


def build_outcome_data(
    dataset: Dataset, names: Sequence[str], quality: np.ndarray, cost: np.ndarray | Mapping[str, Any] | None
) -> OutcomeData:
    """Validate outcomes, and attach them to `dataset`. Its labels are dropped.

    Args:
        dataset: The samples.
        names: The experts' names.
        quality: `[samples, experts]`, with NaN where unobserved.
        cost: The same shape, or a cost by expert name, or None.

    Raises:
        InputError: If there are fewer than two experts, a sample or an expert has no observed quality,
            or a cost is negative or missing.
    """
    origin = dataset.origin
    if len(set(names)) < max(len(names), 2):
        raise InputError(f"{origin} has the experts {list(names)}; expected two or more distinct names.")
    if isinstance(cost, Mapping):
        cost = np.tile(_order_costs(cost, names), (len(quality), 1))
    is_observed = ~np.isnan(quality)
    if not is_observed.any(1).all():
        location = _describe_row(dataset, int(is_observed.any(1).argmin()))
        raise InputError(
            f"{location} has no observed outcome: the quality of {', '.join(names[:5])} is empty. "
            "Fill one cell, or remove the sample."
        )
    for noun, values in (("quality", quality), ("cost", cost)):
        if values is None:
            continue
        if (is_empty := np.isnan(values).all(0)).any():
            raise InputError(
                f"{origin} has no {noun} of the expert {names[int(is_empty.argmax())]!r}. "
                "Fill in its values, or remove that expert from the data."
            )
        if (is_invalid := np.isinf(values) | ((values < 0) & (noun == "cost"))).any():
            row, column = np.argwhere(is_invalid)[0].tolist()
            raise InputError(
                f"{_describe_row(dataset, row)}: the {noun} of {names[column]!r} is {values[row, column]}; "
                "expected a finite number, and no negative cost."
            )
    return OutcomeData(replace(dataset, y=None, class_names=(), quality=quality, cost=cost), tuple(names))


def _order_costs(costs: Mapping[Any, Any], names: Sequence[str]) -> list[float]:
    by_name = {str(name): value for name, value in costs.items()}
    for name in by_name.keys() - set(names):
        raise make_choice_error("expert in cost", name, names)
    if missing := [name for name in names if name not in by_name]:
        raise InputError(f"cost={by_name} has no value for {', '.join(missing)}. Give every expert a cost.")
    for name, value in by_name.items():
        if not (isinstance(value, int | float | np.number) and 0 <= value < math.inf):
            raise InputError(f"The cost of {name!r} is {value!r}; expected a number that is not negative.")
    return [float(by_name[name]) for name in names]


def _describe_row(dataset: Dataset, index: int) -> str:
    return dataset.describe_location(index) or f"{dataset.origin}, row {index + 1}"

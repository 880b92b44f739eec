"""The wide layout: a row per sample, and a column per expert."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from gatelab.samples.outcomes.columns import parse_outcomes, read_outcome_column, read_samples
from gatelab.samples.outcomes.outcome_data import OutcomeData, build_outcome_data
from gatelab.samples.readers.options import Options
from gatelab.samples.readers.roles import find_column, resolve_column
from gatelab.samples.readers.schema import TEXT_NAMES
from gatelab.samples.readers.sheet import Sheet
from gatelab.samples.table import normalize_name
from gatelab.utils.errors import InputError, make_choice_error

MIN_OUTCOME_CORRELATION = 0.15


def read_wide_table(
    sheet: Sheet, options: Options, quality: Sequence[str], cost: Sequence[str] | Mapping
) -> OutcomeData:
    """Read a wide table.

    Args:
        sheet: The table.
        options: The reader options.
        quality: Column names, or patterns in which `*` matches the expert's name.
        cost: The same for the cost columns, or a cost by expert name. It may be empty.

    Raises:
        InputError: If a pattern matches nothing, a cost belongs to no expert, or a cell is invalid.
    """
    cost_columns = {} if isinstance(cost, Mapping) else _match_columns("cost", cost, sheet, ())
    columns = _match_columns("quality", quality, sheet, cost_columns.values())
    names = list(columns)
    qualities = np.column_stack([read_outcome_column(sheet, column, options) for column in columns.values()])
    costs: np.ndarray | Mapping | None = cost if isinstance(cost, Mapping) and cost else None
    if cost_columns:
        ordered = _order_cost_columns(
            cost_columns, names, is_listed=not any("*" in pattern for pattern in cost)
        )
        costs = np.column_stack(
            [read_outcome_column(sheet, column, options, is_cost=True) for column in ordered]
        )
    outcome_columns = dict.fromkeys(columns.values(), "quality") | dict.fromkeys(
        cost_columns.values(), "cost"
    )
    suspects = [
        name
        for name in sheet.columns
        if name not in outcome_columns
        and (
            _is_named_like_outcome(name, columns) or _correlates_with_quality(sheet, name, options, qualities)
        )
    ]
    return build_outcome_data(
        read_samples(sheet, options, outcome_columns, suspects), names, qualities, costs
    )


def _match_columns(
    key: str, patterns: Sequence[str], sheet: Sheet, excluded: Collection[str]
) -> dict[str, str]:
    """Return the matching columns by expert name."""
    columns = {}
    for pattern in patterns:
        if "*" not in pattern or pattern in sheet.columns:
            name = resolve_column(key, pattern, sheet.columns, sheet.origin)
            columns[name] = name
            continue
        regex = re.compile("(.+)".join(map(re.escape, pattern.split("*"))), re.IGNORECASE)
        matches = [
            match for name in sheet.columns if name not in excluded and (match := regex.fullmatch(name))
        ]
        if not matches:
            listed = ", ".join(list(sheet.columns)[:20])
            raise InputError(f"{key}={pattern} matches no column of {sheet.origin}, which has: {listed}.")
        columns |= {"_".join(match.groups()): match.string for match in matches}
    return columns


def _order_cost_columns(columns: Mapping[str, str], names: Sequence[str], is_listed: bool) -> list[str]:
    """Listed columns belong to the expert that they name, or else follow the order of the quality columns."""
    if is_listed and len(columns) == len(names):
        # The longest name decides, because `cost_gpt_mini` contains both `gpt` and `gpt_mini`.
        by_name = {
            max((name for name in names if _contains_word(column, name)), key=len, default=None): column
            for column in columns.values()
        }
        return [by_name[name] for name in names] if by_name.keys() == set(names) else list(columns.values())
    for expert, column in columns.items():
        if not find_column(expert, names):
            error = make_choice_error("expert", expert, names)
            raise InputError(f"The cost column {column!r} belongs to no expert of quality=. {error}")
    for name in names:
        if not find_column(name, columns):
            raise InputError(
                f"cost= has no column for the expert {name!r}; found {', '.join(columns.values())}."
            )
    return [columns[str(find_column(name, columns))] for name in names]


def _is_named_like_outcome(name: str, columns: Mapping[str, str]) -> bool:
    """For the quality columns `score_gpt` and `score_phi`, this holds for `score_llama` and `latency_gpt`."""
    words = [re.split(r"[\W_]+", column) for column in (name, *columns.values())]
    has_affix = min(map(len, words)) > 1 and any(len({each[end] for each in words}) == 1 for end in (0, -1))
    return has_affix or any(len(expert) > 2 and _contains_word(name, expert) for expert in columns)


def _correlates_with_quality(sheet: Sheet, name: str, options: Options, qualities: np.ndarray) -> bool:
    """Beside a prompt, a column on the qualities' scale that rises with their mean is another model's."""
    has_prompt = options.text or any(
        normalize_name(column) in {"text", *TEXT_NAMES} for column in sheet.columns
    )
    if not has_prompt or pa.types.is_nested(sheet.columns[name].type):
        return False
    values, is_invalid = parse_outcomes(sheet, name, options)
    if is_invalid.any() or not np.nanmin(qualities) <= np.fmin.reduce(values) < np.fmax.reduce(
        values
    ) <= np.nanmax(qualities):
        return False
    correlations = np.ma.corrcoef(
        np.ma.masked_invalid(values), np.ma.masked_invalid(np.nanmean(qualities, 1))
    )
    return bool(correlations.filled(0)[0, 1] > MIN_OUTCOME_CORRELATION)


def _contains_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(^|[\W_]){re.escape(word)}($|[\W_])", text, re.IGNORECASE))

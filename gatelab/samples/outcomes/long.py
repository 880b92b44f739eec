"""The long layout: a row per sample and expert."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gatelab.samples.outcomes.columns import read_outcome_column, read_samples
from gatelab.samples.outcomes.outcome_data import OutcomeData, build_outcome_data
from gatelab.samples.readers.cells import convert_to_mask, convert_to_strings, match_pattern
from gatelab.samples.readers.options import Options
from gatelab.samples.readers.roles import find_column, resolve_column
from gatelab.samples.readers.schema import TEXT_NAMES
from gatelab.samples.readers.sheet import Sheet
from gatelab.utils.errors import InputError


def read_long_table(
    sheet: Sheet, options: Options, quality: str, cost: Sequence[str] | Mapping
) -> OutcomeData:
    """Read a long table. Rows with the same sample and expert are averaged, and a note says so.

    Args:
        sheet: The table.
        options: The reader options. `id` and `expert` name the columns that identify a row.
        quality: The quality column.
        cost: One cost column, or a cost by expert name. It may be empty.

    Raises:
        InputError: If a column is missing, or a cell is invalid.
    """
    id_column, expert_column = (
        _find_id_column(sheet, options),
        resolve_column("expert", options.expert or "expert", sheet.columns, sheet.origin),
    )
    (samples, _), (experts, names) = (_factorize_column(sheet, name) for name in (id_column, expert_column))
    first_rows = np.unique(samples, return_index=True)[1]
    shape, cells = (len(first_rows), len(names)), samples * len(names) + experts

    def average_column(column: str, is_cost: bool) -> np.ndarray:
        values = read_outcome_column(sheet, column, options, is_cost)
        is_observed = ~np.isnan(values)
        sums, counts = (
            np.bincount(cells[is_observed], weights, np.prod(shape))
            for weights in (values[is_observed], None)
        )
        return (sums / np.where(counts, counts, np.nan)).reshape(shape)

    value_columns = [
        resolve_column("cost" if index else "quality", name, sheet.columns, sheet.origin)
        for index, name in enumerate((quality, *([] if isinstance(cost, Mapping) else cost)))
    ]
    if len(value_columns) > 2:
        raise InputError(f"cost={list(cost)} names several columns; a long table has one cost column.")
    qualities, *costs = (average_column(column, index > 0) for index, column in enumerate(value_columns))

    outcome_columns = dict(zip([expert_column, *value_columns], ("expert", "quality", "cost"), strict=False))
    varying = [
        name
        for name in sheet.columns
        if name not in outcome_columns and _varies_within_sample(sheet, name, first_rows[samples])
    ]
    is_text = (
        match_pattern(convert_to_strings(sheet.columns[id_column]), r"\S\s+\S+\s+\S|[^\x00-\x7f]{6}").mean()
        > 0.5
    )
    options = (
        replace(options, id=None, text=options.text or id_column)
        if is_text
        else replace(options, id=id_column)
    )
    dataset = read_samples(
        sheet.filter(np.isin(np.arange(len(sheet)), first_rows)), options, outcome_columns, varying
    )
    is_repeat = ~np.isin(np.arange(len(sheet)), np.unique(cells, return_index=True)[1])
    if is_repeat.any():
        note = (
            f"{int(is_repeat.sum()):,} rows repeat an earlier {id_column!r} and {expert_column!r}, first row "
            f"{sheet.row_numbers[is_repeat.argmax()]}. Their outcomes were averaged."
        )
        dataset = replace(dataset, notes=(*dataset.notes, note))
    by_expert = cost if isinstance(cost, Mapping) and cost else None
    return build_outcome_data(dataset, names, qualities, costs[0] if costs else by_expert)


def _find_id_column(sheet: Sheet, options: Options) -> str:
    if requested := options.id or options.text:
        return resolve_column("id" if options.id else "text", requested, sheet.columns, sheet.origin)
    for name in ("id", "text", *sorted(TEXT_NAMES)):
        if column := find_column(name, sheet.columns):
            return column
    raise InputError(f"{sheet.origin} has a row per sample and expert. Name the sample's column with id=.")


def _factorize_column(sheet: Sheet, name: str) -> tuple[np.ndarray, list[str]]:
    """Return each row's index into the column's distinct values, which are in order of first appearance."""
    strings = convert_to_strings(sheet.columns[name])
    sheet.check_cells(name, convert_to_mask(strings.is_null()), "is empty. Fill it, or remove the row.")
    encoded = (
        pa.chunked_array([strings] if isinstance(strings, pa.Array) else strings)
        .combine_chunks()
        .dictionary_encode()
    )
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()


def _varies_within_sample(sheet: Sheet, name: str, first_rows: np.ndarray) -> bool:
    """Return whether a column differs between the rows of one sample, as a response or a latency does."""
    column = sheet.columns[name]
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return not column.equals(column.take(first_rows))
    strings = convert_to_strings(column)
    return not strings.equals(strings.take(first_rows))

"""Convert sheets to samples."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gatelab.samples import Form, ImageList, Raw, Table, Texts, Vectors
from gatelab.samples.readers.cells import (
    Column,
    Decimal,
    convert_to_mask,
    convert_to_strings,
    is_string_column,
    match_ambiguous,
    parse_numbers,
)
from gatelab.samples.readers.limits import FLOAT32_MAX
from gatelab.samples.readers.options import Options
from gatelab.samples.readers.roles import find_column, parse_split
from gatelab.samples.readers.schema import Schema, infer_schema
from gatelab.samples.readers.sheet import Sheet
from gatelab.samples.readers.source import Source
from gatelab.samples.table import normalize_name
from gatelab.samples.texts import MAX_TEXT_CHARACTERS
from gatelab.utils.errors import InputError


def convert_sheets(sheets: Iterable[Sheet], options: Options, expects: Form) -> Iterator[Source]:
    """Convert the sheets of one file, all with the schema of the first.

    Raises:
        InputError: If a cell does not match its column's type. The message names its row and column.
    """
    schema = None
    for sheet in filter(len, sheets):
        sheet = _rename_to_fitted_columns(sheet, expects)
        schema = schema or infer_schema(sheet, options, expects)
        columns = {role: sheet.get_column(name) for role, name in schema.roles.items()}
        if sheet.part:
            columns.setdefault(
                "split_by" if parse_split(sheet.part) else "part", pa.repeat(sheet.part, len(sheet))
            )
        yield Source(
            raw=_convert_features(sheet, schema, expects),
            columns=columns,
            origin=sheet.origin,
            row_numbers=sheet.row_numbers,
            notes=sheet.notes + schema.notes,
            metadata={name: sheet.get_column(name) for name in schema.metadata},
            explicit_features=schema.explicit_features,
            column_infos=schema.column_infos,
        )


def read_numbers(sheet: Sheet, name: str, decimal: Decimal, is_fitted: bool = False) -> NDArray[np.float64]:
    """Parse the column `name` as float64 `[rows]`, with NaN for missing values.

    With `is_fitted`, an encoder requires numbers in the column, so no error suggests another role for it.

    Raises:
        InputError: If a cell is not a number, is ambiguous, or is beyond the range of float32.
    """
    column = _get_scalar_column(sheet, name, "a number")
    numbers, is_invalid = parse_numbers(column, decimal)
    alternative = "" if is_fitted else f", or set categorical=[{name}] or ignore=[{name}]"
    fix = f"Correct or empty the cell{alternative}."
    if decimal == "auto" and "," in str(column[int(is_invalid.argmax())]):
        fix = "Set decimal=comma if commas separate decimals, or decimal=point if they separate thousands."
    sheet.check_cells(name, is_invalid, f"cannot be read as a number. {fix}")
    if decimal == "auto" and sheet.has_semicolons and is_string_column(column):
        fix = "Set decimal=point if points separate decimals, or decimal=comma if they separate thousands."
        sheet.check_cells(name, match_ambiguous(column, "."), f"is ambiguous. {fix}")
    sheet.check_cells(name, np.abs(numbers) > FLOAT32_MAX, "is infinite or too large. Correct or empty it.")
    return numbers


def _rename_to_fitted_columns(sheet: Sheet, expects: Form) -> Sheet:
    """Rename the columns that differ from a fitted encoder's only in their separators."""
    fitted = {*expects.columns, *expects.aside, *expects.text_columns}
    unknown = [name for name in sheet.columns if normalize_name(name) not in fitted]
    missing = fitted - set(map(normalize_name, sheet.columns)) if unknown else ()
    renamed = {find_column(name, unknown): name for name in sorted(missing)}
    return replace(sheet, columns={renamed.get(name, name): column for name, column in sheet.columns.items()})


def _convert_features(sheet: Sheet, schema: Schema, expects: Form) -> Raw:
    first = next(iter(schema.features))
    if schema.kind == "text":
        strings = _read_strings(sheet, first)
        sheet.check_cells(
            first, convert_to_mask(strings.is_null()), "has no text. Fill it or remove the row."
        )
        return Texts(strings.to_pylist(), normalize_name(first))
    if schema.kind == "image":
        sheet.check_cells(first, convert_to_mask(sheet.get_column(first).is_null()), "has no image.")
        return ImageList(sheet.get_column(first).to_pylist())
    for name in sorted(sheet.columns.keys() - {*schema.features, *schema.aside}) if not expects.kinds else ():
        sheet.check_cells(name, convert_to_mask(sheet.columns[name].is_valid()), "is in a new column.")
    if schema.kind == "vector":
        return Vectors(_read_vectors(sheet, first))
    import pandas as pd

    columns: dict[str, Any] = {}
    for name, column_type in schema.features.items():
        if column_type == "numbers":
            columns[name] = read_numbers(sheet, name, schema.decimals[name], is_fitted=bool(expects.kinds))
        elif column_type == "lists":
            columns |= {
                f"{name}.{index}": values for index, values in enumerate(_read_vectors(sheet, name).T)
            }
        else:
            columns[name] = _read_strings(sheet, name).to_pandas()
    texts = [name for name, column_type in schema.features.items() if column_type == "text"]
    table = Table(
        pd.DataFrame(columns, copy=False), map(normalize_name, schema.aside), map(normalize_name, texts)
    )
    is_positional = table.names == tuple(map(str, range(len(columns)))) and not table.categorical
    if is_positional and "vector" in expects.kinds and table.names not in expects.headers:
        return Vectors(table.frame.to_numpy())
    return table


def _get_scalar_column(sheet: Sheet, name: str, expected: str) -> Column:
    column = sheet.get_column(name)
    if pa.types.is_nested(column.type):
        sheet.check_cells(name, convert_to_mask(column.is_valid()), f"is not {expected}.")
    return column


def _read_strings(sheet: Sheet, name: str) -> Column:
    strings = convert_to_strings(_get_scalar_column(sheet, name, "text"))
    if strings.nbytes > MAX_TEXT_CHARACTERS:
        is_too_long = convert_to_mask(pc.greater(pc.utf8_length(strings), MAX_TEXT_CHARACTERS))
        sheet.check_cells(name, is_too_long, f"exceeds the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return strings


def _read_vectors(sheet: Sheet, name: str) -> NDArray[np.float64]:
    column = sheet.get_column(name)
    try:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        values = pc.list_flatten(column).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise InputError(f"{sheet.origin}: the column {name!r} must hold lists of numbers.") from error
    is_ragged = (lengths != lengths[0]) | (lengths == 0)
    sheet.check_cells(name, is_ragged, "is empty, or differs in length from the first row's list.")
    array = values.reshape(len(sheet), -1)
    is_valid = (array.min(1) >= -FLOAT32_MAX) & (array.max(1) <= FLOAT32_MAX)
    sheet.check_cells(name, ~is_valid, "has a value that is missing, infinite or too large.")
    return array

"""Reads the outcome columns of a table, and its samples from the other columns."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from gatelab.samples import Dataset, Form, ImageFiles
from gatelab.samples.image_decoding import SUFFIXES as IMAGE_SUFFIXES
from gatelab.samples.readers.cells import convert_to_strings, is_string_column, parse_numbers
from gatelab.samples.readers.column_types import sample_cells
from gatelab.samples.readers.decimals import infer_decimals
from gatelab.samples.readers.options import Options
from gatelab.samples.readers.roles import find_column
from gatelab.samples.readers.sheet import Sheet
from gatelab.samples.readers.tables import convert_sheets

BOOLEAN_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def parse_outcomes(sheet: Sheet, name: str, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of a column, with NaN for empty cells, and a mask of the invalid cells."""
    column = sheet.columns[name]
    if is_string_column(column):
        column = pc.utf8_lower(convert_to_strings(column))
        for word, digit in BOOLEAN_WORDS.items():
            column = pc.if_else(pc.equal(column, word), digit, column)
    decimal = infer_decimals({name: sample_cells(column)}, options.decimal, sheet.has_semicolons)[name]
    return parse_numbers(column, decimal)


def read_outcome_column(sheet: Sheet, name: str, options: Options, is_cost: bool = False) -> np.ndarray:
    """Return a column of qualities or costs, `[rows]`, with NaN where unobserved.

    Raises:
        InputError: If a cell is not a finite number, or is a negative cost. It names the row and column.
    """
    values, is_invalid = parse_outcomes(sheet, name, options)
    fix = "Correct it, or empty it if the outcome is unobserved."
    sheet.check_cells(name, is_invalid | np.isinf(values), f"is not a finite number. {fix}")
    sheet.check_cells(name, (values < 0) & is_cost, "is a negative cost. Correct it.")
    return values


def read_samples(
    sheet: Sheet, options: Options, outcome_columns: Mapping[str, str], suspects: Collection[str]
) -> Dataset:
    """Convert the columns that are not outcomes to samples.

    Args:
        sheet: The table, with one row per sample.
        options: The reader options.
        outcome_columns: The option that selects each column of qualities, costs or experts.
        suspects: Columns that appear to be further outcomes. They are features only if an option names them.
    """
    named = [
        options.by,
        options.fold,
        options.group,
        options.id,
        options.split_by,
        options.text,
        options.label,
    ]
    kept = {find_column(name, sheet.columns) for name in (*named, *(options.features or ())) if name}
    suspects = [name for name in suspects if name not in kept and not find_column(name, options.ignore or ())]
    features = [name for name in options.features or () if not find_column(name, outcome_columns)]
    options = replace(
        options, expert=None, features=features, ignore=[*(options.ignore or ()), *outcome_columns, *suspects]
    )

    image_column = _find_image_column(sheet, options)
    if image_column:
        options = replace(options, text=image_column)
    (source,) = convert_sheets([sheet], options, Form())
    if image_column:
        directory = Path(sheet.origin).parent
        source = replace(
            source, raw=ImageFiles([directory / name for name in sheet.columns[image_column].to_pylist()])
        )
    if suspects:
        source = source.add_notes(
            "Excluded from the features, because they appear to be outcomes, which a router does not know in "
            f"advance: {', '.join(map(repr, suspects))}. Keep one with features=[...]."
        )
    reasons = dict.fromkeys(suspects, "it appears to be one") | {
        name: f"{key}= selects it" for name, key in outcome_columns.items()
    }
    column_infos = tuple(
        replace(info, role="outcome", reason=reasons[info.name]) if info.name in reasons else info
        for info in source.column_infos
    )
    return replace(source, column_infos=column_infos).to_dataset()


def _find_image_column(sheet: Sheet, options: Options) -> str | None:
    """Return a column that holds paths of image files, which are relative to the table."""
    for name, column in sheet.columns.items():
        if is_string_column(column) and not find_column(name, options.ignore or ()) and not column.null_count:
            path = Path(sheet.origin).parent / column[0].as_py()[:1000]
            if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
                return name
    return None

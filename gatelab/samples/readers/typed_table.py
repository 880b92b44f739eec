"""Read any table format as typed columns, without assigning roles."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatelab.samples.readers.cells import convert_to_strings, is_string_column
from gatelab.samples.readers.column_types import infer_column_type, sample_cells
from gatelab.samples.readers.data_file import DataFile
from gatelab.samples.readers.decimals import infer_decimals
from gatelab.samples.readers.files import read_sheets
from gatelab.samples.readers.options import Options
from gatelab.samples.readers.paths import resolve_path
from gatelab.samples.readers.sheet import Sheet
from gatelab.samples.readers.tables import read_numbers
from gatelab.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def read_table(path: str | Path, **options: Any) -> "pd.DataFrame":
    """Read every column of a table file, with the layout, encoding and number formats of `read_dataset`.

    Args:
        path: A table file in any supported format, or a partitioned Parquet directory.
        **options: The fields of `Options`. Those that assign roles have no effect.

    Returns:
        A frame whose index is each row's number in the file. Columns of numbers are float64, with NaN for
        missing values. Ids, codes and words are strings, and other columns keep their stored types.

    Raises:
        InputError: If the file is not a table, has no rows, or has an invalid cell among numbers.
    """
    import pandas as pd

    settings = Options.from_mapping(options)
    sheets = filter(len, read_sheets(DataFile(resolve_path(path), settings)))
    if not (
        frames := [
            pd.DataFrame(_convert_columns(sheet, settings)).set_axis(sheet.row_numbers) for sheet in sheets
        ]
    ):
        raise InputError(f"{path} holds no rows.")
    return pd.concat(frames)


def _convert_columns(sheet: Sheet, options: Options) -> dict[str, Any]:
    samples = {name: sample_cells(column) for name, column in sheet.columns.items()}
    decimals = infer_decimals(samples, options.decimal, sheet.has_semicolons)
    columns = {}
    for name, column in sheet.columns.items():
        if infer_column_type(column, samples[name], decimals[name]) == "numbers":
            columns[name] = read_numbers(sheet, name, decimals[name])
        else:
            columns[name] = (convert_to_strings(column) if is_string_column(column) else column).to_pandas()
    return columns

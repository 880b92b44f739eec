"""Selects the layout of a source of outcomes, and reads it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from gatelab.samples.outcomes.arrays import read_outcome_arrays
from gatelab.samples.outcomes.aslib import RUNS_FILE, read_scenario
from gatelab.samples.outcomes.long import read_long_table
from gatelab.samples.outcomes.outcome_data import OutcomeData
from gatelab.samples.outcomes.wide import read_wide_table
from gatelab.samples.readers.data_file import DataFile
from gatelab.samples.readers.files import read_arrays, read_sheets
from gatelab.samples.readers.formats import ARRAY_FORMATS
from gatelab.samples.readers.options import Options
from gatelab.samples.readers.roles import find_column
from gatelab.samples.readers.sheet import Sheet
from gatelab.utils.errors import InputError


def has_outcomes(source: Any, options: Mapping[str, Any]) -> bool:
    """Return whether `quality=` is given, or `source` is an ASlib scenario or has a `quality` array."""
    if options.get("quality"):
        return True
    if isinstance(source, Mapping):
        return "quality" in source and not source.keys().isdisjoint({"x", "expert_names"})
    if not isinstance(source, Path):
        return False
    if source.suffix == ".npz" and zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            return "quality.npy" in archive.namelist() and "expert.npy" not in archive.namelist()
    return (source / RUNS_FILE).is_file()


def read_outcomes(source: Any, options: Mapping[str, Any], use_folds: bool = True) -> OutcomeData:
    """Read samples with their outcomes.

    Args:
        source: A table or .npz file, an ASlib scenario directory, a data frame, or a mapping of arrays.
        options: The reader options, among them `quality` and `cost`.
        use_folds: Use the folds of an ASlib scenario.

    Raises:
        InputError: If the source or an option is invalid.
    """
    settings = Options.from_mapping(options)
    quality, cost = _list_names(settings.quality), parse_cost(settings.cost)
    if isinstance(source, Path) and (source / RUNS_FILE).is_file():
        return read_scenario(source, settings, use_folds)
    origin = str(source) if isinstance(source, Path) else "The data"
    if isinstance(source, Path) and source.suffix in ARRAY_FORMATS:
        source = read_arrays(DataFile(source, settings))
    if isinstance(source, Mapping):
        names = [*quality[:1], *([] if isinstance(cost, Mapping) else cost[:1])]
        if missing := [name for name in names if name not in source]:
            raise InputError(f"{origin} has no array named {missing[0]!r}; it has {', '.join(source)}.")
        cost_array = cost if isinstance(cost, Mapping) else [*cost, "cost"][0]
        return read_outcome_arrays(source, origin, options, [*quality, "quality"][0], cost_array)

    if isinstance(source, pd.DataFrame):
        sheet = Sheet.from_frame(source, origin)
    elif not isinstance(source, Path):
        raise InputError(
            f"quality= needs a table, a data frame or named arrays as suite, not a {type(source).__name__}."
        )
    elif len(sheets := list(filter(len, read_sheets(DataFile(source, settings))))) == 1:
        (sheet,) = sheets
    elif not sheets:
        raise InputError(f"{source} holds no samples.")
    else:
        raise InputError(
            f"{source} has {len(sheets)} tables with rows; expected one. Select a worksheet with sheet=."
        )
    if len(quality) == 1 and "*" not in quality[0]:
        if not (settings.expert or find_column("expert", sheet.columns)):
            raise InputError(
                f"quality={quality[0]} names one column. List a column for each expert, as in quality=[a,b], "
                "or name the column of experts with expert=."
            )
        return read_long_table(sheet, settings, quality[0], cost)
    return read_wide_table(sheet, settings, quality, cost)


def parse_cost(value: Any) -> list[str] | Mapping:
    """Return the `cost` option as column names, or as a cost by expert name."""
    if isinstance(value, Mapping):
        return value
    names = _list_names(value)
    if not (names and names[0].startswith("{")):
        return names
    try:  # BaseLoader keeps names as strings, and reads 1e-5, which is no number in YAML 1.1.
        return {name: float(cost) for name, cost in yaml.load(names[0], yaml.BaseLoader).items()}
    except (TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(
            f"cost={names[0]} is invalid; expected a number by expert, as in {{a: 0.6, b: 30}}, with a "
            "space after each colon."
        ) from error


def _list_names(value: Any) -> list[str]:
    return [] if value is None else list(map(str, value if isinstance(value, list | tuple) else [value]))

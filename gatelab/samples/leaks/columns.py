"""Runs the column checks, and excludes what they find from every expert's table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gatelab.samples.dataset import ColumnInfo, Dataset
from gatelab.samples.leaks.array_features import mask_leaky_features
from gatelab.samples.leaks.column import Column, get_compared_features
from gatelab.samples.leaks.entity_codes import is_entity_code
from gatelab.samples.leaks.groups import is_group_column, mark_group_columns
from gatelab.samples.leaks.headers import find_renamings, find_unshared_columns, rename_columns
from gatelab.samples.leaks.provenance import is_provenance
from gatelab.samples.leaks.row_order import follows_row_order
from gatelab.samples.leaks.timestamps import is_timestamp
from gatelab.samples.leaks.unique_integers import is_record_number
from gatelab.samples.raw import truncate_text
from gatelab.samples.table import Table, is_numeric_column, normalize_name, strip_separators
from gatelab.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

COLUMN_CHECKS: dict[str, Callable[[Column], bool]] = {
    "names of people or sessions": is_group_column,
    "timestamps": is_timestamp,
    "clocks or counters that follow the row order": follows_row_order,
    "unique integers that identify the expert": is_record_number,
    "codes of entities with several rows each": is_entity_code,
    "copies of the expert's name": is_provenance,
}


def exclude_leaky_columns(datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """Align the experts' headers, and exclude the columns that would leak the expert.

    Args:
        datasets: Each expert's samples. In a suite of vectors, leaky features are masked instead.

    Returns:
        The datasets, with each excluded column in `Table.aside` and named in a note. A column in
        `Dataset.explicit_features` is never checked.

    Raises:
        InputError: If a table has no feature left.
    """
    has_tables = any(isinstance(dataset.raw, Table) for dataset in datasets.values())
    checked = _check_tables(datasets) if has_tables else mask_leaky_features(datasets, COLUMN_CHECKS.values())
    return {expert: mark_group_columns(dataset) for expert, dataset in checked.items()}


def _check_tables(datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    tables = {expert: dataset.raw for expert, dataset in datasets.items() if isinstance(dataset.raw, Table)}
    renamings = find_renamings(list(tables.values()))
    tables = {
        expert: rename_columns(table, new)
        for (expert, table), new in zip(tables.items(), renamings, strict=True)
    }
    spellings = {normalize_name(name): str(name) for table in tables.values() for name in table.frame.columns}
    explicit_keys = {strip_separators(name) for d in datasets.values() for name in d.explicit_features}
    explicit = {name for name in spellings if strip_separators(name) in explicit_keys}

    reasons = _find_leaky_columns(tables, spellings, explicit)
    notes = [
        f"Read the column {old!r} as {new!r}." for renaming in renamings for old, new in renaming.items()
    ]
    for reason in dict.fromkeys(reasons.values()):
        names = truncate_text(", ".join(repr(spellings[name]) for name in reasons if reasons[name] == reason))
        notes.append(f"Excluded from the features as {reason}: {names}. Keep one with features=[...].")

    keyed_reasons = {strip_separators(name): reason for name, reason in reasons.items()}
    columns = {expert: table.columns for expert, table in tables.items()}
    all_codes = {name: _factorize_parts(_select_parts(columns, name))[0] for name in reasons}
    result = dict(datasets)
    for expert, table in tables.items():
        if reasons.keys() >= set(table.names):
            raise InputError(" ".join([f"Expert {expert!r} has no feature column left.", *notes]))
        dataset = datasets[expert]
        codes = {
            spellings[name]: by_expert[expert] for name, by_expert in all_codes.items() if expert in by_expert
        }
        result[expert] = replace(
            dataset,
            raw=table.exclude_columns(reasons),
            metadata={**dataset.metadata, **codes},
            columns=tuple(
                ColumnInfo(info.name, "set aside", keyed_reasons[key])
                if (key := strip_separators(info.name)) in keyed_reasons
                else info
                for info in dataset.columns
            ),
            notes=(*dataset.notes, *dict.fromkeys(notes)),
        )
    return result


def match_expert_columns(unknown: Dataset, datasets: Mapping[str, Dataset]) -> Dataset:
    """Give a table of unknown samples the experts' column names, and exclude its other columns."""
    tables = [dataset.raw for dataset in datasets.values() if isinstance(dataset.raw, Table)]
    if not isinstance(unknown.raw, Table):
        return unknown
    table = rename_columns(unknown.raw, find_renamings([*tables, unknown.raw])[-1])
    extra = set(table.names).difference(*(other.names for other in tables))
    return replace(unknown, raw=table if len(extra) == len(table.names) else table.exclude_columns(extra))


def _find_leaky_columns(
    tables: Mapping[str, Table], spellings: Mapping[str, str], explicit: set[str]
) -> dict[str, str]:
    """Return the reason to exclude each leaky column, by normalized name."""
    excluded_keys = {strip_separators(name) for table in tables.values() for name in table.aside}
    reasons = {
        name: "non-features of another expert's table"
        for name in spellings
        if strip_separators(name) in excluded_keys
    }
    reasons = {name: reason for name, reason in reasons.items() if name not in explicit}
    remaining = {expert: table.exclude_columns(reasons) for expert, table in tables.items()}
    for name in sorted(find_unshared_columns(remaining, explicit)):
        reasons[name] = "columns that only some experts have"
    skipped = explicit.union(reasons, *(table.text_columns for table in tables.values()))
    names = {name: spellings[name] for name in spellings if name not in skipped}
    for column in _iter_columns(remaining, names):
        if reason := next((reason for reason, check in COLUMN_CHECKS.items() if check(column)), None):
            reasons[normalize_name(column.name)] = reason
    return reasons


def _iter_columns(tables: Mapping[str, Table], spellings: Mapping[str, str]) -> Iterator[Column]:
    columns = {expert: table.columns for expert, table in tables.items()}
    features = {expert: get_compared_features(table) for expert, table in tables.items()}
    for name, spelling in spellings.items():
        parts = _select_parts(columns, name)
        if all(map(is_numeric_column, parts.values())):
            values = {expert: part.to_numpy(np.float64, na_value=np.nan) for expert, part in parts.items()}
            yield Column(spelling, values, None, features)
        else:
            codes, categories = _factorize_parts(parts)
            values = {expert: np.where(part < 0, np.nan, part) for expert, part in codes.items()}
            yield Column(spelling, values, list(map(str, categories)), features)


def _select_parts(columns: Mapping[str, Mapping[str, "pd.Series"]], name: str) -> dict[str, "pd.Series"]:
    return {expert: by_name[name] for expert, by_name in columns.items() if name in by_name}


def _factorize_parts(parts: Mapping[str, "pd.Series"]) -> tuple[dict[str, np.ndarray], "pd.Index"]:
    """Return codes by expert, which are equal for equal values and -1 for empty cells, and the values."""
    import pandas as pd

    codes, values = pd.concat(parts.values()).factorize()
    boundaries = np.cumsum(list(map(len, parts.values())))[:-1]
    return dict(zip(parts, np.split(codes, boundaries), strict=True)), values

"""Headers that differ between experts' tables, so that the empty cells identify the expert."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

from gatelab.samples.raw import truncate_text
from gatelab.samples.table import Table, normalize_name, strip_separators
from gatelab.utils.errors import InputError


def rename_columns(table: Table, renaming: Mapping[str, str]) -> Table:
    """Return `table` with the column names that `renaming` maps replaced."""
    normalized = {normalize_name(old): normalize_name(new) for old, new in renaming.items()}
    text_columns = (normalized.get(name, name) for name in table.text_columns)
    return Table(table.frame.rename(columns=renaming), table.aside, text_columns)


def find_renamings(tables: Sequence[Table]) -> list[dict[str, str]]:
    """Return, per table, the new name of each column that an earlier table spells differently."""
    keys = [Counter(map(strip_separators, table.frame.columns)) for table in tables]
    ambiguous_keys = {key for counts in keys for key, count in counts.items() if count > 1}
    first_spellings: dict[str, str] = {}
    return [
        {
            name: first_spellings[key]
            for name in table.frame.columns
            if (key := strip_separators(name)) not in ambiguous_keys
            and normalize_name(first_spellings.setdefault(key, name)) != normalize_name(name)
        }
        for table in tables
    ]


def find_unshared_columns(tables: Mapping[str, Table], explicit_features: set[str]) -> set[str]:
    """Return the columns of one table that a table with an overlapping header lacks or leaves empty.

    Tables without any common column hold different kinds of samples, and keep their columns.

    Raises:
        InputError: If two tables have equally many columns and none in common, which suggests one schema
            under two sets of names.
    """
    headers = {
        frozenset(name for name, column in table.columns.items() if column.notna().any()): expert
        for expert, table in tables.items()
    }
    unshared: set[str] = set()
    for first, second in combinations(headers, 2):
        if first & second:
            unshared |= first ^ second
        elif len(first) == len(second) and explicit_features.isdisjoint(first | second):
            names = (truncate_text(", ".join(sorted(header))) for header in (first, second))
            raise InputError(
                f"Experts {headers[first]!r} and {headers[second]!r} have no column in common "
                f"({' against '.join(names)}), so the header alone would identify the expert. Use the same "
                "names in both tables, or list each table's columns with features=[...] to route by header."
            )
    return unshared - explicit_features

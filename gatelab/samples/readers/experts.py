"""Convert the sources of a suite's experts to datasets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gatelab.samples import Dataset, Table, Texts
from gatelab.samples.leaks.columns import exclude_leaky_columns
from gatelab.samples.readers.errors import NotASuiteError
from gatelab.samples.readers.roles import resolve_column
from gatelab.samples.readers.source import Source
from gatelab.samples.table import normalize_name


def build_expert_datasets(
    sources: Mapping[str, Source], origin: str, notes: Sequence[str] = ()
) -> dict[str, Dataset]:
    """Validate each expert's source, and run the column leak checks.

    Args:
        sources: The samples by expert name.
        origin: The suite's name in error messages.
        notes: Notes about the whole suite. They are attached to the first dataset.

    Raises:
        InputError: If there are fewer than two experts, or a source is invalid.
    """
    if len(sources) < 2:
        actual = f"only the expert {next(iter(sources))!r}" if sources else "no experts"
        raise NotASuiteError(f"{origin} holds {actual}. A gate needs at least two.")
    datasets = exclude_leaky_columns({name: source.to_dataset() for name, source in sources.items()})
    first = next(iter(datasets))
    return datasets | {first: replace(datasets[first], notes=(*notes, *datasets[first].notes))}


def check_listed_columns(datasets: Iterable[Dataset], options: Mapping[str, Any]) -> None:
    """Raise an `InputError` if `features`, `ignore` or `categorical` names a column that no table has."""
    tables = [dataset for dataset in datasets if isinstance(dataset.raw, Table | Texts) and dataset.columns]
    names = {normalize_name(column.name) for dataset in tables for column in dataset.columns}
    for key in ("features", "ignore", "categorical") if tables else ():
        for name in map(str, options.get(key) or ()):
            resolve_column(key, name, names, "any expert's table")

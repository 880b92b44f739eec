"""Checks that keep the router commands from writing over or into the user's data."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gatelab.studies.records import DataRecord
from gatelab.utils.errors import InputError

ROUTES_HEADER_PATTERN = re.compile(
    rb"sample,expert,score,confidence,(expected_quality,expected_cost,)?fine_class,rejected,answer"
    rb"(,(expert|score|confidence|expected_quality|expected_cost)_\d+)*\n"
)
MAX_HEADER_BYTES = 1 << 20


def check_output_path(output: Path, protected: Iterable[Any], description: str) -> None:
    """Raise an InputError if `output` is, or is inside, one of the existing paths among `protected`."""
    # The parent is checked too, because an entry of a directory can be a symbolic link that leaves it.
    targets = (output.resolve(), output.parent.resolve())
    for path in protected:
        if isinstance(path, str | Path) and path:
            root = Path(path).expanduser().resolve()
            if any(target.is_relative_to(root) for target in targets) and root.exists():
                raise InputError(
                    f"{output} would overwrite or modify {description} {path}. Choose another path."
                )


def check_replaceable_by_routes(path: Path) -> None:
    """Raise an InputError unless `path` is missing, empty, or has exactly the columns that `route` writes."""
    if path.is_dir():
        raise InputError(f"out={path} is a directory; expected a file name, such as routes.csv.")
    if path.is_file():
        with path.open("rb") as file:
            header = file.readline(MAX_HEADER_BYTES)
        if header and not ROUTES_HEADER_PATTERN.fullmatch(header):
            raise InputError(
                f"out={path} exists and is not an output of route. Delete it, or choose another --out."
            )


def list_data_paths(data: DataRecord, study_directory: Path) -> list[Path]:
    """Return the files and directories that a study's data was read from."""
    # The origin of one expert within a table or a directory of splits is "PATH (EXPERT)".
    paths = {Path(origin.removesuffix(f" ({name})")) for name, origin in data.origins.items() if origin}
    if len(paths) > 1:  # A directory with one entry per expert names its suite, and cannot hold the study.
        parents = {path.parent for path in paths if path.parent.name == data.suite}
        paths |= {parent for parent in parents if not study_directory.resolve().is_relative_to(parent)}
    return list(paths)

"""Recognizes a command that has finished before, without reading its data or importing torch.

An entry maps the command's keys, gatelab's code and the status of every input file to the study and its
trials. A command is cached only if its keys name all its inputs, so not with user code or a suite file.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gatelab.studies.overrides import CONFIG_DIRECTORY, Overrides, split_commas
from gatelab.studies.study import Study
from gatelab.utils.digests import compute_digest
from gatelab.utils.directories import get_cache_directory, get_data_directory
from gatelab.utils.errors import InputError
from gatelab.utils.files import read_json, write_json
from gatelab.utils.references import compute_library_digest

UNCACHED_KEYS = re.compile(r"(wandb|experts|trainer|method|predictor|gating)\b")
UNCACHED_VALUES = re.compile(r":|\.ya?ml\b", re.IGNORECASE)  # references to code or models, and suite files


class CommandCache:
    """The entry of one command. It reads the files' status on construction, before the data is read.

    Args:
        command: The command's name.
        overrides: Its keys.
    """

    def __init__(self, command: str, overrides: Overrides) -> None:
        self._path: Path | None = None
        if _is_cacheable(overrides):
            with suppress(OSError, InputError):  # the command itself reports a bad path
                statuses = [list(_list_statuses(path)) for path in _list_input_paths(overrides)]
                code = (compute_library_digest(), version("gatelab"), list(_list_statuses(CONFIG_DIRECTORY)))
                key = compute_digest(command, str(Path.cwd()), overrides, statuses, code)
                self._path = get_cache_directory() / "commands" / f"{key}.json"

    def find_finished(self) -> Study | None:
        """Return the command's study, if all trials that it had when the command ended are still current."""
        with suppress(OSError, ValueError):
            if self._path:
                entry = read_json(self._path)
                study, keys = Study(entry["directory"]), entry["keys"]
                is_current = set(keys) <= set(study.list_planned_keys()) and all(map(study.is_finished, keys))
                if is_current and study.requested_metric == entry["metric"]:
                    return study
        return None

    def store(self, study: Study) -> None:
        """Record the study's trials, unless they ran user code or read images that a table names."""
        if self._path is None or any(record.source != compute_digest([]) for record in study.load_records()):
            return
        if any(data.has_linked_files for data in study.load_current_data()):
            return
        entry = {
            "directory": str(study.directory),
            "keys": study.list_planned_keys(),
            "metric": study.requested_metric,
        }
        with suppress(OSError):  # a read-only cache costs only time
            write_json(self._path, entry)


def _is_cacheable(overrides: Overrides) -> bool:
    values = [
        each for value in overrides.values() for each in (value if isinstance(value, list) else [value])
    ]
    return (
        not os.environ.get("WANDB_SWEEP_ID")
        and not any(map(UNCACHED_KEYS.match, overrides))
        and all(isinstance(value, bool | int | float | str | None) for value in values)
        and not any(UNCACHED_VALUES.search(str(value)) for value in values)
    )


def _list_input_paths(overrides: Overrides) -> Iterator[Path]:
    values: list[Any] = [overrides.get("suite.name", "demo"), overrides.get("suite.unknown", [])]
    for value in values:
        for name in value if isinstance(value, list) else split_commas(str(value).strip("[]"), "suite"):
            path = Path(str(name).strip("\"'")).expanduser()
            yield path
            if not re.search(r"[./]", str(name)):  # it may be a built-in suite
                yield get_data_directory(overrides.get("data_dir"))


def _list_statuses(path: Path) -> Iterator[tuple[str, int, int, int]]:
    """Any write changes a file's ctime, even one that restores its mtime."""
    walk = os.walk(path, followlinks=True)
    files = (
        [path]
        if path.is_file()
        else sorted(Path(parent, name) for parent, _, names in walk for name in names)
    )
    for file in files:
        status = file.stat()
        yield str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns

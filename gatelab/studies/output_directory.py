"""Chooses the directory of a study, so that it replaces neither data nor another dataset's study."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from gatelab.datamodules.loading import UNNAMED
from gatelab.datamodules.registry import SUITES
from gatelab.samples import Suite
from gatelab.studies.config import DataConfig, get_section
from gatelab.studies.records import DataRecord
from gatelab.studies.study import MANIFEST, Study
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError

MAX_NAME_LENGTH = 100

type LoadedSuites = Sequence[tuple[DataConfig, Suite]]


def choose_study_directory(out: str | None, suites: LoadedSuites) -> Path:
    """Return `out`, or by default `runs/SUITE`, then `runs/SUITE-2` if that has other data of this name.

    Raises:
        InputError: If the directory is inside the data, or `out` holds other data of the same name.
    """
    if out:
        directory = Path(out).expanduser()
        if other := _find_name_conflict(directory, suites, include_in_memory=False):
            raise InputError(
                f"The study {directory} has the results of another suite named {other.suite}, from "
                f"{next(iter(other.origins.values()))}. Choose another out=, or rename the data."
            )
    else:
        name = "+".join(dict.fromkeys(_get_directory_name(suite) for _, suite in suites))[:MAX_NAME_LENGTH]
        candidates = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
        directory = next(
            path for path in candidates if not _find_name_conflict(path, suites, include_in_memory=True)
        )
    for config, suite in suites:
        source = config.suite if isinstance(config.suite, str) and config.suite not in SUITES else None
        for path in filter(None, [source, *(expert.train.origin for expert in suite.experts)]):
            if directory.resolve().is_relative_to(Path(path).expanduser().resolve()):
                raise InputError(
                    f"The study {directory} would be inside the data {path}, and be read as data next time. "
                    "Give an out= outside it."
                )
    return directory


def _find_name_conflict(directory: Path, suites: LoadedSuites, include_in_memory: bool) -> DataRecord | None:
    """Return a record of the study in `directory` that has the name of one of `suites`, but other data.

    Files that were edited in place, or moved unchanged, are the same data. Data in memory has no path that
    could show this, so with `include_in_memory` any other content is other data.
    """
    records = Study(directory).load_current_data() if (directory / MANIFEST).is_file() else []
    fingerprints = {suite.fingerprint for _, suite in suites}
    for config, suite in suites:
        same_name_records = [record for record in records if record.suite == suite.name]
        if any(record.suite_fingerprint in fingerprints for record in same_name_records):
            continue
        origins = {expert.train.origin for expert in suite.experts}
        for record in same_name_records:
            if suite.name != UNNAMED:
                is_other = _get_locations(origins).isdisjoint(_get_locations(set(record.origins.values())))
            else:
                same_keys = get_section(record.setting, "suite") == get_section(config.setting, "suite")
                is_other = include_in_memory and same_keys
            if is_other:
                return record
    return None


def _get_locations(origins: set[str]) -> set[Path]:
    """Add the parent of several experts' files, so that renaming those files does not change the data."""
    paths = set(map(Path, origins))
    return paths | {path.parent for path in paths if len(paths) > 1 and path.is_absolute()}


def _get_directory_name(suite: Suite) -> str:
    """Data in memory has no name, so a digest of its experts' names distinguishes it."""
    if suite.name != UNNAMED:
        return suite.name
    return f"{UNNAMED}-{compute_digest([expert.name for expert in suite.experts])[:6]}"

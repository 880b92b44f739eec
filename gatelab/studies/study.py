"""A study: a directory of trials, and the only source of every table, page, report and router.

    study.json          the format, the selection metric, and the current trials
    data/FINGERPRINT/   data.json, truth.npz, encoder/
    experts/KEY/        the experts' models and their baselines
    trials/KEY/         record.json, and the method's files, such as predictions.npz and gate.safetensors
    failed/KEY.json

Directories appear atomically and never change. A trial whose data or code has changed keeps its directory,
and is removed from study.json.
"""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from gatelab.samples import Shape
from gatelab.studies import migrations
from gatelab.studies.records import (
    FORMAT,
    DataRecord,
    Files,
    Misroute,
    TrialRecord,
    describe_environment,
    serialize_json,
)
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError
from gatelab.utils.files import read_json, write_directory, write_json
from gatelab.utils.references import compute_library_digest

MANIFEST = "study.json"
GROWTH_FILE = "growth.json"
BREAKDOWN_FILE = "breakdown.csv"
OUTPUTS = ("results.csv", "report.html", "misroutes.html", "verdict.md", "verdict.tex")


class Study:
    """An existing study.

    Args:
        directory: The study's directory.

    Raises:
        InputError: If the directory is not a study, or has a format that is newer than this version's.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).expanduser()
        self._data: dict[str, DataRecord] = {}
        if not (self.directory / MANIFEST).is_file():
            raise InputError(
                f"{self.directory} is not a study: it has no {MANIFEST}. Pass the directory that compare or "
                "sweep wrote, which is runs/SUITE by default."
            )
        entries = self._read_manifest()["trials"].values()
        self._embedded = {entry["key"]: entry["record"] for entry in entries if "record" in entry}

    @staticmethod
    def create(directory: str | Path, metric: str | None = None) -> "Study":
        """Open the study in `directory` for writing, and create it if there is none.

        Args:
            directory: The study's directory.
            metric: The new selection metric. None keeps the study's.

        Raises:
            InputError: If the directory is not writable, or holds other files that a study would replace.
        """
        directory = Path(directory).expanduser()
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with FileLock(directory / ".lock"):
                if not (directory / MANIFEST).exists():
                    for name in (*OUTPUTS, GROWTH_FILE, BREAKDOWN_FILE, "data", "experts"):
                        if (directory / name).exists():
                            raise InputError(
                                f"{directory} is not a study, and its {name} would be overwritten. "
                                "Choose another out=."
                            )
                    manifest = {"format": FORMAT, "environment": describe_environment(), "trials": {}}
                    write_json(directory / MANIFEST, manifest)
                study = Study(directory)
                write_json(
                    directory / MANIFEST, study._read_manifest() | ({"metric": metric} if metric else {})
                )
        except OSError as error:
            raise InputError(
                f"Cannot write a study in {directory}: {error.strerror}. Choose another out=."
            ) from error
        return study

    @property
    def requested_metric(self) -> str | None:
        """The last `metric=` that a command gave."""
        return self._read_manifest().get("metric")

    def list_planned_keys(self, ranked_only: bool = True) -> list[str]:
        """Return the keys of the current trials, in the order in which they were first requested."""
        entries = self._read_manifest()["trials"].values()
        return [entry["key"] for entry in entries if entry["ranked"] or not ranked_only]

    def load_records(self) -> list[TrialRecord]:
        """Return the current finished and failed trials that leaderboards rank."""
        return [record for key in self.list_planned_keys() if (record := self.load_record(key))]

    def load_all_records(self) -> list[TrialRecord]:
        """Return the current finished and failed trials of every method."""
        return [
            record for key in self.list_planned_keys(ranked_only=False) if (record := self.load_record(key))
        ]

    def load_unranked_records(self, method: str) -> list[TrialRecord]:
        """Return the current finished and failed trials of a method that leaderboards do not rank."""
        keys = (entry["key"] for entry in self._read_manifest()["trials"].values() if not entry["ranked"])
        return [record for key in keys if (record := self.load_record(key)) and record.method == method]

    def load_record(self, key: str) -> TrialRecord | None:
        """Return the record of a finished or failed trial, or None if it has not run."""
        if key in self._embedded:
            return TrialRecord(**self._embedded[key])
        if self.is_finished(key):
            return self._read_file(f"trials/{key}/record.json", _read_record)
        return (
            self._read_file(name, _read_record)
            if (self.directory / (name := f"failed/{key}.json")).exists()
            else None
        )

    def load_data(self, fingerprint: str) -> DataRecord:
        """Return the record of the data that trials name by `fingerprint`."""
        if fingerprint not in self._data:
            self._data[fingerprint] = self._read_file(f"data/{fingerprint}/data.json", _read_data_record)
        return self._data[fingerprint]

    def load_current_data(self) -> list[DataRecord]:
        """Return the records of the data of the current trials."""
        fingerprints = dict.fromkeys(entry["data"] for entry in self._read_manifest()["trials"].values())
        return list(map(self.load_data, fingerprints))

    def load_ground_truth(self, fingerprint: str) -> dict[str, np.ndarray]:
        """Return the per-sample arrays `expert` and `y`, each prefixed with `val_` and with `test_`."""
        return self._read_file(f"data/{fingerprint}/truth.npz", _read_arrays)

    def load_predictions(self, key: str) -> dict[str, np.ndarray]:
        """Return a trial's per-sample arrays, each prefixed with `val_` or `test_`.

        Those that apply are present: `expert`, `confidence`, `level` (the best score), `rejected`, `fine`
        and `fine_given_expert` (the gate's class), `answer` (the end-to-end class), and for the unknown
        samples `unknown_level` and `unknown_rejected`.
        """
        arrays = self._read_file(f"trials/{key}/predictions.npz", _read_arrays)
        return {migrations.RENAMED_PREDICTIONS.get(name, name): array for name, array in arrays.items()}

    def load_misroutes(self, key: str) -> list[Misroute]:
        """Return a trial's most confident misroutes on test data."""
        name = f"trials/{key}/misroutes.json"
        return (
            [Misroute(**each) for each in self._read_file(name)] if (self.directory / name).exists() else []
        )

    def load_trial_json(self, key: str, name: str) -> Any:
        """Return the content of the JSON file `name` of a finished trial."""
        return self._read_file(f"trials/{key}/{name}")

    def is_finished(self, key: str) -> bool:
        """Return whether the trial has run without failing."""
        return self.get_trial_directory(key).is_dir()

    def get_trial_directory(self, key: str) -> Path:
        """Return the directory of a finished trial."""
        return self.directory / "trials" / key

    def get_data_directory(self, fingerprint: str) -> Path:
        """Return the directory of a data record, its ground truth and its encoder."""
        return self.directory / "data" / fingerprint

    def get_experts_directory(self, key: str) -> Path:
        """Return the directory of a set of experts' models."""
        return self.directory / "experts" / key

    def plan(self, records: Iterable[TrialRecord]) -> None:
        """Make these trials current, and retire those whose data or code they show to have changed."""
        entries = {}
        for record in records:
            data = self.load_data(record.data)
            slot = compute_digest(
                record.method, data.request_id, data.fold, record.gate, record.setting, record.seed
            )
            entries[slot] = {
                "key": record.key,
                "request": data.request_id,
                "data": record.data,
                "gate": record.gate,
                "source": compute_digest(record.source, compute_library_digest()),
                "ranked": record.ranked,
            }
        requests = {entry["request"] for entry in entries.values()}
        fingerprints = {entry["data"] for entry in entries.values()}
        sources = {(entry["request"], entry["gate"]): entry["source"] for entry in entries.values()}

        def is_current(entry: dict[str, Any]) -> bool:
            same_data = entry["request"] not in requests or entry["data"] in fingerprints
            return (
                same_data
                and sources.get((entry["request"], entry["gate"]), entry["source"]) == entry["source"]
            )

        with FileLock(self.directory / ".lock"):
            manifest = self._read_manifest()
            current = {slot: entry for slot, entry in manifest["trials"].items() if is_current(entry)}
            write_json(self.directory / MANIFEST, manifest | {"trials": current | entries})

    def add_trial(self, record: TrialRecord, files: Files) -> TrialRecord:
        """Store a trial, unless another command finished it first, and return the stored record."""
        failure_path = self.directory / "failed" / f"{record.key}.json"
        if record.status == "ok":
            write_directory(
                self.get_trial_directory(record.key), {**files, "record.json": serialize_json(record)}
            )
            failure_path.unlink(missing_ok=True)
        else:
            write_json(failure_path, asdict(record))
        return self.load_record(record.key) or record

    def _read_manifest(self) -> dict[str, Any]:
        return self._read_file(MANIFEST, self._parse_manifest)

    def _parse_manifest(self, path: Path) -> dict[str, Any]:
        manifest = read_json(path)
        if manifest["format"] == 1:
            has_growth = (self.directory / GROWTH_FILE).exists()
            return migrations.migrate_manifest(manifest, self._read_file(GROWTH_FILE) if has_growth else [])
        if manifest["format"] == 2:  # Only some gates' weights differ, and those gates load either form.
            manifest["format"] = FORMAT
        if manifest["format"] != FORMAT:
            raise InputError(
                f"{self.directory} has format {manifest['format']}, and this version reads formats 1 to "
                f"{FORMAT}. Upgrade gatelab."
            )
        return manifest

    def _read_file(self, name: str, parse: Callable[[Path], Any] = read_json) -> Any:
        path = self.directory / name
        try:
            return parse(path)
        except InputError:
            raise
        except Exception as error:  # JSON, zip and zlib each raise their own types for a truncated file
            in_directory = name.startswith(("trials/", "data/"))
            fix = (
                f"Restore it, or delete {path.parent} and run the command that made it"
                if in_directory
                else "Restore it"
            )
            raise InputError(f"{path} is damaged or missing ({error}). {fix}.") from error


def _read_record(path: Path) -> TrialRecord:
    return TrialRecord(**migrations.migrate_record(read_json(path)))


def _read_data_record(path: Path) -> DataRecord:
    stored = read_json(path)
    return DataRecord(**stored | {"shape": Shape(**stored["shape"])})


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)

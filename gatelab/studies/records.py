"""The records that a study stores. They hold only plain values, and are the schema of its JSON files."""

import io
import json
import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any, Literal

import numpy as np

from gatelab.samples import Shape
from gatelab.utils.digests import compute_digest

type Files = dict[str, bytes]  # the content of a directory, which a worker on any machine can return

FORMAT = 3
OWN_PARTITION = "own"  # the partition of class predictors, each of which groups the classes itself
SPECIALTIES_FILE = "specialties.json"  # in a tree's trial directory: the classes of each branch


@dataclass(frozen=True)
class DataRecord:
    """A suite, or one fold of it, under one encoder and partition."""

    fingerprint: str
    suite: str
    encoder: str
    partition: str
    setting: dict[str, Any]  # the `suite.*`, `encoder.*` and `partition.*` keys that differ from defaults
    shape: Shape
    suite_fingerprint: str  # equal for the same rows, whatever the encoder
    shared_labels: bool
    counts: dict[str, list[int]]  # samples per expert, by split
    unknown: int
    origins: dict[str, str]  # the source of each expert's data
    notes: list[str]
    fold: int | None = None
    validation_digests: dict[str, str] = field(default_factory=dict)  # by expert; `calibrate` checks them
    minimize: bool = False  # with outcomes: a lower quality is better
    answer_labels: list[str] = field(default_factory=list)  # see `OutcomeSpec.labels`
    has_linked_files: bool = False  # whether a table names the files that hold the samples

    @property
    def request_id(self) -> str:
        """Identifies the keys that requested this data. It stays the same if the files change."""
        return compute_digest(self.suite, self.encoder, self.partition, self.setting)


@dataclass(frozen=True)
class TrialRecord:
    """One trial of any method."""

    key: str
    data: str  # a DataRecord's fingerprint
    gate: str  # the name of the gate or predictor
    seed: int
    source: str  # a digest of the user's code
    setting: dict[str, Any]  # the entries of `config` that differ from the defaults
    config: dict[str, Any]  # every resolved value, by flat key
    reference: str = ""  # the argument of `find_gate`
    status: Literal["ok", "failed"] = "ok"
    error: str | None = None
    traceback: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)  # on test data unless prefixed with `val_`
    curves: dict[str, list[float]] = field(default_factory=dict)  # by epoch, or by step of a growth trial
    by_top_k: dict[str, list[float]] = field(default_factory=dict)  # for k = 1, 2, ...
    starved: list[str] = field(default_factory=list)  # experts, on validation data without offsets
    starved_after_balance: list[str] = field(default_factory=list)
    uses: dict[str, bool] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    decision: dict[str, Any] | None = None  # the fields of a `DecisionRule`
    experts: str | None = None  # the key of the experts' models
    models: dict[str, str] = field(default_factory=dict)  # references to users' models, by expert
    environment: dict[str, Any] = field(default_factory=dict)
    method: str = "gate"
    ranked: bool = True  # see `Method.ranked`
    format: int = FORMAT  # of the study when the trial was stored

    @property
    def label(self) -> str:
        """The gate, its setting and the seed, as they would be typed."""
        return f"{format_label(self.gate, self.setting)} seed={self.seed}"


@dataclass(frozen=True)
class Misroute:
    """A misrouted test sample, with a preview as text or as a base64-encoded PNG."""

    row: int  # in the test split
    owner: int
    chosen: int
    confidence: float
    text: str | None = None
    png: str | None = None
    location: str = ""  # where the user finds it, as in "data.csv, row 7"


def format_label(name: str, setting: Mapping[str, Any]) -> str:
    """Return a gate's or predictor's name, followed by its setting if it has one."""
    return f"{name} {format_setting(setting)}" if setting else name


def format_setting(setting: Mapping[str, Any]) -> str:
    """Return `setting` as `key=value` words, or `default` if it is empty."""

    def format_value(value: Any) -> str:
        return (
            value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        )

    return " ".join(f"{key}={format_value(value)}" for key, value in sorted(setting.items())) or "default"


def serialize_json(value: Any) -> bytes:
    """Return plain values and dataclasses as UTF-8 JSON."""
    return json.dumps(value, default=asdict, ensure_ascii=False).encode()


def serialize_arrays(arrays: Mapping[str, Any]) -> bytes:
    """Return arrays or CPU tensors as a compressed `.npz` file."""
    np.savez_compressed(file := io.BytesIO(), **{name: np.asarray(array) for name, array in arrays.items()})  # type: ignore[arg-type]
    return file.getvalue()


@cache
def describe_environment() -> dict[str, Any]:
    """Return the versions and the hardware of this process."""
    import torch  # not needed to read a study

    from gatelab.utils.compute import count_available_cores

    packages = ("gatelab", "torch", "pytorch-lightning", "torchmetrics", "numpy")
    return {
        "python": platform.python_version(),
        **{package: version(package) for package in packages},
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "cores": count_available_cores(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }

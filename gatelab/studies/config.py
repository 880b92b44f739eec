"""The typed configs that every method shares. Each default stands here once."""

import inspect
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from gatelab.metrics.registry import get_selection_metric
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError, require_positive
from gatelab.utils.settings import PLAIN_TYPES

if TYPE_CHECKING:
    from gatelab.datamodules import EncodedSuite


@dataclass(frozen=True)
class EvaluationConfig:
    """How a fitted gate's scores become decisions. Changing it refits no gate.

    Attributes:
        balance: Fit one offset per expert on validation data. `auto` does so if it helps a starved expert.
        false_rejection: The share of validation samples that the rejection threshold rejects.
        top_k: The number of experts whose answers are fused.
        end_to_end: Whether the experts' models are evaluated too.
        cost_weight: With outcomes, the quality that one unit of cost is worth.
        budget: With outcomes, the mean cost per sample. It sets `cost_weight` on validation data.
    """

    balance: bool | Literal["auto"] = "auto"
    false_rejection: float = 0.05
    top_k: int = 1
    end_to_end: bool = True
    cost_weight: float = 0.0
    budget: float | None = None

    def __post_init__(self) -> None:
        require_positive(top_k=self.top_k)
        if not 0 <= self.cost_weight < math.inf:
            raise InputError(
                f"cost_weight={self.cost_weight} is invalid; expected a number that is not negative."
            )
        if self.cost_weight and self.budget is not None:
            raise InputError(
                "cost_weight and budget cannot be combined, since a budget sets the cost weight."
            )
        if not 0 <= self.false_rejection < 1:
            raise InputError(f"false_rejection={self.false_rejection} is invalid; expected 0 <= value < 1.")


@dataclass(frozen=True)
class DataConfig:
    """The data of a trial. Each `*_settings` holds only the values that differ from the defaults."""

    suite: Any  # any source that `load_suite` accepts
    suite_settings: dict[str, Any]
    encoder: str | None  # None selects the suite's default
    encoder_settings: dict[str, Any]
    partition: str
    partition_settings: dict[str, Any]

    @property
    def setting(self) -> dict[str, Any]:
        """All changed values, by flat key."""
        return {
            **add_prefix("suite", to_plain(self.suite_settings)),
            **add_prefix("encoder", self.encoder_settings),
            **add_prefix("partition", self.partition_settings),
        }

    @property
    def suite_id(self) -> str:
        """Identifies the suite within one command."""
        source = self.suite if isinstance(self.suite, str) else id(self.suite)
        return compute_digest(source, to_plain(self.suite_settings))

    @property
    def id(self) -> str:
        """Identifies this config within one command."""
        return compute_digest(self.suite_id, self.encoder, self.partition, self.setting)


@dataclass(frozen=True)
class TrialConfig(ABC):
    """What the runner needs to know of a trial. Each method subclasses it.

    Attributes:
        trainer: Arguments of Lightning's `Trainer`.
        threads: Threads per torch operation. It changes rounding, so it is not derived from `jobs`.
    """

    data: DataConfig
    seed: int
    trainer: dict[str, Any]
    threads: int

    def __post_init__(self) -> None:
        require_positive(threads=self.threads)
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed={self.seed} is invalid; expected 0 <= seed < 2^63.")

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of the gate or predictor."""

    @property
    @abstractmethod
    def flat(self) -> dict[str, Any]:
        """Every value that the results depend on, apart from data, code and seed, by flat key."""

    @property
    @abstractmethod
    def setting(self) -> dict[str, Any]:
        """The entries of `flat` that name this trial's leaderboard row."""

    @property
    def code(self) -> Sequence[Any]:
        """The user's classes and functions that the trial runs."""
        return ()

    @property
    def trains(self) -> bool:
        """Whether the trial trains by gradient, and so uses a GPU where there is one."""
        return True

    def get_skip_reason(self, data: "EncodedSuite") -> str | None:
        """Return None to run on `data`, or why it is too slow to, or "" if it does not apply to such data."""
        return None


@dataclass(frozen=True)
class LauncherOptions:
    """The `launcher.*` keys."""

    name: Literal["local", "dask", "slurm"] = "local"
    address: str | None = None  # of a Dask scheduler
    parameters: dict[str, Any] = field(default_factory=dict)  # of a Slurm job, as submitit names them
    cluster: Literal["slurm", "local"] = "slurm"  # submitit's executor; `local` runs jobs on this machine

    def __post_init__(self) -> None:
        if (self.name == "dask") != bool(self.address):
            raise InputError("launcher=dask and launcher.address=tcp://HOST:PORT must be given together.")
        if self.name != "slurm" and (self.parameters or self.cluster != "slurm"):
            raise InputError("launcher.parameters and launcher.cluster need launcher=slurm.")


@dataclass(frozen=True)
class WandbOptions:
    """The `wandb.*` keys."""

    project: str | None = None  # PROJECT or ENTITY/PROJECT. Without one, nothing is sent to W&B.
    entity: str | None = None
    samples: bool = False  # also send the misroute previews, which show raw samples
    timeout: float = 60.0  # seconds to wait, after the last trial, for an upload that makes no progress

    def __post_init__(self) -> None:
        require_positive(**{"wandb.timeout": self.timeout})
        if self.project is not None and not re.fullmatch(r"([^/]+/)?[^/\\#?%:,]{1,128}", self.project):
            raise InputError(f"{self.project!r} is no W&B project: give one name, without any of \\#?%:,")


@dataclass(frozen=True)
class RunOptions:
    """How a command runs. The fields of a nested dataclass are dotted keys."""

    out: str | None = None  # by default runs/SUITE
    data_dir: str | None = None
    jobs: int | None = None  # by default all cores
    metric: str | None = None  # selects the winner on validation data; by default the study's
    quiet: bool = False
    launcher: LauncherOptions = field(default_factory=LauncherOptions)
    wandb: WandbOptions = field(default_factory=WandbOptions)

    def __post_init__(self) -> None:
        require_positive(jobs=self.jobs)
        if self.metric is not None:
            get_selection_metric(self.metric)


def add_prefix(prefix: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with `PREFIX.` in front of each key."""
    return {f"{prefix}.{name}": value for name, value in settings.items()}


def get_section(flat: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the entries of `flat` whose keys start with `PREFIX.`, without that prefix."""
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in flat.items() if key.startswith(start)}


def to_plain(value: Any) -> Any:
    """Convert `value` to JSON types. An object, such as a callback, becomes its class and its arguments."""
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value).__module__ in ("pathlib", "pathlib._local", "datetime", "torch"):
        return str(value)
    attributes = getattr(value, "__dict__", {})
    names = inspect.signature(type(value).__init__).parameters
    arguments = {name: attributes.get(name, attributes.get(f"_{name}")) for name in names}
    init_args = {
        name: to_plain(item)
        for name, item in arguments.items()
        if item is not None and isinstance(item, PLAIN_TYPES)
    }
    return {"class_path": f"{type(value).__module__}.{type(value).__qualname__}", "init_args": init_args}

"""A trial as a worker receives it, and its result as a study stores it."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from torch import distributed

from gatelab.studies.config import TrialConfig, to_plain
from gatelab.studies.records import Files, TrialRecord, describe_environment


@dataclass(frozen=True)
class Trial[Config: TrialConfig]:
    """Everything that a worker needs besides the data.

    Attributes:
        record: The trial's identity, with no results yet.
        config: The method's config.
        inputs: What the method takes from the study, such as an earlier fit, by name.
    """

    record: TrialRecord
    config: Config
    inputs: Mapping[str, Any] = field(default_factory=dict)

    def detach_source(self) -> Self:
        """Return the trial without its data's source. Data in memory would be pickled with every task."""
        data = replace(self.config.data, suite=None, suite_settings=to_plain(self.config.data.suite_settings))
        return replace(self, config=replace(self.config, data=data))


class TrialResult(NamedTuple):
    """A finished or failed trial, and the files of its directory."""

    record: TrialRecord
    files: Files

    @staticmethod
    def from_error(record: TrialRecord, error: BaseException) -> "TrialResult":
        """Return the result of a trial that raised `error`."""
        failed = replace(
            record,
            status="failed",
            error=f"{type(error).__name__}: {error}",
            traceback="".join(traceback.format_exception(error)),
            environment=describe_environment(),
        )
        return TrialResult(failed, {})


def is_main_process() -> bool:
    """Return False in the processes of a DDP group other than rank 0."""
    return not (distributed.is_available() and distributed.is_initialized() and distributed.get_rank())

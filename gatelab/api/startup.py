"""Starts a study command. Whatever can be answered without torch and Lightning is answered first."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from gatelab.api.logging import print_status
from gatelab.studies.key_index import reject_unknown_keys
from gatelab.studies.overrides import Overrides
from gatelab.utils.imports import import_without_collection
from gatelab.utils.settings import convert_value
from gatelab.utils.worker_server import start_worker_server

if TYPE_CHECKING:
    from gatelab.api.report import Results


def start_command(name: str, overrides: Overrides, execute: Callable[[Overrides], "Results"]) -> "Results":
    """Return `execute(overrides)`, unless a key is misspelt or the same command has finished before.

    Raises:
        InputError: If a key is unknown.
    """
    if "torch" in sys.modules:  # then there is no wait to avoid
        return execute(overrides)
    reject_unknown_keys(overrides)
    from gatelab.studies.command_cache import CommandCache

    cache = CommandCache(name, overrides)
    if study := cache.find_finished():
        quiet = convert_value(overrides.get("quiet", False), bool, "quiet")
        print_status(quiet, "All trials are finished already.")
        return import_without_collection("gatelab.api.report").write_outputs(study, [], quiet)
    if (
        name != "run"
        and str(overrides.get("jobs")) != "1"
        and overrides.get("launcher.name", "local") == "local"
    ):
        start_worker_server()  # it imports torch while this process does
    import_without_collection("gatelab.api.execution")
    results = execute(overrides)
    cache.store(results.study)
    return results

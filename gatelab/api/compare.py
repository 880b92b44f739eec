"""`compare`, `run` and `growth`: the commands that run a grid of trials.

This module imports the runner only when trials must run, since that imports torch and Lightning.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatelab.api.startup import start_command
from gatelab.studies.keys import get_method_name
from gatelab.studies.overrides import Overrides, merge_overrides
from gatelab.utils.errors import InputError

if TYPE_CHECKING:
    from gatelab.api.report import Results


def compare(*overrides: str | Path | dict[str, Any], **keys: Any) -> "Results":
    """Run a grid of trials, print the verdict, and write it into the study's directory.

    Example:
        `compare("train.epochs=10", gate=["mlp", MyGate], suite={"cats": cats, "dogs": dogs})`

    Args:
        *overrides: `key=value` words, YAML files and mappings, as on the command line. Later ones win.
        **keys: Further keys. A list is a grid, and a dict is a section.

    Returns:
        The study, its table of trials and its verdict.

    Raises:
        InputError: If a key, a value or the data is invalid. No trial has run by then.
    """
    given = merge_overrides(overrides, keys)
    for key in filter(lambda key: key.startswith("sweep."), given):
        raise InputError(f"{key} is for gatelab sweep: compare runs a grid, and searches nothing.")
    return start_command("compare", given, _run_grid)


def run(*overrides: str | Path | dict[str, Any], **keys: Any) -> "Results":
    """Run one gate or predictor at one setting. Under a W&B agent, its run reports the mean over seeds.

    It takes the arguments of `compare`, with `gate=mlp` and `seed=0` as defaults.

    Raises:
        InputError: If any key but `seed` has several values.
    """
    given = merge_overrides(overrides, keys)
    defaults: dict[str, Any] = {"seed": 0}
    if (method := get_method_name(given)) == "predictor":
        defaults["controls"] = False
    elif method == "gate":
        defaults["gate.name"] = "mlp"
    return start_command("run", defaults | given, partial(_run_grid, single_setting=True))


def growth(*overrides: str | Path | dict[str, Any], **keys: Any) -> "Results":
    """Measure the accuracy, time to add, latency and size of gates as experts are added one at a time.

    It takes the arguments of `compare`.

    Returns:
        Results whose `table` has a row for each step of each curve.
    """
    import pandas as pd

    from gatelab.reports.growth import list_growth_rows

    results = compare(*overrides, keys, method="growth")
    return replace(results, table=pd.DataFrame(list_growth_rows(results.study)))


def _run_grid(overrides: Overrides, single_setting: bool = False) -> "Results":
    from gatelab.api.execution import Execution
    from gatelab.reports.predictors import build_predictor_sections
    from gatelab.studies.grid import read_request
    from gatelab.studies.methods.predictor.config import PREDICTORS

    request = read_request(overrides)
    if single_setting and request.setting_count > 1:
        raise InputError("run takes one gate at one setting; only seed may have several values. Use compare.")
    with Execution(request, single_setting=request.setting_count == 1) as execution:
        execution.run(request.trials)
        # Gating functions, whose grids are named after them, get the verdict as gates do.
        has_predictors = request.method.name == "predictor" and all(
            grid.name in PREDICTORS for grid in request.grids
        )
        return execution.publish_results(
            build_predictor_sections(execution.study) if has_predictors else None
        )

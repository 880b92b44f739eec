"""`sweep`. As in `compare`, the runner is imported only when trials must run."""

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatelab.api.startup import start_command
from gatelab.studies.overrides import Overrides, merge_overrides

if TYPE_CHECKING:
    from gatelab.api.report import Results


def sweep(*overrides: str | Path | dict[str, Any], **keys: Any) -> "Results":
    """Search the settings of each gate or predictor on an equal budget, and compare the best of each.

    Example:
        `sweep("train.epochs=10", gate=["mlp", MyGate], sweep={"trials": 32})`

    Args:
        *overrides: As for `compare`, and the `sweep.*` keys.
        **keys: Further keys. A key with one value is not searched, and a list gives the values to search.

    Returns:
        The study, its table of trials and its verdict.

    Raises:
        InputError: If a key, a value, a search space or the data is invalid.
    """
    return start_command("sweep", merge_overrides(overrides, keys), _run_sweep)


def _run_sweep(overrides: Overrides) -> "Results":
    from gatelab.analysis.verdict import choose_default_metric
    from gatelab.api.execution import Execution
    from gatelab.metrics.registry import METRICS
    from gatelab.studies.search import read_sweep

    request, searches = read_sweep(overrides)
    with Execution(request) as execution:
        searches = [each for each in searches if execution.is_selected(each.list_extreme_configs()[0])]
        for round_number in count(1):
            # The rounds of all searches run together, so that every worker is busy.
            proposals = [(search, candidate) for search in searches for candidate in search.propose()]
            if not proposals:
                break
            tried_count = max(len(search.tried) for search in searches)
            execution.display.console.print(
                f"Round {round_number}: up to setting {tried_count} of {searches[0].options.trials} for "
                "each gate"
            )
            execution.run([trial for _, candidate in proposals for trial in candidate.trials])
            for search, candidate in proposals:
                study, records = execution.study, execution.load_records(candidate.trials)
                metric = study.requested_metric or choose_default_metric(
                    records, request.method.default_metric
                )
                minimize = any(study.load_data(record.data).minimize for record in records)
                search.report(candidate, records, METRICS[metric].apply_direction(minimize))
        return execution.publish_results()

"""Which trial of a verdict `export` saves."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from gatelab.analysis.controls import list_mixture_rows
from gatelab.analysis.leaderboard import Leaderboard
from gatelab.analysis.rows import Row
from gatelab.analysis.verdict import Verdict
from gatelab.api.export_budget import CostTarget
from gatelab.routing.mixture import MIXTURE_REFERENCE
from gatelab.studies.records import TrialRecord, format_setting
from gatelab.utils.errors import InputError, make_choice_error


def select_trial(
    verdict: Verdict, gate: Any, filters: Mapping[str, str | None], target: CostTarget
) -> tuple[TrialRecord, list[str]]:
    """Select the best row that stores no samples, or the best row if all of them do.

    Args:
        verdict: The study's verdict.
        gate: Consider only this gate's rows, unless None.
        filters: The required `suite`, `encoder` and `partition`, each unless None.
        target: If it is set, rows are ranked by their validation score at it.

    Returns:
        The row's first trial, and a message if a better row was skipped. The first seed and fold are taken
        because a choice by score would select noise.

    Raises:
        InputError: No leaderboard or several leaderboards match.
    """
    boards = list(verdict.leaderboards if filters["encoder"] else verdict.overall)
    for key, value in filters.items():
        if value is not None:
            if value not in (choices := {getattr(board.data, key) for board in boards}):
                raise make_choice_error(key, value, choices)
            boards = [board for board in boards if getattr(board.data, key) == value]

    rankings = [(board, rows) for board in boards if (rows := _rank_rows(board, gate, target))]
    # A leaderboard of gates takes precedence over one of mixtures.
    rankings = [(board, rows) for board, rows in rankings if rows[0].is_gate] or rankings
    if not rankings:
        if gates := {row.gate for board in boards for row in _rank_rows(board, None, target)}:
            raise make_choice_error("finished gate", gate, gates)
        raise InputError(
            "This study has no finished trial of a gate or a gating function to export. Run gatelab compare."
        )
    if len(rankings) > 1:
        options = "".join(f"\n  {_format_options(_select_exportable_row(rows))}" for _, rows in rankings)
        raise InputError(f"This study has {len(rankings)} leaderboards. Select one:{options}")
    ((board, rows),) = rankings
    selected = _select_exportable_row(rows)
    messages = [] if selected is rows[0] else [_describe_skipped(rows[0], selected, board, target)]
    return selected.finished[0], messages


def _format_options(row: Row) -> str:
    """Return the two sets of command-line options that select `row`."""
    data = row.data
    filters = shlex.join(["--suite", data.suite, "--encoder", data.encoder, "--partition", data.partition])
    return f"{filters}  or  --trial {row.finished[0].key}  ({row.gate}; data: {format_setting(data.setting)})"


def _rank_rows(board: Leaderboard, gate: Any, target: CostTarget) -> list[Row]:
    """A leaderboard's rows are sorted best first. As in the verdict, one with a failed seed ranks last."""
    candidates = board.all_rows if target.is_set else board.rows
    gates = [row for row in candidates if row.is_gate and gate in (None, row.gate)]
    if target.is_set:
        gates.sort(key=target.compute_validation_score, reverse=True)
    rows = gates or [
        row for row in list_mixture_rows(board.rows) if gate in (None, row.gate, MIXTURE_REFERENCE)
    ]
    return sorted(rows, key=lambda row: bool(row.failed))


def _select_exportable_row(rows: Sequence[Row]) -> Row:
    return next((row for row in rows if not row.finished[0].uses.get("stored_samples")), rows[0])


def _describe_skipped(skipped: Row, selected: Row, board: Leaderboard, target: CostTarget) -> str:
    metric = board.metric
    comparisons = [
        f"{values[0]:.4g} against {values[1]:.4g} on {split} data"
        for split, name in (("validation", f"val_{board.metric}"), ("test", board.metric))
        if None not in (values := [skipped.mean(name), selected.mean(name)])
    ]
    if target.is_set:
        metric, values = "score at this cost", list(map(target.compute_validation_score, (skipped, selected)))
        comparisons = [f"{values[0]:.4g} against {values[1]:.4g} on validation data"]
    return (
        f"{skipped.label} ranks higher than {selected.label} ({metric}: {', '.join(comparisons)}), but "
        f"its router would contain encoded training samples. To export it anyway, pass --gate {skipped.gate}."
    )

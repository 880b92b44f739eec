"""The table and the sentences about jointly trained gating functions."""

from collections.abc import Iterator, Sequence

from gatelab.analysis.controls import compare_with_controls, list_mixture_rows
from gatelab.analysis.leaderboard import Leaderboard
from gatelab.analysis.rows import Row
from gatelab.analysis.verdict import END_TO_END
from gatelab.metrics.registry import METRICS
from gatelab.reports.formats import format_count, format_list
from gatelab.reports.names import format_row_name, get_value_format
from gatelab.reports.table import Table, build_table

CONTROL_LABELS = {"hash": "hash", "dense": "the dense network with the same active parameters"}


def build_gating_tables(board: Leaderboard) -> Iterator[Table]:
    """Yield each gating function's lead over the controls, and its routing metrics."""
    if not list_mixture_rows(board.rows):
        return
    rows = [row for row in board.rows if row.get_values("active_parameters")]
    specs = [spec for spec in METRICS.values() if spec.table == "gating"]
    comparisons, format_difference = (
        compare_with_controls(board),
        get_value_format(board, END_TO_END).format_difference,
    )
    cells = [
        {"gate": format_row_name(row)}
        | {
            f"vs {kind}": next(
                (format_difference(each.difference) for each in results if each.row is row), ""
            )
            for kind, results in comparisons.items()
        }
        | {spec.column_heading: get_value_format(board, spec.name)(row.mean(spec.name)) for spec in specs}
        for row in rows
    ]
    caption = "On test data, with rates in %. Stability is over the last epoch, on validation data."
    yield build_table("Gating", caption, cells)


def list_control_sentences(board: Leaderboard) -> Iterator[str]:
    """Yield a sentence per control that says which learned gating functions do not beat it."""
    for kind, comparisons in compare_with_controls(board).items():
        names = [format_row_name(each.row) for each in comparisons if not each.is_better]
        if len(comparisons) > 1 and len(names) in (0, len(comparisons)):
            claim = f"{'No' if names else 'Every'} learned gate beats"
        elif names:
            claim = f"{format_list(names)} {'does' if len(names) == 1 else 'do'} not beat"
        else:
            claim = f"{format_row_name(comparisons[0].row)} beats"
        yield f"{claim} {CONTROL_LABELS[kind]} beyond the interval."


def list_collapse_warnings(rows: Sequence[Row]) -> Iterator[str]:
    """Yield a warning for each gating function that collapsed, or else left experts unused."""
    for row in list_mixture_rows(rows):
        name, trials = format_row_name(row), format_count(len(row.finished), "trial")
        if collapsed_count := int(sum(row.get_values("collapsed"))):
            load = f"one expert has up to {max(row.get_values('max_load')):.0%} of the load"
            yield f"{name} collapsed in {collapsed_count} of {trials}: {load}."
        elif dead_counts := [count for count in row.get_values("dead_experts") if count]:
            experts = format_count(int(max(dead_counts)), "dead expert")
            yield f"{name} has up to {experts}, without a test sample, in {len(dead_counts)} of {trials}."

"""The sentences and tables of routing by outcomes."""

from collections.abc import Iterator

import numpy as np

from gatelab.analysis.baselines import (
    MIXTURE,
    ORACLE,
    QUALITY,
    SINGLE_BEST,
    BaselineComparison,
    compute_expert_means,
    compute_traffic,
)
from gatelab.analysis.leaderboard import Leaderboard
from gatelab.analysis.rows import Row
from gatelab.analysis.selection import is_improvement
from gatelab.reports.formats import ValueFormat, format_list
from gatelab.reports.names import format_baseline_name, format_board_row_name, get_value_format
from gatelab.reports.table import Cells, Table, build_table

MAX_EXPERT_ROWS = 20
MAX_GATE_COLUMNS = 4
BASELINE_PHRASES = {
    SINGLE_BEST: "the single best expert",
    MIXTURE: "a fixed mixture of experts at equal cost",
    "lookup": "a lookup by category",
    "length": "routing by text length",
}


def format_outcome_headline(board: Leaderboard, comparison: BaselineComparison) -> str:
    """Return what the winner achieves against the main baseline, or that it does not beat it."""
    names, main = board.data.shape.names, comparison.main_baseline
    is_named = len(comparison.single_best) == 1  # Folds may disagree on the single best.
    expert = names[comparison.single_best[0]] if is_named else BASELINE_PHRASES[SINGLE_BEST]
    phrase = (
        f"{BASELINE_PHRASES[main]}, {expert}" if main == SINGLE_BEST and is_named else BASELINE_PHRASES[main]
    )
    if _get_verdict_label(comparison.baselines[main]) != "worse":
        return f"No gate is shown to beat {phrase}."
    winner, single_best = comparison.winner, comparison.baselines[SINGLE_BEST]
    gate = format_board_row_name(board, board.rows[0])
    if main == SINGLE_BEST:
        gap = winner.mean("gap_closed")
        closed = f", and closes {gap:.0%} of its gap to the oracle" if gap and round(gap, 2) <= 1 else ""
        return f"{gate} beats {phrase}{closed}."

    quality, reference = winner.mean(QUALITY) or 0.0, single_best.mean(QUALITY) or 0.0
    if board.data.minimize or min(quality, reference) <= 0:
        value_format = get_value_format(board, QUALITY)
        result = f"a quality of {value_format(quality)}, against {value_format(reference)} for {expert},"
    else:
        result = f"{quality / reference:.0%} of {expert}'s quality"
    if (cost := winner.mean("cost")) is None:
        share = compute_traffic(board.estimator, winner)[comparison.single_best[0]]
        return f"{gate} reaches {result} with {share:.0%} of the samples sent to it."
    if reference_cost := single_best.mean("cost"):
        return f"{gate} reaches {result} at {_format_share(cost / reference_cost)} of its cost."
    return f"{gate} reaches {result} at a cost of {cost:.3g}."


def format_outcome_evidence(comparison: BaselineComparison) -> str:
    """Return how the operating point was selected, and which baselines the winner beats there."""
    sentences = []
    if comparison.budget is not None and comparison.winner.mean("cost") is not None:
        budget = np.format_float_positional(comparison.budget, trim="-")
        sentences.append(f"Validation data selects the operating point: export it with --budget {budget}.")
    elif comparison.budget is not None:
        sentences.append("Validation data selects the operating point. To export it, give the data a cost=.")
    verdicts = {name: _get_verdict_label(row) for name, row in comparison.baselines.items()}
    if comparison.is_constrained and verdicts[SINGLE_BEST] == "better":
        del verdicts[SINGLE_BEST]  # It costs more, and the headline gives the ratio.
    clauses = [
        f"{verb} {format_list(BASELINE_PHRASES[name] for name in verdicts if verdicts[name] == verdict)}"
        for verdict, verb in (("worse", "beats"), ("tie", "ties with"), ("better", "loses to"))
        if verdict in verdicts.values()
    ]
    if clauses:
        sentences.append(f"In test quality, the winner {'; it '.join(clauses)}.")
    return " ".join(sentences)


def list_outcome_warnings(board: Leaderboard) -> Iterator[str]:
    """Yield a warning if the winner beats the main baseline, but not the ones that need no gate either."""
    comparison = board.comparison
    if comparison and _get_verdict_label(comparison.baselines[comparison.main_baseline]) == "worse":
        others = {
            name: row for name, row in comparison.baselines.items() if name not in (SINGLE_BEST, MIXTURE)
        }
        if phrases := [
            BASELINE_PHRASES[n] for n, row in others.items() if _get_verdict_label(row) in ("tie", "better")
        ]:
            yield f"No gate is shown to beat {format_list(phrases)}."


def build_outcome_tables(board: Leaderboard) -> Iterator[Table]:
    """Yield the comparison with the baselines, and each expert's share of the traffic."""
    if (comparison := board.comparison) is None:
        return
    quality, cost, gap = (get_value_format(board, name) for name in (QUALITY, "cost", "gap_closed"))
    winner_name = (
        "each fold's winner" if len(board.folds) > 1 else format_board_row_name(board, board.rows[0])
    )

    def format_cells(name: str, row: Row) -> Cells:
        return {
            "router": name,
            "verdict": _get_verdict_label(row),
            "quality": quality(row.mean(QUALITY)),
            "95% interval": quality.format_range(row.intervals.get(QUALITY)),
            "vs best": quality.format_difference(row.difference),
            "cost": cost(row.mean("cost")),
            "gap closed": "" if comparison.is_constrained else gap(row.mean("gap_closed")),
        }

    point = "" if comparison.budget is None else ", at the budget that validation data selects"
    direction = " Lower is better." if board.data.minimize else ""
    limited = (
        "Baselines that can trade quality for cost have" if comparison.is_constrained else "The mixture has"
    )
    equal_cost = f" {limited} the winner's cost." if MIXTURE in comparison.baselines else ""
    references = [
        format_cells(format_baseline_name(board, n), row) for n, row in comparison.baselines.items()
    ]
    caption = f"On test data{point}.{direction}{equal_cost}"
    yield build_table(
        "Against the baselines", caption, [format_cells(winner_name, comparison.winner)], references
    )
    yield _build_traffic_table(board, comparison)


def _build_traffic_table(board: Leaderboard, comparison: BaselineComparison) -> Table:
    rows = {format_board_row_name(board, row): row for row in board.rows[:MAX_GATE_COLUMNS] if row.finished}
    rows = ({} if comparison.budget is None else {"at the budget": comparison.winner}) | rows
    if comparison.baselines[ORACLE].intervals:
        rows["oracle"] = comparison.baselines[ORACLE]
    shares = {name: compute_traffic(board.estimator, row) for name, row in rows.items()}
    qualities, costs = compute_expert_means(board.estimator, comparison.winner)
    costs = costs if comparison.winner.mean("cost") is not None else None
    quality, cost = get_value_format(board, QUALITY), get_value_format(board, "cost")
    indices = np.lexsort([-share for share in reversed(shares.values())])[:MAX_EXPERT_ROWS]
    cells = [
        {"expert": board.data.shape.names[index], "quality": quality(qualities[index])}
        | {"cost": "" if costs is None else cost(costs[index])}
        | {name: ValueFormat()(share[index]) for name, share in shares.items()}
        for index in indices
    ]
    subset = (
        f" The {len(indices)} busiest of {len(qualities):,} experts." if len(indices) < len(qualities) else ""
    )
    caption = f"Each expert's own mean on test data, and the % of the samples that it receives.{subset}"
    return build_table("Traffic", caption, cells)


def _get_verdict_label(baseline: Row) -> str:
    """Return how `baseline` compares with the winner: `better`, `tie`, `worse`, or nothing."""
    if baseline.difference is None:
        return ""
    if baseline.tied:
        return "tie"
    return "better" if is_improvement(baseline.difference, baseline.get_spec(QUALITY)) else "worse"


def _format_share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"

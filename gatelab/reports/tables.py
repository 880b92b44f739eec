"""The tables of one leaderboard. The metric registry decides their columns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gatelab.analysis.baselines import has_cost_limit
from gatelab.analysis.diagnostics import rank_experts_by_recall
from gatelab.analysis.leaderboard import Leaderboard
from gatelab.analysis.rows import Row, group_by
from gatelab.analysis.selection import is_improvement, sort_by_validation
from gatelab.analysis.verdict import END_TO_END
from gatelab.metrics.registry import METRICS
from gatelab.metrics.spec import MetricSpec
from gatelab.reports.formats import ValueFormat, format_metric_name, format_short_setting
from gatelab.reports.gating import build_gating_tables
from gatelab.reports.names import (
    BASELINE_NAMES,
    format_baseline_name,
    format_board_row_name,
    format_row_name,
    get_value_format,
)
from gatelab.reports.outcomes import build_outcome_tables
from gatelab.reports.table import Cells, Table, build_table

# The title and the caption of each value of `MetricSpec.table`.
METRIC_TABLES = {
    "end_to_end": (
        "End to end",
        "Correct answers in % of test samples. A wrong answer to a misrouted sample is a routing error.",
    ),
    "fine": ("Fine accuracy", "The class that the gate itself predicts, in % of test samples."),
    "rejection": (
        "Rejection and calibration",
        "On test data, with rates in %. Thresholds and confidences are fitted on validation data.",
    ),
    None: ("Other metrics", "On test data, with rates in %."),
}
USES_LABELS = {"all_data": "all data", "labels": "labels", "stored_samples": "stored samples"}
MAX_EXPERT_ROWS = 30
MAX_CATEGORY_ROWS = 30
MAX_GATE_COLUMNS = 12


def build_leaderboard_table(board: Leaderboard, with_routing: bool = True) -> Table:
    """Build the main table. Without `with_routing`, it has nothing that depends on the partition."""
    spec, value_format = board.spec, get_value_format(board)
    side_specs = [
        other
        for other in METRICS.values()
        if other.table == "leaderboard" and other.name != spec.name and (with_routing or not other.selectable)
    ]
    if any(has_cost_limit(record) for row in board.rows for record in row.finished):
        # The gap lies between the single best expert and the oracle, and neither has a cost limit.
        side_specs = [other for other in side_specs if other.name != "gap_closed"]
    rows = [row for row in board.rows if row.is_gate or not row.finished or board.metric in row.intervals]
    has_gaps = not all(row.is_complete for row in rows)
    cells = [
        {
            "gate": format_board_row_name(board, row),
            "verdict": _format_verdict_label(board, row),
            "best of": f"{row.settings_tried} settings" if row.settings_tried > 1 else "",
            "trials" if len(board.folds) > 1 else "seeds": format_seed_count(row) if has_gaps else "",
            "validation": value_format(board.get_validation_score(row)),
            **_format_means(board, row, [spec]),
            "95% interval": value_format.format_range(row.intervals.get(spec.name)),
            "vs best": value_format.format_difference(row.difference),
            **_format_means(board, row, side_specs),
            "allowed": _format_uses(row),
        }
        for row in rows
    ]
    references: list[Cells] = [
        {"gate": format_baseline_name(board, name)} | _format_means(board, row, [spec, *side_specs])
        for name, row in board.baselines.items()
    ]
    if with_routing and not references:
        references += _build_baseline_rows(board, spec)
    if (winner := board.winner) and winner.fold_winners:
        interval = {"95% interval": value_format.format_range(winner.intervals.get(spec.name))}
        references.insert(
            0,
            {"gate": "each fold's winner"}
            | _format_means(board, winner, [spec, *(s for s in side_specs if s.selectable)])
            | interval,
        )
    chance_specs = [each for each in (spec, *side_specs) if with_routing and each.name in board.chance]
    chance = {s.column_heading: get_value_format(board, s.name)(board.chance[s.name]) for s in chance_specs}
    caption = f"{describe_test_metric(spec)}, in order of the validation score, which selects the winner."
    table = build_table("Leaderboard", caption, cells, [*references, {"gate": "chance"} | chance])
    first_cost = next((each.column_heading for each in side_specs if not each.selectable), None)
    return replace(table, has_winner=board.winner is not None, split_before=first_cost)


def build_metric_tables(board: Leaderboard) -> Iterator[Table]:
    """Yield a table for each entry of `METRIC_TABLES`. The first metric of each has its interval."""
    for key, (title, caption) in METRIC_TABLES.items():
        specs = [
            spec
            for spec in METRICS.values()
            if spec.table == key and spec.compute_values and not spec.baseline_of
        ]
        specs = [spec for spec in specs if any(row.get_values(spec.name) for row in board.rows)]
        if not specs or not board.has_gates or (key is None and specs == [METRICS[board.metric]]):
            continue
        value_format = get_value_format(board, specs[0].name)
        cells = [
            {"gate": format_row_name(row)}
            | _format_means(board, row, specs[:1])
            | {"95% interval": value_format.format_range(row.intervals.get(specs[0].name))}
            | _format_means(board, row, specs[1:])
            for row in board.rows
        ]
        table = build_table(title, caption, cells, list(_build_baseline_rows(board, specs[0])))
        yield replace(table, in_terminal=key != "rejection" or board.data.unknown > 0)


def build_breakdown_tables(board: Leaderboard) -> Iterator[Table]:
    """Yield the table of the selection metric by the `by=` column."""
    value_format = get_value_format(board, board.breakdown_metric)
    names = [
        *(format_board_row_name(board, row) for row in board.rows),
        *(BASELINE_NAMES[name] for name in board.baselines),
    ]
    indices = [index for index in range(len(names)) if index < MAX_GATE_COLUMNS or index >= len(board.rows)]
    column = board.data.setting.get("suite.options", {}).get("by")
    heading = column if column and column not in names else "category"
    cells = [
        {heading: category.name or "(empty)", "test samples": f"{category.sample_count:,}"}
        | {names[i]: value_format(each.mean) if (each := category.intervals[i]) else "" for i in indices}
        for category in board.breakdown[:MAX_CATEGORY_ROWS]
    ]
    subset = f", for the {len(cells)} largest categories" if len(cells) < len(board.breakdown) else ""
    metric = describe_test_metric(board.rows[0].get_spec(board.breakdown_metric))
    caption = f"{metric}{subset}. breakdown.csv has the intervals."
    yield build_table(f"By {heading}", caption, cells)


def build_misroute_tables(board: Leaderboard) -> Iterator[Table]:
    """Yield the locations of the winner's most confident misroutes. misroutes.html has the samples."""
    names = board.data.shape.names
    for record in board.winner.finished[:1] if board.winner else ():
        cells = [
            {
                "sample": misroute.location or f"test sample {misroute.row}",
                "owner": names[misroute.owner],
                "chosen expert": names[misroute.chosen],
                "confidence": ValueFormat()(misroute.confidence),
            }
            for misroute in board.study.load_misroutes(record.key)
        ]
        caption = f"The most confident ones of {record.label}, with the confidence in %."
        yield replace(build_table("Misroutes", caption, cells), is_collapsed=True)


def build_top_k_tables(board: Leaderboard) -> Iterator[Table]:
    """Yield the table of accuracy by the number of experts that run."""
    has_answers = any(row.compute_top_k_means(END_TO_END) for row in board.rows)
    spec = METRICS[END_TO_END if has_answers else "routing_accuracy"]
    value_format = get_value_format(board, spec.name)
    cells = [
        {"gate": format_row_name(row)}
        | {f"top {k}": value_format(mean) for k, mean in enumerate(row.compute_top_k_means(spec.name), 1)}
        for row in board.rows
    ]
    caption = f"{describe_test_metric(spec)}, when the k best-scored experts run."
    yield replace(build_table("Experts run", caption, cells), in_terminal=False)


def build_expert_tables(board: Leaderboard) -> Iterator[Table]:
    """Yield each expert's recall and load. Of many experts, they show those with the lowest recall."""
    loads = {format_row_name(row): row.load for row in board.rows[:MAX_GATE_COLUMNS] if row.load}
    if not loads:
        return
    names, owned, percent = board.data.shape.names, next(iter(loads.values())).owned, ValueFormat()
    indices = sorted(rank_experts_by_recall(board.rows)[:MAX_EXPERT_ROWS])
    subset = f" The {len(indices)} of {len(names):,} experts with the lowest recall."
    subset = subset if len(indices) < len(names) else ""
    recall = [
        (names[index], f"{owned[index]:,}", *(percent(load.recall[index]) for load in loads.values()))
        for index in indices
    ]
    caption = f"The % of its own test samples that it received.{subset}"
    yield Table(
        "Recall by expert", caption, ("expert", "test samples", *loads), tuple(recall), is_collapsed=True
    )
    share = [
        (names[index], percent(owned[index] / sum(owned)), *(percent(x.share[index]) for x in loads.values()))
        for index in indices
    ]
    caption = f"The % of all test samples that it received, beside the % that it owns.{subset}"
    yield Table("Load by expert", caption, ("expert", "owns", *loads), tuple(share), is_collapsed=True)


def build_setting_tables(board: Leaderboard) -> Iterator[Table]:
    """Yield a table of all settings for each gate that has several."""
    value_format = get_value_format(board)
    for rows in group_by(board.all_rows, lambda row: row.gate):
        cells = [
            {
                "setting": format_short_setting(row.setting),
                "seeds": format_seed_count(row),
                "validation": value_format(board.get_validation_score(row)),
                "test": value_format(row.mean(board.metric)),
                **_format_means(board, row, [METRICS["fit_seconds"]]),
            }
            for row in sort_by_validation(rows, board.metric)
        ]
        if len(rows) > 1:
            caption = f"All {len(rows)} settings, by {format_metric_name(board.metric)}."
            yield replace(build_table(f"Settings of {rows[0].gate}", caption, cells), is_collapsed=True)


# The tables that follow the leaderboard. An objective with a table of its own adds a function here.
TABLE_BUILDERS: list[Callable[[Leaderboard], Iterable[Table]]] = [
    build_outcome_tables,
    build_breakdown_tables,
    build_gating_tables,
    build_metric_tables,
    build_top_k_tables,
    build_expert_tables,
    build_setting_tables,
    build_misroute_tables,
]


def build_detail_tables(board: Leaderboard) -> list[Table]:
    """Build the tables of `TABLE_BUILDERS` that have rows."""
    return [table for build_tables in TABLE_BUILDERS for table in build_tables(board) if table.rows]


def describe_test_metric(spec: MetricSpec) -> str:
    """Return the start of a caption, such as "Balanced accuracy in % on test data"."""
    unit = " in %" if spec.unit == "percent" else ""
    direction = " (lower is better)" if spec.sign < 0 else ""
    return f"{spec.label[0].upper()}{spec.label[1:]}{unit}{direction} on test data"


def format_seed_count(row: Row) -> str:
    """Format the finished and the expected number of trials of `row`."""
    return f"{len(row.finished)}/{row.expected_count}"


def _format_means(board: Leaderboard, row: Row, specs: Iterable[MetricSpec]) -> dict[str, str]:
    return {spec.column_heading: get_value_format(board, spec.name)(row.mean(spec.name)) for spec in specs}


def _build_baseline_rows(board: Leaderboard, spec: MetricSpec) -> Iterator[Cells]:
    for baseline in METRICS.values():
        if baseline.baseline_of == spec.name:
            value = get_value_format(board, spec.name)(board.compute_baseline(baseline.name))
            yield {"gate": baseline.column_heading, spec.column_heading: value}


def _format_verdict_label(board: Leaderboard, row: Row) -> str:
    if board.is_winner(row):
        return "selected" if board.better_rows else "best, tie" if board.ties else "winner"
    if row.difference is None:
        return "" if row.finished else "failed"
    return "tie" if row.tied else "better" if is_improvement(row.difference, board.spec) else "worse"


def _format_uses(row: Row) -> str:
    uses = row.finished[0].uses if row.finished else {}
    labels = [label for name, label in USES_LABELS.items() if uses.get(name)]
    return ", ".join(labels if uses.get("all_data", True) else ["own data", *labels])

"""Each row's test score with its interval."""

from itertools import cycle

from gatelab.analysis.baselines import ORACLE
from gatelab.analysis.leaderboard import Leaderboard
from gatelab.metrics.registry import METRICS
from gatelab.reports.figures.canvas import Canvas, format_metric_axis
from gatelab.reports.names import BASELINE_NAMES, format_board_row_name


def draw_leaderboard(canvas: Canvas, board: Leaderboard) -> None:
    """Draw one interval per row, with the winner at the top, and a line per baseline."""
    rows = [row for row in board.rows if board.metric in row.intervals]
    if not rows:
        return
    names = [format_board_row_name(board, row) for row in rows]
    axes = canvas.create_list_panel(names)
    for index, (name, row) in enumerate(zip(names, rows, strict=True)):
        interval = row.intervals[board.metric]
        is_filled = row.difference is None or row.tied or any(row is other for other in board.better_rows)
        canvas.plot_interval(axes, name, index, (interval.low, interval.mean, interval.high), is_filled)
    baselines = {
        BASELINE_NAMES[n]: row.mean(board.metric) for n, row in board.baselines.items() if n != ORACLE
    }
    if not board.baselines and not board.is_pooled:
        specs = (spec for spec in METRICS.values() if spec.baseline_of == board.metric)
        baselines = {spec.column_heading: board.compute_baseline(spec.name) for spec in specs}
    for (label, value), linestyle in zip(baselines.items(), cycle(["-", "--", "-.", ":"])):
        if value is not None:
            canvas.legend_handles[label] = axes.axvline(
                value, color="0.35", linestyle=linestyle, linewidth=0.8
            )
    format_metric_axis(axes.xaxis, board.metric)
    if board.spec.sign < 0:
        axes.set_xlabel(f"{axes.get_xlabel()} (lower is better)")
    canvas.add_legend()

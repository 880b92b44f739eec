"""From a verdict to the run that holds a study's results, and to the outline of its Report."""

import io
import json
import re
import socket
from collections.abc import Iterator
from dataclasses import astuple

from gatelab.analysis.leaderboard import Leaderboard
from gatelab.analysis.rows import group_by
from gatelab.analysis.verdict import Verdict
from gatelab.metrics.registry import METRICS
from gatelab.reports.figures.canvas import COLUMN_LAYOUT
from gatelab.reports.figures.registry import FIGURE_KINDS
from gatelab.reports.growth import read_growth
from gatelab.reports.markdown import render_markdown
from gatelab.reports.names import format_board_row_name
from gatelab.reports.spreadsheet import build_trial_table
from gatelab.reports.summary import build_sections
from gatelab.reports.wandb.messages import (
    CURVE_PREFIX,
    ReportSection,
    RunContent,
    SaveReport,
    SettingsPanel,
    Table,
)
from gatelab.studies.logger_config import flatten_config
from gatelab.studies.records import format_setting
from gatelab.studies.study import Study
from gatelab.utils.digests import compute_digest

FIGURE_DPI = 200
LEADERBOARD_COLUMNS = [
    "gate",
    "validation",
    "test",
    "test_low",
    "test_high",
    "difference",
    "difference_low",
    "difference_high",
    "verdict",
]


def build_study_run(study: Study, verdict: Verdict) -> RunContent:
    """Return a run with results.csv, and with each leaderboard's table and summary figures.

    Its id changes with the study's trials, so each state of a study is uploaded once.
    """
    trials = json.loads(
        build_trial_table(study, verdict.records).to_json(orient="split", double_precision=15)
    )
    tables = {"results": Table(trials["columns"], trials["data"])}
    images: dict[str, bytes] = {}
    for key, board in _list_leaderboards(verdict):
        tables[key] = _build_leaderboard_table(board)
        images |= {f"figures/{key}/{kind}": png for kind, png in _render_figures(board)}
    state = (verdict.metric, [(record.key, record.status) for record in verdict.records])
    name = _get_study_name(study)
    return RunContent(
        id=f"study-{compute_digest(_get_study_id(study), state)}",
        name=f"{name} ({len(verdict.records)} trials)",
        group=f"study {name}",
        config={"study": name, "metric": verdict.metric},
        job_type="study",
        tables=tables,
        images=images,
    )


def build_report(study: Study, verdict: Verdict, study_run: RunContent) -> SaveReport:
    """Return the outline of the Report, whose panels refer to the trials' runs and to `study_run`."""
    return SaveReport(
        title=f"Gates compared in {_get_study_name(study)}",
        description=f"gatelab study {_get_study_id(study)}",
        verdict=render_markdown(build_sections(verdict, read_growth(study))),
        study_run_id=study_run.id,
        sections=[_build_section(key, board, study_run) for key, board in _list_leaderboards(verdict)],
    )


def _get_study_name(study: Study) -> str:
    return re.sub(r"[^\w.+ -]", "_", study.directory.resolve().name)[:100]  # it is part of the Report's URL


def _get_study_id(study: Study) -> str:
    return compute_digest(socket.gethostname(), str(study.directory.resolve()))


def _list_leaderboards(verdict: Verdict) -> list[tuple[str, Leaderboard]]:
    pooled = [board for board in verdict.overall if board.is_pooled]
    boards = [board for board in (*pooled, *verdict.leaderboards, *verdict.end_to_end) if board.winner]
    return [
        (f"leaderboard_{index + 1}" if index else "leaderboard", board) for index, board in enumerate(boards)
    ]


def _build_leaderboard_table(board: Leaderboard) -> Table:
    rows = []
    for index, row in enumerate(board.rows):
        shown = board.winner if index == 0 and board.winner else row  # with folds, their test scores differ
        intervals = (shown.intervals.get(board.metric), row.difference)
        bounds = [value for each in intervals for value in (astuple(each) if each else [None] * 3)]
        outcome = "winner" if index == 0 else "tie" if row.tied else None
        if outcome is None and row.difference:
            outcome = "better" if any(row is better for better in board.better_rows) else "worse"
        rows.append([format_board_row_name(board, row), row.mean(f"val_{board.metric}"), *bounds, outcome])
    return Table(LEADERBOARD_COLUMNS, rows)


def _render_figures(board: Leaderboard) -> Iterator[tuple[str, bytes]]:
    """Draw every registered summary figure that applies. W&B's own panels cannot show intervals."""
    labels = [format_board_row_name(board, row) for row in board.rows]
    for name, kind in FIGURE_KINDS.items():
        if kind.is_summary and (figure := kind.create_figure(board, COLUMN_LAYOUT, labels)):
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=FIGURE_DPI)
            yield name, buffer.getvalue()


def _build_section(key: str, board: Leaderboard, study_run: RunContent) -> ReportSection:
    records = [record for row in board.rows for record in row.finished]
    measured = [spec for name, spec in METRICS.items() if any(name in record.metrics for record in records)]
    curves = {CURVE_PREFIX + name for record in records for name, values in record.curves.items() if values}
    data, run_ids = board.data, [record.key for record in records]
    title = f"{data.suite}, encoder {data.encoder}, partition {data.partition}"
    title += f", {format_setting(data.setting)}" if data.setting else ""
    return ReportSection(
        title=f"{data.suite}, overall" if board.is_pooled else title,
        metric=board.metric,
        is_minimized=board.spec.sign < 0,
        table_key=key,
        figure_keys=[name for name in study_run.images if name.startswith(f"figures/{key}/")],
        run_ids=run_ids,
        bar_metrics=[spec.name for spec in measured if spec.selectable],
        cost_metrics=[
            spec.name for spec in measured if spec.table == "leaderboard" and not spec.compute_values
        ],
        curves=sorted(curves),
        settings_panels=_build_settings_panels(board)
        or [SettingsPanel("Gates and seeds", run_ids, ["gate", "seed"])],
    )


def _build_settings_panels(board: Leaderboard) -> list[SettingsPanel]:
    panels = []
    all_records = [record for row in board.all_rows for record in row.finished]
    for records in group_by(all_records, lambda record: record.gate):
        first, *others = (flatten_config(record.config) for record in records)
        if keys := [
            key for key, value in first.items() if any(each.get(key, value) != value for each in others)
        ]:
            panels.append(
                SettingsPanel(f"Settings of {records[0].gate}", [each.key for each in records], keys)
            )
    return panels

"""The sections of a report, in order. The terminal, Markdown, LaTeX and HTML modules only lay them out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gatelab.analysis.leaderboard import Leaderboard
from gatelab.analysis.rows import get_data_key, group_by
from gatelab.analysis.verdict import Verdict
from gatelab.reports import gating, messages, outcomes, tables
from gatelab.reports.formats import format_count, format_list
from gatelab.reports.growth import Growth, build_growth_tables
from gatelab.reports.names import format_board_title
from gatelab.reports.overview import build_gate_by_suite_tables, build_rank_tables
from gatelab.reports.table import Table

ENCODER_COST_NOTE = "A gate's fit time, latency and size exclude its encoder."
GATE_COST_NOTE = "A gate's fit time, latency and size exclude its experts' models."


@dataclass(frozen=True)
class Section:
    """One part of a report.

    Attributes:
        title: What the section is about.
        subtitle: Sizes, such as the number of seeds.
        headline: The result in one sentence.
        evidence: The scores behind the headline.
        warnings: What may make the result wrong or unusable.
        tables: The main table, then the detail tables.
        specialties: Each expert's classes, if a partition assigned them.
        notes: Other facts that a reader needs.
        subject: What the section's figures draw. See `FigureKind.subject_type`.
    """

    title: str
    subtitle: str = ""
    headline: str = ""
    evidence: str = ""
    warnings: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    specialties: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    subject: Leaderboard | Verdict | list[Growth] | None = None

    @property
    def expanded_tables(self) -> list[Table]:
        """The tables that every output format shows."""
        return [table for table in self.tables if not table.is_collapsed]


def build_sections(verdict: Verdict, growth: Sequence[Sequence[Growth]] = ()) -> list[Section]:
    """Build the sections of `verdict` and of the `growth` curves. The broadest section is first."""
    # The winning encoders come first, since only the first sections of the page have all figures.
    winning_data = {board.data.fingerprint for board in verdict.overall}
    boards = sorted(verdict.leaderboards, key=lambda board: board.data.fingerprint not in winning_data)
    suites = [_build_encoder_section(board, verdict) for board in verdict.overall if board.is_pooled]
    suites += [_build_suite_section(board, verdict) for board in boards]
    end_to_end = [_build_end_to_end_section(board, verdict) for board in verdict.end_to_end]
    if len(verdict.overall) < 2:
        sections = [*suites, *end_to_end]
    elif end_to_end and len({get_data_key(board.data, "partition") for board in verdict.leaderboards}) == 1:
        sections = [*end_to_end, *suites]
    else:
        sections = [_build_overview_section(verdict), *end_to_end, *suites]
    sections += map(build_growth_section, growth)
    sections = sections or [Section("Nothing to report", headline="No trial has run yet.")]
    if verdict.pending_count:
        trials = format_count(verdict.pending_count, "trial")
        warning = f"Not run yet: {trials}. The same command resumes the study."
        sections[0] = replace(sections[0], warnings=(warning, *sections[0].warnings))
    return sections


def build_growth_section(curves: Sequence[Growth]) -> Section:
    """Build the section of growth curves that share their suite, encoder and partition."""
    title = f"{curves[0].data_label}, as experts are added"
    return Section(title, "means over seeds", tables=tuple(build_growth_tables(curves)), subject=list(curves))


def _build_overview_section(verdict: Verdict) -> Section:
    boards = verdict.overall
    wins = group_by((board.winner for board in boards if board.winner), lambda row: row.gate)
    if not wins:
        headline = messages.format_headline(boards[0])
    elif len(wins[0]) == len(boards):
        headline = f"{wins[0][0].gate} is first on each of the {len(boards)} leaderboards."
    else:
        win_counts = [f"{rows[0].gate} {len(rows)}" for rows in sorted(wins, key=len, reverse=True)]
        headline = f"First places on {len(boards)} leaderboards: {format_list(win_counts)}."
    tie_count = sum(bool(board.ties) for board in boards)
    reversal_count = sum(bool(board.better_rows) for board in boards)
    evidence = (
        f"On {tie_count} of them, the first row ties with another." if tie_count else "",
        f"On {reversal_count}, another row is better on test data." if reversal_count else "",
    )
    failure_count = sum(record.status == "failed" for record in verdict.records)
    return Section(
        title="All suites",
        subtitle=format_count(len(verdict.records), "trial"),
        headline=headline,
        evidence=" ".join(filter(None, evidence)),
        warnings=(f"{format_count(failure_count, 'trial')} failed.",) if failure_count else (),
        tables=(*build_gate_by_suite_tables(verdict), *build_rank_tables(verdict)),
        subject=verdict,
    )


def _format_subtitle(board: Leaderboard) -> str:
    seeds, folds = {record.seed for row in board.all_rows for record in row.records}, board.folds
    parts = (
        format_count(board.data.shape.experts, "expert") if board.has_gates else "",
        format_count(sum(sum(data.counts["test"]) for data in folds), "test sample"),
        format_count(len(folds), "fold") if len(folds) > 1 else "",
        format_count(len(seeds), "seed"),
    )
    return ", ".join(filter(None, parts))


def _build_encoder_section(board: Leaderboard, verdict: Verdict) -> Section:
    return Section(
        title=f"{format_board_title(board, verdict, without='encoder')}, all encoders",
        subtitle=_format_subtitle(board),
        headline=_format_headline(board),
        evidence=_format_evidence(board),
        warnings=(*messages.list_selection_warnings(board), *outcomes.list_outcome_warnings(board)),
        tables=(tables.build_leaderboard_table(board), *outcomes.build_outcome_tables(board)),
        notes=(ENCODER_COST_NOTE,),
        subject=board,
    )


def _build_suite_section(board: Leaderboard, verdict: Verdict) -> Section:
    return Section(
        title=format_board_title(board, verdict),
        subtitle=_format_subtitle(board),
        headline=_format_headline(board),
        evidence=_format_evidence(board),
        warnings=(
            *messages.list_warnings(board),
            *gating.list_collapse_warnings(board.rows),
            *outcomes.list_outcome_warnings(board),
        ),
        tables=(tables.build_leaderboard_table(board), *tables.build_detail_tables(board)),
        specialties=tuple(messages.list_specialties(board)),
        notes=tuple(messages.list_notes(board, verdict.metric)),
        subject=board,
    )


def _build_end_to_end_section(board: Leaderboard, verdict: Verdict) -> Section:
    return Section(
        title=f"{format_board_title(board, verdict, without='partition')}, end to end",
        subtitle="partitions and models compare on final accuracy and cost",
        headline=_format_headline(board),
        evidence=_format_evidence(board),
        warnings=tuple(messages.list_selection_warnings(board)),
        tables=(tables.build_leaderboard_table(board, with_routing=False),),
        notes=(GATE_COST_NOTE,) if board.has_gates else (),
        subject=board,
    )


def _format_headline(board: Leaderboard) -> str:
    if board.comparison:
        return outcomes.format_outcome_headline(board, board.comparison)
    return messages.format_headline(board)


def _format_evidence(board: Leaderboard) -> str:
    if board.comparison:
        ranking = [messages.format_headline(board)] if board.ties or board.better_rows else []
        comparison = outcomes.format_outcome_evidence(board.comparison)
        return " ".join([comparison, *ranking, messages.format_evidence(board)])
    return " ".join([messages.format_evidence(board), *gating.list_control_sentences(board)])

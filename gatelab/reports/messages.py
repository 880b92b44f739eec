"""The sentences of a leaderboard: its headline, the evidence for it, warnings and notes."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator

from gatelab.analysis.diagnostics import find_starved_experts, has_different_expert_models
from gatelab.analysis.leaderboard import Leaderboard
from gatelab.analysis.rows import Row, group_by
from gatelab.reports.formats import (
    UNDERIVED_PARTITIONS,
    format_count,
    format_list,
    format_metric_name,
    format_short_setting,
)
from gatelab.reports.names import format_board_row_name, format_row_name, get_value_format

MAX_ERROR_LENGTH = 300


def format_headline(board: Leaderboard) -> str:
    """Return one sentence that says which row won."""
    if board.winner is None:
        finished = any(row.finished for row in board.rows)
        return f"No winner: {'no row has a score on validation data' if finished else 'every trial failed'}."
    winner = format_board_row_name(board, board.winner)
    if better := _list_better_names(board):
        verb = "are" if len(better) > 1 else "is"
        return f"{winner} is first on validation data, but {format_list(better)} {verb} better on test data."
    if board.ties:
        return (
            f"A tie between {format_list([winner, *(format_board_row_name(board, r) for r in board.ties)])}."
        )
    if board.skipped_rows:
        return f"{winner} wins among the rows that finished every seed."
    has_other_rows = sum(board.get_validation_score(row) is not None for row in board.rows) > 1
    return (
        f"{winner} wins."
        if has_other_rows or board.winner.settings_tried > 1
        else f"{winner} is the only row with a score."
    )


def format_evidence(board: Leaderboard) -> str:
    """Return the scores behind the headline."""
    if (winner := board.winner) is None:
        return ""
    value_format, test = get_value_format(board), winner.intervals[board.metric]
    verb = "is selected" if board.skipped_rows else "is first"
    test_score = (
        f"{value_format(test.mean)}{value_format.suffix} (95% interval {value_format.format_range(test)})"
    )
    sentences = [
        f"{format_board_row_name(board, winner)} {verb} on validation data, with "
        f"{value_format(board.get_validation_score(winner))}{value_format.suffix} "
        f"{format_metric_name(board.metric)}."
    ]
    if winner.fold_winners:
        selections = Counter(format_board_row_name(board, row) for row in winner.fold_winners)
        counts = format_list(f"{name} in {format_count(n, 'fold')}" for name, n in selections.most_common())
        sentences.append(
            f"Each fold's own validation data selects {counts}, for a test score of {test_score}."
        )
    else:
        sentences.append(f"On test data it scores {test_score}.")
    if board.ties:
        sentences.append("No tied row differs significantly from the winner.")
    tied = [row for row in (winner, *board.ties) if row.mean("fit_seconds") and row.mean("latency_ms")]
    if len(tied) > 1:
        by_fit, by_latency = (
            format_board_row_name(board, min(tied, key=lambda row: row.mean(cost) or 0))
            for cost in ("fit_seconds", "latency_ms")
        )
        subject = "" if by_fit == by_latency else f"{by_latency} "
        sentences.append(f"Of the tied rows, {by_fit} fits fastest and {subject}has the lowest latency.")
    return " ".join(sentences)


def list_warnings(board: Leaderboard) -> Iterator[str]:
    """Yield what may make the result of `board` wrong or unusable."""
    yield from _list_failures(board)
    yield from list_selection_warnings(board)
    if has_different_expert_models(board.rows):
        yield (
            "These rows were evaluated with different experts' models, so their end-to-end accuracies do "
            "not compare. Run compare again with all the gates: their fits are reused."
        )
    for row in board.rows:
        if row.load and (indices := row.load.collapsed_onto):
            experts = format_list(dict.fromkeys(row.data.shape.names[index] for index in indices))
            seeds = f"{len(indices)} of {format_count(len({record.seed for record in row.finished}), 'seed')}"
            load = f"its load, over all seeds, is {max(row.load.share[index] for index in indices):.0%}"
            yield f"{format_row_name(row)} collapsed onto {experts} on {seeds}: {load}."
        yield from _list_starvation_warnings(row)


def list_selection_warnings(board: Leaderboard) -> Iterator[str]:
    """Yield the warnings on how the winner was selected."""
    noun = "trials" if len(board.folds) > 1 else "seeds"
    for row in board.skipped_rows:
        yield (
            f"{format_board_row_name(board, row)} is ahead on validation data, but on only "
            f"{len(row.finished)} of {row.expected_count} {noun}, so it is not selected."
        )
    if _list_better_names(board):
        remedy = "Add seeds or data" if len(board.folds) > 1 else "Run again with folds=5"
        yield f"Validation data selected a worse row, and test data must not select. {remedy} to decide."
    if board.is_at_chance:
        yield "The winner does no better than chance."


def list_notes(board: Leaderboard, requested_metric: str | None) -> Iterator[str]:
    """Yield the facts that a reader needs to interpret `board`."""
    metric = format_metric_name(board.metric)
    if board.has_gates and requested_metric and board.metric != requested_metric:
        yield f"No row has {format_metric_name(requested_metric)}, so {metric} selects the winner."
    if unscored := [row for row in board.rows if row.is_gate and board.get_validation_score(row) is None]:
        yield f"These rows have no {metric}, and cannot win: {format_list(map(format_row_name, unscored))}."
    if board.winner and any(len({record.seed for record in row.finished}) == 1 for row in board.rows):
        yield "An interval from one seed covers the sampling of test data, but not the variance of training."
    if imprecise := format_list(map(format_row_name, board.imprecise_ties)):
        yield f"In spite of a large gap, the interval is too wide to rule out {imprecise}. Run more seeds."
    if common_setting := {key: row.setting[key] for row in board.rows for key in row.common_keys}:
        yield f"Set for every row that takes it: {format_short_setting(common_setting)}."
    for row in board.rows:
        if row.settings_tried > 1 and row.finished:
            yield f"{row.gate}'s best setting on validation data: {format_short_setting(row.setting)}."
        notes = dict.fromkeys(note for record in row.finished for note in record.notes)
        # Seeds and folds repeat a note with other numbers.
        for first, *variants in group_by(notes, lambda note: re.sub(r"\d+", "", note)):
            suffix = " (the numbers vary between trials)" if variants else ""
            yield f"{format_row_name(row)}: {first.removesuffix('.')}{suffix}."
        starvation = find_starved_experts(row)
        if starvation.has_offsets and (restored := starvation.restored_by_offsets):
            yield f"{format_row_name(row)}: without its offsets it would starve {format_list(restored)}."
    yield from board.data.notes
    origins = board.data.origins
    by_origin = group_by(filter(origins.get, origins), origins.get)
    if sources := [f"{origins[names[0]]} ({format_list(names)})" for names in by_origin]:
        yield f"Data sources: {format_list(sources)}."


def list_specialties(board: Leaderboard) -> list[str]:
    """List each expert's classes, if a partition assigned them."""
    shape = board.data.shape
    if board.data.partition in UNDERIVED_PARTITIONS:
        return []
    prefixes = {"".join(name.partition("/")[:2]) if "/" in name else "" for name in shape.class_names}
    common_prefix = prefixes.pop() if len(prefixes) == 1 else ""
    return [
        f"{name}: {', '.join(shape.class_names[index].removeprefix(common_prefix) for index in classes)}"
        for name, classes in zip(shape.names, shape.classes, strict=True)
    ]


def _list_better_names(board: Leaderboard) -> list[str]:
    rows = [row for row in board.better_rows if not any(row is other for other in board.skipped_rows)]
    return [format_board_row_name(board, row) for row in rows]


def _list_failures(board: Leaderboard) -> Iterator[str]:
    for rows in group_by((row for row in board.all_rows if row.failed), lambda row: row.gate):
        first_line = (rows[0].failed[0].error or "").strip().partition("\n")[0]
        error = textwrap.shorten(first_line, MAX_ERROR_LENGTH, placeholder="...")
        if len(rows) == 1:
            seeds = list(dict.fromkeys(record.seed for record in rows[0].failed))
            noun = "seeds" if len(seeds) > 1 else "seed"
            yield f"{format_row_name(rows[0])} failed on {noun} {format_list(seeds)}: {error}"
        else:
            trials = format_count(sum(len(row.failed) for row in rows), "trial")
            yield f"{rows[0].gate} failed in {trials}, at {len(rows)} settings. The first error: {error}"


def _list_starvation_warnings(row: Row) -> Iterator[str]:
    starvation = find_starved_experts(row)
    remaining = format_list(starvation.with_offsets)
    if starvation.has_offsets and remaining:
        yield f"{format_row_name(row)} starves {remaining} in spite of its offsets."
    elif not starvation.has_offsets and (starved := format_list(starvation.without_offsets)):
        effect = f"would still starve {remaining}" if remaining else "fixes this"
        yield f"{format_row_name(row)} starves {starved} of samples. balance=true {effect}."

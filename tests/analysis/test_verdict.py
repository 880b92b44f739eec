import numpy as np
import pandas as pd
import pytest

import gatelab
from gatelab.analysis.verdict import compute_verdict
from gatelab.reports.summary import build_sections


def test_groups_widen_the_interval(builder):
    builder.add_suite("independent").add_gate("a", 0.75)
    builder.add_suite("grouped", truth={"group": np.arange(600) // 50}).add_gate("a", 0.75)
    independent, grouped = (
        board.winner.intervals["balanced_accuracy"] for board in compute_verdict(builder.build()).leaderboards
    )
    assert grouped.mean == pytest.approx(independent.mean)
    # Each group is wholly correct or wholly wrong, so 12 observations replace 600.
    assert 5 < (grouped.high - grouped.low) / (independent.high - independent.low) < 9


def test_more_rows_widen_every_difference_by_bonferronis_factor(builder):
    for suite, other_count in (("two", 1), ("eleven", 10)):
        builder.add_suite(suite).add_gate("best", 0.9, seeds=[0])
        for index in range(other_count):
            builder.add_gate(f"other_{index}", 0.885, seeds=[0])
    few, many = (board.rows[1] for board in compute_verdict(builder.build()).leaderboards)
    ratio = (many.difference.high - many.difference.mean) / (few.difference.high - few.difference.mean)
    assert ratio == pytest.approx(2.807 / 1.960, rel=1e-3)
    assert (few.tied, many.tied) == (False, True)


def test_with_folds_the_winners_score_comes_from_each_folds_own_selection(builder):
    builder.add_suite(fold=0).add_gate("a", 0.95, test=0.9).add_gate("b", 0.8, test=0.7)
    builder.add_suite(fold=1).add_gate("a", 0.8, test=0.8).add_gate("b", 0.85, test=0.6)
    results = gatelab.report(builder.build())
    (board,), winner = results.verdict.leaderboards, results.verdict.winner
    assert [(row.gate, len(row.records)) for row in board.rows] == [("a", 6), ("b", 6)]
    assert [row.gate for row in winner.fold_winners] == ["a", "b"]
    assert board.rows[0].intervals["balanced_accuracy"].mean == pytest.approx(0.85)
    assert winner.mean("balanced_accuracy") == pytest.approx((0.9 + 0.6) / 2)
    assert board.rows[1].difference.mean == pytest.approx(-0.2)
    assert results.table["fold"].tolist() == [0] * 6 + [1] * 6
    (section,) = build_sections(results.verdict)
    assert section.subtitle == "3 experts, 1,200 test samples, 2 folds, 3 seeds"
    assert "selects a in 1 fold and b in 1 fold, for a test score of 75.0%" in section.evidence


def test_a_row_that_lacks_a_fold_is_compared_on_the_others_and_does_not_win(builder):
    builder.add_suite(fold=0).add_gate("full", 0.8, seeds=[0]).add_gate("partial", 0.9, seeds=[0])
    builder.add_suite(fold=1).add_gate("full", 0.5, seeds=[0]).add_failure("partial", seeds=[0])
    (board,) = compute_verdict(builder.build()).leaderboards
    assert board.winner.gate == "full"
    assert board.rows[1].difference.mean == pytest.approx(0.1)


def test_several_encoders_have_one_winner_and_agree_on_ties(builder):
    builder.add_suite(encoder="pixels").add_gate("a", 0.8, test=0.99).add_gate("b", 0.7)
    builder.add_suite(encoder="resnet").add_gate("a", 0.85).add_gate("b", 0.9)
    verdict = compute_verdict(builder.build())
    assert (verdict.winner.gate, verdict.winner.data.encoder) == ("b", "resnet")
    assert verdict.overall[0].rows[1].difference == verdict.leaderboards[1].rows[1].difference
    sections = build_sections(verdict)
    assert [section.title for section in sections] == [
        "suite, all encoders",
        "suite, resnet",
        "suite, pixels",
    ]
    assert (
        sections[0].headline
        == "b (resnet) is first on validation data, but a (pixels) is better on test data."
    )


def test_several_suites_have_no_overall_winner(builder):
    builder.add_suite("one").add_gate("a", 0.9).add_suite("two").add_gate("a", 0.9)
    assert compute_verdict(builder.build()).winner is None


def test_the_breakdown_equals_a_group_by_and_pools_rare_categories(builder):
    rng = np.random.default_rng(0)
    categories = np.concatenate([rng.choice(["day", "night"], 597, p=[0.7, 0.3]), ["ann", "bob", "bob"]])
    for fold in (0, 1):
        builder.add_suite(fold=fold, truth={"by": categories})
        builder.add_gate("a", chosen := np.where(categories == "day", builder.owner, np.arange(600) % 3))
    directory = gatelab.report(builder.build()).study.directory
    samples = pd.DataFrame({"by": categories, "owner": builder.owner, "correct": chosen == builder.owner})
    expected = samples.groupby(["by", "owner"])["correct"].mean().groupby("by").mean()
    table = pd.read_csv(directory / "breakdown.csv", index_col="category")
    assert table["test_samples"].to_dict() == {
        name: 2 * np.isin(categories, members).sum()
        for name, members in (("day", ["day"]), ("night", ["night"]), ("(other)", ["ann", "bob"]))
    }
    assert table["mean"][:2].tolist() == pytest.approx(expected[["day", "night"]].tolist())
    assert table["low"]["night"] < table["mean"]["night"] < table["high"]["night"]
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert ">night<" in page and "bob" not in page

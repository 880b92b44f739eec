import pickle

import numpy as np
import pandas as pd
import pytest

import gatelab
from gatelab.analysis.verdict import compute_verdict
from gatelab.metrics.frontier import choose_experts, list_cost_weights
from gatelab.reports.summary import build_sections
from gatelab.studies import search
from tests.analysis.outcome_simulation import simulate_false_claims
from tests.reports.outcome_builder import OutcomeStudyBuilder

IS_EASY = np.arange(400) % 5 < 3
# The small model is correct on the easy 60% of the samples, and the large one always.
QUALITY = np.column_stack([IS_EASY, np.ones(400)])
PREDICTED = np.column_stack([np.where(IS_EASY, 0.9, 0.1), np.full(400, 0.95)])
TWO_MODELS = {"qualities": [QUALITY] * 2, "means": [0.6, 1.0], "names": ("small", "large")}


@pytest.fixture
def builder(tmp_path):
    return OutcomeStudyBuilder(tmp_path / "study")


@pytest.fixture
def page_figures(monkeypatch):
    """These tests draw single figures, and not the page's."""
    monkeypatch.setattr("gatelab.reports.page._render_figures", lambda *_: [])


def get_section(builder):
    return build_sections(compute_verdict(builder.build()))[0]


def get_cells(section, title):
    (table,) = (table for table in section.tables if table.title == title)
    return {row[0]: dict(zip(table.headings, row, strict=True)) for row in table.rows}


def test_the_headline_gives_quality_cost_and_budget_at_the_validated_point(builder):
    section = get_section(
        builder.add_outcomes(**TWO_MODELS, costs=[1.0, 10.0]).add_router("a", [PREDICTED] * 2)
    )
    assert section.subject.metric == "aiq"
    assert section.headline == "a reaches 100% of large's quality at 46% of its cost."
    assert "--budget 4.9" in section.evidence  # 4.6 and one standard error, rounded up
    cells = get_cells(section, "Against the baselines")
    # At a cost of 4.6, a mixture sends 40% of the samples to the large model: 0.4 + 0.6 × 0.6.
    assert [cells["fixed mixture"][key] for key in ("verdict", "quality", "cost")] == [
        "worse",
        "0.760",
        "4.6",
    ]
    assert [cells["single best (large)"][key] for key in ("verdict", "cost")] == ["tie", "10"]
    assert get_cells(section, "Traffic")["small"]["at the budget"] == "60.0"
    assert get_cells(section, "Leaderboard")["fixed mixture"]["AIQ"] == "0.800"


def test_test_data_does_not_move_the_budget_and_can_refute_the_gate(builder):
    builder.add_outcomes(**TWO_MODELS, costs=[1.0, 10.0]).add_router(
        "a", [PREDICTED, np.roll(PREDICTED, 2, 0)]
    )
    section = get_section(builder)
    assert section.subject.comparison.budget == 4.9
    assert section.headline == "No gate is shown to beat a fixed mixture of experts at equal cost."


def test_two_experts_without_costs_are_compared_by_the_strong_ones_share(tmp_path):
    builder = (
        OutcomeStudyBuilder(tmp_path, "apgr").add_outcomes(**TWO_MODELS).add_router("a", [PREDICTED] * 2)
    )
    section = get_section(builder)
    assert section.headline == "a reaches 100% of large's quality with 40% of the samples sent to it."
    assert get_cells(section, "Leaderboard")["fixed mixture"]["APGR"] == "0.500"


def test_a_gate_that_only_matches_the_single_best_expert_is_said_to(builder):
    section = get_section(builder.add_outcomes(**TWO_MODELS).add_router("a", [PREDICTED] * 2))
    assert section.subject.metric == "quality"
    assert section.headline == "No gate is shown to beat the single best expert, large."


@pytest.mark.parametrize(("budgets", "metric"), [((3.0, 3.0), "quality"), ((3.0, 8.0), "aiq")])
def test_quality_selects_only_under_a_common_budget(builder, budgets, metric):
    builder.add_outcomes(**TWO_MODELS, costs=[1.0, 10.0])
    for name, budget in zip("ab", budgets, strict=True):
        builder.add_router(name, [PREDICTED] * 2, {"budget": budget})
    board = get_section(builder).subject
    assert (board.metric, board.comparison.budget) == (metric, None)


def test_a_minimized_quality_reverses_selection_and_every_comparison(builder):
    runtimes = np.where(np.arange(300)[:, None] % 3 == np.arange(3), 1.0, [10, 20, 30])
    builder.add_outcomes([runtimes] * 2, runtimes.mean(0), minimize=True)
    section = get_section(builder.add_router("slow", [-runtimes] * 2).add_router("fast", [runtimes] * 2))
    assert (
        section.headline
        == "fast beats the single best expert, expert_0, and closes 100% of its gap to the oracle."
    )
    assert get_cells(section, "Leaderboard")["slow"]["verdict"] == "worse"
    assert "lower is better" in section.tables[0].caption


def test_gap_closed_is_one_ratio_over_all_folds(builder):
    for fold, (sample_count, gain, is_exact) in enumerate([(100, 1.0, True), (300, 3.0, False)]):
        quality = np.column_stack([np.zeros(sample_count), np.resize([gain, -10], sample_count)])
        builder.add_outcomes([quality] * 2, [0, -4], fold=fold)
        builder.add_router("a", [quality if is_exact else np.zeros_like(quality)] * 2)
    results = gatelab.report(builder.build())
    assert results.table["gap_closed"].tolist() == [1, 0]
    assert results.verdict.winner.mean("gap_closed") == pytest.approx(50 / (50 + 450))
    assert pickle.loads(pickle.dumps(results.verdict)).winner.label == "a"


def test_a_lookup_that_the_winner_does_not_beat_is_a_warning_and_a_breakdown_column(builder):
    truth = {"by": np.where(IS_EASY, "easy", "hard"), "baseline_lookup": PREDICTED}
    builder.add_outcomes(**TWO_MODELS, costs=[1.0, 10.0], truth=truth).add_router("a", [PREDICTED] * 2)
    results = gatelab.report(builder.build())
    assert build_sections(results.verdict)[0].warnings == ("No gate is shown to beat a lookup by category.",)
    table = pd.read_csv(results.study.directory / "breakdown.csv")
    assert set(table["gate"]) == {"a", "single best", "fixed mixture", "lookup by category", "oracle"}


def test_the_breakdown_is_named_after_the_users_column(builder):
    truth, setting = {"by": np.where(IS_EASY, "easy", "hard")}, {"suite.options": {"by": "task"}}
    builder.add_outcomes(**TWO_MODELS, truth=truth, setting=setting).add_router("a", [PREDICTED] * 2)
    assert get_cells(get_section(builder), "By task")["easy"]["task"] == "easy"


@pytest.mark.parametrize("config", [{}, {"budget": 3.0}, {"cost_weight": 0.1}])
def test_gap_closed_is_shown_only_without_a_cost_limit(builder, config):
    quality = np.column_stack([IS_EASY, np.arange(400) % 5 > 0]).astype(float)
    builder.add_outcomes([quality] * 2, [0.6, 0.8], costs=[1.0, 10.0]).add_router(
        "a", [PREDICTED] * 2, config
    )
    assert ("gap closed" in get_cells(get_section(builder), "Leaderboard")["a"]) == (not config)


def test_the_frontier_interpolates_between_the_routes_and_has_a_band(builder):
    builder.add_outcomes(**TWO_MODELS, costs=[1.0, 10.0]).add_router("a", [PREDICTED] * 2)
    (axes,) = gatelab.report(builder.build()).plot(kind="frontier").axes
    gate, mixture, experts = axes.lines
    assert gate.get_ydata() == pytest.approx(np.interp(gate.get_xdata(), [1, 4.6], [0.6, 1]))
    assert mixture.get_ydata() == pytest.approx(np.interp(mixture.get_xdata(), [1, 10], [0.6, 1]))
    assert experts.get_xydata().tolist() == [[1, 0.6], [10, 1]]
    (band,) = axes.collections
    assert band.get_paths()[0].vertices[:, 1].min() == pytest.approx(
        0.6 - 1.96 * np.sqrt(0.24 / 400), abs=0.003
    )


def test_constant_predictions_reach_every_expert_on_their_hull():
    utility, costs = np.tile([0.5, 0.7, 0.8, 0.85, 0.87, 0.6], (3, 1)), np.array([1.0, 2, 4, 8, 16, 5])
    assert [choose_experts(utility, costs, weight)[0] for weight in list_cost_weights(utility, costs)][
        1:
    ] == [4, 3, 2, 1, 0]


def test_shuffled_outcomes_rarely_give_a_claim():
    assert simulate_false_claims("three experts with costs, by AIQ", study_count=20) <= 0.05


def test_a_sweep_minimizes_a_minimized_quality(tmp_path, monkeypatch):
    scores, compute_score = [], search.compute_search_score

    def record_score(records, metric):
        scores.append(compute_score(records, metric))
        return scores[-1]

    monkeypatch.setattr(search, "compute_search_score", record_score)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    frame = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "a": 5 + np.sign(x[:, 0]), "b": 5 - np.sign(x[:, 0])})
    keys = {"quality": ["a", "b"], "direction": "minimize", "gate": "knn", "seed": 0, "jobs": 1}
    results = gatelab.sweep(suite=frame, sweep={"trials": 3}, out=tmp_path / "sweep", **keys)
    assert max(scores) == -results.table["val_quality"].min() == -results.verdict.winner.mean("val_quality")


def test_with_unobserved_outcomes_the_oracle_is_not_the_maximum_of_estimates(builder):
    estimates = np.column_stack([np.resize([1.4, -0.2], 400), np.full(400, 0.5)])
    truth = {"oracle": np.resize([1.0, 0.5], 400), "by": np.resize(["x", "y"], 400)}
    builder.add_outcomes([estimates] * 2, [0.6, 0.5], truth=truth).add_router("a", [PREDICTED] * 2)
    section = get_section(builder)
    assert get_cells(section, "Leaderboard")["oracle"]["quality"] == "0.750"
    assert "oracle" not in get_cells(section, "Traffic")["expert_0"]


def test_the_router_exported_at_the_reported_budget_has_the_reported_quality(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    frame = pd.DataFrame(
        {"u": x[:, 0], "v": x[:, 1], "small": 1.0 * (x[:, 0] + x[:, 1] ** 2 > 0.5), "large": 1.0}
    )
    frame["split"] = np.repeat(["train", "val", "test"], [200, 100, 100])
    keys = {"quality": ["small", "large"], "cost": {"small": 1, "large": 10}, "gate": "linear", "seed": 0}
    results = gatelab.compare(suite=frame, out=tmp_path / "study", jobs=1, **keys)
    comparison = results.verdict.overall[0].comparison
    gatelab.export(results, tmp_path / "router", budget=comparison.budget)
    test_rows = frame[300:]
    is_large = (
        np.array(gatelab.Router.load(tmp_path / "router").route(test_rows[["u", "v"]]).expert) == "large"
    )
    assert 0 < is_large.mean() < 1
    assert comparison.winner.mean("cost") == pytest.approx(1 + 9 * is_large.mean())
    assert comparison.winner.mean("quality") == pytest.approx(
        np.where(is_large, 1, test_rows["small"]).mean()
    )

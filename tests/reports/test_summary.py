import numpy as np
import pytest

from gatelab.analysis.intervals import Interval
from gatelab.analysis.verdict import compute_verdict
from gatelab.reports.formats import ValueFormat
from gatelab.reports.summary import build_sections
from tests.reports.study_builder import StudyBuilder


def get_board(builder):
    (board,) = compute_verdict(builder.build()).leaderboards
    return board


def get_sections(builder):
    return build_sections(compute_verdict(builder.build()))


def get_cells(table):
    return {row[0]: dict(zip(table.headings, row, strict=True)) for row in table.rows}


def test_only_validation_data_selects_and_orders_rows(builder):
    builder.add_suite().add_gate("c", 0.7, test=0.99).add_gate("a", 0.9, test=0.6).add_gate(
        "b", 0.8, test=0.8
    )
    board = get_board(builder)
    assert [row.gate for row in board.rows] == ["a", "b", "c"]
    assert (board.winner.gate, board.ties) == ("a", [])
    assert board.rows[2].difference.mean == pytest.approx(0.39)
    (section,) = get_sections(builder)
    assert section.headline == "a is first on validation data, but b and c are better on test data."
    assert [row["verdict"] for row in get_cells(section.tables[0]).values()] == [
        "selected",
        "better",
        "better",
        "",
    ]
    assert "folds=5" in section.warnings[0]


def test_test_data_decides_a_tie_whatever_the_validation_gap(builder):
    builder.add_suite().add_gate("a", 0.9).add_gate("b", 0.895, test=0.5).add_gate("c", 0.7, test=0.895)
    assert [row.gate for row in get_board(builder).ties] == ["c"]
    assert get_sections(builder)[0].headline == "A tie between a and c."


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        (Interval(-0.0052, -0.0102, -0.0002), "−0.52 ± 0.50"),
        (Interval(-0.0048, -0.0098, 0.0002), "−0.5 ± 0.5"),
        (Interval(0.02, 0.005, 0.06), "+2.0 ± 1.5"),
    ],
)
def test_a_printed_difference_reaches_zero_only_in_a_tie(interval, expected):
    assert ValueFormat().format_difference(interval) == expected


def test_high_seed_variance_turns_a_difference_into_a_tie(builder):
    builder.add_suite().add_gate("erratic", [0.99, 0.8, 0.91]).add_gate("steady", 0.85)
    assert [row.gate for row in get_board(builder).ties] == ["steady"]


def test_a_note_explains_a_tie_with_a_larger_gap_than_a_worse_row(builder):
    builder.add_suite().add_gate("best", 0.9).add_gate("steady", 0.87).add_gate("erratic", [0.9, 0.5, 0.7])
    (section,) = get_sections(builder)
    assert section.headline == "A tie between best and erratic."
    assert "too wide to rule out erratic" in section.notes[0]


def test_notes_that_differ_only_in_their_numbers_appear_once(builder):
    builder.add_suite()
    for seed in range(3):
        builder.add_gate("a", 0.9, seeds=[seed], notes=[f"keeps {seed + 1} neighbors"])
    notes = [note for note in get_sections(builder)[0].notes if "neighbors" in note]
    assert notes == ["a: keeps 1 neighbors (the numbers vary between trials)."]


def test_requested_metric_selects_the_winner(tmp_path):
    for metric, winner in (("balanced_accuracy", "even"), ("routing_accuracy", "constant")):
        builder = StudyBuilder(tmp_path / metric, metric).add_suite(counts=(180, 20))
        assert (
            get_board(builder.add_gate("constant", np.zeros(200, int)).add_gate("even", 0.8)).winner.gate
            == winner
        )


def test_metric_that_no_row_has_is_replaced_with_a_note(tmp_path):
    (section,) = get_sections(
        StudyBuilder(tmp_path, "fine_accuracy").add_suite().add_gate("a", 0.8).add_gate("b", 0.9)
    )
    assert section.headline == "b wins."
    assert "No row has fine accuracy, so balanced accuracy selects the winner." in section.notes


def test_the_best_mean_beats_the_best_single_run(builder):
    builder.add_suite().add_gate("lucky", [0.99, 0.7, 0.7]).add_gate("steady", 0.85)
    assert get_board(builder).winner.gate == "steady"


def test_row_with_a_failed_seed_does_not_win_and_shows_its_seed_count(builder):
    builder.add_suite().add_gate("fragile", 0.99, seeds=[0, 2]).add_failure("fragile", seeds=[1]).add_gate(
        "sound", 0.8
    )
    (section,) = get_sections(builder)
    assert section.headline.startswith("sound wins among the rows that finished every seed")
    assert {gate: row["seeds"] for gate, row in get_cells(section.tables[0]).items()} == {
        "sound": "3/3",
        "fragile": "2/3",
        "chance": "",
    }
    assert section.warnings[0] == "fragile failed on seed 1: ArithmeticError: the loss is NaN"
    assert "only 2 of 3 seeds" in section.warnings[1]


@pytest.mark.parametrize(
    ("accuracies", "winner"), [([0.99], "full"), ([0.87, 0.79], "full"), ([0.99, 0.99], "short")]
)
def test_row_with_fewer_seeds_wins_only_by_a_significant_difference(builder, accuracies, winner):
    builder.add_suite().add_gate("short", accuracies, seeds=range(len(accuracies))).add_pending(
        "short", [2]
    ).add_gate("full", 0.8)
    assert get_board(builder).winner.gate == winner
    assert get_sections(builder)[0].warnings[0].startswith("Not run yet: 1 trial.")


def test_sweep_lists_its_best_setting_and_a_small_grid_lists_every_setting(builder):
    builder.add_suite().add_gate("knn", 0.7).add_gate("knn", 0.75, setting={"balance": True})
    for rank in range(6):
        builder.add_gate(
            "density", 0.9 - abs(rank - 2) / 50, test=0.8 + rank / 50, setting={"gate.rank": rank}
        )
    builder.add_gate("density", 0.99, seeds=[0], setting={"gate.rank": 99})
    board = get_board(builder)
    assert [row.label for row in board.rows] == ["density gate.rank=2", "knn balance=true", "knn"]
    assert (board.winner.settings_tried, len(board.all_rows)) == (7, 9)
    assert "density's best setting on validation data: rank=2." in get_sections(builder)[0].notes


def test_a_key_set_for_the_whole_study_is_noted_once_and_names_no_row(builder):
    builder.add_suite().add_gate("knn", 0.7).add_gate(
        "a", 0.9, setting={"train.epochs": 2, "gate.target": "class"}
    )
    (section,) = get_sections(builder.add_gate("b", 0.8, setting={"train.epochs": 2, "balance": True}))
    assert list(get_cells(section.tables[0])) == ["a target=class", "b balance=true", "knn", "chance"]
    assert "Set for every row that takes it: train.epochs=2." in section.notes


def test_constant_gate_on_imbalanced_data_is_reported(builder):
    builder.add_suite(counts=(180, 20), names=["big", "small"]).add_gate("constant", np.zeros(200, int))
    load = get_board(builder).winner.load
    assert (load.share, load.recall) == ((1, 0), (1, 0))
    (section,) = get_sections(builder)
    for name in ("constant", "chance"):
        assert [get_cells(section.tables[0])[name][column] for column in ("routing", "balanced")] == [
            "90.0",
            "50.0",
        ]
    assert section.warnings == (
        "The winner does no better than chance.",
        "constant collapsed onto big on 3 of 3 seeds: its load, over all seeds, is 100%.",
    )


def test_accurate_gate_on_imbalanced_data_is_not_reported_as_collapsed(builder):
    assert get_sections(builder.add_suite(counts=(990, 10)).add_gate("good", 1.0))[0].warnings == ()


def test_starved_experts_and_whether_balance_fixes_them(builder):
    builder.add_suite().add_gate("a", 0.9, starved=["expert_1"])
    builder.add_gate("b", 0.8, starved=["expert_1", "expert_2"], starved_after_balance=["expert_2"])
    builder.add_gate("c", 0.7, setting={"balance": True}, decision={"balanced": True}, starved=["expert_1"])
    (section,) = get_sections(builder)
    assert section.warnings == (
        "a starves expert_1 of samples. balance=true fixes this.",
        "b starves expert_1 and expert_2 of samples. balance=true would still starve expert_2.",
    )
    assert "c balance=true: without its offsets it would starve expert_1." in section.notes


def test_each_metric_that_applies_is_in_a_table(builder):
    metrics = {"fine_accuracy": 0.81, "fine_given_expert": 0.82, "routing_error": 0.03, "expert_error": 0.04}
    metrics |= {"oracle_accuracy": 0.95, "single_model_accuracy": 0.85, "most_confident_accuracy": 0.45}
    metrics |= {"unknown_auroc": 0.97, "unknown_rejection_rate": 0.66, "calibration_error": 0.012}
    uses, by_top_k = {"all_data": False, "stored_samples": True}, {"end_to_end_accuracy": [0.9, 0.93]}
    builder.add_suite().add_gate(
        "a", 0.9, metrics=metrics, uses=uses, by_top_k=by_top_k, notes=["nothing to group"]
    )
    (section,) = get_sections(builder)
    first, end_to_end, fine, rejection, top_k = section.expanded_tables
    assert first.rows[0][-4:] == ("1.5 s", "200 µs", "2 MB", "own data, stored samples")
    assert end_to_end.rows == (
        ("a", "90.0", "87.3–92.2", "3.0", "4.0"),
        ("oracle router", "95.0", "", "", ""),
        ("one model on everything", "85.0", "", "", ""),
        ("most confident expert", "45.0", "", "", ""),
    )
    assert [table.rows[0][1:] for table in (fine, rejection, top_k)] == [
        ("81.0", "82.0"),
        ("0.970", "66.0", "1.2"),
        ("90.0", "93.0"),
    ]
    assert section.notes[:2] == ("a: nothing to group.", "suite lacks one dataset.")
    assert "the publisher's copy" in section.notes[2]


def test_partitions_and_trees_compare_end_to_end_and_never_on_routing(builder):
    builder.add_suite(partition="learned").add_gate("mlp", 0.7).add_predictor("tree", 0.9, test=0.85)
    builder.add_suite(partition="random").add_gate("mlp", 0.6).add_predictor(
        "mixture", 0.8, test=0.95, stores_answers=False
    )
    assert compute_verdict(builder.build()).winner is None
    across, learned, _ = get_sections(builder)
    assert across.headline.startswith("tree (learned) is first on validation data")
    table = get_cells(across.tables[0])
    assert list(table) == ["tree (learned)", "mixture (random)", "mlp (learned)", "mlp (random)"]
    assert not {"balanced", "routing"} & set(across.tables[0].headings)
    assert table["mixture (random)"]["vs best"].startswith("+10.0 ± ")
    assert list(get_cells(learned.tables[0])) == ["mlp", "chance"]
    assert learned.specialties[1] == "expert_1: class_2, class_3"


def test_a_study_of_trees_alone_has_a_winner(builder):
    (section,) = get_sections(
        builder.add_suite()
        .add_predictor("base", 0.6, 0.6, stores_answers=False)
        .add_predictor("tree", 0.8, 0.8)
    )
    assert section.headline == "tree wins."
    assert "chance" not in get_cells(section.tables[0])


def test_several_suites_give_a_gate_by_suite_table(builder):
    builder.add_suite("one").add_gate("a", 0.9, test=0.7).add_gate("b", 0.8)
    builder.add_suite("two").add_gate("a", 0.895).add_gate("b", 0.9).add_failure("c")
    table, _ = get_sections(builder)[0].tables
    assert table.headings == ("gate", "one", "two")
    assert table.rows == (("a", "* 70.0", "= 89.5"), ("b", "> 80.0", "* 90.0"), ("c", "", "failed"))

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import confusion_matrix

import gatelab
from tests.helpers import run_cli


@pytest.fixture
def page_figures(monkeypatch):
    """These tests draw single figures, and not the page's."""
    monkeypatch.setattr("gatelab.reports.page._render_figures", lambda *_: [])


def draw_figure(kind, builder, **filters):
    return gatelab.report(builder.build()).plot(kind=kind, **filters)


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_the_confusion_matrix_equals_scikit_learns(builder):
    builder.add_suite(counts=(50, 20, 30))
    chosen = [np.random.default_rng(seed).integers(3, size=100) for seed in range(3)]
    (axes,) = draw_figure("confusion", builder.add_gate("a", chosen)).axes
    expected = confusion_matrix(np.tile(builder.owner, 3), np.concatenate(chosen), normalize="true")
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells == {(x, y): f"{100 * share:.0f}" for (y, x), share in np.ndenumerate(expected)}


def test_the_confusion_matrix_of_a_thousand_experts_includes_the_confused_pair(builder):
    builder.add_suite(counts=[4] * 1000)
    builder.add_gate("a", np.where(builder.owner == 777, 888, builder.owner), seeds=[0])
    (axes,) = draw_figure("confusion", builder).axes
    names = [label.get_text() for label in axes.get_xticklabels()]
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells[names.index("expert_888"), names.index("expert_777")] == "100"
    assert (len(names), names[-1]) == (11, "others")


def test_sample_efficiency_orders_the_points_by_training_samples(builder):
    for count, accuracy in ((100, 0.9), (10, 0.6), (1000, 0.95)):
        builder.add_suite(train_count=count, setting={"suite.train_samples": count})
        builder.add_gate("a", accuracy, seeds=[0])
    (axes,) = draw_figure("sample_efficiency", builder).axes
    assert axes.lines[0].get_xydata() == pytest.approx(np.array([[10, 0.6], [100, 0.9], [1000, 0.95]]))
    assert axes.get_xscale() == "log"


def test_growth_dashes_the_gates_that_refit(builder):
    figure = draw_figure("growth", builder.add_growth())
    assert [[line.get_linestyle() for line in axes.lines] for axes in figure.axes] == [["-", "--"]] * 4


def test_the_leaderboard_draws_each_interval_and_leaves_worse_rows_hollow(builder):
    builder.add_suite().add_gate("worse", 0.5).add_gate("$tied$", 0.895).add_gate("best", 0.9)
    results = gatelab.report(builder.build())
    figure = results.plot()
    (axes,) = figure.axes
    assert isinstance(figure, Figure) and figure.get_figwidth() == 3.25
    assert get_tick_labels(axes.yaxis) == ["best", "$tied$", "worse"]
    for line, row in zip(axes.lines, results.verdict.leaderboards[0].rows, strict=True):
        interval = row.intervals["balanced_accuracy"]
        assert list(line.get_xdata()) == [interval.low, interval.mean, interval.high]
    assert [line.get_markerfacecolor() == "white" for line in axes.lines] == [False, False, True]
    assert ">$tied$</text>" in figure._repr_svg_()


def test_training_and_validation_curves_share_a_panel(builder):
    curves = {"train_loss": [3.0, 2.0], "val_loss": [4.0, 2.5], "val_balanced_accuracy": [0.5, 0.9]}
    builder.add_suite().add_gate("a", 0.9, seeds=[0], curves=curves).add_gate(
        "b", 0.8, seeds=[0], curves=curves
    )
    accuracy, first_loss, _ = draw_figure("curves", builder).axes
    assert [list(line.get_ydata()) for line in accuracy.lines[:2]] == [[0.5, 0.9]] * 2
    assert [(line.get_linestyle(), list(line.get_ydata())) for line in first_loss.lines] == [
        ("-", [3.0, 2.0]),
        ("--", [4.0, 2.5]),
    ]


def test_ranks_are_drawn_for_several_suites(builder):
    for index in range(7):
        builder.add_suite(f"suite_{index}").add_gate("b", 0.8, seeds=[0]).add_gate("a", 0.9, seeds=[0])
    (axes,) = draw_figure("ranks", builder).axes
    assert get_tick_labels(axes.yaxis) == ["a", "b"]
    first, second = (line.get_xdata() for line in axes.lines)
    assert (first[1], second[1]) == (1, 2) and first[2] < second[0]


def test_filters_choose_the_leaderboard_and_the_gates(builder):
    builder.add_suite("one").add_gate("a", 0.9).add_suite("two").add_gate("b", 0.9).add_gate("c", 0.8)
    results = gatelab.report(builder.build())
    assert results.plot().get_suptitle() == "one, pixels"
    assert get_tick_labels(results.plot(suite="two").axes[0].yaxis) == ["b", "c"]
    assert results.plot("confusion", gate="c").axes[0].get_title() == "c"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "confusoin"}, "confusion"),
        ({"kind": "ranks"}, "two suites"),
        ({"kind": "ranks", "gate": "a"}, "whole study"),
        ({"kind": "curves"}, "trains by epochs"),
        ({"suite": "other"}, "other"),
        ({"gate": "knn"}, "knn"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused_with_the_reason(builder, arguments, message):
    results = gatelab.report(builder.add_suite().add_gate("a", 0.9).build())
    with pytest.raises(gatelab.InputError, match=message):
        results.plot(**arguments)


@pytest.mark.parametrize("file_format", ["pdf", "png", "svg"])
def test_report_writes_figure_files_at_column_width(builder, file_format):
    directory = builder.add_suite().add_gate("a", 0.9).build().directory
    assert run_cli("report", directory, "--figures", file_format) == 0
    paths = sorted((directory / "figures").iterdir())
    assert [path.name for path in paths] == [
        f"{kind}.{file_format}" for kind in ("confusion", "cost", "leaderboard")
    ]
    for path in paths:
        if file_format == "png":
            assert Image.open(path).width == 3.25 * 300
        else:
            assert {"pdf": b"/MediaBox [ 0 0 234 ", "svg": b'width="234pt"'}[file_format] in path.read_bytes()
            assert b"Type3" not in path.read_bytes()


def test_an_unknown_file_format_is_refused_before_anything_is_written(builder):
    study = builder.add_suite().add_gate("a", 0.9).build()
    with pytest.raises(gatelab.InputError, match="jpeg"):
        gatelab.report(study, figures="jpeg")
    assert not (study.directory / "report.html").exists()

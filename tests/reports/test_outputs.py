import csv
import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

import gatelab
from gatelab.analysis.verdict import compute_verdict
from gatelab.metrics.registry import METRICS
from gatelab.metrics.spec import MetricSpec
from gatelab.reports.latex import render_latex
from gatelab.reports.spreadsheet import escape_formula
from gatelab.reports.summary import build_sections
from gatelab.reports.terminal import print_sections
from gatelab.studies.study import OUTPUTS
from tests.helpers import make_blob_suite, run_cli
from tests.reports.study_builder import StudyBuilder

FIXED_COLUMNS = "suite,encoder,partition,gate,setting,seed,status,routing_accuracy,balanced_accuracy,"
FIXED_COLUMNS += "val_balanced_accuracy,fit_seconds,fine_accuracy,end_to_end_accuracy,unknown_auroc"
MARKUP_NAME = "[bold red]a[/] :smile: <script>x</script> $x$ |*b*| _c_ \\input{d} 5% & #1 ~^ `e`"


def read_output(study, name):
    return (study.directory / name).read_text(encoding="utf-8")


def test_comparison_writes_every_output_consistent_with_its_trials(tmp_path, capsys):
    suite, keys = make_blob_suite(spread=4), {"out": tmp_path, "jobs": 1, "end_to_end": False}
    results = gatelab.compare(suite=suite, gate=["centroid", "knn"], seed=[0, 1], **keys)
    assert all((tmp_path / name).stat().st_size for name in OUTPUTS)
    means = pd.read_csv(tmp_path / "results.csv").groupby("gate").mean(numeric_only=True)
    assert results.verdict.winner.gate == means["val_balanced_accuracy"].idxmax()
    printed = capsys.readouterr().out
    for row in results.verdict.leaderboards[0].rows:
        for metric in ("balanced_accuracy", "routing_accuracy"):
            interval = row.intervals[metric]
            assert interval.low < interval.mean == pytest.approx(means[metric][row.gate])
        assert re.search(rf"^{row.gate} .* {100 * means['balanced_accuracy'][row.gate]:.1f} ", printed, re.M)
    assert '<td class="text">centroid</td>' in results._repr_html_()
    assert results.verdict.winner.gate in repr(results)

    before = {name: (tmp_path / name).read_bytes() for name in OUTPUTS}
    (tmp_path / "report.html").unlink()
    assert run_cli("report", tmp_path) == 0
    assert {name: (tmp_path / name).read_bytes() for name in OUTPUTS} == before


def test_the_csv_has_each_varied_setting_filled_in_and_the_errors(builder):
    builder.add_suite(setting={"suite.train_samples": 40})
    builder.add_gate("mlp", 0.9, seeds=[0], config={"gate.hidden": [8, 4], "gate.k": 5, "gate.same": 1})
    builder.add_gate("mlp", 0.8, seeds=[0], setting={"gate.hidden": [2], "gate.k": -1})
    builder.add_failure("knn", seeds=[0], error="ValueError: one,\ntwo")
    results = gatelab.report(builder.build())
    text = read_output(results.study, "results.csv")
    assert text.startswith(f"{FIXED_COLUMNS},gate.hidden,gate.k,suite.train_samples,")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [(row["gate.hidden"], row["gate.k"], row["status"], row["error"]) for row in rows] == [
        ("[8,4]", "5", "ok", ""),
        ("[2]", "-1", "ok", ""),
        ("", "", "failed", "ValueError: one,\ntwo"),
    ]
    assert (rows[0]["balanced_accuracy"], rows[0]["suite.train_samples"]) == ("0.9", "40")
    assert "gate.same" not in rows[0]
    assert [record.gate for record in results.failed] == ["knn"]


@pytest.mark.parametrize("name", ["=1+1", "+1+1", "-a", "@SUM(A1)", "\t=1"])
def test_a_name_is_no_formula_in_a_spreadsheet(builder, name):
    builder.add_suite(name).add_gate("a", 0.9, seeds=[0], setting={"gate.x": name}).add_failure(
        "b", [0], {"gate.x": 1}, name
    )
    results = gatelab.report(builder.build())
    first, second = csv.DictReader(io.StringIO(read_output(results.study, "results.csv")))
    assert first["suite"] == first["gate.x"] == second["error"] == f"'{name}"
    assert results.table["suite"][0] == name


def test_names_stay_text_in_the_terminal_markdown_and_latex(builder, capsys):
    builder.add_suite("line\nbreak \x1b[2J", names=[MARKUP_NAME, "b", "c"], partition="random").add_gate(
        MARKUP_NAME, 0.9
    ).add_gate("[b]", 0.5)
    study = gatelab.report(builder.build()).study
    printed = capsys.readouterr().out
    assert f"\n{MARKUP_NAME}  winner" in printed
    assert r"line\nbreak \x1b[2J" in printed

    tokens = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(read_output(study, "verdict.md"))
    )
    pieces = [child for token in tokens for child in token.children or ()]
    assert {piece.type for piece in pieces} == {"text", "strong_open", "strong_close"}
    assert {MARKUP_NAME, f"{MARKUP_NAME} wins.", f"{MARKUP_NAME}: class_0, class_1"} <= {
        piece.content for piece in pieces
    }
    assert "$x$" not in read_output(study, "verdict.md")

    latex = read_output(study, "verdict.tex")
    latex = latex.replace(r"\allowbreak{}", "")
    assert r"\textless{}/script\textgreater{} \$x\$ \textbar{}{*}b{*}\textbar{} \_c\_ " in latex
    assert r"\textbackslash{}input\{d\} 5\% \& \#1 \textasciitilde{}\textasciicircum{}" in latex
    assert "\n{[}b{]} &" in latex
    assert latex.isascii()
    for columns, body in re.findall(r"\\begin{tabular}{(\w+)}(.*?)\\end{tabular}", latex, re.S):
        assert {line.count(" & ") + 1 for line in body.splitlines() if line.endswith("\\\\")} == {
            len(columns)
        }


@pytest.mark.parametrize("width", [60, 80, 100, None])
def test_terminal_table_fits_the_width_without_truncation(builder, width):
    builder.add_suite().add_gate(
        "autoencoder", 0.995, uses={"all_data": False, "labels": True, "stored_samples": True}
    )
    builder.add_gate("mlp", 0.8, seeds=[0, 1], setting={"gate.target": "class"})
    sections = build_sections(compute_verdict(builder.build()))
    console = Console(file=io.StringIO(), width=width or 20, force_terminal=bool(width), color_system=None)
    print_sections(sections, console)
    printed = console.file.getvalue()
    assert max(map(len, printed.splitlines())) <= (width or 100)
    for row in sections[0].tables[0].rows:
        row_text = " ".join(line for line in printed.splitlines() if line.startswith(row[0]))
        assert all(cell.replace("−", "-") in row_text for cell in row)


@pytest.mark.parametrize(
    ("add_trials", "expected"),
    [
        (lambda builder: builder, "No trial has run yet."),
        (lambda builder: builder.add_suite().add_pending("a", [0, 1]), "Not run yet: 2 trials."),
        (
            lambda builder: builder.add_suite().add_failure("a").add_failure("b"),
            "No winner: every trial failed.",
        ),
        (
            lambda builder: builder.add_suite().add_failure("a").add_suite("other").add_failure("a"),
            "No winner: every trial failed.",
        ),
        (
            lambda builder: builder.add_suite().add_gate("a", 1.0, seeds=[0]),
            "a is the only row with a score.",
        ),
        (
            lambda builder: builder.add_suite().add_gate("a", 0.0, seeds=[0]).add_gate("b", 0.9, seeds=[0]),
            "from one seed",
        ),
        (
            lambda builder: builder.add_suite(counts=[600]).add_predictor("tree", 0.9, 0.9),
            "tree is the only row with a score.",
        ),
        (lambda builder: builder.add_suite(fold=0).add_failure("a"), "No winner: every trial failed."),
        (lambda builder: builder.add_growth(), "stream, pixels, as experts are added"),
    ],
)
def test_empty_and_minimal_studies_are_reported_in_every_format(builder, capsys, add_trials, expected):
    study = gatelab.report(add_trials(builder).build()).study
    assert read_output(study, "results.csv").startswith(FIXED_COLUMNS)
    assert expected in capsys.readouterr().out
    assert all(expected in read_output(study, name) for name in ("verdict.md", "verdict.tex", "report.html"))


def test_growth_is_averaged_over_seeds_and_kept_apart_by_encoder_and_setting(builder):
    builder.add_growth(["knn"]).add_growth(["knn"], setting={"gate.k": 1}).add_growth(["knn"], encoder="e")
    text = read_output(gatelab.report(builder.build()).study, "verdict.md")
    assert re.findall(r"\| (knn[^|]*) \|.* ([\d.]+) \|\n", text) == [
        ("knn", "89.0"),
        ("knn gate.k=1", "89.0"),
        ("knn", "89.0"),
    ]


def test_a_full_disk_leaves_the_previous_report_intact(builder, monkeypatch):
    study = gatelab.report(builder.add_suite().add_gate("a", 0.9).build()).study
    before = {name: read_output(study, name) for name in OUTPUTS}

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    builder.add_gate("b", 0.95).build()
    monkeypatch.setattr("os.fsync", raise_disk_full)
    assert run_cli("report", study.directory) == 1
    assert {name: read_output(study, name) for name in OUTPUTS} == before


@pytest.fixture
def runtime_metric(monkeypatch):
    """A metric that is not a proportion and for which lower is better: 100 if misrouted, otherwise 2."""

    def compute_runtimes(split):
        return split.wrap(np.where(split.predictions["expert"] == split.truth["expert"], 2.0, 100.0))

    spec = MetricSpec("runtime", "mean runtime", False, "number", compute_runtimes, ("expert",))
    monkeypatch.setitem(METRICS, spec.name, spec)


def test_one_registry_entry_selects_the_winner_and_reaches_every_output(tmp_path, runtime_metric):
    builder = StudyBuilder(tmp_path, "runtime").add_suite().add_gate("slow", 0.5).add_gate("fast", 0.9)
    results = gatelab.report(builder.build())
    fast, slow = results.verdict.leaderboards[0].rows
    assert (results.verdict.winner.gate, slow.tied) == ("fast", False)
    assert (fast.intervals["runtime"].mean, slow.difference.mean) == pytest.approx((11.8, 39.2))
    assert results.table.groupby("gate")["val_runtime"].mean().to_dict() == pytest.approx(
        {"fast": 11.8, "slow": 51}
    )
    markdown = read_output(results.study, "verdict.md")
    assert "Mean runtime (lower is better) on test data" in markdown
    assert "| chance |  |  | 67.3 |" in markdown
    assert "Warning" not in markdown
    assert ">mean runtime</text>" in read_output(results.study, "report.html")


def test_a_plain_number_is_not_escaped_as_a_formula():
    assert [escape_formula(text) for text in ("-1", "+2.5e3", "-1+1")] == ["-1", "+2.5e3", "'-1+1"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
@pytest.mark.parametrize("options", ["twocolumn", "onecolumn"])
def test_the_latex_compiles_and_fits_the_page(builder, options):
    long_name = "W" * 20 + "_猫_é_ą_" + "m" * 40
    for index in range(9):
        builder.add_suite(f"{MARKUP_NAME} {index}", counts=[30, 30], truth={"by": np.arange(60).astype(str)})
        builder.add_gate(long_name, 0.995, seeds=[0], uses={"labels": True, "stored_samples": True})
        builder.add_gate("autoencoder", 0.5, seeds=[0], setting={"gate.hidden": [1024] * 9})
    directory = builder.build().directory
    (directory / "verdict.tex").write_text(
        render_latex(build_sections(compute_verdict(builder.study))), "utf-8"
    )
    (directory / "paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}"
        r"\begin{document}\input{verdict}\end{document}"
    )
    arguments = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    process = subprocess.run(arguments, cwd=directory, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout
    assert not re.findall(r"Overfull.*|Float too large.*", process.stdout)

import csv
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gatelab
from gatelab import InputError, Router
from gatelab.api import inputs
from gatelab.datamodules import load_suite
from gatelab.reports.progress import ProgressDisplay
from tests.helpers import make_blob_suite, run_cli, write_blob_suite
from tests.routing.helpers import FIVE, X, export_router, read_files

COLUMNS = list("abcdefgh")


def run_route_command(router, samples, tmp_path, *arguments):
    assert run_cli("route", router, samples, "--out", tmp_path / "routes.csv", *arguments) == 0
    return pd.read_csv(tmp_path / "routes.csv")


@pytest.fixture(scope="module")
def table_router(tmp_path_factory):
    names = ("=cmd|' /C calc'!A0", 'b,\n"c"', "ü")
    frames = {
        name: pd.DataFrame(x, columns=COLUMNS) for name, (x, _) in zip(names, FIVE.values(), strict=False)
    }
    return export_router(tmp_path_factory.mktemp("tables"), suite=frames)


def test_file_is_routed_in_batches(shared_router, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    expected, sizes, route = (
        pd.DataFrame(Router.load(shared_router).predict(X, 3).columns()),
        [],
        Router.route,
    )
    monkeypatch.setattr(inputs, "MAX_BATCH_ROWS", 500)
    monkeypatch.setattr(
        Router, "route", lambda r, raw, *a, **k: sizes.append(len(raw)) or route(r, raw, *a, **k)
    )
    actual = run_route_command(shared_router, tmp_path / "x.npy", tmp_path, "--top-k", 3)
    assert sizes == [500, 500, 200]
    assert list(actual)[:4] == ["sample", "expert", "score", "confidence"]
    assert actual.pop("sample").tolist() == list(range(len(X)))
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-6)


def test_route_accepts_arrays_directories_and_suites(shared_router, tmp_path, capsysbinary):
    router = Router.load(shared_router)
    assert gatelab.route(router, (X, np.zeros(len(X)))).experts.total() == len(X)
    assert len(capsysbinary.readouterr().out.splitlines()) == 1 + len(X)
    write_blob_suite(tmp_path / "files")
    whole = np.concatenate([x for x, _ in make_blob_suite().values()])
    assert (
        run_route_command(shared_router, tmp_path / "files", tmp_path)["expert"].tolist()
        == router.route(whole).expert
    )
    (tmp_path / "suite.yaml").write_text("experts: {a: files/expert_0.npz, b: files/expert_1.npz}")
    assert run_route_command(shared_router, tmp_path / "suite.yaml", tmp_path)["sample"].iloc[-1] == "b/29"


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_columns_are_matched_by_name_and_formulas_are_escaped(table_router, tmp_path, suffix):
    frame = pd.DataFrame(X, columns=COLUMNS)
    expected = Router.load(table_router).route(frame).expert
    frame = frame[COLUMNS[::-1]].assign(serial=[f"@SUM({row})" for row in range(len(X))], junk=1)
    file = tmp_path / f"x.{suffix}"
    if suffix == "jsonl":
        frame.to_json(file, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(file, index=False)
    actual = run_route_command(table_router, file, tmp_path, "id=serial", "ignore=[junk]")
    assert actual["expert"].str.removeprefix("'").tolist() == expected
    assert actual["sample"][3] == "'@SUM(3)"
    with (tmp_path / "routes.csv").open(newline="", encoding="utf-8") as written:
        assert not [cell for row in csv.reader(written) for cell in row if cell.startswith(("=", "@"))]


def test_images_and_texts_are_routed(tmp_path):
    rng = np.random.default_rng(0)
    images = {
        name: rng.integers(low, low + 99, (16, 28, 28), np.uint8)
        for name, low in (("dark", 0), ("light", 150))
    }
    (tmp_path / "photos").mkdir()
    for name, array in images.items():
        Image.fromarray(array[0]).save(tmp_path / "photos" / f"{name}.png")
    router = export_router(tmp_path / "i", suite=images)
    actual = run_route_command(router, tmp_path / "photos", tmp_path)
    assert actual[["sample", "expert"]].to_numpy().tolist() == [["dark.png", "dark"], ["light.png", "light"]]
    Image.new("L", (9, 9)).save(tmp_path / "photos" / "other size.png")
    assert run_cli("route", router, tmp_path / "photos") == 2

    texts = {topic: [f"{topic} number {n}" for n in range(16)] for topic in ("weather", "banking")}
    (tmp_path / "lines.txt").write_text("my banking\nthe weather\n")
    actual = run_route_command(export_router(tmp_path / "t", suite=texts), tmp_path / "lines.txt", tmp_path)
    assert actual["expert"].tolist() == ["banking", "weather"]


def test_invalid_input_preserves_the_previous_output(table_router, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(inputs, "MAX_BATCH_ROWS", 100)
    out, frame = tmp_path / "routes.csv", pd.DataFrame(X, columns=COLUMNS)
    gatelab.route(table_router, frame[:3], out)
    previous_output = out.read_text()
    late_fault = pd.concat([frame, frame[:1].assign(a="oops")])
    for bad, message in ((frame.rename(columns={"a": "z"}), "lacks a"), (late_fault, "oops")):
        bad.to_csv(tmp_path / "x.csv", index=False)
        assert run_cli("route", table_router, tmp_path / "x.csv", "--out", out) == 2
        assert message in capsys.readouterr().err
    assert read_files(tmp_path).keys() == {"routes.csv", "x.csv"} and out.read_text() == previous_output


def test_neither_input_nor_router_is_overwritten(router_directory, tmp_path):
    (tmp_path / "in").mkdir()
    np.save(file := tmp_path / "in" / "x.npy", X)
    (tmp_path / "link.csv").symlink_to(file)
    before = read_files(tmp_path)
    for samples, out in (
        (file, file),
        (file, tmp_path / "link.csv"),
        (tmp_path / "link.csv", file),
        (file.parent, file),
        (file.parent, file.parent / "routes.csv"),
        (file, router_directory / "router.json"),
    ):
        with pytest.raises(InputError, match="would overwrite"):
            gatelab.route(router_directory, samples, out)
    assert read_files(tmp_path) == before


def test_out_replaces_only_an_output_of_route(shared_router, tmp_path):
    out = tmp_path / "routes.csv"
    out.touch()
    for row_count, top_k in ((5, 3), (2, 1)):
        gatelab.route(shared_router, X[:row_count], out, top_k=top_k)
        assert len(pd.read_csv(out)) == row_count
    annotated = pd.read_csv(out).assign(checked=True).to_csv(index=False).encode()
    for content in (annotated, b"item,cost\nrent,900\n", b"sample,expert\n0,a\n", b"\n", bytes(range(256))):
        out.write_bytes(content)
        with pytest.raises(InputError, match="not an output of route"):
            gatelab.route(shared_router, X, out)
        assert out.read_bytes() == content


def test_out_cannot_be_inside_a_directory_that_a_suite_file_names(shared_router, tmp_path):
    for name in "ab":
        write_blob_suite(tmp_path / name, seed=ord(name))
    (tmp_path / "suite.yaml").write_text("experts: {a: a, b: b}")
    with pytest.raises(InputError, match="modify the input"):
        gatelab.route(shared_router, tmp_path / "suite.yaml", tmp_path / "b" / "routes.csv")


def test_match_by_domain(shared_router, tmp_path, capsys):
    x = FIVE["expert_1"][0]
    ranked, result = gatelab.match(shared_router, x, quiet=True), Router.load(shared_router).route(x)
    assert ranked[0].expert == "expert_1"
    for each in ranked:
        models = np.array(result.expert) == each.expert
        assert (each.domain, each.accepted) == pytest.approx(
            (models.mean(), (models & ~result.rejected.numpy()).mean())
        )
    np.save(tmp_path / "far.npy", x + 40)
    assert run_cli("match", shared_router, tmp_path / "far.npy") == 0
    assert "unlike every expert's" in capsys.readouterr().err


def test_commands_escape_terminal_codes_and_quote_suggested_arguments(tmp_path, capsys):
    suite = {"a\x1b[2J": FIVE["expert_0"], "b": FIVE["expert_1"]}
    ProgressDisplay().print_suite(load_suite(suite))
    router = export_router(tmp_path / "my runs", suite=suite)
    gatelab.route(router, X, tmp_path / "routes.csv")
    gatelab.match(router, X)
    gatelab.add(router, "new expert", FIVE["expert_2"])
    assert run_cli("remove", router, "unknown") == 2
    output = "".join(capsys.readouterr())
    assert "\x1b" not in output and output.count(r"a\x1b[2J") >= 4
    assert f"gatelab calibrate '{router}' SUITE 'new expert=INPUT'" in output


def test_match_by_class_mix_distinguishes_experts_of_one_domain(tmp_path):
    rng = np.random.default_rng(0)

    def make_patient_data(positive_share, count=400):
        y = (np.arange(count) < positive_share * count).astype(int)
        return rng.normal(size=(count, 4)) + 8 * y[:, None], y

    suite = {"screening": make_patient_data(0.1), "ward": make_patient_data(0.8)}
    router = export_router(
        tmp_path, "suite.shared_labels=true", suite=suite, gate="density", false_rejection=0.0
    )
    ranked = gatelab.match(router, make_patient_data(0.7)[0], by="class_mix")
    assert [(each.expert, round(each.class_mix, 2)) for each in ranked] == [("ward", 0.9), ("screening", 0.4)]


def test_a_router_reads_the_column_of_text_that_it_was_fitted_on(tmp_path):
    rng = np.random.default_rng(0)
    topics = {"bank": "money account loan transfer", "food": "pasta recipe oven tomato"}
    suite = {
        name: pd.DataFrame(
            {"text": "see below", "Body": [" ".join(rng.choice(w.split(), 6)) for _ in range(30)]}
        )
        for name, w in topics.items()
    }
    router = Router.load(export_router(tmp_path, "text=body", suite=suite))
    for name, frame in suite.items():
        assert set(router.route(frame).expert) == {name}
    assert router.route({"text": "pasta in the oven"}).expert == ["food"]


def test_a_later_expert_needs_no_column_that_the_study_left_out(tmp_path):
    frames = {name: pd.DataFrame(x, columns=COLUMNS) for name, (x, _) in FIVE.items()}
    late = frames.pop("expert_4")
    table = pd.concat([frame.assign(site=name, remark=1.5) for name, frame in frames.items()])
    router = export_router(tmp_path, "expert=site", "ignore=remark", "balance=false", suite=table)
    gatelab.add(router, "late", late, quiet=True)
    assert Router.load(router).names == (*frames, "late")

    gatelab.remove(router, "expert_0", quiet=True)
    gatelab.add(router, "expert_0", table, quiet=True)  # only its own rows
    assert {expert.validation_samples for expert in Router.load(router).manifest.experts} == {60}
    with pytest.raises(InputError, match="Unknown expert in"):
        gatelab.add(router, "stranger", table)


def test_routes_are_printed_to_a_text_only_stdout(shared_router, monkeypatch):
    monkeypatch.setattr("sys.stdout", shown := io.StringIO())
    gatelab.route(shared_router, X[:3], quiet=True)
    assert len(pd.read_csv(io.StringIO(shown.getvalue()))) == 3

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import gatelab
from gatelab import InputError, Router
from gatelab.routing.store import RouterStore
from tests.helpers import run_cli
from tests.routing.helpers import FIVE, SUITE, X, compare, export_router, read_files

NEW_EXPERT = FIVE["expert_3"]
FOUR_EXPERTS = SUITE | {"expert_3": NEW_EXPERT}
UNSCALED = {"encoder": "vector", "encoder.scale": "none"}  # so that three experts and four have one encoder


@pytest.mark.parametrize("gate", ["autoencoder", "expert_gate", "density", "knn", "centroid"])
def test_other_experts_scores_stay_bit_identical(study, tmp_path, gate):
    router_directory = gatelab.export(study, tmp_path / "router", gate=gate)
    original, before = read_files(router_directory), Router.load(router_directory)
    gatelab.add(router_directory, "new", NEW_EXPERT)
    for x in (X, X[:1]):
        assert Router.load(router_directory).scores(x)[:, :3].equal(before.scores(x))
    gatelab.remove(router_directory, "new")
    assert read_files(router_directory).keys() == original.keys()
    assert Router.load(router_directory).predict(X).columns() == before.predict(X).columns()
    gatelab.remove(router_directory, "expert_0")
    assert Router.load(router_directory).scores(X).equal(before.scores(X)[:, 1:])


@pytest.mark.parametrize(
    "arguments",
    [("gate=autoencoder", "train.epochs=2", "train.lr=0.1"), ("gate=density", "suite.shared_labels=true")],
)
def test_add_and_calibrate_equal_a_study_that_includes_the_expert(tmp_path, arguments):
    keys = {"seed": 7, "split_seed": 3, "balance": True, "end_to_end": True}
    updated = export_router(tmp_path / "three", UNSCALED, *arguments, **keys)
    before = read_files(updated)
    with pytest.raises(InputError, match="--calibrate"):
        gatelab.add(updated, "expert_3", NEW_EXPERT)
    with pytest.raises(InputError, match="none for expert_1, expert_2"):
        gatelab.add(updated, "expert_3", NEW_EXPERT, calibrate={"expert_0": SUITE["expert_0"]})
    assert read_files(updated) == before

    gatelab.add(updated, "expert_3", NEW_EXPERT, calibrate=SUITE)
    from_scratch = export_router(tmp_path / "four", UNSCALED, *arguments, suite=FOUR_EXPERTS, **keys)
    actual, expected = (
        Router.load(router_directory).predict(X) for router_directory in (updated, from_scratch)
    )
    assert (actual.expert, actual.fine_class, actual.answer) == (
        expected.expert,
        expected.fine_class,
        expected.answer,
    )
    assert np.allclose(actual.score, expected.score, atol=1e-3)
    assert np.allclose(actual.confidence, expected.confidence, atol=1e-3)
    assert (actual.rejected != expected.rejected).sum() <= 1  # one sample is the threshold


def test_a_stale_confidence_is_withheld_until_calibrated(router_directory, tmp_path, capsys):
    (tmp_path / "suite").mkdir()
    for name, (x, y) in FOUR_EXPERTS.items():
        np.savez(tmp_path / ("suite" if name in SUITE else "") / f"{name}.npz", x=x, y=y)
    new = tmp_path / "expert_3.npz"
    assert run_cli("add", router_directory, "new", new) == 0
    assert "gatelab calibrate" in capsys.readouterr().err
    result = Router.load(router_directory).predict(X)
    assert result.confidence is None and set(result.columns()["confidence_2"]) == {None}
    assert run_cli("calibrate", router_directory, tmp_path / "suite") == 2
    assert run_cli("calibrate", router_directory, tmp_path / "suite", f"new={new}") == 0
    assert "on 240 samples" in capsys.readouterr().err
    assert Router.load(router_directory).route(X).confidence is not None
    assert (
        run_cli(
            "calibrate",
            router_directory,
            tmp_path / "suite",
            f"new={new}",
            "--held-out",
            "--false-rejection",
            0.5,
        )
        == 0
    )
    assert Router.load(router_directory).route(X[:960]).rejected.float().mean() == pytest.approx(
        0.5, abs=0.01
    )


def test_new_expert_with_another_score_range_gets_its_own_threshold(tmp_path):
    router_directory = export_router(tmp_path, UNSCALED, gate="density")
    rng, before = np.random.default_rng(1), Router.load(router_directory)
    broad, fresh = 60 + 20 * rng.normal(size=(2, 2000, 8))
    gatelab.add(router_directory, "broad", broad)
    after = Router.load(router_directory)
    result = after.route(fresh)
    assert set(result.expert) == {"broad"}
    assert (result.score[:, 0] < before.decision.threshold).all()
    assert 0.02 < result.rejected.float().mean() < 0.08
    old, new = before.route(X), after.route(X)
    stayed = old.index[:, 0] == new.index[:, 0]
    assert old.rejected[stayed].any() and old.rejected[stayed].equal(new.rejected[stayed])


def test_calibrate_fits_offsets_for_a_starved_new_expert(tmp_path):
    rng = np.random.default_rng(0)
    large = {"near": rng.normal(size=(2000, 32)), "far": rng.normal(size=(200, 32)) + 9}
    small, fresh = (rng.normal(size=(count, 32)) + 0.45 for count in (80, 500))
    router_directory = export_router(tmp_path, suite=large, gate="knn")
    gatelab.add(router_directory, "small", small)
    assert Router.load(router_directory).route(fresh).expert.count("small") < 125
    gatelab.calibrate(router_directory, large, {"small": small})
    assert Router.load(router_directory).route(fresh).expert.count("small") > 250


def test_confidence_stays_calibrated_after_a_removal(tmp_path):
    rng = np.random.default_rng(0)
    fit, fresh = (
        {f"e{e}": rng.normal(size=(4000, 3)) + 1.5 * np.eye(3)[e] for e in range(3)} for _ in range(2)
    )
    router_directory = export_router(tmp_path, suite=fit, gate="density")
    gatelab.remove(router_directory, "e2")
    result = Router.load(router_directory).route(np.concatenate([fresh["e0"], fresh["e1"]]))
    accuracy = np.mean(result.index[:, 0].numpy() == np.repeat([0, 1], 4000))
    assert 0.8 < accuracy < 0.9 and result.confidence.mean() == pytest.approx(accuracy, abs=0.02)


def test_adding_reads_one_other_expert_and_rewrites_none(router_directory, monkeypatch):
    parts, read, tensors = sorted((router_directory / "parts").rglob("*")), [], RouterStore.load_tensors
    inodes, manifest = [part.stat().st_ino for part in parts], RouterStore(router_directory).load_manifest()
    monkeypatch.setattr(
        RouterStore, "load_tensors", lambda store, part: read.append(part) or tensors(store, part)
    )
    gatelab.add(router_directory, "new", NEW_EXPERT)
    assert read == [manifest.weights, manifest.experts[0].scorer]
    assert [part.stat().st_ino for part in parts] == inodes


@pytest.mark.parametrize("change", ["add", "remove", "export"])
def test_interrupted_update_leaves_the_old_or_the_new_router(
    study, router_directory, tmp_path, monkeypatch, change
):
    """The directory is copied before each file operation, which simulates a kill at that point."""
    snapshots, number, copying = [], count(), []

    def wrap_with_snapshot(step):
        def snapshot_then_call(*arguments, **keywords):
            if not copying:
                copying.append(True)
                snapshots.append(shutil.copytree(router_directory, tmp_path / str(next(number))))
                copying.clear()
            return step(*arguments, **keywords)

        return snapshot_then_call

    old = Router.load(router_directory).predict(X[::20]).columns()
    with monkeypatch.context() as patch:
        for owner, name in ((os, "fsync"), (Path, "replace"), (Path, "unlink"), (Path, "write_bytes")):
            patch.setattr(owner, name, wrap_with_snapshot(getattr(owner, name)))
        if change == "add":
            gatelab.add(router_directory, "new", NEW_EXPERT[0])
        elif change == "remove":
            gatelab.remove(router_directory, "expert_1")
        else:
            gatelab.export(study, router_directory, gate="centroid", replace=True)
    new = Router.load(router_directory).predict(X[::20]).columns()
    is_new = [[old, new].index(Router.load(snapshot).predict(X[::20]).columns()) for snapshot in snapshots]
    assert is_new == sorted(is_new) and set(is_new) == {0, 1}

    last_old = snapshots[is_new.index(1) - 1]
    gatelab.remove(last_old, "expert_2")
    left = {path.name for path in (last_old / "parts").iterdir()}
    assert left == set(RouterStore(last_old).load_manifest().list_parts()) and not list(
        last_old.glob(".draft*")
    )


def test_concurrent_adds_lose_nothing(router_directory):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda n: gatelab.add(router_directory, f"new_{n}", NEW_EXPERT[0] + 50 * n), range(1, 5))
        )
    router = Router.load(router_directory)
    for n in range(1, 5):
        assert set(router.predict(NEW_EXPERT[0] + 50 * n, top_k=1).answer) == {f"new_{n}"}


def test_expert_with_another_input_form_extends_the_accepted_inputs(tmp_path):
    router_directory = export_router(tmp_path, encoder="pixels")
    images = np.random.default_rng(0).integers(0, 256, (20, 12, 12), np.uint8)
    with pytest.raises(InputError, match="fitted on vectors of 8"):
        Router.load(router_directory).route(images)
    gatelab.add(router_directory, "photos", images)
    assert set(Router.load(router_directory).route(images).expert) == {"photos"}


def test_rejected_updates_modify_no_file(study, router_directory, tmp_path):
    joint, before = gatelab.export(study, tmp_path / "joint", gate="mlp"), read_files(tmp_path)
    for call, message in (
        (lambda: gatelab.add(joint, "new", NEW_EXPERT), "needs a refit"),
        (lambda: gatelab.remove(joint, "expert_0"), "needs a refit"),
        (lambda: gatelab.add(router_directory, "expert_0", NEW_EXPERT), "already"),
        (lambda: gatelab.add(router_directory, "", NEW_EXPERT), "name"),
        (lambda: gatelab.add(router_directory, "new", NEW_EXPERT[0][:, :5]), "vectors of 5"),
        (lambda: gatelab.add(router_directory, "new", NEW_EXPERT[0][:2]), "Add samples"),
        (lambda: gatelab.add(tmp_path / "typo", "new", NEW_EXPERT), "not a router"),
        (lambda: gatelab.calibrate(router_directory, SUITE, {"expert_1": X}), "not the data that expert_1"),
        (lambda: gatelab.remove(router_directory, "expert0"), "Did you mean 'expert_0'"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert read_files(tmp_path) == before
    assert [run_cli("remove", router_directory, name) for name in SUITE] == [0, 0, 2]
    assert b"expert_0" not in b"".join(read_files(router_directory).values())


def test_add_to_a_router_with_one_expert(tmp_path):
    router_directory = gatelab.export(
        compare(tmp_path / "study", suite=dict(list(SUITE.items())[:2])), tmp_path / "router"
    )
    gatelab.remove(router_directory, "expert_0")
    gatelab.add(router_directory, "far", NEW_EXPERT[0] + 50)
    assert Router.load(router_directory).route(np.stack([X[0], X[0] + 50])).expert == ["expert_1", "far"]


@pytest.mark.parametrize("name", ["expert_1", "new"])
@pytest.mark.parametrize("change", [lambda x: x[::-1], lambda x: 10 * x], ids=["reordered", "rescaled"])
def test_calibrate_rejects_changed_data_of_the_same_size(router_directory, name, change):
    data = SUITE | {"new": NEW_EXPERT}
    gatelab.add(router_directory, "new", NEW_EXPERT, calibrate=SUITE)
    before, (x, y) = read_files(router_directory), data[name]
    with pytest.raises(InputError, match=f"not the data that {name}"):
        gatelab.calibrate(router_directory, data | {name: (change(x), y)})
    gatelab.calibrate(router_directory, data)
    assert read_files(router_directory) == before

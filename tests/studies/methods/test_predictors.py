import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from safetensors.torch import load_file

import gatelab
from gatelab.studies.methods.predictor.config import PREDICTORS
from gatelab.utils.errors import InputError
from tests.helpers import make_blob_suite

SHORT_TRAINING = {"generalist.epochs": 1, "train.epochs": 1, "partition.experts": 2, "quiet": True}
NETWORK = """
from torch import nn

def make():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.{}(), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(64, 99))
"""


def make_image_suite(side=8):
    rng, y = np.random.default_rng(0), np.arange(16) % 2
    return {name: (rng.integers(256, size=(16, side, side, 3), dtype=np.uint8), y) for name in "ab"}


@pytest.fixture(scope="module")
def all_predictors(tmp_path_factory):
    keys = {
        "predictor": list(PREDICTORS),
        "suite": make_blob_suite(samples=240, spread=0.5),
        "partition.experts": 4,
        "generalist": {"epochs": 2, "batch_size": 60},
        "train": {"epochs": 4, "batch_size": 60},
        "out": tmp_path_factory.mktemp("study"),
        "quiet": True,
    }
    return keys, gatelab.compare(keys)


def test_every_predictor_learns_vectors_and_has_no_routing_accuracy(all_predictors):
    results = all_predictors[1]
    for record in results.study.load_records():
        answers, truth = (
            results.study.load_predictions(record.key),
            results.study.load_ground_truth(record.data),
        )
        assert (
            record.metrics["end_to_end_accuracy"] == (answers["test_answer"] == truth["test_y"]).mean() > 0.9
        )
        assert "routing_accuracy" not in record.metrics
    assert list(results.table.gate) == list(PREDICTORS)


def test_baselines_get_the_trees_epochs_and_size(all_predictors):
    metrics = {record.gate: record.metrics for record in all_predictors[1].study.load_records()}
    assert {each["epochs"] for name, each in metrics.items() if name != "sparse_tree"} == {6}
    assert metrics["matched_base"]["parameters"] == pytest.approx(metrics["tree"]["parameters"], rel=0.05)


def test_the_sparse_tree_takes_the_fewest_branches_within_a_point_on_validation_data(all_predictors):
    records = {record.gate: record for record in all_predictors[1].study.load_records()}
    sparse, full = records["sparse_tree"], records["tree"].metrics["val_end_to_end_accuracy"]
    curve, k = sparse.by_top_k["val_end_to_end_accuracy"], sparse.metrics["branches_run"]
    assert curve[-1] == full
    assert [accuracy >= full - 0.01 for accuracy in curve[:k]] == [False] * (k - 1) + [True]
    assert sparse.metrics["end_to_end_accuracy"] == sparse.by_top_k["end_to_end_accuracy"][k - 1]


def test_a_second_run_trains_nothing(all_predictors, monkeypatch):
    monkeypatch.delattr(Trainer, "fit")
    keys, results = all_predictors
    assert gatelab.compare(keys).table.equals(results.table)


def test_tree_is_initialized_from_the_generalists_trunk_and_trains_it(tmp_path):
    def has_trunk_changed(rate):
        out = tmp_path / str(rate)
        gatelab.compare(
            SHORT_TRAINING, {"train.lr": rate}, predictor="tree", suite=make_blob_suite(), out=out
        )
        first, second = (
            load_file(next(out.rglob(f"{stage}-*/*.safetensors"))) for stage in ("generalist", "tree")
        )
        assert torch.equal(first["specialty"], second["specialty"])
        return not torch.allclose(first["trunk.1.0.weight"], second["trunk.1.0.weight"])

    assert (has_trunk_changed(1e-12), has_trunk_changed(0.1)) == (False, True)


def test_a_loss_that_diverges_fails_its_own_trial_alone(tmp_path):
    results = gatelab.compare(
        SHORT_TRAINING, "train.lr=1e30,0.1", predictor="mixture", suite=make_blob_suite(), out=tmp_path
    )
    assert list(results.table.status) == ["failed", "ok"]
    assert "the loss is nan" in results.failed[0].error


def test_a_users_network_is_cut_and_trained_again_when_it_changes(tmp_path):
    keys = {
        "architecture": f"{tmp_path}/net.py:make",
        "cut": "1",
        "images.size": 8,
        "out": tmp_path / "study",
    }
    for stages, activation in ((2, "ReLU"), (4, "Tanh")):
        (tmp_path / "net.py").write_text(NETWORK.format(activation))
        results = gatelab.compare(SHORT_TRAINING, keys, predictor="tree", suite=make_image_suite())
        assert list(results.table.status) == ["ok"]
        assert len(list(tmp_path.rglob("weights.safetensors"))) == stages


def test_a_change_in_a_sibling_module_trains_the_network_again(tmp_path):
    (tmp_path / "net.py").write_text(
        "from sizes_of_net import WIDTH\n" + NETWORK.replace("99", "WIDTH").format("ReLU")
    )
    keys = {
        "architecture": f"{tmp_path}/net.py:make",
        "cut": "1",
        "images.size": 8,
        "out": tmp_path / "study",
    }
    trial_keys = []
    for width in (99, 99, 100):
        (tmp_path / "sizes_of_net.py").write_text(f"WIDTH = {width}\n")
        (trial_key,) = gatelab.compare(
            SHORT_TRAINING, keys, predictor="tree", suite=make_image_suite()
        ).table["trial"]
        trial_keys.append(trial_key)
        for name, module in list(sys.modules.items()):  # as in a new process
            if str(vars(module).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]
    assert trial_keys[0] == trial_keys[1] != trial_keys[2]


def test_a_sweep_gives_each_predictor_the_same_number_of_settings(tmp_path):
    keys = {"suite": make_blob_suite(), "predictor": ["tree", "base"], "seed": 0, "jobs": 1, "out": tmp_path}
    table = gatelab.sweep(SHORT_TRAINING, "sweep.trials=2", **keys).table
    assert table.groupby("gate")["setting"].nunique().to_dict() == {"base": 2, "tree": 2}
    assert set(table.status) == {"ok"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("predictor=trea", "Did you mean 'tree'"),
        ("train.epoch=3", "Did you mean 'train.epochs'"),
        ("train.epochs=0", "epochs must be above 0"),
        ("architecture=resnet57", "Did you mean 'resnet56'"),
        ("architecture=nin", "takes whole images"),
        ("recipe=paper", "no recipe for mlp"),
        ("partition=lerned", "Did you mean 'learned'"),
        ("partition.experts=7", "6 classes cannot fill 7"),
        ("partition=given suite.shared_labels=true", "no class in common"),
        ("predictor=sparse_tree partition.experts=2 top_k=3", "more than the 2 experts"),
        ("top_k=2", "No listed predictor takes top_k"),
        ("predictor=matched_base architecture=timm:resnet18", "cannot widen"),
        ("gate=mlp", "is for gates"),
        ("trainer.max_epochs=3", "train.epochs"),
        ("trainer.precision=17", "Lightning refuses"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        gatelab.compare("predictor=tree", *overrides.split(), suite=make_blob_suite(), out=tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_two_processes_train_what_one_does(tmp_path):
    """Without batch norm or augmentation, sharing each batch changes nothing but rounding."""
    suite = tmp_path / "suite"
    suite.mkdir()
    for name, (x, y) in make_image_suite().items():
        np.savez(suite / f"{name}.npz", x=x, y=y)
    overrides = [
        *("predictor=tree", f"suite={suite}", "architecture=alexnet_quick", "recipe=paper", "images.size=8"),
        *("generalist.epochs=2", "generalist.mirror=false", "train.epochs=2", "partition.experts=2"),
        *("generalist.batch_size=8", "train.batch_size=8", "trainer.accelerator=cpu", "threads=1"),
    ]
    gatelab.compare(*overrides, out=tmp_path / "one", quiet=True)
    (script := tmp_path / "run.py").write_text("from gatelab.cli import main\nmain()")
    ddp = ["trainer.strategy=ddp", "trainer.devices=2", f"out={tmp_path / 'two'}"]
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    process = subprocess.Popen(
        [sys.executable, script, "compare", *overrides, *ddp],
        env=os.environ | loopback,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        printed = process.communicate(timeout=300)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert (process.returncode, printed.count("Predictors.")) == (0, 1)
    one, two = (
        load_file(next(tmp_path.glob(f"{out}/checkpoints/*/tree-*/*.safetensors"))) for out in ("one", "two")
    )
    torch.testing.assert_close(one, two, rtol=1e-3, atol=1e-5)
    (predictions,) = tmp_path.glob("two/trials/*/predictions.npz")
    assert np.load(predictions)["test_answer"].shape == (8,)

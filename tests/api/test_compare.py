import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

import gatelab
from gatelab import Gate, InputError, SuiteDataModule
from gatelab.gates import registry
from tests.helpers import make_blob_suite, run_cli, write_blob_suite

FAST = ["train.epochs=2", "end_to_end=false", "jobs=1"]
FIGURES = ["routing_accuracy", "balanced_accuracy", "val_balanced_accuracy", "calibration_error"]
USERS_GATE = """
import torch
from torch import nn
from gatelab import Gate

class Mine(Gate):
    def __init__(self, shape, poison: bool = False):
        super().__init__(shape)
        self.net, self.poison = nn.Linear(shape.features, shape.experts), poison

    def forward(self, x):
        return self.net(x) * (torch.nan if self.poison and self.seed == 1 else 1)
"""


@pytest.fixture
def suite(tmp_path):
    return f"suite={write_blob_suite(tmp_path / 'blobs', spread=4)}"


def test_results_have_the_documented_columns_and_the_suite_summary_is_printed(tmp_path, suite, capsys):
    assert (
        run_cli("compare", suite, "gate=knn,mlp", "gate.k=1,3", "seed=0,1", f"out={tmp_path}/s", *FAST) == 0
    )
    table = pd.read_csv(tmp_path / "s/results.csv")
    assert list(table)[:7] == ["suite", "encoder", "partition", "gate", "setting", "seed", "status"]
    assert len(table) == 6
    assert table[table.gate == "knn"]["gate.k"].tolist() == [1, 1, 3, 3]
    assert table[FIGURES].stack().between(0, 1).all()
    printed = capsys.readouterr()
    assert "expert_2" in printed.err
    assert "chance" in printed.out


def test_expert_model_training_is_announced_only_when_it_runs(tmp_path, suite, capsys):
    for gate, announced in (("centroid", True), ("knn", False)):
        gatelab.compare(suite, gate=gate, seed=[0, 1], jobs=1, out=tmp_path / "s")
        assert ("the experts' models first (sets: 2)" in capsys.readouterr().err) == announced


def test_same_seed_gives_the_same_metrics_for_any_job_count(tmp_path, suite):
    one, two = (
        gatelab.compare(
            suite, *FAST, gate="mlp,autoencoder", seed=[0, 1], jobs=jobs, out=tmp_path / str(jobs)
        ).table
        for jobs in (1, 2)
    )
    assert one[FIGURES].equals(two[FIGURES])
    assert one.calibration_error.is_unique


def test_seeds_0_0_1_give_equal_equal_different_draws_from_every_generator(tmp_path):
    draws = []

    class RandomDrawGate(Gate):
        def fit(self, data, train):
            draws.append((random.random(), np.random.rand(), torch.rand(()).item()))

        def forward(self, x):
            return x[:, :3]

    for index, seed in enumerate((0, 0, 1)):
        gatelab.compare(
            *FAST, suite=make_blob_suite(), gate=RandomDrawGate, seed=seed, out=tmp_path / str(index)
        )
    assert [(first == again, first == other) for first, again, other in zip(*draws, strict=True)] == [
        (True, False)
    ] * 3


def test_a_nan_loss_fails_its_trial_by_name_and_the_others_run(tmp_path, suite, capsys):
    (tmp_path / "mine.py").write_text(USERS_GATE)
    words = [f"gate={tmp_path}/mine.py:Mine,knn", "gate.poison=true", f"out={tmp_path}/s"]
    assert run_cli("compare", suite, *words, *FAST) == 1
    assert pd.read_csv(tmp_path / "s/results.csv").status.tolist() == ["ok", "failed", "ok", "ok", "ok", "ok"]
    assert (
        "gate.poison=true train.epochs=2 seed=1 failed: DivergenceError: the loss of Mine is nan"
        in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("suite=demoo", "'demo'"),
        ("gate.k=0", "k must be above 0"),
        ("gate.dropout=2", "dropout"),
        ("sed=1", "'seed'"),
    ],
)
def test_bad_input_exits_2_before_anything_is_written(tmp_path, suite, capsys, word, message):
    assert run_cli("compare", suite, word, f"out={tmp_path}/s") == 2
    printed = capsys.readouterr().err
    assert message in printed
    assert "Traceback" not in printed
    assert not (tmp_path / "s").exists()


def test_a_directory_with_other_results_is_not_overwritten(tmp_path, suite):
    (tmp_path / "results.csv").write_text("mine")
    assert run_cli("compare", suite, "gate=knn", f"out={tmp_path}") == 2
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_run_takes_seeds_but_no_grid(tmp_path, suite):
    assert len(gatelab.run(suite, *FAST, gate="knn", seed=[0, 1], out=tmp_path / "s").table) == 2
    with pytest.raises(InputError, match="Use compare"):
        gatelab.run(suite, gate="knn,mlp", out=tmp_path / "s")


def test_gate_that_mutates_its_data_or_has_unregistered_state_affects_no_other_gate(tmp_path):
    class MutatingGate(Gate):
        def fit(self, data, train):
            self.means = torch.stack([own.x.mean(0) for own in data.by_expert(3)])
            data.x.zero_()

        def forward(self, x):
            return -torch.cdist(x, self.means)

    results = gatelab.compare(
        *FAST, suite=make_blob_suite(), gate=[MutatingGate, "centroid"], seed=0, out=tmp_path
    )
    assert results.table.balanced_accuracy.tolist() == [1, 1]
    assert "cannot be exported" in results.study.load_records()[0].notes[0]


def test_a_datamodule_is_a_suite(tmp_path):
    results = gatelab.compare(
        *FAST, suite=SuiteDataModule(make_blob_suite()), gate="knn", seed=0, out=tmp_path
    )
    assert results.table.balanced_accuracy[0] == 1


def test_installed_package_can_register_a_gate(monkeypatch, tmp_path, capsys):
    (tmp_path / "offered.py").write_text(USERS_GATE)
    (metadata := tmp_path / "offered-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: offered\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[gatelab.gates]\ntheirs = offered:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert registry.find_gate("theirs").cls.__name__ == "Mine"
    assert run_cli("list") == 0
    assert {"theirs", "autoencoder", "demo", "pixels"} <= set(capsys.readouterr().out.split())


def test_help_imports_no_slow_library_and_importing_preserves_random_state():
    script = """
import pkgutil, random, sys
from gatelab.cli import main
try:
    main(["--help"])
except SystemExit:
    assert not {"torch", "numpy", "pandas"} & set(sys.modules)
import numpy, torch, gatelab
import rich.style  # it draws an id
state = lambda: (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
before = state()
[getattr(gatelab, name) for name in dir(gatelab)]
for package in ("gates", "encoders", "experts", "datamodules"):  # some of their modules load only when named
    for module in pkgutil.iter_modules([f"{gatelab.__path__[0]}/{package}"]):
        __import__(f"gatelab.{package}.{module.name}")
assert state() == before
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "compare" in process.stdout


def test_python_takes_objects_numpy_numbers_and_unknown_data_in_memory(tmp_path):
    class Activated(Gate):
        def __init__(self, shape, hidden=4, activation=torch.nn.ReLU):
            super().__init__(shape)
            layers = (
                torch.nn.Linear(shape.features, hidden),
                activation(),
                torch.nn.Linear(hidden, shape.experts),
            )
            self.net = torch.nn.Sequential(*layers)

        def forward(self, x):
            return self.net(x)

    fits = []
    callback = LambdaCallback(on_fit_start=lambda *_: fits.append(1))
    keys = {
        "gate.hidden": np.int64(8),
        "suite.unknown": np.full((9, 8), 50.0),
        "trainer.callbacks": [callback],
    }
    results = gatelab.compare(
        *FAST, keys, suite=make_blob_suite(), gate=[Activated, "knn"], seed=np.arange(2), jobs=2, out=tmp_path
    )
    assert len(fits) == 2
    assert results.table.unknown_auroc.tolist()[2:] == [1, 1]
    assert results.table.unknown_rejection_rate.tolist()[2:] == [1, 1]


def test_export_of_results_ignores_later_trials_of_the_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = gatelab.compare(*FAST, suite=make_blob_suite(), gate="centroid", seed=0, quiet=True)
    other = gatelab.compare(*FAST, suite=make_blob_suite(experts=2), gate="knn", seed=0, quiet=True)
    assert other.study.directory != first.study.directory
    changed = gatelab.compare(*FAST, suite=make_blob_suite(seed=1), gate="knn", seed=0, quiet=True)
    assert changed.study.directory != first.study.directory
    extended = gatelab.compare(*FAST, suite=make_blob_suite(), gate="knn", seed=0, quiet=True)
    assert extended.study.directory == first.study.directory
    assert gatelab.Router.load(gatelab.export(first, "router", quiet=True)).manifest.gate == "centroid"


def test_study_directory_inside_the_data_is_rejected(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_blob_suite(tmp_path / "data"))
    before = sorted(tmp_path.rglob("*.*"))
    assert run_cli("compare", "suite=.", "gate=knn") == 2
    assert "would be inside the data" in capsys.readouterr().err
    assert run_cli("compare", "suite=.", "gate=knn", "out=..") == 2
    assert [file for file in sorted(tmp_path.rglob("*.*")) if file.name != ".lock"] == before


def test_a_metric_that_no_trial_can_have_is_refused(tmp_path):
    keys = {"suite": make_blob_suite(), "gate": "knn", "metric": "end_to_end_accuracy", "out": tmp_path}
    for word, message in [
        ("suite.labels=false", "needs class labels"),
        ("end_to_end=false", "cannot be combined with"),
    ]:
        with pytest.raises(InputError, match=message):
            gatelab.compare(word, **keys)


def test_the_version_is_printed(capsys):
    assert run_cli("--version") == 0
    assert capsys.readouterr().out == f"gatelab {gatelab.__version__}\n"

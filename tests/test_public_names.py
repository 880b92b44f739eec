"""Every Python name that the manual of release 0.1.0 shows must keep working, by the path that it shows."""

import inspect
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch

import gatelab
from tests.helpers import make_blob_suite

IMPORTABLE_NAMES = {
    "gatelab": (
        "compare run sweep growth report reproduce check check_gate list export onnx route match add remove "
        "calibrate serve fit Gate PerExpertGate Scorer Trainable Train Range Recipe Uses Samples Shape "
        "Router GateModule SuiteDataModule InputError Study"
    ),
    "gatelab.datamodules": "describe encode_suite load_suite DATASETS SuiteDataModule EncodedSuite",
    "gatelab.encoders": "default_encoder make_encoder",
    "gatelab.samples.readers": "read_dataset as_dataset read_experts as_experts read_chunks",
    "gatelab.gates.density": "DensityGate",
    "gatelab.gates.mlp": "MLPGate",
}
PARAMETER_NAMES = {
    "gatelab:export": "gate suite encoder partition trial onnx replace",
    "gatelab:report": "wandb samples",
    "gatelab:route": "out top_k answers allow",
    "gatelab:match": "by allow",
    "gatelab:add": "model calibrate allow",
    "gatelab:calibrate": "held_out false_rejection balance allow",
    "gatelab:serve": "host port allow",
    "gatelab:onnx": "allow",
    "gatelab:Range": "low high log",
    "gatelab:Uses": "all_data",
    "gatelab:Recipe": "epochs batch_size optimizer lr momentum weight_decay schedule step_epochs",
    "gatelab:Train.__call__": "modules data on_epoch_end recipe",
    "gatelab:Gate.forward": "x",
    "gatelab:Gate.loss": "batch",
    "gatelab:Gate.fit": "data train",
    "gatelab:Gate.classify": "x expert",
    "gatelab:Gate.on_train_start": "data",
    "gatelab:Gate.on_train_end": "data",
    "gatelab:Scorer.loss": "batch",
    "gatelab:Scorer.fit": "data train",
    "gatelab:Router.load": "allow",
    "gatelab:Router.route": "samples top_k fine answers",
    "gatelab:Router.predict": "samples top_k",
    "gatelab:Router.encode": "samples",
    "gatelab:Router.route_encoded": "x",
    "gatelab:Router.scores": "samples",
    "gatelab.datamodules:load_folds": (
        "split split_seed data_dir name labels shared_labels train_samples by_subject options models unknown"
    ),
    "gatelab.samples.readers:read_chunks": "path size expects",
}
OPTIONAL_READER_KEYWORDS = "label expert split_by group id text ignore features categorical header delimiter"
COMMON_KEYS = {"seed": 0, "jobs": 1, "quiet": True}


def assert_attributes(instance, names):
    assert [name for name in names.split() if not hasattr(instance, name)] == []


@pytest.fixture(scope="module")
def suite():
    return make_blob_suite(samples=32, features=3)


@pytest.fixture(scope="module")
def results(suite, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("public_names") / "study"
    return gatelab.compare(suite=suite, gate=["density", "knn"], out=output_directory, **COMMON_KEYS)


@pytest.mark.parametrize(("module", "names"), IMPORTABLE_NAMES.items(), ids=IMPORTABLE_NAMES)
def test_names_are_importable(module, names):
    assert_attributes(import_module(module), names)


@pytest.mark.parametrize(("reference", "names"), PARAMETER_NAMES.items(), ids=PARAMETER_NAMES)
def test_callables_accept_the_documented_keywords(reference, names):
    module, _, path = reference.partition(":")
    target = import_module(module)
    for attribute in path.split("."):
        target = getattr(target, attribute)
    assert set(names.split()) <= set(inspect.signature(target).parameters)


def test_results_have_the_documented_attributes(results):
    assert {"gate", "seed", "balanced_accuracy"} <= set(results.table)
    leaderboard = results.verdict.leaderboards[0]
    assert results.verdict.winner.label == leaderboard.winner.label
    assert {row.label for row in leaderboard.ties} <= {row.label for row in leaderboard.rows}
    assert len(leaderboard.rows) == 2
    for row in leaderboard.rows:
        assert_attributes(row, "label difference")
        assert row.intervals["balanced_accuracy"] is not None and row.mean("fit_seconds") >= 0


def test_routes_have_the_documented_attributes(results, suite, tmp_path):
    router, samples = gatelab.Router.load(gatelab.export(results, tmp_path / "router")), suite["expert_0"][0]
    routes = router.route(samples, top_k=2, fine=False, answers=False)
    assert routes.index.shape == routes.score.shape == routes.confidence.shape == (32, 2)
    assert len(routes.rejected) == 32 and "expert" in routes.columns()
    assert router.route_encoded(router.encode(samples)).expert == routes.expert
    assert router.scores(samples).shape == (32, 3)
    predictions = router.predict(samples, top_k=1)
    assert len(predictions.fine_class) == len(predictions.answer) == 32


def test_growth_returns_a_table(suite, tmp_path):
    table = gatelab.growth(suite=suite, gate="centroid", out=tmp_path / "study", **COMMON_KEYS).table
    assert {"balanced_accuracy", "experts", "gate"} <= set(table)


def test_suites_have_the_documented_attributes(suite):
    from gatelab.datamodules import describe, encode_suite, load_suite

    loaded = load_suite(suite, split_seed=0)
    assert [expert.name for expert in describe(loaded)] == list(suite)
    assert_attributes(describe(loaded)[0], "name kind train val test origin")
    encoded = encode_suite(loaded)
    assert_attributes(encoded.shape, "features experts sample names classes class_names")
    for samples in (encoded.train, encoded.val, encoded.test):
        assert isinstance(samples, gatelab.Samples)
        assert len(samples.x) == len(samples.expert) == len(samples.y)
        assert len(list(samples.by_expert(encoded.shape.experts))) == 3


def test_data_modules_and_gates_have_the_documented_attributes(suite):
    from gatelab.datamodules import DATASETS
    from gatelab.gates.density import DensityGate

    data = gatelab.SuiteDataModule(suite, encoder="vector", batch_size=8)
    batch = next(iter(data.train_dataloader()))
    assert batch.x.shape == (8, data.shape.features)
    assert len(DATASETS["digits"](batch_size=64).shape.sample) > 0
    gate = gatelab.fit(DensityGate(data.shape), data)
    assert_attributes(gate, "shape recipe search_space uses notes scorer")
    assert gate.scores(batch.x).shape == (8, 3)
    assert isinstance(gatelab.GateModule(gate), torch.nn.Module)


def test_readers_and_encoders_have_the_documented_attributes(tmp_path):
    from gatelab.encoders import default_encoder, make_encoder
    from gatelab.samples.readers import as_dataset, read_chunks

    frame = pd.DataFrame({"kg": [1.5, np.nan, 4.5], "skin": ["red", "Red", "green"], "kind": [0, 0, 1]})
    dataset = as_dataset(frame, label="kind")
    assert_attributes(dataset, "raw notes")
    assert dataset.raw.describe()
    encoder = make_encoder(default_encoder([dataset.raw]))
    encoder.fit([dataset.raw])
    assert encoder(dataset.raw)[0].tolist() == [-0.5, 0, 0, 1]
    frame.drop(columns="kind").to_csv(tmp_path / "rows.csv", index=False)
    assert len(list(read_chunks(tmp_path / "rows.csv", 2, expects=encoder.form))) == 2


def test_readers_accept_the_documented_options(tmp_path):
    from gatelab.samples.readers import read_dataset

    options = dict.fromkeys(OPTIONAL_READER_KEYWORDS.split())
    options |= {"encoding": "utf-8", "decimal": "point", "arrays": "vectors"}
    np.save(tmp_path / "rows.npy", np.eye(3))
    assert len(read_dataset(tmp_path / "rows.npy", **options).raw) == 3

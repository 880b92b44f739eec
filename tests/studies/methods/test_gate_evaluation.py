from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import gatelab
from gatelab.datamodules import encode_suite, load_suite
from gatelab.gates import find_gate
from gatelab.studies.config import EvaluationConfig
from gatelab.studies.methods.gate.evaluation import evaluate_gate
from tests.helpers import make_blob_suite


@pytest.fixture(scope="module")
def data():
    encoded = encode_suite(load_suite(make_blob_suite(samples=400, spread=4.0)))
    return replace(encoded, unknown=1.5 * torch.randn(50, 8, generator=torch.Generator().manual_seed(0)))


@pytest.fixture(scope="module")
def gate(data):
    return gatelab.fit(find_gate("knn").build(data.shape, {}), data.train)


@pytest.mark.parametrize("balance", [False, True])
def test_test_data_and_unknown_data_affect_no_selection(gate, data, balance):
    other = replace(data, test=replace(data.test, x=2 * data.test.x.flip(0)), unknown=data.unknown + 9)
    first, second = (evaluate_gate(gate, each, EvaluationConfig(balance), None) for each in (data, other))
    assert first.rule.decision == second.rule.decision
    for name, value in first.metrics.items():
        if name.endswith("accuracy"):
            assert (value == second.metrics[name]) == name.startswith("val_"), name


def test_offsets_are_evaluated_on_samples_that_did_not_fit_them():
    noise = encode_suite(load_suite(make_blob_suite(experts=20, samples=16, spread=1e4)))
    fitted = gatelab.fit(find_gate("centroid").build(noise.shape, {}), noise.train)
    rule = evaluate_gate(fitted, noise, EvaluationConfig(balance=True), None).rule
    assert (
        not rule.route_validation().expert[:, 0].equal(rule.decision(fitted.scores(noise.val.x)).expert[:, 0])
    )


def test_rejection_is_measured_on_the_best_raw_scores(gate, data):
    metrics = evaluate_gate(gate, data, EvaluationConfig(False, false_rejection=0.2), None).metrics
    val, known, unknown = (gate.scores(x).amax(1).numpy() for x in (data.val.x, data.test.x, data.unknown))
    is_known = np.arange(len(known) + len(unknown)) < len(known)
    assert metrics["unknown_auroc"] == pytest.approx(
        roc_auc_score(is_known, np.concatenate([known, unknown]))
    )
    threshold = np.quantile(val, 0.2, method="higher")
    assert metrics["false_rejection_rate"] == pytest.approx((known < threshold).mean())
    assert metrics["unknown_rejection_rate"] == pytest.approx((unknown < threshold).mean())


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x - x.mean(0),
        lambda x: x / x.abs().max(),
        lambda x: x + 0.5 * x.roll(1, 0),
        lambda x: x + torch.randn_like(x),
        lambda x: x * (1 + (len(x) == 1)),
    ],
    ids=["centered", "scaled", "neighbor", "random", "single_row"],
)
def test_a_gate_whose_scores_depend_on_the_batch_fails(data, transform):
    class BatchGate(gatelab.Gate):
        def forward(self, x):
            return transform(x)[:, :3]

    with pytest.raises(ValueError, match=r"BatchGate\.forward gives a sample other scores in another batch"):
        evaluate_gate(BatchGate(data.shape).eval(), data, EvaluationConfig())


def test_a_misroute_names_its_row_in_the_users_file(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=["a", "b", "c"])
    table.iloc[40:] += 20
    table.iloc[7] += 20
    splits = np.tile(["train", "train", "val", "test"], 20)
    table.assign(expert=np.repeat(["low", "high"], 40), split=splits).to_csv(
        tmp_path / "data.csv", index=False
    )
    keys = {"gate": "centroid", "seed": 0, "jobs": 1, "quiet": True, "out": tmp_path / "study"}
    results = gatelab.compare(suite=tmp_path / "data.csv", **keys)
    assert [each.location for each in results.study.load_misroutes(results.table["trial"][0])] == [
        "data.csv, row 9"
    ]

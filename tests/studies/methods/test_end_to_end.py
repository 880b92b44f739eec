import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import gatelab
from gatelab import InputError, Shape
from gatelab.datamodules import load_suite
from gatelab.models.expert_pool import NO_ANSWER, Answers
from tests.helpers import make_blob_suite

KEYS = {"gate": "centroid", "seed": 0, "jobs": 1, "quiet": True}


def test_only_chosen_experts_run_each_once_and_fusion_sums_shared_classes():
    shape, asked = Shape(1, 4, classes=((0, 1), (1, 2), (0, 1), (3,))), []
    table = {0: [0.6, 0.4], 1: [0.5, 0.5], 3: [0.0]}

    def query_pool(expert, rows):
        asked.append((expert, rows.tolist()))
        return torch.tensor(table[expert]).repeat(len(rows), 1)

    answers = Answers.collect(torch.tensor([[0, 1], [3, 0]]), shape, query_pool)
    assert asked == [(0, [0, 1]), (1, [0]), (3, [1])]
    assert answers.fuse(torch.ones(2, 1)).tolist() == [0, NO_ANSWER]
    assert answers.fuse(torch.tensor([[0.6, 0.4]] * 2)).tolist() == [1, 0]


def test_errors_add_up_and_gates_share_the_experts_models(tmp_path):
    results = gatelab.compare(
        suite=make_blob_suite(spread=4), out=tmp_path, **KEYS | {"gate": "centroid,knn"}
    )
    centroid, knn = results.study.load_records()
    assert centroid.experts == knn.experts
    assert len(list((tmp_path / "experts").iterdir())) == 1
    metrics = centroid.metrics
    assert metrics["end_to_end_accuracy"] + metrics["routing_error"] + metrics[
        "expert_error"
    ] == pytest.approx(1)
    assert metrics["routing_error"] == pytest.approx(1 - metrics["routing_accuracy"])
    assert (
        0 < metrics["most_confident_accuracy"] < metrics["end_to_end_accuracy"] < metrics["oracle_accuracy"]
    )
    assert metrics["single_model_accuracy"] > 0.5
    assert centroid.by_top_k["routing_accuracy"][-1] == 1
    assert centroid.by_top_k["end_to_end_accuracy"][0] == metrics["end_to_end_accuracy"]


def test_with_shared_labels_a_correct_answer_from_any_expert_counts(tmp_path):
    rng = np.random.default_rng(0)
    labels = {name: (rng.random(400) < share).astype(int) for name, share in (("a", 0.3), ("b", 0.7))}
    suite = {name: (rng.normal(size=(400, 4)) + 5 * y[:, None], y) for name, y in labels.items()}
    (row,) = gatelab.compare(
        {"suite.shared_labels": True}, suite=suite, out=tmp_path, **KEYS
    ).table.itertuples()
    assert row.routing_accuracy < 0.8
    assert row.end_to_end_accuracy > 0.97


def test_user_models_get_raw_samples_stay_frozen_and_are_evaluated_by_their_answers(tmp_path):
    suite = load_suite(make_blob_suite(spread=2))
    first, second, third = suite.experts
    sklearn_model = LogisticRegression().fit(first.train.raw.load(), first.train.y)
    network = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 2))
    network.classes_ = [0, 1]  # Its weights are random, so they could suggest the other order.
    before = {name: value.clone() for name, value in network.state_dict().items()}
    models = {
        "expert_0": sklearn_model.predict_proba,
        "expert_1": network,
        "expert_2": lambda x: ["1"] * len(x),
    }
    results = gatelab.compare(suite=suite, experts=models, out=tmp_path, **KEYS)

    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    right = [
        sklearn_model.predict(first.test.raw.load()) == first.test.y,
        network.eval()(torch.tensor(second.test.raw.load())).argmax(1).numpy() == second.test.y - 2,
        third.test.y == 5,
    ]
    assert results.table.oracle_accuracy[0] == pytest.approx(np.concatenate(right).mean())


def test_sample_that_its_experts_model_rejects_counts_as_incorrect(tmp_path):
    class Second(gatelab.Gate):
        def fit(self, data, train):
            pass

        def forward(self, x):
            return torch.tensor([0.0, 1.0]).repeat(len(x), 1)

    rng, y = np.random.default_rng(0), np.arange(80) % 2
    suite = {
        name: (rng.normal(size=(80, n)) + 10 * y[:, None], y) for name, n in (("narrow", 3), ("wide", 5))
    }
    keys = KEYS | {"gate": Second, "experts": {"wide": lambda x: (x @ np.ones(5) > 25).astype(int)}}
    results = gatelab.compare({"suite.shared_labels": True}, suite=suite, out=tmp_path, **keys)
    assert results.table.end_to_end_accuracy[0] == 0.5


def test_model_that_raises_on_its_own_samples_fails_the_trial(tmp_path):
    suite = load_suite(make_blob_suite())
    poison = suite.experts[0].test.raw.load()[0]

    def model(x):
        if (x == poison).all(1).any():
            raise MemoryError("out of memory")
        return torch.zeros(len(x), 2, dtype=torch.bfloat16)

    (record,) = gatelab.compare(suite=suite, experts={"expert_0": model}, out=tmp_path, **KEYS).failed
    assert "own samples: MemoryError: out of memory" in record.error


def test_rows_with_different_expert_models_get_a_warning(tmp_path):
    def get_warnings(gate, label):
        experts = {"expert_0": lambda x: [label] * len(x)}
        gatelab.compare(suite=make_blob_suite(), experts=experts, out=tmp_path, **KEYS | {"gate": gate})
        return "different experts" in (tmp_path / "verdict.md").read_text(encoding="utf-8")

    assert [get_warnings("centroid", "0"), get_warnings("knn", "1"), get_warnings("centroid,knn", "1")] == [
        False,
        True,
        False,
    ]


def test_changed_weights_under_the_same_code_are_not_reused(tmp_path):
    network, suite = nn.Linear(8, 2), make_blob_suite()
    network.classes_ = [0, 1]  # Random weights may fit the opposite order.
    keys = []
    for _ in range(2):
        results = gatelab.compare(suite=suite, experts={"expert_0": network}, out=tmp_path, **KEYS)
        keys += [record.experts for record in results.study.load_records()]
        network.reset_parameters()
    assert len(set(keys)) == len(keys) == 2


@pytest.mark.parametrize(
    ("experts", "message"),
    [
        ({"expert_9": len}, "Unknown expert 'expert_9'"),
        ({"expert_0": lambda x: x @ np.ones(3)}, "fails on that expert's own samples"),
        ({"expert_0": lambda x: x}, "a score for each of: 0, 1"),
        ({"expert_0": lambda x: ["cat"] * len(x)}, "never answers with one of its labels"),
    ],
)
def test_invalid_model_is_rejected_before_training(tmp_path, experts, message):
    with pytest.raises(InputError, match=message):
        gatelab.compare(suite=make_blob_suite(), experts=experts, out=tmp_path, **KEYS)
    assert not (tmp_path / "trials").exists()


def test_invalid_model_of_an_unlabelled_expert_is_refused(tmp_path):
    suite = {name: x for name, (x, _) in make_blob_suite().items()}
    with pytest.raises(InputError, match="missing_function"):
        gatelab.compare(suite=suite, experts={"expert_0": "math:missing_function"}, out=tmp_path, **KEYS)

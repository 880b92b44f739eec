import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import gatelab
from gatelab.datamodules import encode_suite, load_suite
from gatelab.studies.outcome_truth import build_outcome_truth
from tests.helpers import run_cli

CALLS = []


class TwoMethodGate(gatelab.Gate):
    def __init__(self, shape):
        super().__init__(shape)
        self.layer = nn.Linear(shape.features, shape.experts)

    def forward(self, x):
        return self.layer(x)


def make_table(sample_count=800):
    """`small` is correct where `difficulty` is negative, and `large` on a random 90% of the samples."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(sample_count, 2)), columns=["difficulty", "noise"])
    small, large = table["difficulty"] < 0, rng.random(sample_count) < 0.9
    return table.assign(small=small, large=large, task=np.where(small, "easy", "hard"))


def compare(tmp_path, *words, **keys):
    defaults = {"gate": "linear", "seed": 0, "jobs": 1, "quiet": True, "out": tmp_path / "study"}
    return gatelab.compare(defaults, *words, **keys)


def test_results_are_in_the_users_units_and_equal_the_stored_choices(tmp_path):
    (table := make_table()).to_csv(tmp_path / "evals.csv", index=False)
    words = ("quality=[small,large]", "cost={small: 1, large: 10}", "by=task", "train.lr=0.05")
    results = compare(
        tmp_path, *words, suite=tmp_path / "evals.csv", gate=["linear", "centroid", TwoMethodGate]
    )
    test = table.iloc[
        load_suite(table, options={"quality": ["small", "large"]}).experts[0].test.row_numbers - 1
    ]
    outcomes = test[["small", "large"]].to_numpy(float)
    for row in results.table.itertuples():
        choice = results.study.load_predictions(row.trial)["test_choice"]
        assert row.quality == pytest.approx(outcomes[np.arange(len(test)), choice].mean())
        assert row.cost == pytest.approx(1 + 9 * choice.mean())
        assert (row.single_best_quality, row.oracle_quality) == pytest.approx(
            (test["large"].mean(), outcomes.max(1).mean())
        )
        assert row.apgr > 0.75 and row.aiq > 0.8 and np.isnan(row.balanced_accuracy)


def test_a_budget_is_met_on_validation_data_and_refits_nothing(tmp_path):
    keys = {
        "suite": make_table(),
        "quality": ["small", "large"],
        "cost": {"small": 1, "large": 10},
        "by": "task",
    }
    results = compare(tmp_path, "budget=3,5", **keys)
    assert results.table["fit_seconds"].nunique() == 1
    for row in results.table.itertuples():
        val_cost = 1 + 9 * results.study.load_predictions(row.trial)["val_choice"].mean()
        assert row.budget - 0.5 < val_cost <= row.budget and row.cost == pytest.approx(row.budget, abs=1)
    with pytest.raises(gatelab.InputError, match="below the mean cost of the cheapest expert, 'small' at 1"):
        compare(tmp_path, budget=0.5, **keys)


def test_heavy_tailed_runtimes_are_minimized_with_no_further_option(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    runtimes = np.exp(2 * rng.normal(size=(600, 1)) + 2 * np.column_stack([x[:, 0], -x[:, 0]]))
    suite = {"x": x, "quality": np.where(runtimes > 100, 1000, runtimes)}
    results = compare(tmp_path, suite=suite, direction="minimize", gate=["linear", "knn"])
    for row in results.table.itertuples():
        assert row.oracle_quality <= row.quality < row.single_best_quality and row.gap_closed > 0.8
        assert results.study.load_predictions(row.trial)["test_quality"].min() > -5
    assert results.verdict.winner.mean("val_quality") == results.table["val_quality"].min()


def test_unobserved_outcomes_are_not_zeros():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 1))
    quality = np.column_stack([x[:, 0] > 0, np.full(len(x), 0.8)])
    observed = np.where(np.eye(2, dtype=bool)[(rng.random(len(x)) < 0.2).astype(int)], quality, np.nan)
    suite = load_suite({"x": x, "quality": observed})
    truth, is_positive = build_outcome_truth(suite), suite.experts[0].test.raw.load()[:, 0] > 0
    assert truth["test_single_best"][0] == 1
    routed = np.where(is_positive, truth["test_quality"][:, 0], truth["test_quality"][:, 1])
    assert routed.mean() == pytest.approx(0.9, abs=0.02)
    assert encode_suite(suite).train.quality.isnan().float().mean() == 0.5


def test_test_outcomes_affect_no_choice(tmp_path):
    table = make_table().assign(split=np.tile(["train", "train", "val", "test"], 200))
    flipped = table.assign(large=table["large"] & (table["split"] != "test"))
    keys = {"quality": ["small", "large"], "cost": {"small": 1, "large": 10}, "budget": 4, "by": "task"}
    studies = [
        compare(tmp_path / str(index), suite=each, **keys).study
        for index, each in enumerate((table, flipped))
    ]
    (first,), (second,) = (study.load_records() for study in studies)
    assert first.decision == second.decision and first.metrics["val_quality"] == second.metrics["val_quality"]
    assert second.metrics["single_best_quality"] == 0


def predict_first(x):
    CALLS.append(len(x))
    return (x[:, 0] > 0).astype(int)


def predict_second(x):
    return (x[:, 1] > 0).astype(int)


def test_supervision_runs_each_model_on_the_data_once(tmp_path):
    x = np.random.default_rng(0).normal(size=(900, 3)).astype("float32")
    np.savez(tmp_path / "data.npz", x=x, y=(np.where(x[:, 2] > 0, x[:, 0], x[:, 1]) > 0).astype(int))
    keys = {"suite": tmp_path / "data.npz", "experts": {"first": predict_first, "second": predict_second}}
    (row,) = compare(tmp_path, "supervision=outcomes", **keys).table.itertuples()
    assert row.oracle_quality == 1 and row.quality > 0.95 and row.single_best_quality < 0.85
    first_count = sum(CALLS)
    assert 900 < first_count < 1300  # all samples, a probe for the cache key, and the class order check
    compare(tmp_path, "supervision=outcomes", "seed=1", **keys)
    assert sum(CALLS) - first_count == 64


def test_supervision_distinguishes_similar_and_retrained_models_of_one_class():
    x = np.arange(640.0)[:, None]
    y = (x[:, 0] >= 325).astype(int)
    exact, shifted = (DecisionTreeClassifier().fit(x, (x[:, 0] >= limit).astype(int)) for limit in (325, 328))
    for first, second, expected in ((exact, shifted, [640, 637]), (shifted, exact, [637, 640])):
        models = {"first": first, "second": second}
        pool = load_suite((x, y), options={"supervision": "outcomes"}, models=models).experts[0]
        quality = np.concatenate([part.quality for part in (pool.train, pool.val, pool.test)])
        assert quality.sum(0).tolist() == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compare quality=[small,large] metric=aiq", "metric=aiq needs the experts' costs"),
        ("compare quality=[small,large] metric=balanced_accuracy", "needs owners"),
        ("compare quality=[small,large] budget=2", "budget=2 needs the experts' costs"),
        ("compare quality=[small,large] top_k=2", "top_k=2 applies to samples with owners"),
        ("compare quality=[small,large] partition=random", "partition=random needs samples with owners"),
        ("growth quality=[small,large]", "method=growth needs samples with owners"),
        ("compare expert=task metric=apgr", "needs the experts' outcomes"),
        ("compare expert=task direction=minimize", "direction= needs the experts' outcomes"),
        ("compare supervision=outcomes label=task", "needs two or more models"),
    ],
)
def test_a_key_that_does_not_apply_is_refused(words, message, tmp_path, capsys):
    make_table(80).to_csv(tmp_path / "evals.csv", index=False)
    paths = [f"suite={tmp_path / 'evals.csv'}", f"out={tmp_path / 'study'}"]
    assert run_cli(*words.split(), *paths, "gate=knn", "jobs=1") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "study").exists()

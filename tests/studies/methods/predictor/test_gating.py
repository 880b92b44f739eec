import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import LightningDataModule
from sklearn.metrics import normalized_mutual_info_score
from torch.utils.data import TensorDataset

import gatelab
from gatelab.utils.errors import InputError
from tests.helpers import make_blob_suite

SMALL = {
    "partition.experts": 4,
    "width": 0.125,
    "generalist.epochs": 1,
    "train.epochs": 1,
    "jobs": 1,
    "quiet": True,
}
CONSTANT_GATING = """
import torch
import gatelab

class Constant(gatelab.Gating):
    def __init__(self, feature_count: int, expert_count: int, top_k: int, index: int = 0) -> None:
        super().__init__(feature_count, expert_count, top_k)
        self.index = index

    def forward(self, x):
        return gatelab.Assignment(torch.eye(self.expert_count)[self.index].expand(len(x), -1))
"""


def compare(directory, *words):
    return gatelab.compare(SMALL, *words, suite=make_blob_suite(), out=directory)


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    """A learned gating function and a constant one on the synthetic suite, with their controls."""
    directory = tmp_path_factory.mktemp("clusters")
    (directory / "constant.py").write_text(CONSTANT_GATING)
    words = "suite=clusters architecture=moe_layer width=0.0625 partition.experts=8 top_k=1"
    gating = f"gating=sinkhorn,{directory}/constant.py:Constant"
    schedule = ("generalist.epochs=1", "train.epochs=5", "train.batch_size=256", "train.lr=0.5")
    return gatelab.compare(*words.split(), gating, *schedule, jobs=1, out=directory / "study", quiet=True)


def test_a_learned_gate_recovers_the_clusters_and_beats_hash(clusters):
    table = pd.read_csv(clusters.study.directory / "results.csv").set_index("gating")
    assert table.owner_nmi["sinkhorn"] > 0.8 > 0.05 > table.owner_nmi["hash"]
    assert table.end_to_end_accuracy["sinkhorn"] > table.end_to_end_accuracy["hash"] + 0.2
    assert table.routing_stability["hash"] == 1
    assert table.gate.tolist() == ["top_k_mixture"] * 3 + ["dense"]
    dense_size = table[table.gate == "dense"].active_parameters.item()
    assert dense_size == pytest.approx(table.active_parameters["sinkhorn"], rel=0.1)


def test_routing_metrics_follow_from_the_stored_routes(clusters):
    records = {record.gate: record for record in clusters.study.load_records()}
    metrics, routes = records["sinkhorn"].metrics, clusters.study.load_predictions(records["sinkhorn"].key)
    owner, expert = (
        clusters.study.load_ground_truth(records["sinkhorn"].data)["test_expert"],
        routes["test_first_expert"],
    )
    assert metrics["owner_nmi"] == pytest.approx(normalized_mutual_info_score(owner, expert))
    assert metrics["max_load"] == pytest.approx(np.bincount(expert).max() / len(expert))
    assert (records["Constant"].metrics["max_load"], records["Constant"].metrics["dead_experts"]) == (1, 7)


def test_the_report_names_collapse_and_the_gates_that_do_not_beat_a_control(clusters):
    page = (clusters.study.directory / "report.html").read_text()
    assert "Constant collapsed in 1 of 1 trial" in page
    assert "sinkhorn collapsed" not in page
    assert "Every learned gate beats hash" in page  # one expert with all the data beats eight with an eighth
    assert "Constant does not beat the dense network" in page
    assert "Expert load over training" in page
    assert "Experts against owners" in page


def test_without_the_gating_key_there_are_no_controls_and_the_result_is_that_of_top_k(tmp_path):
    default = compare(tmp_path / "default", "predictor=top_k_mixture", "load_balance=0.5")
    named = compare(tmp_path / "named", "gating=top_k", "gating.load_balance=0.5")
    assert default.table.gating.tolist() == ["top_k"]
    assert default.study.load_records()[0].curves == named.study.load_records()[0].curves


def test_a_key_applies_to_the_gating_functions_that_take_it_and_each_size_has_a_control(tmp_path):
    records = compare(
        tmp_path, "gating=cosine,switch,softmax", "gating.temperature=0.1,1"
    ).study.load_records()
    assert [(record.gate, record.setting.get("gating.temperature")) for record in records] == [
        ("cosine", 0.1),
        ("cosine", 1),
        *((name, None) for name in ("switch", "softmax", "hash", "dense", "dense_top_1", "dense_all")),
    ]
    sizes = {record.gate: record.metrics["active_parameters"] for record in records}
    assert sizes["dense_top_1"] == pytest.approx(sizes["switch"], rel=0.1)
    assert sizes["dense_all"] == pytest.approx(sizes["softmax"], rel=0.1)


def test_a_sweep_gives_gating_functions_and_controls_the_same_budget(tmp_path):
    results = gatelab.sweep(SMALL, "gating=cosine", "sweep.trials=2", suite=make_blob_suite(), out=tmp_path)
    records = results.study.load_records()
    assert sorted(record.gate for record in records) == sorted(["cosine", "hash", "dense"] * 2)
    assert len({record.config["gating.temperature"] for record in records if record.gate == "cosine"}) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gating=swich", "Did you mean 'switch'"),
        ("gating=cosine gating.temprature=1", "Did you mean 'gating.temperature'"),
        ("gating=cosine gating.temperature=0", "gating.temperature must be above 0"),
        ("gating=gatelab:Gate", "subclass of gatelab.Gating"),
        ("gating=top_k top_k=5", "more than the 4 experts"),
        ("predictor=tree gating=top_k", "No listed predictor takes gating"),
    ],
)
def test_invalid_keys_are_refused_before_anything_is_written(tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        compare(tmp_path / "study", *words.split())
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize("form", ["csv", "arrays", "data_module"])
def test_labelled_data_without_experts_trains_and_exports(tmp_path, form):
    x = np.random.default_rng(0).normal(size=(400, 3)).astype("float32")
    y = (x[:, 0] > 0).astype(int)
    pd.DataFrame(x).add_prefix("x").assign(label=y).to_csv(tmp_path / "data.csv", index=False)
    dataset = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    suites = {
        "csv": tmp_path / "data.csv",
        "arrays": (x, y),
        "data_module": LightningDataModule.from_datasets(dataset, batch_size=64),
    }
    keys = {"suite": suites[form], "out": tmp_path / "study"}
    results = gatelab.compare(SMALL, "gating=top_k", "controls=false", "train.epochs=10", **keys)
    assert results.table.end_to_end_accuracy.item() > 0.85
    router = gatelab.Router.load(gatelab.export(results, tmp_path / "router"))
    answers = router.predict(suites["csv"] if form == "csv" else x).answer
    assert np.mean(np.array(answers, int) == y) > 0.85


def test_data_without_experts_or_labels_is_refused(tmp_path):
    with pytest.raises(InputError, match="neither experts nor class labels"):
        gatelab.compare(SMALL, "gating=top_k", suite=np.eye(40), out=tmp_path)

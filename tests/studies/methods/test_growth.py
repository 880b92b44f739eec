import json

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestCentroid

import gatelab
from gatelab.datamodules import encode_suite, load_suite
from gatelab.studies.methods.growth import list_step_sizes
from tests.helpers import make_blob_suite, run_cli, write_blob_suite

SUITE = make_blob_suite(experts=4, samples=80, features=4, spread=3.0)
FITS = []


class MeanScorer(gatelab.Scorer):
    def fit(self, data, train):
        FITS.append(data.expert.unique().tolist())
        self.register_buffer("mean", data.x.mean(0))

    def forward(self, x):
        return -(x - self.mean).norm(dim=1)


class Added(gatelab.PerExpertGate):
    scorer, recipe = MeanScorer, None


class Joint(gatelab.Gate):
    recipe = None

    def __init__(self, shape, most: int = 9, bias: float = 0.0):
        super().__init__(shape)
        self.most, self.bias = most, bias

    def fit(self, data, train):
        FITS.append(data.expert.unique().tolist())
        if self.shape.experts > self.most:
            raise MemoryError("too many")
        self.register_buffer("means", torch.stack([p.x.mean(0) for p in data.by_expert(self.shape.experts)]))

    def forward(self, x):
        return self.bias * torch.arange(self.shape.experts) - torch.cdist(x, self.means)


def run_growth(out, *words, **keys):
    FITS.clear()
    return gatelab.growth({"suite": SUITE, "seed": 0}, *words, out=out, jobs=1, quiet=True, **keys)


def test_one_gate_adds_and_the_other_refits_and_both_match_scikit_learn(tmp_path):
    run_growth(tmp_path, gate=[Added, Joint])
    assert FITS == [[0], [1], [2], [3], [0, 1], [0, 1, 2], [0, 1, 2, 3]]
    data, rows = encode_suite(load_suite(SUITE)), json.loads((tmp_path / "growth.json").read_text())
    assert [(row["gate"], row["experts"], row["refit"]) for row in rows] == [
        (gate, experts, gate == "Joint") for gate in ("Added", "Joint") for experts in (2, 3, 4)
    ]
    for row in rows:
        train, test = (split[split.expert < row["experts"]] for split in (data.train, data.test))
        chosen = NearestCentroid().fit(train.x, train.expert).predict(test.x)
        assert row["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(test.expert, chosen))
        assert row["size_bytes"] == 16 * row["experts"] + 8 * (row["gate"] == "Added")
        assert min(row["add_seconds"], row["latency_ms"]) > 0 and (row["suite"], row["seed"]) == ("custom", 0)
    assert rows[-1]["balanced_accuracy"] < 1


def test_a_rerun_keeps_earlier_curves_until_their_data_changes(tmp_path):
    first = run_growth(tmp_path, gate=Added).table
    both = run_growth(tmp_path, gate=[Added, Joint], top_k=2).table
    assert len(FITS) == 3 and len(both) == 6 and both[:3].equals(first)
    changed = run_growth(tmp_path, gate=Joint, suite=make_blob_suite(experts=3, seed=1)).table
    assert changed[["gate", "experts"]].values.tolist() == [["Joint", 2], ["Joint", 3]]


def test_failure_stops_no_other_curve_and_balance_is_applied(tmp_path):
    results = run_growth(tmp_path, "gate.most=2,9", "gate.bias=100", "balance=false,true", gate=Joint)
    assert [record.error for record in results.failed] == ["MemoryError: too many"] * 2
    plain, balanced = results.table[results.table.experts == 2].balanced_accuracy
    assert plain == 0.5 and balanced > 0.6


def test_the_command_trains_a_gate_as_compare_does_and_prints_a_table(tmp_path, capsys):
    words = [f"suite={write_blob_suite(tmp_path / 'blobs', spread=4.0)}", f"out={tmp_path / 'out'}"]
    words += ["gate=mlp,autoencoder", "train.epochs=2", "seed=1", "jobs=1", "end_to_end=false"]
    compared = gatelab.compare(*words, quiet=True).table.set_index("gate").balanced_accuracy
    assert run_cli("growth", *words) == 0
    printed = capsys.readouterr().out.splitlines()
    rows = json.loads((tmp_path / "out" / "growth.json").read_text())
    for gate in ("mlp", "autoencoder"):
        last = [row for row in rows if row["gate"] == gate][-1]
        assert last["balanced_accuracy"] == pytest.approx(compared[gate])
        line = next(line for line in printed if line.startswith(gate))
        assert ("(refit)" in line) == (gate == "mlp")
        assert float(line.split()[-1]) == pytest.approx(100 * compared[gate], abs=0.05)
    assert "as experts are added" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_users_file_of_the_same_name_is_not_overwritten(tmp_path):
    (tmp_path / "growth.json").write_text('[{"gate": ')
    with pytest.raises(gatelab.InputError, match=r"growth\.json would be overwritten"):
        run_growth(tmp_path, gate=Added)
    assert (tmp_path / "growth.json").read_text() == '[{"gate": '


def test_step_sizes_are_complete_for_few_experts_and_subsampled_for_many():
    for experts in range(2, 14):
        assert list_step_sizes(experts) == list(range(2, experts + 1))
    for experts in (14, 15, 100, 10_000):
        steps = list_step_sizes(experts)
        assert (len(steps), steps[0], steps[-1]) == (12, 2, experts) and (np.diff(steps) > 0).all()

import json
from dataclasses import asdict

import pytest

import gatelab
from gatelab.gates.expert_gate import ORIGINAL_RECIPE
from gatelab.lightning_modules.harness import Harness
from gatelab.studies.grid import read_request
from gatelab.studies.methods.lifelong import comparison
from gatelab.studies.methods.lifelong.config import PAPER_TASKS, SequenceConfig
from gatelab.studies.overrides import merge_overrides
from tests.helpers import make_blob_suite, run_cli, write_blob_suite

QUICK = ["train.epochs=3", "train.lr=0.2", "train.batch_size=20", "gate.code=4", "transfer.hidden=[16]"]
QUICK += ["transfer.epochs=3", "transfer.warmup_epochs=1", "transfer.lr=0.05", "seed=0", "jobs=1"]
OWN_FEATURES = ["encoder=vector", "encoder.scale=none"]
TASKS = ["expert_3", "expert_1", "expert_4", "expert_2"]


@pytest.fixture(scope="module")
def overrides(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sequence")
    suite = write_blob_suite(directory / "blobs", experts=5, features=16, spread=0.5)
    order = f"order=[{','.join(TASKS)}]"
    return [*QUICK, *OWN_FEATURES, f"suite={suite}", f"out={directory / 'out'}", "prior=expert_0", order]


@pytest.fixture(scope="module")
def result(overrides):
    return gatelab.reproduce("expert-gate", *overrides, quiet=True)


def test_every_method_is_scored_on_every_task(result):
    (outcome,) = result.outcomes
    assert [arrival.task for arrival in outcome.arrivals] == TASKS
    assert list(outcome.arrivals[-1].relatedness) == ["expert_0", *TASKS[:3]]
    assert {len(row) for row in outcome.final.values()} == {4}
    assert {len(row) for row in outcome.early.values()} == {3}
    for method in ("gate_routing", "mlp_gate_routing", "oracle", "gate", "joint"):
        assert min(outcome.final[method]) > 0.85, method
    assert outcome.early["oracle"] == outcome.final["oracle"][:3]
    assert sum(outcome.final["most_confident"]) < sum(outcome.final["oracle"]) - 0.5
    assert outcome.final["one_fine_tuned"] != outcome.final["oracle_fine_tuned"]
    assert outcome.coverage["mean"].experts == 4 > outcome.coverage["sum"].experts
    assert outcome.coverage["mean"].accuracy == pytest.approx(sum(outcome.final["oracle"]) / 4)
    assert json.loads((result.directory / "expert-gate.json").read_text())["seeds"] == [asdict(outcome)]


def test_a_rerun_trains_nothing_and_prints_what_is_saved(result, overrides, monkeypatch, capsys):
    monkeypatch.setattr(Harness, "__call__", lambda *_, **__: pytest.fail("it trained"))
    assert run_cli("reproduce", "expert-gate", *overrides) == 0
    printed = capsys.readouterr().out
    saved = (result.directory / "expert-gate.md").read_text(encoding="utf-8")
    assert "Our datasets differ from the paper's" in printed and "expert_0 gives the gate's" in printed
    joint = next(line for line in printed.splitlines() if line.startswith("joint training")).split()
    assert joint[4:8] == [f"{100 * share:.1f}" for share in result.outcomes[0].final["joint"]]
    assert (joint[9], joint[11]) == ("66.5", "68.9") and " | ".join(joint[4:]) in saved


@pytest.mark.parametrize("change", ["transfer.related=0.5", "gate.error=sum", "split_seed=1"])
def test_a_changed_setting_is_not_reused_and_a_failure_exits_1(
    result, overrides, change, monkeypatch, capsys
):
    monkeypatch.setattr(Harness, "__call__", lambda *_, **__: 1 / 0)
    assert run_cli("reproduce", "expert-gate", *overrides, change) == 1
    assert "seed=0 failed: ZeroDivisionError" in capsys.readouterr().err


def test_without_a_prior_the_papers_tasks_get_its_order_and_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "EARLY_TASK_COUNT", 6)  # one round of baselines is enough here
    suite = dict(zip(sorted(PAPER_TASKS), make_blob_suite(experts=6, samples=24).values(), strict=True))
    reproduction = gatelab.reproduce(
        "expert-gate", *QUICK, *OWN_FEATURES, suite=suite, out=tmp_path, quiet=True
    )
    assert tuple(arrival.task for arrival in reproduction.outcomes[0].arrivals) == PAPER_TASKS
    text = (tmp_path / "expert-gate.md").read_text(encoding="utf-8").replace(" | ", " ")
    assert "in the paper 60.4 57.0 84.4 80.3 72.2 49.5" in text and "the first task, scenes, gives" in text
    assert "from scratch" in text and "all LwF" not in text


def test_the_defaults_are_the_authors_recipe_on_pretrained_features():
    request = read_request({"method": "lifelong"})
    trial = request.trials[0]
    assert (request.method.sequence, trial.recipe) == (SequenceConfig(prior="cifar100"), ORIGINAL_RECIPE)
    assert (trial.data.encoder, trial.data.encoder_settings) == ("timm:resnet18.a1_in1k", {"size": 96})
    request = read_request(merge_overrides(["method=lifelong", "suite=photos"]))
    assert request.method.sequence.prior is None and request.trials[0].data.encoder_settings == {}


@pytest.mark.parametrize(
    "word, message",
    [
        ("encoder.scale=each", "also those that have not arrived"),
        ("suite.labels=false", "Give it class labels"),
        ("prior=expert_9", "Unknown expert"),
        ("order=[expert_1,expert_2]", "every task once"),
        ("transfer.epoch=1", "Did you mean 'transfer.epochs'"),
        ("gate=mlp", "does not take gate"),
        ("gate.code=4,8", "only seed may have several"),
        ("activation=2", "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(overrides, word, message, tmp_path):
    with pytest.raises(gatelab.InputError, match=message):
        gatelab.reproduce("expert-gate", *overrides, word, out=tmp_path, quiet=True)

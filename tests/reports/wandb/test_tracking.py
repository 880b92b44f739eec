"""Trials as W&B runs, through the real client."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import wandb
import yaml
from sklearn.metrics import confusion_matrix, recall_score
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb.sdk.lib.config_util import save_config_file_from_dict

import gatelab
from gatelab.reports.wandb.messages import RunContent
from gatelab.reports.wandb.run_logger import RunLogger
from gatelab.reports.wandb.trial_runs import build_run_content, build_run_header
from gatelab.reports.wandb.upload_queue import UploadQueue
from gatelab.studies.overrides import merge_overrides
from gatelab.studies.study import Study
from tests.helpers import run_cli
from tests.studies.workbench import is_running, start_cli, wait_until

EXAMPLE_SWEEP = Path(__file__).parents[3] / "examples" / "wandb_sweep.yaml"
REPEATING_GATE = """
import time
from pathlib import Path

from gatelab.gates.mlp import MLPGate


class Repeating(MLPGate):
    def fit(self, data, train):
        train(self, data)
        while Path("repeat").exists():
            time.sleep(0.2)
            train(self, data)
"""


@pytest.fixture
def repeating_gate(tmp_path):
    """The key of a gate that trains until the file `repeat` in the working directory is deleted."""
    (tmp_path / "repeat").touch()
    (tmp_path / "repeating.py").write_text(REPEATING_GATE)
    yield f"gate={tmp_path / 'repeating.py'}:Repeating"
    (tmp_path / "repeat").unlink(missing_ok=True)


def set_agent_variables(monkeypatch, directory, parameters):
    save_config_file_from_dict(path := str(directory / "parameters.yaml"), parameters)
    for name, value in {
        "SWEEP_ID": "s1",
        "RUN_ID": "r1",
        "PROJECT": "tuning",
        "SWEEP_PARAM_PATH": path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)


def read_offline_run(directory):
    arguments = ["wandb", "leet", "inspect", "--summary", "--json", directory]
    return json.loads(subprocess.check_output([sys.executable, "-m", *arguments]))


def test_no_uploader_starts_unless_a_project_is_named(bench, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "from-another-tool")
    monkeypatch.setattr("gatelab.reports.wandb.session.UploadQueue", None)
    assert not gatelab.compare(*bench.get_overrides("seed=0")).failed
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert not gatelab.compare(*bench.get_overrides("seed=1", "wandb.project=gates")).failed


def test_wandb_disabled_command_is_honored(bench, server, capsys):
    settings = wandb.Settings(
        root_dir=str(bench.directory)
    ).read_system_settings()  # as `wandb disabled` does
    settings.set("mode", "disabled")
    settings.save()
    assert run_cli("compare", *bench.get_overrides("seed=0", "wandb.project=gates")) == 0
    assert "W&B" not in capsys.readouterr().err
    assert run_cli("report", bench.out, "--wandb", "gates") == 2
    assert "wandb enabled" in capsys.readouterr().err
    assert server.bodies == [] and not (bench.out / "wandb").exists()


def test_each_trial_is_one_run_with_its_config_metrics_and_state(bench, server):
    bench.inject_fault("raise", 2)
    gatelab.compare(*bench.get_overrides("seed=0"))  # a trial that finished earlier is sent too
    overrides = (f"gate={bench.gate},mlp", "train.epochs=3", "wandb.project=gates")
    results = gatelab.compare(*bench.get_overrides(*overrides))

    runs = {(run.config["gate"], run.config["seed"]): run for run in server.list_runs()}
    assert len(server.list_runs()) == len(runs) == 6
    assert len({run.fields["groupName"] for run in runs.values()}) == 2
    for record in results.verdict.records:
        run = runs[record.gate, record.seed]
        assert run.fields["groupName"] == runs[record.gate, 0].fields["groupName"]
        assert run.state == ("finished" if record.status == "ok" else "failed")
        assert run.summary.get("balanced_accuracy") == record.metrics.get("balanced_accuracy")
        config = {key: value for key, value in run.config.items() if key != "_wandb"}
        assert not any("." in key or isinstance(value, dict | list) for key, value in config.items())
        assert config.get("train_epochs") == (3 if record.gate == "mlp" else None)
    assert "it diverged" in runs["Watched", 2].summary["error"]
    assert [len(run.read_table("results")) for run in server.list_runs("study")] == [6]

    record, run = results.verdict.records[-1], runs["mlp", 2]
    assert run.get_curve("curves/train_loss") == list(enumerate(record.curves["train_loss"], start=1))
    owner = results.study.load_ground_truth(record.data)["test_expert"]
    selected = results.study.load_predictions(record.key)["test_expert"]
    counts = np.zeros((3, 3))
    for cell in run.read_table("confusion_matrix_table"):
        counts[int(cell["Actual"][-1]), int(cell["Predicted"][-1])] = cell["nPredictions"]
    assert counts.tolist() == confusion_matrix(owner, selected).tolist() != counts.T.tolist()
    experts = run.read_table("experts")
    assert [row["recall"] for row in experts] == pytest.approx(recall_score(owner, selected, average=None))
    assert [row["load"] for row in experts] == pytest.approx(np.bincount(selected) / len(selected))

    previews = [misroute.text for misroute in results.study.load_misroutes(record.key)]
    assert previews and not any(text.encode() in body for text in previews for body in server.bodies)


def test_epochs_and_system_metrics_arrive_while_the_trial_trains(bench, server, repeating_gate, monkeypatch):
    monkeypatch.setenv("WANDB_X_STATS_SAMPLING_INTERVAL", "1")
    overrides = bench.get_overrides(repeating_gate, "seed=0", "train.epochs=2", "wandb.project=gates")

    def end_training_once_live():
        try:
            (run,) = wait_until(server.list_runs)
            wait_until(lambda: len(run.get_curve("curves/train_loss")) >= 2 and run.system_metrics)
            return run.state, bench.list_finished_keys()
        finally:
            (bench.directory / "repeat").unlink()

    with ThreadPoolExecutor() as pool:
        live_state = pool.submit(end_training_once_live)
        (record,) = gatelab.compare(*overrides).verdict.records
    assert live_state.result() == ("running", [])
    (run,) = server.list_runs()
    assert run.state == "finished"
    assert run.get_curve("curves/train_loss") == list(enumerate(record.curves["train_loss"], start=1))


def test_group_ignores_only_the_seed_and_the_output_directory(bench):
    def list_groups(*overrides):
        results = gatelab.compare(*bench.get_overrides("gate=centroid", "seed=0", *overrides))
        return {build_run_header(results.study, [record]).group for record in results.verdict.records}

    expected = list_groups()
    assert list_groups("seed=1,2", f"out={bench.directory / 'copy'}") == expected
    for index, override in enumerate(("gate.metric=cosine", "balance=true", "split_seed=1", "gate=knn")):
        assert list_groups(override, f"out={bench.directory / str(index)}").isdisjoint(expected)


def test_large_confusion_matrix_keeps_its_largest_cells(monkeypatch):
    monkeypatch.setattr(wandb.Table, "MAX_ROWS", 2)
    cells, logged = [("a", "a", 9.0), ("a", "b", 1.0), ("b", "b", 7.0)], {}
    RunLogger(SimpleNamespace(log=logged.update)).log_result(
        RunContent("id", "name", "group", {}, confusion=cells)
    )
    chart = logged["confusion_matrix"]
    assert chart.table.data == [["a", "a", 9.0], ["b", "b", 7.0]]
    assert "the 2 largest cells" in chart.spec.string_fields["title"]


def test_offline_runs_are_readable_and_written_once(bench, server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    results = gatelab.compare(*bench.get_overrides("seed=0", "wandb.project=gates", "wandb.samples=true"))
    (record,) = results.verdict.records
    (directory,) = (bench.out / "wandb").glob(f"offline-run-*-{record.key}")
    run = read_offline_run(directory)
    assert (run["state"], run["config"]["gate_noise"]) == ("finished", 1.0)
    assert run["summary"]["balanced_accuracy"] == record.metrics["balanced_accuracy"]
    (table,) = directory.glob("files/media/table/misroutes*")
    previews = [row[0] for row in json.loads(table.read_text())["data"]]
    assert previews and previews == [misroute.text for misroute in results.study.load_misroutes(record.key)]

    gatelab.compare(*bench.get_overrides("seed=0,1", "wandb.project=gates"))
    names = [path.name for path in (bench.out / "wandb").glob("offline-run-*")]
    assert len([name for name in names if "study" not in name]) == 2
    assert server.bodies == []


def test_hanging_server_loses_no_result_and_leaks_no_process(bench, server, monkeypatch, capsys):
    wait, processes = UploadQueue.wait, []

    def wait_after_first_request(queue, timeout):
        wait_until(lambda: server.bodies)
        processes.extend([queue.process, *psutil.Process(queue.process.pid).children()])
        wait(queue, timeout)

    server.hangs = True
    monkeypatch.setattr(UploadQueue, "wait", wait_after_first_request)
    assert run_cli("compare", *bench.get_overrides("wandb.project=gates", "wandb.timeout=0.3")) == 0
    assert len(bench.list_finished_keys()) == 3
    assert "4 of 4 runs did not reach W&B: no upload was confirmed for 0.3 s" in capsys.readouterr().err
    assert len(processes) == 2
    wait_until(lambda: not any(is_running(process.pid) for process in processes))


def test_client_that_cannot_start_loses_no_result(bench, monkeypatch, capsys):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    assert run_cli("compare", *bench.get_overrides("seed=0", "wandb.project=gates")) == 0
    assert f"`gatelab report {bench.out} --wandb gates` sends what is missing" in capsys.readouterr().err


def test_agent_run_of_the_example_sweep_has_the_mean_of_its_seeds(bench, server, monkeypatch):
    sweep = yaml.safe_load(EXAMPLE_SWEEP.read_text())
    parameters = {
        name: {"value": spec["values"][1] if "values" in spec else spec["max"]}
        for name, spec in sweep["parameters"].items()
    }
    set_agent_variables(monkeypatch, bench.directory, parameters)
    macros = create_sweep_command_args({"args": parameters}) | {"program": [sweep["program"]]}
    program, *arguments = (each for part in sweep["command"] for each in macros.get(part[2:-1], [part]))

    assert program == "gatelab"
    assert run_cli(*arguments, *bench.get_overrides("gate=mlp", "train.epochs=2")) == 0
    ((run_id, run),) = server.runs.items()
    assert (run_id, run.project, run.fields["sweep"], run.state) == ("r1", "tuning", "s1", "finished")
    metric, records = sweep["metric"]["name"], Study(bench.out).load_records()
    scores = [record.metrics[metric] for record in records]
    assert len(scores) == 3 and len(set(scores)) > 1
    assert run.summary[metric] == pytest.approx(fmean(scores))
    assert run.summary[f"{metric}_std"] == pytest.approx(stdev(scores))
    assert run.get_curve(metric) == list(enumerate(records[0].curves[metric], start=1))  # for Hyperband
    assert run.config["train.lr"] == records[0].config["train.lr"] == 0.03


@pytest.mark.parametrize("stopped_by", ["server", "agent"])
def test_agent_run_can_be_stopped_while_it_trains(bench, server, repeating_gate, monkeypatch, stopped_by):
    set_agent_variables(monkeypatch, bench.directory, {"train.lr": {"value": 0.01}})
    server.stops_runs = stopped_by == "server"
    process = start_cli("run", *bench.get_overrides(repeating_gate, "seed=0", "train.epochs=1"))
    try:
        (run,) = wait_until(server.list_runs)
        if stopped_by == "agent":
            wait_until(lambda: run.get_curve("val_balanced_accuracy"))
            process.terminate()
        wait_until(lambda: not process.is_alive() and run.state != "running")
    finally:
        process.kill()
    assert run.state == "failed" and bench.list_finished_keys() == []


@pytest.mark.parametrize("macro", ["args", "args_no_hyphens", "args_json"])
def test_nested_sweep_parameters_equal_dotted_keys(macro):
    nested = {"train": {"lr": 1e-05, "schedule": None}, "gate": {"hidden": [8, 4], "correct_sizes": False}}
    arguments = create_sweep_command_args({"args": {key: {"value": value} for key, value in nested.items()}})
    expected = {"train.lr": 1e-05, "train.schedule": None, "gate.hidden": [8, 4], "gate.correct_sizes": False}
    assert merge_overrides(["gate=mlp", *arguments[macro]]) == {"gate.name": "mlp"} | expected


def test_run_that_the_agent_function_opened_gets_epochs_and_the_mean(bench, monkeypatch):
    rows, metric = [], "val_balanced_accuracy"
    monkeypatch.setenv("WANDB_SWEEP_ID", "s1")
    monkeypatch.setattr(
        wandb, "run", SimpleNamespace(log=rows.append, define_metric=lambda *args, **kwargs: None)
    )
    monkeypatch.setattr("gatelab.reports.wandb.session.UploadQueue", None)
    records = gatelab.run(*bench.get_overrides("gate=mlp", "train.epochs=2", "seed=0,1")).verdict.records
    mean = fmean(record.metrics[metric] for record in records)
    assert [row[metric] for row in rows] == [*records[0].curves[metric], mean]


def test_agent_run_has_no_mean_if_a_seed_failed(bench):
    bench.inject_fault("raise", 1)
    results = gatelab.run(*bench.get_overrides("seed=0,1,2"))
    content = build_run_content(results.study, results.verdict.records)
    assert (content.metrics, content.error) == ({}, "seed 1: ArithmeticError: it diverged")


def test_runs_of_a_users_wandb_logger_have_the_trials_config(bench, server):
    logger = {"class_path": "pytorch_lightning.loggers.WandbLogger", "init_args": {"project": "own"}}
    try:
        gatelab.compare(
            *bench.get_overrides("gate=mlp", "seed=0,1", "train.epochs=1"), trainer={"logger": logger}
        )
    finally:
        wandb.teardown()
    configs = [[run.config[key] for key in ("gate", "seed", "train_epochs")] for run in server.runs.values()]
    assert sorted(configs) == [["mlp", 0, 1], ["mlp", 1, 1]]


def test_growth_trials_are_runs_with_their_curves(bench):
    gatelab.growth(suite=bench.suite, gate="centroid", seed=0, jobs=1, out=bench.out, quiet=True)
    (record,) = (study := Study(bench.out)).load_all_records()
    content = build_run_content(study, [record])
    assert content.config["method"] == "growth" and content.curves["experts"][-1] == 3


def test_invalid_project_is_rejected_before_training(bench, capsys):
    assert run_cli("compare", *bench.get_overrides("wandb.project=a/b/c")) == 2
    assert "W&B project" in capsys.readouterr().err and not bench.out.exists()

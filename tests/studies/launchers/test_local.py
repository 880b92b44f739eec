"""The local launcher, and behaviour common to all launchers."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import pytest
import torch

import gatelab
from gatelab.gates import find_gate
from gatelab.studies.launchers import Task, WorkerPayload, compute_default_job_count, local, payload
from gatelab.studies.launchers.base import WorkerDiedError
from gatelab.studies.launchers.local import LocalLauncher
from gatelab.utils.worker_server import WorkerProcess
from tests.helpers import run_cli
from tests.studies.workbench import is_running, load_results, wait_until


@pytest.fixture
def launcher(monkeypatch):
    monkeypatch.setattr(local, "list_visible_gpus", list)
    launcher = LocalLauncher(WorkerPayload({"data": "the data"}, []), job_count=2)
    yield launcher
    launcher.close()


def make_task(function):
    return Task(lambda data, workers: function(), "data", ())


def run_functions(launcher, *functions):
    return [result for _, result in sorted(launcher.run(map(make_task, functions)), key=lambda pair: pair[0])]


def get_worker_ids(launcher, directory):
    """Return the process ids of two tasks that can finish only if they run concurrently."""
    directory.mkdir()

    def wait_for_other_worker():
        (directory / str(os.getpid())).touch()
        while len(list(directory.iterdir())) < 2:
            time.sleep(0.01)
        return os.getpid()

    return set(run_functions(launcher, wait_for_other_worker, wait_for_other_worker))


def test_workers_persist_until_closed_and_use_one_thread_each(launcher, tmp_path):
    worker_ids = get_worker_ids(launcher, tmp_path / "first")
    assert len(worker_ids) == 2 and os.getpid() not in worker_ids
    assert get_worker_ids(launcher, tmp_path / "second") == worker_ids
    assert run_functions(launcher, lambda: torch.get_num_threads()) == [1]
    launcher.close()
    assert not any(map(is_running, worker_ids))


def test_tasks_are_consumed_only_as_workers_need_them(launcher):
    consumed = []
    for done, _ in enumerate(launcher.run(consumed.append(n) or make_task(int) for n in range(200))):
        assert len(consumed) <= done + 2
    assert len(consumed) == 200


def test_a_worker_that_died_while_idle_fails_no_task(launcher, tmp_path):
    for pid in get_worker_ids(launcher, tmp_path / "barrier"):
        os.kill(pid, signal.SIGKILL)
    assert run_functions(launcher, int, int, int) == [0, 0, 0]


def test_worker_exit_is_detected_while_its_child_holds_the_pipe(launcher, tmp_path):
    def exit_leaving_child():
        if os.fork() == 0:
            while not (tmp_path / "go").exists():
                time.sleep(0.05)
        os._exit(3)

    try:
        (result,) = run_functions(launcher, exit_leaving_child)
    finally:
        (tmp_path / "go").touch()
    assert isinstance(result, WorkerDiedError) and "status 3" in str(result)


def test_unpicklable_value_fails_only_its_task(launcher):
    class UnpicklableError(Exception):
        def __init__(self, one, two):
            super().__init__(one + two)

    def raise_error():
        raise UnpicklableError("no ", "good")

    raised, returned, succeeded = run_functions(launcher, raise_error, lambda: threading.Lock(), int)
    assert "UnpicklableError: no good" in str(raised) and "in raise_error" in raised.__notes__[0]
    assert "cannot pickle" in str(returned)
    assert succeeded == 0


def test_the_client_never_forks_and_the_server_has_one_thread(launcher, monkeypatch):
    def count_server_threads():
        import psutil

        return psutil.Process().parent().parent().num_threads()

    monkeypatch.setattr(os, "fork", lambda: pytest.fail("the client forked"))
    assert run_functions(launcher, count_server_threads) == [1]


def test_workers_get_the_current_environment_directory_and_streams(launcher, monkeypatch, tmp_path, capfd):
    local.start_worker_server()
    monkeypatch.setenv("GATELAB_TEST_VALUE", "set after the server started")
    monkeypatch.chdir(tmp_path)
    run_functions(launcher, lambda: print(os.environ["GATELAB_TEST_VALUE"], Path.cwd()))
    assert capfd.readouterr().out == f"set after the server started {tmp_path}\n"


def test_tasks_run_in_process_until_a_worker_starts(launcher, monkeypatch):
    server_ready, wait_until_started = threading.Event(), WorkerProcess.wait_until_started
    monkeypatch.setattr(
        WorkerProcess, "wait_until_started", lambda worker: server_ready.wait() and wait_until_started(worker)
    )
    launcher.start_in_process = True
    try:
        assert run_functions(launcher, *[os.getpid] * 3) == [os.getpid()] * 3
    finally:
        server_ready.set()
    wait_until(lambda: run_functions(launcher, os.getpid) != [os.getpid()])


def test_tasks_run_in_process_if_the_data_cannot_be_pickled(launcher, caplog):
    launcher.payload = WorkerPayload({"data": threading.Lock()}, [])
    assert run_functions(launcher, *[os.getpid] * 3) == [os.getpid()] * 3
    assert "cannot pickle" in caplog.text


def test_starting_the_server_imports_no_torch():
    script = (
        "import sys; from gatelab.utils.worker_server import start_worker_server; "
        "start_worker_server(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_worker_gets_one_gpu_and_a_server_that_has_not_imported_torch(launcher, monkeypatch, tmp_path):
    preloads, server = [], local.start_worker_server()
    monkeypatch.setattr(local, "start_worker_server", lambda preload: preloads.append(preload) or server)
    launcher.gpus = ["4", "7"]

    def report_gpu():
        (tmp_path / os.environ["CUDA_VISIBLE_DEVICES"]).touch()
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.01)
        return os.environ["CUDA_VISIBLE_DEVICES"]

    assert sorted(run_functions(launcher, report_gpu, report_gpu)) == ["4", "7"]
    assert preloads == [False, False]


def test_by_default_a_gpu_gets_no_more_workers_than_fit_in_its_memory(monkeypatch):
    monkeypatch.setattr("gatelab.studies.launchers.count_available_cores", lambda: 64)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert compute_default_job_count(threads=1, trains=True) == 8
    assert compute_default_job_count(threads=2, trains=False) == 32


def test_trial_is_retried_after_a_worker_crash_and_fails_alone_after_repeated_crashes(bench):
    bench.inject_fault("die-once", 0)
    bench.inject_fault("die", 1)
    records = gatelab.compare(*bench.get_overrides("jobs=2")).records
    assert [record.status for record in records] == ["ok", "failed", "ok"]
    assert "status -9" in records[1].error
    wait_until(lambda: not any(is_running(pid) for _, pid in bench.list_fits()))
    assert bench.take_seeds() == [0, 0, 1, 1, 2]


def test_results_do_not_depend_on_jobs(bench):
    arguments = ("gate=mlp,autoencoder", "train.epochs=2", "seed=0", "gates.mlp.dropout=0.3")
    gatelab.compare(*bench.get_overrides(*arguments))
    gatelab.compare(*bench.get_overrides(*arguments, "jobs=2", f"out={bench.directory / 'parallel'}"))
    assert load_results(bench.directory / "parallel") == load_results(bench.out)


def test_a_worker_with_different_source_code_rejects_the_payload(monkeypatch):
    gate_class = find_gate("knn").cls
    pickled = pickle.dumps(WorkerPayload({"data": 1}, [gate_class]))
    assert pickle.loads(pickled).suites == {"data": 1}
    monkeypatch.setattr(payload, "compute_source_digest", lambda cls: "edited")
    with pytest.raises(RuntimeError, match=f"different versions of .*{gate_class.__name__}"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("launcher=ray", "Choose from: dask, local, slurm"),
        ("launcher=dask", "must be given together"),
        ("launcher.address=tcp://127.0.0.1:1", "must be given together"),
        ("launcher.parameters.mem_gb=4", "need launcher=slurm"),
    ],
)
def test_launcher_keys_without_effect_are_rejected(bench, capsys, overrides, message):
    assert run_cli("compare", *bench.get_overrides(*overrides.split())) == 2
    assert message in capsys.readouterr().err


def test_workers_send_events_while_trials_run(assert_live_events, monkeypatch):
    monkeypatch.setattr(local, "execute_in_process", None)
    run = LocalLauncher.run

    def run_only_in_workers(launcher, tasks):
        launcher.start_in_process = False
        return run(launcher, tasks)

    monkeypatch.setattr(LocalLauncher, "run", run_only_in_workers)
    assert_live_events("jobs=2")


def test_every_method_runs_in_workers(assert_methods_equal_local):
    assert_methods_equal_local("jobs=2")


def test_tasks_do_not_contain_data_that_is_in_memory(tmp_path, monkeypatch):
    sizes, run_task = [], Task.__call__

    def measure_and_run(task, *arguments):
        sizes.append(len(cloudpickle.dumps(task)))
        return run_task(task, *arguments)

    monkeypatch.setattr(Task, "__call__", measure_and_run)
    suite = {"a": torch.randn(1000, 50), "b": torch.randn(1000, 50) + 1}
    gatelab.compare(suite=suite, gate="centroid", seed=0, jobs=1, quiet=True, out=tmp_path)
    assert 0 < max(sizes) < suite["a"].nbytes / 10

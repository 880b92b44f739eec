"""No fault loses a finished trial, and nothing stale or half written is trusted."""

import errno
import os
import signal
from pathlib import Path

import pytest

import gatelab
from gatelab.studies.study import Study
from tests.helpers import run_cli, write_blob_suite
from tests.studies.workbench import is_running, load_results, start_cli, wait_until

SIX_SEEDS = "seed=0,1,2,3,4,5"


def snapshot_trial_files(bench):
    files = (bench.out / "trials").glob("[!.]*/*")
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


@pytest.mark.parametrize(("jobs", "signal_kind"), [(1, "kill"), (2, "kill"), (1, "ctrl-c"), (2, "ctrl-c")])
def test_interrupted_command_leaks_no_worker_and_resumes_the_remaining_trials(bench, jobs, signal_kind):
    bench.inject_fault("hold", 2, 3)
    process = start_cli(
        "compare", *bench.get_overrides(SIX_SEEDS, f"jobs={jobs}"), log=bench.directory / "log"
    )
    wait_until(lambda: len(bench.list_fits()) == 2 + jobs and len(bench.list_finished_keys()) == 2)
    if signal_kind == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
    wait_until(lambda: not any(is_running(pid) for _, pid in bench.list_fits()))
    process.join()
    assert process.exitcode == (-signal.SIGKILL if signal_kind == "kill" else 130)
    assert "Traceback" not in (bench.directory / "log").read_text()
    assert [record.status for record in Study(bench.out).load_records()] == ["ok", "ok"]

    before = snapshot_trial_files(bench)
    bench.clear_fault("hold")
    bench.take_seeds()
    assert run_cli("compare", *bench.get_overrides(SIX_SEEDS)) == 0
    assert bench.take_seeds() == [2, 3, 4, 5]
    assert before.items() <= snapshot_trial_files(bench).items()


def test_sweep_killed_during_a_write_resumes_to_the_same_results(bench, monkeypatch):
    overrides = ("seed=0", "sweep.trials=11")
    write = Path.write_bytes

    def die_in_the_tenth_trial(path, content):
        if path.name == "record.json" and len(bench.list_finished_keys()) == 9:
            write(path, content[:50])
            os.kill(os.getpid(), signal.SIGKILL)
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", die_in_the_tenth_trial)
        process = start_cli("sweep", *bench.get_overrides(*overrides))
    process.join()
    assert (process.exitcode, len(bench.take_seeds())) == (-signal.SIGKILL, 10)

    gatelab.sweep(*bench.get_overrides(*overrides))
    assert len(bench.take_seeds()) == 2
    gatelab.sweep(*bench.get_overrides(*overrides, f"out={bench.directory / 'unbroken'}"))
    assert load_results(bench.out) == load_results(bench.directory / "unbroken")


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_full_disk_stops_the_command_and_keeps_what_had_finished(bench, monkeypatch, capsys, jobs):
    write = Path.write_bytes

    def write_until_full(path, content):
        if len(bench.list_finished_keys()) == 2:
            write(path, content[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        assert run_cli("compare", *bench.get_overrides(SIX_SEEDS, f"jobs={jobs}")) == 1
    assert "No space left" in capsys.readouterr().err
    assert len(list((bench.out / "trials").iterdir())) == 2
    assert not any(is_running(pid) for _, pid in bench.list_fits() if pid != os.getpid())

    bench.take_seeds()
    assert run_cli("compare", *bench.get_overrides(SIX_SEEDS)) == 0
    assert len(bench.take_seeds()) == 4


def test_a_read_only_directory_is_refused_before_training(bench, monkeypatch, capsys):
    gatelab.compare(*bench.get_overrides("seed=0"))
    bench.take_seeds()
    before, open_file = (bench.out / "study.json").read_bytes(), Path.open

    def open_read_only(path, mode="r", *arguments, **keywords):
        if path.is_relative_to(bench.out) and mode not in ("r", "rb"):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return open_file(path, mode, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", open_read_only)
    assert run_cli("compare", *bench.get_overrides(SIX_SEEDS)) == 2
    assert "Read-only file system. Choose another out=" in capsys.readouterr().err
    assert bench.take_seeds() == []
    assert (bench.out / "study.json").read_bytes() == before


@pytest.mark.parametrize("later", ["finishes", "dies"])
def test_of_two_commands_on_one_directory_neither_loses_or_overwrites_the_others_trials(bench, later):
    bench.inject_fault("hold", 1)
    slow = start_cli("compare", *bench.get_overrides("seed=0,1,2", "jobs=2"))
    wait_until(lambda: len(bench.list_finished_keys()) == 2)
    (worker,) = (pid for seed, pid in bench.list_fits() if seed == 1)
    os.kill(worker, signal.SIGSTOP)
    bench.clear_fault("hold")
    assert run_cli("compare", *bench.get_overrides("seed=1,3")) == 0
    before = snapshot_trial_files(bench)

    if later == "dies":
        bench.inject_fault("die", 1)
    os.kill(worker, signal.SIGKILL if later == "dies" else signal.SIGCONT)
    slow.join()
    assert slow.exitcode == 0
    assert snapshot_trial_files(bench) == before
    assert [(r.seed, r.status) for r in Study(bench.out).load_records()] == [
        (seed, "ok") for seed in range(4)
    ]


def test_failed_trial_is_recorded_and_is_the_only_one_rerun(bench):
    bench.inject_fault("raise", 1)
    assert run_cli("compare", *bench.get_overrides()) == 1
    assert [record.status for record in Study(bench.out).load_records()] == ["ok", "failed", "ok"]
    bench.clear_fault("raise")
    bench.take_seeds()
    assert run_cli("compare", *bench.get_overrides()) == 0
    assert bench.take_seeds() == [1]


@pytest.mark.parametrize("change", ["nothing", "config", "data", "source"])
def test_a_trial_is_reused_only_if_nothing_changed(bench, change):
    (first,) = gatelab.compare(*bench.get_overrides("seed=0")).records
    before = snapshot_trial_files(bench)
    if change == "data":
        write_blob_suite(bench.suite, spread=4.001, samples=80)
    if change == "source":
        bench.gate_file.write_text(bench.gate_file.read_text().replace("SCALE * self", "SCALE / self"))
    results = gatelab.compare(*bench.get_overrides("seed=0", f"gate.noise={2 if change == 'config' else 1}"))

    assert len(bench.list_fits()) == (1 if change == "nothing" else 2)
    assert (first in results.study.load_records()) == (change in ("nothing", "config"))
    assert before.items() <= snapshot_trial_files(bench).items()

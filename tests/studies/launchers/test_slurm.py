"""Uses submitit's local executor, or forked processes as fake jobs for the failure cases."""

import multiprocessing
import os
import signal
from types import SimpleNamespace

import pytest

import gatelab
from gatelab.studies.launchers import slurm
from tests.helpers import run_cli
from tests.studies.workbench import is_running, load_results, start_cli, wait_until

submitit = pytest.importorskip("submitit")

LOCAL_CLUSTER = ("launcher=slurm", "launcher.cluster=local")


@pytest.fixture
def forked_jobs(monkeypatch):
    """Replace jobs with forked processes, which do not have to import torch."""
    jobs = []

    def map_array(executor, function, *columns):
        def start_job(arguments):
            process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
            process.start()
            jobs.append(process)
            return SimpleNamespace(
                done=lambda: not process.is_alive(),
                state="UNKNOWN",
                cancel=lambda check: process.kill(),
                paths=SimpleNamespace(stderr="its.log"),
            )

        return list(map(start_job, zip(*columns, strict=True)))

    monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)
    return jobs


def install_commands(directory, monkeypatch, **scripts):
    """Put shell scripts on PATH as fakes of Slurm's commands."""
    directory.mkdir()
    for name, script in scripts.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")


def test_one_job_serves_a_whole_sweep_and_its_results_equal_local_results(bench):
    arguments = (f"gate={bench.gate},centroid", "seed=0", "sweep.trials=10")
    gatelab.sweep(*bench.get_overrides(*arguments, f"out={bench.directory / 'local'}"))
    bench.take_seeds()
    results = gatelab.sweep(
        *bench.get_overrides(*arguments, *LOCAL_CLUSTER, "launcher.parameters.timeout_min=9")
    )
    assert [record.error for record in results.failed] == []

    assert load_results(bench.out) == load_results(bench.directory / "local")
    (pid,) = {pid for _, pid in bench.list_fits()}
    assert pid != os.getpid()
    assert [path.name for path in (bench.out / "slurm").iterdir()] == ["logs"]
    wait_until(lambda: not is_running(pid))


def test_a_dead_jobs_trial_goes_to_another_job_once(bench, forked_jobs):
    bench.inject_fault("die-once", 0)
    bench.inject_fault("die", 1)
    records = gatelab.compare(*bench.get_overrides(*LOCAL_CLUSTER, "jobs=2")).records
    assert [record.status for record in records] == ["ok", "failed", "ok"]
    assert "its.log" in records[1].error
    assert bench.take_seeds() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize("state", ["PREEMPTED", "SUSPENDED"])
def test_an_interrupted_job_is_cancelled_and_another_runs_its_trial(bench, forked_jobs, monkeypatch, state):
    cancelled, forked = bench.directory / "cancelled", submitit.AutoExecutor.map_array
    sacct = f"echo 'JobID|State|NodeList'; echo '7|{state}|node'"
    install_commands(bench.directory / "bin", monkeypatch, sacct=sacct, scancel=f'echo "$1" >> {cancelled}')

    def submit_first_job(executor, function, queues, names, cores):
        monkeypatch.setattr(submitit.AutoExecutor, "map_array", forked)
        (claimed := queues[0] / "claimed" / names[0]).mkdir()
        (queues[0] / "pending" / "0").rename(claimed / "0")
        return [submitit.SlurmJob(executor.folder, "7")]

    monkeypatch.setattr(submitit.AutoExecutor, "map_array", submit_first_job)
    process = start_cli("compare", *bench.get_overrides(*LOCAL_CLUSTER, "seed=0"))
    try:
        wait_until(lambda: not process.is_alive())
    finally:
        process.kill()
    assert (process.exitcode, bench.take_seeds()) == (0, [0])
    assert cancelled.read_text() == "7\n"


def test_a_job_warned_of_its_time_limit_finishes_its_trial_and_takes_no_other(bench, forked_jobs):
    bench.inject_fault("hold", 0)
    process = start_cli("compare", *bench.get_overrides(*LOCAL_CLUSTER))
    ((_, pid),) = wait_until(bench.list_fits)
    os.kill(pid, signal.SIGUSR2)
    bench.clear_fault("hold")
    process.join()
    assert process.exitcode == 0
    assert [(seed, job == pid) for seed, job in bench.list_fits()] == [(0, True), (1, False), (2, False)]


def test_jobs_of_a_killed_command_exit_after_the_idle_timeout(bench, forked_jobs, monkeypatch):
    monkeypatch.setattr(slurm, "IDLE_TIMEOUT_SECONDS", 0.5)
    bench.inject_fault("hold", 0)
    process = start_cli("compare", *bench.get_overrides(*LOCAL_CLUSTER, "seed=0"))
    ((_, pid),) = wait_until(bench.list_fits)
    process.kill()
    bench.clear_fault("hold")
    wait_until(lambda: not is_running(pid))
    process.join()
    assert run_cli("compare", *bench.get_overrides(*LOCAL_CLUSTER, "seed=0")) == 0


def test_jobs_that_cannot_start_stop_the_command_and_fail_no_trial(bench, forked_jobs, monkeypatch, capsys):
    monkeypatch.setattr(slurm, "run_job", lambda *arguments: None)
    assert run_cli("compare", *bench.get_overrides(*LOCAL_CLUSTER)) == 1
    assert "keep exiting during startup: see its.log" in capsys.readouterr().err
    assert len(forked_jobs) == 2
    assert not (bench.out / "failed").exists()


def test_parameters_reach_sbatch_and_its_error_is_reported(bench, monkeypatch, capsys):
    bin_directory = bench.directory / "bin"
    install_commands(
        bin_directory,
        monkeypatch,
        srun="",
        sbatch=f'cp "$1" {bin_directory}/script; echo no such partition >&2; exit 1',
    )
    config = bench.directory / "cluster.yaml"
    config.write_text("launcher: {name: slurm, parameters: {slurm_partition: gpu, mem_gb: 8}}")
    parameters = ("launcher.parameters.gpus_per_node=1", "launcher.parameters.slurm_time=1:30:00")

    assert run_cli("compare", config, *bench.get_overrides("jobs=2", *parameters)) == 2
    assert "no such partition" in capsys.readouterr().err
    lines = (bin_directory / "script").read_text().splitlines()
    for option in ("partition=gpu", "mem=8GB", "gpus-per-node=1", "time=1:30:00", "array=0-1%2"):
        assert f"#SBATCH --{option}" in lines

    assert run_cli("compare", config, *bench.get_overrides("launcher.parameters.slurm_partiton=gpu")) == 2
    assert "Unknown argument 'partiton'" in capsys.readouterr().err


def test_jobs_do_not_inherit_the_allocation_of_the_submitter(bench, monkeypatch):
    dump = bench.directory / "environment"
    install_commands(bench.directory / "bin", monkeypatch, srun="", sbatch=f"env > {dump}; exit 1")
    for name in ("SLURM_NTASKS", "SLURM_MEM_PER_CPU", "SLURM_CONF", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, "4")
    assert run_cli("compare", *bench.get_overrides("launcher=slurm")) == 2
    inherited = {line for line in dump.read_text().splitlines() if line.startswith(("SLURM_", "SBATCH_"))}
    assert inherited == {"SLURM_CONF=4", "SBATCH_ACCOUNT=4"}
    assert os.environ["SLURM_NTASKS"] == "4"


def test_jobs_send_events_while_trials_run(assert_live_events, forked_jobs):
    assert_live_events(*LOCAL_CLUSTER)


def test_every_method_runs_in_jobs(forked_jobs, assert_methods_equal_local):
    assert_methods_equal_local(*LOCAL_CLUSTER, "jobs=2")
    assert forked_jobs

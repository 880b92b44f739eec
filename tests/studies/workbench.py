"""Test helpers for sweeps, launchers and faults: an instrumented gate, and CLI runs in subprocesses."""

import multiprocessing
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

from gatelab.cli import main
from gatelab.metrics.registry import METRICS
from gatelab.studies.study import Study
from gatelab.utils.worker_server import start_worker_server
from tests.helpers import write_blob_suite

TIMING_METRICS = {name for name, spec in METRICS.items() if spec.unit.endswith("seconds")}
TIMEOUT_SECONDS = 180

# Quoted annotations and the import of a sibling module both make the class harder to pickle by value.
GATE_SOURCE = '''
from __future__ import annotations

import os
import signal
import time
from pathlib import Path

import torch
from {sibling} import SCALE

from gatelab import Gate, Shape


class Watched(Gate):
    """Nearest mean, with noise that is drawn slowly from torch's global generator."""

    recipe = None
    search_space = {{"noise": [0.1 * step for step in range(1, 30)]}}

    def __init__(self, shape: Shape, noise: float = 1.0) -> None:
        super().__init__(shape)
        self.noise = noise
        self.register_buffer("means", torch.zeros(shape.experts, shape.features))

    def fit(self, data, train):
        directory = Path({directory!r})
        with open(directory / "fits", "a") as log:
            log.write(f"{{self.seed}} {{os.getpid()}}\\n")
        if (directory / f"die-once-{{self.seed}}").exists():
            (directory / f"die-once-{{self.seed}}").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        if (directory / f"die-{{self.seed}}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if (directory / f"raise-{{self.seed}}").exists():
            raise ArithmeticError("it diverged")
        while (directory / f"hold-{{self.seed}}").exists():
            time.sleep(0.02)
        for e in range(len(self.means)):
            time.sleep(0.005)
            noise = SCALE * self.noise * torch.randn(self.shape.features)
            self.means[e] = data.x[data.expert == e].mean(0) + noise

    def forward(self, x):
        return -torch.cdist(x, self.means)
'''


class Workbench:
    def __init__(self, directory):
        self.directory, self.out = directory, directory / "study"
        self.suite = write_blob_suite(directory / "blobs", spread=4.0, samples=80)
        self.gate_file = directory / "code" / "watched.py"
        self.gate_file.parent.mkdir()
        sibling = f"scale_{abs(hash(directory))}"
        self.gate_file.with_name(f"{sibling}.py").write_text("SCALE = 2.0\n")
        self.gate_file.write_text(GATE_SOURCE.format(directory=str(directory), sibling=sibling))
        self.gate = f"{self.gate_file}:Watched"

    def get_overrides(self, *overrides):
        keys = {"suite": self.suite, "gate": self.gate, "out": self.out, "end_to_end": False, "quiet": True}
        return [*(f"{key}={value}" for key, value in keys.items()), "jobs=1", *overrides]

    def inject_fault(self, fault, *seeds):
        """Inject a fault into the fits of `seeds`: `hold`, `raise`, `die` or `die-once`."""
        for seed in seeds:
            (self.directory / f"{fault}-{seed}").touch()

    def clear_fault(self, fault):
        for file in self.directory.glob(f"{fault}-*"):
            file.unlink()

    def list_fits(self):
        """Return the seed and process id of each fit that has started."""
        log = self.directory / "fits"
        return (
            [tuple(map(int, line.split())) for line in log.read_text().splitlines()] if log.exists() else []
        )

    def take_seeds(self):
        """Return the seeds of the fits since the previous call."""
        seeds = sorted(seed for seed, _ in self.list_fits())
        (self.directory / "fits").unlink(missing_ok=True)
        return seeds

    def list_finished_keys(self):
        return sorted(directory.name for directory in (self.out / "trials").glob("[!.]*"))


def load_results(directory):
    """Return everything that a study stores about its trials, except timings."""
    study = Study(directory)
    return [
        (
            record.key,
            record.status,
            {name: value for name, value in record.metrics.items() if name not in TIMING_METRICS},
            record.curves,
            {name: values.tolist() for name, values in study.load_predictions(record.key).items()},
        )
        for record in study.load_records()
    ]


def skip_page(monkeypatch):
    """Skip rendering the report, which takes longer than a test's trials."""

    def write_outputs(study, requested_keys, quiet):
        records = [study.load_record(key) for key in requested_keys]
        return SimpleNamespace(
            study=study, verdict=None, records=records, failed=[r for r in records if r.status != "ok"]
        )

    monkeypatch.setattr("gatelab.api.execution.write_outputs", write_outputs)


def start_cli(*arguments, log=os.devnull):
    """Run the CLI in a forked process with its own process group, like a shell job."""
    if "jobs=2" in arguments:
        start_worker_server()  # Forked commands inherit it, so torch is imported once.

    def run_command():
        os.setpgid(0, 0)
        sys.stderr = Path(log).open("w", buffering=1)  # noqa: SIM115
        main(list(map(str, arguments)))

    process = multiprocessing.get_context("fork").Process(target=run_command)
    process.start()
    return process


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {TIMEOUT_SECONDS} seconds"
        time.sleep(0.05)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

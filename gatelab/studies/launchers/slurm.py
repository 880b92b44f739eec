"""Runs tasks in Slurm jobs, through submitit.

Each job is a worker: it loads the payload once, then claims tasks from a shared directory until the command
ends. A sweep therefore waits in Slurm's queue once, not once per trial, and a pending job blocks no task.

    payload             the pickled `WorkerPayload`
    pending/ID          a task, until a job claims it by renaming it into the job's own directory
    claimed/JOB/ID
    results/ID
    events/JOB          the progress of the job's trials
"""

import itertools
import os
import re
import shutil
import signal
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from gatelab.studies.config import LauncherOptions
from gatelab.studies.launchers.base import MAX_ATTEMPTS, Launcher, Task, WorkerDiedError, execute_pickled_task
from gatelab.studies.launchers.payload import WorkerPayload
from gatelab.studies.overrides import parse_value
from gatelab.utils.errors import InputError, import_extra
from gatelab.utils.files import write_bytes
from gatelab.utils.message_file import MessageFile

DEFAULT_JOB_COUNT = 8
DEFAULT_PARAMETERS = {"name": "gatelab", "timeout_min": 60}
BACKLOG_PER_JOB = 4
POLL_SECONDS = 0.1
IDLE_TIMEOUT_SECONDS = 120  # An idle job then exits, so a killed command does not hold its nodes.
# submitit waits indefinitely on the first state, and stops tracking a job in the second, which may resume.
INTERRUPTED_STATES = ("PREEMPTED", "SUSPENDED")
# These configure sbatch and do not describe the submitter's allocation.
CLIENT_VARIABLES = re.compile(r"SBATCH_.*|SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)")


class SlurmLauncher(Launcher):
    """Runs tasks in up to `job_count` jobs. `directory` must be on a file system that the jobs share."""

    def __init__(
        self,
        payload: WorkerPayload,
        options: LauncherOptions,
        job_count: int | None,
        threads: int,
        directory: Path,
    ) -> None:
        self.submitit = import_extra("submitit", "slurm")
        self.payload, self.cluster, self.job_count = payload, options.cluster, job_count or DEFAULT_JOB_COUNT
        self.parameters = (
            DEFAULT_PARAMETERS
            | {"cpus_per_task": threads}
            | {name: _parse_parameter(name, value) for name, value in options.parameters.items()}
        )
        self.log_directory = directory.resolve() / "logs"
        self.queue = directory.resolve() / uuid.uuid4().hex
        self.jobs: dict[str, Any] = {}  # submitit's jobs, by the names of their directories in claimed/.
        self.event_files: dict[str, MessageFile] = {}  # By the same names.
        self.task_ids = itertools.count()
        self.failed_start_count = 0

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[int, Any]]:
        pending = enumerate(tasks)
        unfinished: dict[str, int] = {}  # Task indices by file name.
        attempts: Counter[str] = Counter()
        while True:
            for index, task in itertools.islice(pending, BACKLOG_PER_JOB * self.job_count - len(unfinished)):
                unfinished[task_id := str(next(self.task_ids))] = index
                write_bytes(self.queue / "pending" / task_id, self._serialize_task(task))
            if not unfinished:
                return
            self._submit_jobs(min(self.job_count, len(unfinished)) - len(self.jobs))
            time.sleep(POLL_SECONDS)
            for name in self.jobs if self.on_event else ():
                event_file = self.event_files.setdefault(name, MessageFile(self.queue / "events" / name))
                self._dispatch_events(event_file.read_new())

            # List ended jobs first, so that everything they finished is among the results.
            ended = {n: job for n, job in self.jobs.items() if job.done() or job.state in INTERRUPTED_STATES}
            for file in _list_task_files(self.queue / "results"):
                if file.name in unfinished:
                    yield unfinished.pop(file.name), cloudpickle.loads(file.read_bytes())
                file.unlink()
            for name, job in ended.items():
                for file in filter(lambda file: file.name in unfinished, self._remove_job(name)):
                    attempts[file.name] += 1
                    if attempts[file.name] < MAX_ATTEMPTS:
                        file.rename(self.queue / "pending" / file.name)
                    else:
                        cause = f"{MAX_ATTEMPTS} jobs ended while running it. It may need more time or memory"
                        yield unfinished.pop(file.name), WorkerDiedError(f"{cause}: see {job.paths.stderr}")

    def close(self) -> None:
        while self.jobs:
            self.jobs.popitem()[1].cancel(check=False)
        shutil.rmtree(self.queue, ignore_errors=True)

    def _submit_jobs(self, count: int) -> None:
        if count <= 0:
            return
        try:
            executor = self.submitit.AutoExecutor(self.log_directory, cluster=self.cluster)
            executor.update_parameters(**self.parameters)
        except (AssertionError, NameError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"submitit rejected launcher.parameters={self.parameters}: {error}") from error
        if not (self.queue / "payload").exists():
            write_bytes(self.queue / "payload", cloudpickle.dumps(self.payload))
            for name in ("claimed", "results", "events"):
                (self.queue / name).mkdir()
        names = [uuid.uuid4().hex for _ in range(count)]
        arguments = ([self.queue] * count, names, [self.parameters["cpus_per_task"]] * count)
        try:
            with self._unset_allocation_variables():
                self.jobs.update(zip(names, executor.map_array(run_job, *arguments), strict=True))
        except self.submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm rejected launcher.parameters={self.parameters}: {error}") from error

    @contextmanager
    def _unset_allocation_variables(self) -> Iterator[None]:
        """Keep new jobs from inheriting the variables of the Slurm job that submits them."""
        client_settings = {name: os.environ[name] for name in filter(CLIENT_VARIABLES.fullmatch, os.environ)}
        with self.submitit.helpers.clean_env():
            os.environ.update(client_settings)
            yield

    def _remove_job(self, name: str) -> list[Path]:
        """Stop tracking a job that has ended, and return the task file that it had claimed, if any."""
        job, claimed = self.jobs.pop(name), self.queue / "claimed" / name
        if job.state in INTERRUPTED_STATES:
            job.cancel(check=False)
        self.failed_start_count = 0 if claimed.is_dir() else self.failed_start_count + 1
        if self.failed_start_count >= MAX_ATTEMPTS * self.job_count:
            raise ChildProcessError(f"Slurm jobs keep exiting during startup: see {job.paths.stderr}")
        return _list_task_files(claimed)


def run_job(queue: Path, name: str, core_count: int) -> None:
    """Execute tasks from the `queue` directory until it is removed, stays empty, or time runs out."""
    # submitit's handler for the time-limit signal raises inside the trial, which would count as a failure.
    received_signals: list[int] = []
    time_limit_signal = getattr(signal, f"SIG{import_extra('submitit', 'slurm').JobEnvironment.USR_SIG}")
    signal.signal(time_limit_signal, lambda number, frame: received_signals.append(number))
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores SIGTERM.

    claimed, events = queue / "claimed" / name, MessageFile(queue / "events" / name)
    load_suites = cache(lambda: cloudpickle.loads((queue / "payload").read_bytes()).suites)
    with suppress(FileNotFoundError):  # The command has ended and removed the queue.
        claimed.mkdir(exist_ok=True)
        deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
        while not received_signals and claimed.is_dir() and time.monotonic() < deadline:
            if task_file := _claim_task(queue / "pending", claimed):
                result_file = claimed / "result"
                result_file.write_bytes(
                    execute_pickled_task(task_file.read_bytes(), load_suites, core_count, events.append)
                )
                result_file.rename(queue / "results" / task_file.name)
                task_file.unlink()
                deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
            else:
                time.sleep(POLL_SECONDS)


def _parse_parameter(name: str, value: Any) -> Any:
    """Parse `value` as YAML, except for a time such as 1:30:00, which YAML would read as a number."""
    is_time = isinstance(value, str) and re.fullmatch(r"[\d-]+(:\d+)+", value)
    return value if is_time else parse_value(value, Any, f"launcher.parameters.{name}")


def _claim_task(pending: Path, claimed: Path) -> Path | None:
    """Move the next task into `claimed`. A job that Slurm has requeued first resumes its own task."""
    for file in [*_list_task_files(claimed), *_list_task_files(pending)]:
        with suppress(FileNotFoundError):  # Another job claimed it first.
            return file.rename(claimed / file.name)
    return None


def _list_task_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("[0-9]*"), key=lambda file: int(file.name))

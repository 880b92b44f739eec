"""Runs tasks in parallel on this machine, in worker processes that last until the launcher is closed."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import torch

from gatelab.studies.events import TrialEvent
from gatelab.studies.launchers.base import (
    MAX_ATTEMPTS,
    Launcher,
    Task,
    WorkerDiedError,
    execute_in_process,
    execute_pickled_task,
)
from gatelab.studies.launchers.payload import WorkerPayload
from gatelab.studies.launchers.shared_arrays import dump_shared, load_shared
from gatelab.utils.worker_server import WorkerProcess, start_worker_server

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
POLL_SECONDS = 0.1  # Long enough for a server that has finished its imports to fork a worker.


@dataclass(frozen=True)
class QueuedTask:
    """A task with its index, its share of the cores, and the queue that receives its events and result."""

    index: int
    task: Task
    core_count: int
    results: SimpleQueue[tuple[int, Any]]


class LocalLauncher(Launcher):
    """Runs tasks in up to `job_count` workers, each of which one thread feeds from a common queue.

    `concurrent.futures` does not fit: there one worker's death fails every task, and none can be killed.

    Args:
        payload: The data and classes that workers need. If they cannot load it, tasks run in this process.
        job_count: The maximum number of tasks that run at once.
        start_in_process: Whether to run tasks in this process while the worker server imports torch.
    """

    def __init__(self, payload: WorkerPayload, job_count: int, start_in_process: bool = False) -> None:
        self.payload, self.job_count, self.start_in_process = payload, job_count, start_in_process
        self.gpus = list_visible_gpus()
        self._queue: SimpleQueue[QueuedTask | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._workers: dict[int, WorkerProcess] = {}  # By thread index.
        self._workers_lock, self._payload_lock = threading.Lock(), threading.Lock()
        self._worker_started = threading.Event()
        self._has_failed = self._is_closing = False
        self._spill_file: Any = None
        self._pickled_payload = b""

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[int, Any]]:
        pending = enumerate(tasks)
        batch = list(islice(pending, self.job_count))
        core_count = self.job_count // max(1, len(batch))
        results: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._start_threads(len(batch))
        unfinished_count = 0
        while unfinished_count := unfinished_count + len(batch):
            for index, task in batch:
                self._queue.put(QueuedTask(index, task, core_count, results))
            yield self._wait_for_result(results)
            unfinished_count -= 1
            batch = list(islice(pending, 1))

    def close(self) -> None:
        with self._workers_lock:
            self._is_closing = True
            for worker in self._workers.values():
                self._queue.put(None)
                worker.kill()
        while self._threads:
            self._threads.pop().join()
        while self._workers:
            self._workers.popitem()[1].close()
        if self._spill_file:
            self._spill_file.close()
        self._queue, self._spill_file, self._pickled_payload, self._is_closing = (
            SimpleQueue(),
            None,
            b"",
            False,
        )

    def _wait_for_result(self, results: SimpleQueue[tuple[int, Any]]) -> tuple[int, Any]:
        while True:
            is_starting = self.start_in_process and not self._worker_started.is_set()
            with suppress(Empty):
                if (is_starting or self._has_failed) and (queued := self._queue.get_nowait()):
                    return queued.index, execute_in_process(
                        queued.task, self.payload.suites, queued.core_count, self.on_event
                    )
            with suppress(Empty):
                index, result = results.get(timeout=POLL_SECONDS)
                if not isinstance(result, TrialEvent):
                    return index, result
                self._dispatch_events([result])

    def _start_threads(self, count: int) -> None:
        for index in range(len(self._threads), count):
            self._request_worker(index)
            self._threads.append(threading.Thread(target=self._dispatch_tasks, args=(index,), daemon=True))
            self._threads[-1].start()
            if index == 0:
                self._worker_started.wait(POLL_SECONDS)

    def _request_worker(self, index: int) -> None:
        with self._workers_lock:
            if self._is_closing:
                raise EOFError("the launcher is closing")
            if previous := self._workers.get(index):
                previous.close()
            # Unlinked at once, so it disappears even if the command is killed.
            self._spill_file = self._spill_file or tempfile.TemporaryFile()  # noqa: SIM115
            # CUDA reads its variable once, possibly during an import, so GPU workers import torch themselves.
            server = start_worker_server(preload=not self.gpus)
            environment = {VISIBLE_GPUS: self.gpus[index % len(self.gpus)]} if self.gpus else {}
            target = f"{__name__}:{serve_tasks.__name__}"
            self._workers[index] = WorkerProcess(server, target, [self._spill_file.fileno()], environment)

    def _initialize_worker(self, worker: WorkerProcess) -> None:
        worker.wait_until_started()
        self._worker_started.set()
        with self._payload_lock:
            self._pickled_payload = self._pickled_payload or dump_shared(self.payload, self._spill_file)
        worker.connection.send_bytes(self._pickled_payload)
        if error_message := worker.receive():
            raise RuntimeError(error_message.decode())

    def _dispatch_tasks(self, index: int) -> None:
        queued = None
        try:
            self._initialize_worker(self._workers[index])
            while queued := self._queue.get():
                queued.results.put((queued.index, self._execute_task(index, queued)))
        except Exception as error:
            if queued:  # Its worker died and could not be replaced. It must not crash this process too.
                queued.results.put((queued.index, WorkerDiedError(f"its worker exited: {error}")))
            if not (self._is_closing or self._has_failed):
                self._has_failed = True
                logging.getLogger("gatelab").warning(
                    "Running trials in the main process, because a worker could not start: %s", error
                )

    def _execute_task(self, index: int, queued: QueuedTask) -> Any:
        """Return the task's result or exception, replacing the worker each time it dies."""
        for _ in range(MAX_ATTEMPTS):
            worker = self._workers[index]
            try:
                worker.connection.send((self._serialize_task(queued.task), queued.core_count))
                while isinstance(message := cloudpickle.loads(worker.receive()), TrialEvent):
                    queued.results.put((queued.index, message))
                return message
            except (EOFError, ConnectionError):
                exit_status = worker.kill()
            except Exception as error:  # The task or its result cannot be pickled.
                return error
            self._request_worker(index)
            self._initialize_worker(self._workers[index])
        return WorkerDiedError(
            f"its worker exited with status {exit_status}. If memory ran out, lower jobs=."
        )


def list_visible_gpus() -> list[str]:
    """Return the GPUs that this process can use, as values for `CUDA_VISIBLE_DEVICES`."""
    gpu_count = torch.cuda.device_count()
    visible = os.environ.get(VISIBLE_GPUS)
    return visible.split(",")[:gpu_count] if visible else [str(index) for index in range(gpu_count)]


def serve_tasks(connection: Connection, spill_descriptor: int) -> None:
    """Run a worker: load the payload, report any error in doing so, then execute tasks until killed."""
    torch.set_num_threads(1)
    pickled_payload = connection.recv_bytes()
    try:
        payload = load_shared(pickled_payload, spill_descriptor)
    except Exception as error:
        connection.send_bytes(f"{type(error).__name__}: {error}".encode())
        return
    connection.send_bytes(b"")
    while True:
        task, core_count = connection.recv()
        connection.send_bytes(execute_pickled_task(task, lambda: payload.suites, core_count, connection.send))

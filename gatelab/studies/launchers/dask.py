"""Runs tasks on the workers of a running Dask scheduler."""

import logging
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cached_property
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker, WorkerPlugin, as_completed, get_worker

from gatelab.studies.events import TrialEvent
from gatelab.studies.launchers.base import Launcher, Suites, Task, WorkerDiedError, execute_pickled_task
from gatelab.studies.launchers.payload import WorkerPayload
from gatelab.utils.errors import InputError

PLUGIN_PREFIX = "gatelab-data-of-"
POLL_SECONDS = 0.05
MIN_BACKLOG = 64  # An adaptive cluster scales up only for tasks that have been submitted.

# Trials seed torch's global generator, so those that share a process must run one at a time.
_task_lock = threading.Lock()


class PayloadPlugin(WorkerPlugin):
    """Holds the payload. Dask sends a plugin once to every worker, even one that joins later or restarts."""

    def __init__(self, pickled_payload: bytes) -> None:
        self.pickled_payload = pickled_payload

    @cached_property
    def suites(self) -> Suites:
        payload, self.pickled_payload = cloudpickle.loads(self.pickled_payload), b""
        return payload.suites

    def execute(self, pickled_task: bytes, worker: Any, topic: str) -> bytes:
        def send_event(event: TrialEvent) -> None:
            worker.log_event(topic, list(event))

        with _task_lock:
            return execute_pickled_task(pickled_task, lambda: self.suites, worker.state.nthreads, send_event)


class DaskLauncher(Launcher):
    """Submits tasks to the scheduler at `address`, at most `job_count` at a time."""

    def __init__(self, payload: WorkerPayload, address: str, job_count: int | None = None) -> None:
        self.payload, self.address, self.job_count = payload, address, job_count
        self.client: Client | None = None
        self._events: SimpleQueue[TrialEvent] = SimpleQueue()  # filled by the client's I/O thread

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[int, Any]]:
        pending = enumerate(tasks)
        if not (first := next(pending, None)):
            return
        client = self.client or self._connect_client()
        running = {_submit_task(client, self._serialize_task(first[1])): first[0]}
        completed = as_completed(running, loop=client.loop)
        while True:
            backlog = self.job_count or max(MIN_BACKLOG, 2 * sum(client.nthreads().values()))
            for index, task in islice(pending, max(0, backlog - len(running))):
                running[future := _submit_task(client, self._serialize_task(task))] = index
                completed.add(future)
            if not running:
                return
            while self.on_event and not completed.has_ready():
                with suppress(Empty):
                    self._dispatch_events([self._events.get(timeout=POLL_SECONDS)])
            future = next(completed)
            yield running.pop(future), self._get_result(future)

    def close(self) -> None:
        if client := self.client:
            self.client = None
            if client.status == "running":
                with suppress(Exception):  # The next command to connect removes a stale plugin.
                    client.unregister_worker_plugin(PLUGIN_PREFIX + client.id)
            client.close()

    def _connect_client(self) -> Client:
        try:
            self.client = client = Client(self.address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot connect to a Dask scheduler at launcher.address={self.address}: {error}"
            ) from error
        for name in _find_stale_plugins(client):
            with suppress(KeyError, ValueError):  # Another command removed it first.
                client.unregister_worker_plugin(name)
        try:
            client.register_plugin(PayloadPlugin(cloudpickle.dumps(self.payload)), PLUGIN_PREFIX + client.id)
        except ImportError as error:
            raise InputError(f"The Dask workers need gatelab installed: {error}") from error
        client.subscribe_topic(
            PLUGIN_PREFIX + client.id, lambda entry: self._events.put(TrialEvent(*entry[1]))
        )
        if not client.nthreads():
            logging.getLogger("gatelab").warning("Waiting for workers to join %s.", self.address)
        return client

    def _get_result(self, future: Future) -> Any:
        try:
            return cloudpickle.loads(future.result())
        except KilledWorker:
            return WorkerDiedError("every Dask worker that ran it died. Check their logs and memory limit.")
        except CancelledError as error:
            raise ConnectionError(
                f"The Dask scheduler at {self.address} disconnected or cancelled a trial"
            ) from error


# The scheduler unpickles the two inner functions below. They are pickled by value, so it needs no torch.


def _submit_task(client: Client, task: bytes) -> Future:
    def run_task(plugin_name: str, pickled_task: bytes) -> bytes:
        worker: Any = get_worker()
        return worker.plugins[plugin_name].execute(pickled_task, worker, plugin_name)

    return client.submit(run_task, PLUGIN_PREFIX + client.id, task, pure=False)


def _find_stale_plugins(client: Client) -> list[str]:
    """Return the names of the payload plugins whose clients have disconnected."""

    def find_names(dask_scheduler: Any) -> list[str]:
        names = (name for name in dask_scheduler.worker_plugins if name.startswith(PLUGIN_PREFIX))
        return [name for name in names if name.removeprefix(PLUGIN_PREFIX) not in dask_scheduler.clients]

    return client.run_on_scheduler(find_names)

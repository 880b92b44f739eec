"""The process that calls W&B. It handles the messages of an `UploadQueue` in order, and replies to them."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb

from gatelab.reports.wandb.messages import (
    Destination,
    FinishRuns,
    LogEpoch,
    RunContent,
    SaveReport,
    Signal,
    StartRun,
    UploadResult,
)
from gatelab.reports.wandb.run_logger import RunLogger
from gatelab.reports.wandb.upload_queue import ABORT_TIMEOUT_SECONDS, POLL_SECONDS, open_channels
from gatelab.reports.wandb.upload_state import UploadState

MAX_FINISHING_RUNS = 8  # finishing a run is mostly waiting for the server

# This process trains nothing, so its code, output and command line would be misleading.
CLIENT_SETTINGS: dict[str, Any] = {
    "console": "off",
    "silent": True,
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_save_requirements": False,
}


class Uploader:
    """Serves the queue in `directory` for the command whose process id is `parent_id`."""

    def __init__(self, directory: Path, parent_id: int) -> None:
        self.parent_id = parent_id
        self.requests, self.replies = open_channels(directory)
        self.messages = self._iter_messages()
        self.destination: Destination = next(self.messages)
        self.settings = wandb.setup(wandb.Settings(**CLIENT_SETTINGS)).settings.clone()
        self.settings.root_dir = self.destination.directory  # only now, since the mode is read from ./wandb
        self.state = UploadState(self.destination, self.settings)
        self.open_runs: dict[str, RunLogger] = {}
        self.finishing_runs = ThreadPoolExecutor(MAX_FINISHING_RUNS)
        self.finishing_slots, self.reply_lock = threading.Semaphore(MAX_FINISHING_RUNS), threading.Lock()

    def serve(self) -> None:
        """Handle messages until the command sends a signal or exits."""
        if self.settings.mode == "disabled":
            self._send_reply(Signal.DISABLED)
            return
        for message in self.messages:
            match message:
                case StartRun(content) if content.id not in self.open_runs:
                    with suppress(Exception):  # `FinishRuns` tries again, and reports the error
                        if not self.state.find_complete([content]):
                            self.open_runs[content.id] = self._open_run(content, is_live=True)
                case LogEpoch(run_id, epoch, values) if run_id in self.open_runs:
                    with suppress(Exception):
                        self.open_runs[run_id].log_epoch(epoch, values)
                case FinishRuns(contents):
                    self._finish_runs(contents)
                case SaveReport():
                    self._save_report(message)
        for logger in self.open_runs.values():  # their trials were interrupted
            self.finishing_runs.submit(logger.run.finish, exit_code=1)
        self.finishing_runs.shutdown()

    def _iter_messages(self) -> Iterator[Any]:
        while True:
            is_orphan = _has_exited(self.parent_id)  # checked first, so that its last messages are read
            for message in self.requests.read_new():
                if isinstance(message, Signal):
                    return
                yield message
            if is_orphan:
                return
            time.sleep(POLL_SECONDS)

    def _open_run(self, content: RunContent, is_live: bool) -> RunLogger:
        for_agent = self.destination.project is None
        settings = wandb.Settings(
            # By default, a stop request would interrupt this process.
            stop_fn=lambda: self._send_reply(Signal.STOP_REQUESTED) if for_agent else None,
            x_disable_stats=not (is_live and self.destination.monitors_system),
            x_stats_pid=self.parent_id,
            x_stats_track_process_tree=True,
            # The default is a cloud provider's metadata address, which gatelab never queries.
            x_stats_coreweave_metadata_base_url=self.settings.base_url,
        )
        run = wandb.init(
            project=self.destination.project,
            entity=self.destination.entity,
            id=None if for_agent else content.id,
            dir=self.destination.directory,
            name=content.name,
            group=content.group,
            job_type=content.job_type,
            config=content.config,
            settings=settings,
            reinit="create_new",  # by default, a second `init` continues the first run
        )
        return RunLogger(run, for_agent)

    def _finish_runs(self, contents: list[RunContent]) -> None:
        try:
            complete = self.state.find_complete([each for each in contents if each.id not in self.open_runs])
        except Exception as error:  # a later message may find the server available again
            for content in contents:
                self._send_reply(UploadResult(content.id, str(error)))
            return
        for content in contents:
            if content.id in complete:
                self._send_reply(UploadResult(content.id, location=self._get_offline_directory()))
                continue
            try:
                logger = self.open_runs.pop(content.id, None) or self._open_run(content, is_live=False)
            except Exception as error:
                self._send_reply(UploadResult(content.id, str(error)))
            else:
                self.finishing_slots.acquire()
                self.finishing_runs.submit(self._finish_run, logger, content)

    def _finish_run(self, logger: RunLogger, content: RunContent) -> None:
        try:
            location, settings = self._get_offline_directory() or logger.run.project_url, logger.run.settings
            logger.log_result(content)
            logger.run.finish(exit_code=1 if content.error else 0)
            self.state.confirm(settings, content)
            self._send_reply(UploadResult(content.id, location=location))
        except Exception as error:
            self._send_reply(UploadResult(content.id, str(error)))
            logger.run.finish(exit_code=1)
        finally:
            self.finishing_slots.release()

    def _save_report(self, message: SaveReport) -> None:
        if self.state.is_offline:
            return
        self.finishing_runs.shutdown()
        try:
            from gatelab.reports.wandb.report import save_report

            url = save_report(message, self.state.api, self.state.entity, str(self.destination.project))
            self._send_reply(UploadResult(None, location=url))
        except Exception as error:
            self._send_reply(UploadResult(None, str(error)))

    def _get_offline_directory(self) -> str | None:
        return self.settings.wandb_dir if self.state.is_offline else None

    def _send_reply(self, reply: UploadResult | Signal) -> None:
        with self.reply_lock:
            self.replies.append(reply)


def _has_exited(parent_id: int) -> bool:
    return os.getppid() != parent_id and sys.platform != "win32"  # there, a launcher is the direct parent


def _exit_if_orphaned(directory: Path, parent_id: int) -> None:
    if _has_exited(parent_id):
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(1)


def _monitor_parent(directory: Path, parent_id: int) -> None:
    """If the command is killed, allow a short time to end the open runs, even if the server hangs."""
    while not _has_exited(parent_id):
        time.sleep(10 * POLL_SECONDS)
    time.sleep(ABORT_TIMEOUT_SECONDS)
    _exit_if_orphaned(directory, parent_id)


if __name__ == "__main__":
    arguments = Path(sys.argv[1]), int(sys.argv[2])
    threading.Thread(target=_monitor_parent, args=arguments, daemon=True).start()
    Uploader(*arguments).serve()
    _exit_if_orphaned(*arguments)

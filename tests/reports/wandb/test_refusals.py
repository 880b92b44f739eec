"""An upload that the server refuses is never reported as sent."""

from collections import Counter
from contextlib import closing

import pytest

from gatelab.reports.wandb.messages import RunContent, Table
from gatelab.reports.wandb.session import UploadSession
from gatelab.studies.config import WandbOptions

STATUSES = (401, 403, 409, 429, 500)
OPERATIONS = ("UpsertBucket", "file_stream", "upload")  # the run, its metrics, and its tables


@pytest.fixture(autouse=True)
def single_retry(server, monkeypatch):
    for client in ("GRAPHQL", "FILE_STREAM", "FILE_TRANSFER"):
        monkeypatch.setenv(f"WANDB_X_{client}_RETRY_MAX", "1")


def upload_runs(run_ids, directory):
    """Return the failure message, and the ids of the runs that were reported as sent."""
    tables = {"table": Table(["value"], [[1]])}
    with closing(UploadSession(WandbOptions(project="gates"), directory)) as session:
        session.finish_runs(
            [RunContent(each, each, "group", {}, metrics={"score": 1}, tables=tables) for each in run_ids]
        )
        return session.wait(), {result.run_id for result in session.results if not result.error}


def test_refused_runs_are_reported_and_sent_again_later(server, tmp_path):
    refused = {
        f"{operation}-{status}": (operation, status) for operation in OPERATIONS for status in STATUSES
    }
    attempts = Counter()

    def get_status(operation, run_id):
        attempts[operation, run_id] += 1
        if run_id == "throttled" and operation in OPERATIONS:
            return 429 if attempts[operation, run_id] == 1 else 200
        refused_operation, status = refused.get(run_id, (None, 200))
        return status if operation == refused_operation else 200

    server.get_status = get_status
    run_ids = ["accepted", *refused, "throttled"]
    failure, sent = upload_runs(run_ids, tmp_path)
    assert sent == {"accepted", "throttled"}
    assert failure.startswith("15 of 17 runs did not reach W&B")
    assert all(attempts[operation, run_id] for run_id, (operation, _) in refused.items())
    assert server.runs["upload-403"].state == "finished"  # so its state alone would not show the loss

    server.get_status = lambda operation, run_id: 200
    retried = ["accepted", *(f"{operation}-403" for operation in OPERATIONS)]
    assert upload_runs(retried, tmp_path) == (None, set(retried))
    assert all(server.runs[run_id].read_table("table") == [{"value": 1}] for run_id in retried)
    assert server.runs["accepted"].finish_count == 1

"""Uploads that a user requests explicitly, which fail the command unless W&B confirms them."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from gatelab.analysis.verdict import Verdict
from gatelab.reports.wandb.messages import Signal
from gatelab.reports.wandb.session import UploadSession
from gatelab.reports.wandb.study_run import build_report, build_study_run
from gatelab.reports.wandb.tracking import queue_trial_runs
from gatelab.reports.wandb.trial_runs import build_run_header
from gatelab.routing.store import RouterStore
from gatelab.studies.config import WandbOptions
from gatelab.studies.progress import print_progress
from gatelab.studies.records import TrialRecord
from gatelab.studies.study import Study
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError


def upload_study(study: Study, verdict: Verdict, options: WandbOptions) -> None:
    """Send the trials that W&B lacks and the study's results, save the Report, and print its URL.

    Raises:
        InputError: The study has no trial, or W&B is disabled.
        ConnectionError: W&B did not confirm a run or the Report.
    """
    if not (records := study.load_all_records()):
        raise InputError(f"{study.directory} has no trial to send to W&B.")
    with _open_session(study, options) as session:
        queue_trial_runs(session, study, records, options.samples)
        session.finish_runs([study_run := build_study_run(study, verdict)])
        session.send(build_report(study, verdict, study_run))
    if url := next((result.location for result in session.results if result.run_id is None), None):
        print(f"W&B Report: {url}")
    elif session.first_error:
        raise ConnectionError(f"W&B has the runs, but no Report: {session.first_error}")
    else:
        print_progress(f"W&B is offline, and a Report needs its server. The runs are in {session.location}")


def upload_router(study: Study, record: TrialRecord, store: RouterStore, options: WandbOptions) -> str:
    """Log the router that was exported from the trial `record` as a model artifact, and return its name.

    Raises:
        InputError: W&B is disabled.
        ConnectionError: W&B did not confirm the upload.
    """
    files = {path.relative_to(store.directory).as_posix(): str(path.resolve()) for path in store.list_files()}
    name = re.sub(r"[^A-Za-z0-9_.-]", "-", store.directory.resolve().name)[:100]
    header = build_run_header(study, [record])
    content = replace(
        header,
        id=f"export-{compute_digest(name, sorted(files), store.load_manifest().to_json())}",
        name=f"export {header.name}",
        group="exports",
        job_type="export",
        metrics=record.metrics,
        model=(name, files),
    )
    with _open_session(study, options) as session:
        session.finish_runs([content])
    return name


@contextmanager
def _open_session(study: Study, options: WandbOptions) -> Iterator[UploadSession]:
    with closing(UploadSession(options, study.directory)) as session:
        yield session
        if failure := session.wait():
            raise ConnectionError(failure)
    if session.has_received(Signal.DISABLED):
        raise InputError("W&B is disabled, so nothing was sent. Run `wandb enabled`, or unset WANDB_MODE.")

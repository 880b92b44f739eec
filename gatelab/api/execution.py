"""Runs the trials of any study command with progress output and W&B tracking, and publishes the results."""

import os
from collections.abc import Sequence
from typing import Self

from gatelab.api.report import Results, write_outputs
from gatelab.reports.markdown import render_markdown
from gatelab.reports.progress import ProgressDisplay
from gatelab.reports.summary import Section
from gatelab.reports.terminal import print_sections
from gatelab.reports.wandb.tracking import Tracker, create_tracker
from gatelab.studies.config import TrialConfig
from gatelab.studies.grid import Request
from gatelab.studies.records import TrialRecord
from gatelab.studies.runner import Runner
from gatelab.utils.files import write_text


class Execution:
    """One command's use of the runner.

    Args:
        request: The validated command.
        single_setting: The trials differ only in seed, so a W&B agent's run can report their mean.
    """

    def __init__(self, request: Request, single_setting: bool = False) -> None:
        # Under DDP every rank runs the command, and only rank 0 prints and tracks.
        is_secondary = any(os.environ.get(name, "0") != "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK"))
        self.quiet = request.options.quiet or is_secondary
        self.display = ProgressDisplay(self.quiet)
        self.runner = Runner(request, self.display.print_suite)
        self.study = self.runner.study
        self.tracker = (
            Tracker() if is_secondary else create_tracker(self.study, request.options, single_setting)
        )
        self.runner.launcher.on_event = self.tracker.on_event
        self.requested_keys: dict[str, None] = {}  # an ordered set
        self._is_selected: dict[tuple[str, str], bool] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.runner.launcher.close()
        finally:
            self.tracker.close()

    def is_selected(self, config: TrialConfig) -> bool:
        """Return whether `config` runs on its data. The first call prints why a default gate is too slow."""
        if (key := (config.data.id, config.name)) not in self._is_selected:
            data = self.runner.data[self.runner.create_trials([config])[0].record.data]
            if reason := config.get_skip_reason(data):
                self.display.console.print(
                    f"Note: {config.name} is left out as too slow for {data.suite.name} ({reason}). "
                    "Name it in gate= to include it."
                )
            self._is_selected[key] = reason is None
        return self._is_selected[key]

    def run(self, configs: Sequence[TrialConfig]) -> None:
        """Run the trials of `configs` that the study lacks."""
        trials = self.runner.plan(list(filter(self.is_selected, configs)))
        keys = [trial.record.key for trial in trials]
        self.requested_keys |= dict.fromkeys(keys)
        finished = list(filter(self.study.is_finished, keys))
        self.tracker.plan([trial.record for trial in trials])
        for record in self.display.track_trials(self.runner.run(trials), len(trials), len(finished)):
            self.tracker.add(record)

    def load_records(self, configs: Sequence[TrialConfig]) -> list[TrialRecord]:
        """Return the records of the trials of `configs` that have run."""
        keys = (trial.record.key for trial in self.runner.create_trials(configs))
        return [record for key in keys if (record := self.study.load_record(key))]

    def publish_results(
        self, sections: Sequence[Section] | None = None, file_name: str | None = None
    ) -> Results:
        """Write the study's outputs, print the verdict, and then wait for W&B.

        Args:
            sections: What to print instead of the verdict.
            file_name: A Markdown file in the study that also gets `sections`.
        """
        self.runner.launcher.close()
        results = write_outputs(self.study, list(self.requested_keys), self.quiet or sections is not None)
        if sections:
            path = self.study.directory / (file_name or "report.html")
            if file_name:
                write_text(path, render_markdown(sections))
            if not self.quiet:
                print_sections(sections, footer=f"The full report: {path}")
        self.tracker.finish(results.verdict, self.quiet)
        return results

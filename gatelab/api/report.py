"""`report`, and what `compare` and `sweep` return."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from filelock import FileLock

from gatelab.analysis.verdict import Verdict, compute_verdict
from gatelab.reports import latex, markdown, misroutes, page, terminal
from gatelab.reports.figures.export import FILE_FORMATS, create_figure, write_figures
from gatelab.reports.growth import list_growth_rows, read_growth
from gatelab.reports.spreadsheet import build_breakdown_table, build_trial_table, format_csv
from gatelab.reports.summary import Section, build_sections
from gatelab.studies.config import WandbOptions
from gatelab.studies.records import TrialRecord
from gatelab.studies.study import BREAKDOWN_FILE, GROWTH_FILE, Study
from gatelab.utils.errors import make_choice_error
from gatelab.utils.files import write_json, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Results:
    """The results of a study. In a notebook, it displays as the leaderboard.

    Attributes:
        study: The study's directory and its stored trials.
        table: results.csv as a data frame, with a row per trial.
        failed: The failed trials among those that this call requested.
        verdict: The leaderboards and the winner.
    """

    study: Study
    table: pd.DataFrame
    failed: list[TrialRecord]
    verdict: Verdict

    def plot(
        self,
        kind: str = "leaderboard",
        *,
        suite: str | None = None,
        encoder: str | None = None,
        partition: str | None = None,
        gate: str | Sequence[str] = (),
    ) -> "Figure":
        """Draw one figure, as wide as a column of a two-column paper.

        Args:
            kind: `leaderboard`, `cost`, `confusion`, `curves`, `ranks`, or another kind in docs/figures.md.
            suite: Of several leaderboards, draw the first one with this suite.
            encoder: Likewise for the encoder.
            partition: Likewise for the partition.
            gate: Draw only this gate, or these gates.

        Returns:
            A matplotlib figure that pyplot does not manage. A notebook displays it, and `savefig` writes it.

        Raises:
            InputError: If an argument has an unknown value, or the study has no data for `kind`.
        """
        filters = {"suite": suite, "encoder": encoder, "partition": partition}
        data_filter = {key: value for key, value in filters.items() if value is not None}
        return create_figure(
            self._build_sections(), kind, data_filter, [gate] if isinstance(gate, str) else gate
        )

    def _build_sections(self) -> list[Section]:
        return build_sections(self.verdict, read_growth(self.study))

    def __repr__(self) -> str:
        first = self._build_sections()[0]
        return f"<Results in {self.study.directory}: {first.headline or first.title}>"

    def _repr_html_(self) -> str:
        return page.render_fragment(self._build_sections())


def report(
    study: str | Path | Study, wandb: str | None = None, samples: bool = False, figures: str | None = None
) -> Results:
    """Print a study's verdict, and write its tables and its page. Nothing is trained.

    Args:
        study: The study, or its directory.
        wandb: A W&B project. It gets the trials that it lacks, and a Report.
        samples: Also send W&B the worst misroutes, which show raw samples.
        figures: `pdf`, `png` or `svg`. Every figure is then written to the study's `figures` directory.

    Raises:
        InputError: If the directory is not a study, one of its files is damaged, or `figures` is unknown.
    """
    if figures is not None and figures not in FILE_FORMATS:
        raise make_choice_error("figure format", figures, FILE_FORMATS)
    options = WandbOptions(project=wandb, samples=samples)
    study = study if isinstance(study, Study) else Study(study)
    results = write_outputs(study, study.list_planned_keys())
    if figures is not None:
        paths = write_figures(results._build_sections(), study.directory / "figures", figures)
        for path in paths:
            print(f"Wrote {path}")
    if wandb is not None:
        from gatelab.reports.wandb.publishing import upload_study  # It imports torch.

        upload_study(study, results.verdict, options)
    return results


def write_outputs(study: Study, requested_keys: Sequence[str], quiet: bool = False) -> Results:
    """Write a study's outputs and print its verdict. The result lists failures of `requested_keys`."""
    # Of two commands that end together, the one that writes last must also be the one that read last.
    with FileLock(study.directory / ".report.lock"):
        verdict = compute_verdict(study)
        table = build_trial_table(study, verdict.records)
        write_text(study.directory / "results.csv", format_csv(table))
        if len(breakdown := build_breakdown_table(verdict)):
            write_text(study.directory / BREAKDOWN_FILE, format_csv(breakdown))
        if (growth_rows := list_growth_rows(study)) or (study.directory / GROWTH_FILE).exists():
            write_json(study.directory / GROWTH_FILE, growth_rows)
        sections = build_sections(verdict, read_growth(study))
        write_text(study.directory / "verdict.md", markdown.render_markdown(sections))
        write_text(study.directory / "verdict.tex", latex.render_latex(sections))
        write_text(study.directory / "misroutes.html", misroutes.render_misroutes(study, verdict))
        write_text(study.directory / "report.html", page.render_page(study, verdict, sections))
    if not quiet:
        terminal.print_sections(sections, footer=f"The full report: {study.directory / 'report.html'}")
    unfinished = (study.load_record(key) for key in requested_keys if not study.is_finished(key))
    return Results(
        study, table, [record for record in unfinished if record and record.status == "failed"], verdict
    )

"""What a command prints to standard error while it runs."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from gatelab.datamodules import describe
from gatelab.samples import Suite
from gatelab.studies.records import TrialRecord
from gatelab.utils.text import escape_unprintable

MAX_LISTED_EXPERTS = 30


class ProgressDisplay:
    """Prints the data that was read, and the progress of trials."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(stderr=True, quiet=quiet, highlight=False, markup=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 160

    def print_suite(self, suite: Suite) -> None:
        """Print each expert's kind of samples, counts and source, and the readers' notes."""
        experts = describe(suite)
        table = Table("expert", "samples", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for heading in ("train", "val", "test", "classes"):
            table.add_column(heading, justify="right")
        table.add_column("from", overflow="fold")
        for expert in experts[:MAX_LISTED_EXPERTS]:
            counts = (f"{count:,}" for count in (expert.train, expert.val, expert.test))
            cells = (expert.name, expert.kind, *counts, str(expert.classes or "none"), expert.origin)
            table.add_row(*(Text(escape_unprintable(cell)) for cell in cells))
        unknown = f", and {len(suite.unknown):,} unknown samples" if suite.unknown is not None else ""
        expert_count = len(suite.outcomes.expert_names) if suite.outcomes else len(experts)
        title = f"Suite {suite.name}: {expert_count:,} expert{'s' * (expert_count > 1)}{unknown}"
        self.console.print(Text(escape_unprintable(title), "bold"), table)
        if len(experts) > MAX_LISTED_EXPERTS:
            self.console.print(f"... and {len(experts) - MAX_LISTED_EXPERTS} more")
        for note in dict.fromkeys([*suite.notes, *(note for expert in experts for note in expert.notes)]):
            self.console.print(f"Note: {escape_unprintable(note)}")
        self.console.print()

    def track_trials(
        self, records: Iterable[TrialRecord], total: int, finished_count: int
    ) -> Iterator[TrialRecord]:
        """Yield `records` under a progress bar, or with a line each if the output is not a terminal."""
        if finished_count:
            self.console.print(f"{finished_count} of {total} trials are finished already.")
        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
        is_live = self.console.is_terminal or self.console.is_jupyter
        with Progress(
            *columns, console=self.console, transient=True, disable=not is_live, redirect_stdout=False
        ) as bar:
            task = bar.add_task("Trials", total=total, completed=finished_count)
            for count, record in enumerate(records, finished_count + 1):
                bar.advance(task)
                if record.status == "failed":
                    self.console.print(Text(f"{record.label} failed: {record.error}", "red"))
                elif not is_live:
                    self.console.print(
                        f"[{count}/{total}] {record.label}: {record.metrics['fit_seconds']:.1f} s"
                    )
                yield record

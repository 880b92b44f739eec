"""Expert Gate's tables (Aljundi, Chakravarty and Tuytelaars 2017), with ours beside them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from gatelab.api.execution import Execution
from gatelab.datamodules import EncodedSuite
from gatelab.reports.summary import Section
from gatelab.reports.table import Table
from gatelab.studies.grid import read_request
from gatelab.studies.methods.lifelong.comparison import SequenceResult
from gatelab.studies.methods.lifelong.config import PAPER_TASKS, LifelongConfig
from gatelab.studies.methods.lifelong.method import RESULT_FILE
from gatelab.studies.overrides import Overrides
from gatelab.studies.records import TrialRecord
from gatelab.utils.errors import InputError
from gatelab.utils.files import write_json


@dataclass(frozen=True)
class PublishedRow:
    """A row, with the paper's percentages where it has them."""

    title: str
    mean: float | None = None
    early_mean: float | None = None  # of its first three tasks
    by_task: tuple[float, ...] = ()


ROUTING = {
    "gate_routing": PublishedRow("Expert Gate", 97.6, 99.2, (94.6, 97.9, 98.6, 99.3, 97.6, 98.1)),
    "mlp_gate_routing": PublishedRow("MLP gate †", 97.8, None, (97.0, 98.6, 97.9, 99.3, 98.8, 95.5)),
}
END_TO_END = {
    "gate": PublishedRow("Expert Gate", 67.3, 68.6, (60.4, 57.0, 84.4, 80.3, 72.2, 49.5)),
    "mlp_gate": PublishedRow("MLP gate †"),
    "most_confident": PublishedRow("most confident expert", 48.7, None, (40.4, 43.0, 69.2, 78.2, 54.2, 8.2)),
    "oracle": PublishedRow("oracle *"),
    "oracle_fine_tuned": PublishedRow("oracle, all fine-tuned *", None, 68.5),
    "oracle_lwf": PublishedRow("oracle, all LwF *", None, 68.7),
    "joint": PublishedRow("joint training * †", 66.5, 68.9, (59.5, 56.0, 85.2, 77.4, 73.4, 47.6)),
    "one_fine_tuned": PublishedRow("one fine-tuned model *", None, 58.2),
    "one_lwf": PublishedRow("one LwF model *", None, 66.1),
}
PAPER_COVERAGE = ("paper, at 0.1", "3.7", "", "", "68.2")
SCALES = {"norm": "Euclidean norm", "sum": "sum of squares", "mean": "mean of squares"}


@dataclass(frozen=True)
class Reproduction:
    """The study's directory, each finished seed's results, and the trials that failed."""

    directory: Path
    outcomes: list[SequenceResult]
    failed: list[TrialRecord]


def run_experiments(given: Overrides) -> Reproduction:
    """Run the seeds that `out` lacks, and print and save the paper's tables."""
    request = read_request(given | {"method": "lifelong"})
    if request.setting_count > 1:
        raise InputError("reproduce expert-gate takes one setting; only seed may have several values.")
    with Execution(request) as execution:
        execution.run(request.trials)
        study, trials = execution.study, execution.runner.create_trials(request.trials)
        keys = filter(study.is_finished, (trial.record.key for trial in trials))
        outcomes = [SequenceResult.from_json(study.load_trial_json(key, RESULT_FILE)) for key in keys]
        if not outcomes:
            return Reproduction(study.directory, [], execution.publish_results([]).failed)
        config, data = trials[0].config, execution.runner.data[trials[0].record.data]
        values = {"suite": data.suite.name, "encoder": data.encoder.name, **asdict(config.sequence)}
        values |= config.data.setting | config.fit_values
        write_json(
            study.directory / "expert-gate.json", {"config": values, "seeds": list(map(asdict, outcomes))}
        )
        results = execution.publish_results([build_paper_section(outcomes, data, config)], "expert-gate.md")
    return Reproduction(study.directory, outcomes, results.failed)


def build_paper_section(
    outcomes: Sequence[SequenceResult], data: EncodedSuite, config: LifelongConfig
) -> Section:
    """Return the paper's four tables, with the mean of `outcomes` over seeds."""
    sequence = config.sequence
    tasks = [arrival.task for arrival in outcomes[0].arrivals]
    routing = (
        "In % on test data. First 3 is the mean once three tasks have arrived. † needs all data at once."
    )
    end_to_end = "In %. * is told each test sample's task. The first four methods have the same experts."
    tables = (
        _build_accuracy_table("Routing accuracy", routing, ROUTING, outcomes, tasks),
        _build_accuracy_table("End-to-end accuracy", end_to_end, END_TO_END, outcomes, tasks),
        _build_coverage_table(outcomes, sequence.activation, config.gate_settings["temperature"]),
        _build_relatedness_table(outcomes, sequence.transfer.related, SCALES[config.gate_settings["error"]]),
    )
    paper = ", ".join(name.capitalize() for name in PAPER_TASKS)
    difference_note = (
        f"Our datasets differ from the paper's ({paper}): compare the rows' order, not their figures."
    )
    prior = sequence.prior or f"the first task, {tasks[0]},"
    notes = (
        *([] if _matches_paper_tasks(tasks) else [difference_note]),
        f"In ImageNet's place, {prior} gives the gate's input statistics and an expert to start from.",
        f"The paper's experts are whole AlexNets. Ours are small networks on {data.shape.features:,} frozen "
        f"features from {data.encoder.name}.",
    )
    seeds = ", ".join(str(outcome.seed) for outcome in outcomes)
    subtitle = f"mean ± standard deviation over seeds {seeds}" if len(outcomes) > 1 else f"seed {seeds}"
    return Section(f"Expert Gate on {data.suite.name}", subtitle, tables=tables, notes=notes)


def _matches_paper_tasks(tasks: Sequence[str]) -> bool:
    return tuple(map(str.lower, tasks)) == PAPER_TASKS


def _build_accuracy_table(
    title: str,
    caption: str,
    methods: dict[str, PublishedRow],
    outcomes: Sequence[SequenceResult],
    tasks: Sequence[str],
) -> Table:
    rows = []
    for key, method in methods.items():
        if key not in outcomes[0].final:  # LwF needs a prior to start every expert from
            continue
        final = 100 * np.array([outcome.final[key] for outcome in outcomes])
        early = [100 * fmean(outcome.early[key]) for outcome in outcomes if outcome.early]
        mean = _format_percent(final.mean()) + (f" ±{stdev(final.mean(1)):.1f}" if len(outcomes) > 1 else "")
        figures = (method.mean, fmean(early) if early else None, method.early_mean)
        rows.append(
            (method.title, *map(_format_percent, final.mean(0)), mean, *map(_format_percent, figures))
        )
        if method.by_task and _matches_paper_tasks(tasks):
            rows.append(("  in the paper", *map(_format_percent, method.by_task), *[""] * 4))
    headings = ("method", *tasks, "mean", "paper", "first 3", "paper")
    return Table(title, caption, headings, tuple(rows), split_before="mean")


def _build_coverage_table(outcomes: Sequence[SequenceResult], activation: float, temperature: float) -> Table:
    rows = []
    for scale, name in SCALES.items():
        several, experts, *shares = np.mean([astuple(outcome.coverage[scale]) for outcome in outcomes], 0)
        rows.append(
            (
                name,
                _format_percent(100 * several),
                f"{experts:.2f}",
                *(_format_percent(100 * each) for each in shares),
            )
        )
    caption = (
        f"Those whose confidence, softmax(-error / {temperature:g}), is above {activation:g}. The paper "
        "leaves the error's scale open. Only the sample's own expert is evaluated: this is coverage, not "
        "fusion."
    )
    headings = ("error", "several active, %", "experts a sample", "own expert active, %", "accuracy, %")
    return Table("Activated experts", caption, headings, (*rows, PAPER_COVERAGE), reference_count=1)


def _build_relatedness_table(outcomes: Sequence[SequenceResult], related: float, scale: str) -> Table:
    earlier, rows = list(outcomes[0].arrivals[-1].relatedness), []
    for arrivals in zip(*(outcome.arrivals for outcome in outcomes), strict=True):
        means = {old: fmean(each.relatedness[old] for each in arrivals) for old in arrivals[0].relatedness}
        cells = [f"{means[old]:.2f}" if old in means else "" for old in earlier]
        sources, methods = [each.source or "" for each in arrivals], [each.method for each in arrivals]
        rows.append((arrivals[0].task, *cells, _format_choices(sources), _format_choices(methods)))
    caption = (
        f"Of each new task to the earlier ones, on validation data, with the error as a {scale}. "
        f"LwF above {related:g}. In the paper, ImageNet was always the most related."
    )
    headings = ("new task", *earlier, "starts from", "by")
    return Table("Relatedness", caption, headings, tuple(rows), split_before="starts from")


def _format_choices(choices: Sequence[str]) -> str:
    """Where seeds disagree, each choice with its number of seeds."""
    counts = Counter(choices).most_common()
    return ", ".join(f"{choice} ({seeds})" if len(counts) > 1 else choice for choice, seeds in counts)


def _format_percent(percentage: float | None) -> str:
    return "" if percentage is None else f"{percentage:.1f}"

"""Network of Experts' poster (Ahmed, Baig and Torresani 2016), with our results beside it."""

from dataclasses import dataclass

from gatelab.analysis.rows import Row
from gatelab.analysis.verdict import END_TO_END
from gatelab.api.execution import Execution
from gatelab.api.report import Results
from gatelab.reports.predictors import (
    build_predictor_sections,
    format_parameter_count,
    format_percent,
    load_predictor_rows,
)
from gatelab.reports.summary import Section
from gatelab.reports.table import build_table
from gatelab.studies.grid import read_request
from gatelab.studies.overrides import Overrides
from gatelab.studies.study import Study

# The one pair of the poster's networks that a CPU trains in minutes.
DEFAULTS = {
    "predictor": "base,tree",
    "recipe": "paper",
    "architecture": "alexnet_quick",
    "out": "runs/network-of-experts",
}
NOT_RUN = "not run"
HARDWARE_KEYS = {
    "threads",
    *(f"trainer.{key}" for key in ("accelerator", "devices", "num_nodes", "strategy", "precision")),
}


@dataclass(frozen=True)
class PublishedResult:
    """A figure of the poster, and the trial that corresponds to it."""

    label: str
    accuracy: str
    architecture: str
    predictor: str = "tree"
    experts: int = 10
    partition: str = "learned"
    parameters: str = ""
    suite: str = "cifar100"

    def matches(self, row: Row, recipe: str) -> bool:
        """A row with a changed schedule, split or rule is another experiment."""
        expected: dict[str, object] = {"architecture": self.architecture, "recipe": recipe}
        expected |= {"partition.experts": self.experts} if self.experts != 10 else {}
        expected |= {"partition.name": self.partition} if self.partition != "learned" else {}
        setting = {key: value for key, value in row.setting.items() if key not in HARDWARE_KEYS}
        return (row.data.suite, row.data.setting, row.gate, setting) == (
            self.suite,
            {},
            self.predictor,
            expected,
        )


BY_EXPERTS = {2: "53.3", 5: "55.0", 10: "56.2", 20: "55.7", 50: "55.33"}
BY_ARCHITECTURE = {
    "alexnet_c100": ("54.04", "56.24"),
    "alexnet_quick": ("37.94", "45.58"),
    "vgg11": ("68.48", "69.27"),
    "nin": ("64.73", "67.96"),
    "resnet56": ("73.52", "76.24"),
}
POSTER = {
    "Table 1: AlexNet-C100 on CIFAR-100, by the number of experts": [
        PublishedResult("base", "54.0", "alexnet_c100", "base"),
        *(
            PublishedResult(f"tree, K={k}", figure, "alexnet_c100", experts=k)
            for k, figure in BY_EXPERTS.items()
        ),
    ],
    "Table 3: five architectures on CIFAR-100": [
        PublishedResult(f"{architecture} {predictor}", figure, architecture, predictor)
        for architecture, figures in BY_ARCHITECTURE.items()
        for predictor, figure in zip(("base", "tree"), figures, strict=True)
    ],
    "Table 4: against HD-CNN, with NIN on CIFAR-100": [
        PublishedResult("tree", "67.96", "nin", parameters="4.7M"),
        PublishedResult("hd_cnn", "67.38", "nin", "hd_cnn", parameters="9.2M"),
    ],
    "Table 5: AlexNet on ImageNet": [
        PublishedResult("tree, K=10", "61.29", "alexnet", parameters="40.4M", suite="imagenet"),
        PublishedResult("tree, K=40", "60.85", "alexnet", experts=40, parameters="151.4M", suite="imagenet"),
        PublishedResult(
            "tree, K=10, spectral",
            "56.10",
            "alexnet",
            partition="spectral",
            parameters="40.4M",
            suite="imagenet",
        ),
    ],
}
POSTER_NOTES = (
    "The poster trains on all of the training split. We hold a tenth of it out for validation.",
    "For its Table 2, see the specialties of each tree. Its HD-CNN is the original; ours is simpler.",
)


def run_experiments(given: Overrides) -> Results:
    """Train what `out` lacks, and print the poster's tables beside everything that `out` holds."""
    request = read_request(DEFAULTS | given)
    with Execution(request) as execution:
        execution.run(request.trials)
        return execution.publish_results(
            [*build_predictor_sections(execution.study), build_poster_section(execution.study)]
        )


def build_poster_section(study: Study) -> Section:
    """Return the poster's tables, with the matching rows of `study`."""
    rows, tables = load_predictor_rows(study), []
    for title, figures in POSTER.items():
        cells = []
        for figure in figures:
            ours = {r: [row for row in rows if figure.matches(row, r)] for r in ("paper", "fast")}
            line = {"network": figure.label, "poster": figure.accuracy}
            for recipe, matching in ours.items():
                line[f"ours, {recipe} recipe"] = (
                    format_percent(matching[0].mean(END_TO_END)) if matching else NOT_RUN
                )
            if figure.parameters:
                sizes = [format_parameter_count(row) for matching in ours.values() for row in matching]
                line |= {"poster's size": figure.parameters, "our size": sizes[0] if sizes else NOT_RUN}
            cells.append(line)
        tables.append(build_table(title, "Top-1 accuracy in % on test data.", cells))
    return Section("Network of Experts: the poster, and ours", tables=tuple(tables), notes=POSTER_NOTES)

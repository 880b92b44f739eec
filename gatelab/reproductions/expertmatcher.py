"""ExpertMatcher's Tables 1 to 4 (Sharma et al. 2019), with ours beside them."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from gatelab.analysis.intervals import compute_mean_interval
from gatelab.analysis.sampling import SamplingDesign
from gatelab.api.execution import Execution
from gatelab.api.report import Results
from gatelab.datamodules import load_suite
from gatelab.reports.formats import ValueFormat, format_count
from gatelab.reports.summary import Section
from gatelab.reports.table import Cells, Table, build_table
from gatelab.samples import Suite
from gatelab.studies.grid import read_request
from gatelab.studies.overrides import Overrides, merge_overrides
from gatelab.studies.records import TrialRecord
from gatelab.studies.study import Study
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError

PAPER_CONFIG = {
    "suite": "expertmatcher",
    "gate": ["autoencoder", "mlp"],
    "gates.autoencoder.output": "sigmoid",
    "gates.mlp.correct_sizes": False,
    # The paper states no batch size. At 128 the retinas' autoencoder gets 15 steps an epoch, and underfits.
    "gates.autoencoder.train.batch_size": 32,
    "balance": False,
    "end_to_end": False,
    "out": "runs/expertmatcher-paper",
}
format_percent = ValueFormat(digits=2)
CLIENTS = {"A": "val", "B": "test"}
TABLE_2_DATASETS = ("mnist", "stl10", "har", "reuters")

# The paper's figures, as it prints them.
DATASETS = {  # classes, samples, largest and smallest class in %, server, each client
    "mnist": ("10", "10k", "11.35/8.92", "5000", "2500"),
    "stl10": ("10", "13k", "10/10", "6500", "3250"),
    "har": ("6", "10299", "19/14", "5151", "2574"),
    "reuters": ("4", "10k", "43.12/8.14", "5000", "2500"),
    "nlos": ("3", "45096", "33.33/33.33", "22548", "11274"),
    "retinopathy": ("3", "3540", "33.33/33.33", "1770", "885"),
}
METHODS = {"autoencoder": ("99.94", "99.91"), "mlp": ("99.95", "99.97")}
COARSE = {
    "mnist": ("100.0", "100.0"),
    "stl10": ("100.0", "100.0"),
    "har": ("100.0", "100.0"),
    "reuters": ("99.64", "99.56"),
    "nlos": ("99.92", "99.89"),
    "retinopathy": ("96.49", "95.36"),
    "average": ("99.34", "99.13"),
}
FINE = {"mnist": ("84.36", "83.40"), "nlos": ("71.78", "71.26"), "retinopathy": ("41.47", "44.41")}


def run_experiments(given: Overrides) -> Results:
    """Run the trials that `out` lacks, and print and save the paper's tables."""
    for key in given.keys() & {"suite.name", "gate.name", "partition.name"}:
        raise InputError(f"The paper fixes the {key.removesuffix('.name')}. Use gatelab compare for another.")
    if "train.batch_size" in given:
        given.setdefault("gates.autoencoder.train.batch_size", given["train.batch_size"])
    request = read_request(merge_overrides([PAPER_CONFIG]) | given)
    if request.setting_count > 2:
        raise InputError("reproduce expertmatcher takes one setting; only seed may have several values.")

    data = request.trials[0].data
    suite = load_suite(data.suite, data_dir=request.options.data_dir, **data.suite_settings)
    experts = tuple(expert for expert in suite.experts if expert.name in TABLE_2_DATASETS)
    table_2_suite = replace(
        suite, name="expertmatcher_table_2", experts=experts, fingerprint=compute_digest(suite.fingerprint, 2)
    )
    suite_data, table_2_data = (
        replace(data, suite=each, suite_settings={}) for each in (suite, table_2_suite)
    )
    suite_trials = [
        replace(trial, data=suite_data) for trial in request.trials if trial.name == "autoencoder"
    ]
    table_2_trials = [replace(trial, data=table_2_data) for trial in request.trials]

    with Execution(replace(request, trials=suite_trials + table_2_trials)) as execution:
        execution.run(suite_trials + table_2_trials)
        records = execution.load_records(suite_trials), execution.load_records(table_2_trials)
        return execution.publish_results(
            [build_paper_section(execution.study, suite, *records)], "expertmatcher.md"
        )


class GatePredictions:
    """The per-sample predictions of one gate's trials on one suite."""

    def __init__(self, study: Study, records: Sequence[TrialRecord]) -> None:
        self.predictions = [study.load_predictions(record.key) for record in records if record.status == "ok"]
        self.names = study.load_data(records[0].data).shape.names
        self.truth = study.load_ground_truth(records[0].data)

    def format_cells(self, dataset: str | None, paper: Sequence[str], prediction: str = "expert") -> Cells:
        """Return a table row for one dataset, or for the unweighted average over all."""
        cells: dict[str, str] = {}
        for (client, split), published in zip(CLIENTS.items(), paper, strict=True):
            ours, bounds = "failed" if dataset in (None, *self.names) else "absent", ""
            if self.predictions and ours != "absent":
                owner = self.truth[f"{split}_expert"]
                truth = owner if prediction == "expert" else self.truth[f"{split}_y"]
                correct = np.stack([each[f"{split}_{prediction}"] == truth for each in self.predictions])
                rows = slice(None) if dataset is None else owner == self.names.index(dataset)
                interval = compute_mean_interval(
                    correct[:, rows], SamplingDesign(len(owner[rows]), owner[rows])
                )
                ours, bounds = format_percent(interval.mean), format_percent.format_range(interval)
            cells |= {f"client {client}": ours, f"{client}: 95%": bounds, f"{client}: paper": published}
        return cells


def build_paper_section(
    study: Study, suite: Suite, suite_trials: Sequence[TrialRecord], table_2_trials: Sequence[TrialRecord]
) -> Section:
    """Return the paper's tables from the autoencoder's trials on the suite, and both gates' for Table 2."""
    predictions = GatePredictions(study, suite_trials)
    methods = [
        {
            "gate": gate,
            **GatePredictions(study, [r for r in table_2_trials if r.gate == gate]).format_cells(None, paper),
        }
        for gate, paper in METHODS.items()
    ]
    coarse = [
        {"dataset": n, **predictions.format_cells(None if n == "average" else n, paper)}
        for n, paper in COARSE.items()
    ]
    fine = [
        {
            "dataset": f"{name}, {way}",
            **predictions.format_cells(name, paper if given else ("", ""), prediction),
        }
        for name, paper in FINE.items()
        for given, way, prediction in ((True, "given", "fine_given_expert"), (False, "cascade", "fine"))
    ]
    copies = [f"{expert.name}: {expert.train.origin}" for expert in suite.experts]
    failed = sum(record.status == "failed" for record in (*suite_trials, *table_2_trials))
    return Section(
        title="ExpertMatcher",
        subtitle=f"means over {format_count(len(suite_trials), 'seed')}, with 95% intervals",
        warnings=(f"{format_count(failed, 'trial')} failed, and the means leave them out.",)
        if failed
        else (),
        tables=(
            _build_dataset_table(suite),
            build_table("Table 2", "Average coarse accuracy on MNIST, STL-10, HAR and Reuters, %.", methods),
            build_table(
                "Table 3", "Coarse accuracy by MSE, %. The average is over the datasets present.", coarse
            ),
            build_table(
                "Table 4", "Fine accuracy by cosine, %: given the true dataset, and after routing.", fine
            ),
        ),
        notes=(
            "Client A is the validation split and client B the test split. Nothing is chosen on either.",
            *suite.notes,
            f"Copies of the data: {'; '.join(copies)}. A local override may differ from the paper's copy.",
        ),
    )


def _build_dataset_table(suite: Suite) -> Table:
    experts = {expert.name: expert for expert in suite.experts}
    rows = []
    for name, paper in DATASETS.items():
        ours = ["absent"] * len(paper)
        if expert := experts.get(name):
            labels = np.concatenate([np.asarray(part.y) for part in (expert.train, expert.val, expert.test)])
            shares = np.unique(labels, return_counts=True)[1] / len(labels)
            skew = f"{format_percent(shares.max())}/{format_percent(shares.min())}"
            client = round(fmean([len(expert.val), len(expert.test)]))
            ours = list(map(str, (len(shares), len(labels), skew, len(expert.train), client)))
        headings = ("classes", "samples", "largest/smallest class, %", "server", "a client")
        rows.append(
            {"dataset": name} | {h: f"{o} ({p})" for h, o, p in zip(headings, ours, paper, strict=True)}
        )
    return build_table("Table 1", "The datasets, with the paper's figures in brackets.", rows)

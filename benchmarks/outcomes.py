"""Routing by outcomes on public data, with default settings and one seed.

    python -m benchmarks.outcomes DIRECTORY [CASE ...] [KEY=VALUE ...]

DIRECTORY holds the tables that docs/outcomes.md describes. Every figure is that of the gate which
validation data selects; with folds, each fold selects its own.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import gatelab
from gatelab.analysis.estimator import Estimator
from gatelab.metrics.registry import METRICS
from gatelab.metrics.spec import EvaluatedSplit

SCENARIO_KEYS = {"quality": "par10_*", "direction": "minimize", "fold": "fold"}
CASES = {  # the reported metric, and the keys
    "aslib_sat11_hand": ("gap_closed", SCENARIO_KEYS),
    "aslib_sat11_rand": ("gap_closed", SCENARIO_KEYS),
    "aslib_sat12_indu": ("gap_closed", SCENARIO_KEYS),
    "aslib_qbf_2011": ("gap_closed", SCENARIO_KEYS),
    "routellm_mmlu": ("apgr", {"by": "subject", "folds": 5}),
    "routerdc": ("quality", {"by": "task"}),
    "routerbench": ("aiq", {"by": "task", "cost": "cost_*"}),
}
SCALE_SAMPLE_COUNT, SCALE_EXPERT_COUNT = 100_000, 20


def pool_folds(estimator, records):
    """Return the test splits of `records`, one for each fold, as one split."""
    splits = [estimator.load_split(record) for record in records]
    truth, predictions = (
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for parts in ([split.truth for split in splits], [split.predictions for split in splits])
    )
    return EvaluatedSplit(truth, predictions)


def compute_figure(metric, split, by_task):
    """The published figures of RouterDC and RouterBench weight every task equally."""
    if by_task:
        _, tasks, counts = np.unique(split.truth["by"], return_inverse=True, return_counts=True)
        weights = (len(tasks) / len(counts) / counts)[tasks, None]
        weighted = {name: weights * split.truth[name] for name in ("quality", "cost") if name in split.truth}
        split = EvaluatedSplit(split.truth | weighted, split.predictions)
    return METRICS[metric].evaluate(split).compute_mean()


def run_case(directory, name, words, out):
    metric, keys = CASES[name]
    path = directory / f"{name}.csv.gz"
    if "quality" not in keys:
        columns = pd.read_csv(path, nrows=0).columns.drop(
            ["prompt", "subject", "task", "split"], errors="ignore"
        )
        keys = keys | {"quality": [column for column in columns if not column.startswith("cost_")]}
    start = time.perf_counter()
    results = gatelab.compare({"seed": 0, "out": out}, keys, *words, suite=path, quiet=True)
    seconds, board, estimator = (
        time.perf_counter() - start,
        results.verdict.overall[0],
        Estimator(results.study),
    )
    selected = [record for row in board.winner.fold_winners or [board.winner] for record in row.finished]
    rows = {"selected": selected} | {row.gate: row.finished for row in board.rows}
    figures = {
        label: compute_figure(metric, pool_folds(estimator, records), keys.get("by") == "task")
        for label, records in rows.items()
    }
    print(
        f"{name}, {metric}, {seconds:.0f} s:",
        ", ".join(f"{label} {value:.4f}" for label, value in figures.items()),
    )


def run_scale_case(directory, words, out):
    """Prompts are pairs of halves of real ones, and outcomes depend on their first half."""
    rng = np.random.default_rng(0)
    prompts = pd.read_csv(directory / "routellm_mmlu.csv.gz")["prompt"].tolist()
    first, second = rng.integers(len(prompts), size=(2, SCALE_SAMPLE_COUNT))
    texts = [
        prompts[a][: len(prompts[a]) // 2] + prompts[b][len(prompts[b]) // 2 :]
        for a, b in zip(first, second, strict=True)
    ]
    skill = rng.uniform(0.3, 0.9, (50, SCALE_EXPERT_COUNT))[first * 50 // len(prompts)]
    start = time.perf_counter()
    gatelab.compare(
        {"seed": 0, "jobs": 1, "out": out},
        *words,
        suite={"x": texts, "quality": rng.random(skill.shape) < skill},
        quiet=True,
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{SCALE_SAMPLE_COUNT:,} prompts by {SCALE_EXPERT_COUNT} models, one job: "
        f"{time.perf_counter() - start:.0f} s, {peak:.1f} GB"
    )


def main():
    directory, *arguments = sys.argv[1:]
    words = [word for word in arguments if "=" in word]
    for name in [word for word in arguments if "=" not in word] or ["scale", *CASES]:
        with tempfile.TemporaryDirectory() as out:
            if name == "scale":
                run_scale_case(Path(directory), words, out)
            else:
                run_case(Path(directory), name, words, out)


if __name__ == "__main__":
    main()

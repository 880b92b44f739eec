"""Features on small and large synthetic inputs, each against its scikit-learn or plain torch equivalent.

    python -m benchmarks.features [CASE ...]

Both sides have one core, and imports are excluded. A case that is a whole command also has its time from the
command line, which includes them. `score` is test accuracy, or mean test quality with outcomes.
"""

import io
import os
import sys
import warnings
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_union
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits
from torch import nn

import gatelab
from benchmarks.timing import time_call, time_command
from gatelab.datamodules import load_folds
from gatelab.encoders import make_encoder
from gatelab.gates import find_gate
from gatelab.samples import Texts

ROW_COUNTS = (2000, 40_000)
FEATURE_COUNT, CLASS_COUNT = 40, 8
STUDY_INDICES = count()


def make_table(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = make_classification(
        row_count, FEATURE_COUNT, n_informative=12, n_classes=CLASS_COUNT, random_state=1
    )
    return (x / x.std(0)).astype("float32"), y


def run_command(arguments: str, column: str) -> float:
    results = gatelab.compare(*arguments.split(), out=f"study_{next(STUDY_INDICES)}", quiet=True)
    assert not results.failed, results.failed[0].error
    return results.table[column].mean()


def prepare_gate(name: str, estimator, row_count: int):
    (x, test_x), (y, test_y) = (np.split(array, 2) for array in make_table(row_count))
    data = gatelab.Samples(torch.from_numpy(x), torch.from_numpy(y), torch.from_numpy(y))

    def run_gate() -> float:
        gate = gatelab.fit(find_gate(name).build(gatelab.Shape(FEATURE_COUNT, CLASS_COUNT), {}), data)
        return np.mean(gate.scores(torch.from_numpy(test_x)).argmax(1).numpy() == test_y)

    return run_gate, lambda: estimator.fit(x, y).score(test_x, test_y), None


def prepare_ngrams(row_count: int):
    rng = np.random.default_rng(1)
    words = np.array(["".join(rng.choice(list("aeioubcdklmnrst"), 7)) for _ in range(20_000)])
    texts = [" ".join(words[rng.zipf(1.2, 30) % len(words)]) for _ in range(row_count)]

    def encode_texts() -> None:
        encoder, raw = make_encoder("ngrams", {}), Texts(texts)
        encoder.fit([raw])
        encoder(raw)

    def vectorize_texts() -> None:
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4))
        make_union(TfidfVectorizer(ngram_range=(1, 2)), characters).fit_transform(texts)

    return encode_texts, vectorize_texts, None


def prepare_splits(row_count: int):
    """Read a CSV and split it into five grouped folds. Only gatelab also checks for leaks."""
    x, y = make_table(row_count)
    pd.DataFrame(x).add_prefix("x").assign(expert=y, group=np.arange(len(y)) // 4).to_csv(
        "a.csv", index=False
    )

    def load_table() -> None:
        load_folds("a.csv", folds=5)

    def split_table() -> None:
        table = pd.read_csv("a.csv")
        list(StratifiedGroupKFold(5).split(table, table.expert, table.group))

    return load_table, split_table, None


def prepare_outcomes(row_count: int):
    """Cross-validate a forest that predicts the quality of eight experts."""
    x, y = make_table(row_count)
    quality = np.eye(CLASS_COUNT)[y] / 2 + np.random.default_rng(1).random((len(y), CLASS_COUNT)) / 2
    table = pd.DataFrame(x).add_prefix("x").join(pd.DataFrame(quality).add_prefix("quality_"))
    table.to_csv("b.csv", index=False)
    arguments = "suite=b.csv quality=quality_* folds=5 gate=forest seed=0 jobs=1"

    def cross_validate() -> float:
        forest = ExtraTreesRegressor(min_samples_leaf=3, max_features=1 / 3)
        predicted = cross_val_predict(forest, pd.read_csv("b.csv").filter(like="x"), quality)
        return quality[np.arange(len(y)), predicted.argmax(1)].mean()

    return partial(run_command, arguments, "quality"), cross_validate, arguments


def prepare_gating(row_count: int):
    """Train ten experts behind a top-2 gate, with the layer sizes, batch size and epochs of the defaults."""
    x, y = make_table(row_count)
    np.savez("c.npz", x=x, y=y)
    arguments = "suite=c.npz gating=top_k controls=false seed=0 jobs=1"

    def train_mixture() -> float:
        (inputs, test_x), (labels, test_y) = (torch.from_numpy(array).chunk(2) for array in (x, y))

        def build_block(width: int, output_count: int) -> list[nn.Module]:
            return [nn.Linear(width, output_count), nn.BatchNorm1d(output_count), nn.ReLU()]

        trunk = nn.Sequential(*build_block(FEATURE_COUNT, 256))
        gate, *experts = (
            nn.Sequential(*build_block(256, 128), nn.Linear(128, size)) for size in [10, *[CLASS_COUNT] * 10]
        )

        def predict_logits(rows: torch.Tensor) -> torch.Tensor:
            values, indices = gate(features := trunk(rows)).topk(2)
            outputs = torch.stack([expert(features) for expert in experts], 1)
            return (values.softmax(1)[..., None] * outputs.take_along_dim(indices[..., None], 1)).sum(1)

        model = nn.ModuleList([trunk, gate, *experts])
        optimizer = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9)
        for _ in range(16):
            for rows in torch.randperm(len(inputs)).split(128):
                optimizer.zero_grad()
                nn.functional.cross_entropy(predict_logits(inputs[rows]), labels[rows]).backward()
                optimizer.step()
        model.eval()
        return float((predict_logits(test_x).argmax(1) == test_y).float().mean())

    return partial(run_command, arguments, "end_to_end_accuracy"), train_mixture, arguments


def prepare_figure(row_count: int):
    x, y = make_table(row_count)
    suite, out = {f"e{label}": x[y == label] for label in range(CLASS_COUNT)}, f"study_{next(STUDY_INDICES)}"
    results = gatelab.compare(suite=suite, gate=["centroid", "linear"], jobs=1, quiet=True, out=out)

    def plot_means() -> None:
        scores, figure = results.table.groupby("gate").balanced_accuracy, Figure(layout="constrained")
        figure.subplots().errorbar(scores.mean(), list(scores.groups), xerr=scores.std(), fmt="o")
        figure.savefig(io.BytesIO(), format="pdf")

    return lambda: results.plot().savefig(io.BytesIO(), format="pdf"), plot_means, None


CASES = {
    "linear": partial(prepare_gate, "linear", LogisticRegressionCV(Cs=6)),
    "kernel": partial(prepare_gate, "kernel", SVC()),
    "forest": partial(prepare_gate, "forest", ExtraTreesClassifier(max_features=1 / 3)),
    "boosting": partial(prepare_gate, "boosting", HistGradientBoostingClassifier(early_stopping=False)),
    "ngrams": prepare_ngrams,
    "splits": prepare_splits,
    "outcomes": prepare_outcomes,
    "gating": prepare_gating,
    "figure": prepare_figure,
}


def measure_case(name: str, row_count: int) -> None:
    *calls, arguments = CASES[name](row_count)
    (seconds, score), (baseline_seconds, baseline_score) = map(time_call, calls)
    line = f"{name:9}{row_count:7,} rows  gatelab {seconds:6.2f} s  baseline {baseline_seconds:6.2f} s  "
    line += f"{baseline_seconds / seconds:5.2f}x"
    if score is not None:
        line += f"  scores {score:.3f}, {baseline_score:.3f}"
    if arguments:
        command = f"compare {arguments} out=study_{next(STUDY_INDICES)}"
        line += f"  command line {time_command(command, Path.cwd()):.1f} s"
    print(line, flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    torch.set_num_threads(1)
    with TemporaryDirectory() as directory, threadpool_limits(1):
        os.environ["GATELAB_CACHE"] = directory
        os.chdir(directory)
        for case in sys.argv[1:] or CASES:
            for call in CASES[case](400)[:2]:  # Warms up the imports.
                call()
            for size in ROW_COUNTS:
                measure_case(case, size)

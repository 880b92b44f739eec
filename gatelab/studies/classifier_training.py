"""Fits the experts' default classifiers: a logistic regression, and a network where one can add accuracy."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from gatelab.gates.numerics.logistic import MAX_SPARSE_DENSITY, fit_logistic
from gatelab.gates.numerics.targets import Targets, sample_rows
from gatelab.lightning_modules.harness import Harness
from gatelab.models.classifier import HIDDEN_WIDTH, Classifier
from gatelab.models.recipe import Recipe
from gatelab.samples import Samples, Shape
from gatelab.utils.compute import enable_onednn_matmul
from gatelab.utils.seeds import derive_seed, use_seed

RECIPE = Recipe(epochs=15, batch_size=64, optimizer="adamw", weight_decay=0.01)
LARGE_DATA_RECIPE, LARGE_DATA_ROWS = replace(RECIPE, epochs=10, batch_size=128), 2000
MAX_LR, MIN_LR, LR_SCALE = 0.03, 0.005, 0.14  # Between the limits, the rate is LR_SCALE / sqrt(features).
MAX_RELATIVE_PENALTY = 0.03
STATISTICS_ROWS = 1000
MAX_SINGLE_MODEL_WIDTH = 512
WIDE_FEATURE_COUNT = 1024
MAX_LOGISTIC_PRODUCTS = 2**31  # Limits rows x features x classes, and so the time of an iteration.
MIN_LOGISTIC_ROWS = 20_000
SUFFICIENT_ACCURACY = 0.99
NETWORK_SHARES = (0.25, 0.5, 0.75, 1.0)


def train_expert_classifiers(
    shape: Shape, train: Samples, val: Samples, seed: int, excluded: Collection[str] = (), workers: int = 1
) -> dict[str, Classifier]:
    """Fit a classifier for each expert that has several classes.

    Args:
        shape: The experts and their classes.
        train: Training samples.
        val: Validation samples, which select the weight of each classifier's network.
        seed: With an expert's name, determines its classifier.
        excluded: Names of experts that have a user's model.
        workers: The number of threads that may train networks concurrently.

    Returns:
        The classifiers by expert name.
    """
    classifiers, unfinished = {}, []
    splits = zip(shape.names, train.by_expert(shape.experts), val.by_expert(shape.experts), strict=True)
    for index, (name, expert_train, expert_val) in enumerate(splits):
        if name not in excluded and len(shape.classes[index]) > 1:
            with use_seed(derive_seed(seed, f"classifier of {name}")):
                classifier = _fit_linear(
                    shape.select_experts([index]), expert_train, expert_val, HIDDEN_WIDTH
                )
            classifiers[name] = classifier
            if classifier.net is not None:
                unfinished.append((classifier, expert_train, expert_val))
    _fit_networks(unfinished, workers)
    return classifiers


def train_single_model(shape: Shape, train: Samples, val: Samples, workers: int = 1) -> Classifier:
    """Fit one classifier for the classes of all experts, with a proportionally wider network."""
    width = min(HIDDEN_WIDTH * shape.experts, MAX_SINGLE_MODEL_WIDTH)
    classifier = _fit_linear(
        shape, train, val, HIDDEN_WIDTH if shape.features > WIDE_FEATURE_COUNT else width
    )
    _fit_networks([] if classifier.net is None else [(classifier, train, val)], workers)
    return classifier


def _fit_linear(shape: Shape, train: Samples, val: Samples, hidden_width: int) -> Classifier:
    """Fit the logistic regression, and add an untrained network unless it is unlikely to help."""
    classifier = Classifier(shape).eval()
    class_count = len(classifier.classes)
    rows = sample_rows(
        train.x, max(MIN_LOGISTIC_ROWS, MAX_LOGISTIC_PRODUCTS // (shape.features * class_count))
    )
    x, y = train.x[rows], torch.searchsorted(classifier.classes, train.y[rows])
    subset = x[:STATISTICS_ROWS]
    is_sparse = bool(subset.count_nonzero() < MAX_SPARSE_DENSITY * subset.numel())
    if not is_sparse and len(shape.sample) < 3:
        classifier.center, classifier.scale = subset.mean(0), _estimate_scale(subset)
        x = classifier.standardize(x)
    # This is scikit-learn's C=1, but weaker where features have little total variance, as unit vectors do.
    variance = float(x[:STATISTICS_ROWS].var(0, correction=0).sum())
    penalty = MAX_RELATIVE_PENALTY / max(1, MAX_RELATIVE_PENALTY * variance)
    targets = Targets(y, torch.ones(len(y)), class_count)
    with enable_onednn_matmul(len(x)):
        classifier.weight, classifier.bias = fit_logistic(x, targets, penalty)

    is_correct = classifier.classes[classifier.predict_probabilities(val.x).argmax(1)] == val.y
    is_text = is_sparse and shape.features > WIDE_FEATURE_COUNT  # Such data is close to linearly separable.
    if is_correct.float().mean() < SUFFICIENT_ACCURACY and not is_text:
        classifier.add_network(hidden_width)
    return classifier


def _estimate_scale(x: Tensor) -> Tensor:
    """Return each column's deviation. A mostly constant column, such as a border pixel, is not amplified."""
    deviation = x.std(0, correction=0)
    is_dense = 2 * (x != x.median(0).values).sum(0) > len(x)
    if not is_dense.any():
        return torch.ones_like(deviation)
    return deviation.where(is_dense, deviation.maximum(deviation[is_dense].median())).clamp(min=1e-20)


def _fit_networks(items: Sequence[tuple[Classifier, Samples, Samples]], workers: int) -> None:
    for recipe, is_large in ((RECIPE, False), (LARGE_DATA_RECIPE, True)):
        if group := [item for item in items if (len(item[1]) >= LARGE_DATA_ROWS) == is_large]:
            classifiers, samples, _ = map(list, zip(*group, strict=True))
            lr = min(max(LR_SCALE / classifiers[0].shape.features ** 0.5, MIN_LR), MAX_LR)
            Harness(replace(recipe, lr=lr), workers=workers)(classifiers, samples)
    for classifier, _, val in items:
        _select_network_share(classifier.eval(), val)


def _select_network_share(classifier: Classifier, val: Samples) -> None:
    """Minimise the validation Brier score, and drop a network that does not raise validation accuracy."""
    network, from_network = classifier.net, classifier.predict_probabilities(val.x)
    classifier.net = None
    from_linear = classifier.predict_probabilities(val.x)
    expected = (val.y[:, None] == classifier.classes).float()
    share = min(NETWORK_SHARES, key=lambda s: float(F.mse_loss(from_linear.lerp(from_network, s), expected)))
    linear_hits, blend_hits = (
        expected.gather(1, from_linear.lerp(from_network, s).argmax(1, keepdim=True)).sum()
        for s in (0.0, share)
    )
    if blend_hits > linear_hits:
        classifier.net, classifier.network_share = network, torch.tensor(share)

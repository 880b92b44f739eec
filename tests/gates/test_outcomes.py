"""Gates on samples that have a quality for every expert."""

import pytest
import torch

from gatelab import Samples, Shape
from gatelab.gates import find_gate
from gatelab.gates.base import OWNER_NOTE
from gatelab.gates.weights import restore_gate, serialize_state

SHAPE = Shape(features=4, experts=3, outcomes=True)
SETTINGS = {
    "ensemble": {"members": ["linear", "kernel"]},
    "boosting": {"iterations": 40},
    "mlp": {"epochs": 20},
}
REGRESSORS = [
    "ridge",
    "knn",
    "mlp",
    "linear",
    "kernel",
    "forest",
    "boosting",
    "ensemble",
    "factorization",
    "pca_kernel",
]


def make_outcomes(seed, missing_fraction=0.0):
    """Expert 2 is never the best. Missing cells are more frequent for expert 0."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(400, 4, generator=generator)
    quality = torch.stack([0.7 + 0.15 * x[:, 0], 0.7 - 0.15 * x[:, 0], 0.2 + 0.05 * x[:, 1]], dim=1)
    is_missing = torch.rand(400, 3, generator=generator) < missing_fraction * torch.tensor([1, 0.5, 0.5])
    best = quality.argmax(1)
    return Samples(x, best, best, quality.masked_fill(is_missing, torch.nan))


TEST = make_outcomes(1)


def compute_regret(scores):
    return float((TEST.quality.amax(1) - TEST.quality.gather(1, scores.argmax(1, keepdim=True))[:, 0]).mean())


@pytest.mark.parametrize("missing_fraction", [0, 0.6])
@pytest.mark.parametrize("name", [*REGRESSORS, "sklearn:Ridge"])
def test_scores_are_the_predicted_quality_and_survive_saving(fit_gate, name, missing_fraction):
    settings = SETTINGS.get(name, {})
    gate = fit_gate(name, SHAPE, make_outcomes(0, missing_fraction), **settings)
    scores = gate.scores(TEST.x)
    # Predicting each expert's mean has an error of 0.093; treating missing cells as 0 has one above 0.2.
    assert (scores - TEST.quality).abs().mean() < 0.05
    assert compute_regret(scores) < 0.015
    assert gate.predicts_quality and OWNER_NOTE not in gate.notes()
    if name in ("knn", "forest", "ensemble", "factorization", "sklearn:Ridge"):
        restored = restore_gate(find_gate(name), SHAPE, settings, serialize_state(gate.state_dict()))
        torch.testing.assert_close(restored.scores(TEST.x), scores)


@pytest.mark.parametrize("name", ["autoencoder", "generalist", "density", "centroid", "sklearn:SVC"])
def test_gates_that_need_owners_say_so_and_accept_an_expert_that_is_never_best(fit_gate, name):
    gate = fit_gate(name, SHAPE, make_outcomes(0), epochs=2)
    assert gate.scores(TEST.x).isfinite().all()
    assert not gate.predicts_quality and OWNER_NOTE in gate.notes()


@pytest.mark.parametrize("missing_fraction", [0, 0.6])
def test_pairwise_finds_the_best_expert(fit_gate, missing_fraction):
    assert (
        compute_regret(fit_gate("pairwise", SHAPE, make_outcomes(0, missing_fraction)).scores(TEST.x)) < 0.01
    )


def test_pairwise_prefers_rare_large_wins_to_frequent_small_ones(fit_gate):
    quality = torch.tensor([[0.55, 0.5]] * 80 + [[0.0, 1.0]] * 20)
    data = Samples(torch.zeros(100, 1), quality.argmax(1), quality.argmax(1), quality)
    scores = fit_gate("pairwise", Shape(1, 2, outcomes=True), data).scores(torch.zeros(1, 1))
    torch.testing.assert_close(scores[0], quality.mean(0))


def test_factorization_recovers_the_rank_of_the_quality_matrix(fit_gate):
    generator = torch.Generator().manual_seed(0)
    x, left, right, noise = (
        torch.randn(size, generator=generator) for size in [(200, 30), (30, 2), (2, 12), (200, 12)]
    )
    quality = x @ left @ right / 5 + noise
    data = Samples(x, quality.argmax(1), quality.argmax(1), quality)
    assert len(fit_gate("factorization", Shape(30, 12, outcomes=True), data).embeddings) == 2


def test_knn_averages_all_tied_neighbors_at_any_batch_size(fit_gate):
    generator = torch.Generator().manual_seed(0)
    x = torch.eye(60) @ torch.linalg.qr(torch.randn(60, 60, generator=generator)).Q  # equidistant rows
    quality = torch.rand(40, 3, generator=generator)
    data = Samples(x[:40], quality.argmax(1), quality.argmax(1), quality)
    gate = fit_gate("knn", Shape(60, 3, outcomes=True), data, k=3)
    for batch_size in (1, 20):
        torch.testing.assert_close(gate.scores(x[40:], batch_size), quality.mean(0).expand(20, 3))


def make_wide_outcomes(sample_count, feature_count, effect):
    """Expert 1 is better by `effect` on a cluster of a tenth of the samples, and all else is noise."""
    generator = torch.Generator().manual_seed(0)
    is_member = (torch.arange(sample_count) % 10 == 0).float()[:, None]
    x = torch.randn(sample_count, feature_count, generator=generator) + is_member / 2
    expected = is_member * torch.tensor([0, effect])
    quality = expected + torch.randn(sample_count, 2, generator=generator)
    return Samples(x, quality.argmax(1), quality.argmax(1), quality), expected


@pytest.mark.parametrize("name", ["linear", "factorization", "kernel", "pca_kernel", "ridge"])
@pytest.mark.parametrize("feature_count", [300, 2000])
def test_noise_is_not_fitted_when_features_outnumber_samples(fit_gate, name, feature_count):
    data, _ = make_wide_outcomes(400, feature_count, effect=0)
    gate = fit_gate(name, Shape(feature_count, 2, outcomes=True), data[:200])
    assert gate.scores(data.x[200:]).std() < 0.25  # An interpolating linear fit has 1.4 and 0.33.


@pytest.mark.parametrize("name", ["linear", "pca_kernel"])
def test_effect_of_a_small_cluster_is_recovered_from_wide_noisy_outcomes(fit_gate, name):
    data, expected = make_wide_outcomes(2000, 600, effect=1)
    scores = fit_gate(name, Shape(600, 2, outcomes=True), data[:1000]).scores(data.x[1000:])
    assert (scores - expected[1000:])[::10, 1].mean().abs() < 0.35
    assert (scores - expected[1000:]).std() < 0.15

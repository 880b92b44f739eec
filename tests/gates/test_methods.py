"""Each gate compared with an independent implementation of its method."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_t
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid, NearestNeighbors
from torch import nn

from gatelab import Samples, Shape
from gatelab.gates import find_gate
from gatelab.gates.checks import SHAPE, blobs
from gatelab.gates.expert_gate import BinaryCrossEntropy
from gatelab.lightning_modules.harness import Harness
from gatelab.utils.seeds import use_seed

TRAIN, TEST = blobs(40, seed=0), blobs(10, seed=1)


def get_linear_sizes(module):
    return [(m.in_features, m.out_features) for m in module.modules() if isinstance(m, nn.Linear)]


def test_architectures_and_recipe_match_the_papers():
    shape = Shape(features=784, experts=6)
    autoencoder, mlp, expert_gate = (
        find_gate(n).build(shape, {}) for n in ("autoencoder", "mlp", "expert_gate")
    )
    assert get_linear_sizes(autoencoder) == [(784, 128), (128, 784)] * 6
    assert get_linear_sizes(mlp) == [(784, 256), (256, 128), (128, 6)]
    assert get_linear_sizes(expert_gate) == [(784, 100), (100, 784)] * 6
    for gate in (autoencoder, mlp):
        recipe = gate.recipe
        rates = [recipe.lr * recipe.compute_lr_factor(epoch) for epoch in range(recipe.epochs)]
        assert rates == pytest.approx([1e-2] * 15 + [1e-3] * 15 + [1e-4] * 15)
        assert recipe.optimizer == "adam"
        assert any(isinstance(m, nn.BatchNorm1d) for m in gate.modules())


def test_autoencoder_scores_negative_mse_with_a_sigmoid_only_in_the_unit_range(fit_gate):
    wide = Samples(torch.where(TRAIN.expert[:, None] == 2, TRAIN.x * 5, TRAIN.x), TRAIN.expert, TRAIN.y)
    gate = fit_gate("autoencoder", SHAPE, wide, epochs=3)
    outputs = [scorer.decode(scorer.encode(TEST.x)).detach() for scorer in gate.scorers]
    reconstructions = [outputs[0].sigmoid(), outputs[1].sigmoid(), outputs[2]]
    expected = torch.stack([-((r - TEST.x) ** 2).mean(1) for r in reconstructions], 1)
    torch.testing.assert_close(gate.scores(TEST.x), expected)
    torch.testing.assert_close(torch.cat([gate.scores(row) for row in TEST.x.split(1)]), expected)


def test_autoencoder_reports_a_missing_bottleneck():
    autoencoder = find_gate("autoencoder")
    assert "no bottleneck for 16 features" in autoencoder.build(SHAPE, {}).notes()[0]
    assert autoencoder.build(SHAPE, {"hidden": 4}).notes() == []


def test_the_autoencoders_fine_class_has_the_highest_cosine_to_a_class_mean(fit_gate):
    gate = fit_gate("autoencoder", SHAPE, TRAIN, epochs=3)
    encode, samples = gate.scorers[1].encode, TEST[TEST.expert == 1]
    means = torch.stack([encode(TRAIN.x[TRAIN.y == c]).mean(0) for c in (3, 4, 5)])
    cosines = torch.cosine_similarity(encode(samples.x)[:, None], means, dim=2)
    assert gate.predict_fine_classes(samples.x, samples.expert).equal(3 + cosines.argmax(1))


def test_expert_gate_follows_aljundis_formulas_with_pooled_statistics(fit_gate):
    gate = fit_gate("expert_gate", SHAPE, TRAIN, epochs=1)
    z = torch.sigmoid((TEST.x - TRAIN.x.mean(0)) / TRAIN.x.std(0, correction=0))
    reconstructions = [scorer.net(z - scorer.center).sigmoid().detach() for scorer in gate.scorers]
    errors = torch.stack([(r - z).norm(dim=1) for r in reconstructions], 1)
    torch.testing.assert_close(gate.errors(TEST.x), errors)
    torch.testing.assert_close(gate.confidence(TEST.x), torch.softmax(-errors / 2, 1))
    r = reconstructions[0]
    cross_entropy = -(z * r.log() + (1 - z) * (1 - r).log()).sum(1).mean()
    torch.testing.assert_close(gate.scorers[0].loss(Samples(z, TEST.expert, TEST.y)), cross_entropy)


@pytest.mark.parametrize("scale", [0, 1, 200])
def test_binary_cross_entropy_and_gradient_match_torch(scale):
    logits, target = (scale * torch.randn(8, 16)).requires_grad_(), torch.rand(8, 16).round(decimals=1)
    actual = BinaryCrossEntropy.apply(logits, target)[0]
    expected = nn.functional.binary_cross_entropy_with_logits(logits, target, reduction="sum")
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss / 8, logits) for loss in (actual, expected)))


def test_centroid_and_knn_agree_with_scikit_learn_far_from_the_origin(fit_gate):
    train, x = Samples(TRAIN.x + 100, TRAIN.expert, TRAIN.y), torch.rand(200, 16) + 100
    means = NearestCentroid().fit(train.x.double(), train.expert).centroids_
    distances = np.linalg.norm(x.numpy()[:, None] - means, axis=2)
    np.testing.assert_allclose(fit_gate("centroid", SHAPE, train).scores(x), -distances, rtol=1e-3)
    banks = [NearestNeighbors(n_neighbors=3).fit(samples.x.double()) for samples in train.by_expert(3)]
    squared = np.stack([(bank.kneighbors(x.double())[0] ** 2).mean(1) for bank in banks], 1)
    np.testing.assert_allclose(fit_gate("knn", SHAPE, train, k=3).scores(x), -squared, rtol=1e-3)


@pytest.mark.parametrize("k", [1, 5])
def test_knn_searches_all_blocks_of_the_bank(fit_gate, monkeypatch, k):
    monkeypatch.setattr("gatelab.gates.knn.BLOCK_ELEMENT_COUNT", 0)
    monkeypatch.setattr("gatelab.gates.knn.MIN_BLOCK_ROWS", 7)  # the last block is smaller than k
    x, owner = torch.rand(200, 16, generator=torch.Generator().manual_seed(0)), torch.zeros(200).long()
    gate, samples = fit_gate("knn", SHAPE, TRAIN, k=k), TRAIN.by_expert(3)[0]
    distances, rows = NearestNeighbors(n_neighbors=k).fit(samples.x.double()).kneighbors(x.double())
    np.testing.assert_allclose(gate.scores(x)[:, 0], -(distances**2).mean(1), rtol=1e-3)
    assert gate.predict_fine_classes(x, owner).equal(samples.y[rows[:, 0]])


def test_density_is_a_mixture_of_scipys_multivariate_t(fit_gate):
    rng = np.random.default_rng(0)
    groups = [rng.normal(size=(n, 6)) * [5, 3, 1, 1, 0.5, 0.5] + shift for n, shift in ((300, 0), (100, 4))]
    y = torch.tensor([0] * 300 + [1] * 100)
    data = Samples(torch.tensor(np.concatenate(groups), dtype=torch.float32), torch.zeros_like(y), y)
    gate = fit_gate("density", Shape(6, 1, classes=((0, 1),)), data, rank=2, tails=4, floor=0.1)

    x, parts = rng.normal(size=(20, 6)) * 3, []
    floor = 0.1 * sum(len(g) * g.var(0).mean() for g in groups) / 400
    for group in groups:
        values, vectors = np.linalg.eigh(np.cov(group.T, bias=True))
        values[:4] = values[:4].mean()
        scale = (vectors * (values + floor)) @ vectors.T
        parts.append(np.log(len(group) / 400) + multivariate_t(group.mean(0), scale, df=4).logpdf(x))
    np.testing.assert_allclose(
        gate.scores(torch.tensor(x).float())[:, 0], logsumexp(parts, axis=0), rtol=1e-4
    )


@pytest.mark.parametrize(("degrees", "heavy"), [(3, True), (1000, False)])
def test_density_finds_the_rank_and_tails_of_its_data(fit_gate, degrees, heavy):
    scale = np.diag([25.0] * 4 + [1.0] * 36)
    x = torch.tensor(multivariate_t(np.zeros(40), scale, df=degrees, seed=0).rvs(600)).float()
    zeros = torch.zeros(600, dtype=torch.int64)
    scorer = fit_gate("density", Shape(40, 1), Samples(x, zeros, zeros), max_clusters=1).scorers[0]
    assert len(scorer.basis) - 1 == 4
    assert (float(scorer.tails) <= 5) == heavy


@pytest.mark.parametrize(("settings", "rank"), [({}, 10), ({"rank": 15}, 15)])
def test_density_chooses_no_more_directions_than_half_its_samples(fit_gate, settings, rank):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(20, 14, generator=generator) @ torch.randn(14, 200, generator=generator)
    zeros = torch.zeros(20, dtype=torch.int64)
    scorer = fit_gate("density", Shape(200, 1), Samples(x, zeros, zeros), **settings).scorers[0]
    assert len(scorer.basis) - 1 == rank


@pytest.mark.parametrize("width", [50, 500], ids=["more samples than features", "fewer"])
def test_ridge_agrees_with_scikit_learn(fit_gate, monkeypatch, width):
    monkeypatch.setattr(
        "gatelab.gates.numerics.least_squares.GRAM_BLOCK_SIZE", 16
    )  # the last band is narrower
    train = TRAIN[torch.arange(60, 360)]
    gate = fit_gate("ridge", SHAPE, train, width=width, penalty=0.1)
    h, weight = (
        gate.compute_features(train.x).double().numpy(),
        1 / train.expert.bincount()[train.expert].numpy(),
    )
    alpha = 0.1 * (weight @ h**2).mean()
    reference = Ridge(alpha, fit_intercept=False).fit(h, np.eye(9)[train.y], sample_weight=weight)
    outputs = reference.predict(gate.compute_features(TEST.x).double().numpy())
    error = ((outputs[:, None] - np.eye(9)) ** 2).sum(2).reshape(-1, 3, 3).min(2)
    means = NearestNeighbors(n_neighbors=1).fit(NearestCentroid().fit(train.x, train.y).centroids_)
    typical, distance = (means.kneighbors(x.numpy())[0] ** 2 for x in (train.x, TEST.x))
    expected = (1 - error) / 2 - np.log1p(distance / typical.mean()) / 4
    np.testing.assert_allclose(gate.scores(TEST.x), expected, atol=2e-3)


def make_planted_groups(seed):
    """One expert whose 16 classes form four groups, and another with two classes."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(18).repeat_interleave(80)
    centres = torch.randn(5, 30, generator=generator)[torch.arange(18) // 4]
    centres += 0.25 * torch.randn(18, 30, generator=generator)
    data = Samples(centres[y] + 0.5 * torch.randn(len(y), 30, generator=generator), y // 16, y)
    return Shape(30, 2, classes=(tuple(range(16)), (16, 17))), data


def get_specialty_groups(gate):
    specialty = gate.specialty[0].tolist()
    return sorted([c for c in range(16) if specialty[c] == s] for s in range(4))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_generalist_recovers_planted_class_groups(seed):
    shape, data = make_planted_groups(seed)
    planted = torch.arange(16).view(4, 4).tolist()
    with use_seed(seed):
        gate = find_gate("generalist").build(shape, {})
    assert get_specialty_groups(gate) != planted
    Harness(gate.recipe, {"max_epochs": 3}).fit(gate, data)
    assert get_specialty_groups(gate) == planted
    assert gate.notes() == []
    torch.testing.assert_close(gate.scores(data.x)[:, 0], gate.net(data.x)[:, :4].logsumexp(1))


def test_generalist_reports_when_no_classes_can_be_grouped():
    generalist = find_gate("generalist")
    assert "no class labels" in generalist.build(Shape(4, 2), {}).notes()[0]
    assert "nothing to group" in generalist.build(Shape(4, 2, classes=((0, 1), (2, 3))), {}).notes()[0]


def test_the_generalist_is_a_cnn_on_whole_images(fit_gate):
    y = torch.arange(60) % 6
    shape = Shape(3 * 8 * 8, 2, sample=(3, 8, 8), classes=((0, 1, 2), (3, 4, 5)))
    gate = fit_gate("generalist", shape, Samples(torch.rand(60, 192), y // 3, y), epochs=1, early_updates=0)
    assert any(isinstance(m, nn.Conv2d) for m in gate.modules())
    assert gate.scores(torch.rand(5, 192)).shape == (5, 2)


def test_a_joint_loss_corrects_for_unequal_sizes(fit_gate):
    expert = (torch.arange(2100) >= 2000).long()
    x = torch.randn(2100, 1, generator=torch.Generator().manual_seed(0)) + 2 * expert[:, None]
    data, past_midway = Samples(x, expert, expert), torch.tensor([[1.5]])
    assert fit_gate("mlp", Shape(1, 2), data, epochs=8).scores(past_midway).argmax() == 1
    assert fit_gate("mlp", Shape(1, 2), data, epochs=8, correct_sizes=False).scores(past_midway).argmax() == 0


def test_expert_gate_keeps_its_code_units_active_on_wide_inputs(fit_gate):
    x = torch.randn(256, 1000, generator=torch.Generator().manual_seed(0))
    expert = torch.arange(256) % 2
    gate = fit_gate("expert_gate", Shape(1000, 2), Samples(x, expert, expert), epochs=3)
    scorer = gate.scorers[0]
    assert (scorer.net[0](gate.transform(x) - scorer.center) > 0).any(0).float().mean() > 0.9

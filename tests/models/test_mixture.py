import pytest
import torch
from torch.nn import functional as F

from gatelab.models import inference_cache
from gatelab.models.architectures import (
    LAYOUTS,
    VECTOR_LAYOUTS,
    InputSpec,
    NamedArchitecture,
    count_parameters,
)
from gatelab.models.gating import BUILT_IN_GATINGS, find_gating
from gatelab.models.mixture import DenseNetwork, SparseMixture, TopKMixture
from gatelab.utils.seeds import use_seed


def create_architecture(name="mlp", width=1 / 8):
    sample = (6,) if name in VECTOR_LAYOUTS else (3, 8, 8)
    return NamedArchitecture(LAYOUTS[name], InputSpec(sample, torch.zeros(()), 1.0), width=width)


def create_mixture(gating="top_k", architecture=None, top_k=2):
    with use_seed(0):
        return TopKMixture(architecture or create_architecture(), 7, 4, top_k, find_gating(gating), {})


@pytest.fixture
def x():
    torch.manual_seed(0)
    return 20 * torch.randn(40, 6)


@pytest.mark.parametrize("top_k", [1, 2])
def test_the_default_gating_equals_a_top_k_softmax_over_the_architectures_head(x, top_k):
    architecture, y = create_architecture(), torch.arange(40) % 7
    with use_seed(0):
        trunk, head = architecture.build_trunk(in_tree=True), architecture.build_head(4)
        experts = architecture.build_branches(4, 7)
    probabilities = head(trunk(x)).softmax(1)
    weights, selected = probabilities.topk(top_k)
    weights = weights / weights.sum(1, keepdim=True) if top_k > 1 else weights
    logits = (weights[:, :, None] * experts(trunk(x)).take_along_dim(selected[:, :, None], dim=1)).sum(1)
    shares = selected.flatten().bincount(minlength=4) / selected.numel()
    expected = F.cross_entropy(logits, y) + 0.01 * 4 * (shares * probabilities.mean(0)).sum()
    torch.testing.assert_close(create_mixture(top_k=top_k).loss(x, y), expected)


@pytest.mark.parametrize("gating", BUILT_IN_GATINGS)
def test_sparse_inference_runs_only_selected_experts_and_equals_dense_inference(x, gating):
    mixture = create_mixture(gating)
    mixture(x)  # gives the batch norms statistics to fold
    sparse, row_counts = SparseMixture(mixture), [0] * 4
    for index, expert in enumerate(sparse.experts.branches):
        expert.register_forward_hook(lambda _, __, output, i=index: row_counts.__setitem__(i, len(output)))
    torch.testing.assert_close(sparse(x), mixture(x), rtol=1e-4, atol=1e-4)
    assert row_counts == (mixture.assign(x)[1].weights != 0).sum(0).tolist()
    torch.testing.assert_close(
        torch.cat([sparse(row) for row in x.split(1)]), sparse(x), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("selected_rows", [0, 3])
def test_a_row_without_an_expert_gets_zero_logits(selected_rows):
    sparse, features, weights = SparseMixture(create_mixture()), torch.rand(5, 32), torch.rand(5, 4)
    weights[selected_rows:] = 0
    expected = (weights[:, :, None] * sparse.mixture.experts(features)).sum(1)
    torch.testing.assert_close(sparse.combine_experts(features, weights), expected)


@pytest.mark.parametrize("name", ["alexnet_c100", "nin", "resnet9", "moe_layer"])
@pytest.mark.parametrize("gating", ["cosine", "hash"])
def test_other_architectures_take_any_gating(name, gating):
    architecture = create_architecture(name)
    mixture, x = create_mixture(gating, architecture), torch.randn(6, *architecture.inputs.sample)
    mixture.loss(x, torch.arange(6)).backward()
    assert all(parameter.grad is not None for parameter in mixture.parameters())
    torch.testing.assert_close(SparseMixture(mixture)(x), mixture(x))


def test_sparse_inference_is_unchanged_by_packed_weights(x, monkeypatch):
    monkeypatch.setattr(inference_cache, "IS_PACKING_FASTER", True)
    mixture = create_mixture("softmax")
    torch.testing.assert_close(SparseMixture(mixture)(x), mixture(x), rtol=1e-4, atol=1e-4)


def test_active_parameters_exclude_the_unselected_experts():
    mixture = create_mixture()
    used_modules = [mixture.trunk, mixture.gate_head, mixture.gating, *mixture.experts.separate()[:2]]
    assert mixture.count_active_parameters(2) == sum(map(count_parameters, used_modules))


@pytest.mark.parametrize("name", ["mlp", "moe_layer"])
@pytest.mark.parametrize("parameter_count", [60_000, 900_000])
def test_the_dense_control_has_the_requested_size(name, parameter_count):
    dense = DenseNetwork(create_architecture(name, width=1), 7, parameter_count)
    assert count_parameters(dense) == pytest.approx(parameter_count, rel=0.03)

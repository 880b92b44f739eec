import pytest
import torch

from gatelab.models.architectures import (
    LAYOUTS,
    InputSpec,
    NamedArchitecture,
    build_small_cnn,
    count_parameters,
)
from gatelab.models.layers import WithinChannelNorm
from gatelab.models.predictors import BaseNetwork, Tree
from gatelab.utils.seeds import use_seed


def create_architecture(name, side, batch_norm=False):
    return NamedArchitecture(LAYOUTS[name], InputSpec((3, side, side), torch.zeros(3, 1, 1), 1.0), batch_norm)


@pytest.fixture
def skip_initialization(monkeypatch):
    """Random initialisation dominates the run time of these tests."""
    for name in ("kaiming_uniform_", "kaiming_normal_", "uniform_", "normal_"):
        monkeypatch.setattr(torch.nn.init, name, lambda tensor, *_, **__: tensor)


@pytest.mark.parametrize(
    ("name", "side", "classes", "base", "tree"),
    [
        ("alexnet_c100", 32, 100, 181_828, 1_129_668),
        ("alexnet_quick", 32, 100, 151_428, 1_274_948),
        ("vgg11", 32, 100, 7_672_996, 22_053_028),
        ("nin", 26, 100, 984_356, 4_674_596),
        ("resnet56", 28, 100, 13_609_636, 25_416_356),
        ("alexnet", 227, 1000, 60_965_224, 40_409_960),
    ],
)
def test_parameter_counts_are_the_papers(name, side, classes, base, tree, skip_initialization):
    architecture = create_architecture(name, side)
    assert count_parameters(BaseNetwork(architecture, classes)) == base
    assert count_parameters(Tree(architecture, torch.arange(classes) % 10)) == tree


def test_the_widened_base_has_the_trees_size(skip_initialization):
    wider = create_architecture("alexnet_c100", 32, batch_norm=True).widen_to(1_130_000, 100)
    assert count_parameters(BaseNetwork(wider, 100)) == pytest.approx(1_130_000, rel=0.03)


def test_a_seed_gives_the_same_weights_whatever_was_built_before():
    architecture, states = create_architecture("alexnet_quick", 8), []
    for _ in range(2):
        with use_seed(0):
            states.append(
                [Tree(architecture, torch.arange(2)).state_dict(), BaseNetwork(architecture, 2).state_dict()]
            )
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("sample", [(1, 1, 1), (1, 8, 8), (3, 5, 40), (3, 64, 48)])
def test_the_small_cnn_takes_any_size(sample):
    assert build_small_cnn(sample, 7)(torch.rand(2, *sample)).shape == (2, 7)


def test_within_channel_norm_follows_caffes_formula():
    x = 100 * torch.rand(1, 2, 3, 3)
    expected = x[0, 1, 1, 1] / (1 + 5e-5 / 9 * x[0, 1].square().sum()) ** 0.75
    torch.testing.assert_close(WithinChannelNorm()(x)[0, 1, 1, 1], expected)

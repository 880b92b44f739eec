"""Data and modules for the tests of training."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from gatelab import Recipe, Trainable
from gatelab.gates import find_gate
from gatelab.gates.checks import SHAPE, blobs
from gatelab.lightning_modules.backends.sampler import BatchSampler
from gatelab.lightning_modules.harness import Harness
from gatelab.utils.seeds import use_seed

BLOBS = blobs(30, seed=0)  # 90 rows for each of 3 experts, 16 features
TEST = blobs(10, seed=1)
SGD = Recipe(epochs=3, batch_size=32, optimizer="sgd", lr=0.05)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
on_each_accelerator = pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=needs_gpu)])


class Classifier(Trainable):
    """A network with cross-entropy, scaled by `get_scale(module, batch)`."""

    def __init__(self, *layers, get_scale=lambda module, batch: module.settings["scale"]):
        super().__init__(SHAPE)
        self.net = nn.Sequential(nn.Linear(16, 8), *layers, nn.Linear(8, 3))
        self.get_scale, self.settings = get_scale, {"scale": 1.0}

    def loss(self, batch):
        return self.get_scale(self, batch) * nn.functional.cross_entropy(self.net(batch.x), batch.expert)


def build_modules(factory, seeds):
    modules = []
    for seed in seeds:
        with use_seed(seed):
            modules.append(factory())
    return modules


def fit_gate(gate, trainer=None, workers=1, seed=0, data=BLOBS, settings=None, **recipe):
    """Return the fitted gate and its harness."""
    with use_seed(seed):
        module = find_gate(gate).build(SHAPE, settings or {})
    recipe = replace(module.recipe, **{"epochs": 3, "batch_size": 16} | recipe)
    harness = Harness(recipe, {"accelerator": "cpu"} | (trainer or {}), workers)
    return harness.fit(module, data, TEST), harness


def train_in_plain_loop(module, recipe=SGD, data=BLOBS, hook=lambda module: None):
    optimizer, sampler = (
        recipe.make_optimizer(module),
        BatchSampler(len(data), recipe.batch_size, module.seed),
    )
    for epoch in range(recipe.epochs):
        for group in optimizer.param_groups:
            group["lr"] = recipe.lr * recipe.compute_lr_factor(epoch)
        for indices in sampler.draw_epoch():
            optimizer.zero_grad()
            module.loss(data[indices]).backward()
            optimizer.step()
        with torch.no_grad():
            hook(module)
    return module


def assert_same_weights(actual, expected, tolerance=1e-4):
    for actual_module, expected_module in zip(actual, expected, strict=True):
        torch.testing.assert_close(
            actual_module.state_dict(), expected_module.state_dict(), rtol=tolerance, atol=tolerance
        )

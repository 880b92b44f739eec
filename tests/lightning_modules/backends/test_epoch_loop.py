"""Stacked and replayed steps against a plain torch loop, on the CPU and on a GPU."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from gatelab.lightning_modules.backends import threads
from gatelab.lightning_modules.harness import Harness
from tests.lightning_modules.helpers import (
    BLOBS,
    SGD,
    Classifier,
    assert_same_weights,
    build_modules,
    on_each_accelerator,
    train_in_plain_loop,
)


def train_in_harness(modules, accelerator, recipe=SGD, data=BLOBS, hook=None, workers=1):
    Harness(recipe, {"accelerator": accelerator}, workers)(modules, data, hook)
    return modules


def build_normalized():
    return Classifier(nn.Tanh(), nn.BatchNorm1d(8))


@on_each_accelerator
@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd", "adagrad"])
@pytest.mark.parametrize("count", [1, 3])
def test_replayed_steps_equal_a_plain_loop(workers, accelerator, optimizer, count):
    recipe = replace(SGD, optimizer=optimizer, lr=0.01, weight_decay=0.01)
    datasets = [BLOBS[index:] for index in range(count)]
    actual = train_in_harness(build_modules(build_normalized, range(count)), accelerator, recipe, datasets)
    expected = map(
        train_in_plain_loop, build_modules(build_normalized, range(count)), [recipe] * count, datasets
    )
    assert_same_weights(actual, expected, 1e-3)
    assert workers == [(count, True)]
    storages = [p.untyped_storage().data_ptr() for module in actual for p in module.parameters()]
    assert len(set(storages)) == len(storages)


def build_tied_layers():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return first, second


LAYERS = {
    "convolution": lambda: [
        nn.Unflatten(1, (2, 2, 2)),
        nn.Conv2d(2, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.MaxPool2d(2),
        nn.Flatten(),
    ],
    "attention": lambda: [
        nn.Unflatten(1, (2, 4)),
        nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True),
        nn.Flatten(),
    ],
    "activations": lambda: [nn.ReLU(inplace=True), nn.LayerNorm(8), nn.GELU(), nn.PReLU(), nn.Softmax(1)],
    "tied and frozen": lambda: [*build_tied_layers(), nn.Linear(8, 8).requires_grad_(False)],
}


@pytest.mark.parametrize("name", LAYERS)
def test_an_unstacked_replay_on_the_cpu_is_bit_identical_to_a_plain_loop(workers, monkeypatch, name):
    monkeypatch.setattr(threads, "MAX_STACKED_STEP_BYTES", 0)
    recipe = replace(SGD, optimizer="adam")
    actual, expected = build_modules(lambda: Classifier(*LAYERS[name]()), [0, 0])
    assert_same_weights(train_in_harness([actual], "cpu", recipe), [train_in_plain_loop(expected, recipe)], 0)
    assert workers == [(1, True)]


@on_each_accelerator
@pytest.mark.parametrize("name", LAYERS)
def test_other_stacked_layers_equal_a_plain_loop(workers, accelerator, name):
    actual, expected = (build_modules(lambda: Classifier(*LAYERS[name]()), range(2)) for _ in range(2))
    assert_same_weights(train_in_harness(actual, accelerator), map(train_in_plain_loop, expected), 3e-3)
    assert workers == [(2, True)]


def count_in_attribute(module, batch):
    module.step_count = getattr(module, "step_count", 0) + 1
    return 1 / module.step_count


def rebind_buffer(module, batch):
    module.scale = module.scale * 0.9
    return module.scale


IMPURE_SCALES = {
    "attribute": count_in_attribute,
    "iterator": lambda module, batch: 1 / next(module.counter),
    "rebound buffer": rebind_buffer,
    "item": lambda module, batch: batch.x[0, 0].sigmoid().item(),
    "list": lambda module, batch: batch.expert.tolist()[0],
    "mask": lambda module, batch: len(batch.x[batch.expert == 0]) / 10,
    "seed": lambda module, batch: 1 + module.seed,
    "names": lambda module, batch: len(module.shape.names[0]) / 10,
    "generator": lambda module, batch: module.generator.random(),
}


@on_each_accelerator
@pytest.mark.parametrize("name", IMPURE_SCALES)
def test_an_impure_step_trains_eagerly_and_equals_a_plain_loop(workers, accelerator, name):
    def build():
        module = Classifier(get_scale=IMPURE_SCALES[name])
        module.generator = np.random.default_rng(0)
        module.counter = itertools.count(1) if name == "iterator" else None
        module.register_buffer("scale", torch.ones(()))
        return module

    actual = train_in_harness(build_modules(build, [0, 1]), accelerator)
    assert_same_weights(actual, map(train_in_plain_loop, build_modules(build, [0, 1])))
    assert workers == [(1, False)] * 2


def test_a_step_that_changes_a_closure_or_prints_runs_for_every_batch(workers, capsys):
    batch_sizes = []
    train_in_harness([Classifier(get_scale=lambda _, batch: batch_sizes.append(len(batch)) or 1)], "cpu")
    train_in_harness([Classifier(get_scale=lambda *_: print("step") or 1)], "cpu")
    assert len(batch_sizes) == capsys.readouterr().out.count("step") == 3 * 9 + 1  # one more for the probe


@on_each_accelerator
def test_modules_with_different_python_values_do_not_share_a_stack(workers, accelerator):
    actual, expected = (build_modules(Classifier, range(3)) for _ in range(2))
    actual[2].settings["scale"] = expected[2].settings["scale"] = 0.5
    assert_same_weights(train_in_harness(actual, accelerator), map(train_in_plain_loop, expected))
    assert workers == [(2, True), (1, True)]


HOOKS = {
    "python value": lambda module: module.settings.update(scale=module.settings["scale"] / 2),
    "weights in place": lambda module: module.net[0].weight.mul_(0.5),
    "new buffer": lambda module: setattr(module.net[2], "running_mean", module.net[2].running_mean + 1),
    "frozen layer": lambda module: module.net[0].requires_grad_(False),
}


@on_each_accelerator
@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_may_change_one_member_of_a_stack(workers, accelerator, name):
    actual, expected = (build_modules(build_normalized, range(3)) for _ in range(2))
    train_in_harness(actual, accelerator, hook=lambda _: HOOKS[name](actual[1]))
    for index, module in enumerate(expected):
        train_in_plain_loop(module, hook=HOOKS[name] if index == 1 else lambda _: None)
    assert_same_weights(actual, expected)
    assert workers[0] == (3, True)


def test_a_generator_that_only_the_hook_uses_keeps_the_captured_step(workers):
    (module,) = build_modules(Classifier, [0])
    module.generator = torch.Generator()
    train_in_harness([module], "cpu", hook=lambda _: torch.rand((), generator=module.generator))
    assert workers == [(1, True)]


RANDOM_MODULES = {
    "dropout": lambda: Classifier(nn.Dropout(0.5)),
    "torch": lambda: Classifier(get_scale=lambda _, batch: torch.rand((), device=batch.x.device)),
    "numpy": lambda: Classifier(get_scale=lambda *_: np.random.beta(1, 1)),
    "python": lambda: Classifier(get_scale=lambda *_: random.random()),
}


@on_each_accelerator
@pytest.mark.parametrize("name", RANDOM_MODULES)
def test_random_draws_do_not_depend_on_the_other_modules(workers, accelerator, name):
    together = train_in_harness(build_modules(RANDOM_MODULES[name], range(3)), accelerator, workers=2)
    assert workers == ([(3, True)] if name == "dropout" else [(1, False)] * 3)
    assert_same_weights(
        together[1:2], train_in_harness(build_modules(RANDOM_MODULES[name], [1]), accelerator)
    )

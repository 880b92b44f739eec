import copy
from dataclasses import replace

import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

from gatelab import InputError, Samples, Shape
from gatelab.lightning_modules.harness import Harness
from gatelab.models.transfer import Adaptation, TransferConfig, adapt_network, compute_distillation_loss
from gatelab.utils.seeds import use_seed

TRANSFER = TransferConfig(hidden=(16, 4), warmup_epochs=1, epochs=8, batch_size=32, lr=0.03)
SHAPE = Shape(features=4, experts=2, names=("old", "new"), classes=((0, 1), (5, 7)))


def create_task(index, seed):
    """All tasks share the input distribution; the label is the sign of feature `index`."""
    x = torch.randn(256, 4, generator=torch.Generator().manual_seed(seed))
    return Samples(
        x, torch.zeros(256, dtype=torch.int64), torch.tensor(SHAPE.classes[index])[(x[:, index] > 0).long()]
    )


def adapt_to_task(source, index, lwf=False, **changes):
    with use_seed(0):
        return adapt_network(
            source,
            SHAPE.select_experts([index]),
            create_task(index, index),
            Harness(),
            replace(TRANSFER, **changes),
            lwf,
        )


def compute_accuracy(network, index):
    test = create_task(index, seed=9)
    return float((network.predict_class(test.x, SHAPE.names[index])[0] == test.y).float().mean())


@pytest.fixture(scope="module")
def source_network():
    return adapt_to_task(None, 0)


def test_distillation_keeps_the_old_task_that_fine_tuning_forgets(source_network):
    before = copy.deepcopy(source_network.state_dict())
    lwf, tuned, undistilled = (
        adapt_to_task(source_network, 1, True),
        adapt_to_task(source_network, 1),
        adapt_to_task(source_network, 1, True, distillation=0),
    )
    assert (
        min(
            compute_accuracy(source_network, 0),
            compute_accuracy(lwf, 0),
            compute_accuracy(lwf, 1),
            compute_accuracy(tuned, 1),
        )
        > 0.9
    )
    assert max(compute_accuracy(tuned, 0), compute_accuracy(undistilled, 0)) < 0.75
    assert all(source_network.state_dict()[name].equal(tensor) for name, tensor in before.items())


def test_distillation_is_the_divergence_of_softened_answers():
    now, before = 3 * torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
    expected = entropy(softmax(before.numpy() / 2, axis=1), softmax(now.numpy() / 2, axis=1), axis=1).mean()
    assert float(compute_distillation_loss(now, before, temperature=2)) == pytest.approx(expected, rel=1e-5)


def test_warmup_trains_only_the_new_head_on_the_frozen_source_body(source_network):
    body_changed = []

    def train(module, data, recipe):
        Harness()(module, data, recipe=recipe)
        body_changed.append(not module.body(data.x).equal(source_network.body(data.x)))

    adapt_network(
        source_network,
        SHAPE.select_experts([1]),
        create_task(1, 1),
        train,
        replace(TRANSFER, epochs=1),
        lwf=True,
    )
    assert body_changed == [False, True]


def test_in_joint_training_a_sample_trains_its_own_head_alone(source_network):
    module = Adaptation(source_network, SHAPE, TRANSFER)
    first, second = (
        create_task(0, 0)[:3],
        replace(create_task(1, 1)[:5], expert=torch.ones(5, dtype=torch.int64)),
    )
    losses = [
        torch.nn.functional.cross_entropy(head(module.body(samples.x)), (samples.y == head.classes[1]).long())
        for head, samples in zip(module.new_heads, (first, second), strict=True)
    ]
    assert module.loss(Samples.concatenate([first, second])).allclose((3 * losses[0] + 5 * losses[1]) / 8)


@pytest.mark.parametrize("key, value", [("hidden", ()), ("temperature", 0), ("distillation", -1)])
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(InputError, match=f"transfer.{key}"):
        TransferConfig(**{key: value})

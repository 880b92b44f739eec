import copy
import gc
import weakref

import numpy as np
import pytest
import torch

from gatelab import Recipe, Samples, Shape
from gatelab.lightning_modules.harness import Harness
from gatelab.models.transfer import TransferConfig
from gatelab.studies.methods.lifelong.sequence import (
    LifelongLearner,
    TaskData,
    compute_relatedness,
    find_active_experts,
)

FEATURES = 24
CENTRES = dict(
    zip(
        ("prior", "a", "b"),
        2 * torch.randn(3, FEATURES, generator=torch.Generator().manual_seed(0)),
        strict=True,
    )
)
CENTRES["like_a"] = CENTRES["a"] + 0.1


def make_task(name):
    e = list(CENTRES).index(name)
    x = CENTRES[name] + torch.randn(128, FEATURES, generator=torch.Generator().manual_seed(e + 1))
    samples = Samples(x, torch.zeros(128, dtype=torch.int64), 2 * e + (x[:, 0] > CENTRES[name][0]).long())
    shape = Shape(FEATURES, 1, names=(name,), classes=((2 * e, 2 * e + 1),))
    return TaskData(shape, samples[torch.arange(96)], samples[torch.arange(96, 128)])


def make_learner(related=0.85, prior=True):
    recipe = Recipe(epochs=12, batch_size=32, optimizer="adagrad", lr=0.1, schedule="constant")
    transfer = TransferConfig(related, hidden=(8,), warmup_epochs=1, epochs=2)
    return LifelongLearner(Harness(recipe), {"code": 32}, transfer, seed=0, has_prior=prior)


@pytest.fixture(scope="module")
def sequence():
    learner = make_learner()
    return learner, {name: learner.learn(make_task(name)) for name in CENTRES}


def test_relatedness_favours_the_most_related_task(sequence):
    _, arrivals = sequence
    assert (arrivals["like_a"].source, arrivals["like_a"].method) == ("a", "LwF")
    assert arrivals["like_a"].relatedness["a"] > 0.85 > arrivals["like_a"].relatedness["b"]
    assert [arrivals[name].method for name in ("prior", "a", "b")] == ["from scratch", *["fine-tuning"] * 2]
    assert compute_relatedness(torch.tensor([5.0, 2.2, 1.0, 2.0])).tolist() == pytest.approx([-0.5, 0.9, 1.5])


def test_relatedness_is_from_norms_of_residuals_on_validation_data(sequence):
    learner, arrivals = sequence
    prior = make_task("prior").train.x.numpy()
    z = 1 / (1 + np.exp(-(make_task("like_a").val.x.numpy() - prior.mean(0)) / prior.std(0)))
    rebuilt = [
        each.net(torch.from_numpy(z) - each.center).sigmoid().detach().numpy()
        for each in learner.gate.scorers
    ]
    *earlier, own_error = (np.linalg.norm(each - z, axis=1).mean() for each in rebuilt)
    expected = [1 - (error - own_error) / own_error for error in earlier]
    assert list(arrivals["like_a"].relatedness.values()) == pytest.approx(expected, abs=1e-4)


def test_an_expert_starts_from_the_chosen_one_by_the_chosen_method(sequence):
    learner, task = sequence[0], make_task("like_a")

    def train_from(source, lwf):
        return learner.train_network(learner.experts[source], task.shape, task.train, lwf)(
            task.val.x, task.name
        )

    logits = learner.experts["like_a"](task.val.x, "like_a")
    assert [logits.equal(train_from(*way)) for way in [("a", True), ("a", False), ("b", True)]] == [
        True,
        False,
        False,
    ]


def test_earlier_data_is_released_and_later_tasks_do_not_modify_earlier_experts():
    learner, probe, alive = make_learner(related=-99, prior=False), make_task("like_a").val.x, []
    for name in ("a", "b"):
        task = make_task(name)
        alive += [weakref.ref(part.x.untyped_storage()) for part in (task.train, task.val)]
        learner.learn(task)
        if name == "a":
            gate, expert = learner.gate.scores(probe), copy.deepcopy(learner.experts["a"])
    gc.collect()
    assert [ref() is not None for ref in alive] == [False, False, True, True]
    del task
    assert not any(ref() is not None for ref in alive)
    assert learner.gate.scores(probe)[:, :1].equal(gate)
    assert learner.experts["a"](probe, "a").equal(expert(probe, "a"))
    assert learner.gate.mean.equal(make_task("a").train.x.mean(0))


def test_routing_is_per_sample_and_never_to_the_prior(sequence):
    learner, _ = sequence
    assert learner.tasks == ("a", "b", "like_a")
    x = torch.stack([make_task(name).val.x for name in ("a", "b", "prior")], dim=1).flatten(0, 1)
    routes = learner.route(x)
    assert (routes[0::3] != 1).all() and (routes[1::3] == 1).all() and routes.max() < 3
    for size in (1, 7):
        assert torch.cat([learner.route(rows) for rows in x.split(size)]).equal(routes)


def test_confidence_depends_on_the_scale_of_the_error(sequence):
    learner, x = sequence[0], make_task("b").val.x
    norm = learner.gate.errors(x)[:, 1:]
    for scale, error in {"norm": norm, "sum": norm**2, "mean": norm**2 / FEATURES}.items():
        assert learner.compute_confidence(x, scale).allclose((-error / 2).softmax(1), atol=1e-6)


def test_experts_activate_above_the_threshold_and_the_best_always_does():
    confidence = torch.tensor([[0.6, 0.35, 0.05], [0.02, 0.08, 0.9]])
    assert find_active_experts(confidence, 0.1).tolist() == [[True, True, False], [False, False, True]]
    assert find_active_experts(confidence, 0.95).tolist() == [[True, False, False], [False, False, True]]

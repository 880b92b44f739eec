from dataclasses import replace

import pytest
import torch
from pytorch_lightning.accelerators import MPSAccelerator

from gatelab.lightning_modules.class_predictor import batch_sources
from gatelab.lightning_modules.class_predictor.augmentation import Augmentation
from gatelab.lightning_modules.class_predictor.batch_sources import InMemorySource, SplitSources
from gatelab.lightning_modules.class_predictor.callbacks import TrackRouting, UpdateSpecialties
from gatelab.lightning_modules.class_predictor.module import ClassPredictorModule, EpochStepModule
from gatelab.lightning_modules.class_predictor.schedule import Schedule
from gatelab.lightning_modules.class_predictor.stages import StageTrainer
from gatelab.models.architectures import LAYOUTS, NamedArchitecture
from gatelab.models.gating import find_gating
from gatelab.models.mixture import TopKMixture
from gatelab.models.predictors import Generalist
from gatelab.utils.seeds import use_seed

SCHEDULE = Schedule(epochs=3, batch_size=8, one_cycle=True)


class Killed(BaseException):
    pass


def create_images(count, seed):
    pixels = torch.randint(256, (count, 8, 8, 3), generator=torch.Generator().manual_seed(seed))
    return InMemorySource(pixels.byte(), torch.arange(count) % 4)


def train_stage(directory, seed=0, schedule=SCHEDULE, killed_after=None, val_seed=1):
    """Return the weights and the epochs that ran. 17 samples at batch 8 would end on a batch of one."""
    sources, epochs = (
        SplitSources(create_images(17, 0), create_images(6, val_seed), create_images(6, val_seed), 4, "data"),
        [],
    )

    def on_epoch(name, total, history):
        epochs.append(len(history.curves["loss"]))
        if epochs[-1] == killed_after:
            raise Killed

    with use_seed(seed):
        model = Generalist(
            NamedArchitecture(LAYOUTS["vgg11"], sources.inputs, width=1 / 32), torch.tensor([0, 0, 1, 1])
        )
    stages = StageTrainer(
        sources, Augmentation(8, pad=1), directory, seed, {"accelerator": "cpu"}, on_epoch=on_epoch
    )
    stages.train("generalist", model, schedule, UpdateSpecialties(every=0.5, samples=12))
    assert len(stages.histories["generalist"].curves["loss"]) == schedule.epochs
    return model.state_dict(), epochs


def are_identical(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(("killed_after", "remaining_epochs"), [(1, [2, 3]), (3, [3])])
def test_an_interrupted_stage_resumes_to_the_same_weights(tmp_path, killed_after, remaining_epochs):
    uninterrupted, _ = train_stage(tmp_path / "unbroken")
    with pytest.raises(Killed):
        train_stage(tmp_path, killed_after=killed_after)
    resumed, epochs = train_stage(tmp_path)
    assert epochs == remaining_epochs
    assert are_identical(resumed, uninterrupted)
    assert not list(tmp_path.rglob("*.ckpt"))


def test_a_finished_stage_is_reused_only_for_the_same_seed_and_schedule(tmp_path):
    state = torch.get_rng_state()
    first, _ = train_stage(tmp_path)
    assert torch.equal(torch.get_rng_state(), state)
    again, epochs = train_stage(tmp_path)
    assert (are_identical(first, again), epochs) == (True, [])
    for change in ({"seed": 1}, {"schedule": replace(SCHEDULE, lr=0.02)}):
        other, epochs = train_stage(tmp_path, **change)
        assert (are_identical(first, other), epochs) == (False, [1, 2, 3])


def test_weights_and_specialties_are_independent_of_validation_and_test_data(tmp_path):
    assert are_identical(train_stage(tmp_path / "a")[0], train_stage(tmp_path / "b", val_seed=2)[0])


def test_validation_shows_the_network_the_centre_of_each_image_on_every_pass():
    sources, seen = (
        SplitSources(create_images(17, 0), create_images(6, 1), create_images(6, 1), 4, "data"),
        [],
    )
    model = Generalist(
        NamedArchitecture(LAYOUTS["vgg11"], sources.inputs, width=1 / 32), torch.tensor([0, 0, 1, 1])
    )
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    module = ClassPredictorModule(model, sources, SCHEDULE, Augmentation(8, crop=6, pad=1, cutout=2)).eval()
    module.log = lambda *_, **__: None
    for _ in range(2):
        ((x, y),) = module.val_dataloader()
        module.validation_step((x, y))
    assert [each.equal(x[:, :, 1:7, 1:7]) for each in seen] == [True, True]


def train_mixture(directory, schedule=SCHEDULE, gating="noisy_top_k", **options):
    """Train a mixture on vectors. Return it, its curves and the validation samples."""
    x, y = torch.randn(60, 5, generator=torch.Generator().manual_seed(0)), torch.arange(60) % 3
    x = x.relu()
    validation = InMemorySource(x[40:], y[40:])
    sources = SplitSources(InMemorySource(x[:40], y[:40]), validation, validation, 3, "vectors")
    with use_seed(0):
        architecture = NamedArchitecture(LAYOUTS["mlp"], sources.inputs, width=1 / 8)
        model = TopKMixture(architecture, 3, 4, 2, find_gating(gating), {})
    stages = StageTrainer(sources, Augmentation(), directory, 0, **options)
    stages.train("mixture", model, schedule, TrackRouting())
    return model.eval(), stages.histories["mixture"].curves, validation.x


@pytest.fixture(params=[False, True], ids=["dense", "sparse"])
def is_sparse(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(batch_sources, "MIN_SPARSE_WIDTH", 0)
        monkeypatch.setattr(batch_sources, "MAX_DENSITY", 1)
    return request.param


@pytest.mark.parametrize("gating", ["noisy_top_k", "hash"])
def test_an_epoch_per_step_trains_the_same_weights_as_a_batch_per_step(
    tmp_path, monkeypatch, is_sparse, gating
):
    model, curves, _ = train_mixture(tmp_path / "epochs", gating=gating, trainer={"accelerator": "cpu"})
    assert model.trunk[1][0].weight.is_contiguous() != is_sparse
    monkeypatch.setattr(EpochStepModule, "training_step", None)
    expected_model, expected_curves, _ = train_mixture(
        tmp_path / "batches", gating=gating, trainer={"accelerator": "cpu", "accumulate_grad_batches": 1}
    )
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict())
    torch.testing.assert_close(curves, expected_curves, rtol=1e-5, atol=1e-6)


def test_an_interrupted_mixture_resumes_to_the_same_weights_and_curves(tmp_path, monkeypatch, is_sparse):
    def interrupt(name, epoch_count, history):
        if len(history.curves["loss"]) == 2:
            raise Killed

    expected_model, expected_curves, _ = train_mixture(tmp_path / "uninterrupted")
    monkeypatch.setattr(EpochStepModule, "checkpoint_interval_seconds", 0)
    with pytest.raises(Killed):
        train_mixture(tmp_path, on_epoch=interrupt)
    model, curves, _ = train_mixture(tmp_path, on_epoch=interrupt)
    assert are_identical(model.state_dict(), expected_model.state_dict())
    assert curves == expected_curves


def test_routing_stability_compares_first_experts_before_and_after_an_epoch(tmp_path):
    schedule = Schedule(epochs=1, batch_size=8, lr=0.1)  # constant, so one epoch is a prefix of two
    before, _, x = train_mixture(tmp_path, schedule)
    after, curves, _ = train_mixture(tmp_path, replace(schedule, epochs=2))
    weights_before, weights_after = (model.assign(x)[1].weights for model in (before, after))
    expected = (weights_before.argmax(1) == weights_after.argmax(1)).float().mean().item()
    assert curves["val_routing_stability"][-1] == pytest.approx(expected)
    assert expected < 1
    loads = [curves[f"load/{index}"][-1] for index in range(4)]
    assert loads == pytest.approx(((weights_after > 0).sum(0) / 40).tolist())


@pytest.mark.parametrize("trainer", [{}, {"accelerator": "auto"}])
def test_mps_is_not_selected_automatically(tmp_path, monkeypatch, trainer):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert StageTrainer(None, Augmentation(), tmp_path, 0, trainer).device.type == "cpu"

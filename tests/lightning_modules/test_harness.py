from dataclasses import replace

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger
from torch import nn

from gatelab import Gate, PerExpertGate, Recipe, Scorer, Shape
from gatelab.gates import find_gate
from gatelab.gates.checks import SHAPE
from gatelab.gates.mlp import MLPGate
from gatelab.lightning_modules.backends.base import DivergenceError
from gatelab.lightning_modules.harness import Harness
from gatelab.lightning_modules.validation import ValidationSample
from gatelab.utils.compute import disable_onednn_matmul, enable_onednn_matmul
from gatelab.utils.seeds import use_seed
from tests.lightning_modules.helpers import BLOBS, TEST, Classifier, fit_gate, on_each_accelerator

# 90, 45 and 7 rows
UNEQUAL = BLOBS[torch.cat([torch.arange(90), torch.arange(90, 180, 2), torch.arange(180, 270, 13)])]
PER_BATCH = {"callbacks": [Callback()]}
on_each_backend = pytest.mark.parametrize("trainer", [{}, PER_BATCH], ids=["epoch", "batch"])


class DropoutScorer(Scorer):
    def __init__(self, shape):
        super().__init__(shape)
        self.net = nn.Sequential(nn.Dropout(0.3), nn.Linear(shape.features, shape.features))

    def forward(self, x):
        return -(self.net(x) - x).square().mean(1)

    def loss(self, batch):
        return -self(batch.x).mean()


class DropoutGate(PerExpertGate):
    scorer = DropoutScorer


@on_each_accelerator
@pytest.mark.parametrize(
    ("gate", "recipe"),
    [
        # Adam would amplify the rounding error in a bias before batch norm, whose true gradient is zero.
        ("autoencoder", {"optimizer": "sgd", "lr": 0.5, "step_epochs": 2}),
        ("expert_gate", {"optimizer": "adam", "weight_decay": 0.01, "schedule": "cosine"}),
        ("expert_gate", {}),
        ("generalist", {}),
    ],
)
def test_captured_steps_equal_the_lightning_backend(workers, accelerator, gate, recipe):
    (actual, actual_harness), (expected, expected_harness) = (
        fit_gate(gate, trainer | {"accelerator": accelerator}, workers=2, data=UNEQUAL, **recipe)
        for trainer in ({}, PER_BATCH)
    )
    assert all(is_replayed for _, is_replayed in workers)
    torch.testing.assert_close(actual.scores(TEST.x), expected.scores(TEST.x), rtol=1e-3, atol=1e-3)
    assert actual_harness.curves.keys() == expected_harness.curves.keys()
    for name in ("train_loss", "val_balanced_accuracy"):
        assert actual_harness.curves[name] == pytest.approx(expected_harness.curves[name], rel=1e-3)


@pytest.mark.parametrize("gate", ["autoencoder", DropoutGate])
def test_results_depend_on_the_seed_and_not_on_the_worker_count(workers, gate):
    state = torch.get_rng_state()
    one, three, reseeded = (
        fit_gate(gate, data=UNEQUAL, **arguments)[0].scores(TEST.x)
        for arguments in ({}, {"workers": 3}, {"seed": 1})
    )
    assert one.equal(three)
    assert not one.equal(reseeded)
    assert torch.get_rng_state().equal(state)


def test_17_samples_at_batch_8_and_an_expert_smaller_than_a_batch_learn():
    data = BLOBS[torch.cat([torch.arange(0, 85, 5), torch.arange(90, 180, 18), torch.arange(180, 270, 5)])]
    gate, _ = fit_gate("autoencoder", data=data, batch_size=8, epochs=45)
    assert (gate.scores(TEST.x).argmax(1) == TEST.expert).all()
    # An untrained scorer would win its samples too, because the others reconstruct them even worse.
    with use_seed(0):
        untrained = find_gate("autoencoder").build(SHAPE, {})
    for initial, trained in zip(untrained.scorers, gate.scorers, strict=True):
        assert not next(initial.parameters()).equal(next(trained.parameters()))


@on_each_backend
def test_a_nan_loss_names_the_module_and_epoch(trainer):
    data = replace(UNEQUAL, x=torch.where(UNEQUAL.expert[:, None] == 1, torch.nan, UNEQUAL.x))
    with pytest.raises(DivergenceError, match="Autoencoder for expert 'expert_1' is nan in epoch 1"):
        fit_gate("autoencoder", trainer, data=data)


@pytest.mark.parametrize("arguments", [{}, {"gradient_clip_val": 1.0}], ids=["epoch", "batch"])
def test_loggers_and_max_epochs_are_honoured(tmp_path, arguments):
    fit_gate("mlp", {"logger": CSVLogger(tmp_path, version=0), "max_epochs": 4} | arguments)
    header, *rows = (tmp_path / "lightning_logs/version_0/metrics.csv").read_text().splitlines()
    for name in ("train_loss", "val_balanced_accuracy"):
        assert sum(bool(row.split(",")[header.split(",").index(name)]) for row in rows) == 4


def test_on_epoch_receives_each_curve_value_across_train_calls():
    calls = []
    harness = Harness(Recipe(epochs=2), on_epoch=lambda epoch, metrics: calls.append((epoch, dict(metrics))))
    harness.fit(find_gate("generalist").build(SHAPE, {"early_updates": 3}), BLOBS)
    assert [epoch for epoch, _ in calls] == [0, 1, 2, 3, 4]
    assert [metrics["train_loss"] for _, metrics in calls] == harness.curves["train_loss"]


class PenalizedGate(MLPGate):
    def __init__(self, shape, result: str = "tensor"):
        super().__init__(shape, hidden=(8,))
        self.result = result

    def loss(self, batch):
        terms = {"error": super().loss(batch), "penalty": self.net[0].weight.square().mean()}
        self.log("batch_size", len(batch))
        total = terms["error"] + terms["penalty"]
        return {"tensor": total, "terms": terms, "total": terms | {"loss": total}}[self.result]


@on_each_backend
@pytest.mark.parametrize("result", ["terms", "total"])
def test_named_loss_terms_and_logged_values_become_curves(workers, trainer, result):
    curves = fit_gate(PenalizedGate, trainer, settings={"result": result})[1].curves
    assert curves["train_loss"] == pytest.approx(fit_gate(PenalizedGate, trainer)[1].curves["train_loss"])
    sums = [
        error + penalty for error, penalty in zip(curves["train_error"], curves["train_penalty"], strict=True)
    ]
    assert curves["train_loss"] == pytest.approx(sums, rel=1e-5)
    assert curves["batch_size"] == [16] * 3


def test_a_loss_that_is_not_a_scalar_is_named():
    with pytest.raises(TypeError, match=r"Classifier.loss gave 'train_loss' the shape \[128\]"):
        Harness()(Classifier(get_scale=lambda _, batch: batch.x[:, 0]), BLOBS)


class FrozenLayersGate(MLPGate):
    def __init__(self, shape):
        super().__init__(shape, hidden=(8, 8, 8))
        self.norms = [layer for layer in self.net if isinstance(layer, nn.BatchNorm1d)]
        self.norms[0].eval()

    def fit(self, data, train):
        train(self, data)
        self.means = [norm.running_mean.clone() for norm in self.norms]
        self.norms[1].requires_grad_(False)
        train(self, data)


@on_each_backend
def test_frozen_batch_norm_keeps_its_statistics_across_epochs_and_stages(workers, trainer):
    gate, _ = fit_gate(FrozenLayersGate, trainer)
    frozen_from_start, frozen_later, trained = (norm.running_mean for norm in gate.norms)
    assert not frozen_from_start.any()
    assert frozen_later.any() and frozen_later.equal(gate.means[1])
    assert not trained.equal(gate.means[2])


def test_the_validation_sample_weights_experts_equally():
    class ConstantGate(Gate):
        def forward(self, x):
            return torch.eye(3)[0].expand(len(x), 3)

    sample = ValidationSample(UNEQUAL, training_row_count=1)
    assert sample.data.expert.bincount().tolist() == [128 - 45 - 7, 45, 7]
    assert sample.compute_accuracy(ConstantGate(SHAPE)) == pytest.approx(1 / 3)


def test_a_gate_that_scores_only_after_fit_trains_without_a_validation_curve():
    class LateGate(MLPGate):
        def fit(self, data, train):
            train(self, data)
            self.offset = 1.0

        def forward(self, x):
            return self.net(x) + (0 if self.training else self.offset)

    assert list(fit_gate(LateGate)[1].curves) == ["train_loss"]


def test_onednn_matmul_keeps_float32_accuracy_and_is_scoped():
    a, b, initial = torch.randn(200, 300), torch.randn(300, 100), torch.backends.mkldnn.matmul.fp32_precision
    with enable_onednn_matmul():
        torch.testing.assert_close(a @ b, (a.double() @ b.double()).float(), atol=2e-4, rtol=0)
        with disable_onednn_matmul():
            assert torch.backends.mkldnn.matmul.fp32_precision == initial
    assert torch.backends.mkldnn.matmul.fp32_precision == initial


def test_a_gate_without_parameters_raises_an_error_that_suggests_fit():
    with pytest.raises(TypeError, match="fit"):
        Harness(Recipe(epochs=1)).fit(Gate(Shape(16, 3)), UNEQUAL)

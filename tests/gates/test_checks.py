import random
from pathlib import Path

import pytest
import torch

import gatelab
from gatelab import Gate
from gatelab.gates import BUILT_IN_GATES
from tests.helpers import run_cli

EXAMPLES = Path(__file__).parents[2] / "examples" / "my_gate.py"


@pytest.mark.parametrize(
    "gate", [*BUILT_IN_GATES, *(f"{EXAMPLES}:{c}" for c in ("MyGate", "NearestMean", "DenoisingGate"))]
)
def test_built_in_and_example_gates_pass_all_checks(gate):
    checks = gatelab.check(gate)
    assert [check.problem for check in checks] == [None] * 8


@pytest.mark.parametrize(
    ("gate", "settings"),
    [
        ("autoencoder", {"metric": "cosine"}),
        ("autoencoder", {"metric": "learned"}),
        ("mlp", {"target": "class", "dropout": 0.2}),
        ("knn", {"k": 5, "metric": "cosine"}),
        ("centroid", {"metric": "cosine"}),
        ("density", {"labels": False}),
        ("density", {"rank": 100, "tails": 3, "floor": 0.1}),
        ("ridge", {"width": 100, "target": "expert"}),
    ],
)
def test_non_default_settings_pass_all_checks(gate, settings):
    assert all(check.passed for check in gatelab.check(gate, **settings))


class ValidGate(Gate):
    def __init__(self, shape):
        super().__init__(shape)
        self.register_buffer("means", torch.zeros(shape.experts, shape.features))

    def fit(self, data, train):
        self.means = torch.stack([samples.x.mean(0) for samples in data.by_expert(self.shape.experts)])

    def forward(self, x):
        return -(x[:, None] - self.means).norm(dim=2)


class NoSuper(ValidGate):
    def __init__(self, shape):
        pass


class Transposed(ValidGate):
    def forward(self, x):
        return super().forward(x).T


class TooWide(Gate):
    def __init__(self, shape):
        super().__init__(shape)
        self.layer = torch.nn.Linear(shape.features, shape.experts + 1)

    def forward(self, x):
        return self.layer(x)


class DividesByZero(ValidGate):
    def forward(self, x):
        return super().forward(x / x.amax(1, keepdim=True) * 0.8)


class Flipped(ValidGate):
    def forward(self, x):
        return -super().forward(x)


class ConstantScores(ValidGate):
    def forward(self, x):
        return x.new_zeros(len(x), 3)


class BatchDependent(ValidGate):
    def forward(self, x):
        scores = super().forward(x)
        return scores - scores.mean(0)


class Unseeded(ValidGate):
    def fit(self, data, train):
        super().fit(data, train)
        self.means += (
            random.SystemRandom().uniform(0, 0.05) * torch.randn(3, 1) + random.SystemRandom().random() / 20
        )


class WritesToInput(ValidGate):
    def forward(self, x):
        return super().forward(x.mul_(2) / 2)


class WritesToData(ValidGate):
    def fit(self, data, train):
        super().fit(data, train)
        data.x.zero_()


class UnregisteredState(ValidGate):
    def __init__(self, shape):
        Gate.__init__(self, shape)
        self.means = torch.zeros(shape.experts, shape.features)


@pytest.mark.parametrize(
    ("gate", "check", "advice"),
    [
        (NoSuper, "fits", "super().__init__"),
        (TooWide, "fits", "Give the last layer shape.experts outputs"),
        (Transposed, "shape", "[batch_size=90, expert_count=3]"),
        (DividesByZero, "finite", "floor"),
        (Flipped, "direction", "Negate"),
        (ConstantScores, "direction", "33%"),
        (BatchDependent, "batch_independence", "never over the batch"),
        (Unseeded, "seeding", "from torch"),
        (WritesToInput, "untouched_inputs", "x = x - "),
        (WritesToData, "untouched_inputs", "copy"),
        (UnregisteredState, "reload", "register_buffer"),
    ],
)
def test_each_fault_fails_exactly_one_check(gate, check, advice):
    (failure,) = [result for result in gatelab.check(gate) if not result.passed]
    assert failure.name == check
    assert advice in failure.problem


def test_check_gate_raises_assertion_error():
    assert gatelab.check_gate(ValidGate) is None
    with pytest.raises(AssertionError, match=r"direction: .*Negate"):
        gatelab.check_gate(Flipped)


def test_check_command_exit_status(capsys):
    assert run_cli("check", "centroid") == 0
    assert run_cli("check", f"{__file__}:Flipped") == 1
    assert "FAILED direction" in capsys.readouterr().out
    assert run_cli("check", "centriod") == 2

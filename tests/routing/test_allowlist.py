import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

import gatelab
from gatelab import InputError, Router
from gatelab.routing.store import RouterStore
from tests.helpers import run_cli
from tests.routing.helpers import FIVE, SUITE, X, compare, export_router

UNSCALED = {"encoder": "vector", "encoder.scale": "none"}
GATE = """
import torch
from gatelab import PerExpertGate, Scorer

class Mean(Scorer):
    def __init__(self, shape):
        super().__init__(shape)
        self.register_buffer("mean", torch.zeros(shape.features))

    def fit(self, data, train):
        self.mean = data.x.mean(0)

    def forward(self, x):
        return -(x - self.mean).abs().sum(1)

class Mine(PerExpertGate):
    scorer, recipe = Mean, None
"""


def write_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("key", ["gate", "model", "trainer"])
@pytest.mark.parametrize("home", ["{router_directory}/trap.py", "trap"])
def test_a_name_in_the_json_imports_nothing(router_directory, monkeypatch, key, home):
    write_file(router_directory / "trap.py", f"open({str(router_directory / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(router_directory)
    named, manifest = (
        f"{home.format(router_directory=router_directory)}:Trap",
        RouterStore(router_directory).load_manifest(),
    )
    changes = {
        "gate": {"reference": named},
        "model": {"experts": [replace(manifest.experts[0], model=named), *manifest.experts[1:]]},
        "trainer": {"trainer": {"callbacks": [{"class_path": named}], "precision": {"class_path": named}}},
    }
    RouterStore(router_directory).commit(replace(manifest, **changes[key]))
    if key == "trainer":
        gatelab.add(router_directory, "new", FIVE["expert_3"])
    else:
        with pytest.raises(InputError, match=f"--allow {named}"):
            Router.load(router_directory, allow=["math:sqrt"])
    assert not (router_directory / "ran").exists() and "trap" not in sys.modules


def test_user_gate_may_be_moved_but_not_edited(tmp_path):
    file = write_file(tmp_path / "old" / "mine.py", GATE)
    study = compare(tmp_path / "study", gate=f"{file}:Mine")
    router_directory = gatelab.export(study, tmp_path / "router")
    before = Router.load(router_directory, allow=True).scores(X)
    moved = shutil.move(file, tmp_path / "renamed.py")
    with pytest.raises(InputError, match="--allow"):
        gatelab.add(router_directory, "new", FIVE["expert_3"])
    gatelab.add(router_directory, "new", FIVE["expert_3"], allow=f"{moved}:Mine")
    assert Router.load(router_directory, allow=f"{moved}:Mine").scores(X)[:, :3].equal(before)

    write_file(file, GATE.replace("abs()", "square()"))
    with pytest.raises(InputError, match="returns different scores"):
        Router.load(router_directory, allow=True)
    with pytest.raises(InputError, match="has changed since it was evaluated"):
        gatelab.export(study, tmp_path / "again")


def test_models_with_the_same_name_are_distinguished_by_path(tmp_path, capsys):
    files = [
        write_file(tmp_path / f"e{e}" / "model.py", f"def f(x): return [{e}] * len(x)") for e in range(3)
    ]
    models = {name: f"{file}:f" for name, file in zip(SUITE, files, strict=True)}
    router_directory = export_router(tmp_path, experts=models, end_to_end=True)
    result = Router.load(router_directory, allow=[*models.values()][::-1]).predict(X)
    assert result.answer == [f"{name}/{name[-1]}" for name in result.expert]
    with pytest.raises(InputError, match=r"needs code.*e1/model.py:f"):
        Router.load(router_directory, allow=[models["expert_0"], models["expert_2"]])
    with pytest.raises(InputError, match=r"matches .* and"):
        Router.load(router_directory, allow="elsewhere/model.py:f")

    np.save(tmp_path / "x.npy", X)
    arguments = ("route", router_directory, tmp_path / "x.npy", "--out", tmp_path / "routes.csv")
    assert run_cli(*arguments) == 2
    assert "--no-answers" in capsys.readouterr().err
    assert run_cli(*arguments, "--no-answers") == run_cli(*arguments, "--allow-all") == 0
    assert run_cli(*arguments, *(f"--allow={name}={model}" for name, model in models.items())) == 0

    with pytest.raises(InputError, match="--model"):
        gatelab.add(router_directory, "new", FIVE["expert_3"])
    with pytest.raises(InputError, match="never answers"):
        gatelab.add(router_directory, "new", FIVE["expert_3"], model=lambda x: ["cat"] * len(x))
    gatelab.add(router_directory, "new", FIVE["expert_3"], model=models["expert_2"])
    assert "new/2" in Router.load(router_directory, allow=True).predict(X).answer


def test_unlabeled_expert_model_returns_any_value_and_runs_once_per_batch(tmp_path):
    calls = []

    def make_model(name):
        def answer(x):
            calls.append(name)
            return [{"by": name, "first": float(row[0])} for row in x]

        return answer

    models = {name: make_model(name) for name in SUITE}
    router_directory = export_router(
        tmp_path, suite={name: x for name, (x, _) in SUITE.items()}, experts=models
    )
    with pytest.raises(InputError, match=r"expert_0=FILE\.py:NAME"):
        Router.load(router_directory, allow=True)
    router = Router.load(router_directory, allow=models)
    x = X[np.array(router.route(X).expert) != "expert_0"]
    result = router.predict(x, top_k=3)
    assert result.answer == [
        {"by": e, "first": first} for e, first in zip(result.expert, x[:, 0], strict=True)
    ]
    assert sorted(calls) == ["expert_1", "expert_2"]

    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        partly = Router.load(router_directory, allow=models | {"expert_1": lambda x: 1 / 0}).predict(x)
    assert [answer is None for answer in partly.answer] == [e == "expert_1" for e in result.expert]


@pytest.mark.parametrize("labeled", [True, False])
def test_model_failure_on_one_sample_does_not_affect_other_answers(tmp_path, labeled):
    def predict(x):
        if (x[:, 0] == 0).any():
            raise ValueError("zero")
        return [1] * len(x)

    models = dict.fromkeys(SUITE, predict)
    suite = {name: (x, y) if labeled else x for name, (x, y) in SUITE.items()}
    router = Router.load(export_router(tmp_path, suite=suite, experts=models, end_to_end=True), allow=models)
    x = X[::10].copy()
    x[[3, 50], 0] = 0
    with pytest.warns(UserWarning, match="ValueError: zero"):
        answers = router.predict(x).answer
    assert [row for row, answer in enumerate(answers) if answer is None] == [3, 50]


def test_gate_that_returns_nan_is_named_in_the_error(tmp_path, capsys):
    source = GATE.replace(".abs().sum(1)", ".abs().sum(1) + 0 * (99 - x[:, 0]).sqrt()")
    router = export_router(
        tmp_path, gate=f"{write_file(tmp_path / 'code' / 'mine.py', source)}:Mine", **UNSCALED
    )
    np.save(tmp_path / "x.npy", np.stack([X[0], X[0] + 1000]))
    assert run_cli("route", router, tmp_path / "x.npy", "--allow-all") == 2
    assert "Mine returned a NaN or infinite score for the sample at index 1" in capsys.readouterr().err


ENCODER = """
import torch
from gatelab.encoders import Encoder

class Doubling(Encoder):
    input_kinds, sample = ("vector",), (8,)

    def encode(self, batch):
        return 2 * torch.from_numpy(batch.array)
"""


def test_user_encoder_must_be_allowed_and_may_be_moved(tmp_path):
    file = write_file(tmp_path / "old" / "doubling.py", ENCODER)
    directory = export_router(tmp_path, encoder=f"{file}:Doubling", balance=False)
    with pytest.raises(InputError, match=r"its encoder.*--allow .*doubling\.py:Doubling"):
        Router.load(directory)
    allow = f"{shutil.move(file, tmp_path / 'doubling.py')}:Doubling"
    gatelab.add(directory, "new", FIVE["expert_3"], calibrate=SUITE, allow=allow)
    gatelab.calibrate(directory, SUITE, {"new": FIVE["expert_3"]}, allow=allow)
    assert np.allclose(Router.load(directory, allow=allow).encode(X), 2 * X)

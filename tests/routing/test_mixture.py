import numpy as np
import pandas as pd
import pytest
import torch

import gatelab
from gatelab import InputError, Router
from gatelab.datamodules import load_suite
from gatelab.studies.grid import read_request
from gatelab.studies.overrides import merge_overrides
from gatelab.studies.runner import Runner
from tests.helpers import run_cli
from tests.routing.helpers import SUITE, X, load_split
from tests.routing.test_server import start_server

SMALL = {"partition.experts": 4, "generalist.epochs": 1, "train.epochs": 2, "train.batch_size": 32, "jobs": 1}
USER_CODE = """
import torch
from torch import nn
import gatelab

class Scaled(gatelab.Gating):
    def __init__(self, feature_count: int, expert_count: int, top_k: int, scale: float = 1.0) -> None:
        super().__init__(feature_count, expert_count, top_k)
        self.linear, self.scale = nn.Linear(feature_count, expert_count), scale

    def forward(self, x):
        values, indices = (self.scale * self.linear(x)).softmax(1).topk(self.top_k)
        return gatelab.Assignment(x.new_zeros(len(x), self.expert_count).scatter(1, indices, values))

def make():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 9))
"""


def train_mixture(directory, *words, suite=SUITE):
    """Run the trials without their reports."""
    request = read_request(
        merge_overrides([SMALL, {"suite": suite, "out": str(directory), "quiet": True}, *words])
    )
    with Runner(request) as runner:
        for record in runner.run(runner.plan(request.trials)):
            assert record.status == "ok", record.traceback
    return runner.study


def assert_reproduces_trial(router, study, samples):
    expected, result = study.load_predictions(router.manifest.trial), router.predict(samples)
    assert result.index[:, 0].tolist() == expected["test_first_expert"].tolist()
    assert result.answer == [router.manifest.class_names[index] for index in expected["test_answer"]]


def create_image_suite():
    generator, y = np.random.default_rng(0), np.arange(40) % 2
    return {name: (generator.integers(256, size=(40, 10, 10, 3), dtype=np.uint8), y) for name in "ab"}


@pytest.fixture(scope="module")
def mixture_study(tmp_path_factory):
    return train_mixture(tmp_path_factory.mktemp("mixtures"), "gating=sigmoid_bias,relu", "width=0.125")


@pytest.fixture(scope="module")
def mixture_router(mixture_study, tmp_path_factory):
    return gatelab.export(mixture_study, tmp_path_factory.mktemp("router"), gate="sigmoid_bias", quiet=True)


@pytest.mark.parametrize("gate", [None, "top_k_mixture", "relu", "hash"])
def test_the_router_gives_the_routes_and_answers_of_its_trial(mixture_study, suite, tmp_path, gate):
    router = Router.load(gatelab.export(mixture_study, tmp_path, gate=gate, quiet=True))
    assert gate in (None, "top_k_mixture", router.manifest.gate)
    assert_reproduces_trial(router, mixture_study, load_split(suite, "test"))


def test_only_the_selected_experts_run_and_routing_alone_runs_none(mixture_router):
    router, calls = Router.load(mixture_router), []
    for index, expert in enumerate(router.gate._sparse.experts.branches):
        expert.register_forward_hook(lambda _, __, output, index=index: calls.extend([index] * len(output)))
    router.gate.mixture.experts.layers = None  # the fused experts must not run either
    router.route(X)
    assert not calls
    result = router.predict(X)
    assert sorted(calls) == sorted(result.index.flatten().tolist())
    torch.testing.assert_close(result.confidence.sum(1), torch.ones(len(X)))


def test_route_and_serve_return_the_routers_answers(mixture_router, tmp_path):
    expected = Router.load(mixture_router).predict(X[:9])
    np.save(tmp_path / "x.npy", X[:9])
    assert run_cli("route", mixture_router, tmp_path / "x.npy", "--out", tmp_path / "routes.csv") == 0
    routes = pd.read_csv(tmp_path / "routes.csv")
    assert (routes.expert.tolist(), routes.answer.tolist()) == (expected.expert, expected.answer)
    with start_server(mixture_router) as client:
        results = client.post("/predict", json={"samples": X[:9].tolist()}).json()["routes"]
    assert [result["answer"] for result in results] == expected.answer


@pytest.mark.parametrize("kind", ["text", "table"])
def test_texts_and_tables_are_routed_as_in_the_trial(tmp_path, kind):
    generator, words = np.random.default_rng(0), ["red", "green", "blue", "round", "flat", "tall", "thin"]
    y = np.arange(60) % 2
    texts = [[" ".join(generator.choice(words, 8)) for _ in y] for _ in "ab"]
    tables = [
        pd.DataFrame({"size": generator.normal(y), "colour": generator.choice(words, 60)}) for _ in "ab"
    ]
    data = {
        name: (samples, y) for name, samples in zip("ab", texts if kind == "text" else tables, strict=True)
    }
    study = train_mixture(tmp_path / "study", "predictor=top_k_mixture", "width=0.125", suite=data)
    router = Router.load(gatelab.export(study, tmp_path / "router", quiet=True))
    parts = [part.raw for part in load_suite(data).get_split("test")]
    assert_reproduces_trial(router, study, type(parts[0]).concatenate(parts))


def test_a_users_gating_and_network_on_cropped_images_need_allow_and_unchanged_code(tmp_path):
    (path := tmp_path / "user.py").write_text(USER_CODE)
    words = (
        f"gating={path}:Scaled",
        "gating.scale=3",
        f"architecture={path}:make",
        "cut=1",
        "controls=false",
    )
    images = create_image_suite()
    study = train_mixture(tmp_path / "study", *words, "images.size=8", "images.crop=6", suite=images)
    directory = gatelab.export(study, tmp_path / "router", quiet=True)
    with pytest.raises(InputError, match=r"--allow .*user.py:make"):
        Router.load(directory, allow=f"{path}:Scaled")
    router = Router.load(directory, allow=[f"{path}:Scaled", f"{path}:make"])
    test_images = np.concatenate(
        [part.raw.resize((10, 10), colour=True) for part in load_suite(images).get_split("test")]
    )
    assert_reproduces_trial(router, study, test_images)

    path.write_text(USER_CODE.replace("self.scale *", "-self.scale *"))
    with pytest.raises(InputError, match="has changed"):
        Router.load(directory, allow=True)
    with pytest.raises(InputError, match="has changed"):
        gatelab.export(study, tmp_path / "second")


def test_a_mixture_refuses_changes_to_its_experts(mixture_router):
    with pytest.raises(InputError, match="jointly"):
        gatelab.remove(mixture_router, "expert_0")
    with pytest.raises(InputError, match="nothing to calibrate"):
        gatelab.calibrate(mixture_router, SUITE)

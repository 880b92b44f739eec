import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import gatelab
from gatelab import InputError, Router
from gatelab.gates import BUILT_IN_GATES
from gatelab.routing.store import RouterStore
from tests.routing.helpers import FIVE, SUITE, X, export_router, load_split, read_files


def test_a_fresh_process_routes_without_the_training_libraries(shared_router):
    script = f"""
import sys, gatelab
print(gatelab.Router.load({str(shared_router)!r}).predict({X[::100].tolist()}).answer)
assert not {{"pytorch_lightning", "lightning_fabric", "wandb", "torchmetrics"}} & sys.modules.keys()
"""
    printed = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True)
    assert printed.stdout.strip() == str(Router.load(shared_router).predict(X[::100]).answer)


def test_top_k_is_the_sorted_scores(shared_router):
    router = Router.load(shared_router)
    scores, result = router.scores(X).numpy(), router.route(X, top_k=9)
    assert np.array_equal(result.index, np.argsort(-scores, axis=1, kind="stable"))
    assert np.array_equal(result.score, -np.sort(-scores, axis=1))
    assert np.allclose(result.confidence.sum(1), 1)
    assert torch.equal(router.route_encoded(router.encode(X).numpy(), 9).score, result.score)
    assert pd.DataFrame(result.columns())["expert_3"].tolist() == [router.names[e] for e in scores.argmin(1)]


def test_out_of_distribution_samples_are_rejected(shared_router):
    assert Router.load(shared_router).route(X + 40).rejected.all()


@pytest.mark.parametrize("gate", BUILT_IN_GATES)
@pytest.mark.parametrize("recalibrated", [False, True])
def test_samples_in_other_units_are_rejected_and_known_ones_are_not(
    study, suite, tmp_path, gate, recalibrated
):
    router_directory = gatelab.export(study, tmp_path / "router", gate=gate, quiet=True)
    if recalibrated:
        gatelab.calibrate(router_directory, SUITE, quiet=True)
    router, known = Router.load(router_directory), load_split(suite, "test")
    assert router.route(255 * known).rejected.float().mean() > 0.95
    assert router.route(known).rejected.float().mean() < 0.15


def test_only_chosen_classifiers_run_and_each_once(shared_router):
    router, calls = Router.load(shared_router), []
    for name, classifier in router.models.pool.classifiers.items():
        classifier.register_forward_hook(lambda _, x, y, name=name: calls.append((name, len(y))))
    chosen = np.array(router.route(X).expert)
    assert not calls
    router.predict(X[chosen != "expert_1"], top_k=1)
    assert calls == [(name, (chosen == name).sum()) for name in ("expert_0", "expert_2")]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda router: router.route(X[:, :7]), "vectors of 7"),
        (lambda router: router.route(X[0]), "vectors of 1"),
        (lambda router: router.route(["a text"]), "texts"),
        (lambda router: router.route(X, top_k=0), "top_k"),
        (lambda router: router.route(X * np.nan), "NaN"),
        (lambda router: router.route_encoded(torch.full((2, 8), 1e30)), "too large"),
        (lambda router: router.route_encoded(torch.zeros(2, 7)), r"\[samples, 8\]"),
        (lambda router: router.route_encoded(torch.full((2, 8), torch.nan)), "NaN"),
    ],
)
def test_invalid_samples_raise_input_error(shared_router, call, message):
    with pytest.raises(InputError, match=message):
        call(Router.load(shared_router))


@pytest.mark.parametrize("fault", ["cut", "flipped", "missing"])
def test_damage_to_any_file_is_refused(router_directory, fault):
    for name, original in read_files(router_directory).items():
        file, middle = router_directory / name, len(original) // 2
        file.write_bytes(
            original[:middle] + (bytes([original[middle] ^ 1]) + original[middle + 1 :]) * (fault != "cut")
        )
        if fault == "missing":
            file.unlink()
        with pytest.raises(InputError, match=r"is damaged|not a router"):
            Router.load(router_directory)
        file.write_bytes(original)


def test_a_newer_format_is_refused(router_directory):
    (router_directory / "router.json").write_text(json.dumps({"format": 99, "anything": "else"}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        Router.load(router_directory)


def test_part_name_cannot_leave_the_directory(router_directory):
    store = RouterStore(router_directory)
    (router_directory / "router.json").write_text(
        replace(store.load_manifest(), weights="../router.json").to_json()
    )
    with pytest.raises(InputError, match="invalid part name"):
        Router.load(router_directory)


def test_load_during_an_update_returns_the_new_router(router_directory, monkeypatch):
    read = RouterStore.load_tensors

    def remove_then_load(store, part):
        monkeypatch.setattr(RouterStore, "load_tensors", read)
        gatelab.remove(router_directory, "expert_1")
        return read(store, part)

    monkeypatch.setattr(RouterStore, "load_tensors", remove_then_load)
    assert Router.load(router_directory).names == tuple(FIVE)[:3:2]


def test_empty_or_unknown_text_is_rejected_even_without_a_threshold(tmp_path):
    texts = {topic: [f"{topic} {word}" for word in range(40)] for topic in ("weather", "banking")}
    router = Router.load(export_router(tmp_path, suite=texts, false_rejection=0.0))
    assert router.route(["weather", "", "ωωωω"]).rejected.tolist() == [False, True, True]

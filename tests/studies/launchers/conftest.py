import pytest

import gatelab
from gatelab.reports.wandb.tracking import Tracker
from tests.helpers import make_blob_suite
from tests.studies.workbench import TIMING_METRICS

METHOD_KEYS = {
    "predictor": "predictor=tree,base partition.experts=2 generalist.epochs=1 train.epochs=1",
    "growth": "method=growth gate=centroid",
    "lifelong": "method=lifelong encoder=vector encoder.scale=none train.epochs=1 transfer.epochs=1",
}


@pytest.fixture
def assert_methods_equal_local(tmp_path):
    """Return a function that checks that each method gives the same results with a launcher as without."""

    def run_method(method, name, *overrides):
        keys = {"suite": make_blob_suite(samples=60), "seed": [0, 1], "out": tmp_path / method / name}
        results = gatelab.compare(*METHOD_KEYS[method].split(), *overrides, **keys, quiet=True)
        records = results.study.load_all_records()
        assert records and all((record.status, record.method) == ("ok", method) for record in records)
        return {
            record.key: {name: value for name, value in record.metrics.items() if name not in TIMING_METRICS}
            for record in records
        }

    def run_and_check(*overrides):
        for method in METHOD_KEYS:
            assert run_method(method, "remote", *overrides) == run_method(method, "local", "jobs=1")

    return run_and_check


@pytest.fixture
def assert_live_events(bench, monkeypatch):
    """Return a function that runs a command, and checks that its events arrive before its trials end."""

    def run_and_check(*overrides):
        tracker, events = Tracker(), []

        def record_event(event):
            events.append(event)
            if event.epoch is None and event.key == tracker.held_key:
                bench.clear_fault("hold")  # without this event, the trial would never end

        tracker.on_event = record_event
        tracker.plan = lambda records: setattr(tracker, "held_key", records[-1].key)
        monkeypatch.setattr("gatelab.api.execution.create_tracker", lambda *arguments: tracker)
        bench.inject_fault("hold", 7)
        overrides += (
            f"gate=mlp,{bench.gate}",
            "seed=7",
            "train.epochs=3",
            f"out={bench.directory / 'events'}",
        )
        mlp, _ = gatelab.compare(*bench.get_overrides(*overrides)).records
        start, *epochs = (event for event in events if event.key == mlp.key)
        assert start.epoch is None and [event.epoch for event in epochs] == [0, 1, 2]
        assert [event.values["train_loss"] for event in epochs] == mlp.curves["train_loss"]

    return run_and_check

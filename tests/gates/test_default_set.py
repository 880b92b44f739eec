import pytest

import gatelab
from gatelab import Shape
from gatelab.gates import defaults, find_gate, select_default_gates
from gatelab.gates.defaults import DEFAULT_GATES, PAPER_GATES, select_ensemble_members
from gatelab.studies.methods.gate import config
from tests.helpers import make_blob_suite


def test_small_tables_get_every_default_gate():
    selected = select_default_gates(Shape(30, 5), 2000)
    assert (selected.names, selected.skipped) == (DEFAULT_GATES, {})
    assert "boosting" in select_ensemble_members(Shape(30, 5), 2000)


@pytest.mark.parametrize(("feature_count", "expected"), [(30, "pairwise"), (4096, "pca_kernel")])
def test_outcomes_get_only_gates_that_predict_quality(feature_count, expected):
    shape = Shape(feature_count, 5, outcomes=True)
    selected = select_default_gates(shape, 2000)
    assert expected in selected.names and not selected.skipped
    assert all(find_gate(name).build(shape, {}).predicts_quality for name in selected.names)
    assert select_default_gates(shape, 10**9).names


def test_large_data_skips_slow_gates_but_never_those_of_the_papers():
    selected = select_default_gates(Shape(4096, 100), 1_000_000)
    assert {"ridge", "linear", "kernel", "forest", "ensemble"} == selected.skipped.keys()
    assert {*PAPER_GATES, "density"} <= set(selected.names)
    assert "pairwise" in select_default_gates(Shape(8, 100, outcomes=True), 100).skipped


@pytest.mark.parametrize("command", [gatelab.compare, gatelab.sweep])
def test_commands_name_the_skipped_gates_and_run_a_named_one(tmp_path, monkeypatch, capsys, command):
    for module in (config, defaults):
        monkeypatch.setattr(module, "DEFAULT_GATES", ("centroid", "linear"))
    monkeypatch.setattr(defaults, "MAX_FIT_SECONDS", 0)
    keys = {"suite": make_blob_suite(), "seed": 0, "jobs": 1, "end_to_end": False, "out": tmp_path}
    keys |= {"sweep": {"trials": 1}} if command is gatelab.sweep else {}
    assert set(command(**keys).table.gate) == {"centroid"}
    assert capsys.readouterr().err.count("linear is left out as too slow") == 1
    assert "linear" in set(command(gate="linear", **keys).table.gate)


def test_members_are_left_out_before_the_ensemble_is():
    shape = Shape(4096, 10, classes=tuple(tuple(range(15 * e, 15 * e + 15)) for e in range(10)))
    assert "generalist" in select_ensemble_members(shape, 10_000)
    assert "generalist" not in select_ensemble_members(shape, 20_000)
    assert "ensemble" in select_default_gates(shape, 20_000).names

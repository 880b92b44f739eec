"""Property-based tests of splits, partitions, metrics, overrides and serialization."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytorch_lightning.callbacks import GradientAccumulationScheduler
from sklearn.metrics import recall_score, roc_auc_score

import gatelab
from gatelab import InputError, Router, Samples, Shape
from gatelab.analysis.intervals import compute_difference_interval, compute_mean_interval
from gatelab.analysis.sampling import SamplingDesign
from gatelab.gates import BUILT_IN_GATES, find_gate
from gatelab.gates.weights import restore_gate, serialize_state
from gatelab.metrics.diagnostics import compute_unknown_auroc
from gatelab.metrics.routing import compute_accuracies
from gatelab.metrics.spec import EvaluatedSplit
from gatelab.models.specialties import assign_elasso, assign_fully_balanced, assign_random_specialties
from gatelab.samples import Dataset, Vectors
from gatelab.samples.splits import NO_SPLIT, REDUNDANT, TEST, plan_splits
from gatelab.studies.grid import read_request
from gatelab.studies.overrides import merge_overrides
from gatelab.utils.seeds import use_seed
from tests.helpers import make_blob_suite
from tests.routing.helpers import compare

SEEDS = st.integers(0, 2**32 - 1)


def limit_examples(count):
    return settings(max_examples=count, deadline=None, derandomize=True, database=None)


@limit_examples(60)
@given(SEEDS, st.integers(1, 3), st.sampled_from([30, 300, 10**6]), st.booleans(), st.booleans())
def test_no_duplicate_and_no_group_spans_two_splits(seed, experts, distinct, grouped, has_split):
    rng, datasets = np.random.default_rng(seed), {}
    for name, rows in zip("abc", rng.integers(10, 60, experts), strict=False):
        datasets[name] = Dataset(
            Vectors(rng.integers(distinct, size=(rows, 1)).astype("float32")),
            rng.integers(4, size=rows),
            tuple("wxyz"),
            split=TEST * (rng.random(rows) < 0.2) if has_split and name != "b" else None,
            group=rng.integers(100, size=rows) if grouped else None,
            origin="table",
        )
    try:
        assigned = plan_splits(datasets, split_seed=seed).assignments[None]
    except InputError:  # too few independent samples
        assume(False)

    split_by_key = {}
    for name, dataset in datasets.items():
        assert set(assigned[name]) - {NO_SPLIT, REDUNDANT} == {0, 1, 2}
        assert dataset.split is not None or NO_SPLIT not in assigned[name]
        is_kept = assigned[name] != REDUNDANT
        assert dataset.split is None or ((assigned[name] == TEST) == (dataset.split == TEST))[is_kept].all()
        for row in np.flatnonzero(assigned[name] >= 0):
            for key in [("copy", dataset.raw.load()[row, 0])] + (
                [("group", dataset.group[row])] if grouped else []
            ):
                assert split_by_key.setdefault(key, assigned[name][row]) == assigned[name][row]
    reversed_order = plan_splits(dict(reversed(datasets.items())), split_seed=seed).assignments[None]
    assert all(np.array_equal(reversed_order[name], assigned[name]) for name in datasets)


@limit_examples(40)
@given(SEEDS, st.integers(1, 8), st.integers(0, 20), st.floats(0, 50))
def test_a_partition_gives_every_class_one_specialty_and_leaves_none_empty(
    seed, specialties, extra_classes, weight
):
    generator, classes = torch.Generator().manual_seed(seed), specialties + extra_classes
    counts = torch.randint(5, (classes, specialties), generator=generator)
    start, balanced = (
        assign_random_specialties(classes, specialties, generator),
        assign_fully_balanced(counts, generator),
    )
    for specialty in (start, balanced, assign_elasso(counts, start, weight, generator)):
        assert len(specialty) == classes and specialty.unique().tolist() == list(range(specialties))
    assert all(each.bincount().max() - each.bincount().min() <= 1 for each in (start, balanced))


@limit_examples(25)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_accuracies_equal_scikit_learns_though_experts_lack_samples(pairs):
    owner, chosen = torch.tensor(pairs).T
    balanced = recall_score(owner, chosen, labels=owner.unique().tolist(), average="macro")
    accuracy = sum(a == b for a, b in pairs) / len(pairs)
    assert compute_accuracies(chosen, owner, 5) == pytest.approx(
        {"routing_accuracy": accuracy, "balanced_accuracy": balanced}
    )


@limit_examples(25)
@given(*[st.lists(st.floats(-(2.0**100), 2.0**100, width=32, allow_subnormal=False), min_size=1)] * 2)
def test_auroc_equals_scikit_learns_at_any_magnitude(known, unknown):
    expected = roc_auc_score([1] * len(known) + [0] * len(unknown), known + unknown)
    split = EvaluatedSplit({}, {"level": np.array(known), "unknown_level": np.array(unknown)})
    assert compute_unknown_auroc(split).compute_mean() == pytest.approx(expected, abs=1e-6)


@limit_examples(60)
@given(SEEDS, st.integers(1, 4), st.integers(1, 40), st.sampled_from([0, 0.5, 0.95, 1]), st.booleans())
def test_intervals_contain_the_mean_and_are_symmetric_under_negation(
    seed, seeds, samples, accuracy, same_seeds
):
    rng = np.random.default_rng(seed)
    (first, second), strata = rng.random((2, seeds, samples)) < accuracy, rng.integers(3, size=samples)
    design = SamplingDesign(samples, strata)
    right, wrong = compute_mean_interval(first, design), compute_mean_interval(~first, design)
    assert right.mean == pytest.approx(np.mean([first[:, strata == s].mean() for s in set(strata)]))
    assert 0 <= right.low <= right.mean <= right.high <= 1 and right.low < right.high
    assert (right.low, right.high) == pytest.approx((1 - wrong.high, 1 - wrong.low), abs=1e-9)
    forward, backward = (
        compute_difference_interval(*pair, design, same_seeds) for pair in ((first, second), (second, first))
    )
    assert forward.low < forward.high and (forward.low, forward.high) == pytest.approx(
        (-backward.high, -backward.low), abs=1e-9
    )


def draw_unique_lists(values):
    return st.lists(values, min_size=1, max_size=3, unique=True)


@limit_examples(15)
@given(
    draw_unique_lists(st.integers(1, 99)),
    draw_unique_lists(st.integers(0, 2**63 - 1)),
    draw_unique_lists(st.floats(0, 0.99)),
)
def test_a_grid_is_the_product_of_its_values_from_cli_or_python(ks, seeds, rates):
    axes = {"gate.k": ks, "seed": seeds, "false_rejection": rates}
    for overrides in ([f"{key}={','.join(map(repr, values))}" for key, values in axes.items()], [axes]):
        trials = read_request(merge_overrides(["gate=knn", "gate.k=100", *overrides])).trials
        actual = [(t.gate_settings["k"], t.seed, t.evaluation.false_rejection) for t in trials]
        assert sorted(actual) == sorted(product(ks, seeds, rates))


def test_callbacks_that_differ_in_any_plain_argument_make_different_trials():
    def get_fit_config(batches):
        callbacks = [GradientAccumulationScheduler({0: batches})]
        return read_request({"gate.name": "mlp", "trainer.callbacks": callbacks}).trials[0].fit_values

    assert get_fit_config(2) == get_fit_config(2) != get_fit_config(4)


@pytest.mark.parametrize("name", BUILT_IN_GATES)
@limit_examples(3)
@given(SEEDS, st.integers(1, 9), st.integers(2, 4), st.integers(1, 3), st.integers(2, 12))
def test_gate_of_any_shape_is_restored_from_its_weights(name, seed, features, experts, classes, rows):
    shape = Shape(features, experts, classes=torch.arange(experts * classes).view(experts, -1).tolist())
    gate_type, y = find_gate(name), torch.arange(experts * classes).repeat(rows)
    gate_settings = {"width": 20} if name == "ridge" else {}
    with use_seed(seed):
        x = torch.randn(len(y), features) + y[:, None]
        gate = gatelab.fit(gate_type.build(shape, gate_settings), Samples(x, y // classes, y), epochs=1)
    restored = restore_gate(gate_type, shape, gate_settings, serialize_state(gate.state_dict()))
    torch.testing.assert_close(restored.scores(x), gate.scores(x))


@limit_examples(8)
@given(st.lists(st.text(min_size=1, max_size=8), min_size=2, max_size=2, unique=True))
def test_any_expert_name_survives_a_study_and_a_router(tmp_path_factory, names):
    suite, directory = (
        dict(zip(names, make_blob_suite(2, samples=24).values(), strict=True)),
        tmp_path_factory.mktemp("out"),
    )
    study = compare(directory / "study", suite=suite, end_to_end=True)
    router = Router.load(gatelab.export(study, directory / "router", quiet=True))
    assert [router.route(x[:1]).expert[0] for x, _ in suite.values()] == names

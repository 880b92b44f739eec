import numpy as np
import pytest
from scipy import stats

from gatelab.analysis.intervals import (
    compute_difference_interval,
    compute_interval_from_totals,
    compute_mean_interval,
    compute_unpaired_difference,
)
from gatelab.analysis.sampling import SamplingDesign
from tests.analysis import fold_simulation, simulation


@pytest.mark.parametrize("scenario", simulation.SCENARIOS, ids=lambda scenario: scenario.name)
def test_intervals_cover_at_about_their_stated_rate(scenario):
    of_accuracy, of_difference = simulation.simulate_coverage(scenario, study_count=400)
    assert 0.92 <= of_accuracy <= scenario.max_coverage + 0.005
    assert 0.92 <= of_difference <= scenario.max_coverage + 0.005


@pytest.mark.parametrize("correct_count", [0, 150, 380, 399, 400])
def test_deterministic_gate_has_the_wilson_interval(correct_count):
    correct = np.tile(np.arange(400) < correct_count, (3, 1))
    wilson = stats.binomtest(correct_count, 400).proportion_ci(method="wilson")
    for actual in (
        compute_mean_interval(correct),
        compute_interval_from_totals([correct_count / 400] * 3, 400),
    ):
        assert (actual.mean, actual.low, actual.high) == pytest.approx(
            (correct_count / 400, *wilson), abs=1e-4
        )
        assert actual.high - actual.low > 0.009


def test_sample_component_equals_a_stratified_bootstrap():
    rng = np.random.default_rng(0)
    groups = [rng.random(size) < recall for size, recall in ((2000, 0.9), (300, 0.6), (500, 0.5))]
    strata = np.repeat(range(3), [len(group) for group in groups])
    resampled = np.mean([rng.choice(group, (2000, len(group))).mean(1) for group in groups], axis=0)
    actual = compute_mean_interval(np.concatenate(groups)[None], SamplingDesign(len(strata), strata))
    assert actual.mean == pytest.approx(np.mean([group.mean() for group in groups]))
    assert [actual.low, actual.high] == pytest.approx(np.quantile(resampled, [0.025, 0.975]), abs=2e-3)


def test_seed_component_equals_the_student_t_interval():
    accuracies = [0.4, 0.5, 0.55]
    actual = compute_mean_interval(np.array([np.arange(200_000) < 200_000 * each for each in accuracies]))
    assert [actual.low, actual.high] == pytest.approx(
        stats.ttest_1samp(accuracies, 0).confidence_interval(), abs=1e-4
    )


def test_paired_interval_detects_a_small_difference_that_unpaired_intervals_miss():
    better, worse = (np.arange(2000)[None] < correct_count for correct_count in (1415, 1400))
    assert compute_difference_interval(better, worse).low > 0
    assert 0 in compute_unpaired_difference(compute_mean_interval(better), compute_mean_interval(worse))


def test_gates_that_agree_on_every_sample_may_still_differ():
    correct = np.ones((3, 100), bool)
    difference = compute_difference_interval(correct, correct, same_seeds=True)
    assert difference.mean == 0
    assert 0.01 < difference.high == -difference.low < 0.05


def test_interval_has_a_width_with_one_test_sample_per_expert():
    correct = np.arange(1000)[None] < 700
    by_expert, pooled = (
        compute_mean_interval(correct, SamplingDesign(1000, np.arange(1000))),
        compute_mean_interval(correct),
    )
    assert by_expert.high - by_expert.low == pytest.approx(pooled.high - pooled.low, rel=0.1)


def test_equal_groups_give_students_interval_on_the_group_means():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(8), 30)
    values = rng.normal(size=8)[groups] + rng.normal(size=240)
    actual = compute_difference_interval(values[None], np.zeros((1, 240)), SamplingDesign(240, groups=groups))
    expected = stats.ttest_1samp(values.reshape(8, 30).mean(1), 0).confidence_interval()
    assert [actual.low, actual.high] == pytest.approx(expected)


@pytest.mark.parametrize("groups", [np.zeros(200, int), np.arange(200) // 100], ids=["one", "one per expert"])
def test_one_or_two_groups_give_a_wide_interval(groups):
    design = SamplingDesign(200, np.arange(200) // 100, groups)
    actual = compute_mean_interval((np.arange(200) % 100 < np.repeat([90, 70], 100))[None], design)
    assert actual.low < 0.4 and actual.high > 0.95


def test_the_interval_of_a_heavy_tailed_mean_covers():
    assert 0.93 <= simulation.simulate_runtime_coverage(study_count=500) <= 0.98


@pytest.mark.parametrize(
    ("scenario", "gate_count"),
    [(simulation.DETERMINISTIC, 20), (simulation.ERRATIC, 8)],
    ids=["samples", "seeds"],
)
def test_equal_gates_are_rarely_declared_different(scenario, gate_count):
    assert simulation.simulate_false_differences(scenario, gate_count, study_count=120) <= 0.07


def test_a_two_point_gap_is_usually_found():
    assert simulation.simulate_power(simulation.NOISY, gate_count=2, study_count=100) >= 0.75


def test_cross_validation_intervals_cover_although_folds_share_training_data():
    coverage = fold_simulation.simulate_fold_coverage(distance=0, fold_count=5, study_count=200)
    assert coverage.min() >= 0.93
    assert coverage[0] <= 0.985

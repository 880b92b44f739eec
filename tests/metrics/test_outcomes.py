import numpy as np
import pytest
from scipy.optimize import linprog

from gatelab.metrics.frontier import Hull, choose_experts, fit_cost_weight, take_chosen
from gatelab.metrics.registry import METRICS
from gatelab.metrics.spec import EvaluatedSplit

COSTS = np.array([1.0, 3.0, 10.0])


def make_split(rng, sample_count=400, expert_count=3, noise=0.2, sign=1):
    probability = rng.random((sample_count, expert_count)) * np.linspace(0.5, 1, expert_count)
    quality = (rng.random(probability.shape) < probability).astype(float)
    predicted = probability + noise * rng.normal(size=probability.shape)
    truth = {
        "quality": sign * quality,
        "sign": np.full(sample_count, sign),
        "oracle": sign * quality.max(1),
        "single_best": np.full(sample_count, expert_count - 1),
        "cost": np.tile(COSTS[:expert_count], (sample_count, 1)),
        "expected_cost": np.tile(COSTS[:expert_count], (sample_count, 1)),
    }
    return EvaluatedSplit(truth, {"quality": sign * predicted, "choice": predicted.argmax(1)})


def compute_metric(name, split):
    return METRICS[name].evaluate(split).compute_mean()


def find_best_mixture(costs, qualities, budget):
    return -linprog(-qualities, [costs], [budget], [np.ones(len(costs))], [1]).fun


@pytest.mark.parametrize("sign", [1, -1])
def test_gap_closed_is_a_ratio_of_means_in_either_direction(sign):
    split = make_split(np.random.default_rng(0), sign=sign)
    quality = split.truth["quality"]
    routed = np.mean([row[choice] for row, choice in zip(quality, split.predictions["choice"], strict=True)])
    single_best, oracle = quality[:, 2].mean(), split.truth["oracle"].mean()
    assert compute_metric("quality", split) == pytest.approx(routed)
    assert compute_metric("gap_closed", split) == pytest.approx(
        (routed - single_best) / (oracle - single_best)
    )


def test_apgr_equals_the_trapezoid_rule_over_deciles():
    split = make_split(np.random.default_rng(0), expert_count=2)
    weak, strong = split.truth["quality"].T
    order = np.argsort(-np.diff(split.predictions["quality"])[:, 0])
    accuracies = [
        (strong[order[:count]].sum() + weak[order[count:]].sum()) / 400 for count in range(0, 401, 40)
    ]
    recovered = (np.array(accuracies) - weak.mean()) / (strong.mean() - weak.mean())
    assert compute_metric("apgr", split) == pytest.approx(np.trapezoid(recovered, dx=0.1))


def test_apgr_of_constant_scores_is_one_half():
    split = make_split(np.random.default_rng(0), expert_count=2)
    assert compute_metric(
        "apgr", EvaluatedSplit(split.truth, {"quality": np.ones((400, 2))})
    ) == pytest.approx(0.5)


@pytest.mark.parametrize("sign", [1, -1])
def test_aiq_equals_the_mean_of_the_best_mixture_over_budgets(sign):
    split = make_split(np.random.default_rng(0), sign=sign)
    utility, predicted = sign * split.truth["quality"], sign * split.predictions["quality"]
    choices = [(predicted - weight * COSTS).argmax(1) for weight in [0, *np.geomspace(1e-4, 10, 200)]]
    costs = np.array([COSTS[choice].mean() for choice in choices])
    qualities = np.array([utility[np.arange(400), choice].mean() for choice in choices])
    frontier = [find_best_mixture(costs, qualities, budget) for budget in np.linspace(1, 10, 46)]
    assert sign * compute_metric("aiq", split) == pytest.approx(np.trapezoid(frontier, dx=1 / 45), abs=0.004)


def test_a_hull_gives_the_best_mixture_at_any_budget():
    costs, qualities = np.random.default_rng(0).random((2, 30))
    budgets = np.linspace(costs.min(), 1.2, 15)
    expected = [find_best_mixture(costs, qualities, budget) for budget in budgets]
    assert Hull.from_points(costs, qualities).get_mixtures(budgets) @ qualities == pytest.approx(expected)


@pytest.mark.parametrize("name", ["gap_closed", "apgr"])
def test_linearized_ratios_have_the_sampling_variance_of_the_ratio(name):
    rng = np.random.default_rng(0)
    values = [METRICS[name].evaluate(make_split(rng, 1000, expert_count=2)).values for _ in range(400)]
    assert np.var(values, axis=1).mean() / 1000 == pytest.approx(np.mean(values, axis=1).var(), rel=0.3)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("budget", [1, 2.5, 4])
def test_a_budget_is_spent_but_not_exceeded_at_any_scale(budget, scale):
    utility = make_split(np.random.default_rng(0)).predictions["quality"]
    costs = np.tile(scale * COSTS, (400, 1))
    weight = fit_cost_weight(utility, costs[0], costs, scale * budget * (1 + 1e-12))
    spent = take_chosen(costs, choose_experts(utility, costs[0], weight)).mean() / scale
    assert budget - 0.05 < spent <= budget + 1e-9

"""Simulated studies whose true scores are known. Run as a module, it prints the tables of docs/verdict.md."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from gatelab.analysis.intervals import ComparisonFamily, compute_difference_interval, compute_mean_interval
from gatelab.analysis.leaderboard import count_comparisons
from gatelab.analysis.sampling import SamplingDesign

REFERENCE_OFFSET = 0.1  # On the latent scale.
GATE_CORRELATION = 0.9  # Of each gate's sample effect with the effect that all gates share.


@dataclass(frozen=True)
class Scenario:
    """A sample is correct if its expert's level + a seed effect + a sample effect + noise > 0."""

    name: str
    recalls: tuple[float, ...] = (0.98, 0.95, 0.9, 0.8)
    counts: tuple[int, ...] = (250,) * 4
    seed_count: int = 3
    seed_deviation: float = 0.0
    noise: float = 0.3
    group_size: int = 1
    group_correlation: float = 0.0  # The share of the sample effect's variance that a group shares.
    groups_span_experts: bool = False
    max_coverage: float = 0.99  # With very few errors, coverage cannot be exactly 95%.

    def __post_init__(self):
        owner = np.repeat(range(len(self.counts)), self.counts)
        groups = np.arange(len(owner)) // self.group_size
        if self.groups_span_experts:
            groups = np.arange(len(owner)) % (len(owner) // self.group_size)
        design = SamplingDesign(len(owner), owner, groups if self.group_size > 1 else None)
        scale = np.sqrt(1 + self.seed_deviation**2 + self.noise**2)
        vars(self).update(
            groups=groups, design=design, scale=scale, levels=ndtri(self.recalls)[owner] * scale
        )

    def compute_true_accuracy(self, offset=0.0):
        return ndtr((self.levels - offset) / self.scale) @ self.design.weights

    def draw_seed_effects(self, rng, gate_count):
        return rng.normal(0, self.seed_deviation, (gate_count, self.seed_count, 1))

    def draw_split(self, rng, offsets, seed_effects):
        """Return whether each gate is correct on new samples, `[gates, seeds, samples]`."""
        shape, correlation = (len(offsets) + 1, len(self.levels)), self.group_correlation
        effects = np.sqrt(1 - correlation) * rng.normal(size=shape)
        if correlation:
            effects += (
                np.sqrt(correlation) * rng.normal(size=(shape[0], self.groups.max() + 1))[:, self.groups]
            )
        effects = GATE_CORRELATION * effects[0] + np.sqrt(1 - GATE_CORRELATION**2) * effects[1:]
        latent = (self.levels + effects - np.array(offsets)[:, None])[:, None] + seed_effects
        return latent + (rng.normal(0, self.noise, latent.shape) if self.noise else 0) > 0


DETERMINISTIC = Scenario("deterministic gates", noise=0, max_coverage=0.98)
NOISY = Scenario("seeds differ by noise alone")
VARYING = Scenario("seeds vary as much as samples", seed_deviation=0.08)
ERRATIC = Scenario("seeds vary far more than samples", seed_deviation=0.3, max_coverage=0.98)
GROUPED = Scenario(
    "40 groups of 50", (0.9, 0.8), (1000,) * 2, group_size=50, group_correlation=0.5, max_coverage=0.98
)
SCENARIOS = [
    DETERMINISTIC,
    NOISY,
    VARYING,
    ERRATIC,
    Scenario("ten seeds", seed_count=10, seed_deviation=0.15, max_coverage=0.98),
    Scenario("99.8% accurate", recalls=(0.998,) * 4, seed_deviation=0.05, max_coverage=1),
    Scenario("one expert with 8 test samples", (0.97, 0.97, 0.9), (800, 800, 8), 3, 0.05, max_coverage=1),
    Scenario("300 experts of 3 test samples", (0.9, 0.7, 0.99) * 100, (3,) * 300, seed_deviation=0.05),
    GROUPED,
    replace(GROUPED, name="20 groups of 50", counts=(500,) * 2),
    replace(GROUPED, name="20 groups of 50, correlation 0.9", counts=(500,) * 2, group_correlation=0.9),
    replace(GROUPED, name="20 groups of 50, correlation 0.1", counts=(500,) * 2, group_correlation=0.1),
    replace(
        GROUPED, name="20 groups of 50 that span the experts", counts=(500,) * 2, groups_span_experts=True
    ),
    replace(
        GROUPED,
        name="20 groups of 50, 97% accurate",
        recalls=(0.97,) * 2,
        counts=(500,) * 2,
        max_coverage=0.99,
    ),
    replace(GROUPED, name="6 groups of 50", counts=(150,) * 2, max_coverage=1),
]
COMPARISON_SCENARIOS = [DETERMINISTIC, NOISY, VARYING, ERRATIC, GROUPED]


def simulate_coverage(scenario, study_count):
    """Return how often the intervals contain the true accuracy, and the true difference from another gate."""
    rng, offsets, covered = np.random.default_rng(0), (0, REFERENCE_OFFSET), []
    truth, reference_truth = map(scenario.compute_true_accuracy, offsets)
    for _ in range(study_count):
        gate, reference = scenario.draw_split(rng, offsets, scenario.draw_seed_effects(rng, 2))
        difference = compute_difference_interval(gate, reference, scenario.design, same_seeds=True)
        covered.append(
            (truth in compute_mean_interval(gate, scenario.design), truth - reference_truth in difference)
        )
    return np.mean(covered, axis=0)


def compare_with_winner(val, test, design):
    """Select on `val`, and return the winner's index and each gate's simultaneous difference on `test`."""
    winner = int(np.argmax(val))
    family = ComparisonFamily.estimate(test, design, count_comparisons(len(test), design.has_folds))
    return winner, [compute_difference_interval(each, test[winner], design, True, family) for each in test]


def simulate_verdicts(scenario, offsets, study_count):
    """Yield `compare_with_winner` of each study. A gate has the same seed effects on both splits."""
    rng = np.random.default_rng(0)
    for _ in range(study_count):
        seed_effects = scenario.draw_seed_effects(rng, len(offsets))
        val, test = (scenario.draw_split(rng, offsets, seed_effects) for _ in range(2))
        yield compare_with_winner(val.mean(1) @ scenario.design.weights, test, scenario.design)


def simulate_false_differences(scenario, gate_count, study_count):
    """Return the share of studies of equal gates in which some gate is declared worse or better."""
    verdicts = simulate_verdicts(scenario, [0] * gate_count, study_count)
    return np.mean([any(0 not in each for each in differences) for _, differences in verdicts])


def simulate_power(scenario, gate_count, study_count, gap=0.02):
    """Return how often a gate that is `gap` below the best is declared worse, with 2,000 test samples."""
    scenario = replace(scenario, recalls=(0.9,) * 4, counts=(500,) * 4)
    offset = scenario.scale * (ndtri(0.9) - ndtri(0.9 - gap))
    verdicts = simulate_verdicts(scenario, [0] + [offset] * (gate_count - 1), study_count)
    return np.mean([winner == 0 and differences[1].high < 0 for winner, differences in verdicts])


def simulate_runtime_coverage(study_count, sample_count=500):
    """Return the coverage of the mean of a heavy-tailed runtime: lognormal, with 3% penalties."""
    rng, truth, covered = np.random.default_rng(0), 0.97 * np.exp(0.5) + 0.03 * 1000, []
    for _ in range(study_count):
        runtimes = np.where(rng.random(sample_count) < 0.03, 1000, rng.lognormal(size=sample_count))
        covered.append(truth in compute_mean_interval(runtimes[None]))
    return np.mean(covered)


def print_row(name, shares):
    print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    print("Coverage of an accuracy and of a paired difference")
    for each in SCENARIOS:
        print_row(each.name, simulate_coverage(each, 4000))
    print_row("heavy-tailed runtimes", [simulate_runtime_coverage(4000)])
    print("False differences among 2, 8 and 20 equal gates")
    for each in COMPARISON_SCENARIOS:
        print_row(each.name, [simulate_false_differences(each, count, 1000) for count in (2, 8, 20)])
    print("Power for a 2-point gap among 2, 8 and 20 gates")
    for each in [*COMPARISON_SCENARIOS[:3], replace(VARYING, name="the same, with ten seeds", seed_count=10)]:
        print_row(each.name, [simulate_power(each, count, 1000) for count in (2, 8, 20)])

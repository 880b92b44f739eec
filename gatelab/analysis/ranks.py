"""Mean ranks of gates across suites, and their significance (Demšar, 2006)."""

from dataclasses import dataclass

import numpy as np

from gatelab.analysis.intervals import ALPHA
from gatelab.analysis.rows import group_by
from gatelab.analysis.verdict import Verdict

PERMUTATION_COUNT = 5000


@dataclass(frozen=True)
class RankComparison:
    """Nemenyi's test, with its null distribution from permutations, which stays valid for few suites.

    Attributes:
        mean_ranks: By gate, in ascending order. Rank 1 is the best test score on a suite.
        suite_count: The number of suites.
        critical_difference: Two gates differ at the 5% level, simultaneously for all pairs, if their mean
            ranks differ by more than this.
        p_value: Of the largest difference, if all gates are equally good.
    """

    mean_ranks: dict[str, float]
    suite_count: int
    critical_difference: float
    p_value: float

    def is_tied_with_best(self, gate: str) -> bool:
        """Return whether the mean rank of `gate` is within the critical difference of the best."""
        return self.mean_ranks[gate] - min(self.mean_ranks.values()) <= self.critical_difference + 1e-9


def compare_ranks(verdict: Verdict) -> RankComparison | None:
    """Rank the gates that finished on every suite, each with its best setting and encoder on validation data.

    Variants of one suite share their samples, so only the one with the most training samples counts.

    Returns:
        None unless two suites have two gates in common.
    """
    boards = [board for board in verdict.overall if board.winner]
    scores = []
    for variants in group_by(boards, lambda board: board.data.suite):
        board = max(variants, key=lambda board: (board.has_gates, sum(board.data.counts["train"])))
        rows = [row for row in reversed(board.rows) if board.metric in row.intervals]
        scores.append({r.gate: board.spec.sign * r.intervals[board.metric].mean for r in rows})
    gates = [gate for each in scores[:1] for gate in reversed(each) if all(gate in s for s in scores)]
    if len(scores) < 2 or len(gates) < 2:
        return None
    return compute_rank_comparison(gates, np.array([[each[gate] for gate in gates] for each in scores]))


def compute_rank_comparison(gates: list[str], scores: np.ndarray) -> RankComparison:
    """Compare `gates` by their `scores`, `[suites, gates]`, for which higher is better."""
    is_equal = np.isclose(scores[:, None], scores[:, :, None], rtol=1e-12, atol=0)
    ranks = ((scores[:, None] > scores[:, :, None]) & ~is_equal).sum(2) + (is_equal.sum(2) + 1) / 2
    rng = np.random.default_rng(0)
    null_sums = sum(rng.permuted(np.tile(each, (PERMUTATION_COUNT, 1)), axis=1) for each in ranks)
    null_ranges = np.ptp(null_sums, axis=1)
    return RankComparison(
        mean_ranks=dict(sorted(zip(gates, ranks.mean(0).tolist(), strict=True), key=lambda item: item[1])),
        suite_count=len(scores),
        critical_difference=float(np.quantile(null_ranges, 1 - ALPHA, method="higher")) / len(scores),
        p_value=float(((null_ranges >= np.ptp(ranks.sum(0))).sum() + 1) / (PERMUTATION_COUNT + 1)),
    )

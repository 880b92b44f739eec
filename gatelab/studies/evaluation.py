"""Turns a fitted gate's scores into per-sample predictions. Every choice is made on validation data."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gatelab.gates import Gate, PerExpertGate
from gatelab.gates.base import require_score_shape
from gatelab.metrics.routing import compute_accuracies, find_starved_experts
from gatelab.routing.decision import DecisionRule, Routes, fit_offsets
from gatelab.samples import Samples
from gatelab.studies.config import EvaluationConfig

BATCH_CHECK_ROW_COUNT = 24
BATCH_CHECK_TOLERANCE = 0.005  # relative to the standard deviation of the scores
MAX_DIFFERING_SHARE = 0.1


@dataclass(frozen=True)
class FittedDecisionRule:
    """A decision rule fitted on the validation split.

    Attributes:
        decision: The rule.
        held_out_scores: The validation scores, `[samples, experts]`. If the rule has offsets, each row has
            offsets that were fitted without it.
        starved: The starved experts without offsets.
        starved_after_balance: The starved experts with offsets.
    """

    decision: DecisionRule
    held_out_scores: Tensor
    starved: list[str]
    starved_after_balance: list[str]

    def route_validation(self, top_k: int = 1) -> Routes:
        """Route the validation samples, none of them with offsets that it helped to fit."""
        return replace(self.decision, balanced=False)(self.held_out_scores, top_k)


def fit_decision_rule(
    gate: Gate, scores: Tensor, owner: Tensor, config: EvaluationConfig
) -> FittedDecisionRule:
    """Fit offsets, temperature and rejection threshold.

    Args:
        gate: The fitted gate.
        scores: Its validation scores, `[samples, experts]`.
        owner: Each validation sample's expert, `[samples]`.
        config: Supplies `balance` and `false_rejection`.
    """
    names, expert_count = gate.shape.names, gate.shape.experts
    starved = find_starved_experts(scores.argmax(1), owner, expert_count)
    adjusted = _add_out_of_fold_offsets(scores, owner) if starved or config.balance is True else scores
    still_starved = find_starved_experts(adjusted.argmax(1), owner, expert_count)
    balance = config.balance
    if balance == "auto":
        before, after = (
            compute_accuracies(each.argmax(1), owner, expert_count)["balanced_accuracy"]
            for each in (scores, adjusted)
        )
        balance = len(still_starved) < len(starved) and after > before
    # Per-expert scores peak inside the training distribution, so they need no upper threshold.
    extrapolates = not isinstance(gate, PerExpertGate)
    return FittedDecisionRule(
        decision=DecisionRule.fit(scores, owner, balance, config.false_rejection, extrapolates),
        held_out_scores=adjusted if balance else scores,
        starved=[names[index] for index in starved],
        starved_after_balance=[names[index] for index in still_starved],
    )


def compute_validated_scores(gate: Gate, x: Tensor) -> Tensor:
    """Return the gate's scores for `x`, `[samples, experts]`.

    Raises:
        ValueError: If they have another shape.
        ArithmeticError: If any is NaN or infinite.
    """
    scores = gate.scores(x)
    require_score_shape(gate, scores, len(x))
    if not scores.isfinite().all():
        raise ArithmeticError(f"{type(gate).__name__}.forward returned scores that are NaN or infinite.")
    return scores


def require_batch_independence(gate: Gate, x: Tensor, scores: Tensor) -> None:
    """Score some rows of `x` again, in another order and alone, and compare with `scores`.

    A few rows may differ, because rounding can move a row across a threshold of a discontinuous gate.

    Raises:
        ValueError: If the scores depend on the other rows of the batch. A router could not reproduce them.
    """
    rows = torch.linspace(len(x) - 1, 0, min(len(x), BATCH_CHECK_ROW_COUNT)).long()
    tolerance = BATCH_CHECK_TOLERANCE * scores[rows].std(correction=0) + 1e-5 * scores[rows].abs()
    for batch_size in (len(rows), 1):
        rescored = gate.scores(x[rows], batch_size)
        differs = ~((rescored - scores[rows]).abs() <= tolerance).all(1)
        if differs.float().mean() > MAX_DIFFERING_SHARE:
            raise ValueError(
                f"{type(gate).__name__}.forward gives a sample other scores in another batch "
                f"({int(differs.sum())} of {len(rows)} samples at batch_size={batch_size}). "
                "In evaluation, use no statistic of the batch and no randomness."
            )


def predict_routes(gate: Gate, samples: Samples, routes: Routes) -> dict[str, Tensor]:
    """Return the per-sample predictions that need no expert's model, each `[samples]`."""
    chosen = routes.expert[:, 0]
    predictions = {
        "expert": chosen,
        "confidence": routes.confidence[:, 0],
        "level": routes.score[:, 0],
        "rejected": routes.rejected,
    }
    if gate.shape.labelled and (fine := gate.predict_fine_classes(samples.x, chosen)) is not None:
        given_owner, misrouted = fine.clone(), chosen != samples.expert
        if misrouted.any():
            given_owner[misrouted] = gate.predict_fine_classes(
                samples.x[misrouted], samples.expert[misrouted]
            )  # type: ignore[assignment]
        predictions |= {"fine": fine, "fine_given_expert": given_owner}
    return predictions


def _add_out_of_fold_offsets(scores: Tensor, owner: Tensor) -> Tensor:
    """Add to each half of the rows the offsets that the other half fits."""
    adjusted = scores.clone()
    for half in (0, 1):
        adjusted[half::2] += fit_offsets(scores[1 - half :: 2], owner[1 - half :: 2])
    return adjusted

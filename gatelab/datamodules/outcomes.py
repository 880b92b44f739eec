"""Converts an encoded suite with outcomes to what gates learn from: a scaled quality, and the best expert."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from gatelab.samples import SPLITS, Samples, Shape, Suite

if TYPE_CHECKING:
    from gatelab.datamodules.encoding import EncodedSuite

HEAVY_TAIL_RATIO = 50  # between the 95th and the 10th percentile of the magnitudes
MIN_OWNED_COUNT = 4  # gates that fit one scorer per expert need some samples of each


@dataclass(frozen=True)
class QualityScale:
    """An increasing map from a utility (the quality times its sign) to a target of about unit range.

    A heavy-tailed utility, such as a runtime, is averaged with its logarithm, both standardized. Its own
    scale is what a router is evaluated by, but there a few large values would hide all other differences.

    Attributes:
        log_unit: The magnitude above which the logarithm applies, or None for an affine map.
        means: The training mean of each component.
        deviations: The training standard deviation of each component.
        bounds: The lowest and the highest training utility.
    """

    log_unit: float | None
    means: np.ndarray
    deviations: np.ndarray
    bounds: np.ndarray

    @staticmethod
    def fit(suite: Suite) -> "QualityScale":
        """Fit the map on the observed training outcomes of `suite`."""
        utility = get_utility(suite, "train")
        values = utility[~np.isnan(utility)]
        magnitudes = np.abs(values[values != 0])
        low, high = np.quantile(magnitudes, [0.1, 0.95]) if magnitudes.size else (1, 1)
        log_unit = float(low) if high > max(1, HEAVY_TAIL_RATIO * low) else None
        components = _compute_components(values, log_unit)
        deviations = components.std(0)
        return QualityScale(
            log_unit,
            components.mean(0),
            np.where(deviations, deviations, 1),
            np.array([values.min(), values.max()]),
        )

    def __call__(self, utility: np.ndarray) -> np.ndarray:
        return ((_compute_components(utility, self.log_unit) - self.means) / self.deviations).mean(-1) / 2


def get_utility(suite: Suite, split: str) -> np.ndarray:
    """Return a split's quality with the sign for which higher is better, `[samples, experts]`."""
    assert suite.outcomes is not None
    return suite.outcomes.sign * getattr(suite.experts[0], split).quality


def compute_expected_costs(suite: Suite) -> np.ndarray | None:
    """Return each expert's mean cost on the training split, `[experts]`, or None without costs."""
    cost = suite.experts[0].train.cost
    return None if cost is None else np.nanmean(cost, 0)


def attach_outcomes(data: "EncodedSuite") -> "EncodedSuite":
    """Give the samples their `quality` and their best expert, and the shape its experts."""
    suite, scale = data.suite, QualityScale.fit(data.suite)
    assert suite.outcomes is not None
    costs, names = compute_expected_costs(suite), suite.outcomes.expert_names
    # Of equally good experts, the cheapest owns a sample, or without costs the best on average.
    preference = np.argsort(
        -np.nanmean(get_utility(suite, "train"), 0) if costs is None else costs, kind="stable"
    )
    splits: dict[str, Any] = {}
    for split in SPLITS:
        utility = get_utility(suite, split)
        filled = np.nan_to_num(utility, nan=-np.inf)
        owner = preference[filled[:, preference].argmax(1)]
        if split == "train":
            _ensure_min_owned_count(owner, filled)
        quality, expert = torch.from_numpy(scale(utility)).float(), torch.from_numpy(owner)
        splits[split] = Samples(getattr(data, split).x, expert, expert, quality)
    shape = Shape(data.shape.features, len(names), data.shape.sample, names, outcomes=True)
    return replace(data, **splits, shape=shape)


def _ensure_min_owned_count(owner: np.ndarray, utility: np.ndarray) -> None:
    """An expert that is rarely the best takes the samples on which it comes closest."""
    expert_count = utility.shape[1]
    minimum = min(MIN_OWNED_COUNT, len(owner) // expert_count)
    counts = np.bincount(owner, minlength=expert_count)
    for expert in np.flatnonzero(counts < minimum):
        for row in np.argsort(utility.max(1) - utility[:, expert], kind="stable"):
            if counts[expert] == minimum:
                break
            if counts[owner[row]] > minimum:
                counts[owner[row]] -= 1
                counts[expert] += 1
                owner[row] = expert


def _compute_components(utility: np.ndarray, log_unit: float | None) -> np.ndarray:
    return np.stack([utility] if log_unit is None else [utility, np.arcsinh(utility / log_unit)], axis=-1)

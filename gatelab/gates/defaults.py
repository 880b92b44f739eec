"""The gates that a comparison includes when the user names none."""

import math
from dataclasses import dataclass

from gatelab.samples import Shape

PAPER_GATES = ("autoencoder", "mlp", "generalist", "expert_gate")
DEFAULT_GATES = (
    *PAPER_GATES,
    "density",
    "knn",
    "centroid",
    "ridge",
    "linear",
    "kernel",
    "forest",
    "ensemble",
)
# Outcomes are noisy, and selecting among many gates on a validation split would mostly select noise.
NARROW_OUTCOME_GATES = ("forest", "pairwise", "ensemble")
WIDE_OUTCOME_GATES = ("linear", "knn", "pca_kernel", "ensemble")
OUTCOME_GATES = ("pca_kernel", "pairwise")  # the outcome gates that `DEFAULT_GATES` lacks
# Saved ensembles refer to their default members by index, so a new member goes last.
NARROW_MEMBERS = ("kernel", "forest", "boosting", "density")
WIDE_MEMBERS = ("kernel", "linear", "density", "generalist")
NARROW_OUTCOME_MEMBERS = ("kernel", "forest", "pairwise")
WIDE_OUTCOME_MEMBERS = ("linear", "knn", "pca_kernel")
TREE_GATES = ("forest", "pairwise")
MAX_NARROW_FEATURES = 512  # On wider inputs, such as images and texts, trees are slower and less accurate.
MAX_FIT_SECONDS = 120
MAX_PAIRWISE_EXPERTS = 64
MAX_MEMBER_SECONDS = {"boosting": 15}  # Beyond this, a member adds less accuracy than its time is worth.
FLOPS = 5e10


@dataclass(frozen=True)
class DefaultGates:
    """The default gates for one data set.

    Attributes:
        names: The gates to compare.
        skipped: The gates that are left out as too slow, each with the reason.
    """

    names: tuple[str, ...]
    skipped: dict[str, str]


def select_default_gates(shape: Shape, sample_count: int) -> DefaultGates:
    """Select the default gates by their estimated fit time. The papers' gates are never too slow.

    The estimate depends on the arguments alone, so every machine selects the same gates. Outcomes have a
    shorter list of candidates, the fastest of which always runs.

    Args:
        shape: Dimensions of the routing problem.
        sample_count: Number of training samples.
    """
    candidates: tuple[str, ...] = DEFAULT_GATES
    if shape.outcomes:
        candidates = WIDE_OUTCOME_GATES if shape.features > MAX_NARROW_FEATURES else NARROW_OUTCOME_GATES
    optional = [name for name in candidates if name not in PAPER_GATES]
    reasons = {name: get_skip_reason(name, shape, sample_count, MAX_FIT_SECONDS) for name in optional}
    skipped = {name: reason for name, reason in reasons.items() if reason}
    if len(skipped) == len(candidates):
        del skipped[min(candidates, key=lambda name: estimate_fit_seconds(name, shape, sample_count))]
    return DefaultGates(tuple(name for name in candidates if name not in skipped), skipped)


def get_ensemble_candidates(shape: Shape) -> tuple[str, ...]:
    """Return the default members of `ensemble`, before those that are too slow are left out."""
    if shape.features > MAX_NARROW_FEATURES:
        return WIDE_OUTCOME_MEMBERS if shape.outcomes else WIDE_MEMBERS
    return NARROW_OUTCOME_MEMBERS if shape.outcomes else NARROW_MEMBERS


def select_ensemble_members(shape: Shape, sample_count: int) -> list[str]:
    """Return the default members of `ensemble` that are fast enough for the data."""
    first, *others = get_ensemble_candidates(shape)
    members = [first]
    for name in others:
        # Each member is fitted twice.
        remaining = MAX_FIT_SECONDS / 2 - sum(estimate_fit_seconds(m, shape, sample_count) for m in members)
        limit = min(MAX_MEMBER_SECONDS.get(name, MAX_FIT_SECONDS / 4), max(0, remaining))
        if not get_skip_reason(name, shape, sample_count, limit):
            members.append(name)
    return members


def get_skip_reason(name: str, shape: Shape, sample_count: int, max_seconds: float) -> str | None:
    """Return why the gate `name` is too slow for the data, or None if it is not."""
    if name == "pairwise" and shape.experts > MAX_PAIRWISE_EXPERTS:
        return f"more than {MAX_PAIRWISE_EXPERTS} experts"
    if name in TREE_GATES and shape.features > MAX_NARROW_FEATURES:
        return f"more than {MAX_NARROW_FEATURES} features"
    seconds = estimate_fit_seconds(name, shape, sample_count)
    return f"about {seconds / 60:,.0f} minutes per fit" if seconds > max_seconds else None


def get_landmark_count(sample_count: int) -> int:
    """Return the default number of landmarks of `kernel`."""
    return min(sample_count, max(2000, min(round(0.6 * sample_count), 4000)))


def get_tree_count(shape: Shape, sample_count: int) -> int:
    """Return the default number of trees of `forest`."""
    return min(max(400_000 // sample_count, 100), 400) if shape.outcomes else 100


def estimate_fit_seconds(name: str, shape: Shape, sample_count: int) -> float:
    """Estimate one fit on one core, to within a factor of about 3. Gates without a cost model return 0."""
    n, d, experts = sample_count, shape.features, shape.experts
    outputs = experts if shape.outcomes else experts * max(map(len, shape.classes))
    tree_rows, split_features = min(n, 20_000), max(d**0.5, min(d / 3, 48))
    match name:
        case "ridge" | "kernel":
            width = 4000 if name == "ridge" else get_landmark_count(n)
            return n * width * (d + 2 * min(n, width) + outputs) / FLOPS
        case "linear" if shape.outcomes:
            return n * d * min(n, d) / FLOPS
        case "linear":
            return 200 * n * d * max(outputs, 32) / FLOPS / 2
        case "generalist":  # On whole images it is a CNN.
            return 15 * n * d * (1024 if len(shape.sample) < 3 else 50_000) / FLOPS
        case "forest":
            split_cost = get_tree_count(shape, n) * (split_features + min(outputs, 16)) / 3
            return 2e-8 * tree_rows * math.log2(tree_rows + 1) * split_cost
        case "pairwise":
            tree_count = max(2 * experts**2, min(50 * experts**2, 1500))
            return 5e-9 * tree_count * tree_rows * math.log2(tree_rows + 1) * split_features
        case "boosting":
            return (1 if experts == 2 else experts) * (0.1 + d * (3e-3 + 2e-7 * n))
        case "ensemble":
            members = select_ensemble_members(shape, n)
            return 2 * sum(estimate_fit_seconds(member, shape, n) for member in members)
    return 0.0

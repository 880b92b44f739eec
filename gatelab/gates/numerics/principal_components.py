"""Leading principal components by a randomized SVD (Halko, Martinsson and Tropp 2011)."""

import torch
from torch import Tensor

from gatelab.gates.numerics.targets import sample_rows

MAX_DECOMPOSED_ROWS = 10_000
OVERSAMPLING = 16  # Additional random directions make the leading ones accurate.
POWER_ITERATION_COUNT = 3


def compute_principal_components(x: Tensor, max_count: int) -> tuple[Tensor, Tensor]:
    """Return the largest singular values of centered `x`, and their directions, `[feature_count, count]`."""
    subset = x[sample_rows(x, MAX_DECOMPOSED_ROWS)]
    rank = min(max_count + OVERSAMPLING, *subset.shape)
    _, values, directions = torch.svd_lowrank(subset.sub_(subset.mean(0)), rank, POWER_ITERATION_COUNT)
    return values[:max_count], directions[:, :max_count].contiguous()

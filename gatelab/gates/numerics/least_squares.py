"""Ridge regression on a feature map, with the penalty selected on the training data."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from gatelab.gates.numerics.targets import Targets, compute_routing_error, sample_rows

MAX_EXPONENT = 5  # Penalties are 10^-5 to 10^5 times the mean diagonal of the Gram matrix.
MAX_SPECTRAL_SIZE = 1200  # Above this size, a few Cholesky factors cost less than one eigendecomposition.
HOLDOUT_DIVISOR = 5
CHUNK_ROWS = 4096
GRAM_BLOCK_SIZE = 512

FeatureMap = Callable[[Tensor], Tensor]  # [row_count, feature_count] -> a new [row_count, width] tensor


def fit_ridge(x: Tensor, targets: Targets, compute_features: FeatureMap, penalty: float | None) -> Tensor:
    """Minimize the weighted squared error of `compute_features(x) @ readout` over the observed targets.

    Args:
        x: Samples, `[sample_count, feature_count]`.
        targets: Target matrix.
        compute_features: Feature map, applied to chunks of rows to bound memory.
        penalty: Ridge penalty relative to the mean diagonal of the Gram matrix. None selects it by
            leave-one-out error for small systems, and on a fifth of the samples for large ones.

    Returns:
        The readout, `[width, output_count]`.
    """
    systems = (RidgeSystem(x, rows, part, compute_features) for rows, part in targets.split_observed())
    return torch.cat([system.solve(penalty) for system in systems], dim=1)


class RidgeSystem:
    """The weighted least-squares problem of the `rows` of `x`, whose `targets` are all observed."""

    def __init__(self, x: Tensor, rows: Tensor, targets: Targets, compute_features: FeatureMap) -> None:
        self.x, self.rows, self.targets, self.compute_features = x, rows, targets, compute_features
        self.width = compute_features(x[:1]).shape[1]

    def solve(self, penalty: float | None) -> Tensor:
        order = sample_rows(self.rows, len(self.rows))
        if not len(order):
            return self.x.new_zeros(self.width, self.targets.output_count)
        if not penalty and min(len(order), self.width) <= MAX_SPECTRAL_SIZE and len(order) <= CHUNK_ROWS:
            return self._solve_spectral(order)
        return (self._solve_dual if len(order) <= self.width else self._solve_primal)(order, penalty)

    def _build_rows(self, index: Tensor) -> tuple[Tensor, Tensor]:
        targets = self.targets[index]
        root_weights = targets.weights.sqrt()[:, None]
        features = self.compute_features(self.x[self.rows[index]])
        return features.mul_(root_weights), targets.to_dense() * root_weights

    def _solve_spectral(self, order: Tensor) -> Tensor:
        features, y = self._build_rows(order)
        is_dual = len(features) <= self.width
        eigenvalues, vectors = decompose(features @ features.T if is_dual else features.T @ features)
        basis = vectors if is_dual else features @ vectors / eigenvalues.sqrt()
        scale = eigenvalues.sum() / self.width
        penalty = select_leave_one_out(basis, eigenvalues, y, scale, not self.targets.is_one_hot)[0]
        if is_dual:
            return features.T @ (vectors @ (vectors.T @ y / (eigenvalues + penalty)[:, None]))
        return vectors @ (vectors.T @ (features.T @ y) / (eigenvalues + penalty)[:, None])

    def _solve_dual(self, order: Tensor, penalty: float | None) -> Tensor:
        features, y = self._build_rows(order)
        kernel, end = features.new_zeros(len(y), len(y)), len(y) // HOLDOUT_DIVISOR
        accumulate_gram(kernel, features.T)
        scale = kernel.trace() / self.width
        penalty = penalty or select_penalty(kernel[end:, end:], y[end:], scale, kernel[:end, end:], y[:end])
        return features.T @ solve_cholesky(kernel, y, penalty * scale)

    def _solve_primal(self, order: Tensor, penalty: float | None) -> Tensor:
        gram = self.x.new_zeros(self.width, self.width)
        moments = self.x.new_zeros(self.width, self.targets.output_count)

        def accumulate_rows(features: Tensor, y: Tensor) -> None:
            accumulate_gram(gram, features)
            moments.add_(features.T @ y)

        end = min(len(order) // HOLDOUT_DIVISOR, 2 * CHUNK_ROWS)
        for index in order[end:].split(CHUNK_ROWS):
            accumulate_rows(*self._build_rows(index))
        holdout = self._build_rows(order[:end])
        penalty = penalty or select_penalty(gram, moments, gram.diagonal().mean(), *holdout)
        accumulate_rows(*holdout)
        return solve_cholesky(gram, moments, penalty * gram.diagonal().mean())


def decompose(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues, bounded below by their rounding error, and eigenvectors of a Gram matrix."""
    eigenvalues, vectors = torch.linalg.eigh(matrix)
    return eigenvalues.clamp(min=1e-7 * eigenvalues[-1] + 1e-20), vectors


def select_leave_one_out(
    basis: Tensor, eigenvalues: Tensor, y: Tensor, scale: Tensor, is_centered: bool
) -> tuple[float, float]:
    """Return the absolute penalty with the least exact leave-one-out error, and that error.

    Args:
        basis: Orthonormal eigenvectors of the kernel matrix, `[sample_count, rank]`.
        eigenvalues: Their eigenvalues, `[rank]`.
        y: Targets, `[sample_count, output_count]`.
        scale: Unit of the candidate penalties.
        is_centered: Whether the mean of the targets has been subtracted. Each target is then minus the sum of
            the others, so a fit that interpolates those would seem to predict it.
    """
    penalties = scale * torch.logspace(MAX_EXPONENT, -MAX_EXPONENT, 21, device=y.device)
    # With smaller penalties, rounding noise dominates the smallest eigenvalues or else `1 - leverages`.
    penalties = penalties.clamp(min=max(2e-6 * eigenvalues.max(), 1e-3 * eigenvalues.median()))
    shrinkage = eigenvalues / (eigenvalues + penalties[:, None])  # [penalty_count, rank]
    leverages, projected = shrinkage @ basis.square().T, basis.T @ y
    if is_centered:  # The mean is part of the fit.
        leverages += (1 - shrinkage * basis.sum(0) @ basis.T) / len(y)
    errors = torch.stack(
        [
            compute_routing_error((y - basis @ (projected * s[:, None])) / (1 - h[:, None]).clamp(min=1e-5))
            for s, h in zip(shrinkage, leverages, strict=True)
        ]
    )
    return float(penalties[errors.argmin()]), float(errors.min())


def select_penalty(
    matrix: Tensor, right_side: Tensor, scale: Tensor, holdout_x: Tensor, holdout_y: Tensor
) -> float:
    """Move the penalty, in units of `scale`, by factors of 10 while the holdout error decreases.

    The result is the vertex of the parabola through the least error and its two neighbors.
    """

    @cache
    def compute_error(exponent: int) -> float:
        try:
            weights = solve_cholesky(matrix, right_side, 10.0**exponent * scale)
        except torch.linalg.LinAlgError:  # The matrix is singular in float32 at this penalty.
            return torch.inf
        return float(compute_routing_error(holdout_x @ weights - holdout_y))

    best = 0
    for step in (-1, 1):
        while abs(best + step) <= MAX_EXPONENT and compute_error(best + step) < compute_error(best):
            best += step
    if abs(best) == MAX_EXPONENT:
        return 10.0**best
    if compute_error(best - 1) == torch.inf:  # The final system has more rows, so it needs a margin.
        return 3 * 10.0**best
    lower, upper = (compute_error(best + step) - compute_error(best) for step in (-1, 1))
    return 10.0 ** (best + (lower - upper) / (2 * (lower + upper) or 1))


def solve_cholesky(matrix: Tensor, right_side: Tensor, penalty: Tensor) -> Tensor:
    """Solve `(matrix + penalty * I) w = right_side`."""
    regularized = matrix.clone()
    regularized.diagonal().add_(penalty + 1e-20)
    return torch.cholesky_solve(right_side, torch.linalg.cholesky(regularized))


def accumulate_gram(gram: Tensor, features: Tensor) -> None:
    """Add `features.T @ features` to `gram`, multiplying only the blocks on and below the diagonal."""
    for start in range(0, len(gram), GRAM_BLOCK_SIZE):
        end = start + GRAM_BLOCK_SIZE
        block = features[:, start:].T @ features[:, start:end]
        gram[start:, start:end] += block
        gram[start:end, end:] += block[GRAM_BLOCK_SIZE:].T

"""The `kernel` gate."""

import torch
from torch import Tensor

from gatelab.gates.defaults import get_landmark_count
from gatelab.gates.numerics.distances import compute_squared_distances, compute_squared_norms
from gatelab.gates.numerics.least_squares import decompose, fit_ridge, select_leave_one_out
from gatelab.gates.numerics.targets import Targets, sample_rows
from gatelab.gates.regression import RegressionGate, Target
from gatelab.models.recipe import Range
from gatelab.models.trainable import register_empty_buffers
from gatelab.samples import Shape
from gatelab.utils.errors import require_positive

GAMMAS = (0.25, 1.0, 4.0, 16.0)
SELECTION_SAMPLE_COUNT = 600
CANDIDATES_PER_LANDMARK = 3  # Bounds the neighbor search for large data.
NEIGHBOR_COUNT = 3
LANDMARK_NOISE = 0.03  # relative to the root mean square distance between samples
JITTER = 1e-4
FINE_WEIGHT = 0.1


class KernelGate(RegressionGate):
    """RBF kernel ridge regression through landmarks, in closed form.

    Nystrom approximation (Williams and Seeger 2001): outputs are k(x, Z) A for landmarks Z, where A minimizes
    the squared error on all samples plus a penalty on the kernel norm. With d the distance in units of the
    root mean square distance between samples, the kernel adds a narrow RBF to a wide one, which makes it
    insensitive to the bandwidth:

        k = exp(-gamma d^2) + 0.1 exp(-8 gamma d^2)

    A landmark is the mean of three neighboring samples plus noise, so the gate stores no training sample.
    Time is linear in the number of samples above `landmarks`.

    Args:
        shape: Dimensions of the routing problem.
        landmarks: Maximum number of landmarks. None is 60% of the samples, limited to 2,000 to 4,000.
        gamma: Inverse squared bandwidth. None selects it by leave-one-out error on a subsample.
        penalty: Relative ridge penalty. None selects it by held-out error within the training data.
        target: Regress one-hot classes or one-hot experts.
    """

    search_space = {"gamma": Range(0.1, 30.0, log=True), "landmarks": Range(500, 4000, log=True)}
    center: Tensor  # [feature_count]
    scale: Tensor  # multiplies centered samples, and includes the square root of gamma
    landmarks: Tensor  # [landmark_count, feature_count], centered and scaled
    readout: Tensor  # [landmark_count, output_count]

    def __init__(
        self,
        shape: Shape,
        landmarks: int | None = None,
        gamma: float | None = None,
        penalty: float | None = None,
        target: Target = "class",
    ) -> None:
        super().__init__(shape, target)
        require_positive(landmarks=landmarks, gamma=gamma, penalty=penalty)
        self.max_landmark_count, self.gamma, self.penalty = landmarks, gamma, penalty
        register_empty_buffers(self, "center", "scale", "landmarks", "readout")

    def compute_similarities(self, x: Tensor) -> Tensor:
        """Return the kernel between `x` and the landmarks, `[batch_size, landmark_count]`."""
        return apply_kernel(compute_squared_distances((x - self.center) * self.scale, self.landmarks))

    def predict(self, x: Tensor) -> Tensor:
        return self.compute_similarities(x) @ self.readout

    def fit_targets(self, x: Tensor, targets: Targets) -> None:
        landmark_count = self.max_landmark_count or get_landmark_count(len(x))
        rows = sample_rows(x, CANDIDATES_PER_LANDMARK * landmark_count)
        self.center = x.mean(0)
        subset = x[rows].sub_(self.center)
        unit = (2 * compute_squared_norms(subset).mean()).sqrt().clamp(min=1e-12)
        subset, end = subset.div_(unit), SELECTION_SAMPLE_COUNT
        gamma = self.gamma or select_gamma(subset[:end], targets[rows[:end]])
        self.scale = gamma**0.5 / unit
        self.landmarks = gamma**0.5 * make_landmarks(subset, targets[rows], landmark_count)

        # In whitened coordinates the kernel norm is the Euclidean norm, so plain ridge regression applies.
        landmarks = self.landmarks.double()
        gram = apply_kernel(compute_squared_distances(landmarks, landmarks))
        gram.diagonal().add_(JITTER)
        factor = torch.linalg.cholesky(gram).mT.to(x.dtype)

        def compute_features(rows: Tensor) -> Tensor:
            return torch.linalg.solve_triangular(
                factor, self.compute_similarities(rows), upper=True, left=False
            )

        weights = fit_ridge(x, targets, compute_features, self.penalty)
        self.readout = torch.linalg.solve_triangular(factor, weights, upper=True)


def apply_kernel(squared_distances: Tensor) -> Tensor:
    """Map squared distances, already multiplied by gamma, to kernel values."""
    wide = squared_distances.clamp(max=30).neg_().exp_()  # The bounds avoid slow subnormal numbers.
    return wide.clamp(min=0.02).square_().square_().square_().mul_(FINE_WEIGHT).add_(wide)


def select_gamma(x: Tensor, targets: Targets) -> float:
    """Return the candidate with the least leave-one-out error of exact kernel ridge regression."""
    root_weights, distances = targets.weights.sqrt()[:, None], compute_squared_distances(x, x)
    y = targets.to_dense().nan_to_num() * root_weights  # An unobserved quality counts as the expert's mean.

    def compute_error(gamma: float) -> float:
        eigenvalues, basis = decompose(apply_kernel(gamma * distances) * root_weights * root_weights.T)
        return select_leave_one_out(basis, eigenvalues, y, eigenvalues.mean(), not targets.is_one_hot)[1]

    return min(GAMMAS, key=compute_error)


def make_landmarks(x: Tensor, targets: Targets, max_count: int) -> Tensor:
    """Average each of the first `max_count` rows with its nearest neighbors, preferring its own class."""
    distances = compute_squared_distances(x[:max_count], x)
    if targets.is_one_hot:
        distances.add_(targets.values[:max_count, None] != targets.values, alpha=1e4)
    neighbors = distances.topk(min(NEIGHBOR_COUNT, len(x)), largest=False).indices
    means = x[neighbors].mean(1)
    return means + torch.randn(means.shape).to(x) * LANDMARK_NOISE / x.shape[1] ** 0.5

"""The `factorization` gate."""

import torch
from torch import Tensor

from gatelab.gates.numerics.least_squares import HOLDOUT_DIVISOR, fit_ridge
from gatelab.gates.numerics.targets import Targets, compute_routing_error, sample_rows
from gatelab.gates.regression import RegressionGate
from gatelab.models.recipe import Range
from gatelab.models.trainable import register_empty_buffers
from gatelab.samples import Shape
from gatelab.utils.errors import require_positive

RANKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
MAX_PROJECTED_ROWS = 8192


class FactorizationGate(RegressionGate):
    """A low-rank bilinear model: the dot product of a sample's embedding with an expert's.

    RouteLLM's matrix factorization router (Ong et al. 2024): score = v_expert . (W x) + b_expert.

    Departures: it minimizes the squared error to the target matrix, not a pairwise preference loss, and so
    has a closed form, reduced-rank ridge regression. The expert embeddings are the leading principal
    directions of the differences between the experts' ridge predictions.

    Args:
        shape: Dimensions of the routing problem.
        rank: Size of the embeddings, at most the number of experts. None selects it on a holdout.
        penalty: Relative ridge penalty. None selects it by held-out error within the training data.
    """

    search_space = {"rank": Range(1, 32, log=True), "penalty": Range(1e-3, 1e3, log=True)}
    center: Tensor  # [feature_count]
    projection: Tensor  # [feature_count, rank]
    embeddings: Tensor  # [rank, expert_count]

    def __init__(self, shape: Shape, rank: int | None = None, penalty: float | None = None) -> None:
        super().__init__(shape, "expert")
        require_positive(rank=rank, penalty=penalty)
        self.rank, self.penalty = rank, penalty
        register_empty_buffers(self, "center", "projection", "embeddings")

    def predict(self, x: Tensor) -> Tensor:
        return (x - self.center) @ self.projection @ self.embeddings

    def fit_targets(self, x: Tensor, targets: Targets) -> None:
        self.center = x.mean(0)
        order = sample_rows(x, len(x))
        rank = self.rank or self._select_rank(x, targets, order[:MAX_PROJECTED_ROWS])
        projection, embeddings = self._fit_factors(x, targets)
        self.projection, self.embeddings = projection[:, :rank], embeddings[:rank]

    def _fit_factors(self, x: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        readout = fit_ridge(x, targets, lambda rows: rows - self.center, self.penalty)
        predictions = (x[sample_rows(x, MAX_PROJECTED_ROWS)] - self.center) @ readout
        # A sample's difficulty, which all experts share, has the most variance but changes no route.
        embeddings = torch.linalg.svd(predictions - predictions.mean(1, keepdim=True), full_matrices=False).Vh
        return readout @ embeddings.T, embeddings

    def _select_rank(self, x: Tensor, targets: Targets, order: Tensor) -> int:
        holdout, rows = order.tensor_split([len(order) // HOLDOUT_DIVISOR])
        projection, embeddings = self._fit_factors(x[rows], targets[rows])
        codes, expected = (x[holdout] - self.center) @ projection, targets[holdout].to_dense()
        ranks = [len(embeddings), *(rank for rank in RANKS if rank < len(embeddings))]
        return min(
            ranks, key=lambda r: float(compute_routing_error(codes[:, :r] @ embeddings[:r] - expected))
        )

"""The `density` gate."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gatelab.gates.base import Uses
from gatelab.gates.numerics import student_t
from gatelab.gates.numerics.distances import assign_clusters, compute_class_means, compute_squared_norms
from gatelab.gates.per_expert import PerExpertGate, Scorer
from gatelab.models.inference_cache import apply_linear
from gatelab.models.recipe import Range
from gatelab.models.trainable import Train, register_empty_buffers
from gatelab.samples import Samples, Shape
from gatelab.utils.compute import disable_onednn_matmul
from gatelab.utils.errors import InputError, require_positive

MAX_CLASS_COUNT = 100
MIN_SAMPLES_PER_CLASS = 10
SAMPLES_PER_CLUSTER = 150
SAMPLES_PER_DIRECTION = 2
MAX_LARGE_BATCH_FEATURES = 128


class StudentMixture(Scorer):
    """One expert's mixture of Student-t components. See `DensityGate`."""

    centre: Tensor  # [feature_count]; subtracted first to limit cancellation in distances
    basis: Tensor  # [component_count * (rank + 1), feature_count]: each component's directions, then its mean
    shift: Tensor  # [component_count * (rank + 1)]
    tails: Tensor  # degrees of freedom
    classes: Tensor
    means_of_classes: Tensor  # empty if the components are the classes

    def __init__(
        self,
        shape: Shape,
        labels: bool = True,
        max_rank: int = 64,
        max_clusters: int = 16,
        rank: int | None = None,
        tails: float | None = None,
        floor: float | None = None,
    ) -> None:
        super().__init__(shape)
        require_positive(max_rank=max_rank, max_clusters=max_clusters, tails=tails, floor=floor)
        if rank is not None and rank < 0:
            raise InputError(f"rank={rank} is invalid; expected an integer of at least 0.")
        self.labels, self.max_clusters = labels, max_clusters
        self.max_rank = min(max_rank if rank is None else rank, shape.features - 1)
        self.selects_rank, self.fixed_settings = rank is None, {"tails": tails, "floor": floor}
        self.between_experts, self.between_classes = ComponentScales(), ComponentScales()
        register_empty_buffers(self, "centre", "basis", "shift", "tails", "classes", "means_of_classes")

    def fit(self, data: Samples, train: Train) -> None:
        with disable_onednn_matmul():
            self._fit_components(data)

    def _fit_components(self, data: Samples) -> None:
        self.centre = data.x.mean(0)
        x = data.x - self.centre
        self.classes, component, counts = data.y.unique(return_inverse=True, return_counts=True)
        has_usable_classes = 1 < len(counts) <= MAX_CLASS_COUNT and counts.median() >= MIN_SAMPLES_PER_CLASS
        if not (self.labels and has_usable_classes):
            self.means_of_classes = compute_class_means(x, data.y)[1]
            component = assign_clusters(x, max(1, min(self.max_clusters, len(x) // SAMPLES_PER_CLUSTER)))
        groups = [x[component == index] for index in component.unique()]
        ranks = [self.max_rank]
        if self.selects_rank:  # The limit leaves samples for estimating the residual variance.
            limit = min(self.max_rank, len(x) // len(groups) // SAMPLES_PER_DIRECTION)
            ranks = [*(rank for rank in student_t.RANKS if rank < limit), limit]
        selected = student_t.select_hyperparameters(groups, ranks, **self.fixed_settings)
        spectra = [
            student_t.estimate_spectrum(group, directions, selected.rank)
            for group, directions in zip(groups, selected.directions, strict=True)
        ]

        self.basis = torch.cat([torch.cat([s.directions, s.mean[None]]) for s in spectra])
        self.shift = -torch.cat([torch.cat([s.directions, s.mean[None] / 2]) @ s.mean for s in spectra])
        self.tails = x.new_tensor(selected.tails)
        pooled = student_t.compute_pooled_variance(spectra)
        weights = x.new_tensor([len(group) / len(x) for group in groups])
        variances = [
            spectrum.compute_variances(selected.rank, selected.floor * pooled) for spectrum in spectra
        ]
        self.between_experts.set_variances(variances, weights)
        self.between_experts.constant += student_t.compute_log_normalizer(self.tails, x.shape[1])
        self.between_classes.set_variances([spectrum.add_noise(pooled) for spectrum in spectra], weights)

    def compute_distances(self, x: Tensor, scales: "ComponentScales") -> Tensor:
        """Return squared Mahalanobis distances, `[batch_size, component_count]`, from one matrix product."""
        x = x - self.centre
        projected = apply_linear(x, self.basis, self.shift).unflatten(1, scales.shrink.shape)
        squared = compute_squared_norms(x)[:, None] - 2 * projected[:, :, -1]
        return (squared - compute_squared_norms(projected.mul_(scales.shrink))).clamp(min=0) / scales.noise

    def forward(self, x: Tensor) -> Tensor:
        log_distances = (self.compute_distances(x, self.between_experts) / self.tails).log1p()
        log_densities = self.between_experts.constant - (self.tails + x.shape[1]) / 2 * log_distances
        return log_densities.logsumexp(1) if log_densities.shape[1] > 1 else log_densities[:, 0]

    def classify(self, x: Tensor) -> Tensor:
        if len(self.means_of_classes):
            return self.classes[torch.cdist(x - self.centre, self.means_of_classes).argmin(1)]
        scales = self.between_classes
        return self.classes[(scales.constant - self.compute_distances(x, scales) / 2).argmax(1)]


class ComponentScales(nn.Module):
    """Component variances, stored so that a distance is `(|e|^2 - |shrink * (directions @ e)|^2) / noise`."""

    shrink: Tensor  # [component_count, rank + 1]; the last column, for the mean, is 0
    noise: Tensor  # [component_count], residual variance
    constant: Tensor  # [component_count], log mixture weight minus half the log-determinant

    def __init__(self) -> None:
        super().__init__()
        register_empty_buffers(self, "shrink", "noise", "constant")

    def set_variances(self, variances: list[student_t.Variances], weights: Tensor) -> None:
        principal, self.noise, log_determinant = map(torch.stack, zip(*variances, strict=True))
        self.shrink = F.pad((1 - self.noise[:, None] / principal).sqrt(), (0, 1))
        self.constant = weights.log() - log_determinant / 2


class DensityGate(PerExpertGate):
    """Per expert, a mixture of low-rank Student-t components, fitted in closed form.

    A component is a class, or a k-means cluster where there are no labels, more than 100 classes, or under
    10 samples in a typical class. Its scale matrix S is probabilistic PCA's (Tipping and Bishop 1999) plus a
    floor. With m the Mahalanobis distance, v the `tails` (degrees of freedom) and d the features:

        log p(x) = log G((v + d)/2) - log G(v/2) - d/2 log(v pi) - log|S|/2 - (v + d)/2 log(1 + m/v)

    Heavy tails keep an expert whose samples vary in contrast from losing them to an expert with a larger
    variance. The fine class is the most likely component under Gaussians with one shared residual variance.
    If the components are clusters, it is the class with the nearest mean.

    Args:
        shape: Dimensions of the routing problem.
        labels: Use classes as components where possible.
        max_rank: Upper limit of a selected rank, which is also at most half of a component's samples.
        max_clusters: Upper limit of the number of k-means components.
        rank: Principal directions per component. None maximizes the likelihood of a holdout from the
            expert's training data, as it does for `tails` and `floor`.
        tails: Degrees of freedom.
        floor: Variance added to every direction, relative to the within-component variance.
    """

    scorer = StudentMixture
    recipe = None
    search_space = {
        "rank": Range(4, 128, log=True),
        "tails": Range(1.0, 100.0, log=True),
        "floor": Range(1e-3, 1.0, log=True),
    }

    def __init__(self, shape: Shape, **settings: Any) -> None:
        super().__init__(shape, **settings)
        self.uses = Uses(all_data=False, labels=self.scorers[0].labels and shape.labelled)

    def scores(self, x: Tensor, batch_size: int | None = None) -> Tensor:
        # On narrow inputs, the overhead of one call per expert dominates smaller batches.
        return super().scores(
            x, batch_size or (4096 if self.shape.features <= MAX_LARGE_BATCH_FEATURES else 1024)
        )

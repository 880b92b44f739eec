"""The `forest` gate."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from gatelab.gates.defaults import get_tree_count
from gatelab.gates.numerics.targets import Targets, sample_rows
from gatelab.gates.numerics.trees import Tree, TreeEnsemble, convert_tree, select_largest
from gatelab.gates.regression import RegressionGate, Target
from gatelab.models.recipe import Range
from gatelab.samples import Shape
from gatelab.utils.errors import InputError, require_positive

MAX_SAMPLES_PER_TREE = 20_000
MAX_DEPTH = 48
MAX_SPLIT_CLASSES = 200  # More outputs are projected to `PROJECTED_OUTPUTS` for selecting splits.
PROJECTED_OUTPUTS = 16
MAX_LEAF_CLASSES = 4
MAX_SPLIT_FEATURES = 48
SMOOTHING = 0.01


class ForestGate(RegressionGate):
    """A forest of randomized decision trees, grown by scikit-learn and stored as tensors.

    Extremely randomized trees (Geurts, Ernst and Wehenkel 2006), or a random forest (Breiman 2001). The score
    is the log of an expert's fraction of the votes, after weighting that corrects for experts' sizes. With
    outcomes, it is the mean observed quality in the sample's leaves.

    Each tree is grown on at most 20,000 samples, which bounds its size. The gate stores thresholds and
    leaf means, and no training sample.

    Args:
        shape: Dimensions of the routing problem.
        trees: Number of trees. None is 100, or up to 400 with outcomes and few samples, where small errors in
            the predicted quality change the route.
        method: `extra` draws thresholds at random. `random` optimizes them on a bootstrap sample.
        min_leaf: Minimum samples per leaf. None is 1, or 3 with outcomes.
        max_features: Fraction of the features that a split considers. None is a third, up to 48 features
            or the square root of their number.
        target: Predict classes or experts.
    """

    search_space = {
        "method": ["extra", "random"],
        "min_leaf": Range(1, 30, log=True),
        "max_features": Range(0.02, 1.0, log=True),
    }

    def __init__(
        self,
        shape: Shape,
        trees: int | None = None,
        method: Literal["extra", "random"] = "extra",
        min_leaf: int | None = None,
        max_features: float | None = None,
        target: Target = "class",
    ) -> None:
        super().__init__(shape, target)
        require_positive(trees=trees, min_leaf=min_leaf)
        self.tree_count, self.method = trees, method
        self.tree_settings = get_tree_settings(shape, min_leaf, max_features)
        self.trees = TreeEnsemble()

    def predict(self, x: Tensor) -> Tensor:
        totals = self.trees(x)
        if not self.shape.outcomes:
            return totals / totals.sum(1, keepdim=True)
        experts = self.shape.experts
        if self.trees.output_count == experts:
            return totals / len(self.trees.roots)
        return totals[:, :experts] / (totals[:, experts:] + 1)  # One pseudo-leaf holds the expert's mean.

    def pool_outputs(self, outputs: Tensor) -> Tensor:
        return (outputs.unflatten(1, (self.shape.experts, -1)).sum(2) + SMOOTHING).log()

    def fit_targets(self, x: Tensor, targets: Targets) -> None:
        from scipy.sparse import csr_array

        features, values = x.cpu().numpy(), targets.values.cpu().numpy()
        split_targets = np.nan_to_num(values)
        leaf_targets: Any = split_targets
        if targets.is_one_hot:
            cells = targets.weights.cpu().numpy(), (np.arange(len(x)), values)
            leaf_targets = csr_array(cells, (len(x), targets.output_count))
            if targets.output_count > MAX_SPLIT_CLASSES:
                split_targets = torch.randn(targets.output_count, PROJECTED_OUTPUTS).numpy()[values]
        elif np.isnan(values).any():
            leaf_targets = np.hstack([split_targets, np.isfinite(values)])
        tree_count = self.tree_count or get_tree_count(self.shape, len(x))
        trees = [self._grow_tree(features, split_targets, leaf_targets) for _ in range(tree_count)]
        self.trees.set_trees(trees, leaf_targets.shape[1])
        self.trees.to(x.device)

    def _grow_tree(self, features: np.ndarray, split_targets: np.ndarray, leaf_targets: Any) -> Tree:
        from scipy.sparse import csr_array

        rows: Any = slice(None)
        if self.method == "random":
            rows = torch.randint(len(features), (min(len(features), MAX_SAMPLES_PER_TREE),)).numpy()
        elif len(features) > MAX_SAMPLES_PER_TREE:
            rows = sample_rows(torch.from_numpy(features), MAX_SAMPLES_PER_TREE).numpy()
        features = features[rows]
        estimator = grow_tree(features, split_targets[rows], self.method, self.tree_settings)
        nodes = estimator.apply(features, check_input=False)
        _, leaves, counts = np.unique(nodes, return_inverse=True, return_counts=True)
        means = csr_array((1 / counts[leaves], (leaves, np.arange(len(leaves))))) @ leaf_targets[rows]
        if self.shape.outcomes:
            return convert_tree(estimator, means.astype(np.float32), np.arange(means.shape[1]))
        return convert_tree(estimator, *select_largest(means, MAX_LEAF_CLASSES))


def get_tree_settings(shape: Shape, min_leaf: int | None, max_features: float | None) -> dict[str, Any]:
    """Return the arguments of scikit-learn's decision trees, with the defaults of `ForestGate`."""
    if max_features is not None and not 0 < max_features <= 1:
        raise InputError(f"max_features must be in (0, 1], not {max_features}.")
    default_count = max(shape.features**0.5, min(shape.features / 3, MAX_SPLIT_FEATURES))
    return {
        "min_samples_leaf": min_leaf or (3 if shape.outcomes else 1),
        "max_features": max_features or round(default_count),
        "max_depth": MAX_DEPTH,
    }


def grow_tree(
    features: np.ndarray, targets: np.ndarray, method: str, settings: dict[str, Any], weights: Any = None
) -> Any:
    """Fit a classification tree on integer targets, or a regression tree on a matrix."""
    import sklearn.tree  # Imported lazily: a router does not need it.

    tree_type = (
        sklearn.tree.DecisionTreeClassifier if targets.ndim == 1 else sklearn.tree.DecisionTreeRegressor
    )
    splitter = "random" if method == "extra" else "best"
    estimator = tree_type(splitter=splitter, random_state=int(torch.randint(2**31, ())), **settings)
    with sklearn.config_context(skip_parameter_validation=True):
        return estimator.fit(features, targets, weights, check_input=False)

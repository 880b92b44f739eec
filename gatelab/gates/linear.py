"""The `linear` gate."""

from torch import Tensor

from gatelab.gates.defaults import MAX_NARROW_FEATURES
from gatelab.gates.numerics.least_squares import FeatureMap, fit_ridge
from gatelab.gates.numerics.logistic import fit_logistic
from gatelab.gates.numerics.principal_components import compute_principal_components
from gatelab.gates.numerics.targets import Targets
from gatelab.gates.regression import RegressionGate, Target
from gatelab.models.inference_cache import apply_linear
from gatelab.models.recipe import Range
from gatelab.models.trainable import register_empty_buffers
from gatelab.samples import Shape
from gatelab.utils.errors import require_positive

STRETCHED_COMPONENT_COUNT = 32
MAX_STRETCH = 10  # Larger factors would make the system ill-conditioned in float32.


class LinearGate(RegressionGate):
    """A linear model: multinomial logistic regression, or with outcomes ridge regression of the quality.

    An expert's score is the log-sum-exp of its classes' logits.

    Noisy outcomes on more than 512 features need a penalty so large that it would also shrink the effect of
    every small cluster, such as a rare task. So each of the 32 leading principal components is first scaled
    by its standard deviation relative to the last of them, which lowers its penalty.

    Args:
        shape: Dimensions of the routing problem.
        penalty: L2 penalty relative to the variance of the features. None selects it by held-out error
            within the training data.
        target: Predict classes or experts.
    """

    search_space = {"penalty": Range(1e-5, 1e2, log=True), "target": ["class", "expert"]}
    weight: Tensor  # [output_count, feature_count]
    bias: Tensor  # [output_count]

    def __init__(self, shape: Shape, penalty: float | None = None, target: Target = "class") -> None:
        super().__init__(shape, target)
        require_positive(penalty=penalty)
        self.penalty = penalty
        register_empty_buffers(self, "weight", "bias")

    def predict(self, x: Tensor) -> Tensor:
        return apply_linear(x, self.weight, self.bias)

    def pool_outputs(self, outputs: Tensor) -> Tensor:
        return self.layout.group_by_expert(outputs).logsumexp(2)

    def fit_targets(self, x: Tensor, targets: Targets) -> None:
        if targets.is_one_hot:
            self.weight, self.bias = fit_logistic(x, targets, self.penalty)
            return
        center, stretch = x.mean(0), fit_stretch(x)
        self.weight = stretch(fit_ridge(x, targets, lambda rows: stretch(rows - center), self.penalty).T)
        self.bias = -self.weight @ center


def fit_stretch(x: Tensor) -> FeatureMap:
    """Return the symmetric linear map that scales the leading principal components of a wide `x`."""
    if x.shape[1] <= MAX_NARROW_FEATURES or len(x) <= 2 * STRETCHED_COMPONENT_COUNT:
        return lambda rows: rows
    values, directions = compute_principal_components(x, STRETCHED_COMPONENT_COUNT)
    factors = (values / values[-1].clamp(min=1e-12)).clamp(1, MAX_STRETCH)
    return lambda rows: rows.addmm(rows @ directions * (factors - 1), directions.T)

"""The `pca_kernel` gate."""

from torch import Tensor

from gatelab.gates.kernel import KernelGate
from gatelab.gates.numerics.principal_components import compute_principal_components
from gatelab.gates.numerics.targets import Targets
from gatelab.gates.regression import Target
from gatelab.models.recipe import Range
from gatelab.models.trainable import register_empty_buffers
from gatelab.samples import Shape
from gatelab.utils.errors import require_positive


class PCAKernelGate(KernelGate):
    """The `kernel` gate on the leading principal components of the input.

    Kernel ridge regression on z = x V, where V holds the principal directions of the training data. It suits
    noisy outcomes on wide inputs. There, what can be learned is mostly which expert suits which topic or
    task, and a few components separate those clusters.

    Args:
        shape: Dimensions of the routing problem.
        components: Number of principal components.
        landmarks: Maximum number of landmarks.
        gamma: Inverse squared bandwidth, as in `kernel`.
        penalty: Relative ridge penalty. None selects it by held-out error within the training data.
        target: Regress one-hot classes or one-hot experts.
    """

    search_space = {"components": Range(4, 128, log=True), "gamma": Range(0.25, 8.0, log=True)}
    basis: Tensor  # [feature_count, component_count]

    def __init__(
        self,
        shape: Shape,
        components: int = 16,
        landmarks: int = 500,
        gamma: float = 1.0,
        penalty: float | None = None,
        target: Target = "class",
    ) -> None:
        super().__init__(shape, landmarks, gamma, penalty, target)
        require_positive(components=components)
        self.component_count = components
        register_empty_buffers(self, "basis")

    def predict(self, x: Tensor) -> Tensor:
        return super().predict(x @ self.basis)

    def fit_targets(self, x: Tensor, targets: Targets) -> None:
        self.basis = compute_principal_components(x, self.component_count)[1]
        super().fit_targets(x @ self.basis, targets)

"""The executable contract of a gating function, which `gatelab check` runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from gatelab.gates.checks import Check, require, run_checks
from gatelab.gates.weights import serialize_state
from gatelab.models.gating import Assignment, Gating, GatingType
from gatelab.utils.seeds import use_seed

FEATURE_COUNT, EXPERT_COUNT, BATCH_SIZE, STEP_COUNT = 16, 8, 64, 60
TOP_K_VALUES = (1, 2)
REQUIRED_CHECKS = ("shape", "fits", "finite")  # later checks depend on these
CHECKS = (
    *REQUIRED_CHECKS,
    "gradient",
    "sparsity",
    "batch_independence",
    "seeding",
    "untouched_inputs",
    "reload",
)


@dataclass
class GatingChecker:
    """Checks a gating function with `top_k=2`. A check's docstring is the advice shown if it raises."""

    gating_type: GatingType
    settings: Mapping[str, Any]

    def run_checks(self) -> list[Check]:
        """Run `CHECKS` in order, and stop if one of `REQUIRED_CHECKS` fails."""
        with use_seed(0), torch.enable_grad():
            self.x = torch.randn(BATCH_SIZE, FEATURE_COUNT)
            return run_checks(self, CHECKS, REQUIRED_CHECKS)

    def check_shape(self) -> None:
        """__init__ takes (feature_count, expert_count, top_k), and forward(x) returns an Assignment."""
        for training in (True, False):
            output = self._build_gating().train(training)(self.x.clone())
            require(
                isinstance(output, Assignment),
                f"forward returned {type(output).__name__}; expected gatelab.Assignment(weights, aux_loss).",
            )
            require(
                output.weights.shape == (BATCH_SIZE, EXPERT_COUNT) and output.weights.is_floating_point(),
                f"weights is {output.weights.dtype} {list(output.weights.shape)}; expected floats "
                f"[batch_size={BATCH_SIZE}, expert_count={EXPERT_COUNT}], zero where not selected.",
            )
            shape = list(torch.as_tensor(output.aux_loss).shape)
            require(not shape, f"aux_loss has shape {shape}; expected a scalar.")

    def check_fits(self) -> None:
        """The gating function must support repeated steps of gradient descent."""
        self.gating = self._fit_gating()
        self.weights = _compute_weights(self.gating, self.x)

    def check_finite(self) -> None:
        """Weights and aux_loss must be finite for any finite input."""
        x = torch.cat([self.x, 100 * self.x, torch.zeros(1, FEATURE_COUNT)])
        for output in (self.gating(x.clone()), self._build_gating()(x.clone())):
            require(
                output.weights.isfinite().all() and torch.as_tensor(output.aux_loss).isfinite(),
                "weights or aux_loss is NaN or infinite. Add a small floor before each division and log.",
            )

    def check_gradient(self) -> None:
        """The task loss must be differentiable with respect to the gating function's parameters."""
        gating = self._build_gating()
        if parameters := [parameter for parameter in gating.parameters() if parameter.requires_grad]:
            loss = (gating(self.x.clone()).weights * torch.randn(BATCH_SIZE, EXPERT_COUNT)).sum()
            gradients = (
                torch.autograd.grad(loss, parameters, materialize_grads=True) if loss.requires_grad else ()
            )
            require(
                any(gradient.abs().max() > 1e-5 for gradient in gradients),
                "No gradient reaches the parameters through weights. Weight the selected experts by their "
                "scores: do not detach them, use a one-hot vector, or renormalise a single weight to 1.",
            )

    def check_sparsity(self) -> None:
        """A sample must not select more experts than the class attribute `selection` declares."""
        selection = self.gating.selection
        for top_k in TOP_K_VALUES:
            counts = (_compute_weights(self._fit_gating(top_k), self.x) != 0).sum(1).float()
            limit = self.gating.count_active_experts(EXPERT_COUNT, top_k)
            count = counts.mean() - 1 if selection == "variable" else counts.max()  # the mean may exceed by 1
            require(
                count <= limit,
                f"With top_k={top_k}, samples select {counts.mean():.1f} experts on average "
                f"and up to {counts.max():.0f}; expected {limit} for selection={selection!r}. Set the other "
                'weights to exactly 0, or declare selection = "all" or "variable".',
            )
            require(counts.any(), "All weights are 0, so no expert is selected.")

    def check_batch_independence(self) -> None:
        """In evaluation mode, forward must accept any batch size, including 1."""
        order = torch.randperm(BATCH_SIZE)
        for size in (1, 7, BATCH_SIZE):
            weights = torch.cat([_compute_weights(self.gating, rows) for rows in self.x[order].split(size)])
            require(
                torch.allclose(weights, self.weights[order], rtol=1e-3, atol=1e-5),
                f"A row's weights change in shuffled batches of {size}. Balance over the batch, update state "
                "and draw random numbers only if self.training.",
            )

    def check_seeding(self) -> None:
        """A second fit with the same seed must give the same weights."""
        require(
            self._has_same_weights(self._fit_gating()),
            "Two fits with one seed differ. Draw random numbers from torch's global generator.",
        )

    def check_untouched_inputs(self) -> None:
        """The experts read the same features, so forward must not modify them."""
        for training in (True, False):
            self._build_gating().train(training)(x := self.x.clone())
            require(x.equal(self.x), "forward modified its input. Write `x = x * m`, not `x *= m`.")

    def check_reload(self) -> None:
        """All state must be in parameters and buffers that the constructor registers."""
        gating = self._build_gating(seed=2)
        gating.load_state_dict(safetensors.torch.load(serialize_state(self.gating.state_dict())))
        require(
            self._has_same_weights(gating.eval()),
            "Weights change after saving and loading. Store state with register_buffer or in parameters.",
        )

    def _build_gating(self, top_k: int = 2, seed: int = 1) -> Gating:
        with use_seed(seed):
            return self.gating_type.build(FEATURE_COUNT, EXPERT_COUNT, top_k, self.settings)

    def _fit_gating(self, top_k: int = 2) -> Gating:
        """Train it with linear experts on a regression task, and return it in evaluation mode."""
        gating = self._build_gating(top_k)
        with use_seed(1):
            experts = torch.nn.Linear(FEATURE_COUNT, EXPERT_COUNT)
            optimizer = torch.optim.Adam([*gating.parameters(), *experts.parameters()], lr=0.03)
            for x in torch.randn(STEP_COUNT, BATCH_SIZE, FEATURE_COUNT):
                assignment = gating(x.clone())
                error = (assignment.weights * experts(x)).sum(1) - x[:, 0].abs()
                optimizer.zero_grad()
                (error.square().mean() + assignment.aux_loss).backward()
                optimizer.step()
        return gating.eval()

    def _has_same_weights(self, gating: Gating) -> bool:
        return torch.allclose(_compute_weights(gating, self.x), self.weights, rtol=1e-4, atol=1e-6)


@torch.no_grad()
def _compute_weights(gating: Gating, x: Tensor) -> Tensor:
    return gating(x.clone()).weights

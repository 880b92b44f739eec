"""The losses of modules with one architecture as a single `torch.func.vmap` call."""

import copy
import warnings
from collections.abc import Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from gatelab.gates import Trainable
from gatelab.lightning_modules.backends.python_state import PythonState
from gatelab.lightning_modules.losses import LOSS_NAME, compute_step_values
from gatelab.lightning_modules.random_state import get_random_state, seed_all_generators
from gatelab.samples import Samples


class LossModule(nn.Module):
    """Exposes a module's `loss` as `forward`, which is the method that `functional_call` runs."""

    def __init__(self, module: Trainable) -> None:
        super().__init__()
        self.module = module

    def forward(self, **columns: Tensor) -> dict[str, Tensor]:
        return compute_step_values(self.module, Samples(**columns))


class Stack:
    """Modules whose parameters and buffers are slices of shared tensors, `[module_count, ...]`.

    The modules keep their own `Parameter` objects, so optimisers and hooks work on them as usual.
    """

    def __init__(self, modules: Sequence[Trainable]) -> None:
        self.members = [LossModule(module) for module in modules]
        self.parameters, self.buffers = stack_module_state(list(self.members))
        stacked = self.parameters | self.buffers
        for index, member in enumerate(self.members):
            for name, tensor in chain(member.named_parameters(), member.named_buffers()):
                tensor.data = stacked[name].detach()[index]

    def backpropagate(self, batch: Samples) -> dict[str, Tensor]:
        """Set each module's gradients, and return the step values, each `[module_count]`.

        Args:
            batch: The modules' batches, concatenated: `module_count * batch_size` rows.
        """
        columns = {
            name: column.unflatten(0, (len(self.members), -1))
            for name, column in vars(batch).items()
            if column is not None
        }
        values = vmap(lambda state, inputs: functional_call(self.members[0], state, (), inputs))(
            self.parameters | self.buffers, columns
        )
        trainable = {name: tensor for name, tensor in self.parameters.items() if tensor.requires_grad}
        gradients = compute_gradients(values[LOSS_NAME].sum(), list(trainable.values()))
        for name, gradient in zip(trainable, gradients, strict=True):
            if gradient is not None:
                for member, member_gradient in zip(self.members, gradient.unbind(), strict=True):
                    member.get_parameter(name).grad = member_gradient
        return values

    def separate_modules(self) -> None:
        """Give every parameter and buffer its own storage again."""
        for member in self.members:
            for tensor in chain(member.parameters(), member.buffers()):
                tensor.data = tensor.data.clone()


def compute_gradients(loss: Tensor, parameters: Sequence[Tensor]) -> list[Tensor | None]:
    """Return each parameter's gradient in the parameter's memory layout, which fused optimisers require."""
    gradients: Sequence[Tensor | None] = torch.autograd.grad(loss, parameters, allow_unused=True)
    return [
        gradient
        if gradient is None or gradient.stride() == parameter.stride()
        else torch.empty_like(parameter).copy_(gradient)
        for parameter, gradient in zip(parameters, gradients, strict=True)
    ]


def measure_pure_step(module: Trainable, batch: Samples) -> int | None:
    """Test on a copy of `module` whether its step depends only on its parameters, buffers and batch.

    Only such a step can be stacked or replayed. `vmap` rejects control flow and shapes that depend on the
    data, conversions to NumPy and random operations. The snapshots detect changes to Python state.

    Returns:
        The bytes that the step saves for its backward pass, or None if the step is not pure.
    """
    if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters()):
        return None
    saved_sizes = []

    def pack_tensor(tensor: Tensor) -> Tensor:
        saved_sizes.append(tensor.nbytes)
        return tensor.detach()

    try:
        probe: Any = copy.deepcopy(module)
        # The members of a stack differ in these values, so a step that reads them must fail.
        for part in probe.modules():
            if isinstance(part, Trainable):
                shape = part.shape
                vars(part).update(
                    seed=None,
                    shape=SimpleNamespace(
                        features=shape.features, experts=shape.experts, sample=shape.sample
                    ),
                )
        with seed_all_generators(0), warnings.catch_warnings(action="ignore"):
            initial_state = _get_mutable_state(probe)
            with torch.autograd.graph.saved_tensors_hooks(pack_tensor, lambda tensor: tensor):
                compute_step_values(probe, batch)
            if initial_state != _get_mutable_state(probe):
                return None
            Stack([probe]).backpropagate(batch)
    except Exception:  # The module then trains eagerly, where an error in its `loss` is reported.
        return None
    return sum(saved_sizes)


def _get_mutable_state(module: Trainable) -> tuple[Any, ...]:
    state = PythonState.from_module(module)
    return state, state.generator_states, get_random_state()

"""Serialization of fitted state as safetensors, which load without running code."""

from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from gatelab.gates.base import Gate
from gatelab.gates.gate_type import GateType
from gatelab.samples import Shape
from gatelab.utils.seeds import use_seed


def serialize_state(state: Mapping[str, Tensor]) -> bytes:
    """Encode a state dict. Tensors are copied because safetensors rejects views and tied weights."""
    copies = {
        k: v.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for k, v in state.items()
    }
    return safetensors.torch.save(copies)


def restore_gate(gate_type: GateType, shape: Shape, settings: Mapping[str, Any], weights: bytes) -> Gate:
    """Build a gate in eval mode from the output of `serialize_state`."""
    with use_seed(0):
        gate = gate_type.build(shape, settings)
    gate.load_state_dict(safetensors.torch.load(weights))
    return gate.eval()


def are_scores_close(first: Tensor, second: Tensor) -> bool:
    """Compare scores with a tolerance relative to the standard deviation of `first`."""
    tolerance = 1e-3 * float(first.std().nan_to_num(0, 0, 0)) + 1e-7
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-4, atol=tolerance)

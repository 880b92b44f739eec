"""The state outside tensor values that a training step can read or change.

A captured step treats this state as constant, and the members of a stack must agree on it.
"""

import pickle
import random
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from xxhash import xxh3_64_intdigest

from gatelab.gates import Trainable
from gatelab.samples import Shape

GENERATOR_TYPES = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)
# Classes and functions of these packages are compared by identity. A user's are searched for state.
LIBRARY_PACKAGES = sys.stdlib_module_names | {"gatelab", "torch", "torchvision", "numpy", "transformers"}


@dataclass
class PythonState:
    """A snapshot of a module's attributes, and of the globals and closures that the user's code refers to.

    Attributes:
        signature: Equal for modules whose steps differ only in parameter and buffer values. It omits `seed`,
            the names and classes in `shape`, and the states of random generators.
        addresses: The memory addresses of the parameters and buffers.
        generator_states: Not compared, because a step that draws no random number does not depend on them.
    """

    signature: list[Any] = field(default_factory=list)
    addresses: list[int] = field(default_factory=list)
    generator_states: list[bytes] = field(default_factory=list, compare=False)
    # Visited objects by id. Holding them prevents their ids and addresses from being reused.
    _visited: dict[int, Any] = field(default_factory=dict, compare=False)

    @staticmethod
    def from_module(module: nn.Module) -> "PythonState":
        """Take a snapshot of `module`."""
        state = PythonState()
        for tensor in chain(module.parameters(), module.buffers()):
            state._visited[id(tensor)] = tensor.detach()
            state.signature.append((tensor.shape, tensor.dtype, tensor.requires_grad))
            state.addresses.append(tensor.data_ptr())
        state._visit(module)
        return state

    def _visit(self, value: Any) -> None:
        if value is None or isinstance(value, int | float | str):
            self.signature.append(value)
        elif isinstance(value, Shape):
            self.signature.append((value.features, value.experts, value.sample))
        elif isinstance(value, dict | list | tuple | set) and not value:
            self.signature.append(())
        elif id(value) not in self._visited:
            self._visited[id(value)] = value
            self.signature.append(type(value))
            for item in self._iterate_contents(value):
                self._visit(item)

    def _iterate_contents(self, value: Any) -> Iterator[Any]:
        if isinstance(value, Mapping):
            yield from chain.from_iterable(list(value.items()))
        elif isinstance(value, list | tuple | set):
            yield from value
        elif isinstance(value, Tensor):  # not a parameter or buffer, so a stack would share it
            yield from (value.data_ptr(), value.is_inference() or value._version)
        elif isinstance(value, np.ndarray):
            yield xxh3_64_intdigest(value.tobytes())
        elif isinstance(value, GENERATOR_TYPES):
            state = value.get_state().numpy() if isinstance(value, torch.Generator) else value
            self.generator_states.append(pickle.dumps(state))
        elif isinstance(value, MethodType):
            yield from (value.__self__, value.__func__)
        elif isinstance(value, type | FunctionType):
            yield id(getattr(value, "__code__", value))
            if _is_user_defined(value):
                yield from _iterate_references(value)
        elif hasattr(value, "__dict__") and (isinstance(value, nn.Module) or _is_user_defined(type(value))):
            ignored = ("seed", "init_arguments") if isinstance(value, Trainable) else ()
            yield type(value)
            yield from (item for name, item in vars(value).items() if name not in ignored)
        elif not isinstance(value, ModuleType):
            yield repr(value)


def _is_user_defined(value: Any) -> bool:
    return str(value.__module__).partition(".")[0] not in LIBRARY_PACKAGES


def _iterate_references(value: type | FunctionType) -> Iterator[Any]:
    """Yield a class's bases and attributes, or a function's defaults, closure values and globals."""
    if isinstance(value, type):
        yield from value.__bases__
        for name, item in vars(value).items():
            if isinstance(item, FunctionType) or not name.startswith("__"):
                yield getattr(item, "fget", None) or getattr(item, "__func__", item)
        return
    yield value.__defaults__
    yield from (cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell))
    for name in _iterate_names(value.__code__):
        # A new object differs in every snapshot, so code with these side effects is never captured.
        yield object() if name in ("print", "breakpoint") else value.__globals__.get(name)


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)

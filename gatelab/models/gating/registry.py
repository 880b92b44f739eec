"""Resolves names and references of gating functions to classes and settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gatelab.models.gating.base import Gating
from gatelab.models.gating.cosine import CosineGating
from gatelab.models.gating.hash import HashGating
from gatelab.models.gating.noisy_top_k import NoisyTopKGating
from gatelab.models.gating.relu import ReLUGating
from gatelab.models.gating.sigmoid_bias import SigmoidBiasGating
from gatelab.models.gating.sinkhorn import SinkhornGating
from gatelab.models.gating.softmax import SoftmaxGating
from gatelab.models.gating.switch import SwitchGating
from gatelab.models.gating.top_k import TopKGating
from gatelab.utils import references
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.settings import Setting, get_schema, resolve_settings

BUILT_IN_GATINGS: dict[str, type[Gating]] = {
    "softmax": SoftmaxGating,
    "top_k": TopKGating,
    "noisy_top_k": NoisyTopKGating,
    "switch": SwitchGating,
    "sigmoid_bias": SigmoidBiasGating,
    "cosine": CosineGating,
    "relu": ReLUGating,
    "sinkhorn": SinkhornGating,
    "hash": HashGating,
}
SIZE_ARGUMENTS = ("feature_count", "expert_count", "top_k")


@dataclass(frozen=True)
class GatingType:
    """A gating class with its display name."""

    name: str
    cls: type[Gating]
    reference: str  # the argument of `find_gating` that resolves to this type

    @property
    def schema(self) -> dict[str, Setting]:
        schema = get_schema(self.cls)  # type: ignore[arg-type]
        return {name: each for name, each in schema.items() if name not in SIZE_ARGUMENTS}

    @property
    def user_classes(self) -> list[type]:
        """The class and those of its base classes that the user defines."""
        return list(filter(references.is_user_code, self.cls.__mro__))

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Validate `given` and fill in the defaults."""
        return resolve_settings(self.schema, given, "gating.")

    def build(self, feature_count: int, expert_count: int, top_k: int, settings: Mapping[str, Any]) -> Gating:
        return self.cls(feature_count, expert_count, top_k, **self.settings(settings))


def find_gating(gating: Any) -> GatingType:
    """Resolve a gating function.

    Args:
        gating: A built-in name, `file.py:Class`, `package.module:Class`, or a class.

    Raises:
        InputError: `gating` does not identify a subclass of `Gating`.
    """
    if isinstance(gating, type):
        cls, reference = gating, references.get_reference(gating)
    elif not isinstance(gating, str):
        raise InputError(f"gating={gating!r} is invalid; expected a name or a class, not an instance.")
    elif ":" in gating:
        cls, reference = references.load_reference(gating), references.make_absolute(gating)
    elif gating.endswith(".py"):
        raise InputError(f"gating={gating} names no class; expected {gating}:ClassName.")
    elif gating in BUILT_IN_GATINGS:
        cls = BUILT_IN_GATINGS[gating]
    else:
        raise make_choice_error("gating", gating, BUILT_IN_GATINGS)

    for name, built_in in BUILT_IN_GATINGS.items():
        if cls is built_in:
            return GatingType(name, cls, name)
    if not (isinstance(cls, type) and issubclass(cls, Gating)):
        raise InputError(f"gating={reference} must be a subclass of gatelab.Gating.")
    return GatingType(cls.__name__, cls, reference)


def is_gating_class(value: Any) -> bool:
    """Return whether `value` is a subclass of `Gating`, or a reference such as `file.py:Class` to one."""
    # `sklearn:NAME` is a gate's name, not a reference.
    is_reference = isinstance(value, str) and ":" in value and not value.startswith("sklearn:")
    cls = references.load_reference(value) if is_reference else value
    return isinstance(cls, type) and issubclass(cls, Gating)

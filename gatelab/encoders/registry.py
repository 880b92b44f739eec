"""Encoders by name."""

import inspect
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from gatelab.encoders.base import Encoder
from gatelab.encoders.conversion import get_feature_count
from gatelab.encoders.image import ImageEncoder
from gatelab.encoders.ngrams import NgramEncoder
from gatelab.encoders.patches import PatchEncoder
from gatelab.encoders.pixels import PixelEncoder
from gatelab.encoders.pretrained import Pretrained
from gatelab.encoders.random_conv import RandomConvEncoder
from gatelab.encoders.sentence_model import SentenceEncoder
from gatelab.encoders.table import TableEncoder
from gatelab.encoders.timm_model import TimmEncoder
from gatelab.encoders.vector import VectorEncoder
from gatelab.samples import Raw, Table, Vectors
from gatelab.utils import references
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.seeds import use_seed
from gatelab.utils.settings import resolve_settings

ENCODERS: dict[str, type[Encoder]] = {
    "patches": PatchEncoder,
    "pixels": PixelEncoder,
    "random_conv": RandomConvEncoder,
    "image": ImageEncoder,
    "vector": VectorEncoder,
    "table": TableEncoder,
    "ngrams": NgramEncoder,
    "timm:NAME": TimmEncoder,
    "text:NAME": SentenceEncoder,
}
# Classes that were passed from Python. Those of a script or notebook cannot be imported by their reference.
_classes_by_reference: dict[str, type[Encoder]] = {}


def list_encoders() -> dict[str, str]:
    """Return each built-in encoder's name with a one-line summary."""
    return {name: (inspect.getdoc(cls) or "").splitlines()[0] for name, cls in ENCODERS.items()}


def is_reference(name: str) -> bool:
    """Return whether `name` is `file.py:Class` or `package.module:Class`, not a built-in encoder."""
    return ":" in name and f"{name.partition(':')[0]}:NAME" not in ENCODERS


def get_encoder_name(encoder: Any) -> str:
    """Return the string that stands for a value of `encoder=`, which from Python may be a class.

    Raises:
        InputError: If `encoder` is neither a string nor a subclass of `Encoder`.
    """
    if isinstance(encoder, str):
        return references.make_absolute(encoder) if is_reference(encoder) else encoder
    cls = _require_encoder_class(encoder)
    name = next((name for name, known in ENCODERS.items() if known is cls), references.get_reference(cls))
    _classes_by_reference[name] = cls
    return name


def get_encoder_class(name: str) -> type[Encoder]:
    """Return the class for `encoder=name`. Its constructor's signature is the schema of `encoder.*`."""
    if is_reference(name):
        return _classes_by_reference.get(name) or _require_encoder_class(references.load_reference(name))
    if name.endswith(".py"):
        raise InputError(f"encoder={name} must also name the class, as in {name}:MyEncoder.")
    family, _, model = name.partition(":")
    if (key := f"{family}:NAME" if model else name) not in ENCODERS:
        raise make_choice_error("encoder", name, ENCODERS)
    return ENCODERS[key]


def make_encoder(name: str | type[Encoder], settings: Mapping[str, Any] = MappingProxyType({})) -> Encoder:
    """Build an unfitted encoder.

    Args:
        name: A value of `encoder=`, such as `table`, `timm:resnet18.a1_in1k` or `file.py:Class`; or a class.
        settings: Values of `encoder.*`.

    Raises:
        InputError: If the name or a setting is invalid.
    """
    cls = get_encoder_class(name := get_encoder_name(name))
    resolved = resolve_settings(cls, settings, "encoder.")
    family, _, model = name.partition(":")
    if is_reference(name):
        with use_seed(0):
            encoder = cls(**resolved)
        if not hasattr(encoder, "facts"):
            raise InputError(f"{cls.__name__}.__init__ must call super().__init__().")
        encoder.reference = name
    elif issubclass(cls, Pretrained):
        encoder = cls(model, **resolved)
        encoder.name = f"{family}:{encoder.model}"
    else:
        encoder = cls(**resolved)
        encoder.name = name
    encoder.settings = resolved
    return encoder


def default_encoder(raws: Sequence[Raw]) -> str:
    """Return the name of the default encoder for `raws`. Raises `InputError` if no encoder takes them."""
    kinds = {raw.kind for raw in raws}
    if kinds == {"text"}:
        return "ngrams"
    if kinds == {"image"}:
        return "patches"
    if kinds == {"table"}:
        return "table"
    if "text" in kinds:
        other = next(raw for raw in raws if raw.kind != "text")
        raise InputError(
            f"Some experts have texts and others {other.describe()}, and no encoder takes both. "
            "The input type already identifies these experts, so make one suite for each type."
        )
    widths = {get_feature_count(raw) for raw in raws if isinstance(raw, Vectors | Table)}
    return "vector" if "image" not in kinds and len(widths) == 1 else "pixels"


def _require_encoder_class(cls: Any) -> type[Encoder]:
    if not (isinstance(cls, type) and issubclass(cls, Encoder)):
        given = cls.__name__ if isinstance(cls, type) else f"<{type(cls).__name__} instance>"
        raise InputError(f"encoder={given} must be an encoder's name or a subclass of gatelab.Encoder.")
    if inspect.isabstract(cls):
        raise InputError(f"The encoder {cls.__name__} must implement encode(self, batch).")
    return cls

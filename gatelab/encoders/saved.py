"""Saves a fitted encoder as JSON and safetensors, so that loading it runs no code."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save

from gatelab.encoders.base import Encoder
from gatelab.encoders.format1_ngrams import Format1NgramEncoder
from gatelab.encoders.registry import is_reference, make_encoder
from gatelab.encoders.user_code import are_close, compute_user_source, encode_probe
from gatelab.samples import Form
from gatelab.utils.errors import InputError
from gatelab.utils.files import read_json, write_bytes, write_json

DESCRIPTION = "encoder.json"
TENSORS = "encoder.safetensors"
PROBE_KEY = "__probe__"

# Maps the reference of a user's encoder to the class or reference to use, or raises `InputError`.
ClassResolver = Callable[[str], Any]


def save_encoder(encoder: Encoder, directory: Path) -> None:
    """Write `encoder` into `directory`. A pretrained model or a user's class is named, not copied."""
    description = {"name": encoder.name, "version": encoder.version, "settings": encoder.settings}
    description |= {"form": asdict(encoder.form), "facts": encoder.facts}
    tensors = encoder.tensors
    if encoder.reference:
        description |= {"reference": encoder.reference, "source": compute_user_source(type(encoder))}
        if encoder.facts["is_restorable"]:
            tensors = tensors | {PROBE_KEY: encode_probe(encoder)}
        else:  # Its state may not be serializable.
            description["facts"], tensors = {"is_restorable": False}, {}
    write_bytes(
        directory / TENSORS, save({name: each.contiguous().clone() for name, each in tensors.items()})
    )
    write_json(directory / DESCRIPTION, description)


def load_encoder(directory: Path, resolve_class: ClassResolver | None = None) -> Encoder:
    """Load the encoder that `save_encoder` wrote.

    Args:
        directory: Holds the encoder's two files.
        resolve_class: Supplies the class of a user's encoder. Without it, no user code is imported.

    Raises:
        InputError: If a file is missing or corrupt, or a user's class is unavailable or has changed.
    """
    try:
        description, tensors = read_json(directory / DESCRIPTION), load((directory / TENSORS).read_bytes())
        name, settings, version = description["name"], description["settings"], description.get("version", 1)
        form, facts = Form.from_json(description["form"]), dict(description["facts"])
        if is_reference(name):
            raise ValueError(f"{name!r} is not the name of an encoder")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(f"The encoder saved in {directory} is missing or damaged: {error}") from error

    if reference := description.get("reference"):
        encoder = _make_user_encoder(description, resolve_class)
    else:
        encoder = Format1NgramEncoder() if (name, version) == ("ngrams", 1) else make_encoder(name, settings)
    if (name, version) == ("table", 1) and "mean" in tensors:
        tensors["offset"] = tensors.pop("mean")
    probe = tensors.pop(PROBE_KEY, None)
    encoder.name, encoder.settings, encoder.version = name, settings, version
    encoder.form, encoder.facts, encoder.tensors = form, facts, tensors
    if reference and probe is not None:
        # Equal outputs permit moved or edited code. The source decides only where there are none to compare.
        is_same_source = description["source"] == compute_user_source(type(encoder))
        if not (are_close(encode_probe(encoder), probe) if probe.numel() else is_same_source):
            raise InputError(
                f"The encoder {name} has changed since it was fitted. Restore it, or compare again."
            )
    return encoder


def _make_user_encoder(description: dict[str, Any], resolve_class: ClassResolver | None) -> Encoder:
    name, reference = description["name"], description["reference"]
    if not description["facts"].get("is_restorable"):
        raise InputError(
            f"The encoder {name} cannot be exported, because part of its fitted state is lost when it is "
            "saved. Keep that state in self.tensors (tensors) and self.facts (JSON values)."
        )
    if resolve_class is None:
        raise InputError(f"The saved encoder is the user's class {reference}, which was not allowed.")
    return make_encoder(resolve_class(reference), description["settings"])

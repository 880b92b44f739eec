"""Checks of a user's encoder class, which can break assumptions that hold for the built-in ones."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gatelab.samples import Form, Images, Raw, Table, Texts, Vectors
from gatelab.utils import references
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError
from gatelab.utils.seeds import use_seed

if TYPE_CHECKING:
    from gatelab.encoders.base import Encoder

PROBE_TEXTS = ("What is the time?", "Please send 12 of them to my office.", "Größe: 你好!", "a")
TOLERANCE = 1e-3  # Relative to the largest feature.


def compute_user_source(cls: type) -> str:
    """Return a digest of the code of `cls` and its base classes, excluding gatelab's and torch's."""
    classes = [base for base in cls.__mro__ if references.is_user_code(base) and base.__module__ != "abc"]
    return references.compute_source_digest(*classes)


def inspect_user_encoder(encoder: "Encoder", batch: Raw) -> None:
    """Record in `encoder.facts` the output shape, a digest of the outputs, and whether it can be restored.

    Raises:
        InputError: If a sample's features depend on the rest of its batch, or differ between calls.
    """
    features = encoder.encode_batch(batch)
    singles = [encoder.encode_batch(sample) for sample in batch.iter_batches(1)]
    if any(single.shape[1:] != features.shape[1:] for single in singles) or not are_close(
        torch.cat(singles), features
    ):
        raise InputError(
            f"{encoder.name}.encode gives a sample different features alone and in a batch. It must be "
            "deterministic and treat rows independently: compute any statistics in fit_state."
        )
    encoder.facts["sample"] = list(features.shape[1:])
    encoder.facts["is_restorable"] = _can_restore(encoder, batch, features)
    # The outputs reveal a changed checkpoint, which the source does not. Rounding absorbs float noise.
    encoder.facts["output_digest"] = compute_digest(
        [f"{total:.3g}" for total in features.flatten(1).norm(dim=1)]
    )


def encode_probe(encoder: "Encoder") -> Tensor:
    """Return the features of fixed synthetic samples, or an empty tensor if they do not test the encoder."""
    with suppress(Exception):  # A user's encoder may reject synthetic samples in any way.
        features = encoder(_make_probe(encoder.form))
        if (features != features[0]).any():
            return features
    return torch.empty(0)


def are_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether two feature tensors are equal up to floating-point noise."""
    if actual.shape != expected.shape or not expected.numel():
        return False
    tolerance = TOLERANCE * float(expected.nan_to_num().abs().max())
    return torch.allclose(actual.float(), expected.float(), rtol=0, atol=tolerance, equal_nan=True)


def _can_restore(encoder: "Encoder", batch: Raw, expected: Tensor) -> bool:
    with suppress(Exception), use_seed(0):  # Missing state can raise anything.
        restored = type(encoder)(**encoder.settings)
        restored.form, restored.facts = encoder.form, json.loads(json.dumps(encoder.facts))
        restored.tensors = {name: tensor.clone() for name, tensor in encoder.tensors.items()}
        return are_close(restored.encode_batch(batch), expected)
    return False


def _make_probe(form: Form) -> Raw:
    generator, count = np.random.RandomState(0), len(PROBE_TEXTS)  # NumPy keeps this stream stable.
    match form.kinds[0]:
        case "text":
            return Texts(PROBE_TEXTS)
        case "vector":
            return Vectors(generator.rand(count, form.widths[0]))
        case "image":
            return Images(generator.randint(0, 256, (count, *(form.only_size or (32, 32)), 3), np.uint8))
    import pandas as pd

    strings = {*form.categorical, *form.text_features}
    columns = {name: PROBE_TEXTS if name in strings else generator.rand(count) for name in form.headers[0]}
    return Table(pd.DataFrame(columns), text_columns=form.text_features)

"""Normalize and order the names of classes and experts."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gatelab.samples.table import normalize_name

INTEGER_PATTERN = re.compile(r"([-+]?\d+)(?:[.,]0+)?")
FINAL_PERIOD_PATTERN = re.compile(r"(?<=\w\w)\.$")
SCIENTIFIC_PATTERN = re.compile(r"[-+]?\d(\.\d+)?[eE][-+]\d\d")  # as printf writes; 1E5 may be a code


def normalize_label(label: str) -> str:
    """Return the spelling of a label that is independent of its file format: 1 for 1.0, True for TRUE."""
    label = unicodedata.normalize("NFC", label)
    if label.lower() in ("true", "false"):
        return label.capitalize()
    if SCIENTIFIC_PATTERN.fullmatch(label):
        label = repr(float(label))
    return match[1] if (match := INTEGER_PATTERN.fullmatch(label)) else label


def merge_spellings(labels: Sequence[str], counts: NDArray[np.int64]) -> list[str]:
    """Replace each label by the most frequent one that differs only in case, spacing or a final period.

    Single letters keep their case, because A and a are different classes in handwriting data.

    Args:
        labels: The labels.
        counts: The number of samples with each label, `[labels]`.
    """
    keys = [
        FINAL_PERIOD_PATTERN.sub("", normalize_name(label)) if len(label) > 1 else label for label in labels
    ]
    preferred: dict[str, str] = {}
    for index in np.argsort(-counts, kind="stable"):
        preferred.setdefault(keys[index], labels[index])
    return [preferred[key] for key in keys]


def sort_labels(labels: Sequence[str], explicit_order: Sequence[str]) -> tuple[str, ...]:
    """Sort distinct labels: those in `explicit_order`, then integers by value, then strings.

    This is scikit-learn's class order, which users' models follow in their score columns.
    """
    ranks = {label: rank for rank, label in enumerate(explicit_order)}

    def get_sort_key(label: str) -> tuple[int, float, str]:
        return (
            ranks.get(label, len(ranks)),
            float(label) if INTEGER_PATTERN.fullmatch(label) else np.inf,
            label,
        )

    return tuple(sorted(set(labels), key=get_sort_key))

"""Numeric vector samples."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gatelab.samples.array_rows import ArrayRows
from gatelab.samples.raw import PREVIEW_CHARACTERS, truncate_text
from gatelab.utils.errors import InputError


class Vectors(ArrayRows):
    """An array `[samples, width]`. Further axes are flattened for encoders and kept for expert models."""

    kind = "vector"
    masked: tuple[int, ...] = ()  # indices of the features that encoders see as 0

    @property
    def width(self) -> int:
        """The number of values per sample."""
        return math.prod(self._source.shape[1:])

    @property
    def array(self) -> NDArray[np.float64]:
        """Float64 `[samples, width]`. Float32 would lose precision in large values before scaling."""
        array = self.load().reshape(len(self), self.width).astype(np.float64, copy=False)
        array[:, list(self.masked)] = 0
        return array

    def mask(self, indices: Iterable[int]) -> Self:
        """Return these samples with the features at `indices` hidden from encoders, but not from `load`."""
        vectors = copy(self)
        vectors.masked = tuple(indices)
        return vectors

    def describe(self) -> str:
        return f"vectors of {self.width}"

    def preview(self, row: int) -> str:
        values = self.take(np.array([row])).array[0, :PREVIEW_CHARACTERS]
        return truncate_text(" ".join(f"{value:.3g}" for value in values))

    def _concatenate(self, parts: Sequence["Vectors"]) -> "Vectors":
        for part in parts:
            if part.width != self.width:
                raise InputError(f"One dataset cannot hold both {self.describe()} and {part.describe()}.")
        shape = self._source.shape[1:]
        return Vectors(np.concatenate([part.load().reshape(len(part), *shape) for part in parts])).mask(
            self.masked
        )

"""The base class of samples before encoding."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from gatelab.utils.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

Kind = Literal["image", "vector", "table", "text"]
PREVIEW_PIXELS = 96
PREVIEW_CHARACTERS = 200


class Raw(ABC):
    """A sequence of unencoded samples of one kind: the input of encoders and of users' expert models."""

    kind: ClassVar[Kind]
    bit_depth: int | None = None  # how many bits of 16-bit pixels are significant, once that is known

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: NDArray[np.int64]) -> Self:
        """Select the samples at the indices `rows`, in that order, without reading any file."""

    @abstractmethod
    def load(self) -> Any:
        """Load the samples in the type that a user's expert model receives."""

    @abstractmethod
    def compute_digests(self) -> NDArray[np.uint64]:
        """Compute a content hash per sample, `[samples]`, that is stable across processes."""

    @abstractmethod
    def describe(self) -> str:
        """Summarize the kind and shape, as in 'images 28x28 grey'."""

    @abstractmethod
    def preview(self, row: int) -> "Image | str":
        """Return a thumbnail or a short, unescaped string for the sample at index `row`."""

    @abstractmethod
    def _concatenate(self, parts: Sequence[Any]) -> "Raw":
        """Concatenate two or more `parts` of this kind. The first is `self`."""

    @staticmethod
    def concatenate(parts: Sequence["Raw"]) -> "Raw":
        """Concatenate samples in order.

        Raises:
            InputError: If `parts` differ in kind, vector width or table columns.
        """
        first = parts[0]
        for part in parts:
            if part.kind != first.kind:
                raise InputError(f"One dataset cannot hold both {first.describe()} and {part.describe()}.")
        if len(parts) == 1:
            return first
        bit_depth = get_common_bit_depth(parts)
        return first._concatenate([part.with_bit_depth(bit_depth) for part in parts]).with_bit_depth(
            bit_depth
        )

    def measure_bit_depth(self) -> int | None:
        """Return the number of bits, from 8 to 16, that 16-bit pixels use; or None if there are none."""
        return None

    def with_bit_depth(self, bit_depth: int | None) -> Self:
        """Return these samples with 16-bit pixels scaled so that `2**bit_depth - 1` is white."""
        if self.kind != "image" or bit_depth == self.bit_depth:
            return self
        scaled = copy(self)
        scaled.bit_depth = bit_depth
        return scaled

    def subsample(self, max_count: int) -> Self:
        """Select at most `max_count` evenly spaced samples."""
        return self if len(self) <= max_count else self.take(np.arange(max_count) * len(self) // max_count)

    def iter_batches(self, size: int) -> Iterator[Self]:
        """Yield consecutive batches of at most `size` samples."""
        return map(self.take, iter_index_batches(len(self), size))


def get_common_bit_depth(raws: Iterable[Raw]) -> int | None:
    """Return the bit depth that fits all of `raws`. Separate scales would reveal each image's expert."""
    return max((raw.bit_depth for raw in raws if raw.bit_depth), default=None)


def iter_index_batches(count: int, size: int) -> Iterator[NDArray[np.int64]]:
    """Yield the indices 0 to `count - 1` in consecutive batches of at most `size`."""
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def truncate_text(text: str) -> str:
    """Truncate `text` to `PREVIEW_CHARACTERS`, ending in an ellipsis if anything was cut."""
    return text if len(text) <= PREVIEW_CHARACTERS else text[: PREVIEW_CHARACTERS - 1] + "…"

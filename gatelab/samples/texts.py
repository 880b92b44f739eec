"""Text samples."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from gatelab.samples.raw import Raw, truncate_text
from gatelab.utils.errors import InputError

MAX_TEXT_CHARACTERS = 1_000_000


class Texts(Raw):
    """One string per sample.

    Args:
        strings: The texts.
        column: The normalized name of the table column that they came from, if any.

    Raises:
        InputError: If a text is longer than `MAX_TEXT_CHARACTERS`.
    """

    kind = "text"

    def __init__(self, strings: Iterable[str], column: str | None = None) -> None:
        self.strings = list(map(str, strings))
        self.column = column
        if max(map(len, self.strings), default=0) > MAX_TEXT_CHARACTERS:
            lengths = list(map(len, self.strings))
            raise InputError(
                f"Text {np.argmax(lengths) + 1} has {max(lengths):,} characters, which exceeds the limit of "
                f"{MAX_TEXT_CHARACTERS:,}. Truncate or split it."
            )

    def __len__(self) -> int:
        return len(self.strings)

    def take(self, rows: NDArray[np.int64]) -> Self:
        selection = copy(self)
        if len(rows) and rows[0] >= 0 and (np.diff(rows) == 1).all():  # A slice is ten times faster.
            selection.strings = self.strings[rows[0] : rows[-1] + 1]
        else:
            selection.strings = [self.strings[row] for row in np.asarray(rows).tolist()]
        return selection

    def load(self) -> list[str]:
        return list(self.strings)

    def compute_digests(self) -> NDArray[np.uint64]:
        digests = (xxh3_64_intdigest(string.encode(errors="surrogatepass")) for string in self.strings)
        return np.fromiter(digests, np.uint64, len(self))

    def describe(self) -> str:
        return "texts"

    def preview(self, row: int) -> str:
        return truncate_text(self.strings[row])

    def _concatenate(self, parts: Sequence["Texts"]) -> "Texts":
        return Texts((string for part in parts for string in part.strings), self.column)

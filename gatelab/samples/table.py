"""Tabular samples with named columns."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from gatelab.samples.raw import PREVIEW_CHARACTERS, Raw, truncate_text
from gatelab.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

NUMERIC_KINDS = "biuf"


def normalize_name(name: object) -> str:
    """Normalize letter case, whitespace and Unicode form, so that spellings of one name compare equal."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def strip_separators(name: object) -> str:
    """Normalize a name and remove its separators, so that `Heart Rate` equals `heart_rate`."""
    return re.sub(r"[\s_.()\[\]-]+", "", normalize_name(name))


class Table(Raw):
    """The rows of a data frame.

    Args:
        frame: The feature columns. A column is numeric if its dtype is, and otherwise categorical or text.
        aside: Normalized names of the source's other columns. A router ignores these in its input.
        text_columns: Normalized names of the feature columns that hold free text.
    """

    kind = "table"

    def __init__(
        self, frame: "pd.DataFrame", aside: Iterable[str] = (), text_columns: Iterable[str] = ()
    ) -> None:
        self.frame = frame
        self.aside = tuple(aside)
        self.text_columns = tuple(text_columns)

    @property
    def columns(self) -> dict[str, "pd.Series"]:
        """The columns by normalized name."""
        return {normalize_name(name): column for name, column in self.frame.items()}

    @property
    def names(self) -> tuple[str, ...]:
        """The normalized column names, in order."""
        return tuple(map(normalize_name, self.frame.columns))

    @property
    def categorical(self) -> tuple[str, ...]:
        """The normalized names of the categorical columns."""
        names = (
            normalize_name(name)
            for name, dtype in self.frame.dtypes.items()
            if dtype.kind not in NUMERIC_KINDS
        )
        return tuple(name for name in names if name not in self.text_columns)

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: NDArray[np.int64]) -> Self:
        return type(self)(self.frame.take(rows), self.aside, self.text_columns)

    def exclude_columns(self, names: Collection[str]) -> "Table":
        """Return the table with the columns of these normalized `names` moved to `aside`."""
        kept = [name not in names for name in self.names]
        aside = (*self.aside, *(name for name in self.names if name in names))
        return Table(
            self.frame.loc[:, kept], aside, (name for name in self.text_columns if name not in names)
        )

    def load(self) -> "pd.DataFrame":
        return self.frame.reset_index(drop=True)

    def compute_digests(self) -> NDArray[np.uint64]:
        from pandas.util import hash_array

        digests = np.zeros(len(self), np.uint64)
        for name, column in self.columns.items():
            if is_numeric_column(column):
                cells = hash_array(column.to_numpy(np.float64, na_value=np.nan))
            else:
                codes, values = column.factorize()
                cells = hash_array(np.array([*map(normalize_name, values), ""], object))[codes]
            digests += hash_array(cells ^ np.uint64(xxh3_64_intdigest(name.encode())))
        return digests

    def describe(self) -> str:
        counts = {"categorical": len(self.categorical), "text": len(self.text_columns)}
        detail = "".join(f", {count} {name}" for name, count in counts.items() if count)
        return f"table of {self.frame.shape[1]} columns{detail}"

    def preview(self, row: int) -> str:
        cells = self.frame.iloc[row, :PREVIEW_CHARACTERS].dropna().items()
        pairs = (
            f"{name}={cell:.4g}" if isinstance(cell, float) else f"{name}={cell}" for name, cell in cells
        )
        return truncate_text(", ".join(pairs))

    def _concatenate(self, parts: Sequence["Table"]) -> "Table":
        import pandas as pd

        aside = dict.fromkeys(name for part in parts for name in part.aside)
        first, *rest = (part.exclude_columns(aside) for part in parts)
        frames = [first.frame]
        for part in rest:
            if unshared := ", ".join(sorted(set(first.names) ^ set(part.names))):
                raise InputError(
                    f"The files of one table must have the same columns, but only some have {unshared}."
                )
            columns = part.columns
            frames.append(pd.DataFrame({name: columns[normalize_name(name)] for name in first.frame.columns}))
        text_columns = dict.fromkeys(name for part in (first, *rest) for name in part.text_columns)
        return Table(pd.concat(frames, ignore_index=True), aside, text_columns)


def is_numeric_column(column: "pd.Series") -> bool:
    """Return whether `column` has a boolean, integer or floating-point dtype."""
    return column.dtype.kind in NUMERIC_KINDS

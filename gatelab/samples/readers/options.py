"""Reader options."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from gatelab.utils.errors import InputError
from gatelab.utils.settings import resolve_settings


@dataclass(frozen=True)
class Options:
    """Settings that override what the readers infer from a file.

    Attributes:
        label: The column or array of class labels.
        expert: The column or array that names each sample's expert.
        split_by: The column or array that names each sample's split.
        group: The column or array whose equal values keep samples in one split.
        id: The column or array that identifies each sample.
        text: The column or array of text.
        by: The column or array to break results down by. It is never a feature or a group.
        fold: The column or array that names each sample's cross-validation fold.
        ignore: Columns to exclude.
        features: Columns to keep as features, even if they look like ids.
        categorical: Feature columns whose numbers are category codes.
        header: The 1-based row of the column names, or 0 for none.
        delimiter: The character between the cells of a row.
        decimal: The decimal separator.
        encoding: The character encoding of text files. None detects it.
        sheet: The worksheet to read from a workbook.
        arrays: How to interpret arrays with three or four axes.
        quality: The columns of the experts' recorded qualities. In a pattern, `*` matches the expert's name.
        cost: The columns of their costs, or a cost by expert name.
        direction: Whether a higher or a lower quality is better. By default higher, except in ASlib.
        supervision: "outcomes" measures the qualities by running the user's models on labelled samples.
    """

    label: str | None = None
    expert: str | None = None
    split_by: str | None = None
    group: str | None = None
    id: str | None = None
    text: str | None = None
    by: str | None = None
    fold: str | None = None
    ignore: list[str] | None = None
    features: list[str] | None = None
    categorical: list[str] | None = None
    header: int | None = None
    delimiter: str | None = None
    decimal: Literal["auto", "point", "comma"] = "auto"
    encoding: str | None = None
    sheet: str | None = None
    arrays: Literal["auto", "images", "vectors"] = "auto"
    quality: list[str] | str | None = None
    cost: list[str] | dict[Any, Any] | str | None = None
    direction: Literal["auto", "maximize", "minimize"] = "auto"
    supervision: Literal["auto", "outcomes"] = "auto"
    annotated: ClassVar[bool] = True
    partial: ClassVar[bool] = False

    @classmethod
    def from_mapping(cls, options: Mapping[str, Any]) -> Self:
        """Validate and convert a user's options.

        Raises:
            InputError: If a key is unknown or a value is invalid.
        """
        return cls(**resolve_settings(cls, options))

    def __post_init__(self) -> None:
        if self.header is not None and self.header < 0:
            raise InputError(f"header={self.header} is invalid. Expected a row number, or 0 for no header.")
        if self.delimiter is not None and not (len(self.delimiter) == 1 and self.delimiter.isascii()):
            raise InputError(f"delimiter={self.delimiter!r} is invalid. Expected one ASCII character.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f"Unknown encoding {self.encoding!r}. Try utf-8, utf-16 or cp1252.") from error


class UnannotatedOptions(Options):
    """Options for data whose annotations are not used, so that the columns they name may be absent."""

    annotated = False


class PartialOptions(Options):
    """Options for one of several experts, so that only another may have a column that a list names."""

    partial = True


def parse_options(options: Mapping[str, Any], annotated: bool, partial: bool) -> Options:
    """Validate a user's `options`, as the class that the arguments of `read_dataset` select."""
    return (UnannotatedOptions if not annotated else PartialOptions if partial else Options).from_mapping(
        options
    )

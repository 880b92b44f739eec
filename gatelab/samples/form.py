"""The input format that an encoder was fitted on, and validation against it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

from gatelab.samples.images import ImageList, Images
from gatelab.samples.raw import Kind, Raw, get_common_bit_depth, truncate_text
from gatelab.samples.table import Table
from gatelab.samples.texts import Texts
from gatelab.samples.vectors import Vectors
from gatelab.utils.errors import InputError


@dataclass(frozen=True)
class Form:
    """The kinds, sizes and columns of an encoder's training data. Column names are normalized.

    The field names are keys in saved encoders.

    Attributes:
        kinds: The kinds of sample. Empty before the encoder is fitted.
        sizes: The height and width of each image array.
        loose_images: Whether any images came individually, as files do, so that any size is valid.
        widths: The widths of vectors.
        headers: The feature columns of each table.
        categorical: The columns that were categorical in any table.
        aside: The columns of the tables that were not features.
        text_columns: The columns that text samples came from.
        text_features: The columns that were free text in any table.
        bit_depth: The number of significant bits in 16-bit images, if there were any.
        masked: The indices of the vectors' features that a leak check masked.
    """

    kinds: tuple[Kind, ...] = ()
    sizes: tuple[tuple[int, int], ...] = ()
    loose_images: bool = False
    widths: tuple[int, ...] = ()
    headers: tuple[tuple[str, ...], ...] = ()
    categorical: tuple[str, ...] = ()
    aside: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    text_features: tuple[str, ...] = ()
    bit_depth: int | None = None
    masked: tuple[int, ...] = ()

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Restore a form from its fields as parsed from JSON."""
        return cls(**{name: _convert_lists_to_tuples(value) for name, value in saved.items()})

    @property
    def columns(self) -> tuple[str, ...]:
        """The sorted union of all headers."""
        return tuple(sorted(set(chain(*self.headers))))

    @property
    def only_size(self) -> tuple[int, int] | None:
        """The height and width of all training images, if they came in arrays of one size."""
        return self.sizes[0] if len(self.sizes) == 1 and not self.loose_images else None

    def merge_with(self, raws: Sequence[Raw]) -> "Form":
        """Return a form that also accepts samples like `raws`."""
        tables = [raw for raw in raws if isinstance(raw, Table)]
        texts = [raw for raw in raws if isinstance(raw, Texts)]
        text_features = _merge_unique(self.text_features, *(table.text_columns for table in tables))
        categorical = _merge_unique(self.categorical, *(table.categorical for table in tables))
        return Form(
            kinds=_merge_unique(self.kinds, (raw.kind for raw in raws)),
            sizes=_merge_unique(self.sizes, (raw.size for raw in raws if isinstance(raw, Images))),
            loose_images=self.loose_images or any(isinstance(raw, ImageList) for raw in raws),
            widths=_merge_unique(self.widths, (raw.width for raw in raws if isinstance(raw, Vectors))),
            headers=_merge_unique(self.headers, (table.names for table in tables)),
            categorical=tuple(name for name in categorical if name not in text_features),
            aside=_merge_unique(self.aside, *(table.aside for table in tables)),
            text_columns=_merge_unique(self.text_columns, (raw.column for raw in texts if raw.column)),
            text_features=text_features,
            bit_depth=self.bit_depth if self.kinds else get_common_bit_depth(raws),
            masked=_merge_unique(self.masked, *(raw.masked for raw in raws if isinstance(raw, Vectors))),
        )

    def mask(self, raw: Raw) -> Raw:
        """Return `raw` with the features masked that were masked in training."""
        return raw.mask(self.masked) if self.masked and isinstance(raw, Vectors) else raw

    def describe(self) -> str:
        """Summarize the accepted samples, as in 'vectors of 8 or 16'."""
        size = f" of {self.only_size[1]}x{self.only_size[0]}" if self.only_size else ""
        descriptions = {
            "image": f"images{size}",
            "vector": f"vectors of {' or '.join(map(str, self.widths))}",
            "table": f"tables with the columns {truncate_text(', '.join(self.columns))}",
            "text": "texts",
        }
        return " and ".join(descriptions[kind] for kind in self.kinds)

    def check(self, raw: Raw) -> None:
        """Validate samples against this form.

        Raises:
            InputError: If `raw` has another kind, vector width, image size or set of columns.
        """
        if (
            raw.kind not in self.kinds
            or (isinstance(raw, Vectors) and raw.width not in self.widths)
            or (isinstance(raw, Images) and self.only_size not in (None, raw.size))
        ):
            raise self.make_mismatch_error(raw.describe())
        if isinstance(raw, Table):
            self._check_columns(set(raw.names))

    def make_mismatch_error(self, description: str) -> InputError:
        """Build the error for input that does not match this form. `description` summarizes the input."""
        return InputError(
            f"The input holds {description}, but the encoder was fitted on {self.describe()}. "
            "Pass samples of that form."
        )

    def _check_columns(self, actual: set[str]) -> None:
        expected = min(map(set, (*self.headers, self.columns)), key=lambda header: len(header ^ actual))
        if actual == expected:
            return
        missing = truncate_text(", ".join(sorted(expected - actual)))
        extra = truncate_text(", ".join(sorted(actual - expected)))
        differences = [f"{verb} {names}" for verb, names in (("lacks", missing), ("adds", extra)) if names]
        fix = "Add the missing columns, or run gatelab compare again to use other features."
        if not missing:
            fix = f"Exclude the extra columns with ignore=[{extra.replace(', ', ',')}]."
        raise InputError(
            f"The columns differ from those that the encoder was fitted on: "
            f"the input {' and '.join(differences)}. {fix}"
        )


def _merge_unique(*groups: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(chain(*groups)))


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value

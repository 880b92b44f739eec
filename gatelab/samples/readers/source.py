"""Samples with unvalidated annotations, and their conversion to a `Dataset`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gatelab.samples import SPLITS, ColumnInfo, Dataset, Form, Raw, Split
from gatelab.samples.readers.cells import Column, concatenate_strings, convert_to_strings
from gatelab.samples.readers.codes import convert_to_string_array, encode_distinct_values, factorize
from gatelab.samples.readers.errors import NotASuiteError
from gatelab.samples.readers.labels import merge_spellings, normalize_label, sort_labels
from gatelab.samples.readers.roles import Role, format_role, parse_split
from gatelab.utils.errors import InputError, make_choice_error

FRACTION_PATTERN = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?|[-+]?inf")
MAX_FRACTIONAL_LABELS = 20


class EncodedNames(NamedTuple):
    """A column of names as `codes`, `[samples]`, into the sorted `names`, with notes on merged spellings."""

    codes: NDArray[np.int64]
    names: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Source:
    """Samples with their annotation columns as stored. Every reader produces this type.

    Attributes:
        raw: The samples.
        columns: The cells of each role, one per sample.
        origin: The file's path, or a description of in-memory data.
        row_numbers: The 1-based row of each sample in its file. None means 1, 2, 3 and so on.
        notes: What the reader excluded or assumed.
        class_order: The class names in the user's order, if the data specifies one.
        file_names: The file of each sample, if there are several.
        metadata: The cells of the other columns that are not features, or their codes once numbered.
        explicit_features: As in `Dataset`.
        column_infos: The role of each column or array.
    """

    raw: Raw
    columns: dict[Role, Column] = field(default_factory=dict)
    origin: str = ""
    row_numbers: NDArray[np.int64] | None = None
    notes: tuple[str, ...] = ()
    class_order: tuple[str, ...] = ()
    file_names: NDArray[np.object_] | None = None
    metadata: dict[str, Column | NDArray[np.int64]] = field(default_factory=dict)
    explicit_features: tuple[str, ...] = ()
    column_infos: tuple[ColumnInfo, ...] = ()

    def __len__(self) -> int:
        return len(self.raw)

    def take(self, rows: NDArray[np.int64]) -> "Source":
        """Select the samples at the indices `rows`."""
        return replace(
            self,
            raw=self.raw.take(rows),
            columns={role: column.take(rows) for role, column in self.columns.items()},
            row_numbers=rows + 1 if self.row_numbers is None else self.row_numbers[rows],
            file_names=None if self.file_names is None else self.file_names[rows],
            metadata={name: column.take(rows) for name, column in self.metadata.items()},
        )

    def scale_images(self, expects: Form) -> "Source":
        """Return a copy whose 16-bit images have a fitted encoder's bit depth, or else the measured one."""
        bit_depth = expects.bit_depth if expects.kinds else self.raw.bit_depth or self.raw.measure_bit_depth()
        return replace(self, raw=self.raw.with_bit_depth(bit_depth))

    def add_notes(self, *notes: str) -> "Source":
        """Return a copy with `notes` appended."""
        return replace(self, notes=self.notes + notes)

    def assign_split(self, split: Split | None) -> "Source":
        """Return a copy with every sample in `split`. None changes nothing."""
        return (
            replace(self, columns=self.columns | {"split_by": pa.repeat(split, len(self))}) if split else self
        )

    def drop_annotations(self) -> "Source":
        """Return a copy whose only annotation is the id."""
        return replace(self, columns={"id": self.columns["id"]} if "id" in self.columns else {}, metadata={})

    def to_dataset(self) -> Dataset:
        """Validate and encode the annotations.

        Raises:
            InputError: If there are no samples, or a label or split is empty or invalid.
        """
        if not len(self):
            raise InputError(f"{self.origin} holds no samples.")
        y, class_names, notes = self._encode_labels() if self._has_role("label") else (None, (), ())
        split = self._encode_splits() if self._has_role("split_by") else None
        group = self._encode_groups("group") if self._has_role("group") else None
        folds = self._encode_names("fold") if self._has_role("fold") else None
        return Dataset(
            raw=self.raw,
            y=y,
            class_names=class_names,
            group=group,
            split=split,
            ids=convert_to_string_array(self.columns["id"]) if self._has_role("id") else None,
            origin=self.origin,
            notes=self.notes + notes,
            by=self._get_values("by") if "by" in self.columns else None,
            fold=np.array(folds.names)[folds.codes] if folds else None,
            row_numbers=self._get_row_numbers(),
            file_names=self.file_names,
            metadata=self._encode_metadata(),
            explicit_features=self.explicit_features,
            columns=self.column_infos,
        )

    def split_by_expert(self) -> dict[str, "Source"]:
        """Partition the samples by the expert column, or else by their worksheet or partition.

        Raises:
            InputError: If there is no expert column, or one of its cells is empty.
        """
        role: Role = "expert" if "expert" in self.columns else "part"
        if role not in self.columns:
            raise NotASuiteError(
                f"{self.origin} has no column named expert, so it is one expert's data. Add that column, "
                "select it with expert=, or pass a directory with one file or subdirectory per expert. "
                "If columns hold each expert's score, select them with quality=."
            )
        codes, names, notes = self._encode_names(role)
        order = np.argsort(codes.astype(np.min_scalar_type(len(names))), kind="stable")  # a radix sort
        partition = np.split(order, np.cumsum(np.bincount(codes))[:-1])
        # Groups are numbered first, because a group can span experts.
        groups: dict[Role, Column] = (
            {"group": pa.array(self._encode_groups("group"))} if self._has_role("group") else {}
        )
        columns = {key: column for key, column in (self.columns | groups).items() if key != role}
        source = replace(self, columns=columns, metadata=self._encode_metadata())
        source = source.add_notes(*notes)
        return {name: source.take(rows) for name, rows in zip(names, partition, strict=True)}

    def select_expert(self, expert: str | None) -> "Source":
        """Select the rows of `expert` if the expert column names several, and otherwise all rows."""
        if expert is None or not self._has_role("expert") or len(parts := self.split_by_expert()) == 1:
            return self
        if expert not in parts:
            raise make_choice_error(f"expert in {self.origin}", expert, parts)
        return parts[expert]

    @staticmethod
    def concatenate(parts: Sequence["Source"], origin: str) -> "Source":
        """Concatenate the parts of one dataset, such as train.csv and test.csv.

        Raises:
            InputError: If `parts` is empty, or the parts differ in their roles or kind of sample.
        """
        if not parts:
            raise InputError(f"{origin} holds no samples.")
        if len(parts) == 1:
            return parts[0]
        columns: dict[Role, Column] = {}
        for role in dict.fromkeys(role for part in parts for role in part.columns):
            missing = [part.origin for part in parts if not part._has_role(role)]
            if not missing:
                columns[role] = concatenate_strings(
                    convert_to_strings(part._get_scalars(role)) for part in parts
                )
            elif role not in ("id", "part") and len(missing) < len(parts):
                raise InputError(f"{missing[0]} has no {format_role(role)}, unlike other files in {origin}.")
        notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
        try:
            raw = Raw.concatenate([part.raw for part in parts])
        except InputError as error:
            raise InputError(f"{origin}: {error}") from error
        metadata = {
            name: concatenate_strings(convert_to_strings(part.metadata[name]) for part in parts)
            for name in parts[0].metadata
            if all(name in part.metadata for part in parts)
        }
        return replace(
            parts[0],
            raw=raw,
            columns=columns,
            origin=origin,
            row_numbers=np.concatenate([part._get_row_numbers() for part in parts]),
            notes=notes,
            file_names=np.concatenate([part._get_file_names() for part in parts]),
            metadata=metadata,
        )

    def _get_row_numbers(self) -> NDArray[np.int64]:
        return np.arange(1, len(self) + 1) if self.row_numbers is None else self.row_numbers

    def _get_file_names(self) -> NDArray[np.object_]:
        return (
            np.array([self.origin], object).repeat(len(self)) if self.file_names is None else self.file_names
        )

    def _get_values(self, role: Role) -> NDArray[np.str_]:
        codes, values = factorize(self._get_scalars(role))
        return np.array([*map(normalize_label, values.to_pylist()), ""])[codes]

    def _encode_metadata(self) -> dict[str, Any]:
        return {
            name: column if isinstance(column, np.ndarray) else encode_distinct_values(column)
            for name, column in self.metadata.items()
        }

    def _has_role(self, role: Role) -> bool:
        return role in self.columns and self.columns[role].null_count < len(self)

    def _check_rows(self, is_invalid: NDArray[np.bool_], problem: str) -> None:
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise InputError(
                f"{self._get_file_names()[index]}, row {self._get_row_numbers()[index]}: {problem}"
            )

    def _get_scalars(self, role: Role) -> Column:
        if pa.types.is_nested(self.columns[role].type):
            raise InputError(
                f"{self.origin}: each {format_role(role)} must be a scalar, not a list or object."
            )
        return self.columns[role]

    def _encode_names(self, role: Role) -> EncodedNames:
        codes, values = factorize(self._get_scalars(role))
        self._check_rows(codes < 0, f"the {format_role(role)} is empty. Fill it or remove the row.")
        spellings = list(map(normalize_label, values.to_pylist()))
        labels = merge_spellings(spellings, np.bincount(codes))
        names = sort_labels(labels, self.class_order)
        indices = {name: index for index, name in enumerate(names)}
        merges = [f"{old!r} as {new!r}" for old, new in zip(spellings, labels, strict=True) if old != new]
        notes = (f"{self.origin}: read the {format_role(role)} {', '.join(merges[:5])}.",) if merges else ()
        return EncodedNames(np.array([indices[label] for label in labels])[codes], names, notes)

    def _encode_labels(self) -> EncodedNames:
        y, names, _ = labels = self._encode_names("label")
        is_fraction = np.array([bool(FRACTION_PATTERN.fullmatch(name)) for name in names])
        if is_fraction.sum() > min(MAX_FRACTIONAL_LABELS, len(y) / 2):
            self._check_rows(
                is_fraction[y],
                f"the label {names[y[is_fraction[y].argmax()]]} is a measurement, not a class. "
                "Select the label with label=, or list this column in features=[...] or ignore=[...].",
            )
        return labels

    def _encode_splits(self) -> NDArray[np.int64]:
        codes, names, _ = self._encode_names("split_by")
        splits = list(map(parse_split, names))
        if None in splits:
            code = splits.index(None)
            self._check_rows(codes == code, f"the split is {names[code]!r}. Expected train, val or test.")
        return np.array(list(map(SPLITS.index, splits)))[codes]

    def _encode_groups(self, role: Role) -> NDArray[np.int64]:
        """Number the groups. A row with an empty cell is a group of its own."""
        if pa.types.is_integer((column := self.columns[role]).type) and not column.null_count:
            return np.array(column, np.int64)
        codes, names = factorize(self._get_scalars(role))
        return np.where(codes < 0, len(names) + np.arange(len(codes)), codes)

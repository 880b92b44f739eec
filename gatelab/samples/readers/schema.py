"""Infer the role and type of each column of a table."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatelab.samples import ColumnInfo, Form
from gatelab.samples.raw import Kind, truncate_text
from gatelab.samples.readers.cells import Decimal, match_pattern, parse_numbers
from gatelab.samples.readers.column_types import (
    FEATURE_ROLES,
    LOW_CARDINALITY,
    TYPE_REASONS,
    ColumnType,
    infer_column_type,
    is_id_name,
    sample_cells,
)
from gatelab.samples.readers.decimals import infer_decimals
from gatelab.samples.readers.options import Options
from gatelab.samples.readers.roles import Role, describe_role, find_column, find_roles, resolve_column
from gatelab.samples.readers.sheet import Sheet
from gatelab.samples.table import normalize_name
from gatelab.utils.errors import InputError

TEXT_NAMES = frozenset({"sentence", "query", "question", "utterance", "prompt", "review", "message"})


@dataclass(frozen=True)
class Schema:
    """How to read every sheet of one file.

    Attributes:
        kind: The kind of sample. Any kind but "table" has exactly one feature.
        roles: The column of each role.
        features: The type of each feature column.
        aside: The columns that are not features.
        metadata: The columns that are not features, are not ignored, and have no role but id.
        explicit_features: The normalized names of the features that options or an encoder require.
        decimals: The decimal separator of each column.
        column_infos: Each column's role, with the reason.
        notes: Messages about the excluded columns.
    """

    kind: Kind
    roles: dict[Role, str]
    features: dict[str, ColumnType]
    aside: tuple[str, ...]
    metadata: tuple[str, ...]
    explicit_features: tuple[str, ...]
    decimals: dict[str, Decimal]
    column_infos: tuple[ColumnInfo, ...]
    notes: tuple[str, ...]


def infer_schema(sheet: Sheet, options: Options, expects: Form) -> Schema:
    """Infer a schema from a file's first sheet.

    Args:
        sheet: The rows to infer from.
        options: The reader options, which override inference.
        expects: The form of a fitted encoder, whose columns keep their types; or an empty form.

    Raises:
        InputError: If an option names a missing column, a role is ambiguous, or no column is a feature.
    """
    return _SchemaBuilder(sheet, options, expects).build()


class _SchemaBuilder:
    def __init__(self, sheet: Sheet, options: Options, expects: Form) -> None:
        self.sheet, self.options, self.expects = sheet, options, expects
        self.spellings = {normalize_name(name): name for name in sheet.columns}
        self.fitted = self._find_columns(expects.columns)
        self.categorical = self._resolve_list("categorical") | self._find_columns(expects.categorical)
        self.required = self._resolve_list("features") | self.categorical | self.fitted
        self.ignored = self._resolve_list("ignore")
        self.samples = {name: sample_cells(column) for name, column in sheet.columns.items()}
        self.decimals = infer_decimals(self.samples, options.decimal, sheet.has_semicolons)
        self.types: dict[str, ColumnType] = {}
        self.reasons: dict[str, str] = {}

    def build(self) -> Schema:
        sheet, options = self.sheet, self.options
        texts = self._require_columns("text", filter(None, [options.text]))
        texts = texts or self._find_columns(self.expects.text_columns) - self.ignored
        reserved = self.required | self.ignored | texts
        unassigned = [name for name in sheet.columns if name not in reserved]
        roles = find_roles(
            unassigned, replace(options, text=None), sheet.origin, self.expects, self._find_coordinates()
        )
        if (named_text := roles.pop("text", None)) and not texts:
            texts = {named_text}
        for name in sheet.columns:
            if name not in self.ignored and name not in roles.values():
                self.types[name], self.reasons[name] = self._infer_type(name, name in {*texts, named_text})
        infos = {name: describe_role(role, name, options) for role, name in roles.items()}
        infos |= {name: ColumnInfo(name, "ignored", f"ignore=[{name}]") for name in self.ignored}
        kind, features = self._select_features(texts, "expert" in roles)
        unused = [name for name in self.types if name not in features]
        for name, column_type in self.types.items():
            role = FEATURE_ROLES[features[name]] if name in features else "set aside"
            infos[name] = ColumnInfo(name, role, self.reasons.get(name, TYPE_REASONS[column_type]))
        if "id" in roles:
            unused.append(roles["id"])
        elif ids := [name for name in unused if self.types[name] == "ids"]:
            roles["id"] = ids[0]
        return Schema(
            kind=kind,
            roles=roles,
            features=features,
            aside=tuple(name for name in sheet.columns if name not in features),
            metadata=tuple(
                name
                for name in unused
                if self.types.get(name) not in ("lists", "objects", "images")
                and not pa.types.is_nested(sheet.columns[name].type)
            ),
            explicit_features=tuple(sorted(map(normalize_name, self.required))),
            decimals=self.decimals,
            column_infos=tuple(infos[name] for name in sheet.columns),
            notes=self._describe_unused([name for name in sheet.columns if name in unused]),
        )

    def _find_columns(self, names: Iterable[str]) -> set[str]:
        return {self.spellings[name] for name in names if name in self.spellings}

    def _require_columns(self, key: str, names: Iterable[str]) -> set[str]:
        return {resolve_column(key, name, self.sheet.columns, self.sheet.origin) for name in names}

    def _resolve_list(self, key: str) -> set[str]:
        """Resolve the columns in a list option. A study's options also apply to data that lacks some."""
        is_lenient = self.options.partial or not (self.options.annotated or self.expects.kinds)
        names = [
            name
            for name in getattr(self.options, key) or ()
            if find_column(name, self.sheet.columns)
            or not (is_lenient or normalize_name(name) in self.expects.aside)
        ]
        return self._require_columns(key, names)

    def _find_coordinates(self) -> list[str]:
        """Return the column y if it is numeric, and lies beside x and z, or beside x with many values."""
        if not {"x", "y"} <= self.spellings.keys() or "y" in self.expects.aside:
            return []
        x, y = self.spellings["x"], self.spellings["y"]
        if not (self._is_numeric(x) and self._is_numeric(y)):
            return []
        values = np.unique(parse_numbers(self.samples[y], self.decimals[y])[0])
        is_measured = len(values) > 2 * LOW_CARDINALITY or (values % 1 > 0).any()
        return [y] if "z" in self.spellings or is_measured else []

    def _is_numeric(self, name: str) -> bool:
        cells = self.samples[name]
        is_scalar = pa.types.is_large_string(cells.type) or (
            pa.types.is_primitive(cells.type) and not pa.types.is_temporal(cells.type)
        )
        return is_scalar and not parse_numbers(cells, self.decimals[name])[1].any()

    def _infer_type(self, name: str, is_text: bool) -> tuple[ColumnType, str]:
        if name in self.fitted:
            is_text = normalize_name(name) in self.expects.text_features
            return (
                "text" if is_text else "categories" if name in self.categorical else "numbers",
                "as in training",
            )
        if name in self.categorical:
            return "categories", f"categorical=[{name}]"
        if is_text:
            return "text", f"text={name}" if self.options.text else "its name"
        if name not in self.required and (name in self.sheet.index or is_id_name(name)):
            return "ids", "a data frame's index" if name in self.sheet.index else "it is named like an id"
        column_type = infer_column_type(self.sheet.columns[name], self.samples[name], self.decimals[name])
        if name in self.required:
            if column_type not in FEATURE_ROLES:
                column_type = "numbers" if self._is_numeric(name) else "categories"
            return column_type, f"features=[{name}]"
        if (
            normalize_name(name) in TEXT_NAMES
            and column_type in ("names", "categories")
            and self._has_words(name)
        ):
            return "text", "its name"
        return column_type, TYPE_REASONS[column_type]

    def _count_values(self, name: str) -> int:
        return pc.count_distinct(self.samples[name]).as_py() if len(self.samples[name]) else 0

    def _has_words(self, name: str) -> bool:
        cells = self.samples[name]
        return pa.types.is_large_string(cells.type) and bool(match_pattern(cells, r"\s|[^\x00-\x7f]").any())

    def _select_features(
        self, named_texts: set[str], has_experts: bool
    ) -> tuple[Kind, dict[str, ColumnType]]:
        """Return the kind of sample and the feature columns."""
        aside = self._find_columns(self.expects.aside) - self.required
        if not self.options.annotated and self.fitted:  # A router's input may have further columns.
            expanded = self._find_columns(
                name.rpartition(".")[0] for name in self.expects.columns if "." in name
            )
            extra = {
                name for name in self.types.keys() - self.required - expanded - aside if not name.isdigit()
            }
            self.reasons |= dict.fromkeys(extra, "not used in training")
            aside |= extra
        types = {name: column_type for name, column_type in self.types.items() if name not in aside}
        columns: dict[ColumnType, list[str]] = {column_type: [] for column_type in TYPE_REASONS}
        for name, column_type in types.items():
            columns[column_type].append(name)
        if columns["images"]:
            return "image", {columns["images"][0]: "images"}
        texts = self._select_texts(columns, named_texts)
        scalars = columns["numbers"] + columns["categories"]
        # An empty column adds nothing to a text, and neither does one that is constant over all experts.
        has_scalars = any(self._count_values(name) > has_experts for name in scalars if name not in texts)
        if self.expects.kinds == ("text",) and len(texts) > 1:
            raise InputError(
                f"{self.sheet.origin}: {' and '.join(texts)} could each be the text. Select one with text=."
            )
        if len(texts) == 1 and "table" not in self.expects.kinds and "vector" not in self.expects.kinds:
            is_alone = not has_scalars and (bool(named_texts) or not columns["lists"])
            if is_alone or self.expects.kinds == ("text",):
                return "text", {texts[0]: "text"}
        if len(columns["lists"]) == 1 and not scalars and not self.expects.headers:
            return "vector", {columns["lists"][0]: "lists"}
        lists = [
            name
            for name in columns["lists"]
            if pc.count_distinct(pc.list_value_length(self.samples[name])).as_py() == 1
        ]
        selected = {*scalars, *lists, *texts}
        if not selected:
            raise InputError(
                f"{self.sheet.origin} has no features among its columns "
                f"({truncate_text(', '.join(self.sheet.columns))}). "
                "Select them with features=[...], or select a text column with text=."
            )
        return "table", {name: "text" if name in texts else types[name] for name in types if name in selected}

    def _select_texts(self, columns: dict[ColumnType, list[str]], named: set[str]) -> list[str]:
        """Select the text features. Beside a prompt, another text is often the answer, so it is left out."""
        texts = columns["text"]
        if self.expects.headers:
            return [name for name in texts if name in self.required]
        preferred = named or {name for name in texts if normalize_name(name) in TEXT_NAMES} or set(texts)
        selected = [name for name in texts if name in preferred or name in self.required]
        self.reasons |= {name: "another column is the text" for name in texts if name not in selected}
        strings = columns["names"] + columns["categories"]
        if selected or (self.expects.kinds != ("text",) and (columns["numbers"] or columns["lists"])):
            return selected
        if len(strings) == 1 and (columns["names"] or self.expects.kinds == ("text",)):
            return strings
        return [
            name for name in strings if normalize_name(name) in TEXT_NAMES and name not in self.categorical
        ]

    def _describe_unused(self, unused: list[str]) -> tuple[str, ...]:
        names = truncate_text(", ".join(repr(name) if name else "(unnamed)" for name in unused))
        note = (
            f"{Path(self.sheet.origin).name}: set aside, not features: {names}. Keep one with features=[...]."
        )
        return (note,) * bool(unused)

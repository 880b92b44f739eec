"""Reads typed values from a command's overrides, and refuses the keys that nothing reads."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import product
from typing import Any

from gatelab.studies.config import add_prefix, get_section
from gatelab.studies.overrides import (
    READER_OPTIONS,
    Overrides,
    parse_alternatives,
    parse_reader_options,
    parse_value,
    split_commas,
)
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.settings import Setting, convert_value

READER_SECTION = "suite.options"
# Keys that are given as one mapping or entry by entry, with the parser of their entries.
MAPPING_KEYS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    READER_SECTION: parse_reader_options,
    "suite.arguments": lambda entries: {name: parse_value(entries[name], Any, name) for name in entries},
}
SHORTHANDS = {
    "folds": "suite.folds",
    "split": "suite.split",
    "split_seed": "suite.split_seed",
    **{option: f"{READER_SECTION}.{option}" for option in READER_OPTIONS},
}

type Axes = dict[str, list[Any]]  # the values of each key of a grid
type Point = dict[str, Any]  # one value for each key


def get_method_name(overrides: Overrides) -> str:
    """Return the value of `method=`, or else the method that the other keys imply."""
    return overrides.get("method", "predictor" if overrides.keys() & {"predictor", "gating.name"} else "gate")


def expand_axes(axes: Axes) -> Iterator[Point]:
    """Yield every combination of one value from each axis."""
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


class KeyReader:
    """A command's overrides, and the set of keys that have been requested from them."""

    def __init__(self, overrides: Overrides) -> None:
        self.given = {SHORTHANDS.get(key, key): value for key, value in overrides.items()}
        self.valid = set(SHORTHANDS)
        for key, parse_entries in MAPPING_KEYS.items():
            if entries := self.read_section(key):
                mapping = convert_value(parse_value(self.given.get(key, {}), Any, key), dict[str, Any], key)
                self.given[key] = mapping | parse_entries(entries)

    def read_names(self, key: str) -> list[Any]:
        """Return the distinct values of a key such as `gate`: names or, from Python, classes or data."""
        self.valid.update([key, f"{key}.name"])
        value = self.given.get(f"{key}.name")
        value = split_commas(value, key) if isinstance(value, str) else value
        is_arrays = isinstance(value, tuple) and any(hasattr(item, "__array__") for item in value)  # (x, y)
        items = value if isinstance(value, list | tuple) and not is_arrays else [value]
        parsed = [parse_value(item, str, key) for item in items]
        names = [name for item in parsed for name in (item if isinstance(item, list) else [item])]
        if not names:
            raise InputError(f"{key} lists no value.")
        return [name for i, name in enumerate(names) if not (isinstance(name, str) and name in names[:i])]

    def read_axes(self, settings: Mapping[str, Setting], prefix: str = "") -> Axes:
        """Return the values of each key of `settings` that is given with `prefix` in front."""
        self.valid.update(prefix + key for key in settings)
        return {
            key: parse_alternatives(self.given[prefix + key], setting.annotation, prefix + key)
            for key, setting in settings.items()
            if prefix + key in self.given
        }

    def read_section(self, prefix: str) -> dict[str, Any]:
        """Return every entry under `prefix`, unparsed."""
        section = get_section(self.given, prefix)
        self.valid.update(add_prefix(prefix, section))
        return section

    def read_dataclass(self, dataclass_type: Any, prefix: str = "") -> Any:
        """Build `dataclass_type` from one value for each field. Nested dataclasses take dotted keys."""
        values = {}
        for field in fields(dataclass_type):
            key = prefix + field.name
            if is_dataclass(field.type):
                values[field.name] = self.read_dataclass(field.type, f"{key}.")
                continue
            self.valid.update([key, key.removesuffix(".name")])
            if key in self.given:
                values[field.name] = convert_value(
                    parse_value(self.given[key], field.type, key), field.type, key
                )
            if getattr(field.type, "__origin__", None) is dict:
                values[field.name] = values.get(field.name, {}) | self.read_section(key)
        return dataclass_type(**values)

    def reject_unread_keys(self) -> None:
        """Raise an `InputError` that names the nearest valid key, if a given key was never requested."""
        for key in self.given.keys() - self.valid:
            section, dot, _ = key.partition(".")
            same_section = {valid for valid in self.valid if dot and valid.startswith(f"{section}.")}
            # `gates.NAME.KEY` repeats the other keys, and would displace them from the suggestions.
            general = {valid for valid in self.valid if not valid.startswith("gates.")}
            leaf = {"wandb": "project", "gating.k": "top_k"}.get(key, key.rpartition(".")[2])
            same_leaf = {valid for valid in general if valid.rpartition(".")[2] == leaf}
            error = make_choice_error("key", key, same_leaf or same_section or general)
            if dot and section in ("gate", "gates", "gating", "encoder", "partition"):
                raise InputError(f"No listed {section.removesuffix('s')} takes {key}. {error}")
            raise error

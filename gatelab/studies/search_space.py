"""The space that a sweep searches: the declared space of a gate or predictor, after the user's keys."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from gatelab.gates import Range
from gatelab.studies.config import to_plain
from gatelab.studies.methods.base import Grid
from gatelab.studies.overrides import NULL_WORDS, parse_alternatives, parse_value
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.settings import Setting, convert_value

type Space = dict[str, Range | list[Any]]  # by a trial's flat keys, such as `gate.k` and `train.lr`

RANGE_FIELDS = ("low", "high", "log")


def build_space(grid: Grid, changes: Mapping[str, Any]) -> Space:
    """Return the grid's space, after `changes` (the keys under `sweep.space.NAME.`) and its given values.

    Raises:
        InputError: If a key cannot be searched, or a range is invalid.
    """
    settings, given = grid.searchable, grid.axes

    def to_flat_key(name: str) -> str:
        """The own arguments of a gate or a gating function may omit their prefix."""
        if f"gating.{name}" in settings:
            return f"gating.{name}"
        return name if name.startswith(("gate.", "train.")) or (name in settings) else f"gate.{name}"

    space: dict[str, Any] = {to_flat_key(name): values for name, values in grid.search_space.items()}
    for name, value in changes.items():
        key, _, part = name.rpartition(".")
        if part in RANGE_FIELDS and to_flat_key(name) not in settings:
            previous = space.get(key := to_flat_key(key))
            ends = asdict(previous) if isinstance(previous, Range) else previous
            space[key] = (ends if isinstance(ends, dict) else {}) | {part: value}
        else:
            space[to_flat_key(name)] = value

    validated: Space = {}
    for key, values in space.items():
        if key not in settings:
            raise make_choice_error(f"setting in {grid.name}'s search space", key, settings)
        if not (values is None or (isinstance(values, str) and values in NULL_WORDS)):
            validated[key] = _parse_values(
                values, settings[key], f"sweep.space.{grid.name}.{key.removeprefix('gate.')}"
            )
    if "trainer.max_epochs" in given:
        validated.pop("train.epochs", None)
    validated |= {key: values for key, values in given.items() if key != "seed"}
    return {
        key: values if isinstance(values, Range) else _remove_duplicates(values)
        for key, values in sorted(validated.items())
        if not key.startswith(grid.ignored_sections)
    }


def _parse_values(values: Any, setting: Setting, key: str) -> Range | list[Any]:
    if isinstance(values, str) and values.startswith("{"):
        values = parse_value(values, Any, key)
    if not isinstance(values, Range | dict):
        return parse_alternatives(values, setting.annotation, key)

    parts = asdict(values) if isinstance(values, Range) else values
    if not {"low", "high"} <= parts.keys() <= set(RANGE_FIELDS):
        raise InputError(f"{key} must be a list of values, or have low, high and optionally log.")
    low, high = (
        convert_value(parse_value(parts[end], float, key), setting.annotation, key) for end in ("low", "high")
    )
    log = convert_value(parts.get("log", False), bool, f"{key}.log")
    if not all(type(end) in (int, float) and math.isfinite(end) for end in (low, high)):
        raise InputError(f"{key} has no range of numbers: list its values.")
    if low > high or (log and low <= 0):
        raise InputError(
            f"{key} runs from {low} to {high}: low must not exceed high, and log needs it above 0."
        )
    return [low] if low == high else Range(low, high, log)


def _remove_duplicates(values: list[Any]) -> list[Any]:
    return list({repr(to_plain(value)): value for value in values}.values())

"""Find the column or array that has each role, such as the label or the split."""

import re
from collections.abc import Collection
from typing import Literal

from gatelab.samples import ColumnInfo, Form, Split
from gatelab.samples.readers.options import Options
from gatelab.samples.table import normalize_name, strip_separators
from gatelab.utils.errors import InputError, suggest_choices

# The role "part" names a row's worksheet or partition, which is its expert if no column is.
Role = Literal["label", "expert", "split_by", "group", "id", "text", "by", "fold", "part"]
DEFAULT_NAMES: dict[Role, tuple[str, ...]] = {
    "label": ("label", "labels", "class", "y", "target", "targets"),
    "expert": ("expert",),
    "split_by": ("split",),
    "group": ("group",),
    "id": ("id", "ids"),
    "text": ("text",),
    "by": (),
    "fold": (),
}
SPLIT_ALIASES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def parse_split(name: str) -> Split | None:
    """Return the split that `name` is an alias of, if any."""
    return SPLIT_ALIASES.get(normalize_name(name))


def find_split(name: str) -> Split | None:
    """Return the first split named within a file name such as `test-00001` or `reviews_val`, if any."""
    return next(filter(None, map(parse_split, re.split(r"[\W_]+", name))), None)


def find_column(requested: str, names: Collection[str]) -> str | None:
    """Return the one element of `names` that equals `requested`, ignoring case and then separators."""
    for normalize in (normalize_name, strip_separators):
        if len(matches := [name for name in names if normalize(name) == normalize(requested)]) == 1:
            return matches[0]
    return None


def resolve_column(key: str, requested: str, names: Collection[str], origin: str) -> str:
    """Return the result of `find_column` for the value `requested` of the option `key`.

    Raises:
        InputError: If there is none. The message names `key`, the file `origin` and the nearest column.
    """
    if (name := find_column(requested, names)) is None:
        raise InputError(f"{key}={requested} names no column of {origin}.{suggest_choices(requested, names)}")
    return name


def find_roles(
    names: Collection[str], options: Options, origin: str, expects: Form, coordinates: Collection[str] = ()
) -> dict[Role, str]:
    """Assign roles from `options`, and then from `DEFAULT_NAMES`.

    Args:
        names: The candidate columns or arrays.
        options: The reader options.
        origin: The file's name in error messages.
        expects: The form of a fitted encoder, or an empty form.
        coordinates: The names that have no role by default, such as y among x, y and z.

    Returns:
        The name of the column for each role that has one.

    Raises:
        InputError: If an option names a missing column, or several columns match one role.
    """
    roles: dict[Role, str] = {}
    for role in DEFAULT_NAMES:
        requested = getattr(options, role)
        if requested and (find_column(requested, names) or _is_required(role, options, expects)):
            roles[role] = resolve_column(role, requested, names, origin)
    unassigned = [name for name in names if name not in roles.values() and name not in coordinates]
    for role, default_names in DEFAULT_NAMES.items():
        candidates = [name for name in unassigned if normalize_name(name) in default_names]
        if not candidates and role in ("label", "expert", "split_by"):
            nested_names = tuple(f".{name}" for name in default_names if name != "y")  # as in meta.label
            candidates = [name for name in unassigned if normalize_name(name).endswith(nested_names)]
            candidates = candidates if len(candidates) == 1 else []
        if role in roles or not candidates:
            continue
        if len(candidates) > 1 and "x" in map(normalize_name, unassigned):
            candidates = [name for name in candidates if normalize_name(name) != "y"]
        if len(candidates) > 1:
            raise InputError(
                f"{origin}: {' and '.join(candidates)} could each be the {role}. Select one with {role}=."
            )
        roles[role] = candidates[0]
    return roles


def describe_role(role: Role, name: str, options: Options) -> ColumnInfo:
    """Explain why `find_roles` assigned `role` to the column `name`."""
    is_requested = find_column(getattr(options, role) or "", [name])
    return ColumnInfo(name, format_role(role), f"{role}={name}" if is_requested else "its name")


def format_role(role: Role) -> str:
    """Return a role's name for messages."""
    return role.removesuffix("_by")


def _is_required(role: Role, options: Options, expects: Form) -> bool:
    """Return whether the column that an option names must exist. A study's options also read later data."""
    if role == "text":
        return True
    if normalize_name(getattr(options, role)) in expects.aside:
        return False
    if expects.kinds and role in ("expert", "by", "fold"):
        return False
    return options.annotated or (role == "id" and bool(expects.kinds))

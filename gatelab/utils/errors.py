"""The exception for invalid user input, and helpers that build common messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

MAX_LISTED_CHOICES = 20


class InputError(ValueError):
    """An invalid key, value or file. The CLI prints it without a traceback and exits with status 2."""


def make_choice_error(kind: str, given: object, choices: Iterable[str]) -> InputError:
    """Build the error for a value that is not among the valid choices.

    Args:
        kind: What the value denotes, such as "gate".
        given: The invalid value.
        choices: The valid values.
    """
    return InputError(f"Unknown {kind} {given!r}.{suggest_choices(given, choices)}")


def suggest_choices(given: object, choices: Iterable[str]) -> str:
    """Return sentences to append to a message: the closest choice, and up to `MAX_LISTED_CHOICES` choices."""
    valid = sorted(choices)
    lists_choices = 1 < len(valid) <= MAX_LISTED_CHOICES
    choices_by_lowercase = {choice.lower(): choice for choice in valid}
    message = ""
    if nearest := get_close_matches(
        str(given).lower(), choices_by_lowercase, n=1, cutoff=0.5 if lists_choices else 0
    ):
        message += f" Did you mean {choices_by_lowercase[nearest[0]]!r}?"
    if lists_choices:
        message += f" Choose from: {', '.join(valid)}."
    return message


def require_positive(**values: float | None) -> None:
    """Raise `InputError` for the first keyword argument that is neither None nor greater than 0."""
    for name, value in values.items():
        if value is not None and not value > 0:
            raise InputError(f"{name} must be above 0, not {value}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import the optional dependency `module`, or raise an `InputError` that names the `extra` to install."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"The package {error.name} is not installed. The extra '{extra}' provides it: "
            f"run pip install '.[{extra}]' in gatelab's source directory."
        ) from error

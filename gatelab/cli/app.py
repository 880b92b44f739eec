"""The Typer app, and what its commands share."""

from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import gatelab
from gatelab.utils.errors import InputError


class CommandGroup(TyperGroup):
    """Reports a command's `--option` that is written as `option=value`, as the keys of `compare` are."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[Any, Any, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        # `calibrate` takes EXPERT=INPUT, and an expert can have any name.
        if command is not None and name != "calibrate" and not command.context_settings:
            options = {option for parameter in command.params for option in parameter.opts}
            for previous, argument in pairwise(["", *arguments]):
                key, separator, _ = argument.partition("=")
                option = f"--{key.replace('_', '-')}"
                # by= is also a reader option.
                if separator and option in options and previous not in options and key != "by":
                    raise InputError(f"{argument} is not a key of {name}. Use the option {option}.")
        return name, command, arguments


app = typer.Typer(
    cls=CommandGroup,
    help="Which gate should send my samples to my expert models?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[CONFIG.yaml] [KEY=VALUE]...", show_default=False)
]
# A W&B agent passes overrides as --key=value.
ACCEPTS_OVERRIDES: dict[str, Any] = {"context_settings": {"ignore_unknown_options": True}}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"gatelab {gatelab.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def exit_if_failed(results: Any) -> None:
    """Exit with status 1 if `results` has failed trials."""
    if getattr(results, "failed", None):
        raise typer.Exit(1)

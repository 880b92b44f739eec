"""Argument handling only. Nothing slow is imported until a command runs."""

import sys

# Importing a module registers its commands, and --help lists them in that order.
import gatelab.cli.studies  # noqa: F401
from gatelab.cli import routers, scaffold  # noqa: F401
from gatelab.cli.app import app
from gatelab.utils.errors import InputError
from gatelab.utils.text import escape_unprintable


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit with 0 on success, 1 if a trial failed or was interrupted, 2 on bad input."""
    try:
        app(arguments, prog_name="gatelab")
    except InputError as error:
        print(*map(escape_unprintable, f"gatelab: {error}".split("\n")), sep="\n", file=sys.stderr)
        sys.exit(2)
    except OSError as error:  # a full disk, a read-only directory
        print(
            f"gatelab: {error}. Finished trials are stored. Fix the cause and run the same command.",
            file=sys.stderr,
        )
        sys.exit(1)

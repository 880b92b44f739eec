"""Status messages of the router commands."""

import sys

from gatelab.utils.text import escape_unprintable


def print_status(quiet: bool, *lines: str) -> None:
    """Print `lines` unless `quiet`. They go to standard error, because routes may go to standard output."""
    if not quiet and lines:
        print(*map(escape_unprintable, lines), sep="\n", file=sys.stderr, flush=True)

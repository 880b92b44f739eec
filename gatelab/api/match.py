"""`match`: rank a router's experts for a whole dataset."""

from pathlib import Path
from typing import Any, Literal

from rich import box
from rich.console import Console
from rich.table import Table

from gatelab.api.inputs import read_batches
from gatelab.api.logging import print_status
from gatelab.routing.allowlist import Allow, Allowlist
from gatelab.routing.matching import Match, compute_matches
from gatelab.routing.router import Router
from gatelab.routing.store import RouterStore
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.text import escape_unprintable


def match(
    router: str | Path | Router,
    samples: Any,
    *,
    by: Literal["domain", "class_mix"] = "domain",
    allow: Allow = False,
    quiet: bool = False,
    **options: Any,
) -> list[Match]:
    """Rank the experts for a dataset. Its labels, if any, are not used.

    Args:
        router: A router or its directory.
        samples: A path, data in memory, or a suite, which stands for its test split.
        by: The attribute of `Match` to sort by.
        allow: User code that the router needs, as in `Router.load`. User models are optional.
        quiet: Print nothing.
        **options: Reader options, such as `ignore="notes"`.

    Returns:
        One `Match` per expert, best first.

    Raises:
        InputError: `by="class_mix"`, and the router cannot predict classes.
    """
    if by not in ("domain", "class_mix"):
        raise make_choice_error("ranking", by, ("domain", "class_mix"))
    if not isinstance(router, Router):
        answers = Allowlist(RouterStore(router).load_manifest(), allow).covers_all_models()
        router = Router.load(router, allow, answers)
    batches, _ = read_batches(router, samples, options, quiet)
    matches, sample_count = compute_matches(router, (batch.raw for batch in batches))
    if by == "class_mix" and matches[0].class_mix is None:
        raise InputError(
            f"by=class_mix needs class predictions, but the gate {router.manifest.gate} makes none and no "
            "expert model is loaded. Use by=domain."
        )
    matches.sort(key=lambda each: (getattr(each, by), each.domain, each.mean_score), reverse=True)
    if not quiet:
        _print_matches(matches)
    rejected = max(0, 1 - sum(each.accepted for each in matches))
    warning = " Most of this data is unlike every expert's data." if rejected > 0.5 else ""
    print_status(quiet, f"{sample_count:,} samples, of which {rejected:.1%} are rejected.{warning}")
    return matches


def _print_matches(matches: list[Match]) -> None:
    table = Table("expert", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in ("domain", "accepted", "class mix", "mean score"):
        table.add_column(title, justify="right")
    for row in matches:
        class_mix = "" if row.class_mix is None else f"{row.class_mix:.1%}"
        scores = (f"{row.domain:.1%}", f"{row.accepted:.1%}", class_mix, f"{row.mean_score:.4g}")
        table.add_row(escape_unprintable(row.expert), *scores)
    Console(markup=False, emoji=False, highlight=False).print(table)

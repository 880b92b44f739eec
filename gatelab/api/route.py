"""`route`: stream an input of any size through a router into a CSV file."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gatelab.api.inputs import read_batches
from gatelab.api.logging import print_status
from gatelab.api.output_paths import check_output_path, check_replaceable_by_routes
from gatelab.reports.spreadsheet import escape_formula
from gatelab.routing.allowlist import Allow
from gatelab.routing.router import Router, RoutingResult
from gatelab.utils.files import replace_file_atomically

MAX_LISTED_EXPERTS = 8


@dataclass
class RouteCounter:
    """Totals over the routed samples.

    Attributes:
        experts: The number of samples routed to each expert.
        rejected: The number of rejected samples.
        unanswered: The number of samples for which no selected model returned an answer.
    """

    experts: Counter[str] = field(default_factory=Counter)
    rejected: int = 0
    unanswered: int = 0

    def update(self, result: RoutingResult) -> None:
        """Add one batch to the totals."""
        self.experts.update(result.expert)
        self.rejected += int(result.rejected.sum())
        self.unanswered += sum(answer is None for answer in result.answer or ())

    def __str__(self) -> str:
        load = ", ".join(f"{name} {count:,}" for name, count in self.experts.most_common(MAX_LISTED_EXPERTS))
        ellipsis = ", ..." if len(self.experts) > MAX_LISTED_EXPERTS else ""
        unanswered = f" {self.unanswered:,} have no answer." if self.unanswered else ""
        return (
            f"Routed {self.experts.total():,}: {load}{ellipsis}. {self.rejected:,} are rejected.{unanswered}"
        )


def route(
    router: str | Path | Router,
    samples: Any,
    out: str | Path | None = None,
    *,
    top_k: int | None = None,
    cost_weight: float | None = None,
    answers: bool = True,
    allow: Allow = False,
    quiet: bool = False,
    **options: Any,
) -> RouteCounter:
    """Write one CSV row per sample. For routes in memory, use `Router.route`.

    Args:
        router: A router or its directory.
        samples: A path, data in memory, or a suite, which stands for its test split.
        out: A new file, or an earlier output of `route` to replace atomically. By default, standard output.
        top_k: How many experts to list and to combine the answers of. By default, as in the study.
        cost_weight: With outcomes, the quality that one unit of cost is worth. By default, as exported.
        answers: Run the selected experts' models.
        allow: User code that the router needs, as in `Router.load`.
        quiet: Print no status messages.
        **options: Reader options, such as `id="serial"`.

    Returns:
        The number of samples per expert, and of rejected samples.

    Raises:
        InputError: The samples do not suit the router, or `out` would overwrite other data.
    """
    router = router if isinstance(router, Router) else Router.load(router, allow, answers)
    answers, counter = answers and router.models is not None, RouteCounter()
    batches, input_paths = read_batches(router, samples, options, quiet)
    if path := None if out is None else Path(out).expanduser():
        check_output_path(path, [router.directory], "the router")
        check_output_path(path, input_paths, "the input")
        check_replaceable_by_routes(path)
    with _open_output(path) as file:
        for batch in batches:
            result, start = (
                router.route(batch.raw, top_k, fine=True, answers=answers, cost_weight=cost_weight),
                counter.experts.total(),
            )
            table = _build_table(result, start + np.arange(len(batch)) if batch.ids is None else batch.ids)
            pyarrow.csv.write_csv(
                table, file, pyarrow.csv.WriteOptions(include_header=not start, quoting_header="none")
            )
            counter.update(result)
    print_status(quiet, str(counter))
    if not all(expert.calibrated for expert in router.manifest.experts):
        print_status(
            quiet, "The confidence column is empty because an expert was added. Run gatelab calibrate."
        )
    return counter


@contextmanager
def _open_output(path: Path | None) -> Iterator[BinaryIO]:
    if path is None and hasattr(sys.stdout, "buffer"):
        yield sys.stdout.buffer
    elif path is None:  # a notebook's standard output accepts only text
        yield (buffer := BytesIO())
        print(buffer.getvalue().decode(), end="")
    elif path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
    else:
        with replace_file_atomically(path.resolve()) as draft, draft.open("wb") as file:
            yield file


def _build_table(result: RoutingResult, ids: np.ndarray) -> pa.Table:
    columns = {"sample": pa.array(ids) if ids.dtype.kind == "i" else _build_text_column(ids.tolist())}
    for name, values in result.columns().items():
        if name.startswith(("score", "confidence", "expected")):
            columns[name] = pa.array(values, pa.float32())
        else:
            columns[name] = pa.array(values) if name == "rejected" else _build_text_column(values)
    return pa.table(columns)


def _build_text_column(values: list[Any]) -> pa.Array:
    if set(map(type, values)) <= {str, type(None)}:
        encoded = pa.array(values, pa.string()).dictionary_encode()  # escapes each distinct value only once
        return pa.array(map(escape_formula, encoded.dictionary.to_pylist()), pa.string()).take(
            encoded.indices
        )
    cells = (  # a user model can return any type
        escape_formula(value) if value is None or isinstance(value, str) else json.dumps(value, default=str)
        for value in values
    )
    return pa.array(cells, pa.string())

"""Any input that `compare` reads, as a stream of batches for a router."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gatelab.api.logging import print_status
from gatelab.api.suite_references import is_suite_reference
from gatelab.routing.manifest import Manifest
from gatelab.routing.router import Router
from gatelab.samples import Dataset, Form
from gatelab.samples.raw import iter_index_batches
from gatelab.samples.readers import as_dataset, read_chunks

MAX_BATCH_ROWS = 8192
MAX_BATCH_IMAGES = 512  # a user model receives them all at full resolution
MAX_BATCH_VALUES = 1 << 23


def read_batches(
    router: Router, samples: Any, options: Mapping[str, Any], quiet: bool
) -> tuple[Iterator[Dataset], list[Any]]:
    """Read `samples` in batches of bounded size, and print each of the readers' notes once.

    Args:
        router: Determines the expected form of the samples and the batch size.
        samples: A path, data in memory, or a suite, which stands for its test split.
        options: Reader options.
        quiet: Print no notes.

    Returns:
        The batches, and the paths that they are read from.
    """
    form = router.encoder.form
    max_rows = MAX_BATCH_IMAGES if "image" in form.kinds else MAX_BATCH_ROWS
    batch_size = min(max_rows, 1 + MAX_BATCH_VALUES // router.manifest.features)
    paths = [samples]
    if is_suite_reference(samples):
        datasets = _load_test_split(samples, router.manifest)
        batches = _split_into_batches(datasets, batch_size)
        paths += [dataset.origin for dataset in datasets]
    elif isinstance(samples, str | Path):
        batches = read_chunks(samples, batch_size, expects=form, **options)
    else:
        batches = _split_into_batches([_convert_in_memory(samples, form, options)], batch_size)
    return _print_new_notes(batches, quiet), paths


def _print_new_notes(batches: Iterator[Dataset], quiet: bool) -> Iterator[Dataset]:
    printed_notes = set[str]()
    for batch in batches:
        print_status(quiet, *(f"Note: {note}" for note in batch.notes if note not in printed_notes))
        printed_notes.update(batch.notes)
        yield batch


def _split_into_batches(datasets: list[Dataset], batch_size: int) -> Iterator[Dataset]:
    for dataset in datasets:
        yield from map(dataset.take, iter_index_batches(len(dataset), batch_size))


def _load_test_split(source: Any, manifest: Manifest) -> list[Dataset]:
    from gatelab.studies.routers.calibration import reload_suite

    notes = (f"{source} is a suite, so its test samples are used.",)
    return [
        replace(expert.test, ids=f"{expert.name}/" + np.arange(len(expert.test)).astype(str), notes=notes)
        for expert in reload_suite(source, manifest).experts
    ]


def _convert_in_memory(samples: Any, form: Form, options: Mapping[str, Any]) -> Dataset:
    if "pytorch_lightning" in sys.modules:  # otherwise `samples` is no DataModule, and the import is slow
        from gatelab.datamodules.in_memory import convert_to_dataset

        return convert_to_dataset(samples, "The input", expects=form, **options)
    return as_dataset(samples, name="The input", expects=form, annotated=False, **options)

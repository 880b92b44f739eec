"""Builds the suites of samples that have recorded or measured outcomes."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from gatelab.datamodules.in_memory import convert_to_dataset
from gatelab.datamodules.supervision import measure_outcomes
from gatelab.samples import Dataset, Suite
from gatelab.samples.leaks.columns import exclude_leaky_columns
from gatelab.samples.outcomes.reading import has_outcomes, read_outcomes
from gatelab.samples.raw import truncate_text
from gatelab.samples.suite import OutcomeSpec
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError

POOL_NAME = "all samples"  # No expert owns a sample, so the suite has one dataset.
OUTCOME_OPTIONS = ("cost", "direction")


def load_outcome_pool(
    source: Any, options: Mapping[str, Any], models: Mapping[str, Any], use_folds: bool
) -> tuple[dict[str, Dataset], OutcomeSpec] | None:
    """Read or measure the outcomes of `source`.

    Args:
        source: A path, or data in memory.
        options: The reader options.
        models: The experts' models, for `supervision=outcomes`.
        use_folds: Use the folds of an ASlib scenario.

    Returns:
        The suite's one dataset by name, and its experts. None if each sample has an owner instead.

    Raises:
        InputError: If the outcomes are invalid, or an option needs outcomes that `source` lacks.
    """
    labels: tuple[str, ...] = ()
    if options.get("supervision") == "outcomes" and not has_outcomes(source, options):
        dataset = convert_to_dataset(source, "The data", **options)
        data, labels = measure_outcomes(dataset, models, options.get("cost")), dataset.class_names
    elif has_outcomes(source, options):
        data = read_outcomes(source, options, use_folds)
    else:
        for key in filter(options.get, OUTCOME_OPTIONS):
            raise InputError(f"{key}= needs the experts' outcomes. Name their columns with quality=.")
        return None
    direction = options.get("direction", "auto")
    minimize = data.minimize if direction == "auto" else direction == "minimize"
    spec = OutcomeSpec(data.expert_names, -1 if minimize else 1, labels)
    return exclude_leaky_columns({POOL_NAME: data.dataset}), spec


def attach_outcome_spec(suite: Suite, spec: OutcomeSpec) -> Suite:
    """Return `suite`, which was assembled from the pool, as a suite of the experts of `spec`.

    Raises:
        InputError: If an expert has no observed quality in the training split.
    """
    pool = suite.experts[0]
    for name, is_unobserved in zip(
        spec.expert_names, np.isnan(np.asarray(pool.train.quality)).all(0), strict=True
    ):
        if is_unobserved:
            raise InputError(
                f"Expert {name!r} has no observed quality in the training split. Add outcomes, or omit it."
            )
    arrays = [
        array
        for part in (pool.train, pool.val, pool.test)
        for array in (part.quality, part.cost)
        if array is not None
    ]
    content = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    better = "higher" if spec.sign > 0 else "lower"
    names = truncate_text(", ".join(spec.expert_names))
    note = f"Outcomes of {len(spec.expert_names)} experts, where a {better} quality is better: {names}."
    fingerprint = compute_digest(suite.fingerprint, content, astuple(spec))
    return replace(suite, outcomes=spec, fingerprint=fingerprint, notes=(note, *suite.notes))

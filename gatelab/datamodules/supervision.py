"""`supervision=outcomes`: measures outcomes by running the user's models on labelled samples, once."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from pickle import PicklingError
from typing import Any

import joblib
import numpy as np
from torch import nn

from gatelab.gates.weights import serialize_state
from gatelab.models.user_model import ModelInputError, UserModel
from gatelab.samples import Dataset
from gatelab.samples.outcomes.outcome_data import OutcomeData, build_outcome_data
from gatelab.samples.outcomes.reading import parse_cost
from gatelab.samples.splits import get_labels
from gatelab.utils import references
from gatelab.utils.digests import compute_digest
from gatelab.utils.directories import get_cache_directory
from gatelab.utils.errors import InputError
from gatelab.utils.files import replace_file_atomically

BATCH_SIZE = 256
PROBE_SAMPLE_COUNT = 64


def measure_outcomes(dataset: Dataset, models: Mapping[str, Any], cost: Any) -> OutcomeData:
    """Return `dataset` with the quality 1 where a model's answer is the label, and 0 elsewhere.

    Args:
        dataset: The labelled samples.
        models: Each expert's model, by name.
        cost: The `cost` option: a cost by expert name, or None.

    Raises:
        InputError: If there are no labels or fewer than two models, or a model fails.
    """
    if dataset.y is None:
        raise InputError(
            f"supervision=outcomes needs labels, and {dataset.origin} has none. Name them with label=."
        )
    if len(models) < 2:
        raise InputError(
            "supervision=outcomes needs two or more models, each given as experts.NAME=file.py:name."
        )
    costs = parse_cost(cost)
    if costs and not isinstance(costs, Mapping):
        raise InputError(
            f"With supervision=outcomes, cost={cost} must be a number by expert, as in {{a: 0.6, b: 30}}."
        )
    data_digest = compute_digest(dataset.raw.compute_digests().tobytes().hex(), dataset.class_names)
    answers = [
        _load_or_predict(UserModel(model, name, dataset.class_names), dataset, data_digest)
        for name, model in models.items()
    ]
    quality = (np.column_stack(answers) == dataset.y[:, None]).astype(np.float64)
    return build_outcome_data(dataset, list(models), quality, costs if isinstance(costs, Mapping) else None)


def _load_or_predict(model: UserModel, dataset: Dataset, data_digest: str) -> np.ndarray:
    """Return the class index of each answer, or -1.

    The cache key has the model's fitted state where that is accessible. The answers on a few samples cover
    the state that is not, such as a checkpoint that a function loads.
    """
    code = model.model if hasattr(model.model, "__code__") else type(model.model)
    try:
        probe = model(dataset.raw.subsample(PROBE_SAMPLE_COUNT)).round(decimals=3).tolist()
        # Two lambdas have the same code, and may agree on the probe.
        identity = (model.expert, references.get_reference(code), references.compute_source_digest(code))
        key = compute_digest(data_digest, identity, _compute_state_digest(model.model), probe)
        path = get_cache_directory() / "outcomes" / f"{key}.npy"
        if path.exists():
            return np.load(path)
        model.check_class_order(dataset.raw, get_labels(dataset))
        best = [model(batch).max(1) for batch in dataset.raw.iter_batches(BATCH_SIZE)]
    except ModelInputError as error:
        raise InputError(f"The model of expert {model.expert!r} fails on the samples: {error}") from error
    answers = np.concatenate([np.where(probability > 0, index, -1) for probability, index in best])
    if (answers < 0).all():
        raise InputError(
            f"The model of expert {model.expert!r} never answers with a label: "
            f"{', '.join(model.labels[:20])}."
        )
    with suppress(OSError), replace_file_atomically(path) as temporary_path:  # The cache may be read-only.
        np.save(temporary_path, answers)
    return answers


def _compute_state_digest(model: Any) -> str | None:
    """Return a digest of a network's weights or of a fitted estimator, and None for any other model."""
    if isinstance(model, nn.Module):
        return joblib.hash(serialize_state(dict(chain(model.named_parameters(), model.named_buffers()))))
    with suppress(PicklingError):  # for example, a pipeline that contains a lambda
        if hasattr(estimator := getattr(model, "__self__", None), "get_params"):
            return joblib.hash(estimator)
    return None

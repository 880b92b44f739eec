"""Fitting one more expert for a per-expert router."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatelab.encoders import Encoder
from gatelab.gates import GateType, PerExpertGate, Recipe
from gatelab.lightning_modules.harness import Harness
from gatelab.models.expert_pool import get_expert_labels
from gatelab.models.user_model import ModelInputError, UserModel
from gatelab.routing.allowlist import get_code_reference
from gatelab.routing.answers import is_unlabeled, run_unlabeled_model
from gatelab.routing.decision import fit_threshold
from gatelab.routing.gate_storage import compute_probe_scores, load_gate, stage_scorer
from gatelab.routing.manifest import (
    Manifest,
    SavedExpert,
    compute_class_shares,
    select_portable_trainer_arguments,
)
from gatelab.routing.store import RouterStore
from gatelab.samples import Dataset, Raw, Samples, Shape
from gatelab.samples.splits import get_labels
from gatelab.studies.classifier_training import train_expert_classifiers
from gatelab.studies.data_storage import compute_samples_digest
from gatelab.utils.compute import enable_onednn_matmul, use_threads
from gatelab.utils.errors import InputError
from gatelab.utils.seeds import use_seed

MODEL_CHECK_SAMPLES = 256


def fit_new_expert(
    store: RouterStore,
    manifest: Manifest,
    gate_type: GateType,
    encoder: Encoder,
    name: str,
    splits: tuple[Dataset, Dataset, Dataset],
    model: Any,
) -> tuple[Manifest, Tensor]:
    """Fit and stage a scorer for the expert `name`, and a classifier unless it has a user `model`.

    Returns:
        The manifest with the new expert last, and that expert's scores for its test split, `[samples]`.

    Raises:
        InputError: `model` fails on the expert's samples, or the scores are not finite.
    """
    # Scorers are independent, so loading only the first expert is enough to add one to the gate.
    gate = load_gate(store, replace(manifest, experts=manifest.experts[:1]), gate_type)
    assert isinstance(gate, PerExpertGate)
    train, val, test = splits
    class_names, train_y, val_y = _extend_classes(manifest, name, train, val)
    classes = np.unique(train_y).tolist()
    shape = replace(gate.shape, names=(name,), classes=(tuple(classes),), class_names=tuple(class_names))
    if model is not None:
        _check_user_model(model, shape, val.raw, val_y)

    harness = Harness(Recipe(**manifest.recipe), select_portable_trainer_arguments(manifest.trainer))
    classifier = None
    with use_threads(manifest.threads), use_seed(manifest.seed):
        samples, val_samples = (
            Samples(encoder(split.raw), torch.zeros(len(y), dtype=torch.int64), torch.from_numpy(y))
            for split, y in ((train, train_y), (val, val_y))
        )
        with enable_onednn_matmul():
            gate.add(name, samples, harness, class_names)
        if manifest.trains_classifiers and model is None:
            classifier = train_expert_classifiers(shape, samples, val_samples, manifest.seed).get(name)
        val_scores, test_scores = (gate.scores(x)[:, -1] for x in (val_samples.x, encoder(test.raw)))
    if not val_scores.isfinite().all():
        raise InputError(f"{manifest.gate} returned NaN or infinite scores for {name}, which was not added.")
    expert = SavedExpert(
        name=name,
        classes=classes,
        class_shares=compute_class_shares(val_y, classes),
        validation_samples=len(val_y),
        offset=0.0,
        # Each expert's scores have their own range, so the other experts' threshold does not apply.
        threshold=fit_threshold(val_scores, manifest.false_rejection),
        calibrated=False,
        scorer=stage_scorer(store, gate, -1),
        classifier=store.stage_tensors(classifier.state_dict()) if classifier else None,
        model=None if model is None else get_code_reference(model),
        probe=compute_probe_scores(gate, gate_type)[-1].tolist(),
        validation_digest=compute_samples_digest(val.raw),
    )
    return replace(manifest, experts=[*manifest.experts, expert], class_names=class_names), test_scores


def _extend_classes(
    manifest: Manifest, name: str, train: Dataset, val: Dataset
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Append the new expert's classes to the router's, and return its labels as indices into that list."""
    class_names = list(manifest.class_names)
    if train.y is None or not manifest.suite.get("labels", True):
        return (
            [*class_names, name],
            np.full(len(train), len(class_names)),
            np.full(len(val), len(class_names)),
        )
    shared = {label: index for index, label in enumerate(class_names)} if manifest.shared_labels else {}
    indices = np.zeros(len(train.class_names), np.int64)
    for local_index in np.union1d(train.y, get_labels(val)):
        label = train.class_names[local_index]
        indices[local_index] = shared.get(label, len(class_names))
        if label not in shared:
            class_names.append(label if manifest.shared_labels else f"{name}/{label}")
    return class_names, indices[train.y], indices[get_labels(val)]


def _check_user_model(model: Any, shape: Shape, val: Raw, val_y: np.ndarray) -> None:
    raw, rows = val.subsample(MODEL_CHECK_SAMPLES), np.flatnonzero(np.isin(val_y, shape.classes[0]))
    user_model = UserModel(model, name := shape.names[0], labels := get_expert_labels(shape, 0))
    try:
        answers = run_unlabeled_model(user_model, raw) if is_unlabeled(shape, 0) else user_model(raw).any()
        if not is_unlabeled(shape, 0):
            user_model.check_class_order(val.take(rows), np.searchsorted(shape.classes[0], val_y[rows]))
    except ModelInputError as error:
        raise InputError(f"The model of {name!r} fails on that expert's own samples: {error}") from error
    if not answers:
        raise InputError(f"The model of {name!r} never answers with one of its classes: {', '.join(labels)}.")

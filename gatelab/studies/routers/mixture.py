"""From a finished trial of a mixture to the manifest and parts of a router."""

from typing import Any

import numpy as np
import safetensors.torch
import torch

from gatelab.encoders import Encoder, load_encoder, make_encoder
from gatelab.gates import Gate
from gatelab.models.gating import find_gating
from gatelab.routing.allowlist import resolve_in_main
from gatelab.routing.gate_storage import compute_probe_scores, stage_shared_weights
from gatelab.routing.manifest import Manifest, SavedExpert, compute_class_shares
from gatelab.routing.mixture import MixtureGateType, find_user_code
from gatelab.routing.store import RouterStore
from gatelab.samples import Shape
from gatelab.studies.methods.predictor.mixtures import SETTINGS_FILE, WEIGHTS_FILE
from gatelab.studies.records import TrialRecord
from gatelab.studies.routers.staging import select_stored_suite_settings
from gatelab.studies.study import Study
from gatelab.utils import references
from gatelab.utils.errors import InputError
from gatelab.utils.files import read_json
from gatelab.utils.seeds import use_seed


def is_mixture(record: TrialRecord) -> bool:
    """Return whether `record` is a finished trial of a gating function."""
    return record.status == "ok" and "gating" in record.config


def stage_mixture(
    store: RouterStore, study: Study, record: TrialRecord, gating: Any
) -> tuple[Manifest, Gate]:
    """Stage a mixture's encoder and weights in `store`.

    Args:
        store: The router to create.
        study: The study that holds the trial.
        record: A finished trial of a gating function.
        gating: The user's gating class or its reference, if it is no longer where the trial found it.

    Returns:
        The router's manifest and its gate. The router rejects nothing, and a confidence is an expert's share
        of the gating weights.

    Raises:
        InputError: The trial's files are damaged, or the user's code has changed.
    """
    data, directory = study.load_data(record.data), study.get_trial_directory(record.key)
    try:
        settings = read_json(directory / SETTINGS_FILE)
        state = safetensors.torch.load((directory / WEIGHTS_FILE).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"The trial {record.key} of {study.directory} is damaged: {error}") from error
    if gating is not None:
        settings["gating"] = find_gating(gating).reference
    gate_type = _load_user_code(record, settings, gating)

    encoder = _load_trial_encoder(study, record)
    expert_count, classes = record.config["partition.experts"], tuple(range(len(data.shape.class_names)))
    names = tuple(f"expert_{index}" for index in range(expert_count))
    shape = Shape(
        int(np.prod(encoder.sample)),
        expert_count,
        encoder.sample,
        names,
        (classes,) * expert_count,
        data.shape.class_names,
    )
    with use_seed(0):
        gate = gate_type.build(shape, settings)
    gate.load_state_dict({f"mixture.{key}": tensor for key, tensor in state.items()})

    probe_scores = compute_probe_scores(gate.eval(), gate_type)
    first_expert, y = (
        study.load_predictions(record.key)["val_first_expert"],
        study.load_ground_truth(record.data)["val_y"],
    )
    experts = [
        SavedExpert(
            name=name,
            classes=list(classes),
            class_shares=compute_class_shares(y[first_expert == index], list(classes)),
            validation_samples=int((first_expert == index).sum()),
            offset=0.0,
            threshold=None,
            calibrated=True,
            scorer=None,
            classifier=None,
            model=None,
            probe=probe_scores[index].tolist(),
        )
        for index, name in enumerate(names)
    ]
    manifest = Manifest(
        gate=record.gate,
        reference=gate_type.reference,
        settings=settings,
        encoder=store.stage_encoder(encoder),
        weights=stage_shared_weights(store, gate),
        features=shape.features,
        sample=list(shape.sample),
        class_names=list(shape.class_names),
        temperature=1.0,
        false_rejection=0.0,
        ceiling=None,
        balance=False,
        balanced=False,
        top_k=max(1, round(record.metrics["active_experts"])),
        suite=select_stored_suite_settings(data),
        recipe={},
        trainer={},
        seed=record.seed,
        threads=1,
        shared_labels=True,
        trains_classifiers=False,
        trial=record.key,
        experts=experts,
        fold=data.fold,
        encoder_reference=encoder.reference,
    )
    return manifest, gate


def _load_user_code(record: TrialRecord, settings: dict[str, Any], gating: Any) -> MixtureGateType:
    """Import the user's network and gating function, and compare their digest with the trial's."""
    code = {key: resolve_in_main(reference) for key, reference in find_user_code(settings).items()}
    if gating is not None:
        code["gating"] = gating
    try:
        code = {
            key: references.load_reference(each) if isinstance(each, str) else each
            for key, each in code.items()
        }
    except InputError as error:
        raise InputError(f"{error} If the gating function has moved, pass --gate FILE.py:CLASS.") from error
    networks = [code["architecture"]] if "architecture" in code else []
    classes = find_gating(code["gating"]).user_classes if "gating" in code else []
    if code and references.compute_source_digest(*networks, *classes) != record.source:
        raise InputError(
            f"The code of {record.gate} has changed since it was evaluated. Restore it, or compare again."
        )
    return MixtureGateType(user_code=code)


def _load_trial_encoder(study: Study, record: TrialRecord) -> Encoder:
    encoder = load_encoder(study.get_data_directory(record.data) / "encoder", resolve_in_main)
    if encoder.name != "image":
        return encoder
    # The network takes pixels from 0 to 1 at the recipe's size, and standardises them itself.
    resizer = make_encoder("image", {"size": record.config["images.size"]})
    resizer.form = encoder.form
    resizer.tensors = {"mean": torch.zeros(3, 1, 1), "deviation": torch.full((3, 1, 1), 255.0)}
    return resizer

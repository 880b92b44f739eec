"""From a finished trial to the manifest and parts of a router."""

from dataclasses import replace
from typing import Any

import safetensors.torch
from torch import Tensor

from gatelab.encoders import load_encoder
from gatelab.gates import Gate, GateType
from gatelab.models.expert_pool import split_state_by_expert
from gatelab.routing.allowlist import resolve_in_main
from gatelab.routing.decision import DecisionRule
from gatelab.routing.gate_storage import compute_probe_scores, stage_scorer, stage_shared_weights
from gatelab.routing.manifest import (
    Manifest,
    SavedExpert,
    compute_class_shares,
    select_portable_trainer_arguments,
)
from gatelab.routing.store import RouterStore
from gatelab.studies.config import get_section
from gatelab.studies.records import DataRecord, TrialRecord
from gatelab.studies.routers.verification import find_trial_gate, restore_verified_gate
from gatelab.studies.study import Study
from gatelab.utils.errors import InputError

STORED_SUITE_KEYS = ("split", "split_seed", "labels", "options", "by_subject", "folds")


def stage_trial(
    store: RouterStore, study: Study, record: TrialRecord, gate_type: GateType | None
) -> tuple[Manifest, Gate]:
    """Stage a trial's encoder, gate and classifiers in `store`.

    Args:
        store: The router to create.
        study: The study that holds the trial.
        record: A finished trial of a gate.
        gate_type: The gate's class, if it is no longer where the trial found it.

    Returns:
        The router's manifest and the fitted gate.

    Raises:
        InputError: The trial's files are damaged, or the code of a user gate has changed.
    """
    try:
        return _stage_trial(store, study, record, find_trial_gate(record, gate_type))
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"The trial {record.key} of {study.directory} is damaged: {error}") from error


def _stage_trial(
    store: RouterStore, study: Study, record: TrialRecord, gate_type: GateType
) -> tuple[Manifest, Gate]:
    data, truth = study.load_data(record.data), study.load_ground_truth(record.data)
    settings = get_section(record.config, "gate")
    if data.shape.outcomes:  # The manifest's offsets, temperature and thresholds are then unused.
        decision = DecisionRule((0.0,) * data.shape.experts, 1.0, None, 0.0, False)
    else:
        decision = DecisionRule(**record.decision or {})
    suite_settings = get_section(data.setting, "suite")
    encoder = load_encoder(study.get_data_directory(record.data) / "encoder", resolve_in_main)
    gate = restore_verified_gate(study, record, gate_type, settings, encoder, suite_settings)
    classifiers, probe_scores = _load_classifiers(study, record), compute_probe_scores(gate, gate_type)
    experts = [
        SavedExpert(
            name=name,
            classes=sorted(classes),
            class_shares=compute_class_shares(truth["val_y"][truth["val_expert"] == index], sorted(classes)),
            validation_samples=data.counts["val"][index],
            offset=decision.offsets[index],
            threshold=decision.thresholds[index],
            calibrated=True,
            scorer=stage_scorer(store, gate, index),
            classifier=store.stage_tensors(classifiers[name]) if name in classifiers else None,
            model=record.models.get(name),
            probe=probe_scores[index].tolist(),
            validation_digest=data.validation_digests.get(name),
        )
        for index, (name, classes) in enumerate(zip(data.shape.names, data.shape.classes, strict=True))
    ]
    manifest = Manifest(
        gate=record.gate,
        reference=gate_type.reference,
        settings=settings,
        encoder=store.stage_encoder(encoder),
        weights=stage_shared_weights(store, gate),
        features=data.shape.features,
        sample=list(data.shape.sample),
        class_names=list(data.shape.class_names),
        temperature=decision.temperature,
        false_rejection=decision.false_rejection,
        ceiling=decision.ceiling,
        balance=record.config["balance"],
        balanced=decision.balanced,
        top_k=record.config["top_k"],
        suite=select_stored_suite_settings(data),
        recipe=get_section(record.config, "train"),
        trainer=select_portable_trainer_arguments(get_section(record.config, "trainer")),
        seed=record.seed,
        threads=record.config["threads"],
        shared_labels=data.shared_labels,
        trains_classifiers=record.config["end_to_end"],
        trial=record.key,
        experts=experts,
        fold=data.fold,
        encoder_reference=encoder.reference,
    )
    if data.shape.outcomes:
        manifest = replace(
            manifest,
            outcome_rule=record.decision,
            mean_quality=truth["test_baseline_mean"][0].tolist(),  # over the training and validation splits
            answer_labels=data.answer_labels,
        )
    return manifest, gate


def select_stored_suite_settings(data: DataRecord) -> dict[str, Any]:
    """Return the `suite.*` values with which `add` and `calibrate` read and split data."""
    return {k: v for k, v in get_section(data.setting, "suite").items() if k in STORED_SUITE_KEYS}


def _load_classifiers(study: Study, record: TrialRecord) -> dict[str, dict[str, Tensor]]:
    if not record.experts:
        return {}
    path = study.get_experts_directory(record.experts) / "classifiers.safetensors"
    return split_state_by_expert(safetensors.torch.load(path.read_bytes()))

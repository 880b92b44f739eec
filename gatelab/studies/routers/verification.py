"""Checks that a user gate still has the code that a trial evaluated."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from gatelab.datamodules import load_suite
from gatelab.datamodules.in_memory import convert_to_dataset
from gatelab.encoders import Encoder
from gatelab.gates import Gate, GateType, find_gate, is_built_in_gate
from gatelab.gates.weights import restore_gate
from gatelab.routing.allowlist import resolve_in_main
from gatelab.routing.decision import DecisionRule
from gatelab.samples import Raw
from gatelab.studies.records import DataRecord, TrialRecord
from gatelab.studies.routers.calibration import compute_raw_scores
from gatelab.studies.routers.format_1_digest import compute_format_1_digest
from gatelab.studies.study import Study
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError

SCORE_TOLERANCE = 1e-4  # relative to the largest stored score
CONFIDENCE_TOLERANCE = 1e-2


def find_trial_gate(record: TrialRecord, gate_type: GateType | None) -> GateType:
    """Import the gate that `record` names, unless `gate_type` says where a user gate is now.

    Raises:
        InputError: A user gate cannot be imported.
    """
    if is_built_in_gate(record.reference):
        return find_gate(record.reference)
    try:
        return replace(gate_type or find_gate(resolve_in_main(record.reference)), name=record.gate)
    except InputError as error:
        raise InputError(f"{error} Pass the location of {record.gate} with --gate FILE.py:CLASS.") from error


def restore_verified_gate(
    study: Study,
    record: TrialRecord,
    gate_type: GateType,
    settings: Mapping[str, Any],
    encoder: Encoder,
    suite_settings: Mapping[str, Any],
) -> Gate:
    """Load a trial's weights into its gate.

    A user gate must have the source digest that the trial stored. A digest of format 1 can also depend on
    where gatelab was installed, so there it is enough to reproduce the trial's scores on its data.

    Raises:
        InputError: The trial has no weights, or the gate's code has changed.
    """
    path = study.get_trial_directory(record.key) / "gate.safetensors"
    if not path.exists():
        raise InputError(f"The study has no weights of {record.gate}: {'; '.join(record.notes)}.")
    data, weights = study.load_data(record.data), path.read_bytes()
    source = gate_type.source
    if record.format == 1:
        source = compute_digest(compute_format_1_digest(gate_type.cls), record.environment["gatelab"])
    if is_built_in_gate(record.reference) or record.source == source:
        return restore_gate(gate_type, data.shape, settings, weights)
    if record.format == 1:
        with suppress(Exception):  # the data may be gone, and an edited gate can raise anything
            gate = restore_gate(gate_type, data.shape, settings, weights)
            samples = _reload_samples(data, encoder, suite_settings)
            if _reproduces_scores(study, record, gate, encoder, samples):
                return gate
    raise InputError(
        f"The code of {record.gate} has changed since it was evaluated. Restore it, or compare again."
    )


def _reload_samples(data: DataRecord, encoder: Encoder, settings: Mapping[str, Any]) -> Iterator[Raw]:
    """Yield all samples of the files, or else the built-in suite, that the trial's data came from."""
    if all(origin and Path(origin).exists() for origin in data.origins.values()):
        for origin in set(data.origins.values()):
            options = settings.get("options") or {}
            yield convert_to_dataset(Path(origin), origin, expects=encoder.form, **options).raw
    else:
        for expert in load_suite(data.suite, **settings).experts:
            yield from (expert.train.raw, expert.val.raw, expert.test.raw)


def _reproduces_scores(
    study: Study, record: TrialRecord, gate: Gate, encoder: Encoder, samples: Iterator[Raw]
) -> bool:
    """Return whether every stored test prediction equals the gate's prediction for one of `samples`.

    Matching by value instead of by row makes the check independent of how the data is split today.
    """
    routes = DecisionRule(**record.decision or {})(compute_raw_scores(gate, encoder, samples))
    predictions = study.load_predictions(record.key)
    expected = np.column_stack([predictions[f"test_{name}"] for name in ("expert", "level", "confidence")])
    actual = np.column_stack([routes.expert, routes.score, routes.confidence])
    tolerances = np.array([0.5, SCORE_TOLERANCE * np.abs(expected[:, 1]).max(), CONFIDENCE_TOLERANCE])
    distances, _ = KDTree(actual / tolerances).query(expected / tolerances, p=np.inf)
    return bool((distances <= 1).all())

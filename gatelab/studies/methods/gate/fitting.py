"""Builds and fits the gate of a trial."""

from dataclasses import dataclass, replace
from functools import partial

import torch

from gatelab.datamodules import EncodedSuite
from gatelab.gates import BUILT_IN_GATES, Gate
from gatelab.gates.weights import are_scores_close, restore_gate, serialize_state
from gatelab.lightning_modules.harness import Harness
from gatelab.lightning_modules.joint_training import read_fit_clock
from gatelab.samples import SPLITS
from gatelab.studies.events import report_epoch
from gatelab.studies.logger_config import add_config_callback
from gatelab.studies.methods.gate.config import GateConfig
from gatelab.studies.records import TrialRecord
from gatelab.utils.errors import InputError
from gatelab.utils.seeds import use_seed

RELOAD_CHECK_ROW_COUNT = 64


@dataclass(frozen=True)
class FittedGate:
    """A fitted gate, the duration of its fit, and its training curves."""

    gate: Gate
    seconds: float
    curves: dict[str, list[float]]


def validate_gate(config: GateConfig, data: EncodedSuite) -> None:
    """Build the gate once, since its constructor validates its settings.

    Raises:
        InputError: If there is only one expert, or the constructor raises.
    """
    if config.data.partition == "given" and data.shape.experts < 2:
        raise InputError(f"{data.suite.name} has one expert. Create more with partition=learned or random.")
    try:
        with use_seed(0):
            config.gate.build(data.shape, config.gate_settings)
    except Exception as error:
        raise InputError(f"The gate {config.name} cannot be built: {error}") from error


def fit_gate(
    data: EncodedSuite, config: GateConfig, workers: int, record: TrialRecord | None = None
) -> FittedGate:
    """Build the gate for `data.shape` and fit it on `data.train`. Epochs are reported for `record`."""
    trainer = add_config_callback(config.trainer, record) if record else config.trainer
    on_epoch = partial(report_epoch, record.key) if record else None
    harness, start = Harness(config.recipe, trainer, workers, on_epoch), read_fit_clock()
    gate = harness.fit(config.gate.build(data.shape, config.gate_settings), data.train, data.val)
    return FittedGate(gate, read_fit_clock() - start, dict(harness.curves))


def serialize_gate(gate: Gate, data: EncodedSuite, config: GateConfig) -> bytes | None:
    """Return the gate's weights, or None if a gate that is restored from them scores differently."""
    x = data.val.x[:: 1 + len(data.val) // RELOAD_CHECK_ROW_COUNT]
    try:
        weights = serialize_state(gate.state_dict())
        restored_scores = restore_gate(config.gate, data.shape, config.gate_settings, weights).scores(x)
    except Exception:
        return None
    return weights if are_scores_close(gate.scores(x), restored_scores) else None


def isolate_data(data: EncodedSuite, config: GateConfig) -> EncodedSuite:
    """Return a copy of the data for a user's gate, which could otherwise modify what other trials read."""
    if config.gate.reference in BUILT_IN_GATES:
        return data
    copies = {split: getattr(data, split)[torch.arange(len(getattr(data, split)))] for split in SPLITS}
    return replace(data, **copies, unknown=None if data.unknown is None else data.unknown.clone())

"""A fitted gate as parts of a router: one for the shared weights, and one per expert's scorer."""

import numpy as np
import torch
from torch import Tensor

from gatelab.gates import Gate, GateType, PerExpertGate, is_built_in_gate
from gatelab.gates.base import freeze_gate
from gatelab.gates.weights import are_scores_close
from gatelab.routing.manifest import Manifest
from gatelab.routing.store import RouterStore
from gatelab.utils.errors import InputError
from gatelab.utils.seeds import use_seed

PROBE_ROW_COUNT = 4


def stage_shared_weights(store: RouterStore, gate: Gate) -> str:
    """Stage the gate's state except its per-expert scorers, and return the part's name."""
    state = gate.state_dict()
    if isinstance(gate, PerExpertGate):
        state = {key: value for key, value in state.items() if not key.startswith("scorers.")}
    return store.stage_tensors(state)


def stage_scorer(store: RouterStore, gate: Gate, expert: int) -> str | None:
    """Stage one expert's scorer, and return the part's name; None for a jointly trained gate."""
    return store.stage_tensors(gate.scorers[expert].state_dict()) if isinstance(gate, PerExpertGate) else None


def load_gate(store: RouterStore, manifest: Manifest, gate_type: GateType) -> Gate:
    """Build the gate for the manifest's experts, which may be a subset of those in `store`.

    Raises:
        InputError: The weights do not fit `gate_type`, or it does not reproduce the stored probe scores.
    """
    shared_state = store.load_tensors(manifest.weights)
    scorer_states = [store.load_tensors(expert.scorer) for expert in manifest.experts if expert.scorer]
    failure = f"The code of the gate {manifest.gate} has changed since this router was exported"
    try:
        with use_seed(0):
            gate = gate_type.build(manifest.shape, manifest.settings)
        # One load_state_dict call for all scorers would take quadratic time.
        for index, state in enumerate(scorer_states):
            gate.scorers[index].load_state_dict(state)  # type: ignore[index,union-attr]
        gate.load_state_dict(shared_state, strict=not scorer_states)
    except Exception as error:  # a user gate's constructor can raise anything
        raise InputError(f"{failure}: {error}") from error
    expected = torch.tensor([expert.probe for expert in manifest.experts])
    if expected.numel() and not are_scores_close(expected, compute_probe_scores(gate.eval(), gate_type)):
        raise InputError(f"{failure}: it returns different scores. Restore it, or compare and export again.")
    return freeze_gate(gate.eval())


def compute_probe_scores(gate: Gate, gate_type: GateType) -> Tensor:
    """Return a user gate's scores for fixed noise, `[experts, PROBE_ROW_COUNT]`.

    A built-in gate gets `[experts, 0]`, because the format version already identifies its code.
    """
    if is_built_in_gate(gate_type.reference):
        return torch.empty(gate.shape.experts, 0)
    return gate.scores(generate_probe_inputs(PROBE_ROW_COUNT, gate.shape.features)).T.nan_to_num(0, 0, 0)


def generate_probe_inputs(row_count: int, feature_count: int) -> Tensor:
    """Return uniform noise, `[row_count, feature_count]`, that is equal in every version of numpy."""
    return torch.from_numpy(np.random.RandomState(0).random_sample((row_count, feature_count))).float()

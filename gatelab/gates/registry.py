"""Resolves gate names and references to classes and settings."""

from importlib.metadata import entry_points
from typing import Any

from gatelab.gates import estimator_type
from gatelab.gates.base import Gate
from gatelab.gates.gate_type import GateType
from gatelab.gates.per_expert import PerExpertGate, Scorer
from gatelab.utils import references
from gatelab.utils.errors import InputError, make_choice_error

BUILT_IN_GATES = {
    "autoencoder": "gatelab.gates.autoencoder:AutoencoderGate",
    "mlp": "gatelab.gates.mlp:MLPGate",
    "generalist": "gatelab.gates.generalist:GeneralistGate",
    "expert_gate": "gatelab.gates.expert_gate:ExpertGate",
    "density": "gatelab.gates.density:DensityGate",
    "knn": "gatelab.gates.knn:NeighboursGate",
    "centroid": "gatelab.gates.centroid:CentroidGate",
    "ridge": "gatelab.gates.ridge:RidgeGate",
    "linear": "gatelab.gates.linear:LinearGate",
    "kernel": "gatelab.gates.kernel:KernelGate",
    "pca_kernel": "gatelab.gates.pca_kernel:PCAKernelGate",
    "forest": "gatelab.gates.forest:ForestGate",
    "boosting": "gatelab.gates.boosting:BoostingGate",
    "ensemble": "gatelab.gates.ensemble:EnsembleGate",
    "factorization": "gatelab.gates.factorization:FactorizationGate",
    "pairwise": "gatelab.gates.pairwise:PairwiseGate",
}


def is_built_in_gate(reference: str) -> bool:
    """Return whether `find_gate(reference)` and building the gate import no code of the user's."""
    return reference in BUILT_IN_GATES or reference.startswith(estimator_type.PREFIX)


def list_gates() -> dict[str, str]:
    """Map the names of built-in gates and of `gatelab.gates` entry points to their references."""
    plugins = {point.name: point.value for point in entry_points(group="gatelab.gates")}
    for name in plugins.keys() & BUILT_IN_GATES.keys():
        raise InputError(f"{plugins[name]} registers the gate name {name!r}, which is built in. Rename it.")
    return BUILT_IN_GATES | plugins


def find_gate(gate: Any) -> GateType:
    """Resolve a gate.

    Args:
        gate: A registered name, `file.py:Class`, `package.module:Class`, a class, `sklearn:NAME`, or a
            scikit-learn estimator.

    Raises:
        InputError: `gate` does not identify a subclass of `Gate`.
    """
    if hasattr(gate, "get_params") or (isinstance(gate, str) and gate.startswith(estimator_type.PREFIX)):
        return estimator_type.find_estimator(gate)
    if isinstance(gate, type):
        reference = references.get_reference(gate)
        name = next((name for name, registered in BUILT_IN_GATES.items() if registered == reference), None)
        return _validate_gate(name or gate.__name__, gate, name or reference)
    if not isinstance(gate, str):
        raise InputError(
            f"gate={gate!r} is invalid; expected a gate's name or class, or a scikit-learn estimator."
        )
    if ":" in gate:
        cls = references.load_reference(gate)
        return _validate_gate(gate.rpartition(":")[2], cls, references.make_absolute(gate))
    if gate.endswith(".py"):
        raise InputError(f"gate={gate} names no class; expected {gate}:ClassName.")
    registered = list_gates()
    if gate not in registered:
        raise make_choice_error("gate", gate, registered)
    return _validate_gate(gate, references.load_reference(registered[gate]), gate)


def _validate_gate(name: str, cls: Any, reference: str) -> GateType:
    if isinstance(cls, type) and issubclass(cls, Scorer):
        raise InputError(f"{name} is a Scorer. Name a PerExpertGate subclass that has `scorer = {name}`.")
    if not (isinstance(cls, type) and issubclass(cls, Gate)):
        raise InputError(f"{name} must be a subclass of gatelab.Gate.")
    if issubclass(cls, PerExpertGate) and not hasattr(cls, "scorer"):
        raise InputError(f"{name} must name its Scorer class, as `scorer = MyScorer`.")
    return GateType(name, cls, reference)

"""The source digest of a user gate as studies of format 1 stored it.

That digest covered gatelab's base classes as well as the user's files. Their part is constant, because only
one release wrote format 1, so it is recorded here.
"""

from gatelab.gates import Gate, PerExpertGate
from gatelab.utils import references
from gatelab.utils.digests import compute_digest

# For each class, the digests of its module and of the sibling modules that it imported.
_GATE = ["29b2b217413dfa2f", "7ee77583f760cc25", "dcc7876c4cdb10d9"]
_PER_EXPERT = [*_GATE, "3a207c17473bc27a"]
_SLOTS = "88be060e5419314a"
_AUTOENCODER = [*_PER_EXPERT, _SLOTS, "c7947b17bc528ae5"]

# For each class that a user gate could derive from, the same for it and for each of its base classes.
BASE_CLASS_DIGESTS = {
    "Gate": [_GATE, _GATE],
    "MLPGate": [[*_GATE, _SLOTS, "0bd618f2506317eb"], _GATE, _GATE],
    "GeneralistGate": [[*_GATE, _SLOTS, "0bd618f2506317eb", "05bf46798fb8fc51"], _GATE, _GATE],
    "RidgeGate": [[*_GATE, _SLOTS, "b2da6a1098b53955"], _GATE, _GATE],
    "Scorer": [_PER_EXPERT, _GATE],
    "PerExpertGate": [_PER_EXPERT, _GATE, _GATE],
}
for _gate, _scorer, _digests in (
    ("AutoencoderGate", "Autoencoder", _AUTOENCODER),
    ("ExpertGate", "TaskAutoencoder", [*_AUTOENCODER, "a4d38f6a01867d8a"]),
    ("DensityGate", "StudentMixture", [*_PER_EXPERT, _SLOTS, "57d05094904ea4e8", "d897592d10ddcdb6"]),
    ("NeighboursGate", "Neighbours", [*_PER_EXPERT, "4af01fbc7a906514"]),
    ("CentroidGate", "Centroid", [*_PER_EXPERT, "9bd2edbe2b697b5f"]),
):
    BASE_CLASS_DIGESTS[_gate] = [_digests, *BASE_CLASS_DIGESTS["PerExpertGate"]]
    BASE_CLASS_DIGESTS[_scorer] = [_digests, *BASE_CLASS_DIGESTS["Scorer"]]


def compute_format_1_digest(gate_class: type[Gate]) -> str:
    """Return the `GateType.source` that the release of format 1 computes for the user's current files."""
    digests = []
    for cls in [gate_class.scorer, gate_class] if issubclass(gate_class, PerExpertGate) else [gate_class]:
        has_built_in_base = False
        for base in cls.__mro__:
            package = base.__module__.partition(".")[0]
            if package not in ("gatelab", "torch", "builtins"):
                digests.append(references.list_source_digests(base))
            elif package == "gatelab" and base.__name__ in BASE_CLASS_DIGESTS and not has_built_in_base:
                digests += map(sorted, BASE_CLASS_DIGESTS[base.__name__])
                has_built_in_base = True
    return compute_digest(digests)

"""Refuses a misspelt key at once, before the seconds that importing torch and Lightning takes.

The keys of gates and encoders are their constructors' arguments, so `configs/keys.json` lists those of the
built-in ones. `python -m gatelab.studies.key_index` writes it, and a test checks that it is current.
"""

from typing import Any

from gatelab.studies.keys import MAPPING_KEYS, KeyReader, get_method_name
from gatelab.studies.overrides import CONFIG_DIRECTORY, Overrides
from gatelab.utils.files import read_json, write_json

INDEX_PATH = CONFIG_DIRECTORY / "keys.json"
OPEN_SECTIONS = ("experts", "launcher.parameters", "sweep.space", *MAPPING_KEYS)  # any key is valid in these


def reject_unknown_keys(overrides: Overrides) -> None:
    """Raise an `InputError` for a key that no built-in gate or encoder takes, if only those are named.

    A command that passes is validated in full by `read_request`.
    """
    if get_method_name(overrides) not in ("gate", "growth"):
        return
    index, keys = read_json(INDEX_PATH), KeyReader(overrides)
    for section in ("gate", "encoder"):
        if not all(name is None or name in index[section] for name in keys.read_names(section)):
            return
    for section in OPEN_SECTIONS:
        keys.read_section(section)
    suffixes = [key.removeprefix("gate.") for key in index["keys"]]
    keys.valid.update(
        index["keys"], (f"gates.{gate}.{suffix}" for gate in index["gate"] for suffix in suffixes)
    )
    keys.reject_unread_keys()


def build_key_index() -> dict[str, Any]:
    """Return the names of the built-in gates and encoders, and every key that a sweep of them accepts."""
    from gatelab.encoders import list_encoders
    from gatelab.gates import BUILT_IN_GATES
    from gatelab.studies.grid import read_request
    from gatelab.studies.partitions import PARTITIONS
    from gatelab.studies.search import SweepOptions

    names = {"gate": list(BUILT_IN_GATES), "encoder": [name for name in list_encoders() if ":" not in name]}
    overrides = {f"{key}.name": values for key, values in (names | {"partition": list(PARTITIONS)}).items()}
    keys = KeyReader({})
    keys.read_dataclass(SweepOptions, "sweep.")
    valid = keys.valid | read_request(overrides | {"seed": 0}).valid_keys
    return names | {"keys": sorted(key for key in valid if not key.startswith("gates."))}


if __name__ == "__main__":
    write_json(INDEX_PATH, build_key_index())

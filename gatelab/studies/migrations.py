"""Converts what format 1 stored to the current format, in memory. Stored trials are never rewritten."""

import re
from collections import defaultdict
from dataclasses import asdict
from typing import Any

from gatelab.studies.records import FORMAT, TrialRecord
from gatelab.utils.digests import compute_digest

RENAMED_ENTRY_KEYS = {"exam": "request"}
RENAMED_PREDICTIONS = {"unknown_level": "test_unknown_level"}
GROWTH_CURVES = ("experts", "balanced_accuracy", "add_seconds", "latency_ms", "size_bytes")


def migrate_manifest(manifest: dict[str, Any], growth_rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Convert a study.json of format 1.

    Args:
        manifest: Its content.
        growth_rows: The rows of growth.json, where format 1 stored growth curves. Each curve becomes a trial
            whose record is embedded in its entry.
    """
    entries: dict[str, dict[str, Any]] = {
        slot: {RENAMED_ENTRY_KEYS.get(key, key): value for key, value in entry.items()} | {"ranked": True}
        for slot, entry in manifest["trials"].items()
    }
    curves = defaultdict(list)
    for row in growth_rows:
        curves[row["key"]].append(row)
    for key, steps in curves.items():
        first = steps[0]
        words = [] if first["setting"] == "default" else re.split(r" (?=[\w.]+=)", first["setting"])
        record = TrialRecord(
            **{name: first[name] for name in ("key", "data", "gate", "seed", "source")},
            setting=dict(word.partition("=")[::2] for word in words),
            config={},
            curves={name: [step[name] for step in steps] for name in GROWTH_CURVES},
            uses={"all_data": first["refit"]},
            method="growth",
            ranked=False,
            format=1,
        )
        entry: dict[str, Any] = {name: first[name] for name in ("key", "data", "gate", "source")}
        entries[compute_digest(key)] = entry | {
            "request": first["exam"],
            "ranked": False,
            "record": asdict(record),
        }
    return manifest | {"format": FORMAT, "trials": entries}


def migrate_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the fields that a record.json of format 1 lacks."""
    return {"format": 1, "method": "predictor" if "architecture" in stored["config"] else "gate"} | stored

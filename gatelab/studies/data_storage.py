"""What a study stores of its data: a record, the ground truth and the fitted encoder. It stores no sample."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gatelab.datamodules import EncodedSuite
from gatelab.encoders import save_encoder
from gatelab.samples import SPLITS, ImageFiles, Raw, Split
from gatelab.studies.outcome_truth import build_outcome_truth
from gatelab.studies.records import DataRecord, serialize_arrays, serialize_json
from gatelab.studies.study import Study
from gatelab.utils.digests import compute_digest
from gatelab.utils.files import create_directory_atomically

EVALUATED_SPLITS: tuple[Split, ...] = ("val", "test")


def build_ground_truth(data: EncodedSuite) -> dict[str, np.ndarray]:
    """Return the arrays that `Study.load_ground_truth` describes."""
    truth = build_outcome_truth(data.suite) if data.suite.outcomes else {}
    for split in EVALUATED_SPLITS:
        samples = getattr(data, split)
        arrays = {
            "expert": samples.expert.numpy(),
            "y": samples.y.numpy(),
            "group": data.suite.get_groups(split),
            "by": data.suite.get_by(split),
        }
        truth |= {f"{split}_{name}": array for name, array in arrays.items() if array is not None}
    return truth


def compute_samples_digest(raw: Raw) -> str:
    """Return one digest of all samples in `raw`, which does not depend on their order."""
    return compute_digest(int(raw.compute_digests().sum()))


def store_data(study: Study, data: EncodedSuite, setting: dict[str, Any]) -> DataRecord:
    """Store `data` in `study` unless it is there, and return its record.

    Args:
        study: The destination.
        data: The encoded and partitioned suite.
        setting: The `suite.*`, `encoder.*` and `partition.*` keys that differ from the defaults.
    """
    suite, expert_count = data.suite, data.shape.experts
    record = DataRecord(
        fingerprint=compute_digest(data.fingerprint, suite.name, data.encoder.name, data.partition, setting),
        suite=suite.name,
        encoder=data.encoder.name,
        partition=data.partition,
        setting=setting,
        shape=data.shape,
        suite_fingerprint=suite.fingerprint,
        shared_labels=suite.shared_labels,
        counts={
            split: getattr(data, split).expert.bincount(minlength=expert_count).tolist() for split in SPLITS
        },
        unknown=0 if data.unknown is None else len(data.unknown),
        origins={expert.name: expert.train.origin for expert in suite.experts},
        notes=list(suite.notes),
        fold=suite.fold,
        has_linked_files=any(
            isinstance(part.raw, ImageFiles) and Path(part.origin).is_file()
            for part in suite.get_split("train")
        ),
        minimize=suite.outcomes is not None and suite.outcomes.sign < 0,
        answer_labels=list(suite.outcomes.labels) if suite.outcomes else [],
    )
    if not study.get_data_directory(record.fingerprint).exists():
        if data.partition == "given":
            digests = {expert.name: compute_samples_digest(expert.val.raw) for expert in suite.experts}
            record = replace(record, validation_digests=digests)
        with create_directory_atomically(study.get_data_directory(record.fingerprint)) as directory:
            (directory / "data.json").write_bytes(serialize_json(record))
            (directory / "truth.npz").write_bytes(serialize_arrays(build_ground_truth(data)))
            save_encoder(data.encoder, directory / "encoder")
    return record

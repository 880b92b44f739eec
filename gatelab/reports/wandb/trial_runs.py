"""From a study's trial records to the content of W&B runs."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from gatelab.metrics.registry import METRICS
from gatelab.reports.wandb.messages import RunContent, Table
from gatelab.studies.logger_config import build_logger_config, flatten_config
from gatelab.studies.records import TrialRecord, format_label, format_setting
from gatelab.studies.study import Study
from gatelab.utils.digests import compute_digest

MAX_LABEL_LENGTH = 55  # W&B limits the length of a group's name


def build_run_header(study: Study, records: Sequence[TrialRecord]) -> RunContent:
    """Return the id, name, group and config of the run for one trial, or for one setting's trials."""
    first, data = records[0], study.load_data(records[0].data)
    label = format_label(first.gate, data.setting | first.setting)[:MAX_LABEL_LENGTH]
    seeds = ",".join(dict.fromkeys(str(record.seed) for record in records))
    config = flatten_config(data.setting) | build_logger_config(first)
    config |= {"suite": data.suite, "encoder": data.encoder, "partition": data.partition}
    config["setting"] = format_setting(data.setting | first.setting)
    name = f"{label} seed={seeds}"
    if len(records) > 1:
        config["seed"] = seeds
    elif data.fold is not None:
        config["fold"], name = data.fold, f"{name} fold={data.fold}"
    data_id = first.data if data.fold is None else data.request_id  # the folds of one row are one group
    group_id = compute_digest(first.method, data_id, first.gate, first.source, first.config, first.models)
    return RunContent(first.key, name, f"{label} {group_id[:8]}", config)


def build_run_content(study: Study, records: Sequence[TrialRecord], samples: bool = False) -> RunContent:
    """Return the run of one ended trial, or the mean over one setting's trials with the first one's curves.

    If any trial failed, the run fails and has no mean, because the remaining seeds are a biased sample.

    Args:
        study: The study that holds the trials' files.
        records: The trials.
        samples: Include the worst misroutes, which show raw samples.
    """
    header, first = build_run_header(study, records), records[0]
    if errors := [f"seed {record.seed}: {record.error}" for record in records if record.status == "failed"]:
        return replace(header, error="; ".join(errors))

    metrics = {}
    for name in first.metrics:
        if all(name in record.metrics for record in records):
            metrics[name] = fmean(values := [record.metrics[name] for record in records])
            spec = METRICS.get(name.removeprefix("val_"))
            if len(records) > 1 and spec and spec.selectable:
                metrics[f"{name}_std"] = float(np.std(values, ddof=1))
    content = replace(header, metrics=metrics, curves=first.curves)
    if not first.ranked or (counts := _count_routes(study, records)) is None:
        return content

    names = study.load_data(first.data).shape.names
    owned_counts, loads = counts.sum(1).tolist(), (counts.sum(0) / counts.sum()).tolist()
    expert_rows = [
        [name, owned, float(counts[index, index] / owned) if owned else None, load]
        for index, (name, owned, load) in enumerate(zip(names, owned_counts, loads, strict=True))
    ]
    tables = {"experts": Table(["expert", "test_samples", "recall", "load"], expert_rows)}
    if samples and (misroutes := study.load_misroutes(first.key)):
        rows = [
            [
                base64.b64decode(each.png) if each.png else each.text,
                names[each.owner],
                names[each.chosen],
                each.confidence,
            ]
            for each in misroutes
        ]
        tables["misroutes"] = Table(["sample", "owner", "chosen", "confidence"], rows)
    cells = [(names[row], names[column], float(counts[row, column])) for row, column in np.argwhere(counts)]
    return replace(content, tables=tables, confusion=cells)


def _count_routes(study: Study, records: Sequence[TrialRecord]) -> np.ndarray | None:
    """Return the mean number of test samples by owner and selected expert, or None if nothing is routed."""
    expert_count = study.load_data(records[0].data).shape.experts
    counts = np.zeros((expert_count, expert_count))
    for record in records:
        if (selected := study.load_predictions(record.key).get("test_expert")) is None:
            return None
        np.add.at(counts, (study.load_ground_truth(record.data)["test_expert"], selected), 1)
    return counts / len(records)

"""Builds synthetic studies, so that a test decides every prediction and trains nothing."""

import base64
import io

import numpy as np
from PIL import Image

from gatelab.metrics.registry import compute_metrics
from gatelab.samples import Shape
from gatelab.studies.records import DataRecord, Misroute, TrialRecord, serialize_arrays, serialize_json
from gatelab.studies.study import Study
from gatelab.utils.digests import compute_digest

COSTS = {"fit_seconds": 1.5, "latency_ms": 0.2, "size_bytes": 2_000_000}


class StudyBuilder:
    """A gate's accuracy is exact: it routes the rest of each expert's samples to the next expert."""

    def __init__(self, directory, metric="balanced_accuracy"):
        self.study = Study.create(directory, metric)
        self.records = []
        self.data = None

    def add_suite(
        self, name="suite", counts=(200, 200, 200), names=(), train_count=100, truth=None, **fields
    ):
        """Add a suite with two classes per expert, for later trials. `truth` has more per-sample arrays."""
        expert_count = len(counts)
        classes = tuple((2 * e, 2 * e + 1) for e in range(expert_count))
        class_names = tuple(f"{name}/class_{c}" for c in range(2 * expert_count))
        shape = Shape(4, expert_count, names=tuple(names), classes=classes, class_names=class_names)
        self.data = DataRecord(
            fingerprint=compute_digest(name, fields),
            suite=name,
            shape=shape,
            suite_fingerprint=name,
            shared_labels=False,
            counts={"train": [train_count] * expert_count, "val": list(counts), "test": list(counts)},
            unknown=0,
            origins=dict.fromkeys(shape.names, "the publisher's copy"),
            notes=[f"{name} lacks one dataset."],
            **{"encoder": "pixels", "partition": "given", "setting": {}} | fields,
        )
        self.owner = np.repeat(np.arange(expert_count), counts)
        self.quantile = np.concatenate([(np.arange(count) + 0.5) / count for count in counts if count])
        self.y = 2 * self.owner + np.arange(len(self.owner)) % 2
        arrays = {"expert": self.owner, "y": self.y} | (truth or {})
        self.truth = {f"{split}_{key}": array for split in ("val", "test") for key, array in arrays.items()}
        files = {"data.json": serialize_json(self.data), "truth.npz": serialize_arrays(self.truth)}
        write_files(self.study.get_data_directory(self.data.fingerprint), files)
        return self

    def add_gate(self, name, val, test=None, seeds=(0, 1, 2), setting=None, metrics=None, **fields):
        """`val` and `test` are each an accuracy or an array of chosen experts, or a list of those by seed."""
        for index, seed in enumerate(seeds):
            predictions = {}
            for split, routes in (("val", val), ("test", val if test is None else test)):
                chosen = self._choose_experts(routes[index] if isinstance(routes, list) else routes)
                answer = np.where(chosen == self.owner, self.y, -1)
                predictions |= {f"{split}_expert": chosen, f"{split}_answer": answer}
            all_metrics = compute_metrics(self.truth, predictions) | COSTS | (metrics or {})
            files = {
                "predictions.npz": serialize_arrays(predictions),
                "misroutes.json": self._serialize_misroutes(chosen),
            }
            self._store_trial(self._build_record(name, seed, setting, metrics=all_metrics, **fields), files)
        return self

    def add_predictor(self, name, val, test, stores_answers=True):
        """Add a class predictor, which has no routing metrics."""
        predictions = {
            f"{split}_answer": np.where(self.quantile < accuracy, self.y, -1)
            for split, accuracy in (("val", val), ("test", test))
        }
        metrics = {"val_end_to_end_accuracy": val, "end_to_end_accuracy": test, "fit_seconds": 90.0}
        for seed in range(3):
            files = {"predictions.npz": serialize_arrays(predictions)} if stores_answers else {}
            self._store_trial(self._build_record(name, seed, None, metrics=metrics), files)
        return self

    def add_failure(self, name, seeds=(0, 1, 2), setting=None, error="ArithmeticError: the loss is NaN"):
        for seed in seeds:
            self.records.append(
                record := self._build_record(name, seed, setting, status="failed", error=error)
            )
            self.study.add_trial(record, {})
        return self

    def add_pending(self, name, seeds):
        self.records += [self._build_record(name, seed, None) for seed in seeds]
        return self

    def add_growth(self, gates=("density", "mlp"), setting=None, **data_fields):
        """Add growth trials on a new suite. Only mlp is fitted again for each expert."""
        self.add_suite("stream", **data_fields)
        counts = np.array([2, 5, 20, 100])
        for gate in gates:
            for seed in (0, 1):
                curves = {
                    "experts": counts,
                    "balanced_accuracy": 1 - counts / 1000 - seed / 50,
                    "add_seconds": counts / 10 if gate == "mlp" else np.full(4, 0.05),
                    "latency_ms": counts / 50,
                    "size_bytes": 1000 * counts,
                }
                fields = {"curves": {name: values.tolist() for name, values in curves.items()}}
                fields |= {"method": "growth", "ranked": False, "uses": {"all_data": gate == "mlp"}}
                self._store_trial(self._build_record(gate, seed, setting, **fields), {})
        return self

    def build(self):
        self.study.plan(self.records)
        return self.study

    def _choose_experts(self, routes):
        if isinstance(routes, np.ndarray):
            return routes
        return np.where(self.quantile < routes, self.owner, (self.owner + 1) % self.data.shape.experts)

    def _serialize_misroutes(self, chosen):
        Image.linear_gradient("L").resize((8, 8)).save(png := io.BytesIO(), "png")
        previews = [
            {"png": base64.b64encode(png.getvalue()).decode()},
            {"text": "<script>a sentence</script>"},
        ]
        indices = np.flatnonzero(chosen != self.owner).tolist()
        return serialize_json(
            [
                Misroute(index, int(self.owner[index]), int(chosen[index]), 0.9, **preview)
                for index, preview in zip(indices, previews, strict=False)
            ]
        )

    def _build_record(self, name, seed, setting, config=None, **fields):
        key, setting = compute_digest(self.data.fingerprint, name, setting, seed), setting or {}
        config = {"balance": False} | (config or {}) | setting
        return TrialRecord(key, self.data.fingerprint, name, seed, "code", setting, config, **fields)

    def _store_trial(self, record, files):
        self.records.append(record)
        directory = self.study.get_trial_directory(record.key)
        write_files(directory, files | {"record.json": serialize_json(record)})


def write_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)

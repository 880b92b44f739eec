"""The method that fits and evaluates gates."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gatelab.datamodules import EncodedSuite
from gatelab.gates import Gate
from gatelab.gates.weights import restore_gate
from gatelab.samples import Suite
from gatelab.studies.config import DataConfig, RunOptions
from gatelab.studies.keys import KeyReader
from gatelab.studies.launchers import Launcher
from gatelab.studies.methods.base import Grid, Method
from gatelab.studies.methods.gate.batching import get_stack_key
from gatelab.studies.methods.gate.config import GateConfig, read_gate_grids
from gatelab.studies.methods.gate.evaluation import evaluate_gate
from gatelab.studies.methods.gate.expert_store import ExpertStore
from gatelab.studies.methods.gate.experts import ExpertModels
from gatelab.studies.methods.gate.fitting import (
    FittedGate,
    fit_gate,
    isolate_data,
    serialize_gate,
    validate_gate,
)
from gatelab.studies.methods.gate.misroutes import find_worst_misroutes
from gatelab.studies.methods.gate.outcome_evaluation import evaluate_outcomes
from gatelab.studies.methods.gate.validation import (
    needs_unknown_samples,
    validate_evaluation,
    validate_metric,
)
from gatelab.studies.records import serialize_arrays, serialize_json
from gatelab.studies.study import Study
from gatelab.studies.trial import Trial, TrialResult
from gatelab.utils import references
from gatelab.utils.digests import compute_digest

WEIGHTS_FILE = "gate.safetensors"
LEARNED_PARTITION_NOTE = "it has an advantage, because a generalist learned this partition"
UNSAVED_NOTE = (
    "its fitted state is not all in parameters and buffers, so it cannot be exported: see gatelab check"
)


class BaseGateMethod[Model](Method[GateConfig, Model]):
    """Reads and validates the keys of gates, for every method whose trials are gates."""

    def read_grids(self, keys: KeyReader) -> list[Grid]:
        return read_gate_grids(keys)

    def validate(self, trials: Sequence[tuple[GateConfig, EncodedSuite]], metric: str | None) -> None:
        for config, data in trials:
            if config.get_skip_reason(data) is None:
                validate_gate(config, data)


class GateMethod(BaseGateMethod[FittedGate]):
    """Fits a gate and evaluates its routes.

    A trial's key is `FIT-EVALUATION`. Trials that differ only in the evaluation share one fit.
    """

    name = "gate"
    takes_outcomes = True

    def __init__(self, keys: KeyReader, options: RunOptions) -> None:
        super().__init__(keys, options)
        self.expert_store = ExpertStore(keys.read_section("experts"), options.quiet)
        self._fit_directories: dict[str, Path] = {}

    def load_data(self, config: DataConfig, models: Mapping[str, Any] | None = None) -> list[Suite]:
        measures_outcomes = (config.suite_settings.get("options") or {}).get("supervision") == "outcomes"
        return super().load_data(config, self.expert_store.given_models if measures_outcomes else models)

    def validate(self, trials: Sequence[tuple[GateConfig, EncodedSuite]], metric: str | None) -> None:
        super().validate(trials, metric)
        for config, data in trials:
            validate_evaluation(config.evaluation, data)
        if metric:
            validate_metric(metric, trials)

    def create_trial(
        self, config: GateConfig, data: EncodedSuite, fingerprint: str, study: Study
    ) -> Trial[GateConfig]:
        if not config.evaluation.end_to_end:
            # A finished end-to-end trial has the same row, with more metrics.
            full_config = replace(config, evaluation=replace(config.evaluation, end_to_end=True))
            full = self.create_trial(full_config, data, fingerprint, study)
            if study.is_finished(full.record.key):
                return full
        record = super().create_trial(config, data, fingerprint, study).record
        code = (record.source, references.compute_library_digest())
        fit_key = compute_digest(fingerprint, config.name, code, config.fit_values, config.seed)
        models = self.expert_store.get_references(data)
        experts = self.expert_store.compute_key(config, data, fingerprint)
        validate_on_unknown = data.unknown is not None and needs_unknown_samples(study.requested_metric)
        evaluation_key = compute_digest(asdict(config.evaluation), experts, models, validate_on_unknown)[:8]
        record = replace(
            record,
            key=f"{fit_key}-{evaluation_key}",
            reference=config.gate.reference,
            notes=[LEARNED_PARTITION_NOTE]
            if (data.partition, config.name) == ("learned", "generalist")
            else [],
            experts=experts,
            models=models,
        )
        return Trial(record, config, {"validate_on_unknown": validate_on_unknown})

    def schedule(
        self, trials: Sequence[Trial[GateConfig]], study: Study, launcher: Launcher
    ) -> Iterator[Sequence[Trial[GateConfig]] | TrialResult]:
        """Prepare the experts' models, then run one trial for each fit, and then those that reuse a fit."""
        errors = self.expert_store.prepare(trials, study, launcher)
        first: dict[str, Trial[GateConfig]] = {}
        others = []
        for trial in trials:
            if error := errors.get(trial.record.experts or ""):
                yield TrialResult.from_error(trial.record, error)
            elif first.setdefault(_get_fit_key(trial.record.key), trial) is not trial:
                others.append(trial)
        for stage in (list(first.values()), others):
            weights = (study.directory / "trials").glob(f"[!.]*/{WEIGHTS_FILE}") if stage else ()
            self._fit_directories = {_get_fit_key(path.parent.name): path.parent for path in weights}
            yield stage

    def load_inputs(self, trial: Trial[GateConfig], study: Study) -> Trial[GateConfig]:
        inputs: dict[str, Any] = {}
        if trial.record.experts:
            paths = study.get_experts_directory(trial.record.experts).iterdir()
            inputs["experts"] = {path.name: path.read_bytes() for path in paths}
        if directory := self._fit_directories.get(_get_fit_key(trial.record.key)):
            inputs["earlier_fit"] = study.load_record(directory.name), (directory / WEIGHTS_FILE).read_bytes()
        return replace(trial, inputs={**trial.inputs, **inputs})

    def get_batch_key(self, trial: Trial[GateConfig], data: EncodedSuite) -> Hashable:
        return get_stack_key(trial.config, data) or trial.record.key

    @classmethod
    def run_trial(cls, data: EncodedSuite, trial: Trial[GateConfig], workers: int) -> TrialResult | None:
        return super().run_trial(isolate_data(data, trial.config), trial, workers)

    @classmethod
    def fit(cls, data: EncodedSuite, trial: Trial[GateConfig], workers: int) -> FittedGate:
        if "earlier_fit" not in trial.inputs:
            return fit_gate(data, trial.config, workers, trial.record)
        record, weights = trial.inputs["earlier_fit"]
        gate = restore_gate(trial.config.gate, data.shape, trial.config.gate_settings, weights)
        return FittedGate(gate, record.metrics["fit_seconds"], record.curves)

    @classmethod
    def evaluate(cls, model: FittedGate, data: EncodedSuite, trial: Trial[GateConfig]) -> TrialResult:
        gate, config = model.gate, trial.config
        weights = serialize_gate(gate, data, config)
        if data.shape.outcomes:
            record, files = evaluate_outcomes(gate, data, config.evaluation, trial.record)
        else:
            record, files = _evaluate_ownership(gate, data, trial)
        record = replace(
            record,
            metrics=record.metrics | {"fit_seconds": model.seconds},
            curves=model.curves,
            uses=asdict(gate.uses),
            notes=[*record.notes, *gate.notes(), *([] if weights else [UNSAVED_NOTE])],
        )
        return TrialResult(record, files | ({WEIGHTS_FILE: weights} if weights else {}))


def _evaluate_ownership(gate: Gate, data: EncodedSuite, trial: Trial[GateConfig]) -> TrialResult:
    experts = ExpertModels.from_files(data, trial.inputs["experts"]) if trial.record.experts else None
    result = evaluate_gate(gate, data, trial.config.evaluation, experts, trial.inputs["validate_on_unknown"])
    record = replace(
        trial.record,
        metrics=result.metrics,
        by_top_k=result.by_top_k,
        starved=result.rule.starved,
        starved_after_balance=result.rule.starved_after_balance,
        decision=asdict(result.rule.decision),
    )
    files = {
        "predictions.npz": serialize_arrays(result.predictions),
        "misroutes.json": serialize_json(find_worst_misroutes(data, result.test_routes)),
    }
    return TrialResult(record, files)


def _get_fit_key(trial_key: str) -> str:
    return trial_key.partition("-")[0]

"""The method that runs Expert Gate's lifelong sequence."""

import time
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from statistics import fmean

from gatelab.datamodules import EncodedSuite
from gatelab.encoders import make_encoder
from gatelab.gates.expert_gate import ORIGINAL_RECIPE
from gatelab.metrics.routing import compute_accuracies
from gatelab.samples import Suite
from gatelab.studies.config import RunOptions, add_prefix
from gatelab.studies.keys import KeyReader
from gatelab.studies.methods.gate.config import EVALUATION_KEYS, GateConfig
from gatelab.studies.methods.gate.method import BaseGateMethod
from gatelab.studies.methods.lifelong.comparison import SequenceExperiment
from gatelab.studies.methods.lifelong.config import LifelongConfig, SequenceConfig
from gatelab.studies.methods.lifelong.sequence import select_tasks
from gatelab.studies.overrides import Overrides
from gatelab.studies.records import serialize_json
from gatelab.studies.trial import Trial, TrialResult
from gatelab.utils.errors import InputError

RESULT_FILE = "sequence.json"
DEFAULT_SUITE, DEFAULT_PRIOR, DEFAULT_ENCODER = "expert_gate", "cifar100", "timm:resnet18.a1_in1k"
DEFAULT_IMAGE_SIZE = 96  # for the default suite, whose images have at most 32 pixels a side
FIXED_KEYS = {"gate.name", "partition.name", "metric", *EVALUATION_KEYS}


class LifelongMethod(BaseGateMethod[tuple[SequenceExperiment, float]]):
    """Learns the suite's experts as a sequence of tasks, beside the paper's baselines."""

    name = "lifelong"
    ranked = False

    def __init__(self, keys: KeyReader, options: RunOptions) -> None:
        super().__init__(keys, options)
        self.sequence = keys.read_dataclass(SequenceConfig)

    @classmethod
    def get_defaults(cls, overrides: Overrides) -> Overrides:
        for key in overrides.keys() & FIXED_KEYS:
            raise InputError(
                f"Expert Gate's sequence does not take {key.removesuffix('.name')}: the paper fixes its "
                "gates, experts and tables. Use gatelab compare or gatelab growth."
            )
        defaults = super().get_defaults(overrides) | add_prefix("train", asdict(ORIGINAL_RECIPE))
        defaults |= {"suite.name": DEFAULT_SUITE, "gate.name": "expert_gate", "encoder.name": DEFAULT_ENCODER}
        if overrides.get("suite.name", DEFAULT_SUITE) == DEFAULT_SUITE:
            defaults["prior"] = DEFAULT_PRIOR
            if "encoder.name" not in overrides:
                defaults["encoder.size"] = DEFAULT_IMAGE_SIZE
        return defaults

    def resolve_config(self, config: GateConfig, suite: Suite) -> LifelongConfig:
        values = {field.name: getattr(config, field.name) for field in fields(GateConfig)}
        return LifelongConfig(**values, sequence=self.sequence)

    def validate(self, trials: Sequence[tuple[GateConfig, EncodedSuite]], metric: str | None) -> None:
        """Also refuse data without classes, and an encoder that learns from tasks that have not arrived."""
        super().validate(trials, metric)
        for _, data in trials:
            tasks, encoder = self.sequence.order_tasks(data.shape.names), data.encoder
            for name, classes in zip(data.shape.names, data.shape.classes, strict=True):
                if len(classes) < 2:
                    raise InputError(
                        f"{name!r} has no classes for an expert to distinguish. Give it class labels."
                    )
            if encoder.tensors:
                first = data.suite.experts[data.shape.names.index(self.sequence.prior or tasks[0])]
                refitted = make_encoder(encoder.reference or encoder.name, encoder.settings)
                refitted.fit([first.train.raw])
                if not all(
                    key in refitted.tensors and value.equal(refitted.tensors[key])
                    for key, value in encoder.tensors.items()
                ):
                    raise InputError(
                        f"The encoder {encoder.name} learns from all tasks, also those that have not "
                        "arrived. Use a pretrained one, or for features of your own encoder=vector "
                        "encoder.scale=none."
                    )

    @classmethod
    def fit(
        cls, data: EncodedSuite, trial: Trial[GateConfig], workers: int
    ) -> tuple[SequenceExperiment, float]:
        assert isinstance(trial.config, LifelongConfig)
        start = time.perf_counter()
        return SequenceExperiment(data, trial.config, workers), time.perf_counter() - start

    @classmethod
    def evaluate(
        cls, model: tuple[SequenceExperiment, float], data: EncodedSuite, trial: Trial[GateConfig]
    ) -> TrialResult:
        experiment, seconds = model
        result, val = experiment.evaluate(), select_tasks(data.val, data, experiment.shape)
        val_accuracies = compute_accuracies(
            experiment.learner.route(val.x), val.expert, experiment.shape.experts
        )
        metrics = {
            "val_balanced_accuracy": val_accuracies["balanced_accuracy"],
            "balanced_accuracy": fmean(result.final["gate_routing"]),
            "end_to_end_accuracy": fmean(result.final["gate"]),
            "fit_seconds": seconds,
        }
        return TrialResult(replace(trial.record, metrics=metrics), {RESULT_FILE: serialize_json(result)})

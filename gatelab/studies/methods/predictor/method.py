"""The method that trains and evaluates class predictors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gatelab.datamodules import EncodedSuite
from gatelab.lightning_modules.class_predictor.stages import History, StageTrainer
from gatelab.metrics.registry import METRICS, compute_metrics
from gatelab.models.architectures import VECTOR_LAYOUTS
from gatelab.models.mixture import TopKMixture
from gatelab.models.predictors import ClassPredictor, Tree
from gatelab.models.specialties import list_specialty_classes
from gatelab.samples import Suite
from gatelab.studies.config import DataConfig, RunOptions
from gatelab.studies.controls import DENSE_CONTROLS
from gatelab.studies.data_storage import build_ground_truth
from gatelab.studies.events import report_epoch
from gatelab.studies.keys import KeyReader
from gatelab.studies.logger_config import add_config_callback
from gatelab.studies.methods.base import Grid, Method
from gatelab.studies.methods.predictor.config import IMAGE_ARCHITECTURE, MIXTURE, PredictorConfig
from gatelab.studies.methods.predictor.evaluation import PredictorEvaluator
from gatelab.studies.methods.predictor.grids import read_predictor_grids
from gatelab.studies.methods.predictor.mixtures import serialize_mixture
from gatelab.studies.methods.predictor.setup import (
    check_architecture,
    check_gating,
    create_trainer,
    describe_images,
)
from gatelab.studies.overrides import Overrides
from gatelab.studies.progress import get_epoch_callback
from gatelab.studies.records import OWN_PARTITION, SPECIALTIES_FILE, serialize_arrays, serialize_json
from gatelab.studies.study import Study
from gatelab.studies.trial import Trial, TrialResult
from gatelab.utils.compute import count_available_cores, retain_freed_memory
from gatelab.utils.errors import InputError

GATE_SECTIONS = ("gate", "gates", "experts")
MULTI_STAGE_PREDICTORS = ("tree", "sparse_tree", "hd_cnn")
MIN_PRINTED_SECONDS = 30

type TrainedPredictor = tuple[ClassPredictor, StageTrainer]


class PredictorMethod(Method[PredictorConfig, TrainedPredictor]):
    """Trains a network that predicts classes, in stages that are cached in the study."""

    name = "predictor"
    requires_owners = False
    default_metric = "end_to_end_accuracy"

    def __init__(self, keys: KeyReader, options: RunOptions) -> None:
        super().__init__(keys, options)
        for key in keys.given:
            if key.partition(".")[0] in GATE_SECTIONS:
                raise InputError(
                    f"{key.removesuffix('.name')} is for gates. To compare gates with class predictors, "
                    "run them in two commands with the same out=."
                )
        if "trainer.max_epochs" in keys.given:
            raise InputError(
                "trainer.max_epochs cannot set the epochs of each stage: use generalist.epochs and "
                "train.epochs."
            )

    @classmethod
    def get_defaults(cls, overrides: Overrides) -> Overrides:
        predictor = MIXTURE if "gating.name" in overrides else "tree"
        return {"suite.name": "cifar100", "predictor": predictor, "seed": 0}

    def read_partitions(self, keys: KeyReader) -> list[str]:
        return ["given"]  # `partition` is a key of the predictor, which groups the classes itself

    def read_grids(self, keys: KeyReader) -> list[Grid]:
        return read_predictor_grids(keys)

    def resolve_config(self, config: PredictorConfig, suite: Suite) -> PredictorConfig:
        """A CNN takes whole images and, unless trials run in parallel, all cores."""
        has_images = all(part.raw.kind == "image" for part in suite.get_split("train"))
        encoder = config.data.encoder or suite.encoder
        architecture = config["architecture"] or (
            IMAGE_ARCHITECTURE if has_images and encoder == "image" else "mlp"
        )
        threads = config.threads
        if architecture not in VECTOR_LAYOUTS:
            if not has_images or config.data.encoder not in (None, "image"):
                raise InputError(
                    f"{architecture} takes whole images. For encoded samples, use architecture=mlp."
                )
            encoder = "image"
            if (self.options.jobs or 1) == 1 and self.options.launcher.name == "local":
                threads = config["threads"] or count_available_cores()
        if encoder == "image" and config.data.encoder_settings:
            raise InputError(
                f"encoder.{min(config.data.encoder_settings)} does not apply to class predictors: use "
                "images.size."
            )
        given = config.given | {"architecture": architecture}
        return replace(config, data=replace(config.data, encoder=encoder), threads=threads, given=given)

    def encode(self, suite: Suite, config: DataConfig) -> EncodedSuite:
        data = describe_images(suite) if config.encoder == "image" else super().encode(suite, config)
        return replace(data, partition=OWN_PARTITION)

    def validate(self, trials: Sequence[tuple[PredictorConfig, EncodedSuite]], metric: str | None) -> None:
        if metric and METRICS[metric].requires not in (("answer",), ("first_expert",)):
            raise InputError(
                f"metric={metric} is for gates. Class predictors are ranked by {self.default_metric}."
            )
        for config, data in trials:
            check_architecture(create_trainer(config, data, Path()).architecture, config["architecture"])
            check_gating(config)

    def load_inputs(self, trial: Trial[PredictorConfig], study: Study) -> Trial[PredictorConfig]:
        return replace(
            trial, inputs={"study_directory": study.directory.resolve(), "quiet": self.options.quiet}
        )

    @classmethod
    def fit(cls, data: EncodedSuite, trial: Trial[PredictorConfig], workers: int) -> TrainedPredictor:
        config = trial.config
        trainer = create_trainer(config, data, trial.inputs["study_directory"])
        trainer.stages.on_epoch = partial(_report_epoch, trial)
        trainer.stages.trainer = add_config_callback(config.trainer, trial.record)
        with retain_freed_memory():
            if config.gating:
                model: ClassPredictor = trainer.train_top_k_mixture(
                    config.top_k, config.gating, config.gating_settings
                )
            elif config.predictor in DENSE_CONTROLS.values():
                active_counts = {"dense_top_1": 1, "dense_all": config["partition.experts"]}
                model = trainer.train_dense(active_counts.get(config.predictor, config.top_k))
            else:
                model = getattr(trainer, f"train_{config.predictor}")()
        return model, trainer.stages

    @classmethod
    def evaluate(
        cls, model: TrainedPredictor, data: EncodedSuite, trial: Trial[PredictorConfig]
    ) -> TrialResult:
        predictor, stages = model
        with retain_freed_memory():
            result = PredictorEvaluator(stages).evaluate(predictor, trial.config["top_k"])
        histories = stages.histories
        metrics = compute_metrics(build_ground_truth(data), result.predictions) | result.metrics
        metrics |= {
            "fit_seconds": sum(history.seconds for history in histories.values()),
            "fit_cpu_seconds": sum(history.cpu_seconds for history in histories.values()),
            "epochs": sum(len(history.curves["loss"]) for history in histories.values()),
        }
        curves = {
            _get_curve_name(trial.config, stage, name): curve
            for stage, history in histories.items()
            for name, curve in history.curves.items()
        }
        files = {"predictions.npz": serialize_arrays(result.predictions)}
        if isinstance(predictor, Tree):
            files[SPECIALTIES_FILE] = serialize_json(list_specialty_classes(predictor.specialty))
        if isinstance(predictor, TopKMixture):
            metrics["routing_stability"] = curves["val_routing_stability"][-1]
            sample = stages.augmentation.get_output_shape(stages.sources.inputs.sample)
            files |= serialize_mixture(predictor, trial.config, sample)
        return TrialResult(
            replace(trial.record, metrics=metrics, by_top_k=result.by_top_k, curves=curves), files
        )


def _report_epoch(trial: Trial[PredictorConfig], stage: str, epoch_count: int, history: History) -> None:
    """Send the epoch to W&B. Print it too, unless a small network has trained for only a short time."""
    values = {_get_curve_name(trial.config, stage, name): curve[-1] for name, curve in history.curves.items()}
    report_epoch(trial.record.key, len(history.curves["loss"]) - 1, values)
    if trial.config["architecture"] not in VECTOR_LAYOUTS or history.seconds > MIN_PRINTED_SECONDS:
        get_epoch_callback(trial.inputs["quiet"])(stage, epoch_count, history)


def _get_curve_name(config: PredictorConfig, stage: str, name: str) -> str:
    if config.predictor in MULTI_STAGE_PREDICTORS:
        return f"{stage}_{name}"
    return "val_end_to_end_accuracy" if name == "val_accuracy" else name

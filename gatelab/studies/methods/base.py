"""The interface between the runner and a kind of trial."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

from gatelab.datamodules import EncodedSuite, SuiteDataModule, encode_suite, load_folds
from gatelab.lightning_modules.joint_training import run_fits_jointly
from gatelab.lightning_modules.random_state import seed_all_generators
from gatelab.lightning_modules.trainer import TRAINER_ARGUMENTS
from gatelab.metrics.registry import DEFAULT_METRIC
from gatelab.samples import Suite
from gatelab.studies.config import DataConfig, RunOptions, TrialConfig, add_prefix
from gatelab.studies.events import report_trial_start
from gatelab.studies.keys import Axes, KeyReader, Point
from gatelab.studies.launchers import Launcher
from gatelab.studies.overrides import Overrides
from gatelab.studies.partitions import PARTITIONS
from gatelab.studies.records import TrialRecord, describe_environment
from gatelab.studies.study import Study
from gatelab.studies.trial import Trial, TrialResult, is_main_process
from gatelab.utils import references
from gatelab.utils.compute import use_threads
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError
from gatelab.utils.settings import Setting

TRAINER_KEYS = add_prefix("trainer", dict.fromkeys(TRAINER_ARGUMENTS, Setting(Any, None)))


@dataclass(frozen=True)
class Grid:
    """One gate or predictor of a command, with the values that were given for its keys.

    Attributes:
        name: The name of the gate or predictor.
        axes: The given values, by flat key.
        make_config: Builds a trial's config from its data and one value for any of the flat keys.
        searchable: The flat keys that `sweep.space.NAME.*` may name.
        search_space: The default range or choices of the keys that a sweep searches.
        ignored_sections: Prefixes of keys that have no effect on this gate or predictor.
    """

    name: str
    axes: Axes
    make_config: Callable[[DataConfig, Point], TrialConfig]
    searchable: Mapping[str, Setting] = field(default_factory=dict)
    search_space: Mapping[str, Any] = field(default_factory=dict)
    ignored_sections: tuple[str, ...] = ()


class Method[Config: TrialConfig, Model](ABC):
    """A kind of trial: its keys, how its model is fitted, and how the model is evaluated.

    A subclass implements `read_grids`, `fit` and `evaluate`. The runner adds grids, sweeps, resuming,
    launchers, storage and W&B. `fit` and `evaluate` run in workers, so they are class methods: they get all
    their inputs from the data and the trial, and they return their results instead of writing them.

    Attributes:
        name: The value of `method=`.
        ranked: Whether its trials are rows of the leaderboards and of results.csv.
        takes_outcomes: Whether it can learn from the experts' outcomes, instead of from owners.
        requires_owners: Whether the data must name the expert of each sample.
        default_metric: Selects among its trials if the study has no `metric`.
        partitions: The functions that `partition=` can name.
    """

    name: ClassVar[str]
    ranked: ClassVar[bool] = True
    takes_outcomes: ClassVar[bool] = False
    requires_owners: ClassVar[bool] = True
    default_metric: ClassVar[str] = DEFAULT_METRIC
    partitions: ClassVar[Mapping[str, Callable[..., Any]]] = PARTITIONS

    def __init__(self, keys: KeyReader, options: RunOptions) -> None:
        """Read the keys that apply to the whole command, if the method has any."""
        self.options = options

    @classmethod
    def get_defaults(cls, overrides: Overrides) -> Overrides:
        """Return the values of the keys that `overrides` may omit."""
        return {"suite.name": "demo", "partition.name": "given", "seed": [0, 1, 2]}

    def read_partitions(self, keys: KeyReader) -> list[str]:
        """Return the partitions that the runner applies to the data."""
        return keys.read_names("partition")

    @abstractmethod
    def read_grids(self, keys: KeyReader) -> list[Grid]:
        """Return a grid for each gate or predictor that the command names."""

    def load_data(self, config: DataConfig, models: Mapping[str, Any] | None = None) -> list[Suite]:
        """Read and split a suite, and return its folds. `models` are the experts' models by name.

        Raises:
            InputError: If the data is invalid, or has outcomes and the method needs owners.
        """
        source = config.suite.encoded.suite if isinstance(config.suite, SuiteDataModule) else config.suite
        arguments: dict[str, Any] = {
            "data_dir": self.options.data_dir,
            "models": models,
            "requires_owners": self.requires_owners,
            **config.suite_settings,
        }
        folds = load_folds(source, **arguments)
        if folds[0].outcomes and not (self.takes_outcomes and config.partition == "given"):
            key = f"partition={config.partition}" if self.takes_outcomes else f"method={self.name}"
            raise InputError(f"{key} needs samples with owners or classes, and {folds[0].name} has outcomes.")
        return folds

    def resolve_config(self, config: Config, suite: Suite) -> Config:
        """Fill in the defaults that depend on the data."""
        return config

    def encode(self, suite: Suite, config: DataConfig) -> EncodedSuite:
        """Return the data that trials get."""
        return encode_suite(suite, config.encoder, config.encoder_settings)

    def validate(self, trials: Sequence[tuple[Config, EncodedSuite]], metric: str | None) -> None:  # noqa: B027
        """Raise an `InputError` if a config or `metric` does not fit the data. Nothing is stored before."""

    def create_trial(
        self, config: Config, data: EncodedSuite, fingerprint: str, study: Study
    ) -> Trial[Config]:
        """Return the trial of `config` on the data that `study` stores under `fingerprint`.

        Its key changes with the config, the data, the user's code and gatelab's own code.
        """
        source = references.compute_source_digest(*config.code)
        inputs = (self.name, fingerprint, config.name, config.flat, config.seed)
        record = TrialRecord(
            key=compute_digest(inputs, source, references.compute_library_digest()),
            data=fingerprint,
            gate=config.name,
            seed=config.seed,
            source=source,
            setting=config.setting,
            config=config.flat,
            method=self.name,
            ranked=self.ranked,
        )
        return Trial(record, config)

    def schedule(
        self, trials: Sequence[Trial[Config]], study: Study, launcher: Launcher
    ) -> Iterator[Sequence[Trial[Config]] | TrialResult]:
        """Yield the trials in stages. Each stage is stored before the next is requested.

        A trial that fails before it can start is yielded as its result.
        """
        yield trials

    def load_inputs(self, trial: Trial[Config], study: Study) -> Trial[Config]:
        """Attach what a worker needs from the study. It is called only when a worker is free."""
        return trial

    def get_batch_key(self, trial: Trial[Config], data: EncodedSuite) -> Hashable:
        """Return a key that is equal for trials on the same data that one `run_batch` call should run."""
        return trial.record.key

    @classmethod
    def run_batch(
        cls, data: EncodedSuite, trials: Sequence[Trial[Config]], workers: int
    ) -> list[TrialResult]:
        """Fit and evaluate each trial. An exception fails only the trial that raised it.

        Args:
            data: The trials' data.
            trials: Trials with equal batch keys.
            workers: The number of cores that this call may use. Results do not depend on it.

        Returns:
            A result for each trial. Under DDP, only the main process evaluates and has results.
        """
        with use_threads(trials[0].config.threads):
            results = run_fits_jointly([partial(cls.run_trial, data, trial, workers) for trial in trials])
        return [result for result in results if result]

    @classmethod
    def run_trial(cls, data: EncodedSuite, trial: Trial[Config], workers: int) -> TrialResult | None:
        """Fit and evaluate one trial. The other trials of its batch run while it waits in `train`."""
        try:
            report_trial_start(trial.record.key)
            with seed_all_generators(trial.config.seed):
                model = cls.fit(data, trial, workers)
                if not is_main_process():
                    return None
                record, files = cls.evaluate(model, data, trial)
                return TrialResult(replace(record, environment=describe_environment()), files)
        except Exception as error:
            return TrialResult.from_error(trial.record, error)

    @classmethod
    @abstractmethod
    def fit(cls, data: EncodedSuite, trial: Trial[Config], workers: int) -> Model:
        """Fit the trial's model on `data.train`."""

    @classmethod
    @abstractmethod
    def evaluate(cls, model: Model, data: EncodedSuite, trial: Trial[Config]) -> TrialResult:
        """Return `trial.record` with its metrics, and the files that the study stores beside it."""

"""The runner of every method: it loads the data once, skips finished trials, launches and stores the rest."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import distributed

from gatelab.datamodules import EncodedSuite, SuiteDataModule
from gatelab.samples import Suite
from gatelab.studies.config import DataConfig, TrialConfig, to_plain
from gatelab.studies.data_storage import store_data
from gatelab.studies.grid import Request
from gatelab.studies.launchers import Launcher, Task, make_launcher
from gatelab.studies.launchers.payload import WorkerPayload
from gatelab.studies.methods.base import Method
from gatelab.studies.output_directory import choose_study_directory
from gatelab.studies.partitions import apply_partition
from gatelab.studies.progress import get_epoch_callback
from gatelab.studies.records import TrialRecord
from gatelab.studies.study import Study
from gatelab.studies.trial import Trial, TrialResult, is_main_process
from gatelab.utils.compute import count_available_cores, split_evenly
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError

MAX_BATCH_SIZE = 32  # trials; the results of a batch are stored only when all of it has finished


class Runner:
    """Runs a request's trials into a study. `plan` and `run` may be called many times, as a sweep does.

    Args:
        request: The validated command.
        on_suite: Called with the first fold of each distinct suite after it is read.

    Raises:
        InputError: If the data cannot be read or a config does not fit it. No trial has run by then.
    """

    def __init__(self, request: Request, on_suite: Callable[[Suite], None] = lambda suite: None) -> None:
        self.method, self.options = request.method, request.options
        self._suites = _load_suites([trial.data for trial in request.trials], self.method)
        for suite in {folds[0].fingerprint: folds[0] for folds in self._suites.values()}.values():
            on_suite(suite)
        configs = list(map(self._resolve_config, request.trials))
        data_configs = {config.data.id: config.data for config in configs}
        directory = choose_study_directory(
            self.options.out, [(config, self._suites[config.suite_id][0]) for config in data_configs.values()]
        )
        encoded = self._encode_suites(list(data_configs.values()))
        distinct = {compute_digest(config.data.id, config.name, config.flat): config for config in configs}
        self.method.validate(
            [(config, data) for config in distinct.values() for data in encoded[config.data.id]],
            self.options.metric,
        )

        self.study = Study.create(directory, self.options.metric)
        self.data: dict[str, EncodedSuite] = {}  # by the fingerprint of its record
        self._fingerprints: dict[str, list[str]] = defaultdict(list)  # of each fold, by DataConfig id
        for data_id, config in data_configs.items():
            for fold_data in encoded[data_id]:
                data = apply_partition(fold_data, config, directory, get_epoch_callback(self.options.quiet))
                fingerprint = store_data(self.study, data, config.setting).fingerprint
                self._fingerprints[data_id].append(fingerprint)
                self.data[fingerprint] = data
        self.launcher = self._make_launcher(configs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.launcher.close()

    def create_trials(self, configs: Sequence[TrialConfig]) -> list[Trial]:
        """Return the distinct trials of `configs`, one for each fold."""
        trials = {}
        for config in map(self._resolve_config, configs):
            for fingerprint in self._fingerprints[config.data.id]:
                trial = self.method.create_trial(config, self.data[fingerprint], fingerprint, self.study)
                trials[trial.record.key] = trial
        return list(trials.values())

    def plan(self, configs: Sequence[TrialConfig]) -> list[Trial]:
        """Make the trials of `configs` current in the study, and return them."""
        trials = self.create_trials(configs)
        self.study.plan(trial.record for trial in trials)
        return trials

    def run(self, trials: Sequence[Trial]) -> Iterator[TrialRecord]:
        """Run the unfinished ones of `trials`, and yield each record as soon as it is stored."""
        unfinished = [trial for trial in trials if not self.study.is_finished(trial.record.key)]
        for stage in self.method.schedule(unfinished, self.study, self.launcher):
            for result in [stage] if isinstance(stage, TrialResult) else self._launch_trials(stage):
                if is_main_process():
                    yield self.study.add_trial(*result)
        if distributed.is_available() and distributed.is_initialized():
            distributed.barrier()

    def _launch_trials(self, trials: Sequence[Trial]) -> Iterator[TrialResult]:
        by_key: dict[Hashable, list[Trial]] = defaultdict(list)
        for trial in trials:
            data = trial.record.data
            by_key[data, self.method.get_batch_key(trial, self.data[data])].append(trial)
        # Every GPU, or else every core, gets at least one batch.
        worker_count = self.options.jobs or torch.cuda.device_count() or count_available_cores()
        max_size = min(MAX_BATCH_SIZE, math.ceil(len(trials) / worker_count))
        batches = [batch for group in by_key.values() for batch in split_evenly(group, max_size)]

        def create_task(batch: Sequence[Trial]) -> Task:
            loaded = [self.method.load_inputs(trial.detach_source(), self.study) for trial in batch]
            return Task(self.method.run_batch, batch[0].record.data, (loaded,))

        for index, results in self.launcher.run(map(create_task, batches)):
            if isinstance(results, Exception):
                results = [TrialResult.from_error(trial.record, results) for trial in batches[index]]
            yield from results

    def _resolve_config(self, config: TrialConfig) -> TrialConfig:
        return self.method.resolve_config(config, self._suites[config.data.suite_id][0])

    def _encode_suites(self, configs: Sequence[DataConfig]) -> dict[str, list[EncodedSuite]]:
        """The folds by config id. The partitions of one suite share its encoding."""
        encodings: dict[str, list[EncodedSuite]] = {}
        by_config = {}
        for config in configs:
            key = compute_digest(config.suite_id, config.encoder, config.encoder_settings)
            if isinstance(config.suite, SuiteDataModule) and not config.encoder:
                encodings[key] = [config.suite.encoded]
            elif key not in encodings:
                encodings[key] = [
                    self.method.encode(suite, config) for suite in self._suites[config.suite_id]
                ]
            by_config[config.id] = encodings[key]
        return by_config

    def _make_launcher(self, configs: Sequence[TrialConfig]) -> Launcher:
        code = list(dict.fromkeys(each for config in configs for each in config.code))
        code += [type(data.encoder) for data in self.data.values() if data.encoder.reference]
        # A strategy starts its own processes, and a caller's callback or logger object must not be copied.
        in_process = any(
            config.trainer.keys() & {"strategy", "devices"} or to_plain(config.trainer) != config.trainer
            for config in configs
        )
        return make_launcher(
            self.options,
            WorkerPayload(self.data, code),
            self.study.directory,
            threads=max(config.threads for config in configs),
            trains=any(config.trains for config in configs),
            in_process=in_process,
        )


def _load_suites(configs: Sequence[DataConfig], method: Method) -> dict[str, list[Suite]]:
    """The folds by suite id."""
    suites: dict[str, list[Suite]] = {}
    sources_by_name: dict[str, Any] = {}
    for config in configs:
        if config.suite_id in suites:
            continue
        suites[config.suite_id] = method.load_data(config)
        suite = suites[config.suite_id][0]
        identity = config.suite if isinstance(config.suite, str) else id(config.suite)
        if sources_by_name.setdefault(suite.name, identity) != identity:
            raise InputError(
                f"Two of the suites are named {suite.name}, so their rows would be merged. Rename one."
            )
    return suites

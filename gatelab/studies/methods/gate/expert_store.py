"""Stores the experts' models of a study, once for each data record and seed. All gates share them."""

from collections.abc import Mapping, Sequence
from typing import Any

from gatelab.datamodules import EncodedSuite
from gatelab.studies.launchers import Launcher, Task
from gatelab.studies.methods.gate.config import GateConfig
from gatelab.studies.methods.gate.experts import compute_models_digest, prepare_experts, resolve_user_models
from gatelab.studies.progress import print_progress
from gatelab.studies.study import Study
from gatelab.studies.trial import Trial, is_main_process
from gatelab.utils import references
from gatelab.utils.digests import compute_digest
from gatelab.utils.files import write_directory


class ExpertStore:
    """Computes the keys of the experts' models, and prepares those that a study lacks.

    Args:
        given_models: Users' models by expert, from `experts.NAME=`.
        quiet: Print no progress.
    """

    def __init__(self, given_models: Mapping[str, Any], quiet: bool) -> None:
        self.given_models, self._quiet = given_models, quiet
        self._models: dict[str, dict[str, Any]] = {}  # by the data record's fingerprint
        self._digests: dict[str, str] = {}

    def get_references(self, data: EncodedSuite) -> dict[str, str]:
        """Return the references to users' models, by expert."""
        models = resolve_user_models(data, self.given_models)
        return {
            name: model if isinstance(model, str) else references.get_reference(model)
            for name, model in models.items()
        }

    def compute_key(self, config: GateConfig, data: EncodedSuite, fingerprint: str) -> str | None:
        """Return the key of the models that answer in a trial, or None if it is not evaluated end to end.

        Raises:
            InputError: If a user's model fails on its own expert's samples.
        """
        if data.shape.outcomes:
            return None
        if fingerprint not in self._models:
            self._models[fingerprint] = resolve_user_models(data, self.given_models)
            self._digests[fingerprint] = compute_models_digest(data, self._models[fingerprint])
        if not (config.evaluation.end_to_end and data.shape.labelled):
            return None
        return compute_digest(fingerprint, config.seed, config.threads, self._digests[fingerprint])

    def prepare(
        self, trials: Sequence[Trial[GateConfig]], study: Study, launcher: Launcher
    ) -> dict[str, Exception]:
        """Store the models that `trials` need, and return the errors of those that failed, by key."""
        tasks = {
            key: Task(
                prepare_experts,
                trial.record.data,
                (self._models[trial.record.data], trial.config.seed, trial.config.threads),
            )
            for trial in trials
            if (key := trial.record.experts) and not study.get_experts_directory(key).is_dir()
        }
        if tasks and not self._quiet and is_main_process():
            print_progress(
                f"Preparing the experts' models first (sets: {len(tasks)}). end_to_end=false skips this."
            )
        keys, errors = list(tasks), {}
        for index, files in launcher.run(tasks.values()):
            if isinstance(files, Exception):
                errors[keys[index]] = files
            else:
                write_directory(study.get_experts_directory(keys[index]), files)
        return errors

"""The experts' models of one suite and seed: their training, their answers, and their baselines."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from gatelab.datamodules import EncodedSuite
from gatelab.gates.weights import serialize_state
from gatelab.models.expert_pool import NO_ANSWER, Answers, ExpertPool, get_expert_labels
from gatelab.models.user_model import ModelInputError, UserModel
from gatelab.routing.decision import Routes
from gatelab.samples import Expert, Split
from gatelab.samples.splits import get_labels
from gatelab.studies.classifier_training import train_expert_classifiers, train_single_model
from gatelab.studies.data_storage import EVALUATED_SPLITS
from gatelab.studies.records import Files, serialize_json
from gatelab.utils import references
from gatelab.utils.compute import use_threads
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.seeds import use_seed

RAW_BATCH_SIZE = 256


@dataclass(frozen=True)
class ExpertModels:
    """Answers for the rows of a split. Users' models may be slow, so their answers are stored and looked up.

    Attributes:
        data: The trial's data.
        pool: The default classifiers.
        stored_answers: Users' models' class probabilities, `[samples, classes]`, by `SPLIT/EXPERT`.
        baselines: The test accuracies of the oracle, the single model and the most confident expert.
    """

    data: EncodedSuite
    pool: ExpertPool
    stored_answers: Mapping[str, Tensor]
    baselines: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def from_files(data: EncodedSuite, files: Files) -> "ExpertModels":
        """Load what `prepare_experts` returned."""
        answers = safetensors.torch.load(files["answers.safetensors"])
        pool = ExpertPool.restore(safetensors.torch.load(files["classifiers.safetensors"]), data.shape)
        return ExpertModels(data, pool, answers, json.loads(files["baselines.json"]))

    def collect_answers(self, split: Split, chosen: Tensor) -> Answers:
        """Return the answers of the `chosen` experts, `[samples, k]`."""
        return Answers.collect(chosen, self.data.shape, partial(self._predict, split))

    def answer_by_top_k(self, split: Split, routes: Routes) -> Tensor:
        """Return each sample's fused answer from its first 1, 2, ..., k experts, `[k, samples]`."""
        answers = self.collect_answers(split, routes.expert)
        return torch.stack(
            [answers.fuse(routes.confidence[:, : k + 1]) for k in range(routes.expert.shape[1])]
        )

    def answer_most_confident(self, split: Split) -> Tensor:
        """Return the answer of each sample's most confident expert, `[samples]`."""
        rows = torch.arange(len(getattr(self.data, split)))
        highest, answer = torch.zeros(len(rows)), torch.full_like(rows, NO_ANSWER)
        for expert, classes in enumerate(self.data.shape.classes):
            confidence, column = self._predict(split, expert, rows).max(1)
            answer = torch.where(confidence > highest, torch.tensor(sorted(classes))[column], answer)
            highest = highest.maximum(confidence)
        return answer

    def _predict(self, split: Split, expert: int, rows: Tensor) -> Tensor:
        name = self.data.shape.names[expert]
        if (stored := self.stored_answers.get(f"{split}/{name}")) is not None:
            return stored[rows]
        return self.pool.run_classifier(name, getattr(self.data, split).x.index_select(0, rows))


def resolve_user_models(data: EncodedSuite, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return users' models by expert: the suite's, overridden by those `given` as `experts.NAME=`."""
    for name in given.keys() - set(data.shape.names):
        raise make_choice_error("expert", name, data.shape.names)
    models = {
        expert.name: expert.model
        for expert in data.suite.experts
        if expert.model and data.partition == "given"
    }
    return models | {
        name: references.make_absolute(model) if isinstance(model, str) else model
        for name, model in given.items()
    }


def compute_models_digest(data: EncodedSuite, user_models: Mapping[str, Any]) -> str:
    """Return a digest of the models' code and of their answers on some validation samples.

    The answers reveal a changed checkpoint.

    Raises:
        InputError: If a user's model fails on its own expert's samples, never returns one of its labels,
            or has its scores in another class order.
    """
    parts: list[Any] = [references.compute_library_digest()]
    loaded = _load_user_models(data, user_models)  # This also validates the models that only a router runs.
    for name, user_model in sorted(_select_labelled(data, loaded).items()):
        owners = [expert for expert in data.suite.experts if expert.name == name] or data.suite.experts
        try:
            answers = user_model(owners[0].val.raw.subsample(RAW_BATCH_SIZE))
            _check_class_order(user_model, data, owners[0])
        except ModelInputError as error:
            raise _make_model_error(name, error) from error
        if not answers.any():
            labels = ", ".join(user_model.labels)
            raise InputError(f"The model of expert {name!r} never answers with one of its labels: {labels}.")
        code = user_model.model if hasattr(user_model.model, "__code__") else type(user_model.model)
        parts += [name, references.compute_source_digest(code), answers.round(decimals=3).tolist()]
    return compute_digest(parts)


def prepare_experts(
    data: EncodedSuite, user_models: Mapping[str, Any], seed: int, threads: int, workers: int
) -> Files:
    """Train the default classifiers, run users' models, and evaluate the baselines.

    Returns:
        The files of the study's `experts/KEY` directory.
    """
    loaded = _load_user_models(data, _select_labelled(data, user_models))
    with use_threads(threads), use_seed(seed):
        classifiers = train_expert_classifiers(data.shape, data.train, data.val, seed, loaded, workers)
        pool = ExpertPool(classifiers, loaded)
        stored_answers = {
            f"{split}/{name}": _run_user_model(pool, name, data, split)
            for split in EVALUATED_SPLITS
            for name in loaded
        }
        single = train_single_model(data.shape, data.train, data.val, workers)

        models, test = ExpertModels(data, pool, stored_answers), data.test
        with torch.no_grad():
            answers = {
                "oracle": models.collect_answers("test", test.expert[:, None]).fuse(torch.ones(len(test), 1)),
                "single_model": single.classes[single.predict_probabilities(test.x).argmax(1)],
                "most_confident": models.answer_most_confident("test"),
            }
    baselines = {
        f"{name}_accuracy": float((answer == test.y).double().mean()) for name, answer in answers.items()
    }
    return {
        "classifiers.safetensors": serialize_state(pool.get_state()),
        "answers.safetensors": serialize_state(stored_answers),
        "baselines.json": serialize_json(baselines),
    }


def _load_user_models(data: EncodedSuite, user_models: Mapping[str, Any]) -> dict[str, UserModel]:
    return {
        name: UserModel(model, name, get_expert_labels(data.shape, data.shape.names.index(name)))
        for name, model in user_models.items()
    }


def _select_labelled[Model](data: EncodedSuite, models: Mapping[str, Model]) -> dict[str, Model]:
    """Answers need labels to be evaluated. Without them, a sample that reaches its owner is correct."""
    unlabelled = {expert.name for expert in data.suite.experts if not expert.labelled}
    return {name: model for name, model in models.items() if name not in unlabelled}


def _check_class_order(model: UserModel, data: EncodedSuite, owner: Expert) -> None:
    """Also use the training split, since a small validation split may not reveal a mismatch."""
    classes = sorted(data.shape.classes[data.shape.names.index(model.expert)])
    for part in (owner.val, owner.train)[: 1 if len(owner.val) >= RAW_BATCH_SIZE else 2]:
        rows = np.flatnonzero(np.isin(y := get_labels(part), classes))
        model.check_class_order(part.raw.take(rows), np.searchsorted(classes, y[rows]))


def _run_user_model(pool: ExpertPool, name: str, data: EncodedSuite, split: Split) -> Tensor:
    """A model may raise on other experts' samples, which count as errors, but not on its own."""
    answers: list[Tensor] = []
    for owner in data.suite.experts:
        predict = pool.own[name] if owner.name == name else partial(pool.run_user_model, name)
        try:
            answers += map(predict, owner[split].raw.iter_batches(RAW_BATCH_SIZE))
        except ModelInputError as error:
            raise _make_model_error(name, error) from error
    return torch.cat(answers)


def _make_model_error(name: str, error: ModelInputError) -> InputError:
    return InputError(f"The model of expert {name!r} fails on that expert's own samples: {error}")

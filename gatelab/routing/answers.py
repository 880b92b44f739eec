"""Running the selected experts' models and combining their outputs."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatelab.models.expert_pool import NO_ANSWER, Answers, ExpertPool, get_expert_labels
from gatelab.models.user_model import ModelInputError, UserModel
from gatelab.routing.decision import Routes
from gatelab.routing.manifest import Manifest
from gatelab.routing.store import RouterStore
from gatelab.samples import Raw, Shape
from gatelab.utils.errors import InputError


class ExpertModels:
    """The models of a router's experts: classifiers trained by gatelab, and user models.

    Args:
        store: Holds the classifiers' weights.
        manifest: Lists the experts.
        user_models: Callables or references by expert name. The model of an expert without class labels may
            return any value, which is passed on unchanged.
    """

    def __init__(self, store: RouterStore, manifest: Manifest, user_models: Mapping[str, Any]) -> None:
        self.shape = shape = manifest.answer_shape
        state = {
            f"{expert.name}/{key}": value
            for expert in manifest.experts
            if expert.classifier
            for key, value in store.load_tensors(str(expert.classifier)).items()
        }
        self.pool = ExpertPool.restore(state, shape)
        self.user_models = {
            index: UserModel(user_models[name], name, get_expert_labels(shape, index))
            for index, name in enumerate(shape.names)
            if name in user_models
        }
        self.unlabeled_experts = {index for index in self.user_models if is_unlabeled(shape, index)}

    def __call__(self, routes: Routes, x: Tensor, raw: Raw | None) -> list[Any]:
        """Return each sample's answer, or None if no selected expert has one.

        Args:
            routes: The selected experts.
            x: Encoded samples, `[batch, features]`.
            raw: The same samples before encoding. Only user models need them.
        """
        if raw is None and self.user_models:
            raise InputError("raw=None, but the experts' models take raw samples. Pass raw=, or use route.")
        # With outcomes, running the runners-up would exceed the budget.
        selected = routes.expert[:, :1] if self.shape.outcomes else routes.expert
        outputs = Answers.collect(
            selected, self.shape, lambda expert, rows: self._predict_probabilities(expert, rows, x, raw)
        )
        classes = outputs.fuse(routes.confidence[:, : selected.shape[1]]).tolist()
        answers = [None if index == NO_ANSWER else self.shape.class_names[index] for index in classes]
        best_experts = routes.expert[:, 0].numpy()
        for expert in self.unlabeled_experts.intersection(best_experts.tolist()):
            rows = np.flatnonzero(best_experts == expert)
            run_model = partial(run_unlabeled_model, model := self.user_models[expert])
            parts = _run_isolating_failures(run_model, raw.take(rows), [None], model.expert)  # type: ignore[union-attr]
            for row, value in zip(rows, chain(*parts), strict=True):
                answers[row] = value
        return answers

    def _predict_probabilities(self, expert: int, rows: Tensor, x: Tensor, raw: Any) -> Tensor:
        """Return class probabilities, `[len(rows), classes]`; all zero if the expert has no prediction."""
        name, class_count = self.shape.names[expert], len(self.shape.classes[expert])
        if expert not in self.user_models:
            if name in self.pool.classifiers or (class_count == 1 and not self.shape.outcomes):
                return self.pool.run_classifier(name, x.index_select(0, rows))
        elif expert not in self.unlabeled_experts:
            model, no_prediction = self.user_models[expert], torch.zeros(1, class_count)
            return torch.cat(_run_isolating_failures(model, raw.take(rows.numpy()), no_prediction, name))
        return torch.zeros(len(rows), class_count)


def is_unlabeled(shape: Shape, expert: int) -> bool:
    """Return whether the expert's data had no class labels, so that its only class is its own name."""
    return [shape.class_names[index] for index in shape.classes[expert]] == [shape.names[expert]]


def run_unlabeled_model(model: UserModel, raw: Raw) -> list[Any]:
    """Run the model of an expert without class labels, and return one plain value per sample.

    Raises:
        InputError: The output is not a sequence of `len(raw)` items.
    """
    output = model.run(raw)
    if isinstance(output, str | Mapping) or not hasattr(output, "__len__") or len(output) != len(raw):
        raise InputError(
            f"The model of expert {model.expert!r} returned a {type(output).__name__}; expected a sequence "
            f"with one answer for each of the {len(raw)} samples."
        )
    values = output if isinstance(output, list | tuple | Tensor) else np.asarray(output)
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def _run_isolating_failures[Output](
    run_model: Callable[[Raw], Output], raw: Raw, fallback: Output, expert: str
) -> list[Output]:
    """Return outputs for consecutive parts of `raw`, with `fallback` for each sample that the model fails on.

    A model may be unable to process a misrouted sample. Bisection keeps the answers of the other samples.
    """
    try:
        return [run_model(raw)]
    except ModelInputError as error:
        if len(raw) == 1:
            warnings.warn(f"The model of expert {expert!r} returned no answer: {error}", stacklevel=1)
            return [fallback]
    halves = raw.iter_batches((len(raw) + 1) // 2)
    return [
        output for half in halves for output in _run_isolating_failures(run_model, half, fallback, expert)
    ]

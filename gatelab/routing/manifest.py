"""The schema of router.json. Field names are part of the file format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gatelab.routing.decision import DecisionRule
from gatelab.routing.outcome_decision import OutcomeDecision
from gatelab.routing.outcome_rule import OutcomeRule
from gatelab.samples import Shape
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError

FORMAT_VERSION = 3
READABLE_FORMAT_VERSIONS = range(1, FORMAT_VERSION + 1)
# The `trainer.*` keys that affect a fit. The others name local hardware, paths or classes to import.
PORTABLE_TRAINER_ARGUMENTS = (
    "accumulate_grad_batches",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "limit_train_batches",
    "max_epochs",
    "max_steps",
    "precision",
)


@dataclass(frozen=True)
class SavedExpert:
    """One expert of a router. A part is a file or directory of a `RouterStore`."""

    name: str
    classes: list[int]  # ascending indices into `Manifest.class_names`
    class_shares: list[float]  # the class distribution of its validation samples
    validation_samples: int
    offset: float
    threshold: float | None
    calibrated: bool  # whether the temperature was fitted with this expert present
    scorer: str | None  # the part with its scorer's weights
    classifier: str | None  # the part with its classifier's weights
    model: str | None  # a reference to its user model
    probe: list[float]  # a user gate's scores for fixed noise, which detect a change to its code
    validation_digest: str | None = None  # identifies its validation samples; None in format 1


@dataclass(frozen=True)
class Manifest:
    """Everything in a router except its tensors."""

    gate: str
    reference: str  # a built-in gate's name, or a reference to a user gate
    settings: dict[str, Any]
    encoder: str  # the part with the encoder
    weights: str  # the part with the gate's weights, excluding per-expert scorers
    features: int
    sample: list[int]
    class_names: list[str]
    temperature: float
    false_rejection: float
    ceiling: float | None
    balance: bool | Literal["auto"]  # the value of the `balance` key
    balanced: bool  # whether offsets were fitted
    top_k: int
    # The training configuration, which `add` repeats for a new expert:
    suite: dict[str, Any]  # the `suite.*` keys that control reading and splitting
    recipe: dict[str, Any]
    trainer: dict[str, Any]
    seed: int
    threads: int
    shared_labels: bool
    trains_classifiers: bool
    trial: str  # the key of the exported trial
    experts: list[SavedExpert]
    fold: int | None = None  # the exported trial's fold, if its study was cross-validated
    encoder_reference: str | None = None  # a reference to a user encoder's class
    # Only for a router of outcomes, whose offsets, temperature and thresholds are unused:
    outcome_rule: dict[str, Any] | None = None  # the fields of an `OutcomeRule`
    mean_quality: list[float] | None = None  # by expert
    answer_labels: list[str] | None = None  # the classes that every expert's model predicts

    @property
    def names(self) -> list[str]:
        """The experts' names."""
        return [expert.name for expert in self.experts]

    @property
    def shape(self) -> Shape:
        """The shape that the gate is built with."""
        classes = tuple(tuple(expert.classes) for expert in self.experts)
        names, class_names = tuple(self.names), tuple(self.class_names)
        has_outcomes = self.outcome_rule is not None
        return Shape(
            self.features, len(classes), tuple(self.sample), names, classes, class_names, has_outcomes
        )

    @property
    def answer_shape(self) -> Shape:
        """The shape whose classes the experts' models predict."""
        if not self.answer_labels:
            return self.shape
        classes = (tuple(range(len(self.answer_labels))),) * len(self.experts)
        return replace(self.shape, classes=classes, class_names=tuple(self.answer_labels))

    @property
    def decision(self) -> DecisionRule | OutcomeDecision:
        """The decision rule."""
        if self.outcome_rule is not None:
            return OutcomeDecision(OutcomeRule(**self.outcome_rule), self.mean_quality or [])
        offsets = tuple(expert.offset for expert in self.experts)
        thresholds = tuple(expert.threshold for expert in self.experts if expert.threshold is not None)
        threshold = thresholds if len(set(thresholds)) > 1 else next(iter(thresholds), None)
        return DecisionRule(
            offsets, self.temperature, threshold, self.false_rejection, self.balanced, self.ceiling
        )

    @property
    def calibrated(self) -> bool:
        """Whether there are valid confidences. A router of outcomes has none.

        Removing an expert conditions the softmax on that expert not being the owner, so it stays calibrated.
        Adding one changes the confidences of the other experts' samples by an unknown amount.
        """
        return self.outcome_rule is None and all(expert.calibrated for expert in self.experts)

    def list_parts(self) -> list[str]:
        """Return the names of all parts that the router uses."""
        expert_parts = (part for expert in self.experts for part in (expert.scorer, expert.classifier))
        return [self.encoder, self.weights, *filter(None, expert_parts)]

    def to_json(self) -> str:
        """Serialize the manifest, with the format version and a checksum."""
        content = vars(self) | {"experts": list(map(vars, self.experts))}
        header = {"format": FORMAT_VERSION, "checksum": compute_digest(content)}
        return json.dumps(header | content, ensure_ascii=False)

    @staticmethod
    def from_file(path: Path) -> "Manifest":
        """Read a router.json.

        Raises:
            InputError: The file is damaged, or has a format version that this release cannot read.
        """
        try:
            content = json.loads(path.read_bytes())
            if (format_version := content.pop("format")) in READABLE_FORMAT_VERSIONS:
                if content.pop("checksum") != compute_digest(content):
                    raise ValueError("checksum mismatch")
                return Manifest(**content | {"experts": [SavedExpert(**each) for each in content["experts"]]})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise make_damaged_file_error(path, error) from error
        raise InputError(
            f"{path} has format {format_version}; expected 1 to {FORMAT_VERSION}. Upgrade gatelab."
        )


def select_portable_trainer_arguments(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `trainer.*` values that a router may store. None of them can name code to import."""
    return {
        key: value
        for key, value in trainer.items()
        if key in PORTABLE_TRAINER_ARGUMENTS and isinstance(value, int | float | str)
    }


def compute_class_shares(y: np.ndarray, classes: list[int]) -> list[float]:
    """Return the fraction of the labels `y`, `[samples]`, that equals each of `classes`."""
    return (np.bincount(y, minlength=max(classes) + 1)[classes] / max(len(y), 1)).round(6).tolist()


def make_damaged_file_error(path: Path, cause: object) -> InputError:
    """Return the error for a router's file that is truncated, edited or missing."""
    return InputError(f"{path} is damaged or was edited ({cause}). Copy or export the router again.")

"""Builds the batch sources and the network of a class predictor's trial, and checks that they match."""

from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gatelab.datamodules import EncodedSuite
from gatelab.encoders import Encoder, make_encoder
from gatelab.lightning_modules.class_predictor.batch_sources import SplitSources
from gatelab.lightning_modules.class_predictor.stages import StageTrainer
from gatelab.models.architectures import Architecture
from gatelab.models.cutting import create_architecture
from gatelab.models.specialties import require_groupable
from gatelab.samples import SPLITS, Form, Samples, Shape, Suite
from gatelab.samples.splits import get_labels
from gatelab.studies.config import to_plain
from gatelab.studies.methods.predictor.config import GROUPING_KEYS, PredictorConfig
from gatelab.studies.methods.predictor.training import CHECKPOINT_DIRECTORY, Grouping, PredictorTrainer
from gatelab.utils import references
from gatelab.utils.errors import InputError
from gatelab.utils.seeds import use_seed

# Trainer arguments that do not change the weights, and so are not part of a stage's key.
LOGGING_ARGUMENTS = ("logger", "enable_progress_bar", "enable_model_summary", "log_every_n_steps", "profiler")
CHECKED_FEATURE_COUNT = 128
GROUPING_PREDICTORS = ("matched_base", "tree", "sparse_tree", "hd_cnn")  # these need a class per expert

# Resized images by side, for as long as their data's encoder lives.
_SOURCES: WeakKeyDictionary[Encoder, dict[int, SplitSources]] = WeakKeyDictionary()


def describe_images(suite: Suite) -> EncodedSuite:
    """Return the labels and owners of an image suite. The images are not encoded, so `x` has no columns."""
    splits = []
    for parts in map(suite.get_split, SPLITS):
        y = torch.cat([torch.tensor(get_labels(part)) for part in parts])
        owner = torch.repeat_interleave(torch.tensor([len(part) for part in parts]))
        splits.append(Samples(torch.empty(len(y), 0), owner, y))
    train, val, test = splits
    shape = Shape(
        features=0,
        experts=len(suite.experts),
        names=tuple(expert.name for expert in suite.experts),
        classes=tuple(tuple(samples.y.unique().tolist()) for samples in train.by_expert(len(suite.experts))),
        class_names=suite.class_names,
    )
    encoder = make_encoder("image")
    encoder.form = Form().merge_with([part.raw for part in suite.get_split("train")])  # for `export`
    return EncodedSuite(suite, encoder, shape, train, val, test, None, suite.fingerprint)


def create_trainer(config: PredictorConfig, data: EncodedSuite, study_directory: Path) -> PredictorTrainer:
    """Return the trainer of one trial.

    Raises:
        InputError: If the classes cannot be grouped as requested, or `top_k` exceeds the expert count.
    """
    recipe, name = config.recipe, config["architecture"]
    sources = _get_sources(data, recipe.images.size)
    grouping = Grouping(*(config[key] for key in GROUPING_KEYS))
    if grouping.name == "given":
        grouping = replace(grouping, experts=data.shape.experts, given=_find_class_owners(data))
    if config.predictor in GROUPING_PREDICTORS:
        require_groupable(sources.classes, grouping.experts)
    if (config["top_k"] or 0) > grouping.experts:
        raise InputError(f"top_k={config['top_k']} is more than the {grouping.experts} experts.")

    inputs = replace(sources.inputs, sample=recipe.images.get_output_shape(sources.inputs.sample))
    options = {"pretrained": config["pretrained"], "batch_norm": recipe.batch_norm, "width": config["width"]}
    architecture = create_architecture(name, inputs, config["cut"], **options)
    identity = {
        "trainer": {
            key: to_plain(value) for key, value in config.trainer.items() if key not in LOGGING_ARGUMENTS
        },
        "threads": config["threads"],
        "source": [references.compute_source_digest(*config.code), references.compute_library_digest()],
    }
    directory = study_directory / CHECKPOINT_DIRECTORY
    stages = StageTrainer(
        sources, recipe.images, directory, config.seed, config.trainer, identity, recipe.mixed_precision
    )
    return PredictorTrainer(stages, architecture, recipe, grouping)


def check_architecture(architecture: Architecture, name: str) -> None:
    """Run the trunk and two branches on zeros.

    Raises:
        InputError: If the network rejects the samples' shape, or does not end in logits.
    """
    sample = architecture.inputs.sample
    try:
        with use_seed(0), torch.no_grad():
            features = architecture.build_trunk().eval()(torch.zeros(2, *sample))
            shape = architecture.build_branches(2, 3).eval()(features).shape
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} cannot take samples of shape {list(sample)}: {error}") from error
    if shape != (2, 2, 3):
        raise InputError(f"The last Linear or Conv2d layer of {name} must give its logits.")


def check_gating(config: PredictorConfig) -> None:
    """Construct the trial's gating function, if it has one.

    Raises:
        InputError: If the constructor rejects its arguments.
    """
    if gating := config.gating:
        try:
            with use_seed(0):
                gating.build(
                    CHECKED_FEATURE_COUNT, config["partition.experts"], config.top_k, config.gating_settings
                )
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{gating.name}(feature_count, expert_count, top_k) raised {type(error).__name__}: {error}"
            ) from error


def _get_sources(data: EncodedSuite, side: int) -> SplitSources:
    by_side = _SOURCES.setdefault(data.encoder, {})
    if side not in by_side:
        has_images = data.encoder.name == "image"
        by_side[side] = (
            SplitSources.from_images(data.suite, side) if has_images else SplitSources.from_encoded(data)
        )
    return by_side[side]


def _find_class_owners(data: EncodedSuite) -> Tensor:
    owner = torch.zeros(len(data.shape.class_names), dtype=torch.int64)
    splits = [getattr(data, split) for split in SPLITS]
    for samples in splits:
        owner[samples.y] = samples.expert
    if data.shape.experts < 2 or any((owner[samples.y] != samples.expert).any() for samples in splits):
        raise InputError(
            "partition=given needs two or more experts, with no class in common. Use partition=learned."
        )
    return owner

import re
from dataclasses import replace

import numpy as np
import pytest

import gatelab
from gatelab.datamodules import load_suite
from gatelab.lightning_modules.class_predictor.batch_sources import SplitSources
from gatelab.models.architectures import LAYOUTS, NamedArchitecture
from gatelab.studies.methods.predictor.recipes import load_recipe
from gatelab.studies.methods.predictor.training import Grouping, PredictorTrainer
from gatelab.utils.seeds import use_seed
from tests.helpers import run_cli

PAPER = ("alexnet_c100", "alexnet_quick", "vgg11", "nin", "resnet56", "alexnet")


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Ten classes of noise, as a substitute for CIFAR-100."""
    directory, rows = tmp_path_factory.mktemp("data"), np.arange(30)
    x = np.random.default_rng(0).integers(256, size=(30, 32, 32, 3), dtype=np.uint8)
    names = [f"thing{c}" for c in range(10)]
    np.savez(directory / "cifar100.npz", x=x, y=rows % 10, is_test=rows >= 20, class_names=names)
    return directory


def test_poster_tables_show_only_trials_with_a_matching_recipe(data_dir, tmp_path, capsys):
    words = (f"data_dir={data_dir}", f"out={tmp_path}")
    gatelab.reproduce(
        "network-of-experts", *words, "predictor=base", "recipe=fast", "base_epochs=1", quiet=True
    )
    assert run_cli("reproduce", "network-of-experts", *words) == 0
    printed, table = capsys.readouterr().out, gatelab.report(tmp_path).table
    base, tree = (f"{100 * accuracy:.2f}" for accuracy in table.end_to_end_accuracy[1:])
    assert re.search(rf"alexnet_quick base +37.94 +{base} +not run", printed)
    assert re.search(rf"alexnet_quick tree +45.58 +{tree} +not run", printed)
    assert re.search(r"resnet56 tree +76.24 +not run +not run", printed)
    assert re.search(r"tree, branch 9: thing\d", printed)


class OneStep:
    """A fake `StageTrainer`: a forward and backward pass by the recipe, on two samples."""

    def __init__(self, sources, images):
        self.sources, self.images, self.seed, self.passed = sources, images, 0, []

    def train(self, name, model, schedule, callback):
        x, y = next(self.sources.train.iter_in_order("cpu"))
        optimizer = schedule.make_optimizer(model)
        model.loss(
            self.images.augment_batch(x[:2], schedule.mirror, self.sources.inputs.mean), y[:2]
        ).backward()
        optimizer.step()
        self.passed.append(all(p.grad is not None and p.isfinite().all() for p in model.parameters()))


@pytest.mark.parametrize(
    ("recipe", "architecture"), [*(("paper", name) for name in PAPER), *(("fast", name) for name in LAYOUTS)]
)
def test_every_recipe_takes_a_step_in_both_stages_of_a_narrow_tree(data_dir, recipe, architecture):
    recipe = load_recipe(recipe, architecture, {})
    sources = SplitSources.from_images(load_suite("cifar100", data_dir=data_dir), recipe.images.size)
    inputs = replace(sources.inputs, sample=recipe.images.get_output_shape(sources.inputs.sample))
    stages = OneStep(sources, recipe.images)
    with use_seed(0):
        PredictorTrainer(
            stages,
            NamedArchitecture(LAYOUTS[architecture], inputs, recipe.batch_norm, 1 / 16),
            recipe,
            Grouping(experts=2),
        ).train_tree()
    assert stages.passed == [True, True]

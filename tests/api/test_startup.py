import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gatelab
from gatelab.studies.command_cache import CommandCache
from gatelab.studies.key_index import INDEX_PATH, build_key_index, reject_unknown_keys
from gatelab.studies.overrides import merge_overrides
from gatelab.utils.files import read_json
from tests.helpers import write_blob_suite

WORDS = ["suite=data", "gate=centroid", "seed=0", "jobs=1", "end_to_end=false"]
WITHOUT_TORCH = "import sys; sys.modules['torch._C'] = None; from gatelab.cli import main; main()"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blob_suite(Path("data"))
    cache = CommandCache("compare", merge_overrides(WORDS))
    cache.store(study := gatelab.compare(*WORDS, quiet=True).study)
    return study


def run_without_torch(*words):
    return subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *words], capture_output=True, text=True)


def find_finished(*words):
    return CommandCache("compare", merge_overrides([*WORDS, *words])).find_finished()


def test_the_key_index_is_current():
    assert read_json(INDEX_PATH) == build_key_index(), "Run: python -m gatelab.studies.key_index"


def test_a_misspelt_key_is_refused_without_torch():
    process = run_without_torch("compare", "gate=mlp", "train.epoch=3")
    assert process.returncode == 2 and "Did you mean 'train.epochs'?" in process.stderr


@pytest.mark.parametrize(
    "words",
    [
        "gates.mlp.hidden=[4] gates.knn.train.epochs=2 trainer.max_time=1 partition.experts=3 "
        "experts.a=m.py:a",
        "sweep.trials=3 sweep.space.knn.k=1,3 launcher.parameters.mem_gb=4 quality=a,b folds=5 "
        "wandb.project=p",
        "gate=my_gate.py:MyGate gate.any_argument=1",
        "encoder=my_encoder.py:MyEncoder encoder.any_argument=1",
        "predictor=tree head.epochs=1",
    ],
)
def test_a_key_that_may_be_valid_is_left_to_the_full_validation(words):
    assert reject_unknown_keys(merge_overrides(words.split())) is None


def test_finished_command_is_served_from_the_cache_without_torch(study):
    process = run_without_torch("compare", *WORDS)
    assert process.returncode == 0 and "centroid is the only row with a score" in process.stdout, (
        process.stderr
    )


def test_other_keys_or_user_code_miss_the_command_cache(study):
    assert find_finished().directory == study.directory
    assert find_finished("seed=1") is None
    CommandCache("compare", merge_overrides([*WORDS, "gate=my_gate.py:MyGate"])).store(study)
    assert find_finished("gate=my_gate.py:MyGate") is None


def edit_file_but_keep_its_time(study):
    status = (path := Path("data/expert_0.npz")).stat()
    np.savez(path, **{name: array[::-1] for name, array in np.load(path).items()})
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def add_expert(study):
    np.save("data/expert_3.npy", np.eye(8))


def change_metric(study):
    gatelab.Study.create(study.directory, "routing_accuracy")


def remove_trial(study):
    study.get_trial_directory(study.list_planned_keys()[0]).rename("removed")


@pytest.mark.parametrize("change", [edit_file_but_keep_its_time, add_expert, change_metric, remove_trial])
def test_changed_input_or_study_misses_the_command_cache(study, change):
    change(study)
    assert find_finished() is None

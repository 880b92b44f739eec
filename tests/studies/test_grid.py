import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from gatelab import InputError
from gatelab.studies.grid import read_request
from gatelab.studies.overrides import merge_overrides
from gatelab.studies.records import format_setting


def make_request(*words, **keys):
    return read_request(merge_overrides(words, keys))


def list_rows(*words, **keys):
    return {(trial.gate.name, format_setting(trial.setting)) for trial in make_request(*words, **keys).trials}


def test_the_default_is_every_gate_over_three_seeds_on_the_demo():
    trials = make_request().trials
    assert {(t.data.suite, t.seed) for t in trials} == {("demo", 0), ("demo", 1), ("demo", 2)}
    assert {"autoencoder", "mlp", "generalist", "expert_gate", "knn", "centroid"} <= {
        t.gate.name for t in trials
    }


def test_commas_make_a_grid_and_brackets_a_list():
    assert list_rows("gate=mlp", "gate.hidden=[64,32],[8]") == {
        ("mlp", "gate.hidden=[64,32]"),
        ("mlp", "gate.hidden=[8]"),
    }
    assert list_rows("gate=mlp", "gate.hidden=[256,128]") == {("mlp", "default")}


def test_setting_applies_to_gates_that_take_it_and_a_per_gate_key_overrides_it():
    actual = list_rows("gate=knn,centroid,mlp", "gate.k=1,3", "train.lr=1e-3", "gates.mlp.train.lr=0.5")
    assert actual == {
        ("knn", "default"),
        ("knn", "gate.k=3"),
        ("centroid", "default"),
        ("mlp", "train.lr=0.5"),
    }


def test_cli_yaml_and_python_overrides_are_equivalent(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "gate: [knn, mlp]\ngates:\n  knn: {k: [2, 3]}\ntrain: {epochs: 2}\nseed: 5\n"
    )
    expected = list_rows("gate=knn,mlp", "gates.knn.k=2,3", "train.epochs=2")
    assert list_rows(tmp_path / "c.yaml") == expected
    assert list_rows(gate=["knn", "mlp"], gates={"knn": {"k": [2, 3]}}, train={"epochs": 2}) == expected
    assert {trial.seed for trial in make_request(str(tmp_path / "c.yaml"), "seed=7").trials} == {7}


def test_wandb_agent_argument_syntax_is_parsed():
    trials = make_request("--gate=density", "--gate.rank=None", "--seed=[0, 1]", "--balance=True").trials
    assert [(t.seed, t.setting) for t in trials] == [(0, {"balance": True}), (1, {"balance": True})]


@pytest.mark.parametrize("directory", ["007", "no", "1e3", "a,b", "it's here", "a=b"])
def test_a_directory_name_stays_text(directory):
    assert make_request(f"out={directory}").options.out == directory


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(1e-12, 1e6), st.lists(st.integers(1, 999), max_size=3), st.booleans())
def test_a_settings_label_reads_back_as_that_setting(lr, hidden, balance):
    (trial,) = make_request(
        gate="mlp", seed=0, balance=balance, gates={"mlp": {"hidden": hidden}}, train={"lr": lr}
    ).trials
    words = format_setting(trial.setting).split() if trial.setting else []
    assert make_request("gate=mlp", "seed=0", *words).trials[0].flat == trial.flat


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sed=1", "Did you mean 'seed'"),
        ("train.epoch=3", "Did you mean 'train.epochs'"),
        ("trainer.max_epoch=3", "Did you mean 'trainer.max_epochs'"),
        ("gate=autoencodr", "Did you mean 'autoencoder'"),
        ("gate=mlp gate.hiden=3", "Did you mean 'gate.hidden'"),
        ("gate=mlp gate.k=3", "No listed gate takes gate.k"),
        ("gate=knn gates.mlp.dropout=0.1", "No listed gate takes gates.mlp.dropout"),
        ("gate=knn gate.metric=cosin", "Did you mean 'cosine'"),
        ("train.optimizer=adm", "Did you mean 'adam'"),
        ("encoder=pixel", "Did you mean 'pixels'"),
        ("partition=givn", "Did you mean 'given'"),
        ("metric=accuracy", "Did you mean"),
        ("train.epochs=many", "must be of type int"),
        ("train.epochs=0", "above 0"),
        ("train.lr=nan", "above 0"),
        ("jobs=0", "above 0"),
        ("seed=-1", "seed=-1 is invalid"),
        ("seed=0,,1", "empty value"),
        ("seed=[0,1", "brackets"),
        ("false_rejection=1.5", "0 <= value < 1"),
        ("trainer.precision=13", "Lightning refuses"),
        ("trainer.max_epochs=many", "trainer.max_epochs"),
        ("gate=nowhere.py:Gate", "no file"),
        ("gate=json:JSONDecoder", "subclass of gatelab.Gate"),
        ("nowhere.yaml", "could not be read"),
        ("mlp", "neither key=value nor"),
        (".", r"write suite=\."),
        ("--gate knn", "Write gate=VALUE"),
        ("gate=mlp gate.lr=0.1", "Did you mean 'train.lr'"),
        ("suite.label=kind", "Did you mean 'label'"),
        ("wandb=gates", "Did you mean 'wandb.project'"),
        ("gate=mlp gate.hidden=64,32", "in brackets"),
        ("encoder=resnet18", r"'resnet18'\. Choose from"),
    ],
)
def test_invalid_override_is_rejected_with_a_suggested_fix(words, message):
    with pytest.raises(InputError, match=message):
        make_request(*words.split())


def test_a_grid_of_a_million_trials_is_refused_before_it_is_built():
    with pytest.raises(InputError, match="1,000,000 trials"):
        make_request(gate={"name": "knn", "k": list(range(1, 1001))}, seed=list(range(1000)))


def test_reader_options_are_given_whole_or_one_by_one():
    trial = make_request("suite.options={decimal: comma}", "suite.options.ignore=[a,b]", "gate=knn").trials[0]
    assert trial.data.suite_settings == {"options": {"decimal": "comma", "ignore": ["a", "b"]}}


def test_reader_options_work_as_the_readers_messages_write_them():
    trial = make_request("label=007", "ignore=a,no", "delimiter=,", "gate=knn").trials[0]
    assert trial.data.suite_settings == {"options": {"label": "007", "ignore": ["a", "no"], "delimiter": ","}}


def test_an_omegaconf_config_arrives_as_plain_containers():
    callbacks = [{"class_path": "pytorch_lightning.callbacks.Timer", "init_args": {"verbose": False}}]
    config = OmegaConf.create({"gate": {"name": "mlp", "hidden": [8]}, "trainer": {"callbacks": callbacks}})
    actual = json.dumps(merge_overrides([config]))  # which refuses OmegaConf's containers
    assert json.loads(actual) == {"gate.name": "mlp", "gate.hidden": [8], "trainer.callbacks": callbacks}

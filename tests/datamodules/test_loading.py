import random
import re

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, TensorDataset, random_split

from gatelab.datamodules import DATASETS, SuiteDataModule, describe, list_suites, load_suite
from gatelab.samples import SPLITS
from gatelab.utils.errors import InputError


def make_arrays(seed, count=40, classes=(0, 1)):
    return np.random.default_rng(seed).normal(size=(count, 3)), np.resize(classes, count)


def get_split_sizes(suite):
    return {row.name: (row.train, row.val, row.test) for row in describe(suite)}


def get_digests(*parts):
    return {sample for part in parts for sample in part.raw.compute_digests().tolist()}


def get_class_names(suite, expert):
    return [suite.class_names[label] for label in np.unique(suite.experts[expert].train.y)]


@pytest.fixture
def suite_directory(tmp_path):
    (tmp_path / "pets").mkdir()
    for seed, name in enumerate(("cats", "dogs")):
        x, y = make_arrays(seed, 80, ["a", "b", "c", "d"])
        np.savez(tmp_path / "pets" / name, x=x, y=y)
    return tmp_path / "pets"


@pytest.fixture
def load_yaml(suite_directory):
    def load_yaml_suite(text, **settings):
        (suite_directory.parent / "mine.yaml").write_text(text)
        return load_suite(suite_directory.parent / "mine.yaml", **settings)

    return load_yaml_suite


def test_demo_needs_no_files_and_preserves_random_state(tmp_path):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    suite = load_suite("demo")
    assert get_split_sizes(suite)["mnist_4_5"] == (500, 250, 250)
    assert sum(get_split_sizes(suite)["digits"]) == 1797
    assert get_class_names(suite, 2) == ["mnist_4_5/4", "mnist_4_5/5"]
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()
    assert not list(tmp_path.iterdir())


def test_every_shipped_suite_is_valid_and_described():
    assert {"demo", "expertmatcher", "glyphs", "cifar100", "clinc150", "biased_mnist"} <= list_suites().keys()
    assert all(list_suites().values())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("glyps", "Did you mean 'glyphs'"),
        ("no/such/directory", "does not exist"),
        ({"a": make_arrays(0)}, "two or more"),
        ({1: make_arrays(0), "1": make_arrays(1)}, "distinct names"),
        ([make_arrays(0), make_arrays(1)], "in a mapping"),
        ({"a": make_arrays(0), "b": make_arrays(1, 2)}, "Expert 'b'"),
    ],
)
def test_invalid_source_raises(source, message):
    with pytest.raises(InputError, match=message):
        load_suite(source)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "publishr"}, "Did you mean 'publisher'"),
        ({"split": "publisher"}, "the data has none"),
        ({"by_subject": True}, "suites with har"),
        ({"train_samples": 0}, "above 0"),
        ({"models": {"cat": "m.py:f"}}, "Did you mean 'cats'"),
        ({"options": {"lable": "y"}}, "Did you mean 'label'"),
    ],
)
def test_invalid_setting_raises(suite_directory, settings, message):
    with pytest.raises(InputError, match=message):
        load_suite(suite_directory, **settings)


def test_directory_mapping_and_yaml_give_the_same_suite(suite_directory, load_yaml):
    suite = load_suite(suite_directory)
    assert (suite.name, get_split_sizes(suite)) == ("pets", {"cats": (40, 20, 20), "dogs": (40, 20, 20)})
    mapping = {
        name: make_arrays(seed, 80, ["a", "b", "c", "d"]) for seed, name in enumerate(("cats", "dogs"))
    }
    assert load_suite(mapping).fingerprint == suite.fingerprint
    assert (
        load_yaml("experts: {cats: pets/cats.npz, dogs: {path: pets/dogs.npz}}").fingerprint
        == suite.fingerprint
    )


def test_single_expert_is_valid_only_in_yaml(suite_directory, load_yaml):
    (suite_directory / "dogs.npz").unlink()
    with pytest.raises(InputError, match="cats"):
        load_suite(suite_directory)
    assert len(load_yaml("experts: {cats: pets/cats.npz}").experts) == 1


def test_the_fingerprint_follows_samples_labels_names_and_splits():
    (x, y), b = make_arrays(0), make_arrays(1)
    perturbed, relabelled = x.copy(), y.copy()
    perturbed[7, 1] += 1e-9
    relabelled[7] ^= 1
    suites = [
        load_suite({"a": (x, y), "b": b}),
        load_suite({"a": (perturbed, y), "b": b}),
        load_suite({"a": (x, relabelled), "b": b}),
        load_suite({"c": (x, y), "b": b}),
        *(
            load_suite({"a": (x, y), "b": b}, **setting)
            for setting in (
                {"split_seed": 1},
                {"labels": False},
                {"shared_labels": True},
                {"train_samples": 6},
                {"unknown": x + 9},
            )
        ),
    ]
    assert len({suite.fingerprint for suite in suites}) == len(suites)


def test_classes_belong_to_their_expert_unless_shared():
    data = {
        "a": make_arrays(0, classes=[10, 2]),
        "b": make_arrays(1, classes=[1, 2]),
        "plain": make_arrays(2)[0],
    }
    assert load_suite(data).class_names == ("a/2", "a/10", "b/1", "b/2", "plain")
    shared = load_suite(data, shared_labels=True)
    assert shared.class_names == ("1", "2", "10", "plain")
    assert [get_class_names(shared, expert) for expert in range(3)] == [["2", "10"], ["1", "2"], ["plain"]]
    assert [row.classes for row in describe(shared)] == [2, 2, 0]


def test_labels_and_train_samples_do_not_change_the_test_split(suite_directory):
    full, hidden = load_suite(suite_directory), load_suite(suite_directory, labels=False)
    few, more = (load_suite(suite_directory, train_samples=count) for count in (8, 20))
    assert hidden.class_names == ("cats", "dogs")
    assert (
        get_digests(*full.get_split("test"))
        == get_digests(*hidden.get_split("test"))
        == get_digests(*few.get_split("test"))
    )
    assert np.bincount(few.experts[0].train.y).tolist() == [2, 2, 2, 2]
    assert (
        get_digests(*few.get_split("train"))
        < get_digests(*more.get_split("train"))
        < get_digests(*full.get_split("train"))
    )


def test_groups_of_one_table_stay_together_across_its_experts():
    rng = np.random.default_rng(0)
    group = rng.integers(0, 30, 200)
    frame = pd.DataFrame(
        {"size": group + rng.random(200), "expert": rng.choice(["a", "b"], 200), "group": group}
    )
    suite = load_suite(frame)
    groups = [
        {int(size) for part in suite.get_split(split) for size in part.raw.load()["size"]} for split in SPLITS
    ]
    assert sum(map(len, groups)) == len(set(group))


def test_a_column_that_is_an_id_in_one_table_is_no_feature_of_another_or_of_unknown_data(load_yaml, tmp_path):
    rng = np.random.default_rng(0)
    for name in ("a", "b", "odd"):
        pd.DataFrame({"size": rng.random(40), "lot": rng.random(40)}).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    suite = load_yaml("experts: {a: {path: a.csv, options: {id: lot}}, b: b.csv}\nunknown: odd.csv")
    assert {raw.names for raw in (*(part.raw for part in suite.get_split("train")), suite.unknown)} == {
        ("size",)
    }


def test_equal_group_ids_from_different_origins_are_independent():
    def make_expert(seed, split):
        return {"x": make_arrays(seed)[0], "group": np.arange(40) // 2, "split": np.repeat(split, 20)}

    suite = load_suite({"a": make_expert(0, ["train", "test"]), "b": make_expert(1, ["test", "train"])})
    assert get_split_sizes(suite) == {"a": (18, 2, 20), "b": (18, 2, 20)}


def test_an_expert_without_a_split_among_experts_with_one():
    named = {"x": make_arrays(0)[0], "split": ["train"] * 30 + ["test"] * 10}
    suite = load_suite({"a": named, "b": make_arrays(1)})
    assert get_split_sizes(suite) == {"a": (27, 3, 10), "b": (20, 10, 10)}
    assert suite.notes[0].endswith(": b.")
    with pytest.raises(InputError, match="Expert 'b' would have no train"):
        load_suite({"a": named, "b": {"x": make_arrays(1)[0], "split": ["test"] * 40}})


class UserDataModule(LightningDataModule):
    def setup(self, stage):
        full = TensorDataset(*map(torch.tensor, make_arrays(0, 50)))
        if stage == "fit":
            self.train, self.val = random_split(torch.utils.data.Subset(full, range(40)), [33, 7])
        self.test = torch.utils.data.Subset(full, range(40, 50))

    def train_dataloader(self):
        return DataLoader(self.train, 8, shuffle=True, drop_last=True)

    def val_dataloader(self):
        return DataLoader(self.val, 8)

    def test_dataloader(self):
        return DataLoader(self.test, 8)


class ValidatesOnTest(UserDataModule):
    val_dataloader = UserDataModule.test_dataloader


def test_a_users_datamodule_keeps_its_splits_whatever_the_global_seed():
    fingerprints = set()
    for seed in (0, 1):
        torch.manual_seed(seed)
        suite = load_suite({"theirs": UserDataModule(), "other": make_arrays(1)})
        fingerprints.add(suite.fingerprint)
    assert len(fingerprints) == 1
    assert get_split_sizes(suite)["theirs"] == (33, 7, 10)
    np.testing.assert_array_equal(suite.experts[0].test.raw.load(), make_arrays(0, 50)[0][40:])
    np.testing.assert_array_equal(suite.experts[0].test.y, make_arrays(0, 50)[1][40:])


class JitteredDataset(torch.utils.data.Dataset):
    """Augmentation libraries draw from any of the three generators."""

    def __len__(self):
        return 40

    def __getitem__(self, row):
        return torch.tensor([row + random.random(), np.random.rand(), torch.rand(()).item()]), row % 2


def collate_with_jitter(items):
    x, y = torch.utils.data.default_collate(items)
    return x + torch.rand_like(x), y


class JitteredDataModule(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(JitteredDataset(), 8, collate_fn=collate_with_jitter)


@pytest.mark.parametrize("data_type", [JitteredDataset, JitteredDataModule])
def test_random_transforms_are_deterministic_and_preserve_random_state(data_type):
    def get_random_state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    fingerprints = set()
    for seed in (1, 2):
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(seed)
        before = get_random_state()
        fingerprints.add(load_suite({"theirs": data_type(), "other": make_arrays(1)}).fingerprint)
        assert get_random_state() == before
    assert len(fingerprints) == 1


def test_a_datamodule_that_validates_on_its_test_data_gets_other_validation_data():
    expert = load_suite({"theirs": ValidatesOnTest(), "other": make_arrays(1)}).experts[0]
    assert (len(expert.train) + len(expert.val), len(expert.test)) == (33, 10)
    assert not get_digests(expert.val) & get_digests(expert.test)


def test_gatelab_datamodules_are_valid_sources():
    data = SuiteDataModule({"digits": DATASETS["digits"](), "noise": make_arrays(0)})
    suite = load_suite(data, name="renamed")
    assert (suite.name, suite.fingerprint) == ("renamed", data.encoded.suite.fingerprint)
    with pytest.raises(InputError, match="already split"):
        load_suite(suite, split_seed=1)


def test_yaml_with_every_key(load_yaml, suite_directory):
    (suite_directory.parent / "odd.csv").write_text("u|v|w\n1|2|3\n4|5|7\n")
    suite = load_yaml(
        """
        name: zoo
        encoder: pixels
        shared_labels: true
        notes: [Synthetic.]
        experts:
          7: {path: pets/cats.npz, merge: {ab: [a, b]}, classes: [ab, c], model: "models.py:cat"}
          dogs: {path: pets/dogs.npz, classes: [c, d], model: "pkg.mod:dog"}
          birds: {path: pets/birds.npz, optional: true}
        unknown: {path: odd.csv, options: {delimiter: "|"}}
        """
    )
    assert (suite.name, suite.encoder, len(suite.unknown)) == ("zoo", "pixels", 2)
    assert get_split_sizes(suite) == {"7": (30, 15, 15), "dogs": (20, 10, 10)}
    assert (get_class_names(suite, 0), get_class_names(suite, 1)) == (["ab", "c"], ["c", "d"])
    assert [expert.model for expert in suite.experts] == [
        f"{suite_directory.parent}/models.py:cat",
        "pkg.mod:dog",
    ]
    assert suite.notes[0] == "Synthetic."
    assert suite.notes[1].startswith("birds is absent")


def test_shares_are_disjoint_and_biased_as_asked(load_yaml):
    suite = load_yaml(
        """
        experts:
          one: {path: pets/cats.npz, share: 0.2, class_shares: {a: 0.8}}
          two: {path: pets/cats.npz, share: 0.8, class_shares: {a: 0.2}}
        """
    )
    one, two = ([expert[split] for split in SPLITS] for expert in suite.experts)
    assert np.bincount(np.concatenate([part.y for part in one])).tolist() == [16, 4, 4, 4]
    assert (len(get_digests(*one)), len(get_digests(*two)), len(get_digests(*one, *two))) == (28, 52, 80)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("expert: {}", "Did you mean 'experts'"),
        ("experts: {a: {pth: x}}", "Did you mean 'experts.a.path'"),
        ("experts: {a: {dataset: mnits}}", "Did you mean 'mnist'"),
        (
            "experts: {a: {dataset: har, options: {by_subjet: true}}}",
            "Did you mean 'experts.a.options.by_subject'",
        ),
        ("experts: {a: {path: pets/cats.npz, classes: [aa]}}", "Did you mean 'a'"),
        ("experts: {a: {path: pets/cats.npz, classes: []}}", "selects no samples"),
        ("experts: {a: {path: pets/cats.npz, classes: a}}", "experts.a.classes"),
        ("experts: {a: {path: pets/cats.npz, share: 2}}", "between 0 and 1"),
        ("experts: {a: {path: pets/cats.npz, share: 0.6}, b: {path: pets/cats.npz, share: 0.6}}", "to 1.2"),
        ("experts: {a: {path: pets/cats.npz, model: cat.py}}", "expected file.py:name"),
        ("experts: {a: {path: pets/cats.npz, dataset: mnist}}", "either"),
        ("experts: {a: pets/birds.npz}", "birds.npz"),
        ("experts: {a: {dataset: nlos}}", "No public copy"),
        ("experts: {a: {dataset: nlos, optional: true}}", "No expert"),
        ("experts: {a: pets/cats.npz, a: pets/dogs.npz}", "duplicate key"),
        ("experts: [pets/cats.npz]", "must map"),
        ("experts: {a: pets/cats.npz}\nsplit: publish", "Did you mean 'publisher'"),
        ("experts: {a: [", "mine.yaml"),
        ("- a", "must be a mapping"),
        ("", "must map"),
    ],
)
def test_invalid_yaml_raises_with_the_key(load_yaml, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_yaml(text)


@pytest.fixture
def override_directory(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    y, is_test = np.arange(200) % 4, np.arange(200) >= 120
    for name in ("mnist", "stl10"):
        np.savez(
            tmp_path / "data" / name, x=rng.integers(0, 255, (200, 8, 8), np.uint8), y=y, is_test=is_test
        )
    subject = np.arange(200) // 10
    np.savez(tmp_path / "data/har", x=subject[:, None] + rng.random((200, 5)), y=y, subject=subject)
    np.savez(tmp_path / "data/reuters", x=rng.random((200, 9)), y=y)
    return tmp_path / "data"


def test_expertmatcher_skips_missing_optional_datasets_with_a_note(override_directory):
    suite = load_suite("expertmatcher")
    assert get_split_sizes(suite) == {"mnist": (40, 20, 20)} | dict.fromkeys(
        ("stl10", "har", "reuters"), (100, 50, 50)
    )
    assert [note.split()[0] for note in suite.notes if "is absent" in note] == ["nlos", "retinopathy"]
    np.savez(
        override_directory / "retinopathy", x=np.random.default_rng(0).random((50, 8, 8)), y=np.arange(50) % 5
    )
    retinas = load_suite("expertmatcher").experts[-1]
    labels = np.concatenate([retinas[split].y for split in SPLITS])
    assert np.unique(labels, return_counts=True)[1].tolist() == [10, 20, 20]


@pytest.mark.parametrize("by_subject", [False, True])
def test_har_can_be_split_by_subject(override_directory, by_subject):
    har = load_suite("expertmatcher", by_subject=by_subject).experts[2]
    subjects = [set(har[split].raw.load()[:, 0].astype(int)) for split in SPLITS]
    assert (sum(map(len, subjects)) == 20) is by_subject


@pytest.mark.parametrize(
    ("name", "files", "total", "test"),
    [
        # Under a quarter, as the many copies of one notMNIST image all train.
        ("glyphs", "mnist.npz usps.npz kmnist.npz notmnist.npz fashion_mnist.npz", 49_298, 12_180),
        ("expertmatcher", "mnist.npz stl10.npz har.npz reuters.npz retinopathy.npz", 46_961, None),
        ("split_mnist", "mnist.npz", 10_000, None),
        ("split_fashion", "fashion_mnist.npz", 10_000, None),
        ("biased_mnist", "mnist.npz", 10_000, None),
        ("cifar100", "cifar100.npz", 59_976, 10_000),
        ("clinc150", "clinc150/data_full.json clinc150/domains.json", 22_437, 4_500),
    ],
)
def test_shipped_suites_on_real_data(real_data_directory, name, files, total, test):
    if not all((real_data_directory / file).exists() for file in files.split()):
        pytest.skip(f"GATELAB_DATA lacks some of {files}")
    suite = load_suite(name, data_dir=real_data_directory)
    sizes = np.sum(list(get_split_sizes(suite).values()), axis=0)
    assert sizes.sum() == total
    assert sizes[2] == (test or pytest.approx(total / 4, abs=20))
    train, val, held_out = (get_digests(*suite.get_split(split)) for split in SPLITS)
    assert not train & val and not (train | val) & held_out


def make_visits(column, people=12):
    rng = np.random.default_rng(0)
    person = np.arange(120) % people
    table = {"expert": np.repeat(["a", "b"], 60), column: [f"p{n}" for n in person]}
    return pd.DataFrame(table | {"marker": np.sin(person), "noise": rng.normal(size=120)})


def count_leaked_groups(suite):
    people = [{p for part in suite.get_split(split) for p in part.raw.columns["marker"]} for split in SPLITS]
    return sum(map(len, people)) - len(set.union(*people))


def test_one_patients_rows_stay_in_one_split():
    suite = load_suite(make_visits("PatientID"))
    assert count_leaked_groups(suite) == 0
    assert any("'PatientID' stay in one split" in note for note in suite.notes)
    assert count_leaked_groups(load_suite(make_visits("patient_id"), options={"ignore": ["patient_id"]})) > 0
    assert count_leaked_groups(load_suite(make_visits("class_id"))) > 0
    assert count_leaked_groups(load_suite(make_visits("user_id", people=2))) > 0


def test_scikit_learns_target_is_a_label_and_no_feature():
    from sklearn.datasets import load_iris, load_wine

    for wine in (load_wine(as_frame=True).frame, load_wine()):
        suite = load_suite({"wine": wine, "iris": load_iris(return_X_y=True)})
        assert suite.class_names[:3] == ("wine/0", "wine/1", "wine/2")
        assert suite.experts[0].train.raw.load().shape[1] == 13


def test_nearly_unique_integer_labels_are_rejected():
    prices = {"cheap": make_arrays(0, 90, range(100, 160)), "dear": make_arrays(1, 90)}
    with pytest.raises(InputError, match="'cheap' has 60 different labels in 90 samples"):
        load_suite(prices)


def test_misspelled_directory_or_dataset_name_gets_a_suggestion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pics").mkdir()
    for source, message in [("pic", "Did you mean 'pics'"), ("mnist", "a dataset, not a suite")]:
        with pytest.raises(InputError, match=message):
            load_suite(source)
    with pytest.raises(InputError, match="demo has none"):
        load_suite("demo", options={"label": "kind"})


@pytest.mark.parametrize("shared", [False, True])
def test_classes_are_in_the_order_that_scikit_learn_scores_them(shared):
    words = ["bad", "Good", "_odd"]
    suite = load_suite(
        {"a": make_arrays(0, 40, words), "b": make_arrays(1, 40, ["Good", "Zero"])}, shared_labels=shared
    )
    expected = np.unique([*words, "Zero"]) if shared else np.char.add("a/", np.unique(words))
    assert list(suite.class_names[: len(expected)]) == expected.tolist()

import os
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from gatelab.datamodules import encode_suite, encoding, load_suite
from gatelab.encoders import Encoder
from gatelab.samples import SPLITS
from gatelab.utils.errors import InputError


def make_images(seed, count=24):
    return np.random.default_rng(seed).integers(0, 256, (count, 28, 28), np.uint8), np.arange(count) % 2


def make_suite(seed=0, **settings):
    return load_suite(
        {"a": make_images(seed), "b": make_images(1, 40)}, unknown=make_images(2, 5)[0], **settings
    )


@pytest.fixture
def encoded_counts(monkeypatch):
    """The size of each batch that any encoder is given."""
    sizes, call = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda self, raw: sizes.append(len(raw)) or call(self, raw))
    return sizes


@pytest.fixture
def list_entries(tmp_path, monkeypatch):
    """Cache suites of any size in batches of five, and return a function that lists the entries."""
    monkeypatch.setattr(encoding, "MAX_UNCACHED_BYTES", 0)
    monkeypatch.setattr(encoding, "BATCH_BYTES", 4 * 4 * 784)
    return lambda: sorted((tmp_path / "cache/encoded").iterdir())


def assert_features_equal_pixels(encoded):
    for split in SPLITS:
        parts, samples = encoded.suite.get_split(split), getattr(encoded, split)
        pixels = np.concatenate([part.raw.load() for part in parts]).reshape(-1, 784)
        np.testing.assert_allclose(samples.x, pixels / 255, atol=1e-6)
        assert samples.expert.tolist() == [e for e, part in enumerate(parts) for _ in range(len(part))]
        assert samples.y.tolist() == [label for part in parts for label in part.y]
    np.testing.assert_allclose(encoded.unknown, make_images(2, 5)[0].reshape(5, 784) / 255, atol=1e-6)


def test_a_small_suite_is_encoded_in_expert_order_and_leaves_no_files(tmp_path):
    encoded = encode_suite(make_suite(), "pixels")
    assert_features_equal_pixels(encoded)
    assert (encoded.shape.names, encoded.shape.classes) == (("a", "b"), ((0, 1), (2, 3)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["vector", "table", "text", "16-bit image"])
def test_held_out_data_does_not_affect_the_training_features(kind):
    split = np.repeat(SPLITS, 20)

    def make_expert(seed, scale):
        x = (
            np.random.default_rng(seed).integers(1, 1000, (60, 64))
            * np.where(split == "train", 1, scale)[:, None]
        )
        words = (x % (7 * np.where(split == "train", 1, scale))[:, None]).astype(str)
        return {
            "vector": {"x": x / 7, "split": split},
            "table": pd.DataFrame({"u": x[:, 0] / 7, "word": np.char.add("w", words[:, 1]), "split": split}),
            "text": pd.DataFrame({"text": [" w".join(row[:9]) for row in words], "split": split}),
            "16-bit image": {"x": x.reshape(60, 8, 8).astype(np.uint16), "split": split},
        }[kind]

    first, second = (
        encode_suite(load_suite({"a": make_expert(0, s), "b": make_expert(1, s)})) for s in (1, 50)
    )
    assert torch.equal(first.train.x, second.train.x)
    assert not torch.equal(first.test.x, second.test.x)


def test_a_second_run_encodes_nothing_and_the_result_pickles(list_entries, encoded_counts):
    first = encode_suite(make_suite(), "pixels")
    assert (sum(encoded_counts), max(encoded_counts)) == (69, 5)
    first.train.x.zero_()
    second = encode_suite(make_suite(), "pixels")
    assert sum(encoded_counts) == 69
    assert_features_equal_pixels(pickle.loads(pickle.dumps(second)))


def test_changed_data_split_encoder_settings_or_code_is_never_reused(list_entries, monkeypatch):
    encode_suite(make_suite(), "pixels")
    encode_suite(make_suite(seed=5), "pixels")
    encode_suite(make_suite(split_seed=1), "pixels")
    encode_suite(make_suite(), "random_conv")
    encode_suite(make_suite(), "random_conv", {"seed": 1})
    monkeypatch.setattr(Encoder, "compute_cache_key", lambda self: "edited")
    encode_suite(make_suite(), "pixels")
    assert len(list_entries()) == 6


@pytest.mark.parametrize("corrupt", [os.unlink, lambda file: os.truncate(file, 100)])
def test_corrupt_entry_is_encoded_again(list_entries, corrupt):
    encode_suite(make_suite(), "pixels")
    corrupt(list_entries()[0] / "val.f32")
    assert_features_equal_pixels(encode_suite(make_suite(), "pixels"))


def test_an_interrupted_run_leaves_no_entry(list_entries, monkeypatch):
    def raise_interrupt(self, raw):
        raise KeyboardInterrupt

    monkeypatch.setattr(Encoder, "__call__", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        encode_suite(make_suite(), "pixels")
    assert list_entries() == []


def test_least_recently_used_entries_and_stale_temporary_directories_are_evicted(list_entries, monkeypatch):
    monkeypatch.setenv("GATELAB_CACHE_GB", str(2 * 69 * 784 * 4 / 2**30))
    used, _ = (encode_suite(make_suite(seed), "pixels").fingerprint for seed in (3, 4))
    for name in (".draft-old", ".draft-live"):
        (list_entries()[0].parent / name).mkdir()
        (list_entries()[0].parent / name / "train.f32").touch()
    for path in [*list_entries(), list_entries()[0].parent / ".draft-old/train.f32"]:
        os.utime(path, (0, 0))
    encode_suite(make_suite(3), "pixels")
    newest = encode_suite(make_suite(5), "pixels").fingerprint
    assert {entry.name for entry in list_entries()} == {used, newest, ".draft-live"}


def test_unwritable_cache_error_names_the_environment_variable(list_entries, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(InputError, match="GATELAB_CACHE"):
        encode_suite(make_suite(), "pixels")


def test_image_files_are_decoded_once_and_again_when_one_changes(tmp_path, encoded_counts):
    for seed, name in enumerate("ab"):
        (tmp_path / "set" / name).mkdir(parents=True)
        for row, image in enumerate(make_images(seed, 6)[0]):
            Image.fromarray(image).save(tmp_path / "set" / name / f"{row}.png")
    for expected in (12, 12, 24):
        if expected == 24:
            Image.new("L", (28, 28)).save(tmp_path / "set/a/0.png")
        encode_suite(load_suite(tmp_path / "set"), "pixels")
        assert sum(encoded_counts) == expected


def test_pretrained_model_encodes_each_sample_once_across_splits(monkeypatch, encoded_counts, tmp_path):
    monkeypatch.setattr(encoding, "Pretrained", Encoder)
    encode_suite(make_suite(train_samples=4), "pixels")
    assert sum(encoded_counts) == 45
    for settings in ({}, {"split_seed": 1}, {"labels": False}):
        assert_features_equal_pixels(encode_suite(make_suite(**settings), "pixels"))
        assert sum(encoded_counts) == 69
    monkeypatch.setattr(Encoder, "compute_cache_key", lambda self: "other weights")
    encode_suite(make_suite(), "pixels")
    assert sum(encoded_counts) == 2 * 69
    for store in (tmp_path / "cache/features").iterdir():
        store.write_bytes(b"damaged" * 999)
    with pytest.raises(InputError, match="remove it"):
        encode_suite(make_suite(), "pixels")


def test_feature_stores_share_the_cache_limit(monkeypatch, encoded_counts, tmp_path):
    monkeypatch.setattr(encoding, "Pretrained", Encoder)
    dataset_path = tmp_path / "cache/data/mnist.npz"
    dataset_path.parent.mkdir(parents=True)
    dataset_path.write_bytes(bytes(10**6))
    for limit in (500_000, 150_000):
        monkeypatch.setenv("GATELAB_CACHE_GB", str(limit / 2**30))
        encoded_counts.clear()
        for model in ("first", "second", "third"):
            monkeypatch.setattr(Encoder, "compute_cache_key", lambda self, key=(model, limit): key)
            assert_features_equal_pixels(encode_suite(make_suite(), "pixels"))
            assert 0 < sum(path.stat().st_size for path in tmp_path.glob("cache/features/*")) <= limit
        encoded_counts.clear()
        encode_suite(make_suite(), "pixels")
        assert (sum(encoded_counts) == 0) == (limit > 69 * 784 * 4)
    assert dataset_path.exists()


@pytest.mark.parametrize("value", ["lots", "-1", "nan", "inf"])
def test_invalid_cache_limit_is_rejected(list_entries, monkeypatch, value):
    monkeypatch.setenv("GATELAB_CACHE_GB", value)
    with pytest.raises(InputError, match="GATELAB_CACHE_GB"):
        encode_suite(make_suite(), "pixels")

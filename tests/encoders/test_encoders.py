import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import correlate2d
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from gatelab.encoders import default_encoder, list_encoders, load_encoder, make_encoder, save_encoder
from gatelab.samples import ImageList, Images, Table, Texts, Vectors
from gatelab.utils.errors import InputError

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (30, 28, 28), dtype=np.uint8)
COLOUR = RNG.integers(0, [256, 100, 30], (30, 32, 32, 3), dtype=np.uint8)
NUMBERS = RNG.normal(size=(30, 6))
FRAME = pd.DataFrame(NUMBERS[:, :3], columns=["a", "b", "c"]).assign(kind=["p", "q", None] * 10)
FRAME.loc[::4, "b"] = np.nan
TOPICS = ["bank money account loan transfer", "pasta recipe oven boil tomato"]
TEXTS = Texts(" ".join(RNG.choice(TOPICS[row % 2].split(), 3)) for row in range(30))
EXAMPLES = {
    "patches": [Images(COLOUR), Images(GREY)],
    "pixels": [Images(COLOUR), Vectors(NUMBERS)],
    "random_conv": [Images(GREY), Vectors(NUMBERS)],
    "image": [Images(COLOUR), Images(GREY)],
    "vector": [Vectors(NUMBERS), Vectors(NUMBERS + 1)],
    "table": [Table(FRAME), Table(FRAME[["a", "kind"]])],
    "ngrams": [TEXTS, Texts(["", "税金を払う", "oven loan"])],
}


def fit_encoder(name, *raws, **settings):
    encoder = make_encoder(name, settings)
    encoder.fit(raws or EXAMPLES[name])
    return encoder


@pytest.mark.parametrize("name", [name for name in list_encoders() if ":" not in name])
def test_output_is_independent_of_batching_part_order_and_serialization(name, tmp_path):
    state = torch.get_rng_state()
    encoder = fit_encoder(name)
    save_encoder(encoder, tmp_path)
    copies = [fit_encoder(name), load_encoder(tmp_path), pickle.loads(pickle.dumps(encoder))]
    for raw in EXAMPLES[name]:
        x = encoder(raw)
        assert (x.dtype, x.shape) == (torch.float32, (len(raw), np.prod(encoder.sample)))
        assert all(torch.equal(copy(raw), x) and copy.form == encoder.form for copy in copies)
        assert len(encoder(raw.take(np.arange(0)))) == 0
        for size in (1, 7):
            assert torch.equal(torch.cat([encoder(batch) for batch in raw.iter_batches(size)]), x)
        torch.testing.assert_close(fit_encoder(name, *EXAMPLES[name][::-1])(raw), x)
    assert torch.equal(torch.get_rng_state(), state)


def test_pixels_match_the_expertmatcher_preprocessing():
    wide = RNG.normal(size=(3, 2 * 784))
    encoder = fit_encoder("pixels", Images(GREY), Vectors(wide))
    np.testing.assert_allclose(encoder(Images(GREY)), GREY.reshape(30, -1) / 255, atol=1e-7)
    np.testing.assert_allclose(encoder(Vectors(wide)), wide.reshape(3, 784, 2).mean(2), atol=1e-6)


def test_random_conv_equals_scipy():
    encoder = fit_encoder("random_conv", filters=3, kernel=5, padding=2, pool=7, stride=7)
    filters = encoder.tensors["filters"][:, 0].numpy() / 64
    responses = np.stack([correlate2d(GREY[0] / 255, kernel, mode="same").clip(0) for kernel in filters])
    expected = np.sqrt(responses.reshape(3, 4, 7, 4, 7).mean((2, 4)))
    np.testing.assert_allclose(encoder(Images(GREY))[0], expected.ravel(), atol=1e-6)
    assert not filters.sum((1, 2)).any()


def test_patches_equal_a_direct_computation():
    encoder = fit_encoder("patches", Images(COLOUR), filters=3, kernel=5, grid=2)
    patches = sliding_window_view(COLOUR[0].astype(float), (5, 5, 3)).reshape(28, 28, 75)
    patches = (patches - patches.mean(2, keepdims=True)) / np.sqrt(patches.var(2, keepdims=True) + 10)
    responses = patches @ encoder.tensors["filters"].numpy() / 128
    rectified = (np.concatenate([responses, -responses], 2) - 0.5).clip(0)
    pooled = sliding_window_view(rectified, (19, 19), (0, 1))[::9, ::9].mean((3, 4))
    expected = np.sqrt(pooled).transpose(2, 0, 1).ravel()
    np.testing.assert_allclose(encoder(Images(COLOUR))[0, :24], expected, atol=0.01)


@pytest.mark.parametrize("shift", [(150, 150, 150), (60, 0, 0)], ids=["brightness", "hue"])
def test_patches_separate_images_that_differ_only_in_mean_colour(shift):
    images = RNG.integers(0, 100, (20, 8, 8, 3), dtype=np.uint8)
    images[10:] += np.uint8(shift)
    x = fit_encoder("patches", Images(images))(Images(images))
    nearest = torch.cdist(x, x).fill_diagonal_(torch.inf).argmin(1)
    assert (nearest >= 10).tolist() == [False] * 10 + [True] * 10


def test_patches_of_many_images_are_half_whitened_principal_components(tmp_path):
    images = Images(RNG.integers(0, 256, (1000, 8, 8), dtype=np.uint8))
    full = fit_encoder("patches", images, filters=2, grid=2, components=0)(images)[:, :16]
    encoder = fit_encoder("patches", images, filters=2, grid=2)
    x, deviations = encoder(images), np.sqrt(PCA().fit(full.double()).explained_variance_)
    np.testing.assert_allclose(x[:, :8].var(0), deviations[:8] * deviations.mean(), rtol=0.05)
    save_encoder(encoder, tmp_path)
    assert torch.equal(load_encoder(tmp_path)(images.subsample(1)), x[:1])


def test_patches_store_the_same_few_values_for_any_number_of_images():
    for count in (1, 30):
        encoder = fit_encoder("patches", Images(COLOUR[:count]))
        assert {name: t.shape for name, t in encoder.tensors.items()} == {
            "filters": (108, 96),
            "colour_weight": (),
        }


def test_image_standardises_channels_over_all_experts():
    encoder = fit_encoder("image", Images(COLOUR[:5]), Images(COLOUR[5:]))
    expected = (COLOUR - COLOUR.mean((0, 1, 2))) / COLOUR.std((0, 1, 2))
    assert encoder.sample == (3, 32, 32)
    np.testing.assert_allclose(
        encoder(Images(COLOUR)), expected.transpose(0, 3, 1, 2).reshape(30, -1), atol=1e-5
    )


@pytest.mark.parametrize(("name", "kind"), [("vector", Vectors), ("table", lambda x: Table(pd.DataFrame(x)))])
def test_scaling_is_pooled_and_independent_of_units(name, kind):
    numbers = NUMBERS + (np.arange(30) < 10)[:, None] * 5
    other_units = np.c_[numbers * [1000, 1e-9, 1, 1, 1, 1] + [0, 0, 1e9, 0, 0, 0], np.full(30, 0.1)]
    for x in (numbers, other_units):
        encoded = fit_encoder(name, kind(x[:10]), kind(x[10:]))(kind(x))
        np.testing.assert_allclose(encoded[:, :6], StandardScaler().fit_transform(numbers), atol=1e-5)
        assert not encoded[:, 6:].any()


@pytest.mark.parametrize("unit", [1, 1 / 255, 1000])
def test_flattened_images_keep_one_scale(unit):
    pixels = (GREY * (GREY > 128)).reshape(30, -1)
    raw = Vectors(pixels * float(unit) + 3)
    np.testing.assert_allclose(fit_encoder("vector", raw)(raw), pixels / 255, atol=1e-6)


def test_tables_align_by_name():
    encoder = fit_encoder("table", Table(FRAME))
    other = FRAME.assign(kind=FRAME.kind.str.upper()).rename(columns=str.upper).iloc[:, ::-1]
    assert torch.equal(encoder(Table(other)), encoder(Table(FRAME)))


@pytest.mark.parametrize(
    ("name", "training", "given", "message"),
    [
        ("pixels", Images(GREY), Vectors(GREY), "holds vectors of 784, but .* images of 28x28"),
        ("pixels", Images(GREY), Images(COLOUR), "holds images 32x32"),
        ("pixels", Images(GREY), ImageList([GREY[0], COLOUR[0]]), "holds images 32x32"),
        ("pixels", Vectors(NUMBERS), Vectors(NUMBERS[:, :5]), "vectors of 5, but .* vectors of 6"),
        ("vector", Vectors(NUMBERS), Vectors(NUMBERS * np.nan), "missing, infinite"),
        ("table", Table(FRAME), Table(FRAME.rename(columns={"a": "z"})), "lacks a and adds z"),
        ("table", Table(FRAME), Table(FRAME.assign(a="x")), "'a' was numeric"),
        ("ngrams", TEXTS, Images(GREY), "fitted on texts"),
    ],
)
def test_other_forms_are_rejected(name, training, given, message):
    with pytest.raises(InputError, match=message):
        fit_encoder(name, training)(given)


def test_files_of_any_size_pass_where_training_images_were_resized():
    assert fit_encoder("pixels", Images(COLOUR))(ImageList([GREY[0, :9]])).shape == (1, 784)


def test_extending_the_form_by_a_width_changes_no_other_output():
    encoder, new = fit_encoder("pixels"), Vectors(NUMBERS[:, :2])
    before = encoder(Vectors(NUMBERS))
    encoder.extend_form(new)
    assert len(encoder(new)) == 30 and torch.equal(encoder(Vectors(NUMBERS)), before)
    with pytest.raises(InputError, match="vectors of 2"):
        fit_encoder("vector").extend_form(new)


def test_the_default_encoder_depends_on_the_sample_kinds():
    for name in ("patches", "pixels", "vector", "table", "ngrams"):
        assert default_encoder(EXAMPLES[name]) == name
    assert default_encoder([Vectors(NUMBERS), Vectors(NUMBERS[:, :2])]) == "pixels"
    assert default_encoder([Vectors(NUMBERS), Table(pd.DataFrame(NUMBERS))]) == "vector"
    with pytest.raises(InputError, match="no encoder takes both"):
        default_encoder([TEXTS, Images(GREY)])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("pixles", {}, "Did you mean 'pixels'"),
        ("timm", {}, "Did you mean 'timm:NAME'"),
        ("random_conv", {"filter": 3}, "Did you mean 'encoder.filters'"),
        ("random_conv", {"pool": 29}, "pool=29"),
        ("ngrams", {}, "takes texts or tables, not images"),
    ],
)
def test_errors_name_the_fix(name, settings, message):
    with pytest.raises(InputError, match=message):
        fit_encoder(name, Images(GREY), **settings)


def test_settings_change_the_cache_key():
    keys = [make_encoder("random_conv", {"seed": seed}).compute_cache_key() for seed in (0, 0, 1)]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("file", ["encoder.json", "encoder.safetensors"])
def test_a_truncated_encoder_is_rejected(tmp_path, file):
    save_encoder(fit_encoder("vector"), tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-5])
    with pytest.raises(InputError, match="damaged"):
        load_encoder(tmp_path)

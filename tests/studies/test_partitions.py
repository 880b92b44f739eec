import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer

import gatelab
from gatelab.datamodules import encode_suite, load_suite
from gatelab.studies.config import DataConfig
from gatelab.studies.partitions import apply_partition
from gatelab.utils.errors import InputError
from tests.helpers import make_blob_suite


def compute_partition(data, name, settings, directory):
    config = DataConfig(data.suite, {}, None, {}, name, settings)
    return apply_partition(data, config, directory, on_epoch=lambda *_: None)


@pytest.fixture(scope="module")
def family_data():
    """Twelve classes in three families, which cut across the suite's two experts."""
    rng = np.random.default_rng(0)
    family, y = 4 * rng.normal(size=(3, 8)), np.arange(1200) % 6
    suite = {name: ((family[y % 3] + rng.normal(size=(1200, 8))).astype("float32"), y) for name in "ab"}
    return encode_suite(load_suite(suite))


@pytest.mark.parametrize(
    ("name", "settings"), [("learned", {}), ("learned", {"rule": "elasso"}), ("spectral", {})]
)
def test_class_families_are_recovered_and_the_partition_is_cached(
    family_data, tmp_path, monkeypatch, name, settings
):
    partitioned = compute_partition(family_data, name, {"experts": 3, **settings}, tmp_path)
    assert set(partitioned.shape.classes) == {tuple(range(first, 12, 3)) for first in range(3)}
    monkeypatch.delattr(Trainer, "fit")
    assert (
        compute_partition(family_data, name, {"experts": 3, **settings}, tmp_path).fingerprint
        == partitioned.fingerprint
    )


def test_a_partition_relabels_owners_and_keeps_the_rows(family_data, tmp_path):
    partitioned, same, other = (
        compute_partition(family_data, "random", {"experts": 5, "seed": s}, tmp_path) for s in (0, 0, 1)
    )
    assert sorted(map(len, partitioned.shape.classes)) == [2, 2, 2, 3, 3]
    for split in ("train", "val", "test"):
        samples = getattr(partitioned, split)
        assert torch.equal(samples.x, getattr(family_data, split).x)
        assert all(
            y in partitioned.shape.classes[e] for y, e in zip(samples.y.tolist(), samples.expert, strict=True)
        )
    assert partitioned.fingerprint == same.fingerprint
    assert len({partitioned.fingerprint, other.fingerprint, family_data.fingerprint}) == 3


@pytest.mark.parametrize("name", ["learned", "random", "spectral"])
@pytest.mark.parametrize(("experts", "message"), [(1, "at least 2"), (13, "12 classes cannot fill 13")])
def test_an_impossible_number_of_experts_is_refused(family_data, tmp_path, name, experts, message):
    with pytest.raises(InputError, match=message):
        compute_partition(family_data, name, {"experts": experts}, tmp_path)


def test_gates_are_scored_against_computed_partitions(tmp_path, capsys):
    words = ("gate=centroid", "partition=learned,random", "partition.experts=2", "seed=0", "jobs=1")
    results = gatelab.compare(*words, suite=make_blob_suite(), out=tmp_path, end_to_end=False)
    assert list(zip(results.table.partition, results.table.status, strict=True)) == [
        ("learned", "ok"),
        ("random", "ok"),
    ]
    printed = capsys.readouterr()
    assert "specialty_1: expert_" in printed.out and "generalist 4/4" in printed.err

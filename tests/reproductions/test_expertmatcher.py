import re

import numpy as np
import pytest

import gatelab
from gatelab import InputError
from gatelab.datamodules.downloads import Download


@pytest.fixture
def overrides(tmp_path, monkeypatch):
    """Noise replaces the datasets, so that many samples are misrouted."""
    monkeypatch.setattr(Download, "_download_file", None)
    rng, y = np.random.default_rng(0), np.arange(120) % 4
    for name in ("mnist", "stl10"):
        x = rng.integers(0, 255, (120, 8, 8), np.uint8)
        np.savez(tmp_path / name, x=x, y=y, is_test=np.arange(120) >= 40)
    for name in ("har", "reuters"):
        np.savez(tmp_path / name, x=rng.random((120, 9)), y=y)
    return [f"data_dir={tmp_path}", f"out={tmp_path / 'out'}", "train.epochs=1", "jobs=1", "quiet=true"]


def test_client_a_is_validation_client_b_is_test_and_missing_datasets_are_marked(overrides):
    results = gatelab.reproduce("expertmatcher", *overrides, "seed=0,1", "gates.autoencoder.hidden=4")
    text = (results.study.directory / "expertmatcher.md").read_text(encoding="utf-8")

    def get_row(table, name):
        return re.search(rf"### {table}.*?\n\| {name} \| (.*?) \|\n", text, re.S)[1].split(" | ")

    means = results.table.groupby(["suite", "gate"])[["val_balanced_accuracy", "balanced_accuracy"]].mean()
    for cells, trials in (
        (get_row("Table 3", "average"), ("expertmatcher", "autoencoder")),
        (get_row("Table 2", "mlp"), ("expertmatcher_table_2", "mlp")),
    ):
        assert [float(cells[0]), float(cells[3])] == pytest.approx(100 * means.loc[trials].values, abs=0.006)
    assert (means.val_balanced_accuracy != means.balanced_accuracy).any()
    assert get_row("Table 3", "nlos")[::3] == ["absent", "absent"]
    assert not any(record.decision["balanced"] for record in results.study.load_records())


@pytest.mark.parametrize(
    ("word", "cure"), [("gate=knn", "Use gatelab compare"), ("train.lr=1,2", "one setting")]
)
def test_keys_that_change_the_papers_experiment_are_rejected(overrides, word, cure):
    with pytest.raises(InputError, match=cure):
        gatelab.reproduce("expertmatcher", *overrides, word)

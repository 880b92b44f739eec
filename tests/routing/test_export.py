import shutil

import numpy as np
import pytest
import torch

import gatelab
from gatelab import InputError, Router
from gatelab.gates import BUILT_IN_GATES
from tests.helpers import run_cli, write_blob_suite
from tests.routing.helpers import SUITE, compare, load_split, read_files


@pytest.mark.parametrize("gate", BUILT_IN_GATES)
def test_routes_equal_the_evaluated_ones(study, suite, tmp_path, gate):
    router = Router.load(gatelab.export(study, tmp_path / "router", gate=gate))
    record = next(record for record in study.load_records() if record.gate == gate)
    predictions, names = study.load_predictions(record.key), np.array(router.manifest.class_names)
    result = router.predict(load_split(suite, "test"))

    assert np.array_equal(result.index[:, 0], predictions["test_expert"])
    assert np.array_equal(result.score[:, 0], predictions["test_level"])
    assert np.array_equal(result.confidence[:, 0], predictions["test_confidence"])
    assert result.rejected.double().mean() == record.metrics["false_rejection_rate"]
    assert result.answer == names[predictions["test_answer"]].tolist()
    assert result.fine_class == (
        names[predictions["test_fine"]].tolist() if "test_fine" in predictions else None
    )
    alone = [router.route(row[None]).expert[0] for row in load_split(suite, "test")[::7]]
    assert alone == result.expert[::7]


def test_offsets_are_exported(suite, tmp_path):
    study = compare(tmp_path / "study", balance=True)
    router = Router.load(gatelab.export(study, tmp_path / "router"))
    level = study.load_predictions(study.list_planned_keys()[0])["test_level"]
    assert any(router.decision.offsets)
    assert np.array_equal(router.scores(load_split(suite, "test")).amax(1), level)
    assert np.array_equal(router.route(load_split(suite, "test")).score[:, 0], level)


def test_first_seed_of_the_validation_winner_is_exported(study, tmp_path):
    records = [record for record in study.load_records() if not record.uses["stored_samples"]]
    best = max(records, key=lambda record: round(record.metrics["val_balanced_accuracy"], 9))
    assert run_cli("export", study.directory, tmp_path / "a") == 0
    assert Router.load(tmp_path / "a").manifest.trial == best.key

    seeds = compare(tmp_path / "seeds", seed=[5, 3, 4])
    assert Router.load(gatelab.export(seeds, tmp_path / "b")).manifest.seed == 3
    key = next(record.key for record in seeds.load_records() if record.seed == 5)
    assert Router.load(gatelab.export(seeds, tmp_path / "c", trial=key)).manifest.seed == 5
    with pytest.raises(InputError, match="Did you mean 'centroid'"):
        gatelab.export(seeds, tmp_path / "d", gate="knn")


def test_best_encoder_is_exported_unless_one_is_named(tmp_path):
    study = compare(tmp_path / "study", encoder="vector,pixels")
    scores = {
        study.load_data(record.data).encoder: record.metrics["val_balanced_accuracy"]
        for record in study.load_records()
    }
    worst, best = sorted(scores, key=scores.get)
    assert scores[best] > scores[worst]
    assert Router.load(gatelab.export(study, tmp_path / "best")).encoder.name == best
    assert run_cli("export", study.directory, tmp_path / "named", "--encoder", worst) == 0
    assert Router.load(tmp_path / "named").encoder.name == worst


def test_several_suites_require_the_suite_option(tmp_path, capsys):
    suites = [str(write_blob_suite(tmp_path / name)) for name in ("first", "my data")]
    study = compare(tmp_path / "study", suite=suites)
    assert run_cli("export", study.directory, tmp_path / "router") == 2
    assert "--suite 'my data'" in capsys.readouterr().err
    assert not (tmp_path / "router").exists()
    assert run_cli("export", study.directory, tmp_path / "router", "--suite", "my data") == 0


def test_cross_validated_study_exports_its_first_fold_which_calibrate_can_repeat(tmp_path, capsys):
    directory = gatelab.export(compare(tmp_path / "study", folds=3, seed=[1, 0]), tmp_path / "router")
    manifest, before = Router.load(directory).manifest, read_files(directory)
    assert (manifest.fold, manifest.seed) == (0, 0) and "the fit of fold 0" in capsys.readouterr().err
    gatelab.calibrate(directory, SUITE)
    assert read_files(directory) == before


def test_only_a_router_is_replaced_and_only_with_replace(study, router_directory, tmp_path):
    (tmp_path / "thesis").mkdir()
    for file in (
        tmp_path / "thesis" / "draft.tex",
        tmp_path / "file",
        router_directory / "parts" / "notes.txt",
    ):
        file.write_text("mine")
    before = read_files(tmp_path)
    for path in (tmp_path / "thesis", tmp_path / "file", study.directory):
        with pytest.raises(InputError, match="is not a router"):
            gatelab.export(study, path, replace=True)
    with pytest.raises(InputError, match="--replace"):
        gatelab.export(study, router_directory)
    assert read_files(tmp_path) == before

    gatelab.export(study, router_directory, gate="mlp", replace=True)
    fresh = read_files(gatelab.export(study, tmp_path / "fresh", gate="mlp"))
    assert read_files(router_directory) == fresh | {"parts/notes.txt": b"mine"}


def test_a_killed_export_can_be_run_again(study, router_directory, shared_router):
    (router_directory / "router.json").rename(router_directory / ".draft-1.json")
    assert read_files(gatelab.export(study, router_directory, gate="density")) == read_files(shared_router)


def test_a_router_holds_no_sample_and_no_path(study, shared_router, suite):
    saved = b"".join(read_files(shared_router).values())
    raw = np.concatenate([x for x, _ in SUITE.values()])
    for row in (*raw, *Router.load(shared_router).encode(raw).numpy()):
        assert row[:2].tobytes() not in saved
    assert str(study.directory.parent).encode() not in saved


def test_export_reports_stored_samples(study, tmp_path, capsys):
    gatelab.export(study, tmp_path / "router", gate="knn")
    assert "stores encoded training samples" in capsys.readouterr().err


def test_default_export_skips_a_winner_that_stores_samples_and_reports_the_difference(tmp_path, capsys):
    rng = np.random.default_rng(0)
    suite = {  # Each expert has two opposite clusters, so both centroids are near the origin.
        name: rng.choice([-1, 1], (120, 1)) * 8 * np.eye(4)[axis] + rng.normal(size=(120, 4))
        for axis, name in enumerate("ab")
    }
    study = compare(tmp_path / "study", suite=suite, gate="knn,centroid")
    knn, centroid = (record.metrics["val_balanced_accuracy"] for record in study.load_records())
    assert Router.load(gatelab.export(study, tmp_path / "default")).manifest.gate == "centroid"
    message = capsys.readouterr().err
    assert knn > centroid and f"{knn:.4g} against {centroid:.4g} on validation" in message
    assert "--gate knn" in message

    only_knn = compare(tmp_path / "only_knn", suite=suite, gate="knn")
    assert Router.load(gatelab.export(only_knn, tmp_path / "knn")).manifest.gate == "knn"


def test_no_command_writes_a_router_inside_the_data(tmp_path, shared_router):
    data = write_blob_suite(tmp_path / "data")
    study = compare(tmp_path / "study", suite=str(data))
    with pytest.raises(InputError, match="the study's data"):
        gatelab.export(study, data / "router")
    assert not (data / "router").exists()
    assert gatelab.export(study, study.directory / "router").exists()

    router = shutil.copytree(shared_router, data / "router")
    before = read_files(data)
    with pytest.raises(InputError, match="modify the data"):
        gatelab.add(router, "new", data)
    with pytest.raises(InputError, match="modify the data"):
        gatelab.calibrate(router, data, held_out=True)
    assert read_files(data) == before


def test_a_damaged_study_is_refused(study, tmp_path):
    copy = shutil.copytree(study.directory, tmp_path / "study")
    for file in copy.glob("trials/*/gate.safetensors"):
        file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        gatelab.export(copy, tmp_path / "router")


def test_loading_preserves_the_random_state(shared_router):
    before = torch.get_rng_state()
    Router.load(shared_router)
    assert torch.equal(before, torch.get_rng_state())

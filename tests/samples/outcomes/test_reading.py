import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gatelab import InputError
from gatelab.samples.outcomes.reading import has_outcomes, read_outcomes

QUALITY = np.array([[1, 0], [0, 1], [1, np.nan], [0.5, 1]] * 5)
COST = np.array([[1, 30], [2, 20], [1, np.nan], [3, 10]] * 5)
PROMPTS = [f"what is the answer to question number {index}?" for index in range(20)]
WIDE = pd.DataFrame(
    {"prompt": PROMPTS, "a/small-1.5": QUALITY[:, 0], "large": QUALITY[:, 1]}
    | {"cost_large": COST[:, 1], "cost_a/small-1.5": COST[:, 0]}
)
LONG = pd.DataFrame(
    [
        {"question": prompt, "model": name, "score": QUALITY[row, column], "usd": COST[row, column]}
        for row, prompt in enumerate(PROMPTS)
        for column, name in enumerate(["a/small-1.5", "large"])
        if not np.isnan(QUALITY[row, column])
    ]
)
WIDE_OPTIONS = {"quality": ["a/small-1.5", "large"], "cost": "cost_*"}
LONG_OPTIONS = {"id": "question", "expert": "model", "quality": "score", "cost": "usd"}


def save_table(table, path):
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("file_name", [None, "evals.csv", "evals.csv.gz", "evals.parquet"])
@pytest.mark.parametrize(
    ("table", "options"), [(WIDE, WIDE_OPTIONS), (LONG, LONG_OPTIONS)], ids=["wide", "long"]
)
def test_every_layout_gives_the_same_outcomes_and_only_the_prompt_as_sample(
    table, options, file_name, tmp_path
):
    data = read_outcomes(save_table(table, tmp_path / file_name) if file_name else table, options)
    assert data.expert_names == ("a/small-1.5", "large")
    np.testing.assert_array_equal(data.dataset.quality, QUALITY)
    np.testing.assert_array_equal(data.dataset.cost, COST)
    assert list(data.dataset.raw.load()) == PROMPTS


def test_arrays_need_no_option(tmp_path):
    arrays = {
        "x": np.eye(20),
        "quality": QUALITY,
        "cost": np.array([1, 30]),
        "expert_names": np.array(["a", "b"]),
    }
    np.savez(path := tmp_path / "evals.npz", **arrays)
    for source in (arrays, path):
        data = read_outcomes(source, {})
        assert has_outcomes(source, {}) and data.expert_names == ("a", "b")
        np.testing.assert_array_equal(data.dataset.quality, QUALITY)
        assert data.dataset.cost.tolist() == [[1, 30]] * 20
    assert not has_outcomes({"quality": np.eye(3), "speed": np.eye(3)}, {})


@pytest.mark.parametrize("cost", [["{large: 3e1, a/small-1.5: 0.6}"], {"large": 30, "a/small-1.5": 0.6}])
def test_a_cost_per_expert(cost):
    data = read_outcomes(WIDE, WIDE_OPTIONS | {"cost": cost})
    assert data.dataset.cost.tolist() == [[0.6, 30]] * 20
    assert data.dataset.raw.kind == "text"


@pytest.mark.parametrize("cost", [["usd_gpt_mini", "usd_gpt"], ["first_price", "second_price"]])
def test_listed_cost_columns_are_matched_by_the_longest_expert_name_or_else_by_order(cost):
    table = pd.DataFrame({"prompt": PROMPTS, "gpt": 1, "gpt_mini": 0, "usd_gpt": 30, "usd_gpt_mini": 1})
    table = table.assign(first_price=30, second_price=1)
    data = read_outcomes(table, {"quality": ["gpt", "gpt_mini"], "cost": cost})
    assert data.dataset.cost.tolist() == [[30, 1]] * 20


def test_booleans_are_qualities_also_with_empty_cells(tmp_path):
    table = pd.DataFrame(
        {"size": range(4), "a": [True, False, None, True], "b": ["TRUE", "false", "True", ""]}
    )
    data = read_outcomes(save_table(table, tmp_path / "evals.csv"), {"quality": ["a", "b"]})
    np.testing.assert_array_equal(data.dataset.quality, [[1, 1], [0, 0], [np.nan, 1], [1, np.nan]])


def test_other_outcomes_are_no_features_unless_requested():
    rng = np.random.default_rng(0)
    is_easy = rng.random(200) < 0.5
    table = pd.DataFrame({name: is_easy ^ (rng.random(200) < 0.1) for name in ("small", "large", "third")})
    table = table.assign(prompt=PROMPTS * 10, latency_large=rng.random(200), has_code=rng.random(200) < 0.5)
    dataset = read_outcomes(table, {"quality": ["small", "large"]}).dataset
    assert set(dataset.raw.names) == {"prompt", "has_code"}
    assert any("'third', 'latency_large'" in note for note in dataset.notes)
    assert (
        "third"
        in read_outcomes(table, {"quality": ["small", "large"], "features": ["third"]}).dataset.raw.names
    )


def test_a_long_table_averages_repeats_and_excludes_what_varies_by_expert():
    repeated = LONG.iloc[[0]].assign(score=0.0)
    table = pd.concat([LONG, repeated], ignore_index=True).assign(tokens=range(len(LONG) + 1))
    dataset = read_outcomes(table, LONG_OPTIONS).dataset
    assert dataset.quality[0].tolist() == [0.5, 0] and dataset.raw.kind == "text"
    assert any("row 36. Their outcomes were averaged" in note for note in dataset.notes)


def test_a_column_of_image_paths_gives_images(tmp_path):
    for index in range(4):
        Image.new("L", (5, 5), index).save(tmp_path / f"{index}.png")
    table = pd.DataFrame({"file": [f"{index}.png" for index in range(4)], "a": [0, 1, 0, 1], "b": 1})
    raw = read_outcomes(save_table(table, tmp_path / "evals.csv"), {"quality": ["a", "b"]}).dataset.raw
    assert [np.asarray(image).max() for image in raw.load()] == [0, 1, 2, 3]


def set_cell(table, row, column, value):
    table = table.astype({column: object})
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            set_cell(WIDE, 5, "large", "timeout"),
            {},
            "row 7, column 'large': 'timeout' is not a finite number",
        ),
        (set_cell(WIDE, 5, "cost_large", -1), {}, "row 7, column 'cost_large': .* is a negative cost"),
        (set_cell(WIDE, 2, "a/small-1.5", None), {}, "row 4 has no observed outcome"),
        (WIDE.assign(cost_medium=1), {}, "cost column 'cost_medium' belongs to no expert"),
        (WIDE, {"cost": {"large": 1, "medium": 2}}, "Unknown expert in cost 'medium'"),
        (WIDE, {"cost": {"large": 1, "a/small-1.5": -2}}, "cost of 'a/small-1.5' is -2"),
        (WIDE, {"quality": "score_*"}, r"quality=score_\* matches no column"),
        (WIDE, {"quality": ["lrage", "a/small-1.5"]}, "Did you mean 'large'"),
        (WIDE, {"quality": "large"}, "names one column"),
        (WIDE.assign(large=None, **{"a/small-1.5": 1}), {}, "no quality of the expert 'large'"),
        (set_cell(LONG, 3, "model", None), LONG_OPTIONS, "row 5, column 'model': .* is empty"),
    ],
)
def test_bad_input_names_the_column_and_row(table, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_outcomes(save_table(table, tmp_path / "evals.csv"), WIDE_OPTIONS | options)


def test_an_aslib_scenario_penalizes_unsolved_runs_and_has_folds(tmp_path):
    files = {
        "description.txt": "performance_measures: [runtime]\nperformance_type: [runtime]\nmaximize: [false]\n"
        "algorithm_cutoff_time: 100",
        "algorithm_runs.arff": "@attribute instance_id string\n@attribute repetition numeric\n"
        "@attribute algorithm string\n@attribute runtime numeric\n@attribute runstatus {ok, timeout}\n@data\n"
        "'a,1',1,fast,2,ok\n'a,1',2,fast,4,ok\n'a,1',1,slow,100,timeout\n% a "
        "comment\nb,1,fast,?,crash\nb,1,slow,7,ok",
        "feature_values.arff": "@ATTRIBUTE instance_id STRING\n@ATTRIBUTE repetition NUMERIC\n"
        "@ATTRIBUTE 'clause count' NUMERIC\n@DATA\n'a,1',1,5\nb,1,?",
        "cv.arff": "@attribute instance_id string\n@attribute repetition numeric\n@attribute fold numeric\n"
        "@data\nb,1,1\n'a,1',1,2",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    data = read_outcomes(tmp_path, {})
    assert has_outcomes(tmp_path, {}) and data.minimize and data.expert_names == ("fast", "slow")
    assert data.dataset.quality.tolist() == [[3, 1000], [1000, 7]] and data.dataset.fold.tolist() == [
        "2",
        "1",
    ]
    assert data.dataset.raw.names == ("clause count",)


def test_a_published_scenario_equals_its_table():
    directory = Path(os.environ.get("GATELAB_DATA", "missing"), "outcomes")
    if not directory.is_dir():
        pytest.skip("needs the ASlib scenario SAT11-HAND in GATELAB_DATA/outcomes")
    data, table = (
        read_outcomes(directory / "SAT11-HAND", {}),
        pd.read_csv(directory / "aslib_sat11_hand.csv.gz"),
    )
    actual = pd.DataFrame(data.dataset.quality, columns=data.expert_names).add_prefix("par10_")
    means = actual.groupby(data.dataset.fold.astype(int)).mean()
    np.testing.assert_allclose(means, table.groupby("fold")[list(actual)].mean())
    assert len(data.dataset.raw.names) == 115

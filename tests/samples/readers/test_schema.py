"""The roles, types and values that are inferred for a table's columns."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from gatelab.samples import Form
from gatelab.samples.readers import (
    as_dataset,
    as_experts,
    read_chunks,
    read_dataset,
    read_experts,
    read_table,
)
from gatelab.utils.errors import InputError

RNG = np.random.default_rng(0)
ROW_COUNT = 30
NUMBERS = RNG.normal(size=ROW_COUNT).round(2)


def make_sentences(words, separator=" "):
    return [separator.join(RNG.choice(words.split(), 6)) for _ in range(ROW_COUNT)]


ENGLISH = make_sentences("my card was lost in the bank today")


@pytest.fixture
def read_csv(tmp_path):
    def read_csv_text(text, **options):
        (tmp_path / "a.csv").write_text(text)
        return read_dataset(tmp_path / "a.csv", **options)

    return read_csv_text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12%", "7.5 %", "-3%"], [12, 7.5, -3]),
        (["$5.50", "-$1,200.25", "($3.00)", "$-2"], [5.5, -1200.25, -3, -2]),
        (["$1,200", "$35,250"], [1200, 35250]),
        (["5,50 €", "1.200 €", "12,5%"], [5.5, 1200, 12.5]),
        (["CHF 1'200.50", "3 EUR"], [1200.5, 3]),
        (["21.500", "35", "1.234"], [21500, 35, 1234]),
        (["21,500", "35"], [21500, 35]),
        (["21.500", "0.250"], [21.5, 0.25]),
    ],
    ids=str,
)
def test_formatted_numbers_have_their_value(read_csv, cells, expected):
    assert read_csv("a;b\n" + "".join(f"{cell};1\n" for cell in cells)).raw.frame.a.tolist() == expected


def test_ambiguous_point_is_refused_only_in_a_semicolon_file(read_csv):
    with pytest.raises(InputError, match=r"row 2, column 'a': '21\.500' is ambiguous.*decimal=comma"):
        read_csv("a;b\n21.500;1\n30.250;2\n")
    assert read_csv("a;b\n21.500;1\n30.250;2\n", decimal="comma").raw.frame.a.tolist() == [21500, 30250]
    assert read_csv("a;b\n21.500;1,5\n30.250;2\n").raw.frame.a.tolist() == [21500, 30250]
    assert read_csv("a,b\n21.500,1\n30.250,2\n").raw.frame.a.tolist() == [21.5, 30.25]


def test_columns_can_differ_in_their_decimal_separator(read_csv):
    assert read_csv("a;b\n1.5;2,5\n1.250;2,125\n").raw.frame.to_numpy().tolist() == [
        [1.5, 2.5],
        [1.25, 2.125],
    ]


@pytest.mark.parametrize("options", [{}, {"categorical": ["code"]}, {"features": ["code"]}])
def test_codes_keep_their_leading_zeros(read_csv, options):
    table = read_csv("code,a\n042,1\n0042,2\n42,3\n", **options).raw
    assert (table.categorical, table.frame.code.tolist()) == (("code",), ["042", "0042", "42"])


def test_zero_padded_measurements_stay_numbers(read_csv):
    values = RNG.integers(0, 500, 200)
    assert read_csv("a,b\n" + "".join(f"{value:05},1\n" for value in values)).raw.frame.a.tolist() == list(
        values
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([True, False], ("False", "True")),
        (["TRUE", "false"], ("False", "True")),
        (["1.000e+00", "1.0e+01"], ("1", "10")),
        (["1E5", "007"], ("007", "1E5")),
    ],
)
def test_labels_are_spelled_alike_in_every_format(read_csv, labels, expected):
    frame = pd.DataFrame({"a": [1.5, 2], "label": labels})
    assert as_dataset(frame).class_names == read_csv(frame.to_csv()).class_names == expected


@pytest.mark.parametrize(
    ("columns", "is_label"),
    [
        ({"y": np.arange(ROW_COUNT) % 5, "z": NUMBERS}, False),
        ({"y": NUMBERS}, False),
        ({"y": np.arange(ROW_COUNT) % 2}, True),
        ({"y": ["cat", "dog"] * 15, "z": NUMBERS}, True),
    ],
)
def test_y_beside_x_is_a_coordinate_or_a_label(columns, is_label):
    dataset = as_dataset(pd.DataFrame({"x": NUMBERS} | columns))
    assert (dataset.y is not None, "y" not in dataset.raw.names) == (is_label, is_label)


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize(
    "texts",
    [ENGLISH, make_sentences("余额 账户 转账 银行 利息", ""), make_sentences("โรงแรม ตั๋ว บัตร เงิน", "")],
    ids=["English", "Chinese", "Thai"],
)
def test_text_is_used_alone_and_beside_other_features(texts, dtype):
    frame = pd.DataFrame({"Body": pd.Series(texts, dtype=dtype)})
    assert as_dataset(frame).raw.strings == texts
    table = as_dataset(frame.assign(size=NUMBERS, channel=["web", "app"] * 15)).raw
    assert (table.text_columns, table.categorical) == (("body",), ("channel",))
    assert table.frame.to_dict("list") == {
        "Body": texts,
        "size": list(NUMBERS),
        "channel": ["web", "app"] * 15,
    }


def test_prompt_is_preferred_to_other_text_columns():
    assert as_dataset(pd.DataFrame({"response": ENGLISH[::-1], "prompt": ENGLISH})).raw.strings == ENGLISH
    frame = pd.DataFrame({"title": ENGLISH[::-1], "body": ENGLISH})
    assert as_dataset(frame).raw.text_columns == ("title", "body")
    assert as_dataset(frame, text="body").raw.strings == ENGLISH


@pytest.mark.parametrize(
    "template", ["%a %b %d %H:%M:%S %Y", "%d %B %Y", "%B %d, %Y %I:%M %p", "batch no %j"]
)
def test_spelled_out_dates_and_serial_numbers_are_not_text(template):
    cells = pd.date_range("2024-01-01", periods=ROW_COUNT, freq="281h").strftime(template)
    assert as_dataset(pd.DataFrame({"a": NUMBERS, "seen": cells})).raw.names == ("a",)


def test_router_input_is_read_as_in_training():
    frame = pd.DataFrame({"note": ENGLISH, "Heart Rate": NUMBERS, "kind": ["p", "q"] * 15})
    form = Form().merge_with([as_dataset(frame, label="kind").raw])
    record = {"heart_rate": 1, "note": "42", "comment": "an extra column of text"}
    table = as_dataset([record], expects=form, label="kind", text="note").raw
    assert (table.names, table.text_columns) == (("heart rate", "note"), ("note",))
    text_form = Form().merge_with([as_dataset(frame[["note"]]).raw])
    assert as_dataset(frame, expects=text_form).raw.strings == ENGLISH


def test_unannotated_data_may_lack_the_columns_that_options_name():
    options = {"label": "diagnosis", "group": "ward", "id": "serial", "ignore": ["cost"]}
    frame = pd.DataFrame({"a": NUMBERS})
    assert as_dataset(frame, annotated=False, **options).raw.names == ("a",)
    assert as_dataset(frame.assign(diagnosis=None), annotated=False, **options).raw.names == ("a",)
    with pytest.raises(InputError, match="label=diagnosis names no column"):
        as_dataset(frame, label="diagnosis")


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": np.eye(6), "y": [0, 1] * 3, "expert": list("aabbbb")},
        {"size": NUMBERS[:6], "y": [0, 1] * 3, "expert": np.array(list("aabbbb"))},
        {"text": ENGLISH[:6], "label": [0, 1] * 3, "expert": list("aabbbb")},
    ],
)
def test_mapping_of_arrays_is_one_dataset(arrays):
    assert {name: dataset.y.tolist() for name, dataset in as_experts(arrays).items()} == {
        "a": [0, 1],
        "b": [0, 1, 0, 1],
    }


def test_experts_can_be_named_like_arrays():
    assert list(as_experts({"x": np.eye(4), "y": np.eye(4)})) == ["x", "y"]
    assert list(as_experts({"expert": ENGLISH, "novice": ENGLISH})) == ["expert", "novice"]


def test_loaders_can_carry_experts_and_splits():
    loader = DataLoader(
        TensorDataset(torch.eye(4), torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 0, 1])), 3
    )
    experts = as_experts({"train": loader, "test": loader})
    assert (experts["1"].split.tolist(), experts["0"].y.tolist()) == ([0, 2], [0, 1, 0] * 2)


def test_by_fold_and_metadata_follow_the_rows(tmp_path):
    header = "expert,a,task,k,visit_id\n"
    (tmp_path / "one.csv").write_text(f"Title\n{header}p,1.5,math,1.0,u\nq,2.5,,2,v\n")
    (tmp_path / "two.csv").write_text(f"{header}q,3.5,code,1,u\n\nq,4.5,math,2,\n")
    first, second = read_experts(tmp_path, by="task", fold="k").values()
    assert (second.by.tolist(), second.fold.tolist(), first.fold.tolist()) == (
        ["", "code", "math"],
        ["2", "1", "2"],
        ["1"],
    )
    assert (first.metadata["visit_id"].tolist(), second.metadata["visit_id"].tolist()) == ([0], [1, 0, -1])
    selection = second.take(np.array([2, 0]))
    assert list(map(selection.describe_location, (0, 1))) == ["two.csv, row 4", "one.csv, row 4"]
    assert (selection.raw.names, selection.metadata["visit_id"].tolist()) == (("a",), [-1, 1])


SALES = pd.DataFrame(
    {
        "shop": RNG.choice(["east", "west"], ROW_COUNT),
        "year": RNG.integers(2020, 2024, ROW_COUNT),
        "amount": RNG.normal(50, 5, ROW_COUNT).round(2),
    }
)
TOTAL = SALES.amount.sum()


@pytest.mark.parametrize(
    "summary",
    [
        f"Total,,{TOTAL}",
        f",Grand Total:,{TOTAL:.0f}",
        f"Summe,,{TOTAL}\nMittelwert,,{SALES.amount.mean():.2f}",
        f",,{TOTAL}",
        f"合计,{SALES.year.sum()},{TOTAL}",
        "TOTAL,,99999",
    ],
)
def test_summary_rows_are_not_samples(read_csv, tmp_path, summary):
    dataset = read_csv(SALES.to_csv(index=False) + summary)
    assert dataset.raw.frame.to_dict("list") == SALES.to_dict("list")
    assert "row 32" in dataset.notes[0]
    assert sum(map(len, read_chunks(tmp_path / "a.csv", 7))) == ROW_COUNT


def test_subtotals_and_a_total_in_the_index_are_not_samples(read_csv):
    text = "".join(
        rows.to_csv(index=False, header=False) + f"{shop} Total,,{rows.amount.sum()}\n"
        for shop, rows in SALES.groupby("shop")
    )
    assert len(read_csv(f"shop,year,amount\n{text}Grand Total,,{TOTAL}")) == ROW_COUNT
    frame = SALES.drop(columns="shop")
    assert len(as_dataset(pd.concat([frame.sum().to_frame("All").T, frame]))) == ROW_COUNT


@pytest.mark.parametrize("categories", [["total", "partial"], ["average", "good"], ["total knee", "hip"]])
def test_categories_named_like_summaries_and_outliers_are_samples(categories):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(
            {"kind": rng.choice(categories, 40), "flag": rng.integers(2, size=40), "a": rng.normal(size=40)}
        )
        frame.loc[39, ["kind", "a"]] = categories[0], 1000
        assert len(as_dataset(frame)) == 40


def test_chance_matches_in_a_wide_table_are_not_summaries():
    counts = np.random.default_rng(0).poisson(0.05, (40, 100))
    counts[:, :3] = 0
    counts[[0, 1, 39], :3] = [[1], [1], [2]]  # In three columns, the last row is the sum of the others.
    frame = pd.DataFrame(counts).add_prefix("word_")
    assert len(as_dataset(frame)) == 40
    frame = (frame + np.random.default_rng(0).normal(size=counts.shape)).assign(
        rating=["good"] * 39 + ["average"]
    )
    assert len(as_dataset(frame)) == 40


def test_row_of_units_is_skipped(read_csv):
    dataset = read_csv("mass,area,label\nkg,m2,\n1.5,2,a\n３,4,b\n5,,a\n")  # noqa: RUF001
    assert (dataset.raw.frame.mass.tolist(), dataset.row_numbers.tolist()) == ([1.5, 3, 5], [3, 4, 5])
    assert "row 2 holds units" in dataset.notes[0]


def test_row_of_dimensionless_units_is_skipped(read_csv):
    dataset = read_csv("ratio,share,label\n-,-,\n1.5,2,a\n3,4,b\n5,6,a\n")
    assert dataset.row_numbers.tolist() == [3, 4, 5]


def test_label_with_a_final_period_joins_its_class(read_csv):
    dataset = read_csv("mass,label\n1.5,well.\n2.5,well\n3.5,sick\n4.5,well\n")
    assert (dataset.class_names, dataset.y.tolist()) == (("sick", "well"), [1, 1, 0, 1])
    assert "well." in dataset.notes[0]


def test_router_input_may_have_further_columns(tmp_path):
    frame = pd.DataFrame({"a": NUMBERS})
    frame.assign(remark="checked", cost=1.5).to_csv(tmp_path / "a.csv", index=False)
    (chunk,) = read_chunks(tmp_path / "a.csv", expects=Form().merge_with([as_dataset(frame).raw]))
    assert chunk.raw.names == ("a",)
    assert "'remark', 'cost'" in chunk.notes[0]


def test_constant_column_does_not_turn_texts_into_a_table():
    frame = pd.DataFrame({"text": ENGLISH, "language": "en", "expert": ["a", "b"] * 15})
    assert as_experts(frame)["a"].raw.strings == ENGLISH[::2]


@pytest.mark.parametrize("ids", [["a", "", "long id"], ["é", "b", "c"], ["007", "7", "1"]])
def test_ids_keep_their_spelling(read_csv, ids):
    assert read_csv("id,a\n" + "".join(f" {name},1.5\n" for name in ids)).ids.tolist() == ids


def test_read_table_types_all_columns(tmp_path):
    (tmp_path / "a.csv").write_text("Scores\nid;label;cost\n007;p;1,5 €\n008;q;\n")
    frame = read_table(tmp_path / "a.csv")
    assert frame.fillna(-1).to_dict("index") == {
        3: {"id": "007", "label": "p", "cost": 1.5},
        4: {"id": "008", "label": "q", "cost": -1},
    }


@pytest.mark.parametrize("prompt", ["Write a function to find the sum of an array.", "sum these up"])
def test_prompts_about_sums_beside_flags_are_samples(prompt):
    frame = pd.DataFrame({"prompt": ENGLISH, "small": 1, "large": 1, "cost": RNG.random(ROW_COUNT) / 1000})
    frame.loc[[1, 3, 5], "prompt"] = prompt
    assert len(as_dataset(frame)) == ROW_COUNT


def test_listed_columns_need_to_exist_in_only_one_table(tmp_path):
    frames = {
        "a": pd.DataFrame({"size": NUMBERS, "humidity": NUMBERS[::-1]}),
        "b": pd.DataFrame({"size": -NUMBERS}),
    }
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    for data in (tmp_path, frames):
        assert as_experts(data, features=["humidity"])["a"].raw.names == ("size", "humidity")
        assert as_experts(data, ignore=["humidity"])["a"].raw.names == ("size",)
        with pytest.raises(InputError, match="Did you mean 'humidity'"):
            as_experts(data, ignore=["humidty"])

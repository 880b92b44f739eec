"""Column checks. Leaky columns are excluded and named, and measurements stay."""

import numpy as np
import pandas as pd
import pytest

from gatelab.datamodules import load_suite
from gatelab.samples.readers import as_experts
from gatelab.utils.errors import InputError
from tests.samples.leaks.columns import LEAKS, MEASUREMENTS, ROW_COUNT, make_tables


def get_headers(tables, **options):
    return {tuple(dataset.raw.frame.columns) for dataset in as_experts(tables, **options).values()}


def get_notes(tables):
    return " ".join(note for dataset in as_experts(tables).values() for note in dataset.notes)


@pytest.mark.parametrize("case", LEAKS)
def test_leaky_column_is_excluded_and_named_unless_listed_in_features(case):
    tables = make_tables(LEAKS[case])
    assert get_headers(tables) == {("a", "b")}
    assert "'value'" in get_notes(tables)
    assert get_headers(tables, features=["value"]) == {("a", "b", "value")}


@pytest.mark.parametrize("case", MEASUREMENTS)
def test_measurement_that_separates_the_experts_stays(case):
    assert get_headers(make_tables(MEASUREMENTS[case])) == {("a", "b", "value")}


def test_table_sorted_by_expert_keeps_measurements_and_excludes_its_timestamp():
    table = pd.concat(t.assign(expert=name) for name, t in make_tables(MEASUREMENTS["uniform"]).items())
    table = table.reset_index(drop=True).assign(elapsed=np.arange(2 * ROW_COUNT) / 7)
    assert get_headers(table) == {("a", "b", "value")}


def test_duplicate_rows_do_not_change_which_columns_are_excluded():
    for make_column, expected in [
        (LEAKS["sparse record numbers"], ("a", "b")),
        (MEASUREMENTS["wide uniform integers"], ("a", "b", "value")),
    ]:
        tables = {
            name: pd.concat([t, t[:40]], ignore_index=True) for name, t in make_tables(make_column).items()
        }
        assert get_headers(tables) == {expected}


def test_table_of_leaky_columns_alone_is_rejected():
    tables = {name: table[["value"]] for name, table in make_tables(LEAKS["elapsed time"]).items()}
    with pytest.raises(InputError, match=r"no feature column left.*'value'"):
        as_experts(tables)


@pytest.mark.parametrize("spelling", ["pulse_rate_bpm", "PulseRateBPM", "pulse.rate.bpm", "Pulse-Rate [bpm]"])
def test_spellings_of_one_header_are_one_column(spelling):
    tables = make_tables(MEASUREMENTS["normal"], "Pulse Rate (bpm)")
    tables["south"] = tables["south"].rename(columns={"Pulse Rate (bpm)": spelling})
    assert get_headers(tables) == {("a", "b", "Pulse Rate (bpm)")}


def test_similar_names_within_one_table_stay_distinct():
    tables = {name: t.set_axis(["x1_1", "x_11"], axis=1) for name, t in make_tables().items()}
    assert get_headers(tables) == {("x1_1", "x_11")}


@pytest.mark.parametrize("is_absent", [True, False])
def test_column_that_one_expert_lacks_or_leaves_empty_is_excluded(is_absent):
    tables = make_tables(MEASUREMENTS["normal"])
    tables["north"] = (
        tables["north"].drop(columns="value") if is_absent else tables["north"].assign(value=np.nan)
    )
    assert get_headers(tables) == {("a", "b")}
    assert "'value'" in get_notes(tables)


def test_disjoint_headers_are_kept_only_if_their_widths_differ():
    tables = make_tables()
    tables["south"].columns = ["c", "d"]
    with pytest.raises(InputError, match="no column in common"):
        as_experts(tables)
    tables["south"]["e"] = tables["south"]["c"] ** 2
    assert get_headers(tables) == {("a", "b"), ("c", "d", "e")}


def test_unknown_data_gets_the_experts_columns():
    tables = make_tables(LEAKS["elapsed time"])
    unknown = (tables["north"] + 0.5).rename(columns={"a": "a_"}).assign(extra=0.25)
    assert load_suite(tables, unknown=unknown).unknown.names == ("a", "b")


def test_category_that_determines_the_other_features_stays():
    tables = make_tables(lambda rng, e, n: [f"breed {15 * e + index % 15}" for index in range(n)])
    for table in tables.values():
        table[["a", "b"]] += np.random.default_rng(0).normal(0, 30, (15, 2))[np.arange(ROW_COUNT) % 15]
    assert get_headers(tables) == {("a", "b", "value")}

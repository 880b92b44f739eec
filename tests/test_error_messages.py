"""A user's mistake exits with status 2, and its message names the parameter, the value and the fix."""

import shlex
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest

import gatelab
from tests.helpers import run_cli

OUTCOMES = "inspect table.csv 'quality=score_*'"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Tables with the mistakes below, and a router of each of the input kinds table and text."""
    with chdir(directory := tmp_path_factory.mktemp("mistakes")):
        size, weight, score_a, score_b = np.random.default_rng(0).normal(size=(4, 60))
        table = pd.DataFrame({"size": size, "weight": weight, "owner": ["a", "b"] * 30})
        table.assign(score_a=score_a, score_b=score_b).to_csv("table.csv", index=False)
        table.assign(score_a=score_a, score_b=None).to_csv("unobserved.csv", index=False)
        table.assign(size="large").to_csv("words.csv", index=False)
        table.head(0).to_csv("header.csv", index=False)
        table.assign(group="g").to_csv("one_group.csv", index=False)
        table.drop(columns="size").to_csv("narrow.csv", index=False)
        texts = {topic: [f"a question on {topic} number {n}" for n in range(30)] for topic in ("cats", "tax")}
        settings = {"gate": "centroid", "seed": 0, "jobs": 1}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("gatelab.reports.page._render_figures", lambda *_: [])
            gatelab.export(gatelab.compare(suite=table, expert="owner", out="study", **settings), "router")
            gatelab.export(gatelab.compare(suite=texts, out="text_study", **settings), "text_router")
    return directory


@pytest.mark.parametrize(
    ("command", "expected_parts"),
    [
        ("compare suite=tables.csv", ["suite=tables.csv does not exist", "Correct the path"]),
        ("compare suite=table.csv", ["with expert=", "with quality="]),
        ("compare suite=table.csv expert=ownr", ["expert=ownr names no column", "Did you mean 'owner'?"]),
        ("compare suite=table.csv expert=owner folds=50", ["folds=50", "Use fewer folds"]),
        ("compare suite=one_group.csv expert=owner", ["30 samples count as 1", "several groups"]),
        ("compare suite=clusters gating=top_k gating.k=2", ["gating.k", "Did you mean 'top_k'?"]),
        ("inspect table.csv ignore=[sise]", ["ignore=sise names no column", "Did you mean 'size'?"]),
        ("inspect table.csv quality=score_a expert=owner id=size cost=usd", ["cost=usd names no column"]),
        (f"{OUTCOMES} 'cost={{a: 1}}'", ["has no value for b", "Give every expert a cost"]),
        (f"{OUTCOMES} cost={{a:1,b:2}}", ["cost={a:1,b:2}", "a space after each colon"]),
        ("inspect unobserved.csv 'quality=score_*'", ["no quality of the expert 'b'", "Fill in"]),
        ("inspect header.csv quality=[size,weight]", ["header.csv holds no samples"]),
        ("report router", ["router is not a study", "runs/SUITE"]),
        ("export study other budget=1", ["budget=1", "--budget"]),
        ("route router table.csv top_k=2", ["top_k=2", "--top-k"]),
        ("route router narrow.csv", ["lacks size", "Add the missing columns"]),
        ("route router words.csv", ["row 2, column 'size'", "Correct or empty the cell."]),
        ("route text_router 'a question'", ["a question", "A string is a path"]),
    ],
)
def test_message_names_the_mistake_and_the_fix(directory, capsys, command, expected_parts):
    with chdir(directory):
        assert run_cli(*shlex.split(command)) == 2
    message = capsys.readouterr().err
    assert [part for part in expected_parts if part not in message] == [], message

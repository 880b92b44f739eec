"""The `ngrams` encoder, and text and categories in tables."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

import gatelab
from gatelab.datamodules import encode_suite, load_suite
from gatelab.encoders import load_encoder, make_encoder, ngrams, save_encoder, term_columns
from gatelab.samples import Table, Texts
from gatelab.studies.config import EvaluationConfig
from gatelab.studies.methods.gate.evaluation import evaluate_gate
from gatelab.utils.errors import InputError

RNG = np.random.default_rng(0)
TOPICS = ("bank money account loan transfer credit", "pasta recipe oven boil tomato salt")
TEXTS = [" ".join(RNG.choice(TOPICS[row % 2].split(), 5)) + "?" for row in range(80)]


def fit_encoder(name, raw, **settings):
    encoder = make_encoder(name, settings)
    encoder.fit([raw])
    return encoder


def test_without_merging_the_features_equal_scikit_learns_tf_idf(monkeypatch):
    monkeypatch.setattr(term_columns, "MIN_MERGE_COSINE", 2)
    monkeypatch.setattr(ngrams, "PAIR_WEIGHT", 1)
    texts = sorted({" ".join(RNG.choice(list("abcdef"), 6)) for _ in range(100)})
    reference = TfidfVectorizer(token_pattern=r"\w", ngram_range=(1, 2), min_df=5, sublinear_tf=True)
    expected, x = reference.fit_transform(texts).toarray(), fit_encoder("ngrams", Texts(texts))(Texts(texts))
    np.testing.assert_allclose(x[:, :-1] @ x[:, :-1].T, expected @ expected.T, atol=1e-5)


@pytest.mark.parametrize("width", [None, 16])
def test_similar_texts_get_similar_features(width):
    encoder = fit_encoder("ngrams", Texts(TEXTS), width=width)
    money, food, misspelt = encoder(Texts(["money loan", "boil pasta", "LOANS and monney"]))
    assert misspelt @ money > 0.6 and abs(misspelt @ food) < 0.3
    assert len(money) <= (width or 4096)


def test_chinese_words_are_found_without_spaces():
    texts = [
        "".join(RNG.choice(words, 4)) for words in (["银行", "贷款", "利息"], ["酒店", "机票", "行李"]) * 40
    ]
    bank, travel, query = fit_encoder("ngrams", Texts(texts))(
        Texts(["银行贷款", "酒店机票", "我想问贷款的事"])
    )
    assert query @ bank > 0.4 > 0.1 > query @ travel


def test_a_very_long_text_is_represented_by_its_start_and_its_end():
    encoder = fit_encoder("ngrams", Texts(TEXTS))
    long, ends = encoder(Texts([f"money {'zzz ' * 10_000} pasta {'zzz ' * 10_000} loan", "money zzz loan"]))
    torch.testing.assert_close(long[:-1], ends[:-1])


def test_texts_without_known_terms_are_empty():
    encoder = fit_encoder("ngrams", Texts(TEXTS))
    x = encoder(Texts(["", " \t", "xyzzy qqq", "你好?", "xyzzy loan", "monney"]))
    assert encoder.is_empty(x).tolist() == [True] * 4 + [False] * 2


@pytest.mark.parametrize("as_table", [False, True])
def test_terms_of_a_few_texts_are_not_stored_however_often_they_are_repeated(tmp_path, as_table):
    card = "card 4929183756012345"
    texts = [*TEXTS, *[card] * 9, card.upper(), f"{card} ", *(f"{word} {card}" for word in ("my", "a", "no"))]
    table = Table(pd.DataFrame({"note": texts, "size": range(len(texts))}), text_columns=["note"])
    save_encoder(fit_encoder("table", table) if as_table else fit_encoder("ngrams", Texts(texts)), tmp_path)
    facts = json.loads((tmp_path / "encoder.json").read_text())["facts"]
    terms = (facts["texts"]["note"] if as_table else facts)["terms"]
    assert "<tomato>" in terms
    assert not [term for term in terms if "card" in term or any(map(str.isdigit, term))]


def test_too_few_texts_are_an_error_that_names_the_fix():
    with pytest.raises(InputError, match=r"4 distinct training texts\. Supply more"):
        fit_encoder("ngrams", Texts(["one", "two", "three", "four"]))


def test_categories_of_a_few_rows_are_not_stored():
    contact = ["post"] * 50 + ["phone"] * 5 + ["ann@example.org"] * 4
    encoder = fit_encoder("table", Table(pd.DataFrame({"contact": contact})))
    assert encoder.facts["categories"] == {"contact": ["phone", "post"]}
    assert not encoder(Table(pd.DataFrame({"contact": ["ann@example.org"]}))).any()


def test_categories_match_across_types_but_keep_leading_zeros():
    encoder = fit_encoder(
        "table", Table(pd.DataFrame({"v": [1, 3, None] * 3, "k": ["7", "007", "true"] * 3}))
    )
    x = encoder(Table(pd.DataFrame({"v": [3, None, 1], "k": [7.0, 1, 8]})))
    assert x.tolist() == [[0.5, 0, 0, 0, 1], [0, 1, 0, 1, 0], [-0.5, 0, 0, 0, 0]]  # v, missing, 007, 1, 7


def test_a_table_uses_its_text_and_its_other_columns(tmp_path):
    frame = pd.DataFrame({"Note": TEXTS, "size": RNG.normal(size=80), "kind": ["a", "b"] * 40})
    frame.loc[0, "Note"] = None
    table = Table(frame, text_columns=["note"])
    encoder, texts = fit_encoder("table", table), Texts(["", *TEXTS[1:]])
    text_features = fit_encoder("ngrams", texts)(texts)
    other_features = fit_encoder("table", table.exclude_columns(["note"]))(table.exclude_columns(["note"]))
    assert torch.equal(encoder(table), torch.cat([other_features, 2 * text_features], 1))
    assert not encoder.is_empty(encoder(table)).any()
    assert torch.equal(fit_encoder("ngrams", table)(table), text_features)
    save_encoder(encoder, tmp_path)
    assert torch.equal(load_encoder(tmp_path)(table), encoder(table))


def test_evaluation_and_routers_reject_texts_without_known_terms(tmp_path):
    suite = {"bank": TEXTS[::2], "kitchen": TEXTS[1::2]}
    keys = {"gate": "ridge", "seed": 0, "jobs": 1, "end_to_end": False, "quiet": True, "false_rejection": 0}
    results = gatelab.compare(suite=suite, out=tmp_path / "study", **keys)
    router = gatelab.Router.load(gatelab.export(results, tmp_path / "router", quiet=True))
    assert router.route(["money loan", " ", "xyzzy"]).rejected.tolist() == [False, True, True]

    data = encode_suite(load_suite(suite))
    data = replace(data, unknown=data.encoder(Texts(["money loan", "xyzzy"])))
    result = evaluate_gate(router.gate, data, EvaluationConfig(false_rejection=0))
    assert result.predictions["test_unknown_rejected"].tolist() == [False, True]

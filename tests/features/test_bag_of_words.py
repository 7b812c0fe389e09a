import pickle
import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import oddsmith
from oddsmith import BagOfWords, DataError, OptionError
from oddsmith.features.text import tokens

ASCII_TOKEN = r"[A-Za-z0-9]+(?:'[A-Za-z0-9]+)*|\S"


def random_texts(count, seed, longest=30):
    random = np.random.default_rng(seed)
    words = ["a", "I", "The", "the", "don't", ",", "!", "x2", "abcdefgh", "abcdefghi", "internationalisation", "'", "_"]
    words += [f"w{number}" for number in range(60)]
    shares = 1 / np.arange(1, len(words) + 1)
    lengths = random.integers(0, longest, count)
    return [" ".join(random.choice(words, length, p=shares / shares.sum())) for length in lengths]


def terms_of(text, **options):
    bag = BagOfWords(**options)
    counts = bag.fit_transform([text]).toarray()[0]
    return Counter(dict(zip(bag.get_feature_names_out(), counts, strict=True)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lowercase": False},
        {"ngram_range": (1, 3)},
        {"ngram_range": (2, 4), "min_df": 2},
        {"ngram_range": (1, 2), "min_df": 0.05, "max_df": 0.5},
        {"ngram_range": (1, 2), "max_df": 20, "binary": True},
        {"ngram_range": (1, 2), "stop_words": ["the", "a"]},
        {"analyzer": "char", "ngram_range": (2, 5), "min_df": 3},
        {"analyzer": "char_wb", "ngram_range": (1, 3)},
        {"ngram_range": (1, 2), "vocabulary": ["the", "a i", "unseen", "w3"]},
        {"vocabulary": {"the": 1, "a": 0}},
        {"use_idf": True, "norm": "l2", "ngram_range": (1, 2)},
        {"use_idf": True, "norm": "l1", "sublinear_tf": True, "min_df": 4},
    ],
    ids=str,
)
def test_equals_scikit_learn_given_the_same_tokens(options):
    training, new = random_texts(200, 0), [*random_texts(50, 1), "never seen the like", ""]
    pattern = {} if "analyzer" in options else {"token_pattern": ASCII_TOKEN}
    ours, peer = BagOfWords(**options), TfidfVectorizer(**{"use_idf": False, "norm": None, **pattern, **options})
    fitted = ours.fit_transform(training)
    np.testing.assert_allclose(fitted.toarray(), peer.fit_transform(training).toarray(), rtol=1e-12)
    np.testing.assert_allclose(ours.transform(new).toarray(), peer.transform(new).toarray(), rtol=1e-12)
    assert ours.get_feature_names_out().tolist() == peer.get_feature_names_out().tolist()
    assert ours.vocabulary_ == peer.vocabulary_
    assert all((np.diff(row) > 0).all() for row in np.split(fitted.indices, fitted.indptr[1:-1]))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.text("abZz09'' \t\n.-_`{@[/:", max_size=40))
def test_ascii_tokens_follow_their_pattern(text):
    assert tokens.words_as_written([text]) == [re.findall(ASCII_TOKEN, text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plan a", ["plan", "a"]),
        ("दिन दान", ["दिन", "दान"]),
        ("这家店ok很好。", ["这", "家", "店", "ok", "很", "好", "。"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("좋은 영화", ["좋은", "영화"]),
        ("Café cafe\u0301 CAFÉ", ["café"] * 3),
        ("ＡＢＣ ﬁne ｶﾞ", ["abc", "fine", "ガ"]),
        ("don’t 'tis dogs'", ["don't", "'", "tis", "dogs", "'"]),
        ("ΟΔΟΣ οδος", ["οδος"] * 2),
        ("می\u200cروم", ["می\u200cروم"]),
        ("good👍👍𠮷", ["good", "👍", "👍", "𠮷"]),
        ("\ufeffa\x00b\x85c\xa0d\u200be", ["a", "b", "c", "de"]),
        ("x" * 100 + " " + "x" * 99 + "y", ["x" * 100, "x" * 99 + "y"]),
    ],
)
def test_tokens_in_many_scripts(text, expected):
    assert terms_of(text) == Counter(expected)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.text("aΣé \0\r\n\x1c\xa0\u3000\u0301´ﷺ很", max_size=12), max_size=4),
    st.sampled_from(["char", "char_wb"]),
)
def test_characters_are_those_of_the_whole_text_normalised(texts, analyzer):
    def normalised(text):
        return " ".join(unicodedata.normalize("NFKC", text).lower().split())

    settings, texts = {"analyzer": analyzer, "ngram_range": (1, 3)}, [*texts, "a"]
    ours, peer = BagOfWords(**settings), CountVectorizer(preprocessor=normalised, **settings)
    assert ours.fit_transform(texts).toarray().tolist() == peer.fit_transform(texts).toarray().tolist()
    assert ours.vocabulary_ == peer.vocabulary_


def test_one_letter_words_hindi_and_chinese_can_be_told_apart():
    texts, labels = ["plan a", "दिन", "这家店很好吃", "plan b", "दान", "这家店很难吃"], [1, 1, 1, 0, 0, 0]
    model = make_pipeline(BagOfWords(ngram_range=(1, 2)), LogisticRegression()).fit(texts * 10, labels * 10)
    assert model.predict([*texts, "面条很好吃", "面条很难吃"]).tolist() == [*labels, 1, 0]


def test_tf_idf_gives_the_known_probability():
    texts = ["red fox", "blue fox", "red hen", "blue hen", "red cat", "red dog"]
    model = make_pipeline(BagOfWords(use_idf=True, norm="l2"), LogisticRegression(tol=1e-12))
    assert model.fit(texts, [0, 0, 1, 0, 1, 1]).predict_proba(texts)[0, 1] == pytest.approx(0.443454, abs=1e-6)


def test_max_features_keeps_the_commonest_and_stores_no_more():
    bag = BagOfWords(ngram_range=(1, 2), max_features=3).fit(["b b b c d", "a c d"])
    assert bag.get_feature_names_out().tolist() == ["b", "b b", "c"]
    assert len(pickle.dumps(BagOfWords(ngram_range=(1, 3), max_features=3).fit(random_texts(500, 0)))) < 2000


def test_threads_and_batches_change_nothing(monkeypatch):
    texts = random_texts(3000, 2)
    try:
        oddsmith.set_threads(1)
        alone = BagOfWords(ngram_range=(1, 3), min_df=2).fit_transform(texts)
        oddsmith.set_threads(5)
        monkeypatch.setattr(tokens, "_STREAM_CHARACTERS", 10_000)
        shared = BagOfWords(ngram_range=(1, 3), min_df=2).fit_transform(texts)
    finally:
        oddsmith.set_threads(None)
    assert alone.shape == shared.shape
    assert (alone != shared).nnz == 0


def test_more_distinct_words_and_rows_than_the_first_tables_hold():
    texts = [f"w{number} w{number + 1}" for number in range(300_000)]
    ours, peer = BagOfWords(), CountVectorizer()
    assert (ours.fit_transform(texts) != peer.fit_transform(texts)).nnz == 0


@pytest.mark.parametrize(
    "container",
    [tuple, iter, pl.Series, pd.Series, pd.DataFrame, pl.DataFrame, lambda texts: pd.Series(texts, dtype="string")],
)
def test_takes_any_column_and_reads_missing_as_empty(container):
    for options in ({}, {"analyzer": "char", "vocabulary": ["a", "é"]}):
        counts = BagOfWords(**options).fit_transform(container(["a é a", None, "É"] * 30))
        assert counts.toarray().tolist() == [[2, 1], [0, 0], [0, 1]] * 30


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_dtype(dtype):
    assert BagOfWords(dtype=dtype).fit_transform(["a a"]).dtype == dtype


def test_preset_vocabulary_needs_no_fit_and_keeps_its_spelling():
    bag = BagOfWords(vocabulary=["New York", "e-mail", "york"])
    assert bag.transform(["An E-mail from new york, york"]).toarray().tolist() == [[1, 1, 2]]
    assert bag.get_feature_names_out().tolist() == ["New York", "e-mail", "york"]


def test_grid_search_clone_pickle_and_refit():
    texts, labels = ["good not bad", "bad not good"] * 10, [1, 0] * 10
    search = GridSearchCV(
        make_pipeline(BagOfWords(), LogisticRegression()), {"bagofwords__ngram_range": [(1, 1), (1, 2)]}
    ).fit(texts, labels)
    assert search.best_params_ == {"bagofwords__ngram_range": (1, 2)}
    assert pickle.loads(pickle.dumps(search)).predict(texts).tolist() == labels
    bag = clone(search.best_estimator_[0])
    assert bag.fit(["a"]).vocabulary_ == {"a": 0}
    assert bag.fit(["b"]).vocabulary_ == {"b": 0}
    assert bag.transform([]).shape == (0, 1)


@pytest.mark.parametrize(
    ("options", "texts", "error", "message"),
    [
        ({}, "one text", DataError, r"Pass \[text\]"),
        ({}, ["a", 3], DataError, "row 1 is of type int"),
        ({}, [["a", "b"]], DataError, "row 0 is of type list"),
        ({}, np.array([["a", "b"]]), DataError, "one column"),
        ({}, [], DataError, "empty vocabulary"),
        ({"ngram_range": (1, 2)}, ["", " "], DataError, "empty vocabulary"),
        ({"ngram_range": (3, 3)}, ["a b"], DataError, "empty vocabulary"),
        ({"min_df": 2}, ["a", "b"], DataError, "empty vocabulary"),
        ({"min_df": 3}, ["a", "b"], OptionError, "lower min_df"),
        ({"min_df": 1.5}, ["a"], OptionError, "min_df"),
        ({"ngram_range": (2, 1)}, ["a"], OptionError, "ngram_range"),
        ({"ngram_range": 2}, ["a"], OptionError, "ngram_range"),
        ({"stop_words": "english"}, ["a"], OptionError, "list of words"),
        ({"vocabulary": ["Good", "good"]}, ["a"], OptionError, "same term"),
        ({"vocabulary": "words.txt"}, ["a"], OptionError, "list of terms"),
        ({"vocabulary": []}, ["a"], OptionError, "empty"),
        ({"vocabulary": {"a": 1}}, ["a"], OptionError, "each used once"),
        ({"use_idf": True, "dtype": np.int64}, ["a"], OptionError, "dtype"),
    ],
)
def test_bad_input_is_explained(options, texts, error, message):
    with pytest.raises(error, match=message):
        BagOfWords(**options).fit(texts)


def test_transform_before_fit():
    with pytest.raises(ValueError, match="not fitted"):
        BagOfWords().transform(["a"])


@pytest.mark.parametrize("analyzer", ["word", "char", "char_wb"])
@pytest.mark.parametrize("mark", "\u00ad\u200b\u200c\u200d\u200e\u2060\ufeff", ids=ascii)
def test_invisible_characters_change_no_term(mark, analyzer):
    plain, marked = "we cooperate, naïvely", f"{mark}we co{mark}operate, {mark} naïvely{mark}"
    bag = BagOfWords(analyzer=analyzer).fit([marked])
    assert list(bag.get_feature_names_out()) == list(BagOfWords(analyzer=analyzer).fit([plain]).get_feature_names_out())
    assert (bag.transform([marked]) != bag.transform([plain])).nnz == 0


def test_a_tokenizer_of_format_1_keeps_its_soft_hyphens():
    assert tokens.Tokenizer().cut(["co\u00adop"]).tokens[-1:] == ["co\u00adop"]


def test_stop_words_may_be_an_array():
    bag = BagOfWords(stop_words=np.array(["a", "the"])).fit(["a cat", "the dog"])
    assert list(bag.vocabulary_) == ["cat", "dog"]


def test_asking_for_idf_after_the_fit_asks_for_another_fit():
    with pytest.raises(AttributeError, match="not fitted"):
        BagOfWords().fit(["a b"]).set_params(use_idf=True).transform(["a"])

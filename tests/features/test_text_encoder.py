from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddsmith import OptionError
from oddsmith.features.text import corpus as recipe
from oddsmith.features.text.corpus import MIXES, Corpus


@pytest.fixture(autouse=True)
def small_samples_count_as_many(monkeypatch):
    monkeypatch.setattr(recipe, "FEW_TEXTS", 0)


def sample(count=80, classes=3, seed=0):
    random = np.random.default_rng(seed)
    words = np.array(["good", "bad", "not", "a", "film", "very", "dull", "!", *(f"w{n}" for n in range(40))])
    shares = 1 / np.arange(1, len(words) + 1)
    texts = [" ".join(random.choice(words, length, p=shares / shares.sum())) for length in random.integers(1, 9, count)]
    return texts, random.integers(0, classes, count).astype(float)


def fit(texts, targets, weights=None, **options):
    weights = np.ones(len(texts)) if weights is None else weights
    return Corpus.count(texts, weights, **options).learn(targets, weights)


def named_rows(encoder, matrix):
    names = encoder.names(np.arange(encoder.n_terms))
    return [{names[column]: row[column] for column in np.flatnonzero(row)} for row in matrix.toarray()]


def assert_same_rows(rows, expected):
    for row, wanted in zip(rows, expected, strict=True):
        assert row == pytest.approx(wanted, abs=2e-5)


def reference_terms(text):
    """Each term's name and its position in a mix, once per occurrence."""
    words, characters = ["<s>", *text.split(), "</s>"], f" {text} "
    phrases = [(" ".join(words[at : at + n]), n - 1) for n in (2, 3) for at in range(len(words) - n + 1)]
    pieces = [(f"[{characters[at : at + n]}]", 3) for n in (3, 4, 5) for at in range(len(characters) - n + 1)]
    return [(word, 0) for word in text.split()] + phrases + pieces


def reference_rows(training, classes, texts, mix):
    held = [set(reference_terms(text)) for text in training]
    frequencies = Counter(term for terms in held for term in terms)
    kept = [term for term, count in frequencies.items() if count >= 2]
    present = np.array([[term in terms for term in kept] for terms in held])
    smoothed = np.array([present[classes == label].sum(axis=0) + 1 for label in np.unique(classes)])
    contrasts = np.ptp(np.log(smoothed / smoothed.sum(axis=1, keepdims=True)), axis=0)
    idf = np.log((1 + len(training)) / (1 + present.sum(axis=0))) + 1
    scales = dict(zip(kept, idf**1.5 * np.sqrt(contrasts), strict=True))
    for text in texts:
        counts = Counter(term for term in reference_terms(text) if term in scales)
        row = {term[0]: (1 + np.log(count)) * scales[term] * mix[term[1]] for term, count in counts.items()}
        yield {name: value / np.linalg.norm(list(row.values())) for name, value in row.items()}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("mix", MIXES)
def test_a_fold_follows_the_formula_on_its_training_rows_alone(classes, mix):
    texts, targets = sample(classes=classes)
    corpus = Corpus.count(texts, np.ones(80))
    encoder = corpus.learn(targets, (np.arange(80) < 60).astype(float)).mixed(mix)
    assert_same_rows(named_rows(encoder, corpus.encode(encoder)), reference_rows(texts[:60], targets[:60], texts, mix))
    new, _ = sample(20, seed=1)
    assert_same_rows(named_rows(encoder, encoder.transform(new)), reference_rows(texts[:60], targets[:60], new, mix))


@pytest.mark.parametrize("options", [{}, {"ngrams": 2}, {"vocabulary": ["good", "not bad"]}], ids=str)
def test_weights_equal_repeated_rows(options):
    texts, targets = sample()
    repeats = np.random.default_rng(0).integers(0, 4, len(texts))
    weighted = fit(texts, targets, repeats.astype(float), **options)
    repeated = fit(np.repeat(texts, repeats), np.repeat(targets, repeats), **options)
    assert_same_rows(named_rows(weighted, weighted.transform(texts)), named_rows(repeated, repeated.transform(texts)))


@pytest.mark.parametrize("unit", [1 / 64, 2.0**-30])
@pytest.mark.parametrize("pattern", [[1.0], [0.25, 0.25, 2.5, 1.0]], ids=["even", "uneven"])
def test_weights_that_average_under_one_are_scaled_up(pattern, unit):
    (texts, targets), weights = sample(), np.resize(pattern, 80)
    small, usual = fit(texts, targets, unit * weights), fit(texts, targets, weights)
    assert_same_rows(named_rows(small, small.transform(texts)), named_rows(usual, usual.transform(texts)))


def test_regression_contrasts_the_rows_above_the_mean_with_the_rest():
    texts, targets = sample(classes=2)
    corpus, weights = Corpus.count(texts, np.ones(80)), np.ones(80)
    measurements = 100 * targets + np.linspace(0, 1, 80)
    np.testing.assert_array_equal(
        corpus.learn(measurements, weights, regression=True).strengths, corpus.learn(targets, weights).strengths
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ngrams": 1}, {"not", "very", "good"}),
        ({"ngrams": 2}, {"not", "very", "good", "not very", "very good"}),
        ({"plain": True}, {"not", "very", "good", "bad"}),
        ({"vocabulary": ["Good", "good", "", "not very", "unseen"]}, {"good", "not very", "unseen"}),
        ({"vocabulary": ["very", "good"], "ngrams": 2}, {"very", "good", "very good"}),
    ],
)
def test_options_choose_the_terms(options, expected):
    encoder = fit(["not very good", "not very good bad"], np.array([0.0, 1.0]), **options)
    assert sorted(encoder.names(np.arange(encoder.n_terms))) == sorted(expected)


def test_one_class_gives_tf_idf_without_contrast():
    encoder = fit(["a b", "a b", "a"], np.zeros(3), ngrams=1)
    b = (1 + np.log(4 / 3)) ** 1.5
    assert_same_rows(
        named_rows(encoder, encoder.transform(["a b"])), [{"a": 1 / np.hypot(1, b), "b": b / np.hypot(1, b)}]
    )


def test_few_texts_keep_the_terms_that_only_one_holds(monkeypatch):
    monkeypatch.undo()
    encoder = fit(["red fox", "blue hen"], np.array([0.0, 1.0]), ngrams=1)
    assert sorted(encoder.names(np.flatnonzero(encoder.is_phrase))) == ["blue", "fox", "hen", "red"]


def test_many_classes_leave_out_the_rarest_terms():
    texts = ["a a b c", "a a b c d", "a b b d"]
    encoder = fit(texts, np.arange(3.0), ngrams=1, n_outputs=recipe.MOST_WEIGHTS // 3)
    assert sorted(encoder.names(np.arange(encoder.n_terms))) == ["a", "b"]


def test_long_texts_get_half_as_many_weights():
    texts = ["a b " * 100 + "c d", "a b " * 100 + "c d"]
    assert fit(texts, np.arange(2.0), ngrams=1, n_outputs=recipe.MOST_WEIGHTS // 8).n_terms == 4
    assert fit(texts, np.arange(2.0), ngrams=1, n_outputs=recipe.MOST_WEIGHTS // 4).n_terms == 2


def test_plain_gives_counts():
    encoder = fit(["a b a", "b"], np.array([0.0, 1.0]), plain=True)
    assert named_rows(encoder, encoder.transform(["a a a b c"])) == [{"a": 3, "b": 1}]


def test_long_texts_get_no_character_ngrams():
    assert fit(["very good " * 75, "very bad " * 75], np.array([0.0, 1.0])).characters is None
    assert fit(["very good " * 74, "very bad " * 75], np.array([0.0, 1.0])).characters is not None


@pytest.mark.parametrize("options", [{}, {"ngrams": 1}, {"ngrams": 3}], ids=str)
@pytest.mark.parametrize("texts", [["", ""], ["a", "b"], ["same text", "same text"]], ids=str)
def test_texts_that_teach_nothing_give_zeros(texts, options):
    encoder = fit(texts, np.array([0.0, 1.0]), **options)
    assert not encoder.transform([*texts, "new"]).toarray().any()
    assert encoder.contributions("a b", np.ones(encoder.n_terms)) == [("a", 0), (" ", 0), ("b", 0)]


@pytest.fixture(scope="module")
def encoder():
    return fit(*sample())


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["good", " ", "NOT a", "ﬁlm", "!", "\n", "…", "´"]) | st.text(max_size=3)).map("".join))
def test_contributions_rebuild_the_text_and_sum_to_its_score(encoder, text):
    weights = np.random.default_rng(0).standard_normal(encoder.n_terms)
    pieces = encoder.contributions(text, weights)
    assert "".join(piece for piece, _ in pieces) == text
    assert sum(value for _, value in pieces) == pytest.approx((encoder.transform([text]) @ weights)[0], abs=1e-12)


@pytest.mark.parametrize(("term", "shares"), [("not good", [0, 0.5, 0.5, 0]), ("[ood]", [0, 0, 1, 0])])
def test_a_term_is_credited_to_the_words_that_it_covers(encoder, term, shares):
    weights = np.array(encoder.names(np.arange(encoder.n_terms))) == term
    text = "ﬁlm   Not good !"
    score = (encoder.transform([text]) @ weights)[0]
    assert score > 0
    values = [value for piece, value in encoder.contributions(text, weights) if piece.strip()]
    assert values == pytest.approx(score * np.array(shares))


def test_mismatched_parts_are_refused(encoder):
    with pytest.raises(ValueError, match="do not match"):
        replace(encoder, strengths=encoder.strengths[1:])
    with pytest.raises(ValueError, match="one column"):
        replace(encoder.characters, columns=encoder.characters.columns[1:])


def test_an_empty_vocabulary_is_refused():
    with pytest.raises(OptionError, match="one word or phrase on each line"):
        Corpus.count(["a"], np.ones(1), vocabulary=["", " "])


@pytest.mark.parametrize(("few_tokens", "kept"), [(7, True), (6, False)])
def test_a_word_of_one_text_is_kept_only_among_few_tokens(monkeypatch, few_tokens, kept):
    monkeypatch.setattr(recipe, "FEW_TEXTS", 1000)
    monkeypatch.setattr(recipe, "FEW_TOKENS", few_tokens)
    encoder = fit(["a good film", "a dull film"], np.array([1.0, 0.0]), ngrams=1)
    assert ("dull" in encoder.names(np.flatnonzero(encoder.is_phrase))) == kept

"""`--embed`, from training to a saved model."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import oddsmith
from oddsmith.data.notes import Notes
from oddsmith.features.text.sentences import Runner
from oddsmith.support.errors import OptionError
from oddsmith.training import pretrained
from tests import toy_encoder
from tests.toy_encoder import BAD, GOOD

EXAMPLES = Path(__file__).parents[2] / "examples"
UNSEEN = ["the film was splendid", "the film was dreadful"]  # training holds only their synonyms


def reviews(n_rows=300):
    """Synthetic. A tenth of the labels are wrong."""
    random = np.random.default_rng(0)
    liked = random.random(n_rows) < 0.5
    fillers = ["a", "the", "film", "was", "plot", "and", "very", "quite"]
    texts = [" ".join([*random.choice(fillers, 4), random.choice((GOOD if own else BAD)[:-1])]) for own in liked]
    return pl.DataFrame({"text": texts, "label": np.where(liked ^ (random.random(n_rows) < 0.1), "yes", "no")})


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return {"text": "text", "embed_model": toy_encoder.write(tmp_path_factory.mktemp("encoder"), eight_bit=True)}


@pytest.fixture(scope="module")
def model(options):
    return oddsmith.train(reviews(), **options)


def test_meaning_is_tuned_and_carries_over_to_unseen_words(model):
    liked, disliked = model.predict_proba(UNSEEN)[:, 1]
    assert liked > 0.7
    assert disliked < 0.3
    assert model.summary.fit.gap <= 1e-6
    assert "C for meaning terms" in model.summary.fit.settings


def test_words_and_meaning_are_one_convex_model(options):
    rows = reviews()
    model = oddsmith.train(rows, C=2, tol=1e-10, **options)
    terms = model.predictor.features.explicit(rows, Notes())
    peer = LogisticRegression(C=2, tol=1e-10, max_iter=1000).fit(terms, rows["label"])
    np.testing.assert_allclose(model.predict_proba(rows), peer.predict_proba(terms), atol=1e-4)


def test_a_prediction_does_not_depend_on_its_batch(model):
    texts = [*UNSEEN, "the plot", "", "quite superb"]
    alone = [pickle.loads(pickle.dumps(model)).predict_proba([text])[0] for text in texts]
    np.testing.assert_allclose(model.predict_proba(texts), alone, rtol=1e-12)


@pytest.mark.parametrize("more", [{}, {"model": "mlp", "hidden": 8}, {"solver": "minibatch"}, {"memory": "2GB"}])
def test_training_embeds_each_text_once(options, monkeypatch, more):
    rows, embedded, vector = reviews(), [], Runner.vector
    monkeypatch.setattr(Runner, "vector", lambda self, text: embedded.append(text) or vector(self, text))
    model = oddsmith.train(rows, **options, **more)
    assert sorted(embedded[1:]) == sorted(set(rows["text"]))  # the first tries the encoder
    assert model.predict(UNSEEN).tolist() == ["yes", "no"]


def test_a_regression_on_two_texts_and_a_number(options, tmp_path):
    rows, random = reviews(400), np.random.default_rng(1)
    rows = rows.select("text", title=pl.col("text").reverse(), size=random.normal(size=len(rows)))
    praised = [rows[name].str.contains_any(GOOD).to_numpy() for name in ("text", "title")]
    rows = rows.with_columns(label=2 * praised[0] - praised[1] + rows["size"] + random.normal(0, 0.1, len(rows)))
    model = oddsmith.train(rows, **options | {"text": ["text", "title"]})
    new = pl.DataFrame({"text": UNSEEN, "title": UNSEEN[::-1], "size": [0.0, 1.0]})
    np.testing.assert_allclose(model.predict(new), [2, 0], atol=0.8)
    for row in model.explain(new):
        named = {reason.term: reason for reason in row.reasons}
        assert named["size"].value == row.row - 1
        assert named["text: (meaning)"].contribution * named["title: (meaning)"].contribution > 0
        assert row.base + sum(reason.contribution for reason in row.reasons) == pytest.approx(row.score)


def test_tags_learn_from_meaning(options):
    praised, plotted = pl.col("text").str.contains_any(GOOD), pl.col("text").str.contains("plot")
    mood = pl.when(praised).then(pl.lit("praise")).otherwise(pl.lit("blame"))
    rows = reviews().with_columns(label=pl.concat_str(mood, pl.when(plotted).then(pl.lit("|plot")), ignore_nulls=True))
    model = oddsmith.train(rows, tags="|", **options)
    assert [list(tags) for tags in model.predict(UNSEEN)] == [["praise"], ["blame"]]


def test_meaning_is_one_reason_beside_the_phrases(model):
    row = model.explain(UNSEEN)[0]
    assert row.reasons[0][:2] == ("text: (meaning)", None)
    assert sum("meaning" in reason.term for reason in row.reasons) == 1
    assert row.base + sum(reason.contribution for reason in row.reasons) == pytest.approx(row.score)


def test_a_saved_model_needs_neither_the_folder_nor_the_hub(tmp_path):
    model = oddsmith.train(reviews(), text="text", C=1, embed_model=toy_encoder.write(tmp_path / "encoder"))
    model.save(tmp_path / "model.odds")
    shutil.rmtree(tmp_path / "encoder")
    script = f"""
import os, sys, oddsmith
model = oddsmith.load("model.odds")
assert "onnxruntime" not in sys.modules
print(model.predict_proba({UNSEEN})[0, 1])
assert "huggingface_hub" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    command = [sys.executable, "-c", "import os; os.environ.pop('ORT_DISABLE_TELEMETRY', None)" + script]
    printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
    assert float(printed) == pytest.approx(model.predict_proba(UNSEEN)[0, 1], abs=1e-12)


def test_nothing_of_the_extra_is_used_without_embed(monkeypatch):
    for library in ("onnxruntime", "tokenizers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, library, None)
    assert oddsmith.train(reviews(), text="text", C=1).predict(["the film was good"]).tolist() == ["yes"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"model": "knn"}, "does not go with --model knn"),
        ({"model": "best"}, "does not go with --model best"),
        ({"C": "inf"}, "need a penalty"),
        ({"cluster": "local"}, "on one machine"),
        ({"text": (), "category": "text"}, "needs a text column"),
    ],
)
def test_what_cannot_be_embedded_is_refused(options, more, message):
    with pytest.raises(OptionError, match=message):
        oddsmith.train(reviews(), **options | more)


def test_rows_that_do_not_fit_in_memory_are_refused(options):
    with pytest.raises(OptionError, match="needs all the rows in memory"):
        oddsmith.train(reviews(5000), memory="1MB", **options)


def test_vectors_that_do_not_fit_in_memory_are_refused(options, monkeypatch):
    monkeypatch.setattr(pretrained, "_BYTES_PER_TERM", 10**6)
    with pytest.raises(OptionError, match="do not fit in --memory 2GB"):
        oddsmith.train(reviews(), memory="2GB", **options)


def test_the_default_encoder_knows_words_that_training_lacks():
    rows = pl.read_csv(EXAMPLES / "reviews.csv", n_rows=200)
    model = oddsmith.train(rows, label="sentiment", embed=True)
    assert not rows["review"].str.contains_any(["magnificent", "atrocious"], ascii_case_insensitive=True).any()
    assert model.predict(["Magnificent!", "Atrocious!"]).tolist() == list(model.classes[::-1])

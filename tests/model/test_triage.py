"""The likeliest few classes, the measures for many classes, and the predictions of held-out rows."""

import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score, top_k_accuracy_score

import oddsmith
from oddsmith.model.predictions import prediction_frames

CLASSES = np.array(list("abcde"))


def blobs(n_rows, seed=0, noise=0.5):
    random = np.random.default_rng(seed)
    classes = random.integers(len(CLASSES), size=n_rows)
    values = np.eye(len(CLASSES))[classes] + noise * random.normal(size=(n_rows, len(CLASSES)))
    return pl.DataFrame(values, schema=list("vwxyz")).with_columns(label=CLASSES[classes])


@pytest.fixture(scope="module")
def model():
    return oddsmith.train(blobs(400), plain=True, C=1)


def test_top_lists_the_likeliest_classes_in_order(model):
    rows = blobs(50, 1)
    chances = model.predict_proba(rows)
    order = np.argsort(-chances, axis=1)[:, :2]
    assert (model.predict(rows, top=2) == CLASSES[order]).all()
    assert (model.predict_proba(rows, top=2) == np.take_along_axis(chances, order, axis=1)).all()
    (frame,) = prediction_frames(model, rows, top=2)
    assert frame.columns == ["prediction", "top_1", "p_top_1", "top_2", "p_top_2"]
    assert frame["top_2"].to_list() == CLASSES[order[:, 1]].tolist()
    assert model.predict(rows, top=9).shape == (50, 5)
    with pytest.raises(oddsmith.OptionError, match="--top must be"):
        model.predict(rows, top=0)


def test_measures_match_scikit_learn(model):
    rows = blobs(500, 2, noise=0.8)
    found, chances, truth = model.test(rows), model.predict_proba(rows), rows["label"].to_numpy()
    assert found.macro_f1 == pytest.approx(f1_score(truth, model.predict(rows), average="macro"))
    assert found.top_3_accuracy == pytest.approx(top_k_accuracy_score(truth, chances, k=3))
    for line in found["by_confidence"]:
        kept = chances.max(axis=1) >= line["confidence"]
        assert line["kept"] == pytest.approx(kept.mean())
        assert line["accuracy"] == pytest.approx(np.mean(CLASSES[chances.argmax(axis=1)][kept] == truth[kept]))


def test_the_interval_of_macro_f1_is_as_wide_as_the_bootstraps(model):
    rows = blobs(600, 3)
    truth, predicted = (np.searchsorted(CLASSES, own) for own in (rows["label"].to_numpy(), model.predict(rows)))
    draws = np.random.default_rng(0).integers(600, size=(150, 600))
    spread = np.std([f1_score(truth[own], predicted[own], average="macro") for own in draws])
    assert np.ptp(model.test(rows).intervals["macro_f1"]) == pytest.approx(2 * 1.96 * spread, rel=0.2)


@pytest.mark.parametrize("options", [{"plain": True, "C": 1}, {"model": "knn", "k": 9}, {"model": "mlp", "hidden": 8}])
def test_held_out_losses_find_flipped_labels_by_their_lines(tmp_path, options):
    rows, flipped = blobs(2500, noise=0.15), np.arange(2500) % 100 == 7
    wrong = CLASSES[np.searchsorted(CLASSES, rows["label"].to_numpy()) - flipped]
    rows.with_columns(label=wrong).write_csv(tmp_path / "rows.csv")
    oddsmith.train(tmp_path / "rows.csv", held_out=tmp_path / "held.csv", **options)
    held = pl.read_csv(tmp_path / "held.csv")
    assert held["label"].to_list() == wrong.tolist()
    assert held["loss"].null_count() == 0
    assert set(held.top_k(25, by="loss")["line"]) == set(np.flatnonzero(flipped) + 2)
    own = [row[f"p_{row['label']}"] for row in held.iter_rows(named=True)]
    assert np.exp(-held["loss"].to_numpy()) == pytest.approx(own)


def test_a_merged_copy_gets_its_originals_prediction_and_a_lone_class_none(tmp_path):
    rows = blobs(200)
    rows = pl.concat([rows, rows[:30], blobs(1, 5).with_columns(label=pl.lit("typo"))])
    model = oddsmith.train(rows, plain=True, held_out=tmp_path / "held.parquet")
    held = pl.read_parquet(tmp_path / "held.parquet")
    assert held["line"].to_list() == list(range(231))
    assert held[200:230].drop("line").equals(held[:30].drop("line"))
    assert held["prediction"].is_null().arg_true().to_list() == [230]
    assert any("no prediction for 1 row" in note for note in model.notes)


def test_a_large_regression_holds_out_every_row(tmp_path):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 9000))
    oddsmith.train({"x": x, "label": 3 * x + noise}, held_out=tmp_path / "held.csv")
    held = pl.read_csv(tmp_path / "held.csv")
    assert held["loss"].to_numpy() == pytest.approx(((held["label"] - held["prediction"]) ** 2).to_numpy())
    assert held["loss"].mean() == pytest.approx(np.mean(noise**2), rel=0.02)


def test_held_out_never_overwrites_the_data(tmp_path):
    blobs(20).write_csv(path := tmp_path / "rows.csv")
    with pytest.raises(oddsmith.OptionError, match="would overwrite"):
        oddsmith.train(path, held_out=path)


def test_a_report_on_the_training_table_lists_held_out_mistakes(tmp_path):
    texts = [f"this {'fine' if row % 2 else 'poor'} thing is number q{row}z" for row in range(120)]
    labels = ["good" if (row % 2 == 1) != (row == 40) else "bad" for row in range(120)]
    pl.DataFrame({"text": texts, "label": labels}).write_csv(path := tmp_path / "rows.csv")
    oddsmith.train(path, C=1e4).save(tmp_path / "model.odds")
    model = oddsmith.load(tmp_path / "model.odds")
    assert model.predict(path).tolist() == labels
    model.report(tmp_path / "page.html", path)
    assert re.findall(r"rows\.csv, line (\d+)", (tmp_path / "page.html").read_text()) == ["42"]

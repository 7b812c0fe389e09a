import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import oddsmith
from oddsmith.data.notes import Notes

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def customers():
    return pl.read_csv(EXAMPLES / "customers.csv")


@pytest.fixture(scope="module")
def model():
    return oddsmith.train(EXAMPLES / "customers.csv", label="churned")


def test_frames_train_the_same_model_as_the_file(model, customers):
    expected = model.predict_proba(customers)
    for frame in (customers, pd.read_csv(EXAMPLES / "customers.csv")):
        np.testing.assert_allclose(oddsmith.train(frame, "churned").predict_proba(frame), expected, atol=1e-6)


def test_rows_may_come_in_any_shape(model, customers):
    rows = customers.head(30).drop("churned")
    expected = model.predict_proba(EXAMPLES / "customers.csv")[:30]
    for shape in (rows, rows.to_dicts(), rows.to_dict(as_series=False), rows.select(reversed(rows.columns))):
        np.testing.assert_allclose(model.predict_proba(shape), expected, atol=1e-12)
    np.testing.assert_allclose(np.vstack([model.predict_proba(row) for row in rows.to_dicts()]), expected, atol=1e-12)
    assert model.predict(rows).tolist() == np.where(expected[:, 1] >= 0.5, "yes", "no").tolist()


def test_a_model_can_be_shared_by_threads_and_sent_to_other_processes(model, customers):
    expected = model.predict_proba(customers)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(pickle.loads(pickle.dumps(model)).predict_proba, customers.iter_slices(100)))
    np.testing.assert_allclose(np.vstack(found), expected, atol=1e-12)


def test_batches_shrink_as_classes_multiply(tmp_path):
    classes = np.arange(500) % 100
    model = oddsmith.train({"x": [f"x{k}" for k in classes], "label": [f"c{k}" for k in classes]}, C=10, category="x")
    pl.DataFrame({"x": [f"x{k % 100}" for k in range(9000)], "filler": "-" * 1000}).write_csv(tmp_path / "long.csv")
    sizes = [len(batch.scores) for batch in model.batches(tmp_path / "long.csv", Notes())]
    assert sum(sizes) == 9000
    assert max(sizes) < 4000
    assert model.predict(tmp_path / "long.csv").tolist() == [f"c{k % 100}" for k in range(9000)]


def test_a_text_model_takes_a_list_of_texts():
    model = oddsmith.train(EXAMPLES / "reviews.csv", "sentiment", ngrams=2, C=10)
    for form in (list, np.array, pl.Series, pd.Series):
        assert model.predict(form(["I loved it", "A waste of time."])).tolist() == ["positive", "negative"]


def test_predictions_have_the_labels_own_type():
    rows = {"x": [0, 1, 2, 3, 4, 5], "label": [2, 2, 2, 10, 10, 10]}
    assert oddsmith.train(rows, C=100, number="x").predict({"x": [0, 5]}).tolist() == [2, 10]


def test_costs_may_be_a_mapping(model, customers):
    chosen = model.predict(customers, cost={("yes", "no"): 4})
    assert ((chosen == "yes") == (model.predict_proba(customers)[:, 1] >= 0.2)).all()


def test_a_misspelt_option_is_named():
    with pytest.raises(oddsmith.OptionError, match="Did you mean 'l1_ratio'"):
        oddsmith.train("unread.csv", l1ratio=1)


def test_a_class_of_one_row_is_learnt_from_and_noted():
    rows = {"x": np.arange(21.0), "label": list("ab" * 10 + "c")}
    model = oddsmith.train(rows, number="x", tol=1e-10)
    assert model.predict_proba(rows).mean(axis=0) == pytest.approx([10 / 21, 10 / 21, 1 / 21], abs=1e-5)
    assert np.isfinite(list(model.validation.measures.values())).all()
    assert model.validation.rows == 21  # the lone row counts, as a miss
    assert any("'c' has 1 row" in note for note in model.notes)


def test_columns_match_by_name_and_an_unseen_level_adds_nothing(caplog):
    a, b, c, y = np.arange(6), np.array([1, 0, 1, 0, 0, 1]), np.array(list("uuvvuv")), [0, 0, 1, 0, 1, 1]
    model = oddsmith.train({"a": a, "b": b, "c": c, "label": y}, number=["a", "b"], plain=True, C=1, tol=1e-12)
    terms = np.c_[(a - a.mean()) / a.std(), (b - b.mean()) / b.std(), c == "u", c == "v"]
    peer = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(terms, y)
    expected = peer.predict_proba([terms[4], terms[4] * [1, 1, 0, 0]])
    found = model.predict_proba([{"b": 0, "a": 4, "c": "u"}, {"b": 0, "a": 4, "c": "w"}])
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert "'w'" in caplog.text


def test_the_same_rows_unscaled_give_the_exact_probabilities(tmp_path):
    rows = ["0 2:1 3:1", "0 1:1 3:1", "1 1:2 2:1 4:1", "0 1:3 4:1", "1 1:4 3:1", "1 1:5 2:1 4:1"]
    (tmp_path / "old.svm").write_text("\n".join(rows))
    (tmp_path / "new.svm").write_text("1 1:4 3:1\n1 1:4 5:1\n")
    model = oddsmith.train(tmp_path / "old.svm", C=1, tol=1e-12)
    assert model.predict_proba(tmp_path / "new.svm")[:, 1] == pytest.approx([0.713669, 0.724565], abs=1e-6)


def test_two_rows_train_without_validation():
    model = oddsmith.train({"x": [0.5, 1.5], "label": ["a", "b"]})
    assert model.validation is None
    assert model.predict({"x": [0.5, 1.5]}).tolist() == ["a", "b"]
    assert any("too few rows" in note for note in model.notes)


def at_chance(model):
    low, high = model.validation.intervals["auc"]
    return abs(model.validation.auc - 0.5) < 0.8 * (high - low)  # about three standard errors


@pytest.mark.parametrize(("name", "label"), [("customers", "churned"), ("reviews", "sentiment")])
def test_shuffled_labels_validate_at_chance(name, label):
    rows = pl.read_csv(EXAMPLES / f"{name}.csv")
    shuffled = np.random.default_rng(0).permutation(rows[label].to_numpy())
    assert at_chance(oddsmith.train(rows.with_columns(pl.Series(label, shuffled)), label))


def test_a_group_stays_on_one_side():
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(150), 8)
    rows = {"person": person, "town": [f"t{k}" for k in person], "x": random.normal(size=1200)}
    rows["label"] = random.integers(2, size=150)[person]
    assert oddsmith.train(rows, drop="person", category="town").validation.auc > 0.9
    grouped = oddsmith.train(rows, group="person", category="town")
    assert at_chance(grouped)
    assert "each 'person' on one side" in grouped.summary.split


def test_duplicates_stay_on_one_side():
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in random.integers(3000, size=12)) for _ in range(600)]
    model = oddsmith.train({"text": texts * 2, "label": np.tile(random.integers(2, size=600), 2)})
    assert at_chance(model)
    assert "duplicates on one side" in model.summary.split


def test_time_validates_on_the_latest_rows():
    random = np.random.default_rng(0)
    day, x = random.permutation(1000), random.normal(size=1000)
    rows = {"day": day, "x": x, "label": (x + random.normal(size=1000) > 0) ^ (day >= 800)}  # the rule turns round
    model = oddsmith.train(rows, time="day", plain=True, C=1)
    assert model.validation.rows == 200
    assert model.validation.auc < 0.3
    assert not model.summary.tuned


def test_latest_rows_of_one_class_tune_nothing():
    random = np.random.default_rng(0)
    day, x = np.arange(300), random.normal(size=300)
    model = oddsmith.train({"t": day, "x": x, "label": (x + random.normal(size=300) > 0) & (day < 200)}, time="t")
    assert model.validation is None
    assert any("no split by --time t" in note for note in model.notes)


def test_a_class_whose_rows_are_all_blank_is_still_validated():
    model = oddsmith.train({"refund": [None] * 200 + list(np.linspace(1, 9, 300)), "label": [0] * 200 + [1] * 300})
    assert (model.validation.rows, model.validation.accuracy) == (500, 1.0)


def test_a_rare_class_is_named_even_when_nothing_can_be_validated():
    model = oddsmith.train({"x": np.linspace(0, 1, 50), "label": ["a"] * 49 + ["b"]})
    assert model.validation is None and "Class 'b' has 1 row" in model.notes[0]


def test_a_date_that_gives_the_label_away_stops_training():
    left = [f"2024-01-{n % 28 + 1:02}" if n % 3 == 0 else None for n in range(300)]
    rows = {"x": np.sin(np.arange(300)), "left_on": left, "label": [day is not None for day in left]}
    with pytest.raises(oddsmith.DataError, match=r"--drop left_on .* --number left_on"):
        oddsmith.train(rows)
    assert oddsmith.train(rows, number="left_on").columns["left_on"] == "date"


def test_the_label_is_a_name_and_not_the_values(customers):
    with pytest.raises(oddsmith.OptionError, match="--label must be a column's name"):
        oddsmith.train(customers, customers["churned"].to_numpy())


def test_neither_a_model_nor_a_page_takes_the_place_of_data(model, tmp_path):
    data, rows = tmp_path / "rows.csv", (EXAMPLES / "customers.csv").read_bytes()
    data.write_bytes(rows)
    for write in (model.save, lambda path: model.report(path, data)):
        with pytest.raises(oddsmith.OptionError):
            write(data)
    assert data.read_bytes() == rows
    for _ in range(2):
        model.save(tmp_path / "any name")

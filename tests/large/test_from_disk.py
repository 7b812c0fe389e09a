"""Training within a memory limit gives the model that training in memory does."""

import io
import json
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression

import oddsmith
from oddsmith import OptionError

SMALL = {"memory": "16MB"}
FIXED = {"plain": True, "C": 1, "tol": 1e-11}


def streamed(data, **options):
    model = oddsmith.train(data, **SMALL, **options)
    assert any("used a sample of" in note for note in model.notes)
    return model


def outputs(model, data):
    return model.predict_proba(data) if len(model.classes) else model.predict(data)


def assert_as_in_memory(data, within=2e-5, **options):
    ours, whole = streamed(data, **options), oddsmith.train(data, **options)
    assert (ours.summary.rows, ours.columns) == (whole.summary.rows, whole.columns)
    assert ours.summary.fit.converged
    np.testing.assert_allclose(ours.summary.base_rates, whole.summary.base_rates)
    np.testing.assert_allclose(outputs(ours, data), outputs(whole, data), atol=within, rtol=0)
    return ours, whole


@pytest.mark.parametrize(
    ("label", "suffix", "options"),
    [
        ("two", "csv", {}),
        ("three", "parquet", {"weight": "mass"}),
        ("amount", "csv", {"no_intercept": True}),
        ("two", "csv", {"l1_ratio": 1, "C": 0.05}),
    ],
)
def test_a_table_gives_the_same_optimum(write, label, suffix, options):
    path = write(label, suffix=suffix)
    ours, whole = assert_as_in_memory(path, **FIXED | options)
    assert ours.predictor.features.names() == whole.predictor.features.names()
    assert "shop=lone" in ours.predictor.features.names()


@pytest.mark.parametrize("label", ["two", "amount"])
def test_standard_errors_come_from_all_rows(write, label):
    ours, whole = assert_as_in_memory(write(label), C=np.inf, drop=["shop", "flag"])
    errors = [[term["std_error"] for term in model.explain().to_dict()["terms"]] for model in (ours, whole)]
    np.testing.assert_allclose(*errors, rtol=1e-5)


@pytest.mark.parametrize("options", [{"plain": True}, {}, {"ngrams": 2}])
def test_texts_get_exactly_the_same_terms(texts, tmp_path, options):
    path = tmp_path / "texts.txt"
    path.write_text("".join(f"__label__{label} {text}\n" for text, label in texts.sort("label").iter_rows()))
    models = assert_as_in_memory(path, C=3, tol=1e-11, **options)
    encoders = [model.predictor.features.encoders[0].text for model in models]
    ours, whole = (dict(zip(e.names(np.arange(e.n_terms)), e._scales, strict=True)) for e in encoders)
    assert ours == pytest.approx(whole, rel=1e-5)


def test_small_weights_count_texts_as_they_do_in_memory(texts):
    weights = np.resize([0.25, 0.25, 2.5, 1.0], len(texts)) / 1024
    assert_as_in_memory(texts.with_columns(w=weights), weight="w", ngrams=1, C=3000, tol=1e-11)


def test_a_vocabulary_too_large_keeps_its_commonest_terms(texts, monkeypatch):
    monkeypatch.setattr("oddsmith.training.out_of_core.population._FEWEST_TERMS", 0)
    model = streamed(texts, C=1)
    assert 0.525 < model.predictor.features.n_terms / (4e6 / 1200 / 3) <= 1
    assert any("commonest terms" in note for note in model.notes)


def test_libsvm_matches_scikit_learn(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(8000, 40)).round(2) * (random.random((8000, 40)) < 0.2)
    X[:-1, -1], X[-1, -1] = 0, 1  # an index that only the last row has
    y = X[:, :5].sum(axis=1) + random.logistic(size=len(X)) > 0
    dump_svmlight_file(X, y, path := str(tmp_path / "rows.svm"))
    expected = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(X, y).predict_proba(X)
    np.testing.assert_allclose(streamed(path, C=1, tol=1e-12).predict_proba(path), expected, atol=1e-5)


def test_sorted_rows_give_the_same_tuned_model(write):
    def repeated(frame):
        return pl.concat([frame, frame.head(500), *[frame.head(1)] * 900])

    shuffled = write(change=lambda frame: repeated(frame).sample(fraction=1, shuffle=True, seed=0))
    first, second = (
        streamed(path, tol=1e-11) for path in (shuffled, write(change=lambda f: repeated(f).sort("label")))
    )
    assert first.summary.fit.settings == pytest.approx(second.summary.fit.settings)
    assert first.validation.log_loss == pytest.approx(second.validation.log_loss, rel=1e-6)
    np.testing.assert_allclose(first.predict_proba(shuffled), second.predict_proba(shuffled), atol=2e-5)


def test_the_tuned_model_is_as_good_as_in_memory(write, tmp_path):
    train, test = write(change=lambda frame: frame.head(9000)), write(change=lambda frame: frame.tail(3000))
    streamed(train).save(tmp_path / "m.odds")
    assert oddsmith.load(tmp_path / "m.odds").test(test).log_loss < oddsmith.train(train).test(test).log_loss + 0.005


def test_results_do_not_depend_on_the_threads(write):
    path = write()
    expected = streamed(path, **FIXED).predictor.weights
    oddsmith.set_threads(1)
    try:
        np.testing.assert_array_equal(streamed(path, **FIXED).predictor.weights, expected)
    finally:
        oddsmith.set_threads(None)


def test_a_class_of_one_row_is_learnt(write):
    model = streamed(write("three", lambda frame: frame.with_columns(frame["label"].clone().scatter(11_111, "odd"))))
    assert model.classes.tolist() == ["low", "mid", "odd", "top"]
    assert model.gap <= 1e-6


def test_numbers_that_turn_into_codes_are_read_again(write):
    codes = [str(row % 7) if row < 11_000 else f"k{row % 5}" for row in range(12_000)]
    ours, _ = assert_as_in_memory(write(change=lambda frame: frame.with_columns(size=pl.Series(codes))), **FIXED)
    assert ours.columns["size"] == "category"


def test_kinds_do_not_depend_on_the_batches(write):
    """Within a batch, every city differs and every reply is new."""
    rows = np.arange(12_000)
    cities, replies = [f"city{k}" for k in rows % 5000], [f"a stock reply {k}" for k in rows % 40]
    path = write(change=lambda frame: frame.with_columns(city=pl.Series(cities), reply=pl.Series(replies)))
    columns = streamed(path, plain=True, C=1).columns
    assert (columns["city"], columns["reply"]) == ("category", "category")


def test_standard_input_is_read_once(write, monkeypatch):
    path = write()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    ours = streamed("-", **FIXED)
    np.testing.assert_allclose(ours.predict_proba(path), oddsmith.train(path, **FIXED).predict_proba(path), atol=2e-5)


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("two", {"solver": "minibatch", "C": 1}),
        ("amount", {"solver": "gd", "C": 1, "epochs": 50}),
        ("three", {"model": "perceptron", "epochs": 10}),
    ],
)
def test_descent_is_not_misled_by_sorted_rows(write, label, options):
    path = write(label, lambda frame: frame.sort("label"))
    ours, whole = (model.test(path) for model in (streamed(path, **options), oddsmith.train(path, **options)))
    assert (ours.log_loss or ours.rmse) < 1.03 * (whole.log_loss or whole.rmse)


def test_a_network_is_not_misled_by_sorted_rows(write):
    """In memory a table gets an ensemble, so the twin is the one network that the same rows give when shuffled."""
    options, losses = {"model": "mlp", "hidden": 16, "epochs": 30}, []
    for arrange in (lambda frame: frame.sort("label"), lambda frame: frame):
        path = write("two", arrange)
        losses.append(streamed(path, **options).test(path).log_loss)
    assert losses[0] < 1.03 * losses[1]


@pytest.mark.parametrize("options", [{"model": "knn"}, {"model": "best"}, {"firth": True}])
def test_what_cannot_stream_is_refused(write, options):
    with pytest.raises(OptionError, match="needs all the rows in memory, and they do not fit in --memory 16MB"):
        streamed(write(), **options)


def test_clustered_errors_are_refused_before_any_workers_start(write):
    with pytest.raises(OptionError, match=r"--errors cluster .* does not go with --cluster"):
        oddsmith.train(write(), cluster="local", C=float("inf"), errors="cluster", group="shop")


def test_separated_classes_are_not_gathered(write):
    with pytest.raises(OptionError, match="seem to be separated"):
        streamed(write(), C=np.inf)  # by the level that one row has


def test_a_file_may_begin_with_many_rows_that_have_no_label(write):
    path = write(change=lambda frame: frame.with_columns(label=frame["label"].clone().scatter(np.arange(5000), None)))
    assert oddsmith.train(path, plain=True, C=1, memory="1MB").summary.rows == 7000


def test_a_key_of_json_may_first_occur_late(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    rows = [
        {"a": random.normal(), "label": int(random.integers(2))} | ({"b": 1, "c": "xy"[n % 2]} if n > 5000 else {})
        for n in range(6000)
    ]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    whole, streamed = (oddsmith.train(path, plain=True, C=1, memory=limit) for limit in ("1GB", "1MB"))
    assert streamed.columns == whole.columns and whole.columns["b"] != "ignored"
    expected = whole.predict_proba(path)
    monkeypatch.setattr("oddsmith.model.model.batch_bytes", lambda schema: 10_000)
    np.testing.assert_allclose(streamed.predict_proba(path), expected, atol=1e-3)


def test_the_scores_of_many_classes_count_against_the_limit():
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"x": random.normal(size=6000), "target": random.integers(150, size=6000)})
    whole, ours = (oddsmith.train(frame, task="classify", plain=True, C=1, memory=limit) for limit in ("2GB", "100MB"))
    assert "sample" in " ".join(ours.notes) and "sample" not in " ".join(whole.notes)
    assert ours.test(frame).log_loss == pytest.approx(whole.test(frame).log_loss, rel=1e-5)

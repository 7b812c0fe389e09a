from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import oddsmith
from oddsmith.data.notes import Notes
from oddsmith.model.predictors import network as predictor
from oddsmith.model.predictors.numbers import NumberInputs

QUICK = {"model": "mlp", "hidden": (32, 16)}


def checkerboard(n_rows, seed=0, noise=0.0):
    """Synthetic, with columns on very different scales."""
    random = np.random.default_rng(seed)
    a, b = random.uniform(-1, 1, (2, n_rows))
    inside = (a * b > 0) ^ (random.random(n_rows) < noise)
    return pl.DataFrame({"a": a * 1e4 + 1.7e9, "b": b * 1e-3, "label": np.where(inside, "in", "out")})


def test_it_learns_what_a_line_cannot_and_is_calibrated(tmp_path):
    model, unseen = oddsmith.train(checkerboard(4000, noise=0.1), **QUICK), checkerboard(4000, seed=1, noise=0.1)
    result = model.test(unseen)
    assert result.accuracy > 0.87 and result.calibration_error < 0.04
    assert model.validation.log_loss == pytest.approx(result.log_loss, abs=0.05)
    model.save(tmp_path / "network.odds")
    assert (oddsmith.load(tmp_path / "network.odds").predict_proba(unseen) == model.predict_proba(unseen)).all()
    assert np.isfinite(model.predict_proba({"a": [1e300], "b": [-1e300]})).all()


def test_numbers_enter_softly_clipped_and_as_ramps():
    starts, ends = np.array([0.0, 0.0, 1.0]), np.array([-2.0, 1.0, 5.0])
    numbers = NumberInputs(np.array([0, 1]), np.array([3, 0]), starts, ends, 0.5)
    found = numbers.of(np.array([[-1.0, 4.0], [2.0, 1e300]]))
    expected = [[-3 / 10**0.5, 2.4, 0.25, 0, 0], [6 / 13**0.5, 3, 0, 0.5, 0.125]]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_sharp_threshold_in_a_heavy_tail_is_found():
    def rows(seed):
        x = np.random.default_rng(seed).lognormal(0, 3, (1000, 3))
        return pl.DataFrame(x).with_columns(label=(x[:, 0] > 0.2) & (x[:, 0] < 0.6))

    assert oddsmith.train(rows(0), number="column_0", epochs=30, **QUICK).test(rows(1)).accuracy > 0.97


def test_a_held_out_row_shapes_nothing_of_the_network_that_scores_it():
    rows = checkerboard(100)
    moved = rows.with_columns(rows["b"].clone().scatter(0, 3e-3))
    before, after = (oddsmith.train(own, epochs=1, **QUICK).predictor.networks for own in (rows, moved))
    same = [
        (one.network.weights[0] == other.network.weights[0]).all() for one, other in zip(before, after, strict=True)
    ]
    assert len(same) == 5 and sum(same) == 1


def test_an_ensemble_speaks_once_of_the_range_of_all_its_rows():
    rows, notes = checkerboard(100), Notes()
    ensemble = oddsmith.train(rows, epochs=1, **QUICK).predictor
    ensemble.scores(rows, notes)
    assert not list(notes)
    ensemble.scores(rows[:3].with_columns(b=1.0), notes)
    (note,) = notes
    assert "clipped" in note and "3 rows" in note


def test_many_levels_beside_a_number_are_read_alike_in_any_batch():
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"x": random.normal(size=600), "shop": random.integers(60, size=600)})
    rows = rows.with_columns(label=(pl.col("x").abs() > 1) | (pl.col("shop") < 10))
    model = oddsmith.train(rows, category="shop", epochs=20, **QUICK)
    assert model.test(rows).accuracy > 0.95
    np.testing.assert_allclose(model.predict_proba(rows[:1]), model.predict_proba(rows)[:1], atol=1e-6)


def test_with_a_time_one_network_is_refitted_on_the_latest_rows_too():
    rows = checkerboard(500).with_row_index("day")
    model = oddsmith.train(rows, time="day", epochs=40, **QUICK)
    assert "networks" not in model.summary.fit.settings and model.predictor.inputs.numbers
    assert model.test(checkerboard(500, seed=1).with_row_index("day")).accuracy > 0.9


def test_noise_gets_a_short_run_and_no_confidence():
    model = oddsmith.train(checkerboard(600, noise=0.5), model="mlp")
    assert model.summary.fit.settings["epochs"] < 20
    assert model.test(checkerboard(2000, seed=1, noise=0.5)).log_loss < np.log(2) + 0.01


def test_a_regression_far_from_zero():
    x = np.random.default_rng(0).uniform(0, 6, 2000)
    model = oddsmith.train({"x": x, "label": 1e9 + np.sin(x)}, task="regress", **QUICK)
    assert model.predict({"x": [2.0, 5.0]}) - 1e9 == pytest.approx(np.sin([2, 5]), abs=0.03)


def test_weights_count():
    rows = {"c": ["u"] * 1200 + ["v"] * 1200, "label": ([0] * 600 + [1] * 600) * 2, "w": [1] * 1800 + [3] * 600}
    model = oddsmith.train(rows, weight="w", **QUICK)
    assert model.predict_proba({"c": ["u", "v"]})[:, 1] == pytest.approx([0.5, 0.75], abs=0.04)


def test_text_is_read_through_its_commonest_terms(monkeypatch):
    monkeypatch.setattr(predictor, "MOST_SPARSE_TERMS", 500)
    random = np.random.default_rng(0)
    topics = random.integers(3, size=900)
    texts = [
        f"{('cats', 'dogs', 'hens')[t]} " + " ".join(f"w{w}" for w in random.integers(900, size=8)) for t in topics
    ]
    model = oddsmith.train({"text": texts, "label": topics}, text="text", ngrams=1, epochs=20, **QUICK)
    assert any("500 commonest" in note for note in model.notes)
    assert model.predict_proba({"text": ["hens w1 w2", "cats w3 w4"]}).argmax(axis=1).tolist() == [2, 0]


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_libsvm_values_of_any_size(tmp_path, size):
    points = np.random.default_rng(0).normal(size=(400, 2))
    path = tmp_path / "rows.svm"
    path.write_text("".join(f"{int(a * b > 0)} 3:{a * size} 90:{b * size}\n" for a, b in points))
    assert oddsmith.train(path, epochs=60, **QUICK).test(path).accuracy > 0.93


def test_inputs_do_not_depend_on_storage():
    values = sparse.random_array((50, 6), density=0.4, format="csr", rng=0) * 100
    for source in (values, values.toarray()):
        inputs = predictor.NetworkInputs.learn(source)
        np.testing.assert_allclose(sparse.csr_array(inputs.of(values)).toarray(), inputs.of(values.toarray()))


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "gd", "epochs": 1500, "schedule": "constant"},
        {"solver": "sgd", "epochs": 60},
        {"solver": "minibatch", "schedule": "step", "batch_size": 10, "epochs": 60},
        {"solver": "momentum", "schedule": "inverse_time", "epochs": 60},
        {"solver": "adam", "rate": 0.02, "epochs": 30},
    ],
    ids=lambda options: options["solver"],
)
def test_every_solver_learns(options):
    model = oddsmith.train(checkerboard(300), **QUICK, **options)
    settings = model.summary.fit.settings
    assert settings["hidden"] == "32,16" and settings["epochs"] <= options["epochs"]
    assert model.test(checkerboard(500, seed=1)).accuracy > 0.9


def test_a_rate_that_diverges_is_named():
    with pytest.raises(oddsmith.DivergenceError, match="--rate="):
        oddsmith.train(checkerboard(300), rate=1e6, **QUICK)


def test_too_few_rows_to_validate():
    model = oddsmith.train({"x": [0.5, 4.5, 9.5], "label": ["a", "b", "c"]}, model="mlp")
    assert model.validation is None and model.predict({"x": [9.0]}).tolist() == ["c"]


def test_parts_that_do_not_fit_together_are_refused():
    stored = oddsmith.train(checkerboard(100), epochs=1, **QUICK).predictor.networks[0]
    numbers = stored.inputs.numbers
    with pytest.raises(ValueError, match="do not match the terms"):
        replace(stored, inputs=replace(stored.inputs, numbers=replace(numbers, terms=numbers.terms + 5)))
    with pytest.raises(ValueError, match="does not match its"):
        replace(stored, inputs=replace(stored.inputs, numbers=None))
    with pytest.raises(ValueError, match="no width"):
        replace(numbers, ends=numbers.starts)
    with pytest.raises(ValueError, match="do not make a network"):
        replace(stored.network, weights=stored.network.weights[::-1])

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

import oddsmith
from oddsmith.data.notes import Notes


def checkerboard(n_rows, seed=0, noise=0.0):
    """Synthetic, with columns on very different scales."""
    random = np.random.default_rng(seed)
    a, b, c = random.uniform(-1, 1, (3, n_rows))
    positive = (a * b * c > 0) ^ (random.random(n_rows) < noise)
    return pl.DataFrame({"a": a * 1e4 + 1.7e9, "b": b * 1e-3, "c": c, "label": np.where(positive, "in", "out")})


def test_it_learns_what_a_line_cannot_and_is_calibrated():
    model = oddsmith.train(checkerboard(4000, noise=0.1), model="knn")
    result = model.test(checkerboard(4000, seed=1, noise=0.1))
    assert result.accuracy > 0.82
    assert result.calibration_error < 0.05
    assert model.validation.log_loss == pytest.approx(result.log_loss, abs=0.04)
    assert any("holds the training rows" in note for note in model.notes)


@pytest.mark.parametrize(("metric", "name"), [("euclidean", "euclidean"), ("manhattan", "cityblock")])
def test_neighbours_are_the_nearest_standardised_rows(metric, name):
    rows, asked = checkerboard(300), checkerboard(40, seed=2).drop("label")
    model = oddsmith.train(rows, model="knn", k=1, metric=metric)
    X = rows.drop("label").to_numpy()
    nearest = cdist((asked.to_numpy() - X.mean(0)) / X.std(0), (X - X.mean(0)) / X.std(0), name).argmin(axis=1)
    assert model.predictor.neighbors(asked, Notes())[1][:, 0].tolist() == nearest.tolist()
    assert model.predict(asked).tolist() == rows["label"][nearest].to_list()


def test_repeated_rows_all_vote_with_their_weights():
    rows = {"c": ["u"] * 600 + ["v"] * 600, "label": ([0] * 300 + [1] * 300) * 2, "w": [1] * 900 + [3] * 300}
    model = oddsmith.train(rows, model="knn", weight="w")
    assert model.predict_proba({"c": ["u", "v"]})[:, 1] == pytest.approx([0.5, 0.75], abs=0.04)


def test_a_regression():
    x = np.random.default_rng(0).uniform(0, 20, 1500)
    model = oddsmith.train({"x": x, "label": 1000 + np.sin(x)}, model="knn")
    assert model.predict({"x": [2.0, 11.0]}) == pytest.approx(1000 + np.sin([2, 11]), abs=0.02)


def test_too_few_rows():
    rows = {"x": [0.5, 1.5, 9.5], "label": ["a", "b", "c"]}
    assert oddsmith.train(rows, model="knn").predict({"x": [9.0]}).tolist() == ["c"]
    with pytest.raises(oddsmith.OptionError, match="--k 4 is more than the 3 training rows"):
        oddsmith.train(rows, model="knn", k=4)


@pytest.mark.parametrize("source", ["customers", "reviews", "libsvm", "idx"])
def test_a_saved_model_predicts_the_same(source, tmp_path, request):
    data, label = request.config.rootpath / "examples" / f"{source}.csv", None
    pixels = np.random.default_rng(0).integers(0, 256, (90, 16), np.uint8)
    if source == "libsvm":
        lines = (
            f"{row % 3} {row % 3 + 1}:{value / 7} {value + 9}:1\n" for row, value in enumerate(pixels[:, 0].tolist())
        )
        (data := tmp_path / "rows.libsvm").write_text("".join(lines))
    elif source == "idx":
        data, label = tmp_path / "a-images-idx3-ubyte", str(tmp_path / "a-labels-idx1-ubyte")
        data.write_bytes(np.array([0x803, 90, 4, 4], ">i4").tobytes() + pixels.tobytes())
        (tmp_path / label).write_bytes(np.array([0x801, 90], ">i4").tobytes() + (pixels[:, 0] // 86).tobytes())
    else:
        label = {"customers": "churned", "reviews": "sentiment"}[source]
    model = oddsmith.train(data, label, model="knn")
    model.save(tmp_path / "model.odds")
    np.testing.assert_array_equal(oddsmith.load(tmp_path / "model.odds").predict_proba(data), model.predict_proba(data))


def test_stored_labels_that_would_index_outside_the_classes_are_refused():
    predictor = oddsmith.train(checkerboard(50), model="knn").predictor
    with pytest.raises(ValueError, match="unknown class"):
        replace(predictor, targets=predictor.targets + 1)


def test_letter_reaches_95_percent(public_data):
    rows = pl.read_csv(public_data / "letter/letter-recognition.data", has_header=False)
    assert oddsmith.train(rows[:16_000], rows.columns[0], model="knn").test(rows[16_000:]).accuracy >= 0.95

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit, softmax

import oddsmith
from oddsmith.data.notes import Notes
from oddsmith.training.linear import bands, uncertainty

EXAMPLES = Path(__file__).parents[2] / "examples"


def table(n_rows=1500, n_classes=2):
    """`strong` matters most, then `weak` and `colour`, and `noise` not at all."""
    random = np.random.default_rng(0)
    strong, weak, noise = random.standard_normal((3, n_rows))
    colour = random.choice(["blue", "green", "red"], n_rows)
    score = 2.5 * strong + 1.1 * weak + 0.9 * (colour == "red") + random.logistic(size=n_rows)
    y = np.digitize(score, np.quantile(score, np.arange(1, n_classes) / n_classes)) if n_classes else score
    return pl.DataFrame({"noise": noise, "weak": 1e4 * weak + 1e6, "colour": colour, "strong": strong / 100, "y": y})


def design(frame):
    return np.c_[
        np.ones(len(frame)), frame["noise", "weak", "strong"], *(frame["colour"] == c for c in ("green", "red"))
    ]


def totals(rows):
    return [row.base + sum(reason.contribution for reason in row.reasons) for row in rows]


@pytest.mark.parametrize(("n_classes", "peer"), [(0, sm.OLS), (2, sm.Logit), (3, sm.MNLogit)])
def test_unpenalised_tables_match_statsmodels_after_a_round_trip(n_classes, peer, tmp_path):
    frame = table(400, n_classes)
    oddsmith.train(frame, "y", plain=True, C=np.inf).save(tmp_path / "m.odds")
    explanation = oddsmith.load(tmp_path / "m.odds").explain()
    truth = peer(frame["y"].to_numpy(), design(frame)).fit(**({"disp": 0} if n_classes else {}))
    found = [[term.weight, term.std_error, term.p_value] for term in explanation.terms]
    assert found == pytest.approx(
        np.transpose([v.T.ravel() for v in (truth.params, truth.bse, truth.pvalues)]), rel=1e-4
    )
    assert explanation.statistics["aic"] == pytest.approx(truth.aic)


def test_an_effects_band_is_the_standard_error_of_its_distance_from_the_mean():
    frame = table(400)
    explanation = oddsmith.train(frame, "y", plain=True, C=np.inf).explain()
    curve, slope = explanation.effects[0], next(term for term in explanation.terms if term.term == "strong")
    distances = curve.points - np.average(curve.points, weights=curve.counts)
    assert (curve.column, curve.counts.sum()) == ("strong", 400)
    assert curve.effect[:, 0] == pytest.approx(slope.weight * distances)
    assert curve.std_error[:, 0] == pytest.approx(slope.std_error * np.abs(distances))


@pytest.mark.parametrize("options", [{"C": 1}, {"solver": "sgd"}, {"l1_ratio": 1, "C": 1}], ids=str)
def test_weights_are_in_the_columns_own_units(options):
    frame = table()
    model = oddsmith.train(frame, "y", plain=True, **options)
    weights = {term.term: term.weight for term in model.explain().terms}
    scores = weights["intercept"] + sum(weights[name] * frame[name].to_numpy() for name in ("noise", "weak", "strong"))
    scores += [weights[f"colour={colour}"] for colour in frame["colour"]]
    assert expit(scores) == pytest.approx(model.predict_proba(frame)[:, 1], abs=1e-6)


@pytest.mark.parametrize("kind", ["linear", "mlp", "knn"])
def test_columns_are_ranked_by_their_effect(kind):
    model = oddsmith.train(table(), "y", model=kind)
    columns = model.explain().columns
    assert [line.column for line in columns[:2]] == ["strong", "weak"]
    assert kind == "knn" or [line.importance for line in columns] == pytest.approx([2.5, 1.1, 0.42, 0], abs=0.45)
    if kind == "mlp":
        assert model.explain(table().with_columns(strong=0.0)).columns[-1] == ("strong", pytest.approx(0, abs=1e-6))


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_reasons_sum_to_the_score(n_classes):
    frame = table(600, n_classes)
    model = oddsmith.train(frame, "y")
    new = frame.head(5).with_columns(colour=pl.Series(["red", "pink", None, "blue", "red"]), weak=None)
    rows = model.explain(new)
    assert totals(rows) == pytest.approx([row.score for row in rows], abs=1e-12)
    assert [row.prediction for row in rows] == model.predict(new).tolist()
    assert {reason.term: reason.value for reason in rows[1].reasons}.items() >= {
        ("colour", "pink"),
        ("weak", None),
    }
    if n_classes == 3:
        scores = next(model.batches(new, Notes())).scores
        assert softmax(scores, axis=1) == pytest.approx(model.predict_proba(new))
        assert totals(rows) == pytest.approx(scores.max(axis=1))


def test_pairs_are_shared_out_between_their_columns():
    random = np.random.default_rng(1)
    x, on = random.uniform(0, 4, 4000), random.integers(0, 2, 4000)
    frame = pl.DataFrame({"x": x, "switch": np.where(on, "on", "off"), "y": 4 * x * on + random.normal(0, 0.2, 4000)})
    model = oddsmith.train(frame, "y")
    curves = {curve.column: curve for curve in model.explain().effects}
    assert model.summary.fit.settings["pairs"] == 1
    assert curves["x"].effect[:, 0] == pytest.approx(2 * (curves["x"].points - 2), abs=0.3)
    assert curves["switch"].effect[:, 0] == pytest.approx([-4, 4], abs=0.3)
    (row,) = model.explain({"x": 3.0, "switch": "on"})
    shapley = {"x": 4 * (3 - 2) * (1 + 0.5) / 2, "switch": 4 * (1 - 0.5) * (3 + 2) / 2}
    assert {reason.term: reason.contribution for reason in row.reasons} == pytest.approx(shapley, abs=0.3)
    assert totals([row]) == pytest.approx([row.score], abs=1e-12)


def test_phrases_and_the_reasons_of_a_text():
    model = oddsmith.train(EXAMPLES / "reviews.csv", "sentiment")
    explanation = model.explain()
    negative, positive = ([p.phrase for p in explanation.phrases if p.output == name] for name in model.classes)
    assert {"terrible", "not good"} <= set(negative) and {"brilliant", "not boring"} <= set(positive)
    assert "review: terrible" in [term.term for term in explanation.terms] and "not good" in str(explanation)
    rows = model.explain(["the acting was terrible", ""])
    assert "terrible" in rows[0].reasons[0].term
    assert totals(rows) == pytest.approx([row.score for row in rows], abs=1e-12)


@pytest.mark.parametrize("kind", ["linear", "mlp"])
def test_a_sparse_files_columns_keep_their_own_numbers(kind, tmp_path):
    random = np.random.default_rng(2)
    values = random.standard_normal((500, 15))
    lines = [f"{int(row[4] > 0)} " + " ".join(f"{3 * j + 1}:{v:.3f}" for j, v in enumerate(row)) for row in values]
    (path := tmp_path / "rows.svm").write_text("\n".join(lines))
    model = oddsmith.train(path, model=kind)
    assert model.explain().columns[0].column == "13"
    if kind == "linear":
        rows = model.explain(path)
        assert totals(rows) == pytest.approx([row.score for row in rows], abs=1e-9)


def test_neighbours_are_the_nearest_training_rows():
    frame = pl.DataFrame({"x": np.arange(40) ** 1.5, "y": ["low"] * 20 + ["high"] * 20})
    rows = oddsmith.train(frame, "y", model="knn", k=3).explain({"x": 20**1.5})
    assert [(n.training_row, n.label) for n in rows[0].neighbors] == [(21, "high"), (20, "low"), (22, "high")]
    assert rows[0].neighbors[1].values == {"x": pytest.approx(19**1.5)} and "x=82.8" in str(rows)


@pytest.mark.parametrize("scale", [1e-300, 1e200])
@pytest.mark.parametrize(("n_classes", "options"), [(0, {"C": np.inf}), (2, {"C": np.inf}), (2, {"firth": True})])
def test_a_columns_unit_changes_only_the_unit_of_its_interval(n_classes, options, scale):
    frame = table(200, n_classes).select("noise", "weak", "y")
    usual, scaled = (
        oddsmith.train(frame.with_columns(pl.col("noise") * unit), "y", **options).explain().terms[1]
        for unit in (1.0, scale)
    )
    assert [scaled.std_error * scale, scaled.low * scale, scaled.p_value] == pytest.approx(
        [usual.std_error, usual.low, usual.p_value], rel=1e-5
    )


def test_an_odds_ratio_near_one_is_not_printed_as_one():
    explanation = oddsmith.train(table(), "y", C=np.inf).explain()
    (line,) = (row for row in explanation.weight_tables()[0].rows if row[0] == "weak")
    assert float(line[5]) - 1 == pytest.approx(float(line[1]), rel=0.05)


def test_intervals_say_what_they_assume_of_weights_and_groups():
    frame = table(300).with_columns(w=pl.col("noise").abs(), shop=pl.int_range(300) // 10)
    weights, groups = oddsmith.train(frame, "y", C=np.inf, weight="w", group="shop", errors="classical").explain().notes
    assert "'w' as a count" in weights
    assert "one 'shop'" in groups


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_bands_beside_a_text_are_close_to_those_of_the_whole_covariance(n_classes, monkeypatch):
    frame, random = table(500, n_classes), np.random.default_rng(1)
    words = random.zipf(1.15, (500, 30)) % 1000
    notes = [f"{colour} " + " ".join(f"w{w}" for w in own) for colour, own in zip(frame["colour"], words, strict=True)]

    def errors(most):
        for module in (bands, uncertainty):
            monkeypatch.setattr(module, "MOST_JOINT_WEIGHTS", most)
        found = oddsmith.train(frame.with_columns(note=pl.Series(notes)), "y", text="note", ngrams=1).explain()
        return np.concatenate([curve.std_error for curve in found.effects]), found.terms[0].std_error

    (exact, of_term), (rough, of_no_term) = errors(10_000), errors(400 * (3 if n_classes == 3 else 1))
    assert of_term > 0
    assert of_no_term is None
    assert rough == pytest.approx(exact, rel=0.1)

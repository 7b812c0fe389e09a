"""`train` on counts, amounts and shares, and prediction intervals. The rows are synthetic, except the public files."""

import math

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import mean_tweedie_deviance

import oddsmith
from oddsmith import DataError, OptionError, SeparationError
from oddsmith.model.predictions import prediction_frames


def compound(random, means, power=1.5, dispersion=3.0):
    draws = random.poisson(means ** (2 - power) / (dispersion * (2 - power)))
    return random.gamma(draws * (2 - power) / (power - 1), dispersion * (power - 1) * means ** (power - 1))


LABELS = {
    "normal": lambda random, score: 50 + 10 * score + random.normal(size=len(score)),
    "poisson": lambda random, score: random.poisson(np.exp(score + 1)),
    "gamma": lambda random, score: random.gamma(4, 250 * np.exp(score)),
    "tweedie": lambda random, score: compound(random, 3 * np.exp(score)),
    "binomial": lambda random, score: random.binomial(30, expit(2 * score)) / 30,
}


def rows_of(family, n=2000, seed=0):
    random = np.random.default_rng(seed)
    (a, b), shop = random.normal(size=(2, n)), random.integers(3, size=n)
    label = LABELS[family](random, 0.6 * a - 0.4 * b + 0.3 * shop)
    return pl.DataFrame({"a": a, "b": b, "shop": [f"s{k}" for k in shop], "label": label})


def policies(n=3000, seed=0):
    random = np.random.default_rng(seed)
    a, years = random.normal(size=n), random.uniform(0.05, 3, n)
    return pl.DataFrame({"a": a, "years": years, "label": random.poisson(years * np.exp(0.5 * a - 1))})


@pytest.mark.parametrize("family", LABELS)
def test_the_family_that_made_the_labels_is_chosen_and_certified(family, tmp_path):
    model = oddsmith.train(rows_of(family), task="regress")
    assert (model.response.family_name, model.gap <= 1e-6) == (family, True)
    assert any(f"The {family} family" in note for note in model.notes) == (family != "normal")
    model.save(tmp_path / "m.odds")
    fresh, loaded = rows_of(family, 4000, 1), oddsmith.load(tmp_path / "m.odds")
    assert loaded.predict_interval(fresh, 0.8) == pytest.approx(model.predict_interval(fresh, 0.8))
    found = loaded.test(fresh)
    assert found.total_ratio == pytest.approx(1, abs=0.06)
    assert 0.87 < found.coverage < (0.96 if family == "tweedie" else 0.94)
    loaded.report(tmp_path / "page.html", fresh[:200])
    assert ("×" in (tmp_path / "page.html").read_text(encoding="utf-8")) >= (loaded.link == "log")


@pytest.mark.parametrize("power", [1.3, 1.7])
def test_tweedies_power_is_tuned(power):
    random = np.random.default_rng(0)
    a = random.normal(size=4000)
    model = oddsmith.train({"a": a, "label": compound(random, np.exp(a), power, 8.0)}, family="tweedie", plain=True)
    assert model.summary.fit.settings["power"] == pytest.approx(power, abs=0.11)


@pytest.mark.parametrize("family", ["poisson", "gamma", "tweedie", "binomial"])
def test_an_unpenalised_fit_is_statsmodels(family):
    rows = rows_of(family, 500)
    model = oddsmith.train(rows, family=family, C=math.inf)
    log, peers = sm.families.links.Log(), sm.families
    peer_family = {"poisson": peers.Poisson(), "gamma": peers.Gamma(log), "binomial": peers.Binomial()}.get(
        family, peers.Tweedie(log, model.summary.fit.settings.get("power", 1.5))
    )
    X = np.c_[np.ones(500), rows["a"], rows["b"], rows["shop"] == "s1", rows["shop"] == "s2"]
    peer = sm.GLM(rows["label"].to_numpy(), X, peer_family).fit(scale="X2", tol=1e-13)
    terms = model.explain().terms
    assert [term.weight for term in terms] == pytest.approx(peer.params, rel=1e-6)
    assert [term.std_error for term in terms] == pytest.approx(peer.bse, rel=1e-6)
    assert model.test(rows).deviance == pytest.approx(peer.deviance / 500, rel=1e-6)


def test_an_unpenalised_fit_stays_least_squares_unless_asked():
    assert oddsmith.train(rows_of("gamma", 300), plain=True, C=math.inf).summary.fit.method == "linear regression"


def test_the_published_insurance_fit_is_reproduced(public_data):
    path = public_data / "insurance/mass-insurance.csv.gz"
    explanation = oddsmith.train(path, exposure="Holders", category="District", C=math.inf).explain()
    assert [term.weight for term in explanation.terms[1:4]] == pytest.approx([0.025868, 0.038524, 0.234205], abs=1e-6)
    assert explanation.statistics["deviance"] == pytest.approx(51.42003, abs=1e-5)
    assert explanation.to_dict()["terms"][3]["factor"] == pytest.approx(math.exp(0.234205))
    assert "1.264" in str(explanation)


@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 1}, {"model": "mlp"}, {"model": "best"}, {"memory": "1MB"}, {"memory": "1MB", "model": "mlp"}],
    ids=str,
)
def test_an_exposure_scales_the_mean(options, tmp_path):
    policies(6000).write_csv(tmp_path / "policies.csv")
    model, fresh = oddsmith.train(tmp_path / "policies.csv", exposure="years", **options), policies(seed=1)
    once, twice = model.predict({"a": [0.0, 0.0], "years": [1, 2]})
    assert (once, twice) == (pytest.approx(math.exp(-1), rel=0.15), pytest.approx(2 * once))
    found = model.test(fresh)
    assert found.deviance == pytest.approx(mean_tweedie_deviance(fresh["label"], model.predict(fresh), power=1))
    guesses = model.summary.base_rates[0] * fresh["years"]
    assert found.baseline["deviance"] == pytest.approx(mean_tweedie_deviance(fresh["label"], guesses, power=1))
    with pytest.raises(DataError, match="years"):
        model.predict({"a": [0.0]})


def test_words_can_move_a_count():
    random = np.random.default_rng(0)
    urgent = random.random(600) < 0.5
    texts = [f"ticket w{random.integers(30)} is {'urgent' if own else 'calm'}" for own in urgent]
    model = oddsmith.train({"text": texts, "label": random.poisson(np.where(urgent, 8, 2))}, family="poisson")
    predicted = model.predict(texts)
    assert [predicted[urgent].mean(), predicted[~urgent].mean()] == pytest.approx([8, 2], rel=0.15)
    assert model.gap <= 1e-6


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("1,1,-2", {"family": "poisson"}, "line 4, column 'label'.*0 or more, not '-2'"),
        ("1,1,0", {"family": "gamma"}, "line 4, column 'label'.*above 0"),
        ("1,1,0.5", {"family": "binomial"}, "line 3, column 'label'.*from 0 to 1"),
        ("1,0,2", {"exposure": "years"}, "line 4, column 'years'.*above 0, not '0'"),
        ("1,,2", {"exposure": "years"}, "line 4, column 'years'.*above 0"),
    ],
)
def test_a_bad_label_or_exposure_is_named_with_its_line(line, options, message, tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"a,years,label\n3,1,1\n2,2,3\n{line}\n5,1,1\n")
    with pytest.raises(DataError, match=message):
        oddsmith.train(path, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "gamma", "task": "classify"},
        {"family": "binomial", "exposure": "years"},
        {"exposure": "years", "model": "knn"},
    ],
    ids=str,
)
def test_options_that_do_not_go_with_a_family_are_refused(options):
    with pytest.raises(OptionError, match="does not go with"):
        oddsmith.train(policies(50), **options)


def test_a_label_outside_a_family_that_was_only_chosen_costs_the_deviance_alone():
    model = oddsmith.train(rows_of("gamma", 600))
    found = model.test(rows_of("gamma", 100, 1).with_columns(pl.col("label") - 500))
    assert (found.deviance, found.rmse > 0, "no deviance" in found.notes[-1]) == (None, True, True)


def test_a_level_with_only_zero_counts_is_named():
    rows = rows_of("poisson", 200).with_columns(label=pl.col("label") * (pl.col("shop") != "s2"))
    with pytest.raises(SeparationError, match="shop=s2"):
        oddsmith.train(rows, family="poisson", C=math.inf)


def test_small_counts_taken_for_classes_get_a_note():
    random = np.random.default_rng(0)
    counts, grades = (
        oddsmith.train({"a": random.normal(size=800), "label": label}, C=1).notes
        for label in (random.poisson(0.5, 800), random.binomial(4, 0.6, 800))
    )
    assert [any("--family poisson" in note for note in notes) for notes in (counts, grades)] == [True, False]


@pytest.mark.parametrize("options", [{}, {"model": "mlp"}, {"model": "knn"}, {"solver": "minibatch"}], ids=str)
def test_intervals_are_wider_where_a_column_foretells_larger_errors(options):
    random = np.random.default_rng(0)
    a, noisy = random.normal(size=7000), random.random(7000) < 0.3
    rows = pl.DataFrame({"a": a, "noisy": noisy, "label": a + np.where(noisy, 2, 0.5) * random.normal(size=7000)})
    fresh = rows[1900:]
    low, high = oddsmith.train(rows[:1900], **options).predict_interval(fresh, 0.9).T
    inside = (low <= fresh["label"].to_numpy()) & (fresh["label"].to_numpy() <= high)
    assert [inside[noisy[1900:]].mean(), inside[~noisy[1900:]].mean()] == pytest.approx([0.9, 0.9], abs=0.05)


def test_intervals_are_written_beside_the_predictions_and_refused_where_there_are_none():
    rows = rows_of("normal", 200)
    model = oddsmith.train(rows)
    (frame,) = prediction_frames(model, rows, interval=0.5)
    assert frame.columns == ["prediction", "low", "high"]
    assert (np.diff(model.predict_interval(rows, 0.9999)) > np.diff(frame["low", "high"].to_numpy())).all()
    with pytest.raises(OptionError, match="between 0 and 1"):
        model.predict_interval(rows, 90)
    with pytest.raises(OptionError, match="for a regression"):
        oddsmith.train(rows, label="shop", C=1).predict_interval(rows, 0.9)

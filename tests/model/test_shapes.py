"""Monotone columns, named pairs, and the terms that the search finds. All rows are synthetic."""

import math

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy.optimize import minimize
from scipy.special import expit

import oddsmith
from oddsmith import OptionError
from oddsmith.data.notes import Notes
from oddsmith.training.linear.penalties import given_strengths

DIRECTIONS = {"up": 1, "down": -1, "when": 1}


def wavy(seed, n, family="classes"):
    """Every effect runs against its column's direction somewhere, alone and through pairs."""
    random = np.random.default_rng(seed)
    up, down, free = random.integers(0, 30, n) / 5 - 3, *random.normal(size=(2, n))
    shop, days = random.choice(list("abc"), n), random.integers(0, 700, n)
    score = up + np.sin(3 * up) - down + np.cos(3 * down) + up * free - np.abs(up * down) + 2 * (up == 1)
    score = (score + down * (shop == "a") + days / 300 + (days % 7 == 0)) / 2
    label = {
        "classes": random.random(n) < expit(2 * score),
        "normal": score + random.normal(0, 0.3, n),
        "poisson": random.poisson(np.exp(score / 2)),
    }[family]
    up[:20], up[20:40] = 9999, np.nan
    when = np.datetime64("2022-01-01") + days
    return pl.DataFrame({"up": up, "down": down, "free": free, "shop": shop, "when": when, "label": label})


def train_monotone(data, family="classes", **options):
    options |= {} if family == "classes" else {"family": family, "task": "regress"}
    return oddsmith.train(data, "label", increasing=["up", "when"], decreasing="down", **options)


def assert_monotone(model):
    """Along each column, for random values of the others, which go far beyond the training range too."""
    random = np.random.default_rng(9)
    others = wavy(5, 60).with_columns(pl.col("free", "down", "up") * random.choice([1, 3], 60))
    numbers = np.r_[-1e6, np.arange(-50, 50) / 5, 9998, 9999, 1e6]
    for name, direction in DIRECTIONS.items():
        values = np.datetime64("2022-01-01") + np.arange(-900, 1800, 11) if name == "when" else numbers
        rows = others.drop(name).join(pl.DataFrame({name: values}), how="cross", maintain_order="left_right")
        found = model.predict_proba(rows)[:, 1] if len(model.classes) else np.asarray(model.predict(rows))
        found = found.reshape(len(others), len(values))
        assert (direction * np.diff(found) >= -1e-9 * np.abs(found).max()).all()
        assert np.ptp(found, axis=1).max() > 0.01


NAMED = [("up", "down"), ("shop", "down"), ("free", "up")]


@pytest.mark.parametrize("options", [{}, {"pair": NAMED}, {"pair": NAMED, "C": 10}], ids=["found", "named", "C"])
@pytest.mark.parametrize("family", ["classes", "normal", "poisson"])
def test_a_monotone_column_never_turns_back(family, options, tmp_path):
    train_monotone(wavy(0, 2500, family), family, **options).save(tmp_path / "m.odds")
    model = oddsmith.load(tmp_path / "m.odds")
    assert_monotone(model)
    assert model.summary.fit.gap <= 1e-6
    assert model.explain().pairs


def test_a_monotone_fit_works_out_of_core(tmp_path):
    wavy(0, 20_000).write_csv(tmp_path / "rows.csv")
    model = train_monotone(tmp_path / "rows.csv", memory="10MB")
    assert any("disk" in note or "sample" in note for note in model.notes)
    assert model.summary.fit.gap <= 1e-6
    assert_monotone(model)


def test_a_monotone_fit_is_the_optimum_of_an_independent_solver():
    frame = wavy(0, 600)[40:]
    model = train_monotone(frame, C=1, pair=NAMED[:1], tol=1e-10)
    features, targets = model.predictor.features, frame["label"].to_numpy()
    rows = frame.with_columns(pl.col("when").cast(pl.Int32).cast(pl.Float64))
    terms, l2 = features.explicit(rows, Notes()), given_strengths(1).on_terms(features)

    def objective(point):
        scores = terms @ point[:-1] + point[-1]
        slopes = expit(scores) - targets
        value = np.sum(np.logaddexp(0, scores) - targets * scores) + l2 @ point[:-1] ** 2 / 2
        return value, np.r_[terms.T @ slopes + l2 * point[:-1], slopes.sum()]

    bounds = [(0 if name.split()[0] in DIRECTIONS else None, None) for name in [*features.names(), "intercept"]]
    peer = minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, options={"ftol": 1e-15, "gtol": 1e-9})
    ours = objective(np.r_[model.predictor.weights[:, 0], model.predictor.intercept])[0]
    assert ours == pytest.approx(peer.fun, rel=1e-7)


def test_a_plain_slope_of_the_wrong_sign_is_0_and_a_plain_product_is_refused():
    frame = wavy(0, 500, "normal")[40:].select("down", "free", "label")
    slopes = {}
    for option in ("increasing", "decreasing"):
        terms = oddsmith.train(frame, C=math.inf, **{option: "down"}).explain().terms
        slopes[option] = next(term.weight for term in terms if term.term == "down")
    free = smf.ols("label ~ down + free", frame.to_pandas()).fit().params["down"]
    assert slopes == pytest.approx({"increasing": 0, "decreasing": free}, abs=1e-4)
    with pytest.raises(OptionError, match="cannot be monotone in 'down'"):
        oddsmith.train(frame, plain=True, increasing="down", pair=("free", "down"))


@pytest.mark.parametrize(("family", "peer"), [("normal", smf.ols), ("classes", smf.logit)])
def test_plain_pairs_are_the_product_terms_of_statsmodels(family, peer):
    frame = wavy(0, 1500, family)[40:].select(
        "down", "shop", pl.col("label") * 1.0, year=pl.col("free") * 5 + 2000, side=pl.format("s{}", pl.col("up") > 0)
    )
    model = oddsmith.train(frame, "label", C=math.inf, pair=[("down", "year"), ("shop", "down"), ("shop", "side")])
    formula = "label ~ down + year + shop + side + down:year + shop:down + shop:side"
    truth = peer(formula, frame.to_pandas()).fit(**({"disp": 0} if family == "classes" else {}))
    names = [name.replace("[T.", "=").replace("]", "").replace(":", " × ").lower() for name in truth.params.index]
    found = {term.term: (term.weight, term.std_error) for term in model.explain().terms}
    assert sorted(found) == sorted(names)
    assert np.array([found[name] for name in names]) == pytest.approx(np.c_[truth.params, truth.bse], rel=1e-5)


def crossed(n=3000):
    random = np.random.default_rng(0)
    a, b, c, d, e = random.uniform(-1, 1, (5, n))
    label = 3 * a * b + c * d + e + random.normal(0, 0.2, n)
    return pl.DataFrame({"a": a, "b": b, "c": c, "d": d, "e": e, "label": label})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["a × b", "c × d"]),
        ({"max_pairs": 1}, ["a × b"]),
        ({"max_pairs": 0}, []),
        ({"max_pairs": 0, "pair": ("c", "d")}, ["c × d"]),
        ({"C": 1, "pair": ("d", "c")}, ["d × c"]),
    ],
    ids=str,
)
def test_the_pairs_are_those_that_matter_or_are_named_up_to_the_limit(options, expected):
    model = oddsmith.train(crossed(), **options)
    assert [pair.name for pair in model.explain().pairs] == expected
    assert any("--model best" in note for note in model.notes) == ("a × b" in expected)


def test_a_pair_is_ranked_and_drawn_by_what_it_adds_to_its_columns(tmp_path):
    model = oddsmith.train(crossed())
    strong, weak = (explanation := model.explain()).pairs
    assert (strong.importance, weak.importance) == pytest.approx((1, 1 / 3), rel=0.1)
    assert strong.effect[:, :, 0] == pytest.approx(3 * np.outer(strong.first.points, strong.second.points), abs=0.4)
    assert "a × b" in str(explanation)
    assert explanation.to_dict()["pairs"][1]["columns"] == ("c", "d")
    model.report(tmp_path / "page.html")
    assert "Joint effect of a × b" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_sharp_threshold_is_found_and_only_a_telling_value_is_flagged():
    random = np.random.default_rng(0)
    bill, x = random.integers(350, 430, 6000), random.uniform(0, 1, 6000)
    label = bill / 40 + 1.5 * (bill == 400) + 2 * (x > 0.37) + random.normal(0, 1, 6000)
    model = oddsmith.train({"bill": bill, "x": x, "label": label})
    assert [name for name in model.predictor.features.names() if "=" in name and "=400" not in name] == []
    assert np.diff(model.predict({"bill": [399, 400], "x": [0.5] * 2})) == pytest.approx(1.5, abs=0.4)
    assert np.diff(model.predict({"bill": [380] * 2, "x": [0.355, 0.385]})) > 1.5  # 16 even ramps would give under 1


def test_each_found_term_is_what_its_name_says():
    frame = wavy(0, 3000).drop("when")[20:]
    features = oddsmith.train(frame).predictor.features
    rows = frame.with_columns(pl.col("up").fill_null(np.nan))

    def factor(name):
        if name.startswith("shop"):
            return (rows["shop"] == name[5:]).to_numpy() == (name[4] == "=")
        column, sign, rest = next(name.partition(sign) for sign in "=≠ " if sign in name)
        raw = rows[column].to_numpy()
        if sign != " " or rest in ("missing", "known"):
            return (np.isnan(raw) if sign == " " else np.isclose(raw, float(rest))) == (
                sign == "=" or rest == "missing"
            )
        start, end = map(float, rest.split(".."))
        return np.clip((np.nan_to_num(raw, nan=np.nanmedian(raw)) - start) / (end - start), 0, 1)

    names, terms = features.names(), features.explicit(rows, Notes())
    assert len(set(names)) == len(names)
    assert sum("×" in name for name in names) > 10
    for name, values in zip(names[3:], terms.T[3:], strict=True):
        assert values == pytest.approx(math.prod(map(factor, name.split(" × "))), abs=1e-6)

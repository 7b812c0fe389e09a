"""An exported model gives what `predict` gives, in ONNX Runtime and in each database. All the data is synthetic."""

import datetime
import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import oddsmith
from oddsmith.features.features import Features
from oddsmith.features.table.categories import Levels
from oddsmith.features.table.numbers import Curve, Line, Missing
from oddsmith.features.table.pairs import KnotAxis, LevelAxis, LineAxis, Pair
from oddsmith.features.table.products import ONE, LevelFactors, NumberFactors, Products
from oddsmith.features.table.sources import CALENDAR, Source, find_values, spans_of
from oddsmith.model.predictors.blend import BlendPredictor, Mixture
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.response import Response
from tests.model.export.engines import assert_matches, run_graph, run_query

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXAMPLES = Path(__file__).parents[3] / "examples"
STORED_LINEAR = [
    *(f"format-1/{name}" for name in ("table", "three-classes", "regression", "unpenalised", "descent", "pair")),
    *(f"format-2/{name}" for name in ("pair", "plain-pair", "regression", "tags")),
]
STORED_NETWORKS = ["format-1/network", "format-1/regression-network", "format-1/three-class-network", "format-2/blend"]


@cache
def customers():
    """Ordinary rows, then some with gaps, unseen levels and values far beyond training's."""
    rows = pl.read_csv(EXAMPLES / "customers.csv", n_rows=60, try_parse_dates=True).drop("id")
    odd = pl.read_csv(FIXTURES / "rows.csv", try_parse_dates=True).select(rows.columns)
    far = rows.head(2).with_columns(
        pl.col("age", "seats", "bill") * pl.Series([1000, -1000]),
        joined=pl.Series([datetime.date(2400, 2, 29), datetime.date(1900, 3, 1)]),
    )
    return pl.concat([rows, odd, far, rows.clear(1)], how="vertical_relaxed")


@pytest.mark.parametrize("name", STORED_LINEAR)
def test_stored_linear_models(name, check):
    check(oddsmith.load(FIXTURES / f"{name}.odds"), customers())


@pytest.mark.parametrize("name", STORED_NETWORKS)
def test_stored_networks(name, tmp_path):
    assert_matches(oddsmith.load(FIXTURES / f"{name}.odds"), customers(), tmp_path, "onnx")


@pytest.mark.parametrize(("label", "stored"), [("churned", "table"), ("plan", "three-classes"), ("bill", "regression")])
def test_ensembles_and_blends(label, stored, tmp_path):
    rows = pl.read_csv(EXAMPLES / "customers.csv", n_rows=150).drop("id").with_columns(pl.col("seats") ** 9)
    network = oddsmith.train(
        rows, label, model="mlp", hidden=(6, 4), epochs=3, family="gamma" if label == "bill" else "auto"
    )
    linear = oddsmith.load(FIXTURES / f"format-1/{stored}.odds").predictor
    linear = replace(linear, weights=linear.weights / 50, intercept=linear.intercept / 50)
    mixture = Mixture(np.array([0.3, 0.7]), network.response if label == "bill" else None, 1.2)
    blend = replace(network, predictor=BlendPredictor((linear, network.predictor), mixture))
    assert_matches(blend, customers().with_columns(pl.col("seats").cast(pl.Float64) ** 9), tmp_path, "onnx")


@cache
def _shell(n_classes, exposure=False):
    """A small model of a number x, a number y, a category c and a date d, to put other predictors in."""
    random, n = np.random.default_rng(0), max(40, 2 * n_classes)
    days = pl.Series(np.arange(n).astype("datetime64[D]"))
    rows = pl.DataFrame({"x": random.random(n), "y": random.random(n), "c": ["a", "b"] * (n // 2), "d": days})
    options = {"task": "classify" if n_classes else "regress", "plain": True, "C": 1}
    if exposure:
        rows, options = rows.with_columns(years=random.random(n) + 1), options | {"exposure": "years"}
    return oddsmith.train(rows.with_columns(label=np.arange(n) % (n_classes or 5)), "label", **options)


def model_of(*encoders, n_classes=0, exposure=False, size=1.0, missing=()):
    """With random weights."""
    shell, features, random = _shell(n_classes, exposure), Features(encoders), np.random.default_rng(1)
    weights = random.normal(size=(features.n_terms + 1, shell.predictor.n_outputs)) * size
    predictor, schema = LinearPredictor(features, weights[1:], weights[0]), replace(shell.schema, missing=list(missing))
    return replace(shell, predictor=predictor, schema=schema, response=Response())


def rows_of(**columns):
    n = len(next(iter(columns.values())))
    usual = {"x": [0.5] * n, "y": [0.5] * n, "c": ["a"] * n, "d": [datetime.date(2020, 1, 1)] * n}
    return pl.DataFrame(usual | columns)


def line(column="x", far_values=(), **changes):
    source = Source(column, "day" if column == "d" else "", far_values)
    return replace(Line(source, 0.5, 0.4, 0.3, 0.0, 1.0, True, (0.0, 0.5, 1.0), (1.0, 2.0, 1.0)), **changes)


def levels(*names, rare=(), baseline=False, source=Source("c")):  # noqa: B008
    return Levels(source, names, rare, np.arange(1.0, 1 + len(names) + bool(rare)), baseline)


def awkward_numbers():
    random = np.random.default_rng(2)
    single = float(np.float32(0.1))
    values = [0, 0.1, single, 0.25, 0.5, 0.5 + 1e-8, 0.5 + 1e-7, 1, 1.2, -0.2, 1e6, -1e6, -999, 9.9, math.nan, None]
    values += random.random(8).tolist()
    x, y = (pl.Series(random.choice(np.array(values, object), 300).tolist(), dtype=pl.Float64) for _ in "xy")
    return rows_of(x=x, y=y, c=random.choice(["a", "b", "c", "new", ""], 300))


@pytest.mark.parametrize("beyond", [{}, {"clip": False}, {"clip": False, "reach": 0.3, "scale": -2.0}], ids=str)
def test_every_encoder(beyond, check):
    x, y, knots = line(far_values=(-999.0, 9.9), **beyond), line("y", fill=0.25, **beyond), np.array([0, 0.1, 0.6, 1])
    columns = (
        NumberFactors(x, knots[:-1], knots[1:], np.array([0.1, 0.5]), True),
        NumberFactors(y, np.array([-1.0, 0.2]), np.array([0.3, 0.21]), np.empty(0), False),
        LevelFactors(Source("c"), ("b", ""), np.array([0.3, 0.1])),
    )
    sides = np.array([(first, second) for second in range(20) for first in range(ONE, second // 12 * 12)])
    encoders = (
        x,
        Missing(x.source),
        Curve(x, knots, np.array([0.0, 1.0]), True),
        Curve(y, knots, np.array([0.25]), False),
        levels("a", "", rare=("b", "c"), baseline=True),
        Pair(KnotAxis(x.source, knots), LevelAxis(Source("c"), ("a", "c"))),
        Pair(KnotAxis(x.source, knots), KnotAxis(y.source, knots[1:])),
        Pair(LineAxis(x), LineAxis(y)),
        Products(columns, sides, (-1) ** np.arange(len(sides)), np.ones(len(sides)), "pair"),
    )
    check(model_of(*encoders), awkward_numbers())


def test_spans_hold_exactly_the_values_that_are_found():
    known = np.unique([-999, -0.5, 0, 1e-60, 0.1, float(np.float32(0.1)), 0.3, 0.75, 2**24 + 1, 1e300])
    near = known[:, None] * (1 + np.arange(-64, 65) * 2.0**-29)
    values = np.r_[near.ravel(), np.nextafter(near, np.inf).ravel(), np.nextafter(near, -np.inf).ravel()]
    values = np.r_[values, known[:-1].astype(np.float32)]
    for place, spans in enumerate(spans_of(known)):
        inside = np.sum([(low <= values) & (values <= high) for low, high in spans], axis=0)
        np.testing.assert_array_equal(inside, find_values(known, values) == place)


def test_numbers_that_mark_a_missing_value(check):
    x = line(clip=False)
    model = model_of(x, Missing(x.source), levels("a", "7", ""), missing=["-1", "unknown"])
    check(model, rows_of(x=[-1, -2, 0, None], c=["unknown", "-1", "-1.0", "7"]))


def test_dates_and_their_aspects(check):
    start, random = datetime.datetime(1969, 12, 31, 23, 59, 59), np.random.default_rng(3)
    moments = [
        start + datetime.timedelta(seconds=own)
        for own in (0, 0.25, 0.75, 1, *random.integers(-6e9, 2e10, 300).tolist())
    ]
    moments += [datetime.datetime(year, 3, 1) - datetime.timedelta(seconds=1) for year in (1900, 2000, 2023, 2024)]
    aspects = [levels(*names[1:], "", source=Source("d", aspect)) for aspect, names in CALENDAR.items()]
    model = model_of(line("d", clip=False, scale=1e4), *aspects)
    check(model, rows_of(d=[*moments, None]))


KNOWN = ("New York", "McDonald", "École", "東京(1)", "7aF", "7Af", "Aa", "aa", "02139", "12", "2.5", "true", "0", "")
SPELLINGS = [
    *KNOWN,
    *(" New York ", "NEW YORK", "nEw yOrK", "New  York", "new\xa0york", "New York\r", "NewYork", "mcdonald"),
    *(
        "ÉCOLE",
        "école",
        "ÉcoLe",
        "E\u0301cole",
        "東京（1）",
        "7af",
        "7AF",
        "AA",
        "aA",
        "2139",
        "2139.0",
        "12.0",
        "12.00",
    ),
    *("00012", "2.50", "TRUE", "tRue", "1", "1.0", "False", "NA", "na", "None", "none", "?", "  ", None, "unseen"),
]


def test_other_spellings_of_levels(check):
    some = Pair(LevelAxis(Source("c"), ("Aa", "12", "New York")), LineAxis(line()))
    check(model_of(levels(*KNOWN, baseline=True), some), rows_of(c=SPELLINGS))


def test_a_level_may_be_broken_over_lines(check):
    cells = ["1 High St\nLeeds", "1 High St\r\nLeeds", "1\xa0High St Leeds", "1\nHigh\nSt\nLeeds"]
    model = model_of(levels("1 High St Leeds", "York"))
    assert len(set(model.predict(rows_of(c=["1 High St Leeds", *cells])))) == 1
    check(model, rows_of(c=cells))


@pytest.mark.parametrize(
    "cells", [[12, 2139, 1, 0, 5, None], [12.0, 2.5, 0.1, math.nan, None], [True, False, None]], ids=str
)
def test_categories_in_columns_of_other_types(cells, check):
    check(model_of(levels(*KNOWN, "0.1")), rows_of(c=cells))


HOSTILE = ["it's", 'say "hi"', "x'); DROP TABLE data; --", "back\\", "\\'", "/* a */ %s ?", "$1 :x {y}", "Привет 😀"]


def test_names_and_levels_stay_text(check):
    random, n = np.random.default_rng(4), 160
    names = [*HOSTILE[:6], "score", "Score 2", "typed", "p_it's", "t", "_0", "é" * 31]
    rows = pl.DataFrame(
        {name: random.choice(HOSTILE, n) if at % 2 else random.random(n) for at, name in enumerate(names)}
    )
    model = oddsmith.train(
        rows.with_columns(label=random.choice(HOSTILE, n)), "label", plain=True, C=1, category=names[1::2]
    )
    assert set(model.columns.values()) == {"number", "category"}
    check(model, rows, table="NetworkInputs")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("size", "cost"), [(0, None), (0, "0:1=1"), (1, "0:1=3"), (1e4, "balanced")])
def test_decisions(n_classes, size, cost, check):
    """Weights of size 0 make every class tie, and large ones make the odds underflow."""
    model = model_of(line(), levels("a", "b"), n_classes=n_classes, size=size)
    check(replace(model, costs=model.costs_for(cost)), awkward_numbers().head(40))


@pytest.mark.parametrize(
    "response",
    [Response(0, 5, "poisson"), Response(family_name="gamma"), Response(0, 1, "binomial"), Response(-1, 1)],
    ids=lambda own: own.family_name,
)
def test_families_at_any_score(response, check):
    check(replace(model_of(line(clip=False)), response=response), awkward_numbers().head(60))


def test_an_exposure_scales_the_estimate_and_a_bad_one_gives_none(engine, server, check, tmp_path):
    model = replace(model_of(line(), exposure=True), response=Response(family_name="poisson"))
    check(model, rows_of(years=[0.5, 1, 30.0]))
    bad = rows_of(years=[0.0, -1.0, None, math.nan])
    if engine == "onnx":
        assert np.isnan(run_graph(tmp_path / "model.onnx", bad)["prediction"]).all()
    else:
        model.export(tmp_path / "model.sql", dialect=engine)
        assert run_query((tmp_path / "model.sql").read_text(), bad, engine, server)["prediction"] == [None] * 4


def test_more_levels_than_a_case_should_list(check):
    names = [f"Town {chr(97 + at % 26)}{chr(97 + at // 26)}" for at in range(510)]
    check(
        model_of(levels(*names, "", baseline=True), n_classes=3),
        rows_of(c=[*names[::50], "TOWN AB", "NA", "new", None]),
    )


@pytest.mark.parametrize("n_rows", [0, 1, 512, 1025])
def test_a_graph_takes_any_number_of_rows(n_rows, tmp_path):
    model, rows = (
        oddsmith.load(FIXTURES / "format-1/table.odds"),
        customers().sample(1025, with_replacement=True, seed=0),
    )
    model.export(tmp_path / "model.onnx")
    found = run_graph(tmp_path / "model.onnx", rows.head(n_rows))
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(rows)[:n_rows], atol=1e-9)
    assert found["prediction"].tolist() == model.predict(rows)[:n_rows].tolist()


def test_blank_cells_alone(check):
    check(model_of(levels("a", "")), rows_of(c=["", " "]))


def test_more_terms_and_classes_than_one_expression_may_hold(tmp_path):
    """SQLite allows a depth of 1,000, and at most 127 arguments before version 3.48."""
    flags = (NumberFactors(line(), np.empty(0), np.empty(0), np.arange(250.0) + 250 * at, False) for at in range(5))
    sides = np.c_[np.full(1250, ONE), 2 * np.arange(1250)]
    products = Products(tuple(flags), sides, np.ones(1250), np.ones(1250), "curve")
    assert_matches(model_of(products), rows_of(x=[0, 700, 1249, 1250]), tmp_path, "sqlite")
    assert_matches(model_of(line(), n_classes=130), awkward_numbers().head(20), tmp_path, "sqlite")

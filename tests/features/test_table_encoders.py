from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
from oddsmith.features.table.choosing import Style, choose_encoders, summarise
from oddsmith.features.table.pairs import KnotAxis, LevelAxis, Pair
from oddsmith.features.table.sources import Source
from oddsmith.model.predictors.linear import LinearPredictor

STYLES = [
    Style(),
    Style(extend=True),
    Style(curves=False, robust=False),
    Style(curves=False, robust=False, baseline=True),
    Style(intercept=False),
]


def kinds_of(frame):
    return {c.name: "date" if c.name == "when" else "category" if c.dtype == pl.String else "number" for c in frame}


def learn(frame, style=STYLES[0], weights=None):
    weights = np.ones(frame.height) if weights is None else np.asarray(weights, float)
    return Features(choose_encoders(summarise(frame, kinds_of(frame), weights), style))


def terms(features, frame, notes=None):
    written = features.explicit(frame, Notes() if notes is None else notes)
    written = written if isinstance(written, np.ndarray) else written.toarray()
    return dict(zip(features.names(), written.T, strict=True))


def mixed_table(seed, n=600):
    random = np.random.default_rng(seed)
    spiky = np.where(random.random(n) < 0.7, 0.0, random.lognormal(size=n))
    return pl.DataFrame(
        {
            "smooth": np.where(random.random(n) < 0.1, np.nan, random.normal(50, 10 + seed, n)),
            "spiky": spiky,
            "few": random.integers(0, 4, n).astype(float),
            "yes": random.integers(0, 2, n).astype(float),
            "colour": random.choice(["red", "green", "", f"new {seed}"], n),
            "town": random.zipf(1.5, n).astype(str),
            "when": random.integers(18_000, 19_000, n).astype(float),
        }
    )


def test_each_term_of_a_curve_is_what_its_name_says():
    training = mixed_table(0).select("smooth", "spiky")
    rows = mixed_table(5).select("smooth", "spiky")
    found = terms(learn(training), rows)
    for column in training:
        known, raw = column.drop_nans().to_numpy(), rows[column.name].to_numpy()
        x = np.nan_to_num(raw, nan=np.median(known)).clip(known.min(), known.max())
        assert found.pop(column.name) == pytest.approx((x - known.mean()) / known.std(), abs=1e-5)
        ramps = [name for name in found if name.startswith(column.name) and ".." in name]
        assert len(ramps) >= 15
        for name in ramps:
            low, high = map(float, name.split()[1].split(".."))
            assert found.pop(name) == pytest.approx(np.interp(x, (low, high), (0, 1)), abs=1e-5)
    assert np.array_equal(found.pop("smooth missing"), rows["smooth"].is_nan())
    assert not found


@pytest.mark.parametrize("style", STYLES)
def test_scoring_agrees_with_the_matrix_that_is_fitted(style):
    training, rows = mixed_table(0), mixed_table(5)
    smooth, spiky = KnotAxis(Source("smooth"), np.array([30.0, 50, 70])), KnotAxis(Source("spiky"), np.arange(3.0))
    colour, town = LevelAxis(Source("colour"), ("green", "red", "")), LevelAxis(Source("town"), ("1", "2"))
    pairs = Pair(smooth, spiky), Pair(smooth, colour), Pair(colour, town)
    features = Features(learn(training, style).encoders + pairs)
    weights = np.random.default_rng(1).normal(size=(features.n_terms, 3))
    predictor = LinearPredictor(features, weights, np.zeros(3))
    scores = predictor.scores(rows, Notes())
    assert scores == pytest.approx(features.matrix(rows, Notes()).product(weights), abs=1e-5)
    assert scores == pytest.approx(sum(predictor.features.column_shares(rows, predictor.weights).values()))
    assert scores[:1] == pytest.approx(predictor.scores(rows[:1], Notes()))
    assert len(set(features.names())) == features.n_terms


@pytest.mark.parametrize("style", STYLES)
def test_weights_equal_repeated_rows(style):
    frame = mixed_table(2)
    repeats = np.random.default_rng(0).integers(0, 5, frame.height)
    weighted = terms(learn(frame, style, repeats), frame)
    repeated = terms(learn(frame[np.repeat(np.arange(frame.height), repeats)], style), frame)
    assert weighted.keys() == repeated.keys()
    assert np.array([*weighted.values()]) == pytest.approx(np.array([*repeated.values()]), abs=1e-9)


@pytest.mark.parametrize(("n_outputs", "n_ramps"), [(1, 16), (20, 10), (1000, 4)])
def test_the_fewer_rows_a_class_has_the_fewer_ramps(n_outputs, n_ramps):
    frame = pl.DataFrame({"x": np.arange(600.0)})
    assert learn(frame, Style(n_outputs=n_outputs)).n_terms == 1 + n_ramps


@pytest.mark.parametrize("style", STYLES)
def test_tiles_make_no_difference_to_the_terms_or_the_notes(style, monkeypatch):
    features, rows = learn(mixed_table(0), style), mixed_table(5)
    whole, tiled = Notes(), Notes()
    expected = terms(features, rows, whole)
    monkeypatch.setattr("oddsmith.features.assembly._TILE_ENTRIES", 1)
    monkeypatch.setattr("oddsmith.features.assembly._LEAST_TILE_ROWS", 70)
    assert all(np.array_equal(values, expected[name]) for name, values in terms(features, rows, tiled).items())
    assert sorted(note.split(":")[0] for note in tiled) == sorted(note.split(":")[0] for note in whole)


def test_weighted_levels_are_counted_to_the_same_bits_every_time():
    random = np.random.default_rng(0)
    frame, weights = pl.DataFrame({"c": random.choice(list("abcdefg"), 400_000)}), random.random(400_000)
    assert len({summarise(frame, {"c": "category"}, weights)[0].counts.tobytes() for _ in range(10)}) == 1


def test_tiny_weights_do_not_make_every_level_rare():
    frame = mixed_table(0)
    assert learn(frame, weights=np.full(frame.height, 2.0**-12)).names() == learn(frame).names()


@pytest.mark.parametrize(("factor", "offset"), [(1e-200, 0), (1e200, 0), (1.8, 32), (1000, 1.7e9)])
def test_units_make_no_difference(factor, offset):
    frame = mixed_table(0).select("smooth", "spiky", "few")
    changed = frame * factor + offset
    before, after = (np.array([*terms(learn(table), table).values()]) for table in (frame, changed))
    assert after == pytest.approx(before, abs=1e-5)


def test_beyond_the_range_a_classifier_clips_and_a_regression_extends_its_line():
    training, rows = pl.DataFrame({"x": np.arange(5.0)}), pl.DataFrame({"x": [-3.0, 4.0, 10.0]})
    notes = Notes()
    assert terms(learn(training), rows, notes)["x"] * np.sqrt(2) == pytest.approx([-2, 2, 2])
    assert list(notes) == ["Column 'x' was clipped to its training range, 0 to 4 (2 rows)."]
    extended = terms(learn(training, Style(extend=True)), rows)
    assert extended["x"] * np.sqrt(2) == pytest.approx([-4, 2, 4])  # by half the range at most
    ramps = sum(values for name, values in extended.items() if ".." in name)
    assert ramps == pytest.approx([-2, 4, 6])


def test_every_level_has_a_term_and_an_unseen_one_has_none():
    levels = [f"a{k}" for k in range(20)] * 5 + ["x", "y", ""]
    notes = Notes()
    found = terms(learn(pl.DataFrame({"c": levels})), pl.DataFrame({"c": ["x", "a0", "", "never"]}), notes)
    assert {name: values.nonzero()[0].tolist() for name, values in found.items() if values.any()} == {
        "c=x": [0],
        "c=a0": [1],
        "c missing": [2],
    }
    assert list(notes) == ["Column 'c' has levels not seen in training (1 row: 'never')."]
    assert learn(pl.DataFrame({"c": ["x", "y", "y"]})).names() == ["c=x", "c=y"]


def test_the_baseline_is_the_first_level_and_an_unseen_one_gets_the_mean():
    features = learn(
        pl.DataFrame({"rank": ["10", "2", "2", "1", ""]}), Style(curves=False, robust=False, baseline=True)
    )
    found = terms(features, pl.DataFrame({"rank": ["1", "7"]}))
    assert list(found) == ["rank=2", "rank=10", "rank missing"]
    assert pytest.approx(np.array([[0, 0, 0], [0.4, 0.2, 0.2]])) == np.array([*found.values()]).T


def test_dates_give_their_month_and_weekday():
    days = np.arange(-400, 400, 9)
    frame = pl.DataFrame({"when": days + 0.75})
    found = terms(learn(frame), frame)
    for row, day in enumerate(days.tolist()):
        expected = date(1970, 1, 1) + timedelta(day)
        assert found[f"when month={expected:%b}"][row] == found[f"when weekday={expected:%a}"][row] == 1


def test_many_numbers_get_lines_on_the_scale_that_they_share():
    pixels = np.random.default_rng(0).integers(0, 2, (50, 120)) * 255.0
    pixels[:, 0] = np.arange(50) == 0
    frame = pl.DataFrame(pixels)
    assert learn(frame).explicit(frame, Notes()) == pytest.approx((pixels - pixels.mean(axis=0)) / 255)


@pytest.mark.parametrize("style", STYLES)
def test_effects_are_the_scores_at_their_points_and_count_every_row(style):
    frame = mixed_table(0).select("smooth", "spiky", "colour")
    features = learn(frame, style)
    weights = np.random.default_rng(0).normal(size=(features.n_terms, 1))
    for effect in features.effects():
        name, points = effect.source.column, effect.points
        cells = pl.Series(name, points).replace("(missing)", "") if name == "colour" else pl.Series(name, points)
        rows = frame[: len(points)].with_columns(cells)
        expected = features.column_shares(rows, weights)[name]
        assert effect.design @ weights[effect.terms] == pytest.approx(expected)
        assert effect.counts.sum() == frame.height

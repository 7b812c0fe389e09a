"""What `train` prints must hold on rows that it has not seen. All rows here are synthetic, except the public files."""

import math

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import oddsmith
from oddsmith import DataError

MODELS = [{}, {"model": "mlp"}, {"model": "knn"}, {"model": "perceptron"}, {"solver": "minibatch"}]
each_model = pytest.mark.parametrize("options", MODELS, ids=str)
each_regression = pytest.mark.parametrize("options", MODELS[:3] + MODELS[4:], ids=str)


def people(seed, n):
    random = np.random.default_rng(seed)
    a, b, c = random.normal(size=(3, n))
    return pl.DataFrame({"a": a, "b": b, "c": c, "label": random.random(n) < expit(2 * a)})


def amounts(seed, n):
    random = np.random.default_rng(seed)
    x, b = random.uniform(1, 30, n).round(1), random.normal(size=n)
    return pl.DataFrame({"x": x, "b": b, "label": 10 * x + 20 * b + random.normal(0, 10, n) - 100})


def first_changed(frame, name, value, count=1):
    return frame.with_columns(pl.when(pl.int_range(pl.len()) < count).then(value).otherwise(name).alias(name))


def width(evaluation, name="accuracy"):
    return np.ptp(evaluation.intervals[name])


@each_model
def test_copies_give_the_model_and_the_scores_of_the_distinct_rows(options):
    rows = people(0, 150)
    twin = oddsmith.train(rows, **options)
    model = oddsmith.train(pl.concat([rows, *[rows.filter("label")] * 3, *[rows[:1]] * 400]), **options)
    assert model.predict_proba(rows) == pytest.approx(twin.predict_proba(rows), abs=1e-6)
    assert model.validation.intervals == twin.validation.intervals
    assert any("150 of" in note and "copies" in note for note in model.notes)


def test_at_a_given_penalty_copies_are_fitted_but_count_once_in_the_intervals():
    rows = people(0, 200)
    model, twin = oddsmith.train(pl.concat([rows] * 6), C=1 / 6), oddsmith.train(rows, C=1)
    assert width(model.validation) == pytest.approx(width(twin.validation), rel=0.1)
    assert "duplicates on one side" in model.summary.split


def test_neighbours_are_numbered_as_in_the_file_when_copies_are_left_out():
    rows = people(0, 50)
    model = oddsmith.train(pl.concat([rows[:10], rows]), model="knn")
    assert model.explain(rows[30:31])[0].neighbors[0].training_row == 41


def test_the_shared_heart_file_validates_as_unseen_patients_score(public_data):
    model = oddsmith.train(public_data / "repeats/heart.csv")
    assert model.validation.rows == 302
    assert 0.80 < model.validation.accuracy < 0.90


@each_model
def test_a_table_of_counts_is_its_rows_written_out(options):
    random = np.random.default_rng(0)
    cells = pl.DataFrame({"u": list("aaaabbbbcccc"), "v": list("xxyy" * 3), "label": [0, 1] * 6})
    counts = random.integers(5, 60, 12)
    rows, cells = cells[np.repeat(np.arange(12), counts)], cells.with_columns(n=counts)
    model, twin = oddsmith.train(cells, weight="n", **options), oddsmith.train(rows, **options)
    assert model.predict_proba(rows) == pytest.approx(twin.predict_proba(rows), abs=1e-9)
    assert model.validation.intervals == twin.validation.intervals
    for name, interval in model.test(cells).intervals.items():
        assert interval == pytest.approx(twin.test(rows).intervals[name])


def test_counts_too_many_to_write_out_are_validated_as_a_large_sample():
    cells = pl.DataFrame({"u": list("aabb"), "label": [0, 1] * 2, "n": [3e6, 1e6, 1e6, 3e6]})
    validation = oddsmith.train(cells, weight="n").validation
    assert validation.accuracy == pytest.approx(0.75, abs=width(validation))
    assert width(validation) == pytest.approx(2 * 1.96 * math.sqrt(0.75 * 0.25 / 40_000), rel=0.05)


@pytest.mark.parametrize("make", [people, amounts])
@pytest.mark.parametrize("weight", [1e6, 1e6 + 0.5])
def test_a_dominant_weight_widens_every_interval(make, weight):
    rows = make(0, 200).with_columns(w=1.0)
    even, heavy = (oddsmith.train(own, weight="w").validation for own in (rows, first_changed(rows, "w", weight)))
    assert [name for name in even.intervals if width(heavy, name) <= width(even, name)] == []


def test_testing_counts_a_group_or_a_copy_once():
    rows = people(0, 300).with_columns(person=pl.format("p{}", pl.int_range(pl.len())))
    jittered = pl.concat([rows[200:].with_columns(pl.col("c") + 1e-9 * k) for k in range(10)])
    grouped, ungrouped = oddsmith.train(rows[:200], group="person"), oddsmith.train(rows[:200], drop="person")
    assert width(grouped.test(jittered)) == pytest.approx(width(grouped.test(rows[200:])))
    assert width(ungrouped.test(pl.concat([rows[200:]] * 10))) == pytest.approx(width(ungrouped.test(rows[200:])))


def test_rows_alone_in_their_class_are_misses():
    x = np.arange(200) % 4 + np.random.default_rng(0).normal(0, 0.05, 200)
    labels = [f"common{k % 4}" if k < 120 else f"once{k}" for k in range(200)]
    assert oddsmith.train({"x": x, "label": labels}).validation.accuracy == pytest.approx(0.6, abs=0.02)


def test_a_rare_level_keeps_its_own_term():
    random = np.random.default_rng(0)
    shop, effects = random.integers(200, size=3800), random.normal(0, 2, 200)
    rows = pl.DataFrame({"shop": [f"s{k}" for k in shop], "label": effects[shop] + random.normal(0, 0.3, 3800)})
    assert oddsmith.train(rows[:800], category="shop").test(rows[800:]).rmse < 0.6


@pytest.mark.parametrize("options", MODELS[:4], ids=str)
def test_a_few_rows_do_not_make_a_model_overconfident(options):
    fresh, above = people(99, 2000), 0
    for seed in range(6):
        model = oddsmith.train(people(seed, 14 + 2 * seed), **options)
        loss = model.test(fresh).log_loss
        above += loss > model.validation.intervals["log_loss"][1]
        assert loss < 0.9
    assert above <= 1


@pytest.mark.parametrize("kind", ["word", "sign", "unspaced", "blank text", "blank level", "marked level"])
def test_a_text_or_a_missing_mark_that_gives_the_label_away_stops_training(kind):
    rows, random = people(0, 300), np.random.default_rng(0)
    words = [" ".join(f"w{k}" for k in random.integers(300, size=8)) for _ in range(300)]
    codes = [f"r{k}" for k in random.integers(90, size=300)]
    if_true, if_false = {
        "word": ([f"{text} {'Refunded' if k % 3 else 'cancelled'}" for k, text in enumerate(words)], words),
        "sign": ([f"{text} :(" for text in words], [f"{text} :)" for text in words]),
        "unspaced": ([f"{text}退款了" for text in words], [f"{text}了" for text in words]),
        "blank text": (words, [""] * 300),
        "blank level": (codes, [""] * 300),
        "marked level": (codes, ["none given"] * 300),
    }[kind]
    with pytest.raises(DataError, match="'after' predicts the label perfectly"):
        oddsmith.train(rows.with_columns(after=np.where(rows["label"], if_true, if_false)))


def test_on_few_rows_a_column_that_gives_the_label_away_gets_a_note():
    model = oddsmith.train(people(0, 60).with_columns(after="label"))
    assert any("'after' by itself predicts the label" in note for note in model.notes)


def test_minus_one_is_a_placeholder_only_where_it_stands_apart():
    ages = amounts(0, 500).with_columns(pl.col("x") + 17)
    assert any("--missing -1" in note for note in oddsmith.train(first_changed(ages, "x", -1, 25), C=1).notes)
    steps = ages.with_columns(x=pl.int_range(500) % 40 - 1)
    assert not any("far from" in note for note in oddsmith.train(steps, C=1).notes)


@each_model
def test_one_wild_cell_does_not_ruin_a_fit(options):
    rows, fresh = people(0, 400), people(1, 2000)
    model, twin = (oddsmith.train(own, **options) for own in (first_changed(rows, "a", 123_456.0), rows))
    assert model.test(fresh).log_loss < twin.test(fresh).log_loss + 0.03
    assert any("'a' holds 123456 in 1 row" in note for note in model.notes)


@each_regression
def test_a_heavy_tail_or_a_far_input_gives_no_wild_prediction(options):
    random = np.random.default_rng(0)
    x, b = np.exp(2.5 * random.normal(size=3300)), random.normal(size=3300)
    rows = pl.DataFrame({"x": x, "b": b, "label": np.log1p(x) + b + 0.3 * random.normal(size=3300)})
    model = oddsmith.train(rows[:300], **options)
    assert model.test(rows[300:]).rmse < (1.5 if "solver" in options else 0.7)  # a straight line fits no logarithm
    assert np.abs(model.predict({"x": [1e15, -1e15, 1.0], "b": [0, 0, 1e30]})).max() < 25


@pytest.mark.parametrize("options", [{}, {"model": "knn"}, {"C": math.inf}], ids=str)
@pytest.mark.parametrize("twin", [0.1 + 0.2, float(np.float32(0.3))])
def test_a_column_that_is_constant_but_for_rounding_has_no_effect(options, twin):
    rows = amounts(0, 300).with_columns(rate=np.where(np.arange(300) % 2, 0.3, twin))
    model = oddsmith.train(rows, **options)
    assert np.ptp(model.predict({"x": [5.0] * 2, "b": [0.0] * 2, "rate": [0.3, 0.35]})) == 0


@pytest.mark.parametrize("value", [-999, -99, 9999, 999_999, 888, 65_535, 12_345])
def test_a_placeholder_is_read_as_missing_or_stops_a_plain_fit(value):
    rows, fresh = first_changed(amounts(0, 500), "x", value, 25), amounts(1, 1000)
    model = oddsmith.train(rows)
    assert model.test(fresh).rmse < 12.5
    assert any(f"--missing {value}" in note for note in model.notes)
    with pytest.raises(DataError, match=rf"(?s)'x' holds {value} in 25 rows.*--missing {value} .*--number x"):
        oddsmith.train(rows, plain=True)
    assert oddsmith.train(rows, plain=True, missing=str(value)).test(fresh).rmse < 12.5
    assert oddsmith.train(rows, plain=True, number="x").test(fresh).rmse > 50


@pytest.mark.parametrize(("value", "count"), [(-999, 25), (-32_768, 25), (50_000, 25), (99_999, 1), (4_000_000, 1)])
def test_a_far_label_stops_training_until_it_is_explained(value, count):
    rows = first_changed(amounts(0, 500), "label", value, count)
    with pytest.raises(DataError, match=rf"(?s)label 'label' holds {value} .*--missing {value} .*--task regress"):
        oddsmith.train(rows)
    assert oddsmith.train(rows, missing=str(value)).summary.rows == 500 - count
    assert oddsmith.train(rows, task="regress").summary.rows == 500


@pytest.mark.parametrize("seed", range(10))
def test_the_largest_values_of_a_heavy_tail_are_not_far(seed):
    random = np.random.default_rng(seed)
    size, claim = np.exp(2 * random.normal(size=(2, 500)))
    model = oddsmith.train({"size": size, "label": claim * (random.random(500) < 0.3)}, C=1)
    assert not any("far from" in note for note in model.notes)


def test_a_trend_in_time_is_extended_past_a_placeholder_date():
    days = np.arange(600)
    dates = (np.datetime64("2021-01-01") + days).astype(str).tolist()
    rows = pl.DataFrame({"day": dates, "label": days / 10 + np.random.default_rng(0).normal(size=600)})
    model = oddsmith.train(first_changed(rows[:400], "day", pl.lit("9999-12-31")))
    assert model.test(rows[400:]).rmse < 3
    assert any("--missing 9999-12-31" in note for note in model.notes)


@each_regression
def test_predictions_keep_to_the_bounds_of_the_labels(options, tmp_path):
    x = np.random.default_rng(0).normal(size=300)
    asked = {"x": np.linspace(-6, 6, 50)}
    oddsmith.train({"x": x, "label": np.exp(2 * x)}, task="regress", **options).save(tmp_path / "m.odds")
    assert oddsmith.load(tmp_path / "m.odds").predict(asked).min() >= 0
    shares = oddsmith.train({"x": x, "label": expit(2 * x)}, **options).predict(asked)
    assert 0 <= shares.min() < shares.max() <= 1


@pytest.mark.parametrize(("trained", "asked"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_a_common_value_is_known_in_either_precision(trained, asked):
    random = np.random.default_rng(0)
    price = random.choice(np.arange(5, 45) + 0.99, 3000).round(2)
    model = oddsmith.train(
        {"price": price.astype(trained), "label": random.random(3000) < 0.2 + 0.7 * (price == 19.99)}
    )
    own, other = (model.predict_proba({"price": np.array([19.99], kind)})[0, 1] for kind in (trained, asked))
    assert other == pytest.approx(own, abs=1e-5)
    assert own > 0.6


@pytest.mark.parametrize(("value", "remark"), [(None, "is empty in every row"), (500.0, "lies mostly outside")])
def test_a_column_gone_empty_or_out_of_range_is_reported_first(value, remark):
    rows = amounts(0, 300).with_columns(shop=pl.Series(list("uv" * 150)))
    changed = rows.with_columns(pl.lit(value, pl.Float64).alias("x"), shop=pl.lit("new"))
    model = oddsmith.train(rows, plain=True)
    assert model.test(changed).notes[0].startswith(f"Column 'x' {remark}")
    assert model.test(rows).notes == ()


def test_a_timestamp_gives_its_hour_and_a_date_does_not():
    seconds = np.random.default_rng(0).integers(86400 * 200, size=1000)
    when = (np.datetime64("2024-01-01") + seconds.astype("m8[s]")).astype("M8[ms]")
    model = oddsmith.train({"when": when, "label": seconds % 86400 < 6 * 3600})
    assert model.predict({"when": ["2024-03-01 05:59:59", "2024-03-01 06:00:00"]}).tolist() == [True, False]
    dated = oddsmith.train({"when": when.astype("M8[D]"), "label": seconds % 2})
    assert not any("hour" in term.term for term in dated.explain().terms)


def test_an_odds_ratio_stands_beside_its_own_interval_and_its_baseline():
    rows = {"group": ["a"] * 100 + ["b"] * 100, "label": [1] * 30 + [0] * 70 + [1] * 60 + [0] * 40}
    printed = str(oddsmith.train(rows, C=math.inf).explain())
    margin = 1.959964 * math.sqrt(1 / 30 + 1 / 70 + 1 / 60 + 1 / 40)  # Woolf's interval
    assert f"{3.5 * math.exp(-margin):.4g} to {3.5 * math.exp(margin):.4g}" in printed
    assert "Levels of group are compared with a." in printed


def test_an_effects_summary_has_its_highest_and_lowest_points():
    random = np.random.default_rng(0)
    shop = np.r_[random.integers(10, size=1500), [10] * 20, [11] * 20]
    label = random.normal(size=1540) + 5 * (shop == 10) - 5 * (shop == 11)
    printed = str(oddsmith.train({"shop": [f"s{k}" for k in shop], "x": random.random(1540), "label": label}).explain())
    assert " s10 " in printed and " s11 " in printed


def test_whole_weights_on_fine_columns_give_the_model_of_the_rows_written_out():
    rows, counts = people(0, 300), np.random.default_rng(0).integers(1, 6, 300)
    model, twin = (
        oddsmith.train(rows.with_columns(n=counts), weight="n"),
        oddsmith.train(rows[np.arange(300).repeat(counts)]),
    )
    assert model.predict_proba(rows) == pytest.approx(twin.predict_proba(rows), abs=1e-9)
    assert model.validation.intervals == twin.validation.intervals


def test_copies_filed_under_different_groups_stay_on_one_side():
    rows = pl.concat([people(0, 300)] * 4).with_columns(ward=np.random.default_rng(0).integers(200, size=1200))
    assert oddsmith.train(rows, group="ward", model="knn").validation.accuracy < 0.85

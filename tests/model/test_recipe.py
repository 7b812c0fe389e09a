import math
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import oddsmith
from benchmarks.synthetic import documents
from oddsmith import DataError, OptionError, SeparationError
from oddsmith.data.notes import Notes
from oddsmith.data.options import Reading
from oddsmith.features.table.choosing import Style
from oddsmith.features.text.corpus import MIXES
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.training.design import NOTHING, Design
from oddsmith.training.linear.folds import FoldFits
from oddsmith.training.linear.penalties import given_strengths
from oddsmith.training.linear.search.finding import find_terms
from oddsmith.training.options import Options
from oddsmith.training.reading import read_problem
from oddsmith.training.validation import Validation


def chance(model, rows):
    return np.asarray(model.predict_proba(rows))[:, 1]


def synthetic(seed, n):
    """A table with a curve, a spike, a category and a pair, and the true probabilities."""
    random = np.random.default_rng(seed)
    a, b, c, noise = random.normal(size=(4, n))
    spike, shop = random.random(n) < 0.1, random.integers(0, 6, n)
    truth = expit(a**2 - 1 + 2 * spike + 0.4 * (shop - 2.5) + 1.5 * np.tanh(b) * np.tanh(c))
    columns = {"a": a, "b": b, "c": c, "price": np.where(spike, 0.25, noise), "shop": [f"s{k}" for k in shop]}
    return pl.DataFrame(columns | {"label": (random.random(n) < truth).astype(int)}), truth


def test_the_default_model_comes_close_to_the_true_probabilities():
    training, (rows, truth) = synthetic(0, 8000)[0], synthetic(1, 8000)
    best, model = log_loss(rows["label"], truth), oddsmith.train(training)
    assert log_loss(rows["label"], chance(model, rows)) < best + 0.012
    assert log_loss(rows["label"], chance(oddsmith.train(training, plain=True), rows)) > best + 0.08
    assert [(pair.first.name, pair.second.name) for pair in model.predictor.features.joints()] == [("b", "c")]
    assert model.summary.fit.gap <= 1e-6


def test_terms_found_outside_the_one_fold_of_a_long_table_serve_all_rows():
    model, (fresh, truth) = oddsmith.train(synthetic(0, 12_000)[0]), synthetic(1, 5000)
    assert model.validation.rows < 12_000 / 4
    assert np.abs(chance(model, fresh) - truth).mean() < 0.03


def test_units_of_columns_and_of_weights_leave_the_tuned_predictions_alone():
    frame = synthetic(0, 1500)[0].with_columns(w=1.0)
    changed = frame.with_columns(pl.col("a") * 1e6 + 3e9, pl.col("b") / 1e9, w=1 / 1024)
    before, after = (chance(oddsmith.train(table, weight="w"), table) for table in (frame, changed))
    assert after == pytest.approx(before, abs=2e-3)


def test_weights_enter_the_scaling():
    frame = pl.DataFrame({"x": [0, 1, 2, 3, 4, 500], "label": [0, 1, 0, 1, 1, 0], "w": [3, 1, 2, 1, 4, 0]})
    model = oddsmith.train(frame, weight="w", number="x", C=1, plain=True, tol=1e-12)
    assert chance(model, {"x": [0, 4]}) == pytest.approx([0.189685, 0.836622], abs=1e-6)


def test_weights_equal_repeated_rows_at_a_given_penalty():
    frame, repeats = synthetic(0, 300)[0], np.random.default_rng(0).integers(0, 4, 300)
    weighted = oddsmith.train(frame.with_columns(w=repeats), weight="w", C=1, tol=1e-12)
    repeated = oddsmith.train(frame[np.repeat(np.arange(300), repeats)], C=1, tol=1e-12)
    assert chance(weighted, frame) == pytest.approx(chance(repeated, frame), abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5}, {"l1_ratio": 1.0}, {"no_intercept": True}])
def test_a_plain_model_is_scikit_learns_on_scaled_columns(options):
    frame = synthetic(0, 300)[0].with_columns(pl.col("a") + 2)
    numbers, intercept = frame.select("a", "b", "c", "price").to_numpy(), "no_intercept" not in options
    numbers = numbers - numbers.mean(axis=0) * intercept
    X = np.c_[numbers / np.sqrt(np.mean(numbers**2, axis=0)), frame["shop"].to_dummies()]
    settings = {"l1_ratio": options.get("l1_ratio", 0.0), "fit_intercept": intercept, "max_iter": 10_000}
    peer = LogisticRegression(C=0.3, solver="saga", tol=1e-10, random_state=0, **settings).fit(X, frame["label"])
    model = oddsmith.train(frame, plain=True, C=0.3, tol=1e-12, **options)
    assert chance(model, frame) == pytest.approx(peer.predict_proba(X)[:, 1], abs=1e-5)


def test_columns_match_by_name_and_an_unseen_level_adds_nothing():
    frame = pl.DataFrame({"a": [0, 1, 2, 3, 4, 5], "b": [1, 0, 1, 0, 0, 1], "c": list("uuvvuv")})
    labels, numbers = [0, 0, 1, 0, 1, 1], frame.select("a", "b").to_numpy()
    scaled = (np.r_[numbers, [[4, 0]] * 2] - numbers.mean(axis=0)) / numbers.std(axis=0)
    X = np.c_[scaled, np.r_[frame["c"].to_dummies(), [[1, 0], [0, 0]]]]
    expected = LogisticRegression(tol=1e-12).fit(X[:6], labels).predict_proba(X[6:])[:, 1]
    model = oddsmith.train(frame.with_columns(label=np.array(labels)), number="a", plain=True, C=1, tol=1e-12)
    assert chance(model, {"b": [0, 0], "a": [4, 4], "c": ["u", "w"]}) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("levels", [("NA", "", "EU"), ("007", "07", "7")])
@pytest.mark.parametrize("options", [{"plain": True}, {}, {"no_intercept": True}])
def test_without_a_penalty_each_level_gets_its_own_rate(tmp_path, levels, options):
    lines = [f"{level},{int(k < ones)}\n" for level, ones in zip(levels, (3, 1, 2), strict=True) for k in range(4)]
    (path := tmp_path / "levels.csv").write_text("c,y\n" + "".join(lines))
    model = oddsmith.train(path, "y", C=math.inf, tol=1e-13, **options)
    assert chance(model, path)[::4] == pytest.approx([0.75, 0.25, 0.5], abs=1e-6)


def test_separation_names_the_column():
    frame = pl.DataFrame({"z": [1, 2, 1, 2, 1, 2, 1, 2, 2], "x": [0] * 6 + [1] * 3, "label": [0] * 4 + [1] * 5})
    with pytest.raises(SeparationError, match=r"(?s)separated by 'x',.*--drop x"):
        oddsmith.train(frame, plain=True, C=math.inf)
    assert chance(oddsmith.train(frame, firth=True), frame).max() < 0.95


def test_a_regression_bends_within_its_range_and_goes_straight_on_a_little_way_beyond():
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 2000)
    model = oddsmith.train(pl.DataFrame({"x": x, "label": 3 * x + np.sin(x) + random.normal(0, 0.1, 2000)}))
    inside = np.linspace(0.5, 9.5, 19)
    assert np.asarray(model.predict({"x": inside})) == pytest.approx(3 * inside + np.sin(inside), abs=0.1)
    assert np.diff(model.predict({"x": [11.0, 12.0, 14.0]})) == pytest.approx([3, 6], rel=0.1)
    assert np.ptp(model.predict({"x": [15.0, 1e9]})) == 0


@pytest.mark.parametrize("cap", [100.0, np.inf])
def test_predictions_stop_at_the_largest_label_only_if_the_labels_pile_up_there(cap):
    random = np.random.default_rng(0)
    a, b = random.uniform(0, 60, (2, 800))
    labels = np.minimum(5 + a + b + random.normal(0, 1, 800), cap)
    model = oddsmith.train(pl.DataFrame({"a": a, "b": b, "label": labels}), max_pairs=0)
    (predicted,) = model.predict({"a": [70.0], "b": [70.0]})
    assert predicted == cap if cap < np.inf else predicted > labels.max()


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_the_unit_of_a_measured_label_makes_no_difference(l1_ratio):
    frame, truth = synthetic(0, 400)
    small, large = (oddsmith.train(frame.with_columns(label=truth * unit), l1_ratio=l1_ratio) for unit in (10, 1e7))
    assert np.asarray(large.predict(frame)) / 1e6 == pytest.approx(np.asarray(small.predict(frame)), abs=2e-2)


def reviews(seed, n):
    """Two texts and a number, which each add one to the score."""
    random = np.random.default_rng(seed)
    title, body, stars = random.choice([-1, 1], (3, n))

    def texts(signs, good, bad):
        filler = random.choice([f"word{k}" for k in range(50)], (n, 6))
        return [" ".join([*words, good if sign > 0 else bad]) for words, sign in zip(filler, signs, strict=True)]

    truth = expit(1.5 * (title + body + stars))
    columns = {"title": texts(title, "up", "down"), "body": texts(body, "down", "up"), "stars": stars}
    return pl.DataFrame(columns | {"label": (random.random(n) < truth).astype(int)}), truth


def test_several_texts_and_a_number_work_together():
    model, (rows, truth) = oddsmith.train(reviews(0, 2000)[0], text=["title", "body"]), reviews(1, 2000)
    assert log_loss(rows["label"], chance(model, rows)) < log_loss(rows["label"], truth) + 0.05


@pytest.mark.parametrize("make", [synthetic, reviews])
def test_validation_is_at_chance_on_shuffled_labels(make):
    leads = []
    for seed in range(5):
        frame = make(seed, 600)[0].with_columns(pl.col("label").shuffle(seed))
        validation = oddsmith.train(frame).summary.validation
        leads.append(validation.baseline["log_loss"] - validation.log_loss)
    assert abs(np.mean(leads)) < 0.003


def test_pairs_are_picked_without_a_look_at_the_rows_that_judge_them(monkeypatch):
    monkeypatch.setattr("oddsmith.training.linear.search.finding._LEAST_GAIN", -np.inf)  # to the end of the path
    random = np.random.default_rng(0)
    frame = pl.DataFrame({f"c{k}": random.choice(list("abcdefgh"), 1000) for k in range(30)})
    model = oddsmith.train(frame.with_columns(label=random.integers(0, 2, 1000)))
    assert "pairs" not in model.summary.fit.settings
    assert model.summary.fit.curve.y.min() > math.log(2) - 0.005


def table_and_texts(n):
    table = synthetic(0, n)[0].with_columns(pl.when(pl.col("a") < 1).then("a"))  # with gaps
    return table.hstack(reviews(0, n)[0].select("title", "body"))


def design_of(frame, **options):
    with ExitStack() as closing:
        problem = read_problem(frame, Options(text=("title", "body"), **options), Reading(), closing)
    return Design(problem, Style(curves=False, extend=not problem.classes))


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("label", ["label", "c"])
def test_the_rows_that_are_fitted_are_the_rows_that_are_scored(label, mix, monkeypatch):
    monkeypatch.setattr("oddsmith.training.linear.search.finding._LEAST_GAIN", -np.inf)
    design = design_of(table_and_texts(600), label=label)
    found = find_terms(design, Validation(design.problem, 1))[0]
    encoded = design.encode(0, found.beside(NOTHING), design.words(0), mix)
    features, matrix = encoded.features, encoded.matrix
    weights = np.random.default_rng(0).normal(size=(features.n_terms, 3))
    scores = LinearPredictor(features, weights, np.zeros(3)).scores(design.problem.rows, Notes())
    np.testing.assert_allclose(matrix.product(weights), scores, atol=1e-5)


@pytest.mark.parametrize("label", ["label", "c"])
def test_a_folds_rows_change_nothing_that_scores_it(label, monkeypatch):
    monkeypatch.setattr("oddsmith.training.linear.search.finding._LEAST_GAIN", -np.inf)
    problem = design_of(table_and_texts(600), label=label).problem

    def pairs_and_scores(changed):
        design, strengths = Design(changed, Style(curves=False)), given_strengths(1.0)
        found = find_terms(design, validation := Validation(changed, 1))[0]
        encoded = design.encode(0, found.beside(NOTHING), design.words(0))
        (fit,) = FoldFits(validation, [encoded]).trial(strengths).fits
        predictor = LinearPredictor(encoded.features, fit.weights, fit.intercept)
        return found.pairs.names(), predictor.scores(problem.rows, Notes())

    held = pl.Series(problem.folds == 0)
    rows = problem.rows.with_columns(
        b=pl.when(held).then(pl.col("b").round() * 7).otherwise("b"),
        shop=pl.when(held).then(pl.lit("s0")).otherwise("shop"),
    )
    changed = replace(problem, rows=rows, targets=np.where(held, 1 - problem.targets, problem.targets))
    (pairs, scores), (other_pairs, other_scores) = map(pairs_and_scores, [problem, changed])
    assert pairs == other_pairs
    np.testing.assert_allclose(scores, other_scores, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"C": 3}, {"drop": ["a", "b", "c", "price", "shop"]}], ids=str)
def test_text_trials_side_by_side_give_the_model_of_one_thread(options):
    frame, found = table_and_texts(1500), []
    try:
        for count in (1, 2, 5):
            oddsmith.set_threads(count)
            model = oddsmith.train(frame, "label", text=["title", "body"], **options)
            found.append(np.r_[chance(model, frame), model.validation.log_loss, model.summary.fit.curve.y])
    finally:
        oddsmith.set_threads(None)
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)


def test_a_category_of_very_many_levels():
    random = np.random.default_rng(0)
    items = np.r_[np.arange(20_000), random.integers(0, 500, 20_000)]
    truth = expit(random.normal(0, 1.5, 20_000)[items] * (items < 500))
    frame = pl.DataFrame({"item": [f"i{k}" for k in items], "label": (random.random(40_000) < truth).astype(int)})
    model = oddsmith.train(frame, category="item")
    assert model.predictor.features.n_terms == 20_000
    assert np.abs(chance(model, frame) - truth)[items < 500].mean() < 0.06  # the error of a share of 41 rows


def test_text_options_need_a_text_column_and_a_readable_file(tmp_path):
    with pytest.raises(OptionError, match="--ngrams 2 needs a text column"):
        oddsmith.train(synthetic(0, 50)[0], ngrams=2)
    with pytest.raises(OptionError, match="Cannot read --vocabulary"):
        oddsmith.train(reviews(0, 50)[0], text="title", vocabulary=tmp_path / "absent.txt")


LEAKS = {
    "category": pl.when(pl.col("label") == 1).then(pl.lit("alive")).otherwise(pl.lit("dead")),
    "threshold": pl.col("a").abs() * (2 * pl.col("label") - 1),
    "gap": pl.when(pl.col("label") == 1).then(pl.col("a")),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_perfect_predictor_stops_training_until_its_kind_is_declared(name):
    frame, kind = synthetic(0, 500)[0].with_columns(after=LEAKS[name]), "category" if name == "category" else "number"
    with pytest.raises(DataError, match=rf"(?s)'after' predicts the label perfectly.*--drop after.*--{kind} after"):
        oddsmith.train(frame)
    assert oddsmith.train(frame, C=1, **{kind: "after"}).summary.validation.accuracy > 0.95
    assert oddsmith.train(frame.select("after", "label"), C=1).test(frame).accuracy > 0.95
    assert oddsmith.train(frame[:90], C=1).summary.rows == 90


@pytest.mark.parametrize("outlier", [0.5, 1e4])
def test_a_copy_of_a_measured_label_stops_training(outlier):
    frame, truth = synthetic(0, 500)
    truth[0] = outlier
    with pytest.raises(DataError, match="'cents' predicts the label perfectly"):
        oddsmith.train(frame.with_columns(label=truth, cents=100 * truth))


def test_a_copy_of_one_of_very_many_classes_stops_training():
    random = np.random.default_rng(0)
    classes = random.permutation(np.arange(7500) % 1500)
    frame = pl.DataFrame({"x": random.normal(size=7500), "code": 1.5 * classes, "label": [f"k{k}" for k in classes]})
    with pytest.raises(DataError, match="'code' predicts the label perfectly"):
        oddsmith.train(frame)


def test_a_nearly_perfect_predictor_gets_a_note_and_an_honest_one_none():
    frame = synthetic(0, 1000)[0]
    nearly = frame.with_columns(after=pl.when(pl.int_range(pl.len()) < 5).then(1 - pl.col("label")).otherwise("label"))
    assert any("'after'" in note and "nearly" in note for note in oddsmith.train(nearly, C=1).notes)
    assert not any("nearly" in note for note in oddsmith.train(frame, C=1).notes)


@pytest.mark.parametrize("seed", range(4))
def test_time_is_no_leak(seed):
    frame = synthetic(seed, 600)[0].with_columns(day=pl.int_range(pl.len()) * 1.5)
    assert not any("nearly" in note for note in oddsmith.train(frame, time="day", C=1).notes)


def test_separable_classes_do_not_make_the_model_certain():
    x = np.random.default_rng(0).normal(size=400)
    model = oddsmith.train(pl.DataFrame({"x": x, "label": (x > 0).astype(int)}))
    assert model.summary.validation.accuracy > 0.99
    assert 0.01 < chance(model, {"x": [0.0]})[0] < 0.99


def test_a_jagged_column_leaves_a_smooth_one_smooth():
    random = np.random.default_rng(0)
    code, age = random.integers(0, 40, 4000), random.integers(20, 70, 4000)
    truth = expit(random.normal(0, 2, 40)[code] + (age - 45) / 20)
    model = oddsmith.train(pl.DataFrame({"x": code, "age": age, "label": random.random(4000) < truth}), number="x")
    scores = logit(chance(model, {"x": [3] * 50, "age": np.arange(20, 70)}))
    assert np.diff(scores) == pytest.approx(np.full(49, 1 / 20), abs=0.05)


def test_with_no_terms_the_model_gives_the_base_rate():
    frame = pl.DataFrame({"c": ["a"] * 8, "label": [0, 0, 0, 1] * 2})
    assert chance(oddsmith.train(frame, category="c", C=math.inf), frame) == pytest.approx(np.full(8, 0.25))


def test_a_large_text_model_keeps_float32_weights_and_the_same_predictions(monkeypatch, tmp_path):
    training, rows = reviews(0, 400)[0], reviews(1, 100)[0]
    exact = oddsmith.train(training, text=["title", "body"])
    monkeypatch.setattr("oddsmith.training.linear.trainer.MANY_WEIGHTS", 0)
    oddsmith.train(training, text=["title", "body"]).save(tmp_path / "m.odds")
    rounded = oddsmith.load(tmp_path / "m.odds")
    assert (exact.predictor.weights.dtype, rounded.predictor.weights.dtype) == (np.float64, np.float32)
    assert chance(rounded, rows) == pytest.approx(chance(exact, rows), abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"ngrams": 1}, {"ngrams": 1, "C": 1}, {"plain": True}])
def test_an_empty_text_column_changes_nothing(options):
    frame = synthetic(0, 200)[0].select("b", "shop", "label", blank=pl.lit(""))
    model = oddsmith.train(frame, text="blank", **options)
    assert chance(model, frame.with_columns(blank=pl.lit("new words"))) == pytest.approx(chance(model, frame))


def test_a_few_very_long_texts_are_calibrated():
    rows = documents(700, 10_000)
    model = oddsmith.train(rows[400:])
    assert model.predict_proba(rows[:400])[:, 1].mean() == pytest.approx(model.summary.base_rates[1], abs=0.06)
    assert model.test(rows[:400]).log_loss < 0.55


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "options", "is_shared"),
    [(400, 120, {}, True), (400, 20, {}, False), (100, 120, {}, False), (400, 120, {"time": "column_0"}, False)],
)
def test_only_a_wide_table_of_many_rows_shares_its_scales_between_folds(n_rows, n_columns, options, is_shared):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(n_rows, n_columns))).with_columns(label=random.normal(size=n_rows))
    with ExitStack() as closing:
        problem = read_problem(frame, Options(label="label", **options), Reading(), closing)
    line = Design(problem, Style(curves=False)).table(0)[1]
    seen = problem.rows["column_1"].filter(is_shared | (problem.folds != 0))
    assert line.centre == pytest.approx(seen.mean())


def test_many_classes_leave_room_for_new_pairs():
    """Each class has a covariance of its own, so the true scores hold every one of the 66 pairs."""
    random = np.random.default_rng(0)
    classes = random.integers(20, size=5000)
    noise = np.einsum("ij,ijk->ik", random.normal(size=(5000, 12)), random.normal(size=(20, 12, 12))[classes])
    numbers = noise / math.sqrt(12) + 0.6 * random.normal(size=(20, 12))[classes]
    model = oddsmith.train(pl.DataFrame(numbers).with_columns(label=classes), "label", task="classify")
    assert model.summary.fit.settings["pairs"] >= 58


@pytest.mark.parametrize(
    ("n_rows", "split"),
    [(500, "5 stratified folds"), (4000, "3 of 5 stratified folds"), (12_000, "a random stratified 20%")],
)
def test_the_split_is_described_by_the_folds_that_validated(n_rows, split):
    assert f"held-out rows: {split}\n" in repr(oddsmith.train(synthetic(0, n_rows)[0], "label", plain=True))

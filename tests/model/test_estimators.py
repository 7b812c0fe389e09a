"""`Classifier` and `Regressor`, on synthetic rows."""

import logging
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

import oddsmith
from oddsmith import Classifier, DataError, OptionError, Regressor

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "dose": RANDOM.normal(size=240),
        "noise": np.where(RANDOM.random(240) < 0.1, np.nan, RANDOM.normal(size=240)),
        "ward": RANDOM.choice(["east", "north", "west"], 240),
    },
    index=RANDOM.permutation(240),
)
AMOUNT = 3 * X.dose + (X.ward == "west") + RANDOM.logistic(size=240)
CODES = (AMOUNT > 0).to_numpy().astype(int)
QUICK = {"plain": True, "C": 1}


@pytest.fixture(scope="module")
def quick():
    return Classifier(**QUICK).fit(X, CODES)


@pytest.mark.parametrize(("kind", "y"), [(Classifier, np.array(["no", "yes"])[CODES]), (Regressor, AMOUNT)])
def test_the_model_is_that_of_train(kind, y):
    fitted, model = kind().fit(X, y), oddsmith.train(X.assign(label=y))
    assert np.array_equal(fitted.predict(X), model.predict(X))
    assert fitted.model_.validation.measures == model.validation.measures


@pytest.mark.parametrize(
    "labels",
    [
        [-5, 3],
        [0.0, 1.0],
        [False, True],
        ["Yes", "yes"],
        ["01", "1"],
        ["1", "1.0"],
        ["10", "9"],
        ["", "NA"],
        ["?", "nan"],
        ["a", "a "],
        ["a|b", "b|c"],
        [2**62, 2**62 + 1],
    ],
    ids=str,
)
def test_labels_stay_as_they_are(quick, labels):
    y = np.array(labels)[CODES]
    fitted = Classifier(**QUICK, missing=["0", "1"]).fit(X, y)
    assert fitted.classes_.tolist() == labels and fitted.predict(X).dtype == y.dtype
    assert np.array_equal(fitted.predict(X), np.array(labels)[quick.predict(X)])
    assert np.array_equal(fitted.predict_proba(X), quick.predict_proba(X))


def test_rows_are_paired_by_position_and_a_categorical_is_sorted(quick):
    y = pd.Series(pd.Categorical.from_codes(1 - CODES, ["ill", "fit", "unused"]), name="state")
    fitted = Classifier(**QUICK).fit(X, y)
    assert fitted.classes_.tolist() == ["fit", "ill"]
    assert np.array_equal(fitted.predict_proba(X), quick.predict_proba(X))
    assert fitted.model_.test(X.assign(state=y.to_numpy())).accuracy == fitted.score(X, y)


def test_positive_and_costs_are_in_terms_of_y(quick):
    y = np.array([3, 7])[CODES]
    fitted = Classifier(**QUICK, positive=3, cost={(7, 3): 4}).fit(X, y)
    assert fitted.classes_.tolist() == [3, 7] and fitted.model_.classes.tolist() == [7, 3]
    assert fitted.predict_proba(X) == pytest.approx(quick.predict_proba(X), abs=1e-3)
    assert np.exp(fitted.predict_log_proba(X)) == pytest.approx(fitted.predict_proba(X))
    assert np.array_equal(fitted.predict(X) == 7, fitted.predict_proba(X)[:, 1] > 0.2)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.to_numpy,
        lambda X: X.to_numpy().tolist(),
        lambda X: X.to_dict("records"),
        pl.from_pandas,
        lambda X: X.to_records(index=False),
    ],
    ids=["objects", "lists", "records", "polars", "structured"],
)
def test_every_form_of_a_table_gives_one_model(quick, convert):
    fitted = Classifier(**QUICK).fit(convert(X), CODES)
    for found in (fitted.predict_proba(convert(X)), fitted.predict_proba(X), quick.predict_proba(convert(X))):
        assert found == pytest.approx(quick.predict_proba(X))


def test_named_columns_are_matched_by_name(quick):
    assert quick.feature_names_in_.tolist() == list(X)
    assert np.array_equal(quick.predict_proba(X[X.columns[::-1]].assign(more=1)), quick.predict_proba(X))
    with pytest.raises(DataError, match="no column 'dose'"):
        quick.predict(X.rename(columns={"dose": "other"}))


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series])
def test_texts_are_never_taken_for_files(form):
    texts = [f"{('dull', 'fine')[code]} film number {row}" for row, code in enumerate(CODES[:60])]
    fitted = Classifier(**QUICK).fit(form(texts), CODES[:60])
    assert fitted.model_.columns == {"text": "text"}
    assert fitted.predict(form(["fine.csv", "dull.csv"])).tolist() == [1, 0]


def test_weighted_sparse_rows_give_scikit_learns_optimum():
    matrix, weights = sparse.random_array((240, 12), density=0.3, rng=0, format="csr"), RANDOM.random(240)
    ours = Classifier(C=2, tol=1e-12).fit(matrix, CODES, weights)
    peer = linear_model.LogisticRegression(C=2, tol=1e-10).fit(matrix, CODES, weights)
    for rows in (matrix, matrix.toarray()):
        assert ours.predict_proba(rows) == pytest.approx(peer.predict_proba(matrix), abs=1e-5)


def test_a_weighted_plain_regression_is_least_squares():
    weights, numbers = RANDOM.random(240), X[["dose"]].rename(columns={"dose": "sample_weight"})
    ours = Regressor(C=np.inf).fit(numbers, AMOUNT, weights)
    assert ours.predict(numbers) == pytest.approx(
        linear_model.LinearRegression().fit(numbers, AMOUNT, weights).predict(numbers)
    )


def test_a_column_may_share_the_name_of_y_but_not_its_values(quick):
    y = pd.Series(CODES, name="dose")
    assert np.array_equal(Classifier(**QUICK).fit(X, y).predict_proba(X), quick.predict_proba(X))
    leaky = X.assign(outcome=CODES)
    with pytest.raises(DataError, match="'outcome' of X is the same as y"):
        Classifier().fit(leaky, CODES)
    assert np.array_equal(Classifier(**QUICK, drop="outcome").fit(leaky, CODES).predict(X), quick.predict(X))


def test_neither_a_perfect_column_nor_a_rare_class_fails_a_fold_and_notes_are_told_once(caplog):
    y = np.r_[2, CODES[1:]]
    with caplog.at_level(logging.WARNING, "oddsmith.notes"):
        scores = cross_val_score(Classifier(**QUICK), X.assign(tell_tale=AMOUNT), y, cv=KFold(3), error_score="raise")
    assert scores.min() > 0.9
    assert sum("'tell_tale' by itself predicts" in note for note in caplog.messages) == 1


def test_searches_stacks_and_pipelines(quick):
    search = GridSearchCV(Classifier(plain=True), {"C": [1e-5, 1]}, cv=2, scoring="neg_log_loss").fit(X, CODES)
    assert search.best_params_ == {"C": 1}
    assert np.array_equal(search.predict_proba(X), quick.predict_proba(X))
    assert permutation_importance(quick, X, CODES, n_repeats=2, random_state=0).importances_mean.argmax() == 0
    encoded = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Classifier(C=1))
    stack = StackingClassifier([("raw", clone(quick)), ("encoded", encoded)], clone(quick), cv=2)
    assert stack.fit(X.fillna(0), CODES).score(X.fillna(0), CODES) > 0.8
    with joblib.parallel_config("threading"):
        apart, together = (cross_val_predict(quick, X, CODES, method="predict_proba", n_jobs=n) for n in (1, 2))
    assert np.array_equal(apart, together)


def test_a_pickle_of_a_newer_model_is_refused(quick):
    assert str(pickle.loads(pickle.dumps(quick)).model_) == str(quick.model_)
    state = quick.__getstate__()
    state["learnt"]["model_"]["format"] = 99
    with pytest.raises(oddsmith.ModelFileError, match="newer release"):
        Classifier().__setstate__(state)


def test_mistakes_are_explained():
    with pytest.raises(OptionError, match="Did you mean 'drop'"):
        Classifier(dropp="id")
    with pytest.raises(OptionError, match="Give only one"):
        Regressor(weight="dose").fit(X, AMOUNT, np.ones(240))
    with pytest.raises(DataError, match=r"use oddsmith\.train"):
        Classifier().fit("rows.csv", CODES)
    for rows in (X, X.to_numpy()):
        with pytest.raises(OptionError, match=r"Classifier\(\)\.fit\(X, y\)"):
            oddsmith.train(rows, CODES)


# At a given C, so that the checks of weights apply: a tuned model takes repeated rows for copies, and not for weights.
@estimator_checks.parametrize_with_checks(
    [Classifier(plain=True, C=1, tol=1e-14), Regressor(plain=True, C=1, tol=1e-14)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)

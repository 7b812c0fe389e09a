"""What scripts do to an estimator between fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.model_selection import GridSearchCV

from oddsmith import DataError, LinearRegression, LogisticRegression, OptionError

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((200, 3))
Y = (X[:, 0] + RANDOM.logistic(size=200) > 0).astype(int)


@pytest.mark.parametrize("C", [1.0, np.inf])
def test_a_poor_warm_start_still_reaches_the_optimum(C):
    model = LogisticRegression(C=C, warm_start=True).fit(X / 1e4, 1 - Y)
    model.coef_ = np.array([[-1e4, 1e4, 0.0]])
    assert model.fit(X, Y).converged_
    assert model.objective_ == pytest.approx(LogisticRegression(C=C).fit(X, Y).objective_, rel=1e-6)


def test_an_offset_does_not_change_the_tuned_model():
    near, far = (LogisticRegression(C="auto").fit(X + offset, Y) for offset in (0.0, 1e9))
    assert far.predict_proba(X + 1e9) == pytest.approx(near.predict_proba(X), abs=0.02)


def test_a_failed_regression_changes_nothing():
    model = LinearRegression().fit(X, Y)
    before = model.predict(X)
    with pytest.raises(DataError, match="one label per row"):
        model.fit(np.c_[X, X], Y[1:])
    assert (model.predict(X) == before).all()


def test_too_few_weights_set_by_hand_are_refused():
    model = LogisticRegression().fit(X, Y)
    model.coef_ = model.coef_[:, :2]
    with pytest.raises(DataError, match="coef_ has 2 weights"):
        model.predict(sparse.csr_array(X))


def test_a_failed_fit_changes_nothing():
    fresh, fitted = LogisticRegression(), LogisticRegression().fit(X, Y)
    before = fitted.predict_proba(X)
    for model in (fresh, fitted):
        with pytest.raises(DataError, match="one class"):
            model.fit(X[:, :2], 0 * Y)
    assert np.array_equal(fitted.predict_proba(X), before)
    with pytest.raises(ValueError, match="not fitted"):
        fresh.predict(X[:, :2])


def test_an_l1_ratio_of_none_means_no_l1():
    assert np.array_equal(LogisticRegression(l1_ratio=None).fit(X, Y).coef_, LogisticRegression().fit(X, Y).coef_)


def test_a_missing_value_among_nullable_columns_is_located():
    frame = pd.DataFrame(X).astype("Float64")
    frame.iloc[7, 1] = pd.NA
    with pytest.raises(DataError, match="row 7, column 1"):
        LogisticRegression().fit(frame, Y)


def test_class_weights_in_an_array_are_refused_by_name():
    with pytest.raises(OptionError, match="class_weight"):
        LogisticRegression(class_weight=np.array([1, 2])).fit(X, Y)


@pytest.mark.filterwarnings("ignore")
def test_a_fit_of_all_but_collinear_columns_ends():
    random = np.random.default_rng(0)
    for seed in range(6):
        rows = random.normal(size=(30, 2))
        labels = (rows @ random.normal(size=(2, 3)) / 2**0.5 + random.gumbel(size=(30, 3))).argmax(axis=1)
        twin = rows[:, 0] + 1e-11 * (labels + np.random.default_rng(seed).normal(size=30))
        without, both = (LogisticRegression(C=np.inf).fit(columns, labels) for columns in (rows, np.c_[rows, twin]))
        assert both.objective_ <= without.objective_ * (1 + 1e-5)


def test_settings_copied_from_scikit_learn_are_accepted():
    theirs = linear_model.LogisticRegression(C=0.5, l1_ratio=1, solver="saga", tol=1e-10, max_iter=5000)
    ours = LogisticRegression(**theirs.get_params()).fit(X, Y)
    assert ours.coef_ == pytest.approx(theirs.fit(X, Y).coef_, abs=1e-4)


def test_sparse_coefficients_predict_the_same():
    model = LogisticRegression(C=0.05, l1_ratio=1, warm_start=True).fit(X, Y)
    coef, before = model.coef_, model.predict_proba(X)
    assert model.sparsify().coef_.nnz == 1
    assert np.array_equal(model.predict_proba(X), before)
    assert np.array_equal(model.densify().coef_, coef)
    assert model.sparsify().fit(X, Y).coef_ == pytest.approx(coef, abs=1e-3)


def test_weights_are_routed_as_requested():
    weights = 1 + 9.0 * Y
    with config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight="counts").set_score_request(sample_weight=False)
        search = GridSearchCV(model, {"C": [1.0]}).fit(X, Y, counts=weights)
    assert np.array_equal(search.best_estimator_.coef_, LogisticRegression().fit(X, Y, weights).coef_)

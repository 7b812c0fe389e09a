import numpy as np
import pytest
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

from oddsmith import LogisticRegression
from oddsmith.core.families import Logistic
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.optimize.glm import GLM
from oddsmith.tuning.held_out import ApproximateLeaveOneOut
from oddsmith.tuning.search import search


def noisy(n_rows, n_columns, n_classes=2):
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns))
    scores = X @ random.standard_normal((n_columns, n_classes)) / np.sqrt(n_columns)
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def test_the_search_has_no_range_to_leave():
    found = search(lambda at: 1 + np.log(at[0] / 3**9) ** 2 + np.log(at[1] * 3**7) ** 2, (1.0, 1.0))
    assert found.best == pytest.approx((3**9, 3**-7))


def test_the_search_returns_to_a_strength_that_another_has_upset():
    found = search(lambda at: 1 + np.log(at[0] / at[1]) ** 2 + 4 * np.log(at[1] / 3**4) ** 2, (1.0, 1.0))
    assert found.best == pytest.approx((3**4, 3**4))


def test_a_strength_that_makes_no_difference_costs_one_trial():
    assert len(search(lambda at: 1.0, (1.0, 1.0, 1.0)).curve) == 1 + 3


@pytest.mark.parametrize("intercept", [True, False])
def test_approximate_leave_one_out_matches_refitting(intercept):
    X, y = noisy(150, 4)
    X[:, 0] += 50
    glm = GLM.of(Matrix.of(X), y.astype(float), np.ones(150), Logistic(), 1, intercept)
    model = LogisticRegression(tol=1e-12, fit_intercept=intercept)
    refitted = [model.fit(X, y, np.arange(150) != row).decision_function(X)[row] for row in range(150)]
    approximate = ApproximateLeaveOneOut(glm, 1e-6).scores(Penalty.uniform(4, 1.0))[:, 0]
    assert np.abs(approximate - refitted).sum() < 0.02 * np.abs(model.fit(X, y).decision_function(X) - refitted).sum()


@pytest.mark.parametrize(("n_columns", "n_classes"), [(40, 2), (200, 2), (40, 3)])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_auto_matches_a_fine_grid_in_any_unit(n_columns, n_classes, unit):
    X, y = noisy(11_000, n_columns, n_classes)
    grid = {"Cs": np.geomspace(1e-3, 1, 10), "scoring": "neg_log_loss", "l1_ratios": (0.0,)}
    peer = LogisticRegressionCV(**grid, use_legacy_attributes=False).fit(X[:1000], y[:1000])
    model = LogisticRegression(C="auto").fit(X[:1000] * unit, y[:1000])
    ours, theirs = model.predict_proba(X[1000:] * unit), peer.predict_proba(X[1000:])
    assert log_loss(y[1000:], ours) < 1.005 * log_loss(y[1000:], theirs)


def test_a_class_of_one_row_stays_in_training():
    X, y = np.arange(21.0)[:, None], list("ab" * 10 + "c")
    model = LogisticRegression(C="auto", tol=1e-12).fit(X, y)
    assert np.isfinite(model.C_)
    assert model.predict_proba(X).mean(axis=0) == pytest.approx([10 / 21, 10 / 21, 1 / 21], abs=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("n_rows", [2, 12, 300])
def test_separable_and_tiny_inputs_end_certified(n_rows, l1_ratio):
    X = np.linspace(-1, 1, n_rows)[:, None]
    model = LogisticRegression(C="auto", l1_ratio=l1_ratio).fit(X, X[:, 0] > 0)
    assert model.converged_
    assert n_rows == 2 or model.score(X, X[:, 0] > 0) == 1

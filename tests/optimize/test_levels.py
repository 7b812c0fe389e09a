"""A column for each level of a category, and an intercept: collinear, with rare columns, and solved by counting."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import xlogy

from oddsmith import LogisticRegression, SeparationError
from oddsmith.optimize import cost_model as costs

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.CollinearityWarning")


def levels(n_rows, n_levels, n_classes, seed=0):
    """Every level has every class. Rows are sorted by class, which makes the gradient's rounding add up."""
    random = np.random.default_rng(seed)
    codes = (n_levels * random.random(n_rows) ** 2).astype(int)
    y = (random.normal(size=(n_levels, n_classes))[codes] + random.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    codes, y = np.r_[codes, np.arange(n_levels).repeat(n_classes)], np.r_[y, np.tile(np.arange(n_classes), n_levels)]
    return codes[y.argsort()], np.sort(y)


def one_hot(*columns):
    rows = np.arange(len(columns[0]))
    return sparse.hstack([sparse.csr_array((np.ones(len(rows)), (rows, codes))) for codes in columns], format="csr")


def true_gap(model, codes, y):
    counts = (one_hot(codes).T @ one_hot(y)).toarray()
    return 1 + xlogy(counts, counts / counts.sum(axis=1, keepdims=True)).sum() / model.objective_


@pytest.fixture
def no_room_for_a_hessian(monkeypatch):
    monkeypatch.setattr(costs, "of_exact_hessian", lambda *_: np.inf)


@pytest.mark.parametrize("tol", [1e-6, 1e-11])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_rounding_along_collinear_columns_does_not_defeat_the_certificate(n_classes, tol):
    codes, y = levels(60_000, 10, n_classes)
    model = LogisticRegression(C=np.inf, tol=tol).fit(one_hot(codes), y)
    assert true_gap(model, codes, y) - 1e-12 <= model.gap_ <= tol


@pytest.mark.parametrize("n_classes", [2, 3])
def test_gap_bounds_the_true_gap_without_a_hessian(no_room_for_a_hessian, n_classes):
    codes, y = levels(3000, 300, n_classes)
    model = LogisticRegression(C=np.inf).fit(one_hot(codes, codes // 3), y)
    assert true_gap(model, codes, y) - 1e-12 <= model.gap_ <= 1e-6


@pytest.mark.parametrize("difference", [1e-4, 1e-6, 1e-8, 1e-10])
def test_a_small_difference_between_columns_is_used_without_a_hessian(no_room_for_a_hessian, difference):
    codes, y = levels(3000, 300, 2)
    shared, telling = np.random.default_rng(1).normal(size=(2, len(y))) + np.outer([0, 1], y)
    apart, twins = (
        LogisticRegression(C=np.inf).fit(sparse.hstack([one_hot(codes), np.c_[shared, second]], format="csr"), y)
        for second in (telling, shared + difference * telling)
    )
    assert twins.objective_ == pytest.approx(apart.objective_, rel=1e-6)


def test_a_level_of_one_class_is_named_without_a_hessian(no_room_for_a_hessian):
    codes, y = levels(3000, 300, 2)
    with pytest.raises(SeparationError) as raised:
        LogisticRegression(C=np.inf).fit(one_hot(codes, codes % 7), np.where(codes == 299, 0, y))
    assert raised.value.columns == (299,)


def test_rare_levels_under_a_weak_penalty_take_few_steps():
    codes, y = levels(40_000, 3000, 2)
    others = np.random.default_rng(1).integers(30, size=len(y))
    assert LogisticRegression(C=1e4).fit(one_hot(codes, others), y).n_iter_[0] < 60


@pytest.mark.parametrize("intercept", [True, False])
def test_many_classes_reach_the_optimum(intercept):
    codes, y = levels(4000, 12, 60)
    model = LogisticRegression(C=1e8, fit_intercept=intercept).fit(one_hot(codes), y)
    assert true_gap(model, codes, y) <= 2e-6

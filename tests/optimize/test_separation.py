import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_array

from oddsmith.optimize.separation import find_separation

layouts = pytest.mark.parametrize("layout", [np.asarray, csr_array])


def separating_columns(*arguments, **settings):
    found = find_separation(*arguments, **settings)
    return found.columns if found else ()


def has_optimum(X, codes, n_classes, intercept):
    """Stiemke's lemma: exactly when positive multipliers cancel the margins' coefficients."""
    X = np.c_[X, np.ones((len(X), int(intercept)))]
    unit = np.eye(n_classes)
    rows = [np.kron(unit[own] - unit[k], x) for x, own in zip(X, codes, strict=True) for k in range(n_classes)]
    return linprog(np.zeros(len(rows)), A_eq=np.transpose(rows), b_eq=np.zeros(len(rows[0])), bounds=(1, None)).success


@layouts
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_agrees_with_the_dual_programme_and_names_columns_that_suffice(layout, intercept, n_classes):
    random = np.random.default_rng(n_classes)
    verdicts = set()
    for _ in range(15):
        n_rows = random.integers(6, 20)
        X, codes = random.integers(-1, 3, (n_rows, 4)).astype(float), random.permutation(n_rows) % n_classes
        disguised = (X + 1e6 * intercept * (np.arange(4) == 0)) * [1e3, 1e-8, 1, 1e12]
        columns = separating_columns(layout(disguised), codes, n_classes, intercept=intercept)
        assert (not columns) == has_optimum(X, codes, n_classes, intercept)
        assert not columns or not has_optimum(X[:, columns], codes, n_classes, intercept)
        verdicts.add(bool(columns))
    assert verdicts == {True, False}


@layouts
def test_quasi_separation_by_one_column(layout):
    X = np.c_[np.arange(9) % 2, [0] * 6 + [1] * 3].astype(float)
    assert separating_columns(layout(X), np.array([0, 0, 0, 0, 1, 1, 1, 1, 1]), 2, intercept=True) == (1,)


@layouts
def test_timestamps(layout):
    X = layout(1.7e9 + np.arange(12.0)[:, None])
    assert separating_columns(X, np.array([0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1]), 2, intercept=True) == ()
    assert separating_columns(X, np.arange(12) // 6, 2, intercept=True) == (0,)
    assert separating_columns(X, np.arange(12) // 6, 2, intercept=False) == ()


@layouts
@pytest.mark.parametrize("label", [0, 1])
def test_a_wild_value_is_not_separation(layout, label):
    random = np.random.default_rng(0)
    X = random.standard_normal((1000, 3))
    codes = (X[:, 0] + random.logistic(size=1000) > 0).astype(int)
    X[7, 0], codes[7] = 999999999, label
    assert separating_columns(layout(X), codes, 2, intercept=True) == ()


def test_names_only_the_columns_that_matter_and_notices_one_row_out_of_place():
    X = np.random.default_rng(1).standard_normal((20_000, 12))
    scores = X[:, 3] - 2 * X[:, 8]
    codes = (scores > 0.5).astype(int)
    assert separating_columns(X, codes, 2, intercept=True) == (3, 8)
    codes[np.abs(scores - 0.6).argmin()] = 0
    assert separating_columns(X, codes, 2, intercept=True) == ()


def test_a_pure_baseline_level_is_found_through_the_other_levels():
    random = np.random.default_rng(2)
    level, codes = np.arange(3000) % 3, random.integers(0, 3, 3000)
    codes[(level == 0) & (codes == 2)] = 1
    X = np.c_[random.standard_normal(3000), level == 1, level == 2]
    assert separating_columns(X, codes, 3, intercept=True) == (1, 2)


def test_a_class_without_rows_is_ignored():
    assert separating_columns(np.arange(6.0)[:, None], np.array([0, 2, 0, 2, 0, 2]), 3, intercept=True) == ()


@layouts
@pytest.mark.parametrize("n_classes", [2, 3])
def test_counts_the_rows_of_rare_levels_and_of_a_complete_separation(layout, n_classes):
    random = np.random.default_rng(0)
    X, codes = np.c_[random.standard_normal(5000), np.zeros((5000, 2))], random.integers(n_classes, size=5000)
    X[:3, 1], X[3:10, 2], codes[:3], codes[3:10] = 1.0, 1.0, 0, 1
    assert find_separation(layout(X), codes, n_classes, intercept=True) == ((1, 2), 10)
    assert find_separation(layout(X[:, :1]), X[:, 0] > 0.3, 2, intercept=True) == ((0,), 5000)


def test_a_column_cannot_separate_against_its_sign():
    X, codes, signed = np.arange(6.0)[:, None], np.arange(6) // 3, np.array([True])
    assert separating_columns(X, codes, 2, intercept=True, nonnegative=signed) == (0,)
    assert separating_columns(X, 1 - codes, 2, intercept=True, nonnegative=signed) == ()

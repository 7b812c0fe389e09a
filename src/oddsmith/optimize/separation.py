"""Linear programmes that decide whether a hyperplane parts the classes.

A row's margin over another class is its own class's score minus that one's. The classes are separable if some weights
make every margin positive. An unpenalised fit has no optimum if some weights make none negative and one positive.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oddsmith.core.inputs import is_sparse
from oddsmith.core.matrix.matrix import as_array
from oddsmith.support.errors import DataError
from oddsmith.support.types import CSR, Array

_SLACK = 1e-9  # scaled margins this close to 0 are on the hyperplane
_CLEAR = 1e-7  # and those above this are off it
_NONE = np.empty(0, np.intp)
_MOST_NAMED = 10
_MOST_SOUGHT = 64  # if this many columns do not suffice, the fewest are not worth the search
_MOST_PROGRAMMES = 30  # to count the separated rows


class SeparatingColumns(NamedTuple):
    """A few columns that separate the classes, completely or with ties."""

    columns: tuple[int, ...]
    n_rows: int | None  # that they set apart; None if counting them would take long


class Hyperplane(NamedTuple):
    """Scores at least 1 on class 1, and at most -1 on class 0."""

    weights: Array
    intercept: float


def hyperplane_or_overlap(X: Array | CSR, codes: Array) -> Hyperplane | Array:
    """A hyperplane between two classes or, failing that, a share for each row that proves there is none.

    The shares sum to 1 within each class, and both classes' rows average to the same point under them.
    """
    scaled, shift, scale = _standardised(X, intercept=True)
    margins = _Margins(scaled, codes, 2)
    direction, multipliers = _maximise(margins, least=True)
    if direction is None:
        shares = multipliers / margins.norms
        return shares / np.bincount(codes, shares)[codes]
    direction = direction[:, 0] / (margins.at(direction) * margins.norms).min()
    weights = direction[:-1] / scale
    return Hyperplane(weights, float(direction[-1] - shift @ weights))


def find_separation(
    X: Array | CSR, codes: Array, n_classes: int, *, intercept: bool, nonnegative: Array | None = None
) -> SeparatingColumns | None:
    """None if the likelihood has a maximum. With two classes, the `nonnegative` columns may only favour the second."""
    present = np.bincount(codes.astype(np.intp), minlength=n_classes) > 0
    codes, n_classes = (np.cumsum(present) - 1)[codes.astype(np.intp)], int(present.sum())
    signed = np.zeros(X.shape[1], bool) if nonnegative is None else nonnegative

    def margins_of(columns: list[int]) -> _Margins:
        scaled, *_ = _standardised(X[:, columns], intercept=intercept)
        return _Margins(scaled, codes, n_classes, np.flatnonzero(signed[columns]))

    alone = _separate_alone(X, codes, n_classes, intercept)
    columns = alone[~signed[alone]][:_MOST_NAMED].tolist() or _separate_together(margins_of, X.shape[1])
    if not columns:
        return None
    n_rows = _count_separated(margins_of(columns)) if len(columns) < _MOST_SOUGHT else None
    return SeparatingColumns(tuple(columns), n_rows)


def _separate_together(margins_of: Callable[[list[int]], "_Margins"], n_columns: int) -> list[int]:
    direction, _ = _maximise(margins_of(list(range(n_columns))), least=False)
    if direction is None:
        return []
    sizes = np.abs(direction[:n_columns]).max(axis=1)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()

    def suffice(columns: list[int]) -> bool:
        return _maximise(margins_of(columns), least=False)[0] is not None

    prefixes = [*(ranked[:count] for count in range(1, min(len(ranked), _MOST_SOUGHT))), ranked]
    needed = prefixes[bisect_left(prefixes, True, hi=len(prefixes) - 1, key=suffice)]
    if len(needed) <= _MOST_NAMED:
        for column in needed[-2::-1]:  # the last is known to be needed
            if suffice(others := [kept for kept in needed if kept != column]):
                needed = others
    return sorted(needed)


def _count_separated(margins: "_Margins") -> int | None:
    """The rows that have a margin which can be made positive. One programme may leave some at 0, so more follow."""
    for _ in range(_MOST_PROGRAMMES):
        if not margins.sought.any() or (direction := _maximise(margins, least=False)[0]) is None:
            return int(np.count_nonzero(~margins.sought.reshape(margins.rivals.shape).all(axis=1))) or None
        margins.sought &= margins.at(direction) <= _CLEAR
    return None


def _separate_alone(X: Array | CSR, codes: Array, n_classes: int, intercept: bool) -> Array:
    """The columns in which some classes lie at or below a threshold, and all the others at or above it."""
    groups = (X[codes == code] for code in range(n_classes))
    lows, highs = np.stack([(as_array(rows.min(axis=0)), as_array(rows.max(axis=0))) for rows in groups], axis=1)
    order = np.lexsort((highs, lows), axis=0)
    below = np.maximum.accumulate(np.take_along_axis(highs, order, axis=0))[:-1]
    above = np.take_along_axis(lows, order, axis=0)[1:]
    low, high = lows.min(axis=0), highs.max(axis=0)
    if intercept:
        return np.flatnonzero((below <= above).any(axis=0) & (low < high))
    return np.flatnonzero(((below <= 0) & (above >= 0)).any(axis=0) & ((low < 0) | (high > 0)))


def _standardised(X: Array | CSR, *, intercept: bool) -> tuple[Array | CSR, Array, Array]:
    """(X - shift) / scale, then a column of ones for the intercept; and the shift and scale.

    Means and deviations would let one wild value squeeze the rest of its column inside the solver's tolerance, so the
    shift is a median and the scale is the geometric mean of what is then not zero.
    """
    from scipy import sparse

    n_rows, n_columns = X.shape
    shift, ones = np.zeros(n_columns), np.ones((n_rows, int(intercept)))
    if intercept:
        sample = X[:: n_rows // 1000 + 1]
        full = np.flatnonzero((sample != 0).sum(axis=0) > sample.shape[0] / 2)
        shift[full] = np.quantile(as_array(sample[:, full]), 0.5, axis=0, method="lower")
    if is_sparse(X):
        X = X - sparse.csr_array(np.ones((n_rows, 1))) @ sparse.csr_array(shift[None])
        X.eliminate_zeros()
        logs = np.bincount(X.indices, np.log(np.abs(X.data)), n_columns)
    else:
        X = X - shift
        logs = np.log(np.abs(X), out=np.zeros(X.shape), where=X != 0).sum(axis=0)
    scale = np.exp(logs / np.maximum((X != 0).sum(axis=0), 1))
    scaled = sparse.hstack([X / scale, sparse.csr_array(ones)], "csr") if is_sparse(X) else np.c_[X / scale, ones]
    return scaled, shift, scale


class _Margins:
    """Every row's margin over every other class, per unit of the row's length. Class 0 has no weights."""

    def __init__(self, X: Array | CSR, codes: Array, n_classes: int, nonnegative: Array = _NONE) -> None:
        self.X, self.codes, self.nonnegative = X, codes, nonnegative
        self.rivals = (codes[:, None] + np.arange(1, n_classes)) % n_classes
        self.sought = np.ones(self.rivals.size, bool)  # the margins whose sum is maximised
        self.shape = X.shape[1], n_classes - 1
        self.norms = np.sqrt((X * X).sum(axis=1))
        self.norms[self.norms == 0] = 1.0

    def at(self, weights: Array) -> Array:
        scores = np.c_[np.zeros(len(self.codes)), self.X @ weights] / self.norms[:, None]
        own = np.take_along_axis(scores, self.codes[:, None], axis=1)
        return (own - np.take_along_axis(scores, self.rivals, axis=1)).ravel()

    def total(self) -> Array:
        """The coefficients of the sum of the margins that are sought."""
        sought, signs = self.sought.reshape(self.rivals.shape), np.zeros((len(self.codes), self.shape[1] + 1))
        np.put_along_axis(signs, self.rivals, -1.0 * sought, axis=1)
        signs[np.arange(len(signs)), self.codes] = sought.sum(axis=1)
        return (self.X.T @ (signs[:, 1:] / self.norms[:, None])).ravel(order="F")

    def coefficients(self, chosen: Array) -> CSR:
        """A row of coefficients for each chosen margin."""
        from scipy import sparse

        rows, rivals = chosen // self.shape[1], self.rivals.ravel()[chosen]
        X = sparse.csr_array(self.X[rows])
        signs = ((self.codes[rows] == code) * 1.0 - (rivals == code) for code in range(1, self.shape[1] + 1))
        return sparse.hstack([X * (sign / self.norms[rows])[:, None] for sign in signs], "csr")


def _maximise(margins: _Margins, *, least: bool) -> tuple[Array | None, Array]:
    """Maximise the least margin, or the sum with none negative, over weights whose sizes sum to at most 1.

    Returns the weights, or None if the maximum is 0, and each margin's multiplier. Few margins bind, so the programme
    starts with a sample of them and takes in those that its solution breaks.
    """
    count, n_weights = margins.rivals.size, margins.shape[0] * margins.shape[1]
    multipliers = np.zeros(count)
    if count <= n_weights and not len(margins.nonnegative) and (weights := _interpolate(margins)) is not None:
        return weights, multipliers
    gain = np.zeros(n_weights) if least else margins.total()
    batch = min(2 * n_weights + 50, 5000)
    chosen = _spread(np.arange(count), 2 * batch)
    while True:
        flat, floor, multipliers[chosen] = _solve_programme(margins, chosen, gain, least)
        weights = flat.reshape(margins.shape, order="F")
        found = margins.at(weights)
        if (floor <= _SLACK / 1000) if least else (found[margins.sought].max() <= _CLEAR):
            return None, multipliers
        broken = np.setdiff1d(np.flatnonzero(found < (floor / 2 if least else -_SLACK)), chosen, assume_unique=True)
        if not len(broken):
            return (None if least and found.min() <= 0 else weights), multipliers
        broken = broken[np.argsort(found[broken])]
        # The worst are often copies of one row, so half are taken from across the rest.
        chosen = np.union1d(chosen, np.r_[broken[: batch // 2], _spread(broken, batch // 2)])
        if len(broken) < batch // 50 and is_sparse(margins.X):  # rare columns would be ruled out one at a time
            others = np.setdiff1d(np.arange(count), chosen, assume_unique=True)
            chosen = np.union1d(chosen, _spread(others, len(chosen)))


def _interpolate(margins: _Margins) -> Array | None:
    """With more weights than margins, all can usually be set to 1, in far less time than a programme takes."""
    from scipy.sparse.linalg import lsqr

    count = margins.rivals.size
    flat = lsqr(margins.coefficients(np.arange(count)), np.ones(count), iter_lim=200)[0]
    weights = flat.reshape(margins.shape, order="F")
    return weights if margins.at(weights).min() > 0.01 else None


def _spread(values: Array, count: int) -> Array:
    return values[:: len(values) // count + 1]


def _solve_programme(margins: _Margins, chosen: Array, gain: Array, least: bool) -> tuple[Array, float, Array]:
    """The weights, the floor under the margins (held at 0 unless `least`), and the margins' multipliers."""
    from scipy import sparse
    from scipy.optimize import linprog

    coefficients = margins.coefficients(chosen)
    n_margins, n_weights = coefficients.shape
    # The variables: the weights' positive parts, their negative parts, and the floor.
    cost = np.r_[-gain, gain, -1.0] / (np.abs(gain).max() or 1.0)
    floors = sparse.hstack([-coefficients, coefficients, sparse.csr_array(np.ones((n_margins, 1)))])
    budget = sparse.csr_array(np.r_[np.ones(2 * n_weights), 0.0][None])
    bounds = np.tile([0.0, np.inf], (2 * n_weights + 1, 1))
    bounds[n_weights + margins.nonnegative] = 0.0
    bounds[-1] = (-np.inf, np.inf) if least else 0.0
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10, "presolve": False}
    limits = np.r_[np.zeros(n_margins), 1.0]
    for method in ("highs-ds", "highs-ipm"):
        found = linprog(cost, sparse.vstack([floors, budget]), limits, bounds=bounds, method=method, options=options)
        if found.success:
            weights = found.x[:n_weights] - found.x[n_weights:-1]
            return weights, found.x[-1], np.maximum(-found.ineqlin.marginals[:-1], 0.0)
    raise DataError(
        f"The test for separation ran out of precision: {found.message} Drop collinear columns, or set a finite C."
    )

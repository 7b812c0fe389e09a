"""Coordinate descent on a quadratic model of the loss, under an elastic net whose groups are a term's weights."""

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.support.types import Array


@kernel(reorder=True)
def moments(terms: Array, places: Array, curvatures: Array) -> tuple[Array, Array]:
    """Each term's mean, and its summed squares about that, under each output's curvatures."""
    means, squares = np.empty((2, len(places), len(curvatures)))
    totals = np.array([own.sum() for own in curvatures]) + 1e-30
    for at, place in enumerate(places):
        term = terms[place]
        for k in range(len(curvatures)):
            own, first, second = curvatures[k], np.float32(0), np.float32(0)
            for row in range(len(own)):
                first += own[row] * term[row]
                second += own[row] * term[row] * term[row]
            means[at, k] = first / totals[k]
            squares[at, k] = max(second - first * means[at, k], 1e-5 * second)
    return means, squares


@kernel(reorder=True)
def descend(
    terms: Array,
    places: Array,
    slopes: Array,
    curvatures: Array,
    means: Array,
    squares: Array,
    l1: Array,
    l2: float,
    signs: Array,
    weights: Array,
    n_sweeps: int,
) -> Array:
    """Changes `weights` and `slopes`. Returns the change in every row's scores, which includes the intercept's."""
    n_outputs, n_rows = slopes.shape
    before, pulls, shift = weights.copy(), np.empty(n_outputs), np.empty(n_outputs)
    for k in range(n_outputs):
        shift[k] = -slopes[k].sum() / (curvatures[k].sum() + l2)
        for row in range(n_rows):
            slopes[k, row] += np.float32(shift[k]) * curvatures[k, row]
    for _ in range(n_sweeps):
        for at, place in enumerate(places):
            term = terms[place]
            for k in range(n_outputs):
                own, slope, mean = slopes[k], np.float32(0), np.float32(means[at, k])
                for row in range(n_rows):
                    slope += own[row] * (term[row] - mean)
                pulls[k] = squares[at, k] * weights[at, k] - slope
            ridge = _as_ridge(pulls, squares[at], l1[at], l2) if pulls[0] * signs[at] >= 0 else np.inf
            for k in range(n_outputs):
                new = pulls[k] / (squares[at, k] + ridge)
                if new != weights[at, k]:
                    own, bends = slopes[k], curvatures[k]
                    step, mean = np.float32(new - weights[at, k]), np.float32(means[at, k])
                    for row in range(n_rows):
                        own[row] += step * bends[row] * (term[row] - mean)
                    weights[at, k] = new
    return _changes(terms, places, weights - before, means, shift)


@kernel
def _changes(terms: Array, places: Array, steps: Array, means: Array, shift: Array) -> Array:
    n_outputs = len(shift)
    changes = np.zeros((n_outputs, terms.shape[1]), np.float32)
    for at, place in enumerate(places):
        term = terms[place]
        for k in range(n_outputs):
            step = np.float32(steps[at, k])
            if step != 0:
                own = changes[k]
                shift[k] -= step * means[at, k]
                for row in range(len(own)):
                    own[row] += step * term[row]
    for k in range(n_outputs):
        changes[k, :] += np.float32(shift[k])
    return changes


@kernel(borrow=True)
def _as_ridge(pulls: Array, squares: Array, l1: float, l2: float) -> float:
    """The L2 strength that shrinks a term's weights as the elastic net does, by Newton's method on their norm."""
    length = 0.0
    for pull in pulls:
        length += pull * pull
    if length <= l1 * l1:
        return np.inf
    norm = 0.0
    for _ in range(1 if len(pulls) == 1 else 4):
        value = slope = 0.0
        for k in range(len(pulls)):
            scale = (squares[k] + l2) * norm + l1
            value += (pulls[k] / scale) ** 2
            slope += (pulls[k] / scale) ** 2 * (squares[k] + l2) / scale
        norm += (np.sqrt(value) - 1) * value / slope
    return l2 + l1 / norm

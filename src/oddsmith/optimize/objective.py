"""The smooth objective, summed loss plus L2 penalty, as a function of one array of parameters."""

import os
from copy import copy
from itertools import count
from typing import NamedTuple

import numpy as np

from oddsmith.core.matrix.sparse import Sparse
from oddsmith.core.shards import Shards
from oddsmith.optimize import passes
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.passes import Linear
from oddsmith.support.types import CSR, Array

_PROCESS, _serials = os.urandom(8), count()  # together they name a model, even on a worker that others share


class State(NamedTuple):
    point: Array
    model: Linear  # the point as the shards see it
    value: float
    gradient: Array
    gap: float = np.inf


class Objective:
    """A point has a column per output, and a row per term and then one for the intercept, if there is one.

    The intercept in a point is that of the shards' centred columns; `point_of` and `weights_of` convert.
    """

    def __init__(self, glm: GLM, l2: Array) -> None:
        shards, n_outputs, intercept = glm.shards, glm.n_outputs, glm.intercept
        self.shards, self.family, self.n_outputs, self.intercept = shards, glm.family, n_outputs, intercept
        self.layout = shards.layout
        self.term_l2, self.n_terms = l2, len(l2)
        self._averaging = np.full((n_outputs, 1), 1 / n_outputs)  # a product with it is quicker than `mean`
        self.l2 = np.concatenate([l2, [0.0] * intercept])[:, None]
        self.unpenalised = (l2 == 0).nonzero()[0]
        self.inverse_l2 = 1 / np.where(self.l2 > 0, self.l2, np.inf)
        self._centre, basis = shards.layout.centre, shards.layout.basis
        self._basis = None if basis is None else Sparse(basis)  # SciPy's products take longer to call than to run

    def over(self, shards: Shards) -> "Objective":
        """The same objective on other rows."""
        other = copy(self)
        other.shards, other.layout = shards, shards.layout
        return other

    def _stored(self, weights: Array) -> Array:
        weights = np.ascontiguousarray(weights)
        if self._basis is None:
            return weights
        stored = np.zeros((self._basis.n_rows, weights.shape[1]))
        self._basis.add_product(weights, stored)
        return stored

    def _shift(self, stored: Array) -> Array:
        return np.zeros(stored.shape[1]) if self._centre is None else self._centre @ stored

    def point_of(self, weights: Array, intercept: Array) -> Array:
        weights = self.sum_to_zero(np.array(weights, dtype=np.float64))
        return np.vstack([weights, intercept + self._shift(self._stored(weights))]) if self.intercept else weights

    def weights_of(self, point: Array) -> tuple[Array, Array]:
        """The weights and the intercept."""
        model = self.to_stored(point)
        return point[: self.n_terms], model.intercept - self._shift(model.weights)

    def to_stored(self, point: Array) -> Linear:
        """From parameters to the shards' stored, centred columns."""
        stored = self._stored(point[: self.n_terms])
        return Linear((_PROCESS, next(_serials)), stored, point[-1] if self.intercept else self._shift(stored))

    def form_to_stored(self, form: Array) -> Array:
        """Like `to_stored`, on both sides of a symmetric matrix. The last row and column are for a column of ones."""

        def rows_to_stored(matrix: Array) -> Array:
            stored = self.to_stored(matrix)
            return np.vstack([stored.weights, stored.intercept])

        return rows_to_stored(rows_to_stored(form).T)

    def from_stored(self, sums: Array, totals: Array) -> Array:
        """From sums over the stored columns, and over a column of ones, to parameters: the transpose of `to_stored`."""
        if not self.intercept and self._centre is not None:
            sums = sums + np.outer(self._centre, totals)
        if self._basis is None:
            return np.concatenate([sums, totals[None]]) if self.intercept else sums
        parameters = np.zeros((len(self.l2), len(totals)))
        self._basis.add_transposed_product(np.ascontiguousarray(sums, np.float64), parameters[: self.n_terms])
        parameters[self.n_terms :] = totals
        return parameters

    def projection(self, terms: Array) -> CSR:
        """From the stored columns to some of the terms."""
        if (basis := self.layout.basis) is not None:
            return basis[:, terms]
        from scipy.sparse import csr_array

        return csr_array((np.ones(len(terms)), (terms, np.arange(len(terms)))), shape=(self.n_terms, len(terms)))

    def gram_from_stored(self, gram: Array, terms: Array | None = None) -> Array:
        """Like `from_stored`, on both sides of a matrix over the stored columns, or over some `terms`, and the ones."""
        if self.intercept and (self._basis is None or terms is not None):
            return gram
        if terms is None:
            half = self.from_stored(gram[:-1], gram[-1]).T
            return self.from_stored(half[:-1], half[-1])
        centre = self.from_stored(np.zeros((self.layout.n_columns, 1)), np.ones(1))[terms]
        half = (gram[:-1] + centre * gram[-1]).T
        return half[:-1] + centre * half[-1]

    def sum_to_zero(self, vector: Array) -> Array:
        """Softmax ignores what all classes share, so its optimum sums to zero over them. Makes `vector` do so."""
        if self.n_outputs > 1:
            vector -= vector.dot(self._averaging)
        return vector

    def zero(self) -> Array:
        return np.zeros((len(self.l2), self.n_outputs))

    def best_constant(self) -> Array:
        """The point that has only an intercept, if that, and fits best."""
        point = self.zero()
        if self.intercept:
            point[-1] = self.family.constant_from(self.shards.sum(passes.label_sums, self.family, self.n_outputs))
        return point

    def at(self, point: Array) -> State:
        """The value and gradient at a point, from one pass. Softmax weights are first made to sum to zero, in place."""
        self.sum_to_zero(point[: self.n_terms])  # or else rounding adds up where no step can undo it
        model = self.to_stored(point)
        value, sums, totals = self.shards.sum(passes.value_and_gradient, self.family, model)
        return self.penalised(State(point, model, value, self.sum_to_zero(self.from_stored(sums, totals))))

    def penalised(self, state: State, undo: bool = False) -> State:
        """Add the penalty to a state of the loss alone or, with `undo`, take it away."""
        gradient = state.point * (-self.l2 if undo else self.l2)
        value = float(state.value + np.vdot(gradient, state.point) / 2)
        gradient += state.gradient
        return State(state.point, state.model, value, gradient)

    def hessian_product(self, state: State, direction: Array) -> Array:
        product = self.from_stored(
            *self.shards.sum(passes.hessian_product, self.family, state.model, self.to_stored(direction))
        )
        product += self.l2 * direction
        return self.sum_to_zero(product)


class SmoothPart(Objective):
    """An objective less its L1 penalty. With L1, softmax weights no longer sum to zero over the classes."""

    def sum_to_zero(self, vector: Array) -> Array:
        return vector

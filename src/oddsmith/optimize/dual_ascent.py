"""Dual coordinate ascent, for wide sparse rows such as texts.

Each row keeps a guess q of what the model will predict for it, and the weights are Σ w (y − q) x / λ. A visit moves
one row's q to the best it can be, given the rest. Rows that share little barely disturb each other, so a few sweeps
do the work of dozens of Newton's passes. Where they share much, progress stalls, and Newton's method takes over.
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from oddsmith.core import curvature
from oddsmith.core.blocks import Sparse
from oddsmith.core.losses import Loss, Squared, evaluate
from oddsmith.core.matrix import Matrix
from oddsmith.core.shards import LocalShards, Shard, Shards
from oddsmith.core.types import Array
from oddsmith.optimize.dual_sweep import Duals, Rows, padded_width, squared_norms, sweep

_LEAST_ENTRIES = 100_000  # Newton's method is quick enough on less; each 8 outputs count an entry again
_INTERCEPT_PULL = 0.01  # the square of the intercept's constant column, against a row's mean squared norm
_CLASSES_PER_PULL = 50  # with more, few rows move each class's intercept, so each must move it further
_REVISITED_SHARE = 1 / 16  # of a sweep's work, for each set of rows that is revisited
_STALL_SWEEPS, _STALL_RATIO = 4, 0.4
_ROUNDING = 1e-15


class State(NamedTuple):
    """Until there is a certificate, `value` is summed during the sweep, so it is only near the objective."""

    value: float
    gap: float = np.inf


class DualAscent:
    """The intercept makes Σ w (y − q) vanish. It is that constraint's multiplier, in an augmented Lagrangian."""

    @classmethod
    def if_suited(cls, shards: Shards, loss: Loss, l2: Array, n_outputs: int, intercept: bool) -> Self | None:
        layout = shards.layout
        large = layout.n_entries * max(n_outputs // 8, 1) >= _LEAST_ENTRIES
        wide = large and layout.n_columns > layout.n_rows and not layout.is_dense
        in_hand = isinstance(shards, LocalShards) and layout.centre is None
        if not (wide and in_hand and l2.all()):
            return None
        shard = shards.gather()
        if not isinstance(loss, Squared) and len(np.unique(shard.targets[shard.weights > 0])) < max(n_outputs, 2):
            return None  # an absent class sends its intercept to minus infinity
        block, strength, scales = _evenly_penalised(shard, l2)
        norms = squared_norms(block.starts, block.values)
        present = norms[shard.weights > 0]
        if not present.std() < present.mean():  # as with raw counts, where the longest rows overlap with all others
            return None
        return cls(shard, block, scales, norms, loss, strength, n_outputs, intercept)

    def __init__(
        self,
        shard: Shard,
        block: Sparse,
        scales: Array | None,
        norms: Array,
        loss: Loss,
        l2: float,
        n_outputs: int,
        intercept: bool,
    ) -> None:
        self._shard, self._scales, self._loss, self._l2, self._n_outputs = shard, scales, loss, l2, n_outputs
        self._present = np.flatnonzero(shard.weights)
        pull = _INTERCEPT_PULL * max(n_outputs / _CLASSES_PER_PULL, 1.0)
        self._pull = pull * float(norms[self._present].mean()) * intercept
        targets, reach, width = shard.targets, shard.weights / l2, padded_width(n_outputs)
        truth = targets[:, None] if isinstance(loss, Squared) else targets[:, None] == np.arange(max(n_outputs, 2))
        stiffness = reach * (norms + self._pull)
        self._rows = Rows(block.starts, block.columns, block.values, truth.astype(np.float64), reach, stiffness)
        weights = np.zeros((block.n_columns, width), np.float32)
        self._duals = Duals(self._rows.truth.copy(), weights, np.zeros(width), np.zeros(len(targets)))
        if intercept and isinstance(loss, Squared):
            self._duals.intercept[0] = np.average(targets, weights=shard.weights)

    def states(self, tol: float, certified: bool) -> Iterator[State]:
        """One for each sweep, until progress stalls. Unless `certified`, the last one's gap is only an estimate."""
        rows, duals, random = self._rows, self._duals, np.random.default_rng(0)
        weights, intercept = duals.weights.ravel(), duals.intercept[: self._n_outputs]
        estimates = [np.inf] * _STALL_SWEEPS
        while True:
            value = sweep(rows, duals, random.permutation(self._present), self._pull) + float(weights @ weights) / 2
            estimate = duals.gaps.sum() / value  # of the gap before this sweep
            for hardest in self._revisits():
                sweep(rows, duals, hardest, self._pull)
            intercept += self._pull * rows.reach @ (rows.truth - duals.guesses)[:, -self._n_outputs :]
            expected = estimate * np.clip(estimate / estimates[-1], 0.1, 1.0)
            if certified and expected <= tol / 2:
                yield self._certified()
            else:
                yield State(self._l2 * value, np.inf if certified else expected)
            if not estimate < _STALL_RATIO * estimates[-_STALL_SWEEPS]:
                return
            estimates.append(estimate)

    def _revisits(self) -> list[Array]:
        """A few rows, such as near-duplicates, often hold most of the gap. The fewer, the more visits each gets."""
        gaps, lengths = self._duals.gaps, np.diff(self._rows.starts)
        size, orders = int(len(self._present) * _REVISITED_SHARE), []
        hardest = np.argpartition(gaps, -size)[-size:]
        hardest = hardest[np.argsort(-gaps[hardest])]
        while size >= 8 and gaps[hardest[:size]].sum() > gaps.sum() / 2:
            repeats = _REVISITED_SHARE * lengths.sum() / (lengths[hardest[:size]].sum() + size)
            orders.append(np.tile(hardest[:size], max(round(repeats), 1)))
            size //= 4
        return orders

    def _balanced_guesses(self) -> Array:
        """The nearest q that meets the intercept's constraint."""
        guesses, row_weights = self._duals.guesses, self._shard.weights
        if not self._pull:
            return guesses
        curvatures = np.ones_like(guesses) if isinstance(self._loss, Squared) else guesses
        excess, hessian = row_weights @ (self._rows.truth - guesses), curvature.summed(curvatures, row_weights)
        shifts = np.tile(np.linalg.lstsq(hessian, excess, rcond=1e-12)[0], (len(guesses), 1))
        curvature.bend(curvatures, np.ones(len(guesses)), shifts)
        return guesses + shifts

    def model(self) -> tuple[Array, Array]:
        """The weights and the intercept so far."""
        weights = self._duals.weights[:, : self._n_outputs].astype(np.float64)
        if self._scales is not None:
            weights *= self._scales
        return weights, self._duals.intercept[: self._n_outputs].copy()

    def _certified(self) -> State:
        """The gap of certificate.py at the rows' own q: in float64, on the matrix as it was given."""
        matrix, targets, row_weights = self._shard.matrix, self._shard.targets, self._shard.weights
        weights, intercept = self.model()
        even = weights if self._scales is None else weights / self._scales
        scores = matrix.product(weights) + intercept
        slopes = np.empty_like(scores)
        value = evaluate(self._loss, scores, targets, row_weights, slopes) + self._l2 * np.vdot(even, even) / 2
        dual_slopes = row_weights[:, None] * (self._balanced_guesses() - self._rows.truth)[:, -self._n_outputs :]
        if self._pull and not np.abs(dual_slopes.sum(axis=0)).sum() <= 1e-11 * np.abs(dual_slopes).sum():
            return State(float(value))
        residual = matrix.transposed_product(dual_slopes / self._l2)
        if self._scales is not None:
            residual *= self._scales
        residual += even
        cost = curvature.dual_cost(self._loss, scores, row_weights, dual_slopes - slopes)
        gap = (cost + self._l2 * np.vdot(residual, residual) / 2) / value + _ROUNDING
        return State(float(value), float(gap) if gap >= 0 else np.inf)


def _evenly_penalised(shard: Shard, l2: Array) -> tuple[Sparse, float, Array | None]:
    """The same problem as one block under one strength, and the scales that turn its weights back into the terms'."""
    matrix = shard.matrix
    least, first = float(l2.min()), matrix.blocks[0]
    if least == l2.max() and len(matrix.blocks) == 1 and matrix.basis is None and isinstance(first, Sparse):
        return first, least, None
    block, scales = copy(shard.recall("terms", None, lambda: _as_one_block(matrix))), np.sqrt(least / l2)
    block.values = block.values * scales.astype(np.float32).take(block.columns.view(np.int32))
    return block, least, scales[:, None]


def _as_one_block(matrix: Matrix) -> Sparse:
    """In float32, since it only steers."""
    block = Sparse(matrix.explicit())
    block.values = block.values.astype(np.float32, copy=False)
    return block

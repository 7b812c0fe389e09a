"""Dual coordinate ascent, for wide sparse rows such as texts.

Each row keeps a guess q of what the model will predict for it, and the weights are Σ w (y − q) x / λ. A visit moves
one row's q to the best it can be, given the rest. Rows that share little barely disturb each other, so a few sweeps
do the work of dozens of Newton's passes. Where they share much, progress stalls, and Newton's method takes over.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from oddsmith.core import curvature
from oddsmith.core.losses import Loss, Squared, evaluate
from oddsmith.core.shards.shards import LocalShards, Shard, Shards
from oddsmith.optimize.smooth.dual_sweep import Duals, Rows, padded_width, sweep
from oddsmith.optimize.smooth.dual_terms import EvenTerms
from oddsmith.support.types import Array

_LEAST_ENTRIES = 100_000  # Newton's method is quick enough on less; each 8 outputs count an entry again
_INTERCEPT_PULL = 0.03  # the square of the intercept's constant column, against a row's mean squared norm
_CLASSES_PER_PULL = 150  # with more, few rows move each class's intercept, so each must move it further
_SHARED_PULL = 0.1  # against its norm in shared columns, which would otherwise stand in for the intercept
_SHARED_STIFFNESS = 0.6  # other rows undo a move in shared columns, so it counts for less; above 0.5, each still gains
_REVISITED_SHARE = 1 / 16  # of a sweep's work, for each set of rows that is revisited
_FEWEST_REVISITED = 8
_STALL_SWEEPS, _STALL_RATIO = 6, 0.25  # so many sweeps must shrink the gap to this share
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
        terms = EvenTerms(shard, l2)
        norms = (terms.own_norms + terms.shared_norms)[shard.weights > 0]
        if not norms.std() < norms.mean():  # as with raw counts, where the longest rows overlap with all others
            return None
        return cls(shard, terms, loss, n_outputs, intercept)

    def __init__(self, shard: Shard, terms: EvenTerms, loss: Loss, n_outputs: int, intercept: bool) -> None:
        self._shard, self._terms, self._loss = shard, terms, loss
        self._present = np.flatnonzero(shard.weights)
        own_pull = _INTERCEPT_PULL * max(n_outputs / _CLASSES_PER_PULL, 1.0)
        pulls = own_pull * terms.own_norms + _SHARED_PULL * terms.shared_norms
        self._pull = float(pulls[self._present].mean()) if intercept else 0.0
        reach = shard.weights / terms.l2
        stiffness = reach * (terms.own_norms + _SHARED_STIFFNESS * (terms.shared_norms + self._pull))
        self._rows = Rows(terms.parts, shard.targets.astype(np.float64), reach, stiffness)
        self._lengths = np.diff([part.starts for part in terms.parts]).sum(axis=0)
        weights = np.zeros((shard.matrix.n_terms, padded_width(n_outputs)), np.float32)
        self._duals = Duals(self._truth(n_outputs), weights, np.zeros(n_outputs), np.zeros(len(reach)))
        if intercept and isinstance(loss, Squared):
            self._duals.intercept[0] = np.average(shard.targets, weights=shard.weights)
        self._exact_weights: Array | None = None

    def states(self, tol: float, certified: bool) -> Iterator[State]:
        """One for each sweep, until progress stalls. Unless `certified`, the last one's gap is only an estimate."""
        rows, duals = self._rows, self._duals
        weights, intercept = duals.weights.ravel(), duals.intercept
        random = np.random.default_rng(0)
        multiplier = intercept.copy()
        gaps, last_estimate = [np.inf] * _STALL_SWEEPS, np.inf
        while True:
            self._exact_weights = None
            value = sweep(rows, duals, random.permutation(self._present), self._pull) + float(weights @ weights) / 2
            intercept[:], multiplier = 2 * intercept - multiplier, intercept.copy()  # the multiplier catches up
            revisits = self._revisits()
            for hardest in revisits:
                sweep(rows, duals, hardest, self._pull)
            # Each row's gap dates from before its last visit, so the whole has probably shrunk once more since.
            gap = duals.gaps.sum()
            estimate = gap / value
            hopeful = certified or not revisits  # the next sweep may undo some of what revisits gain
            expected = estimate * np.clip(estimate / last_estimate, 0.1, 1.0) if hopeful else estimate
            if certified and expected <= tol / 2:
                yield self._certified()
            else:
                yield State(self._terms.l2 * value, np.inf if certified else expected)
            if not gap < _STALL_RATIO * gaps[-_STALL_SWEEPS]:  # not against the value, which may fall as fast
                return
            gaps.append(gap)
            last_estimate = estimate

    def model(self) -> tuple[Array, Array]:
        """The weights and the intercept so far. Until there is a certificate, the weights are float32."""
        weights = self._weights(np.float32) if self._exact_weights is None else self._exact_weights
        return weights, self._duals.intercept.copy()

    def _weights(self, dtype: type) -> Array:
        weights, scales = self._duals.weights[:, : len(self._duals.intercept)], self._terms.scales
        return weights.astype(dtype, copy=False) if scales is None else np.multiply(weights, scales, dtype=dtype)

    def _truth(self, n_outputs: int) -> Array:
        """y, shaped like q."""
        targets = self._shard.targets[:, None]
        return (targets if isinstance(self._loss, Squared) else targets == np.arange(max(n_outputs, 2))).astype(float)

    def _revisits(self) -> list[Array]:
        """A few rows, such as near-duplicates, often hold most of the gap. The fewer, the more visits each gets."""
        gaps, lengths = self._duals.gaps, self._lengths
        size = int(len(self._present) * _REVISITED_SHARE)
        hardest = np.argpartition(gaps, -size)[-size:]
        hardest = hardest[np.argsort(-gaps[hardest])]
        orders = []
        while size >= _FEWEST_REVISITED and gaps[hardest[:size]].sum() > gaps.sum() / 2:
            repeats = _REVISITED_SHARE * lengths.sum() / (lengths[hardest[:size]].sum() + size)
            orders.append(np.tile(hardest[:size], max(round(repeats), 1)))
            size //= 4
        return orders

    def _dual_slopes(self) -> Array:
        """w (q − y), for the nearest q that meets the intercept's constraint."""
        guesses, row_weights = self._duals.guesses, self._shard.weights
        n_outputs = len(self._duals.intercept)
        slopes = guesses - self._truth(n_outputs)
        slopes *= row_weights[:, None]
        if self._pull:
            curvatures = np.ones_like(guesses) if isinstance(self._loss, Squared) else guesses
            free = slice(min(guesses.shape[1] - 1, 1), None)  # a shift of every class alike changes nothing
            hessian = curvature.summed(curvatures, row_weights)[free, free]
            hessian += np.diag(1e-13 * hessian.diagonal() + 1e-300)  # never singular; the caller checks the result
            shifts = np.zeros_like(guesses)
            shifts[:, free] = np.linalg.solve(hessian, -slopes.sum(axis=0)[free])
            curvature.bend(curvatures, row_weights, shifts)
            slopes += shifts
        return slopes[:, -n_outputs:]

    def _certified(self) -> State:
        """The gap of certificate.py at the rows' own q: in float64, on the matrix as it was given."""
        matrix, targets, row_weights = self._shard.matrix, self._shard.targets, self._shard.weights
        l2, scales = self._terms.l2, self._terms.scales
        weights = self._exact_weights = self._weights(np.float64)
        even = weights if scales is None else weights / scales  # all under the one strength `l2`
        scores = matrix.product(weights)
        scores += self._duals.intercept
        slopes = np.empty_like(scores)
        value = evaluate(self._loss, scores, targets, row_weights, slopes) + l2 * np.vdot(even, even) / 2
        dual_slopes = self._dual_slopes()
        if self._pull and not np.abs(dual_slopes.sum(axis=0)).sum() <= 1e-11 * np.abs(dual_slopes).sum():
            return State(float(value))  # the constraint is not met, so these guesses bound nothing
        cost = curvature.dual_cost(self._loss, scores, row_weights, np.subtract(dual_slopes, slopes, out=slopes))
        residual = matrix.transposed_product(np.divide(dual_slopes, l2, out=slopes))
        if scales is not None:
            residual *= scales
        residual += even
        gap = (cost + l2 * np.vdot(residual, residual) / 2) / value + _ROUNDING
        return State(float(value), float(gap) if gap >= 0 else np.inf)

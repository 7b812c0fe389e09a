"""Dual coordinate ascent, for wide sparse rows such as texts, and for dense ones of many classes.

Each row has a dual variable q, which tends to the model's prediction for it. The weights are Σ w (y − q) x / λ. A visit
moves one row's q to the best it can be, given the rest. Rows that share little barely disturb each other, so a few
sweeps do the work of dozens of Newton's passes. Terms that many rows share are held by `HeavyTerms`. If progress
still stalls, Newton's method takes over.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, eye_array

from oddsmith.core import curvature
from oddsmith.core.families import Logistic, Softmax, Squared
from oddsmith.core.matrix.dense import Dense
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.core.matrix.vectors import read_only
from oddsmith.core.shards import Shard
from oddsmith.optimize.certificate import gap_at_slopes
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.smooth.dual_sweep import (
    DensePart,
    DualProblem,
    Duals,
    Part,
    padded_width,
    scaled,
    squared_norms,
    sweep,
)
from oddsmith.optimize.smooth.heavy_terms import HeavyTerms
from oddsmith.support.types import Array

_LEAST_ENTRIES = 100_000  # Newton's method is quick enough on less; each 8 outputs count an entry again
_BATCHED_OUTPUTS, _BATCHED_COLUMNS = 32, 128  # from which a dense block is worth multiplying in batches
_WEIGHTS_PER_ROW = 2
# The augmented Lagrangian's weight is a share of a row's mean squared norm: in the columns that few rows have, and in
# those that all share. It is higher for the second kind, or else those columns would do the intercept's work.
_AUGMENTATION_OF_OWN, _AUGMENTATION_OF_SHARED = 0.03, 0.1
_MANY_CLASSES = 150  # with more, few rows move each class's intercept, so each must move it further
# Later rows undo most of a move in the shared columns, so their part of the dual's diagonal is discounted. That
# over-relaxes each step, which still gains as long as the factor is above 1/2.
_SHARED_DISCOUNT, _HEAVY_DISCOUNT = 0.6, 0.8  # the second is for whole rows that have heavy terms
_ROWS_PER_SHARED_COLUMN = 4
_REVISITED_SHARE = 1 / 16  # of a sweep's work, for each set of rows that is revisited
_FEWEST_REVISITED = 8
_STALL_SWEEPS, _STALL_RATIO = 6, 0.25  # so many sweeps must shrink the gap to this share


class SweepState(NamedTuple):
    """Until there is a certificate, `value` is summed during the sweep, so it is only near the objective."""

    value: float
    gap: float = np.inf


class DualAscent:
    """The intercept makes Σ w (y − q) vanish. It is that constraint's multiplier, in an augmented Lagrangian."""

    FAMILIES = Squared(), Logistic(), Softmax()  # for which the sweep can find a row's best q

    @classmethod
    def if_suited(cls, objective: Objective, shard: Shard, *, is_warm: bool = False) -> Self | None:
        """`shard` holds all the rows. `is_warm` says that Newton's method has a start, which the sweeps cannot use."""
        layout, n_outputs = objective.layout, objective.n_outputs
        large = layout.n_entries * max(n_outputs // 8, 1) >= _LEAST_ENTRIES
        if layout.is_dense:  # where the rows outnumber the weights, L-BFGS needs few steps
            is_batched = _batched_block(shard.matrix, n_outputs) is not None
            wide = is_batched and not is_warm and layout.n_columns * n_outputs > _WEIGHTS_PER_ROW * layout.n_rows
        else:
            wide = layout.n_columns > layout.n_rows
        accepted = objective.family in cls.FAMILIES and shard.offsets is None and layout.centre is None
        if not (large and wide and accepted and objective.term_l2.all()):
            return None
        if objective.family.has_classes and len(np.unique(shard.targets[shard.weights > 0])) < max(n_outputs, 2):
            return None  # an absent class sends its intercept to minus infinity
        terms = RescaledTerms(shard, objective)
        return cls(objective, shard, terms) if terms.is_even else None

    def __init__(self, objective: Objective, shard: Shard, terms: "RescaledTerms") -> None:
        self._objective, self._shard, self._terms = objective, shard, terms
        self._has_classes, n_outputs, intercept = objective.family.has_classes, objective.n_outputs, objective.intercept
        self._present = np.flatnonzero(shard.weights)
        of_own = _AUGMENTATION_OF_OWN * max(n_outputs / _MANY_CLASSES, 1.0)
        augmentations = of_own * terms.own_norms + _AUGMENTATION_OF_SHARED * terms.shared_norms
        self._augmentation = float(augmentations[self._present].mean()) if intercept else 0.0
        costs = shard.weights / terms.l2
        own_norms = terms.own_norms * (_HEAVY_DISCOUNT if len(terms.heavy.terms) else 1.0)
        diagonal = costs * (own_norms + _SHARED_DISCOUNT * (terms.shared_norms + self._augmentation))
        self._problem = DualProblem(terms.parts, shard.targets.astype(np.float64), costs, diagonal)
        self._lengths = np.diff([part.rows.starts for part in terms.parts]).sum(axis=0)
        self._lengths += len(terms.dense.centre) if terms.dense else 0
        weights = np.zeros((shard.matrix.n_terms, padded_width(n_outputs)), np.float32)
        self._duals = Duals(self._truth(n_outputs), weights, np.zeros(n_outputs), np.zeros(len(costs)))
        if intercept and not self._has_classes:
            self._duals.intercept[0] = np.average(shard.targets, weights=shard.weights)
        self._exact_weights: Array | None = None

    def states(self, tol: float, certified: bool) -> Iterator[SweepState]:
        """One for each sweep, until progress stalls. Unless `certified`, the last one's gap is only an estimate."""
        problem, dense, heavy, duals = self._problem, self._terms.dense, self._terms.heavy, self._duals
        weights, intercept = duals.weights.ravel(), duals.intercept
        random = np.random.default_rng(0)
        multiplier = intercept.copy()
        gaps, last_estimate = [np.inf] * _STALL_SWEEPS, np.inf
        while True:
            self._exact_weights = None
            value = sweep(problem, dense, duals, random.permutation(self._present), self._augmentation)
            value += float(weights @ weights) / 2 - heavy.excess_penalty(duals.weights)
            intercept[:], multiplier = 2 * intercept - multiplier, intercept.copy()  # the multiplier catches up
            revisits = self._revisits()
            for hardest in revisits:
                sweep(problem, dense, duals, hardest, self._augmentation)
            # Each row's gap was measured before its last visit, so extrapolate their sum by one sweep's progress.
            gap = duals.gaps.sum() + heavy.gap(duals.weights)
            estimate = gap / value
            extrapolate = certified or not revisits  # the next sweep may undo some of what revisits gain
            expected = estimate * np.clip(estimate / last_estimate, 0.1, 1.0) if extrapolate else estimate
            if certified and expected <= tol / 2:
                yield self._certified()
            else:
                yield SweepState(self._terms.l2 * value, np.inf if certified else expected)
            if not gap < _STALL_RATIO * gaps[-_STALL_SWEEPS]:  # absolute gaps, as the value may be falling too
                return
            gaps.append(gap)
            last_estimate = estimate
            heavy.catch_up(duals.weights)

    def model(self) -> tuple[Array, Array]:
        """The weights and the intercept so far. Until there is a certificate, the weights are float32."""
        weights = self._weights(np.float32) if self._exact_weights is None else self._exact_weights
        dense = self._terms.dense
        return weights, self._duals.intercept - (dense.centre @ weights[dense.span] if dense else 0.0)

    def _weights(self, dtype: type) -> Array:
        weights, scales = self._duals.weights[:, : len(self._duals.intercept)], self._terms.scales
        return weights.astype(dtype, copy=False) if scales is None else np.multiply(weights, scales, dtype=dtype)

    def _truth(self, n_outputs: int) -> Array:
        """y, shaped like q."""
        targets = self._shard.targets[:, None]
        return (targets == np.arange(max(n_outputs, 2)) if self._has_classes else targets).astype(float)

    def _revisits(self) -> list[Array]:
        """Orders in which to revisit the few rows, such as near-duplicates, that hold most of the gap."""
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
        q, row_weights = self._duals.q, self._shard.weights
        n_outputs = len(self._duals.intercept)
        slopes = q - self._truth(n_outputs)
        slopes *= row_weights[:, None]
        if self._augmentation:
            curvatures = q if self._has_classes else np.ones_like(q)
            free = slice(min(q.shape[1] - 1, 1), None)  # a shift of every class alike changes nothing
            hessian = curvature.summed(curvatures, row_weights)[free, free]
            hessian += np.diag(1e-13 * hessian.diagonal() + 1e-300)  # never singular; the caller checks the result
            shifts = np.zeros_like(q)
            shifts[:, free] = np.linalg.solve(hessian, -slopes.sum(axis=0)[free])
            curvature.apply_hessian(curvatures, row_weights, shifts)
            slopes += shifts
        return slopes[:, -n_outputs:]

    def _certified(self) -> SweepState:
        """The certified state at the rows' own q: in float64, on the matrix as it was given."""
        self._exact_weights = self._weights(np.float64)
        return SweepState(*gap_at_slopes(self._objective, self._shard, *self.model(), self._dual_slopes()))


class RescaledTerms:
    """The matrix as the sweep reads it: sparse float32 terms, rescaled so that all have the penalty `l2`.

    The widest block, such as a text's, is too large to copy for each fit, so `l2` is its own
    strength and its values are used where they lie, unless it has `heavy` terms. With many outputs, a wide dense block
    is read where it lies too, as `dense`. Any other terms are copied into a second part.
    """

    def __init__(self, shard: Shard, objective: Objective) -> None:
        matrix, l2, batched = shard.matrix, objective.term_l2, _batched_block(shard.matrix, objective.n_outputs)
        main, span, others = shard.recall("main and others", batched, lambda: _main_and_others(matrix, batched))
        self.l2 = float(l2[span.start])
        self.scales = None if l2.min() == l2.max() else np.sqrt(self.l2 / l2)[:, None]  # of each term's values
        self.heavy = HeavyTerms.find(
            main, span.start, _first_curvatures(shard, objective) / self.l2, objective.n_outputs
        )
        if len(self.heavy.terms):
            self.scales = np.ones((len(l2), 1)) if self.scales is None else self.scales
            self.scales[self.heavy.terms] *= self.heavy.shrinkage
        self.parts = (self._scaled(main, span), self._scaled(others, slice(0, None)))[: 2 if others.n_entries else 1]
        main_norms = squared_norms(self.parts[0])
        other_norms = sum(map(squared_norms, self.parts[1:]), np.zeros(matrix.n_rows))
        self.dense = None if batched is None else self._dense(shard, batched, objective.intercept)
        other_norms += self.dense.squared_norms() if self.dense else 0.0
        present = shard.weights > 0  # uneven rows would stall the sweeps, as the longest overlap with all others
        self.is_even = bool(other_norms[present].std() < (main_norms + other_norms)[present].mean())
        n_others = matrix.n_terms - (span.stop - span.start)
        if n_others * _ROWS_PER_SHARED_COLUMN < matrix.n_rows:  # so few that all rows share them, as a table's
            self.own_norms, self.shared_norms = main_norms, other_norms  # each row's, squared
        else:
            self.own_norms, self.shared_norms = main_norms + other_norms, np.zeros(matrix.n_rows)

    def _scaled(self, block: Sparse, span: slice) -> Part:
        if self.scales is not None and (self.scales[span] != 1).any():
            return Part(scaled(block.view, self.scales[span, 0].astype(np.float32)), span.start)
        return Part(block.view._replace(values=read_only(block.values.astype(np.float32, copy=False))), span.start)

    def _dense(self, shard: Shard, place: int, intercept: bool) -> DensePart:
        """The dense block, centred if an intercept can absorb the columns' means, by which all rows would overlap."""
        block, span = shard.matrix.blocks[place], _own_terms(shard.matrix, place)
        assert isinstance(block, Dense) and span is not None
        centre = np.zeros(block.n_columns)
        if intercept:
            centre = Matrix([block]).column_sums(shard.weights[:, None] / shard.weights.sum())[:, 0]
        scales = np.ones(block.n_columns) if self.scales is None else self.scales[span, 0]
        return DensePart(read_only(block.values), centre, scales, span)


def _first_curvatures(shard: Shard, objective: Objective) -> Array:
    """Each row's weighted curvature under the best constant, averaged over the classes."""
    if not objective.family.has_classes:
        return shard.weights
    shares = np.bincount(shard.targets.astype(np.intp), shard.weights) / shard.weights.sum()
    return shard.weights * np.mean(shares * (1 - shares))


def _widest(matrix: Matrix, kind: type) -> int | None:
    """The place of the widest block of this kind, if it stores terms as they are."""
    widths = [block.n_columns * isinstance(block, kind) for block in matrix.blocks]
    place = int(np.argmax(widths))
    return place if widths[place] and _own_terms(matrix, place) else None


def _own_terms(matrix: Matrix, place: int) -> slice | None:
    """The terms that a block's columns are, unless the basis mixes them."""
    first, width = sum(block.n_columns for block in matrix.blocks[:place]), matrix.blocks[place].n_columns
    if matrix.basis is not None:
        own = matrix.basis[first : first + width]
        first = int(own.indices.min(initial=matrix.n_terms - 1))
        if first + width > matrix.n_terms or (own != eye_array(*own.shape, k=first)).nnz:
            return None
    return slice(first, first + width)


def _batched_block(matrix: Matrix, n_outputs: int) -> int | None:
    if n_outputs < _BATCHED_OUTPUTS or (place := _widest(matrix, Dense)) is None:
        return None
    return place if matrix.blocks[place].n_columns >= _BATCHED_COLUMNS else None


def _main_and_others(matrix: Matrix, batched: int | None) -> tuple[Sparse, slice, Sparse]:
    """The widest sparse block, if it stores terms as they are, with their span. Then all others but the `batched`."""

    def blank(width: int) -> Sparse:
        return Sparse(csr_array((matrix.n_rows, width), dtype=np.float32))

    main = _widest(matrix, Sparse)
    blocks = [blank(own.n_columns) if place in (main, batched) else own for place, own in enumerate(matrix.blocks)]
    others = Sparse(csr_array(Matrix(blocks, matrix.basis).explicit()))
    if main is None:
        return blank(0), slice(0, 0), others
    block, span = matrix.blocks[main], _own_terms(matrix, main)
    assert isinstance(block, Sparse) and span is not None
    return block, span, others

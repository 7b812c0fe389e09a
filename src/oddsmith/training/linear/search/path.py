"""One elastic net's path. Each step lowers the threshold, lets new terms in, refits, and drops those that fall to 0."""

import math
from typing import NamedTuple

import numpy as np

from oddsmith.core.curvature import curvatures, diagonal
from oddsmith.core.losses import evaluate
from oddsmith.features.table.products import ONE
from oddsmith.support.types import Array
from oddsmith.training.linear.search.candidates import fill_terms
from oddsmith.training.linear.search.descent import descend, moments
from oddsmith.training.linear.search.proposals import DAMPING, Proposer
from oddsmith.training.problem import Problem

_RIDGE, _RIDGE_POWER = 10.0, 1.5  # in rows at a threshold of 1; it spreads an effect over neighbouring cuts
_ADMITTED = 64  # in a step, beside half as many as there are
# A pair needs this chi-square, brought within these shares of the strongest pair's.
_LEAST_EVIDENCE, _SHARES = 9.0, np.array([1e-3, 0.03])
_TINY = 1e-30
_REFITS, _SWEEPS, _MOST_HALVINGS = 2, 2, 6


class Step(NamedTuple):
    terms: Array  # their sides
    weights: Array
    penalties: Array  # the L2 strengths, in the units of `first_strengths`, that shrink the weights as the net does
    intercept: Array

    def only(self, kept: Array) -> "Step":
        return Step(self.terms[kept], self.weights[kept], self.penalties[kept], self.intercept)


class _Quadratic(NamedTuple):
    """The loss near the present scores. It is scaled so that a typical row's curvature and squared slope are 1."""

    value: float
    slopes: Array  # (outputs, rows), in float32
    curvatures: Array
    unit: float  # of the scores


class Path:
    """It learns from the `training` rows, and scores the `held` ones."""

    def __init__(self, problem: Problem, proposer: Proposer, training: Array, held: Array, most_terms: int) -> None:
        self._family, self._proposer, n_outputs = problem.family, proposer, problem.n_outputs
        self._targets, self._row_weights = problem.targets[training], problem.weights[training] / problem.weights.mean()
        offsets = None if problem.offsets is None else problem.offsets[training]
        constant = self._family.best_constant(self._targets, self._row_weights, offsets, n_outputs)
        self._scores = np.tile(constant, (len(training) + len(held), 1)) + problem.offsets_at(np.r_[training, held])
        self._training_scores, self.held_scores = self._scores[: len(training)], self._scores[len(training) :]
        self._first_offset = 0.0 if offsets is None else offsets[0]
        self._curvature = float(self._curvatures().mean()) or 1.0
        self._values = np.empty((most_terms, len(self._scores)), np.float32)  # of the terms, at their `_places`
        self._places, self._merits = np.empty(0, np.intp), np.empty(0)
        self.state = Step(np.empty((0, 2), np.intp), np.empty((0, n_outputs)), np.empty(0), constant)

    def step(self, threshold: float) -> Step:
        """`threshold` is the z-score that a wide ramp needs."""
        n_outputs = self._scores.shape[1]
        l1, l2 = threshold * math.sqrt(1 + math.sqrt(n_outputs - 1)), _RIDGE * threshold**_RIDGE_POWER
        quadratic = self._quadratic()
        self._admit(quadratic, l1)
        for refit in range(1 if self._family.is_quadratic else _REFITS):
            self._refit(self._quadratic() if refit else quadratic, l1, l2)
        return self.state

    def pruned(self, step: Step) -> Step:
        """Without the pairs that do next to nothing that their columns could not do alone."""
        _, slopes, bends, unit = self._quadratic()
        shares, groups = bends.mean(axis=0) / bends.mean(axis=0).sum(), self._proposer.groups(step.terms)
        evidence = np.full(len(groups), np.inf)
        for group in np.unique(groups[step.terms[:, 0] != ONE]):
            own = groups == group
            sides = np.empty((2 * np.count_nonzero(own), len(shares)), np.float32)
            fill_terms(
                self._proposer.table,
                self._proposer.values,
                step.terms[own].reshape(-1, 1),
                np.arange(len(sides)),
                sides,
            )
            sides -= (sides @ shares)[:, None]
            joint = (step.weights[own] / unit).astype(np.float32).T @ (sides[::2] * sides[1::2])
            evidence[own] = np.vdot(bends, joint * joint)
        bar = _LEAST_EVIDENCE * np.square(slopes).sum() / bends.sum()
        kept = evidence >= np.clip(bar, *_SHARES * evidence.max(initial=0.0, where=evidence < np.inf))
        return step.only(kept)

    def derivatives(self) -> tuple[Array, Array]:
        """The slopes and curvatures after the latest step, as (outputs, training rows)."""
        return self._quadratic()[1:3]

    def _curvatures(self) -> Array:
        return diagonal(curvatures(self._family, self._training_scores, self._targets)) * self._row_weights[:, None]

    def _loss(self, scores: Array, slopes: Array) -> float:
        return evaluate(self._family, scores, self._targets, self._row_weights, slopes) / self._curvature

    def _quadratic(self) -> _Quadratic:
        slopes, bends = np.empty_like(self._training_scores), self._curvatures() / self._curvature
        value = self._loss(self._training_scores, slopes)
        slopes /= self._curvature
        variance = 1 / self._curvature if self._family.has_classes else np.square(slopes).sum() / bends.sum()
        unit = math.sqrt(variance) if variance > 0 else 1.0
        narrowed = [np.ascontiguousarray(own.T, np.float32) for own in (slopes / unit, bends)]
        return _Quadratic(value, narrowed[0], narrowed[1], unit)

    def _admit(self, quadratic: _Quadratic, l1: float) -> None:
        terms, weights = self.state[:2]
        room = min(_ADMITTED + len(terms) // 2, len(self._values) - len(terms))
        new = self._proposer.propose(quadratic.slopes, quadratic.curvatures, l1, terms, self._merits, room)
        is_free = np.ones(len(self._values), bool)
        is_free[self._places] = False
        places = np.flatnonzero(is_free)[: len(new)]
        fill_terms(self._proposer.table, self._proposer.values, new, places, self._values)
        self._places = np.concatenate([places, self._places])
        weights = np.concatenate([np.zeros((len(new), weights.shape[1])), weights])
        self.state = self.state._replace(terms=np.concatenate([new, terms]), weights=weights)

    def _refit(self, quadratic: _Quadratic, threshold: float, l2: float) -> None:
        """One proximal Newton step, on a diagonal Hessian. With several classes, twice that bounds the whole."""
        value, slopes, bends, unit = quadratic
        terms, before = self.state.terms, self.state.weights / unit
        means, squares = moments(self._values, self._places, bends)
        scales = np.sqrt(squares.mean(axis=1) + DAMPING)
        dispersion = np.square(slopes).sum() / bends.sum() * math.sqrt(len(bends))
        chance = np.sqrt(dispersion * (squares.mean(axis=1) + DAMPING * bends.mean()))  # a useless term's usual slope
        pulls = np.sqrt((squares * np.square(before)).sum(axis=1) * squares.mean(axis=1))
        doubts = self._proposer.doubts(terms, pulls / np.maximum(chance, _TINY))
        l1, weights = self._proposer.prices(terms) * (threshold * scales + doubts * chance), before.copy()
        if len(bends) > 1:
            bends, squares = 2 * bends, 2 * squares
        penalty, n_sweeps = (l1, l2, self._proposer.signs(terms)), _SWEEPS * (1 + self._family.is_quadratic)
        changes = descend(self._values, self._places, slopes, bends, means, squares, *penalty, weights, n_sweeps)
        changes = np.multiply(changes.T, unit, order="C", dtype=np.float64)

        def penalty_of(own: Array) -> float:
            norms = np.sqrt(np.square(own).sum(axis=1))
            return unit**2 * float(norms @ (l1 + l2 / 2 * norms))

        value += penalty_of(before)
        for _ in range(_MOST_HALVINGS):
            scores = self._training_scores + changes[: len(self._targets)]
            if self._loss(scores, np.empty_like(scores)) + penalty_of(weights) <= value:
                self._scores += changes
                break
            changes, weights = changes / 2, (weights + before) / 2
        else:
            weights = before
        norms = np.sqrt(np.square(weights).sum(axis=1))
        kept = norms > 0
        penalties = (l1[kept] / norms[kept] + l2) * (self._curvature if self._family.has_classes else 1.0)
        self._places, self._merits = self._places[kept], (norms * scales)[kept]
        weights = unit * weights[kept]
        intercept = self._scores[0] - self._first_offset - self._values[self._places, 0] @ weights
        self.state = Step(terms[kept], weights, penalties, intercept)

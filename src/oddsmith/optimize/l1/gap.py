"""The duality gap under an L1 penalty, evaluated in float64.

The dual point starts as the rows' slopes. It is shifted, as by a Newton step on the unpenalised terms, until their
gradient vanishes; then it is scaled towards zero until no pure L1 term's gradient exceeds its strength. The gap is the
sum of the Fenchel-Young gaps of the loss and of each weight's penalty, none of which is negative.
"""

from itertools import product

import numpy as np

from oddsmith.optimize import passes
from oddsmith.optimize.certificate import _EVALUATION_ERROR
from oddsmith.optimize.factor import Factor
from oddsmith.optimize.objective import Objective, State
from oddsmith.support.types import Array

_VANISHED = 1e-22  # the share of the objective that rounding may leave in an unpenalised term's gradient


class Gap:
    """`l1` has a row for each row of a point. A state's value includes the L1 penalty, and its gradient does not."""

    def __init__(self, objective: Objective, l1: Array) -> None:
        self._objective = objective
        self._penalised = (l1 + objective.l2)[:, 0] > 0
        self._l1 = l1

    def estimate(self, state: State) -> float:
        """Costs no pass, but is no bound: it takes the unpenalised terms to be at their best already."""
        return self._relative(state, state.gradient, 0.0)

    def certify(self, state: State) -> float:
        """The bound, or infinity if no feasible dual point was found."""
        objective, free = self._objective, np.flatnonzero(~self._penalised)
        if len(free) == 0:
            return self.estimate(state)
        hessian, step = self._free_hessian(state, free), np.zeros_like(state.point)
        root = Factor.of_hessian(hessian, 1e-13).root
        step[free] = -(root @ (root.T @ state.gradient[free].ravel())).reshape(len(free), -1)
        cost, sums, totals = objective.shards.sum(
            passes.dual_point,
            objective.family,
            state.model,
            objective.to_stored(step),
            np.zeros(objective.n_outputs),
            0.0,
        )
        gradient = state.gradient + objective.from_stored(sums, totals)
        if not (gradient[free].ravel() ** 2 <= _VANISHED * state.value * hessian.diagonal()).all():
            return np.inf
        return self._relative(state, gradient, cost)

    def _free_hessian(self, state: State, free: Array) -> Array:
        columns = []
        for place in product(free, range(self._objective.n_outputs)):
            unit = np.zeros_like(state.point)
            unit[place] = 1.0
            columns.append(self._objective.hessian_product(state, unit)[free].ravel())
        return np.array(columns)

    def _relative(self, state: State, gradient: Array, shift_cost: float) -> float:
        active = ((state.point != 0) | (np.abs(gradient) > self._l1)).any(axis=1)  # the other terms add exactly 0
        terms = np.flatnonzero(active & self._penalised)
        weights, l1, l2 = state.point[terms], self._l1[terms], self._objective.l2[terms]
        pull = l2 * weights - gradient[terms]
        loss = max(state.value - np.sum((l1 + l2 / 2 * np.abs(weights)) * np.abs(weights)), 0.0)
        room = np.divide(l1, np.abs(pull), out=np.ones_like(pull), where=np.abs(pull) > l1)

        def gap_at(scale: float) -> float:
            """The loss's part is convex in the dual point, and at a scale of 0 it is the loss itself."""
            held = np.clip(scale * pull, -l1, l1)
            unheld = np.where(l2 > 0, np.square(scale * pull - held - l2 * weights) / (2 * l2), 0.0)
            return scale * shift_cost + (1 - scale) * loss + np.sum(l1 * np.abs(weights) - held * weights + unheld)

        needed, whole = room[l2[:, 0] == 0].min(initial=1.0), room.min(initial=1.0)  # the second suits a faint L2
        gap = min(gap_at(needed), gap_at(whole)) / state.value + _EVALUATION_ERROR
        return float(gap) if gap >= 0 else np.inf

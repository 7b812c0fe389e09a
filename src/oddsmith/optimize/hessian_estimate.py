"""An estimate of the Hessian from a sample of the rows, with a block for each output.

Where the terms are too many for that, it is full on the heaviest ones, the head, and diagonal on the rest.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.core.threads import parallel_map
from oddsmith.core.types import Array
from oddsmith.optimize import costs, sampling
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.preconditioners import Cholesky, Diagonal, Head, Preconditioner

_ROWS_PER_TERM = 12
_WHOLE_PASSES, _HEAD_PASSES = 40, 8  # what an estimate may cost
_ENTRIES_PER_PASS = 2**20  # that a shard returns at once
_TRUST = 0.3


class Plan(NamedTuple):
    n_terms: int  # in the head
    share: float  # of the rows
    cost: float

    @staticmethod
    def best(objective: Objective, effort: float = 1.0) -> "Plan | None":
        """The fullest estimate that is affordable. `effort` multiplies its rows."""
        layout, pass_cost, n_terms = objective.shards.layout, costs.of_pass(objective), objective.n_terms
        while n_terms >= min(objective.n_terms, 8):
            fixed, whole = (costs.of_sampled_hessian(objective, n_terms, share) for share in (0.0, 1.0))
            spare = pass_cost / 4 / (whole - fixed) if whole < np.inf else 0.0
            share = effort * max(_ROWS_PER_TERM * (n_terms + 20) / layout.n_rows, spare)
            share = share if share < 0.5 else 1.0
            cost = costs.of_sampled_hessian(objective, n_terms, share)
            if cost <= effort * pass_cost * (_WHOLE_PASSES if n_terms == objective.n_terms else _HEAD_PASSES):
                return Plan(n_terms, share, cost)
            n_terms = min(n_terms * 3 // 4, 2048)
        return None


class HessianEstimate(NamedTuple):
    """It leaves the penalty out, so that it can serve a fit under another."""

    blocks: list[Array]
    head: Array | None  # the parameters that the blocks cover, if not all
    diagonal: Diagonal | None

    @staticmethod
    def at(objective: Objective, state: State, plan: Plan) -> "HessianEstimate":
        terms = head = diagonal = projection = None
        if plan.n_terms < objective.n_terms:
            diagonal = Diagonal.at(objective, state)
            heaviness = (diagonal.uncentred().sum(axis=1) / (objective.l2[:, 0] + 1e-300))[: objective.n_terms]
            terms = np.sort(np.argpartition(-heaviness, plan.n_terms)[: plan.n_terms])
            head = np.append(terms, objective.n_terms) if objective.intercept else terms
            projection = objective.projection(terms)
            if diagonal.means is not None:
                diagonal.means[head] = 0.0  # the blocks have the intercept in them
        group = max(_ENTRIES_PER_PASS // (plan.n_terms + 1) ** 2, 1)
        blocks = []
        for first in range(0, objective.n_outputs, group):
            arguments = objective.loss, state.model, plan.share, slice(first, first + group), projection
            grams = objective.shards.sum(sampling.sampled_grams, *arguments)
            blocks += parallel_map(lambda gram: objective.lower_gram(gram, terms), grams)
        return HessianEstimate(blocks, head, diagonal)

    def suits(self, objective: Objective) -> bool:
        size = len(self.blocks[0] if self.diagonal is None else self.diagonal.squares)
        return (len(self.blocks), size) == (objective.n_outputs, len(objective.l2))

    def inverse(self, objective: Objective) -> Preconditioner:
        l2 = objective.l2[:, 0] if self.head is None else objective.l2[self.head, 0] / _TRUST
        jitter = 1e-6 if self.blocks[0].dtype == np.float32 else 1e-12
        factors = parallel_map(lambda block: Cholesky(block, l2, jitter), self.blocks)

        def solve(gradient: Array) -> Array:
            return np.column_stack(list(map(Cholesky.solve, factors, gradient.T)))

        if self.head is None or self.diagonal is None:
            return lambda gradient: objective.balanced(solve(gradient))
        return self.diagonal.inverse(objective, _TRUST, Head(self.head, solve))

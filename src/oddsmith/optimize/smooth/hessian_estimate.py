"""An estimate of the Hessian from a sample of the rows, with a block for each output.

Where the terms are too many for that, it is full on the heaviest ones, the head, and diagonal on the rest. Where the
classes are many, they are pooled: those of about the same curvature share a block, each moved to its own mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddsmith.optimize import cost_model as costs
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth import sampling
from oddsmith.optimize.smooth.preconditioners import Cholesky, Diagonal, Preconditioner
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

_ROWS_PER_TERM = 12
_WHOLE_PASSES, _HEAD_PASSES = 40, 8  # what an estimate may cost, in passes over the rows
_ENTRIES_PER_PASS = 2**20  # that a shard returns at once
_TRUST = 0.3  # the penalty is divided by this where the estimate is partial; see `Diagonal.inverse`
_WEAK_L2 = 0.1  # a penalty too weak to hold a rare term that the sample lacks
_LEAST_SAMPLED = 0.75  # of a term's own curvature
_POOL_RATIO = 3.0  # between the largest curvature in a pool and the smallest
_USUAL_POOLS, _FEW_CLASSES = 2, 16


class HessianPlan(NamedTuple):
    """How full an estimate to make."""

    n_terms: int  # in the head
    share: float  # of the rows
    cost: float  # in nanoseconds, roughly
    pooled: bool  # whether classes share blocks

    @staticmethod
    def best(objective: Objective, pooled: bool, patience: float = 1.0) -> "HessianPlan | None":
        """The fullest estimate that is affordable. `patience` multiplies its budget."""
        layout, n_terms = objective.layout, objective.n_terms
        pass_cost = costs.of_pass(layout, objective.n_outputs)
        n_blocks = _USUAL_POOLS if pooled else objective.n_outputs
        pooling = 2 * pass_cost if pooled else 0.0  # for the diagonal, by which classes are pooled
        while n_terms >= min(objective.n_terms, 8):
            fixed, whole = (costs.of_sampled_hessian(objective, n_terms, share, n_blocks) for share in (0.0, 1.0))
            spare = pass_cost / 4 / (whole - fixed) if whole < np.inf else 0.0
            share = max(_ROWS_PER_TERM * (n_terms + 20) / layout.n_rows, spare)
            share = share if share < 0.5 else 1.0
            cost = costs.of_sampled_hessian(objective, n_terms, share, n_blocks) + pooling
            allowed_passes = _WHOLE_PASSES if n_terms == objective.n_terms else _HEAD_PASSES
            if cost <= patience * pass_cost * allowed_passes:
                return HessianPlan(n_terms, share, cost, pooled)
            n_terms = min(n_terms * 3 // 4, 2048)
        return None


def plans_for(objective: Objective, in_series: bool) -> list[HessianPlan]:
    """The plan to begin with, if any, and then any better one that only a long fit would repay.

    Fits `in_series`, as in tuning, hand their estimate on, and so can share the cost of a block for each class.
    """
    pooled = HessianPlan.best(objective, pooled=True) if objective.n_outputs > _USUAL_POOLS else None
    if not pooled:
        plan = HessianPlan.best(objective, pooled=False)
        return [plan] if plan else []
    separate = HessianPlan.best(objective, pooled=False, patience=4.0)
    if not separate or separate.n_terms < pooled.n_terms:
        return [pooled]
    affordable = separate.cost <= _WHOLE_PASSES * costs.of_pass(objective.layout, objective.n_outputs)
    repaid = in_series and affordable and objective.n_outputs <= _FEW_CLASSES
    return [separate] if repaid or separate.cost <= 2 * pooled.cost else [pooled, separate]


def _pools(curvatures: Array) -> list[Array]:
    """The classes, grouped by their summed curvatures."""
    ranks = np.log(curvatures.max() / np.fmax(curvatures, 1e-6 * curvatures.max())) // np.log(_POOL_RATIO)
    return [np.flatnonzero(ranks == rank) for rank in np.unique(ranks)]


def _sampled_blocks(
    objective: Objective, state: State, plan: HessianPlan, outputs: list[Array], terms: Array | None
) -> list[Array]:
    projection = None if terms is None else objective.projection(terms)
    at_once, blocks = max(_ENTRIES_PER_PASS // (plan.n_terms + 1) ** 2, 1), []
    for first in range(0, len(outputs), at_once):
        arguments = objective.family, state.model, plan.share, outputs[first : first + at_once], projection
        grams = objective.shards.sum(sampling.sampled_grams, *arguments)
        blocks += parallel_map(lambda gram: objective.gram_from_stored(gram, terms), grams)
    return blocks


class HessianEstimate(NamedTuple):
    """It leaves the penalty out, so that it can serve a fit under another."""

    blocks: list[Array]  # over the head, and then any intercept
    outputs: list[Array]  # that each block serves
    head: Array
    diagonal: Diagonal | None  # for the other terms, and for each output's own means

    @staticmethod
    def at(objective: Objective, state: State, plan: HessianPlan) -> "HessianEstimate":
        partial, sampled = plan.n_terms < objective.n_terms, plan.share < 1
        may_miss = sampled and not objective.layout.is_dense and objective.term_l2.min() < _WEAK_L2
        outputs, head = list(np.arange(objective.n_outputs)[:, None]), np.arange(objective.n_terms)
        if not (partial or plan.pooled or may_miss):
            return HessianEstimate(_sampled_blocks(objective, state, plan, outputs, None), outputs, head, None)
        diagonal = Diagonal.at(objective, state)
        squares = diagonal.uncentred()[: objective.n_terms]
        if plan.pooled:
            outputs = _pools(diagonal.curvatures + 1e-100)
        if partial:
            heaviness = squares.sum(axis=1) / (objective.term_l2 + 1e-300)
            head = np.sort(np.argpartition(-heaviness, plan.n_terms)[: plan.n_terms])
        blocks = _sampled_blocks(objective, state, plan, outputs, head if partial else None)
        if sampled:  # a term that the sample all but missed would take wild steps
            least, places = squares[head] * _LEAST_SAMPLED, np.arange(len(head))
            for block, own in zip(blocks, outputs, strict=True):
                block[places, places] = np.maximum(block[places, places], least[:, own].mean(axis=1))
        return HessianEstimate(blocks, outputs, head, diagonal if partial or plan.pooled else None)

    def suits(self, objective: Objective) -> bool:
        size = len(self.blocks[0] if self.diagonal is None else self.diagonal.squares)
        return (sum(map(len, self.outputs)), size) == (objective.n_outputs, len(objective.l2))

    def inverse(self, objective: Objective) -> Preconditioner:
        trust = 1.0 if len(self.head) == objective.n_terms else _TRUST
        l2 = np.append(objective.term_l2[self.head] / trust, [0.0] * objective.intercept)
        jitter = 1e-6 if self.blocks[0].dtype == np.float32 else 1e-12
        factors = parallel_map(lambda block: Cholesky(block, l2, jitter), self.blocks)
        served: Sequence[Array | slice] = self.outputs if objective.n_outputs > 1 else [slice(None)]

        def solve(gradient: Array) -> Array:
            """A gradient that lacks the intercept is of centred terms, and so is its step.

            A model of one output may pass many gradients, side by side.
            """
            steps = np.zeros((gradient.shape[1], len(l2)))
            steps[:, : len(gradient)] = gradient.T
            for factor, outputs in zip(factors, served, strict=True):
                steps[outputs] = factor.solve(steps[outputs])
            return steps.T[: len(gradient)]

        if self.diagonal is None:
            return lambda gradient: objective.sum_to_zero(np.ascontiguousarray(solve(gradient)))
        return self.diagonal.inverse(objective, _TRUST, (self.head, solve))

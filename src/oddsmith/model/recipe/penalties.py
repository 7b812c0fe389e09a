"""How strongly each group of terms is penalised."""

import math

import numpy as np

from oddsmith.core.penalty import Penalty
from oddsmith.features.encoder import Strengths
from oddsmith.features.features import Features
from oddsmith.model.problem import Problem

AT_C_1 = {"linear": 1.0, "value": 27.0, "curve": 1.0, "pair": 9.0, "text": 1.0}  # in the order of the search
FIRST_TRIED = AT_C_1 | {"text": 1 / 27}


def given_strengths(C: float) -> Strengths:
    return {group: strength / C for group, strength in AT_C_1.items()}


def first_strengths(problem: Problem) -> Strengths:
    """Where a search starts. The unit of the row weights makes no difference to it."""
    return {group: strength * float(problem.weights.mean()) for group, strength in FIRST_TRIED.items()}


def stiffened(strengths: Strengths, n_rows: int) -> Strengths:
    """A second start, at which curves are nearly straight.

    On many rows a weak penalty can be tripled to no effect, so a search would not find its way there.
    """
    factor = 3 ** max(round(math.log(n_rows / 100, 3)), 2)
    return {**strengths, "value": strengths["value"] * factor, "curve": strengths["curve"] * factor}


def groups_of(features: Features) -> list[str]:
    """The groups that have terms."""
    return [group for group in AT_C_1 if features.penalties({other: other == group for other in AT_C_1}).any()]


def penalty_for(problem: Problem, features: Features, strengths: Strengths) -> Penalty:
    total, share = features.penalties(strengths), problem.options.l1_ratio
    l1 = total * share
    if share and not problem.classes and problem.options.C is None:  # so that the label's unit makes no difference
        l1 *= np.sqrt(np.cov(problem.targets, aweights=problem.weights, ddof=0))
    return Penalty(total * (1 - share), l1)

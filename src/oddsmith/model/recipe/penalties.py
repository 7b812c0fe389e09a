"""How strongly each group of terms is penalised."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from oddsmith.core.penalty import Penalty
from oddsmith.features.encoder import Strengths
from oddsmith.features.features import Features
from oddsmith.model.problem import Problem

GROUPS = ("linear", "value", "curve", "pair", "text")  # in the order of the search
AT_C_1 = Strengths(linear=1.0, value=27.0, curve=1.0, pair=9.0, text=1.0)
FIRST_TRIED = AT_C_1._replace(text=1 / 27)


def changed(strengths: Strengths, groups: Iterable[str], values: Iterable[float]) -> Strengths:
    replacements: dict[str, Any] = dict(zip(groups, values, strict=True))
    return strengths._replace(**replacements)


def scaled(strengths: Strengths, factor: float, groups: Sequence[str] = GROUPS) -> Strengths:
    return changed(strengths, groups, (getattr(strengths, group) * factor for group in groups))


def given_strengths(C: float) -> Strengths:
    return scaled(AT_C_1, 1 / C)


def first_strengths(problem: Problem) -> Strengths:
    """Where a search starts. The unit of the row weights makes no difference to it."""
    return scaled(FIRST_TRIED, float(problem.weights.mean()))


def stiff_strengths(problem: Problem) -> Strengths:
    """A second start, at which curves are nearly straight.

    On many rows a weak penalty can be tripled to no effect, so a search would not find its way there.
    """
    steps = max(round(math.log(len(problem.targets) / 100, 3)), 2)
    return scaled(first_strengths(problem), 3**steps, ("value", "curve"))


def groups_of(features: Features) -> list[str]:
    """The groups that have terms."""
    return [group for group in GROUPS if features.penalties(changed(Strengths(), [group], [1.0])).any()]


def penalty_for(problem: Problem, features: Features, strengths: Strengths) -> Penalty:
    total, share = features.penalties(strengths), problem.options.l1_ratio
    l1 = total * share
    if share and not problem.classes and problem.options.C is None:  # so that the label's unit makes no difference
        l1 *= np.sqrt(np.cov(problem.targets, aweights=problem.weights, ddof=0))
    return Penalty(total * (1 - share), l1)

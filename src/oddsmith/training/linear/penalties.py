"""How strongly each group of terms is penalised."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from oddsmith.core.families import Derivatives
from oddsmith.core.penalty import Penalty
from oddsmith.features.features import Features
from oddsmith.support.types import Array
from oddsmith.training.problem import Problem

# Each group's strength at C = 1, in the order in which the groups are tuned.
AT_C_1 = {"linear": 1.0, "curve": 1.0, "pair": 1.0, "grid": 9.0, "text": 1.0, "meaning": 1.0}
FIRST_TRIED = AT_C_1 | {"text": 1 / 27, "meaning": 1 / 27}


class Strengths(NamedTuple):
    by_group: dict[str, float]  # each is a 1/C

    def of(self, groups: Iterable[str]) -> tuple[float, ...]:
        return tuple(self.by_group[group] for group in groups)

    def changed(self, groups: Iterable[str], values: Iterable[float]) -> "Strengths":
        return Strengths(self.by_group | dict(zip(groups, values, strict=True)))

    def scaled(self, factor: float, groups: Sequence[str] = tuple(AT_C_1)) -> "Strengths":
        return self.changed(groups, [factor * strength for strength in self.of(groups)])

    def on_terms(self, features: Features) -> Array:
        """Each term's strength, which is the inverse of its prior variance, including any extra variance."""
        groups, lengths, relative, extra = features.penalty_shapes
        own = np.repeat(self.of(groups), np.array(lengths, np.intp)) * relative
        freed = extra > 0
        own[freed] = 1 / (1 / own[freed] + extra[freed] / self.by_group["curve"])
        return own


def given_strengths(C: float) -> Strengths:
    return Strengths(AT_C_1).scaled(1 / C)


def first_strengths(problem: Problem) -> Strengths:
    """Where a search starts. The units of the row weights and of the label make no difference to it."""
    unit = 1.0 if problem.classes else float(np.mean(_at_constant(problem)[2]))
    return Strengths(FIRST_TRIED).scaled(unit * float(problem.weights.mean()))


def _at_constant(problem: Problem) -> Derivatives:
    """Each row's loss, slope and curvature under the best model that has no terms."""
    constant = problem.family.best_constant(problem.targets, problem.weights, problem.offsets)
    return problem.family.value_and_derivatives(
        constant + (0.0 if problem.offsets is None else problem.offsets[:, 0]), problem.targets
    )


def groups_of(features: Features) -> list[str]:
    """The groups that have terms."""
    groups, lengths, _, extra = features.penalty_shapes
    present = {*compress(groups, lengths), *["curve"] * bool(extra.any())}
    return [group for group in AT_C_1 if group in present]


def penalty_for(problem: Problem, features: Features, strengths: Strengths) -> Penalty:
    total, share = strengths.on_terms(features), problem.options.l1_ratio
    l1 = total * share
    if share and not problem.classes and problem.options.C is None:  # so that the label's unit makes no difference
        _, slopes, curvatures = _at_constant(problem)
        l1 *= np.sqrt(np.average(np.square(slopes), weights=problem.weights)) / np.mean(curvatures)
    if not (monotone := {*problem.options.increasing, *problem.options.decreasing}):
        return Penalty(total * (1 - share), l1)
    return Penalty(total * (1 - share), l1, np.concatenate([own.constrained(monotone) for own in features.encoders]))

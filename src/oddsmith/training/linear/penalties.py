"""How strongly each group of terms is penalised."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from oddsmith.core.families import Derivatives
from oddsmith.core.penalty import Penalty
from oddsmith.features.features import Features
from oddsmith.features.table.choosing import MAX_CURVES
from oddsmith.support.types import Array
from oddsmith.training.problem import Problem

AT_C_1 = {
    "linear": 1.0,
    "value": 27.0,
    "curve": 1.0,
    "pair": 9.0,
    "text": 1.0,
    "meaning": 1.0,
}  # in the order of the search
FIRST_TRIED = AT_C_1 | {"text": 1 / 27, "meaning": 1 / 27}
SMOOTHING = {"curve": 81.0, "value": 81.0**2}  # how much stronger a smoothed column's penalties are


class Strengths(NamedTuple):
    by_group: dict[str, float]  # each is a 1/C
    smoothed: frozenset[str] = frozenset()  # columns

    def of(self, groups: Iterable[str]) -> tuple[float, ...]:
        return tuple(self.by_group[group] for group in groups)

    def changed(self, groups: Iterable[str], values: Iterable[float]) -> "Strengths":
        return Strengths(self.by_group | dict(zip(groups, values, strict=True)), self.smoothed)

    def scaled(self, factor: float, groups: Sequence[str] = tuple(AT_C_1)) -> "Strengths":
        return self.changed(groups, [factor * strength for strength in self.of(groups)])

    def on_terms(self, features: Features) -> Array:
        runs = [(encoder.name, *run) for encoder in features.encoders for run in encoder.groups()]
        return np.repeat([self._on_run(*run) for run in runs], [length for _, _, length in runs])

    def _on_run(self, column: str, group: str, length: int) -> float:
        """The more ramps a curve has, the less each needs to rise."""
        smoothing = SMOOTHING.get(group, 1.0) if column in self.smoothed else 1.0
        return smoothing * self.by_group[group] * (length if group == "curve" else 1)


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


def stiff_strengths(problem: Problem, features: Features) -> Strengths:
    """A second start, at which curves are nearly straight, and very many lines share what a few would explain.

    On many rows a weak penalty can be tripled to no effect, so a search would not find its way there.
    """
    stiff = first_strengths(problem)
    n_lines = sum(encoder.is_line for encoder in features.encoders)
    if n_lines > MAX_CURVES:
        return stiff.scaled(3 ** round(math.log(n_lines / 10, 3)), ["linear"])
    return stiff.scaled(3 ** max(round(math.log(len(problem.targets) / 100, 3)), 2), ["value", "curve"])


def groups_of(features: Features) -> list[str]:
    """The groups that have terms."""
    present = {group for encoder in features.encoders for group, length in encoder.groups() if length}
    return [group for group in AT_C_1 if group in present]


def penalty_for(problem: Problem, features: Features, strengths: Strengths) -> Penalty:
    total, share = strengths.on_terms(features), problem.options.l1_ratio
    l1 = total * share
    if share and not problem.classes and problem.options.C is None:  # so that the label's unit makes no difference
        _, slopes, curvatures = _at_constant(problem)
        l1 *= np.sqrt(np.average(np.square(slopes), weights=problem.weights)) / np.mean(curvatures)
    return Penalty(total * (1 - share), l1)

"""Whether a fit with unpenalised terms has an optimum, and whether it has only one."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from oddsmith.core.families import Family
from oddsmith.core.shards import Shard
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.separation import SeparatingColumns, find_separation
from oddsmith.optimize.smooth.preconditioners import exact_hessian
from oddsmith.support.errors import SeparationError
from oddsmith.support.threads import linalg
from oddsmith.support.types import Array

VANISHING = 1e-6  # an objective that falls to this share of its start suggests separation
_DEPENDENT = 1e-10  # the share of a column's variance that others may leave unexplained


class NoOptimum(SeparationError):
    """The solver's own error. Those who know the terms' names raise it again with its `cause` and their remedy."""

    def __init__(self, family: Family, columns: Sequence[int], n_rows: int | None) -> None:
        self.family, self.n_rows = family, n_rows
        super().__init__(f"No optimum exists: {self.cause(f'terms {list(columns)}')}.", columns)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.family, self.columns, self.n_rows)

    def cause(self, terms: str) -> str:
        count = f", in {self.n_rows:,} row{'s' * (self.n_rows > 1)}" if self.n_rows else ""
        return f"{_separated(self.family)} by {terms}{count}"


class Existence:
    """Decides whether an optimum exists: by a dual point well inside its domain, or else by a linear programme."""

    def __init__(self, objective: Objective, nonnegative: Array | None = None) -> None:
        self._objective = objective
        self._nonnegative = np.zeros(objective.n_terms, bool) if nonnegative is None else nonnegative
        self.proven = len(objective.unpenalised) == 0 or not objective.shards.sum(_count_edges, objective.family)
        self.unique = True

    def confirm(self, hessian: Array | None) -> None:
        """Accept a certified fit as proof, unless its `hessian` has lost rank, as it does when rows are separated."""
        if len(self._objective.unpenalised) == 0:
            return
        if hessian is None:
            self.require()
        elif lost := self._deficiency(hessian):
            self.unique = self._inherent_deficiency == 0
            if lost > self._inherent_deficiency:
                self.require()

    def require(self) -> None:
        """Settle the question, or raise `SeparationError`."""
        if self.proven:
            return
        if found := self._levels_without_a_class() or self._by_linear_programme():
            raise NoOptimum(self._objective.family, *found)
        self.proven = True

    def _levels_without_a_class(self) -> SeparatingColumns | None:
        """The commonest cause, which streamed rows can show too: a column of one sign that is 0 throughout a class."""
        objective, layout = self._objective, self._objective.layout
        if layout.in_memory or layout.basis is not None or not (layout.centre is None or objective.intercept):
            return None
        sizes, positive, negative = objective.shards.sum(_count_signs, objective.family, max(objective.n_outputs, 2))
        found = (positive.any(axis=1) != negative.any(axis=1)) & (positive + negative == 0)[:, sizes > 0].any(axis=1)
        columns = objective.unpenalised[(found & ~self._nonnegative)[objective.unpenalised]]
        if not len(columns):
            return None
        return SeparatingColumns(tuple(columns.tolist()), objective.shards.sum(_count_rows, columns))

    def _by_linear_programme(self) -> SeparatingColumns | None:
        objective, whole = self._objective, self._objective.shards.gather()
        centre, (rows, codes) = objective.layout.centre, _as_classes(whole, objective.family)
        matrix = whole.matrix if centre is None or objective.intercept else whole.matrix.centred(-centre)
        free, n_classes = objective.unpenalised, max(objective.n_outputs, 2)
        X, nonnegative = matrix.take(rows).explicit()[:, free], self._nonnegative[free]
        found = find_separation(X, codes, n_classes, intercept=objective.intercept, nonnegative=nonnegative)
        return found and found._replace(columns=tuple(free[list(found.columns)].tolist()))

    @cached_property
    def _inherent_deficiency(self) -> int:
        """The rank that collinear columns cost, measured at zero weights, where every row counts alike."""
        objective = self._objective
        origin = objective.at(objective.zero())
        return self._deficiency(exact_hessian(objective, origin))

    def _deficiency(self, hessian: Array) -> int:
        """By how much the unpenalised terms' block of `hessian` falls short of full rank."""
        free = np.tile(self._objective.l2[:, 0] == 0, self._objective.n_outputs)
        if self._objective.n_outputs > 1:
            free[-len(self._objective.l2) :] = False  # one class is the others' baseline
        block = hessian[np.ix_(free, free)]
        scale = 1 / np.sqrt(np.where(block.diagonal() > 0, block.diagonal(), 1.0))
        return len(block) - linalg().lapack.dpstrf(block * scale * scale[:, None], tol=_DEPENDENT)[2]


def _separated(family: Family) -> str:
    """Says what is wrong where there is no optimum. It goes on "by such and such columns"."""
    if family.has_classes:
        return "the classes are separated"
    extremes = " or ".join(str(label) for label in (0, 1) if family.edges(np.array([label])).any())
    return f"rows whose labels are all {extremes} are set apart"


def _count_edges(shard: Shard, family: Family) -> int:
    return int(np.count_nonzero(family.edges(shard.targets)[shard.weights > 0]))


def _count_signs(shard: Shard, family: Family, n_classes: int) -> tuple[Array, Array, Array]:
    """Each class's rows; and its positive and its negative entries in each column."""
    rows, codes = _as_classes(shard, family)
    members = np.zeros((shard.matrix.n_rows, n_classes))
    members[rows, codes] = 1.0
    X = shard.matrix.explicit()
    return members.sum(axis=0), (X > 0).T @ members, (X < 0).T @ members


def _count_rows(shard: Shard, columns: Array) -> int:
    """Those that have weight, and an entry in any of `columns`."""
    return int(np.count_nonzero((shard.matrix.explicit()[:, columns] != 0).sum(axis=1) * shard.weights))


def _as_classes(shard: Shard, family: Family) -> tuple[Array, Array]:
    """Rows, and classes for them that are separated exactly if the fit has no optimum.

    A row whose loss has a minimum, such as a positive count, lets its score go neither way. So it is in both classes.
    """
    rows = np.flatnonzero(shard.weights)
    if family.has_classes:
        return rows, shard.targets[rows].astype(np.intp)
    edges = family.edges(shard.targets[rows])
    falling, rising = rows[edges <= 0], rows[edges >= 0]
    return np.r_[falling, rising], np.repeat([0, 1], [len(falling), len(rising)])

"""Whether a fit with unpenalised terms has an optimum, and whether it has only one."""

from functools import cached_property

import numpy as np

from oddsmith.core.losses import Squared
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.smooth.preconditioners import exact_hessian
from oddsmith.support.errors import SeparationError
from oddsmith.support.threads import linalg
from oddsmith.support.types import Array

VANISHING = 1e-6  # an objective that falls to this share of its start suggests separable classes
_DEPENDENT = 1e-10  # the share of a column's variance that others may leave unexplained


class Existence:
    """A dual point well inside the simplex proves an optimum. The slow linear programme is the last resort."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.proven = len(objective.unpenalised) == 0 or isinstance(objective.loss, Squared)
        self.unique = True

    def confirm(self, hessian: Array | None) -> None:
        """Accept such a dual point, unless rows so certain that rounding hides them have left the Hessian."""
        if len(self._objective.unpenalised) == 0:
            return
        if hessian is None:
            self.require()
        elif lost := self._deficiency(hessian):
            self.unique = self._inherent_deficiency == 0
            if lost > self._inherent_deficiency:
                self.require()

    def require(self) -> None:
        """Settle the question by linear programming."""
        if self.proven:
            return
        from oddsmith.optimize.separation import separating_columns

        objective, whole = self._objective, self._objective.shards.gather()
        centre, rows = objective.shards.layout.centre, np.flatnonzero(whole.weights)
        matrix = whole.matrix if centre is None or objective.intercept else whole.matrix.centred(-centre)
        X = matrix.take(rows).explicit()[:, objective.unpenalised]
        codes, n_classes = whole.targets[rows].astype(np.intp), max(objective.n_outputs, 2)
        if found := separating_columns(X, codes, n_classes, intercept=objective.intercept):
            columns = objective.unpenalised[list(found)].tolist()
            raise SeparationError(f"No optimum exists: the classes are separated by terms {columns}.", columns)
        self.proven = True

    @cached_property
    def _inherent_deficiency(self) -> int:
        """At zero weights every row counts alike, so only collinear columns lower the rank."""
        objective = self._objective
        origin = objective.at(np.zeros((len(objective.l2), objective.n_outputs)))
        return self._deficiency(exact_hessian(objective, origin))

    def _deficiency(self, hessian: Array) -> int:
        free = np.tile(self._objective.l2[:, 0] == 0, self._objective.n_outputs)
        if self._objective.n_outputs > 1:
            free[-len(self._objective.l2) :] = False  # one class is the others' baseline
        block = hessian[np.ix_(free, free)]
        scale = 1 / np.sqrt(np.where(block.diagonal() > 0, block.diagonal(), 1.0))
        return len(block) - linalg().lapack.dpstrf(block * scale * scale[:, None], tol=_DEPENDENT)[2]

"""Each row's scores from a model that did not see it, for one penalty after another. Each fit starts from the last."""

import numpy as np

from oddsmith.core.curvature import curvatures
from oddsmith.core.losses import evaluate
from oddsmith.core.penalty import Penalty
from oddsmith.core.threads import parallel_map, serial_blas, thread_count
from oddsmith.core.types import Array
from oddsmith.optimize import costs
from oddsmith.optimize.preconditioners import Exact
from oddsmith.optimize.solve import Fit
from oddsmith.optimize.task import Task

_PASSES_PER_FIT = 6


class Folds:
    """`tasks` has each fold's view of all the rows, which may be encoded differently for each."""

    def __init__(self, tasks: list[Task], folds: Array, tol: float) -> None:
        self._held = [np.flatnonzero(folds == fold) for fold in range(len(tasks))]
        self._tasks = [task.without(folds == fold) for fold, task in enumerate(tasks)]
        self._tol = tol
        self.fits: list[Fit | None] = [None] * len(tasks)  # never shared: another fold's fit has seen these labels

    def scores(self, penalty: Penalty | list[Penalty]) -> Array:
        """For one penalty, or one per fold. NaN in the rows of no fold."""
        penalties = penalty if isinstance(penalty, list) else [penalty] * len(self._tasks)
        scores = np.full((len(self._tasks[0].targets), self._tasks[0].n_outputs), np.nan)

        def score(fold: int) -> None:
            task, held = self._tasks[fold], self._held[fold]
            fit = self.fits[fold] = task.solve(penalties[fold], tol=self._tol, start=self.fits[fold], certified=False)
            scores[held] = task.matrix.product(fit.weights)[held] + fit.intercept

        side_by_side = len(self._tasks) // thread_count() * thread_count()  # each of the rest gets every thread
        parallel_map(score, range(side_by_side))
        for fold in range(side_by_side, len(self._tasks)):
            score(fold)
        return scores


class LeaveOneOut:
    """One fit on all rows, then for each row the Newton step that forgets it (Rad and Maleki, 2020)."""

    def __init__(self, task: Task, tol: float) -> None:
        self._task, self._tol = task, tol
        self.fits: list[Fit | None] = [None]

    @staticmethod
    def suits(task: Task, penalty: Penalty, n_folds: int) -> bool:
        """Whether it is both accurate and cheaper than folds."""
        if task.n_outputs > 1 or penalty.l1.any() or np.count_nonzero(task.weights) < 10 * len(penalty.l2):
            return False
        objective = task.objective(penalty.l2)
        return 3 * costs.of_exact_hessian(objective) < (n_folds - 1) * _PASSES_PER_FIT * costs.of_pass(objective)

    def scores(self, penalty: Penalty) -> Array:
        task, objective = self._task, self._task.objective(penalty.l2)
        fit = self.fits[0] = task.solve(penalty, tol=self._tol, start=self.fits[0], certified=False)
        with serial_blas():
            state = objective.at(objective.point_of(fit.weights, fit.intercept))
            exact = Exact(objective, state)
            form = objective.lift_form(exact.factor.inverse())
            reaches = np.concatenate(parallel_map(lambda part: part.matrix.quadratic_forms(form), task.shards.parts))
            weights, intercept = objective.weights_of(state.point - exact(state.gradient))
        scores = task.matrix.product(weights) + intercept
        slopes = np.empty_like(scores)
        evaluate(task.loss, scores, task.targets, task.weights, slopes)
        leverages = (task.weights * reaches)[:, None] * curvatures(task.loss, scores, task.targets)
        return scores + slopes * reaches[:, None] / np.maximum(1 - leverages, 1e-12)

"""Score rows by models that did not see them, for one penalty after another."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oddsmith.core.curvature import curvatures
from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.penalty import Penalty
from oddsmith.optimize import cost_model as costs
from oddsmith.optimize.smooth.preconditioners import Exact
from oddsmith.optimize.solve import Fit
from oddsmith.optimize.task import Task
from oddsmith.support.threads import parallel_map, serial_blas, thread_count
from oddsmith.support.types import Array

_PASSES_PER_FIT = 6
_LEAST_SHARED_WORK = 200_000  # entries × outputs; a smaller fit is mostly Python, which threads only contend for


class Folds:
    """`tasks` has each fold's view of all the rows, which may be encoded differently for each."""

    def __init__(self, tasks: list[Task], folds: Array, tol: float) -> None:
        held = [np.flatnonzero(folds == fold) for fold in range(len(tasks))]
        self.rows, self._tol = np.concatenate(held), tol
        self.targets, self.weights = tasks[0].targets[self.rows], tasks[0].weights[self.rows]
        self._held = [task.matrix.take(rows) for task, rows in zip(tasks, held, strict=True)]
        self._tasks = [replace(task, weights=task.weights * (folds != fold)) for fold, task in enumerate(tasks)]
        self.fits: list[Fit] = []  # the latest of `loss`

    def fit(self, penalties: Sequence[Penalty], starts: Sequence[Fit] = ()) -> tuple[list[Fit], Array]:
        """Each fold's fit, and the scores of `rows`. A start must be its own fold's: the others saw these labels."""

        def run(fold: int) -> tuple[Fit, Array]:
            start = starts[fold] if starts else None
            fit = self._tasks[fold].solve(penalties[fold], tol=self._tol, start=start, certified=False)
            return fit, self._held[fold].product(fit.weights) + fit.intercept

        first, n_folds = self._tasks[0], len(self._tasks)
        worth_threads = first.matrix.n_entries * first.n_outputs >= _LEAST_SHARED_WORK
        side_by_side = n_folds - n_folds % thread_count() if worth_threads else 0  # each of the rest gets every thread
        done = [*parallel_map(run, range(side_by_side)), *map(run, range(side_by_side, n_folds))]
        return [fit for fit, _ in done], np.concatenate([scores for _, scores in done])

    def loss_of(self, scores: Array) -> float:
        return _mean_loss(self._tasks[0].loss, scores, self.targets, self.weights)

    def loss(self, penalty: Penalty) -> float:
        """Each call starts from the fits of the last."""
        self.fits, scores = self.fit([penalty] * len(self._tasks), self.fits)
        return self.loss_of(scores)


def _mean_loss(loss: Loss, scores: Array, targets: Array, weights: Array) -> float:
    return evaluate(loss, scores, targets, weights, np.empty_like(scores)) / float(weights.sum())


class LeaveOneOut:
    """One fit on all rows, then for each row the Newton step that forgets it (Rad and Maleki, 2020)."""

    def __init__(self, task: Task, tol: float) -> None:
        self._task, self._tol = task, tol
        self.fits: list[Fit] = []

    @staticmethod
    def suits(task: Task, penalty: Penalty, n_folds: int) -> bool:
        """Whether it is both accurate and cheaper than folds."""
        if task.n_outputs > 1 or penalty.l1.any() or np.count_nonzero(task.weights) < 10 * len(penalty.l2):
            return False
        objective = task.objective(penalty.l2)
        return 3 * costs.of_exact_hessian(objective) < (n_folds - 1) * _PASSES_PER_FIT * costs.of_pass(objective)

    def loss(self, penalty: Penalty) -> float:
        return _mean_loss(self._task.loss, self.scores(penalty), self._task.targets, self._task.weights)

    def scores(self, penalty: Penalty) -> Array:
        task, objective = self._task, self._task.objective(penalty.l2)
        fit = task.solve(penalty, tol=self._tol, start=next(iter(self.fits), None), certified=False)
        self.fits = [fit]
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

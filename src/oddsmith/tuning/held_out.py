"""Score rows by models that did not see them, for one penalty after another."""

from collections.abc import Sequence

import numpy as np

from oddsmith.core.curvature import curvatures
from oddsmith.core.families import Family
from oddsmith.core.losses import evaluate
from oddsmith.core.penalty import Penalty
from oddsmith.optimize import cost_model as costs
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.smooth.preconditioners import Exact
from oddsmith.optimize.solve import Fit, solve
from oddsmith.support.threads import parallel_map, serial_blas, thread_count
from oddsmith.support.types import Array

_PASSES_PER_FIT = 6
_LEAST_SHARED_WORK = 200_000  # entries × outputs; a smaller fit is mostly Python, which threads only contend for


class Folds:
    """Cross-validated fits. `glms` has each fold's view of all the rows, which each may encode differently."""

    def __init__(self, glms: list[GLM], folds: Array, tol: float) -> None:
        held = [np.flatnonzero(folds == fold) for fold in range(len(glms))]
        self.rows, self._tol = np.concatenate(held), tol
        self.targets, self.weights = glms[0].rows.targets[self.rows], glms[0].rows.weights[self.rows]
        self._held = [glm.rows.take(rows) for glm, rows in zip(glms, held, strict=True)]
        self._glms = [
            glm.on(glm.rows.with_weights(glm.rows.weights * (folds != fold))) for fold, glm in enumerate(glms)
        ]
        self.fits: list[Fit] = []  # from the last call of `loss`

    def fit(self, penalties: Sequence[Penalty], starts: Sequence[Fit] = ()) -> tuple[list[Fit], Array]:
        """Each fold's fit, and the scores of `rows`. A start must be its own fold's: the others saw these labels."""

        def run(fold: int) -> tuple[Fit, Array]:
            start = starts[fold] if starts else None
            fit = solve(self._glms[fold], penalties[fold], tol=self._tol, start=start, certified=False)
            return fit, self._held[fold].scores(fit.weights, fit.intercept)

        first, n_folds = self._glms[0], len(self._glms)
        worth_threads = first.shards.layout.n_entries * first.n_outputs >= _LEAST_SHARED_WORK
        side_by_side = n_folds - n_folds % thread_count() if worth_threads else 0  # each of the rest gets every thread
        done = [*parallel_map(run, range(side_by_side)), *map(run, range(side_by_side, n_folds))]
        return [fit for fit, _ in done], np.concatenate([scores for _, scores in done])

    def loss(self, penalty: Penalty) -> float:
        """The mean held-out loss. Each call is warm-started from the fits of the last."""
        self.fits, scores = self.fit([penalty] * len(self._glms), self.fits)
        return mean_loss(self._glms[0].family, scores, self.targets, self.weights)


def mean_loss(family: Family, scores: Array, targets: Array, weights: Array) -> float:
    return evaluate(family, scores, targets, weights, np.empty_like(scores)) / float(weights.sum())


class ApproximateLeaveOneOut:
    """One fit on all rows, then for each row the Newton step that forgets it (Rad and Maleki, 2020)."""

    def __init__(self, glm: GLM, tol: float) -> None:
        self._glm, self._tol = glm, tol
        self.fits: list[Fit] = []

    @staticmethod
    def suits(glm: GLM, penalty: Penalty, n_folds: int) -> bool:
        """Whether it is both accurate and cheaper than folds."""
        if glm.n_outputs > 1 or penalty.l1.any() or np.count_nonzero(glm.rows.weights) < 10 * len(penalty.l2):
            return False
        layout = glm.shards.layout
        return 3 * costs.of_exact_hessian(layout, 1) < (n_folds - 1) * _PASSES_PER_FIT * costs.of_pass(layout, 1)

    def loss(self, penalty: Penalty) -> float:
        rows = self._glm.rows
        return mean_loss(self._glm.family, self.scores(penalty), rows.targets, rows.weights)

    def scores(self, penalty: Penalty) -> Array:
        glm, rows = self._glm, self._glm.rows
        fit = solve(glm, penalty, tol=self._tol, start=next(iter(self.fits), None), certified=False)
        self.fits, objective = [fit], Objective(glm, penalty.l2_at(fit.weights))
        with serial_blas():
            state = objective.at(objective.point_of(fit.weights, fit.intercept))
            exact = Exact(objective, state)
            form = objective.form_to_stored(exact.factor.inverse())
            forms = np.concatenate(glm.shards.sum(lambda shard: [shard.matrix.quadratic_forms(form)]))[:, None]
            scores = rows.scores(*objective.weights_of(state.point - exact(state.gradient)))
        slopes = np.empty_like(scores)
        evaluate(glm.family, scores, rows.targets, rows.weights, slopes)
        leverages = rows.weights[:, None] * forms * curvatures(glm.family, scores, rows.targets)
        return scores + slopes * forms / np.maximum(1 - leverages, 1e-12)

"""Choose C for a classifier on a given matrix, by validation log loss."""

import numpy as np

from oddsmith.core.penalty import Penalty
from oddsmith.optimize.solve import Fit
from oddsmith.optimize.task import Task
from oddsmith.tuning.held_out import Folds, LeaveOneOut
from oddsmith.tuning.search import Search, search
from oddsmith.tuning.splits import folds_needed, make_folds

_N_FOLDS = 5
_ENOUGH_ROWS = 10_000  # to validate on
_FACTOR = 3.0
_TOL = 1e-4


def tune_C(task: Task, l1_ratio: float, seed: int) -> tuple[float, Fit | None]:
    """The best C, and a fit from which to start the last one."""
    first, classes = _first_guess(task), task.targets.astype(np.intp)

    def penalty(C: float) -> Penalty:
        return Penalty.uniform(task.matrix.n_terms, C, l1_ratio)

    validation: Folds | LeaveOneOut
    if LeaveOneOut.suits(task, penalty(first), _N_FOLDS):
        validation = LeaveOneOut(task, _TOL)
    else:
        present = np.flatnonzero(task.weights)
        folds = np.full(len(classes), -1)
        folds[present] = make_folds(len(present), classes=classes[present], seed=seed, n_folds=_N_FOLDS)
        if folds.max() < 0:
            return first, None
        validation = Folds([task] * folds_needed(folds[present], classes[present], _ENOUGH_ROWS), folds, _TOL)

    shares = np.bincount(classes, task.weights) / task.weights.sum()
    guessing = -float(shares @ np.log(np.where(shares > 0, shares, 1.0)))
    tried: dict[float, tuple[float, Fit]] = {}

    def loss_at(C: float) -> float:
        if C not in tried:
            tried[C] = validation.loss(penalty(C)), validation.fits[0]
        return tried[C][0]

    # Under a penalty that flattens the model, the loss has no slope to follow.
    probes = [first * _FACTOR ** (3 * step) for step in range(4)]
    start = next((C for C in probes if loss_at(C) < 0.99 * guessing), None) or min(probes, key=loss_at)
    # On separable data the loss falls for ever, so gains are weighed against the loss of guessing too.
    found = search(lambda C: loss_at(C[0]) + guessing, (start,), _FACTOR)
    return _between_steps(found), tried[found.best[0]][1]


def _first_guess(task: Task) -> float:
    """A typical entry, of weight 1, starts under a penalty of 10."""
    rows = np.linspace(0, task.matrix.n_rows - 1, 64).astype(np.intp)
    matrix = task.shards.gather().matrix if task.intercept else task.matrix  # an intercept absorbs far offsets
    sample = matrix.take(rows).explicit()
    entries = np.abs(sample if isinstance(sample, np.ndarray) else sample.data)
    entries = entries[(entries > 0) & np.isfinite(entries)]
    typical = float(np.clip(np.median(entries), 1e-50, 1e50)) if len(entries) else 1.0
    return 0.1 / typical**2 / float(task.weights.sum() / np.count_nonzero(task.weights))


def _between_steps(found: Search) -> float:
    """The lowest point of the parabola through the best C and its neighbours, in log C."""
    (best,) = found.best
    losses = {round(np.log(C / best) / np.log(_FACTOR)): loss for (C,), loss in found.curve}
    below, above = losses.get(-1, found.loss), losses.get(1, found.loss)
    if min(below, above) <= found.loss:
        return best
    return float(best * _FACTOR ** ((below - above) / (2 * (below + above - 2 * found.loss))))

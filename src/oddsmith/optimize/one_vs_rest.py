"""A logistic regression for each tag, on one matrix. Each is a problem of its own, with its own certificate.

Wide sparse rows, such as texts, are swept by dual coordinate ascent for `LANES` tags at once, since reading a row costs
more than the arithmetic. `solve` fits other rows tag by tag, and finishes any tag that the sweeps leave.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from oddsmith.core.families import Logistic
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.core.matrix.vectors import aligned
from oddsmith.core.penalty import Penalty
from oddsmith.native.intrinsics import LANES
from oddsmith.optimize.certificate import gap_at_slopes
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.smooth.tag_sweep import Lanes, sweep
from oddsmith.optimize.solve import Fit, solve
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

_LEAST_TERMS, _MOST_DENSITY = 500, 0.2  # beyond these, the rows share too much for dual ascent
_SAMPLED_ROWS = 100
_AUGMENTATION = 0.03  # of a row's mean squared norm: the augmented Lagrangian's weight on the intercept's constraint
_REVISITED = (4, 8, 16, 32, 32)  # after each sweep, one row in so many is visited again: those with the largest gaps
_STALL_SWEEPS, _STALL_RATIO = 6, 0.25  # so many sweeps must shrink the gap to this share


class OneVsRest:
    """`truth` is (rows, tags). `variances` is (terms, tags): each term's L2 penalty is divided by it for that tag."""

    def __init__(self, matrix: Matrix, truth: Array, row_weights: Array, variances: Array) -> None:
        self.matrix, self.truth, self.row_weights, self._variances = matrix, truth, row_weights, variances
        self._positives, self._negatives = row_weights @ truth, row_weights @ ~truth
        self._glms: dict[int, GLM] = {}

    def fit(self, l2: Array, tol: float, *, certified: bool = True, starts: Sequence[Fit] = ()) -> list[Fit]:
        """A fit for each tag. One that no row has, or that every row has, has no optimum, and gets a constant."""
        fits: dict[int, Fit | None] = dict(enumerate(starts))
        varying = np.flatnonzero((self._positives > 0) & (self._negatives > 0))
        unfinished = varying.tolist()
        if unfinished and self._suits_sweeps:
            runs = np.array_split(varying, -(-len(varying) // LANES))
            terms = self._sparse_terms
            swept = parallel_map(lambda tags: _Ascent(self, terms, tags, l2).run(tol, certified), runs)
            fits = {tag: fit for own in swept for tag, fit in own.items()}
            unfinished = [tag for own in swept for tag, fit in own.items() if not fit.converged]

        def finish(tag: int) -> Fit:
            penalty = Penalty(1 / self.variances(l2, tag), np.zeros(len(l2)))
            return solve(self.glm(tag), penalty, tol=tol, start=fits.get(tag), certified=certified)

        fits |= zip(unfinished, parallel_map(finish, unfinished), strict=True)
        return [fits.get(tag) or self._constant(tag) for tag in range(self.truth.shape[1])]

    def variances(self, l2: Array, tags: int | Array) -> Array:
        """The inverses of these tags' penalties. They are rounded to float32, in which the sweeps hold them."""
        return (self._variances[:, tags].T / l2).T.astype(np.float32).astype(np.float64)

    def log_odds(self, tags: int | Array) -> Array:
        """Of the tags' base rates, after half a row is added to each side."""
        half = self.row_weights[self.row_weights > 0].mean() / 2
        return np.log((self._positives[tags] + half) / (self._negatives[tags] + half))

    def glm(self, tag: int) -> GLM:
        if tag not in self._glms:
            self._glms[tag] = GLM.of(self.matrix, self.truth[:, tag].astype(np.float64), self.row_weights, Logistic())
        return self._glms[tag]

    def _constant(self, tag: int) -> Fit:
        intercept = np.atleast_1d(self.log_odds(tag))
        return Fit(np.zeros((self.matrix.n_terms, 1)), intercept, gap=0.0, converged=True, method="constant")

    @cached_property
    def _suits_sweeps(self) -> bool:
        """Whether a row has few of many terms. A curve stores two values a row, yet half of its terms are not zero."""
        matrix = self.matrix
        if matrix.n_terms < _LEAST_TERMS or matrix.is_dense:
            return False
        sample = Matrix.of(matrix.take(np.arange(0, matrix.n_rows, matrix.n_rows // _SAMPLED_ROWS + 1)).explicit())
        return sample.n_entries < _MOST_DENSITY * sample.n_rows * matrix.n_terms

    @cached_property
    def _sparse_terms(self) -> Sparse:
        return Sparse(self.matrix.explicit().astype(np.float32, copy=False))


class _Ascent:
    """As `DualAscent`, for up to `LANES` tags. The last of them fills any spare lanes."""

    def __init__(self, problem: OneVsRest, terms: Sparse, tags: Array, l2: Array) -> None:
        self._problem, self._terms, self._tags = problem, terms, tags
        self._present = np.flatnonzero(problem.row_weights)
        tags = tags.take(np.arange(LANES), mode="clip")
        variances, truth = problem.variances(l2, tags), problem.truth[:, tags]
        norms = Matrix([terms]).add_product(variances, np.zeros(truth.shape), squared=True)
        augmentation = _AUGMENTATION * norms[self._present].mean(axis=0)
        norms += augmentation
        norms *= problem.row_weights[:, None]
        self._lanes = Lanes(
            truth=_in_cache_lines(truth, np.float32),
            variances=_in_cache_lines(variances, np.float32),
            diagonal=_in_cache_lines(norms, np.float32),
            augmentation=augmentation,
            q=_in_cache_lines(truth, np.float64),
            weights=_in_cache_lines(np.zeros(variances.shape), np.float64),
            intercept=problem.log_odds(tags),
            importances=np.ones(LANES),
        )

    def run(self, tol: float, certified: bool) -> dict[int, Fit]:
        """Unless `certified`, the gaps are only estimates."""
        fits: dict[int, Fit] = {}
        for estimates in self._sweeps():
            if estimates.max() <= tol:
                fits |= {
                    tag: self._fit(lane, tol, None if certified else estimates[lane])
                    for lane, tag in enumerate(self._tags.tolist())
                    if tag not in fits or not fits[tag].converged
                }
                if all(fit.converged for fit in fits.values()):
                    return fits
        stalled = enumerate(self._tags.tolist())
        return {tag: self._fit(lane, tol, None if certified else estimates[lane]) for lane, tag in stalled}

    def _sweeps(self) -> Iterator[Array]:
        """After each sweep, until progress stalls, an estimate of each tag's relative gap."""
        lanes, random, present = self._lanes, np.random.default_rng(0), self._present
        visit = partial(sweep, self._terms.view, self._problem.row_weights, lanes)
        work, row_gaps = np.empty((3, LANES)), np.zeros(len(lanes.q))
        multiplier, history = lanes.intercept.copy(), [np.full(LANES, np.inf)] * _STALL_SWEEPS
        while True:
            gaps, misses = sums = np.zeros((2, LANES))
            visit(random.permutation(present), work, sums, row_gaps)
            lanes.intercept[:], multiplier = 2 * lanes.intercept - multiplier, lanes.intercept.copy()
            lanes.importances[:] = 1 / misses
            for one_in in _REVISITED:
                hardest = present[np.argpartition(-row_gaps[present], len(present) // one_in)[: len(present) // one_in]]
                visit(random.permutation(hardest), work, np.zeros_like(sums), row_gaps)
            # Each row's gap was measured before its visit, so extrapolate their sum by one sweep's progress.
            gaps = np.maximum(gaps / misses, 1e-300)
            yield gaps * np.clip(gaps / history[-1], 0.1, 1.0)
            if not gaps.max() < _STALL_RATIO * history[-_STALL_SWEEPS].max():
                return
            history.append(gaps)

    def _fit(self, lane: int, tol: float, estimate: float | None) -> Fit:
        """Without an `estimate`, the gap is certified at the nearest q that meets the intercept's constraint."""
        lanes = self._lanes
        fit = Fit(lanes.weights[:, [lane]], lanes.intercept[[lane]], method="dual ascent")
        if estimate is not None:
            return fit._replace(gap=estimate, converged=estimate <= tol)
        glm, q = self._problem.glm(self._tags[lane]), lanes.q[:, lane].copy()
        slopes, curvatures = glm.rows.weights * (q - glm.rows.targets), glm.rows.weights * q * (1 - q)
        slopes -= curvatures * (slopes.sum() / max(curvatures.sum(), 1e-300))
        objective = Objective(glm, 1 / lanes.variances[:, lane].astype(np.float64))
        value, gap = gap_at_slopes(objective, glm.rows, fit.weights, fit.intercept, slopes[:, None])
        return fit._replace(objective=value, gap=gap, converged=gap <= tol)


def _in_cache_lines(values: Array, dtype: type) -> Array:
    """A copy whose rows each begin a cache line."""
    copy = aligned(values.shape, dtype)
    copy[:] = values
    return copy

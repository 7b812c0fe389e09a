"""Invert a Hessian that may be singular, and say in which directions it is."""

from typing import NamedTuple

import numpy as np

from oddsmith.optimize.objective import Objective
from oddsmith.support.errors import DataError
from oddsmith.support.threads import linalg
from oddsmith.support.types import Array

COLLINEAR = 1e-12  # a column is a combination of others if it is this near to one, relative to its size
_UNINVOLVED = 1e-7  # a smaller share in such a combination is rounding
_LEAST_SQUARE = 1e-300


class Factor(NamedTuple):
    """`root @ root.T` inverts the Hessian on its independent columns. The objective is flat along `null`'s columns."""

    root: Array
    null: Array

    @staticmethod
    def of_hessian(hessian: Array, least_pivot: float) -> "Factor":
        """By pivoted Cholesky. Columns whose unexplained share is under `least_pivot` count as dependent."""
        sizes = _nonzero(np.sqrt(np.maximum(hessian.diagonal(), 0.0)))
        scaled = (hessian / sizes / sizes[:, None]).T  # in LAPACK's order, which spares it a slow copy
        lower, order, rank, _ = linalg().lapack.dpstrf(scaled, tol=least_pivot, lower=True, overwrite_a=True)
        return Factor._of_pivoted(np.triu(lower.T[:rank]), order - 1, sizes)

    @staticmethod
    def of_rows(rows: Array, sizes: Array) -> "Factor":
        """By pivoted QR of `rows`, whose Gram matrix is the Hessian. That loses half as many digits."""
        sizes = _nonzero(sizes)
        triangle, order = linalg().qr(rows / sizes, mode="r", pivoting=True, check_finite=False)
        return Factor._of_pivoted(triangle[: np.count_nonzero(np.abs(triangle.diagonal()) > COLLINEAR)], order, sizes)

    @staticmethod
    def _of_pivoted(triangle: Array, order: Array, sizes: Array) -> "Factor":
        rank, width = triangle.shape
        root, null = np.zeros((width, rank)), np.zeros((width, width - rank))
        if rank:
            root[order[:rank]] = linalg().lapack.dtrtri(triangle[:, :rank].T, lower=True)[0].T
        if rank < width:
            null -= root @ triangle[:, rank:]
            null[order[rank:], np.arange(width - rank)] = 1.0
        return Factor(root / sizes[:, None], null / sizes[:, None])

    def tidied(self, sizes: Array) -> "Factor":
        """With exact zeros in `null` for the columns that take no part."""
        shares = np.abs(self.null) * _nonzero(sizes)[:, None]
        return Factor(self.root, np.where(shares > _UNINVOLVED * shares.max(axis=0), self.null, 0.0))


def require_squares_kept(squares: Array, sums: Array) -> None:
    """A column whose squares underflow, though its `sums` show values, would pass for one of zeros."""
    if ((squares < _LEAST_SQUARE) & (sums != 0) & (np.abs(sums) < _LEAST_SQUARE**0.25)).any():
        raise DataError("The data holds a column whose values are too small to square. Rescale it.")


def _nonzero(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1.0)


def net(signed: Array, gross: Array) -> Array:
    """A sum along a flat direction, or 0 where its parts, whose sizes sum to `gross`, cancel."""
    return np.where(np.abs(signed) > _UNINVOLVED * gross, signed, 0.0)


class Centring(NamedTuple):
    """What the shards have subtracted from each term. In an objective's points, the intercept is the centred terms'."""

    centres: Array
    intercept: bool

    @staticmethod
    def of(objective: Objective) -> "Centring":
        centres = np.zeros(objective.n_terms)
        if (stored := objective.layout.centre) is not None:
            centres = objective.from_stored(stored[:, None], np.zeros(1))[: objective.n_terms, 0]
        return Centring(centres, objective.intercept)

    def undo(self, points: Array) -> Array:
        """Each column as weights, and then the intercept (or 0) of the terms as they were given."""
        weights = points[: len(self.centres)]
        return np.vstack([weights, points[-1] - self.centres @ weights if self.intercept else np.zeros_like(points[0])])

    def undo_null(self, null: Array) -> Array:
        directions = self.undo(null)
        directions[-1] = net(directions[-1], np.abs(self.centres) @ np.abs(directions[:-1]))
        return directions

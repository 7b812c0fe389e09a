"""Centre and scale the columns without touching the data, so that one rate suits them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddsmith.core.matrix.moments import Moments, column_moments, require_finite_spreads
from oddsmith.core.shards import Shard
from oddsmith.optimize.descent.rows import Examples
from oddsmith.support.types import CSR, Array


class Scaling(NamedTuple):
    """A column is seen as (x − centre) · gain.

    Eager columns are updated at every step, and each has its own centre and gain. The rest are lazy: they share one
    gain, and cost nothing until a row holds them.
    """

    eager: Array
    centre: Array
    gain: Array
    lazy_gain: float
    intercept_gain: Array  # of one element, as the intercept is stepped like a column

    @staticmethod
    def identity(n_eager: int) -> "Scaling":
        return Scaling(np.arange(n_eager, dtype=np.uint64), np.zeros(n_eager), np.ones(n_eager), 1.0, np.ones(1))


def shard_moments(shards: Sequence[Shard]) -> Moments:
    """Dense rows are read from the row-ordered copy that the steps need anyway."""

    def values_of(shard: Shard) -> Array | CSR:
        matrix = shard.matrix
        return Examples.of(shard).rows.values.reshape(matrix.n_rows, -1) if matrix.is_dense else matrix.explicit()

    moments = column_moments((values_of(shard), shard.weights) for shard in shards)
    require_finite_spreads(moments.variance)
    return moments


class Scaler(NamedTuple):
    """Gives each column a gain that brings the objective's curvature along it to about 1."""

    curvature: float  # of the loss
    l2: float
    peak_share: float  # one row's share of a step; a gain must allow for the most extreme row, or its step overshoots

    def fit(self, columns: Moments, n_eager: int, centred: bool) -> Scaling:
        """The `n_eager` largest columns are the eager ones."""
        n_lazy = len(columns.mean) - n_eager
        eager, lazy_gain = np.arange(n_eager), 1.0
        if n_lazy:
            diagonal = self._diagonal(columns, 0.0)
            largest_lazy = np.partition(diagonal, n_lazy - 1)[n_lazy - 1]
            eager, lazy_gain = np.flatnonzero(diagonal > largest_lazy), float(largest_lazy or 1.0) ** -0.5
        chosen = columns.take(eager)
        centre = chosen.mean if centred else np.zeros(len(eager))
        intercept_gain = np.full(1, self.curvature**-0.5)
        return Scaling(eager.astype(np.uint64), centre, self._gain(chosen, centre), lazy_gain, intercept_gain)

    def widen(self, scaling: Scaling, columns: Moments) -> tuple[Scaling, float]:
        """Lower the gains that new rows have outgrown. Also gives the trace of those rows' scaled Hessian."""
        eager = columns.take(scaling.eager)
        wanted = self._gain(eager, scaling.centre)
        gain = np.where((scaling.gain == 0) | ((wanted > 0) & (2 * wanted < scaling.gain)), wanted, scaling.gain)
        trace = 1 + self.curvature * (gain**2 @ eager.mean_square(scaling.centre))
        lazy_gain = scaling.lazy_gain
        if len(gain) < len(columns.mean):
            lazy = Moments(*(np.delete(part, scaling.eager) for part in columns))
            if (diagonal := float(self._diagonal(lazy, 0.0).max())) * lazy_gain**2 > 4:
                lazy_gain = diagonal**-0.5
            trace += self.curvature * lazy_gain**2 * lazy.mean_square().sum()
        return scaling._replace(gain=gain, lazy_gain=lazy_gain), float(trace)

    def _diagonal(self, columns: Moments, centre: Array | float) -> Array:
        """The objective's curvature along each column, or that of its most extreme row if it is higher."""
        usual = self.curvature * columns.mean_square(centre) + self.l2
        return np.maximum(usual, self.curvature * self.peak_share * columns.peak)

    def _gain(self, columns: Moments, centre: Array) -> Array:
        """0 for a column that has never left its centre: it has nothing to teach, and no known scale."""
        varies = columns.mean_square(centre) > 0
        return np.where(varies, self._diagonal(columns, centre), np.inf) ** -0.5

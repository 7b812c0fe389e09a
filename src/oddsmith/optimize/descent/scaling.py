"""Centre and scale the columns without touching the data, so that one rate suits them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddsmith.core.shards.shards import Shard
from oddsmith.native.jit import kernel
from oddsmith.optimize.descent.examples import WEIGHT, Examples, halves
from oddsmith.optimize.descent.rows import Rows, add, column, span
from oddsmith.support.errors import DataError
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import Array

_MASS, _SUM, _SQUARES, _PEAK = range(4)
_PIECE_ENTRIES, _MOST_PIECES = 200_000, 8
_WIDE = 2**14  # columns whose tally outgrows the cache


class Profile(NamedTuple):
    """Each column's weighted statistics."""

    mean: Array
    variance: Array
    peak: Array  # about the largest squared deviation in any row, times that row's weight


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


def profile(shards: Sequence[Shard]) -> Profile:
    """One pass. Deviations are taken from the first row, so that a large offset costs no digits."""
    origin = np.zeros((1, shards[0].matrix.n_terms))
    add(Examples.of(shards[0]).rows, 0, 1.0, origin, 0)
    tally, mass = np.zeros((0, 4)), 0.0
    for shard in shards:
        for more in _tally_shard(shard, origin[0]):
            tally = _merged(tally, more) if len(tally) else more
        mass += shard.weights.sum()
    _summarise(tally, origin[0], mass)
    result = Profile(*tally.T[_SUM:])
    if not (finite := np.isfinite(result.variance)).all():
        raise DataError(f"Column {finite.argmin()} of X is too large to square. Divide it by a constant.")
    return result


def _tally_shard(shard: Shard, origin: Array) -> list[Array]:
    """Threads take ranges of rows, each with its own tally. If the columns are many, they take halves of one."""
    rows, labels = Examples.of(shard)
    n_pieces = min(shard.matrix.n_entries // _PIECE_ENTRIES, _MOST_PIECES)
    if len(origin) <= _WIDE:
        pieces = even_ranges(len(labels), n_pieces)
        return parallel_map(lambda piece: _tally(rows, labels, *piece, origin, np.zeros((len(origin), 4))), pieces)
    tally, parts = np.zeros((len(origin), 4)), halves(shard) if n_pieces > 1 else [rows]
    parallel_map(lambda part: _tally(part, labels, 0, len(labels), origin, tally), parts)
    return [tally]


@kernel
def _tally(rows: Rows, labels: Array, first: int, last: int, origin: Array, tally: Array) -> Array:
    for row in range(first, last):
        weight = labels[row, WEIGHT]
        start, stop = span(rows, row)
        for entry in range(start, stop):
            j = column(rows, start, entry)
            deviation = rows.values[entry] - origin[j]
            square = weight * deviation * deviation
            tally[j, _MASS] += weight
            tally[j, _SUM] += weight * deviation
            tally[j, _SQUARES] += square
            tally[j, _PEAK] = max(tally[j, _PEAK], square)
    return tally


def _merged(tally: Array, more: Array) -> Array:
    peaks = np.maximum(tally[:, _PEAK], more[:, _PEAK])
    tally += more
    tally[:, _PEAK] = peaks
    return tally


@kernel
def _summarise(tally: Array, origin: Array, mass: float) -> None:
    """Turn the sums into means and the squares into variances, counting in the zeros that sparse rows leave out."""
    for j in range(len(tally)):
        zeros = mass - tally[j, _MASS] if tally[j, _MASS] < mass * (1 - 1e-10) else 0.0
        shift = (tally[j, _SUM] - zeros * origin[j]) / mass
        tally[j, _SUM] = origin[j] + shift
        tally[j, _SQUARES] = max((tally[j, _SQUARES] + zeros * origin[j] ** 2) / mass - shift**2, 0.0)
        tally[j, _PEAK] = max(tally[j, _PEAK], origin[j] ** 2 if zeros else 0.0)


class Scaler(NamedTuple):
    """Gives each column a gain that brings the objective's curvature along it to about 1."""

    curvature: float  # of the loss
    l2: float
    peak_share: float  # how far one extreme row must be allowed for, or else its step would overshoot

    def fit(self, columns: Profile, n_eager: int, centred: bool) -> Scaling:
        """The `n_eager` largest columns are the eager ones."""
        n_lazy = len(columns.mean) - n_eager
        eager, lazy_gain = np.arange(n_eager), 1.0
        if n_lazy:
            stiffness = self._stiffness(columns, 0.0)
            largest_lazy = np.partition(stiffness, n_lazy - 1)[n_lazy - 1]
            eager, lazy_gain = np.flatnonzero(stiffness > largest_lazy), float(largest_lazy or 1.0) ** -0.5
        chosen = Profile(*(part[eager] for part in columns))
        centre = chosen.mean if centred else np.zeros(len(eager))
        intercept_gain = np.full(1, self.curvature**-0.5)
        return Scaling(eager.astype(np.uint64), centre, self._gain(chosen, centre), lazy_gain, intercept_gain)

    def widen(self, scaling: Scaling, columns: Profile) -> tuple[Scaling, float]:
        """Lower the gains that new rows have outgrown. Also gives the trace of those rows' scaled Hessian."""
        eager = Profile(*(part[scaling.eager] for part in columns))
        wanted = self._gain(eager, scaling.centre)
        gain = np.where((scaling.gain == 0) | ((wanted > 0) & (2 * wanted < scaling.gain)), wanted, scaling.gain)
        trace = 1 + self.curvature * (gain**2 @ _mean_square(eager, scaling.centre))
        lazy_gain = scaling.lazy_gain
        if len(gain) < len(columns.mean):
            lazy = Profile(*(np.delete(part, scaling.eager) for part in columns))
            if (stiffness := float(self._stiffness(lazy, 0.0).max())) * lazy_gain**2 > 4:
                lazy_gain = stiffness**-0.5
            trace += self.curvature * lazy_gain**2 * _mean_square(lazy, 0.0).sum()
        return scaling._replace(gain=gain, lazy_gain=lazy_gain), float(trace)

    def _stiffness(self, columns: Profile, centre: Array | float) -> Array:
        usual = self.curvature * _mean_square(columns, centre) + self.l2
        return np.maximum(usual, self.curvature * self.peak_share * columns.peak)

    def _gain(self, columns: Profile, centre: Array) -> Array:
        """0 for a column that has never left its centre: it has nothing to teach, and no known scale."""
        varies = _mean_square(columns, centre) > 0
        return np.where(varies, self._stiffness(columns, centre), np.inf) ** -0.5


def _mean_square(columns: Profile, centre: Array | float) -> Array:
    return columns.variance + np.square(columns.mean - centre)

"""Propose the terms that should enter a lasso, by scanning each column alone and beside the most promising sides."""

from collections.abc import Mapping, Sequence

import numpy as np

from oddsmith.features.table.products import ONE
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array
from oddsmith.training.linear.search.candidates import N_SLOTS, Binned, tabulate
from oddsmith.training.linear.search.scan import N_LANES, bin_rows, scan
from oddsmith.training.options import Options

_DOUBT_OF_PAIR, _CONVINCING = 0.7, 3.0  # z-scores
_SEVERAL = 2.0  # convincing terms, beyond which they vouch for others like them
DAMPING = 10.0  # rows, added to the evidence against each term so that a few cannot make it seem strong
_PRICE_OF_PAIR, _PRICE_OF_NEW_PAIR = 1.25, 2.0  # the second is paid only to enter, by the first term of two columns
_MOST_CONSIDERED, _MOST_FOR_PAIR = 1000, 4  # in a step


class Proposer:
    """A term is two sides in ascending order, as in `Products`. The first `n_training` rows are those to learn from."""

    def __init__(
        self, columns: Sequence[Binned], n_training: int, options: Options, directions: Mapping[str, int]
    ) -> None:
        self.table = table = tabulate(columns, directions)
        self.values = np.array([column.values for column in columns])
        self._bins = bin_rows(table, self.values, n_training)
        sources = {source: place for place, source in enumerate(dict.fromkeys(column.source for column in columns))}
        self._column_sources = np.array([sources[column.source] for column in columns])
        # These four are indexed by side, and end with the entry of `ONE`.
        self._sources = np.r_[self._column_sources[table.columns].repeat(2), -1]
        self._prices = np.r_[table.prices.repeat(2), 1 / _PRICE_OF_PAIR]
        self._is_flag = np.r_[((table.lows == table.highs) & (table.doubts > 0)).repeat(2), False]  # of a number
        self._signs = np.r_[np.c_[table.signs, -table.signs].ravel(), 0]
        self._seeds = np.flatnonzero(table.seeds)
        self._n_steps, self._last_turns = 0, np.zeros((len(table.lows), 2))  # of each side, as a parent
        self._max_pairs = np.inf if options.max_pairs is None else float(options.max_pairs)
        self._is_named = np.zeros((len(sources) + 1,) * 2, bool)
        names = np.array([*(source.column for source in sources), None])
        for first, second in options.pair:
            self._is_named |= np.outer(names == first, names == second) | np.outer(names == second, names == first)

    def prices(self, terms: Array) -> Array:
        """How many times the threshold a term's z-score must be. The more there are like it, the higher that is."""
        return _PRICE_OF_PAIR * self._prices[terms].prod(axis=1)

    def groups(self, terms: Array) -> Array:
        """A number for each term, which those of the same column, or pair of columns, share."""
        firsts, seconds = self._sources[terms].T
        return (firsts + 1) * len(self._is_named) + seconds

    def doubts(self, terms: Array, scores: Array) -> Array:
        """What is added to the threshold of a pair's terms, or a column's fine ones, until together they convince.

        One jagged column draws the threshold down for all. This keeps noise out of the others. `scores` are z-scores.
        """
        groups, is_flag = self.groups(terms), self._is_flag[terms].any(axis=1)
        doubts = np.where(
            terms[:, 0] != ONE,
            np.where(is_flag, self.table.doubts.max(), _DOUBT_OF_PAIR),
            self.table.doubts[terms[:, 1] // 2],
        )
        groups = 2 * groups + is_flag  # flags stand apart from ramps
        own = np.square(scores / _CONVINCING) * (doubts > 0)
        # One sharp cut or spike vouches for no others in its column, but several do.
        several = np.maximum(np.bincount(groups, np.minimum(own, 1)) - _SEVERAL, 0)[groups]
        return doubts / (1 + np.where(terms[:, 0] == ONE, own + several, np.bincount(groups, own)[groups]))

    def signs(self, terms: Array) -> Array:
        """That each term's weight must have, or 0."""
        return np.sign(self._signs[terms].sum(axis=1))

    def propose(
        self, slopes: Array, curvatures: Array, threshold: float, terms: Array, merits: Array, room: int
    ) -> Array:
        """Up to `room` terms whose z-scores pass their price, best first. `merits` are those of the present `terms`."""
        parents = self._choose_parents(terms, merits)
        scores, sides = scan(self.table, self._bins, slopes, curvatures, parents, DAMPING)
        parents = np.concatenate([np.full(N_SLOTS, ONE), parents])
        is_open, parent_sources = self._is_named.copy(), self._sources[parents]
        firsts, seconds = self._sources[terms].T
        is_open[firsts, seconds] = is_open[seconds, firsts] = is_open[-1] = True
        n_pairs = np.count_nonzero((is_open & ~self._is_named)[:-1, :-1]) // 2
        scores = scores / np.square(threshold * _PRICE_OF_PAIR * self._prices[parents])
        # A new pair has a higher bar, but no lower rank: else variants of the present terms would take all the room.
        bars = np.where(is_open[parent_sources, self._column_sources[:, None]], 1.0, _PRICE_OF_NEW_PAIR**2)
        columns, lanes = np.nonzero((scores > bars) & (self._column_sources[:, None] != parent_sources))
        order = np.argsort(-scores[columns, lanes], kind="stable")[:_MOST_CONSIDERED]
        offered = np.sort(np.stack([parents[lanes], sides[columns, lanes]], axis=1)[order], axis=1)
        taken = np.empty((len(terms) + room, 2), np.intp)
        taken[: len(terms)] = terms
        return taken[len(terms) : _take(offered, self._sources, is_open, self._max_pairs - n_pairs, taken, len(terms))]

    def _choose_parents(self, terms: Array, merits: Array) -> Array:
        """Sides take turns, the more often the more they or their complements do in the model."""
        used = terms != ONE
        factors, places = np.unique(np.concatenate([terms[used] // 2, self._seeds]), return_inverse=True)
        sides = 2 * places[: np.count_nonzero(used)] + terms[used] % 2
        by_side = np.bincount(sides, merits[used.nonzero()[0]], 2 * len(factors)).reshape(-1, 2)
        self._n_steps += 1
        claims = np.sqrt(by_side + by_side[:, ::-1] / 2) + self.table.seeds[factors, None]
        claims *= self._n_steps - self._last_turns[factors]
        chosen = np.argsort(-claims.ravel(), kind="stable")[: N_LANES - 1]
        chosen = 2 * factors[chosen // 2] + chosen % 2
        self._last_turns.flat[chosen] = self._n_steps
        return np.resize(chosen, N_LANES - 1)


@kernel
def _take(offered: Array, sources: Array, is_open: Array, spare_pairs: float, terms: Array, n_terms: int) -> int:
    """Add the `offered` terms that are new to the first `n_terms`, while there is room. Returns how many are there."""
    counts = np.zeros(is_open.shape, np.uint8)
    for at in range(len(offered)):
        left, right = offered[at, 0], offered[at, 1]
        first, second = sources[left], sources[right]
        is_new = not (counts[first, second] or is_open[first, second])
        if n_terms == len(terms) or (is_new and spare_pairs < 1) or counts[first, second] == _MOST_FOR_PAIR:
            continue
        n_same = 0
        for other in range(n_terms):
            n_same += (terms[other, 0] == left) & (terms[other, 1] == right)
        if not n_same:
            terms[n_terms, 0], terms[n_terms, 1] = left, right
            n_terms, spare_pairs = n_terms + 1, spare_pairs - is_new
            counts[first, second] += left != ONE
    return n_terms

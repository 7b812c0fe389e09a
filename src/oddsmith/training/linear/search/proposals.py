"""Propose the terms that should enter a lasso, by scanning each column alone and beside the most promising sides."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from oddsmith.features.table.products import ONE
from oddsmith.native.intrinsics import LANES
from oddsmith.support.types import Array
from oddsmith.training.linear.search.candidates import Binned, group_rows, tabulate
from oddsmith.training.linear.search.scan import scan
from oddsmith.training.options import Options

_DOUBT_OF_PAIR, _CONVINCING = 0.7, 3.0  # z-scores
_SEVERAL = 2.0  # convincing terms, beyond which they vouch for others like them
DAMPING = 10.0  # rows, added to the evidence against each term so that a few cannot make it seem strong
_PRICE_OF_PAIR, _PRICE_OF_NEW_PAIR = 1.25, 2.0  # the second is paid only to enter, by the first term of two columns
_N_PARENTS, _MOST_CONSIDERED, _MOST_FOR_PAIR = 2 * LANES, 1000, 4  # in a step


class Proposer:
    """A term is two sides in ascending order, as in `Products`. The first `n_training` rows are those to learn from."""

    def __init__(
        self, columns: Sequence[Binned], n_training: int, options: Options, directions: Mapping[str, int]
    ) -> None:
        self.table = table = tabulate(columns, directions)
        self.values = np.array([column.values for column in columns])
        self._orders = np.empty((len(columns), n_training), np.uint32)
        self._ends = np.zeros((len(columns), table.n_bins.max()), np.intp)
        for column, order, ends in zip(columns, self._orders, self._ends, strict=True):
            ends[: len(column.marks)] = group_rows(column.values, column.marks, order)
        sources = {source: place for place, source in enumerate(dict.fromkeys(column.source for column in columns))}
        self._column_sources = np.array([sources[column.source] for column in columns])
        # These four are indexed by side, and end with the entry of `ONE`.
        self._sources = np.r_[self._column_sources[table.columns].repeat(2), -1]
        self._prices = np.r_[table.prices.repeat(2), 1 / _PRICE_OF_PAIR]
        self._is_flag = np.r_[((table.lows == table.highs) & (table.doubts > 0)).repeat(2), False]  # of a number
        self._signs = np.r_[np.c_[table.signs, -table.signs].ravel(), 0]
        self._waits = np.ones(2 * len(table.lows))  # the steps since each side was last a parent
        self._max_pairs = np.inf if options.max_pairs is None else options.max_pairs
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
        return np.unique((firsts + 1) * len(self._is_named) + seconds, return_inverse=True)[1]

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
        parents = np.r_[np.full(LANES, ONE), self._choose_parents(terms, merits)]
        bars = np.square(threshold * _PRICE_OF_PAIR * self._prices[parents])
        rows = self.table, self.values, self._orders, self._ends, slopes, curvatures
        blocks = zip(parents.reshape(-1, LANES), bars.reshape(-1, LANES), strict=True)
        scores, sides = map(np.hstack, zip(*(scan(*rows, own, DAMPING, bar) for own, bar in blocks), strict=True))

        is_open = self._is_named.copy()
        firsts, seconds = self._sources[terms].T
        is_open[firsts, seconds] = is_open[seconds, firsts] = is_open[-1] = True
        n_pairs = np.count_nonzero((is_open & ~self._is_named)[:-1, :-1]) // 2
        scores /= bars * np.where(
            is_open[self._sources[parents], self._column_sources[:, None]], 1.0, _PRICE_OF_NEW_PAIR**2
        )
        columns, lanes = np.nonzero((scores > 1) & (self._column_sources[:, None] != self._sources[parents]))
        order = np.argsort(-scores[columns, lanes], kind="stable")[:_MOST_CONSIDERED]
        offered = np.sort(np.c_[parents[lanes], sides[columns, lanes]][order], axis=1)

        known, counts = set(map(tuple, terms.tolist())), Counter[tuple[int, int]]()
        taken: list[tuple[int, int]] = []
        for term, pair in zip(map(tuple, offered.tolist()), map(tuple, self._sources[offered].tolist()), strict=True):
            if len(taken) >= room:
                break
            is_new = not (pair in counts or is_open[pair])
            if (
                term in known
                or (is_new and n_pairs >= self._max_pairs)
                or (pair[0] >= 0 and counts[pair] == _MOST_FOR_PAIR)
            ):
                continue
            known.add(term)
            taken.append(term)
            counts[pair] += 1
            n_pairs += is_new
        return np.array(taken, np.intp).reshape(-1, 2)

    def _choose_parents(self, terms: Array, merits: Array) -> Array:
        """Sides take turns, the more often the more they or their complements do in the model."""
        if not (self._max_pairs or self._is_named.any()):
            return np.empty(0, np.intp)
        by_side = np.bincount(terms.ravel() + 1, merits.repeat(2), len(self._waits) + 1)[1:].reshape(-1, 2)
        claims = (np.sqrt(by_side + by_side[:, ::-1] / 2) + self.table.seeds[:, None]).ravel() * self._waits
        waiting = np.flatnonzero(claims)
        chosen = waiting[np.argsort(-claims[waiting], kind="stable")[:_N_PARENTS]]
        self._waits += 1
        self._waits[chosen] = 1
        return np.resize(chosen, -(-len(chosen) // LANES) * LANES)

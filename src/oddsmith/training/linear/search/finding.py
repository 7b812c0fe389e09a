"""Follow a path outside each fold, and one on all rows, for as long as the validation loss falls."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.features.encoder import Encoder, as_repeats
from oddsmith.features.features import Features
from oddsmith.features.table.categories import LevelIndex, Levels
from oddsmith.features.table.choosing import ColumnSummary, is_wide
from oddsmith.features.table.numbers import Line, Missing
from oddsmith.features.table.pairs import Pair
from oddsmith.features.table.products import ONE, Factors, LevelFactors, NumberFactors, Products
from oddsmith.features.table.sources import Source
from oddsmith.features.table.summaries import LevelSummary, NumberSummary
from oddsmith.optimize.solve import Fit
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array
from oddsmith.training.design import Additions, Design
from oddsmith.training.linear.named_pairs import axis_of
from oddsmith.training.linear.search.candidates import Binned, bin_levels, bin_number
from oddsmith.training.linear.search.grids import find_grids
from oddsmith.training.linear.search.path import Path, Step
from oddsmith.training.linear.search.proposals import Proposer
from oddsmith.training.validation import Validation

_MOST_CELLS, _MOST_SCORES, _FEWEST_ROWS, _MOST_HELD_ROWS = 1.3e6, 160_000, 2000, 30_000  # that a path sees
_MOST_WEIGHTS, _MOST_ENTRIES, _TERMS_PER_COLUMN, _FEWEST_TERMS = 12_000, 25e6, 12, 40
_MOST_TERMS, _MOST_GRIDS = 600, 16
_ROWS_IN_BIN, _FEWEST_BINS, _MOST_BINS = 16, 16, 128
_FIRST_SHARE, _HIGHEST = 0.25, 12.0
_QUICK_FALL, _FALL = 0.42, 0.62  # of the threshold in a step: while it is well above noise, and from then on
_LEAST_GAIN, _CLEAR_RISE = 2e-4, 5e-3  # of the validation loss
_PATIENCE, _SLOW = 2, 5  # a path ends after that many steps in a row, each with under this many least gains
_NEAR_NOISE, _LAST_THRESHOLD = 3.0, 0.02  # z-scores
_CELLS_FOR_THREADS = 20_000


class Found(NamedTuple):
    """A fold's terms. One that its table already has, such as a level's, gets a weaker penalty there instead."""

    curves: Products | None
    pairs: Products | None
    grids: tuple[Pair, ...]
    lines: dict[int, Encoder]  # by place in the table, with the terms' cuts among their landmarks
    freed: dict[int, Encoder]
    weights: dict[int, Array]  # on the path, by each encoder's identity. Empty if the terms are another fold's
    intercept: Array

    def without(self, groups: Container[str]) -> "Found":
        kept = self._replace(pairs=None, grids=()) if "pair" in groups else self
        return kept._replace(curves=None, freed={}) if "curve" in groups else kept

    def beside(self, named: Additions) -> Additions:
        return Additions(
            (*named.encoders, *self.grids, *filter(None, [self.curves, self.pairs])), self.lines | self.freed
        )

    def start(self, features: Features) -> Fit:
        """The path's model, which is close to the optimum of features that hold these terms."""
        weights = np.zeros((features.n_terms, len(self.intercept)))
        for encoder, span in features.parts():
            weights[span] = self.weights.get(id(encoder), 0.0)
        return Fit(weights, self.intercept)


def suits_search(design: Design) -> bool:
    problem = design.problem
    return not problem.options.is_plain and bool(problem.summaries) and not is_wide(problem.summaries)


def find_terms(design: Design, validation: Validation) -> dict[int | None, Found]:
    """For each fold, from its training rows alone, and for all rows. Empty if no term beats a constant."""
    problem = design.problem
    order = np.random.default_rng(problem.options.seed).permutation(len(problem.targets))
    validation, places = validation.sampled(order, _MOST_HELD_ROWS), _level_places(design)
    most_rows = int(max(min(_MOST_SCORES / problem.n_outputs, _MOST_CELLS / len(problem.summaries)), _FEWEST_ROWS))
    is_shared = _one_path_serves(design, validation)
    folds: list[int | None] = [*validation.folds] if is_shared else [*validation.folds, None]
    each = parallel_map if len(order) * len(problem.summaries) >= _CELLS_FOR_THREADS else map

    def begin(fold: int | None) -> _Search:
        training = np.sort((order if fold is None else order[problem.folds[order] != fold])[:most_rows])
        return _Search(design, fold, training, order[:0] if fold is None else validation.held[fold], places)

    searches = design.each(begin, folds)
    paths = [search.path for search in searches if search.path]
    if len(paths) < len(searches):
        return {}

    def loss() -> float:
        return validation.judge(None, np.concatenate([path.held_scores for path in paths])).credible_loss

    least, best, n_idle = loss(), [], 0
    for threshold in _thresholds(min(len(order), most_rows)):
        steps = list(each(lambda path: path.step(threshold), paths))  # noqa: B023
        now = loss()
        n_idle = 0 if now < least * (1 - _SLOW * _LEAST_GAIN) or threshold > _NEAR_NOISE else n_idle + 1
        if now < least * (1 - _LEAST_GAIN):
            least, best = now, steps
        if n_idle == _PATIENCE or (n_idle and now > least * (1 + _CLEAR_RISE)):
            break
    steps = design.each(lambda at: paths[at].pruned(best[at]), range(len(best)))
    found = {fold: search.found(step, fold) for fold, search, step in zip(folds, searches, steps, strict=False)}
    if is_shared and found:
        found[None] = searches[0].found(steps[0], None)._replace(weights={})
    return found


def _one_path_serves(design: Design, validation: Validation) -> bool:
    """Where one random fold is enough to validate on, the rows outside it are enough to find the terms for all rows.

    Its terms would make no sense if they lay among values that are far ones for all rows.
    """
    if len(validation.folds) > 1 or design.problem.options.time:
        return False
    numbers = ([own for own in design.summaries(fold) if isinstance(own, NumberSummary)] for fold in (0, None))
    return all(
        whole.span[0] <= part.span[0] <= part.span[1] <= whole.span[1] for part, whole in zip(*numbers, strict=True)
    )


def _thresholds(n_rows: int) -> Iterator[float]:
    """No z-score can pass the root of the number of rows."""
    threshold = min(_FIRST_SHARE * math.sqrt(n_rows), _HIGHEST)
    while threshold > _LAST_THRESHOLD:
        yield threshold
        threshold *= _QUICK_FALL if threshold > _NEAR_NOISE else _FALL


def _level_places(design: Design) -> dict[Source, Array]:
    """Of every row, among each category's levels."""
    return {
        own.source: LevelIndex(tuple(own.levels))(own.source.levels(design.rows))
        for own in design.summaries(None)
        if isinstance(own, LevelSummary)
    }


def _most_terms(design: Design) -> int:
    """Terms are stored densely, so many rows get no more than their columns' own size warrants."""
    problem = design.problem
    by_memory = max(_MOST_ENTRIES / problem.population.n_rows, _TERMS_PER_COLUMN * len(problem.summaries))
    return int(np.clip(min(by_memory, _MOST_WEIGHTS / problem.n_outputs), _FEWEST_TERMS, _MOST_TERMS))


class _Search:
    """A fold's path, if any of its columns varies, and the way from the path's terms to encoders."""

    def __init__(
        self, design: Design, fold: int | None, training: Array, held: Array, places: dict[Source, Array]
    ) -> None:
        problem, rows = design.problem, np.r_[training, held]
        self._design, self._options, self._directions = design, problem.options, design.style.directions
        self._columns: list[Binned] = []
        self._levels: dict[Source, pl.Series] = {}
        self._counts: dict[Source, Array] = {}  # of each category's levels
        n_bins = int(np.clip(len(training) / _ROWS_IN_BIN, _FEWEST_BINS, _MOST_BINS))
        repeats = as_repeats(problem.weights)[training]
        for source, summary in self._summaries(fold).items():
            if isinstance(summary, NumberSummary):
                self._columns += bin_number(summary, source.numbers(problem.rows)[rows], n_bins)
            else:
                self._levels[source] = summary.levels
                self._counts[source] = np.bincount(places[source][training] + 1, repeats, len(summary.levels) + 1)[1:]
                self._columns += bin_levels(source, places[source][rows], self._counts[source])
        self._weights: dict[int, Array] = {}
        self.path = None
        if self._columns:
            self._proposer = Proposer(self._columns, len(training), problem.options, design.style.directions)
            self.path = Path(problem, self._proposer, training, held, _most_terms(design))

    def _summaries(self, fold: int | None) -> dict[Source, ColumnSummary]:
        return {summary.source: summary for summary in self._design.summaries(fold)}

    def found(self, step: Step, fold: int | None) -> Found:
        """The step's terms, as additions to the table of that fold."""
        summaries, encoders = self._summaries(fold), self._design.table(fold)
        table, is_alone = self._proposer.table, step.terms[:, 0] == ONE
        is_number = np.array([column.is_number for column in self._columns])[table.columns[step.terms[:, 1] // 2]]
        lines = {own.source: own for own in encoders if isinstance(own, Line)}
        marked = self._marked(lines, summaries, step.terms) if fold is None else {}
        curves, pairs = (
            self._products(step.only(kept), group, lines | marked) if kept.any() else None
            for kept, group in ((is_alone & is_number, "curve"), (~is_alone, "pair"))
        )
        by_place = {
            at: marked[own.source] for at, own in enumerate(encoders) if isinstance(own, Line) and own.source in marked
        }
        freed = self._freed(step.only(is_alone & ~is_number), encoders)
        return Found(curves, pairs, self._grids(pairs, summaries), dict(by_place), freed, self._weights, step.intercept)

    @cached_property
    def _gridded(self) -> list[tuple[Binned, Binned]]:
        assert self.path is not None
        columns = [column for column in self._columns if column.source.column not in self._directions]
        return find_grids(columns, *self.path.derivatives())

    def _grids(self, products: Products | None, summaries: Mapping[Source, ColumnSummary]) -> tuple[Pair, ...]:
        """None holds a monotone column, repeats a named pair, or goes over the limit on pairs."""
        known, named = set(map(frozenset, products.pairs() if products else ())), list(map(set, self._options.pair))
        room, grids = math.inf if self._options.max_pairs is None else self._options.max_pairs, []
        for first, second in self._gridded if room else ():
            sources = first.source, second.source
            if {source.column for source in sources} not in named and len(known | {frozenset(sources)}) <= room:
                known.add(frozenset(sources))
                grids.append(Pair(*(axis_of(summaries[source]) for source in sources)))
        return tuple(grids[:_MOST_GRIDS])

    def _by_source(self, terms: Array) -> dict[Source, list[tuple[Binned, Array]]]:
        """The factors that the terms use, column by column."""
        factors = np.unique(terms[terms != ONE] // 2)
        owners, found = self._proposer.table.columns[factors], dict[Source, list[tuple[Binned, Array]]]()
        for owner in np.unique(owners).tolist():
            found.setdefault(self._columns[owner].source, []).append((self._columns[owner], factors[owners == owner]))
        return found

    def _marked(
        self, lines: dict[Source, Line], summaries: Mapping[Source, ColumnSummary], terms: Array
    ) -> dict[Source, Line]:
        """Lines whose effects are drawn at every place where a term bends."""
        table, marked = self._proposer.table, {}
        for source, ((column, factors), *_) in self._by_source(terms).items():
            if isinstance(summary := summaries[source], NumberSummary) and column.is_number:
                lows, highs, old = table.lows[factors], table.highs[factors], np.array(lines[source].landmarks)
                flagged = lows[lows == highs]
                beside = column.marks[column.marks.searchsorted(flagged) + np.array([[-1], [1]])]
                knots = np.unique(np.r_[old[~np.isnan(old)], lows, highs, beside.ravel()])
                landmarks = summary.landmarks(np.setdiff1d(knots, flagged), flagged)
                marked[source] = replace(lines[source], landmarks=tuple(landmarks), counts=tuple(landmarks.values()))
        return marked

    def _products(self, step: Step, group: str, lines: dict[Source, Line]) -> Products:
        terms = step.terms
        columns, used = zip(*(self._factors(own, lines) for own in self._by_source(terms).values()), strict=True)
        numbers = np.zeros(len(self._proposer.table.lows), np.intp)
        numbers[np.concatenate(used)] = np.arange(sum(map(len, used)))
        sides = np.where(terms == ONE, ONE, 2 * numbers[terms // 2] + terms % 2)
        order, signs = np.lexsort(sides.T[::-1]), np.where(self._proposer.signs(terms) < 0, -1, 1)
        products = Products(columns, sides[order], signs[order], step.penalties[order], group)
        self._weights[id(products)] = (step.weights * signs[:, None])[order]
        return products

    def _factors(self, used: Sequence[tuple[Binned, Array]], lines: dict[Source, Line]) -> tuple[Factors, Array]:
        """One source's, and their numbers in the path, in the same order."""
        table, (column, factors) = self._proposer.table, used[0]
        if (levels := self._levels.get(column.source)) is not None:
            places, counts = self._places(column, factors), self._counts[column.source]
            return LevelFactors(column.source, tuple(levels.gather(places)), counts[places] / counts.sum()), factors
        own = factors if column.is_number else factors[:0]
        ramps, flags = own[table.lows[own] < table.highs[own]], own[table.lows[own] == table.highs[own]]
        ramps = ramps[np.lexsort([table.highs[ramps], table.lows[ramps]])]
        gaps = own[:0] if used[-1][0].is_number else used[-1][1]
        found = NumberFactors(
            lines[column.source], table.lows[ramps], table.highs[ramps], table.lows[flags], bool(len(gaps))
        )
        return found, np.r_[ramps, flags, gaps]

    def _places(self, column: Binned, factors: Array) -> Array:
        """Of the factors' levels, among all their category's."""
        assert column.levels is not None
        return column.levels[self._proposer.table.lows[factors].astype(np.intp) + 1]

    def _freed(self, step: Step, encoders: Sequence[Encoder]) -> dict[int, Encoder]:
        """The table's encoders of the levels and gaps that are terms of the step."""
        used, factors = self._by_source(step.terms), step.terms[:, 1] // 2
        order, freed = factors.argsort(), dict[int, Encoder]()
        for place, encoder in enumerate(encoders):
            if isinstance(encoder, Levels | Missing) and encoder.source in used:
                ((column, own),) = used[encoder.source]
                rows = order[factors[order].searchsorted(own)]
                terms = self._places(column, own) if isinstance(encoder, Levels) else np.arange(1)
                extras, weights = np.zeros(encoder.n_terms), np.zeros((encoder.n_terms, len(step.intercept)))
                extras[terms], weights[terms] = 1 / step.penalties[rows], step.weights[rows]
                if isinstance(encoder, Levels):
                    freed[place] = replace(encoder, extras=extras)
                else:
                    freed[place] = replace(encoder, extra=float(extras[0]))
                self._weights[id(freed[place])] = weights
        return freed

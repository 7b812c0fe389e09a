"""From a problem's rows to features and their matrix."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from oddsmith.core.families import Family
from oddsmith.core.matrix.matrix import Block, Matrix
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.core.shards import LocalShards, Shard, Shards
from oddsmith.data.notes import Notes
from oddsmith.features.assembly import basis_of, encode_blocks
from oddsmith.features.encoder import Encoder, InputRows, as_repeats
from oddsmith.features.features import Features
from oddsmith.features.matrices import Scaled
from oddsmith.features.table.choosing import (
    ROWS_FOR_THREADS,
    ColumnSummary,
    Style,
    encoders_of_usable,
    is_wide,
    usable,
)
from oddsmith.features.table.summaries import LevelSummary, NumberSummary
from oddsmith.features.text.corpus import CHARACTER_LENGTHS, MIXES, Corpus
from oddsmith.features.text.encoder import Mix
from oddsmith.features.words import Words
from oddsmith.optimize.glm import GLM
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.support.threads import parallel_map
from oddsmith.training.problem import Problem

Part = TypeVar("Part")
Item = TypeVar("Item")

_ROWS_FOR_STEADY_SCALES = 300


class Encoded(NamedTuple):
    """Features, and the problem of fitting their terms."""

    features: Features
    glm: GLM

    @property
    def matrix(self) -> Matrix:
        return self.glm.rows.matrix


class Additions(NamedTuple):
    """What the default model adds to a fold's table."""

    encoders: tuple[Encoder, ...] = ()
    revised: Mapping[int, Encoder] = MappingProxyType({})  # by place in the table; they write the same columns


NOTHING = Additions()


class Design:
    """Features learnt from the rows outside one fold or, where `fold` is None, from all rows.

    Levels and words are listed once for all folds. One that a fold's training rows lack gets no weight there.
    """

    def __init__(
        self,
        problem: Problem,
        style: Style,
        *,
        word_counts: bool = False,
        characters: tuple[int, int] = CHARACTER_LENGTHS,
    ) -> None:
        self.problem, self.style = problem, style
        self._tables: dict[int | None, tuple[Encoder, ...]] = {}
        self._summaries: dict[int | None, list[ColumnSummary]] = {}
        self._blocks: dict[int | None, list[Block]] = {}
        self._added_blocks: dict[tuple[int, ...], tuple[Sequence[Encoder], list[Block]]] = {}
        self._scales_by_fold = _needs_scales_by_fold(problem)
        with progress.stage("Encoding columns"):
            self.rows = _with_coded_levels(problem)
            self.corpora = _count_texts(problem, word_counts, characters)
            self.meaning_blocks = list(encode_blocks(problem.meanings, problem.rows, Notes()))

    @classmethod
    def of_lines(cls, problem: Problem, *, compress: bool = False) -> "Design":
        """Standardised numbers, a term per level and tf-idf, for other models than the default."""
        return cls(problem, replace(style_for(problem), curves=False, compress=compress))

    def with_family(self, family: Family) -> "Design":
        """A copy for another family, which shares what has been encoded so far."""
        changed = copy(self)
        changed.problem = self.problem.with_family(family)
        return changed

    def with_curves(self, curves: bool) -> "Design":
        """A copy with or without curves, which shares the summaries and the texts' counts."""
        if curves == self.style.curves:
            return self
        changed = copy(self)
        changed.style, changed._tables, changed._blocks = replace(self.style, curves=curves), {}, {}
        return changed

    def each(self, prepare: Callable[[Part], Item], parts: Iterable[Part]) -> list[Item]:
        """Map over `parts`, on threads if the rows are many. With few, encoding is mostly Python and holds the GIL."""
        return list((parallel_map if len(self.problem.targets) >= ROWS_FOR_THREADS else map)(prepare, parts))

    def summaries(self, fold: int | None) -> list[ColumnSummary]:
        """The summaries of the sources that get terms, over the fold's training rows."""
        if fold not in self._summaries:
            self._summaries[fold] = usable(self.problem.summaries if fold is None else self._outside(fold), self.style)
        return self._summaries[fold]

    def _outside(self, fold: int) -> list[ColumnSummary]:
        problem = self.problem
        training = problem.folds != fold
        repeats = as_repeats(problem.weights)[training]

        def outside(summary: ColumnSummary) -> ColumnSummary:
            if isinstance(summary, LevelSummary):
                return summary
            return NumberSummary.of_numbers(summary.source, summary.source.numbers(problem.rows)[training], repeats)

        return self.each(outside, problem.summaries)

    def table(self, fold: int | None) -> tuple[Encoder, ...]:
        """The encoders of all columns but the texts."""
        fold = fold if self._scales_by_fold else None
        if fold not in self._tables:
            self._tables[fold] = _matrix_encoders(self.problem) or encoders_of_usable(self.summaries(fold), self.style)
        return self._tables[fold]

    def words(self, fold: int | None, *, labelled: bool = True) -> list[Words]:
        """Each text's encoder. With no fold, it is learnt from the whole population, not just the problem's sample."""
        problem, corpora = self.problem, self.corpora.items()
        targets = problem.targets if labelled else np.zeros_like(problem.targets)
        weights = problem.weights if fold is None else problem.weights * (problem.folds != fold)

        def learn(name: str, corpus: Corpus) -> Words:
            of_rows = partial(corpus.learn, targets, weights, regression=not problem.classes)
            if fold is not None:
                return Words(name, of_rows())
            return Words(name, problem.population.text_encoder(of_rows, name, corpus, labelled=labelled))

        return [learn(name, corpus) for name, corpus in corpora]

    def features(
        self, fold: int | None, added: Additions = NOTHING, words: Sequence[Words] = (), mix: Mix = MIXES[0]
    ) -> Features:
        table = (added.revised.get(place, encoder) for place, encoder in enumerate(self.table(fold)))
        texts = [Words(own.column, own.text.mixed(mix)) for own in words]
        return Features((*table, *added.encoders, *texts, *(self.problem.meanings if words else ())))

    def encode(
        self, fold: int | None, added: Additions = NOTHING, words: Sequence[Words] = (), mix: Mix = MIXES[0]
    ) -> Encoded:
        """The fold's `features`, and their terms in all the problem's rows."""
        features = self.features(fold, added, words, mix)
        return self._encoded(features, self._shards(fold, features, added))

    def encode_population(self, added: Additions, mix: Mix, *, narrow: bool) -> Encoded:
        """Like `encode`, of all the training rows. If `narrow`, streamed terms may be rounded to float32."""
        features = self.features(None, added, self.words(None), mix)
        of_sample = partial(self._shards, None, features, added)
        return self._encoded(features, self.problem.population.shards(of_sample, features, narrow=narrow))

    def _encoded(self, features: Features, shards: Shards) -> Encoded:
        problem = self.problem
        return Encoded(features, GLM(shards, problem.family, problem.n_outputs, not problem.options.no_intercept))

    def _shards(self, fold: int | None, features: Features, added: Additions) -> Shards:
        problem, key = self.problem, fold if self._scales_by_fold else None
        texts = [self.corpora[own.column].encode(own.text) for own in features.encoders if isinstance(own, Words)]
        if (table := self._blocks.get(key)) is None:
            table = self._blocks[key] = list(encode_blocks(self.table(fold), self.rows, Notes()))
        blocks = [*table, *self._blocks_of(added.encoders), *map(Sparse, texts)]
        blocks += self.meaning_blocks if texts else []
        matrix = Matrix(blocks, basis_of(features.encoders))
        return LocalShards(Shard(matrix, problem.targets, problem.weights, problem.offsets), problem.n_outputs)

    def _blocks_of(self, added: Sequence[Encoder]) -> Iterator[Block]:
        """Each penalty group is encoded once, though tuning tries the curves with and without the pairs."""
        for _, alike in groupby(added, lambda encoder: encoder.groups()[0][0]):
            run = list(alike)
            if (key := tuple(map(id, run))) not in self._added_blocks:  # the run is kept, so its ids are not reused
                self._added_blocks[key] = run, list(encode_blocks(run, self.rows, Notes()))
            yield from self._added_blocks[key][1]

    def forget_folds(self) -> None:
        """Free the folds' matrices and summaries."""
        self._added_blocks.clear()
        for fold in self._blocks.keys() - {None}:
            del self._blocks[fold]
        for fold in self._summaries.keys() - {None}:
            del self._summaries[fold]

    def for_each_fold(self, prepare: Callable[[Features], Item], folds: Iterable[int | None]) -> list[Item]:
        """`prepare` of each fold's features, which see no label. It runs once if they are the same for all."""

        def features(fold: int | None) -> Features:
            return self.features(fold, words=self.words(fold, labelled=False))

        if self._scales_by_fold or self.corpora:
            return [prepare(features(fold)) for fold in folds]
        shared = prepare(features(None))
        return [shared for _ in folds]


def style_for(problem: Problem) -> Style:
    options = problem.options
    return Style(
        curves=not options.is_plain,
        robust=not options.is_plain,
        baseline=options.is_unpenalised,
        intercept=not options.no_intercept,
        extend=not problem.classes,
        time=options.time,
        n_outputs=problem.n_outputs,
        directions=dict.fromkeys(options.increasing, 1) | dict.fromkeys(options.decreasing, -1),
    )


def _needs_scales_by_fold(problem: Problem) -> bool:
    """A wide table's folds share their scales, which would take most of the time, unless a fold could move them."""
    has_numbers = any(isinstance(summary, NumberSummary) for summary in problem.summaries)
    are_steady = len(problem.targets) >= _ROWS_FOR_STEADY_SCALES and problem.options.time is None
    return has_numbers and not (is_wide(problem.summaries) and are_steady)


def _with_coded_levels(problem: Problem) -> InputRows:
    """The rows with categories as Enums, so that each fold's encoders look up each level once, and not each row."""
    names = problem.schema.names("category")
    if not names:
        return problem.rows
    distinct = problem.rows.select(pl.col(names).unique(maintain_order=True).implode())
    return problem.rows.cast({column.name: pl.Enum(column[0]) for column in distinct})


def _matrix_encoders(problem: Problem) -> tuple[Encoder, ...]:
    """LIBSVM values are used as they are. IDX values are brought within ±1."""
    rows, schema = problem.rows, problem.schema
    if schema.indices is None:
        return ()
    largest = max(rows.max(), -rows.min()) if schema.layout == "dense" else 1.0
    return (Scaled(schema.indices, float(largest) or 1.0),)


def _count_texts(problem: Problem, word_counts: bool, characters: tuple[int, int]) -> dict[str, Corpus]:
    options, columns = problem.options, problem.schema.names("text")
    for name in ("ngrams", "vocabulary"):
        if getattr(options, name) is not None and not columns:
            raise OptionError(f"{options.spelled(name)} needs a text column, and there is none. Name one with --text.")
    listed = None if options.vocabulary is None else _read_vocabulary(options.vocabulary)
    return {
        column: Corpus.count(
            problem.rows.get_column(column),
            problem.weights,
            options.ngrams,
            listed,
            word_counts,
            problem.n_outputs,
            characters,
        )
        for column in columns
    }


def _read_vocabulary(path: str) -> list[str]:
    try:
        return Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise OptionError(f"Cannot read --vocabulary {path}: {error}. Give a UTF-8 file of one word a line.") from None

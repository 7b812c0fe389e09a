"""From a problem's rows to features and their matrix."""

from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oddsmith.core import progress
from oddsmith.core.errors import OptionError
from oddsmith.core.matrix import Matrix
from oddsmith.core.shards import Shards
from oddsmith.core.threads import parallel_map
from oddsmith.core.types import CSR, Array
from oddsmith.data.notes import Notes
from oddsmith.features.assembly import assemble
from oddsmith.features.encoder import Encoder, Entries
from oddsmith.features.features import Features
from oddsmith.features.matrices import Scaled
from oddsmith.features.table.choosing import Style, choose_encoders, summarise
from oddsmith.features.table.pairs import Pair
from oddsmith.features.text.corpus import Corpus
from oddsmith.features.words import Words
from oddsmith.model.problem import Problem
from oddsmith.optimize.task import ShardedTask, Task

if TYPE_CHECKING:
    from oddsmith.model.large.population import Population


class Encoded(NamedTuple):
    features: Features
    matrix: Matrix

    def task(self, problem: Problem) -> Task:
        intercept = not problem.options.no_intercept
        return Task(self.matrix, problem.targets, problem.weights, problem.loss, problem.n_outputs, intercept)


class Streamed(NamedTuple):
    """Like `Encoded`, for rows that are not in memory."""

    features: Features
    shards: Shards

    def task(self, problem: Problem) -> ShardedTask:
        return ShardedTask(self.shards, problem.loss, problem.n_outputs, not problem.options.no_intercept)


class Design:
    """What can be learnt without labels is learnt once, from all rows. `encode` adds the rest, fold by fold."""

    def __init__(self, problem: Problem, style: Style, *, word_counts: bool = False) -> None:
        self.problem = problem
        with progress.stage("Encoding columns"):
            kinds = {column.name: column.kind for column in problem.schema.columns}
            self.summaries = summarise(problem.rows, kinds, problem.weights)
            if problem.population:
                self.summaries = problem.population.summaries(self.summaries)
            self.fixed = _matrix_encoders(problem) or choose_encoders(self.summaries, style)
            self.corpora = _count_texts(problem, word_counts)

    def without_text(self) -> "Design":
        if not self.corpora:
            return self
        table = copy(self)
        table.corpora = {}
        return table

    @property
    def n_mixes(self) -> int:
        """How many ways of weighing n-grams by their length are worth trying."""
        return max((len(corpus.mixes) for corpus in self.corpora.values()), default=1)

    @cached_property
    def _fixed_columns(self) -> list[Entries | Array | CSR]:
        return parallel_map(self._stored_columns, self.fixed)

    @cached_property
    def _fixed_alone(self) -> Encoded:
        return Encoded(Features(self.fixed), assemble(self.fixed, self._fixed_columns))

    def _stored_columns(self, encoder: Encoder) -> Entries | Array | CSR:
        return encoder.encode(self.problem.rows, Notes())

    def words(self, targets: Array, weights: Array, mix: int = 0) -> list[Words]:
        found = []
        for column, corpus in self.corpora.items():
            text = corpus.learn(targets, weights, regression=not self.problem.classes)
            found.append(Words(column, text.mixed(corpus.mixes[min(mix, len(corpus.mixes) - 1)])))
        return found

    def all_words(self, population: "Population", mix: int = 0, *, labelled: bool) -> list[Words]:
        """Like `words`, but learnt from the rows of which these are a sample."""
        return [
            Words(column, population.text_encoder(column, corpus, labelled=labelled).mixed(corpus.mixes[: mix + 1][-1]))
            for column, corpus in self.corpora.items()
        ]

    def encode(self, weights: Array, mix: int = 0, pairs: tuple[Pair, ...] = ()) -> Encoded:
        """All rows, encoded without a look at the labels of those that have no weight. Pairs come last."""
        if not (self.corpora or pairs):
            return self._fixed_alone
        words = self.words(self.problem.targets, weights, mix)
        texts = [self.corpora[part.column].encode(part.text) for part in words]
        encoders = (*self.fixed, *words, *pairs)
        stored = [*self._fixed_columns, *texts, *parallel_map(self._stored_columns, pairs)]
        return Encoded(Features(encoders), assemble(encoders, stored))


def plain_features(problem: Problem) -> Features:
    """Standardised numbers, a term per level and tf-idf, for other models than the default. No label is seen."""
    design = Design(problem, Style(plain=True, intercept=not problem.options.no_intercept))
    if problem.population:
        return Features((*design.fixed, *design.all_words(problem.population, labelled=False)))
    return Features((*design.fixed, *design.words(np.zeros_like(problem.targets), problem.weights)))


def _matrix_encoders(problem: Problem) -> tuple[Encoder, ...]:
    """LIBSVM values are used as they are. IDX values are brought within ±1."""
    rows, schema = problem.rows, problem.schema
    if schema.indices is None:
        return ()
    largest = max(rows.max(), -rows.min()) if schema.layout == "dense" else 1.0
    return (Scaled(schema.indices, float(largest) or 1.0),)


def _count_texts(problem: Problem, word_counts: bool) -> dict[str, Corpus]:
    options, columns = problem.options, problem.schema.names("text")
    for name in ("ngrams", "vocabulary"):
        if getattr(options, name) is not None and not columns:
            raise OptionError(f"{options.spelled(name)} needs a text column, and there is none. Name one with --text.")
    listed = None if options.vocabulary is None else _read_vocabulary(options.vocabulary)
    return {
        column: Corpus.count(
            problem.rows.get_column(column), problem.weights, options.ngrams, listed, word_counts, problem.n_outputs
        )
        for column in columns
    }


def _read_vocabulary(path: str) -> list[str]:
    try:
        return Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise OptionError(f"Cannot read --vocabulary {path}: {error}. Give a UTF-8 file of one word a line.") from None

"""From a problem's rows to features and their matrix."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oddsmith.core.matrix.matrix import Block, Matrix
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.core.shards.shards import Shards
from oddsmith.data.notes import Notes
from oddsmith.features.assembly import basis_of, encode_blocks
from oddsmith.features.encoder import Encoder
from oddsmith.features.features import Features
from oddsmith.features.matrices import Scaled
from oddsmith.features.table.choosing import Style, choose_encoders, summarise
from oddsmith.features.table.pairs import Pair
from oddsmith.features.text.corpus import MIXES, Corpus
from oddsmith.features.text.encoder import Mix
from oddsmith.features.words import Words
from oddsmith.optimize.glm import GLM
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.training.problem import Problem


class Encoded(NamedTuple):
    features: Features
    matrix: Matrix

    def task(self, problem: Problem) -> GLM:
        intercept = not problem.options.no_intercept
        return GLM.of(self.matrix, problem.targets, problem.weights, problem.loss, problem.n_outputs, intercept)


class Streamed(NamedTuple):
    """Like `Encoded`, for rows that are not in memory."""

    features: Features
    shards: Shards

    def task(self, problem: Problem) -> GLM:
        return GLM(self.shards, problem.loss, problem.n_outputs, not problem.options.no_intercept)


class Design:
    """What can be learnt without labels is learnt once, from all rows. Pairs and words are added fold by fold."""

    def __init__(self, problem: Problem, style: Style, *, word_counts: bool = False) -> None:
        self.problem, self.plain = problem, style.plain
        with progress.stage("Encoding columns"):
            kinds = {column.name: column.kind for column in problem.schema.columns}
            self.summaries = summarise(problem.rows, kinds, problem.weights)
            if problem.population:
                self.summaries = problem.population.summaries(self.summaries)
            self.fixed = _matrix_encoders(problem) or choose_encoders(self.summaries, style)
            self.corpora = _count_texts(problem, word_counts)

    def words(self, without_fold: int | None = None, *, labelled: bool = True) -> list[Words]:
        """Learnt outside one fold, or else from all rows, even if the problem holds only a sample of them."""
        problem, corpora = self.problem, self.corpora.items()
        if without_fold is None and (population := problem.population):
            return [Words(name, population.text_encoder(name, corpus, labelled=labelled)) for name, corpus in corpora]
        targets = problem.targets if labelled else np.zeros_like(problem.targets)
        weights = problem.weights if without_fold is None else problem.weights * (problem.folds != without_fold)
        return [Words(name, corpus.learn(targets, weights, regression=not problem.classes)) for name, corpus in corpora]

    def features(self, pairs: Sequence[Pair] = (), words: Sequence[Words] = (), mix: Mix = MIXES[0]) -> Features:
        return Features((*self.fixed, *pairs, *(Words(own.column, own.text.mixed(mix)) for own in words)))

    def encode(self, pairs: Sequence[Pair] = (), words: Sequence[Words] = (), mix: Mix = MIXES[0]) -> Encoded:
        """The `features` of all rows."""
        features = self.features(pairs, words, mix)
        texts = [self.corpora[own.column].encode(own.text) for own in features.encoders if isinstance(own, Words)]
        blocks = [*self._fixed_blocks, *encode_blocks(pairs, self.problem.rows, Notes()), *map(Sparse, texts)]
        return Encoded(features, Matrix(blocks, basis_of(features.encoders)))

    @cached_property
    def _fixed_blocks(self) -> list[Block]:
        return list(encode_blocks(self.fixed, self.problem.rows, Notes()))


def plain_features(problem: Problem) -> Features:
    """Standardised numbers, a term per level and tf-idf, for other models than the default. No label is seen."""
    design = Design(problem, Style(plain=True, intercept=not problem.options.no_intercept))
    return design.features(words=design.words(labelled=False))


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

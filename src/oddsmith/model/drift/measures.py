"""What is measured of each row beside its cells, in training and in new rows alike."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.tags import tag_probabilities
from oddsmith.core.probabilities import probabilities
from oddsmith.data.cells.words import NULLS, level_key, value_key
from oddsmith.data.schema.labels import Label
from oddsmith.model.response import Response
from oddsmith.support.types import Array

ROW_TOTALS = "(non-zero values)", "(sum of sizes)"  # of a matrix


def predictions(scores: Array, label: Label, response: Response) -> Array:
    """(rows, outputs) of probabilities, or a regression's estimates for one unit of any exposure."""
    if label.task == "tags":
        return tag_probabilities(scores)
    return probabilities(scores)[:, -scores.shape[1] :] if label.classes else response(scores)


def prediction_measures(predicted: Array, label: Label) -> dict[str, Array]:
    """By the kind of their profiles. A class is given by its position."""
    if predicted.shape[1] == 1:
        return {"probability" if label.classes else "estimate": predicted[:, 0]}
    likeliest = predicted.argmax(axis=1)
    return {"class": likeliest, "confidence": predicted[np.arange(len(predicted)), likeliest]}


def exposure_measure(name: str, exposures: Array) -> pl.Series:
    """The exposures, rounded so that those which training recovers from their logarithms equal the new rows'."""
    return pl.Series(name, exposures).cast(pl.Float32).cast(pl.Float64)


def matrix_measures(matrix: Any, places: Array, indices: Array) -> dict[str, Array]:
    """The `ROW_TOTALS`, and the columns at some `places`, which are named by their `indices`."""
    chosen = matrix[:, places]
    columns = np.array((chosen if isinstance(chosen, np.ndarray) else chosen.toarray()).T, np.float64, order="C")
    totals = [own.sum(axis=1).astype(np.float64) for own in (matrix != 0, abs(matrix))]
    return dict(zip([*ROW_TOTALS, *map(str, indices[places])], [*totals, *columns], strict=True))


class Words:
    """Texts as the checksums of their words."""

    def __init__(self, texts: pl.Series) -> None:
        from oddsmith.features.text.tokens import Tokenizer, as_texts  # here, since a table needs no Numba

        self._tokenized = Tokenizer(visible_only=True).cut(as_texts(texts))
        self.checksums = _checksums(self._tokenized.tokens)

    def counts(self) -> Array:
        """How often each of the `checksums` occurs."""
        return self._tokenized.counts()

    def unfamiliar(self, familiar: Array) -> Array:
        """The percentage of each text's words that are not `familiar`, or NaN if it has none."""
        streams = self._tokenized.streams(np.isin(self.checksums, familiar).astype(np.int32), 1)
        new, known = (
            np.concatenate([np.diff(np.r_[0, np.cumsum(nodes[0] == mark)][offsets]) for nodes, offsets in streams])
            for mark in (0, 1)
        )
        with np.errstate(invalid="ignore"):
            return 100 * new / (new + known)


class Levels:
    """A category's cells as the checksums of their levels, in any spelling."""

    def __init__(self, cells: pl.Series) -> None:
        levels: dict[str, int] = {}
        self._places = np.array([levels.setdefault(cell, len(levels)) for cell in cells.to_list()])
        self._is_empty = np.array([level in NULLS for level in levels])
        self.checksums = _checksums(level_key(value_key(level)) for level in levels)

    def counts(self) -> Array:
        return np.bincount(self._places)

    def unfamiliar(self, familiar: Array) -> Array:
        """100 for a level that is not `familiar`, 0 for one that is, and NaN for an empty cell."""
        return np.where(self._is_empty, np.nan, 100.0 * ~np.isin(self.checksums, familiar))[self._places]


VOCABULARIES: dict[str, type[Words | Levels]] = {"words": Words, "levels": Levels}  # by the kind of their profiles


def _checksums(tokens: Iterable[str]) -> Array:
    return np.fromiter(map(zlib.crc32, map(str.encode, tokens)), np.uint32)

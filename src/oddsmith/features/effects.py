"""Each number's and category's effect, as a linear function of the weights, so that its variance follows too."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from oddsmith.core.types import CSR, Array
from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Encoder
from oddsmith.features.features import Features
from oddsmith.features.table.categories import Levels
from oddsmith.features.table.numbers import Curve, Line, Missing
from oddsmith.features.table.sources import Source


class Effect(NamedTuple):
    """At its `points`, the source adds `design @ weights[terms]` to the scores. Pairs are not included."""

    source: Source
    points: Array | tuple[str, ...]  # ascending numbers, then NaN for missing; or levels
    counts: Array  # of the training rows at or near each point
    terms: Array
    design: CSR

    def centred(self, values: Array) -> Array:
        """Values at the points, against the average training row."""
        return values - self.counts @ values / self.counts.sum()


def effects(features: Features) -> Iterator[Effect]:
    parts = [(encoder, np.arange(span.start, span.stop)) for encoder, span in features.parts()]
    gap_flags = {encoder.source: [(encoder, terms)] for encoder, terms in parts if isinstance(encoder, Missing)}
    for encoder, terms in parts:
        if isinstance(encoder, Levels):
            yield _of_levels(encoder, terms)
        elif isinstance(encoder, Curve):
            yield _of_number(encoder.line, [(encoder, terms)])
        elif isinstance(encoder, Line):
            yield _of_number(encoder, [(encoder, terms), *gap_flags.get(encoder.source, [])])


def _of_levels(encoder: Levels, terms: Array) -> Effect:
    points = (*(level or "(missing)" for level in encoder.levels), *["(rare)"] * bool(encoder.rare))
    design = sparse.eye_array(len(points), len(terms), k=-encoder.baseline, format="csr")
    return Effect(encoder.source, points, encoder.counts, terms, design)


def _of_number(line: Line, parts: list[tuple[Encoder, Array]]) -> Effect:
    points = np.array(line.landmarks)
    rows = pl.DataFrame({line.source.column: points})
    design = [encoder.encode(rows, Notes()) @ encoder.stored_weights(np.eye(len(terms))) for encoder, terms in parts]
    terms = np.concatenate([terms for _, terms in parts])
    return Effect(line.source, points, np.array(line.counts), terms, sparse.csr_array(np.hstack(design)))

"""Each number's and category's effect, as a linear function of the weights, so that its variance follows too."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
from oddsmith.features.table.categories import Levels
from oddsmith.features.table.numbers import Curve, Line, Missing
from oddsmith.features.table.sources import Source
from oddsmith.support.types import CSR, Array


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
    gap_flags = {encoder.source: span.start for encoder, span in features.parts() if isinstance(encoder, Missing)}
    for encoder, span in features.parts():
        terms = np.arange(span.start, span.stop)
        if isinstance(encoder, Levels):
            yield _of_levels(encoder, terms)
        elif isinstance(encoder, Curve):
            entries = encoder.entries(np.array(encoder.line.landmarks), Notes())
            yield _of_number(encoder.line, terms, entries @ encoder.terms_at_points)
        elif isinstance(encoder, Line):
            points = np.array(encoder.landmarks)
            design = encoder.standardise(encoder.usable(points, Notes()))[:, None]
            if encoder.source in gap_flags:
                terms, design = np.append(terms, gap_flags[encoder.source]), np.column_stack([design, np.isnan(points)])
            yield _of_number(encoder, terms, design)


def _of_levels(encoder: Levels, terms: Array) -> Effect:
    points = (*(level or "(missing)" for level in encoder.levels), "(rare)")[: len(encoder.counts)]
    design = sparse.eye_array(len(points), len(terms), k=-encoder.baseline, format="csr")
    return Effect(encoder.source, points, encoder.counts, terms, design)


def _of_number(line: Line, terms: Array, design: Array) -> Effect:
    return Effect(line.source, np.array(line.landmarks), np.array(line.counts), terms, sparse.csr_array(design))

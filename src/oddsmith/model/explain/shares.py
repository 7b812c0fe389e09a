"""Each column's whole share of a linear model's scores.

A pair's terms take over much of what its two columns do alone, so reading a column's own terms would mislead. Here a
pair is shared out between its columns, as Shapley values would against independent columns.
"""

from collections.abc import Container, Iterator

import numpy as np
import polars as pl
from scipy import sparse

from oddsmith.data.notes import Notes
from oddsmith.features.effects import Effect, effects
from oddsmith.features.encoder import Rows
from oddsmith.features.features import Features
from oddsmith.features.table.pairs import Axis, LevelAxis, Pair
from oddsmith.features.table.sources import Source
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.support.types import Array


def _at_points(axis: Axis, effect: Effect) -> Array:
    """(the effect's points, the axis's size)."""
    if isinstance(axis, LevelAxis):
        levels = [level or "(missing)" for level in axis.levels]
        return np.equal.outer(np.array(effect.points, object), np.array(levels, object)).astype(np.float64)
    return axis.entries(pl.DataFrame({axis.source.column: effect.points})) @ np.eye(axis.size)


def _mean(axis: Axis, own: dict[Source, Effect]) -> Array:
    effect = own[axis.source]
    return effect.counts @ _at_points(axis, effect) / effect.counts.sum()


def _pairs(features: Features) -> list[tuple[Pair, slice]]:
    return [(encoder, span) for encoder, span in features.parts() if isinstance(encoder, Pair)]


def whole_effects(features: Features) -> Iterator[Effect]:
    """Each column's own terms, and those of its pairs averaged over the other column: its partial dependence."""
    own, pairs = {effect.source: effect for effect in effects(features)}, _pairs(features)
    for source, effect in own.items():
        terms, designs = [effect.terms], []
        for pair, span in pairs:
            if source == pair.first.source:
                designs.append(np.kron(_at_points(pair.first, effect), _mean(pair.second, own)))
            elif source == pair.second.source:
                designs.append(np.kron(_mean(pair.first, own), _at_points(pair.second, effect)))
            else:
                continue
            terms.append(np.arange(span.start, span.stop))
        if designs:
            design = sparse.hstack([effect.design, sparse.csr_array(np.hstack(designs))], "csr")
            effect = effect._replace(terms=np.concatenate(terms), design=design)
        yield effect


def column_shares(predictor: LinearPredictor, rows: Rows, leave_out: Container[str] = ()) -> dict[str, Array]:
    """(rows, outputs) for each column. With the intercept, they sum to the scores."""
    shares, pairs = predictor.contributions(rows, Notes(), leave_out), _pairs(predictor.features)
    own = {effect.source: effect for effect in effects(predictor.features)} if pairs else {}
    for pair, span in pairs:
        first, second, part = pair.first, pair.second, shares.pop(pair.name)
        grid = predictor.weights[span].reshape(first.size, second.size, -1)
        lead = first.entries(rows) @ np.einsum("ijo,j->io", grid, _mean(second, own))
        lead -= second.entries(rows) @ np.einsum("ijo,i->jo", grid, _mean(first, own))
        shares[first.source.column] += (part + lead) / 2
        shares[second.source.column] += (part - lead) / 2
    return shares

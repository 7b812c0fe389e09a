"""Choose how a network reads a table: a level as a flag, and a number as ramps between its quantiles."""

import math

import numpy as np

from oddsmith.features.features import Features
from oddsmith.features.table.numbers import Line
from oddsmith.features.table.summaries import NumberSummary
from oddsmith.model.predictors.network import NetworkInputs
from oddsmith.model.predictors.numbers import NumberInputs
from oddsmith.support.types import CSR, Array
from oddsmith.training.mlp.plans import WIDE
from oddsmith.training.problem import Problem

RAMPS = 16  # for each number
RAMP_HEIGHT = 2 / math.sqrt(RAMPS)  # so that a number's ramps together vary about as much as it does
MOST_NUMBERS = 200  # more are likely to be pixels or embeddings, which a network reads best as they are
MOST_VALUES = 2**25  # of the ramps, in all rows
_NARROWEST = 1e-5  # standard deviations; across a narrower ramp, rounding would matter


def most_ramps(features: Features) -> int:
    return RAMPS * len(_lines(features))


def suits_table_inputs(problem: Problem, features: Features) -> bool:
    """Whether this is a table whose ramps fit in memory. They multiply its size, so streamed rows get none."""
    schema = problem.schema
    if schema.layout != "table" or schema.names("text") or problem.population.is_streamed:
        return False
    n_values = most_ramps(features) * len(problem.targets)
    return features.n_terms <= WIDE and len(_lines(features)) <= MOST_NUMBERS and n_values <= MOST_VALUES


def table_inputs(features: Features, terms: Array | CSR, weights: Array) -> NetworkInputs:
    """Learn the flags and ramps from the training rows' terms. Each is made to be 0 in most rows."""
    lines = _lines(features)
    flags = np.setdiff1d(np.arange(features.n_terms), list(lines))
    if isinstance(terms, np.ndarray):
        numbers, usual = terms[:, list(lines)], np.average(terms[:, flags], axis=0, weights=weights).round()
    else:
        numbers, usual = terms[:, list(lines)].toarray(), np.zeros(len(flags))
    if not lines:
        return NetworkInputs(flags, usual, np.ones(len(flags)))
    ramps = [
        _ramps(NumberSummary.of_numbers(line.source, values, weights))
        for line, values in zip(lines.values(), numbers.T, strict=True)
    ]
    counts, (starts, ends) = np.array([own.shape[1] for own in ramps]), np.hstack(ramps)
    return NetworkInputs(
        flags, usual, np.ones(len(flags)), NumberInputs(np.array(list(lines)), counts, starts, ends, RAMP_HEIGHT)
    )


def _lines(features: Features) -> dict[int, Line]:
    """The numbers' encoders, by their terms' places."""
    return {span.start: encoder for encoder, span in features.parts() if isinstance(encoder, Line)}


def _ramps(summary: NumberSummary) -> Array:
    """(2, ramps): the starts and the ends. A number of two values gets none, since a ramp would repeat it."""
    if len(summary.values) < 3:
        return np.empty((2, 0))
    knots = summary.knots(RAMPS)
    lows, highs = knots[:-1], knots[1:]
    return np.where(lows + highs > 2 * summary.median, [lows, highs], [highs, lows])[:, highs - lows > _NARROWEST]

"""Explain single rows: a linear model's by their reasons, and k-NN's by their neighbours."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.decisions import decide
from oddsmith.data.notes import Notes
from oddsmith.features.matrices import Scaled
from oddsmith.features.table.sources import Source
from oddsmith.model.explain.reasons import UNUSED, NeighborBatch, ReasonBatch
from oddsmith.model.explain.shares import column_shares
from oddsmith.model.explain.whole import outputs_of
from oddsmith.model.model import Model, tell
from oddsmith.model.predictions import prediction_column
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.predictors.predictor import inputs_of
from oddsmith.support.types import Array

_MOST_TERMS = 10  # of a text or a matrix row, named one by one
_MOST_ROWS = 50_000  # at a time; a frame comes as one batch, however long
_MOST_SHARES = 2**23  # likewise: rows × columns × classes


class _Slots(NamedTuple):
    """Some of each row's reasons. All three are (rows, slots)."""

    terms: Array
    contributions: Array
    strengths: Array  # what the reasons are sorted by


def explains_rows(model: Model) -> bool:
    return isinstance(model.predictor, LinearPredictor) or hasattr(model.predictor, "neighbors")


def explain_rows(model: Model, data: Any, **reading: Any) -> Iterator[ReasonBatch | NeighborBatch]:
    notes, done = Notes(), 0
    predictor: Any = model.predictor
    explain = _reasons if isinstance(predictor, LinearPredictor) else _neighbors
    shares_per_row = predictor.n_outputs * len(predictor.features.encoders)
    step = min(_MOST_ROWS, _MOST_SHARES // shares_per_row + 1)
    for _, rows, scores in model.batches(data, notes, **reading):
        inputs = inputs_of(rows)
        for start in range(0, rows.n_rows, step):
            own = slice(start, start + step)
            yield explain(model, predictor, done + start, inputs[own], scores[own])
        done += rows.n_rows
    tell(notes)


def _numbered(model: Model, done: int, scores: Array) -> dict[str, Any]:
    return {"row": done + 1 + np.arange(len(scores)), "prediction": prediction_column(model, scores, model.costs)}


def _values(column: pl.Series, kind: str) -> pl.Series:
    """With dates as text, and null for gaps."""
    if kind == "date":
        days, places = np.unique(column.to_numpy(), return_inverse=True)
        dates = [None if np.isnan(day) else Source("", "day").show(day) for day in days]
        return pl.Series(dates, dtype=pl.String).gather(places)
    gaps = (column == "").to_numpy() if column.dtype == pl.String else np.isnan(column.to_numpy())
    return column.set(pl.Series(gaps), None) if gaps.any() else column


def _reasons(model: Model, predictor: LinearPredictor, done: int, rows: Any, scores: Array) -> ReasonBatch:
    """A table's column is measured against its mean part in training, which goes into the base."""
    n_rows, output_names = len(scores), outputs_of(model)
    if predictor.n_outputs > 1:
        subject, outputs = "the predicted class", decide(scores, model.costs)
    else:
        subject, outputs = output_names[0], np.zeros(n_rows, np.intp)
    picked = predictor.n_outputs * np.arange(n_rows) + outputs  # of a flattened (rows, outputs)
    kinds = {column.name: column.kind for column in model.schema.columns}
    by_term = [
        (encoder, span)
        for encoder, span in predictor.features.parts()
        if isinstance(encoder, Scaled) or kinds.get(encoder.name) == "text"
    ]
    shares = column_shares(predictor, rows, leave_out={encoder.name for encoder, _ in by_term})

    names, base = list(shares), predictor.intercept.copy()
    parts = np.empty((n_rows, len(shares)))
    for at, (name, share) in enumerate(shares.items()):
        mean = np.array(model.summary.findings.means.get(name, 0.0))
        parts[:, at] = (share - mean).take(picked)
        base += mean
    slots = [_Slots(np.broadcast_to(np.arange(len(shares), dtype=np.int32), parts.shape), parts, np.abs(parts))]
    slots += [_strongest_terms(encoder, rows, predictor.weights[span], outputs, names) for encoder, span in by_term]
    terms, contributions, strengths = map(np.hstack, zip(*slots, strict=True))

    order = np.argsort(-strengths, axis=1, kind="stable") + terms.shape[1] * np.arange(n_rows)[:, None]
    fields = {"output": pl.Series(output_names).gather(outputs), "score": scores.take(picked), "base": base[outputs]}
    return ReasonBatch(
        ("Reasons", f"which, with the base, sum to each row's score for {subject}"),
        pl.DataFrame(_numbered(model, done, scores) | fields),
        names,
        [_values(rows[name], kinds[name]) for name in shares],
        terms.take(order),
        contributions.take(order),
    )


def _strongest_terms(encoder: Any, rows: Any, weights: Array, outputs: Array, names: list[str]) -> _Slots:
    """Each row's strongest phrases, or a matrix's strongest values, then the sum of the others. Extends `names`."""
    from scipy.sparse import csr_array

    n_rows, is_matrix = len(outputs), isinstance(encoder, Scaled)
    entries = csr_array(encoder.encode(rows, Notes()))
    lengths = np.diff(entries.indptr)
    owners = np.repeat(np.arange(n_rows), lengths)
    parts = entries.data * weights.take(entries.indices * np.intp(weights.shape[1]) + np.repeat(outputs, lengths))
    found = np.flatnonzero((parts != 0) & (is_matrix or encoder.text.is_phrase.take(entries.indices)))
    # The bits of a positive float rise with it, so one sort of integers ranks the entries within every row.
    found = found[np.argsort((owners[found] << 32) - np.abs(parts[found]).astype(np.float32).view(np.int32))]
    ranks = np.arange(len(found)) - np.searchsorted(owners[found], np.arange(n_rows))[owners[found]]
    found, ranks = found[ranks < _MOST_TERMS], ranks[ranks < _MOST_TERMS]
    distinct, numbers = np.unique(entries.indices[found], return_inverse=True)

    terms = np.full((n_rows, _MOST_TERMS + 1), UNUSED, np.int32)
    contributions = np.zeros(terms.shape)
    terms[owners[found], ranks] = len(names) + numbers
    contributions[owners[found], ranks] = parts[found]
    names += map(str, encoder.indices[distinct].tolist()) if is_matrix else encoder.names_of(distinct)

    has_more = lengths > np.count_nonzero(terms != UNUSED, axis=1)
    rest = (entries @ weights)[np.arange(n_rows), outputs] - contributions.sum(axis=1)  # rounded as the scores are
    terms[has_more, -1], contributions[has_more, -1] = len(names), rest[has_more]
    names.append(f"{encoder.name}: (others)")

    strengths = np.abs(contributions)
    strengths[:, -1] = -1.0  # the others come after all that are named
    strengths[terms == UNUSED] = -np.inf
    return _Slots(terms, contributions, strengths)


def _neighbors(model: Model, predictor: Any, done: int, rows: Any, scores: Array) -> NeighborBatch:
    distances, positions = (part.ravel() for part in predictor.neighbors(rows, Notes()))
    targets = predictor.targets[positions]
    numbers = positions if predictor.positions is None else predictor.positions[positions]
    labels = pl.Series(model.classes.tolist()).gather(targets.astype(np.intp)) if len(model.classes) else targets
    columns = predictor.examples.rows()[positions] if model.schema.layout == "table" else ()
    kinds = {column.name: column.kind for column in model.schema.columns}
    return NeighborBatch(
        pl.DataFrame(_numbered(model, done, scores)),
        pl.DataFrame({"training_row": numbers + 1, "distance": distances, "label": labels}),
        {column.name: _values(column, kinds[column.name]) for column in columns},
    )

"""Explain single rows: a linear model's by their reasons, and k-NN's by their neighbours."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from oddsmith.analysis.decisions import decide
from oddsmith.core.types import Array
from oddsmith.data.notes import Notes
from oddsmith.features.matrices import Scaled
from oddsmith.features.table.sources import Source
from oddsmith.model.explain.reasons import UNUSED, NeighborBatch, ReasonBatch
from oddsmith.model.explain.shares import column_shares
from oddsmith.model.explain.whole import outputs_of
from oddsmith.model.model import Model, tell
from oddsmith.model.predictions import prediction_column
from oddsmith.model.problem import inputs_of
from oddsmith.model.recipe.predictor import LinearPredictor

_MOST_TERMS = 10  # of a text or a matrix row, named one by one
_SLOTS = _MOST_TERMS + 1
_MOST_ROWS = 50_000  # at a time; a frame comes as one batch, however long


def explains_rows(model: Model) -> bool:
    return isinstance(model.predictor, LinearPredictor) or hasattr(model.predictor, "neighbors")


def explain_rows(model: Model, data: Any, **reading: Any) -> Iterator[ReasonBatch | NeighborBatch]:
    notes, done = Notes(), 0
    predictor: Any = model.predictor
    explain = _reasons if isinstance(predictor, LinearPredictor) else _neighbors
    for _, rows, scores in model.batches(data, notes, **reading):
        inputs = inputs_of(rows)
        for start in range(0, rows.n_rows, _MOST_ROWS):
            own = slice(start, start + _MOST_ROWS)
            yield explain(model, predictor, done + start, inputs[own], scores[own])
        done += rows.n_rows
    tell(notes)


def _numbered(model: Model, done: int, scores: Array) -> dict[str, Any]:
    return {"row": done + 1 + np.arange(len(scores)), "prediction": prediction_column(model, scores, model.costs)}


def _values(column: pl.Series, kind: str) -> pl.Series:
    """With dates as text, and null for gaps."""
    if kind == "date":
        days, places = np.unique(column.to_numpy(), return_inverse=True)
        dates = [None if np.isnan(day) else Source(column.name, "day").show(day) for day in days]
        return pl.Series(column.name, dates, pl.String).gather(places)
    gaps = (column == "").to_numpy() if column.dtype == pl.String else np.isnan(column.to_numpy())
    return column.set(pl.Series(gaps), None) if gaps.any() else column


def _reasons(model: Model, predictor: LinearPredictor, done: int, rows: Any, scores: Array) -> ReasonBatch:
    """A table's column is measured against its mean part in training, which goes into the base."""
    n_rows, many, output_names = len(scores), predictor.n_outputs > 1, outputs_of(model)
    outputs = decide(scores, model.costs) if many else np.zeros(n_rows, np.intp)
    picked = (np.arange(n_rows), outputs) if many else np.s_[:, 0]
    kinds = {column.name: column.kind for column in model.schema.columns}
    by_term = {
        e.name: (e, span)
        for e, span in predictor.features.parts()
        if isinstance(e, Scaled) or kinds.get(e.name) == "text"
    }
    shares = column_shares(predictor, rows, leave_out=by_term)

    names, base = list(shares), predictor.intercept.copy()
    terms = np.empty((n_rows, len(shares) + _SLOTS * len(by_term)), np.int32)
    contributions = np.empty(terms.shape)
    for at, (name, share) in enumerate(shares.items()):
        base += (mean := np.array(model.summary.findings.means.get(name, 0.0)))
        terms[:, at], contributions[:, at] = at, (share - mean)[picked]
    for start, (encoder, span) in zip(count(len(shares), _SLOTS), by_term.values(), strict=False):
        own = np.s_[:, start : start + _SLOTS]
        terms[own], contributions[own] = _strongest_terms(encoder, rows, predictor.weights[span], outputs, names)

    ranks = -np.abs(contributions)
    ranks[:, len(shares) + _MOST_TERMS :: _SLOTS] = 1.0  # "(others)" come after all that are named
    ranks[terms == UNUSED] = 2.0
    order = np.argsort(ranks, axis=1, kind="stable") + terms.shape[1] * np.arange(n_rows)[:, None]
    subject = "the predicted class" if many else output_names[0]
    fields = {"output": pl.Series(output_names).gather(outputs), "score": scores[picked], "base": base[outputs]}
    return ReasonBatch(
        ("Reasons", f"which, with the base, sum to each row's score for {subject}"),
        pl.DataFrame(_numbered(model, done, scores) | fields),
        names,
        [_values(rows[name], kinds[name]) for name in shares],
        terms.take(order),
        contributions.take(order),
    )


def _strongest_terms(encoder: Any, rows: Any, weights: Array, outputs: Array, names: list[str]) -> tuple[Array, Array]:
    """Each row's strongest phrases, or a matrix's strongest values, and then what the others come to.

    Returns their places in `names`, which is extended, and their contributions.
    """
    from scipy.sparse import csr_array

    entries, is_matrix = csr_array(encoder.encode(rows, Notes())), isinstance(encoder, Scaled)
    n_rows, owners = len(outputs), np.repeat(np.arange(len(outputs)), np.diff(entries.indptr))
    places = entries.indices if weights.shape[1] == 1 else entries.indices * np.intp(weights.shape[1]) + outputs[owners]
    parts = entries.data * weights.take(places)
    found = np.flatnonzero((parts != 0) & (is_matrix or encoder.text.is_phrase.take(entries.indices)))
    # The bits of a positive float rise with it, so one sort of integers ranks the entries within every row.
    found = found[np.argsort((owners[found] << 32) - np.abs(parts[found]).astype(np.float32).view(np.int32))]
    ranks = np.arange(len(found)) - np.searchsorted(owners[found], np.arange(n_rows))[owners[found]]
    found, ranks = found[ranks < _MOST_TERMS], ranks[ranks < _MOST_TERMS]
    distinct, numbers = np.unique(entries.indices[found], return_inverse=True)

    terms, contributions = np.full((n_rows, _SLOTS), UNUSED), np.zeros((n_rows, _SLOTS))
    terms[owners[found], ranks], contributions[owners[found], ranks] = len(names) + numbers, parts[found]
    names += map(str, encoder.indices[distinct].tolist()) if is_matrix else encoder.names_of(distinct)
    has_more = np.diff(entries.indptr) > np.count_nonzero(terms != UNUSED, axis=1)
    rest = (entries @ weights)[np.arange(n_rows), outputs] - contributions.sum(axis=1)  # rounded as the scores are
    terms[has_more, -1], contributions[has_more, -1] = len(names), rest[has_more]
    names.append(f"{encoder.name}: (others)")
    return terms, contributions


def _neighbors(model: Model, predictor: Any, done: int, rows: Any, scores: Array) -> NeighborBatch:
    distances, positions = (part.ravel() for part in predictor.neighbors(rows, Notes()))
    targets = predictor.targets[positions]
    labels = pl.Series(model.classes.tolist()).gather(targets.astype(np.intp)) if len(model.classes) else targets
    columns, kinds = (predictor.examples.rows()[positions], model.columns) if model.schema.indices is None else ((), {})
    return NeighborBatch(
        pl.DataFrame(_numbered(model, done, scores)),
        pl.DataFrame({"training_row": positions + 1, "distance": distances, "label": labels}),
        [_values(column, kinds[column.name]) for column in columns],
    )

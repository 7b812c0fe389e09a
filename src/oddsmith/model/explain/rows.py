"""Explain single rows: a linear model's by their reasons, and k-NN's by their neighbours."""

import math
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
import polars as pl

from oddsmith.analysis.decisions import decide
from oddsmith.analysis.reasons import Neighbor, Neighbors, Reason, Reasons
from oddsmith.core.types import Array
from oddsmith.data.notes import Notes
from oddsmith.features.matrices import Scaled
from oddsmith.features.table.sources import Source
from oddsmith.model.explain.shares import column_shares
from oddsmith.model.explain.whole import outputs_of
from oddsmith.model.model import Model, tell
from oddsmith.model.problem import inputs_of
from oddsmith.model.recipe.predictor import LinearPredictor

_MOST_TERMS = 10  # of a text or a matrix row, named one by one
_OTHERS = "(others)"


def explains_rows(model: Model) -> bool:
    return isinstance(model.predictor, LinearPredictor) or hasattr(model.predictor, "neighbors")


def explain_rows(model: Model, data: Any, **reading: Any) -> Iterator[list[Reasons] | list[Neighbors]]:
    """A batch at a time."""
    notes, done = Notes(), 0
    for _, rows, scores in model.batches(data, notes, **reading):
        numbers = range(done + 1, done + rows.n_rows + 1)
        choices = decide(scores, model.costs) if len(model.classes) else None
        predictions = (scores[:, 0] if choices is None else model.classes[choices]).tolist()
        if isinstance(model.predictor, LinearPredictor):
            outputs = choices if choices is not None and scores.shape[1] > 1 else np.zeros(len(scores), np.intp)
            found = _reasons(model, model.predictor, inputs_of(rows), scores, outputs)
            yield [
                Reasons(number, choice, *rest) for number, choice, rest in zip(numbers, predictions, found, strict=True)
            ]
        else:
            yield list(map(Neighbors, numbers, predictions, _neighbors(model, inputs_of(rows))))
        done += rows.n_rows
    tell(notes)


def _values(model: Model, rows: Any) -> dict[str, list[Any]]:
    """Each column's values, with dates as text and "(missing)" for gaps."""
    if not isinstance(rows, pl.DataFrame):
        return {}
    dates = model.schema.names("date")

    def shown(column: pl.Series) -> list[Any]:
        show = Source(column.name, "day").show if column.name in dates else lambda value: value
        return ["(missing)" if value == "" or value != value else show(value) for value in column.to_list()]

    return {column.name: shown(column) for column in rows}


def _reasons(
    model: Model, predictor: LinearPredictor, rows: Any, scores: Array, outputs: Array
) -> Iterator[tuple[str, float, float, tuple[Reason, ...]]]:
    """A table's column is measured against its mean part in training, which goes into the base."""
    means, values, picked = model.summary.findings.means, _values(model, rows), (np.arange(len(scores)), outputs)
    texts, base = model.schema.names("text"), predictor.intercept.copy()
    termwise = {e.name: (e, span) for e, span in predictor.features.parts() if e.name in texts or isinstance(e, Scaled)}
    columns: list[list[list[Reason]]] = []
    for column, part in column_shares(predictor, rows).items():
        if column in termwise:
            encoder, span = termwise[column]
            columns.append(_term_reasons(encoder, rows, predictor.weights[span], outputs, part[picked]))
            continue
        mean = np.array(means.get(column, 0.0))
        base += mean
        cells = zip(values[column], (part - mean)[picked].tolist(), strict=True)
        columns.append([[Reason(column, value, contribution)] for value, contribution in cells])
    names = outputs_of(model)
    for output, score, *own in zip(outputs.tolist(), scores[picked].tolist(), *columns, strict=True):
        reasons = sorted(chain.from_iterable(own), key=_strongest_first)
        yield names[output], score, float(base[output]), tuple(reasons)


def _strongest_first(reason: Reason) -> tuple[bool, float]:
    return reason.term.endswith(_OTHERS), -abs(reason.contribution)


def _term_reasons(encoder: Any, rows: Any, weights: Array, outputs: Array, totals: Array) -> list[list[Reason]]:
    """Each row's strongest phrases, or a matrix's strongest values, and what the others come to."""
    from scipy.sparse import csr_array

    terms, is_matrix = csr_array(encoder.encode(rows, Notes())), isinstance(encoder, Scaled)
    parts = terms.data * weights[terms.indices, np.repeat(outputs, np.diff(terms.indptr))]
    sizes = np.abs(parts) if is_matrix else np.abs(parts) * encoder.text.is_phrase[terms.indices]
    strongest = [start + np.argsort(-sizes[start:stop])[:_MOST_TERMS] for start, stop in pairwise(terms.indptr)]
    strongest = [entries[sizes[entries] > 0] for entries in strongest]
    named = terms.indices[np.concatenate(strongest)]
    names = iter(map(str, encoder.indices[named].tolist()) if is_matrix else encoder.names_of(named))
    found = []
    for entries, total, n_entries in zip(strongest, totals.tolist(), np.diff(terms.indptr), strict=True):
        own = parts[entries].tolist()
        reasons = [Reason(next(names), None, part) for part in own]
        found.append(
            reasons + [Reason(f"{encoder.name}: {_OTHERS}", None, total - math.fsum(own))] * int(n_entries > len(own))
        )
    return found


def _neighbors(model: Model, rows: Any) -> Iterator[tuple[Neighbor, ...]]:
    predictor: Any = model.predictor
    distances, positions = predictor.neighbors(rows, Notes())
    targets = predictor.targets[positions]
    labels = model.classes[targets.astype(np.intp)] if len(model.classes) else targets
    distinct, places = np.unique(positions, return_inverse=True)
    values = _values(model, predictor.examples.rows()[distinct])
    described = [{name: column[at] for name, column in values.items()} for at in range(len(distinct))]
    for *columns, own in zip(
        (positions + 1).tolist(), distances.tolist(), labels.tolist(), places.tolist(), strict=True
    ):
        yield tuple(map(Neighbor, *columns, (described[at] for at in own)))

"""Explain single rows: a linear model's by their reasons, and k-NN's by their neighbours."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from oddsmith.analysis.decisions import decide
from oddsmith.core.threads import pipelined
from oddsmith.core.types import Array
from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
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
_PIECE_ROWS = 15_000  # whose reasons, as text, are some megabytes


def explains_rows(model: Model) -> bool:
    return isinstance(model.predictor, LinearPredictor) or hasattr(model.predictor, "neighbors")


def explain_rows(model: Model, data: Any, **reading: Any) -> Iterator[ReasonBatch | NeighborBatch]:
    notes, predictor = Notes(), model.predictor
    explain = _Reasoner(model, predictor) if isinstance(predictor, LinearPredictor) else partial(_neighbors, model)

    def pieces() -> Iterator[tuple[int, Any, Array]]:
        done = 0
        for _, rows, scores in model.batches(data, notes, **reading):
            inputs = inputs_of(rows)
            for start in range(0, rows.n_rows, _PIECE_ROWS):
                own = slice(start, start + _PIECE_ROWS)
                yield done + start, inputs[own], scores[own]
            done += rows.n_rows

    yield from pipelined(lambda piece: explain(*piece), pieces())
    tell(notes)


def _numbered(model: Model, done: int, scores: Array) -> dict[str, Any]:
    return {"row": done + 1 + np.arange(len(scores)), "prediction": prediction_column(model, scores, model.costs)}


def _values(model: Model, rows: Any) -> dict[str, pl.Series]:
    """Each column's values, with dates as text and null for gaps."""
    if not isinstance(rows, pl.DataFrame):
        return {}
    values = {}
    for column in rows:
        gaps = (column == "").to_numpy() if column.dtype == pl.String else np.isnan(column.to_numpy())
        values[column.name] = column.set(pl.Series(gaps), None) if gaps.any() else column
    for name in model.schema.names("date"):
        days, places = np.unique(rows[name].to_numpy(), return_inverse=True)
        dates = [None if np.isnan(day) else Source(name, "day").show(day) for day in days]
        values[name] = pl.Series(name, dates, pl.String).gather(places)
    return values


class _Reasoner:
    """A table's column is measured against its mean part in training, which goes into the base."""

    def __init__(self, model: Model, predictor: LinearPredictor) -> None:
        self.model, self.outputs = model, outputs_of(model)
        texts, weights = model.schema.names("text"), predictor.weights
        parts = [(encoder, weights[span]) for encoder, span in predictor.features.parts()]
        self.termwise = [part for part in parts if part[0].name in texts or isinstance(part[0], Scaled)]
        others = [part for part in parts if part[0].name not in texts and not isinstance(part[0], Scaled)]
        features = Features(tuple(encoder for encoder, _ in others))
        self.columnwise = LinearPredictor(
            features, np.vstack([weights[:0], *(own for _, own in others)]), predictor.intercept
        )

    def __call__(self, done: int, rows: Any, scores: Array) -> ReasonBatch:
        model, n_rows = self.model, len(scores)
        outputs = decide(scores, model.costs) if len(self.outputs) > 1 else np.zeros(n_rows, np.intp)
        picked = (np.arange(n_rows), outputs) if len(self.outputs) > 1 else np.s_[:, 0]
        shares, means = column_shares(self.columnwise, rows), model.summary.findings.means
        names, base = list(shares), self.columnwise.intercept.copy()
        terms = np.empty((n_rows, len(names) + _SLOTS * len(self.termwise)), np.int32)
        contributions, terms[:, : len(names)] = np.empty(terms.shape), np.arange(len(names))
        for at, (name, share) in enumerate(shares.items()):
            base += (mean := np.array(means.get(name, 0.0)))
            contributions[:, at] = (share - mean)[picked]
        for start, (encoder, weights) in zip(range(len(names), terms.shape[1], _SLOTS), self.termwise, strict=True):
            own = np.s_[:, start : start + _SLOTS]
            terms[own], contributions[own] = _strongest_terms(encoder, rows, weights, outputs, names)
        ranks = -np.abs(contributions)
        ranks[:, len(shares) + _MOST_TERMS :: _SLOTS] = 1.0  # "(others)" come after all that are named
        ranks[terms == UNUSED] = 2.0
        order = np.argsort(ranks, axis=1, kind="stable") + terms.shape[1] * np.arange(n_rows)[:, None]
        subject = "the predicted class" if len(self.outputs) > 1 else self.outputs[0]
        fields = {"output": pl.Series(self.outputs).gather(outputs), "score": scores[picked], "base": base[outputs]}
        values = _values(model, rows)
        return ReasonBatch(
            ("Reasons", f"which, with the base, sum to each row's score for {subject}"),
            pl.DataFrame(_numbered(model, done, scores) | fields),
            names,
            [values[name] for name in shares],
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


def _neighbors(model: Model, done: int, rows: Any, scores: Array) -> NeighborBatch:
    predictor: Any = model.predictor
    distances, positions = (part.ravel() for part in predictor.neighbors(rows, Notes()))
    targets = predictor.targets[positions]
    labels = pl.Series(model.classes.tolist()).gather(targets.astype(np.intp)) if len(model.classes) else targets
    values = _values(model, predictor.examples.rows()[positions]) if model.schema.indices is None else {}
    return NeighborBatch(
        pl.DataFrame(_numbered(model, done, scores)),
        pl.DataFrame({"training_row": positions + 1, "distance": distances, "label": labels}),
        list(values.values()),
    )

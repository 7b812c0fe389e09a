"""What every predictor offers, and the rows that it is given."""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import polars as pl

from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.features.features import Features
from oddsmith.features.formulas import Formula
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.explain.explainer import Explainer
    from oddsmith.model.export.onnx.tensors import Tensor
    from oddsmith.model.export.onnx.tile import Tile
    from oddsmith.model.summary import Findings


class Predictor(Protocol):
    """The stored part of a model that scores rows."""

    @property
    def features(self) -> Features: ...

    @property
    def n_outputs(self) -> int: ...

    def explainer(self, schema: Schema, findings: "Findings") -> "Explainer":
        """What explains the model. It is imported only now, since predicting does not need it."""

    def scores(self, rows: Any, notes: Notes) -> Array:
        """(rows, outputs): a logit for two classes, softmax scores for more, or the estimate of a measurement.

        `rows` is a frame typed by the schema, or the matrix of a LIBSVM or IDX file.
        """

    def formula(self) -> Formula:
        """The `scores` of a linear model, for SQL. Other models refuse."""

    def traced(self, tile: "Tile") -> "Tensor":
        """The `scores`, in float64, as nodes of an ONNX graph."""


def scores_of(logs: Array) -> Array:
    """The scores that give these log probabilities of the classes."""
    return logs if logs.shape[1] > 2 else np.diff(logs)


def inputs_of(rows: TypedRows) -> Any:
    return rows.frame if rows.matrix is None else rows.matrix


def blank_row(schema: Schema) -> Any:
    """One row of inputs in which every value is missing, or zero."""
    if schema.indices is None:
        number, word = pl.Series([np.nan]), pl.Series([""])
        blanks = {"number": number, "date": number, "category": word, "text": word}
        return pl.DataFrame([blanks[kind].alias(name) for name, kind in schema.kinds().items() if kind != "ignored"])
    zeros = np.zeros((1, len(schema.indices)), np.float32)
    if schema.layout == "dense":
        return zeros
    from scipy.sparse import csr_array

    return csr_array(zeros, dtype=np.float64)


def labels_of(rows: TypedRows) -> tuple[Array, Array]:
    """The targets and weights of rows that were read with their labels."""
    assert rows.targets is not None
    return rows.targets, np.ones(rows.n_rows) if rows.weights is None else rows.weights


def offsets_of(rows: TypedRows) -> Array | None:
    """What the rows' exposures add to their scores, as a column."""
    return None if rows.exposures is None else np.log(rows.exposures)[:, None]


def compared_inputs(rows: TypedRows) -> Any:
    """All that two rows must share, beside a label, to be copies: the inputs, and any time and exposure."""
    beside = [pl.Series(f"\0{at}", own) for at, own in enumerate((rows.times, rows.exposures)) if own is not None]
    return rows.frame.with_columns(beside) if beside else inputs_of(rows)

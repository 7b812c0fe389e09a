"""What scikit-learn calls X, with its columns as they are: a frame, an array, a list of rows or texts, or sparse."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.core.inputs import as_matrix, column_names, is_sparse
from oddsmith.data.formats.frames import NAME, as_frame, from_frame
from oddsmith.data.formats.request import Expected
from oddsmith.data.table import Table, numbered_rows
from oddsmith.support.errors import DataError
from oddsmith.support.types import CSR


class EstimatorInput(NamedTuple):
    """An estimator's X, as a frame or as a sparse matrix."""

    frame: pl.DataFrame  # empty beside a matrix
    matrix: CSR | None = None
    is_named: bool = False  # if not, columns are known by their positions

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.shape if self.matrix is None else self.matrix.shape

    def table(self, *beside: pl.Series) -> Table:
        """As a table, with the columns `beside` added, such as the label."""
        cells = pl.DataFrame([*self.frame, *beside])
        if self.matrix is None:
            return from_frame(cells)
        return Table(cells, numbered_rows(NAME, self.shape[0], first=0), self.matrix, np.arange(self.shape[1]))


def as_inputs(X: Any) -> EstimatorInput:
    """An array's columns are named x0, x1 and so on, and a list of texts is named text."""
    if isinstance(X, str | os.PathLike):
        raise DataError(f"X must hold the rows themselves. To learn from the file {X}, use oddsmith.train.")
    if is_sparse(X):
        return EstimatorInput(pl.DataFrame(), as_matrix(X))
    if isinstance(X, np.ndarray) and X.dtype.names:
        return as_inputs({name: X[name] for name in X.dtype.names})
    if getattr(X, "ndim", 0) != 1 and (frame := as_frame(X, Expected())) is not None and not isinstance(X, pl.Series):
        if frame.is_empty():
            raise DataError(f"X has no rows or no columns (shape={frame.shape}). Pass at least one of each.")
        return EstimatorInput(frame, is_named=not hasattr(X, "iloc") or column_names(X) is not None)
    cells = np.asanyarray(X, dtype=object if isinstance(X, list | tuple) else None)
    if cells.ndim == 1 and len(cells) and all(isinstance(cell, Mapping) for cell in cells):
        return as_inputs(cells.tolist())
    if cells.ndim == 1 and any(isinstance(cell, str) for cell in cells):
        name = getattr(X, "name", None)
        columns = {name if name and isinstance(name, str) else "text": cells}
    else:
        if cells.dtype.kind not in "OUTmM" or cells.ndim != 2 or not cells.size:
            cells = as_matrix(X, check_finite=False)  # which also refuses every other shape
        columns = {f"x{at}": column for at, column in enumerate(cells.T)}
    return as_inputs(columns)._replace(is_named=False)

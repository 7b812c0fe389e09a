"""Check and convert what users pass to estimators. Some messages hold phrases that scikit-learn's checks expect."""

import sys
import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from oddsmith.support.errors import DataConversionWarning, DataError, DataTypeError, OptionError
from oddsmith.support.forks import require_live_polars
from oddsmith.support.types import CSR, Array

_CONTINUOUS = "Unknown label type: continuous. To predict a measurement, use a regressor."


def is_sparse(X: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(X)


def column_names(X: Any) -> Array | None:
    """A frame's column names, as strings. None if no name is one, as when the columns are only numbered."""
    names = list(getattr(X, "columns", ()))
    return np.array(list(map(str, names)), dtype=object) if any(isinstance(name, str) for name in names) else None


def as_matrix(X: Any, *, check_finite: bool = True) -> Array | CSR:
    """X as a contiguous float32 or float64 array, in either order, or as canonical CSR. Copies only if it must.

    A caller that makes a pass over X anyway can skip `check_finite`, and call `require_finite` if its sums are not.
    """
    X = _as_csr(X) if is_sparse(X) else _as_dense(X)
    for count, unit in zip(X.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise DataError(f"X has 0 {unit}(s) (shape={X.shape}) while a minimum of 1 is required.")
    if check_finite:
        require_finite(X)
    return X


def require_finite(X: Any) -> None:
    values = X.data if is_sparse(X) else X
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()) or (finite := np.isfinite(values)).all():
            return
    place = np.unravel_index(finite.argmin(), values.shape)
    row, column = (np.searchsorted(X.indptr, place[0], "right") - 1, X.indices[place]) if is_sparse(X) else place
    raise DataError(
        f"X holds NaN or infinity: row {row}, column {column} is {values[place]}. "
        "Fill or drop such values, or use oddsmith.train, which handles missing values."
    )


def _as_floats(values: Array, name: str) -> Array:
    if values.dtype.kind == "c":
        raise DataError(f"Complex data not supported: pass the real and imaginary parts of {name} as columns.")
    try:
        return values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        kind = DataTypeError if isinstance(error, TypeError) else DataError
        raise kind(f"{name} must hold numbers ({error}). For categories, dates and text, use oddsmith.train.") from None


def _require_two_dimensions(X: Any) -> None:
    if X.ndim != 2:
        raise DataError(
            f"X must have rows and columns, but its shape is {X.shape}. "
            "Reshape your data: X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row."
        )


def _as_dense(X: Any) -> Array:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    elif hasattr(X, "iloc") and X.ndim == 2 and not all(isinstance(dtype, np.dtype) for dtype in X.dtypes):
        X = X.to_numpy(na_value=np.nan)  # pandas's own missing value is no number
    elif type(X).__module__.startswith("polars."):
        require_live_polars()
    try:
        X = np.asarray(X)
    except ValueError:
        raise DataError("The rows of X differ in length. Give each row the same columns.") from None
    X = _as_floats(X, "X")
    _require_two_dimensions(X)
    return X if X.flags.forc and X.flags.aligned else np.array(X, order="C")


def _as_csr(X: Any) -> CSR:
    from scipy.sparse import csr_array

    _require_two_dimensions(X)
    if X.format in ("csr", "csc"):
        _require_well_formed(X)
    rows = X.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    parts = _as_floats(rows.data, "X"), rows.indices, rows.indptr
    return csr_array(tuple(map(np.ascontiguousarray, parts)), shape=rows.shape)


def _require_well_formed(X: Any) -> None:
    """Kernels check no bounds, so a stray index would read or write outside its array."""
    try:
        type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format(full_check=True)
    except ValueError as error:
        raise DataError(f"The sparse matrix is malformed: {error}. Build it again from its entries.") from None


def _as_vector(y: Any, n_rows: int) -> Array:
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        y = y[:, 0]
    if y.ndim != 1:
        raise DataError(f"y should be a 1d array with one label per row, but its shape is {y.shape}.")
    if len(y) != n_rows:
        raise DataError(f"X has {n_rows} rows but y has {len(y)}. Give one label per row.")
    return y


def as_measurements(y: Any, n_rows: int) -> Array:
    """A regression's targets, in float64."""
    values = np.require(_as_floats(_as_vector(y, n_rows), "y"), np.float64, ["C", "W"])  # as kernels expect
    if not (finite := np.isfinite(values)).all():
        raise DataError(f"y holds NaN or infinity, first in row {finite.argmin()}. Drop the rows that have no label.")
    return values


def as_classes(y: Any, n_rows: int) -> tuple[Array, Array]:
    """The sorted distinct labels, and each row's position among them."""
    labels = _as_vector(y, n_rows)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple) and any(label != label for label in y):
        labels = np.array(y, dtype=object)  # NumPy has spelt the NaN out as a word
    if labels.dtype.kind in "fc":
        as_measurements(labels, n_rows)
        if (labels != np.rint(labels)).any():
            raise DataError(_CONTINUOUS)
    if labels.dtype.kind in "biuf" and (low := int(labels.min())) > -n_rows and int(labels.max()) < n_rows:
        shifted = labels.astype(np.intp) - low  # counting is far quicker than sorting
        present = np.bincount(shifted) > 0
        codes = shifted if present.all() else (np.cumsum(present) - 1)[shifted]
        return (present.nonzero()[0] + low).astype(labels.dtype), codes
    try:
        classes = np.unique(labels if labels.dtype != object else np.fromiter(set(labels.tolist()), object))
        if (classes != classes).any():
            raise TypeError
    except TypeError:
        raise DataError(
            "Unknown label type: y mixes kinds of label, or has missing ones. Drop the rows that have no label."
        ) from None
    if classes.dtype == object and any(isinstance(label, float) and not label.is_integer() for label in classes):
        raise DataError(_CONTINUOUS)
    if classes.dtype != object:
        return classes, np.searchsorted(classes, labels)
    places = {label: place for place, label in enumerate(classes)}  # objects hash far quicker than they compare
    return classes, np.fromiter(map(places.__getitem__, labels.tolist()), np.intp, n_rows)


def as_weights(sample_weight: Any, n_rows: int) -> Array:
    """Each row's weight, in a new float64 array."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = _as_floats(np.asarray(sample_weight), "sample_weight").astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise DataError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows. Give one weight per row.")
    if not (usable := np.isfinite(weights) & (weights >= 0)).all():
        row = usable.argmin()
        raise DataError(f"sample_weight must be finite and not negative, but row {row} has {weights[row]}.")
    if not weights.any():
        raise DataError("There is nothing to learn from: every sample weight is zero.")
    return weights


def weigh_classes(weights: Array, class_weight: Any, classes: Array, codes: Array) -> Array:
    """`weights` times the factor that `class_weight` (None, "balanced" or a mapping) gives each row's class."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        if (unknown := set(class_weight) - set(labels)) and not set(labels) <= set(class_weight):
            raise OptionError(f"class_weight names {sorted(unknown, key=str)}, but the classes are {labels}.")
        factors = np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise OptionError(f"class_weight must be finite and not negative, not {dict(class_weight)}.")
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1.0)
    else:
        raise OptionError(f"class_weight must be None, 'balanced' or a dict of weights, not {class_weight!r}.")
    return weights * factors[codes]


def present_classes(classes: Array, totals: Array) -> tuple[Array, Array]:
    """The classes whose total weight is not 0, and for each of `classes` the target that stands for it."""
    present = totals > 0
    if np.count_nonzero(present) < 2:
        raise DataError(
            f"The rows that have weight hold only one class, {classes[present].tolist()}. "
            "A classifier needs examples of at least two."
        )
    return classes[present], np.maximum(np.cumsum(present) - 1.0, 0.0)


def draw_seed(random_state: Any) -> int:
    """One whole number that stands for `random_state`. None gives 0, so that fits repeat by default."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if random_state is None or (isinstance(random_state, Integral) and int(random_state) >= 0):
        return int(random_state or 0)
    raise OptionError(f"random_state must be None, a whole number from 0 or a NumPy generator, not {random_state!r}.")


class WeightedRows(NamedTuple):
    """Rows to learn from. A row's weight counts as that many copies of it."""

    X: Array | CSR
    targets: Array  # float64: a measurement, or the position of a class
    weights: Array  # float64

    @property
    def mean_weight(self) -> float:
        """Of the rows that have any."""
        return float(self.weights.sum() / np.count_nonzero(self.weights))

    def take(self, rows: Array) -> Self:
        return type(self)(*(part[rows] for part in self))

    def present(self) -> Self:
        """Without the rows of weight 0."""
        if not self.weights.any():
            raise DataError("There is nothing to learn from: every row's weight, times its class's, is zero.")
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))


def regression_rows(X: Array | CSR, y: Any, sample_weight: Any) -> WeightedRows:
    """The rows that have weight."""
    return WeightedRows(X, as_measurements(y, X.shape[0]), as_weights(sample_weight, X.shape[0])).present()


def classification_rows(X: Array | CSR, y: Any, sample_weight: Any, class_weight: Any) -> tuple[Array, WeightedRows]:
    """The classes and the rows that have weight."""
    classes, codes = as_classes(y, X.shape[0])
    weights = weigh_classes(as_weights(sample_weight, len(codes)), class_weight, classes, codes)
    classes, positions = present_classes(classes, np.bincount(codes, weights))
    return classes, WeightedRows(X, positions[codes], weights).present()


def rows_among(classes: Array, X: Array | CSR, y: Any, sample_weight: Any, class_weight: Any) -> WeightedRows:
    """The rows that have weight, for a classifier whose classes are already fixed."""
    found, codes = as_classes(y, X.shape[0])
    labels = list(dict.fromkeys([*classes.tolist(), *found.tolist()]))
    places = {label: place for place, label in enumerate(labels)}
    codes = np.array([places[label] for label in found.tolist()])[codes]
    weights = weigh_classes(as_weights(sample_weight, len(codes)), class_weight, np.array(labels, object), codes)
    if len(strays := codes[(codes >= len(classes)) & (weights > 0)]):
        raise DataError(
            f"y holds {[labels[code] for code in np.unique(strays)]}, but the classes were fixed as "
            f"{classes.tolist()} when training began. Start again with every class."
        )
    return WeightedRows(X, codes.astype(np.float64), weights).present()

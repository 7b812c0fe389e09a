"""Decide whether two classes are linearly separable, with a proof either way."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.core.inputs import as_classes, as_matrix
from oddsmith.optimize.separation import Hyperplane, hyperplane_or_overlap
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array


@dataclass(frozen=True, eq=False)
class Separation:
    """The answer of `separate`. It is true when the classes are separable.

    If they are, `X @ weights + intercept` is at least 1 on `classes[1]` and at most -1 on `classes[0]`. If not, `point`
    lies in both classes' convex hulls: it is the mean of either class's rows, weighted by their `shares`.
    """

    separable: bool
    classes: Array
    weights: Array | None = None
    intercept: float | None = None
    point: Array | None = None
    shares: Array | None = None

    def __bool__(self) -> bool:
        return self.separable


def separate(X: Any, y: Any) -> Separation:
    """Find a hyperplane that has each of two classes strictly on its own side, or prove that there is none."""
    X = as_matrix(X)
    classes, codes = as_classes(y, X.shape[0])
    if len(classes) != 2:
        raise DataError(
            f"separate compares two classes, but y has {len(classes)}. "
            "Pass the rows of two classes, or test one against the rest with y == label."
        )
    found = hyperplane_or_overlap(X, codes)
    if isinstance(found, Hyperplane):
        return Separation(True, classes, found.weights, found.intercept)
    return Separation(False, classes, point=X.T @ np.where(codes == 1, found, 0.0), shares=found)

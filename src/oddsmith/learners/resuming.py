"""What carries over from one call of `fit` or `partial_fit` to the next, and what must not."""

from typing import Any

import numpy as np

from oddsmith.core.inputs import as_classes
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.types import Array


def stream_classes(named: Any, known: Array | None, class_weight: Any) -> Array:
    """The classes that `partial_fit` is given, or those `known` from an earlier call."""
    if isinstance(class_weight, str):
        raise OptionError(
            f"class_weight={class_weight!r} does not go with partial_fit, as a chunk's balance is not the "
            "stream's. Pass a dict of weights."
        )
    classes = known if named is None else as_classes(named, len(named))[0]
    if classes is None or len(classes) < 2:
        raise DataError("classes must be passed on the first call to partial_fit: every label, two or more.")
    if known is not None and not np.array_equal(classes, known):
        raise DataError(f"classes is {classes.tolist()}, but at first it was {known.tolist()}. Pass those, or None.")
    return classes if known is None else known


def codes_among(classes: Array, y: Any, n_rows: int) -> Array:
    """Each row's position among classes that are already fixed."""
    present, codes = as_classes(y, n_rows)
    places = {label: place for place, label in enumerate(classes.tolist())}
    if strangers := [label for label in present.tolist() if label not in places]:
        raise DataError(
            f"y holds {strangers}, but the classes were fixed as {list(places)} when training began. "
            "Start again with every class."
        )
    return np.array([places[label] for label in present.tolist()])[codes]

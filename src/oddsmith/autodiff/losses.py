"""The product's losses as a primitive."""

from typing import Any

import numpy as np

from oddsmith.autodiff.compiled import FIRST_ORDER_ONLY, compiled
from oddsmith.autodiff.graph import Value, cast, define, missing, reshape, value_of
from oddsmith.autodiff.program import Task
from oddsmith.core.errors import DataError, OptionError
from oddsmith.core.jit import kernel
from oddsmith.core.losses import Loss, Softmax, Squared, evaluate
from oddsmith.core.types import Array


def loss(kind: Loss, scores: Value, targets: Value, weights: Value = None) -> Value:
    """The weighted sum of the rows' losses. `scores` has one number per row, or for `Softmax()` one per class."""
    if not isinstance(kind, Loss):
        raise OptionError(f"loss takes one of autodiff's losses first, such as Logistic(), not {kind!r}.")
    shape, rows = np.shape(value_of(scores)), np.shape(value_of(targets))
    weights = np.ones(rows) if weights is None else weights
    fits = len(shape) == 2 if isinstance(kind, Softmax) else shape[1:] in ((), (1,))
    if not fits or len(rows) != 1 or shape[:1] != rows or np.shape(value_of(weights)) != rows:
        raise DataError(
            f"{type(kind).__name__} loss cannot take scores of shape {shape}, targets of shape {rows} and weights of "
            f"shape {np.shape(value_of(weights))}. Give a row one target, one weight and its score or scores."
        )
    table = _contiguous(scores if len(shape) == 2 else reshape(scores, (rows[0], 1)))
    return summed_loss(table, _checked(targets, kind, table.shape[1]), _contiguous(weights), kind)


def _check_targets(targets: Any, kind: Loss, outputs: int) -> Array:
    """A step of the graph, so that a replay checks each new batch: the kernel uses a target as an index."""
    values = np.array(targets, np.float64)
    classes = outputs if isinstance(kind, Softmax) else 2
    if not isinstance(kind, Squared) and not np.isin(values, np.arange(classes)).all():
        raise DataError(f"The targets of {type(kind).__name__} loss must be whole numbers from 0 to {classes - 1}.")
    return values


_CONSTANT = missing("A loss is differentiated for its scores alone. Keep its targets and weights constant.")
_checked = define(_check_targets, _CONSTANT, name="loss")
_contiguous = define(lambda x: np.array(x, np.float64, order="C"), lambda g, out, x: cast(g, x.dtype), name="loss")


@kernel
def _sum_losses(task: Any, turn: int) -> None:
    total, scores, targets, weights, kind, unused_slopes = task[0]
    total[0] = evaluate(kind, scores, targets, weights, unused_slopes)


@kernel
def _fill_slopes(task: Any, turn: int) -> None:
    slopes, g, scores, targets, weights, kind = task[0]
    evaluate(kind, scores, targets, weights, slopes)
    flat, negligible = slopes.reshape(-1), np.sqrt(np.finfo(slopes.dtype).tiny)  # its products would be denormal
    for i in range(len(flat)):
        flat[i] = 0 if abs(flat[i]) < negligible else flat[i] * g[0]


_slopes = compiled(
    "loss",
    lambda g, scores, *_: np.empty_like(scores),
    lambda out, g, *rest: [[Task(_fill_slopes, (out, np.reshape(g, 1), *rest))]],
    FIRST_ORDER_ONLY,
    FIRST_ORDER_ONLY,
)
# summed_loss(scores, targets, weights, kind) checks nothing: the arrays are as `core.losses.evaluate` needs them.
summed_loss = compiled(
    "loss",
    lambda *_: np.empty(()),
    lambda out, scores, *rest: [[Task(_sum_losses, (out.reshape(1), scores, *rest, np.empty_like(scores)))]],
    lambda g, out, *arguments: _slopes(g, *arguments),
    _CONSTANT,
    _CONSTANT,
)

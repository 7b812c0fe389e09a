"""The product's losses as a primitive."""

from typing import Any

import numpy as np

from oddsmith.autodiff.graph import Value, cast, define, missing, reshape, value_of
from oddsmith.autodiff.replay import FIRST_ORDER_ONLY, compiled
from oddsmith.core.families import Family, Logistic, Softmax
from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.matrix.vectors import aligned
from oddsmith.native.jit import kernel
from oddsmith.native.program import Job, Task, pieces
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.types import Array

LOSS_SPEED = 300  # scores per microsecond, roughly


def loss(kind: Loss, scores: Value, targets: Value, weights: Value = None) -> Value:
    """The weighted sum of the rows' losses. `scores` has one number per row, or for `Softmax()` one per class."""
    if not isinstance(kind, Loss):
        raise OptionError(f"loss takes one of autodiff's losses first, such as Logistic(), not {kind!r}.")
    shape, rows = np.shape(value_of(scores)), np.shape(value_of(targets))
    weights = np.ones(rows) if weights is None else weights
    fits = len(shape) == 2 and shape[1] > 1 if isinstance(kind, Softmax) else shape[1:] in ((), (1,))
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
    family = kind if isinstance(kind, Family) else Logistic()  # the other losses are for two classes
    classes = max(outputs, 2) if family.has_classes else np.inf
    if not (family.allows(values) & (values < classes)).all():
        domain = f"whole numbers from 0 to {classes - 1}" if family.has_classes else family.domain
        raise DataError(f"The targets of {type(kind).__name__} loss must be {domain}.")
    return values


_CONSTANT = missing("A loss is differentiated for its scores alone. Keep its targets and weights constant.")
_checked = define(_check_targets, _CONSTANT, name="loss")
_contiguous = define(lambda x: np.array(x, np.float64, order="C"), lambda g, out, x: cast(g, x.dtype), name="loss")


def summed_loss(scores: Value, targets: Value, weights: Value, kind: Loss) -> Value:
    """Checks nothing: the arrays are as `core.losses.evaluate` needs them."""
    return _total(_evaluated(scores, targets, weights, kind), scores, targets, weights)


def _row_pieces(scores: Array) -> list[slice]:
    return pieces(len(scores), scores.size / LOSS_SPEED)


def _evaluation_jobs(out: Array, scores: Array, targets: Array, weights: Array, kind: Loss) -> list[Job]:
    """`out` takes the slopes, then each piece's summed loss."""
    slopes, sums = out[: scores.size].reshape(scores.shape), out[scores.size :, None]
    parts = zip(sums, _row_pieces(scores), strict=True)
    return [[Task(_evaluate, (total, kind, scores[at], targets[at], weights[at], slopes[at])) for total, at in parts]]


@kernel
def _evaluate(task: Any, turn: int) -> None:
    total, kind, scores, targets, weights, slopes = task[0]
    total[0] = evaluate(kind, scores, targets, weights, slopes)


@kernel
def _add_up(task: Any, turn: int) -> None:
    total, sums = task[0]
    total[0] = sums.sum()


@kernel
def _scale(task: Any, turn: int) -> None:
    out, g, slopes = task[0]
    negligible = np.sqrt(np.finfo(out.dtype).tiny)  # its products would be denormal
    for i in range(len(out)):
        out[i] = 0 if abs(slopes[i]) < negligible else slopes[i] * g[0]


def _scaling_jobs(out: Array, g: Array, evaluated: Array, _: Array) -> list[Job]:
    slopes, factor = evaluated[: out.size].reshape(out.shape), np.reshape(g, 1)
    return [[Task(_scale, (out[at].reshape(-1), factor, slopes[at].reshape(-1))) for at in _row_pieces(out)]]


_evaluated = compiled("loss", lambda z, *_: aligned((z.size + len(_row_pieces(z)),), z.dtype), _evaluation_jobs)
_slopes = compiled("loss", lambda g, _, z: aligned(z.shape, z.dtype), _scaling_jobs, *[FIRST_ORDER_ONLY] * 2)
_total = compiled(
    "loss",
    lambda *_: np.empty(()),
    lambda out, evaluated, scores, *_: [[Task(_add_up, (out.reshape(1), evaluated[scores.size :]))]],
    None,
    lambda g, out, evaluated, scores, *_: _slopes(g, evaluated, scores),
    _CONSTANT,
    _CONSTANT,
)

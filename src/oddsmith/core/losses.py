"""The kernels that evaluate a loss over rows. A loss is a family's, or one of two that only gradient descent takes.

Losses are tuples, so that Numba can compile one kernel for each: tell them apart by type.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba.extending import overload, register_jitable

from oddsmith.core import elementwise
from oddsmith.core.families import Derivatives, Family, Softmax
from oddsmith.core.families import Logistic as Logistic  # 0.1.0's pickles name these two here, and Softmax
from oddsmith.core.families import Squared as Squared
from oddsmith.native.elementary import exp_negative, log, log1p, log1p_unit, sigmoids
from oddsmith.native.intrinsics import flattened
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

_INLINED = {"forceinline": True, "fastmath": False, "error_model": "numpy"}
_REORDERED = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_LARGEST_EXPONENT = elementwise.LARGEST_EXPONENT


def _compile_as(function: Callable[..., Any], body: Callable[..., Any]) -> None:
    """Kernels that call `function` run `body` in its place."""
    overload(function, jit_options=_INLINED, strict=False)(lambda *_: body)


_compile_as(elementwise.select, lambda condition, if_true, if_false: if_true if condition else if_false)
_compile_as(elementwise.exp, lambda x: exp_negative(_LARGEST_EXPONENT if x > _LARGEST_EXPONENT else x))
_compile_as(elementwise.log, lambda x: log(x))
_compile_as(elementwise.sigmoids, lambda x: sigmoids(x))
_compile_as(elementwise.softplus, lambda x: log1p_unit(exp_negative(-abs(x))) + max(x, 0.0))
for _function in elementwise.COMPOSITE:
    _compile_as(_function, _function)


class SquaredSigmoid(NamedTuple):
    """Half the squared error of the score's sigmoid. It is not convex, and it is flat where confidently wrong."""

    def value_and_derivatives(self, score: float, target: float) -> Derivatives:
        above, below = sigmoids(score)
        error, rise = above * (1.0 - target) - below * target, above * below
        return 0.5 * error * error, error * rise, rise * (rise + error * (below - above))


class Hinge(NamedTuple):
    """How far the score falls short of `margin` on its class's side. A margin of 0.0 gives the perceptron."""

    margin: float = 1.0

    def value_and_derivatives(self, score: float, target: float) -> Derivatives:
        sign = 2.0 * target - 1.0
        shortfall = self.margin - sign * score
        return max(shortfall, 0.0), -sign if shortfall >= 0 else 0.0, 0.0


Loss: TypeAlias = Family | SquaredSigmoid | Hinge


def value_and_derivatives(loss: Loss, score: float, target: float) -> Derivatives:
    """One row's value, slope and curvature. Kernels can call this."""
    return loss.value_and_derivatives(score, target)


@overload(value_and_derivatives, jit_options=_INLINED, strict=False)  # type: ignore[untyped-decorator]
def _compile_value_and_derivatives(loss: Any, score: Any, target: Any) -> Any:
    method = register_jitable(**_INLINED)(loss.instance_class.value_and_derivatives)
    return lambda loss, score, target: method(loss, score, target)


def fenchel_gap(family: Family, score: float, target: float, shift: float, floor: float) -> float:
    """One row's share of the duality gap. Kernels can call this."""
    return family.fenchel_gap(score, target, shift, floor)


@overload(fenchel_gap, jit_options=_INLINED, strict=False)  # type: ignore[untyped-decorator]
def _compile_fenchel_gap(family: Any, score: Any, target: Any, shift: Any, floor: Any) -> Any:
    method = register_jitable(**_INLINED)(family.instance_class.fenchel_gap)
    return lambda family, score, target, shift, floor: method(family, score, target, shift, floor)


@kernel(reorder=True)
def evaluate(loss: Loss, scores: Array, targets: Array, weights: Array, slopes: Array) -> float:
    """The weighted sum of the rows' losses. Fills `slopes` with its gradient. The arrays are C-contiguous."""
    return _evaluate(loss, scores, targets, weights, slopes)


def _evaluate(loss: Any, scores: Array, targets: Array, weights: Array, slopes: Array) -> float:
    flat_scores, flat_slopes = flattened(scores), flattened(slopes)
    values, total = np.empty(len(targets)), 0.0
    for row in range(len(targets)):
        values[row], slope, _ = value_and_derivatives(loss, flat_scores[row], targets[row])
        flat_slopes[row] = weights[row] * slope
    for row in range(len(targets)):  # a loop that also stores would add in another order where arrays lie close
        total += weights[row] * values[row]
    return total


def _evaluate_softmax(loss: Any, scores: Array, targets: Array, weights: Array, slopes: Array) -> float:
    tops = _exponentiate(scores, slopes)
    total, rests = 0.0, np.empty(len(targets))  # a row's exponentials, less the top one's 1
    for row in range(len(targets)):
        label, weight = int(targets[row]), weights[row]
        own, others = slopes[row, label], 0.0
        for k in range(scores.shape[1]):
            others += slopes[row, k] if k != label else 0.0  # summing the others alone keeps a tiny loss precise
        share = weight / (own + others)
        for k in range(scores.shape[1]):
            slopes[row, k] = (slopes[row, k] if k != label else -others) * share
        rests[row] = others if own == 1 else own + others - 1.0
        total += weight * (tops[row] - scores[row, label])
    for row in range(len(targets)):
        total += weights[row] * log1p(rests[row])
    return total


@overload(_evaluate, jit_options=_REORDERED, strict=False)  # type: ignore[untyped-decorator]
def _compile_evaluate(loss: Any, scores: Any, targets: Any, weights: Any, slopes: Any) -> Any:
    return _evaluate_softmax if loss.instance_class is Softmax else _evaluate


@kernel
def _exponentiate(scores: Array, out: Array) -> Array:
    """Fill `out` with exp(score − the row's top score), and return the top scores."""
    tops = np.empty(len(scores))
    for row in range(len(scores)):
        top = scores[row, 0]
        for k in range(1, scores.shape[1]):
            top = max(top, scores[row, k])
        for k in range(scores.shape[1]):
            out[row, k] = scores[row, k] - top
        tops[row] = top
    flat = flattened(out)
    for entry in range(len(flat)):
        flat[entry] = exp_negative(flat[entry])
    return tops


@kernel(reorder=True)
def _fill_probabilities(scores: Array, out: Array) -> None:
    """Fill `out`, which has a column per class, from one score per row or one per class."""
    if scores.shape[1] == 1:
        flat_scores, flat_out = flattened(scores), flattened(out)
        for row in range(len(scores)):
            flat_out[2 * row + 1], flat_out[2 * row] = sigmoids(flat_scores[row])
        return
    _exponentiate(scores, out)
    for row in range(len(out)):
        total = 0.0
        for k in range(out.shape[1]):
            total += out[row, k]
        share = 1.0 / total
        for k in range(out.shape[1]):
            out[row, k] *= share


def compiled_probabilities(scores: Array) -> Array:
    """Each class's probability, as `core.probabilities` gives it, but quicker once Numba is loaded."""
    out = np.empty((len(scores), max(scores.shape[1], 2)))
    _fill_probabilities(np.ascontiguousarray(scores, dtype=np.float64), out)
    return out

"""The losses, each defined once, on raw scores.

Scores have a row per example and a column per output: one for two classes and for regression, one per class for
softmax. A target is 0 or 1, the class's index, or the measurement. Losses are tuples, so that Numba can compile one
kernel for each: tell them apart by type, not by equality.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba.extending import overload, register_jitable

from oddsmith.native.elementary import exp_negative, log1p, log1p_unit, sigmoids
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

Terms: TypeAlias = tuple[float, float, float]  # value, slope and curvature

_INLINED = {"forceinline": True, "fastmath": False, "error_model": "numpy"}
_REORDERED = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


class Logistic(NamedTuple):
    """Cross-entropy of the score's sigmoid."""

    def terms(self, score: float, target: float) -> Terms:
        sign = 2.0 * target - 1.0
        margin = sign * score
        right, wrong = sigmoids(margin)
        value = log1p_unit(exp_negative(-abs(margin))) - min(margin, 0.0)
        return value, -sign * wrong, right * wrong


class Squared(NamedTuple):
    """Half the squared error of the raw score."""

    def terms(self, score: float, target: float) -> Terms:
        error = score - target
        return 0.5 * error * error, error, 1.0


class SquaredSigmoid(NamedTuple):
    """Half the squared error of the score's sigmoid. It is not convex, and it is flat where confidently wrong."""

    def terms(self, score: float, target: float) -> Terms:
        above, below = sigmoids(score)
        error, rise = above * (1.0 - target) - below * target, above * below
        return 0.5 * error * error, error * rise, rise * (rise + error * (below - above))


class Hinge(NamedTuple):
    """How far the score falls short of `margin` on its class's side. A margin of 0.0 gives the perceptron."""

    margin: float = 1.0

    def terms(self, score: float, target: float) -> Terms:
        sign = 2.0 * target - 1.0
        shortfall = self.margin - sign * score
        return max(shortfall, 0.0), -sign if shortfall >= 0 else 0.0, 0.0


class Softmax(NamedTuple):
    """Cross-entropy of the softmax of one score per class."""


ScalarLoss: TypeAlias = Logistic | Squared | SquaredSigmoid | Hinge
Loss: TypeAlias = ScalarLoss | Softmax


def loss_for(n_classes: int) -> Logistic | Softmax:
    return Logistic() if n_classes == 2 else Softmax()


def terms(loss: ScalarLoss, score: float, target: float) -> Terms:
    """One row's value, slope and curvature. Kernels can call this."""
    return loss.terms(score, target)


@overload(terms, jit_options=_INLINED, strict=False)  # type: ignore[untyped-decorator]
def _compile_terms(loss: Any, score: Any, target: Any) -> Any:
    method = register_jitable(**_INLINED)(loss.instance_class.terms)
    return lambda loss, score, target: method(loss, score, target)


@kernel(reorder=True)
def evaluate(loss: Loss, scores: Array, targets: Array, weights: Array, slopes: Array) -> float:
    """The weighted sum of the rows' losses. Fills `slopes` with its gradient. The arrays are C-contiguous."""
    return _evaluate(loss, scores, targets, weights, slopes)


def _evaluate(loss: Any, scores: Array, targets: Array, weights: Array, slopes: Array) -> float:
    flat_scores, flat_slopes = scores.reshape(-1), slopes.reshape(-1)
    values, total = np.empty(len(targets)), 0.0
    for row in range(len(targets)):
        values[row], slope, _ = terms(loss, flat_scores[row], targets[row])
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
    flat = out.reshape(-1)
    for entry in range(len(flat)):
        flat[entry] = exp_negative(flat[entry])
    return tops


@kernel(reorder=True)
def fill_probabilities(scores: Array, out: Array) -> None:
    """Fill `out`, which has a column per class, from one score per row or one per class."""
    if scores.shape[1] == 1:
        flat_scores, flat_out = scores.reshape(-1), out.reshape(-1)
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


def probabilities(scores: Array) -> Array:
    """Each class's probability."""
    out = np.empty((len(scores), max(scores.shape[1], 2)))
    fill_probabilities(np.ascontiguousarray(scores, dtype=np.float64), out)
    return out

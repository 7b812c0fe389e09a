"""From raw scores to class probabilities. NumPy only, so that predicting need not import Numba."""

import numpy as np

from oddsmith.support.types import Array


def outputs_for(n_classes: int) -> int:
    """The scores that a row has: one per class, but just one for two classes or a measurement."""
    return n_classes if n_classes > 2 else 1


def _below_best(scores: Array) -> Array:
    """A score for every class, less the row's largest. A single output is the second class's lead over the first."""
    if scores.shape[1] == 1:
        return np.minimum(np.hstack((-scores, scores), dtype=np.float64), 0.0)
    return scores - scores.max(axis=1, keepdims=True)


def _row_sums(values: Array) -> Array:
    return np.einsum("ij->i", values)[:, None]  # `sum` is several times slower on short rows


def probabilities(scores: Array) -> Array:
    """(rows, outputs) to (rows, classes)."""
    odds = np.exp(_below_best(scores))
    odds /= _row_sums(odds)
    return odds


def log_probabilities(scores: Array) -> Array:
    """Finite even where the probabilities themselves underflow."""
    shifted = _below_best(scores)
    return shifted - np.log(_row_sums(np.exp(shifted)))

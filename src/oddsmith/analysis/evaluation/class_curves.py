"""Each of many classes against the rest: the counts behind its ROC and precision-recall curves."""

import numpy as np

from oddsmith.support.types import Array

_MOST_CLASSES = 100  # each costs two bytes a row
_RECALLS = np.linspace(0, 1, 101)[1:]
_N_GRADES = 2**15


def grades_of(log_probabilities: Array) -> Array:
    """Small integers that rise as a probability falls: the bits of a 16-bit float. Two classes need none."""
    if not 2 < log_probabilities.shape[1] <= _MOST_CLASSES:
        return np.empty((len(log_probabilities), 0), np.uint16)
    with np.errstate(over="ignore", under="ignore"):
        return log_probabilities.astype(np.float16).view(np.uint16) & (_N_GRADES - 1)


def count_curves(grades: Array, classes: Array, weights: Array) -> Array:
    """(classes, 2, points): the weight of hits and of false alarms, as the threshold falls to 0."""
    curves = []
    for own, column in enumerate(grades.T):
        places = column + _N_GRADES * (classes != own)
        counts = np.bincount(places, weights, 2 * _N_GRADES).reshape(2, -1).cumsum(axis=1)
        curves.append(counts[:, np.append(np.searchsorted(counts[0], _RECALLS * counts[0, -1]), -1)])
    return np.array(curves)

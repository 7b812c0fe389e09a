"""Turn neighbours into predictions that do not depend on the order of the training rows."""

import numpy as np

from oddsmith.core.jit import kernel
from oddsmith.core.types import Array
from oddsmith.learners.neighbors.shortlist import TIE

EDGE = 1e-12  # what the winner of a tied vote gains, so that the prediction is still the largest probability


@kernel
def shares_of(distances: Array, k: int, by_distance: bool) -> Array:
    """Each neighbour's part in the vote, adding up to 1. Rows that tie for the last places share them equally.

    `by_distance` weighs by 1 / distance, which gives the whole vote to any rows at distance 0.
    """
    n_queries, width = distances.shape
    shares = np.zeros((n_queries, width))
    for query in range(n_queries):
        nearest, last = distances[query, 0], distances[query, k - 1]
        first_tied, end = k - 1, k
        while first_tied > 0 and distances[query, first_tied - 1] * TIE >= last:
            first_tied -= 1
        while end < width and distances[query, end] <= last * TIE:
            end += 1
        total = 0.0
        for place in range(end):
            share = 1.0 if place < first_tied else (k - first_tied) / (end - first_tied)
            if by_distance and distances[query, place] > 0.0:
                share *= nearest / distances[query, place]
            shares[query, place] = share
            total += share
        for place in range(end):
            shares[query, place] /= total
    return shares


@kernel
def tally(distances: Array, classes: Array, shares: Array, n_classes: int) -> Array:
    """Each class's share of the vote. Of classes that draw, the one with the nearer rows gains `EDGE`."""
    votes = np.zeros((len(shares), n_classes))
    leading, nearby = np.empty(n_classes, np.bool_), np.empty(n_classes)
    for query in range(len(shares)):
        top, end = 0.0, 0
        for place in range(shares.shape[1]):
            if shares[query, place] > 0.0:
                votes[query, classes[query, place]] += shares[query, place]
                top, end = max(top, votes[query, classes[query, place]]), place + 1
        n_leading = 0
        for label in range(n_classes):
            leading[label] = votes[query, label] > top - EDGE / 2
            n_leading += leading[label]
        if n_leading > 1:
            for label in range(n_classes):
                votes[query, label] -= leading[label] * EDGE / (n_leading - 1)
            winner = _nearest_class(distances[query, :end], classes[query, :end], leading, nearby)
            votes[query, winner] += EDGE + EDGE / (n_leading - 1)
    return votes


@kernel
def _nearest_class(distances: Array, classes: Array, leading: Array, counts: Array) -> int:
    """Walk outwards, keeping the leading classes with the most rows at each distance. The first that is left wins."""
    counts[:], most = 0.0, 0.0
    for place in range(len(distances)):
        if leading[classes[place]]:
            counts[classes[place]] += 1.0
            most = max(most, counts[classes[place]])
        if place + 1 == len(distances) or distances[place + 1] > distances[place] * TIE:
            for label in range(len(leading)):
                leading[label] &= counts[label] == most
    winner = 0
    while not leading[winner]:
        winner += 1
    return winner

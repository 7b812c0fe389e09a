"""Turn neighbours into predictions that do not depend on the order of the training rows."""

import numpy as np

from oddsmith.learners.neighbors.shortlist import TIE
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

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


def tally(distances: Array, classes: Array, shares: Array, n_classes: int) -> Array:
    """Each class's share of the vote."""
    elect(distances, classes, shares, n_classes)  # for its side effect: it breaks any draw in `shares`
    cells = classes + n_classes * np.arange(len(classes))[:, None]
    return np.bincount(cells.ravel(), shares.ravel(), len(classes) * n_classes).reshape(-1, n_classes)


@kernel
def elect(distances: Array, classes: Array, shares: Array, n_classes: int) -> Array:
    """Each query's winning class. A draw goes to the class with the nearer rows, whose `shares` then gain `EDGE`."""
    n_queries, width = shares.shape
    winners, leaders = np.empty(n_queries, np.intp), np.empty(width, np.intp)
    votes = np.zeros(n_classes)  # each query clears only those that it used
    for query in range(n_queries):
        labels, top, end, n_leaders = classes[query], 0.0, 0, 0
        for place in range(width):
            if shares[query, place] > 0.0:
                votes[labels[place]] += shares[query, place]
                top, end = max(top, votes[labels[place]]), place + 1
        for place in range(end):  # a leading class is known by the place of its nearest row
            leaders[n_leaders] = place
            n_leaders += votes[labels[place]] > top - EDGE / 2
            votes[labels[place]] = 0.0
        if n_leaders > 1:
            for place in leaders[:n_leaders]:
                shares[query, place] -= EDGE / (n_leaders - 1)
            _keep_nearest(distances[query, :end], labels, leaders[:n_leaders], votes)
            shares[query, leaders[0]] += EDGE + EDGE / (n_leaders - 1)
        winners[query] = labels[leaders[0]]
    return winners


@kernel(borrow=True)
def _keep_nearest(distances: Array, labels: Array, leaders: Array, counts: Array) -> None:
    """Walk outwards, keeping the leaders with the most rows at each distance, and put the lowest label left first."""
    n_left = len(leaders)
    for place in range(len(distances)):
        counts[labels[place]] += 1.0
        if n_left > 1 and (place + 1 == len(distances) or distances[place + 1] > distances[place] * TIE):
            rivals, most = leaders[:n_left], -1.0
            for leader in rivals:
                count = counts[labels[leader]]
                if count > most:
                    most, n_left = count, 0
                if count == most:
                    leaders[n_left] = leader
                    n_left += 1
    for leader in leaders[:n_left]:
        if labels[leader] < labels[leaders[0]]:
            leaders[0] = leader
    for label in labels[: len(distances)]:
        counts[label] = 0.0

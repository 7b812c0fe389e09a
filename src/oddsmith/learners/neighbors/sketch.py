"""Exact search by filter and refine: only the rows that a cheap lower bound cannot rule out are measured.

A row's sketch is the row quantised to 16-bit integers. Each step towards it either brings rows no further apart
(centring, clipping, projecting) or moves them by a known amount (rounding), which `slack` covers. So a poor sketch can
cost time, but never a neighbour.
"""

import math
from typing import Any

import numpy as np

from oddsmith.core.matrix.vectors import aligned, read_only
from oddsmith.learners.neighbors.dense import distance_between, scan
from oddsmith.learners.neighbors.shortlist import GOLDEN, Nearest, Shortlists, in_order, offer, shortlists
from oddsmith.native.distances import LANES, QUERIES, compare
from oddsmith.native.intrinsics import trailing_zeros
from oddsmith.native.jit import kernel
from oddsmith.support.threads import even_ranges, parallel_map, serial_blas
from oddsmith.support.types import Array

RADIUS = 16_000  # differences fit 16 bits, and squared distances 31
CHUNK = 1024  # rows encoded at a time
MOST_DIRECTIONS = 192
MEASURING_COST = 60  # of a coordinate in a row fetched from memory, against one in a sketch
_NO_LIMIT = 2**31 - 1

# The rows' and the queries' sketches; then a p-norm, a stretch and a slack. Two rows at distance d have sketches
# within d * stretch + slack of each other, by that norm.
Sketches = tuple[Array, Array, float, float, float]


class Sketch:
    """The sketches of `X` under the p-norm, along orthonormal `directions` if any are given."""

    def __init__(self, X: Array, p: float, directions: Array | None = None) -> None:
        self.X, self.p, self.directions = X, p, directions
        n_columns = X.shape[1]
        self.width = n_columns if directions is None else directions.shape[1]
        nearest_norm = 2.0 if p >= 2 else 1.0
        self.norm = p if p in (0, math.inf) else nearest_norm  # the four that `compare` offers
        self.radius = float(min(RADIUS, 2**29 // n_columns) if self.norm == 1 else RADIUS)  # a sum must fit 31 bits
        self.centre, extent = _centre_and_extent(X, 2 if self.norm == 2 else math.inf)
        self.scale = self.radius / extent
        if p == 0:
            self.stretch, self.slack = 1.0, 0.5
        else:
            self.stretch = self.scale * n_columns ** max(1 / self.norm - 1 / p, 0) * (1 + 1e-6)
            self.slack = 1.01 * self.width ** (1 / self.norm)  # each of two rows is rounded by half a step
        if directions is not None:  # the worst rounding error of two float32 products
            self.slack += 2 * (n_columns + 4) * 2.0**-24 * math.sqrt(self.width) * RADIUS
        self.panels = aligned((-(-len(X) // LANES), (self.width + 1) // 2, LANES), np.int32)
        parallel_map(self._fill_panels, range(0, len(X), CHUNK))

    def search(self, queries: Array, k: int, width: int) -> Nearest:
        sketches = self.panels, self._encode(queries, QUERIES), self.norm, self.stretch, self.slack
        return _search(self.X, self.p, sketches, queries, k, width)

    def _fill_panels(self, start: int) -> None:
        codes = self._encode(self.X[start : start + CHUNK], LANES)
        panels = codes.reshape(-1, LANES, codes.shape[1]).transpose(0, 2, 1)
        self.panels[start // LANES :][: len(panels)] = panels

    def _encode(self, rows: Array, multiple: int) -> Array:
        """The rows' sketches, two coordinates to a word, padded with rows of zeros to a `multiple` of rows."""
        codes = np.zeros((len(rows) + -len(rows) % multiple, self.width + self.width % 2), np.int16)
        if self.norm == 0:
            _hash(rows, codes)
        else:
            points = np.empty(rows.shape, np.float32)
            _clip(rows, self.centre, self.scale, self.radius, self.norm == 2, points)
            _round(points if self.directions is None else points @ self.directions, codes)
        return codes.view(np.int32)


@kernel
def _search(X: Array, p: float, sketches: Sketches, queries: Array, k: int, width: int) -> Nearest:
    lists = shortlists(len(queries), k, width)
    limits = np.full(len(sketches[1]), -1, np.int32)  # the queries that pad the last tile pass nothing
    limits[: len(queries)] = _NO_LIMIT
    bounds, passed = np.empty((QUERIES, LANES), np.int32), np.empty(QUERIES, np.uint64)
    _filter_and_refine(X, p, sketches, queries, lists, (limits, bounds, passed))
    return in_order(lists)


@kernel(borrow=True)
def _filter_and_refine(
    X: Array, p: float, sketches: Sketches, queries: Array, lists: Shortlists, scratch: tuple[Array, ...]
) -> None:
    """Each query has a limit, which falls as nearer rows are found. A row whose bound exceeds it is too far."""
    panels, codes, norm, stretch, slack = sketches
    limits, bounds, passed = scratch
    stride = int(GOLDEN * len(panels))  # taken in order, sorted rows would each be nearer than the last
    while math.gcd(stride, len(panels)) > 1:
        stride += 1
    for turn in range(len(panels)):
        panel = turn * stride % len(panels)
        rows = panels[panel]
        for first in range(0, len(queries), QUERIES):
            at = np.uint64(first)  # unsigned, so that indexing checks no sign
            if not compare(norm, rows, codes[at], codes.shape[1], limits[at:], bounds, passed):
                continue
            for slot in range(QUERIES):
                query, lanes = first + slot, passed[slot]
                while lanes:
                    lane: Any = np.int64(trailing_zeros(lanes))
                    lanes &= lanes - np.uint64(1)
                    row = panel * LANES + lane
                    if row < len(X) and bounds[slot, lane] <= limits[query]:  # the limit may have fallen since
                        offer(lists, query, distance_between(X[row], queries[query], p), row)
                        reach = lists.limits[query] * stretch + slack
                        limits[query] = min(reach * reach if norm == 2.0 else reach, _NO_LIMIT)


def _sample(X: Array, count: int, seed: int) -> Array:
    return X if len(X) <= count else X[np.random.default_rng(seed).integers(len(X), size=count)]


def _centre_and_extent(X: Array, norm: float) -> tuple[Array, float]:
    """A ball that holds nearly all rows. Outliers are left outside, where they cannot coarsen the steps."""
    sample = _sample(X, 128, seed=0).astype(np.float64)
    centre = np.sort(sample, axis=0)[len(sample) // 2]
    with np.errstate(over="ignore"):
        sizes = np.sort(np.linalg.norm(sample - centre, norm, axis=1))
    extent = 2 * float(sizes[int(0.95 * len(sizes))] or sizes[-1])
    return centre, extent if 1e-150 < extent < 1e150 else 1.0


@kernel(reorder=True)
def _clip(rows: Array, centre: Array, scale: float, radius: float, to_ball: bool, points: Array) -> None:
    """Centre and scale each row, then move it to the nearest point of the ball, or cube, of this radius."""
    for row in range(len(rows)):
        factor, squares = scale, 0.0
        if to_ball:
            for column in range(len(centre)):
                squares += (rows[row, column] - centre[column]) ** 2
            factor = min(scale, radius / math.sqrt(squares))
        for column in range(len(centre)):
            points[row, column] = min(max((rows[row, column] - centre[column]) * factor, -radius), radius)


@kernel
def _round(points: Array, codes: Array) -> None:
    """Round to the nearest integer.

    `np.rint` would crash without AVX: LLVM 22 turns it, from float32 to int32, into a load that must be aligned.
    """
    for row in range(points.shape[0]):
        for column in range(points.shape[1]):
            value = points[row, column]
            codes[row, column] = np.int32(value + np.copysign(np.float32(0.5), value))


@kernel
def _hash(rows: Array, codes: Array) -> None:
    """Equal values get equal codes. Adding zero turns -0.0 into 0.0."""
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            bits = np.float64(rows[row, column] + 0.0).view(np.uint64)
            codes[row, column] = (bits * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(48)


def useful_directions(X: Array, k: int) -> Array | None:
    """As many principal directions as make a Euclidean search cheapest, or None if the columns themselves do.

    A trial decides, since variance misleads: a few directions can span distant clusters and say nothing within them.
    """
    centre, extent = _centre_and_extent(X, 2)

    def points(rows: Array) -> Array:
        clipped = np.empty(rows.shape, np.float32)
        _clip(read_only(rows), centre, 1 / extent, 1.0, True, clipped)
        return clipped

    probes = read_only(_sample(X, 16, seed=1).astype(np.float64))
    radii = _kth_distances(X, probes, min(k + 1, len(X))) / extent
    with serial_blas():
        directions = _principal_directions(points(_sample(X, 2048, seed=2)), min(X.shape[1] // 2, MOST_DIRECTIONS))
        others = points(_sample(X, 4096, seed=3)) @ directions
        passing = np.zeros(directions.shape[1])
        for probe, limit in zip(points(probes) @ directions, radii, strict=True):
            passing += (np.cumsum((others - probe) ** 2, axis=1) <= limit**2).mean(axis=0) / len(probes)
    costs = np.arange(1, len(passing) + 1) + passing * MEASURING_COST * X.shape[1]
    return np.ascontiguousarray(directions[:, : costs.argmin() + 1]) if costs.min() < 0.8 * X.shape[1] else None


def _kth_distances(X: Array, probes: Array, k: int) -> Array:
    nearest = parallel_map(lambda span: scan(X[slice(*span)], 2.0, probes, k, k)[0], even_ranges(len(X), 8))
    return np.sort(np.hstack(nearest), axis=1)[:, k - 1]


def _principal_directions(sample: Array, count: int) -> Array:
    """Approximate principal directions, by a randomised range finder. They are orthonormal before rounding."""
    sample = sample - sample.mean(axis=0)
    start = np.random.default_rng(0).standard_normal((len(sample), count), np.float32)
    basis = np.linalg.qr((sample.T @ (sample @ (sample.T @ start))).astype(np.float64)).Q
    along = sample @ basis.astype(np.float32)
    return (basis @ np.linalg.eigh((along.T @ along).astype(np.float64)).eigenvectors[:, ::-1]).astype(np.float32)

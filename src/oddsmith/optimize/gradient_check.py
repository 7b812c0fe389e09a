"""Compare a gradient with finite differences, in float64."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.types import Array

EPSILON = float(np.finfo(np.float64).eps)
SHRINK = 4.0  # from one step to the next
ORDERS = 4  # of Richardson extrapolation

Place = tuple[int, ...] | int


@dataclass(frozen=True)
class GradientCheck:
    """A place is a coordinate of x (a tuple, unless x is a vector), or the number of a random direction."""

    ok: bool
    error: float  # the largest |a − b| / (|a| + |b|), net of what rounding hides
    worst: Place
    kinks: tuple[Place, ...]  # where the slopes to left and right differ, and the gradient lies between them
    claimed: Array  # the slope at each place, by the gradient
    measured: Array  # and by differences
    by_direction: bool

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        unit = "direction" if self.by_direction else "coordinate"
        kinks = f" f has a kink at {unit} {', '.join(map(str, self.kinks))}." if self.kinks else ""
        return (
            f"The gradient is {'right' if self.ok else 'wrong'}. Its worst {unit} is {self.worst}: it gives "
            f"{self.claimed[self.worst]:.9g} and differences give {self.measured[self.worst]:.9g}, "
            f"a relative error of {self.error:.2g}.{kinks}"
        )


class _Slope(NamedTuple):
    value: float
    doubt: float  # an estimate of its error


def check_gradient(
    f: Callable[[Array], Any],
    gradient: Callable[[Array], Any] | Array,
    x: Any,
    *,
    sides: int = 2,
    directions: int | None = None,
    threshold: float = 1e-6,
    seed: int = 0,
) -> GradientCheck:
    """Check `gradient` (a function, or its value at `x`) against differences of the scalar function `f`.

    Every coordinate is checked, or else a number of random `directions`. With `sides=1`, f is only evaluated ahead of
    x. With `sides=2`, any slope between the left and right ones is accepted at a kink. The step is chosen afresh
    for each coordinate.
    """
    if sides not in (1, 2):
        raise OptionError(f"sides must be 1 or 2, not {sides!r}.")
    if directions is not None and directions < 1:
        raise OptionError(f"directions must be at least 1, or None to check each coordinate, not {directions!r}.")
    point = np.array(x, dtype=np.float64)
    claim = np.asarray(gradient(point.copy()) if callable(gradient) else gradient, dtype=np.float64)
    _require_comparable(np.asarray(f(point.copy())), claim, point)

    rows = []
    for direction in _directions(point, directions, seed):
        moved = direction != 0
        claimed = float(claim.ravel()[moved] @ direction[moved])
        line = _line(f, point, direction.reshape(point.shape))
        rows.append((claimed, *_compare(line, _steps(np.abs(point.ravel()[moved])), claimed, sides, threshold)))
    shape = (directions,) if directions else point.shape or (1,)
    claims, measures, errors, kinked = (np.reshape(column, shape) for column in zip(*rows, strict=True))

    def place(flat: Any) -> Place:
        return int(flat) if len(shape) == 1 else tuple(map(int, np.unravel_index(flat, shape)))

    error, kinks = float(errors.max()), tuple(map(place, np.flatnonzero(kinked)))
    return GradientCheck(error <= threshold, error, place(errors.argmax()), kinks, claims, measures, bool(directions))


def _require_comparable(value: Array, claim: Array, point: Array) -> None:
    if point.size == 0:
        raise DataError("x is empty, so there is nothing to check.")
    if value.size != 1 or not np.isfinite(value).all():
        raise DataError(f"f must return one finite number at x, but it returned {value!r}.")
    if value.dtype in (np.float16, np.float32):
        raise DataError(f"f returned {value.dtype}, which has too few digits to difference. Compute it in float64.")
    if np.squeeze(claim).shape != np.squeeze(point).shape:
        raise DataError(f"The gradient has shape {claim.shape}, but x has shape {point.shape}. They must match.")


def _directions(point: Array, count: int | None, seed: int) -> Iterator[Array]:
    random = np.random.default_rng(seed)
    for index in range(count or point.size):
        direction = random.standard_normal(point.size) if count else np.eye(1, point.size, index)[0]
        yield direction / np.linalg.norm(direction)


def _line(f: Callable[[Array], Any], point: Array, direction: Array) -> Callable[[float], float]:
    """f along a direction, and NaN where a trial step has left its domain."""

    @cache
    def value_at(step: float) -> float:
        try:
            with np.errstate(all="ignore"):
                return float(np.asarray(f(np.asarray(point + step * direction))).item())
        except (ArithmeticError, ValueError):
            return np.nan

    return value_at


def _steps(sizes: Array) -> Array:
    """From large to small, spanning both 1 and the size of x. Powers of two keep x + step exact."""
    largest = float(sizes.max()) or 1.0
    top, bottom = np.floor(np.log2([max(largest, 1.0) / 16, max(min(largest, 1.0) * 1e-13, 4 * EPSILON * largest)]))
    return 2.0 ** np.arange(top, bottom, -np.log2(SHRINK))


def _compare(
    line: Callable[[float], float], steps: Array, claimed: float, sides: int, threshold: float
) -> tuple[float, float, bool]:
    """The measured slope, the claim's error, and whether there is a kink."""
    if not np.isfinite(claimed):
        return _differentiate(line, steps, 1, 0, threshold).value, np.inf, False
    slope = _differentiate(line, steps, 1, 1 - sides, threshold)
    error = _error(claimed, slope)
    if sides == 2:
        low, high = sorted(_differentiate(line, steps, *ends, threshold) for ends in ((1, 0), (0, -1)))
        if high.value - low.value > low.doubt + high.doubt + threshold * (abs(low.value) + abs(high.value)):
            nearest = low if claimed < low.value else high if claimed > high.value else _Slope(claimed, 0.0)
            error = _error(claimed, nearest)
            return nearest.value, error, error <= threshold
    return slope.value, error, False


def _error(claimed: float, slope: _Slope) -> float:
    if not np.isfinite(slope.doubt):
        return np.inf
    excess = abs(claimed - slope.value) - slope.doubt
    return excess / (abs(claimed) + abs(slope.value)) if excess > 0 else 0.0


def _differentiate(line: Callable[[float], float], steps: Array, ahead: int, behind: int, threshold: float) -> _Slope:
    """The surest entry of a Richardson table of differences, which never looks at the slope being checked.

    Large steps can agree by chance, having jumped over a feature of f. So an estimate is dropped when a smaller step
    contradicts it, and the steps shrink until rounding would hide any contradiction.
    """
    power = SHRINK ** (ahead - behind)  # central differences err in even powers of the step only
    best = _Slope(np.nan, np.inf)
    previous: list[float] = []
    for step in steps:
        high, low = line(ahead * step), line(behind * step)
        row = [(high - low) / ((ahead - behind) * step)]
        rounding = 8 * EPSILON * (abs(high) + abs(low)) / step
        for order, coarser in enumerate(previous[:ORDERS], 1):
            row.append(row[-1] + (row[-1] - coarser) / (power**order - 1))
            slope = _Slope(row[-1], abs(row[-1] - coarser) + rounding)
            if slope.doubt < best.doubt or abs(slope.value - best.value) > 1e3 * (slope.doubt + best.doubt):
                best = slope
        previous = row if np.isfinite(row[0]) else []
        if rounding > max(best.doubt, threshold * abs(best.value) / 100) and best.value != 0:
            break
    return best

"""An encoder's arithmetic, written out so that it can be rendered in another language.

A `Formula` is a weighted sum of products of factors. There are four kinds of factor, and each reads one column.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.features.table.categories import LevelIndex
    from oddsmith.features.table.sources import Source


class Number(NamedTuple):
    """A column of numbers, or of dates as days."""

    column: str
    gaps: tuple[tuple[float, float], ...] = ()  # closed intervals whose values are read as missing


class Stretch(NamedTuple):
    """(clip(number) − clip(fill)) / unit, clipping to `low` and `high`. It is 0 where the number is missing."""

    number: Number
    fill: float
    low: float
    high: float
    unit: float
    is_compressed: bool = False  # whether asinh is taken of that

    @property
    def origin(self) -> float:
        return min(max(self.fill, self.low), self.high)


class Within(NamedTuple):
    """1 where the number is from `low` to `high`."""

    number: Number
    low: float
    high: float


class Gap(NamedTuple):
    """1 where the number is missing."""

    number: Number


class Level(NamedTuple):
    """1 where `among` finds the source's level at this place."""

    source: "Source"
    among: "LevelIndex"
    place: int


Factor: TypeAlias = Stretch | Within | Gap | Level
Product: TypeAlias = tuple[Factor, ...]  # of up to two factors; with none it is 1


@dataclass(frozen=True)
class Formula:
    weights: dict[Product, Any]  # each a number, or an array with one for each output
    __array_ufunc__ = None  # so that NumPy's numbers leave the arithmetic to this class

    @classmethod
    def of(cls, *factors: Factor) -> "Formula":
        return cls({factors: 1.0})

    @classmethod
    def sum(cls, formulas: Iterable["Formula"]) -> "Formula":
        """Products whose weights cancel are left out."""
        total: dict[Product, Any] = {}
        for formula in formulas:
            for product, weight in formula.weights.items():
                total[product] = total[product] + weight if product in total else weight
        return cls({product: weight for product, weight in total.items() if np.count_nonzero(weight)})

    @classmethod
    def weighted(cls, formulas: Iterable["Formula"], weights: Array) -> "Formula":
        return cls.sum(formula * weight for formula, weight in zip(formulas, weights, strict=True))

    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for product in self.weights for factor in product))

    def __add__(self, other: "Formula | float | Array") -> "Formula":
        return Formula.sum([self, other if isinstance(other, Formula) else Formula({(): other})])

    def __sub__(self, other: "Formula | float | Array") -> "Formula":
        return self + other * -1.0

    def __mul__(self, other: "Formula | float | Array") -> "Formula":
        if not isinstance(other, Formula):
            return Formula({product: weight * other for product, weight in self.weights.items()})
        return Formula.sum(
            Formula({first + second: weight * own for second, own in other.weights.items()})
            for first, weight in self.weights.items()
        )


UNITY = Formula.of()


def clipped(number: Number, fill: float, low: float, high: float, origin: float, unit: float) -> Formula:
    """(clip(number, low, high) − origin) / unit, with `fill` for a missing number."""
    stretch = Stretch(number, fill, low, high, unit)
    return Formula.of(stretch) * float(low < high) + (stretch.origin - origin) / unit

"""Where an encoder's values come from: a column, or one aspect of a date."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from oddsmith.features.encoder import Encoder, InputRows
from oddsmith.features.formulas import Number
from oddsmith.support.types import Array

CALENDAR = {
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "hour": tuple(f"{hour:02}" for hour in range(24)),
}
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday


@dataclass(frozen=True)
class Source:
    column: str
    aspect: Literal["", "day", "month", "weekday", "hour"] = ""  # empty unless the column holds dates
    far_values: tuple[float, ...] = field(default=(), compare=False)  # read as missing, like the placeholder −999

    @property
    def name(self) -> str:
        return f"{self.column} {self.aspect}" if self.aspect in CALENDAR else self.column

    def numbers(self, rows: InputRows) -> Array:
        """Float64, with NaN where missing. A date is its count of days since 1970."""
        numbers = rows.get_column(self.column).to_numpy()
        if self.far_values:
            return np.where(find_values(np.array(self.far_values), numbers) >= 0, np.nan, numbers)
        return numbers

    @property
    def number(self) -> Number:
        """What `numbers` gives, in a formula."""
        return Number(self.column, tuple(span for own in spans_of(np.array(self.far_values)) for span in own))

    def levels(self, rows: InputRows) -> pl.Series:
        """Strings or an Enum of them, empty where missing."""
        if not self.aspect:
            return rows.get_column(self.column)
        days, names = self.numbers(rows), CALENDAR[self.aspect]
        hours = np.round(np.nan_to_num(days) * 86400).astype(np.int64) // 3600
        if self.aspect == "month":
            counted = hours.astype("datetime64[h]").astype("datetime64[M]").astype(np.int64)
        else:
            counted = hours if self.aspect == "hour" else hours // 24 + EPOCH_WEEKDAY
        places = np.where(np.isnan(days), len(names), counted % len(names))
        return pl.Series([*names, ""], dtype=pl.Enum([*names, ""])).gather(places)

    def show(self, value: float) -> str:
        """A number as it appears in a term's name."""
        if self.aspect == "day":
            return str(np.datetime64(round(value * 86400), "s")).removesuffix("T00:00:00")
        return f"{value:.12g}"


def count_reached(marks: Array, values: Array) -> Array:
    """How many marks each value is at or above. With so few, this beats a binary search, whose branches mispredict."""
    return (values >= marks[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.intp)


def find_values(known: Array, values: Array) -> Array:
    """Each value's place among up to 255 ascending `known` ones, or −1. A number equals its own float32 form."""
    places = count_reached(known[:-1] / 2 + known[1:] / 2, values)
    with np.errstate(over="ignore"):
        narrowed, rounded = known.astype(np.float32), values.astype(np.float32)
    inexact = (known % 1 != 0) & (narrowed != 0)  # the other numbers are the same in either precision, or far apart
    nearest = known[places]
    same = (nearest == values) | (inexact[places] & ((narrowed[places] == values) | (nearest == rounded)))
    return np.where(same, places, -1)


def spans_of(known: Array) -> list[list[tuple[float, float]]]:
    """For each of the `known` values, the closed intervals in which `find_values` finds it."""
    spans, middles = [], known[:-1] / 2 + known[1:] / 2
    lowest, highest = np.r_[-np.inf, middles], np.r_[np.nextafter(middles, -np.inf), np.inf]
    for place, value in enumerate(known.tolist()):
        with np.errstate(over="ignore"):
            narrowed = np.float32(value)
        if float(narrowed) == value:  # then all that rounds to it may be found
            halfway = (np.nextafter(narrowed, np.array([-np.inf, np.inf], np.float32)).astype(float) + value) / 2
            ends = np.r_[halfway, np.nextafter(halfway, value)].clip(lowest[place], highest[place])
        else:
            ends = np.array([float(narrowed)])
        found = [value, *ends[find_values(known, ends) == place].tolist()]
        spans.append([(min(found), max(found))] if float(narrowed) == value else [(own, own) for own in found])
    return spans


@dataclass(frozen=True)
class SourceEncoder(Encoder):
    """An encoder of one source. By default it has a single term."""

    source: Source

    @property
    def name(self) -> str:
        return self.source.column

    def groups(self) -> list[tuple[str, int]]:
        return [("linear", 1)]

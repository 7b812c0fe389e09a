"""Where an encoder's values come from: a column, or one aspect of a date."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from oddsmith.features.encoder import Encoder, Rows
from oddsmith.support.types import Array

CALENDAR = {
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
}
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday


@dataclass(frozen=True)
class Source:
    column: str
    aspect: Literal["", "day", "month", "weekday"] = ""  # empty unless the column holds dates

    @property
    def name(self) -> str:
        return f"{self.column} {self.aspect}" if self.aspect in CALENDAR else self.column

    def numbers(self, rows: Rows) -> Array:
        """Float64, with NaN where missing. A date is its count of days since 1970."""
        return rows.get_column(self.column).to_numpy()

    def levels(self, rows: Rows) -> pl.Series:
        """Strings, empty where missing."""
        if not self.aspect:
            return rows.get_column(self.column)
        days, names = self.numbers(rows), CALENDAR[self.aspect]
        whole = np.floor(np.nan_to_num(days)).astype(np.int64)
        if self.aspect == "month":
            counted = whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        else:
            counted = whole + EPOCH_WEEKDAY
        return pl.Series([*names, ""]).gather(np.where(np.isnan(days), len(names), counted % len(names)))

    def show(self, value: float) -> str:
        """A number as it appears in a term's name."""
        if self.aspect == "day":
            return str(np.datetime64(round(value * 86400), "s")).removesuffix("T00:00:00")
        return f"{value:.12g}"


@dataclass(frozen=True)
class SourceEncoder(Encoder):
    source: Source

    @property
    def name(self) -> str:
        return self.source.column

    def groups(self) -> list[tuple[str, int]]:
        return [("linear", 1)]

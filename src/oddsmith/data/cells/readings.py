"""Cells that two conventions read differently, and the error for cells that neither can read."""

import shlex
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.table import Table
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import printable, quoted
from oddsmith.support.types import Array

_STRAYS_SHOWN = 4


class TwoReadings(NamedTuple):
    """Cells read under each of two conventions, such as 1,234 with either decimal mark. NaN where one fails."""

    values: dict[str, Array]  # by the convention's name
    missing: Array

    def evidence(self) -> set[str]:
        """The conventions that alone can read some cell."""
        (first, one), (second, other) = ((name, ~np.isnan(values)) for name, values in self.values.items())
        return {name for name, only in ((first, one & ~other), (second, other & ~one)) if only.any()}

    def ambiguous(self) -> Array:
        one, other = self.values.values()
        return (one < other) | (one > other)

    def readable(self) -> Array:
        return ~np.isnan(np.fmax(*self.values.values()))

    def choose(self, given: str | None, learnt: str) -> str | None:
        """The convention `given` by the user, else proved by the cells, else `learnt`. None if it cannot be told."""
        evidence = self.evidence()
        if given or len(evidence) == 1:
            return given or evidence.pop()
        if learnt or (not evidence and self.ambiguous().any()):
            return learnt or None
        return min(self.values, key=lambda name: int(np.isnan(self.values[name]).sum()))


def agreed(conventions: set[str]) -> str:
    """The only convention that was found, or "" if there were none or several."""
    return min(conventions) if len(conventions) == 1 else ""


def argument(text: str) -> str:
    """`text` as it would be typed after an option."""
    return printable(shlex.quote(text))


def missing_remedy(cell: str) -> str:
    return f"If that marks a missing value, pass --missing {argument(cell.strip()[:60])}."


def stray_error(table: Table, cells: pl.Series, stray: Array, expected: str, remedy: str) -> DataError:
    """Names the first `stray` cell and, if there are more, says how many and which are the commonest."""
    row, count = int(stray.argmax()), int(stray.sum())
    message = f"expected {expected}, found {quoted(str(cells[row]))}."
    if count > 1:
        tally = cells.filter(stray).cast(pl.String).alias("cell").value_counts()
        commonest = tally.sort("count", "cell", descending=[True, False]).head(_STRAYS_SHOWN)
        shown = ", ".join(f"{quoted(cell, 30)} ({times:,})" for cell, times in commonest.iter_rows())
        message += f" In all, {count:,} of {len(cells):,} cells cannot be read. The commonest: {shown}."
    return table.fault(row, cells.name, f"{message}\n{remedy}")

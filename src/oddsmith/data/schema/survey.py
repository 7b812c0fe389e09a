"""What a column holds, in a summary of bounded size that grows batch by batch."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import filterfalse, islice
from typing import TypeVar

import numpy as np
import polars as pl

from oddsmith.data.cells import dates, numbers
from oddsmith.data.cells.distinct import Distinct, DistinctCount
from oddsmith.data.cells.notations import find_notation, plainly
from oddsmith.data.cells.words import as_strings, is_scalar, tidy_level
from oddsmith.data.limits import MAX_CELL_BYTES
from oddsmith.data.table import Table
from oddsmith.support.types import Array

Value = TypeVar("Value")

FEW = 32  # how many distinct values are remembered
_NO_THOUSANDS = r"\.(?:[0-9]{1,2}|[0-9]{4,})\b|\b(?:0|[0-9]{4,})\."  # a point that, unlike in 1.234, must be decimal
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_MAYBE_FIGURE = rf"^\s*(?:[^A-Za-z]|{numbers.CURRENCY})|\d\D+\d|\d{{4}}"  # every number and date, but not "a12"
_PROBE = 2_000  # values that are looked at where an estimate will do
_MOST_KNOWN_BYTES = 1 << 18
_WORD, _NUMBER, _DATE, _MISSING, _NEW = 0, 1, 2, 4, 8  # the sorts of cell, as bits


def _remember(known: set[Value], values: Iterable[Value]) -> None:
    known.update(islice(filterfalse(known.__contains__, values), max(FEW - len(known), 0)))


def require_small_cells(table: Table, cells: pl.Series) -> None:
    if cells.dtype == pl.String and cells.estimated_size() > MAX_CELL_BYTES:
        huge = (cells.str.len_bytes() > MAX_CELL_BYTES).arg_true()
        if len(huge):
            message = f"this cell is larger than the limit of {MAX_CELL_BYTES >> 20} MB. Shorten it, or split it up."
            raise table.fault(huge[0], cells.name, message)


def _sample(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    return cells.gather_every(len(cells) // _PROBE + 1).str.head(200).str.strip_chars()


def _has_figures(sample: pl.Series) -> bool:
    """Whether some cells are numbers or dates. If none is, too few of the column's are to affect its kind."""
    sample = plainly(sample, find_notation(sample.filter(sample.str.contains("[0-9]")).unique()))
    return any(reader.read_both_ways(sample, ()).readable().any() for reader in (numbers, dates))


def _mean_words(sample: pl.Series, missing: Collection[str]) -> float:
    """Two characters of a script that has no spaces count as a word."""
    words = sample.str.count_matches(r"\s+").to_numpy() + 1
    filled = np.maximum(words, sample.str.count_matches(_UNSPACED).to_numpy() / 2)[
        ~numbers.missing_cells(sample, missing)
    ]
    return float(filled.mean()) if len(filled) else 1.0


@dataclass
class Survey:
    """Counts are of rows. A cell is missing, a number, a date or a word; 20240131 is both a number and a date."""

    filled: int = 0
    missing: int = 0
    numbers: int = 0
    dates: int = 0
    distinct_count: DistinctCount = field(default_factory=DistinctCount)  # of numbers, only if whole and spread out
    words: float = 0.0  # in all the cells together
    length: float = 0.0  # words in a cell, when last measured
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True
    rising: bool = True  # whether each number is larger than the one before
    padded: str = ""  # a whole number that is written with a leading zero
    notation: str = ""
    typed: str = ""  # "category" or "nested", if a frame's own type says so
    values: set[str] = field(default_factory=set)  # some levels, with those that mark a missing value
    number_values: set[float] = field(default_factory=set)
    strays: set[str] = field(default_factory=set)  # some cells that are not numbers
    known: dict[str | None, int] = field(default_factory=dict)  # the sorts of cells that need no second look
    currencies: set[str] = field(default_factory=set)
    decimals: set[str] = field(default_factory=set)  # the decimal marks that some cell proves
    orders: set[str] = field(default_factory=set)  # likewise, the orders of day and month

    def add(self, table: Table, cells: pl.Series) -> None:
        missing = table.reading.missing
        if not is_scalar(cells):
            self.typed = "nested"
        elif dates.is_dated(cells):
            self._count(len(cells) - cells.null_count(), cells.null_count())
            self.dates += len(cells) - cells.null_count()
            _remember(self.values, [tidy_level(cell) for cell in as_strings(cells.unique().head(FEW)).to_list()])
        else:
            if isinstance(cells.dtype, pl.Categorical | pl.Enum):
                self.typed = "category"
            require_small_cells(table, cells)
            plain = numbers.read_plain(table, cells, missing)
            if plain is None or np.isnan(plain).all():
                self._add_written(table.distinct(cells), missing)
            else:
                self._add_plain(table, cells, numbers.without_sentinels(plain, missing))

    def join(self, other: "Survey") -> None:
        """Take in the survey of other rows."""
        self._count(other.filled, other.missing)
        self.distinct_count = self.distinct_count.joined(other.distinct_count)
        self.numbers += other.numbers
        self.dates += other.dates
        self.words += other.words
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.whole, self.rising = self.whole and other.whole, self.rising and other.rising
        self.padded, self.typed = self.padded or other.padded, self.typed or other.typed
        self.notation = self.notation or other.notation
        for name in ("values", "number_values", "strays", "currencies", "decimals", "orders"):
            _remember(getattr(self, name), sorted(getattr(other, name)))

    @property
    def distinct(self) -> int:
        return self.distinct_count.size

    def look_alikes(self) -> list[str]:
        """Among few levels, those that differ from another only in letter case or by a full stop."""
        keys = {level: level.lower().removesuffix(".") for level in self.values if len(level) > 1}
        counts = Counter(keys.values())
        return sorted(level for level, key in keys.items() if counts[key] > 1 and len(self.values) < FEW)

    def _count(self, filled: int, missing: int) -> None:
        self.filled += filled
        self.missing += missing

    def _add_plain(self, table: Table, cells: pl.Series, values: Array) -> None:
        absent = np.isnan(values)
        present = values[~absent] if absent.any() else values
        self._count(len(present), len(values) - len(present))
        self.numbers += len(present)
        if len(present) < len(values):
            self.values.add("")
        if len(present) == 0:
            return
        self._add_numbers(present)
        if not self.whole:
            if "." not in self.decimals and (_show_decimal_point(cells) if cells.dtype == pl.String else table.parsed):
                self.decimals.add(".")
            return
        if self.high - self.low > len(present) / 4:
            self.distinct_count = self.distinct_count.joined(DistinctCount.of(pl.Series(present).unique()))
        if self.low >= 19000101 and self.high <= 20991231:
            days = dates.calendar_days(present // 10_000, present // 100 % 100, present % 100)
            self.dates += int(np.count_nonzero(~np.isnan(days)))
        if cells.dtype == pl.String and not self.padded:
            self._find_padding(cells)

    def _find_padding(self, cells: pl.Series) -> None:
        if len(padded := cells.filter(cells.str.contains(numbers.PADDED))):
            self.padded = padded[0].strip()

    def _add_numbers(self, present: Array) -> None:
        start = present[:_PROBE]
        self.rising = self.rising and present[0] > self.high and bool((start[1:] > start[:-1]).all())
        self.whole = self.whole and all(bool((part == np.rint(part)).all()) for part in (start, present))
        low, high = float(present.min()), float(present.max())
        self.low, self.high = min(self.low, low), max(self.high, high)
        if len(self.number_values) < FEW:
            _remember(self.values, [f"{value + 0.0!r}".removesuffix(".0") for value in (low, high)])
            _remember(self.number_values, [low, high, *np.unique(start)[:FEW].tolist()])

    def _add_written(self, distinct: Distinct, missing: Collection[str]) -> None:
        """Look at each distinct cell once, and not again in later batches if there are few."""
        few = distinct.cells.to_list() if len(distinct.cells) < _PROBE else []
        sorts = np.array([self.known.get(cell, _NEW) for cell in few]) if few else np.full(len(distinct.cells), _NEW)
        if (new := sorts == _NEW).any():
            sample = _sample(distinct.column)
            sorts[new] = self._sort(distinct.cells.filter(new), sample, missing)
            self.length = _mean_words(sample, missing)
            if few and len(self.known) < _PROBE and distinct.cells.estimated_size() < _MOST_KNOWN_BYTES:
                self.known.update(zip(few, sorts.tolist(), strict=True))
        n_numbers, n_dates, n_missing = (int(distinct.counts @ (sorts & s > 0)) for s in (_NUMBER, _DATE, _MISSING))
        self._count(len(distinct.column) - n_missing, n_missing)
        self.numbers, self.dates = self.numbers + n_numbers, self.dates + n_dates
        self.words += self.length * (len(distinct.column) - n_missing)

    def _sort(self, cells: pl.Series, sample: pl.Series, missing: Collection[str]) -> Array:
        """The sort of each of these different cells. What else they show is noted."""
        heads = cells.str.head(64)
        absent = numbers.missing_cells(heads, missing)
        sorts = np.where(absent, _MISSING, _WORD)
        _remember(self.values, [tidy_level(cell, missing)[:200] for cell in cells.head(2 * FEW).to_list()])
        self.distinct_count = self.distinct_count.joined(DistinctCount.of(cells.filter(~absent)))
        figures = ~absent & ((cells.str.len_bytes() < 64) & heads.str.contains("[0-9]")).fill_null(False).to_numpy()
        written = cells.filter(figures)
        if written.str.contains(_MAYBE_FIGURE).any() and (len(cells) < _PROBE or _has_figures(sample)):
            if not (self.notation or self.numbers or self.dates):
                self.notation = find_notation(written)
            sorts[figures] = self._sort_figures(plainly(written, self.notation))
        strays = heads.filter(sorts & (_NUMBER | _MISSING) == 0)
        _remember(self.strays, strays.bottom_k(FEW).sort().str.strip_chars().to_list())
        return sorts

    def _sort_figures(self, cells: pl.Series) -> Array | int:
        if dates.read_iso(cells) is not None:
            return _DATE
        as_numbers = numbers.read_both_ways(cells, ())
        is_number = as_numbers.readable()
        self.decimals |= as_numbers.evidence()
        if is_number.any():
            values = as_numbers.values
            first, second = (values[","], values["."]) if self.decimals == {","} else (values["."], values[","])
            self._add_numbers(np.sort(np.where(np.isnan(first), second, first)[is_number]))
            self.rising = False
            self._find_padding(cells)
            _remember(self.currencies, numbers.currencies(cells.filter(is_number)).drop_nulls().unique())
        if is_number.all():
            return _NUMBER
        as_dates = dates.read_both_ways(cells, ())
        self.orders |= as_dates.evidence()
        return _NUMBER * is_number + _DATE * as_dates.readable()


def _show_decimal_point(cells: pl.Series) -> bool:
    """The first few cells mostly settle it, which spares each column of a wide table a call into Polars."""
    first = " ".join(filter(None, cells.head(FEW).to_list()))
    return bool(re.search(_NO_THOUSANDS, first) or cells.head(_PROBE).str.contains(_NO_THOUSANDS).any())

"""What a column holds, in a summary of bounded size that grows batch by batch."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import filterfalse, islice
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from oddsmith.data.cells import dates, numbers, times
from oddsmith.data.cells.dates import Timestamps
from oddsmith.data.cells.distinct import Distinct
from oddsmith.data.cells.notations import ABBREVIATED, CURRENCY, TRUTH, find_notation, without_notation
from oddsmith.data.cells.numbers import NumberFormat
from oddsmith.data.cells.words import as_strings, is_scalar, is_tag_list, missing_cells, tidy_level, value_key
from oddsmith.data.limits import MAX_CELL_BYTES
from oddsmith.data.schema.texture import Texture, texture_of
from oddsmith.data.table import Table
from oddsmith.support.types import Array

Value = TypeVar("Value")

FEW = 32  # how many distinct values are remembered
_NO_THOUSANDS = r"\.(?:[0-9]{1,2}|[0-9]{4,})\b|\b(?:0|[0-9]{4,})\."  # a point that, unlike in 1.234, must be decimal
_MAYBE_FIGURE = rf"^\s*(?:[^A-Za-z]|{CURRENCY}|P[0-9T])|\d\D+\d|\d{{4}}"  # every number and date, but not "a12"
_PROBE = 2_000  # values that are looked at where an estimate will do
_LONGEST_FIGURE = 64  # bytes of a number or a date
_MOST_KNOWN_BYTES = 1 << 18
_HASHES = 4096  # the smallest of them estimate the number of distinct values, with a standard error of 1.6%
_EXACT_FLOATS = 2.0**53  # whole numbers from here on lose digits as floats
_OPEN_ENDS = (10101, 99991231)  # the compact dates that stand for "always" and "never"
_WORD, _NUMBER, _DATE, _MISSING, _NEW = 0, 1, 2, 4, 8  # the sorts of cell, as bits


class DistinctCount(NamedTuple):
    """The number of different values in all batches, from their smallest hashes. It is exact while they are few."""

    size: int = 0
    hashes: Array = np.empty(0, np.uint64)

    @staticmethod
    def of(different: pl.Series) -> "DistinctCount":
        hashes = different.hash().to_numpy()
        return DistinctCount(len(hashes), np.partition(hashes, _HASHES)[:_HASHES] if len(hashes) > _HASHES else hashes)

    def joined(self, other: "DistinctCount") -> "DistinctCount":
        """Sizes add up, unless the hashes show that values recur."""
        hashes, total = np.union1d(self.hashes, other.hashes)[:_HASHES], self.size + other.size
        if len(hashes) < _HASHES:
            return DistinctCount(len(hashes), hashes)
        estimate = int(_HASHES * 2.0**64 / hashes[-1])
        return DistinctCount(estimate if estimate < 0.92 * total else total, hashes)


def _remember(known: set[Value], values: Iterable[Value]) -> None:
    known.update(islice(filterfalse(known.__contains__, values), max(FEW - len(known), 0)))


def require_small_cells(table: Table, cells: pl.Series) -> None:
    if cells.dtype == pl.String and cells.estimated_size() > MAX_CELL_BYTES:
        huge = (cells.str.len_bytes() > MAX_CELL_BYTES).arg_true()
        if len(huge):
            message = f"this cell is larger than the limit of {MAX_CELL_BYTES >> 20} MB. Shorten it, or split it up."
            raise table.fault(huge[0], cells.name, message)


def _beginnings(cells: pl.Series) -> pl.Series:
    return cells.str.head(200).str.strip_chars()


def _sample(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    return _beginnings(cells.gather_every(len(cells) // _PROBE + 1))


def _has_figures(sample: pl.Series) -> bool:
    """Whether some cells are numbers or dates. If none is, too few of the column's are to affect its kind."""
    if (sample := sample.filter((sample.str.len_bytes() < _LONGEST_FIGURE) & sample.str.contains(r"\d"))).is_empty():
        return False
    if dates.parse_iso(sample) or find_notation(sample.unique()):
        return True
    readings = numbers.read_both_ways(sample, ()), dates.read_both_ways(sample, (), first_year=0)[0]
    return any(reading.readable().any() for reading in readings)


@dataclass
class Survey:
    """Counts are of rows. A cell is missing, a number, a date or a word; 20240131 is both a number and a date."""

    filled: int = 0
    missing: int = 0
    numbers: int = 0
    dates: int = 0
    distinct_count: DistinctCount = field(default_factory=DistinctCount)  # of numbers, only if whole and spread out
    texture: Texture = field(default_factory=Texture)  # of the latest cells that were looked at
    texture_totals: Array = field(default_factory=lambda: np.zeros(len(Texture())))
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True
    rising: bool = True  # whether each number is larger than the one before
    padded: str = ""  # a whole number that is written with a leading zero
    long: str = ""  # a whole number that has too many digits for a float
    notation: str = ""  # DURATION stands for times of every form
    typed: str = ""  # "category", "text" or "nested", if a frame's own type says so
    order: tuple[str, ...] = ()  # of the levels, if a frame's own type gives one
    values: set[str] = field(default_factory=set)  # some levels, with those that mark a missing value
    number_values: set[float] = field(default_factory=set)
    strays: set[str] = field(default_factory=set)  # some cells that are not numbers
    known: dict[str | None, int] = field(default_factory=dict)  # the sorts of the cells seen so far, if few
    symbols: set[str] = field(default_factory=set)  # the percent sign and currencies
    marks: set[str] = field(default_factory=set)  # the points and commas that occur in numbers
    decimals: set[str] = field(default_factory=set)  # the decimal marks that some cell proves
    orders: set[str] = field(default_factory=set)  # likewise, the orders of day and month
    time_forms: set[str] = field(default_factory=set)
    zones: set[str] = field(default_factory=set)
    daily_offsets: set[tuple[float, float]] = field(default_factory=set)
    years: set[int] = field(default_factory=set)  # as written, so 24 is not 2024

    def add(self, table: Table, cells: pl.Series) -> None:
        missing = table.reading.missing
        if not is_scalar(cells):
            self.typed = "text" if is_tag_list(cells) and self.typed != "nested" else "nested"
        elif dates.is_dated(cells) or times.is_timed(cells):
            self._add_temporal(cells)
        else:
            if isinstance(cells.dtype, pl.Categorical | pl.Enum):
                self.typed = "category"
            if isinstance(cells.dtype, pl.Enum) and not self.order:
                self.order = tuple(map(tidy_level, cells.dtype.categories))
            if cells.name in table.percentages:
                self.symbols.add(numbers.SHOWN_PERCENT)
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
        self.texture_totals = self.texture_totals + other.texture_totals
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.whole, self.rising = self.whole and other.whole, self.rising and other.rising
        for name in ("padded", "long", "notation", "typed", "order"):
            setattr(self, name, getattr(self, name) or getattr(other, name))
        for name in ("values", "number_values", "strays"):
            _remember(getattr(self, name), sorted(getattr(other, name)))
        for name in ("symbols", "marks", "decimals", "orders", "time_forms", "zones", "daily_offsets", "years"):
            getattr(self, name).update(getattr(other, name))

    @property
    def distinct(self) -> int:
        return self.distinct_count.size

    @property
    def mean_texture(self) -> Texture:
        return Texture(*self.texture_totals / max(self.filled, 1))

    @property
    def holds_truths(self) -> bool:
        """Whether every cell is 0, 1, true, false or missing."""
        is_binary = self.whole and self.low >= 0 and self.high <= 1
        return is_binary and {value_key(level) for level in self.values} <= {"", "0", "1"}

    def number_format(self, decimal: str) -> NumberFormat:
        """How the numbers are written, given their decimal mark."""
        symbol = "%" if "%" in self.symbols else min(self.symbols, default="")
        grouped = bool(self.marks - {decimal}) or (symbol != "" and "%" not in symbol)  # as amounts may be
        notation, span = self.notation, None
        if self.time_forms:
            notation = times.common_notation(self.time_forms)
            if len({form in (times.SHORT_CLOCK, times.SHORT_DURATION) for form in self.time_forms}) == 1:
                unit = 60 if notation == times.CLOCK else 1
                span = self.low / unit, self.high / unit
        elif not (notation or symbol) and self.holds_truths:
            notation = TRUTH
        return NumberFormat(decimal=decimal, grouped=grouped, symbol=symbol, notation=notation, span=span)

    def look_alikes(self) -> list[str]:
        """Among few levels, those that differ from another only in letter case or by a full stop."""
        keys = {level: level.lower().removesuffix(".") for level in self.values if len(level) > 1}
        counts = Counter(keys.values())
        return sorted(level for level, key in keys.items() if counts[key] > 1 and len(self.values) < FEW)

    def _count(self, filled: int, missing: int) -> None:
        self.filled += filled
        self.missing += missing

    def _add_temporal(self, cells: pl.Series) -> None:
        present = cells.drop_nulls()
        self._count(len(present), cells.null_count())
        _remember(self.values, [tidy_level(cell) for cell in as_strings(cells.unique().head(FEW)).to_list()])
        if dates.is_dated(cells):
            self.dates += len(present)
            self._add_timestamps(dates.parse_typed(present), getattr(cells.dtype, "time_zone", None))
        else:
            self.numbers += len(present)
            self._add_times(times.parse_times(present))

    def _add_timestamps(self, timestamps: Timestamps, zone: str | None = None) -> None:
        self.years |= timestamps.years()
        self.zones |= {zone} if zone else timestamps.zones()
        self.daily_offsets |= timestamps.daily_offsets()

    def _add_times(self, found: times.Times) -> Array:
        """Returns which cells are times."""
        if (is_time := ~np.isnan(found.seconds)).any():
            self.time_forms |= found.forms()
            self._add_numbers(found.seconds[is_time])
        return is_time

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
        if cells.dtype == pl.String and table.semicolons and "." not in self.marks:
            self._find_marks(cells)
        if self.whole:
            self._add_whole(cells.filter(~absent) if absent.any() else cells, present, table.parsed)
            return
        self.marks.add(".")
        if "." not in self.decimals and (_show_decimal_point(cells) if cells.dtype == pl.String else table.parsed):
            self.decimals.add(".")

    def _add_whole(self, cells: pl.Series, values: Array, parsed: bool) -> None:
        """Whole numbers may be codes or dates. `parsed` says that floats were text, whose digits can be read again."""
        if max(-self.low, self.high) >= _EXACT_FLOATS and (parsed or not cells.dtype.is_float()):
            different = as_strings(cells).unique().sort()
            if cells.dtype.is_float() or different.str.contains(r"^\s*-?[0-9]+\s*$").all():
                self.long = self.long or different[-1].strip()
            _remember(self.values, map(tidy_level, different.head(FEW).to_list()))
            self.distinct_count = self.distinct_count.joined(DistinctCount.of(different))
        elif self.high - self.low > len(values) / 4:
            self.distinct_count = self.distinct_count.joined(DistinctCount.of(pl.Series(values).unique()))
        if (self.low >= 19000101 or self.low in _OPEN_ENDS) and (self.high <= 20991231 or self.high in _OPEN_ENDS):
            dated = values[((values >= 19000101) & (values <= 20991231)) | np.isin(values, _OPEN_ENDS)]
            days = dates.calendar_days(dated // 10_000, dated // 100 % 100, dated % 100)
            self.dates += int(np.count_nonzero(~np.isnan(days)))
            self.years.update(np.flatnonzero(np.bincount((dated // 10_000).astype(int))).tolist())
        if cells.dtype == pl.String and not self.padded:
            self._find_padding(cells)

    def _find_marks(self, cells: pl.Series) -> None:
        self.marks.update(mark for mark in ".," if cells.str.contains(mark, literal=True).any())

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
            sample = _beginnings(distinct.cells) if few else _sample(distinct.column)
            sorts[new] = self._sort(distinct.cells.filter(new), sample, missing)
            if (sorts == _WORD).any():
                filled = sorts != _MISSING if few else ~missing_cells(sample, missing)
                counts = distinct.counts if few else np.ones(len(sample))
                self.texture = texture_of(sample.filter(filled), counts[filled])
            if few and len(self.known) < _PROBE and distinct.cells.estimated_size() < _MOST_KNOWN_BYTES:
                self.known.update(zip(few, sorts.tolist(), strict=True))
        n_numbers, n_dates, n_missing = (int(distinct.counts @ (sorts & s > 0)) for s in (_NUMBER, _DATE, _MISSING))
        self._count(len(distinct.column) - n_missing, n_missing)
        self.numbers, self.dates = self.numbers + n_numbers, self.dates + n_dates
        self.texture_totals = self.texture_totals + np.array(self.texture) * (len(distinct.column) - n_missing)

    def _sort(self, cells: pl.Series, sample: pl.Series, missing: Collection[str]) -> Array:
        """The sort of each of these different cells. What else they show is noted."""
        heads = cells.str.head(_LONGEST_FIGURE)
        absent = missing_cells(heads, missing)
        sorts = np.where(absent, _MISSING, _WORD)
        _remember(self.values, [tidy_level(cell, missing)[:200] for cell in cells.head(2 * FEW).to_list()])
        self.distinct_count = self.distinct_count.joined(DistinctCount.of(cells.filter(~absent)))
        figures = ~absent & heads.str.contains(r"\d").to_numpy().astype(bool)
        if figures.any():
            figures &= cells.str.len_bytes().to_numpy() < _LONGEST_FIGURE
        written = cells.filter(figures)
        if len(written) and written.str.contains(_MAYBE_FIGURE).any() and (len(cells) < _PROBE or _has_figures(sample)):
            self._find_notation(written if len(cells) < _PROBE else sample.filter(sample.str.contains(r"\d")))
            sorts[figures] = self._sort_figures(without_notation(written, self.notation))
        strays = heads.filter(sorts & (_NUMBER | _MISSING) == 0)
        _remember(self.strays, map(str.strip, (strays.bottom_k(FEW) if len(strays) > FEW else strays).sort()))
        return sorts

    def _find_notation(self, cells: pl.Series) -> None:
        """After plain numbers, only abbreviations can still be right: 950, 1.2K."""
        if not (self.notation or self.dates) and (found := find_notation(cells.unique())):
            self.notation = found if not self.numbers or found == ABBREVIATED else ""

    def _sort_figures(self, cells: pl.Series) -> Array | int:
        """The sorts of cells that hold digits."""
        if iso := dates.parse_iso(cells):
            self._add_timestamps(iso)
            return _DATE
        is_time = np.zeros(len(cells), bool)
        if self.notation == times.DURATION and (is_time := self._add_times(times.parse_times(cells))).all():
            return _NUMBER
        if (is_number := self._add_formatted(cells) | is_time).all():
            return _NUMBER
        as_dates, offsets = dates.read_both_ways(cells, (), first_year=0)
        self.orders |= as_dates.evidence()
        self._add_timestamps(Timestamps(np.fmax(*as_dates.values.values()), offsets))
        return _NUMBER * is_number + _DATE * as_dates.readable()

    def _add_formatted(self, cells: pl.Series) -> Array:
        """Returns which cells are numbers."""
        readings = numbers.read_both_ways(cells, ())
        self.decimals |= readings.evidence()
        if (is_number := readings.readable()).any():
            likelier, other = (readings.values[mark] for mark in (",." if self.decimals == {","} else ".,"))
            self._add_numbers(np.sort(np.where(np.isnan(likelier), other, likelier)[is_number]))
            self.rising = False
            self._find_padding(cells)
            self._find_marks(cells := cells.filter(is_number))
            _remember(self.symbols, numbers.symbols(cells).drop_nulls().unique())
        return is_number


def _show_decimal_point(cells: pl.Series) -> bool:
    """The first few cells mostly settle it, which spares each column of a wide table a call into Polars."""
    first = " ".join(filter(None, cells.head(FEW).to_list()))
    return bool(re.search(_NO_THOUSANDS, first) or cells.head(_PROBE).str.contains(_NO_THOUSANDS).any())

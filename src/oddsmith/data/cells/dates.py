"""Cells as dates: days since 1970-01-01 on the local clock, with the time of day as a fraction."""

import datetime
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.cells.distinct import Distinct
from oddsmith.data.cells.readings import TwoReadings, missing_remedy, stray_error
from oddsmith.data.cells.words import FEW_ROWS, as_strings, missing_cells, trimmed
from oddsmith.data.table import Table
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

UTC = "UTC"
SEVERAL_ZONES = "several"  # none of them UTC, so a time in UTC has no known local hour

_CHANGING_ZONES = (  # one for each common rule of daylight saving
    "Atlantic/Azores Europe/London Europe/Berlin Europe/Athens Europe/Moscow Europe/Istanbul America/St_Johns "
    "America/Halifax America/New_York America/Chicago America/Denver America/Los_Angeles America/Anchorage "
    "America/Mexico_City America/Santiago America/Sao_Paulo Africa/Cairo Africa/Casablanca Asia/Jerusalem Asia/Tehran "
    "Australia/Adelaide Australia/Sydney Pacific/Auckland"
)

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: str(number) for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, len(name))
}
_ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}  # as in RFC 5322
_ZONES |= {"bst": 1, "cet": 1, "cest": 2}
_RESPELLINGS = (
    (r"^(?:[0-9]\.[0-9]{1,2}|[0-9]{2}\.[0-9])\.[0-9]{2}$", ""),  # 1.2.10 is no date, though 01.02.10 is
    (r"^((?:19|20)[0-9]{6})t([0-9]{2})([0-9]{2})([0-9]{2})", "$1 $2:$3:$4"),  # 20240131T093000
    (r"^((?:19|20)[0-9]{2}|0001|9999)([01][0-9])([0-3][0-9])(?:\.0|( .+))?$", "$1-$2-$3$4"),  # 20240131
    (r"^([0-9]{1,2})([a-z]{3})([0-9]{2}|[0-9]{4})\b", "$1 $2 $3"),  # 31jan2024, as SAS and Stata write it
    (r"^([a-z]{3,9})[- ]((?:19|20)[0-9]{2})$", "1 $1 $2"),  # jan 2024
    (r"^([a-z]{3} [a-z]{3} +[0-9]{1,2}) (.+) ([0-9]{4})$", "$1 $3 $2"),  # wed jan 31 09:30:00 utc 2024
)
_PART = r"(?:st|nd|rd|th| of)*[-/.,\s年月]+"
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\s]+)?"
    rf"(?<a>[0-9]{{4}}|[0-9]{{1,2}}|[a-z]{{3,9}}){_PART}(?<b>[0-9]{{1,2}}|[a-z]{{3,9}}){_PART}(?<c>[0-9]{{1,4}})日?"
    r"(?:(?:[t,:\s]|at )+(?<hour>[01]?[0-9]|2[0-3])[:.](?<minute>[0-5][0-9])"
    r"(?:[:.](?<second>[0-6][0-9](?:[.,][0-9]+)?))?"
    r"\s?(?<half>[ap]m)?\s?(?<utc>z|utc|gmt)?(?:(?<sign>[-+])(?<zone>[0-9]{2}):?(?<zone_minute>[0-9]{2})?)?)?$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.\d+)?(Z?))?")
_ISO_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}|(?:19|20)[0-9]{6}")  # `fromisoformat` alone also takes 2024-W05
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_DAY = 86_400
_YEAR_1000 = (datetime.date(1000, 1, 1).toordinal() - _EPOCH) * _DAY
_LATEST_MIDDLE_YEAR = 2045  # two-digit years that centre on a later one are taken to be a century earlier


@dataclass(frozen=True, kw_only=True)
class DateFormat:
    """How training's cells wrote a column's dates. The defaults are the rules of format 1."""

    dates: str = ""  # "dmy" or "mdy", if they showed the order
    first_year: int = 1969  # of the hundred years that a two-digit year can stand for
    zone: str = UTC  # the name or offset of their one time zone; SEVERAL_ZONES; or "" to leave every clock as it is


class Timestamps(NamedTuple):
    seconds: Array  # since 1970 on the local clock
    offsets: Array  # seconds by which that clock is ahead of UTC, or NaN if no zone is given

    def zones(self) -> set[str]:
        """The offsets, written like +10:00."""
        minutes = np.unique(self.offsets[~np.isnan(self.offsets)]).astype(int) // 60
        return {f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" if m else UTC for m in minutes}

    def daily_offsets(self) -> set[tuple[float, float]]:
        """Each day in UTC that has a time, with each of its offsets."""
        known = ~np.isnan(utc := self.seconds - self.offsets)
        return set(pl.DataFrame([utc[known] // _DAY, self.offsets[known]], orient="col").unique().rows())

    def years(self) -> set[int]:
        days = (self.seconds[~np.isnan(self.seconds)] // _DAY).astype(np.int64)
        return set((pl.Series(days).unique().to_numpy().view("M8[D]").astype("M8[Y]").view(np.int64) + 1970).tolist())

    def days(self, zone: str) -> Array:
        """Days on the clock of `zone`. Times are converted only where one of their own zone and that one is UTC."""
        seconds = self.seconds
        if zone and (moved := np.abs(self.offsets) > 0 if zone == UTC else self.offsets == 0).any():
            seconds = np.where(moved, _from_utc(seconds - self.offsets, zone), seconds)
        days, rest = np.divmod(seconds, _DAY)
        return days + np.round(rest, 6) / _DAY


def common_zone(zones: set[str], daily_offsets: set[tuple[float, float]]) -> str:
    """The `zone` of a column in these `zones`. Text gives only offsets, which daylight saving changes."""
    if len(zones) <= 1:
        return min(zones, default="")
    days, offsets = np.reshape(list(daily_offsets), (-1, 2)).T

    def fits(zone: str) -> bool:
        at_start, at_end = (np.rint(_from_utc(utc, zone) - utc) for utc in (days * _DAY, (days + 1) * _DAY))
        return bool(np.all((offsets == at_start) | (offsets == at_end)))

    return next(filter(fits, _CHANGING_ZONES.split()), "" if UTC in zones else SEVERAL_ZONES)


def _from_utc(seconds: Array, zone: str) -> Array:
    if zone == UTC:
        return seconds
    if zone[0] in "+-":
        return seconds + int(f"{zone[0]}60") * (60 * int(zone[1:3]) + int(zone[4:]))
    moments = pl.Series(np.rint(seconds * 1e6), nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us", UTC))
    return parse_typed(moments.dt.convert_time_zone(zone)).seconds


def first_year_for(years: Collection[int]) -> int:
    """The start of the hundred years that centre on most of `years`. Those below 100 were written with two digits."""
    short, full = sorted(year for year in years if 0 <= year < 100), sorted(y for y in years if 1000 <= y < 3000)
    if len(short) > len(full) + 1 or (short and not full):
        gaps = np.diff(short, prepend=short[-1] - 100)
        start = max(zip(gaps, short, strict=True), key=lambda pair: (pair[0], -abs(pair[1] - 30)))[1]
        middle = start + (101 - int(gaps.max())) // 2
        return _LATEST_MIDDLE_YEAR - (_LATEST_MIDDLE_YEAR - middle) % 100 - 50
    runs = [[year for year in full if last - 100 < year <= last] for last in reversed(full)]
    run = max(runs, key=len, default=None)
    return (run[0] + run[-1] + 1) // 2 - 50 if run else DateFormat.first_year


def is_dated(cells: pl.Series) -> bool:
    return isinstance(cells.dtype, pl.Date | pl.Datetime)


def calendar_days(year: Array, month: Array, day: Array) -> Array:
    """Days since 1970-01-01, or NaN where there is no such date."""
    valid = (year >= 0) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).view("datetime64[M]")
    first, following = (start.astype("M8[D]").view(np.int64) for start in (months, months + np.timedelta64(1, "M")))
    return np.where(valid & (day <= following - first), first + day - 1, np.nan)


def _number(part: pl.Series) -> Array:
    return part.cast(pl.Float64, strict=False).to_numpy()


def _time_and_offset(parts: pl.DataFrame) -> tuple[Array, Array]:
    """The time of day and the offset from UTC, both in seconds."""
    parts = parts.with_columns(pl.col("second").str.replace(",", ".", literal=True))
    hour, minute, second, zone, zone_minute = (
        np.nan_to_num(_number(parts[name])) for name in ("hour", "minute", "second", "zone", "zone_minute")
    )
    half, sign, utc = (parts[name].fill_null("").to_numpy() for name in ("half", "sign", "utc"))
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    offset = np.select([sign == "-", sign == "+", utc != ""], [-60, 60, 0], np.nan) * (60 * zone + zone_minute)
    return 60 * (60 * hour + minute) + second, offset


def read_both_ways(cells: pl.Series, missing: Collection[str], first_year: int) -> tuple[TwoReadings, Array]:
    """Text cells as local seconds with the day first and with the month first, and their offsets from UTC."""
    spelled = trimmed(cells).str.to_lowercase()
    absent = missing_cells(cells, missing) | (spelled == "").to_numpy()
    spelled = spelled.str.replace_many({f" {name}": f" {hours:+03}" for name, hours in _ZONES.items()})
    for pattern, replacement in _RESPELLINGS:
        spelled = spelled.str.replace(pattern, replacement)
    parts = spelled.str.extract_groups(_DATE).struct.unnest()
    a, b, c = (_number(parts[name].replace(_MONTHS)) for name in "abc")
    a_named, b_named = (np.isnan(_number(parts[name])) for name in "ab")
    year_digits = parts["c"].str.len_bytes().to_numpy()
    year = np.select([year_digits == 4, year_digits == 2], [c, first_year + (c - first_year) % 100], np.nan)
    year_first = ~a_named & (parts["a"].str.len_bytes().to_numpy() == 4)
    day_first, month_first = calendar_days(year, b, a), calendar_days(year, a, b)
    cases = [year_first, a_named & b_named, a_named, b_named]
    days = [calendar_days(a, b, c), np.full(len(a), np.nan), month_first, day_first]
    time, offsets = _time_and_offset(parts)
    time[absent] = np.nan
    orders = {"dmy": day_first, "mdy": month_first}
    seconds = {order: np.select(cases, days, own) * _DAY + time for order, own in orders.items()}
    return TwoReadings(seconds, absent), offsets


def _epoch_seconds(cells: pl.Series) -> Array:
    return (cells.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "s")


def parse_typed(cells: pl.Series) -> Timestamps:
    """A column of dates or datetimes."""
    seconds = _epoch_seconds(cells)
    if not getattr(cells.dtype, "time_zone", None):
        return Timestamps(seconds, np.full(len(cells), np.nan))
    local = _epoch_seconds(cells.dt.replace_time_zone(None))
    return Timestamps(local, np.rint(local - seconds))


def parse_iso(cells: pl.Series) -> Timestamps | None:
    """A fast path for cells that are all null or written alike as 2024-12-31, with or without a time. Else None."""
    if not (shape := _ISO.fullmatch(str(cells.drop_nulls().first()))):
        return None
    layout = f"%Y-%m-%d{shape[1]}%H:%M:%S%.f{shape[2]}" if shape[1] else "%Y-%m-%d"
    seconds = _epoch_seconds(cells.str.to_datetime(layout, time_unit="us", strict=False, cache=False))
    if np.count_nonzero(~np.isnan(seconds)) < cells.count():
        return None
    early = seconds < _YEAR_1000  # Polars would take 01-02-03 for a day in the year 1
    if early.any() and not cells.filter(early).str.contains("^[0-9]{4}").all():
        return None
    return Timestamps(seconds, np.full(len(cells), 0.0 if shape[2] else np.nan))


def _parse_written(table: Table, cells: pl.Series, trained: DateFormat, missing: Collection[str]) -> Timestamps:
    distinct = Distinct.of(cells)
    readings, offsets = read_both_ways(distinct.cells, missing, trained.first_year)
    places = distinct.places()
    if (order := readings.choose(table.reading.dates, trained.dates)) is None:
        row = int(readings.ambiguous()[places].argmax())
        message = f"the day cannot be told from the month in {quoted(cells[row])}."
        raise table.fault(row, cells.name, f"{message}\nSay which comes first with --dates dmy or --dates mdy.")
    if (stray := (np.isnan(readings.values[order]) & ~readings.missing)[places]).any():
        row = int(stray.argmax())
        if readings.readable()[places[row]]:
            remedy = f"The order is taken to be {order}. Write every date that way, or pass --dates."
        else:
            remedy = f"Write it like 2024-12-31. {missing_remedy(cells[row])}"
        raise stray_error(table, cells, stray, "a date", remedy)
    return Timestamps(readings.values[order][places], offsets[places])


def _local_days(table: Table, cells: pl.Series, timestamps: Timestamps, zone: str) -> Array:
    if zone == SEVERAL_ZONES and (in_utc := (timestamps.offsets == 0) & ~np.isnan(timestamps.seconds)).any():
        remedy = "Training's times were in several zones, so the local hour of one in UTC is unknown. "
        raise stray_error(table, cells, in_utc, "a local time", f"{remedy}Give local times, or train on times in UTC.")
    return timestamps.days(zone)


def read_dates(table: Table, cells: pl.Series, trained: DateFormat, missing: Collection[str]) -> Array:
    """A column as float64 days with NaN for missing."""
    if is_dated(cells):
        return _local_days(table, cells, parse_typed(cells), trained.zone)
    cells = as_strings(cells)
    if len(cells) <= FEW_ROWS and not missing and all(_ISO_DAY.fullmatch(cell or "") for cell in cells.to_list()):
        with suppress(ValueError):
            return np.array([datetime.date.fromisoformat(cell).toordinal() - _EPOCH for cell in cells.to_list()], float)
    quick = None if missing else parse_iso(cells)
    timestamps = quick or _parse_written(table, cells.fill_null(""), trained, missing)
    return _local_days(table, cells, timestamps, trained.zone)

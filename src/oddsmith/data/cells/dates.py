"""Cells as dates: days since 1970-01-01, with the time of day as a fraction."""

import datetime
import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import polars as pl

from oddsmith.data.cells.numbers import TwoReadings, missing_cells, missing_remedy
from oddsmith.data.cells.words import FEW_ROWS, as_strings
from oddsmith.data.table import Table
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: str(number) for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, len(name))
}
_ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}  # as in RFC 5322
_ZONES |= {"bst": 1, "cet": 1, "cest": 2}
_RESPELLINGS = (
    (r"^(?:[0-9]\.[0-9]{1,2}|[0-9]{2}\.[0-9])\.[0-9]{2}$", ""),  # 1.2.10 is no date, though 01.02.10 is
    (r"^((?:19|20)[0-9]{2})([01][0-9])([0-3][0-9])(?:\.0)?$", "$1-$2-$3"),  # 20240131
    (r"^([0-9]{2})([a-z]{3})((?:19|20)[0-9]{2})$", "$1 $2 $3"),  # 31jan2024
    (r"^([a-z]{3,9})[- ]((?:19|20)[0-9]{2})$", "1 $1 $2"),  # jan 2024
    (r"^([a-z]{3} [a-z]{3} +[0-9]{1,2}) (.+) ([0-9]{4})$", "$1 $3 $2"),  # wed jan 31 09:30:00 utc 2024
)
_PART = r"(?:st|nd|rd|th| of)*[-/.,\s年月]+"
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\s]+)?"
    rf"(?<a>[0-9]{{4}}|[0-9]{{1,2}}|[a-z]{{3,9}}){_PART}(?<b>[0-9]{{1,2}}|[a-z]{{3,9}}){_PART}(?<c>[0-9]{{1,4}})日?"
    r"(?:[t,\s]+(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])(?::(?<second>[0-6][0-9](?:\.[0-9]+)?))?"
    r"\s?(?<half>[ap]m)?\s?(?:z|utc|gmt)?(?:(?<sign>[-+])(?<zone>[0-9]{2}):?(?<zone_minute>[0-9]{2})?)?)?$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.\d+)?(Z?))?")
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_YEAR_1000 = datetime.date(1000, 1, 1).toordinal() - _EPOCH  # Polars would take 01-02-03 for a day in the year 1


def is_dated(cells: pl.Series) -> bool:
    return isinstance(cells.dtype, pl.Date | pl.Datetime)


def calendar_days(year: Array, month: Array, day: Array) -> Array:
    """NaN where there is no such date."""
    valid = (year >= 0) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).view("datetime64[M]")
    first, following = (start.astype("M8[D]").view(np.int64) for start in (months, months + np.timedelta64(1, "M")))
    return np.where(valid & (day <= following - first), first + day - 1, np.nan)


def _number(part: pl.Series) -> Array:
    return part.cast(pl.Float64, strict=False).to_numpy()


def _time_of_day(parts: pl.DataFrame) -> Array:
    """In days, and in UTC where a zone is given."""
    hour, minute, second, zone, zone_minute = (
        np.nan_to_num(_number(parts[name])) for name in ("hour", "minute", "second", "zone", "zone_minute")
    )
    half, sign = (parts[name].fill_null("").to_numpy() for name in ("half", "sign"))
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    offset = np.where(sign == "-", -1, 1) * (60 * zone + zone_minute)
    return (60 * (60 * hour + minute - offset) + second) / 86_400


def read_both_ways(cells: pl.Series, missing: Collection[str]) -> TwoReadings:
    """Text cells as dates with the day first and with the month first. Most spellings read the same both ways."""
    spelled = cells.fill_null("").str.strip_chars().str.to_lowercase()
    spelled = spelled.str.replace_many({f" {name}": f" {hours:+03}" for name, hours in _ZONES.items()})
    for pattern, replacement in _RESPELLINGS:
        spelled = spelled.str.replace(pattern, replacement)
    parts = spelled.str.extract_groups(_DATE).struct.unnest()
    a, b, c = (_number(parts[name].replace(_MONTHS)) for name in "abc")
    a_named, b_named = (np.isnan(_number(parts[name])) for name in "ab")
    year_digits = parts["c"].str.len_bytes().to_numpy()
    year = np.select([year_digits == 4, year_digits == 2], [c, c + np.where(c < 69, 2000, 1900)], np.nan)
    year_first = ~a_named & (parts["a"].str.len_bytes().to_numpy() == 4)
    day_first, month_first = calendar_days(year, b, a), calendar_days(year, a, b)
    cases, days = [year_first, a_named & b_named, a_named, b_named], [calendar_days(a, b, c), np.full(len(a), np.nan)]
    absent = missing_cells(cells, missing)
    time = np.where(absent, np.nan, _time_of_day(parts))
    orders = {"dmy": day_first, "mdy": month_first}
    return TwoReadings(
        {order: np.select(cases, [*days, month_first, day_first], own) + time for order, own in orders.items()}, absent
    )


def _typed_days(cells: pl.Series) -> Array:
    days, microseconds = np.divmod(cells.dt.epoch("us").cast(pl.Float64).to_numpy(), 86_400e6)
    return days + microseconds / 1e6 / 86_400


def read_iso(cells: pl.Series) -> Array | None:
    """The quick way, for cells that are all null or written alike as 2024-12-31, with or without a time."""
    if not (shape := _ISO.fullmatch(str(cells.drop_nulls().first()))):
        return None
    layout = f"%Y-%m-%d{shape[1]}%H:%M:%S%.f{shape[2]}" if shape[1] else "%Y-%m-%d"
    days = _typed_days(cells.str.to_datetime(layout, time_unit="us", strict=False, cache=False))
    return days if np.count_nonzero(days >= _YEAR_1000) == cells.count() else None


def _read_written(table: Table, cells: pl.Series, order: str, missing: Collection[str]) -> Array:
    distinct = cells.unique(maintain_order=True)
    readings = read_both_ways(distinct, missing)

    def refuse(where: Array, message: str) -> Exception:
        cell = distinct[int(where.argmax())]
        return table.fault(int((cells == cell).arg_true()[0]), cells.name, message.replace("{}", quoted(cell), 1))

    if (chosen := readings.choose(table.reading.dates, order)) is None:
        message = "the day cannot be told from the month in {}.\nSay which comes first with --dates dmy or --dates mdy."
        raise refuse(readings.ambiguous(), message)
    if (stray := np.isnan(readings.values[chosen]) & ~readings.missing).any():
        if readings.readable()[stray.argmax()]:
            remedy = f"The order is taken to be {chosen}. Write every date that way, or pass --dates."
        else:
            remedy = f"Write it like 2024-12-31. {missing_remedy(distinct[int(stray.argmax())])}"
        raise refuse(stray, f"expected a date, found {{}}.\n{remedy}")
    return cells.replace_strict(distinct, pl.Series(readings.values[chosen]), return_dtype=pl.Float64).to_numpy()


def read_dates(table: Table, cells: pl.Series, order: str, missing: Collection[str]) -> Array:
    """A column as float64 days with NaN for missing. `order` is the one that training found, if any."""
    if is_dated(cells):
        return _typed_days(cells)
    cells = as_strings(cells)
    if len(cells) <= FEW_ROWS and not missing:
        with suppress(ValueError, TypeError):
            return np.array([datetime.date.fromisoformat(cell).toordinal() - _EPOCH for cell in cells.to_list()], float)
    days = None if missing else read_iso(cells)
    return _read_written(table, cells.fill_null(""), order, missing) if days is None else days

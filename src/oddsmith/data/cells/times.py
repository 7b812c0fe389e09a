"""Cells as times of day and durations, in any type or spelling.

A short time, such as 12:30, does not say whether it is hours and minutes or minutes and seconds. That does not matter
until it meets a full one, such as 0:12:30. Then the range of the training values decides.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.cells.readings import TwoReadings, agreed
from oddsmith.data.table import Table
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

# The notations of a column of times. The first three are read as minutes, and the others as seconds.
WHOLE_MINUTES = "hh:mm"  # only in format 1 models, which drop the seconds
SHORT_CLOCK, CLOCK = "h:mm", "h:mm:ss"
SHORT_DURATION, DURATION = "m:ss", "duration"

_DAY = 86_400
_UNITS = {  # each unit's letter, its longer names, and its length in seconds
    "w": ("wks?|weeks?", 7 * _DAY),
    "d": ("days?", _DAY),
    "h": ("hrs?|hours?", 3600),
    "m": ("mins?|minutes?", 60),
    "s": ("secs?|seconds?", 1),
    "ms": ("msecs?|milliseconds?", 1e-3),
    "µs": ("us|microseconds?", 1e-6),
}
TIME_UNITS = {WHOLE_MINUTES: 60, SHORT_CLOCK: 60, CLOCK: 60, SHORT_DURATION: 1, DURATION: 1}  # in seconds
_NAMED_UNITS = {"wk": "w", "week": "w", "day": "d", "hr": "h", "hour": "h", "min": "m", "minute": "m"}
_NAMED_UNITS |= {"sec": "s", "second": "s"}

_AMOUNTS = "".join(
    rf"(?:([0-9]+(?:\.[0-9]+)?)\s?(?:{letter}|(?i:{names})\.?)[,\s]*)?" for letter, (names, _) in _UNITS.items()
)
_WITH_UNITS = rf"^-?{_AMOUNTS}(|[+0-9].*)$"  # an amount of each unit, and any hours and minutes
_WITH_COLONS = r"^([-+])?([0-9]{1,6}):([0-5][0-9])(?::([0-5][0-9]))?(?:[.,]([0-9]+))?\s?(?i:([ap])\.?m\.?)?$"
_ISO_8601 = r"^(-?)p((?:[0-9.]+[wd])*)(?:t([0-9.hms]+))?$"
_DAYS_AND_POINT = r"^(-?[0-9]+)\.([0-9]+:[0-9]+:)"  # 1.02:03:04, as .NET writes it
_MARGIN = 3  # a reading this many times beyond the training range is ruled out; the other differs by 60 times


class Times(NamedTuple):
    seconds: Array  # NaN for a cell that is no time. A short time is taken as minutes and seconds
    short: Array
    of_day: Array  # whether it could be a time of day

    def forms(self) -> set[str]:
        """The notations that these times would have, each by itself."""
        kinds = (2 * self.short + self.of_day)[~np.isnan(self.seconds)]
        return {(DURATION, CLOCK, SHORT_DURATION, SHORT_CLOCK)[kind] for kind in np.flatnonzero(np.bincount(kinds))}


def is_timed(cells: pl.Series) -> bool:
    return isinstance(cells.dtype, pl.Duration | pl.Time)


def seconds_in(notation: str) -> float | None:
    """The length of the unit in which a column is read, if that is a unit of time. `m` alone may be metres."""
    if notation in TIME_UNITS or not notation:
        return TIME_UNITS.get(notation)
    letter = _NAMED_UNITS.get(notation.lower().rstrip("s."), notation)
    return _UNITS[letter][1] if letter in _UNITS and notation != "m" else None


def common_notation(forms: set[str]) -> str:
    """The notation of a column whose times have these forms."""
    if forms <= {SHORT_CLOCK, CLOCK}:
        return CLOCK if CLOCK in forms else SHORT_CLOCK
    return SHORT_DURATION if forms <= {SHORT_CLOCK, SHORT_DURATION} else DURATION


def _amount(digits: pl.Series) -> Array:
    return digits.cast(pl.Float64).fill_null(0).to_numpy()


def _parse_colons(cells: pl.Series) -> Times:
    sign, first, second, third, fraction, half = cells.str.extract_groups(_WITH_COLONS).struct.unnest()
    lead, in_hours = first.cast(pl.Float64).to_numpy(), (third.is_not_null() | half.is_not_null()).to_numpy()
    if half.count():
        lead = np.where(half.is_null(), lead, lead % 12 + 12 * half.is_in(["p", "P"]).fill_null(False).to_numpy())
    seconds = (60 * lead + _amount(second)) * np.where(in_hours, 60, 1) + _amount(third)
    if fraction.count():
        seconds += _amount("0." + fraction)
    negative = sign.eq_missing("-").to_numpy()
    short = ~np.isnan(lead) & ~in_hours & fraction.is_null().to_numpy()
    return Times(np.where(negative, -seconds, seconds), short, (short | in_hours) & (lead < 24) & ~negative)


def _parse_units(cells: pl.Series) -> Array:
    """In seconds: amounts of units, which hours and minutes may follow."""
    cells = cells.str.to_lowercase().str.replace(_ISO_8601, "$1$2$3").zip_with(cells.str.contains("^-?P"), cells)
    *amounts, rest = cells.str.replace(_DAYS_AND_POINT, "${1}d $2").str.extract_groups(_WITH_UNITS).struct.unnest()
    total = sum(_amount(amount) * length for amount, (_, length) in zip(amounts, _UNITS.values(), strict=True))
    clock = _parse_colons(rest)
    extra = np.where(rest.eq_missing(""), 0, clock.seconds * np.where(clock.short, 60, 1))
    # Python and pandas write a negative duration as whole days back and then hours forward: "-1 day, 23:00:00".
    sign, forward = np.where(cells.str.starts_with("-"), -1, 1), cells.str.contains("days?(?:,| [+])").to_numpy()
    has_amount = np.any([amount.is_not_null().to_numpy() for amount in amounts], axis=0)
    return np.where(has_amount, sign * total + np.where(forward, 1, sign) * extra, np.nan)


def parse_times(cells: pl.Series) -> Times:
    """Typed times and durations, or text such as 9:30 PM, 56:44, 1 day, 2:03:04, PT1H30M and 1h 30m."""
    if is_timed(cells):
        of_day = cells.dtype == pl.Time
        lengths = cells.to_physical().cast(pl.Duration("ns")) if of_day else cells
        seconds = lengths.to_numpy() / np.timedelta64(1, "s")
        return Times(seconds, np.zeros(len(cells), bool), np.full(len(cells), of_day))
    cells = cells.fill_null("").str.strip_chars()
    times = _parse_colons(cells)
    if (others := np.isnan(times.seconds) & (cells != "").to_numpy()).any():
        times.seconds[others] = _parse_units(cells.filter(others))
    return times


def is_plausible(values: Array, span: tuple[float, float]) -> Array:
    """Whether each value is in or near the range of training."""
    low, high = span
    return (min(low / _MARGIN, low * _MARGIN) <= values) & (values <= max(high / _MARGIN, high * _MARGIN))


def _unlike_training(times: Times, notation: str) -> Array:
    """Which times are short where training's were full, or the reverse, with nothing to say how they compare."""
    if notation == SHORT_DURATION:  # 56:44 beside 1:01:04 shows that it is minutes
        return np.full(len(times.short), not times.short.any())
    return ~times.of_day if notation == SHORT_CLOCK else times.short


def read_times(table: Table, cells: pl.Series, notation: str, span: tuple[float, float] | None) -> Array:
    """Times in the unit of `notation`, with NaN for any other cell. `span` is training's range, in that unit."""
    times, unit = parse_times(cells), seconds_in(notation) or 1
    values = np.where(times.short, times.seconds, times.seconds / unit)
    if notation not in TIME_UNITS:
        return np.where(times.short, np.nan, values)
    if notation == WHOLE_MINUTES:
        return np.floor(values)
    trained_short = notation in (SHORT_CLOCK, SHORT_DURATION)
    doubtful = _unlike_training(times, notation) & (times.short != trained_short) & (np.abs(values) > 0)
    if span is None or not doubtful.any():
        return values
    choices = {"usual": values, "other": values * 60 if notation in (SHORT_CLOCK, DURATION) else values / 60}
    plausible = {name: np.where(doubtful & is_plausible(v, span), v, np.nan) for name, v in choices.items()}
    if choice := agreed(TwoReadings(plausible, ~doubtful).evidence()):
        return np.where(doubtful, choices[choice], values)
    if notation == CLOCK and times.of_day[doubtful].all():
        return values
    row = int(doubtful.argmax())
    doubt = "the times in training, such as 12:30, may be" if trained_short else "it may be"
    remedy = "Write it as they were written" if trained_short else "Write hours, minutes and seconds, like 0:12:30"
    message = f"cannot read {quoted(str(cells[row]))}: {doubt} hours and minutes, or minutes and seconds.\n{remedy}."
    raise table.fault(row, cells.name, message)

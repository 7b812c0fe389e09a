"""Ways of writing that make a number or a date only if the whole column shares them: `12 kg`, `09:30`, `2024-01`.

One such cell among plain numbers is more likely a mistake, and stays one.
"""

import re

import polars as pl

CLOCK, MONTH = "hh:mm", "yyyy-mm"  # any other notation is a unit

_CLOCK = r"(?i)^([01]?[0-9]|2[0-3]):([0-5][0-9])(?::[0-5][0-9](?:\.[0-9]+)?)?\s?([ap]m)?$"
_MONTH = r"^((?:19|20)[0-9]{2}[-/](?:0[1-9]|1[0-2]))$"
_WITH_UNIT = re.compile(r"[-+]?\d(?:[\d.,\s]*\d)?\s?((?:[^\W\d]|[°/]){1,12}\.?)")
_FEWEST_VALUES = 11  # fewer, such as "36 months" and "60 months", do as well as a category


def _unit_pattern(unit: str) -> str:
    """A word may be singular or plural, but `ms` is not `m`."""
    spelling = pl.escape_regex(unit) if len(unit) < 3 else f"{pl.escape_regex(unit.removesuffix('s'))}s?"
    return rf"^([-+]?[0-9](?:[0-9.,\s]*[0-9])?)\s?{spelling}$"


def find_notation(distinct: pl.Series) -> str:
    """The notation that all of these different cells share, if any."""
    cells = distinct.str.strip_chars()
    patterns = {MONTH: _MONTH}
    if len(cells) >= _FEWEST_VALUES:
        patterns[CLOCK] = _CLOCK
        if example := _WITH_UNIT.fullmatch(str(cells.max())):
            patterns[example[1]] = _unit_pattern(example[1])
    shared = (name for name, pattern in patterns.items() if cells.str.contains(pattern).all())
    return next(shared, "")


def _minutes(cells: pl.Series) -> pl.Series:
    """Whole minutes since midnight, which read the same with either decimal mark."""
    hour, minute, half = cells.str.extract_groups(_CLOCK).struct.unnest()
    hour = hour.cast(pl.Int64)
    hour = hour.zip_with(half.is_null(), hour % 12 + 12 * (half.str.to_lowercase() == "pm").cast(pl.Int64))
    return (60 * hour + minute.cast(pl.Int64)).cast(pl.String).fill_null(cells)


def plainly(cells: pl.Series, notation: str) -> pl.Series:
    """Cells as ordinary numbers or dates. Any that is not in the notation is left as it is."""
    if not notation or not (cells.dtype == pl.String or notation == CLOCK):
        return cells
    trimmed = cells.cast(pl.String).str.strip_chars()
    if notation == CLOCK:
        return _minutes(trimmed).alias(cells.name)
    if notation == MONTH:
        return trimmed.str.replace(_MONTH, "$1-01")
    return trimmed.str.replace(_unit_pattern(notation), "$1")

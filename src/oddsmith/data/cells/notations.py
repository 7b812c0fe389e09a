"""Ways of writing that make a number or a date only if the column shares them: `12 kg`, `09:30`, `1.2M`, `2024-01`.

One such cell among plain numbers is more likely a mistake, and is refused.
"""

import numpy as np
import polars as pl

from oddsmith.data.cells.times import DURATION, TIME_UNITS, parse_times

# Beside these and the notations of times, any other notation is the name of a unit.
MONTH = "yyyy-mm"
ABBREVIATED = "1K/1M"
TRUTH = "0/1"

_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR"
CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES})"

_MONTH = r"^((?:19|20)[0-9]{2}[-/](?:0[1-9]|1[0-2]))$"
_DIGITS = r"[-+−]?[0-9](?:[0-9.,\s]*[0-9])?"
_WITH_UNIT = rf"^{_DIGITS}\s?((?:[\p{{L}}²³°/]){{1,12}}\.?)$"
_POWERS = {"[kK]": "e3", "MM?|mn": "e6", "B|[bB]n": "e9", "T": "e12"}
_AMOUNT = rf"^[-(]?(?:{CURRENCY}\s?)?{_DIGITS}\s?({'|'.join(_POWERS)})?(?:\s?{CURRENCY})?\)?$"
_WRITTEN_BY_PROGRAM = r":.*:|^-?P[0-9T]|days$"  # times that are numbers however few of them differ
_FEWEST_VALUES = 11  # fewer, such as "36 months" and "60 months", do as well as a category
_NEARLY_ALL = 0.9


def _unit_pattern(unit: str) -> str:
    """A pattern for a number and its unit. A word may be singular or plural, but `ms` is not `m`."""
    spelling = pl.escape_regex(unit) if len(unit) < 3 else f"{pl.escape_regex(unit.removesuffix('s'))}s?"
    return rf"^({_DIGITS})\s?{spelling}$"


def _share(cells: pl.Series, pattern: str) -> float:
    return int(cells.str.contains(pattern).sum()) / len(cells)


def _is_abbreviated(cells: pl.Series) -> bool:
    """Whether cells are amounts such as 1.2M. One letter on all, with no currency, is a unit: 300K may be kelvin."""
    suffixes = cells.str.extract(_AMOUNT)
    if suffixes.count() < 3 or _share(cells, _AMOUNT) < _NEARLY_ALL:
        return False
    return _share(cells, CURRENCY) > 0 or (suffixes.n_unique() > 1 and suffixes.str.contains("[kKM]").any())


def find_notation(distinct: pl.Series) -> str:
    """The notation that nearly all of these different cells share, if any. For times of every form it is DURATION."""
    cells = distinct.str.strip_chars()
    if cells.is_empty():
        return ""
    if _share(cells, _MONTH) >= _NEARLY_ALL:
        return MONTH
    if not _share(cells, r"[0-9]\s?[^-0-9/.,\s]"):  # most columns of numbers and dates end here
        return ""
    if len(cells) >= _FEWEST_VALUES:
        if _is_abbreviated(cells):
            return ABBREVIATED
        unit = cells.str.extract(_WITH_UNIT).drop_nulls().mode().max()
        if isinstance(unit, str) and _share(cells, _unit_pattern(unit)) >= _NEARLY_ALL:
            return unit
    elif _share(cells, _WRITTEN_BY_PROGRAM) < 0.5:
        return ""
    return DURATION if np.mean(~np.isnan(parse_times(cells).seconds)) >= _NEARLY_ALL else ""


def without_notation(cells: pl.Series, notation: str) -> pl.Series:
    """Text cells as ordinary numbers or dates. Times, and cells that are not in the notation, are left as they are."""
    if not notation or notation in TIME_UNITS:
        return cells
    cells = cells.str.strip_chars()
    if notation == MONTH:
        return cells.str.replace(_MONTH, "$1-01")
    if notation == TRUTH:
        return cells.str.replace("(?i)^true$", "1").str.replace("(?i)^false$", "0")
    if notation == ABBREVIATED:
        for suffix, power in _POWERS.items():
            cells = cells.str.replace(rf"([0-9])\s?(?:{suffix})\b", f"${{1}}{power}")
        return cells
    return cells.str.replace(_unit_pattern(notation), "$1")

"""Cells as numbers, whether written plainly or as a spreadsheet shows them."""

import shlex
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.cells.words import FEW_ROWS, MISSING, as_strings, is_missing
from oddsmith.data.table import Table
from oddsmith.support.terminal import printable, quoted
from oddsmith.support.types import Array

PADDED = r"^\s*0[0-9]+\s*$"

_SPACES = r" \u00a0\u202f\u2009"
_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR"
CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES})"
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"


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
        """The user's word, else what the cells prove, else what training found. None if it cannot be told."""
        evidence = self.evidence()
        if given or len(evidence) == 1:
            return given or evidence.pop()
        if learnt or (not evidence and self.ambiguous().any()):
            return learnt or None
        return min(self.values, key=lambda name: int(np.isnan(self.values[name]).sum()))


def agreed(conventions: set[str]) -> str:
    return min(conventions) if len(conventions) == 1 else ""


def missing_cells(cells: pl.Series, extra: Collection[str]) -> Array:
    if len(cells) <= 4 * FEW_ROWS:
        return np.array([is_missing(cell, extra) for cell in cells.to_list()], bool)
    trimmed = cells.str.strip_chars().fill_null("")
    return (trimmed.str.to_lowercase().is_in(list(MISSING)) | trimmed.is_in(list(extra))).to_numpy()


def _with_mark(digits: pl.Series, decimal: str, thousands: str) -> Array:
    groups = rf"[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}'’][0-9]{{3}})+"
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if thousands == "," else ""
    valid = digits.str.contains(rf"^[-+]?(?:{groups}{lakhs}|[0-9]*)(?:[{decimal}][0-9]*)?{_EXPONENT}$")
    plain = digits.str.replace_all(rf"[{thousands}{_SPACES}'’]", "").str.replace(decimal, ".", literal=True)
    return np.where(valid.to_numpy(), plain.cast(pl.Float64, strict=False).to_numpy(), np.nan)


def read_both_ways(cells: pl.Series, missing: Collection[str]) -> TwoReadings:
    """Text cells as numbers with a decimal point and with a decimal comma. Currency signs go; 12% is 0.12."""
    trimmed = cells.fill_null("").str.strip_chars().str.strip_chars("'")
    digits = (
        trimmed.str.replace("−", "-", literal=True)
        .str.replace(rf"^{CURRENCY}[{_SPACES}]*-$|^-[{_SPACES}]+{CURRENCY}$", "0")  # as in accounts
        .str.replace(rf"^([-+(]?){CURRENCY}[{_SPACES}]*|[{_SPACES}]?(?:%|{CURRENCY})(\)?)$", "$1$2")
        .str.replace(r"^\((.+)\)$|^([0-9][0-9.,]*)-$", "-$1$2")
    )
    absent = missing_cells(cells, missing)
    divisor = np.where(absent, np.nan, np.where(trimmed.str.contains("%", literal=True).to_numpy(), 100.0, 1.0))
    return TwoReadings({mark: _with_mark(digits, mark, other) / divisor for mark, other in (".,", ",.")}, absent)


def read_plain(table: Table, cells: pl.Series, missing: Collection[str]) -> Array | None:
    """A column as float64 with NaN for missing, if every cell is missing or is a number as programs write them."""
    if cells.name not in table.numbers:
        distinct = table.distincts.get(cells.name)
        coded = distinct if distinct and distinct.codes is not None else None
        if (numbers := _parse_plain(coded.cells if coded else cells, missing)) is None:
            return None
        table.numbers[cells.name] = numbers.take(coded.places()) if coded else numbers
    return table.numbers[cells.name]


def as_floats(cells: pl.Series, missing: Collection[str]) -> Array | None:
    """Text cells as plain numbers, unless some must stay as written: codes such as 007, or what will be refused."""
    numbers = None if cells.str.contains(PADDED).any() else _parse_plain(cells, missing)
    return None if numbers is None or np.isinf(numbers).any() else numbers


def _parse_plain(cells: pl.Series, missing: Collection[str]) -> Array | None:
    if cells.dtype.is_numeric():
        return (cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)).to_numpy()
    cells = as_strings(cells)
    if first := cells[0] if len(cells) else None:
        if not is_missing(first, missing) and not _is_float(first):
            return None
        if first != first.strip():
            cells = cells.str.strip_chars()
    values = cells.cast(pl.Float64, strict=False)
    numbers, failed = values.to_numpy(), values.null_count() - cells.null_count()
    return None if failed and not _only_marks(cells, numbers, failed, missing) else numbers


def _only_marks(cells: pl.Series, numbers: Array, failed: int, missing: Collection[str]) -> bool:
    """Whether the cells that failed to parse all mark a missing value. Mostly one mark accounts for them all."""
    absent = np.isnan(numbers)
    mark = cells[int(absent.argmax())]
    if mark is not None and "nan" not in mark.lower() and (cells == mark).sum() == failed:
        return is_missing(mark, missing)
    others = cells.filter(absent).unique()
    return len(others) <= 32 and all(is_missing(cell, missing) for cell in others.to_list())


def _is_float(cell: str) -> bool:
    with suppress(ValueError):
        float(cell)
        return True
    return False


def without_sentinels(values: Array, missing: Collection[str]) -> Array:
    """Blank the numbers, such as -999, that the user says mark a missing value."""
    sentinels = [float(mark) for mark in missing if _is_float(mark)]
    return np.where(np.isin(values, sentinels), np.nan, values) if sentinels else values


def proven_mark(columns: list[pl.Series]) -> str:
    """The decimal mark that the first cells of some text columns show, if they show just one."""
    return agreed(read_both_ways(pl.concat([cells.head(1000) for cells in columns]), ()).evidence()) if columns else ""


def missing_remedy(cell: str) -> str:
    return f"If that marks a missing value, pass --missing {printable(shlex.quote(cell.strip()[:60]))}."


def _read_formatted(table: Table, cells: pl.Series, decimal: str, missing: Collection[str]) -> Array:
    cells = as_strings(cells)
    readings = read_both_ways(cells, missing)
    if (mark := readings.choose(table.reading.decimal, decimal)) is None:
        row = int(readings.ambiguous().argmax())
        message = (
            f"{quoted(cells[row])} is {readings.values['.'][row]:.15g} with a decimal point, but "
            f"{readings.values[','][row]:.15g} with a decimal comma.\nSay which with --decimal . or --decimal ,"
        )
        raise table.fault(row, cells.name, message)
    if (stray := np.isnan(readings.values[mark]) & ~readings.missing).any():
        row = int(stray.argmax())
        if readings.readable()[row]:
            remedy = f"The decimal mark is taken to be {mark!r}. Write every number that way, or pass --decimal."
        else:
            remedy = missing_remedy(cells[row]) + " If the row holds units or totals, delete it."
            remedy += f" If the column is a category, train with --category {printable(shlex.quote(cells.name))}."
        raise table.fault(row, cells.name, f"expected a number, found {quoted(cells[row])}.\n{remedy}")
    _require_one_currency(table, cells)
    return readings.values[mark]


def currencies(cells: pl.Series) -> pl.Series:
    return cells.str.extract(CURRENCY, 0)


def _require_one_currency(table: Table, cells: pl.Series) -> None:
    signs = currencies(cells)
    first = signs.drop_nulls().first()
    if first and len(others := (signs != first).arg_true()):
        message = f"{quoted(cells[others[0]])} is not in {first!s}, as the cells above it are."
        raise table.fault(others[0], cells.name, f"{message}\nConvert the amounts to one currency.")


def read_numbers(table: Table, cells: pl.Series, decimal: str, missing: Collection[str]) -> Array:
    """A column as finite float64 with NaN for missing. `decimal` is the mark that other cells suggest, if any."""
    mark = table.reading.decimal or decimal
    doubtful = cells.dtype == pl.String and (mark == "," or (table.semicolons and not mark))
    values = None if doubtful and cells.str.contains(".", literal=True).any() else read_plain(table, cells, missing)
    if values is None:
        values = _read_formatted(table, cells, decimal, missing)
    if missing:
        values = without_sentinels(values, missing)
    if (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        cell = str(cells[row])
        raise table.fault(row, cells.name, f"expected a finite number, found {quoted(cell)}.\n{missing_remedy(cell)}")
    return values

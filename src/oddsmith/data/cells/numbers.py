"""Cells as numbers, whether written plainly or as a spreadsheet shows them."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from oddsmith.data.cells.notations import ABBREVIATED, CURRENCY, without_notation
from oddsmith.data.cells.readings import TwoReadings, agreed, argument, missing_remedy, stray_error
from oddsmith.data.cells.times import TIME_UNITS, is_plausible, is_timed, read_times, seconds_in
from oddsmith.data.cells.words import as_strings, is_missing, missing_cells, trimmed
from oddsmith.data.table import Table
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

PADDED = r"^\s*0[0-9]+\s*$"
SHOWN_PERCENT = "(%)"  # the symbol of a workbook's percentages, which are 5% and 0.05 at once

_SPACES = r" \u00a0\u202f\u2009"
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "BRL": "R$"}


@dataclass(frozen=True, kw_only=True)
class NumberFormat:
    """How training's cells wrote a column's numbers. The defaults stand for knowing nothing."""

    decimal: str = ""  # the decimal mark, if they showed one
    grouped: bool = True  # whether the other mark may part thousands, as in 1,234
    symbol: str | None = None  # "%", SHOWN_PERCENT, a currency, or "" for none
    notation: str = ""  # a way of writing that they shared, such as a unit
    span: tuple[float, float] | None = None  # the range of times that were all short, like 12:30, or all full


def _with_mark(digits: pl.Series, decimal: str, thousands: str) -> Array:
    groups = rf"[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}'’][0-9]{{3}})+"
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if thousands == "," else ""
    valid = digits.str.contains(rf"^[-+]?(?:{groups}{lakhs}|[0-9]*)(?:[{decimal}][0-9]*)?{_EXPONENT}$")
    plain = digits.str.replace_all(rf"[{thousands}{_SPACES}'’]", "").str.replace(decimal, ".", literal=True)
    return np.where(valid.to_numpy(), plain.cast(pl.Float64, strict=False).to_numpy(), np.nan)


def read_both_ways(cells: pl.Series, missing: Collection[str]) -> TwoReadings:
    """Text cells as numbers with a decimal point and with a decimal comma. Currency signs go; 12% is 0.12."""
    visible = trimmed(cells)
    bare = visible.str.strip_chars("'")
    digits = (
        bare.str.replace("−", "-", literal=True)
        .str.replace(rf"^{CURRENCY}[{_SPACES}]*-$|^-[{_SPACES}]+{CURRENCY}$", "0")  # as in accounts
        .str.replace(rf"^([-+(]?){CURRENCY}[{_SPACES}]*|[{_SPACES}]?(?:%|{CURRENCY})(\)?)$", "$1$2")
        .str.replace(r"^\((.+)\)$|^([0-9][0-9.,]*)-$", "-$1$2")
    )
    absent = missing_cells(cells, missing) | (visible == "").to_numpy()
    divisor = np.where(absent, np.nan, np.where(bare.str.contains("%", literal=True).to_numpy(), 100.0, 1.0))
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
    """The decimal mark that some text columns show, if they show just one."""
    return agreed(read_both_ways(pl.concat(columns), ()).evidence()) if columns else ""


def symbols(cells: pl.Series) -> pl.Series:
    """Each cell's percent sign or currency, or null. `USD` is `$`."""
    found = cells.str.extract(f"%|{CURRENCY}", 0)
    return found if _SIGNS.keys().isdisjoint(found.unique()) else found.replace(_SIGNS)


def _choose_mark(table: Table, cells: pl.Series, readings: TwoReadings, trained: NumberFormat) -> str:
    """The column's decimal mark. Training's settles 1,234, unless that would read thousands where it had none."""
    ambiguous, learnt = readings.ambiguous(), trained.decimal
    if learnt and not trained.grouped and ambiguous.any():
        ambiguous &= ~cells.str.contains(learnt, literal=True).fill_null(False).to_numpy()
        learnt = "" if ambiguous.any() else learnt
    if mark := readings.choose(table.reading.decimal, learnt):
        return mark
    row = int(ambiguous.argmax())
    message = (
        f"{quoted(cells[row])} is {readings.values['.'][row]:.15g} with a decimal point, but "
        f"{readings.values[','][row]:.15g} with a decimal comma.\nSay which with --decimal . or --decimal ,"
    )
    raise table.fault(row, cells.name, message)


def _read_formatted(table: Table, cells: pl.Series, trained: NumberFormat, missing: Collection[str]) -> Array:
    bare, times = without_notation(cells, trained.notation), np.full(len(cells), np.nan)
    if missing and trained.notation:
        bare = bare.set(pl.Series(missing_cells(cells, missing)), "")
    if seconds_in(trained.notation):
        times = read_times(table, bare, trained.notation, trained.span)
        if not np.isnan(times).any():
            return times
        bare = bare.set(pl.Series(~np.isnan(times)), "")
    readings = read_both_ways(bare, missing)
    mark = _choose_mark(table, cells, readings, trained)
    if (stray := np.isnan(readings.values[mark]) & ~readings.missing).any():
        row = int(stray.argmax())
        if readings.readable()[row]:
            remedy = f"The decimal mark is taken to be {mark!r}. Write every number that way, or pass --decimal."
        else:
            remedy = missing_remedy(cells[row]) + " If the row holds units or totals, delete it."
            remedy += f" If the column is a category, train with --category {argument(cells.name)}."
        raise stray_error(table, cells, stray, "a number", remedy)
    return np.fmax(readings.values[mark], times)


def _require_symbol(table: Table, cells: pl.Series, values: Array, trained: NumberFormat) -> None:
    """Refuse a percent sign gained or lost, and a second currency. A currency may be left off, and 0 needs no sign."""
    rows = np.flatnonzero(np.abs(values) > 0)
    found = symbols(as_strings(cells).gather(rows))
    expected, first = trained.symbol, found.drop_nulls().first()
    if expected == SHOWN_PERCENT:
        expected = "%" if first else ""
    if expected == "%" and cells.name in table.percentages:
        found = found.fill_null("%")
    if first and (expected is None or (not expected and first != "%" and trained.notation in ("", ABBREVIATED))):
        expected = str(first)
    if not len(wrong := (found != (expected or "")).fill_null(expected == "%").arg_true()):
        return
    if expected == "%":
        fault = "has no percent sign, unlike this column's other values"
        remedy = "Write it with one, since 5% is read as 0.05 and 5 as 5"
    elif found[wrong[0]] == "%":
        fault = "has a percent sign, unlike this column's values in training"
        remedy = "Write it as they were written: 5% may have been 5 or 0.05"
    else:
        fault = f"is not in {expected or quoted(trained.notation)}, as this column's other values are"
        remedy = "Convert the amounts to one currency or unit"
    row = int(rows[wrong[0]])
    raise table.fault(row, cells.name, f"{quoted(str(cells[row]))} {fault}.\n{remedy}.")


def _require_unit_of_time(table: Table, cells: pl.Series, values: Array, trained: NumberFormat) -> None:
    """Refuse bare numbers that are plainly in another unit, such as a spreadsheet's days or JSON's milliseconds."""
    if trained.span is None:
        return
    filled = np.abs(values) > 0
    if 2 * (strange := filled & ~is_plausible(values, trained.span)).sum() > filled.sum():
        row, unit = int(strange.argmax()), "minutes" if TIME_UNITS.get(trained.notation) == 60 else "seconds"
        message = f"{quoted(str(cells[row]))} has no unit, and in {unit} it would be far from all times in training."
        raise table.fault(row, cells.name, f"{message}\nWrite it as a time, like 1:30:00.")


def read_numbers(table: Table, cells: pl.Series, trained: NumberFormat, missing: Collection[str]) -> Array:
    """A column as finite float64 with NaN for missing. A cell that contradicts the `trained` format is refused."""
    if is_timed(cells) and seconds_in(trained.notation):
        return read_times(table, cells, trained.notation, trained.span)
    if is_timed(cells) and cells.count() and trained.symbol is not None:  # format 1 read every duration in seconds
        message = "this is a time, but training had bare numbers here, in an unknown unit.\nGive a number in that unit."
        raise table.fault(cells.is_not_null().arg_true()[0], cells.name, message)
    mark = table.reading.decimal or trained.decimal
    doubtful = cells.dtype == pl.String and (mark == "," or (table.semicolons and not mark))
    plain = None if doubtful and cells.str.contains(".", literal=True).any() else read_plain(table, cells, missing)
    values = _read_formatted(table, as_strings(cells), trained, missing) if plain is None else plain
    if missing:
        values = without_sentinels(values, missing)
    if (infinite := np.isinf(values)).any():
        remedy = missing_remedy(str(cells[int(infinite.argmax())]))
        raise stray_error(table, cells, infinite, "a finite number", remedy)
    if plain is None or trained.symbol == "%":
        _require_symbol(table, cells, values, trained)
    else:
        _require_unit_of_time(table, cells, values, trained)
    return values

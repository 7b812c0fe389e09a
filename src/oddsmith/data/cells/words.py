"""Cells as words: the levels of a category, texts, and the marks of a missing value."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from oddsmith.support.types import Array

MISSING = frozenset({"", "na", "n/a", "?", "nan", "null", "none", "#n/a", "<na>", "nat", "\\n"})
# The marks that pandas or R may turn into a null, or a null into. Letter case counts, since `none` is often a level.
NULLS = frozenset({"", "NA", "N/A", "n/a", "?", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>", "NaT", "\\N"})

# Up to here, levels, texts and plain dates are read in Python, which unlike Polars' queries works after a fork.
FEW_ROWS = 64

# Ranges that normalising never changes: Latin, Cyrillic, punctuation, kana, Chinese, Korean and full-width forms.
COMPOSED = "\x00-\u02ff\u0400-\u0482\u2010-\u20c0\u3000-\u3029\u3041-\u3096\u30a1-\u9fff\uac00-\ud7a3\uff00-\uffee"

_NARROW = {0xFEE0 + code: code for code in range(0x21, 0x7F)}
_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
# Soft hyphens, zero-width spaces and marks of direction. Joiners are not among them, since they change how text looks.
_INVISIBLE = re.compile("[\u00ad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]")
_ODD_FORM = f"{_INVISIBLE.pattern}|[\uff01-\uff5e]"
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})(?:[eE][-+]?[0-9]{1,2})?")
_REDUNDANT_TIME_PARTS = re.compile(r"[T ]00:00:00(?:\.0+)?$|^0(?=[0-9]:)|(?<=:[0-9]{2}):00(?:\.0+)?$")
TRUTHS = {"false": "0", "true": "1"}
_COMMA_IN_NUMBER = re.compile("[0-9],[0-9]")
LIKE_THOUSANDS = r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$"


def is_missing(cell: str | None, extra: Collection[str] = ()) -> bool:
    """Whether a cell of a number or date column stands for no value."""
    return cell is None or (cell := cell.strip()).lower() in MISSING or cell in extra


def trimmed(cells: pl.Series) -> pl.Series:
    """Text cells without invisible characters, full-width forms or spaces around them, and with "" for null."""
    cells = cells.fill_null("")
    if cells.str.contains(_ODD_FORM).any():
        cells = cells.str.replace_all(_INVISIBLE.pattern, "")
        cells = cells.str.replace_many({chr(wide): chr(narrow) for wide, narrow in _NARROW.items()})
    return cells.str.strip_chars()


def missing_cells(cells: pl.Series, extra: Collection[str]) -> Array:
    """`is_missing` of each text cell."""
    if len(cells) <= FEW_ROWS:
        return np.array([is_missing(cell, extra) for cell in cells.to_list()], bool)
    cells = cells.str.strip_chars().fill_null("")
    return (cells.str.to_lowercase().is_in(list(MISSING)) | cells.is_in(list(extra))).to_numpy()


def tidy_text(cell: str | None) -> str:
    return unicodedata.normalize("NFC", (cell or "").strip().replace("\r\n", "\n"))


def tidy_word(cell: str | None) -> str:
    """As `tidy_text`, with one space between words, no invisible characters, and no full-width forms of ASCII."""
    word = cell or ""
    if not word.isascii():
        word = unicodedata.normalize("NFC", _INVISIBLE.sub("", word).translate(_NARROW))
    return " ".join(word.split())


def tidy_level(cell: str | None, missing: Collection[str] = ()) -> str:
    """One spelling for what files and frames write in several ways: `12.0` and `12`, `True` and `true`."""
    level = tidy_word(cell)
    if whole := _WHOLE_WITH_POINT.fullmatch(level):
        level = "" if level in missing else whole[1]
    if level in missing:
        return ""
    return level.lower() if level in ("True", "TRUE", "False", "FALSE") else level


def level_key(level: str) -> str:
    """What the spellings of one level share. Letter case may tell apart keys with digits, as `7aF` and `7Af`."""
    return level if any(map(str.isdigit, level)) else level.lower()


def value_key(level: str) -> str:
    """What a level keeps when a program changes its type: `True` and `1`, `02139` and `2139`, `NA` and a null."""
    level = tidy_word(level)
    if level in NULLS:
        return ""
    level = TRUTHS.get(level.lower(), level)
    if not _NUMBER.fullmatch(level):
        return _REDUNDANT_TIME_PARTS.sub("", level)
    number = Decimal(level)
    if abs(number) >= 2**53:  # as a float it has lost digits, so it must not pass for a long code
        return level.lstrip("0")
    return str(int(number)) if number == int(number) else str(np.float32(number))


class LevelFinder:
    """Finds a level among the known ones: as it is, or else in a spelling that only one of them shares."""

    def __init__(self, known: Sequence[str], *, any_case: bool = True) -> None:
        self._known, self._any_case = known, any_case

    def _places_by(self, key: Callable[[str], str]) -> dict[str, int]:
        places: dict[str, int] = {}
        for place, spelling in enumerate(map(key, self._known)):
            places[spelling] = -1 if spelling in places else place
        return places

    @cached_property
    def _exact(self) -> dict[str, int]:
        return self._places_by(str)

    @cached_property
    def _in_any_case(self) -> dict[str, int]:
        return self._places_by(level_key)

    @cached_property
    def _in_any_type(self) -> dict[str, int]:
        return self._places_by(value_key)

    def place(self, level: str) -> int:
        """Its place among the known levels, or −1."""
        if level in self._exact:
            return self._exact[level]
        if self._any_case and (key := level_key(level)) in self._in_any_case:
            return self._in_any_case[key]
        return self._in_any_type.get(value_key(level), -1)


def are_codes(levels: Iterable[str]) -> bool:
    """Whether a column's levels are all so short that letter case may be what they differ by, as in `Aa` and `aa`."""
    return all(len(level) <= 2 for level in levels)


def is_scalar(cells: pl.Series) -> bool:
    return not (cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary))


def is_tag_list(cells: pl.Series) -> bool:
    return cells.dtype in (pl.List(pl.String), pl.List(pl.Null))


def as_strings(cells: pl.Series) -> pl.Series:
    """Cells of any scalar type, as a file would hold them."""
    if cells.dtype == pl.String:
        return cells
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return (cells.dt.total_seconds(fractional=True) if cells.dtype == pl.Duration else cells).cast(pl.String)


def mixed_as_strings(cells: Sequence[Any]) -> list[str | None]:
    """Floats among other cells, spelt so that no decimal mark can change them: 6.096 must never become 6096."""
    has_commas = any(isinstance(cell, str) and _COMMA_IN_NUMBER.search(cell) for cell in cells)

    def spelt(cell: Any) -> str:
        text = str(cell)
        if not (isinstance(cell, float) and "." in text and (has_commas or re.match(LIKE_THOUSANDS, text))):
            return text
        mantissa, _, exponent = text.partition("e")
        whole, _, fraction = mantissa.partition(".")
        return whole if fraction == "0" else f"{int(whole + fraction)}e{int(exponent or 0) - len(fraction)}"

    return [None if cell is None else spelt(cell) for cell in cells]


def _maybe_untidy(cells: pl.Series) -> pl.Series:
    """The rows that have a CR, or a character that may not be composed."""
    cell = pl.first()
    signs = cell.str.contains("\r", literal=True) | (cell.str.len_chars() < cell.str.len_bytes())
    rows = cells.to_frame().select(signs).to_series().arg_true()
    return rows.filter(cells.gather(rows).str.contains(rf"\r|[^{COMPOSED}]"))


def texts(cells: pl.Series, missing: Collection[str]) -> pl.Series:
    """A text column, tidied, with "" for missing. A list of strings is one text."""
    cells = cells.cast(pl.List(pl.String)).list.join(";") if is_tag_list(cells) else as_strings(cells)
    if len(cells) <= FEW_ROWS:
        tidied = map(tidy_text, cells.to_list())
        return pl.Series(cells.name, ["" if text in missing else text for text in tidied], pl.String)
    cells = cells.fill_null("").str.strip_chars()
    if len(untidy := _maybe_untidy(cells)):
        cells = cells.scatter(untidy, [tidy_text(cell) for cell in cells.gather(untidy).to_list()])
    short = (cells.str.len_bytes() <= max((len(mark.encode()) for mark in missing), default=-1)).arg_true()
    return cells.scatter(short.filter(cells.gather(short).is_in(list(missing))), "") if len(short) else cells

"""Cells as words: the levels of a category, texts, and the marks of a missing value."""

import re
import unicodedata
from collections.abc import Collection, Iterable

import polars as pl

MISSING = frozenset({"", "na", "n/a", "?", "nan", "null", "none", "#n/a", "<na>", "nat", "\\n"})
FEW_ROWS = 64  # up to here, a loop in Python is quicker than a call into Polars

# Ranges that normalising never changes: Latin, Cyrillic, punctuation, kana, Chinese, Korean and full-width forms.
COMPOSED = "\x00-\u02ff\u0400-\u0482\u2010-\u20c0\u3000-\u3029\u3041-\u3096\u30a1-\u9fff\uac00-\ud7a3\uff00-\uffee"

_NARROW = {0xFEE0 + code: code for code in range(0x21, 0x7F)}
_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


def is_missing(cell: str | None, extra: Collection[str] = ()) -> bool:
    """Whether a cell of a number or date column stands for no value."""
    return cell is None or (cell := cell.strip()).lower() in MISSING or cell in extra


def tidy_text(cell: str | None) -> str:
    return unicodedata.normalize("NFC", (cell or "").strip().replace("\r\n", "\n"))


def tidy_word(cell: str | None) -> str:
    """As `tidy_text`, and also with one plain space between words, and with full-width letters at their usual width."""
    word = " ".join((cell or "").split())
    return word if word.isascii() else unicodedata.normalize("NFC", word.translate(_NARROW))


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


def are_codes(levels: Iterable[str]) -> bool:
    """Whether a column's levels are all so short that letter case may be what they differ by, as in `Aa` and `aa`."""
    return all(len(level) <= 2 for level in levels)


def is_scalar(cells: pl.Series) -> bool:
    return not (cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary))


def as_strings(cells: pl.Series) -> pl.Series:
    """Cells of any scalar type, as a file would hold them."""
    if cells.dtype == pl.String:
        return cells
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return (cells.dt.total_seconds(fractional=True) if cells.dtype == pl.Duration else cells).cast(pl.String)


def _maybe_untidy(cells: pl.Series) -> pl.Series:
    """The rows that have a CR, or a character that may not be composed."""
    cell = pl.first()
    signs = cell.str.contains("\r", literal=True) | (cell.str.len_chars() < cell.str.len_bytes())
    rows = cells.to_frame().select(signs).to_series().arg_true()
    return rows.filter(cells.gather(rows).str.contains(rf"\r|[^{COMPOSED}]"))


def texts(cells: pl.Series, missing: Collection[str]) -> pl.Series:
    cells = as_strings(cells)
    if len(cells) <= FEW_ROWS:
        cells = pl.Series(cells.name, [tidy_text(cell) for cell in cells.to_list()], pl.String)
    else:
        cells = cells.fill_null("").str.strip_chars()
        untidy = _maybe_untidy(cells)
        if len(untidy):
            cells = cells.scatter(untidy, [tidy_text(cell) for cell in cells.gather(untidy).to_list()])
    return cells.replace(dict.fromkeys(missing, "")) if missing else cells

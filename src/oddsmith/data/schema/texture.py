"""What a sample of a column's text cells looks like: prose, lists, web addresses, or quantities that did not parse."""

from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.cells.notations import CURRENCY
from oddsmith.support.types import Array

_FEW_LEVELS = 10  # so few different cells lose nothing as a category, whatever they look like
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_ADDRESS = r"^(?:[a-z]+://|www\.|/[a-z]|[a-z0-9.-]+\.[a-z]{2,}/)[^ ]*$"
_LIST_MARK = r"\s*[;|,]\s*"
_QUALIFIER = "about|approx|ca|under|over|up to|fy|[qh]|[ck]?w|wk|week|r[smp]|kr|zł"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_QUANTITY = (
    rf"^(?:[<>≤≥=~≈±+−(\[\s'-]|{CURRENCY}|[A-Z]{{3}} |(?i:{_QUALIFIER}|{_MONTH})\.?)*[0-9]"
    r"|^\p{L}+[\s.,]+\p{L}*[\s.,]*[0-9]+[^0-9]+[0-9]"  # a date or an amount that starts with any other word
)
_SERIAL = r"^0[0-9]{2}|[0-9]{3}[-. )]+[0-9]{2,4}[-. ][0-9]{4}|[0-9]{5}-"  # part, telephone and postal numbers
_MOST_UNIT_WORDS = 24  # room for the names of months and weekdays
_PHRASE, _PROSE = 3, 8  # words in a cell


class Texture(NamedTuple):
    """Averages over the filled cells."""

    words: float = 1.0
    listed: float = 0.0  # 1 if the cells are lists of tags
    quantities: float = 0.0  # the share that look like quantities or times


def _count_words(cells: pl.Series) -> Array:
    """Two characters of a script that has no spaces count as a word, and so does each part of a web address."""
    spaced, unspaced = (cells.str.count_matches(pattern).to_numpy() for pattern in (r"\s+", _UNSPACED))
    words = np.maximum(spaced + 1, unspaced / 2)
    if (addresses := cells.str.contains(_ADDRESS).to_numpy()).any():
        return np.where(addresses, cells.str.count_matches("[^[:punct:]]+").to_numpy(), words)
    return words


def _are_lists(cells: pl.Series) -> bool:
    """Whether cells are lists of tags: there are then fewer tags than distinct cells, unlike in `Portland, OR`."""
    if 4 * cells.str.contains("[;|,]").sum() < len(cells):
        return False
    tags = cells.str.replace_all(_LIST_MARK, ";").str.split(";").explode(empty_as_null=True)
    return tags.n_unique() < cells.n_unique()


def _look_like_quantities(cells: pl.Series) -> Array:
    """Which cells look like quantities or times. Their words must be few, as units and months are and streets not."""
    if 2 * cells.str.contains("[0-9]").sum() < len(cells):
        return np.zeros(len(cells), bool)
    alike = cells.str.contains(_QUANTITY) & ~cells.str.contains(_SERIAL)
    words = cells.filter(alike).str.extract_all(r"\p{L}+").explode(empty_as_null=True)
    return alike.to_numpy() & (words.n_unique() <= _MOST_UNIT_WORDS)


def texture_of(cells: pl.Series, counts: Array) -> Texture:
    """The texture of some trimmed, filled cells, which stand for `counts` rows each."""
    if cells.is_empty():
        return Texture()
    words = float(np.average(_count_words(cells), weights=counts))
    if words >= _PROSE or cells.n_unique() <= _FEW_LEVELS:
        return Texture(words)
    quantities = float(np.average(_look_like_quantities(cells), weights=counts))
    return Texture(words, float(words < _PHRASE and _are_lists(cells)), quantities)

"""What a sample of a column's text cells looks like: prose, lists, web addresses, or quantities that did not parse."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.cells.notations import CURRENCY
from oddsmith.data.cells.words import missing_cells

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_ADDRESS = r"^(?:[a-z]+://|www\.|/\w|[\w.-]+\.[a-z]{2,}/)\S*$"
_LIST_MARK = r"\s*[;|,]\s*"
_QUANTITY = (
    rf"^(?:[<>≤≥=~≈±+−(\[\s-]|{CURRENCY}|(?i:about|approx|ca|under|over|up to|fy|[qh]|[ck]?w|wk|week)\.?)*[0-9]"
    r"|^\p{L}{3,}[\s.,]+\p{L}*[\s.,]*[0-9]+[^0-9]+[0-9]"  # a date that starts with a name
)
_SERIAL = r"^0[0-9]{2}|[0-9]{3}[-. )]+[0-9]{2,4}[-. ][0-9]{4}|[0-9]{5}-"  # part, telephone and postal numbers
_MOST_UNIT_WORDS = 24  # room for the names of months and weekdays
_PROSE = 3  # words in a cell


class Texture(NamedTuple):
    """Averages over the filled cells."""

    words: float = 1.0
    listed: float = 0.0  # 1 if the cells are lists of tags
    quantities: float = 0.0  # the share that look like quantities or times


def _mean_words(cells: pl.Series) -> float:
    """Two characters of a script that has no spaces count as a word, and so does each part of a web address."""
    words = np.maximum(cells.str.count_matches(r"\s+") + 1, cells.str.count_matches(_UNSPACED).to_numpy() / 2)
    if (addresses := cells.str.contains(_ADDRESS).to_numpy()).any():
        words = np.where(addresses, cells.str.count_matches("[^[:punct:]]+"), words)
    return float(np.mean(np.asarray(words)))


def _are_lists(cells: pl.Series) -> bool:
    """Tags recur in many combinations, so there are fewer tags than different cells. Not so in `Portland, OR`."""
    if 4 * cells.str.contains("[;|,]").sum() < len(cells):
        return False
    tags = cells.str.replace_all(_LIST_MARK, ";").str.split(";").explode(empty_as_null=True)
    return tags.n_unique() < cells.n_unique()


def _share_of_quantities(cells: pl.Series) -> float:
    """Units and months come from a small vocabulary, unlike the letters of codes and street addresses."""
    cells_alike = cells.filter(cells.str.contains(_QUANTITY) & ~cells.str.contains(_SERIAL))
    if 2 * len(cells_alike) < len(cells):
        return 0.0
    words = cells_alike.str.extract_all(r"\p{L}+").explode(empty_as_null=True)
    return len(cells_alike) / len(cells) if words.n_unique() <= _MOST_UNIT_WORDS else 0.0


def texture_of(sample: pl.Series, missing: Collection[str]) -> Texture:
    """`sample` is trimmed, and has no nulls."""
    if (cells := sample.filter(~missing_cells(sample, missing))).is_empty():
        return Texture()
    words = _mean_words(cells)
    return Texture(words, float(words < _PROSE and _are_lists(cells)), _share_of_quantities(cells))

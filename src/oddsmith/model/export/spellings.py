"""The spellings in which an exported model finds a category's levels.

Neither SQL nor ONNX can run the rules by which `predict` matches levels. So the other spellings of each level are
listed, and those rules themselves say what each one means.
"""

import string
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from oddsmith.data.cells.words import NULLS, tidy_level, value_key
from oddsmith.features.formulas import Formula, Level
from oddsmith.features.table.categories import LevelIndex
from oddsmith.features.table.sources import Source

_TRUTHS = {"0": ("false", "False", "FALSE"), "1": ("true", "True", "TRUE")}
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_FULL_WIDTH = [
    {ord(narrow): ord(narrow) + 0xFEE0 for narrow in kind}
    for kind in (string.punctuation, string.digits, string.punctuation + string.digits + string.ascii_letters)
]


class Named(NamedTuple):
    """The factor that is 1 where the source's level has this name."""

    source: Source
    name: str


class Spellings(NamedTuple):
    """A trimmed cell is looked up in `exact`, then in lower case in `folded`, and otherwise among the `names`."""

    names: list[str]
    exact: dict[str, str | None]  # None stands for a level that the model does not know
    folded: dict[str, str]


def with_named_levels(
    formula: Formula, missing: Collection[str]
) -> tuple[dict[tuple[Any, ...], Any], dict[Source, Spellings]]:
    """The formula's weights with `Named` factors for its `Level`s, and the spellings of each source's names."""
    indexes: dict[Source, dict[LevelIndex, None]] = defaultdict(dict)
    for factor in formula.factors():
        if isinstance(factor, Level):
            indexes[factor.source][factor.among] = None
    named: dict[Any, list[Named]] = defaultdict(list)
    spellings = {}
    for source, own in indexes.items():
        spellings[source], names = _spell(list(own), () if source.aspect else missing)
        for places, name in names.items():
            for index, place in zip(own, places, strict=True):
                named[Level(source, index, place)].append(Named(source, name))
    weights: dict[tuple[Any, ...], Any] = {}
    for factors, weight in formula.weights.items():
        for renamed in product(*(named[factor] if isinstance(factor, Level) else [factor] for factor in factors)):
            weights[renamed] = weights.get(renamed, 0.0) + weight
    return weights, spellings


def _spell(indexes: list[LevelIndex], missing: Collection[str]) -> tuple[Spellings, dict[tuple[int, ...], str]]:
    """Spellings that every index finds at the same place share a name. The names are also given by those places."""
    names: dict[tuple[int, ...], str] = {}

    def name_of(spelling: str) -> str | None:
        level = tidy_level(spelling, missing)
        places = tuple(index.finder.place(level) for index in indexes)
        return names.setdefault(places, spelling) if max(places) >= 0 else None

    levels = [tidy_level(level) for index in indexes for level in index.known]
    literal = dict.fromkeys([*levels, *sorted(NULLS), *missing, *_TRUTHS["0"], *_TRUTHS["1"]])
    width = max((len(level) for level in levels if level.isdigit()), default=0)
    others = (other for level in (*levels, *missing) for other in _other_spellings(level, width))
    meant = {spelling: name_of(spelling) for spelling in dict.fromkeys([*literal, *others])}
    folded = {}
    for spelling in meant:
        if (other := _in_another_case(spelling, literal)) and (name := name_of(other)) is not None:
            folded[spelling.lower()] = name

    def is_found(spelling: str, name: str | None) -> bool:
        """Some engines put only ASCII in lower case."""
        itself = spelling if spelling == name else None
        return all(folded.get(lower, itself) == name for lower in (spelling.lower(), spelling.translate(_ASCII_LOWER)))

    exact = {spelling: name for spelling, name in meant.items() if not is_found(spelling, name)}
    folded |= {own.translate(_ASCII_LOWER): folded[own.lower()] for own in exact if own.lower() in folded}
    return Spellings(list(names.values()), exact, folded), names


def _other_spellings(level: str, width: int) -> Iterator[str]:
    """How the level may be written in a column of another type, or before it was tidied."""
    yield (key := value_key(level))
    yield from _TRUTHS.get(key, ())
    if key.removeprefix("-").isdigit():
        yield from (f"{key}.0", f"{key}.00", key.zfill(width))
    elif key.removeprefix("-").replace(".", "", 1).isdigit():
        yield from (f"{key}0", level.rstrip("0"))
    elif key[:1].isdigit() and (":" in key or key.count("-") == 2):
        yield f"{key.zfill(5)}:00" if ":" in key else f"{key} 00:00:00"
    if not level.isascii():
        yield from (level.lower(), level.upper(), level.title(), unicodedata.normalize("NFD", level))
        yield from map(level.translate, _FULL_WIDTH)


def _in_another_case(spelling: str, literal: Collection[str]) -> str | None:
    """A spelling that stands for all those that differ only in letter case, and mean nothing as they are."""
    if any(map(str.isdigit, spelling)):
        return None
    lower = spelling.lower()
    cases: Iterable[str] = (
        lower[:at] + lower[at : at + 1].upper() + lower[at + 1 :] for at in range(len(lower), -1, -1)
    )
    return next((own for own in cases if own not in literal and own.lower() == lower != own.upper()), None)

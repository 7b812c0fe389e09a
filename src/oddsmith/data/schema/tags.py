"""A label that gives each row any number of tags: as a list, or joined in one cell."""

import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from oddsmith.data.cells.words import NULLS, as_strings, is_scalar, tidy_word
from oddsmith.data.notes import Notes
from oddsmith.data.repeats import hash_rows
from oddsmith.data.schema.labels import Label, LabelSurvey
from oddsmith.data.table import Table
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import listed, quoted
from oddsmith.support.types import Array

_USUAL_SEPARATOR = "|"
_NO_TAG = NULLS - {"None"}  # which is as often a tag's name
_PLAIN_SEPARATORS, _DOUBTFUL_SEPARATORS = "|;,", "+/ "  # the second kind are common inside the name of one class
_MANY_COMBINATIONS = 20


@dataclass(frozen=True)
class Tags(Label):
    """Its `classes` are the tags."""

    separator: str = ""  # between the tags of one cell; empty if training had them apart already

    def __post_init__(self) -> None:
        if self.task != "tags" or len(self.classes) < 2:
            raise ValueError(f"the label {quoted(self.name)} is of no known kind")

    @property
    def joiner(self) -> str:
        """What stands between the tags of a cell that is written out."""
        return self.separator or _USUAL_SEPARATOR

    def targets(self, table: Table, cells: pl.Series, missing: Collection[str], notes: Notes) -> Array:
        """(rows, tags + 1): a 1 for each of a row's tags, then how many of them are new. NaN if they are not known."""
        sets, places = _distinct_sets(table, cells, self.separator, self.classes)
        positions = {tag: self.position(tag) for tag in set().union(*sets)}
        found = np.zeros((len(sets), len(self.classes) + 1), np.float32)
        for own, tags, count in zip(found, sets, np.bincount(places).tolist(), strict=True):
            if any(tag in missing for tag in tags):
                own[:] = np.nan
                continue
            own[[place for tag in tags if (place := positions[tag]) is not None]] = 1
            if unseen := [tag for tag in tags if positions[tag] is None]:
                own[-1] = len(unseen)
                notes.add("Some tags were never seen in training, so no prediction can match them", count, unseen)
        return found[places]

    def are_given(self, targets: Array) -> Array:
        return ~np.isnan(targets[:, 0])

    def lists(self, chosen: Array) -> pl.Series:
        """Each row's tags, from a flag for each."""
        owners, tags = np.nonzero(chosen)
        pairs = pl.DataFrame({"row": owners, "tag": pl.Series(self.values().tolist()).gather(tags)})
        rows = pl.DataFrame({"row": np.arange(len(chosen))})
        found = rows.join(pairs.group_by("row").agg("tag"), on="row", how="left", maintain_order="left")
        return found["tag"].fill_null([])


def number_sets(targets: Array) -> Array:
    """A number for each row, which rows share if they have the same tags."""
    return np.unique(hash_rows(targets), return_inverse=True)[1].astype(np.float64)


@dataclass
class TagSurvey(LabelSurvey):
    """Its `spellings` are those of single tags."""

    separator: str = ""
    n_rows: int = 0
    n_untagged: int = 0

    def labelled(self, table: Table, cells: pl.Series) -> Array:
        if not table.reading.missing:
            return np.ones(table.n_rows, bool)
        sets, places = _distinct_sets(table, cells, self.separator)
        return np.array([set(table.reading.missing).isdisjoint(tags) for tags in sets], bool)[places]

    def add(self, table: Table, cells: pl.Series) -> None:
        sets, places = _distinct_sets(table, cells, self.separator)
        for tags, count in zip(sets, np.bincount(places).tolist(), strict=True):
            self.spellings.update(dict.fromkeys(tags, count))
            self.n_untagged += count * (not tags)
        self.n_rows += len(places)

    def tags(self, name: str, exact: bool, notes: Notes) -> Tags:
        if len(self.spellings) < 2:
            raise DataError(
                f"The label {quoted(name)} has only one tag, {listed(list(self.spellings))}. "
                "Check --tags, or write the label as yes and no."
            )
        if not self.separator:
            notes.add(f"Rows have several labels, so {quoted(name)} is read as tags")
        elif self.spellings.total() == self.n_rows - self.n_untagged:
            notes.add(f"No row has two tags joined by {quoted(self.separator)}. Check --tags")
        notes.add("Learnt from the rows with an empty label that no tag applies to them", self.n_untagged)
        found = self.classes(name, exact, notes)
        return Tags(name, "tags", found.classes, found.match, self.separator)


def holds_tags(table: Table, cells: pl.Series) -> bool:
    """Whether the format itself gives a row several labels."""
    return isinstance(cells.dtype, pl.List | pl.Array) or table.first_with_several_labels() is not None


def _distinct_sets(
    table: Table, cells: pl.Series, separator: str, known: Collection[str] = ()
) -> tuple[list[tuple[str, ...]], Array]:
    """The tags of each distinct cell, and each row's place among those.

    A model that learnt from lists has no separator. It takes the one that it writes, unless a `known` tag holds that.
    """
    if isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    if isinstance(cells.dtype, pl.List) and is_scalar(pl.Series(dtype=cells.dtype.inner)):
        seen: dict[tuple[str | None, ...], int] = {}
        lists = cells.cast(pl.List(pl.String)).to_list()
        places = np.array([seen.setdefault(tuple(own or ()), len(seen)) for own in lists], np.intp)
        return [_tidy_tags(own, separator) for own in seen], places
    if not is_scalar(cells):
        raise table.fault(0, cells.name, "the label holds nested values. Give each row one label, or a list of tags.")
    if known and not separator and not any(_USUAL_SEPARATOR in tag for tag in known):
        separator = _USUAL_SEPARATOR
    distinct = table.distinct(as_strings(cells))
    pieces = (_pieces(cell or "", table.label_separator) for cell in distinct.cells.to_list())
    return [_tidy_tags(own, separator) for own in pieces], distinct.places()


def _pieces(cell: str, label_separator: str) -> list[str]:
    return cell.split(label_separator) if label_separator else [_without_brackets(cell)]


def _without_brackets(cell: str) -> str:
    """pandas saves a list as `['a', 'b']`."""
    return cell[1:-1] if cell == "[]" or (cell[:2] in ("['", '["') and cell.endswith("]")) else cell


def _tidy_tags(pieces: Collection[str | None], separator: str) -> tuple[str, ...]:
    parts = (part for piece in pieces if piece for part in (piece.split(separator) if separator else [piece]))
    return tuple(tag for tag in dict.fromkeys(map(tidy_word, parts)) if tag not in _NO_TAG)


def refuse_joined_tags(name: str, spellings: Counter[str]) -> None:
    """Stop at classes that are combinations of fewer tags, since each combination would be learnt by itself."""
    for separator in _PLAIN_SEPARATORS + _DOUBTFUL_SEPARATORS:
        if not any(separator in text for text in spellings):
            continue
        sets = {text: _tidy_tags([_without_brackets(text)], separator) for text in spellings}
        joined = [text for text, _ in spellings.most_common() if len(sets[text]) > 1]
        n_tags = len(set().union(*sets.values()))
        if separator in _DOUBTFUL_SEPARATORS and len(spellings) < max(_MANY_COMBINATIONS, 1.5 * n_tags):
            continue
        if _combine_freely(sets.values()):
            raise DataError(
                f"The label {quoted(name)} looks like {n_tags:,} tags joined by {quoted(separator)}, as in "
                f"{quoted(joined[0])}. Each of its {len(spellings):,} combinations would be a class of its own.\n"
                f"Pass --tags {shlex.quote(separator)} to learn each tag, or --task classify to keep them whole."
            )


def _combine_freely(sets: Collection[tuple[str, ...]]) -> bool:
    """Whether most parts also occur alone, or both begin and end a label. Those of a path or a full name do not."""
    joined = [parts for parts in sets if len(parts) > 1]
    alone = {parts[0] for parts in sets if len(parts) == 1}
    at_both_ends = {parts[0] for parts in joined} & {parts[-1] for parts in joined}
    uses = Counter(part for parts in joined for part in parts)
    free = alone | at_both_ends
    return 2 * len(free & uses.keys()) > len(uses) or 4 * sum(uses[part] for part in free) > 3 * uses.total()

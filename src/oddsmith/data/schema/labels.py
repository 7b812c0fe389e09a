"""The label column: which spellings are one class, which rows have no label, and whether it is a measurement."""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property

import numpy as np
import polars as pl

from oddsmith.data.cells.numbers import NumberFormat, read_numbers
from oddsmith.data.cells.words import TRUTHS, LevelFinder, is_missing, is_scalar, tidy_word
from oddsmith.data.limits import MAX_CLASSES
from oddsmith.data.notes import Notes
from oddsmith.data.schema.kinds import name_words
from oddsmith.data.schema.survey import Survey
from oddsmith.data.table import Table
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.terminal import listed, quoted
from oddsmith.support.types import Array

UNSEEN = -1.0

_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*|,00?)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_ANSWERS = dict.fromkeys(("0", "no", "n", "f"), "0") | dict.fromkeys(("1", "yes", "y", "t"), "1")
_MOST_SPELLINGS = 3 * MAX_CLASSES


def _bare(text: str) -> str:
    """Without quotes around it, and with a number in its shortest form."""
    if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1].strip()
    if len(text) < 28 and _NUMBER.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize() + 0:f}"
    return text


def _key(text: str, match: str) -> str:
    """What all the spellings of one class have in common."""
    if match == "exact":
        return text
    key = _bare(text)
    key = key.removesuffix(".") or key
    if match == "cased":
        return key
    key = TRUTHS.get(key.casefold(), key.casefold())
    return _ANSWERS.get(key, key) if match == "answers" else key


def _match_for(spellings: Collection[str]) -> str:
    """The `Label.match` for these spellings. `Y` is `yes` only if one of the words for yes and no occurs too."""
    lowered = {text.lower() for text in spellings}
    if all(len(text) == 1 for text in spellings) and len(lowered) > 5:
        return "cased"
    worded = not lowered.isdisjoint(("yes", "no", *TRUTHS))
    return "answers" if worded and {_key(text, "answers") for text in spellings} == {"0", "1"} else "loose"


def is_unlabelled(cell: str | None, missing: Collection[str]) -> bool:
    """Whether a cell is no label, whatever the others are. `NA`, `none` and `null` can be the names of classes."""
    text = tidy_word(cell)
    return text in missing or (is_missing(text) and text.lower() not in ("na", "none", "null", "nat"))


@dataclass(frozen=True)
class Label(NumberFormat):
    name: str
    task: str  # "classify" or "regress"
    classes: list[str] = field(default_factory=list)
    match: str = "loose"  # which spellings are one class: "answers" (Y is yes), "loose", "cased" or "exact"

    def __post_init__(self) -> None:
        if self.task != ("classify" if len(self.classes) > 1 else "regress") or self.decimal not in ("", ".", ","):
            raise ValueError(f"the label {quoted(self.name)} is of no known kind")

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {_key(name, self.match): position for position, name in enumerate(self.classes)}

    @cached_property
    def _finder(self) -> LevelFinder:
        return LevelFinder(self.classes, any_case=False)

    def in_order(self, order: Sequence[str]) -> "Label":
        """With the classes in this order, where it names them."""
        ranks = {self.position(text): rank for rank, text in enumerate(order)}
        places = sorted(range(len(self.classes)), key=lambda place: ranks.get(place, len(order)))
        return replace(self, classes=[self.classes[place] for place in places])

    def with_positive(self, text: str) -> "Label":
        """With this one of two classes second, which makes it the one that scores are for."""
        if len(self.classes) != 2:
            found = f"has {len(self.classes):,}" if self.classes else "is a measurement"
            raise OptionError(
                f"--positive is for a label of two classes, but {quoted(self.name)} {found}. Leave it out."
            )
        if (place := self.position(text)) is None:
            raise OptionError(
                f"--positive: {quoted(self.name)} has no class {quoted(text)}. It has {listed(self.classes)}."
            )
        return replace(self, classes=[self.classes[1 - place], self.classes[place]])

    def position(self, text: str) -> int | None:
        """The class that `text` spells, or that a program would write it as, such as 1 for 01."""
        text = tidy_word(text)
        position = self._positions.get(_key(text, self.match))
        if position is None and not is_missing(text) and (place := self._finder.place(text)) >= 0:
            return place
        return position

    def values(self) -> Array:
        """The classes as integers or Booleans if that is what they all spell, and otherwise as strings."""
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in self.classes):
            return np.array([int(name) for name in self.classes])
        if sorted(name.lower() for name in self.classes) == list(TRUTHS):
            return np.array([name.lower() == "true" for name in self.classes])
        return np.array(self.classes)

    def targets(self, table: Table, cells: pl.Series, missing: Collection[str], notes: Notes) -> Array:
        """Each row's measurement or class: NaN if it has no label, and UNSEEN for a class that is new."""
        _require_one_label(table, cells)
        if self.task == "regress":
            return read_numbers(table, cells, self, missing)
        distinct, targets = table.distinct(cells), dict[str, float]()
        for cell, count in sorted(distinct.items()):
            text = tidy_word(cell)
            if text not in missing and (position := self.position(text)) is not None:
                targets[cell] = position
                if _bare(text).lower() != self.classes[position].lower():
                    notes.add(f"Read other spellings of the label as {quoted(self.classes[position])}", count, [text])
            elif is_missing(text, missing):
                targets[cell] = np.nan
            else:
                targets[cell] = UNSEEN
                notes.add("Some labels were never seen in training, so no prediction can match them", count, [text])
        return np.array([targets[cell] for cell, _ in distinct.items()], float).take(distinct.places())

    def are_given(self, targets: Array) -> Array:
        """Which rows have a label, by their `targets`."""
        return ~np.isnan(targets)


def _require_one_label(table: Table, cells: pl.Series) -> None:
    if (row := table.first_with_several_labels() if is_scalar(cells) else 0) is not None:
        raise table.fault(
            row,
            cells.name,
            "expected one label, found several or a nested value. "
            "Give each row one label, or train a model of tags, on rows that fit in memory.",
        )


@dataclass
class LabelSurvey:
    """The labels of the rows that have one."""

    survey: Survey = field(default_factory=Survey)
    spellings: Counter[str] = field(default_factory=Counter)  # complete, unless there are too many to be classes

    def labelled(self, table: Table, cells: pl.Series) -> Array:
        """Which rows have a label."""
        _require_one_label(table, cells)
        distinct, missing = table.distinct(cells), table.reading.missing
        written = distinct.cells.fill_null("")
        words = written.filter(written.str.strip_chars().cast(float, strict=False).fill_nan(None).is_null())
        marks = [cell for cell in words.to_list() if is_unlabelled(cell, missing)]
        if not (unlabelled := written.is_in([*marks, *missing]).to_numpy()).any():
            return np.ones(table.n_rows, bool)
        return ~unlabelled.take(distinct.places())

    def add(self, table: Table, cells: pl.Series) -> None:
        self.survey.add(table, cells)
        if len(self.spellings) <= _MOST_SPELLINGS:
            for cell, count in table.distinct(cells).items(_MOST_SPELLINGS + 1):
                self.spellings[tidy_word(cell)] += count

    def is_measurement(self, name: str) -> bool:
        survey, counts = self.survey, Counter[str]()
        for text, count in self.spellings.items():
            if not is_missing(text):
                counts[_key(text, "loose")] += count
        if 10 * survey.numbers <= 9 * survey.filled or survey.padded or survey.typed or len(counts) <= 2:
            return False
        if survey.long and 2 * len(counts) <= survey.filled:
            return False
        if not survey.whole or 2 * len(counts) > survey.filled:
            return True
        if len(counts) <= 20 or {"class", "category", "id", "code"}.intersection(name_words(name)):
            return False
        numbered_in_turn = survey.low in (0, 1) and len(counts) > 0.98 * (survey.high - survey.low + 1)
        return not numbered_in_turn or _has_shape_of_measurement(counts, named_label="label" in name_words(name))

    def classes(self, name: str, exact: bool, notes: Notes) -> Label:
        spellings = self._real_spellings(exact, notes)
        match = "exact" if exact else _match_for(spellings)
        groups: dict[str, list[str]] = {}
        for text in sorted(spellings, key=lambda text: (-spellings[text], len(text), text)):
            groups.setdefault(_key(text, match), []).append(text)
        _require_class_count(name, groups, spellings.total())
        if match == "answers":  # a word makes a better name than its initial
            groups = {key: sorted(texts, key=lambda text: text.lower() in "ynft") for key, texts in groups.items()}
        numeric = all(_NUMBER.fullmatch(key) for key in groups)
        keys = sorted(groups, key=lambda key: float(key.replace(",", "."))) if numeric else sorted(groups)
        truths = all(text.lower() in TRUTHS for text in spellings)
        digits = numeric and any(_NUMBER.fullmatch(_key(text, "cased")) for text in spellings)
        classes = [key if exact or digits else _bare(groups[key][0]) for key in keys]
        for key, title in zip(keys, classes, strict=True):
            if len(groups[key]) > 1:
                notes.add(f"Merged the labels {listed(groups[key], 6)} into the class {quoted(title)}")
        return Label(name, "classify", [title.capitalize() for title in classes] if truths else classes, match)

    def _real_spellings(self, exact: bool, notes: Notes) -> Counter[str]:
        """Without `NA` and the like, unless they look like the other classes, as `NA` does beside `EU`."""
        doubtful = [text for text in self.spellings if is_missing(text)]
        spellings = self.spellings.copy()
        others = {_key(text, "loose") for text in spellings if text not in doubtful}
        answers = others <= _ANSWERS.keys() or all(map(_NUMBER.fullmatch, others))
        codes = all(text.isupper() and len(text) <= 5 for text in spellings)
        for text in doubtful:
            if not exact and len(others) > 1 and (answers or (text in ("NA", "NULL") and not codes)):
                remark = "Took these labels to be missing; if they are classes, name the label under --category too"
                notes.add(remark, spellings.pop(text), [text])
        return spellings


def _has_shape_of_measurement(counts: Counter[str], named_label: bool) -> bool:
    """Whether whole numbers from 0 or 1 up are counts or scores, and not classes that are numbered in turn.

    Counts thin out towards the top, and neighbouring scores are about as common as each other. Classes that are
    numbered from the commonest down do both, so a column called `label` must also peak in its middle.
    """
    heights = np.array([counts[key] for key in sorted(filter(str.isdecimal, counts), key=int)] or [0], float)
    inner = heights[1:-1] - heights[1:-1].sum() / max(len(heights) - 2, 1)  # scores that are capped pile up at the ends
    is_smooth = inner[1:] @ inner[:-1] > max(0.4, 3 / np.sqrt(len(heights))) * (inner @ inner)
    if named_label:
        return bool(is_smooth and inner.argmax() > len(inner) / 10)
    return bool(is_smooth) or min(counts.values()) < statistics.median(counts.values()) / 10


def _require_class_count(name: str, groups: dict[str, list[str]], rows: int) -> None:
    if len(groups) < 2:
        raise DataError(
            f"The label {quoted(name)} has only one class, {listed([texts[0] for texts in groups.values()])}. "
            "A classifier needs examples of at least two: add some, or choose another column with --label."
        )
    if len(groups) > MAX_CLASSES or len(groups) > max(0.9 * rows, 50):
        count = f"more classes than the limit of {MAX_CLASSES:,}" if len(groups) > MAX_CLASSES else "a class per row"
        raise DataError(
            f"The label {quoted(name)} has {count}. "
            "Check that --label names the right column or, if it is a measurement, pass --task regress."
        )

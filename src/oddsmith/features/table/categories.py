"""The encoder of a category."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from oddsmith.data.cells.words import FEW_ROWS, LevelFinder
from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Basis, Effect, Entries, InputRows
from oddsmith.features.formulas import UNITY, Formula, Level
from oddsmith.features.table.sources import Source, SourceEncoder
from oddsmith.support.types import Array


class LevelIndex:
    """Each level's place among the known ones, in any spelling that leaves no doubt, or −1."""

    def __init__(self, known: tuple[str, ...]) -> None:
        self.known, self.finder = known, LevelFinder(known)

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.known)

    def __call__(self, levels: pl.Series) -> Array:
        if len(levels) <= FEW_ROWS:
            return np.array([self.finder.place(level) for level in levels.to_list()], np.int32)
        if isinstance(levels.dtype, pl.Enum):
            return self(levels.dtype.categories)[levels.to_physical().to_numpy()]
        places = levels.cast(self._enum, strict=False).to_physical().cast(pl.Int32)
        if places.has_nulls():
            others = {level: self.finder.place(level) for level in levels.filter(places.is_null()).unique().to_list()}
            places = places.fill_null(levels.replace_strict(others, default=None, return_dtype=pl.Int32))
        return places.to_numpy()

    def flags(self, source: Source) -> list[Formula]:
        return [Formula.of(Level(source, self, place)) for place in range(len(self.known))]


def shown_level(level: str) -> str:
    return level or "(missing)"


def level_name(source: Source, level: str) -> str:
    return f"{source.name}={level}" if level else f"{source.name} missing"


@dataclass(frozen=True)
class Levels(SourceEncoder):
    """A term for each level, and one that the `rare` levels share. A level not seen in training adds nothing.

    With a `baseline`, the first level has no term. Adding nothing would then mean that level, so an unseen one gets
    the mean of the levels instead, through a last stored column.
    """

    levels: tuple[str, ...]
    rare: tuple[str, ...]
    counts: Array  # of training rows: for each level, then for all the rare ones
    baseline: bool
    extras: Array | None = None  # see `extra_variances`
    n_entries = 1

    def __post_init__(self) -> None:
        if self.counts.shape != (len(self.levels) + bool(self.rare),) or not len(self.counts):
            raise ValueError("expected one count for each level")
        if len({*self.levels, *self.rare}) < len(self.levels) + len(self.rare):
            raise ValueError("levels repeat")

    def groups(self) -> list[tuple[str, int]]:
        return [("linear", len(self.counts) - self.baseline)]

    @property
    def n_stored(self) -> int:
        return len(self.counts) + self.baseline

    def names(self) -> list[str]:
        names = [*(level_name(self.source, level) for level in self.levels), f"{self.source.name} rare"]
        return names[self.baseline : len(self.counts)]

    @property
    def has_readable_weights(self) -> bool:  # type: ignore[override]
        """Levels that a search has singled out are shrunk unequally, so their effects read better."""
        return self.extras is None

    def extra_variances(self) -> Array | float:
        return 0.0 if self.extras is None else self.extras

    def baselines(self) -> list[tuple[str, str]]:
        return [(self.source.name, shown_level(self.levels[0]))] if self.baseline else []

    def effect(self, terms: Array) -> Effect:
        from scipy import sparse  # here, since predicting needs none of SciPy

        points = (*map(shown_level, self.levels), "(rare)")[: len(self.counts)]
        design = sparse.eye_array(len(points), len(terms), k=-self.baseline, format="csr")
        return Effect(self.source, points, self.counts, terms, design)

    def basis(self) -> Basis | None:
        if not self.baseline:
            return None
        terms, unseen = np.arange(self.n_terms), np.full(self.n_terms, self.n_stored - 1)
        shares = self.counts[1:] / self.counts.sum()
        return Basis(np.r_[terms + 1, unseen], np.r_[terms, terms], np.r_[np.ones(self.n_terms), shares])

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels + self.rare)

    def encode(self, rows: InputRows, notes: Notes) -> Entries:
        levels = self.source.levels(rows)
        columns = np.minimum(self._index(levels), len(self.levels))
        if (unseen := columns < 0).any():
            examples = map(shown_level, levels.filter(unseen).unique(maintain_order=True).head(3))
            message = f"Column {self.source.name!r} has levels not seen in training"
            notes.add(message, count=int(unseen.sum()), examples=examples)
            if self.baseline:
                columns[unseen] = self.n_stored - 1
        return Entries.one_hot(columns)

    def formulas(self) -> list[Formula]:
        flags, n_levels = self._index.flags(self.source), len(self.levels)
        rare = [Formula.sum(flags[n_levels:])] if self.rare else []
        return [*flags[:n_levels], *rare, *([UNITY - Formula.sum(flags)] if self.baseline else [])]

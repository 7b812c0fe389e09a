"""What `Model.explain` returns for a whole model: plain results, which print as tables."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oddsmith.analysis.tables import Section, Tabular, figure
from oddsmith.analysis.uncertainty.estimates import NORMAL_REACH, RATIOS, Term, describe_fit, term_frame, term_sections
from oddsmith.support.types import Array

if TYPE_CHECKING:
    import polars as pl

_MOST_COLUMNS, _MOST_EFFECTS, _MOST_POINTS, _MOST_PHRASES, _MOST_TERMS = 20, 8, 6, 15, 60
_LINE_OF_PHRASES, _MOST_PAIRS = 8, 10


class Importance(NamedTuple):
    column: str
    importance: float


class Phrase(NamedTuple):
    column: str
    output: str
    phrase: str
    weight: float  # towards `output`


@dataclass(frozen=True, eq=False)
class EffectCurve:
    """What one column adds to the scores at some of its values, against the average training row."""

    column: str
    kind: str  # number, date, category, month, weekday or hour
    points: Array | tuple[str, ...]  # ascending numbers (a date's count of days), then NaN for missing; or levels
    counts: Array  # of the training rows nearest to each point
    effect: Array  # (points, outputs)
    std_error: Array | None

    def label(self, at: int, digits: int = 7) -> str:
        point = self.points[at]
        if isinstance(point, str):
            return point
        if math.isnan(point):
            return "(missing)"
        return str(np.datetime64(math.floor(point), "D")) if self.kind == "date" else figure(point, digits)

    def typical(self, most: int) -> Array:
        """The positions of the commonest levels, or of numbers spread through the rows and the range."""
        if isinstance(self.points, tuple):
            return np.sort(np.argsort(-self.counts, kind="stable")[:most])
        places = np.cumsum(self.counts) / self.counts.sum() + np.linspace(0, 1, len(self.counts))
        return np.unique(np.searchsorted(places[:-1], np.linspace(places[0], places[-1], most)))

    def at(self, places: Array) -> "EffectCurve":
        """At some of its points."""
        points = tuple(self.points[at] for at in places) if isinstance(self.points, tuple) else self.points[places]
        errors = None if self.std_error is None else self.std_error[places]
        return EffectCurve(self.column, self.kind, points, self.counts[places], self.effect[places], errors)

    def summary(self, most: int) -> Array:
        """The positions of the highest and the lowest points, and of some `typical` ones."""
        ends = [self.effect.max(axis=1).argmax(), self.effect.min(axis=1).argmin()]
        return np.union1d(ends, self.typical(most))

    def to_dict(self) -> dict[str, Any]:
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}


@dataclass(frozen=True, eq=False)
class PairEffect:
    """What two columns add to the scores together, beyond the sum of their own effects."""

    first: EffectCurve  # each column's own effect, at the points of the grid
    second: EffectCurve
    effect: Array  # (the first's points, the second's, outputs)
    importance: float  # its standard deviation, were the two columns independent

    @property
    def columns(self) -> tuple[str, str]:
        return self.first.column, self.second.column

    @property
    def name(self) -> str:
        return " × ".join(self.columns)

    def peak(self) -> tuple[str, float]:
        """The cell that does most, by its size and its rows; and its effect."""
        claims = np.square(self.effect) * np.sqrt(np.outer(self.first.counts, self.second.counts))[:, :, None]
        first, second, output = map(int, np.unravel_index(claims.argmax(), claims.shape))
        return f"{self.first.label(first, 4)} × {self.second.label(second, 4)}", float(
            self.effect[first, second, output]
        )

    def to_dict(self) -> dict[str, Any]:
        points = [curve.to_dict()["points"] for curve in (self.first, self.second)]
        return {
            "columns": self.columns,
            "importance": self.importance,
            "points": points,
            "effect": self.effect.tolist(),
        }


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Tabular):
    outputs: tuple[str, ...]  # what each score is of: the second of two classes, every class, or the label
    columns: tuple[Importance, ...]  # strongest first
    ranked_by: str
    link: str = "identity"  # as `Model.link`
    method: str = "student"  # of the terms' tests
    units: dict[str, str] = field(default_factory=dict)  # of columns that are not shown as they were written
    terms: tuple[Term, ...] = ()  # every one, except that a large vocabulary gives only its strongest phrases
    against: str | None = None  # the class that the terms' weights compare the others with
    strongest: tuple[Term, ...] = ()  # the few that stand for `terms` in print; none where `effects` read better
    effects: tuple[EffectCurve, ...] = ()  # strongest first
    phrases: tuple[Phrase, ...] = ()  # each class's, strongest first
    baselines: dict[str, str] = field(default_factory=dict)  # the level that a category's others are compared with
    intervals: str | None = None  # how they were made
    statistics: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    pairs: tuple[PairEffect, ...] = ()  # strongest first

    def to_frame(self) -> "pl.DataFrame":
        """The terms or, for a model that has none to read, the columns and their importances."""
        import polars as pl

        if self.terms:
            return term_frame(self.terms, self.link)
        return pl.DataFrame(list(self.columns), {"column": str, "importance": float}, orient="row")

    def to_dict(self) -> dict[str, Any]:
        return {
            "outputs": self.outputs,
            "columns": [line._asdict() for line in self.columns],
            "terms": [term.to_dict(self.link) for term in self.terms],
            "link": self.link,
            "against": self.against,
            "effects": [curve.to_dict() for curve in self.effects],
            "pairs": [pair.to_dict() for pair in self.pairs],
            "phrases": [dict(zip(("column", "class", "phrase", "weight"), p, strict=True)) for p in self.phrases],
            "baselines": self.baselines,
            "intervals": self.intervals,
            **self.statistics,
        }

    @property
    def has_tests(self) -> bool:
        return any(term.p_value is not None for term in self.terms)

    def sections(self, *, everything: bool = False) -> list[Section]:
        details = self.weight_tables(everything=everything) or self._effects()
        return [*self._ranking(everything), *self._pairs(everything), *self._phrases(everything), *details]

    def weight_tables(self, *, everything: bool = False) -> list[Section]:
        few = len(self.terms) <= _MOST_TERMS and bool(self.strongest)
        terms = self.terms if everything or self.has_tests or few else self.strongest
        baselines = [f"Levels of {name} are compared with {level}." for name, level in self.baselines.items()]
        return term_sections(terms, self.against, [*baselines, *self._footer(len(terms))], self.method, self.link)

    def _footer(self, n_shown: int) -> list[str]:
        more = f"`oddsmith explain --all` lists {len(self.terms):,} weights." if n_shown < len(self.terms) else ""
        units = [f"{name} is in {unit}." for name, unit in self.units.items() if n_shown or unit != "days"]
        return [line for line in (*units, self.intervals, describe_fit(self.statistics), more) if line]

    def _ranking(self, everything: bool) -> list[Section]:
        shown = self.columns if everything else self.columns[:_MOST_COLUMNS]
        if not shown:
            return []
        longest = shown[0].importance or 1.0
        rows = [(column, figure(size, 3), "#" * round(20 * size / longest)) for column, size in shown]
        footer = [f"and {len(self.columns) - len(shown):,} weaker"] if len(shown) < len(self.columns) else []
        return [Section("Columns", f"by {self.ranked_by}", (), "<><", rows, footer)]

    def _pairs(self, everything: bool) -> list[Section]:
        shown = self.pairs if everything else self.pairs[:_MOST_PAIRS]
        if not shown:
            return []
        peaks = [pair.peak() for pair in shown]
        rows = [
            (pair.name, figure(pair.importance, 3), cell, figure(effect, 3))
            for pair, (cell, effect) in zip(shown, peaks, strict=True)
        ]
        footer = [f"and {len(self.pairs) - len(shown):,} weaker"] if len(shown) < len(self.pairs) else []
        header, detail = ("pair", "importance", "most at", "effect there"), "by what they add to their columns' effects"
        return [Section("Pairs", detail, header, "<><>", rows, footer)]

    def _phrases(self, everything: bool) -> list[Section]:
        found: dict[str, dict[str, list[Phrase]]] = {}
        for phrase in self.phrases:
            found.setdefault(phrase.column, {}).setdefault(phrase.output, []).append(phrase)
        sections = []
        for column, lists in found.items():
            if len(lists) > 2 and not everything:
                rows = [(name, ", ".join(p.phrase for p in top[:_LINE_OF_PHRASES])) for name, top in lists.items()]
                sections.append(Section("Phrases", f"of {column}, strongest first", (), "<<", rows))
                continue
            for name, top in lists.items():
                rows = [(p.phrase, figure(p.weight, 3)) for p in (top if everything else top[:_MOST_PHRASES])]
                sections.append(
                    Section("Phrases", f"of {column} that point to {name}", ("phrase", "weight"), "<>", rows)
                )
        return sections

    def _effects(self) -> list[Section]:
        """With many classes, each line is for the class that the value favours most."""
        ratio = RATIOS.get(self.link) if len(self.outputs) == 1 else None
        rows, noun = [], "tag" if self.link == "logit" else "class"
        for curve in self.effects[:_MOST_EFFECTS]:
            for line, at in enumerate(summary := curve.summary(_MOST_POINTS)):
                output = int(curve.effect[at].argmax())
                effect = float(curve.effect[at, output])
                cells = {"column": "" if line else curve.column, "value": curve.label(at)}
                cells |= {noun: self.outputs[output]} if len(self.outputs) > 1 else {}
                cells |= {"effect": figure(effect, 3)}
                cells |= {ratio: _ratio(effect)} if ratio else {}
                if curve.std_error is not None:
                    ends = effect + NORMAL_REACH * curve.std_error[at, output] * np.array([-1, 1])
                    shown = map(_ratio, ends) if ratio else (figure(end, 3) for end in ends)
                    cells |= {"its 95% interval": " to ".join(shown)}
                rows.append(cells | {"rows": f"{curve.counts[at]:,.0f}"})
            if isinstance(curve.points, tuple) and (more := len(curve.points) - len(summary)):
                rows.append({"value": f"and {more:,} more"})
        if not rows:
            return []
        header = tuple(rows[0])
        align = "".join("<" if title in ("column", "value", noun) else ">" for title in header)
        detail = f"on {describe_score(self.outputs, self.link)}"
        table = [tuple(row.get(title, "") for title in header) for row in rows]
        return [Section("Effects", f"{detail}, against the average row", header, align, table, self._footer(0))]


def _ratio(logarithm: float) -> str:
    return figure(math.exp(min(logarithm, 700)), 3)


def describe_score(outputs: tuple[str, ...], link: str) -> str:
    """What a model's scores are, as a noun phrase."""
    if len(outputs) > 1:
        return "a tag's log odds" if link == "logit" else "a class's score"
    return {"logit": "the log odds of ", "log": "the logarithm of the mean "}.get(link, "") + outputs[0]

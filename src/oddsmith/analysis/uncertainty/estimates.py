"""A linear model's weights with their uncertainty, as plain results. NumPy only, so that reading them is quick."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from oddsmith.analysis.tables import Section, Tabular, figure
from oddsmith.support.terminal import listed
from oddsmith.support.types import Array

if TYPE_CHECKING:
    import polars as pl

NORMAL_REACH = 1.959963984540054  # a 95% interval's half-width, in standard errors
METHODS = {
    "wald": "95% Wald intervals and z-tests.",
    "robust": "95% Wald intervals and z-tests, from robust (HC1) standard errors.",
    "cluster": "95% Wald intervals and z-tests, from standard errors clustered by group.",
    "student": "95% intervals and tests from Student's t.",
    "profile": "95% intervals and p-values from the profile of Firth's penalised likelihood.",
    "laplace": "95% intervals from the Laplace approximation, with the penalty as the prior; there are no p-values.",
    "laplace-cluster": "95% intervals from the Laplace approximation, widened where the rows of a group are alike.",
}
_FIT_NAMES = {"aic": "AIC", "bic": "BIC", "r2": "R²", "log_likelihood": "log-likelihood"}
RATIOS = {"logit": "odds ratio", "softmax": "odds ratio", "log": "factor"}  # what each link's exponential is called


class Term(NamedTuple):
    """A weight in its column's own units. What does not exist for it is None."""

    term: str
    output: str  # the class whose score it adds to; empty for a regression
    weight: float
    std_error: float | None = None
    statistic: float | None = None  # z or t
    p_value: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def odds_ratio(self) -> float | None:
        return _ratio(self.weight) if self.output else None

    @property
    def factor(self) -> float:
        """Under a log link, what one unit more of the term multiplies the mean by."""
        return _ratio(self.weight)

    def to_dict(self, link: str = "") -> dict[str, Any]:
        entries = self._asdict() | {"output": self.output or None, "odds_ratio": self.odds_ratio}
        if link in RATIOS:
            entries[RATIOS[link].replace(" ", "_")] = self.factor
        return {("class" if key == "output" else key): value for key, value in entries.items() if value is not None}


@dataclass(frozen=True, repr=False, eq=False)
class Estimates(Tabular):
    """What `summary()` returns. Print it, iterate over its `Term`s, or look one up: `summary["age"].p_value`.

    Each array lists every term for the first of `outputs`, then for the next. NaN marks a collinear term.
    """

    terms: tuple[str, ...]
    outputs: tuple[str, ...]
    against: str | None  # the class that the others are compared with, if one is
    method: str  # a key of METHODS
    weights: Array
    std_errors: Array
    statistics: Array | None
    p_values: Array | None
    lows: Array
    highs: Array
    collinear: tuple[str, ...]
    fit: dict[str, float]  # deviance, AIC and the like
    link: str = ""  # of a regression

    def __post_init__(self) -> None:
        shapes = {array.shape for array in self._arrays if array is not None}
        if shapes != {(len(self.terms) * len(self.outputs),)} or self.method not in METHODS:
            raise ValueError("the estimates do not match their terms")

    @property
    def _arrays(self) -> tuple[Array | None, ...]:
        return self.weights, self.std_errors, self.statistics, self.p_values, self.lows, self.highs

    def __iter__(self) -> Iterator[Term]:
        labels = ((term, output) for output in self.outputs for term in self.terms)
        for at, (term, output) in enumerate(labels):
            known = (None if array is None or math.isnan(array[at]) else float(array[at]) for array in self._arrays[1:])
            yield Term(term, output, float(self.weights[at]), *known)

    def __getitem__(self, key: str | tuple[str, Any]) -> Term:
        """By name or, with over two classes, by (name, class)."""
        name, outputs = (key, self.outputs) if isinstance(key, str) else (key[0], (str(key[1]),))
        for term in self:
            if term.term == name and (term.output,) == outputs:
                return term
        raise KeyError(f"{key!r}: the terms are {self.terms}" + f", each for {self.outputs}" * (len(self.outputs) > 1))

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.collinear:
            notes.append(f"{collinear_note(self.collinear)} They get no standard errors.")
        if math.isnan(self.fit.get("residual_sd", 0.0)):
            notes.append("There are no standard errors, as the rows' weights sum to no more than the terms' count.")
        if math.isnan(self.fit.get("dispersion", 0.0)):
            notes.append("There are no standard errors, as the rows are no more than the terms.")
        return tuple(notes)

    def sections(self) -> list[Section]:
        return term_sections(self, self.against, (METHODS[self.method], describe_fit(self.fit)), self.method, self.link)

    def to_frame(self) -> "pl.DataFrame":
        """A row for each term."""
        return term_frame(self, self.link)


def term_frame(terms: Iterable[Term], link: str) -> "pl.DataFrame":
    """With the keys of `Term.to_dict` as its columns."""
    import polars as pl

    return pl.DataFrame([term.to_dict(link) for term in terms], infer_schema_length=None)


def _ratio(logarithm: float) -> float:
    return math.exp(logarithm) if logarithm < 709 else math.inf


def collinear_note(names: Sequence[str]) -> str:
    return f"The weights of {listed(names)} are not unique: they are collinear."


def describe_fit(fit: dict[str, float]) -> str:
    known = ((name, value) for name, value in fit.items() if not math.isnan(value))
    return ", ".join(f"{_FIT_NAMES.get(name, name.replace('_', ' '))} {value:,.7g}" for name, value in known)


def _show_ratio(logarithm: float) -> str:
    """An odds ratio per dollar or per day is all but 1, and still shows two digits of its difference from 1."""
    value = _ratio(logarithm)
    return figure(value, 2 - math.floor(math.log10(abs(value - 1))) if 1e-10 < abs(value - 1) < 0.01 else 4)


def _cells(term: Term, method: str, ratio: str | None) -> dict[str, str]:
    """An interval stands beside the figure that it is for, on the same scale."""
    cells = {
        "weight": figure(term.weight, 7),
        "std. error": figure(term.std_error, 7),
        "z" if term.output or method != "student" else "t": figure(term.statistic),
        "p": figure(term.p_value),
    }
    ends = () if term.low is None or term.high is None else (term.low, term.high)
    if not ratio:
        return cells | {"95% interval": " to ".join(map(figure, ends))}
    return cells | {ratio: _show_ratio(term.weight), "its 95% interval": " to ".join(map(_show_ratio, ends))}


def term_sections(
    terms: Iterable[Term], against: str | None, footer: Sequence[str] = (), method: str = "student", link: str = ""
) -> list[Section]:
    """A table for each output, without the columns that would be empty. `method` names a regression's statistic."""
    by_output: dict[str, list[Term]] = {}
    for term in terms:
        by_output.setdefault(term.output, []).append(term)
    sections = []
    for output, group in by_output.items():
        lines = [_cells(term, method, "odds ratio" if output else RATIOS.get(link)) for term in group]
        cells = {title: [line[title] for line in lines] for title in lines[0] if any(line[title] for line in lines)}
        detail = f"for {output} against {'the mean of the classes' if against is None else against}" if output else ""
        rows = list(zip((term.term for term in group), *cells.values(), strict=True))
        sections.append(Section("Weights", detail, ("term", *cells), "<" + ">" * len(cells), rows))
    return [*sections[:-1], *(last._replace(footer=footer) for last in sections[-1:])]

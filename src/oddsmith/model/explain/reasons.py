"""What explains single rows. It is held by column, a batch at a time, and a row's own object is made on request."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from oddsmith.analysis.tables import WIDEST_CELL, Section, Tabular, padded, shortened, width_of
from oddsmith.support.forks import require_live_polars
from oddsmith.support.terminal import printable
from oddsmith.support.types import Array

UNUSED = -1  # in place of a term, where a row has fewer reasons than others
_MOST_REASONS, _MOST_VALUES, _MOST_ROWS = 4, 6, 20


class Reason(NamedTuple):
    term: str  # a column or a phrase
    value: float | str | None  # the column's, in this row, unless it is missing
    contribution: float


class Reasons(NamedTuple):
    """Why a linear model scored a row as it did: `base` and the contributions sum to `score`."""

    row: int  # counted from 1
    prediction: Any
    output: str  # what the score is of: the second of two classes, the predicted one of many, or the label
    score: float
    base: float
    reasons: tuple[Reason, ...]  # strongest first


class Neighbor(NamedTuple):
    training_row: int  # counted from 1, among the rows that were learnt from
    distance: float
    label: Any
    values: dict[str, float | str | None]


class Neighbors(NamedTuple):
    """The training rows nearest to a row."""

    row: int
    prediction: Any
    neighbors: tuple[Neighbor, ...]


@dataclass(frozen=True)
class ReasonBatch:
    heading: tuple[str, str]
    rows: pl.DataFrame  # all the fields of `Reasons` but the last
    names: list[str]  # of the terms: the columns, then phrases
    values: list[pl.Series]  # of each column
    terms: Array  # (rows, reasons), strongest first
    contributions: Array

    def __getitem__(self, at: int) -> Reasons:
        reasons = (
            Reason(self.names[term], self.values[term][at] if term < len(self.values) else None, contribution)
            for term, contribution in zip(self.terms[at].tolist(), self.contributions[at].tolist(), strict=True)
            if term != UNUSED
        )
        return Reasons._make((*self.rows.row(at), tuple(reasons)))

    def to_json(self) -> str:
        """The rows' objects, between commas. They are put together as text, as a value is a number or a word."""
        words = self._values_of(pl.String)
        quoted = {word: json.dumps(word) for word in words.drop_nulls().unique()}
        reasons = self._joined(
            [f'{{"term":{json.dumps(name)},"value":' for name in self.names],
            pl.coalesce(_as_json(self._values_of(pl.Float64)), words.replace(quoted), pl.lit("null")),
            pl.lit(',"contribution":'),
            _as_json(pl.Series(self.contributions.ravel())).fill_null("null"),
            pl.lit("}"),
        )
        openings = self.rows.to_struct().struct.json_encode().str.strip_suffix("}")
        rows = pl.concat_str(openings, pl.lit(',"reasons":['), reasons, pl.lit("]}"))
        return pl.select(rows.str.join(",")).item()

    def to_frame(self) -> pl.DataFrame:
        """A line for each reason, after its row's own fields. Values are text, as some are numbers and some words."""
        terms = self.terms.ravel()
        numbers = self._values_of(pl.Float64).cast(pl.String).str.strip_suffix(".0")
        reasons = pl.select(
            term=pl.Series([*self.names, None], dtype=pl.String).gather(terms),
            value=pl.coalesce(numbers, self._values_of(pl.String)),
            contribution=pl.Series(self.contributions.ravel()),
        )
        used = self.terms != UNUSED
        used[:, 0] = True  # a row with no reasons, such as an empty text, still gets a line
        owners = np.arange(self.rows.height).repeat(self.terms.shape[1])
        return self.rows[owners].hstack(reasons).filter(used.ravel())

    def cells(self, *, everything: bool = False) -> tuple[list[pl.Series], str]:
        """The columns of a table with a line for each row, and their alignment."""
        batch = self if everything else self._strongest()
        n_columns, contributions = len(self.values), batch.contributions.ravel()
        no_value = _either(batch.terms.ravel() < n_columns, "(missing)", "")
        reasons = batch._joined(
            [printable(f"{name}=" if at < n_columns else name) for at, name in enumerate(batch.names)],
            pl.coalesce(_shown(batch._values_of(pl.Float64)), _shown(batch._values_of(pl.String)), no_value),
            _either(contributions >= 0, " +", " "),
            _shown(pl.Series(contributions), 3),
        )
        row, prediction, _, score, base = self.rows
        columns = [_shown(row), _shown(prediction), _shown(score, 4), _shown(base, 4), reasons]
        return columns, f">{_side(prediction)}>><"

    def _joined(self, names: list[str], *after: pl.Series | pl.Expr) -> pl.Series:
        """For each row, a list of its reasons: each is its term's name, and then its cell in each of `after`."""
        cells = pl.concat_str(pl.Series([*names, None], dtype=pl.String).gather(self.terms.ravel()), *after)
        return _by_row(pl.select(reasons=cells).to_series(), self.rows.height).list.join(", ")

    def _strongest(self) -> Self:
        """A row with many reasons keeps a few, and the sum of the rest."""
        if self.terms.shape[1] <= _MOST_REASONS + 1:
            return self
        terms, contributions = (part[:, : _MOST_REASONS + 1].copy() for part in (self.terms, self.contributions))
        terms[self.terms[:, _MOST_REASONS + 1] != UNUSED, -1] = len(self.names)
        contributions[:, -1] = self.contributions[:, _MOST_REASONS:].sum(axis=1)
        return replace(self, names=[*self.names, "the rest"], terms=terms, contributions=contributions)

    def _values_of(self, dtype: type[pl.DataType]) -> pl.Series:
        """The value of each reason, row after row, where it is of this type. The others are null."""
        n_rows = self.rows.height
        own = [at for at, column in enumerate(self.values) if column.dtype == dtype]
        nulls = pl.Series(dtype=dtype).clear(n_rows)
        cells = pl.concat([*(self.values[at] for at in own), nulls], rechunk=True)
        starts = np.full(len(self.names) + 1, len(own) * n_rows)  # of each term's cells; the last is for UNUSED
        starts[own] = n_rows * np.arange(len(own))
        return cells.gather((starts[self.terms] + np.arange(n_rows)[:, None]).ravel())


@dataclass(frozen=True)
class NeighborBatch:
    heading = "Neighbours", ""
    rows: pl.DataFrame  # all the fields of `Neighbors` but the last
    neighbors: pl.DataFrame  # and of `Neighbor`, one row's after another's
    values: dict[str, pl.Series]  # of each column, in each neighbour

    def __getitem__(self, at: int) -> Neighbors:
        count = self.neighbors.height // self.rows.height
        neighbors = (
            Neighbor._make((*self.neighbors.row(own), {name: cells[own] for name, cells in self.values.items()}))
            for own in range(at * count, (at + 1) * count)
        )
        return Neighbors._make((*self.rows.row(at), tuple(neighbors)))

    def to_json(self) -> str:
        values = pl.DataFrame(self.values).to_struct() if self.values else None
        neighbors = self.neighbors.with_columns(values=values).to_struct()
        return self.rows.with_columns(neighbors=_by_row(neighbors, self.rows.height)).write_json()[1:-1]

    def _places(self) -> tuple[Array, Array]:
        """Each neighbour's row, and its rank among that row's."""
        return np.divmod(np.arange(self.neighbors.height), self.neighbors.height // self.rows.height)

    def to_frame(self) -> pl.DataFrame:
        """A line for each neighbour, after its row's own fields. The neighbour's cells are `values.<column>`."""
        values = (cells.alias(f"values.{name}") for name, cells in self.values.items())
        return pl.DataFrame([*self.rows[self._places()[0]], *self.neighbors, *values])

    def cells(self, *, everything: bool = False) -> tuple[list[pl.Series], str]:
        """The columns of a table with a line for each neighbour, and their alignment."""
        owners, places = self._places()
        rows = [_shown(column).gather(owners).set(pl.Series(places > 0), "") for column in self.rows]
        names = list(self.values)[: None if everything else _MOST_VALUES]
        cells = [f"{printable(name)}=" + _shown(self.values[name]).fill_null("(missing)") for name in names]
        number, distance, label = self.neighbors
        values = pl.select(values=pl.concat_str(cells or pl.repeat("", len(number)), separator=", ")).to_series()
        columns = [*rows, _shown(number).alias("neighbour"), _shown(distance, 4), _shown(label), values]
        return columns, f">{_side(label)}>>{_side(label)}<"


class ExplainedRows(Tabular, Sequence[Any]):
    """A `Reasons`, or a `Neighbors`, for each row."""

    def __init__(self, batches: Iterable[ReasonBatch | NeighborBatch]) -> None:
        self._batches = list(batches)
        self._starts = np.cumsum([0, *(batch.rows.height for batch in self._batches)]).tolist()

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(row := range(len(self))[at], range):
            return [self[each] for each in row]
        batch = bisect_right(self._starts, row) - 1
        return self._batches[batch][row - self._starts[batch]]

    def sections(self) -> list[Section]:
        """The first rows only."""
        require_live_polars()
        first = self._batches[0]
        columns, align = first.cells()
        n_shown, lines_per_row = min(_MOST_ROWS, first.rows.height), len(columns[0]) // first.rows.height
        table = pl.DataFrame(columns).head(n_shown * lines_per_row).fill_null("")
        footer = [f"and {len(self) - n_shown:,} more rows"] if n_shown < len(self) else []
        return [Section(*first.heading, table.columns, align, table.rows(), footer)]

    def to_frame(self) -> pl.DataFrame:
        """A line for each reason, or neighbour, of each row."""
        require_live_polars()
        return pl.concat([batch.to_frame() for batch in self._batches])


def _by_row(cells: pl.Series, n_rows: int) -> pl.Series:
    return cells.reshape((n_rows, -1)).arr.to_list()


def _either(condition: Array, if_true: str, if_false: str) -> pl.Series:
    return pl.Series([if_false, if_true]).gather(condition.view(np.uint8))


def _as_json(numbers: pl.Series) -> pl.Series:
    return numbers.set(~numbers.is_finite(), None).cast(pl.String)


def _side(labels: pl.Series) -> str:
    return ">" if labels.dtype.is_float() else "<"


def _shown(cells: pl.Series, digits: int = 7) -> pl.Series:
    """Numbers to at least `digits` significant digits. Words are cut short, and made safe for a terminal."""
    if cells.dtype.is_float():
        values = cells.cast(pl.Float64).to_numpy()
        with np.errstate(divide="ignore"):
            scales = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), 0, 308)
        rounded = np.rint(values * scales) / scales + 0.0  # the sum turns -0 into 0
        return pl.Series(cells.name, rounded, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype != pl.String:
        return cells.cast(pl.String)
    words = cells.unique().drop_nulls()
    odd = words.filter(words.str.contains(f"[^ -~]|.{{{WIDEST_CELL}}}"))  # not plain ASCII, or long
    return cells.replace(odd, [shortened(printable(word)) for word in odd]) if len(odd) else cells


def as_lines(columns: list[pl.Series], align: str) -> tuple[str, str]:
    """The header and the lines of a batch's `cells`: like `aligned`, but fast on many rows.

    Right-aligned columns must be ASCII, since their width is counted in bytes.
    """
    titles, cells = [], []
    for column, side in zip(columns[:-1], align, strict=False):
        if side == ">":
            width = max(len(column.name), int(column.str.len_bytes().to_numpy().max()))
            cells.append(column.str.pad_start(width))
        else:
            words = column.unique().to_list()
            width = max(map(width_of, [column.name, *words]))
            cells.append(column.replace(words, [padded(word, width, side) for word in words]))
        titles.append(padded(column.name, width, side))
    # Polars joins cells fastest as CSV. Its separator is one character, so empty cells widen the gaps to two.
    gap = pl.Series([""]).new_from_index(0, len(cells[0]))
    spaced = [gap, *(part for column in (*cells, columns[-1]) for part in (gap, column))]
    frame = pl.DataFrame({str(at): column for at, column in enumerate(spaced)})
    text = frame.write_csv(include_header=False, separator=" ", quote_style="never")
    return "  ".join(["", *titles, columns[-1].name]), text

"""What every reader returns: cells as they were written, and where each row came from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl

from oddsmith.data.cells.distinct import Distinct
from oddsmith.data.cells.words import as_strings, mixed_as_strings
from oddsmith.data.names import match_names, missing_columns
from oddsmith.data.notes import Notes
from oddsmith.data.options import Reading
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import quoted
from oddsmith.support.types import CSR, Array

_BEYOND_CHANCE = 20  # indices that training lacked; fewer may be only rare columns


@dataclass(frozen=True)
class Provenance:
    """Where a run of rows came from."""

    name: str
    numbers: Array  # for each row, its line or row number there, or the name of its file
    unit: str = "line"

    def places(self) -> pl.DataFrame:
        name, numbers = pl.lit(self.name.encode(errors="replace").decode()), pl.col("numbers")
        frame = pl.DataFrame({"numbers": self.numbers})
        if self.unit == "file":
            return frame.select(file=name + "/" + numbers.cast(pl.String), line=pl.lit(None, pl.Int64))
        return frame.select(file=name, line=numbers.cast(pl.Int64))


@dataclass(frozen=True, eq=False)
class Table:
    cells: pl.DataFrame  # beside a matrix, only the labels
    provenance: list[Provenance]
    matrix: Array | CSR | None = None
    indices: Array | None = None  # the index that the file gives each of the matrix's columns, ascending
    headerless: bool = False
    semicolons: bool = False  # whether they part the cells, as is usual where the decimal mark is a comma
    parsed: bool = False  # whether the reader itself parsed its floats, from text with decimal points
    texts: bool = False  # whether the format itself says that the column "text" is text
    label_separator: str = ""  # what the format itself puts between a row's labels, in the column "label"
    percentages: frozenset[str] = frozenset()  # the columns that a workbook shows as 5%, and stores as 0.05
    reading: Reading = field(default_factory=Reading)
    notes: Notes = field(default_factory=Notes)
    numbers: dict[str, Array] = field(default_factory=dict)  # columns parsed so far, so that none is parsed twice
    distincts: dict[str, Distinct] = field(default_factory=dict)  # likewise

    @property
    def n_rows(self) -> int:
        return sum(len(run.numbers) for run in self.provenance)

    @property
    def name(self) -> str:
        first, *others = dict.fromkeys(run.name for run in self.provenance)
        return f"{first} (with {len(others):,} more)" if others else first

    @property
    def layout(self) -> str:
        return "table" if self.matrix is None else "dense" if isinstance(self.matrix, np.ndarray) else "sparse"

    @cached_property
    def columns(self) -> dict[str, pl.Series]:
        return {series.name: series for series in self.cells.get_columns()}

    def column(self, name: str) -> pl.Series:
        """The column of that name, in any letter case."""
        if not (found := match_names([name], self.columns)):
            raise missing_columns([name], self.columns, self.name)
        return self.columns[found[name]]

    def distinct(self, cells: pl.Series) -> Distinct:
        """The distinct cells of one of its columns, as text. They are found once for each column."""
        if cells.name not in self.distincts:
            self.distincts[cells.name] = Distinct.of(as_strings(cells))
        return self.distincts[cells.name]

    def first_with_several_labels(self) -> int | None:
        if not self.label_separator or "label" not in self.columns:
            return None
        return next(iter(self.columns["label"].str.contains(self.label_separator, literal=True).arg_true()), None)

    def place(self, row: int) -> str:
        for run in self.provenance:
            if row < len(run.numbers):
                return f"{run.name}, {run.unit} {run.numbers[row]}"
            row -= len(run.numbers)
        raise IndexError(row)

    def places(self) -> pl.DataFrame:
        """Each row's `file` and `line`. Without lines, that is the row's number. A folder's texts have none."""
        return pl.concat([run.places() for run in self.provenance])

    def fault(self, row: int, column: str, message: str) -> DataError:
        return DataError(f"{self.place(row)}, column {quoted(column)}: {message}")

    def where(self, keep: Array) -> "Table":
        """The rows for which `keep` is true."""
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def take(self, rows: Array) -> "Table":
        """Some rows, which may repeat but must be in order."""
        starts = np.cumsum([0, *(len(run.numbers) for run in self.provenance)])
        parts = zip(self.provenance, np.split(rows, np.searchsorted(rows, starts[1:-1])), starts, strict=False)
        provenance = [replace(run, numbers=run.numbers[own - start]) for run, own, start in parts]
        cells = self.cells[rows] if self.cells.width else self.cells
        matrix = None if self.matrix is None else self.matrix[rows]
        return replace(self, cells=cells, provenance=provenance, matrix=matrix, numbers={}, distincts={})

    def filled_out(self, names: Iterable[str]) -> "Table":
        """With an empty column for each of `names` that it lacks."""
        found = match_names(names := list(names), self.cells.columns)
        absent = [pl.repeat(None, self.n_rows, eager=True).alias(name) for name in names if name not in found]
        return replace(self, cells=self.cells.hstack(absent)) if absent else self


def numbered_rows(name: str, count: int, first: int = 1) -> list[Provenance]:
    return [Provenance(name, np.arange(first, first + count), "row")]


def select_indices(matrix: CSR, present: Array, wanted: Array) -> CSR:
    """A sparse matrix whose columns have the indices `present`, laid out with the columns `wanted` instead."""
    from scipy.sparse import csr_array

    if np.array_equal(present, wanted):
        return matrix
    places = np.searchsorted(wanted, present).astype(matrix.indices.dtype)
    if not (known := wanted.take(places, mode="clip") == present).all():
        matrix, places = matrix[:, known], places[known]
    moved = places.take(matrix.indices)
    return csr_array((matrix.data, moved, matrix.indptr), shape=(matrix.shape[0], len(wanted)))


def require_same_base(table: Table, trained: Array) -> None:
    """Refuse a LIBSVM file that counts its indices from 1 where training's counted from 0, or the other way round.

    Such a file has indices that training lacked, and most of them would be known if all were moved by one.
    """
    present = np.asarray(table.indices)
    unseen, if_raised, if_lowered = (np.isin(present + shift, trained, invert=True).sum() for shift in (0, 1, -1))
    from_zero, trained_from_zero = 0 in present[:1], 0 in trained[:1]
    too_many = unseen >= _BEYOND_CHANCE
    if not trained_from_zero and ((from_zero and if_raised <= unseen) or (too_many and 2 * if_raised < unseen)):
        own, other = 0, 1
    elif not from_zero and (trained_from_zero or too_many) and 2 * if_lowered < unseen:
        own, other = 1, 0
    else:
        return
    raise DataError(
        f"{table.name} counts its indices from {own}, but the training file counted from {other}: index "
        f"{np.setdiff1d(present, trained)[0]} was never seen, and every value would go to the wrong column.\n"
        f"Write it in the same base, as with dump_svmlight_file(..., zero_based={other == 0}). "
        "If the base is the same, remove the indices that training lacked."
    )


def concatenate(tables: Sequence[Table]) -> Table:
    """Tables of one layout and the same column names, end to end."""
    first = tables[0]
    if len(tables) == 1:
        return first
    notes = Notes()
    for table in tables:
        notes.update(table.notes)
    matrix, indices = first.matrix, first.indices
    if first.layout == "dense":
        matrix = np.concatenate([np.asarray(table.matrix) for table in tables])
    elif first.layout == "sparse":
        from scipy.sparse import vstack

        present = [np.asarray(table.indices) for table in tables]
        indices = pl.Series(np.concatenate(present)).unique().sort().to_numpy()
        parts = [select_indices(table.matrix, own, indices) for table, own in zip(tables, present, strict=True)]
        matrix = vstack(parts, format="csr")
    try:
        cells = pl.concat([table.cells for table in tables], how="diagonal_relaxed")
    except pl.exceptions.PolarsError:
        raise DataError(
            f"In {first.name} and what follows it, a column holds lists in some rows and single values in others. "
            "Give it one kind of value, or remove it."
        ) from None
    provenance = [run for table in tables for run in table.provenance]
    written = [name for name, kind in cells.schema.items() if kind == pl.String]
    for name in () if first.parsed else written:
        if any(name in table.columns and table.columns[name].dtype == pl.Float64 for table in tables):
            pieces = (table.columns.get(name, [None] * table.n_rows) for table in tables)
            cells = cells.with_columns(pl.Series(name, mixed_as_strings(list(chain.from_iterable(pieces))), pl.String))
    parsed = (name for name in written if all(name in table.numbers for table in tables))
    numbers = {name: np.concatenate([table.numbers[name] for table in tables]) for name in parsed}
    joined = replace(first, cells=cells, provenance=provenance, matrix=matrix, indices=indices, notes=notes)
    return replace(joined, numbers=numbers, distincts={})

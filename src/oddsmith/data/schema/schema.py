"""How each column is read. It is learnt in training, kept in the model, and applied unchanged ever after."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from oddsmith.core.families import family_named
from oddsmith.data.cells.dates import DateFormat, read_dates
from oddsmith.data.cells.notations import without_notation
from oddsmith.data.cells.numbers import NumberFormat, proven_mark, read_numbers, read_plain
from oddsmith.data.cells.times import TIME_UNITS
from oddsmith.data.cells.words import FEW_ROWS, NULLS, as_strings, is_scalar, is_tag_list, texts, tidy_level
from oddsmith.data.formats.request import Expected
from oddsmith.data.names import match_names, missing_columns
from oddsmith.data.notes import Notes
from oddsmith.data.schema.labels import Label
from oddsmith.data.schema.survey import require_small_cells
from oddsmith.data.table import Table, require_same_base, select_indices
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.terminal import counted, listed, quoted
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import CSR, Array

Item = TypeVar("Item")
Result = TypeVar("Result")
Format = TypeVar("Format", bound=NumberFormat)

KINDS = ("number", "category", "date", "text", "ignored")
_ROWS_FOR_MARK = 1000
_LAYOUTS = {"table": "a table", "sparse": "a LIBSVM file", "dense": "an IDX file"}


def map_columns(function: Callable[[Item], Result], columns: Sequence[Item], table: Table) -> list[Result]:
    """`function` of each column, on all cores if the table is long enough to repay that."""
    return parallel_map(function, columns) if table.n_rows >= 10_000 else [function(column) for column in columns]


@dataclass(frozen=True)
class Column(NumberFormat, DateFormat):
    """A column's kind, and how training's cells were written."""

    name: str
    kind: str
    reason: str = ""
    declared: bool = False  # whether the user named its kind
    null_texts: bool = False  # whether a text such as NA counts as empty; in format 1 models it does not
    order: tuple[str, ...] = ()  # of a category's levels, if a frame's own type gave one

    def __post_init__(self) -> None:
        if self.kind not in KINDS or self.decimal not in ("", ".", ",") or self.dates not in ("", "dmy", "mdy"):
            raise ValueError(f"column {quoted(self.name)} is of no known kind")

    @property
    def unit(self) -> str:
        """What the column's numbers count, where its cells do not show that."""
        if self.kind != "number":
            return "days" if self.kind == "date" else ""
        if "%" in (self.symbol or ""):
            return "shares, where 1 is 100%"
        return {1: "seconds", 60: "minutes"}.get(TIME_UNITS.get(self.notation, 0), "")

    def read(self, table: Table, cells: pl.Series, missing: Sequence[str]) -> pl.Series:
        if not (is_scalar(cells) or (self.kind == "text" and is_tag_list(cells))):
            raise table.fault(0, cells.name, f"expected a {self.kind}, found nested values. Give one value per cell.")
        if self.kind == "number":
            return pl.Series(self.name, read_numbers(table, cells, self, missing))
        if self.kind == "date":
            cells = without_notation(cells, self.notation) if cells.dtype == pl.String else cells
            return pl.Series(self.name, read_dates(table, cells, self, missing))
        require_small_cells(table, cells)
        if self.kind == "category":
            return _levels(table, cells, missing).alias(self.name)
        return texts(cells, NULLS.union(missing) if self.null_texts else missing).alias(self.name)


@dataclass(frozen=True, eq=False)
class TypedRows:
    """A table's rows in the types that the model expects."""

    frame: pl.DataFrame  # numbers and dates are Float64 with NaN for missing; the others are String with ""
    matrix: Array | CSR | None
    source_rows: Array  # each row's position in the table
    notes: Notes
    targets: Array | None = None
    weights: Array | None = None
    groups: Array | None = None
    times: Array | None = None
    exposures: Array | None = None

    @property
    def n_rows(self) -> int:
        return len(self.source_rows)

    def take(self, rows: Array) -> "TypedRows":
        by_row = {
            name: getattr(self, name)
            for name in ("matrix", "source_rows", "targets", "weights", "groups", "times", "exposures")
        }
        taken = {name: values[rows] for name, values in by_row.items() if values is not None}
        return replace(self, frame=self.frame[rows] if self.frame.width else self.frame, **taken)


@dataclass(frozen=True, eq=False)
class Schema:
    columns: list[Column]  # all but the label
    label: Label
    notes: list[str] = field(default_factory=list)
    layout: str = "table"
    indices: Array | None = None  # the index that the training file gave each column of its matrix
    weight: Column | None = None
    group: Column | None = None
    time: Column | None = None
    missing: list[str] = field(default_factory=list)
    headerless: bool = False
    semicolons: bool | None = None  # whether semicolons parted the training file's cells, if that is known
    exposure: Column | None = None
    family: str = ""  # as chosen or as implied by an exposure; the labels must lie in its domain

    def __post_init__(self) -> None:
        indices = self.indices
        if self.layout not in _LAYOUTS or (indices is None) != (self.layout == "table"):
            raise ValueError("the layout of the data is not a known one")
        if indices is not None and not (
            indices.ndim == 1 and indices.dtype.kind == "i" and (np.diff(indices) > 0).all()
        ):
            raise ValueError("the indices of the columns are not in order")
        names = set(self.expected.names)
        if len(names) <= len(self.columns) or not names >= {str(n + 1) for n in range(self.expected.width)}:
            raise ValueError("the names of the columns clash")

    def kinds(self) -> dict[str, str]:
        if self.indices is not None:
            return dict.fromkeys(map(str, self.indices.tolist()), "number")
        return {column.name: column.kind for column in self.columns}

    def names(self, kind: str) -> list[str]:
        return [name for name, own in self.kinds().items() if own == kind]

    @cached_property
    def _used(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "ignored"]

    @cached_property
    def _needed(self) -> list[Column]:
        return [*self._used, *filter(None, [self.exposure])]

    @cached_property
    def _numbers(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "number"]

    @cached_property
    def expected(self) -> Expected:
        """What a reader should look for in data for this model."""
        names = (*(column.name for column in self.columns), self.label.name)
        return Expected(
            names=names,
            needed=tuple(column.name for column in self._needed),
            width=sum(map(str.isdigit, names)) if self.headerless else 0,
            text=self._used[0].name if [column.kind for column in self._needed] == ["text"] else None,
            classes=tuple(self.label.classes),
            sparse=self.layout == "sparse",
        )

    def apply(self, table: Table, *, labelled: bool = False) -> TypedRows:
        """Read a table as training did. With `labelled`, also read the targets, and leave out rows that have none."""
        if table.layout != self.layout:
            raise DataError(
                f"The model was trained on {_LAYOUTS[self.layout]}, but {table.name} is {_LAYOUTS[table.layout]}. "
                "Give it data in the form that it was trained on, or pass --format."
            )
        notes, missing = Notes(), [*self.missing, *table.reading.missing]
        notes.update(table.notes)
        found = self._locate(table, labelled)
        decimal = self._decimal_mark(table, found, missing)
        rows, targets, weights = np.arange(table.n_rows), None, None
        if labelled:
            label = _with_decimal(self.label, decimal)
            targets = label.targets(table, table.columns[found[label.name]], missing, notes)
            table, rows, weights = self._usable_rows(table, found, label.are_given(targets), notes)
            targets = targets[rows]
            self._require_domain(table, found, targets)

        def read(column: Column) -> pl.Series:
            return _with_decimal(column, decimal).read(table, table.columns[found[column.name]], missing)

        frame = pl.DataFrame(map_columns(read, self._used, table))
        groups = _codes(read(self.group)) if labelled and self.group and self.group.name in found else None
        times = None
        if labelled and self.time and self.time.name in found:
            times = read(self.time).to_numpy()
            times = np.where(np.isnan(times), -np.inf, times)  # a row of unknown time cannot be among the latest
        exposures = None
        if self.exposure:
            exposures, cells = read(self.exposure).to_numpy(), table.columns[found[self.exposure.name]]
            _require(exposures > 0, table, cells, "an exposure must be a number above 0", "Leave out the row.")
        return TypedRows(frame, self._matrix(table, notes), rows, notes, targets, weights, groups, times, exposures)

    def _require_domain(self, table: Table, found: dict[str, str], targets: Array) -> None:
        if self.family:
            family, cells = family_named(self.family), table.columns[found[self.label.name]]
            rule = f"a label of the {family.name} family must be {family.domain}"
            _require(family.allows(targets), table, cells, rule, "Correct it, or choose another --family.")

    def with_label(self, name: str) -> "Schema":
        """For rows whose labels are in another column than in training."""
        if self.layout != "table" or name == self.label.name:
            return self
        if self.headerless or any(column.name == name for column in self._used):
            raise OptionError(
                f"--label cannot be {quoted(name)}: the model predicts {quoted(self.label.name)} from it. "
                "Leave it out, or train a model of that column."
            )
        others = [column for column in self.columns if column.name != name]
        return replace(self, columns=others, label=replace(self.label, name=name))

    def has_labels(self, table: Table) -> bool:
        return self.label.name in self._locate(table, labelled=False)

    def _decimal_mark(self, table: Table, found: dict[str, str], missing: Sequence[str]) -> str | None:
        """What 1.234 means in this table: the mark that its numbers prove, "" if it is in doubt, or None for as before.

        It is in doubt if either this file or training's, but not both, has the semicolons that go with decimal commas.
        """
        written = [(c, cells) for c in self._numbers if (cells := table.columns[found[c.name]]).dtype == pl.String]
        plain = map_columns(lambda pair: read_plain(table, pair[1], missing) is not None, written, table)
        mark = ""
        if table.semicolons or not all(plain) or any(column.decimal == "," for column, _ in written):
            mark = proven_mark([without_notation(cells.head(_ROWS_FOR_MARK), c.notation) for c, cells in written])
        is_text_file = table.provenance[0].unit == "line"
        return mark if mark or (is_text_file and self.semicolons == (not table.semicolons)) else None

    def _locate(self, table: Table, labelled: bool) -> dict[str, str]:
        """For each of training's columns that the table has, its name there."""
        names = self.expected.names
        if table.texts and self.expected.text:
            found = {self.expected.text: "text"} | ({self.label.name: "label"} if "label" in table.columns else {})
        elif self.headerless and (table.headerless or "0" in table.columns):  # pandas numbers columns from 0
            found = self._locate_by_position(table, labelled)
        elif table.headerless:
            raise DataError(
                f"{table.name} has no header that names the model's columns. Start it with a line of their names: "
                f"{listed([column.name for column in self._used])}."
            )
        else:
            found = match_names(names, table.columns)
        if absent := [column.name for column in self._needed if column.name not in found]:
            raise missing_columns(absent, table.columns, table.name)
        if labelled and self.label.name not in found:
            if table.texts or self.layout != "table":
                raise no_labels(table)
            raise missing_columns([self.label.name], table.columns, table.name)
        return found

    def _locate_by_position(self, table: Table, labelled: bool) -> dict[str, str]:
        """Without its label, a file's later columns each move one place to the left. A partition's key has a name."""
        width, numbered = self.expected.width, list(filter(str.isdigit, self.expected.names))
        keys = match_names(filterfalse(str.isdigit, self.expected.names), table.columns)
        present = [name for name in table.columns if name.isdigit() or not (table.headerless or name in keys.values())]
        if len(present) == width - 1 and not labelled and self.label.name in numbered:
            return keys | dict(zip(numbered, present, strict=False))
        if len(present) < width:
            raise DataError(
                f"{table.name} has {counted(len(present), 'column')}, but the training file had {width:,} with its "
                f"label in column {self.label.name}. With no header, the columns must be the same, in the same order."
            )
        return keys | {name: present[int(name) - 1] for name in numbered}

    def _usable_rows(
        self, table: Table, found: dict[str, str], labelled: Array, notes: Notes
    ) -> tuple[Table, Array, Array | None]:
        """The rows that have a label and some weight: as a table, as positions, and their weights."""
        note_unlabelled(table, labelled, notes)
        table, rows = table.where(labelled), np.flatnonzero(labelled)
        if not (self.weight and self.weight.name in found):
            return table, rows, None
        weights = read_weights(table, table.columns[found[self.weight.name]], self.weight, notes)
        return table.where(weights > 0), rows[weights > 0], weights[weights > 0]

    def _matrix(self, table: Table, notes: Notes) -> Array | CSR | None:
        if table.matrix is None or table.indices is None or self.indices is None:
            return None
        if self.layout == "dense":
            if len(table.indices) != len(self.indices):
                raise DataError(
                    f"The images in {table.name} have {len(table.indices):,} values each, but the model was trained "
                    f"on {len(self.indices):,}. Give it images of the same size."
                )
            return table.matrix.astype(np.promote_types(table.matrix.dtype, np.float32), copy=False)
        written: CSR = table.matrix
        matrix = select_indices(written, table.indices, self.indices)
        if matrix.nnz < written.nnz:
            require_same_base(table, self.indices)
            count = int(np.count_nonzero(np.diff(matrix.indptr) < np.diff(written.indptr)))
            notes.add(
                "Ignored indices not seen in training", count, map(str, np.setdiff1d(table.indices, self.indices))
            )
        return matrix


def _levels(table: Table, cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    if len(cells) <= FEW_ROWS:
        return pl.Series([tidy_level(cell, missing) for cell in as_strings(cells).to_list()], dtype=pl.String)
    distinct = table.distinct(cells)
    written = distinct.cells.to_list()
    levels = [tidy_level(cell, missing) for cell in written]
    return distinct.column if levels == written else pl.Series(levels).gather(distinct.places())


def _with_decimal(trained: Format, decimal: str | None) -> Format:
    if decimal is None or (decimal == trained.decimal and trained.grouped):
        return trained
    return replace(trained, decimal=decimal, grouped=True)


def _codes(cells: pl.Series) -> Array:
    """A number for each level. A row with no level is a group by itself."""
    codes = cells.rank("dense").to_numpy().astype(np.int64) - 1
    alone = (cells == "").to_numpy()
    codes[alone] = codes.max(initial=0) + 1 + np.arange(alone.sum())
    return codes


def no_labels(table: Table) -> DataError:
    remedy = {
        "table": "Start each line with one, as in: __label__spam Win a prize",
        "sparse": "Start each line with one, as in: 1 3:0.5 7:1",
        "dense": "Name the file of labels with --label.",
    }
    return DataError(f"{table.name}: no labels found. {remedy[table.layout]}")


def note_unlabelled(table: Table, labelled: Array, notes: Notes) -> None:
    if not labelled.all():
        places = [Path(table.place(int(labelled.argmin()))).name]  # notes are kept in the model, so no folder is named
        notes.add("Left out the rows that have no label", int(np.count_nonzero(~labelled)), places)


def read_weights(table: Table, cells: pl.Series, trained: NumberFormat, notes: Notes) -> Array:
    weights = read_numbers(table, cells, trained, table.reading.missing)
    _require(weights >= 0, table, cells, "a weight must be a number from 0 up", "Write 0 to skip the row.")
    notes.add("Left out the rows of weight 0", int(np.count_nonzero(weights == 0)))
    return weights


def _require(usable: Array, table: Table, cells: pl.Series, rule: str, remedy: str) -> None:
    if not usable.all():
        row = int(usable.argmin())
        raise table.fault(
            row, cells.name, f"{rule}, not {quoted('' if cells[row] is None else str(cells[row]))}. {remedy}"
        )

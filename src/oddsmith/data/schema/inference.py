"""Learn a schema from the training rows, in one pass and in bounded memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from oddsmith.data.cells.dates import UTC, common_zone, first_year_for
from oddsmith.data.cells.numbers import NumberFormat
from oddsmith.data.cells.readings import agreed, argument
from oddsmith.data.cells.times import CLOCK, SHORT_CLOCK
from oddsmith.data.cells.words import are_codes, is_scalar, level_key
from oddsmith.data.names import USUAL_LABELS, name_key
from oddsmith.data.notes import Notes
from oddsmith.data.options import DEFAULT_ROLES, Roles
from oddsmith.data.schema.kinds import IDENTIFIER, NESTED, UNREADABLE, judge
from oddsmith.data.schema.labels import Label, LabelSurvey
from oddsmith.data.schema.schema import Column, Schema, map_columns, no_labels, note_unlabelled, read_weights
from oddsmith.data.schema.survey import Survey
from oddsmith.data.schema.tags import TagSurvey, holds_tags, refuse_joined_tags
from oddsmith.data.table import Table
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.terminal import listed, quoted
from oddsmith.support.types import Array

_SET_ASIDE = {
    "drop": "it was dropped",
    "weight": "it holds the weights",
    "group": "it holds the groups",
    "exposure": "it holds the exposures",
}


def _find_label(table: Table, label: str | None) -> str:
    if table.layout != "table" or (table.texts and label is None):
        if "label" not in table.columns:
            raise no_labels(table)
        return "label"
    if table.cells.width == 1 and " " in str(table.cells.item(-1, 0)):
        raise DataError(
            f"{table.name} has only one column, so it cannot hold both labels and what to learn them from.\n"
            "If each line is a label, a space and a text, put __label__ before it, or a tab after the label. "
            "If the cells are parted by another character, pass --separator."
        )
    if label is not None:
        return table.column(label).name
    usual = [name for name in table.columns if name_key(name) in USUAL_LABELS]
    if len(usual) == 1:
        return usual[0]
    scalars = [cells for cells in table.columns.values() if is_scalar(cells)]
    counts = {cells.name: cells.head(10_000).n_unique() for cells in reversed(scalars)}
    likely = usual or sorted((name for name in counts if 1 < counts[name] <= 50), key=counts.__getitem__)
    raise OptionError(
        f"Name the column to predict with --label: no labels found in {table.name} under "
        f"{'one name alone' if usual else 'the usual names, label and target'}.\n"
        + (f"The likeliest are {listed(likely, 8)}. " if likely else "")
        + f"Its columns are {listed(table.columns, 40)}."
    )


def _declarations(table: Table, roles: Roles, label: str) -> dict[str, str]:
    """For each column that an option names, that option."""
    named = {"drop": roles.drop, "number": roles.number, "category": roles.category, "text": roles.text}
    named |= {option: (name,) for option in ("exposure", "weight", "group") if (name := getattr(roles, option))}
    given = [option for option in named if named[option]] + ["time"] * bool(roles.time)
    if given and table.layout != "table" and not (given == ["weight"] and roles.weight in table.columns):
        raise OptionError(f"--{given[0]} names a column of a table, but {table.name} is used as it is. Leave it out.")
    declared: dict[str, str] = {}
    for option, names in named.items():
        for name in (table.column(name).name for name in names):
            earlier = "label" if name == label and option != "category" else declared.setdefault(name, option)
            if earlier != option and option != "group" and (earlier, option) != ("drop", "weight"):
                raise OptionError(f"Column {quoted(name)} is named by both --{earlier} and --{option}. Choose one.")
    if roles.time and table.column(roles.time).name == label:
        raise OptionError(f"Column {quoted(label)} is named by both --label and --time. Choose one.")
    return {"text": "text"} | declared if table.texts else declared


class SchemaLearner:
    """Surveys the columns and the label batch by batch, and then decides the `Schema`."""

    def __init__(self, first: Table, roles: Roles) -> None:
        self.source, self.reading = first.name, first.reading
        self.layout, self.headerless, self.semicolons = first.layout, first.headerless, first.semicolons
        self.positive = roles.positive
        self.task = roles.task or ("regress" if roles.exposure or roles.family != "auto" else None)
        self.family = "" if roles.family == "auto" else roles.family
        self.label = _find_label(first, roles.label)
        self.declared = _declarations(first, roles, self.label)
        self.exposure, self.weight, self.group, self.time = (
            first.column(name).name if name else None
            for name in (roles.exposure, roles.weight, roles.group, roles.time)
        )
        self.first_column = next(iter(first.columns))
        has_tags = roles.tags is not None or holds_tags(first, first.columns[self.label])
        self.n_rows, self.labels = 0, TagSurvey(separator=roles.tags or "") if has_tags else LabelSurvey()
        self.surveys: dict[str, Survey] = {}
        self.indices: Array | None = None
        self.notes = Notes()

    def add(self, table: Table) -> None:
        self.notes.update(table.notes)
        table = self._usable_rows(table)
        if table.n_rows == 0:
            return
        if table.indices is not None:
            self.indices = table.indices if self.indices is None else np.union1d(self.indices, table.indices)
        for name in table.columns:
            if name.startswith("^") and name.endswith("$") and self.declared.get(name) != "drop":
                raise DataError(f"Polars would take the column name {quoted(name)} for a pattern. Rename or --drop it.")
            if name != self.label and name not in self.surveys:  # a key of JSON may first occur late
                self.surveys[name] = Survey(missing=self.n_rows, values={""} if self.n_rows else set())
        self.n_rows += table.n_rows

        def survey(name: str) -> None:
            (self.labels if name == self.label else self.surveys[name]).add(table, table.columns[name])

        settled = {name for name, option in self.declared.items() if option in ("drop", "text", "group")}
        map_columns(survey, [name for name in table.columns if name not in settled or name == self.time], table)

    def joined(self, other: "SchemaLearner") -> "SchemaLearner":
        """This learner, after taking in what another has seen of other rows."""
        self.notes.update(other.notes)
        self.labels.survey.join(other.labels.survey)
        self.labels.spellings.update(other.labels.spellings)
        for name, survey in other.surveys.items():
            self.surveys.setdefault(name, Survey()).join(survey)
        if other.indices is not None:
            self.indices = other.indices if self.indices is None else np.union1d(self.indices, other.indices)
        return self

    def plain_numbers(self) -> list[str]:
        """The columns that hold only numbers so far, and look unlikely to be read as anything else."""
        return [
            name
            for name, survey in self.surveys.items()
            if survey.numbers == survey.filled > 0
            and (survey.whole or survey.decimals == {"."})
            and not (survey.long or survey.notation or survey.symbols or survey.time_forms)
            and self.declared.get(name, "number") == "number"
            and name != self.time
            and judge(name, survey, first=False, alone=False).kind in ("number", "ignored")
        ]

    def _usable_rows(self, table: Table) -> Table:
        """The rows that have a label and some weight. No others have a say in the columns' kinds."""
        if self.label not in table.columns:
            raise no_labels(table)
        if not (labelled := self.labels.labelled(table, table.columns[self.label])).all():
            note_unlabelled(table, labelled, self.notes)
            table = table.where(labelled)
        if self.weight:
            table = table.where(read_weights(table, table.columns[self.weight], NumberFormat(), self.notes) > 0)
        return table

    def schema(self) -> Schema:
        if not self.labels.spellings:
            weighted = " and a weight above 0" * bool(self.weight)
            raise DataError(f"No row of {self.source} has a label{weighted}. Check column {quoted(self.label)}.")
        if self.headerless:
            width = sum(map(str.isdigit, (*self.surveys, self.label)))
            self.notes.add(f"There is no header, so the columns are named 1 to {width}")
        label = self._label()
        if self.positive is not None and label.task != "tags":
            label = label.with_positive(self.positive)
        columns = {name: self._column(name) for name in self.surveys}
        self._explain(list(columns.values()))
        return Schema(
            list(columns.values()),
            label,
            list(self.notes),
            self.layout,
            self.indices,
            weight=replace(columns[self.weight], kind="number", notation="") if self.weight else None,
            group=Column(self.group, "category") if self.group else None,
            time=self._time_column(columns[self.time]) if self.time else None,
            missing=list(self.reading.missing),
            headerless=self.headerless,
            semicolons=self.semicolons,
            exposure=replace(columns[self.exposure], kind="number") if self.exposure else None,
            family=self.family or ("poisson" if self.exposure else ""),
        )

    def require_uniform(self, schema: Schema) -> None:
        """Refuse a column that is written in two ways, which no one batch need show."""
        kinds = schema.kinds() | ({} if schema.label.classes else {self.label: "number"})
        for name, survey in (self.surveys | {self.label: self.labels.survey}).items():
            ways = {
                "number": {"currency": survey.symbols - {"%"}, "decimal mark": survey.decimals},
                "date": {"order of day and month": survey.orders},
            }
            for aspect, found in ways.get(kinds.get(name, ""), {}).items():
                if len(found) > 1:
                    raise DataError(
                        f"{self.source}, column {quoted(name)}: its cells differ in their {aspect}, between "
                        f"{listed(sorted(found))}.\nWrite them all with one."
                    )

    def _label(self) -> Label:
        exact = self.declared.get(self.label) == "category"
        if isinstance(self.labels, TagSurvey):
            return self.labels.tags(self.label, exact, self.notes)
        if self.task == "regress" or (self.task is None and not exact and self.labels.is_measurement(self.label)):
            if self.task is None:
                self.notes.add(
                    f"The label {quoted(self.label)} is a measurement, so this is a regression. "
                    "To treat its values as classes, pass --task classify"
                )
            if not (survey := self.labels.survey).numbers:
                raise DataError(f"--task regress needs numbers, but {quoted(self.label)} holds none. Leave it out.")
            return Label(self.label, "regress", **asdict(survey.number_format(self._decimal(survey))))
        if self.task is None and not exact:
            refuse_joined_tags(self.label, self.labels.spellings)
        label = self.labels.classes(self.label, exact, self.notes)
        numeric = self.layout == "table" and self.labels.survey.numbers == self.labels.survey.filled
        if self.task is None and numeric and len(label.classes) > 10:
            self.notes.add(
                f"Took the numbers in {quoted(self.label)} as classes. For a measurement, pass --task regress"
            )
        elif self.task is None and numeric and self._looks_like_counts(label):
            self.notes.add(
                f"Took the numbers in {quoted(self.label)} as classes. If they are counts, pass --family poisson"
            )
        return label.in_order(self.labels.survey.order)

    def _looks_like_counts(self, label: Label) -> bool:
        """Whole numbers from 0, which grow ever rarer."""
        counts = Counter[int | None]()
        for text, count in self.labels.spellings.items():
            counts[label.position(text)] += count
        sizes = [counts[position] for position in range(len(label.classes))]
        from_zero = self.labels.survey.whole and len(sizes) > 2 and self.labels.survey.low == 0
        after_peak = sizes[int(np.argmax(sizes[:2])) :]
        return bool(from_zero and 3 * sizes[-1] < max(sizes) and all(b <= a + 2 for a, b in pairwise(after_peak)))

    def _decimal(self, survey: Survey) -> str:
        return self.reading.decimal or agreed(survey.decimals) or self._table_decimal

    @cached_property
    def _table_decimal(self) -> str:
        surveys = (self.labels.survey, *self.surveys.values())
        return agreed({mark for survey in surveys if 2 * survey.numbers > survey.filled for mark in survey.decimals})

    @cached_property
    def _table_order(self) -> str:
        return agreed({order for survey in self.surveys.values() for order in survey.orders})

    @cached_property
    def _candidates(self) -> list[str]:
        return [name for name in self.surveys if self.declared.get(name) not in _SET_ASIDE]

    def _column(self, name: str) -> Column:
        survey, option = self.surveys[name], self.declared.get(name)
        if option in _SET_ASIDE:
            kind, reason = "ignored", _SET_ASIDE[option]
        elif option:
            kind, reason = option, ""
            if option == "number" and survey.dates > survey.numbers:
                kind = "date"
        else:
            kind, reason = judge(name, survey, first=name == self.first_column, alone=len(self._candidates) == 1)
        written = survey.number_format(self._decimal(survey) if survey.numbers else "")
        if kind not in ("number", "date") and name not in (self.time, self.weight, self.exposure):
            written = NumberFormat(decimal=written.decimal)
        column = Column(
            name,
            kind,
            reason,
            option is not None,
            null_texts=kind == "text",
            order=survey.order if kind == "category" else (),
            **asdict(written),
        )
        if not survey.dates:
            return column
        order = self.reading.dates or agreed(survey.orders) or self._table_order
        zone = common_zone(survey.zones, survey.daily_offsets)
        return replace(column, dates=order, first_year=first_year_for(survey.years), zone=zone)

    def _time_column(self, column: Column) -> Column:
        """The column that orders the rows. Times from several zones are in order only in UTC."""
        name, survey = column.name, self.surveys[column.name]
        if 2 * max(survey.dates, survey.numbers) <= survey.filled or not survey.filled:
            raise OptionError(f"--time needs dates or numbers, but column {quoted(name)} holds neither. Name another.")
        return replace(column, kind="date" if survey.dates >= survey.numbers else "number", zone=UTC)

    def _note_look_alikes(self, name: str) -> None:
        survey = self.surveys[name]
        if not (alike := survey.look_alikes()):
            return
        keys = set(map(level_key, alike))
        if len(keys) == len(alike) or are_codes(survey.values):
            self.notes.add(
                f"In {quoted(name)}, {listed(alike, 6)} are separate levels. If some are one, spell them alike"
            )
        else:
            self.notes.add(f"In {quoted(name)}, levels that differ only in letter case are one", examples=alike)

    def _note_kind(self, column: Column) -> None:
        """Explain a kind that may surprise."""
        name, kind = column.name, {"category": "a category"}.get(column.kind, column.kind)
        if column.reason == UNREADABLE:
            done = f"Left out {quoted(name)}" if kind == "ignored" else f"Read {quoted(name)} as {kind}"
            self.notes.add(
                f"{done}, because {UNREADABLE}, such as {listed(sorted(self.surveys[name].strays), 3)}. Write them "
                f"as numbers, or like 2024-12-31 09:30:00. To keep them as levels, pass --category {argument(name)}"
            )
        elif column.reason:
            self.notes.add(
                f"Read {quoted(name)} as {kind}, because {column.reason}. "
                f"If it is a measurement, pass --number {argument(name)}"
            )
        elif column.kind == "category":
            self._note_look_alikes(name)
        elif column.notation in (CLOCK, SHORT_CLOCK):
            self.notes.add(f"Read the times in {quoted(name)} as minutes since midnight")

    def _note_left_out(self, names: list[str], reason: str) -> None:
        survey, first = self.surveys[names[0]], argument(names[0])
        if reason == NESTED:
            remedy = "give each value a column of its own"
        elif reason == IDENTIFIER and survey.numbers < survey.filled:
            remedy = f"pass --text {first} or --category {first}"
        else:
            remedy = f"pass --{'number' if survey.numbers or survey.dates else 'category'} {first}"
        if len(names) == 1:
            self.notes.add(f"Left out {listed(names)}, because {reason}. To keep it, {remedy}")
        else:
            self.notes.add(f"Left out {listed(names, 8)}, because each{reason[2:]}. To keep the first, {remedy}")

    def _explain(self, columns: list[Column]) -> None:
        left_out: dict[str, list[str]] = {}
        for column in columns:
            if column.kind != "ignored" or column.reason == UNREADABLE:
                self._note_kind(column)
            elif not column.declared:
                left_out.setdefault(column.reason, []).append(column.name)
        for reason, names in left_out.items():
            self._note_left_out(names, reason)
        if all(column.kind == "ignored" for column in columns) and (self.indices is None or len(self.indices) == 0):
            causes = "".join(f" {quoted(column.name)} is left out, because {column.reason}." for column in columns[:5])
            raise DataError(
                f"{self.source} has nothing to learn from beside its label.{causes}\n"
                "Add columns that describe the rows, or keep one by naming it under --number, --category or --text."
            )


def learn_schema(tables: Table | Iterable[Table], roles: Roles = DEFAULT_ROLES) -> Schema:
    """Decide how to read the label and each column, from a whole table or from all of its batches."""
    learner = None
    for table in [tables] if isinstance(tables, Table) else tables:
        learner = learner or SchemaLearner(table, roles)
        learner.add(table)
    if learner is None:
        raise DataError("There are no rows to learn from.")
    return learner.schema()

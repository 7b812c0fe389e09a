"""A query as a chain of named steps."""

from collections.abc import Mapping, Sequence
from itertools import count

from sqlglot import exp

from oddsmith.model.export.sql.dialects import Database
from oddsmith.model.export.sql.expressions import Sql, case, column, identifier, is_null, text
from oddsmith.model.export.sql.layout import INDENT, Layout
from oddsmith.support.errors import ExportError

_MOST_CASES = 500  # beyond this a join is quicker
_MOST_NAME_BYTES = 50  # PostgreSQL cuts names at 63


class Steps:
    """Each step selects from the one before it, and carries the `kept` columns along."""

    def __init__(self, database: Database, table: exp.Table, kept: Sequence[str]) -> None:
        self.database, self._layout, self._taken = database, Layout(database.name), {table.name.casefold()}
        self._alias = self.name("t")
        self._steps: list[str] = []
        self._sources = [f"FROM {self._layout.line(table)} AS {self._quoted(self._alias)}"]  # then any joins
        self._kept = {name: self.of_table(name) for name in kept}
        self._kept_aliases = {name: self.name(f"kept {name}") for name in kept}

    def of_table(self, name: str) -> Sql:
        """Qualified, since SQLite would take the bare name of an absent column for a string."""
        return column(name, self._alias)

    def name(self, wanted: str) -> str:
        """A name like this that no database could take for an earlier one."""
        short = wanted.encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
        names = (f"{short} {number}" if number > 1 else short for number in count(1))
        name = next(own for own in names if own and own.casefold() not in self._taken)
        self._taken.add(name.casefold())
        return name

    def add(self, title: str, columns: Mapping[str, Sql]) -> None:
        """The keys of `columns` must come from `name`."""
        carried = {self._kept_aliases[name]: kept for name, kept in self._kept.items()}
        select = self._select(carried | dict(columns) or {self.name("one"): exp.Literal.number(1)}, f"\n{INDENT}")
        step = self._quoted(self.name(title))
        self._steps.append(f"{step} AS {'MATERIALIZED ' * self.database.inlines_steps}({select}\n)")
        self._sources = [f"FROM {step}"]
        self._kept = {name: column(alias) for name, alias in self._kept_aliases.items()}

    def finish(self, columns: Mapping[str, Sql]) -> str:
        return "WITH " + ", ".join(self._steps) + self._select(self._kept | dict(columns), "\n")

    def lookup(self, title: str, key: Sql, rows: Mapping[str, Sequence[Sql]], defaults: Sequence[Sql]) -> list[Sql]:
        """For the next step: the values in the row that the key names, or else the `defaults`."""
        if len(rows) <= _MOST_CASES or not self.database.joins_lists:
            columns = enumerate(defaults)
            return [case(((text(own), row[at]) for own, row in rows.items()), default, key) for at, default in columns]
        line, step = self._layout.line, self._quoted(self.name(title))
        keys, *values = (column(self.name(own)) for own in ["key", *["value"] * len(defaults)])
        listed = ",".join(f"\n{INDENT}({', '.join(map(line, [text(own), *row]))})" for own, row in rows.items())
        self._steps.append(f"{step}({', '.join(map(line, [keys, *values]))}) AS (VALUES{listed}\n)")
        self._sources.append(f"LEFT JOIN {step} ON {line(keys)} = {line(key)}")
        return [case([(is_null(keys), default)], own) for own, default in zip(values, defaults, strict=True)]

    def _select(self, columns: Mapping[str, Sql], margin: str) -> str:
        if (most := self.database.most_columns) and len(columns) > most:
            needed = f"A query of {len(columns):,} columns, where {self.database.name} allows {most:,},"
            raise ExportError(needed, "Export to an .onnx file")
        inner = margin + INDENT
        written = ((self._layout.lines(own, inner), self._quoted(name)) for name, own in columns.items())
        items = ",".join(inner + (own if own == name else f"{own} AS {name}") for own, name in written)
        return margin.join([f"{margin}SELECT{items}", *self._sources])

    def _quoted(self, name: str) -> str:
        return self._layout.line(identifier(name))

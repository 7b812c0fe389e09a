"""What differs between databases beyond SQLGlot's reach: how a typed column is read, and the engines' limits."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import sqlglot
from sqlglot import exp

from oddsmith.model.export.sql.expressions import Sql
from oddsmith.support.errors import OptionError
from oddsmith.support.terminal import quoted

DEFAULT = "duckdb"


@dataclass(frozen=True)
class Database:
    """Each template is SQL of the dialect that it is `written_in`, on a column named x."""

    name: str
    written_in: str = "duckdb"
    number: str = "CAST(x AS DOUBLE)"
    level: str = "TRIM(COALESCE(CAST(x AS TEXT), ''))"
    seconds: str = "CAST(DATE_DIFF('second', CAST('1970-01-01' AS TIMESTAMP), CAST(x AS TIMESTAMP)) AS DOUBLE)"
    month: str = "EXTRACT(MONTH FROM CAST(x AS TIMESTAMP))"
    needs_exponents: bool = True  # or else 0.5 is a decimal, whose arithmetic rounds or overflows
    inlines_steps: bool = False  # whether it would work out a step's column again at each use
    joins_lists: bool = False  # whether a step can be a list of VALUES
    most_columns: int | None = None

    def read(self, template: str, column: Sql) -> Sql:
        parsed = sqlglot.parse_one(template, read=self.written_in)
        return parsed.transform(lambda node: column.copy() if isinstance(node, exp.Column) else node)

    def literal(self, value: Any) -> Sql:
        """Digits that give the same double back."""
        digits = repr(size := abs(float(value))).removesuffix(".0")
        if self.needs_exponents and "e" not in digits and not (size.is_integer() and size < 2**15):
            digits += "e0"
        number = exp.Literal(this=digits, is_string=False)
        return exp.Neg(this=number) if value < 0 else number

    def key(self, name: str) -> str:
        """What a quoted name shares with those that the database takes for the same."""
        return sqlglot.Dialect.get_or_raise(self.name).normalize_identifier(exp.to_identifier(name, quoted=True)).name


_MONTH_TO_THE_SECOND = "EXTRACT(MONTH FROM CAST(x AS TIMESTAMP) + INTERVAL '500 milliseconds')"
_SQLITE_SPACES = [(f"CHAR({code})", "' '") for code in (9, 10, 13, 0xA0, 0x3000)]
_SQLITE_SQUEEZE = [("' '", "CHAR(32, 1)"), ("CHAR(1, 32)", "''"), ("CHAR(1)", "''")]
_SQLITE_LEVEL = reduce(
    lambda text, swap: f"REPLACE({text}, {swap[0]}, {swap[1]})", _SQLITE_SPACES + _SQLITE_SQUEEZE, "COALESCE(x, '')"
)

_RUN = [
    Database(
        "duckdb",
        level=r"TRIM(REGEXP_REPLACE(COALESCE(CAST(x AS TEXT), ''), '[\s\p{Z}]+', ' ', 'g'))",
        seconds="EPOCH(CAST(x AS TIMESTAMP))",
        month=_MONTH_TO_THE_SECOND,
        joins_lists=True,
    ),
    Database(
        "postgres",
        written_in="postgres",
        level=r"TRIM(REGEXP_REPLACE(COALESCE(CAST(x AS TEXT), ''), '[\s\u00a0\u2000-\u200a\u202f\u3000]+', ' ', 'g'))",
        seconds="CAST(EXTRACT(EPOCH FROM CAST(x AS TIMESTAMP)) AS DOUBLE PRECISION)",
        month=_MONTH_TO_THE_SECOND,
        needs_exponents=False,
        inlines_steps=True,
        joins_lists=True,
        most_columns=1664,
    ),
    Database(
        "sqlite",
        written_in="sqlite",
        number="CASE WHEN x GLOB '*[0-9]*' THEN CAST(x AS REAL) END",  # any column may hold text, which casts to 0
        level=f"TRIM({_SQLITE_LEVEL})",
        seconds="ROUND((JULIANDAY(x) - 2440587.5) * 86400, 3)",
        month="CAST(STRFTIME('%m', x, '+0.5 seconds') AS INTEGER)",
        needs_exponents=False,
        inlines_steps=True,
        joins_lists=True,
        most_columns=2000,
    ),
]
_NOT_RUN = [
    *map(Database, ("athena", "bigquery", "databricks", "redshift", "snowflake", "spark", "trino")),
    Database("mysql", written_in="mysql", seconds="CAST(TIMESTAMPDIFF(SECOND, '1970-01-01', x) AS DOUBLE)"),
]
_DATABASES = {database.name: database for database in (*_RUN, *_NOT_RUN)}


def database_named(name: str | None) -> Database:
    key = DEFAULT if name is None else name.lower().replace("postgresql", "postgres")
    if key not in _DATABASES:
        raise OptionError(f"--dialect must be one of {', '.join(_DATABASES)}, not {quoted(str(name))}.")
    return _DATABASES[key]

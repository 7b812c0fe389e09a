"""Build SQLGlot's trees. Its own operators copy their operands, which would take quadratic time on a long sum.

A user's names and levels only ever become quoted identifiers and string literals.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TypeAlias

from sqlglot import exp

Sql: TypeAlias = exp.Expr

_MOST_OPERANDS = 50  # engines limit the depth of an expression, and the arguments of a function


def identifier(name: str) -> exp.Identifier:
    return exp.Identifier(this=name, quoted=True)


def column(name: str, table: str | None = None) -> Sql:
    return exp.Column(this=identifier(name), table=identifier(table) if table else None)


def text(value: str | None) -> Sql:
    return exp.Null() if value is None else exp.Literal.string(value)


def case(branches: Iterable[tuple[Sql, Sql]], default: Sql | None = None, of: Sql | None = None) -> Sql:
    """The first branch whose condition holds or, given `of`, whose key equals it."""
    tests = [exp.If(this=test, true=result) for test, result in branches]
    return exp.Case(this=of, ifs=tests, default=default) if tests else default or exp.Null()


def is_null(value: Sql) -> Sql:
    return exp.Is(this=value, expression=exp.Null())


def times(first: Sql, second: Sql) -> Sql:
    return exp.Mul(this=_enclosed(first), expression=_enclosed(second))


def over(first: Sql, second: Sql) -> Sql:
    """One of the two must be a double."""
    return exp.Div(this=_enclosed(first), expression=_enclosed(second), typed=True)


def plus(first: Sql, second: Sql) -> Sql:
    if isinstance(second, exp.Neg):
        return exp.Sub(this=first, expression=second.this)
    return exp.Add(this=first, expression=second if isinstance(second, exp.Mul) else _enclosed(second))


def minus(first: Sql, second: Sql) -> Sql:
    return plus(first, second.this if isinstance(second, exp.Neg) else exp.Neg(this=second))


def _enclosed(operand: Sql) -> Sql:
    return exp.Paren(this=operand) if isinstance(operand, exp.Binary) else operand


def in_groups(combine: Callable[[Sequence[Sql]], Sql], operands: Sequence[Sql]) -> Sql:
    while len(operands) > 1:
        groups = (operands[start : start + _MOST_OPERANDS] for start in range(0, len(operands), _MOST_OPERANDS))
        operands = [combine(group) if len(group) > 1 else group[0] for group in groups]
    return operands[0]


def total(operands: Sequence[Sql]) -> Sql:
    return in_groups(lambda group: reduce(plus, group), operands or [exp.Literal.number(0)])

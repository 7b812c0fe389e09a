"""Check the options that name columns or levels against the data, before any training."""

from dataclasses import replace
from typing import Any

from oddsmith.data.cells.words import NULLS, LevelFinder
from oddsmith.data.names import match_names, missing_columns
from oddsmith.data.schema.schema import Schema
from oddsmith.features.table.choosing import ColumnSummary
from oddsmith.features.table.summaries import LevelSummary
from oddsmith.support.errors import OptionError
from oddsmith.support.terminal import listed, quoted
from oddsmith.training.options import Options

_KINDS = {"number": "a number", "category": "a category", "date": "a date", "text": "a text", "ignored": "left out"}


def with_own_names(options: Options, schema: Schema) -> Options:
    """The options, with each column named as the schema names it."""
    named: dict[str, Any] = {}
    for option in ("increasing", "decreasing"):
        columns = [_column(schema, option, name, "number", "date") for name in getattr(options, option)]
        named[option] = tuple(dict.fromkeys(columns))
    if any(named.values()) and len(schema.label.classes) > 2:
        raise OptionError(
            f"The label has {len(schema.label.classes):,} classes, which have no one direction to rise in. "
            "--increasing and --decreasing are for two classes, or for a regression."
        )
    pairs: dict[frozenset[str], Any] = {}
    for names in options.pair:
        found = tuple(_column(schema, "pair", name, "number", "date", "category") for name in names)
        if found[0] == found[1]:
            raise OptionError(f"--pair names {quoted(found[0])} twice. Name two different columns.")
        pairs.setdefault(frozenset(found), found)
    rules = (_split_rule(rule, schema) for rule in options.baseline)
    baseline = tuple(f"{_column(schema, 'baseline', name, 'category')}={level}" for name, level in rules)
    return replace(options, pair=tuple(pairs.values()), baseline=baseline, **named)


def _split_rule(rule: str, schema: Schema) -> tuple[str, str]:
    """Split COL=LEVEL at the first `=` that ends a column's name, since names and levels may hold one too."""
    places = [at for at, letter in enumerate(rule) if letter == "="]
    at = next((at for at in places if match_names([rule[:at]], schema.kinds())), places[0])
    return rule[:at], rule[at + 1 :]


def _column(schema: Schema, option: str, name: str, *suitable: str) -> str:
    if schema.layout != "table":
        raise OptionError(f"--{option} names a column of a table, but this file is used as it is. Leave it out.")
    kinds = schema.kinds()
    if (found := match_names([name], kinds).get(name)) is None:
        raise OptionError(f"--{option}: {missing_columns([name], kinds, 'the data')}")
    if kinds[found] not in suitable:
        wanted = " or ".join(_KINDS[kind] for kind in suitable)
        raise OptionError(
            f"--{option} is for {wanted}, but column {quoted(found)} is {_KINDS[kinds[found]]}. "
            f"To read it otherwise, name it under --{suitable[0]}."
        )
    return found


def with_levels_in_order(summaries: list[ColumnSummary], options: Options, schema: Schema) -> list[ColumnSummary]:
    """Reorder each category: any `--baseline` first, then a frame's own order, and marks of a missing value last."""
    baselines = dict(_split_rule(rule, schema) for rule in options.baseline)
    orders = {column.name: column.order for column in schema.columns}

    def ordered(summary: ColumnSummary) -> ColumnSummary:
        if not isinstance(summary, LevelSummary) or summary.source.aspect:
            return summary
        name = summary.source.column
        if not (options.is_unpenalised or orders[name]):
            return summary
        levels, ranks = summary.levels.to_list(), {level: rank for rank, level in enumerate(orders[name])}
        first = LevelFinder(levels).place(baselines[name]) if name in baselines else None
        if first == -1:
            raise OptionError(
                f"--baseline: {quoted(name)} has no level {quoted(baselines[name])}. It has {listed(levels, 12)}."
            )
        places = sorted(
            range(len(levels)), key=lambda at: (at != first, _is_mark(levels[at]), ranks.get(levels[at], 0))
        )
        return replace(summary, levels=summary.levels.gather(places), counts=summary.counts[places])

    return list(map(ordered, summaries))


def _is_mark(level: str) -> bool:
    """Whether it marks a missing value. `None` does not: it is more often a real level, and the natural baseline."""
    return level in NULLS - {"None"}

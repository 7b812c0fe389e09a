"""Columns and their profiles, in words."""

from typing import TYPE_CHECKING

import numpy as np

from oddsmith.analysis.formats import figure
from oddsmith.data.schema.schema import Column
from oddsmith.model.drift.naming import BinNames
from oddsmith.model.profiles import Profile
from oddsmith.model.tables import roles_of
from oddsmith.report import formats
from oddsmith.report.contents import ColumnLine
from oddsmith.support.terminal import counted
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.model import Model

_NAMED_LEVELS = 4
_LEVEL_WIDTH = 40


def describe_columns(model: "Model") -> list[ColumnLine]:
    schema, rates = model.schema, model.summary.base_rates
    classes = schema.label.classes
    target = _commonest(classes, rates) if classes else f"A measurement, with a mean of {figure(rates[0])}"
    if schema.label.task == "tags":
        target = f"{len(classes):,} tags: {_commonest(classes, rates, exclusive=False)}"
    label = ColumnLine(schema.label.name, "label", target)
    if schema.indices is not None:
        span = f"{schema.indices[0]} to {schema.indices[-1]}"
        return [label, ColumnLine(span, "number", counted(len(schema.indices), f"{schema.layout} column"))]
    profiles = {profile.name: profile for profile in model.summary.profiles}
    roles = {name: role for role, name in roles_of(schema).items() if name in schema.names("ignored")}
    lines = (
        ColumnLine(column.name, roles.get(column.name, column.kind), _describe(column, profiles.get(column.name)))
        for column in schema.columns
    )
    return [label, *lines]


def _commonest(names: list[str], shares: Array, *, exclusive: bool = True) -> str:
    top = np.argsort(-shares, kind="stable")[:_NAMED_LEVELS]
    listed = ", ".join(f"{formats.shorten(names[at], _LEVEL_WIDTH)} ({formats.rough_share(shares[at])})" for at in top)
    rest = 1 - shares[top].sum() if exclusive else 0.0
    return f"{listed}, others ({formats.rough_share(rest)})" if rest > 1e-9 else listed


def _describe(column: Column, profile: Profile | None) -> str:
    if profile is None:
        return column.reason[:1].upper() + column.reason[1:]
    shares = profile.counts / profile.counts.sum()
    if column.kind == "category":
        return (
            _commonest(list(BinNames(profile).each()[:-1]), shares[:-1]) if profile.levels else "Many levels, all rare"
        )
    parts = []
    if profile.edges.size:
        low, *_, high = 2 * BinNames(profile).edges
        span = low if low == high else f"{low} to {high}"
        parts.append(f"Mostly {span}{' bytes long' * (column.kind == 'text')}")
    if shares[-1]:
        parts.append(f"{formats.rough_share(shares[-1])} missing")
    return "; ".join(parts)

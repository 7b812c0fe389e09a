"""Columns and their profiles, in words."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.data.schema.schema import Column
from oddsmith.features.table.sources import Source
from oddsmith.model.profiles import Profile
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
    target = _commonest(classes, rates) if classes else f"A measurement, with a mean of {formats.figure(rates[0])}"
    if schema.label.task == "tags":
        target = f"{len(classes):,} tags: {_commonest(classes, rates, exclusive=False)}"
    label = ColumnLine(schema.label.name, "label", target)
    if schema.indices is not None:
        span = f"{schema.indices[0]} to {schema.indices[-1]}"
        return [label, ColumnLine(span, "number", counted(len(schema.indices), f"{schema.layout} column"))]
    profiles = {profile.name: profile for profile in model.summary.profiles}
    return [label, *(ColumnLine(c.name, c.kind, _describe(c, profiles.get(c.name))) for c in schema.columns)]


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
        return _commonest(bin_names(profile)[:-1], shares[:-1]) if profile.levels else "Many levels, all rare"
    parts = []
    if profile.edges.size:
        low, *_, high = 2 * _edge_names(profile)
        span = low if low == high else f"{low} to {high}"
        parts.append(f"Mostly {span}{' bytes long' * (column.kind == 'text')}")
    if shares[-1]:
        parts.append(f"{formats.rough_share(shares[-1])} missing")
    return "; ".join(parts)


def show_value(kind: str, value: float | str) -> str:
    """A cell of a frame that the schema has typed."""
    if isinstance(value, str):
        return value or "(missing)"
    if math.isnan(value):
        return "(missing)"
    return Source("", "day").show(value) if kind == "date" else formats.plain(value)


def _edge_names(profile: Profile) -> list[str]:
    """A value that has a bin to itself ends at the very next float, which reads as the value again."""
    edges = profile.edges.copy()
    edges[1:] = np.where(edges[1:] == np.nextafter(edges[:-1], np.inf), edges[:-1], edges[1:])
    if profile.kind == "number" and (gaps := np.diff(np.unique(edges))).size:
        edges = edges.round(max(1 - math.floor(math.log10(gaps.min())), 0))  # two digits of the narrowest bin
    return [show_value(profile.kind, edge) for edge in edges]


def bin_names(profile: Profile) -> list[str]:
    if profile.kind == "category":
        return [*(show_value("category", level) for level in profile.levels), "(others)"]
    if not (edges := _edge_names(profile)):
        return ["any value", "(missing)"]
    inner = [low if low == high else f"{low} to <{high}" for low, high in pairwise(edges)]
    return [f"under {edges[0]}", *inner, f"{'over' if edges[-1] in inner else 'from'} {edges[-1]}", "(missing)"]

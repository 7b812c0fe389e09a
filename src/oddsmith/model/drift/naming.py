"""A profile's bins, in words."""

import math

import numpy as np

from oddsmith.features.table.sources import Source
from oddsmith.model.profiles import Profile
from oddsmith.report import formats
from oddsmith.support.types import Array

MISSING, OTHERS = "(missing)", "(others)"


def show_value(kind: str, value: float | str) -> str:
    """A cell of a frame that the schema has typed, or a measure of a row."""
    if isinstance(value, str):
        return value or MISSING
    if math.isnan(value):
        return MISSING
    if kind == "date":
        return Source("", "day").show(value)
    if kind in ("probability", "confidence"):
        return f"{formats.plain(100 * value)}%"
    return formats.plain(value) + "%" * (kind == "words")


class BinNames:
    def __init__(self, profile: Profile) -> None:
        self._profile, self._is_past = profile, profile.are_past
        edges = np.where(self._is_past, np.nextafter(profile.edges, -np.inf), profile.edges)
        if profile.kind == "number" and (gaps := np.diff(np.unique(edges))).size:
            edges = edges.round(max(1 - math.floor(math.log10(gaps.min())), 0))  # two digits of the narrowest bin
        self.edges = [show_value(profile.kind, edge) for edge in edges.tolist()]

    def each(self) -> tuple[str, ...]:
        if self._profile.has_levels:
            return *(level or MISSING for level in self._profile.levels), OTHERS
        return *(self._stretch(at, at) for at in range(len(self.edges) + 1)), MISSING

    def of(self, bins: Array, used: Array) -> str:
        """A set of bins, as a mask: one bin, a stretch with or without the gaps, or the `used` bins outside one."""
        inside, outside = np.flatnonzero(bins & used), np.flatnonzero(~bins & used)
        if len(inside) == 1 or not len(outside):
            return self.each()[inside[0]]
        if len(outside) == 1 and (self._profile.has_levels or outside[0] == len(bins) - 1):
            return f"not {self.each()[outside[0]]}"
        present = inside[inside < len(bins) - 1]
        if ((present[0] < outside) & (outside < present[-1])).any():
            return f"not {self._stretch(outside[0], outside[-1])}"
        first, last = np.flatnonzero(used[:-1])[[0, -1]]
        stretch = self._stretch(
            0 if present[0] == first else present[0], len(bins) - 2 if present[-1] == last else present[-1]
        )
        return stretch if len(present) == len(inside) else f"{stretch}, or {MISSING}"

    def _stretch(self, first: int, last: int) -> str:
        """The values in these bins and those between them."""
        if self._profile.kind == "levels":
            return "a level that was rare or unseen" if first else "a familiar level"
        edges, has_low, has_high = self.edges, first > 0, last < len(self.edges)
        if not has_low:
            return f"{'up to' if self._is_past[last] else 'under'} {edges[last]}" if has_high else "any value"
        low = edges[first - 1]
        if not has_high:
            return f"{'over' if self._is_past[first - 1] else 'from'} {low}"
        if low == edges[last]:
            return low
        return f"{'>' * int(self._is_past[first - 1])}{low} to {'' if self._is_past[last] else '<'}{edges[last]}"

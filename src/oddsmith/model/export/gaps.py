"""The numbers that an exported model reads as missing."""

import polars as pl

from oddsmith.data.schema.schema import Schema
from oddsmith.features.formulas import Number


def gaps_of(number: Number, schema: Schema) -> list[tuple[float, float]]:
    """Closed intervals: the number's own far values, and any that were named with --missing."""
    if not schema.missing or number.column in schema.names("date"):
        return list(number.gaps)
    marks = pl.Series(schema.missing, dtype=pl.String).cast(pl.Float64, strict=False)
    return [*number.gaps, *((mark, mark) for mark in marks.filter(marks.is_finite()))]

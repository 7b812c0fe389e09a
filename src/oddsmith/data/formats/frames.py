"""Data that is already in memory: Polars and pandas frames, and dictionaries."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from oddsmith.data.cells.words import as_strings, mixed_as_strings
from oddsmith.data.formats.request import Expected
from oddsmith.data.limits import MAX_RARE_KEYS
from oddsmith.data.names import tidy_names
from oddsmith.data.table import Provenance, Table, numbered_rows
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import listed, printable, quoted

NAME = "the data"
_SEQUENCES = (list, tuple, range, np.ndarray, pl.Series)


@contextmanager
def explaining_damage(name: str, kind: str, *errors: type[BaseException]) -> Iterator[None]:
    """Turn a library's failure to load a file into a frame into an error that names the file."""
    errors += (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
    try:
        yield
    except errors as error:
        cause = printable(str(error).partition("\n")[0][:200])
        raise DataError(f"{name} cannot be read as {kind} ({cause}). Export it again, or pass --format.") from None


def tidy_frame(frame: pl.DataFrame, provenance: list[Provenance]) -> Table:
    """A table with tidy names, and with each field of a nested record as a column such as `address.city`."""
    columns, waiting = [], frame.get_columns()[::-1]
    while waiting:
        if isinstance((cells := waiting.pop()).dtype, pl.Struct):
            waiting += [
                inner.alias(f"{cells.name}.{inner.name}") for inner in cells.struct.unnest().get_columns()[::-1]
            ]
        else:
            columns.append(cells)
    names = tidy_names([cells.name for cells in columns], provenance[0].name)
    if names != frame.columns:
        frame = pl.DataFrame([cells.alias(name) for cells, name in zip(columns, names, strict=True)])
    return Table(frame, provenance)


def _series(values: Any) -> pl.Series:
    """Values of one type keep it. A mixture becomes text, as it would in a file."""
    if isinstance(values, pl.Series):
        return values
    if hasattr(values, "iloc"):
        return _from_pandas(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return pl.Series(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    values = values.tolist() if isinstance(values, np.ndarray) else values
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    values = [None if _is_absent(value) else value for value in values]
    kinds = set(map(type, values)) - {type(None)}
    if kinds and kinds <= {list, tuple, set, frozenset, np.ndarray}:
        values, kinds = [None if value is None else _as_list(value) for value in values], {list}
    try:
        if kinds == {int, float}:
            return pl.Series(values, dtype=pl.Float64)
        if len(kinds) <= 1 and not _has_zone(values) and (cells := pl.Series(values)).dtype != pl.Object:
            return cells
    except (TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
        pass
    shown = (text and text.encode(errors="replace").decode() for text in mixed_as_strings(values))
    return pl.Series(list(shown), dtype=pl.String)


def _as_list(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return values.tolist()
    return sorted(values, key=str) if isinstance(values, set | frozenset) else list(values)


def _is_absent(value: Any) -> bool:
    return value != value if isinstance(value, float) else type(value).__name__ in ("NAType", "NaTType")


def _has_zone(values: Sequence[Any]) -> bool:
    """Polars would turn such times to UTC, but as text they keep their local hour."""
    return getattr(next((value for value in values if value is not None), None), "tzinfo", None) is not None


def _zoned(column: Any) -> pl.Series:
    """A pandas column of times in its own zone, or as text with offsets if Polars has no name for that."""
    in_utc = _series(column.dt.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
    try:
        return in_utc.dt.convert_time_zone(str(column.dtype.tz))
    except pl.exceptions.PolarsError:
        return _series(column.tolist())


def _from_pandas(column: Any) -> pl.Series:
    """Through NumPy, since Polars' own conversion needs PyArrow, unless the cells are PyArrow's already."""
    dtype = column.dtype
    if dtype.name == "category":
        names = as_strings(_series(column.cat.categories.to_series())).append(pl.Series([None], dtype=pl.String))
        return names.gather(column.cat.codes.to_numpy().astype(np.int64)).cast(
            pl.Enum(names.drop_nulls().unique(maintain_order=True))
        )
    if getattr(dtype, "tz", None):
        return _zoned(column)
    if isinstance(dtype, np.dtype):
        return _series(column.to_numpy())
    if getattr(dtype, "storage", None) == "pyarrow" and dtype.name in ("str", "string"):
        return pl.Series(column.array.__arrow_array__())
    values = column.to_numpy(dtype=object, na_value=None).tolist()
    return pl.Series(values, dtype=pl.String) if dtype.name in ("str", "string") else _series(values)


def _from_columns(names: Sequence[Any], columns: Sequence[Any]) -> pl.DataFrame:
    titles = tidy_names([str(name) for name in names], NAME)
    series = [_series(values).alias(title) for title, values in zip(titles, columns, strict=True)]
    if len(lengths := {len(cells) for cells in series}) > 1:
        raise DataError(f"The columns differ in length, from {min(lengths)} to {max(lengths)}. Give each one per row.")
    return pl.DataFrame(series)


def require_shared_keys(counts: Mapping[Any, int], n_rows: int, expected: Expected, name: str) -> None:
    """Refuse rows that each bring keys of their own. As a table they would grow with the square of their number."""
    known, seldom = set(expected.names), max(n_rows // 1000, 1)
    rare = [str(key) for key, count in counts.items() if count <= seldom < n_rows / 10 and key not in known]
    if len(rare) > MAX_RARE_KEYS:
        raise DataError(
            f"{name} has more than the limit of {MAX_RARE_KEYS:,} keys that hardly any rows share: {listed(rare, 3)}.\n"
            "Each key is a column. Put an id in a value and not in a key, or save sparse data in LIBSVM format."
        )


def _from_mapping(columns: Mapping[Any, Any]) -> pl.DataFrame:
    """pandas Series are paired by their indexes, as in a pandas frame. The rows are in the order of the first."""
    indexes = {name: values.index for name, values in columns.items() if hasattr(values, "iloc")}
    rows = next(iter(indexes.values()), None)
    if rows is None or all(index.equals(rows) for index in indexes.values()):
        return _from_columns(list(columns), list(columns.values()))
    for name in columns:
        if (index := indexes.get(name)) is None or not index.is_unique or not index.isin(rows).any():
            cause = "has no index" if index is None else "has an index that repeats, or shares no row with the others"
            raise DataError(
                f"The Series differ in their index, and {quoted(str(name))} {cause}, so the rows cannot be paired. "
                "Give all the same index or, to pair them by position, pass each one's .to_numpy()."
            )
        rows = rows.append(index[~index.isin(rows)])
    places = (pl.Series(index.get_indexer(rows)).replace(-1, None) for index in indexes.values())
    aligned = [_series(values).gather(own) for values, own in zip(columns.values(), places, strict=True)]
    return _from_columns(list(columns), aligned)


def from_records(records: Sequence[Mapping[Any, Any]]) -> pl.DataFrame:
    names = list({name: None for record in records for name in record})
    return _from_columns(names, [[record.get(name) for record in records] for name in names])


def as_frame(source: Any, expected: Expected) -> pl.DataFrame | None:
    """`source` as a Polars frame, or None if it is not data in memory."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.collect() if isinstance(source, pl.LazyFrame) else source
    if isinstance(source, Mapping):
        several = (isinstance(values, _SEQUENCES) or hasattr(values, "iloc") for values in source.values())
        return _from_mapping(source) if all(several) else from_records([source])
    if hasattr(source, "iloc") and source.ndim == 2:
        return _from_columns(list(source.columns), [column for _, column in source.items()])
    if isinstance(source, pl.Series) or hasattr(source, "iloc"):
        if expected.text and expected.text not in getattr(source, "index", ()):
            return _from_columns([expected.text], [source])
        return source.to_frame() if isinstance(source, pl.Series) else from_records([source.to_dict()])
    if isinstance(source, list | tuple) and all(isinstance(record, Mapping) for record in source):
        require_shared_keys(Counter(chain.from_iterable(source)), len(source), expected, NAME.capitalize())
        return from_records(source)
    return None


def from_frame(frame: pl.DataFrame) -> Table:
    """A frame as a table whose rows are counted from 0, as in Python."""
    return tidy_frame(frame, numbered_rows(NAME, frame.height, first=0))

"""Write a model, with its encoding of the columns, as a SQL query or an ONNX graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from oddsmith.data.files import require_writable, written_aside
from oddsmith.data.schema.schema import Schema
from oddsmith.model.costs import one_or_more
from oddsmith.support.errors import ExportError, OptionError
from oddsmith.support.terminal import listed

if TYPE_CHECKING:
    from oddsmith.model.model import Model


def export(model: "Model", path: Path, *, dialect: str | None, table: str | None, keep: str | Sequence[str]) -> None:
    """The path's suffix chooses the form. A file that is there is replaced only by a whole export."""
    form, kept = path.suffix.lower(), list(dict.fromkeys(map(str, one_or_more(keep))))
    if form not in (".sql", ".onnx"):
        raise OptionError(f"Cannot tell what to write to {path}. End its name in .sql or .onnx.")
    if form == ".onnx" and (dialect is not None or table is not None or kept):
        raise OptionError("--dialect, --table and --keep are for SQL. Leave them out, or export to a .sql file.")
    _require_table(model.schema)
    require_writable(path)
    if form == ".sql":
        with _needing_extra():
            from oddsmith.model.export.sql.query import write_query
        content = write_query(model, dialect, table, kept).encode()
    else:
        with _needing_extra():
            from oddsmith.model.export.onnx.graph import write_graph
        content = write_graph(model)
    with written_aside(path) as aside:
        aside.write_bytes(content)


def _require_table(schema: Schema) -> None:
    if schema.layout != "table":
        raise ExportError("A model of a LIBSVM or IDX file", "Train it on a table of named columns")
    if texts := schema.names("text"):
        raise ExportError(
            f"A model that reads text, as this one does in {listed(texts)},",
            "Train it with --drop or --category for such columns",
        )


@contextmanager
def _needing_extra() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise OptionError(
            "Exporting needs the export extra. In a clone of Oddsmith, run: pip install '.[export]'"
        ) from None

"""Gather what a report shows from a model and, if given, some data."""

import os
from typing import TYPE_CHECKING, Any

from oddsmith.data.files import is_among, require_writable, written_aside
from oddsmith.data.notes import tell
from oddsmith.model.reporting.columns import describe_columns
from oddsmith.model.reporting.examining import examine
from oddsmith.report.contents import Contents
from oddsmith.report.page import render
from oddsmith.support import progress
from oddsmith.support.errors import OptionError

if TYPE_CHECKING:
    from oddsmith.model.model import Model


def write_report(model: "Model", path: str | os.PathLike[str], data: Any = None, **options: Any) -> None:
    """`options` are those of `Model.test`."""
    require_writable(path)
    if isinstance(data, str | os.PathLike) and is_among(path, [data]):
        raise OptionError(f"The page {path} would overwrite the data that it is about. Choose another name.")
    page = render(gather(model, data, **options))
    with written_aside(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def gather(model: "Model", data: Any = None, **options: Any) -> Contents:
    if data is None and options.get("cost"):
        raise OptionError("--cost changes the decisions on DATA, and none was given. Add DATA, or train with --cost.")
    trial = None
    if data is not None:
        with progress.stage("Testing"):
            trial = examine(model, data, **options)
        tell(trial.notes)
    label, indices = model.schema.label, model.schema.indices
    n_columns = sum(column.kind != "ignored" for column in model.schema.columns) if indices is None else len(indices)
    return Contents(
        label.name, label.task, label.classes, model.summary, n_columns, describe_columns(model), model.explain(), trial
    )

"""Each training row's out-of-fold prediction, by which users find the rows that are mislabelled."""

import os
from typing import Any

import numpy as np
import polars as pl

from oddsmith.data.files import is_among, require_writable
from oddsmith.data.sources import names_of
from oddsmith.data.writers import open_writer, require_table_name
from oddsmith.model.model import HeldOutRows, Model
from oddsmith.model.predictions import prediction_frame
from oddsmith.support.errors import OptionError
from oddsmith.support.terminal import counted
from oddsmith.support.types import Array
from oddsmith.training.options import Options
from oddsmith.training.problem import Problem

_MOST_REMEMBERED = 30  # rows, of which a report shows the worst few
_SCORES_IN_A_BATCH = 1 << 22


def require_held_out_path(data: Any, options: Options) -> None:
    """Fail now, not after the work, if the file cannot be written or would destroy one of the inputs."""
    if (path := options.held_out) is None:
        return
    if path == "-":
        raise OptionError("--held-out is written to a file. Name one, as in: --held-out held-out.csv")
    require_table_name(path)
    require_writable(path)
    inputs = [*names_of(data), options.label, options.vocabulary]
    if is_among(path, [name for name in inputs if isinstance(name, str | os.PathLike)]):
        raise OptionError(f"--held-out {path} would overwrite a file that this command reads. Choose another name.")


def write_held_out(model: Model, problem: Problem, held_out: Array) -> None:
    """One row for each that was read and has a label. A copy that was merged gets its original's prediction."""
    assert problem.origins is not None
    places, stand_ins = problem.origins
    step = _SCORES_IN_A_BATCH // problem.n_outputs + 1
    with open_writer(problem.options.held_out, model.joiner) as write:
        for start in range(0, len(stand_ins), step):
            rows = stand_ins[start : start + step]
            scores, was_held_out = np.nan_to_num(held_out[rows]), pl.Series(~np.isnan(held_out[rows, 0]))
            found = prediction_frame(model, scores, model.costs)
            found.insert_column(1, pl.Series("loss", problem.row_losses(rows, scores)))
            found = found.select(pl.when(was_held_out).then(pl.all()))
            write(pl.DataFrame([*places[start : start + step], problem.label_column(rows), *found]))


def note_rows_not_held_out(problem: Problem, held_out: Array) -> list[str]:
    if problem.origins is None or not (count := int(np.isnan(held_out[problem.origins.stand_ins, 0]).sum())):
        return []
    cause = "--time holds out only the latest rows" if problem.options.time else "too few rows share their label"
    return [f"The --held-out file has no prediction for {counted(count, 'row')}, because {cause}."]


def worst_held_out(problem: Problem, held_out: Array) -> HeldOutRows | None:
    """The validation rows of highest loss. A sample's rows have no known place in the data."""
    rows = np.flatnonzero(~np.isnan(held_out[:, 0]))
    if problem.population.is_streamed or not len(rows):
        return None
    rows = rows[np.unique(problem.positions[rows], return_index=True)[1]]  # a count may be written out as several
    worst = np.sort(rows[np.argsort(-problem.row_losses(rows, held_out[rows]), kind="stable")[:_MOST_REMEMBERED]])
    return HeldOutRows(problem.positions[worst], held_out[worst].astype(np.float32))

"""The results of the verbs that are more than a result's own tables or JSON."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import polars as pl

from oddsmith.analysis.explanation import Explanation
from oddsmith.cli.screen import Screen
from oddsmith.data.notes import tell
from oddsmith.data.writers import open_writer
from oddsmith.model.explain.reasons import NeighborBatch, ReasonBatch, as_lines
from oddsmith.model.model import Model
from oddsmith.support.terminal import counted
from oddsmith.support.threads import pipelined

_WRITERS = 3  # threads that turn reasons into text; more would wait for the one that finds them


def training_json(model: Model) -> dict[str, Any]:
    summary, fit = model.summary, model.summary.fit
    validation = None
    if summary.validation:
        validation = summary.validation.to_dict() | {"split": summary.split, "tuned": summary.tuned}
    return {
        "rows": summary.rows,
        "label": model.schema.label.name,
        "task": model.schema.label.task,
        "family": None if model.schema.label.classes else model.response.family_name,
        "classes": model.schema.label.classes,
        "columns": model.columns,
        "validation": validation,
        "method": fit.method,
        "settings": fit.settings,
        "gap": fit.gap,
        "converged": fit.converged,
    } | ({"compared": [asdict(candidate) for candidate in fit.compared]} if fit.compared else {})


def write_frames(screen: Screen, frames: Iterable[pl.DataFrame], output: str, noun: str, joiner: str = "") -> None:
    """Write the frames to a file or, if `output` is -, to standard output. `noun` is what one row is called."""
    n_rows, to_file = 0, output != "-"
    if screen.as_json and not to_file:
        for frame in frames:
            screen.json_items(f"{noun}s", frame.write_json()[1:-1])
            n_rows += frame.height
        screen.json({"rows": n_rows})
        return
    with open_writer(output, joiner) as write:
        for frame in frames:
            write(frame)
            n_rows += frame.height
    if screen.as_json:
        screen.json({"rows": n_rows, "output": output})
    elif to_file:
        screen.heading("Wrote", f"{counted(n_rows, noun)} to {output}")


def show_explanation(screen: Screen, explanation: Explanation, everything: bool) -> None:
    tell(explanation.notes)
    if screen.as_json:
        screen.json(explanation.to_dict())
    else:
        screen.show(explanation.sections(everything=everything))


def show_rows(screen: Screen, model: Model, batches: Iterable[ReasonBatch | NeighborBatch], everything: bool) -> None:
    if screen.as_json:
        for rows in pipelined(lambda batch: batch.to_json(), batches):
            screen.json_items("rows", rows)
        terms = model.explainer.terms()
        screen.json({"terms": [term.to_dict(model.link) for term in terms]})
        return
    texts = pipelined(lambda batch: (batch.heading, *as_lines(*batch.cells(everything=everything))), batches, _WRITERS)
    heading, header, lines = next(texts)
    screen.heading(*heading)
    screen.laid_out(lines, header)
    for _, _, lines in texts:
        screen.laid_out(lines)

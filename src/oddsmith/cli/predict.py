"""`oddsmith predict`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from oddsmith.cli.common import cost_option, require_output, source_of, verb

if TYPE_CHECKING:
    from oddsmith.cli.screen import Screen


@verb()
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="A .csv, .parquet or .jsonl file. By default, standard output.")
@click.option("--keep", multiple=True, metavar="COL", help="Copy this column of DATA into the output.")
@cost_option
def predict(
    screen: "Screen",
    reading: dict[str, Any],
    model_path: str,
    data: tuple[str, ...],
    output: str | None,
    **options: Any,
) -> None:
    """Write each row's prediction, and its probability of each class."""
    output = None if output == "-" else output
    if output:
        require_output(output, [model_path, *data])
    elif sys.stdout.isatty():
        screen.stop_progress()

    from oddsmith.core import progress
    from oddsmith.data.terminal import counted
    from oddsmith.data.writers import open_writer
    from oddsmith.model.model import load
    from oddsmith.model.predictions import prediction_frames

    frames = prediction_frames(load(model_path), source_of(data), **options, **reading)
    if screen.as_json and not output:
        screen.json_rows("predictions", (part.to_dicts() for frame in frames for part in frame.iter_slices()))
        return
    n_rows = 0
    with progress.stage("Predicting"), open_writer(output) as write:
        for frame in frames:
            write(frame)
            n_rows += frame.height
    if screen.as_json:
        screen.json({"rows": n_rows, "output": output})
    elif output:
        screen.heading("Wrote", f"{counted(n_rows, 'prediction')} to {output}")

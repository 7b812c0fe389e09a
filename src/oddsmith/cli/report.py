"""`oddsmith report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oddsmith.cli.common import cost_option, require_output, source_of, verb
from oddsmith.core.errors import OptionError

if TYPE_CHECKING:
    from oddsmith.cli.screen import Screen


@verb()
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1)
@click.option("-o", "--output", metavar="PAGE", help="By default, the model's name with .html.")
@click.option("--label", metavar="COL", help="DATA's label column, if it is not training's; or IDX's labels file.")
@cost_option
def report(
    screen: "Screen",
    reading: dict[str, Any],
    model_path: str,
    data: tuple[str, ...],
    output: str | None,
    **options: Any,
) -> None:
    """Write one HTML page about a model and, given DATA, its mistakes and drift."""
    output = output or f"{Path(model_path).stem}.html"
    if output == "-":
        raise OptionError("A report is written to a file. Name one, as in: -o report.html")
    require_output(output, [model_path, *data])

    from oddsmith.core import progress
    from oddsmith.model.model import load

    with progress.stage("Reporting"):
        load(model_path).report(output, source_of(data) if data else None, **options, **reading)
    if screen.as_json:
        screen.json({"output": output})
    else:
        screen.heading("Wrote", output)

"""`oddsmith train`."""

import re
import time
from dataclasses import Field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oddsmith.cli.common import Flag, require_output, source_of, verb
from oddsmith.model.options import SWITCH, Options, flag

if TYPE_CHECKING:
    from oddsmith.cli.screen import Screen


def _flag_for(option: Field[Any]) -> Flag:
    kind = option.metadata["kind"]
    return Flag(
        [flag(option.name), option.name],
        option.metadata["section"],
        is_flag=kind is SWITCH or None,  # False would make the value optional
        multiple=option.default == (),
        metavar=kind.metavar or None,
        help=option.metadata["help"],
    )


@verb(*map(_flag_for, fields(Options)))
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="MODEL", help="Where to save the model. By default DATA's name, with .odds.")
def train(screen: "Screen", reading: dict[str, Any], data: tuple[str, ...], output: str | None, **options: Any) -> None:
    """Learn from labelled rows, and save the model.

    DATA is a file, several, a pattern, a folder with a subfolder of texts for each class, or - for standard input.
    Options that take a column may be repeated.
    """
    started = time.perf_counter()
    output = output or _default_output(data)
    if output == "-":
        raise click.BadParameter("a model is saved to a file, not to standard output.", param_hint="-o")
    require_output(output, [*data, options["label"], options["vocabulary"]])

    from oddsmith.cli.results import show_training, training_json
    from oddsmith.model.file import require_replaceable
    from oddsmith.model.training import train

    require_replaceable(Path(output))
    model = train(source_of(data), **options, **reading)
    replaced = Path(output).exists()
    model.save(output)
    if screen.as_json:
        screen.json(training_json(model) | {"output": output})
    else:
        show_training(screen, model)
        seconds = time.perf_counter() - started
        screen.heading("Replaced" if replaced else "Saved", f"{output} after {seconds:,.1f} s")


def _default_output(data: tuple[str, ...]) -> str:
    """Only the extension goes, so that sales.2023.csv and sales.2024.csv do not share a model."""
    source = Path(data[0])
    name = re.sub(r"(\.[a-z]+)?(\.gz)?$", "", source.name, flags=re.IGNORECASE)
    return f"{name if name and len(data) == 1 and source.exists() else 'model'}.odds"

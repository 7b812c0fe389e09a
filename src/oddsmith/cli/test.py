"""`oddsmith test`."""

from typing import TYPE_CHECKING, Any

import click

from oddsmith.cli.common import cost_option, source_of, verb

if TYPE_CHECKING:
    from oddsmith.cli.screen import Screen


@verb()
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--label", metavar="COL", help="The label's column, if it has another name here. For IDX images, its file."
)
@cost_option
def test(screen: "Screen", reading: dict[str, Any], model_path: str, data: tuple[str, ...], **options: Any) -> None:
    """Measure a model on labelled rows."""
    from oddsmith.cli.results import show_test
    from oddsmith.core import progress
    from oddsmith.model.model import load

    with progress.stage("Testing"):
        model = load(model_path)
        evaluation = model.test(source_of(data), **options, **reading)
    classes = model.schema.label.classes
    if screen.as_json:
        screen.json(evaluation.to_dict() | {"classes": classes})
    else:
        show_test(screen, evaluation, classes)

"""`oddsmith explain`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from oddsmith.cli.common import source_of, verb

if TYPE_CHECKING:
    from oddsmith.analysis.tables import Section
    from oddsmith.cli.screen import Screen


@verb()
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="List every column, weight and reason, not just the strongest.")
def explain(
    screen: "Screen", reading: dict[str, Any], model_path: str, data: tuple[str, ...], everything: bool
) -> None:
    """Show what a model has learnt or, given DATA, each row's reasons."""
    from oddsmith.analysis.reasons import row_section
    from oddsmith.model.explain.rows import explain_rows, explains_rows
    from oddsmith.model.model import load, tell

    model = load(model_path)
    if data and explains_rows(model):
        batches = explain_rows(model, source_of(data), **reading)
        if screen.as_json:
            rows = [row.to_dict() for batch in batches for row in batch]
            screen.json({"terms": [term.to_dict() for term in model.explain().terms], "rows": rows})
        else:
            _show(screen, (row_section(batch, everything=everything) for batch in batches))
        return
    explanation = model.explain(source_of(data), **reading) if data else model.explain()
    tell(explanation.notes)
    if screen.as_json:
        screen.json(explanation.to_dict())
    else:
        _show(screen, explanation.sections(everything=everything))


def _show(screen: "Screen", sections: Iterable["Section"]) -> None:
    for title, detail, header, align, rows, footer in sections:
        screen.heading(title, detail)
        screen.table(rows, align, header)
        for line in footer:
            screen.line(line)

"""The command line: parse, call the library, print.

Verbs import the library inside their functions, so that `--help` pays for Click alone.
"""

from typing import Any

import click

from oddsmith import __version__
from oddsmith.cli.explain import explain
from oddsmith.cli.predict import predict
from oddsmith.cli.process import prepare_process
from oddsmith.cli.report import report
from oddsmith.cli.test import test
from oddsmith.cli.train import train


class _Verbs(click.Group):
    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        prepare_process()
        return super().__call__(*arguments, **settings)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet


@click.group(
    "oddsmith",
    cls=_Verbs,
    commands=[train, predict, test, explain, report],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Start with: oddsmith train data.csv --label COLUMN",
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def main() -> None:
    """Turn a labelled file into a tuned, calibrated, explainable classifier, certified to be at its optimum."""

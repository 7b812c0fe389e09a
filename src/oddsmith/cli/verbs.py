"""The verbs. NumPy and Polars load only once one of them runs, so that `--help` is quick."""

import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

import oddsmith
from oddsmith.cli.common import Flag, verb
from oddsmith.cli.screen import Screen
from oddsmith.data.files import is_among, require_writable
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.training.options import OPTIONS, SWITCH, Option, flag

_model_argument = click.argument("model_path", metavar="MODEL")
_label_option = click.option(
    "--label", metavar="COL", help="The label's column, if it has another name here. For IDX images, its file."
)
_cost_option = click.option(
    "--cost", multiple=True, metavar="RULE", help="balanced, or TRUE:PREDICTED=NUMBER, repeated. Replaces stored costs."
)


def _flag_for(option: Option[Any]) -> Flag:
    return Flag(
        [flag(option.name), option.name],
        option.section,
        is_flag=option.kind is SWITCH or None,  # False would make the value optional
        multiple=option.default == (),
        nargs=max(len(option.kind.metavar.split()), 1),
        metavar=option.kind.metavar or None,
        help=option.help,
    )


@verb(*map(_flag_for, OPTIONS.values()))
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="MODEL", help="Where to save the model. By default DATA's name, with .odds.")
def train(screen: Screen, data: tuple[str, ...], output: str = "", **options: Any) -> None:
    """Learn from labelled rows, and save the model.

    DATA is a file, several, a pattern, a folder with a subfolder of texts for each class, or - for standard input.
    Options that take a column may be repeated.
    """
    started = time.perf_counter()
    output = output or _default_output(data)
    if output == "-":
        raise OptionError("A model is saved to a file, not to standard output. Name one, as in: -o model.odds")
    _require_output(output, [*data, options.get("label"), options.get("vocabulary")])
    if "held_out" in options and Path(options["held_out"]).resolve() == Path(output).resolve():
        raise OptionError(f"--held-out and the model would both be written to {output}. Choose another name.")

    from oddsmith.cli.results import training_json
    from oddsmith.model.file import require_replaceable

    require_replaceable(Path(output))
    model = oddsmith.train(_source(data), **options)
    replaced = Path(output).exists()
    model.save(output)
    if screen.as_json:
        screen.json(training_json(model) | {"output": output})
    else:
        screen.show(model.sections())
        seconds = time.perf_counter() - started
        screen.heading("Replaced" if replaced else "Saved", f"{output} after {seconds:,.1f} s")


@verb()
@_model_argument
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="A .csv, .parquet or .jsonl file. By default, standard output.")
@click.option("--keep", multiple=True, metavar="COL", help="Copy this column of DATA into the output.")
@click.option("--top", type=int, metavar="K", help="Give only the K likeliest classes and their probabilities.")
@click.option("--interval", type=float, metavar="LEVEL", help="Add a regression's low and high, such as at 0.9.")
@_cost_option
def predict(screen: Screen, model_path: str, data: tuple[str, ...], output: str = "-", **options: Any) -> None:
    """Write each row's prediction, and its probability of each class."""
    _require_table_output(screen, output, [model_path, *data])

    from oddsmith.cli.results import write_frames
    from oddsmith.model.predictions import prediction_frames

    model = oddsmith.load(model_path)
    with progress.stage("Predicting"):
        write_frames(screen, prediction_frames(model, _source(data), **options), output, "prediction", model.joiner)


@verb()
@_model_argument
@click.argument("data", nargs=-1, required=True)
@click.option("--by", metavar="COL", help="Also score each group of rows that share a value of this column.")
@_label_option
@_cost_option
def test(screen: Screen, model_path: str, data: tuple[str, ...], **options: Any) -> None:
    """Measure a model on labelled rows."""
    with progress.stage("Testing"):
        evaluation = oddsmith.load(model_path).test(_source(data), **options)
    if screen.as_json:
        screen.json(evaluation.to_dict() | {"classes": evaluation.classes})
    else:
        screen.show(evaluation.sections())


@verb()
@_model_argument
@click.argument("data", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="List every column, weight and reason, not just the strongest.")
@click.option("-o", "--output", metavar="FILE", help="Write them all as a table: .csv, .parquet, .jsonl, or - for CSV.")
@click.option("--keep", multiple=True, metavar="COL", help="With -o, copy this column of DATA beside the reasons.")
def explain(
    screen: Screen, model_path: str, everything: bool, data: tuple[str, ...] = (), output: str = "", **options: Any
) -> None:
    """Show what a model has learnt or, given DATA, each row's reasons."""
    if output:
        _require_table_output(screen, output, [model_path, *data])
    elif "keep" in options:
        raise OptionError("--keep copies a column into a table of reasons. Name its file, as in: -o reasons.csv")

    from oddsmith.cli.results import show_explanation, show_rows, write_frames
    from oddsmith.model.predictions import explanation_frames

    model = oddsmith.load(model_path)
    if output:
        with progress.stage("Explaining"):
            write_frames(screen, explanation_frames(model, _source(data), **options), output, "line")
    elif data and model.explainer.explains_rows:
        show_rows(screen, model, model.explain_rows(_source(data), **options), everything)
    else:
        show_explanation(screen, model.explain(_source(data), **options), everything)


@verb()
@_model_argument
@click.argument("data", nargs=-1)
@click.option("-o", "--output", metavar="PAGE", help="By default, the model's name with .html.")
@_label_option
@_cost_option
def report(screen: Screen, model_path: str, data: tuple[str, ...] = (), output: str = "", **options: Any) -> None:
    """Write one HTML page about a model and, given DATA, its mistakes and drift."""
    output = output or f"{Path(model_path).stem}.html"
    if output == "-":
        raise OptionError("A report is written to a file. Name one, as in: -o report.html")
    _require_output(output, [model_path, *data])
    with progress.stage("Reporting"):
        oddsmith.load(model_path).report(output, _source(data), **options)
    _show_written(screen, output)


@verb()
@_model_argument
@click.argument("data", nargs=-1, required=True)
def drift(screen: Screen, model_path: str, data: tuple[str, ...], **reading: Any) -> None:
    """Compare new rows with the training rows. It needs no labels."""
    with progress.stage("Comparing"):
        found = oddsmith.load(model_path).drift(_source(data), **reading)
    if screen.as_json:
        screen.json(found.to_dict())
    else:
        screen.show(found.sections())


@verb(reads_rows=False)
@_model_argument
@click.option("-o", "--output", metavar="FILE", required=True, help="A .sql or .onnx file.")
@click.option("--dialect", metavar="NAME", help="The SQL's dialect, such as postgres, duckdb or sqlite.")
@click.option("--table", metavar="NAME", help="The table that the SQL selects from.")
@click.option("--keep", multiple=True, metavar="COL", help="Copy this column of the table into the SQL's output.")
def export(screen: Screen, model_path: str, output: str, **options: Any) -> None:
    """Write a model as a SQL query or an ONNX graph, to run without Oddsmith."""
    _require_output(output, [model_path])
    oddsmith.load(model_path).export(output, **options)
    _show_written(screen, output)


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    "oddsmith",
    cls=_InOrderOfUse,
    commands=[train, predict, test, explain, report, drift, export],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Start with: oddsmith train data.csv --label COLUMN",
)
@click.version_option(oddsmith.__version__, message="%(prog)s %(version)s")
def command() -> None:
    """Turn a labelled file into a tuned, calibrated, explainable model, certified to be at its optimum."""


def _source(paths: tuple[str, ...]) -> str | list[str] | None:
    return paths[0] if len(paths) == 1 else list(paths) or None


def _show_written(screen: Screen, output: str) -> None:
    if screen.as_json:
        screen.json({"output": output})
    else:
        screen.heading("Wrote", output)


def _default_output(data: tuple[str, ...]) -> str:
    """The data's name with .odds for its last extension, so that sales.2023.csv and sales.2024.csv get two models."""
    source = Path(data[0])
    name = re.sub(r"(\.[a-z]+)?(\.gz)?$", "", source.name, flags=re.IGNORECASE)
    return f"{name if name and len(data) == 1 and source.exists() else 'model'}.odds"


def _require_table_output(screen: Screen, output: str, inputs: Iterable[str]) -> None:
    if output != "-":
        _require_output(output, inputs)
    elif sys.stdout.isatty():
        screen.stop_progress()


def _require_output(output: str, inputs: Iterable[str | None]) -> None:
    """Fail now, not after the work, if `output` cannot be written or would destroy one of the inputs."""
    require_writable(output)
    if is_among(output, filter(None, inputs)):
        raise OptionError(f"-o {output} would overwrite a file that this command reads. Choose another name.")

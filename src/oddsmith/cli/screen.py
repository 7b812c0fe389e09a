"""Everything that is printed passes through here, so that control codes in the data never reach a terminal."""

import io
import json
import logging
import math
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, NoReturn

import click

from oddsmith.analysis.tables import Section
from oddsmith.support import progress
from oddsmith.support.terminal import printable


class _StandardOutput(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())  # or each later flush would fail again
            raise OSError(error.errno, f"Cannot write standard output: {error.strerror}") from None


@contextmanager
def whole_output() -> Iterator[None]:
    """Whatever is printed is written in full, or else there is one error that says so.

    Under PYTHONUNBUFFERED, Python drops in silence what a short write leaves over. A buffer goes on to write it.
    """
    original = sys.__stdout__
    if original is None or original is not sys.stdout or original.isatty():
        yield
        return
    buffer = io.BufferedWriter(_StandardOutput(original.fileno(), "w", closefd=False))
    with io.TextIOWrapper(buffer, original.encoding) as output, redirect_stdout(output):
        yield


class Screen(logging.Handler):
    """Results go to standard output. Progress, notes and errors go to standard error."""

    def __init__(self, *, as_json: bool, quiet: bool) -> None:
        super().__init__()
        self.as_json, self.quiet = as_json, quiet
        self.notes: list[str] = []
        self._spinner = ExitStack()
        self._console: Any = None
        self._printed = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Show the library's progress while it works, and its notes and warnings once the results are out."""
        for stream in (sys.stdout, sys.stderr):
            if reconfigure := getattr(stream, "reconfigure", None):
                reconfigure(errors="backslashreplace")
        logger = logging.getLogger("oddsmith")
        with self._spinner, warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: self.note(str(message))
            logger.addHandler(self)
            if sys.stderr.isatty() and not self.quiet:
                self._start_progress()
            try:
                yield
            finally:
                logger.removeHandler(self)
        sys.stdout.flush()
        if self.notes and not self.quiet:
            if self._printed and sys.stdout.isatty():
                click.echo(err=True)
            for note in self.notes:
                click.echo(f"{click.style('Note:', fg='yellow')} {printable(note)}", err=True)

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "oddsmith.notes":
            self.note(record.getMessage())
        elif self._console:
            self._console.print(printable(record.getMessage()), style="dim")
        elif not self.quiet:
            click.echo(printable(record.getMessage()), err=True)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _start_progress(self) -> None:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        columns = SpinnerColumn("line"), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        display = Progress(
            *columns, console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        task = self._spinner.enter_context(display).add_task("Starting")
        self._spinner.enter_context(progress.watched_by(lambda line: display.update(task, description=printable(line))))

    def stop_progress(self) -> None:
        self._spinner.close()

    def fail(self, message: str, status: int) -> NoReturn:
        click.echo(f"{click.style('Error:', fg='red', bold=True)} {printable(message, keep_lines=True)}", err=True)
        raise SystemExit(status)

    def json_items(self, name: str, items: str) -> None:
        """Print more items, as JSON between commas, of a list too long to hold. `json` then ends the object."""
        if not items.isascii() or "\x7f" in items:
            items = re.sub("[^\x00-~]+", lambda found: json.dumps(found[0])[1:-1], items)
        self._write("," if self._printed else f'{{"{name}": [', items)

    def json(self, result: dict[str, Any]) -> None:
        """Strict JSON in ASCII, with the notes so far. Numbers that are not finite become null."""
        text = json.dumps(_finite(result | {"notes": self.notes}), allow_nan=False)
        self._write("], " if self._printed else "{", text[1:], "\n")

    def heading(self, title: str, detail: str = "") -> None:
        if self._printed:
            self._echo("")
        self._echo(click.style(printable(title), bold=True) + (f" {printable(detail)}" if detail else ""))

    def show(self, sections: Iterable[Section]) -> None:
        for section in sections:
            self.heading(section.title, section.detail)
            lines = section.lines()
            header = lines.pop(0) if section.header else ""
            self.laid_out("".join(f"{line}\n" for line in lines), header)

    def laid_out(self, lines: str, header: str = "") -> None:
        """Lines of a table, which have been made printable."""
        if header:
            self._echo(click.style(header, dim=True))
        self._write(lines)

    def _echo(self, text: str) -> None:
        self._write()
        click.echo(text)  # which drops the styles, unless there is a terminal

    def _write(self, *texts: str) -> None:
        self.stop_progress()
        self._printed = True
        sys.stdout.writelines(texts)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""What every verb shares: its options, and how it starts and ends."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from oddsmith.cli.interrupts import Interrupted, interruptible
from oddsmith.cli.screen import Screen, whole_output
from oddsmith.data.formats import FORMATS
from oddsmith.support.errors import OddsmithError

FAILURE, MISTAKE = 1, 2  # exit statuses
_SIGNALLED = 128  # plus the signal's number, as a shell reports it
_FLAG_WIDTH = 22
_THREAD_VARIABLES = ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Flag(click.Option):
    """An option that `--help` lists under a heading."""

    def __init__(self, names: Iterable[str], section: str = "Options", **settings: Any) -> None:
        super().__init__(list(names), **settings)
        self.section = section


class _Verb(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (line := parameter.get_help_record(ctx)):
                section = "General" if "--help" in parameter.opts else getattr(parameter, "section", "Options")
                sections.setdefault(section, []).append((line[0].ljust(_FLAG_WIDTH), line[1]))
        for section, lines in sections.items():
            with formatter.section(section):
                formatter.write_dl(lines)


def _reading_flags() -> list[Flag]:
    flag = functools.partial(Flag, section="Reading", default=None)
    return [
        flag(["--format"], metavar="NAME", help=f"One of {', '.join(FORMATS)}. By default, found from the file."),
        flag(["--encoding"], metavar="NAME", help="The text's encoding, if it is not UTF-8."),
        flag(["--separator"], metavar="CHAR", help="What stands between cells. By default, found from the file."),
        flag(["--header/--no-header"], help="Whether the first line names the columns. If not, they are 1, 2, ..."),
        flag(["--missing"], metavar="TEXT", multiple=True, help="A word that stands for a missing value."),
        flag(["--decimal"], metavar=".|,", help="The decimal mark, where the numbers leave it open."),
        flag(["--dates"], metavar="dmy|mdy", help="Day or month first, where the dates leave it open."),
    ]


def _general_flags() -> list[Flag]:
    flag = functools.partial(Flag, section="General")
    return [
        flag(["--json", "as_json"], is_flag=True, help="Print the result as one JSON object."),
        flag(["--quiet", "-q"], is_flag=True, help="Show no progress and no notes."),
        flag(["--threads"], type=int, metavar="N", help="By default, one for each core."),
    ]


def verb(*flags: Flag, reads_rows: bool = True) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of `function(screen, **options)`, which gets only the options that have a value."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, quiet: bool, threads: int | None, **options: Any) -> None:
            screen = Screen(as_json=as_json, quiet=quiet)
            given = {name: value for name, value in options.items() if value not in (None, ())}
            with _explaining_failure(screen), whole_output():
                _limit_threads(threads)
                with interruptible(), screen.listening():
                    function(screen, **given)

        command = click.command(cls=_Verb)(run)
        command.params += [*flags, *(_reading_flags() if reads_rows else ()), *_general_flags()]
        return command

    return decorate


@contextmanager
def _explaining_failure(screen: Screen) -> Iterator[None]:
    try:
        yield
    except OddsmithError as error:
        screen.fail(str(error), MISTAKE)
    except Interrupted as interrupt:
        screen.fail("Interrupted.", _SIGNALLED + interrupt.args[0])
    except BrokenPipeError:  # the reader has seen enough, as with `| head`
        pass
    except OSError as error:
        cause = error.strerror or error
        screen.fail(f"{error.filename}: {cause}." if error.filename else f"{cause}.", FAILURE)
    except MemoryError:
        screen.fail("Out of memory. Give `train` a limit, such as --memory 2GB, and it will work from disk.", FAILURE)


def _limit_threads(count: int | None) -> None:
    if count is not None:
        from oddsmith.support.threads import set_threads

        set_threads(count)
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(count)))  # each library reads its own on import

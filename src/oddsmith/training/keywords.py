"""The options as keywords, which `help`, editors and type checkers all find from their one definition."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, Concatenate, ParamSpec, TypeVar

from oddsmith.data.options import Reading
from oddsmith.support.errors import OptionError
from oddsmith.training.options import OPTIONS, Options

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_READING = tuple(option.name for option in fields(Reading))
_READING_HELP = "How to read the data. By default, found from the data itself."


@dataclass(frozen=True)
class Keywords(Reading, Options):
    """The options of training and of reading, in one signature."""

    missing: Any = ()  # one word or several

    def __post_init__(self) -> None:
        """Each half is checked as it is taken."""

    def split(self) -> tuple[Options, Reading]:
        return Options(**self.given), Reading(**{name: getattr(self, name) for name in _READING})


KEYWORDS = {
    name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=getattr(Keywords, name))
    for name in (*OPTIONS, *_READING)
}


def typed_as(model: Callable[Parameters, Any]) -> Callable[[Callable[..., Result]], Callable[Parameters, Result]]:
    """Tell type checkers that a function takes the arguments of `model`. It does nothing as the program runs."""
    return lambda function: function


def typed_as_method(
    model: Callable[Parameters, Any],
) -> Callable[[Callable[..., Result]], Callable[Concatenate[Any, Parameters], Result]]:
    """Likewise, after `self`."""
    return lambda method: method


def show_keywords(function: Any, names: Collection[str], documented: Any = None) -> None:
    """List these options in place of a function's `**options`, and describe them in a docstring: by default its own."""
    signature, documented = inspect.signature(function), documented or function
    own = {name: each for name, each in signature.parameters.items() if each.kind is not each.VAR_KEYWORD}
    function.__signature__ = signature.replace(
        parameters=[*own.values(), *(KEYWORDS[name] for name in names if name not in own)]
    )
    lines = (f"{name}: {OPTIONS[name].help if name in OPTIONS else _READING_HELP}" for name in names)
    described = "Args:\n" + textwrap.indent("\n".join(lines), "    ")
    summary, _, rest = f"{inspect.getdoc(documented) or ''}\n\n{described}\n".partition("\n")
    documented.__doc__ = f"{summary}\n{textwrap.indent(rest, '    ')}"


def require_known(given: Iterable[str], known: Collection[str], taker: str) -> None:
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"help(oddsmith.{taker}) lists them."
            raise OptionError(f"{taker} has no option {name!r}. {remedy}")

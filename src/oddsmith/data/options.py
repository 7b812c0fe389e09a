"""The settings that say how to read a source, and what its columns are for."""

import codecs
from dataclasses import dataclass

from oddsmith.data.formats import FORMATS
from oddsmith.support.errors import OptionError

SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "bar": "|"}


def _require_choice(option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise OptionError(f"--{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


@dataclass(frozen=True)
class Reading:
    """How to read one source. None means: work it out from the data."""

    format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    dates: str | None = None

    def __post_init__(self) -> None:
        marks = self.missing if isinstance(self.missing, list | tuple | set) else [self.missing]
        object.__setattr__(self, "missing", tuple(str(mark).strip() for mark in marks if mark is not None))
        _require_choice("format", self.format, tuple(FORMATS))
        _require_choice("decimal", self.decimal, (".", ","))
        _require_choice("dates", self.dates, ("dmy", "mdy"))
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise OptionError(
                "--separator must be one ASCII character other than a quote, or one of "
                f"tab, space, comma, semicolon and bar, not {self.separator!r}."
            )
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except (LookupError, ValueError):
            raise OptionError(
                f"There is no text encoding called {self.encoding!r}. Common ones are utf-8, windows-1252 and utf-16."
            ) from None

    @property
    def delimiter(self) -> str | None:
        """The separator as a character, if it was given by name."""
        return SEPARATORS.get(self.separator or "", self.separator)


@dataclass(frozen=True)
class Roles:
    """What the user has said about the columns of a training table."""

    label: str | None = None
    task: str | None = None
    family: str = "auto"
    tags: str | None = None
    positive: str | None = None
    exposure: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    drop: tuple[str, ...] = ()
    number: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    text: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _require_choice("task", self.task, ("classify", "regress"))

    @property
    def mentioned(self) -> tuple[str, ...]:
        """The columns that these name, beside the label."""
        single = self.exposure, self.weight, self.group, self.time
        return tuple(filter(None, (*single, *self.drop, *self.number, *self.category, *self.text)))


DEFAULT_READING, DEFAULT_ROLES = Reading(), Roles()

"""What a reader is asked for."""

from dataclasses import dataclass

from oddsmith.data.names import match_names
from oddsmith.data.options import Reading


@dataclass(frozen=True)
class Expected:
    """What is known about a source before it is read."""

    names: tuple[str, ...] = ()  # columns that it should have
    needed: tuple[str, ...] = ()  # those of them that it must have
    width: int = 0  # the number of columns of a headerless training file
    text: str | None = None  # the model's only column, if that is text
    classes: tuple[str, ...] = ()
    sparse: bool = False  # whether the model takes LIBSVM files


@dataclass
class RoundRobin:
    """Deals the blocks of a source round its workers."""

    worker: int = 0
    workers: int = 1
    dealt: int = 0

    def mine(self) -> bool:
        """Whether the next block is this worker's."""
        self.dealt += 1
        return (self.dealt - 1) % self.workers == self.worker


@dataclass(frozen=True)
class Request:
    reading: Reading
    expected: Expected
    block_bytes: int  # about how much of the file makes one table
    share: RoundRobin
    label: str | None = None  # for IDX, the file of labels
    mentioned: tuple[str, ...] = ()  # other columns that options name
    floats: tuple[str, ...] = ()  # columns that may come as floats, and need not be kept as they were written
    every_row: bool = False  # whether to keep empty rows, so that predictions line up with the input

    def admits(self, name: str) -> bool:
        """Whether a column that is usually left out, such as a stored index, should be read.

        Training takes one only if an option names it. A model that finds its columns by name ignores the others.
        """
        by_name = bool(self.expected.needed) and not self.expected.width
        return by_name or bool(match_names((*self.expected.names, *self.mentioned), [name]))

"""What a reader is asked for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Expected:
    """What is known about a source before it is read."""

    names: tuple[str, ...] = ()  # columns that it should have
    needed: tuple[str, ...] = ()  # those of them that it must have
    width: int = 0  # the number of columns of a headerless training file
    text: str | None = None  # the model's only column, if that is text
    classes: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()  # columns that need not be kept as they were written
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

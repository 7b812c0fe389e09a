"""Remarks on the data that add up over batches, so that a streamed run makes each of them once."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from oddsmith.support.terminal import counted, listed

_MOST_EXAMPLES = 5


class Notes:
    def __init__(self) -> None:
        self._tallies: dict[str, tuple[int, list[str]]] = {}

    def add(self, remark: str, count: int | None = None, examples: Iterable[str] = ()) -> None:
        """Record a remark, without its full stop. One that concerns a `count` of 0 rows is not made."""
        if count != 0:
            total, known = self._tallies.get(remark, (0, []))
            merged = dict.fromkeys(chain(known, islice(examples, _MOST_EXAMPLES)))
            self._tallies[remark] = total + (count or 0), list(merged)[:_MOST_EXAMPLES]

    def update(self, other: "Notes") -> None:
        for remark, (count, examples) in other._tallies.items():
            self.add(remark, count or None, examples)

    def __iter__(self) -> Iterator[str]:
        for remark, (count, examples) in self._tallies.items():
            details = ": ".join(filter(None, (counted(count, "row") if count else "", listed(examples))))
            yield f"{remark} ({details})." if details else f"{remark}."

    def __len__(self) -> int:
        return len(self._tallies)


def tell(notes: Iterable[str]) -> None:
    """Notes go to the `oddsmith.notes` logger, and so to standard error unless logging is set up otherwise."""
    for note in notes:
        logging.getLogger("oddsmith.notes").warning("%s", note)

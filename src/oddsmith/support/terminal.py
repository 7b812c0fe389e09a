"""Users' text, made safe and short enough to show."""

import re
from collections.abc import Collection
from itertools import islice

# Control codes, line separators, the marks that reorder text, and bytes that were not text at all.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep_lines: bool = False) -> str:
    """`text` with every character that a terminal would obey written as a visible escape."""
    return _UNSAFE.sub(lambda code: "\n" if keep_lines and code[0] == "\n" else ascii(code[0])[1:-1], text)


def quoted(text: str, width: int = 60) -> str:
    """A value as messages cite it."""
    return repr(text if len(text) <= width else text[: width - 1] + "…")


def listed(texts: Collection[str], most: int = 20) -> str:
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, islice(texts, most))) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"

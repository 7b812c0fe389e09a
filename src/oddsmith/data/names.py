"""Column names: tidied when read, and matched whatever their letter case or their way of joining words."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from oddsmith.data.limits import MAX_COLUMNS
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import listed, quoted

USUAL_LABELS = ("label", "target")


def tidy_name(name: str) -> str:
    name = " ".join(name.split())
    return name if name.isascii() else unicodedata.normalize("NFC", name.removeprefix("\ufeff"))


def name_key(name: str) -> str:
    return tidy_name(name).casefold().replace("_", " ")


def require_few_columns(count: int, place: str) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"{place}: {count:,} columns are more than the limit of {MAX_COLUMNS:,}. "
            "Keep fewer, or save wide and sparse data in LIBSVM format."
        )


def tidy_names(written: Collection[str], place: str) -> list[str]:
    """The names to use for a header. A column with no name is called by its position."""
    require_few_columns(len(written), place)
    names = [tidy_name(name) for name in written]
    taken = set(names)
    for position, name in enumerate(names):
        if not name:
            names[position] = str(position + 1) if str(position + 1) not in taken else f"unnamed {position + 1}"
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(
            f"{place}: more than one column is called {listed(repeated)}. "
            "Give each its own name or, if this is a row of data, pass --no-header."
        )
    return names


def match_names(wanted: Iterable[str], names: Collection[str]) -> dict[str, str]:
    """For each wanted name that is among `names`, its spelling there."""
    wanted, present = list(wanted), set(names)
    found = {name: name for name in wanted if name in present}
    if len(found) < len(wanted):
        spellings: dict[str, list[str]] = {}
        for name in present - found.keys():
            spellings.setdefault(name_key(name), []).append(name)
        for name in wanted:
            if name not in found and len(matches := spellings.get(name_key(name), [])) == 1:
                found[name] = matches[0]
    return found


def missing_columns(absent: list[str], names: Collection[str], source: str) -> DataError:
    if all(name.isdigit() for name in names):
        remedy = "They are numbered because no header was found. If the first line is one, pass --header."
    elif absent[0].isdigit():
        remedy = "If the first line is not a header, pass --no-header to number the columns."
    elif "," in absent[0] and match_names(absent[0].split(",")[:1], names):
        remedy = "To name several columns, repeat the option for each."
    elif close := difflib.get_close_matches(absent[0], names, 1):
        remedy = f"Did you mean {quoted(close[0])}?"
    elif len(names) == 1:
        remedy = "If that is several names run together, pass --separator."
    else:
        remedy = "Check the spelling, or add what is missing."
    return DataError(f"{source} has no column {listed(absent)}. Its columns are {listed(names)}.\n{remedy}")

"""Decide what kind of column a survey describes."""

import re
from typing import NamedTuple

from oddsmith.data.schema.survey import Survey
from oddsmith.support.terminal import listed, quoted

_KEY_WORDS = {"id", "uuid", "guid"}
_CODE_WORDS = _KEY_WORDS | {"code", "zip", "zipcode", "postcode", "postal", "postalcode", "plz", "fips"}
_SERIAL_WORDS = {"no", "nr", "nbr", "num", "number", "key"}
_ROW_NAMES = {"index", "idx", "row", "row names", "rownames", "row number", "rowid", "unnamed 0", "unnamed 1", "n", ""}
_PROSE_WORDS = {"text", "review", "sentence", "tweet"}
_TEXT_WORDS = _PROSE_WORDS | {"comment", "message", "description", "body"}  # these may also name a category
_CODE = re.compile(r"[^\W\d].*\d.*")


class Verdict(NamedTuple):
    kind: str
    reason: str = ""  # given where the user may be surprised


IDENTIFIER = "it looks like an identifier"
NESTED = "it holds lists or other nested values"
UNREADABLE = "it seems to hold quantities or times in a spelling that cannot be read"


def name_words(name: str) -> list[str]:
    """`customerID` and `customer_id` both give customer, id."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+", name)]


def _last_word(name: str) -> str:
    return "".join(name_words(name)[-1:])


def _is_serial_number(name: str, survey: Survey, first: bool) -> bool:
    """Whether whole numbers are an identifier. A measurement may be unique too, so the name or order must agree."""
    words, unique = name_words(name), survey.distinct == survey.filled
    if _KEY_WORDS.intersection(words[:1] + words[-1:]):
        return 2 * survey.distinct > survey.filled
    if _last_word(name) in _SERIAL_WORDS:
        return 2 * survey.distinct > survey.filled and survey.distinct >= (20 if unique else 1000)
    counts_rows = unique and survey.high - survey.low < 1.5 * survey.filled
    if " ".join(words) in _ROW_NAMES:
        return counts_rows
    return counts_rows and first and survey.rising and survey.filled >= (10 if name == "1" else 100)


def _judge_numbers(name: str, survey: Survey, first: bool, alone: bool) -> Verdict:
    if survey.dates == survey.filled and max(survey.years, default=0) > 1:
        return Verdict("date")
    if survey.whole and not survey.time_forms:
        if not alone and _is_serial_number(name, survey, first):
            return Verdict("ignored", IDENTIFIER)
        if survey.padded:
            return _judge_words(name, survey, alone, f"it holds codes with leading zeros, like {quoted(survey.padded)}")
        if survey.long and (2 * survey.distinct <= survey.filled or _last_word(name) in _CODE_WORDS):
            return _judge_words(name, survey, alone, f"it holds long codes, like {quoted(survey.long)}")
        if _last_word(name) in _CODE_WORDS and len(survey.number_values) > 2:
            return _judge_words(name, survey, alone, "its name says that the numbers are codes")
    return Verdict("number")


def _judge_mixture(name: str, survey: Survey, alone: bool) -> Verdict:
    """Numbers, and some words. As a number column, its words will be refused by name."""
    strays = survey.filled - survey.numbers
    codes = sum(_CODE.fullmatch(stray) is not None for stray in survey.strays) >= 4 or (survey.padded and survey.whole)
    ranks = len(survey.number_values) <= 10 and strays > max(2, survey.filled / 20)  # such as 1, 2, 3, "more"
    if codes or ranks:
        return _judge_words(name, survey, alone, f"it mixes numbers with {listed(sorted(survey.strays), 3)}")
    return Verdict("number")


def _is_text(name: str, survey: Survey, alone: bool) -> bool:
    texture, distinct = survey.mean_texture, survey.distinct
    length, variety = texture.words, distinct / max(survey.filled, 1)
    if texture.listed > 0.5 and distinct > 20:
        return True
    if length < 3 and distinct <= 100 and variety < (0.1 if alone else 0.2) and _last_word(name) not in _PROSE_WORDS:
        return False  # a few short phrases that each recur are levels
    named_as_text = _last_word(name) in _TEXT_WORDS
    return bool(
        (length >= 3 and (variety > 0.2 or distinct > 100) and distinct > 10)
        or (length >= 1.5 and variety > 0.5 and distinct > 20)
        or (length > 1.2 and (named_as_text or (alone and distinct > 2)))
        or ((named_as_text or alone) and variety > 0.5 and distinct > 20)
        or (length >= 3 and variety > 0.9)
    )


def _judge_words(name: str, survey: Survey, alone: bool, reason: str = "") -> Verdict:
    """Text, a category or an identifier. `reason` is why the column is no number, if it looked like one."""
    texture, is_key = survey.mean_texture, _last_word(name) in _KEY_WORDS
    is_code = _last_word(name) in _CODE_WORDS | _SERIAL_WORDS
    unreadable = UNREADABLE * bool(texture.quantities > 0.9 and not is_code)
    if not reason and _is_text(name, survey, alone):
        return Verdict("text", "" if texture.listed > 0.5 else unreadable)
    all_differ = survey.distinct > 0.95 * survey.filled and survey.filled >= (2 if is_key else 10)
    if not alone and all_differ and survey.filled > survey.missing:
        return Verdict("ignored", unreadable or IDENTIFIER)
    return Verdict("category", reason or unreadable)


def judge(name: str, survey: Survey, *, first: bool, alone: bool) -> Verdict:
    """A column's kind. `first` says that it is the table's first, and `alone` that there is no other to learn from."""
    if survey.typed == "nested":
        return Verdict("ignored", NESTED)
    if survey.typed == "text":
        return Verdict("text")
    if survey.filled == 0 and len(survey.values) < 2:
        return Verdict("ignored", "it is empty")
    if len(survey.values) == 1 and not (survey.padded and survey.filled > 1):
        return Verdict("ignored", "it is the same in every row")
    if survey.typed == "category" or survey.filled == 0:
        return Verdict("category")
    if survey.numbers == survey.filled:
        return _judge_numbers(name, survey, first, alone)
    if survey.numbers and survey.holds_truths:
        return Verdict("number")
    if 2 * survey.dates > survey.filled:
        return Verdict("date")
    if 2 * survey.numbers > survey.filled or (len(survey.number_values) > 10 and len(survey.strays) <= 3):
        return _judge_mixture(name, survey, alone)
    mixed = 5 * survey.numbers > survey.filled and len(survey.number_values) > 10
    return _judge_words(name, survey, alone, f"it mixes numbers with {listed(sorted(survey.strays), 3)}" * mixed)

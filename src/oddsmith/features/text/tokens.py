"""Texts as streams of token numbers.

Texts are cut as written: into words or, for a character analyzer, at white space. Only the distinct spellings are
normalised and cut into tokens. That is far less work than normalising the text, and a word keeps its place.
"""

import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oddsmith.features.text.scanner import FIRST_TOKEN, Scan, chunk_kinds, line_kinds, scan, word_kinds
from oddsmith.native.jit import kernel
from oddsmith.support.errors import DataError
from oddsmith.support.threads import parallel_map, thread_count
from oddsmith.support.types import Array

Texts: TypeAlias = Sequence[str | bytes]  # bytes are valid UTF-8

START_NAME, END_NAME = "<s>", "</s>"  # no token is spelt like these, since "<" stands alone
ABSENT = -1  # in a stream: an unknown token or n-gram, or the gap between two texts
_FEW_LINES = re.compile(r".{1,200}[^\n]*", re.DOTALL)  # one odd character slows the normalising of its whole string
# Soft hyphens, zero-width spaces, marks of direction and the like. Joiners stay in Arabic and Indic scripts, where they
# change the shapes of letters.
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufe00-\ufe0f\ufeff]"
    "(?<![\u0600-\u0dff][\u200c\u200d])"
)
_STREAM_CHARACTERS = 9_000_000
_LEAST_SHARED_CHARACTERS = 50_000


class NodeStream(NamedTuple):
    """Consecutive texts, as nodes of a `Vocabulary`.

    `nodes[n, place]` is the n-gram of n + 1 tokens that starts there, or ABSENT.
    """

    nodes: Array
    offsets: Array  # where each text starts, and where the last one ends


@dataclass(frozen=True)
class Tokenizer:
    analyzer: str = "word"  # or "char", or "char_wb" for characters within words
    lowercase: bool = True
    boundaries: bool = False  # mark each end of a text: with a token for words, with a space for characters
    stop_words: tuple[str, ...] = ()
    visible_only: bool = False  # drop invisible characters; the vocabularies of format 1 were made with them

    def visible(self, text: str) -> str:
        return _INVISIBLE.sub("", text) if self.visible_only and not text.isascii() else text

    def visible_places(self, text: str) -> list[int]:
        """Where in `text` each character of `visible(text)` is."""
        dropped = {found.start() for found in _INVISIBLE.finditer(text)} if self.visible_only else set()
        return [place for place in range(len(text)) if place not in dropped]

    def fold(self, text: str) -> str:
        """The one spelling that stands for all equivalent ones."""
        text = "".join([unicodedata.normalize("NFKC", lines) for lines in _FEW_LINES.findall(text)]).replace("’", "'")
        return text.lower() if self.lowercase else text

    def split_terms(self, terms: Sequence[str]) -> list[tuple[str, ...]]:
        """The tokens of each term of a preset vocabulary."""
        terms = [self.visible(term) for term in terms]
        if self.analyzer != "word":
            return [tuple(self.fold(term).replace("\n", " ")) for term in terms]
        return [tuple(map(self.fold, words)) for words in words_as_written(terms)]

    def cut(self, texts: Texts) -> "Tokenized":
        by_word = self.analyzer == "word"
        kinds = word_kinds() if by_word else chunk_kinds(gaps=self.analyzer == "char")

        def cut_part(part: Texts) -> tuple[Scan, bytes]:
            encoded = [text if isinstance(text, bytes) else text.encode(errors="replace") for text in part]
            if self.visible_only:
                encoded = [text if text.isascii() else self.visible(text.decode()).encode() for text in encoded]
            found = scan(encoded, len(part), kinds)
            return found, self._spelt_out(found.spellings.decode()).encode()

        scans, lines = zip(*parallel_map(cut_part, _parts(texts)), strict=True)
        spelt = scan(lines, sum(len(found.counts) for found in scans), line_kinds(whole=by_word))
        return Tokenized(self, scans, spelt, spelt.spellings.decode().split("\n")[1:])

    def _spelt_out(self, spellings: str) -> str:
        """A line for each of a scan's marks, then for each of its spellings. No n-gram crosses a carriage return."""
        lines = self.fold(spellings)
        gap = " " if self.analyzer == "char" else ""
        start, end = (START_NAME, END_NAME) if self.analyzer == "word" else (" ", " ")
        if self.analyzer != "word":
            lines = lines.replace("\n ", "\n")  # a lone accent folds to a space and the accent
        if self.analyzer == "char_wb":
            lines = (lines.replace(" ", " \r ").replace("\n", " \r\n ") + " \r").removeprefix(" \r")
        return f"\r\n{gap}\n{start * self.boundaries}\n{end * self.boundaries}\r{lines}"


class Tokenized(NamedTuple):
    """Texts that are cut into tokens, and await a vocabulary's numbers for them."""

    tokenizer: Tokenizer
    scans: Sequence[Scan]  # of consecutive texts
    spelt: Scan  # its texts are the marks and spellings of each of those scans in turn
    tokens: list[str]  # its spellings

    def counts(self) -> Array:
        """How often each of `tokens` occurs, or 0 for a stop word."""
        repeats = np.repeat(np.concatenate([found.counts for found in self.scans]), np.diff(self.spelt.offsets))
        return np.bincount(self.spelt.numbers, repeats, len(self.spelt.counts))[FIRST_TOKEN:] * self._kept()

    def lengths(self) -> Array:
        """How many words each text has."""
        return np.concatenate([np.diff(found.offsets) for found in self.scans]) - 2

    def streams(self, numbers: Array, longest: int) -> list[NodeStream]:
        """Give `tokens` these `numbers`. Leaves room for n-grams up to `longest`."""
        kept = self._kept()
        starts = np.cumsum(np.concatenate([[0, 1, 0, 0, 0], kept]))  # of the marks, only the fence is left
        runs = _expanded(self.spelt, np.concatenate([[ABSENT], numbers[kept]], dtype=np.int32), starts, 1)
        firsts = accumulate((len(found.counts) for found in self.scans), initial=0)
        parts = [(found, runs.offsets[first:]) for found, first in zip(self.scans, firsts, strict=False)]
        return parallel_map(lambda part: _expanded(part[0], runs.nodes[0], part[1], longest), parts)

    def _kept(self) -> Array:
        if stop_words := {self.tokenizer.fold(self.tokenizer.visible(word)) for word in self.tokenizer.stop_words}:
            return np.array([token not in stop_words for token in self.tokens], bool)
        return np.ones(len(self.tokens), bool)


def as_texts(texts: Any) -> Texts:
    """From any iterable of strings, or a frame of one column. A missing text is an empty one."""
    polars = sys.modules.get("polars")
    if polars and isinstance(texts, polars.Series) and texts.dtype == polars.String and len(texts) > 64:
        return [text or b"" for text in texts.cast(polars.Binary).to_list()]  # spares decoding, and encoding again
    if isinstance(texts, str | bytes):
        raise DataError("Iterable over raw text documents expected, string object received. Pass [text] for one text.")
    shape: tuple[int, ...] = getattr(texts, "shape", ())
    if len(shape) == 2:
        if shape[1] != 1:
            raise DataError(f"Expected one column of texts, but the shape is {shape}. Select the column.")
        texts = np.asarray(texts)[:, 0]
    if hasattr(texts, "fillna"):
        texts = texts.astype(object).fillna("")
    listed = texts.to_list() if hasattr(texts, "to_list") else list(texts)
    return [text if isinstance(text, str) else _missing_text(text, row) for row, text in enumerate(listed)]


def _missing_text(value: object, row: int) -> str:
    if value is None or (isinstance(value, float) and value != value):
        return ""
    raise DataError(f"Expected texts, but row {row} is of type {type(value).__name__}. Convert each row to str.")


def words_as_written(texts: Sequence[str]) -> list[list[str]]:
    """Each text's word tokens, in order and not folded."""
    found = scan([text.encode(errors="surrogatepass") for text in texts], len(texts), word_kinds())
    spellings = [""] * (FIRST_TOKEN - 1) + found.spellings.decode(errors="surrogatepass").split("\n")
    words = [spellings[number] for number in found.numbers.tolist()]
    return [words[start + 1 : stop - 1] for start, stop in pairwise(found.offsets.tolist())]


def _parts(texts: Texts) -> list[Texts]:
    """Runs of texts of about equal size, as many for each thread. No result depends on where they are cut."""
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
    if (size := int(ends.max(initial=0))) < _LEAST_SHARED_CHARACTERS:
        return [texts]
    count = thread_count() * -(-size // (_STREAM_CHARACTERS * thread_count()))
    cuts = {0, *np.searchsorted(ends, size * np.arange(1, count) // count).tolist(), len(texts)}
    return [texts[start:stop] for start, stop in pairwise(sorted(cuts))]


def _expanded(found: Scan, values: Array, starts: Array, longest: int) -> NodeStream:
    """The texts of a scan, with `values[starts[n] : starts[n + 1]]` in place of each number n."""
    size = found.counts @ np.diff(starts[: len(found.counts) + 1])
    stream = NodeStream(np.empty((longest, size), np.int32), np.zeros_like(found.offsets))
    _expand(found.numbers, found.offsets, values, starts, stream.nodes[0], stream.offsets)
    return stream


@kernel
def _expand(numbers: Array, offsets: Array, values: Array, starts: Array, tokens: Array, new_offsets: Array) -> None:
    length = np.uint64(0)
    for row in range(len(offsets) - 1):
        for number in numbers[offsets[row] : offsets[row + 1]]:
            at, stop = np.uint64(starts[np.uint32(number)]), np.uint64(starts[np.uint32(number + 1)])
            while at != stop:
                tokens[length] = values[at]
                at, length = at + np.uint64(1), length + np.uint64(1)
        new_offsets[row + 1] = length

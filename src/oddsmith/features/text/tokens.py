"""Texts as streams of token numbers.

Words are cut from the text as written, and only the distinct ones are normalised. That is far less work than
normalising the text, and each token can be traced to its place.
"""

import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oddsmith.core.errors import DataError
from oddsmith.core.jit import kernel
from oddsmith.core.threads import parallel_map, thread_count
from oddsmith.core.types import Array
from oddsmith.features.text.scanner import BREAK, END, FIRST_TOKEN, START, Scan, character_kinds, scan, word_kinds

Texts: TypeAlias = Sequence[str | bytes]  # bytes are valid UTF-8

START_NAME, END_NAME = "<s>", "</s>"  # no token is spelt like these, since "<" stands alone
ABSENT = -1  # in a stream: an unknown token or n-gram, or the gap between two texts
_SKIPPED = -2
_STREAM_CHARACTERS = 9_000_000
_LEAST_SHARED_CHARACTERS = 50_000


class Stream(NamedTuple):
    """Consecutive texts. `nodes[n, place]` numbers the n-gram of n + 1 tokens that starts there, or is ABSENT."""

    nodes: Array
    offsets: Array  # where each text starts, and where the last one ends


@dataclass(frozen=True)
class Tokenizer:
    analyzer: str = "word"  # or "char", or "char_wb" for characters within words
    lowercase: bool = True
    boundaries: bool = False  # mark each end of a text: with a token for words, with a space for characters
    stop_words: tuple[str, ...] = ()

    def fold(self, text: str) -> str:
        """The one spelling that stands for all equivalent ones."""
        text = unicodedata.normalize("NFKC", text).replace("’", "'")
        return text.lower() if self.lowercase else text

    def spaced(self, text: str) -> str:
        """The characters that a character analyzer sees. No n-gram crosses a newline."""
        words = self.fold(text).split()
        if self.analyzer == "char_wb":
            return "".join(f" {word} \n" for word in words)
        return " ".join(["", *words, ""] if words and self.boundaries else words)

    def split_terms(self, terms: Sequence[str]) -> list[tuple[str, ...]]:
        """The tokens of each term of a preset vocabulary."""
        if self.analyzer != "word":
            return [tuple(self.fold(term).replace("\n", " ")) for term in terms]
        return [tuple(map(self.fold, words)) for words in words_as_written(terms)]

    def cut(self, texts: Texts) -> "Tokenized":
        kinds = word_kinds() if self.analyzer == "word" else character_kinds()
        scans = parallel_map(lambda part: scan(self._encoded(part), kinds), _parts(texts))
        whole, numbers = _merged(scans, kinds)
        tokens = self._folded_words(whole) if self.analyzer == "word" else whole.decode().split("\n")
        return Tokenized(self, scans, numbers, tokens[:-1])

    def _folded_words(self, lines: bytes) -> list[str]:
        """ASCII words are folded all at once, and only the others one by one."""
        words = (lines.lower() if self.lowercase else lines).decode().split("\n")
        if not lines.isascii():
            codes = np.frombuffer(lines, np.uint8)
            for line in np.unique(np.searchsorted(np.flatnonzero(codes == ord("\n")), np.flatnonzero(codes > 0x7F))):
                words[line] = self.fold(words[line])
        return words

    def _encoded(self, texts: Texts) -> list[bytes]:
        if self.analyzer != "word":
            texts = [self.spaced(text.decode() if isinstance(text, bytes) else text) for text in texts]
        return [text if isinstance(text, bytes) else text.encode(errors="replace") for text in texts]


class Tokenized(NamedTuple):
    """Texts that are cut into tokens, and await a vocabulary's numbers for them."""

    tokenizer: Tokenizer
    scans: list[Scan]
    positions: list[Array]  # for each scan, where its spellings are in `tokens`
    tokens: list[str]  # folded, so one may be listed several times

    def counts(self) -> Array:
        """How often each entry of `tokens` occurs."""
        counts = np.concatenate([found.counts for found in self.scans])
        return np.bincount(np.concatenate(self.positions), counts, len(self.tokens))

    def lengths(self) -> Array:
        """How many tokens each text has."""
        return np.concatenate([np.diff(found.offsets) for found in self.scans]) - FIRST_TOKEN  # one of each mark

    def streams(self, numbers: Array, ends: tuple[int, int] | None, longest: int) -> list[Stream]:
        """Give `tokens` these `numbers`, and each text these `ends`. Leaves room for n-grams up to `longest`."""
        if stop_words := set(map(self.tokenizer.fold, self.tokenizer.stop_words)):
            numbers = np.where([token in stop_words for token in self.tokens], _SKIPPED, numbers)

        def renumbered(part: tuple[Scan, Array]) -> Stream:
            found, positions = part
            renumbering = np.empty(FIRST_TOKEN + len(positions), np.int32)
            renumbering[BREAK], renumbering[FIRST_TOKEN:] = ABSENT, numbers[positions]
            renumbering[[START, END]] = ends or _SKIPPED
            stream = Stream(np.empty((longest, len(found.numbers)), np.int32), np.zeros_like(found.offsets))
            _renumber(found.numbers, found.offsets, renumbering, stream.nodes[0], stream.offsets)
            return stream

        return parallel_map(renumbered, zip(self.scans, self.positions, strict=True))


def as_texts(texts: Any) -> Texts:
    """From any iterable of strings, or a frame of one column. A missing text is an empty one."""
    if (
        (pl := sys.modules.get("polars"))
        and isinstance(texts, pl.Series)
        and texts.dtype == pl.String
        and len(texts) > 64
    ):
        return [text or b"" for text in texts.cast(pl.Binary).to_list()]  # spares decoding, and encoding again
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
    found = scan([text.encode(errors="surrogatepass") for text in texts], word_kinds())
    spellings = [""] * FIRST_TOKEN + found.spellings.decode(errors="surrogatepass").split("\n")
    words = [spellings[number] for number in found.numbers.tolist()]
    return [words[start + 1 : stop - 2] for start, stop in pairwise(found.offsets.tolist())]


def _parts(texts: Texts) -> list[Texts]:
    """Runs of texts of about equal size, as many for each thread. No result depends on where they are cut."""
    size = sum(map(len, texts))
    if size < _LEAST_SHARED_CHARACTERS:
        return [texts]
    count = thread_count() * -(-size // (_STREAM_CHARACTERS * thread_count()))
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
    cuts = np.unique([0, *np.searchsorted(ends, size * np.arange(1, count) // count), len(texts)])
    return [texts[start:stop] for start, stop in pairwise(cuts.tolist())]


def _merged(scans: list[Scan], kinds: Array) -> tuple[bytes, list[Array]]:
    """The distinct spellings of all scans, and where each scan's own are among them."""
    if len(scans) == 1:
        return scans[0].spellings, [np.arange(len(scans[0].counts))]
    whole = scan([found.spellings for found in scans], kinds)
    parts = np.split(whole.numbers, whole.offsets[1:-1])
    return whole.spellings, [numbers[numbers >= FIRST_TOKEN] - FIRST_TOKEN for numbers in parts]


@kernel
def _renumber(numbers: Array, offsets: Array, renumbering: Array, tokens: Array, new_offsets: Array) -> None:
    length = np.uint64(0)
    for row in range(len(offsets) - 1):
        for number in numbers[offsets[row] : offsets[row + 1]]:
            token = renumbering[np.uint32(number)]
            tokens[length] = token
            length += np.uint64(token != _SKIPPED)
        new_offsets[row + 1] = length

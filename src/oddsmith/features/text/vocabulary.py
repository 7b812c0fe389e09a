"""The terms that texts are counted into, kept as a tree of token numbers rather than as strings."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, repeat
from typing import Any, Self

import numpy as np

from oddsmith.features.text.ngrams import NgramIndex, count_ngrams, join_keys, split_keys
from oddsmith.features.text.tally import Occurrences
from oddsmith.features.text.tokens import ABSENT, NodeStream, Texts, Tokenized, Tokenizer
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Every token and n-gram is a node. Tokens are numbered first, then 2-grams, and so on. Terms are nodes too."""

    tokenizer: Tokenizer
    tokens: str  # each followed by a newline
    levels: tuple[Array, ...]  # the keys of the 2-grams, of the 3-grams, ...
    columns: Array | None = None  # each node's column, or ABSENT. None makes every node a term, in order

    def __post_init__(self) -> None:
        if any(keys.dtype != np.int64 or keys.ndim != 1 for keys in self.levels):
            raise ValueError("n-gram keys must be a list of int64")
        if self.columns is not None and (
            self.columns.dtype != np.int32
            or self.columns.shape != (self.firsts[-1],)
            or self.columns.min(initial=ABSENT) < ABSENT
        ):
            raise ValueError("each n-gram must have one column")

    @classmethod
    def learn(
        cls, tokenized: Tokenized, longest: int, least: int, *, alphabetical: bool, only: Sequence[str] | None = None
    ) -> tuple[Self, list[NodeStream]]:
        """The n-grams of up to `longest` tokens that occur `least` times or more, and the texts as streams of them.

        Nodes of one length are alphabetical, or else commonest first. `only` limits the tokens.
        """
        tokens, numbers = _common_tokens(tokenized, least, alphabetical, only)
        streams = tokenized.streams(numbers, longest)
        levels: list[Array] = []
        for length in range(2, longest + 1):
            keys, counts = count_ngrams(streams, length, least)
            keys = keys if alphabetical else keys[_commonest_first(counts)]
            parallel_map(NgramIndex.build(length, len(tokens) + sum(map(len, levels)), keys).find, streams)
            levels.append(keys)
        return cls(tokenized.tokenizer, "\n".join([*tokens, ""]), tuple(levels)), streams

    @classmethod
    def of_terms(cls, tokenizer: Tokenizer, terms: Sequence[tuple[str, ...]]) -> Self:
        """A column for each of these distinct sequences of tokens, in order."""
        numbers = {token: number for number, token in enumerate(dict.fromkeys(t for term in terms for t in term))}
        longest = max(map(len, terms))
        table = np.array([[numbers[token] for token in term] + [ABSENT] * (longest - len(term)) for term in terms])
        return cls._of_table(tokenizer, list(numbers), table)

    @classmethod
    def _of_table(cls, tokenizer: Tokenizer, tokens: list[str], table: Array) -> Self:
        """`table` has a row of token numbers for each term, padded with ABSENT."""
        nodes, levels, n_nodes = table[:, 0].copy(), [], len(tokens)
        for last_tokens in table.T[1:]:
            longer = last_tokens != ABSENT
            keys, positions = np.unique(join_keys(nodes[longer], last_tokens[longer]), return_inverse=True)
            nodes[longer] = n_nodes + positions
            levels.append(keys)
            n_nodes += len(keys)
        return cls(tokenizer, "\n".join([*tokens, ""]), tuple(levels)).with_terms(nodes)

    def with_terms(self, nodes: Array) -> Self:
        """The same tree, in which only `nodes` are terms, in that order."""
        columns = np.full(self.firsts[-1], ABSENT, np.int32)
        columns[nodes] = np.arange(len(nodes), dtype=np.int32)
        return replace(self, columns=columns)

    def from_length(self, shortest: int) -> Self:
        """The same tree, in which the nodes of `shortest` tokens or more are the terms."""
        return self.with_terms(np.arange(self.firsts[shortest - 1], self.firsts[-1]))

    def pruned(self) -> Self:
        """The same terms, on the smallest tree that holds them."""
        table = self._table(self.term_nodes)
        used = np.bincount(table[table != ABSENT], minlength=self.firsts[1]) > 0
        table = np.where(table == ABSENT, ABSENT, np.cumsum(used)[table] - 1)
        return self._of_table(self.tokenizer, self._spellings[used].tolist(), table)

    @cached_property
    def firsts(self) -> list[int]:
        """The first node of each length, then the number of nodes."""
        return list(accumulate([0, self.tokens.count("\n"), *map(len, self.levels)]))

    @cached_property
    def n_terms(self) -> int:
        return self.firsts[-1] if self.columns is None else int(self.columns.max(initial=ABSENT)) + 1

    @cached_property
    def term_nodes(self) -> Array:
        """Each column's node."""
        if self.columns is None:
            return np.arange(self.n_terms)
        nodes, terms = np.empty(self.n_terms, np.int64), np.flatnonzero(self.columns != ABSENT)
        nodes[self.columns[terms]] = terms
        return nodes

    def term_lengths(self) -> Array:
        """The number of tokens in each term."""
        lengths = np.repeat(np.arange(1, len(self.firsts), dtype=np.int16), np.diff(self.firsts))
        return lengths if self.columns is None else lengths[self.term_nodes]

    def alphabetical_nodes(self, shortest: int) -> Array:
        """The nodes of `shortest` tokens or more in alphabetical order, given that each length is in that order.

        That is the order of a walk down the tree, so a node's rank follows from the sizes of the subtrees before it.
        """
        firsts = self.firsts
        parents = [split_keys(keys)[0] - first for keys, first in zip(self.levels, firsts, strict=False)]
        sizes = [np.ones(firsts[-1] - firsts[-2], np.int64)]  # of each node's subtree
        for level in reversed(range(len(parents))):
            below = np.bincount(parents[level], sizes[0], firsts[level + 1] - firsts[level])
            sizes.insert(0, 1 + below.astype(np.int64))
        ranks = [np.cumsum(sizes[0]) - sizes[0]]
        for parent, size, size_above in zip(parents, sizes[1:], sizes, strict=False):
            ranks.append(np.cumsum(size) - size + (ranks[-1] + size_above - np.cumsum(size_above - 1))[parent])
        order = np.empty(firsts[-1], np.int32)
        order[np.concatenate(ranks)] = np.arange(firsts[-1], dtype=np.int32)
        return order if shortest == 1 else order[order >= firsts[shortest - 1]]

    def names(self, columns: Array) -> list[str]:
        table = self._table(self.term_nodes[columns])
        names = self._spellings[table[:, 0]]
        following = (" " if self.tokenizer.analyzer == "word" else "") + self._spellings
        for tokens in table.T[1:]:
            names[tokens != ABSENT] += following[tokens[tokens != ABSENT]]
        return names.tolist()

    def streams(self, texts: Texts) -> list[NodeStream]:
        """New texts, as streams of this vocabulary's nodes."""
        tokenized, known = self.tokenizer.cut(texts), self.numbers
        numbers = np.fromiter(map(known.get, tokenized.tokens, repeat(ABSENT)), np.int32, len(tokenized.tokens))
        streams = tokenized.streams(numbers, len(self.levels) + 1)
        for index in self._indexes:
            parallel_map(index.find, streams)
        return streams

    def occurrences(self, streams: list[NodeStream]) -> Occurrences:
        """What `tally` needs to count the terms in these streams."""
        long_enough = [NodeStream(nodes[self._shortest - 1 :], offsets) for nodes, offsets in streams]
        return Occurrences(long_enough, self.columns, self.n_terms)

    def _table(self, nodes: Array) -> Array:
        """A row of token numbers for each node, padded with ABSENT."""
        table, nodes = np.full((len(nodes), len(self.levels) + 1), ABSENT, np.int64), nodes.astype(np.int64)
        for level, keys in reversed(list(enumerate(self.levels, start=1))):
            here = np.flatnonzero(nodes >= self.firsts[level])
            nodes[here], table[here, level] = split_keys(keys[nodes[here] - self.firsts[level]])
        table[:, 0] = nodes
        return table

    @cached_property
    def _spellings(self) -> Array:
        return np.array(self.tokens.split("\n")[:-1], dtype=object)

    @cached_property
    def _shortest(self) -> int:
        """No term has fewer tokens."""
        return 1 if self.columns is None or not self.n_terms else bisect(self.firsts, np.argmax(self.columns != ABSENT))

    @cached_property
    def numbers(self) -> dict[str, int]:
        return dict(zip(self.tokens.split("\n"), range(self.firsts[1]), strict=False))

    @cached_property
    def _indexes(self) -> list[NgramIndex]:
        return parallel_map(
            lambda n: NgramIndex.build(n + 2, self.firsts[n + 1], self.levels[n]), range(len(self.levels))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles leave the caches out."""
        return type(self), (self.tokenizer, self.tokens, self.levels, self.columns)


def _commonest_first(counts: Array) -> Array:
    """An order by the counts' powers of 2. It keeps the weights that most rows touch together, in the cache."""
    return np.argsort(-np.frexp(counts.astype(np.float32))[1].astype(np.int8), kind="stable")


def _common_tokens(
    tokenized: Tokenized, least: int, alphabetical: bool, only: Sequence[str] | None
) -> tuple[list[str], Array]:
    """The tokens to keep, and the number among them, or ABSENT, of each of `tokenized.tokens`."""
    tokens, counts = tokenized.tokens, tokenized.counts()
    if only is not None:
        counts *= np.fromiter(map(set(only).__contains__, tokens), bool, len(tokens))
    kept = np.flatnonzero(counts >= max(least, 1))
    order = sorted(kept.tolist(), key=tokens.__getitem__) if alphabetical else kept[_commonest_first(counts[kept])]
    numbers = np.full(len(tokens), ABSENT, np.int32)
    numbers[order] = np.arange(len(order))
    return [tokens[place] for place in order], numbers

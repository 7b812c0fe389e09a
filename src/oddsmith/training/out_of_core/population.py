"""A population on disk or on workers, of which a trainer is given a sample."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from oddsmith.core.families import Family
from oddsmith.core.inputs import WeightedRows
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.probabilities import outputs_for
from oddsmith.core.shards import MOST_HESSIAN_NUMBERS, Shard, ShardGroup, Shards, StreamedShards, add_up
from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.features.assembly import basis_of, encode_blocks
from oddsmith.features.features import Features
from oddsmith.features.table.choosing import ColumnSummary
from oddsmith.features.table.sources import Source
from oddsmith.features.table.summaries import LevelSummary, NumberSummary
from oddsmith.features.text.corpus import MOST_WEIGHTS, Corpus
from oddsmith.features.text.encoder import TextEncoder
from oddsmith.model.predictors.predictor import inputs_of, labels_of, offsets_of
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.support.memory import Budget
from oddsmith.support.partitions import Parts
from oddsmith.support.store import Saved, Shelf, Store
from oddsmith.support.terminal import quoted
from oddsmith.support.types import CSR, Array
from oddsmith.training.options import Options
from oddsmith.training.out_of_core.census import Census, Totals, WholeSummary, split_sources
from oddsmith.training.out_of_core.checkpoints import StoredCheckpoint
from oddsmith.training.out_of_core.tally import Tally, commonest
from oddsmith.training.out_of_core.vocabularies import count_terms, learn_encoder
from oddsmith.training.population import Checkpoint, Population, as_rates

Item = TypeVar("Item")
_Encoded = tuple[Array | CSR, Array, Array]  # some rows' terms, targets and weights

_BYTES_PER_WEIGHT = 1200  # a solver's vectors, the holes that they leave in the heap, and the term's name
_FEWEST_TERMS = 200_000  # however low the limit
_HESSIAN_COPIES = 12
_MOST_MIXED = 64  # shards, from evenly spaced places in the file


class StreamedPopulation(Population):
    is_streamed = True

    def __init__(self, censuses: Parts[Census], schema: Schema, options: Options, budget: Budget) -> None:
        self.censuses, self._schema, self._seed, self._budget = censuses, schema, options.seed, budget
        self.totals = Totals(*add_up(totals for own in censuses.each(attrgetter("totals")) for totals in own))
        super().__init__(int(self.totals.class_rows.sum()), float(self.totals.class_weights.sum()))
        self.n_sampled = self.n_rows
        self._unit = min(self.weight / self.n_rows, 1.0)  # the weight that counts as one row
        n_weights = min(max(budget.work / _BYTES_PER_WEIGHT, _FEWEST_TERMS), MOST_WEIGHTS)
        self._most_terms = int(n_weights / outputs_for(len(schema.label.classes)))
        chosen = {name: value for name, value in options.given.items() if name != "cluster"}
        self._identity = self.n_rows, int(self.totals.digest), chosen
        self._checkpoint: StoredCheckpoint | None = None
        self._notes: list[str] = []

    def base_rates(self, of_sample: Array) -> Array:
        return self.totals.class_weights / self.weight if self._schema.label.classes else np.r_[self.totals.label.mean]

    def summaries(self, of_sample: list[ColumnSummary]) -> list[ColumnSummary]:
        """The same summaries, of all rows."""
        moments = dict(zip(split_sources(self._schema)[0], self.totals.numbers, strict=True))
        return [
            WholeSummary.of_sample(summary, moments[summary.source], self._unit)
            if isinstance(summary, NumberSummary)
            else self._levels(summary.source)
            for summary in of_sample
        ]

    def label_summary(self, of_sample: NumberSummary) -> NumberSummary:
        return WholeSummary.of_sample(of_sample, self.totals.label, self._unit)

    def _levels(self, source: Source) -> LevelSummary:
        found, least = commonest(self.censuses, partial(_levels_of, source), 0, max(self._most_terms, _FEWEST_TERMS))
        if found is None or least:
            raise OptionError(
                f"Column {quoted(source.column)} has too many levels to train on within this much memory. "
                "Raise --memory, or leave the column out with --drop."
            )
        return LevelSummary.of_totals(source, found.select(level="key", count=found["count"] / self._unit))

    def text_encoder(
        self, of_sample: Callable[[], TextEncoder], column: str, like: Corpus, *, labelled: bool
    ) -> TextEncoder:
        """What `like`, the sample's corpus, would learn from all rows."""
        least = 1 if self.totals.n_heavy or self._unit < 1 else like.least_texts  # a row may count as several
        most = self._most_terms // len(self._schema.names("text"))
        with progress.stage("Counting terms"):
            corpus, cut_below = count_terms(self.censuses, column, like, least, most)
            n_classes = len(self._schema.label.classes)
            cuts = np.arange(1, n_classes) - 0.5 if n_classes else np.r_[self.totals.label.mean]
            encoder = learn_encoder(
                self.censuses, column, corpus, cuts if labelled else cuts[:0], self.weight, self._unit
            )
        if cut_below:
            self._notes.append(
                f"To stay within the memory limit, {quoted(column)} keeps its {encoder.n_terms:,} commonest terms, "
                f"which include all that occur {cut_below:,.0f} times or more."
            )
        return encoder

    def shards(self, of_sample: Callable[[], Shards], features: Features, *, narrow: bool) -> StreamedShards:
        most_numbers = float(np.clip(self._budget.work / 8 / _HESSIAN_COPIES, 1e6, MOST_HESSIAN_NUMBERS))
        with progress.stage("Encoding all rows"):
            groups = self.censuses.map(_encode, features, np.float32 if narrow else np.float64)
            return StreamedShards(groups, basis=basis_of(features.encoders), most_numbers=most_numbers)

    def shuffled(
        self,
        of_sample: Callable[[], Item],
        features: Features,
        dense: bool,
        make: Callable[[WeightedRows], Item],
        family: Family,
    ) -> Sequence[Item]:
        with progress.stage("Shuffling all rows"):
            (shards,) = self.censuses.each(_shuffle_each, features, dense, family, self._seed)
            return _mixed(shards, make)

    def checkpoint(self, *settings: Any) -> Checkpoint:
        self._checkpoint = StoredCheckpoint(self._identity, settings)
        return self._checkpoint

    def describe_sample(self, split: str) -> str:
        return f"{split}, in a sample of {self.n_sampled:,}" if self.n_sampled < self.n_rows else split

    def finish(self) -> list[str]:
        notes = self._notes.copy()
        if self.n_sampled < self.n_rows:
            notes.append(
                f"Tuning and validation used a sample of {self.n_sampled:,} rows. "
                f"The final fit used all {self.n_rows:,}, so it should do at least as well."
            )
        if checkpoint := self._checkpoint:
            checkpoint.discard()
            notes += ["The fit was taken up from the checkpoint of an unfinished run."] * checkpoint.resumed
            notes += [f"No checkpoint could be kept. {checkpoint.failure}"] * bool(checkpoint.failure)
        return notes


def _levels_of(source: Source, census: Census) -> Tally:
    return census.levels[source]


def _encode(census: Census, features: Features, dtype: type) -> ShardGroup:
    store, budget = Store(), census.spill.budget

    def encode(rows: TypedRows) -> Saved[Shard]:
        blocks = list(encode_blocks(features.encoders, inputs_of(rows), Notes(), dtype))
        targets, weights = map(np.array, labels_of(rows))
        return store.save(Shard(Matrix(blocks), targets, weights, offsets_of(rows)))

    shards = Shelf(list(census.spill.visit(census.schema, encode, last=True)))
    return ShardGroup(shards, budget.batches_at_once, budget.work / 4)


def _shuffle_each(census: Census, features: Features, dense: bool, family: Family, seed: int) -> list[Saved[_Encoded]]:
    store = Store()

    def shuffle(rows: TypedRows) -> Saved[_Encoded]:
        order = np.random.default_rng(seed).permutation(rows.n_rows)
        targets, weights = as_rates(family, *labels_of(rows), offsets_of(rows))
        terms: Any = features.explicit(inputs_of(rows), Notes())
        if dense != isinstance(terms, np.ndarray):  # a batch may differ from the whole
            terms = terms.toarray() if dense else sparse.csr_array(terms)
        return store.save((terms[order], targets[order], weights[order]))

    return list(census.spill.visit(census.schema, shuffle, last=True))


def _mixed(shards: Sequence[Saved[_Encoded]], make: Callable[[WeightedRows], Item]) -> Shelf[Item]:
    """Shards that each hold an equal slice of many of these, whose own rows must be shuffled already.

    Gradient descent takes one shard at a time, and a file may be sorted by its label.
    """
    store, n_groups, saved = Store(), -(-len(shards) // _MOST_MIXED), []
    for first in range(n_groups):
        group = shards[first::n_groups]
        for place in range(len(group)):
            X, targets, weights = zip(*(_slice(shard.load(), place, len(group)) for shard in group), strict=True)
            stacked = np.concatenate(X) if isinstance(X[0], np.ndarray) else sparse.vstack(X, format="csr")
            if stacked.shape[0]:
                saved.append(store.save(make(WeightedRows(stacked, np.concatenate(targets), np.concatenate(weights)))))
        for shard in group:
            shard.release()
    return Shelf(saved)


def _slice(terms: _Encoded, place: int, count: int) -> tuple[Any, ...]:
    """A copy, so that the rest of the shard need not stay in memory."""
    n_rows = len(terms[1])
    return tuple(part[n_rows * place // count : n_rows * (place + 1) // count].copy() for part in terms)

"""All the training rows. A trainer tunes on its problem's rows, and makes its last fit on the population."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from oddsmith.core.families import Family
from oddsmith.core.inputs import WeightedRows
from oddsmith.core.shards import Shards
from oddsmith.features.features import Features
from oddsmith.features.table.choosing import ColumnSummary
from oddsmith.features.table.summaries import NumberSummary
from oddsmith.features.text.corpus import Corpus
from oddsmith.features.text.encoder import TextEncoder
from oddsmith.support.types import Array

Item = TypeVar("Item")


class Checkpoint:
    """The state of a long fit, kept so that the same command can take it up again. This one keeps nothing."""

    def load(self) -> Any:
        """The state that was last saved, or None."""
        return None

    def save(self, state: Any) -> None:
        """Keep the state, unless the last was kept recently."""

    def saving(self, pick: Callable[[Any], Any]) -> AbstractContextManager[None]:
        """Save what `pick` takes from each state of the solvers that run inside the block."""
        return nullcontext()

    def following(self, steps: Iterable[Item], state: Any) -> Iterator[Item]:
        """The same steps, with `state` saved after each."""
        for step in steps:
            yield step
            self.save(state)


class Population:
    """Rows that fit in memory are their own sample, so each method returns what it is given `of_sample`.

    `out_of_core/` has the subclass that works each out from all the rows.
    """

    is_streamed = False

    def __init__(self, n_rows: int, weight: float) -> None:
        self.n_rows, self.weight = n_rows, weight  # the rows that were read, and the weight of those that are fitted

    def base_rates(self, of_sample: Array) -> Array:
        return of_sample

    def label_summary(self, of_sample: NumberSummary) -> NumberSummary:
        return of_sample

    def summaries(self, of_sample: list[ColumnSummary]) -> list[ColumnSummary]:
        return of_sample

    def text_encoder(
        self, of_sample: Callable[[], TextEncoder], column: str, like: Corpus, *, labelled: bool
    ) -> TextEncoder:
        return of_sample()

    def shards(self, of_sample: Callable[[], Shards], features: Features, *, narrow: bool) -> Shards:
        """The encoded rows, for a certified solver. If `narrow`, lines may be stored in float32, like other terms."""
        return of_sample()

    def shuffled(
        self,
        of_sample: Callable[[], Item],
        features: Features,
        dense: bool,
        make: Callable[[WeightedRows], Item],
        family: Family,
    ) -> Sequence[Item]:
        """For gradient descent: the rows in well-mixed shards, each made by `make`. Their labels are `as_rates`."""
        return [of_sample()]

    def checkpoint(self, *settings: Any) -> Checkpoint:
        """Where the last fit saves its state. `settings` are those that tuning chose for it."""
        return Checkpoint()

    def describe_sample(self, split: str) -> str:
        return split

    def finish(self) -> list[str]:
        """Drop any checkpoint, and say what the user should know."""
        return []


def as_rates(family: Family, targets: Array, weights: Array, offsets: Array | None) -> tuple[Array, Array]:
    """Targets per unit of exposure, and the weights with which they have the same deviance and need no offsets."""
    if offsets is None:
        return targets, weights
    exposures = np.exp(offsets[:, 0])
    return targets / exposures, weights * exposures**2 / family.variance(exposures)

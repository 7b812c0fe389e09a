"""From a source too large for memory, or one that a cluster reads, to a sample that knows its population.

The sample is uniform, and does not depend on the order of the rows: each row's contents decide if it is drawn.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oddsmith.data.input_split import InputSplit
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.data.sources import is_stored, names_of, paths_of
from oddsmith.data.table import Table, concatenate
from oddsmith.model.predictors.predictor import labels_of
from oddsmith.support import progress
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.memory import Budget
from oddsmith.support.partitions import OnePart, Parts
from oddsmith.support.threads import pipelined
from oddsmith.support.types import Array
from oddsmith.training.options import Options, size_in_bytes
from oddsmith.training.out_of_core.census import CLASS_BITS, Census
from oddsmith.training.out_of_core.footprint import score_bytes
from oddsmith.training.out_of_core.population import StreamedPopulation
from oddsmith.training.out_of_core.spill import spill
from oddsmith.training.problem import Problem
from oddsmith.training.splitting import problem_of

_FEWEST_ROWS, _MOST_ROWS = (200, 2000), 100_000  # the fewest, whatever the limit: for wide rows, and for narrow
_SAMPLE_SHARE = 0.7  # of the memory for work
_SMALL_SAMPLE, _LARGEST_SAMPLE = 1e8, 1e9  # bytes
_WORKER_SHARE = 0.6  # of a worker's limit; from 0.7 Dask starts to evict
_LEAST_PER_CLASS = 50
_BYTES_PER_HASH = 64  # at the peak of counting them


def sample_problem(whole: InputSplit, options: Options, closing: ExitStack) -> Problem:
    if name := options.needing_memory:
        if options.cluster is not None:
            raise OptionError(
                f"{options.spelled(name)} needs all the rows in one place, so it does not go with --cluster. "
                "Leave one of them out."
            )
        raise OptionError(
            f"{options.spelled(name)} needs all the rows in memory, and they do not fit in "
            f"{options.spelled('memory')}. Raise the limit, or leave that option out."
        )
    splits: Parts[InputSplit] = OnePart(whole)
    if options.cluster is not None:
        splits, whole = closing.enter_context(_on_cluster(whole, options))
    spills, schema = spill(splits)
    if schema.label.task == "tags":
        raise OptionError(
            "Tags need all the rows in one process's memory. Raise --memory, and leave out any --cluster."
        )
    with progress.stage("Counting"):
        population = StreamedPopulation(spills.map(Census, schema, options.seed), schema, options, whole.budget)
    per_row = sum(spills.each(attrgetter("footprint"))) / population.n_rows + score_bytes(schema)
    fewest = np.clip(_SMALL_SAMPLE / per_row, *_FEWEST_ROWS)
    size = np.clip(min(_SAMPLE_SHARE * whole.budget.work, _LARGEST_SAMPLE) / per_row, fewest, _MOST_ROWS)
    with progress.stage("Sampling"):
        rows = _draw_sample(population.censuses, schema, population.totals.class_rows, int(size))
    population.n_sampled = rows.n_rows
    return problem_of(rows, schema, options, population)


@contextmanager
def _on_cluster(whole: InputSplit, options: Options) -> Iterator[tuple[Parts[InputSplit], InputSplit]]:
    """A split for each worker, and the whole under the limit that they share."""
    from oddsmith.support.cluster import ClusterParts, connect, workers_of

    if not is_stored(whole.source):
        raise OptionError("The workers of a cluster read the data themselves. Save it in files that they can all see.")
    with connect(options.cluster) as client:
        workers = workers_of(client)
        limit = min(_default_limit(worker, workers, whole.budget) for worker in workers.values())
        budget = Budget(size_in_bytes(options.memory) if options.memory else limit)
        paths = [Path(name).expanduser().absolute() for name in names_of(whole.source)]
        whole = replace(whole, source=paths, budget=budget)
        shares = {address: [k, len(workers)] for k, address in enumerate(workers)}
        splits = ClusterParts.placed(client, shares).map(_split, whole)
        _require_same_files(list(workers), list(splits.each(_visible_files)))
        yield splits, whole


def _default_limit(worker: dict[str, Any], workers: dict[str, dict[str, Any]], here: Budget) -> float:
    """A worker without a limit of its own is taken to share a machine like this one with its neighbours."""
    neighbours = sum(other["host"] == worker["host"] for other in workers.values())
    return min(_WORKER_SHARE * (worker["memory_limit"] or np.inf), here.limit / neighbours)


def _split(share: list[int], whole: InputSplit) -> InputSplit:
    return replace(whole, share=(share[0], share[1]))


def _visible_files(split: InputSplit) -> list[tuple[Path, int]] | DataError:
    try:
        return [(path, path.stat().st_size) for path in paths_of(split.source, split.reading)]
    except DataError as error:
        return error


def _require_same_files(addresses: list[str], views: list[list[tuple[Path, int]] | DataError]) -> None:
    """Workers that saw different files would, between them, skip some rows and read others twice."""
    remedy = "Every worker must see the same files under the same paths, as on a shared disk."
    for address, view in zip(addresses, views, strict=True):
        if isinstance(view, DataError):
            raise DataError(f"The worker at {address} cannot see the data. {view}\n{remedy}")
        if view != views[0]:
            raise DataError(f"The workers at {addresses[0]} and {address} see different files. {remedy}")


class _Drawn(NamedTuple):
    table: Table
    hashes: Array


def _draw_sample(censuses: Parts[Census], schema: Schema, class_rows: Array, size: int) -> TypedRows:
    """About `size` rows. A rare class gives more than its share, at a weight that makes up for it."""
    rate = min(size / class_rows.sum(), 1.0)
    least = max(min(_LEAST_PER_CLASS, size // len(class_rows) // 2), 5)
    rates = np.clip(least / class_rows, rate, 1.0)
    tables, hashes = zip(*(drawn for own in censuses.each(_draw, rates) for drawn in own), strict=True)
    rows = schema.apply(concatenate(tables), labelled=True).take(np.argsort(np.concatenate(hashes), kind="stable"))
    targets, weights = labels_of(rows)
    return replace(rows, weights=weights * (rate / rates)[targets.astype(np.intp) if len(rates) > 1 else 0])


def _wanted(census: Census, rates: Array, part: int, n_parts: int) -> tuple[Array, Array]:
    """The hashes to draw from one part of their range, and how often.

    A row that occurs m times is drawn m × rate times, rounded up or down by its hash.
    """
    ends = np.array([(2**64 - 1) * k // n_parts for k in (part, part + 1)], np.uint64)  # no hash is the last of all
    slices = [(own := saved.load().hashes)[slice(*own.searchsorted(ends))].copy() for saved in census.keys]
    hashes, counts = np.unique(np.concatenate(slices), return_counts=True)
    expected = counts * rates.take(hashes.view(np.int64) & 2**CLASS_BITS - 1)
    copies = (expected + (hashes >> np.uint64(CLASS_BITS)).astype(np.uint32) / 2**32).astype(np.int64)
    return hashes[drawn := np.flatnonzero(copies)], copies[drawn]


def _draw(census: Census, rates: Array) -> list[_Drawn]:
    if not (n_rows := sum(totals.class_rows.sum() for totals in census.totals)):
        return []
    budget = census.spill.budget
    at_once, n_parts = budget.batches_at_once, int(n_rows * _BYTES_PER_HASH // budget.batch) + 1
    found = pipelined(lambda part: _wanted(census, rates, part, n_parts), range(n_parts), at_once)
    wanted, copies = map(np.concatenate, zip(*found, strict=True))
    picks: list[tuple[int, Array, Array]] = []
    for position, saved in enumerate(census.keys):
        if len((keys := saved.load()).hashes):
            at = keys.hashes.searchsorted(wanted)
            if (here := keys.hashes.take(at, mode="clip") == wanted).any():
                drawn = np.flatnonzero(here)[np.argsort(keys.places[at[here]])]
                drawn = drawn.repeat(copies[drawn])
                picks.append((position, keys.places[at[drawn]].astype(np.intp), wanted[drawn]))
                wanted, copies = wanted[~here], copies[~here]

    def fetch(pick: tuple[int, Array, Array]) -> _Drawn:
        position, places, hashes = pick
        return _Drawn(census.spill.table(census.schema, position, places), hashes)

    return list(pipelined(fetch, picks, at_once))

"""From a source too large for memory, or one that a cluster reads, to a sample that knows its population."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from oddsmith.data.input_split import InputSplit
from oddsmith.data.sources import is_stored, names_of, paths_of
from oddsmith.support import progress
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.memory import Budget
from oddsmith.support.partitions import OnePart, Parts
from oddsmith.training.options import Options, size_in_bytes
from oddsmith.training.out_of_core.census import Census
from oddsmith.training.out_of_core.footprint import score_bytes
from oddsmith.training.out_of_core.population import StreamedPopulation
from oddsmith.training.out_of_core.sample import draw_sample
from oddsmith.training.out_of_core.spill import spill
from oddsmith.training.problem import Problem
from oddsmith.training.splitting import problem_of

_FEWEST_ROWS, _MOST_ROWS = (200, 2000), 100_000  # the fewest, however low the limit, of wide rows and of narrow
_SAMPLE_SHARE = 0.7  # of the memory for work
_SMALL_SAMPLE, _LARGEST_SAMPLE = 1e8, 1e9  # bytes
_WORKER_SHARE = 0.6  # of a worker's limit; from 0.7 Dask starts to evict


def sample_problem(whole: InputSplit, options: Options, closing: ExitStack) -> Problem:
    if name := options.needing_memory:
        raise OptionError(
            f"{options.spelled(name)} needs all the rows in memory, and they do not fit in "
            f"{options.spelled('memory')}. Raise the limit, or leave that option out."
        )
    splits: Parts[InputSplit] = OnePart(whole)
    if options.cluster is not None:
        splits, whole = closing.enter_context(_on_cluster(whole, options))
    spills, schema = spill(splits)
    with progress.stage("Counting"):
        population = StreamedPopulation(spills.map(Census, schema, options.seed), schema, options, whole.budget)
    per_row = sum(spills.each(attrgetter("footprint"))) / population.n_rows + score_bytes(schema)
    fewest = np.clip(_SMALL_SAMPLE / per_row, *_FEWEST_ROWS)
    size = np.clip(min(_SAMPLE_SHARE * whole.budget.work, _LARGEST_SAMPLE) / per_row, fewest, _MOST_ROWS)
    with progress.stage("Sampling"):
        rows = draw_sample(population.censuses, schema, population.totals.class_rows, int(size))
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

"""Which rows train and which validate: copies count once, groups stay on one side, and time runs forward."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.intervals import ALONE
from oddsmith.data.repeats import Repeats, find_repeats
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.model.predictors.predictor import inputs_of, labels_of
from oddsmith.support.terminal import counted, listed, quoted
from oddsmith.support.types import Array
from oddsmith.training.options import Options
from oddsmith.training.population import Population
from oddsmith.training.problem import Problem
from oddsmith.tuning.splits import ALWAYS_TRAINS, split_rows

_MOST_WRITTEN_OUT = 200_000  # rows; past this each stands for several, and validation is that of a sample
_NAMED_CLASSES = 10
_FEWEST_TO_VALIDATE = 5  # a row for each fold
_WORTH_A_NOTE = 0.01  # the share of rows that coincide


class _Selection(NamedTuple):
    """The rows to train on. The fields are those of `Problem`."""

    positions: Array
    weights: Array
    groups: Array
    counts: Array
    repeats: str = ""


def problem_of(rows: TypedRows, schema: Schema, options: Options, population: Population | None = None) -> Problem:
    """With a `population`, the rows are a sample of it.

    Copies stay in the fit there, and where the user has fixed the objective by weights or a penalty.
    """
    keep_copies = population is not None or rows.weights is not None or options.C is not None or options.firth
    chosen, as_read = _select(rows, keep_copies), inputs_of(rows)
    if not np.array_equal(chosen.positions, np.arange(rows.n_rows)):
        rows = rows.take(chosen.positions)
    targets = labels_of(rows)[0]
    classes = targets.astype(np.intp) if schema.label.classes else None
    units = (
        np.where(chosen.groups == ALONE, -1 - np.arange(rows.n_rows), chosen.groups) if chosen.groups.any() else None
    )
    folds, stranded = split_rows(rows.n_rows, classes=classes, groups=units, times=rows.times, seed=options.seed)
    if classes is not None and np.count_nonzero(np.bincount(classes[folds >= 0])) < 2:
        folds[:] = ALWAYS_TRAINS  # tuning on one class alone would reward a model for never predicting another
    population = population or Population(as_read.shape[0], float(chosen.weights.sum()))
    fields: dict[str, Any] = chosen._asdict() | {"folds": folds, "stranded": stranded, "as_read": as_read}
    return Problem(inputs_of(rows), schema, targets, options=options, population=population, **fields)


def _select(rows: TypedRows, keep_copies: bool) -> _Selection:
    (targets, weights), n_rows = labels_of(rows), rows.n_rows
    every = _Selection(np.arange(n_rows), weights, np.full(n_rows, ALONE), np.ones(n_rows))
    if rows.groups is not None:
        return every._replace(groups=rows.groups + 1)
    inputs = inputs_of(rows)
    if rows.times is not None and isinstance(inputs, pl.DataFrame):  # the same values at another time are no copy
        inputs = inputs.with_columns(pl.Series("\0time", rows.times))
    repeats = find_repeats(inputs, targets, weights)
    if not repeats.found:
        return every
    n_distinct = int(np.count_nonzero(_occurrence(repeats.keys, targets) == 0))
    if not repeats.are_copies:
        note = (
            f"Rows repeat ({n_distinct:,} of {n_rows:,} are distinct), but no more than coarse columns do by chance, "
            "so they count as independent."
        )
        return _written_out(every, repeats.counts)._replace(repeats=note * (n_distinct < (1 - _WORTH_A_NOTE) * n_rows))
    _, firsts, codes = np.unique(repeats.keys, return_index=True, return_inverse=True)
    groups = np.where(repeats.coincide | (np.bincount(codes)[codes] == 1), ALONE, firsts[codes] + 1)
    found = f"Rows repeat more than chance explains ({n_distinct:,} of {n_rows:,} are distinct), so they are copies."
    if not keep_copies:
        return _without_copies(repeats, targets, codes, groups)._replace(repeats=f"{found} Each is used once.")
    kept = f"{found} They are all fitted, but stay on one side of each split, and count once in its intervals."
    return every._replace(groups=groups, counts=repeats.independent_counts, repeats=kept * (n_distinct < n_rows))


def _occurrence(keys: Array, targets: Array) -> Array:
    """For each row, how many identical rows come before it."""
    rows = pl.DataFrame({"key": keys, "target": targets})
    return rows.select(pl.int_range(pl.len()).over("key", "target")).to_series().to_numpy()


def _written_out(every: _Selection, counts: Array) -> _Selection:
    """A row for each that the weights count, so that they can fall into different folds."""
    if counts.max() == 1:
        return every
    pieces = np.ceil(counts * min(_MOST_WRITTEN_OUT / counts.sum(), 1.0)).astype(np.intp)
    rows = every.positions.repeat(pieces)
    return _Selection(rows, (counts / pieces)[rows], every.groups[rows], every.counts[rows])


def _without_copies(repeats: Repeats, targets: Array, codes: Array, groups: Array) -> _Selection:
    """One row's weight for each distinct input, shared among its labels. Common cases are only thinned in step."""
    before = _occurrence(repeats.keys, targets)
    kept = np.flatnonzero(np.where(repeats.coincide, before % round(repeats.usual_count), before) == 0)
    identical = pl.DataFrame({"code": codes, "target": targets}).select(pl.len().over("code", "target")).to_series()
    weights = np.where(repeats.coincide, 1.0, identical.to_numpy() / np.bincount(codes)[codes])[kept]
    return _Selection(kept, weights, np.where(weights < 1, groups[kept], ALONE), np.ones(len(kept)))


def describe_split(problem: Problem, validated: Array) -> str:
    """How the rows marked in `validated` were held out, for people to read."""
    options, n_folds = problem.options, len(np.unique(problem.folds[validated]))
    has_copies = not options.group and bool(problem.groups.any() or len(problem.targets) < problem.as_read.shape[0])
    if not n_folds:
        limits = " and ".join(options.spelled(name) for name in ("group", "time") if getattr(options, name))
        if limits:
            return f"no split by {limits} leaves enough on both sides"
        return f"too few {'different ' * has_copies}rows to hold any out"
    share, stratified = f"{validated.mean():.0%}", "stratified " * bool(problem.classes)
    crossed = n_folds > max(problem.folds.max(), 1)
    if options.time:
        how = f"the latest {share} by {options.time!r}"
    else:
        how = f"{n_folds} {stratified}folds" if crossed else f"a random {stratified}{share}"
    if options.group:
        return f"{how}, each {options.group!r} on one side"
    return f"{how}, duplicates on one side" if has_copies else how


def note_rare_classes(problem: Problem, validated: Array) -> list[str]:
    if not problem.classes:
        return []
    classes, n_classes = problem.targets.astype(np.intp), len(problem.classes)
    counted_on = validated | (problem.stranded >= 0)
    total, held_out = (np.bincount(part, minlength=n_classes) for part in (classes, classes[counted_on]))
    rare, absent = total < _FEWEST_TO_VALIDATE, (held_out == 0) & (total >= _FEWEST_TO_VALIDATE)
    notes = []
    if rare.any():
        named = [f"{quoted(problem.classes[k])} has {counted(int(total[k]), 'row')}" for k in np.flatnonzero(rare)]
        more = f", and {len(named) - _NAMED_CLASSES:,} more are as rare" * (len(named) > _NAMED_CLASSES)
        notes.append(f"Class {', '.join(named[:_NAMED_CLASSES])}{more}: too few to validate, though still learnt from.")
    if (problem.stranded >= 0).any() and validated.any():
        notes.append("A row that would be held out with all the rest of its class counts as a miss in the accuracy.")
    if absent.any() and validated.any():
        names = listed([problem.classes[k] for k in np.flatnonzero(absent)], _NAMED_CLASSES)
        notes.append(f"No validation row is of class {names}, so the scores leave that out.")
    return notes

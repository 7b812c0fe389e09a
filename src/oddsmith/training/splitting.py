"""Which rows train and which validate: copies count once, groups stay on one side, and time runs forward."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.intervals import ALONE
from oddsmith.data.repeats import Repeats, find_repeats, hash_rows
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.model.predictors.predictor import compared_inputs, inputs_of, labels_of, offsets_of
from oddsmith.support.terminal import counted, listed, quoted
from oddsmith.support.types import Array
from oddsmith.training.columns import with_own_names
from oddsmith.training.options import Options
from oddsmith.training.population import Population
from oddsmith.training.problem import Origins, Problem, first_family
from oddsmith.tuning.splits import ALWAYS_TRAINS, split_rows

_MOST_WRITTEN_OUT = 200_000  # rows; past this each stands for several, and validation is that of a sample
_NAMED_CLASSES = 10
FEWEST_TO_VALIDATE = 5  # rows of a class: one for each fold
_PARTS = 5  # into which a single validation fold is cut
_FEW_COPIES = 0.2  # if a smaller share of the distinct rows is copied, the copies are taken for accidents
_STANDARD_ERRORS = 4
_WORTH_A_NOTE = 0.01  # the share of rows that coincide


class _Selection(NamedTuple):
    """The rows to train on. The fields are those of `Problem`."""

    positions: Array
    weights: Array
    groups: Array
    counts: Array
    repeats_note: str = ""


def problem_of(
    rows: TypedRows,
    schema: Schema,
    options: Options,
    population: Population | None = None,
    places: pl.DataFrame | None = None,
) -> Problem:
    """Merge the copies among the rows, and deal the rest into folds.

    `population` is given if the rows are only a sample of it. `places` has each row's file and line, for `--held-out`.
    Copies are not merged in a sample, nor where `--C` or `--firth` fixes the objective, which merging would change.
    """
    options = with_own_names(options, schema)
    keep_copies = population is not None or options.C is not None or options.firth
    are_trials = options.family == "binomial" and rows.weights is not None
    chosen = _select(
        replace(rows, weights=None) if are_trials else rows, bool(schema.label.classes), keep_copies or are_trials
    )
    if are_trials:
        chosen = chosen._replace(weights=labels_of(rows)[1])
    as_read, origins = inputs_of(rows), None if places is None else _origins(rows, chosen.positions, places)
    if not np.array_equal(chosen.positions, np.arange(rows.n_rows)):
        rows = rows.take(chosen.positions)
    targets = labels_of(rows)[0]
    classes = targets.astype(np.intp) if schema.label.task == "classify" else None
    units = _units(chosen.groups) if chosen.groups.any() else None
    folds, stranded = split_rows(rows.n_rows, classes=classes, groups=units, times=rows.times, seed=options.seed)
    if classes is not None and np.count_nonzero(np.bincount(classes[folds >= 0])) < 2:
        folds[:] = ALWAYS_TRAINS  # tuning on one class alone would reward a model for never predicting another
    population = population or Population(as_read.shape[0], float(chosen.weights.sum()))
    return Problem(
        rows=inputs_of(rows),
        schema=schema,
        targets=targets,
        offsets=offsets_of(rows),
        family=first_family(schema, options, targets),
        folds=folds,
        options=options,
        stranded=stranded,
        as_read=as_read,
        population=population,
        clusters=rows.groups,
        origins=origins,
        **chosen._asdict(),
    )


def _units(groups: Array) -> Array:
    """A number for each group, and one of its own for each row that is in none."""
    return np.where(groups == ALONE, -1 - np.arange(len(groups)), groups)


def deal_into_parts(groups: Array) -> Array:
    """A part for each row of a single validation fold, so that it can be cross-validated too. Groups stay whole."""
    return np.unique(_units(groups), return_inverse=True)[1] % _PARTS


def _origins(rows: TypedRows, positions: Array, places: pl.DataFrame) -> Origins:
    """`positions` are those of the rows that are trained on."""
    stand_ins = np.full(rows.n_rows, -1)
    stand_ins[positions] = np.arange(len(positions))
    if (merged := stand_ins < 0).any():
        keys = hash_rows(pl.DataFrame({"inputs": hash_rows(compared_inputs(rows)), "label": labels_of(rows)[0]}))
        order = np.argsort(kept := keys[positions], kind="stable")
        stand_ins[merged] = order[np.searchsorted(kept[order], keys[merged])]
    return Origins(places[rows.source_rows], stand_ins)


def _select(rows: TypedRows, classify: bool, keep_copies: bool) -> _Selection:
    """Tie the copies of a row together or merge them. Rows that repeat only by chance stay independent."""
    (targets, weights), n_rows = labels_of(rows), rows.n_rows
    every = _Selection(np.arange(n_rows), weights, np.full(n_rows, ALONE), np.ones(n_rows))
    repeats = find_repeats(compared_inputs(rows), targets, weights)
    if not repeats.found:
        return every if rows.groups is None else every._replace(groups=rows.groups + 1)
    _, firsts, codes = np.unique(repeats.keys, return_index=True, return_inverse=True)
    if rows.groups is not None:  # a copy goes with its original, whatever group it is filed under
        return every._replace(groups=np.where(repeats.coincide, rows.groups, rows.groups[firsts[codes]]) + 1)
    before = _occurrence(repeats.keys, targets)
    n_distinct = int(np.count_nonzero(before == 0))
    counts = f"{n_distinct:,} of {n_rows:,} are distinct"
    if not repeats.are_copies:
        note = f"Rows repeat ({counts}), but no more than they would by chance, so they count as independent."
        is_notable = n_distinct < (1 - _WORTH_A_NOTE) * n_rows
        return _written_out(every, repeats.counts)._replace(repeats_note=note if is_notable else "")
    groups = np.where(repeats.coincide | (np.bincount(codes)[codes] == 1), ALONE, firsts[codes] + 1)
    chosen = every._replace(groups=groups)
    done = "They stay on one side of each split, and count once in its scores' intervals."
    if not keep_copies:
        chosen = _merged(chosen, repeats, targets, codes, before)
        if rows.weights is None and _is_distorting(chosen.weights, targets[chosen.positions], classify):
            chosen, done = _each_once(chosen, repeats, codes), "Each is used once."
    note = f"Rows repeat more than chance explains ({counts}), so they are copies. {done}"
    return chosen._replace(repeats_note=note if n_distinct < n_rows else "")


def _occurrence(keys: Array, targets: Array) -> Array:
    """For each row, how many identical rows come before it."""
    order, places = np.lexsort([targets, keys]), np.arange(len(keys))
    is_new = np.r_[True, (np.diff(keys[order]) != 0) | (np.diff(targets[order]) != 0)]
    before = np.empty_like(places)
    before[order] = places - np.maximum.accumulate(places * is_new)
    return before


def _written_out(every: _Selection, counts: Array) -> _Selection:
    """Expand frequency weights into repeated rows, so that those can fall into different folds."""
    if counts.max() == 1:
        return every
    pieces = np.ceil(counts * min(_MOST_WRITTEN_OUT / counts.sum(), 1.0)).astype(np.intp)
    rows = every.positions.repeat(pieces)
    places = np.arange(len(rows)) - (pieces.cumsum() - pieces)[rows]
    weights = (counts[rows] + places) // pieces[rows]  # whole numbers, as even as they can be
    return _Selection(rows, weights, every.groups[rows], every.counts[rows])


def _merged(chosen: _Selection, repeats: Repeats, targets: Array, codes: Array, before: Array) -> _Selection:
    """One row for each set of copies, with their total weight, scaled to a median of 1.

    Rows that would also coincide by chance are not merged into one, but thinned by the usual number of copies.
    """
    step = round(repeats.usual_count) if repeats.counts.max() == 1 else 1
    sets = pl.DataFrame({"code": codes, "target": targets, "part": np.where(repeats.coincide, before // step, 0)})
    leaders = sets.with_row_index().select(pl.col("index").min().over(sets.columns)).to_series().to_numpy()
    totals = np.bincount(leaders, chosen.weights)
    kept = np.flatnonzero(totals)
    groups = np.where(np.bincount(codes[kept])[codes[kept]] > 1, chosen.groups[kept], ALONE)
    return _Selection(kept, totals[kept] / np.median(totals[kept]), groups, chosen.counts[kept])


def _is_distorting(weights: Array, targets: Array, classify: bool) -> bool:
    """Whether copies are better ignored than taken for weights: they are too few to be meant, or would skew the fit.

    They skew it if a few rows hold much of the weight, or if some labels were copied more than others.
    """
    if np.mean(weights != 1) < _FEW_COPIES or weights.sum() ** 2 < len(weights) * (weights @ weights) / 2:
        return True
    kinds = targets.astype(np.intp) if classify else np.searchsorted(np.quantile(targets, [0.1, 0.5, 0.9]), targets)
    sizes = np.bincount(kinds)
    sums = np.bincount(kinds, weights - weights.mean())[sizes > 0]
    chi_square, freedom = np.sum(sums**2 / sizes[sizes > 0]) / weights.var(), len(sums) - 1
    return bool(chi_square > freedom + _STANDARD_ERRORS * np.sqrt(2 * freedom))


def _each_once(merged: _Selection, repeats: Repeats, codes: Array) -> _Selection:
    """One row's weight for each distinct input, shared among its labels."""
    own = codes[merged.positions]
    shares = merged.weights / np.bincount(own, merged.weights)[own]
    return merged._replace(weights=np.where(repeats.coincide[merged.positions], 1.0, shares))


def describe_split(problem: Problem, validated: Array) -> str:
    """How the rows marked in `validated` were held out, for people to read."""
    options, n_folds = problem.options, len(np.unique(problem.folds[validated]))
    has_copies = not options.group and bool(problem.groups.any() or len(problem.targets) < problem.as_read.shape[0])
    if not n_folds:
        limits = " and ".join(options.spelled(name) for name in ("group", "time") if getattr(options, name))
        if limits:
            return f"no split by {limits} leaves enough on both sides"
        return f"too few {'different ' * has_copies}rows to hold any out"
    share, stratified = f"{validated.mean():.0%}", "stratified " * (problem.schema.label.task == "classify")
    if options.time:
        how = f"the latest {share} by {options.time!r}"
    elif n_folds == 1:
        how = f"a random {stratified}{share}"
    elif n_folds < (n_dealt := problem.folds.max() + 1):
        how = f"{n_folds} of {n_dealt} {stratified}folds"
    else:
        how = f"{n_folds} {stratified}folds"
    if options.group:
        return f"{how}, each {options.group!r} on one side"
    return f"{how}, duplicates on one side" if has_copies else how


def note_rare_classes(problem: Problem, validated: Array) -> list[str]:
    if problem.schema.label.task != "classify":
        return []
    classes, n_classes = problem.targets.astype(np.intp), len(problem.classes)
    counted_on = validated | (problem.stranded >= 0)
    total, held_out = (np.bincount(part, minlength=n_classes) for part in (classes, classes[counted_on]))
    rare, absent = total < FEWEST_TO_VALIDATE, (held_out == 0) & (total >= FEWEST_TO_VALIDATE)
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

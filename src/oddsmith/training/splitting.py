"""Which rows validate: entities and exact duplicates stay on one side, and time runs forward."""

from typing import Any

import numpy as np
import polars as pl

from oddsmith.core.inputs import is_sparse
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.model.predictors.predictor import inputs_of, labels_of
from oddsmith.support.terminal import counted, listed, quoted
from oddsmith.support.types import Array
from oddsmith.training.options import Options
from oddsmith.training.problem import Problem
from oddsmith.tuning.splits import ALWAYS_TRAINS, make_folds

_HASHED_CELLS = 1 << 18  # at a time, so that the widened copy stays in cache
_CROWD_SHARE = 0.2
_NAMED_CLASSES = 10
_FEWEST_TO_VALIDATE = 5  # a row for each fold


def problem_of(rows: TypedRows, schema: Schema, options: Options) -> Problem:
    folds, groups = _folds_and_groups(rows, schema, options.seed)
    return Problem(inputs_of(rows), schema, *labels_of(rows), folds, options, groups)


def _folds_and_groups(rows: TypedRows, schema: Schema, seed: int) -> tuple[Array, Array | None]:
    classes = labels_of(rows)[0].astype(np.intp) if schema.label.classes else None

    def split(groups: Array | None) -> tuple[Array, Array | None]:
        folds = make_folds(rows.n_rows, classes=classes, groups=groups, times=rows.times, seed=seed)
        if classes is not None and np.count_nonzero(np.bincount(classes[folds >= 0])) < 2:
            folds[:] = ALWAYS_TRAINS  # tuning on one class alone would reward a model for never predicting another
        return folds, groups

    if rows.groups is not None or rows.times is not None:
        return split(rows.groups)
    folds, duplicates = split(duplicate_groups(inputs_of(rows)))
    return (folds, duplicates) if duplicates is None or folds.max() >= 0 else split(_without_crowds(duplicates))


def _without_crowds(groups: Array) -> Array:
    """Part any group too large for a fold. So many rows are no copies of one, but a common case, such as all blanks."""
    crowded = np.bincount(groups)[groups] > max(_CROWD_SHARE * len(groups), _FEWEST_TO_VALIDATE)
    return np.where(crowded, groups.max() + np.cumsum(crowded), groups)


def duplicate_groups(inputs: Any) -> Array | None:
    """A code per row, shared by rows with the same inputs, or None if rows are to count as independent.

    They do when most are repeats: a few coarse columns must repeat, and new rows will repeat them too.
    """
    hashes = hash_rows(inputs)
    ascending = np.sort(hashes)  # several times quicker than a sort that tracks rows
    if not 0 < np.count_nonzero(ascending[1:] == ascending[:-1]) <= len(hashes) / 2:
        return None
    _, first, codes = np.unique(hashes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]  # numbered as they appear, since hashes vary between releases


def hash_rows(inputs: Any) -> Array:
    if isinstance(inputs, pl.DataFrame):
        return inputs.hash_rows().to_numpy()
    random = np.random.default_rng(0)
    if is_sparse(inputs):
        return inputs @ random.random(inputs.shape[1])
    words = inputs.view(np.uint32)  # whole numbers, because BLAS can round two equal rows differently
    factors, step = random.integers(1 << 63, size=words.shape[1], dtype=np.uint64), _HASHED_CELLS // words.shape[1] + 1
    return np.concatenate([np.einsum("ij,j", words[at : at + step], factors) for at in range(0, len(words), step)])


def describe_split(problem: Problem, validated: Array) -> str:
    """How the rows marked in `validated` were held out, for people to read."""
    options, n_folds = problem.options, len(np.unique(problem.folds[validated]))
    if not n_folds:
        limits = " and ".join(options.spelled(name) for name in ("group", "time") if getattr(options, name))
        if limits:
            return f"no split by {limits} leaves enough on both sides"
        return f"too few {'different ' * (problem.groups is not None)}rows to hold any out"
    share, stratified = f"{validated.mean():.0%}", "stratified " * bool(problem.classes)
    crossed = n_folds > max(problem.folds.max(), 1)
    if options.time:
        how = f"the latest {share} by {options.time!r}"
    else:
        how = f"{n_folds} {stratified}folds" if crossed else f"a random {stratified}{share}"
    if options.group:
        return f"{how}, each {options.group!r} on one side"
    return how if problem.groups is None else f"{how}, duplicates on one side"


def note_rare_classes(problem: Problem, validated: Array) -> list[str]:
    if not problem.classes:
        return []
    classes, n_classes = problem.targets.astype(np.intp), len(problem.classes)
    total, held_out = (np.bincount(part, minlength=n_classes) for part in (classes, classes[validated]))
    rare, absent = total < _FEWEST_TO_VALIDATE, (held_out == 0) & (total >= _FEWEST_TO_VALIDATE)
    notes = []
    if rare.any():
        named = [f"{quoted(problem.classes[k])} has {counted(int(total[k]), 'row')}" for k in np.flatnonzero(rare)]
        more = f", and {len(named) - _NAMED_CLASSES:,} more are as rare" * (len(named) > _NAMED_CLASSES)
        notes.append(f"Class {', '.join(named[:_NAMED_CLASSES])}{more}: too few to validate, though still learnt from.")
    if absent.any() and validated.any():
        names = listed([problem.classes[k] for k in np.flatnonzero(absent)], _NAMED_CLASSES)
        notes.append(f"No validation row is of class {names}, so the scores leave that out.")
    return notes

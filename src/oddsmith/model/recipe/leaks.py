"""Find a column that gives the label away, which usually means that it was recorded after the outcome."""

import shlex

import numpy as np
import polars as pl

from oddsmith.core.errors import DataError
from oddsmith.core.types import Array
from oddsmith.model.problem import Problem

LEAST_VALIDATED = 100
LEAST_EXCEPTIONS = 10  # a few rows outside the commonest class can line up with a column by chance
SCREENED_ROWS = 2000
# A column's error as a share of a constant guess's: mistakes for classes, squared error for a measurement.
PERFECT, NEARLY_FOR_CLASSES, NEARLY_FOR_MEASUREMENTS, WORTH_A_CLOSER_LOOK = 1e-12, 0.05, 0.001, 0.4


def check_leaks(problem: Problem) -> list[str]:
    """Stop at a column that predicts the label perfectly, unless its kind was declared. Note one that nearly does."""
    columns = [column for column in problem.schema.columns if column.kind != "ignored"]
    validated = np.count_nonzero(problem.folds >= 0)
    if len(columns) < 2 or validated < LEAST_VALIDATED:
        return []
    nearly = NEARLY_FOR_CLASSES if problem.classes else NEARLY_FOR_MEASUREMENTS
    sample, everything = _screened_rows(problem), np.arange(len(problem.targets))
    perfect, notes = [], []
    for column in columns:
        if column.kind not in ("number", "category"):
            continue
        cells = problem.rows.get_column(column.name)
        if _error_share(cells, problem, sample, problem.holdout) > WORTH_A_CLOSER_LOOK:
            continue
        share = _error_share(cells, problem, everything, problem.folds)
        if share <= PERFECT and not column.declared and np.count_nonzero(_exceptions(problem)) >= LEAST_EXCEPTIONS:
            perfect.append(column)
        elif share <= nearly:
            notes.append(
                f"Column {column.name!r} by itself predicts the label perfectly, or nearly so. "
                f"If it is not known before the outcome, pass --drop {shlex.quote(column.name)}."
            )
    if perfect:
        dropping = " ".join(f"--drop {shlex.quote(column.name)}" for column in perfect)
        keeping = " ".join(f"--{column.kind} {shlex.quote(column.name)}" for column in perfect)
        names = " and ".join(repr(column.name) for column in perfect)
        subject = f"Column {names} predicts" if len(perfect) == 1 else f"Each of columns {names} predicts"
        raise DataError(
            f"{subject} the label perfectly by itself, on {validated:,} validation rows, "
            "so it probably gives the answer away.\n"
            f"Pass {dropping} to leave it out, or {keeping} if it really is known before the outcome."
        )
    return notes


def _exceptions(problem: Problem) -> Array:
    """The rows that a constant guess gets wrong."""
    return problem.targets != _usual(problem.targets, bool(problem.classes))


def _usual(targets: Array, classify: bool) -> float:
    return float(np.bincount(targets.astype(np.intp)).argmax() if classify else targets.mean())


def _screened_rows(problem: Problem) -> Array:
    """A sample in which rare classes are well represented."""
    random, exceptions = np.random.default_rng(0), _exceptions(problem)
    sides = np.flatnonzero(exceptions), np.flatnonzero(~exceptions)
    return np.concatenate([random.choice(side, min(len(side), SCREENED_ROWS), replace=False) for side in sides])


def _error_share(cells: pl.Series, problem: Problem, rows: Array, folds: Array) -> float:
    ordered, classify = cells.dtype.is_numeric(), bool(problem.classes)
    values = (cells.gather(rows) if ordered else cells.gather(rows).rank("dense")).to_numpy()
    targets, folds = problem.targets[rows], folds[rows]
    usual = _usual(targets, classify)
    error = guessing = 0.0
    for fold in np.unique(folds[folds >= 0]):
        held, truth = folds == fold, targets[folds == fold]
        if held.all():
            continue
        known, labels = _look_up_table(values[~held], targets[~held], classify)
        above = np.searchsorted(known, values[held]).clip(max=len(known) - 1)
        seen = (known[above] == values[held]) | (np.isnan(known[above]) & np.isnan(values[held]))
        guesses = np.where(seen, labels[above], usual)
        if ordered and classify:  # a new value may lie on either side of a threshold
            nearby = np.where(labels[above] == truth, truth, labels[np.maximum(above - 1, 0)])
            guesses = np.where(seen, guesses, nearby)
        elif ordered:
            guesses = np.where(seen, guesses, _interpolate(values[held], known, labels, truth))
        error += _error(guesses, truth, classify)
        guessing += _error(usual, truth, classify)
    return error / guessing if guessing else 1.0


def _look_up_table(values: Array, targets: Array, classify: bool) -> tuple[Array, Array]:
    """The distinct values, and the commonest class or mean measurement at each."""
    known, codes = np.unique(values, return_inverse=True)
    if not classify:
        return known, np.bincount(codes, targets) / np.bincount(codes)
    n_classes = int(targets.max()) + 1
    cells, counts = np.unique(codes * n_classes + targets.astype(np.intp), return_counts=True)
    cells = cells[np.argsort(-counts, kind="stable")]
    return known, cells[np.unique(cells // n_classes, return_index=True)[1]] % n_classes


def _interpolate(values: Array, known: Array, labels: Array, truth: Array) -> Array:
    """Values beyond the known range cannot be judged, so they count as met."""
    guesses = np.interp(values, np.nan_to_num(known, nan=np.inf), labels, left=np.nan, right=np.nan)
    return np.where(np.isnan(guesses), truth, guesses)


def _error(guesses: Array | float, truth: Array, classify: bool) -> float:
    return float(np.sum(guesses != truth if classify else (guesses - truth) ** 2))

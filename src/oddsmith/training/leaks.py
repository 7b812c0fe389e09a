"""Find a column that gives the label away, which usually means that it was recorded after the outcome."""

import shlex

import numpy as np
import polars as pl

from oddsmith.support.errors import DataError
from oddsmith.support.types import Array
from oddsmith.training.problem import Problem

LEAST_TO_NOTE, LEAST_VALIDATED = 30, 100  # validation rows; only the latter can stop a run
LEAST_EXCEPTIONS = 10  # a few rows outside the commonest class can line up with a column by chance
SCREENED_ROWS = 2000
FEW_ROWS = 8
# A column's error as a share of a constant guess's: mistakes for classes, squared error for a measurement.
PERFECT, NEARLY_FOR_CLASSES, NEARLY_FOR_MEASUREMENTS, WORTH_A_CLOSER_LOOK = 1e-12, 0.05, 0.001, 0.25
_KEEPING = {"number": "--number", "date": "--number", "category": "--category", "text": "--text"}
# A punctuation mark counts as a word, and so does each letter of a script that is written without spaces.
_WORD = r"[\w--\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]+|\S"
ROWS_FOR_WORDS, ROWS_FOR_MARKER, MOST_MARKERS = 600, 8, 40


def check_leaks(problem: Problem) -> list[str]:
    """Stop at a column that predicts the label perfectly, unless its kind was declared. Note one that nearly does."""
    columns = [column for column in problem.schema.columns if column.kind != "ignored"]
    validated = np.count_nonzero(problem.folds >= 0)
    if len(columns) < 2 or validated < LEAST_TO_NOTE:
        return []
    nearly = NEARLY_FOR_CLASSES if problem.classes else NEARLY_FOR_MEASUREMENTS
    sample = _screened_rows(problem)
    ranks = np.unique(problem.targets[sample], return_inverse=True)[1]  # unlike the labels, these have no outliers
    by_chance = _disorder(np.arange(len(sample)), ranks, problem)
    n_exceptions = np.count_nonzero(_exceptions(problem))
    is_beyond_chance = validated >= LEAST_VALIDATED and n_exceptions >= LEAST_EXCEPTIONS
    perfect, notes = [], []
    for column in columns:
        cells, share = problem.rows.get_column(column.name), 1.0
        if column.kind == "text" and problem.classes:
            share = _error_share_of_words(cells, sample[:ROWS_FOR_WORDS], problem)
        values = _values(cells, sample)
        if _disorder(values, ranks, problem) <= WORTH_A_CLOSER_LOOK * by_chance or _marks(values, ranks):
            share = min(share, _error_share(cells, problem))
        if share <= PERFECT and is_beyond_chance and not column.declared:
            perfect.append(column)
        elif share <= nearly:
            notes.append(
                f"Column {column.name!r} by itself predicts the label perfectly, or nearly so. "
                f"If it is not known before the outcome, pass --drop {shlex.quote(column.name)}."
            )
    if perfect:
        dropping = " ".join(f"--drop {shlex.quote(column.name)}" for column in perfect)
        keeping = " ".join(f"{_KEEPING[column.kind]} {shlex.quote(column.name)}" for column in perfect)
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
    """A shuffled sample in which rare classes are well represented."""
    random, exceptions = np.random.default_rng(0), _exceptions(problem)
    sides = np.flatnonzero(exceptions), np.flatnonzero(~exceptions)
    chosen = [random.choice(side, min(len(side), SCREENED_ROWS), replace=False) for side in sides]
    return random.permutation(np.concatenate(chosen))


def _values(cells: pl.Series, rows: Array | slice) -> Array:
    """The cells as numbers that can be sorted: a missing number is infinity, and a level is its rank."""
    return np.fmin(cells.to_numpy()[rows], np.inf) if cells.dtype.is_numeric() else cells[rows].rank("dense").to_numpy()


def _disorder(values: Array, ranks: Array, problem: Problem) -> float:
    """A quick screen for leaks: sort the rows by `values`, and guess each label's rank by the one before it.

    Returns the error of those guesses, less that of a perfect ordering.
    """
    ordered = ranks[values.argsort()]
    return _error(ordered[:-1], ordered[1:], bool(problem.classes)) - int(ranks.max())


def _marks(values: Array, ranks: Array) -> bool:
    """Whether the commonest value, such as a blank, comes with one label only, and that label with no other value."""
    distinct, counts = np.unique(values, return_counts=True)
    marked = values == distinct[counts.argmax()]
    return bool(np.mean(marked == (ranks == ranks[marked.argmax()])) > 1 - NEARLY_FOR_CLASSES)


def _error_share_of_words(texts: pl.Series, sample: Array, problem: Problem) -> float:
    """Like `_error_share`, for a decision list that is learnt on the `sample`.

    A few words each mark one class, and the rows that have none of them are all of a default class.
    """
    classes = problem.targets.astype(np.intp)
    found = _words(texts[sample]).with_columns(label=pl.col("row").replace_strict(range(len(sample)), classes[sample]))
    found = found.filter(pl.col("label").n_unique().over("word") == 1)
    left = np.ones(len(sample), bool)
    markers: dict[str, int] = {}
    while len(np.unique(classes[sample][left])) > 1:
        counts = found.group_by("word", "label").len().sort("len", "word", descending=True)
        if not counts.height or counts["len"][0] < ROWS_FOR_MARKER or len(markers) == MOST_MARKERS:
            return 1.0
        word, markers[word], _ = counts.row(0)
        left[found.filter(word=word)["row"]] = False
        found = found.filter(left[found["row"]])
    guesses = np.full(len(texts), classes[sample][left.argmax()])
    found = _words(texts).filter(pl.col("word").is_in(list(markers)))
    for word, label in reversed(markers.items()):
        guesses[found.filter(word=word)["row"]] = label
    return _error(guesses, classes, classify=True) / max(int(_exceptions(problem).sum()), 1)


def _words(texts: pl.Series) -> pl.DataFrame:
    """Each `row` and each distinct `word` in it."""
    words = texts.str.to_lowercase().str.extract_all(_WORD).list.unique()
    return words.alias("word").to_frame().with_row_index("row").explode("word", empty_as_null=False)


def _error_share(cells: pl.Series, problem: Problem) -> float:
    """The column's error on validation rows, as a share of a constant guess's."""
    ordered, classify = cells.dtype.is_numeric(), bool(problem.classes)
    values, targets, folds = _values(cells, slice(None)), problem.targets, problem.folds
    usual = _usual(targets, classify)
    error = guessing = 0.0
    for fold in np.unique(folds[folds >= 0]):
        if (held := folds == fold).all():
            continue
        known, labels = _look_up_table(values[~held], targets[~held], classify)
        asked, truth = values[held], targets[held]
        if not ordered:
            places = np.searchsorted(known[:-1], asked)
            rare = targets[~held][np.bincount(values[~held])[values[~held]] == 1]  # a new level is most like these
            guesses = np.where(known[places] == asked, labels[places], _usual(rare, classify) if len(rare) else usual)
        else:
            guesses = _nearest_class(known, labels, asked, truth) if classify else _interpolate(known, labels, asked)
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


def _nearest_class(known: Array, labels: Array, asked: Array, truth: Array) -> Array:
    """Where only a few rows fall between two known values, a threshold may lie anywhere, so either class counts."""
    above = np.searchsorted(known[:-1], asked)
    below = np.maximum(above - 1, 0)
    between = (known[below] < asked) & (asked < known[above])
    nearest = np.where(asked <= known[below] / 2 + known[above] / 2, below, above)
    narrow = between & (np.bincount(above, between)[above] <= FEW_ROWS)
    either = (labels[below] == truth) | (labels[above] == truth)
    return np.where(narrow & either, truth, labels[np.where(known[above] == asked, above, nearest)])


def _interpolate(known: Array, labels: Array, asked: Array) -> Array:
    """Along the line through the two nearest known values, which follows a copy of the label beyond their range too."""
    if len(known) < 2:
        return np.full(len(asked), labels[0])
    above = np.searchsorted(known[1:-1], asked) + 1
    with np.errstate(all="ignore"):
        rise = (asked - known[above - 1]) / (known[above] - known[above - 1])
    return labels[above - 1] + np.nan_to_num(rise, nan=1.0, posinf=1.0) * (labels[above] - labels[above - 1])


def _error(guesses: Array | float, truth: Array, classify: bool) -> float:
    return float(np.count_nonzero(guesses != truth) if classify else np.square(guesses - truth).sum())

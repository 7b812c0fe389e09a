"""Choose the penalties, the mix of n-grams and the pairs, by validation loss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from oddsmith.core import progress
from oddsmith.data.names import name_key
from oddsmith.features.encoder import Strengths
from oddsmith.features.table.numbers import Curve
from oddsmith.features.table.pairs import Pair
from oddsmith.model.recipe.design import Design, Encoded
from oddsmith.model.recipe.pairing import choose_pairs, clearly_better
from oddsmith.model.recipe.penalties import changed, first_strengths, groups_of, stiff_strengths
from oddsmith.model.recipe.validation import Trial, Validation, encode_folds
from oddsmith.optimize.solve import Fit
from oddsmith.tuning.search import search

# The factor between strengths tried, and the relative fall in loss that is worth another step.
FOR_TABLES, FOR_BOTH = (3.0, 3e-4), (6.0, 2e-3)
FOR_TEXT = (6.0, 1e-2)  # a temperature makes up for most of a wrong penalty
MOST_SMOOTHED = 24  # each curve costs a trial


@dataclass
class Choice:
    trial: Trial
    mix: int = 0
    pairs: tuple[Pair, ...] = ()
    fold: int = 0  # whose pairs these are
    losses: list[float] = field(default_factory=list)  # of every trial, in order


def tune(design: Design, n_folds: int, *, curves_and_pairs: bool) -> Choice:
    """A fit with text costs many without, so the other columns choose their penalties first, by themselves."""
    choice, first = None, first_strengths(design.problem)
    if design.fixed:
        choice, encodings = _tune_table(design.without_text(), n_folds, first, curves_and_pairs)
    if design.corpora or not choice:
        choice, encodings = _tune_text(design, n_folds, choice.trial.strengths if choice else first)
    if not curves_and_pairs:
        return choice
    with progress.stage("Trying pairs"):
        return _with_pairs(design, choice, encodings)


def _tune_table(design: Design, n_folds: int, first: Strengths, smoothing: bool) -> tuple[Choice, list[Encoded]]:
    with progress.stage("Tuning penalties"):
        encodings, losses = encode_folds(design, n_folds, 0), list[float]()
        groups = groups_of(encodings[0].features)
        starts = [first, stiff_strengths(design.problem)] if "curve" in groups else [first]
        choice = Choice(_best_trial(design, encodings, groups, starts, (), losses), losses=losses)
    if not smoothing:
        return choice, encodings
    with progress.stage("Smoothing curves"):
        return _with_smoothing(design, choice, encodings), encodings


def _tune_text(design: Design, n_folds: int, first: Strengths) -> tuple[Choice, list[Encoded]]:
    with progress.stage("Tuning the text's penalty"):
        encodings, losses = encode_folds(design, n_folds, 0), list[float]()
        choice = Choice(_best_trial(design, encodings, ["text"], [first], (), losses), losses=losses)
    for mix in range(1, design.n_mixes):
        with progress.stage("Weighing phrases"):
            mixed = encode_folds(design, n_folds, mix)
            trial = _best_trial(design, mixed, [], [choice.trial.strengths], choice.trial.fits, losses)
        if trial.loss < choice.trial.loss:
            choice, encodings = replace(choice, trial=trial, mix=mix), mixed
    return choice, encodings


def _with_smoothing(design: Design, choice: Choice, encodings: list[Encoded]) -> Choice:
    """One jagged column can weaken the penalty that all curves share, so each in turn is tried with a stronger one."""
    best = choice.trial
    curves = [encoder.name for encoder in design.fixed if isinstance(encoder, Curve) and encoder.n_ramps]
    if not 1 < len(curves) <= MOST_SMOOTHED or best.strengths.curve >= stiff_strengths(design.problem).curve:
        return choice
    validation, least_gain = Validation(design, encodings), FOR_TABLES[1]
    for name in sorted(curves, key=name_key):  # the order of the columns must not matter
        trial = validation.trial(best.strengths._replace(smoothed=best.strengths.smoothed | {name}), best.fits)
        choice.losses.append(trial.loss)
        if trial.loss < best.loss * (1 - least_gain):
            best = trial
    return replace(choice, trial=best)


def _with_pairs(design: Design, choice: Choice, encodings: list[Encoded]) -> Choice:
    """Each fold picks its own pairs. If that helps, the model keeps those that the other folds agree with most."""
    without = choice.trial
    by_fold = choose_pairs(design, encodings, without.fits)
    if not any(by_fold):
        return choice
    encodings = encode_folds(design, len(by_fold), choice.mix, by_fold)
    trial = _best_trial(design, encodings, ["pair"], [without.strengths], without.fits, choice.losses)
    if not clearly_better(design.problem, trial.held_out, than=without.held_out):
        return choice
    votes = Counter(pair.name for pairs in by_fold for pair in pairs)
    fold = max(range(len(by_fold)), key=lambda fold: sum(votes[pair.name] for pair in by_fold[fold]))
    return replace(choice, trial=trial, pairs=by_fold[fold], fold=fold)


def _best_trial(
    design: Design,
    encodings: list[Encoded],
    groups: list[str],
    starts: list[Strengths],
    fits: Sequence[Fit],
    losses: list[float],
) -> Trial:
    """Vary the strengths of `groups` from the best of `starts`, adding each trial's loss to `losses`.

    The first trial's fits begin from `fits`, and each later one's from the best so far.
    """
    validation = Validation(design, encodings)
    best: Trial | None = None

    @cache
    def loss_at(point: tuple[float, ...]) -> float:
        nonlocal best
        trial = validation.trial(changed(starts[0], groups, point), best.fits if best else fits)
        losses.append(trial.loss)
        if best is None or max(trial.loss, validation.least_loss) < best.loss:
            best = trial
        return max(trial.loss, validation.least_loss)

    start = min((tuple(getattr(strengths, group) for group in groups) for strengths in starts), key=loss_at)
    search(loss_at, start, *(FOR_TABLES if not design.corpora else FOR_BOTH if design.fixed else FOR_TEXT))
    assert best is not None
    return best

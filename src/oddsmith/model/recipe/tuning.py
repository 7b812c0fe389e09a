"""Choose the penalties, the curves to smooth, the pairs and the mix of n-grams, by validation loss."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from oddsmith.core import progress
from oddsmith.core.threads import parallel_map
from oddsmith.features.table.pairs import Pair
from oddsmith.model.recipe.design import Design, Encoded
from oddsmith.model.recipe.pairing import choose_pairs
from oddsmith.model.recipe.penalties import Strengths, first_strengths, groups_of, stiff_strengths
from oddsmith.model.recipe.smoothing import noisiest_first
from oddsmith.model.recipe.validation import Trial, Validation
from oddsmith.optimize.solve import Fit
from oddsmith.tuning.search import search


class Stride(NamedTuple):
    factor: float  # between the strengths tried
    least_gain: float  # the relative fall in loss that is worth another step


FOR_TABLES, FOR_BOTH = Stride(3.0, 3e-4), Stride(6.0, 2e-3)
FOR_TEXT = Stride(6.0, 1e-2)  # a temperature makes up for most of a wrong penalty


class Choice(NamedTuple):
    """All that the last fit needs to know."""

    strengths: Strengths
    pairs: tuple[Pair, ...] = ()
    mix: int = 0
    start: Fit | None = None


class Tuned(NamedTuple):
    choice: Choice
    trial: Trial
    losses: list[float]  # of every trial, in order


def tune(design: Design, n_folds: int) -> Tuned:
    """A fit with text costs many without, so the other columns are settled first, by themselves."""
    problem, losses, mix = design.problem, list[float](), 0
    pairs: list[tuple[Pair, ...]] = [()] * n_folds
    if design.fixed:
        encoded = design.encode()
        best = _tune_table(design, encoded, n_folds, losses)
        if not design.plain:
            best, pairs = _try_pairs(design, encoded, best, losses)
    if design.corpora:
        best, mix = _tune_text(design, pairs, best.strengths if design.fixed else first_strengths(problem), losses)
    votes = Counter(pair.name for own in pairs for pair in own)  # the fold that the others agree with most is kept
    fold = max(range(n_folds), key=lambda fold: sum(votes[pair.name] for pair in pairs[fold]))
    choice = Choice(best.strengths, pairs[fold], mix, best.fits[fold] if best.fits else None)
    return Tuned(choice, best._replace(fits=()), losses)


def _tune_table(design: Design, encoded: Encoded, n_folds: int, losses: list[float]) -> Trial:
    with progress.stage("Tuning penalties"):
        problem, groups = design.problem, groups_of(encoded.features)
        validation, stiff = Validation(problem, [encoded] * n_folds), stiff_strengths(problem)
        tried = [validation.trial(first_strengths(problem))]
        tried += [validation.trial(stiff, tried[0].fits)] if "curve" in groups else []
        best = _search(validation, groups, tried, FOR_TABLES, losses)
    if best.strengths.by_group["curve"] >= stiff.by_group["curve"]:
        return best
    with progress.stage("Smoothing curves"):  # one jagged column can weaken the penalty that all curves share
        curves = noisiest_first(problem, encoded, best)
        smoothed, too_many = 0, len(curves)
        while (count := (smoothed + too_many) // 2) > smoothed:
            trial = validation.trial(best.strengths._replace(smoothed=frozenset(curves[:count])), best.fits)
            losses.append(trial.loss)
            best, smoothed, too_many = (trial, count, too_many) if trial.loss < best.loss else (best, smoothed, count)
    return best


def _try_pairs(
    design: Design, encoded: Encoded, without: Trial, losses: list[float]
) -> tuple[Trial, list[tuple[Pair, ...]]]:
    """Each fold picks its own. Having stood out from chance on its training rows, they need only a little proof."""
    with progress.stage("Trying pairs"):
        if pairs := choose_pairs(design, encoded, without.fits):
            validation = Validation(design.problem, [design.encode(own) for own in pairs])
            first = validation.trial(without.strengths, list(map(_widened, without.fits, pairs)))
            best = _search(validation, ["pair"], [first], FOR_TABLES, losses)
            if best.clearly_beats(without, design.problem):
                return best, pairs
    return without, [()] * len(without.fits)


def _widened(fit: Fit, pairs: tuple[Pair, ...]) -> Fit:
    """The same model, with weights of 0 for the pairs."""
    return fit._replace(weights=np.pad(fit.weights, ((0, sum(pair.n_terms for pair in pairs)), (0, 0))))


def _tune_text(
    design: Design, pairs: list[tuple[Pair, ...]], first: Strengths, losses: list[float]
) -> tuple[Trial, int]:
    """The best trial and its mix. A fit to text keeps one thread busy, so trials go two at a time."""

    def validation_of(mix: int) -> Validation:
        return Validation(design.problem, list(map(partial(design.encode, mix=mix), pairs, words)))

    def remix(strengths: Strengths) -> list[Trial]:
        return [validation_of(mix).trial(strengths) for mix in range(1, design.n_mixes)]

    with progress.stage("Tuning the text's penalty"):
        stride = FOR_BOTH if design.fixed else FOR_TEXT
        words = [design.words(fold) for fold in range(len(pairs))]
        validation = validation_of(0)
        tried = parallel_map(partial(validation.trial, apart=True), [first, first.scaled(stride.factor, ["text"])])
        leader = min(tried, key=lambda trial: trial.loss)._replace(fits=())
        jobs = (lambda: [_search(validation, ["text"], tried, stride, losses)]), partial(remix, leader.strengths)
        (best,), remixed = parallel_map(call, jobs)
        losses += [trial.loss for trial in remixed]
        mix = int(np.argmin([trial.loss for trial in (leader, *remixed)]))
        if mix and best.strengths != leader.strengths:
            remixed[mix - 1] = validation_of(mix).trial(best.strengths)
            losses.append(remixed[mix - 1].loss)
        return (remixed[mix - 1], mix) if mix and remixed[mix - 1].loss < best.loss else (best, 0)


def _search(
    validation: Validation, groups: list[str], tried: list[Trial], stride: Stride, losses: list[float]
) -> Trial:
    """Vary the strengths of `groups`, from the best of the trials `tried`, which it takes out of that list."""

    def point_of(trial: Trial) -> tuple[float, ...]:
        return tuple(trial.strengths.by_group[group] for group in groups)

    def key(point: Iterable[float]) -> tuple[float, ...]:
        return tuple(round(math.log(strength), 6) for strength in point)

    def credible(trial: Trial) -> float:
        return max(trial.loss, validation.least_loss)

    def loss_at(point: tuple[float, ...]) -> float:
        nonlocal best
        if key(point) in known:
            return known[key(point)]
        trial = validation.trial(best.strengths.changed(groups, point), best.fits)
        losses.append(trial.loss)
        best = min(best, trial, key=credible)
        return credible(trial)

    best, known = min(tried, key=credible), {key(point_of(trial)): credible(trial) for trial in tried}
    losses += [trial.loss for trial in tried]
    tried.clear()  # their fits can be large
    search(loss_at, point_of(best), *stride)
    return best

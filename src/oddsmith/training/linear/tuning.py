"""Choose the penalties, the curves to smooth, the pairs and the mix of n-grams, by validation loss."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from oddsmith.features.table.pairs import Pair
from oddsmith.features.text.corpus import MIXES
from oddsmith.features.text.encoder import Mix
from oddsmith.optimize.solve import Fit
from oddsmith.support import progress
from oddsmith.support.threads import parallel_map
from oddsmith.training.design import Design, Encoded
from oddsmith.training.linear.pairing import choose_pairs
from oddsmith.training.linear.penalties import Strengths, first_strengths, groups_of, stiff_strengths
from oddsmith.training.linear.smoothing import noisiest_first
from oddsmith.training.linear.validation import Trial, Validation
from oddsmith.tuning.search import search


class Stride(NamedTuple):
    factor: float  # between the strengths tried
    least_gain: float  # the relative fall in loss that is worth another step


FOR_TABLES, FOR_BOTH = Stride(3.0, 3e-4), Stride(6.0, 2e-3)
FOR_TEXT = Stride(6.0, 1e-2)  # a temperature makes up for most of a wrong penalty
ROWS_FOR_SMOOTHING = 200  # to validate on; fewer cannot tell the curves apart


class Choice(NamedTuple):
    """All that the last fit needs to know."""

    strengths: Strengths
    pairs: tuple[Pair, ...] = ()
    mix: Mix = MIXES[0]
    start: Fit | None = None


class Tuned(NamedTuple):
    choice: Choice
    trial: Trial
    losses: Sequence[float] = ()  # of every trial, in order


class Tuner:
    """Each stage goes on from the best trial of the last."""

    def __init__(self, design: Design, n_folds: int) -> None:
        self._design, self._problem, self._n_folds = design, design.problem, n_folds
        self._pairs: list[tuple[Pair, ...]] = [()] * n_folds  # each fold picks its own
        self._mix = MIXES[0]
        self._losses: list[float] = []

    def tune(self) -> Tuned:
        """A fit with text costs many without, so the other columns are settled first, by themselves."""
        design, strengths = self._design, first_strengths(self._problem)
        if design.fixed:
            encoded = design.encode()
            best = self._tune_table(encoded, strengths)
            if not design.plain:
                best = self._try_pairs(encoded, best)
            strengths = best.strengths
        if design.corpora:
            with progress.stage("Tuning the text's penalty"):
                best = self._tune_text(strengths)
        votes = Counter(pair.name for pairs in self._pairs for pair in pairs)
        most_agreed = max(range(self._n_folds), key=lambda fold: sum(votes[pair.name] for pair in self._pairs[fold]))
        choice = Choice(best.strengths, self._pairs[most_agreed], self._mix, best.fits[most_agreed])
        return Tuned(choice, best._replace(fits=()), self._losses)

    def _tune_table(self, encoded: Encoded, first: Strengths) -> Trial:
        groups, stiff = groups_of(encoded.features), stiff_strengths(self._problem, encoded.features)
        with progress.stage("Tuning penalties"):
            validation = Validation(self._problem, [encoded] * self._n_folds)
            tried = [validation.trial(first)]
            if stiff.of(groups) != first.of(groups):
                tried.append(validation.trial(stiff, tried[0].fits))
            best = self._search(validation, groups, tried, FOR_TABLES)
        if len(best.rows) < ROWS_FOR_SMOOTHING or best.strengths.by_group["curve"] >= stiff.by_group["curve"]:
            return best
        with progress.stage("Smoothing curves"):
            return self._smooth(validation, noisiest_first(self._problem, encoded, best), best)

    def _smooth(self, validation: Validation, curves: list[str], best: Trial) -> Trial:
        """One jagged column can weaken the penalty that all curves share. Bisection finds how many need a stronger."""
        enough, too_many = 0, len(curves)
        while too_many - enough > 1:
            count = (enough + too_many) // 2
            trial = validation.trial(best.strengths._replace(smoothed=frozenset(curves[:count])), best.fits)
            self._losses.append(trial.loss)
            if trial.loss < best.loss:
                best, enough = trial, count
            else:
                too_many = count
        return best

    def _try_pairs(self, encoded: Encoded, without: Trial) -> Trial:
        """Having stood out from chance on the training rows, they need only a little more proof."""
        with progress.stage("Trying pairs"):
            if not (pairs := choose_pairs(self._design, encoded, without.fits)):
                return without
            validation = Validation(self._problem, list(map(self._design.encode, pairs)))
            tried = [validation.trial(without.strengths, list(map(_widened, without.fits, pairs)))]
            best = self._search(validation, ["pair"], tried, FOR_TABLES)
        if not best.clearly_beats(without, self._problem):
            return without
        self._pairs = pairs
        return best

    def _tune_text(self, first: Strengths) -> Trial:
        """A fit to text keeps one thread busy, so trials go two at a time: the other mix beside the search."""
        design, problem = self._design, self._problem
        stride = FOR_BOTH if design.fixed else FOR_TEXT
        folds = [(pairs, design.words(fold)) for fold, pairs in enumerate(self._pairs)]

        def encode(mix: Mix) -> list[Encoded]:
            return [design.encode(pairs, words, mix) for pairs, words in folds]

        def with_other_mix(strengths: Strengths) -> Trial:
            return Validation(problem, encode(MIXES[1])).trial(strengths)

        encodings, stronger = encode(MIXES[0]), first.scaled(stride.factor, ["text"])
        validation = Validation(problem, encodings)
        jobs = [lambda: validation.trial(first), lambda: Validation(problem, encodings).trial(stronger)]
        tried = parallel_map(call, jobs)
        search_on = partial(self._search, validation, ["text"], tried, stride)
        if not any(corpus.has_mix for corpus in design.corpora.values()):
            return search_on()
        leader = min(tried, key=lambda trial: trial.loss)._replace(fits=())
        best, remixed = parallel_map(call, [search_on, partial(with_other_mix, leader.strengths)])
        if remixed.loss < leader.loss and best.strengths != leader.strengths:  # the search has moved on
            remixed = with_other_mix(best.strengths)
        self._losses.append(remixed.loss)
        if remixed.loss < best.loss:
            best, self._mix = remixed, MIXES[1]
        return best

    def _search(self, validation: Validation, groups: list[str], tried: list[Trial], stride: Stride) -> Trial:
        """Vary the strengths of `groups`, from the best of the trials `tried`. Empties that list, to free the fits."""

        def credible_loss(trial: Trial) -> float:
            return max(trial.loss, validation.least_loss)

        best = min(tried, key=credible_loss)
        known = [(trial.strengths.of(groups), credible_loss(trial)) for trial in tried]
        self._losses += [trial.loss for trial in tried]
        tried.clear()

        def loss_at(point: tuple[float, ...]) -> float:
            nonlocal best
            for other, loss in known:
                if all(map(math.isclose, point, other)):
                    return loss
            trial = validation.trial(best.strengths.changed(groups, point), best.fits)
            self._losses.append(trial.loss)
            best = min(best, trial, key=credible_loss)
            return credible_loss(trial)

        search(loss_at, best.strengths.of(groups), *stride)
        return best


def _widened(fit: Fit, pairs: tuple[Pair, ...]) -> Fit:
    """The same model, with weights of 0 for the pairs."""
    return fit._replace(weights=np.pad(fit.weights, ((0, sum(pair.n_terms for pair in pairs)), (0, 0))))

"""Choose the penalties, the curves to smooth, the pairs and the mix of n-grams, by validation loss."""

import math
from collections import Counter
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from oddsmith.features.features import Features
from oddsmith.features.table.pairs import Pair
from oddsmith.features.text.corpus import MIXES
from oddsmith.features.text.encoder import Mix
from oddsmith.features.words import Words
from oddsmith.optimize.solve import Fit
from oddsmith.support import progress
from oddsmith.support.threads import parallel_map
from oddsmith.training.design import Design, Encoded
from oddsmith.training.linear.folds import FoldFits
from oddsmith.training.linear.pairing import choose_pairs
from oddsmith.training.linear.penalties import Strengths, first_strengths, groups_of, stiff_strengths
from oddsmith.training.linear.smoothing import noisiest_first
from oddsmith.training.validation import Trial, Validation, best_of
from oddsmith.tuning.search import search


class Stride(NamedTuple):
    factor: float  # between the strengths tried
    least_gain: float  # the relative fall in loss that is worth another step


FOR_TABLES, FOR_BOTH = Stride(3.0, 3e-4), Stride(6.0, 2e-3)
FOR_TEXT = Stride(6.0, 1e-2)  # a temperature makes up for most of a wrong penalty
FOR_MEANING = Stride(3.0, 2e-3)
ROWS_FOR_SMOOTHING = 200  # to validate on; fewer cannot tell the curves apart


class Choice(NamedTuple):
    """All that the last fit needs to know."""

    strengths: Strengths
    pairs: tuple[Pair, ...] = ()
    mix: Mix = MIXES[0]
    start: tuple[Fit, Features] | None = None  # a fold's fit


class Tuner:
    """Each stage goes on from the best trial of the last."""

    def __init__(self, design: Design, validation: Validation) -> None:
        self._design, self._problem, self._validation = design, design.problem, validation
        self._pairs: list[tuple[Pair, ...]] = [() for _ in validation.folds]  # each fold picks its own
        self._words: list[list[Words]] = [[] for _ in validation.folds]
        self._mix = MIXES[0]

    def tune(self) -> tuple[Choice, Trial[Strengths]]:
        """A fit with text costs many without, so the other columns are settled first, by themselves."""
        design, folds, strengths = self._design, self._validation.folds, first_strengths(self._problem)
        if design.table(0):
            encodings = [design.encode(fold) for fold in folds]
            best = self._tune_table(encodings, strengths)
            if design.style.curves:
                best = self._try_pairs(encodings, best)
            strengths = best.setting
        if design.corpora:
            with progress.stage("Tuning the text's penalty"):
                best = self._tune_text(strengths)
        if self._problem.meanings:
            with progress.stage("Weighing meaning against words"):
                best = self._tune_meaning(best)
        votes = Counter(pair.name for pairs in self._pairs for pair in pairs)
        most_agreed = max(folds, key=lambda fold: sum(votes[pair.name] for pair in self._pairs[fold]))
        pairs = self._pairs[most_agreed]
        start = best.fits[most_agreed], design.features(most_agreed, pairs, self._words[most_agreed])
        return Choice(best.setting, pairs, self._mix, start), best._replace(fits=())

    def _tune_table(self, encodings: list[Encoded], first: Strengths) -> Trial[Strengths]:
        groups, stiff = groups_of(encodings[0].features), stiff_strengths(self._problem, encodings[0].features)
        with progress.stage("Tuning penalties"):
            folds = FoldFits(self._validation, encodings)
            tried = [folds.trial(first)]
            if stiff.of(groups) != first.of(groups):
                tried.append(folds.trial(stiff, tried[0].fits))
            best = self._search(folds, groups, tried, FOR_TABLES)
        if len(best.scores) < ROWS_FOR_SMOOTHING or best.setting.by_group["curve"] >= stiff.by_group["curve"]:
            return best
        with progress.stage("Smoothing curves"):
            return self._smooth(folds, noisiest_first(self._validation, encodings[0], best), best)

    def _smooth(self, folds: FoldFits, curves: list[str], best: Trial[Strengths]) -> Trial[Strengths]:
        """One jagged column can weaken the penalty that all curves share. Bisection finds how many need a stronger."""
        enough, too_many = 0, len(curves)
        while too_many - enough > 1:
            count = (enough + too_many) // 2
            trial = folds.trial(best.setting._replace(smoothed=frozenset(curves[:count])), best.fits)
            if self._validation.record(trial).credible_loss < best.credible_loss:
                best, enough = trial, count
            else:
                too_many = count
        return best

    def _try_pairs(self, encodings: list[Encoded], without: Trial[Strengths]) -> Trial[Strengths]:
        """Add the pairs that each fold's training rows suggest, and keep them if they clearly lower the loss."""
        with progress.stage("Trying pairs"):
            if not (pairs := choose_pairs(self._design, encodings, without.fits)):
                return without
            folds = FoldFits(self._validation, list(map(self._design.encode, self._validation.folds, pairs)))
            tried = [folds.trial(without.setting, list(map(_widened, without.fits, pairs)))]
            best = self._search(folds, ["pair"], tried, FOR_TABLES)
        if not self._validation.clearly_beats(best, without):
            return without
        self._pairs = pairs
        return best

    def _tune_text(self, first: Strengths) -> Trial[Strengths]:
        """A fit to text keeps one thread busy, so trials go two at a time: the other mix beside the search."""
        design, validation = self._design, self._validation
        stride = FOR_BOTH if design.table(0) else FOR_TEXT
        self._words = [design.words(fold) for fold in validation.folds]

        def encode(mix: Mix) -> list[Encoded]:
            return [design.encode(fold, self._pairs[fold], self._words[fold], mix) for fold in validation.folds]

        def with_other_mix(strengths: Strengths) -> Trial[Strengths]:
            return FoldFits(validation, encode(MIXES[1])).trial(strengths)

        encodings, stronger = encode(MIXES[0]), first.scaled(stride.factor, ["text"])
        folds = FoldFits(validation, encodings)
        jobs = [lambda: folds.trial(first), lambda: FoldFits(validation, encodings).trial(stronger)]
        tried = parallel_map(call, jobs)
        search_on = partial(self._search, folds, ["text"], tried, stride)
        if not any(corpus.has_mix for corpus in design.corpora.values()):
            return search_on()
        leader = best_of(tried)._replace(fits=())
        best, remixed = parallel_map(call, [search_on, partial(with_other_mix, leader.setting)])
        if remixed.credible_loss < leader.credible_loss and best.setting != leader.setting:  # the search has moved on
            remixed = with_other_mix(best.setting)
        if validation.record(remixed).credible_loss < best.credible_loss:
            best, self._mix = remixed, MIXES[1]
        return best

    def _tune_meaning(self, best: Trial[Strengths]) -> Trial[Strengths]:
        """The first steps up and down are taken side by side."""
        design, validation, stride = self._design, self._validation, FOR_MEANING
        encodings = [design.encode(fold, self._pairs[fold], self._words[fold], self._mix) for fold in validation.folds]
        beside = [best.setting.scaled(factor, ["meaning"]) for factor in (stride.factor, 1 / stride.factor)]
        tried = parallel_map(lambda strengths: FoldFits(validation, encodings).trial(strengths, best.fits), beside)
        return self._search(FoldFits(validation, encodings), ["meaning"], [best, *tried], stride)

    def _search(
        self, folds: FoldFits, groups: list[str], tried: list[Trial[Strengths]], stride: Stride
    ) -> Trial[Strengths]:
        """Vary the strengths of `groups`, from the best of the trials `tried`. Empties that list, to free the fits."""
        best = best_of([self._validation.record(trial) for trial in tried])
        known = [(trial.setting.of(groups), trial.credible_loss) for trial in tried]
        tried.clear()

        def loss_at(point: tuple[float, ...]) -> float:
            nonlocal best
            for other, loss in known:
                if all(map(math.isclose, point, other)):
                    return loss
            trial = self._validation.record(folds.trial(best.setting.changed(groups, point), best.fits))
            best = best_of([best, trial])
            return trial.credible_loss

        search(loss_at, best.setting.of(groups), *stride)
        return best


def _widened(fit: Fit, pairs: tuple[Pair, ...]) -> Fit:
    """The same model, with weights of 0 for the pairs."""
    return fit._replace(weights=np.pad(fit.weights, ((0, sum(pair.n_terms for pair in pairs)), (0, 0))))

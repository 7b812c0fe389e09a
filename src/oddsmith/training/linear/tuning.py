"""Choose the terms, their penalties and the mix of n-grams, by validation loss."""

import math
from functools import partial
from operator import call
from typing import NamedTuple

from oddsmith.features.features import Features
from oddsmith.features.table.choosing import MAX_CURVES
from oddsmith.features.text.corpus import MIXES
from oddsmith.features.text.encoder import Mix
from oddsmith.features.words import Words
from oddsmith.optimize.solve import Fit
from oddsmith.support import progress
from oddsmith.support.threads import parallel_map
from oddsmith.training.design import NOTHING, Additions, Design, Encoded
from oddsmith.training.linear.folds import TOL, FoldFits, carried_over
from oddsmith.training.linear.named_pairs import named_pairs
from oddsmith.training.linear.penalties import AT_C_1, Strengths, first_strengths, groups_of
from oddsmith.training.linear.search.finding import Found, find_terms, suits_search
from oddsmith.training.validation import Trial, Validation, best_of
from oddsmith.tuning.search import search


class Stride(NamedTuple):
    factor: float  # between the strengths tried
    least_gain: float  # the relative fall in loss that is worth another step


FOR_LINES, BESIDE_FOUND, FOR_BOTH = Stride(3.0, 3e-4), Stride(10.0, 2e-3), Stride(6.0, 2e-3)
FOR_TEXT = Stride(6.0, 1e-2)  # a temperature makes up for most of a wrong penalty
FOR_MEANING = Stride(3.0, 2e-3)
_TOL_BESIDE_FOUND = 1e-3


class Choice(NamedTuple):
    """All that the last fit needs to know."""

    strengths: Strengths
    added: Additions = NOTHING
    mix: Mix = MIXES[0]
    start: tuple[Fit, Features] | None = None  # a fold's fit
    gain_of_pairs: float = 0.0  # the share of the validation loss that the pairs that were found take away


class Tuner:
    """Tunes the table, then the words, then the embeddings. Each stage goes on from the best trial of the last."""

    def __init__(self, design: Design, validation: Validation) -> None:
        self._design, self._problem, self._validation = design, design.problem, validation
        self._added = {fold: Additions(named_pairs(design, fold)) for fold in (*validation.folds, None)}
        self._gain_of_pairs = 0.0
        self._start: tuple[Fit, Features] | None = None  # for the last fit, if there is a better one than a fold's
        self._words: list[list[Words]] = [[] for _ in validation.folds]
        self._mix = MIXES[0]

    def tune(self) -> tuple[Choice, Trial[Strengths]]:
        """A fit with text costs many without, so the other columns are settled first, by themselves."""
        design, strengths = self._design, first_strengths(self._problem)
        if design.table(0):
            best = self._tune_table(strengths)
            strengths = best.setting
        if design.corpora:
            with progress.stage("Tuning the text's penalty"):
                best = self._tune_text(strengths)
        if self._problem.meanings:
            with progress.stage("Weighing meaning against words"):
                best = self._tune_meaning(best)
        start = best.fits[0], design.features(0, self._added[0], self._words[0])
        start = self._start if self._start and not design.corpora else start
        return Choice(best.setting, self._added[None], self._mix, start, self._gain_of_pairs), best._replace(fits=())

    def _tune_table(self, first: Strengths) -> Trial[Strengths]:
        if suits_search(self._design):
            with progress.stage("Finding curves and pairs"):
                found = find_terms(self._design, self._validation)
            if found:
                with progress.stage("Tuning penalties"):
                    return self._tune_found(found, first)
        with progress.stage("Tuning penalties"):
            folds, groups = self._fold_fits(self._added, TOL)
            tried = [folds.trial(first)]
            if (n_lines := sum(encoder.is_line for encoder in self._design.table(0))) > MAX_CURVES:
                # On many rows a weak penalty can be tripled to no effect, so a search would not find its way here.
                tried.append(folds.trial(first.scaled(3 ** round(math.log(n_lines / 10, 3))), tried[0].fits))
            return self._search(folds, groups, tried, FOR_LINES)

    def _fold_fits(self, added: dict[int | None, Additions], tol: float) -> tuple[FoldFits, list[str]]:
        """The folds with these additions, and the groups of penalty that have terms in any of them."""
        encodings = self._design.each(lambda fold: self._design.encode(fold, added[fold]), self._validation.folds)
        groups = [group for group in AT_C_1 if any(group in groups_of(own.features) for own in encodings)]
        return FoldFits(self._validation, encodings, tol), groups

    def _tune_found(self, found: dict[int | None, Found], first: Strengths) -> Trial[Strengths]:
        """The pairs are kept if they clearly lower the loss, and the curves if they lower it at all."""
        validation, named = self._validation, self._added

        def added(*dropped: str) -> dict[int | None, Additions]:
            return {fold: own.without(dropped).beside(named[fold]) for fold, own in found.items()}

        def without(*dropped: str) -> tuple[FoldFits, Trial[Strengths]]:
            fewer = self._fold_fits(added(*dropped), _TOL_BESIDE_FOUND)[0]
            starts = list(map(carried_over, best.fits, folds.features, fewer.features))
            return fewer, validation.record(fewer.trial(best.setting, starts))

        self._added = added()
        folds, groups = self._fold_fits(self._added, _TOL_BESIDE_FOUND)
        others = [group for group in groups if group not in ("curve", "pair")]  # the search set those two's penalties
        starts = [found[fold].start(features) for fold, features in enumerate(folds.features)]
        tried = [folds.trial(first.scaled(BESIDE_FOUND.factor, ["linear"]), starts)]
        best = self._search(folds, others, tried, BESIDE_FOUND)
        fewer, additive = without("pair") if any(own.pairs or own.grids for own in found.values()) else (folds, best)
        if validation.clearly_beats(best, additive):
            self._gain_of_pairs = 1 - best.loss / additive.loss
            if found[None].weights:
                features = self._design.features(None, self._added[None])
                self._start = found[None].start(features), features
            return best
        folds, best, self._added = fewer, additive, added("pair")
        fewer, straight = without("pair", "curve")
        if best.credible_loss < straight.credible_loss:
            return best
        self._added = added("pair", "curve")
        return self._search(fewer, others, [straight], FOR_LINES)

    def _tune_text(self, first: Strengths) -> Trial[Strengths]:
        """A fit to text keeps one thread busy, so trials go two at a time: the other mix beside the search."""
        design, validation = self._design, self._validation
        stride = FOR_BOTH if design.table(0) else FOR_TEXT
        self._words = [design.words(fold) for fold in validation.folds]

        def encode(mix: Mix) -> list[Encoded]:
            return [design.encode(fold, self._added[fold], self._words[fold], mix) for fold in validation.folds]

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
        encodings = [design.encode(fold, self._added[fold], self._words[fold], self._mix) for fold in validation.folds]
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

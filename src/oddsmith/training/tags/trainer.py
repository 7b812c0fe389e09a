"""Tune the penalties that all tags share, fit each tag on all rows, and set the thresholds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddsmith.analysis.evaluation.calibration import MIN_ROWS
from oddsmith.analysis.evaluation.tags import TagEvaluation, TagOutcomes, TagTally, tag_losses
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.data.notes import Notes
from oddsmith.features.assembly import basis_of, encode_blocks
from oddsmith.features.features import Features
from oddsmith.features.text.corpus import CHARACTER_LENGTHS, MIXES
from oddsmith.features.words import Words
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.summary import Fitting, TrainingCurve
from oddsmith.optimize.one_vs_rest import OneVsRest
from oddsmith.optimize.solve import Fit
from oddsmith.support import progress
from oddsmith.support.terminal import listed
from oddsmith.support.threads import parallel_map, serial_blas
from oddsmith.support.types import Array
from oddsmith.training.design import Design, style_for
from oddsmith.training.linear.penalties import Strengths, first_strengths, given_strengths, groups_of
from oddsmith.training.splitting import FEWEST_TO_VALIDATE, deal_into_parts
from oddsmith.training.tags.decisions import Calibration, HeldOut, tune_thresholds
from oddsmith.training.tags.problem import TagProblem, TrainedTags
from oddsmith.training.tags.terms import learn_terms, pruned
from oddsmith.tuning.search import search
from oddsmith.tuning.splits import folds_needed

_ENOUGH_ROWS = 5000  # to validate on; a rare tag's threshold needs many
_ENOUGH_EXCEPTIONS = 1000  # to compare penalties on: tags that a row has, or lacks, where most rows do not
_TOL, _TEXT_TOL = 1e-3, 4e-2  # of a fold's fit
_STRIDE, _LEAST_GAIN = 4.0, 5e-3
_MANY_TEXTS = 10_000  # from here on, character 4-grams alone do as well as 3- to 5-grams, at a third of the cost
_MIX_FOR_MANY = (*MIXES[1][:3], 0.425)
_TEXT_STRENGTH_PER_ROW, _TEXT_STRENGTHS = 1.25e-5, (0.01, 1.0)  # where the search starts


class _Encoded(NamedTuple):
    features: Features
    tags: OneVsRest


class _FoldFit(NamedTuple):
    fits: Sequence[Fit]  # one for each tag
    scores: Array  # of the rows that the fold held out


class _Trial(NamedTuple):
    strengths: Strengths
    scores: Array  # of the validation rows, before any calibration
    calibration: Calibration
    loss: float
    folds: Sequence[_FoldFit]


def train(problem: TagProblem) -> TrainedTags:
    options, design = problem.options, _TagDesign(problem)
    strengths = _first_strengths(problem) if options.C is None else given_strengths(options.C)
    held_out = np.full(problem.truth.shape, np.nan, np.float32)
    calibration, thresholds, evaluation, losses = Calibration(), np.full(problem.n_outputs, 0.5), None, []
    with serial_blas():
        if problem.truth[problem.folds >= 0].any():
            with progress.stage("Tuning penalties"):
                validation = _Validation(problem, design)
                best = validation.search(strengths) if options.C is None else validation.trial(strengths)
            strengths, losses = best.strengths, validation.losses
            calibration, thresholds = validation.decisions(best, slice(None))
            held_out[validation.rows], evaluation = validation.evaluate(best, thresholds)
            del validation, best
        with progress.stage("Fitting all rows"):
            features, tags = design.encode(None)
            fits = tags.fit(strengths.on_terms(features), options.tol)
    weights, intercept = _stacked(fits)
    weights = (weights * calibration.factor).astype(np.float32 if design.has_text else np.float64)
    encoders = (Words(own.column, pruned(own.text)) if isinstance(own, Words) else own for own in features.encoders)
    predictor = LinearPredictor(Features(tuple(encoders)), weights, calibration(intercept))
    fitting = Fitting(
        "logistic regression for each tag",
        _settings(features, strengths),
        max(fit.gap for fit in fits),
        all(fit.converged for fit in fits),
        TrainingCurve("trial", "validation loss", np.arange(1.0, len(losses) + 1), np.array(losses))
        if losses[1:]
        else None,
    )
    return TrainedTags(
        problem,
        predictor,
        held_out,
        evaluation is not None,
        fitting,
        _notes(problem),
        thresholds=thresholds,
        validation=evaluation,
    )


class _TagDesign:
    """A table's terms are those of one label. A text's are chosen by the tags, from each fold's own rows."""

    def __init__(self, problem: TagProblem) -> None:
        many = len(problem.truth) >= _MANY_TEXTS
        self._problem, self._mix = problem, _MIX_FOR_MANY if many else MIXES[1]
        lengths = (4, 4) if many else CHARACTER_LENGTHS
        self._design = Design(problem, style_for(problem), word_counts=problem.options.is_plain, characters=lengths)
        self.has_text = bool(self._design.corpora)

    def encode(self, fold: int | None) -> _Encoded:
        problem, table = self._problem, self._design.table(fold)
        weights = problem.weights if fold is None else problem.weights * (problem.folds != fold)
        corpora = self._design.corpora.items()
        texts = {name: learn_terms(corpus, problem.truth, weights, self._mix) for name, corpus in corpora}
        features = Features((*table, *problem.meanings, *(Words(name, own.encoder) for name, own in texts.items())))
        blocks = [*encode_blocks(table, problem.rows, Notes()), *self._design.meaning_blocks]
        matrix = Matrix([*blocks, *(Sparse(own.rows) for own in texts.values())], basis_of(features.encoders))
        even = np.ones((Features((*table, *problem.meanings)).n_terms, problem.n_outputs), np.float32)
        variances = np.vstack([even, *(own.variances for own in texts.values())])
        return _Encoded(features, OneVsRest(matrix, problem.truth, weights, variances))


class _Validation:
    """Each fold's encoding of the rows, and the fits of all the tags outside it."""

    def __init__(self, problem: TagProblem, design: _TagDesign) -> None:
        enough = math.inf if problem.options.held_out else _ENOUGH_ROWS
        self._problem, self._folds = problem, range(folds_needed(problem.folds, None, enough))
        if not problem.truth[np.isin(problem.folds, self._folds)].any():
            self._folds = range(problem.folds.max() + 1)
        held = [np.flatnonzero(problem.folds == fold) for fold in self._folds]
        self.rows = np.concatenate(held)
        self.losses: list[float] = []
        self._encoded = parallel_map(design.encode, self._folds)
        self._held = [encoded.tags.matrix.take(rows) for encoded, rows in zip(self._encoded, held, strict=True)]
        weights = problem.weights[self.rows]
        self._truth, self._weights = problem.truth[self.rows], (weights / weights.mean()).astype(np.float32)
        self._tol = _TEXT_TOL if design.has_text else _TOL
        self._calibrates = design.has_text and problem.options.C is None and len(self.rows) >= MIN_ROWS

    def trial(self, strengths: Strengths) -> _Trial:
        """Fit every fold at these strengths, and judge them."""
        return self._judge(strengths, self._fit(strengths, self._folds))

    def search(self, first: Strengths) -> _Trial:
        """A few folds can choose the penalties. The others, which the thresholds need, are fitted once."""
        sizes = np.cumsum([held.n_rows for held in self._held])
        exceptions = (self._truth != (self._problem.base_rates > 0.5)).sum(axis=1).cumsum()[sizes - 1]
        few = self._folds[: np.searchsorted(exceptions, _ENOUGH_EXCEPTIONS) + 1]
        groups, best = groups_of(self._encoded[0].features), self._judge(first, self._fit(first, few))
        known = {first.of(groups): best.loss}

        def loss_at(point: tuple[float, ...]) -> float:
            nonlocal best
            if point not in known:
                strengths = first.changed(groups, point)
                trial = self._judge(strengths, self._fit(strengths, few, best.folds))
                known[point], best = trial.loss, min(best, trial, key=lambda own: own.loss)
            return max(known[point], 1 / len(best.scores))  # so few rows cannot vouch for less

        search(loss_at, first.of(groups), _STRIDE, _LEAST_GAIN)
        self.losses = list(known.values())
        if others := self._folds[len(few) :]:
            return self._judge(best.strengths, [*best.folds, *self._fit(best.strengths, others)])
        return best

    def _fit(self, strengths: Strengths, folds: range, starts: Sequence[_FoldFit] = ()) -> list[_FoldFit]:
        def run(fold: int) -> _FoldFit:
            features, tags = self._encoded[fold]
            own = starts[fold].fits if starts else ()
            fits = tags.fit(strengths.on_terms(features), self._tol, certified=False, starts=own)
            weights, intercept = _stacked(fits)
            return _FoldFit(fits, self._held[fold].product(weights) + intercept)

        return parallel_map(run, folds)

    def _judge(self, strengths: Strengths, folds: Sequence[_FoldFit]) -> _Trial:
        """`folds` are the first few, or all."""
        scores = np.concatenate([fold.scores for fold in folds], dtype=np.float32)
        held = HeldOut(scores, self._truth[: len(scores)], self._weights[: len(scores)])
        calibration = Calibration.shared(held) if self._calibrates else Calibration()
        loss = np.average(tag_losses(calibration(scores), held.truth), weights=held.weights)
        return _Trial(strengths, scores, calibration, float(loss), folds)

    def decisions(self, trial: _Trial, rows: Array | slice) -> tuple[Calibration, Array]:
        """The calibration and the thresholds that these of the validation rows suggest."""
        held = HeldOut(trial.scores[rows], self._truth[rows], self._weights[rows])
        calibration = trial.calibration.for_each_tag(held) if self._calibrates else trial.calibration
        return calibration, tune_thresholds(held._replace(scores=calibration(held.scores)))

    def evaluate(self, trial: _Trial, reported: Array) -> tuple[Array, TagEvaluation]:
        """The calibrated scores, and how they fare. No row is judged by a calibration or threshold that it shaped."""
        problem, rows = self._problem, self.rows
        groups = problem.groups[rows]
        parts = problem.folds[rows] if len(self._folds) > 1 else deal_into_parts(groups)
        scores, thresholds = np.empty_like(trial.scores), np.empty(trial.scores.shape)

        def decide(part: int) -> None:
            inside = parts == part
            calibration, thresholds[inside] = self.decisions(trial, ~inside)
            scores[inside] = calibration(trial.scores[inside])

        parallel_map(decide, np.unique(parts))
        targets = np.pad(self._truth, ((0, 0), (0, 1)))  # no tag is unseen
        outcomes = TagOutcomes.of(scores, targets, problem.weights[rows], thresholds)
        tally = TagTally(problem.classes, problem.base_rates, reported)
        tally.add(outcomes._replace(groups=groups, counts=problem.counts[rows]))
        return scores, tally.evaluation(crossed=len(self._folds) > 1)


def _first_strengths(problem: TagProblem) -> Strengths:
    for_text = np.clip(_TEXT_STRENGTH_PER_ROW * len(problem.truth), *_TEXT_STRENGTHS) * problem.weights.mean()
    return first_strengths(problem).changed(["text", "meaning"], [float(for_text)] * 2)


def _stacked(fits: Sequence[Fit]) -> tuple[Array, Array]:
    return np.hstack([fit.weights for fit in fits]), np.concatenate([fit.intercept for fit in fits])


def _settings(features: Features, strengths: Strengths) -> dict[str, float | int | str]:
    first, *others = groups_of(features) or ["text"]
    names = {"C": first} | {f"C for {group} terms": group for group in others}
    return {**{name: 1 / strengths.by_group[group] for name, group in names.items()}, "terms": features.n_terms}


def _notes(problem: TagProblem) -> tuple[str, ...]:
    counts, tags = problem.truth.sum(axis=0), np.array(problem.classes)
    rare, constant = counts < FEWEST_TO_VALIDATE, counts == len(problem.truth)
    remarks = {
        f"Too rare to validate, with under {FEWEST_TO_VALIDATE} rows, though still learnt": rare,
        "On every row, and so always predicted": constant,
    }
    return tuple(f"{remark}: {listed(tags[own].tolist(), 10)}." for remark, own in remarks.items() if own.any())

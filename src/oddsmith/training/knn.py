"""`--model knn`: a calibrated vote of the nearest training rows."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from oddsmith.analysis.evaluation.calibration import MIN_ROWS, fit_temperature
from oddsmith.analysis.evaluation.metrics import Outcomes
from oddsmith.core.probabilities import probabilities
from oddsmith.data.notes import Notes
from oddsmith.learners.neighbors.index import Index, Neighbors
from oddsmith.model.predictors.examples import keep
from oddsmith.model.predictors.neighbors import NeighborsPredictor, Vote
from oddsmith.model.summary import Curve, Fitting
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array
from oddsmith.training.design import plain_features
from oddsmith.training.problem import Problem, Trained
from oddsmith.tuning.search import search

MOST_NEIGHBORS = 128  # that tuning tries
_TUNING_ROWS, _CACHED_ROWS = 5000, 512
_ONE_HOLDOUT_FROM = 20_000  # rows
_START = (8.0, 4.0, 0.25)  # k, sharpness and smoothing
_LEAST_GAIN = 2e-3
_HOLDS_ROWS = "A k-NN model file holds the training rows. Share it only with those who may see them."


def train(problem: Problem) -> Trained:
    options, n_rows = problem.options, len(problem.targets)
    if options.k and options.k > n_rows:
        raise OptionError(f"{options.spelled('k')} is more than the {n_rows:,} training rows. Ask for fewer.")
    features = plain_features(problem)
    only_text = set(problem.schema.kinds().values()) - {"ignored"} == {"text"}
    metric = options.metric or ("cosine" if only_text else "euclidean")
    weights = problem.weights / problem.weights.mean()
    vote = Vote(options.k or min(int(_START[0]), n_rows), *_START[1:], problem.base_rates)
    held_out, curve = np.full((n_rows, problem.n_outputs), np.nan), None
    tuned = bool((problem.folds >= 0).any())
    if tuned:
        with progress.stage("Finding neighbours"):
            validation = _Validation(problem, features.explicit(problem.rows, Notes()), weights, metric)
            vote, curve = validation.tune(vote)
            held_out = validation.held_out(vote)
        vote = _calibrate(problem, vote, held_out)
    settings: dict[str, float | int | str] = {
        "k": vote.k,
        "metric": metric,
        "sharpness": vote.sharpness,
        "smoothing": vote.smoothing,
    }
    return Trained(
        NeighborsPredictor(features, keep(problem.rows), problem.targets, weights, metric, vote),
        vote.calibrated(held_out),
        tuned=tuned,
        fit=Fitting("nearest neighbours", settings, curve=curve),
        notes=(_HOLDS_ROWS,),
    )


def _calibrate(problem: Problem, vote: Vote, held_out: Array) -> Vote:
    known = ~np.isnan(held_out[:, 0])
    n_rows = np.count_nonzero(known)
    if not problem.classes or n_rows < MIN_ROWS:
        return vote
    scores, classes, weights = held_out[known], problem.targets[known].astype(np.intp), problem.weights[known]

    def vote_at(settings: tuple[float, ...]) -> Vote:
        temperature, root_odds = settings  # so that a step moves the noise twice as far as the temperature
        return replace(vote, temperature=temperature, noise=max(root_odds**2 / (1 + root_odds**2), 1 / n_rows))

    @cache
    def own_chances(temperature: float) -> Array:
        return probabilities(temperature * scores)[np.arange(n_rows), classes]

    def loss_at(settings: tuple[float, ...]) -> float:
        trial = vote_at(settings)
        chances = (1 - trial.noise) * own_chances(trial.temperature) + trial.noise * trial.base_rates[classes]
        return -float(np.average(np.log(chances), weights=weights))

    return vote_at(search(loss_at, (fit_temperature(scores, classes, weights), 0.05), factor=1.2).best)


class _Validation:
    """An index of each fold's training rows. They are shuffled, so that a list cut short among ties is a fair one."""

    def __init__(self, problem: Problem, points: Array | CSR, weights: Array, metric: str) -> None:
        self.problem, self.points, self.weights = problem, points, weights
        folds = problem.affordable_folds(_ONE_HOLDOUT_FROM)
        order = np.random.default_rng(problem.options.seed).permutation(len(folds))
        splits = [(order[folds[order] != fold], order[folds[order] == fold]) for fold in np.unique(folds[folds >= 0])]
        self.splits = [(Index(points[voters], metric), voters, asked) for voters, asked in splits]

    def tune(self, start: Vote) -> tuple[Vote, Curve | None]:
        """One search serves every setting that is tried."""
        problem, given = self.problem, self.problem.options.k
        most = min(given or MOST_NEIGHBORS, *(index.n_rows for index, _, _ in self.splits))
        parts = []
        for index, voters, asked in self.splits:
            sample = asked[: _TUNING_ROWS // len(self.splits)]
            distances, rows = index.nearest(self.points[sample], most)
            parts.append((sample, distances, voters[rows]))
        asked, distances, rows = map(np.concatenate, zip(*parts, strict=True))
        spans = (slice(*span) for span in even_ranges(len(asked), len(asked) // _CACHED_ROWS))
        blocks = [Neighbors(asked[span], distances[span], rows[span]) for span in spans]
        targets, weights = problem.targets[asked], problem.weights[asked]

        def vote_at(settings: tuple[float, ...]) -> Vote:
            k, sharpness, smoothing = settings
            return Vote(given or min(max(round(k), 1), most), sharpness, smoothing, start.base_rates)

        def loss_at(settings: tuple[float, ...]) -> float:
            score = partial(vote_at(settings).scores, targets=problem.targets, weights=self.weights)
            scores = np.vstack(parallel_map(score, blocks))
            scores *= fit_temperature(scores, targets, weights) if problem.classes else 1.0
            return float(np.average(Outcomes.of(scores, targets, weights, start.base_rates).losses, weights=weights))

        best = search(loss_at, _START, factor=2.0, least_gain=_LEAST_GAIN).best
        if given:
            return vote_at(best), None
        counts = np.unique(np.minimum(2 ** np.arange(MOST_NEIGHBORS.bit_length()), most))
        losses = np.array(parallel_map(loss_at, [(count, *best[1:]) for count in counts]))
        return vote_at(best), Curve("k", "validation loss", counts, losses)

    def held_out(self, vote: Vote) -> Array:
        scores = np.full((len(self.weights), vote.n_outputs), np.nan)
        for index, voters, asked in self.splits:
            targets = self.problem.targets[voters]
            scores[asked] = vote.score_all(index, self.points[asked], targets, self.weights[voters])
        return scores

"""`--model knn`: a calibrated vote of the nearest training rows."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from oddsmith.analysis.evaluation.calibration import MIN_ROWS, fit_temperature
from oddsmith.analysis.evaluation.metrics import Outcomes
from oddsmith.core.probabilities import outputs_for, probabilities
from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
from oddsmith.learners.neighbors.index import Index, Neighbors
from oddsmith.learners.neighbors.shortlist import TIE
from oddsmith.learners.neighbors.votes import shares_of, tally
from oddsmith.model.predictors.examples import Examples, keep
from oddsmith.model.summary import Curve, Fitting
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array
from oddsmith.training.problem import Problem, Trained
from oddsmith.tuning.search import search

MOST_NEIGHBORS = 128  # that tuning tries
_TUNING_ROWS, _CACHED_ROWS = 5000, 512
_ONE_HOLDOUT_FROM = 20_000  # rows
_START = (8.0, 4.0, 0.25)  # k, sharpness and smoothing
_LEAST_GAIN = 2e-3
_HOLDS_ROWS = "A k-NN model file holds the training rows. Share it only with those who may see them."


@dataclass(frozen=True)
class Vote:
    """How neighbours become scores."""

    k: int
    sharpness: float  # the kth neighbour counts exp(-sharpness) times as much as one at distance 0
    smoothing: float  # how many of the nearest neighbour the base rates count as
    base_rates: Array  # each class's share; for a regression, the mean label alone
    temperature: float = 1.0
    noise: float = 0.0  # the share of labels that no neighbour foretells

    @property
    def n_outputs(self) -> int:
        return outputs_for(len(self.base_rates))

    def scores(self, found: Neighbors, targets: Array, weights: Array) -> Array:
        k = min(self.k, int(np.isfinite(found.distances[0]).sum()))
        width = k + np.count_nonzero((found.distances[:, k:] <= found.distances[:, k - 1 : k] * TIE).any(axis=0))
        distances, rows = np.ascontiguousarray(found.distances[:, :width]), np.ascontiguousarray(found.rows[:, :width])
        reach = distances[:, k - 1 : k]
        votes = np.minimum(distances, reach) - distances[:, :1]
        votes *= -self.sharpness / np.where(reach > 0, reach, 1.0)
        votes = np.exp(votes) * k * weights[rows] * shares_of(distances, k, False)
        total = votes.sum(axis=1, keepdims=True)
        n_classes = len(self.base_rates)
        if n_classes == 1:
            local = np.einsum("ij,ij->i", votes / total, targets[rows])[:, None]
        else:
            local = tally(distances, targets[rows].astype(np.intp), votes / total, n_classes)
        blend = (total * local + self.smoothing * self.base_rates) / (total + self.smoothing)
        return blend if n_classes == 1 else self.calibrated(_scores_of(np.log(blend)))

    def calibrated(self, scores: Array) -> Array:
        """A temperature sharpens the vote, and the noise keeps it from certainty."""
        if not self.noise:
            return self.temperature * scores
        sharpened = probabilities(self.temperature * scores)
        return _scores_of(np.log((1 - self.noise) * sharpened + self.noise * self.base_rates))

    def score_all(self, index: Index, queries: Array | CSR, targets: Array, weights: Array) -> Array:
        k = min(self.k, index.n_rows)
        return index.answers(queries, k, lambda found: self.scores(found, targets, weights), self.n_outputs)


def _scores_of(logs: Array) -> Array:
    return logs if logs.shape[1] > 2 else np.diff(logs)


@dataclass(frozen=True)
class NeighborsPredictor:
    features: Features
    examples: Examples
    targets: Array
    weights: Array  # with a mean of 1
    metric: str
    vote: Vote

    def __post_init__(self) -> None:
        if not self.targets.shape == self.weights.shape == (len(self.examples),) or self.vote.k < 1:
            raise ValueError("the training rows do not match their labels")
        n_classes = len(self.vote.base_rates)
        if n_classes > 1 and not np.isin(self.targets, np.arange(n_classes)).all():
            raise ValueError("a training row has an unknown class")

    @property
    def n_outputs(self) -> int:
        return self.vote.n_outputs

    @cached_property
    def _index(self) -> Index:
        return Index(self.features.explicit(self.examples.rows(), Notes()), self.metric)

    def scores(self, rows: Any, notes: Notes) -> Array:
        return self.vote.score_all(self._index, self.features.explicit(rows, notes), self.targets, self.weights)

    def neighbors(self, rows: Any, notes: Notes, most: int = 5) -> tuple[Array, Array]:
        """The distances to each row's nearest voters, and their positions in `examples.rows()` and `targets`."""
        return self._index.nearest(self.features.explicit(rows, notes), min(most, self.vote.k))


def train(problem: Problem) -> Trained:
    from oddsmith.training.design import plain_features  # here, so that predicting need not import the solvers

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

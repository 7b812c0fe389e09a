"""`--model knn`: a calibrated vote of the nearest training rows."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from oddsmith.analysis.evaluation.calibration import MIN_ROWS, fit_temperature
from oddsmith.core.probabilities import probabilities
from oddsmith.data.notes import Notes
from oddsmith.learners.neighbors.index import Index, Neighborhoods
from oddsmith.model.predictors.examples import keep
from oddsmith.model.predictors.neighbors import NeighborsPredictor, Vote
from oddsmith.model.summary import Fitting, TrainingCurve
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array
from oddsmith.training.design import Design
from oddsmith.training.population import as_rates
from oddsmith.training.problem import Problem, Trained
from oddsmith.training.validation import Calibrate, Trial, Validation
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
    design, validation = Design.of_lines(problem, compress=True), Validation.affordable(problem, _ONE_HOLDOUT_FROM)
    (features,) = design.for_each_fold(lambda own: own, [None])
    only_text = set(problem.schema.kinds().values()) - {"ignored"} == {"text"}
    metric = options.metric or ("cosine" if only_text else "euclidean")
    targets, weights = as_rates(problem.family, problem.targets, problem.weights, problem.offsets)
    weights, k = weights / weights.mean(), options.k or min(int(_START[0]), n_rows)
    vote = Vote(k, *_START[1:], problem.base_rates, response=problem.response)
    trial, curve = None, None
    if validation.folds:
        with progress.stage("Finding neighbours"):
            points = design.for_each_fold(lambda own: own.explicit(problem.rows, Notes()), validation.folds)
            voters = _Voters(validation, points, targets, weights, metric)
            vote, curve = voters.tune(vote)
            scores = np.concatenate([voters.scores(vote, fold) for fold in validation.folds])
        vote = _calibrate(validation, vote, scores)
        trial = validation.judge(vote, vote.calibrated(scores) + problem.offsets_at(validation.rows))
    positions = None if len(problem.positions) == problem.as_read.shape[0] else problem.positions
    settings: dict[str, float | int | str] = {
        "k": vote.k,
        "metric": metric,
        "sharpness": vote.sharpness,
        "smoothing": vote.smoothing,
    }
    return Trained(
        problem,
        NeighborsPredictor(features, keep(problem.rows), targets, weights, metric, vote, positions),
        validation.held_out(trial),
        tuned=trial is not None,
        fit=Fitting("nearest neighbours", settings, curve=curve),
        notes=(_HOLDS_ROWS,),
    )


def _calibrate(validation: Validation, vote: Vote, scores: Array) -> Vote:
    """The vote with the temperature and the label noise of least held-out log loss."""
    problem, n_rows = validation.problem, len(scores)
    if not problem.classes or n_rows < MIN_ROWS:
        return vote
    classes, weights = problem.targets[validation.rows].astype(np.intp), problem.weights[validation.rows]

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


class _Voters:
    """An index of each fold's training rows. They are shuffled, so that a list cut short among ties is a fair one."""

    def __init__(
        self, validation: Validation, points: list[Array | CSR], targets: Array, weights: Array, metric: str
    ) -> None:
        self.validation, self.points, self.targets, self.weights = validation, points, targets, weights
        folds = validation.problem.folds
        self.order = np.random.default_rng(validation.problem.options.seed).permutation(len(folds))
        self.rows = [self.order[folds[self.order] != fold] for fold in validation.folds]
        self.indexes = [Index(own[rows], metric) for own, rows in zip(points, self.rows, strict=True)]

    def scores(self, vote: Vote, fold: int) -> Array:
        """The scores of the rows that the fold holds out."""
        asked, voters = self.points[fold][self.validation.held[fold]], self.rows[fold]
        return vote.score_all(self.indexes[fold], asked, self.targets[voters], self.weights[voters])

    def tune(self, start: Vote) -> tuple[Vote, TrainingCurve | None]:
        """One search for neighbours, on a sample of the validation rows, serves every setting that is tried."""
        problem, n_folds = self.validation.problem, len(self.indexes)
        given = problem.options.k
        most = min(given or MOST_NEIGHBORS, *(index.n_rows for index in self.indexes))
        sample = self.validation.sampled(self.order, _TUNING_ROWS // n_folds)
        found = [
            index.nearest(own[held], most)
            for index, own, held in zip(self.indexes, self.points, sample.held, strict=True)
        ]
        distances = np.concatenate([own for own, _ in found])
        rows = np.concatenate([voters[places] for voters, (_, places) in zip(self.rows, found, strict=True)])
        spans = (slice(*span) for span in even_ranges(len(rows), len(rows) // _CACHED_ROWS))
        blocks = [Neighborhoods(sample.rows[span], distances[span], rows[span]) for span in spans]

        def vote_at(settings: tuple[float, ...]) -> Vote:
            k, sharpness, smoothing = settings
            return replace(start, k=given or min(max(round(k), 1), most), sharpness=sharpness, smoothing=smoothing)

        def trial(settings: tuple[float, ...]) -> Trial[Vote]:
            score = partial(vote_at(settings).scores, targets=self.targets, weights=self.weights)
            scores = np.vstack(parallel_map(score, blocks)) + problem.offsets_at(sample.rows)
            return sample.judge(vote_at(settings), scores, Calibrate.TEMPERATURE)

        best = search(lambda at: sample.record(trial(at)).credible_loss, _START, 2.0, _LEAST_GAIN).best
        if given:
            return vote_at(best), None
        counts = np.unique(np.minimum(2 ** np.arange(MOST_NEIGHBORS.bit_length()), most))
        losses = [own.loss for own in parallel_map(trial, [(count, *best[1:]) for count in counts])]
        return vote_at(best), TrainingCurve("k", "validation loss", counts, np.array(losses))

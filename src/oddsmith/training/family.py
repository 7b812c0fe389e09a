"""Choose a regression's family, and Tweedie's power, on the validation rows."""

import math

import numpy as np

from oddsmith.core.families import Binomial, Family, Gamma, Poisson, Squared, Tweedie, tweedie
from oddsmith.support import progress
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array
from oddsmith.training.design import Design, style_for
from oddsmith.training.linear.folds import FoldFits, count_folds
from oddsmith.training.linear.penalties import first_strengths
from oddsmith.training.problem import Problem
from oddsmith.training.validation import Validation, best_of

POWERS = tuple(np.linspace(1.1, 1.9, 9).round(1).tolist())
_LIKE_POISSON, _LIKE_GAMMA = 1.2, 1.5  # powers up to which, and from which, the simpler family is used
_SUMMED_ROWS, _TERMS = 400, 24
_TOL = 1e-2
_EVIDENCE = 3.0  # in units of log likelihood, that a spread which grows with the mean must gain over a constant one


def with_best_family(problem: Problem) -> Problem:
    """`choose_family`, for a trainer that has no linear design of its own to try the families on."""
    return choose_family(Design(problem, style_for(problem))).problem if _is_open(problem) else problem


def _is_open(problem: Problem) -> bool:
    """Whether the family is still to be chosen. A plain fit at a given C stays least squares, as users expect."""
    options = problem.options
    if problem.classes or problem.family_is_settled or not (problem.folds >= 0).any():
        return False
    is_textbook = options.is_plain and options.C is not None
    return options.family == "tweedie" or (
        options.family == "auto" and not is_textbook and problem.label_summary.span[0] >= 0
    )


def choose_family(design: Design) -> Design:
    """The family whose spread suits the labels best, unless another's estimates have clearly less squared error."""
    if not _is_open(problem := design.problem):
        return design
    with progress.stage("Choosing the family"), serial_blas():
        trials = _Trials(design)
        if problem.options.family == "tweedie":
            return design.with_family(Tweedie(max(POWERS, key=trials.likelihood)))
        candidates = list(dict.fromkeys(_candidates(problem, trials)))
        judged = [trials.validation.judge(family, trials.estimates(family)) for family in candidates]
        kept = next(trial for trial in judged if not trials.validation.clearly_beats(best_of(judged), trial))
        return design.with_family(kept.setting)


def _candidates(problem: Problem, trials: "_Trials") -> list[Family]:
    """The families that the labels allow, in order of preference."""
    labels, (least, greatest) = problem.label_summary.values, problem.label_summary.span
    if least == greatest:
        return [problem.family]
    if greatest <= 1 and problem.offsets is None:
        return [Binomial(), Squared()]
    is_whole = not (labels % 1).any()
    are_counts = is_whole and labels[labels > 0][0] == 1
    power = POWERS[0] if are_counts else max(POWERS, key=trials.likelihood)
    if is_whole and power <= _LIKE_POISSON:
        families: list[Family] = [Poisson()]
    else:
        families = [Gamma() if least > 0 and power >= _LIKE_GAMMA else Tweedie(power), Poisson()]
    if problem.offsets is not None:
        return families
    if least > 0 and trials.likelihood(power) < trials.likelihood(0.0) + _EVIDENCE:
        return [Squared(), *families]
    return [*families, Squared()]


class _Trials:
    """Each family's estimates of the validation rows, at the penalties that tuning starts from."""

    def __init__(self, design: Design) -> None:
        problem = design.problem
        self._design, self._known = design, dict[Family, Array]()
        self.validation = Validation(problem.with_family(Squared()), count_folds(problem, bool(design.corpora)))
        self._words = [design.words(fold) for fold in self.validation.folds]

    def estimates(self, family: Family) -> Array:
        if family not in self._known:
            design = self._design.with_family(family)
            validation = Validation(design.problem, len(self._words))
            encodings = [design.encode(fold, words=words) for fold, words in enumerate(self._words)]
            trial = FoldFits(validation, encodings, _TOL).trial(first_strengths(design.problem))
            self._known[family] = design.problem.response(trial.scores)
        return self._known[family]

    def likelihood(self, power: float) -> float:
        """The log likelihood of a variance that is this power of the mean, at the best dispersion."""
        problem, rows = self.validation.problem, self.validation.rows
        targets, weights = problem.targets[rows], problem.weights[rows] / problem.weights[rows].mean()
        means = self.estimates(Poisson() if power else Squared())[:, 0]
        if targets.all():
            return _saddlepoint_likelihood(power, targets, means, weights)
        return _tweedie_likelihood(power, targets, means, weights) if targets.any() else -math.inf


def _saddlepoint_likelihood(power: float, targets: Array, means: Array, weights: Array) -> float:
    """Nelder and Pregibon's extended quasi-likelihood, which is close to the true one where no label is 0."""
    family = tweedie(power)
    dispersion = np.average(family.deviance(np.asarray(family.link(means)), targets), weights=weights)
    return float(-weights @ (math.log(max(dispersion, 1e-300)) + power * np.log(targets))) / 2


def _tweedie_likelihood(power: float, targets: Array, means: Array, weights: Array) -> float:
    """Tweedie's log likelihood, by the series of Dunn and Smyth (2005), summed for a sample of the labels above 0."""
    from scipy.optimize import minimize_scalar
    from scipy.special import gammaln, logsumexp

    shape, up, down = (2 - power) / (power - 1), 2 - power, power - 1
    exponent = weights @ (targets * means**-down / down + means**up / up)
    positive = np.flatnonzero(targets)
    sample = positive[:: len(positive) // _SUMMED_ROWS + 1]
    logs, scale = np.log(targets[sample]), weights[positive].sum() / weights[sample].sum()

    def loss(log_dispersion: float) -> float:
        likeliest = np.exp(up * logs - log_dispersion) / up  # number of gamma draws that sum to each label
        counts = np.maximum(likeliest.round() - _TERMS // 2, 1)[:, None] + np.arange(_TERMS)
        per_draw = shape * (logs - math.log(down)) - (1 + shape) * log_dispersion - math.log(up)
        series = logsumexp(counts * per_draw[:, None] - gammaln(counts + 1) - gammaln(counts * shape), axis=1)
        return float(exponent * math.exp(-log_dispersion) - scale * weights[sample] @ (series - logs))

    rough = math.log(np.average(means**up / up, weights=weights) / -math.log(np.mean(targets == 0)))
    return -float(minimize_scalar(loss, bounds=(rough - 4, rough + 2), options={"xatol": 0.01}).fun)

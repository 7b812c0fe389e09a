"""Linear models fitted by gradient descent."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from oddsmith.core.families import Logistic, Softmax, Squared
from oddsmith.core.inputs import draw_seed, regression_rows
from oddsmith.core.losses import Hinge, Loss, SquaredSigmoid
from oddsmith.core.shards import Shard
from oddsmith.learners.incremental import IncrementalClassifier, IncrementalModel, shard_of
from oddsmith.learners.linear import LinearRegressor
from oddsmith.learners.protocol import ProbabilisticClassifier, unchanged_on_error, with_settings_of
from oddsmith.optimize.descent.curves import Diagnosis
from oddsmith.optimize.descent.objective import Coefficients, MeanObjective
from oddsmith.optimize.descent.schedules import SCHEDULES
from oddsmith.optimize.descent.sgd import RateSearch, SGDRun, SGDSettings
from oddsmith.optimize.descent.steps import FULL_BATCH, NEVER
from oddsmith.optimize.descent.updates import Rule
from oddsmith.optimize.driver import minimise
from oddsmith.support.errors import ConvergenceWarning, OptionError, not_fitted
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import CSR, Array

_RULES = {"sgd": "plain", "momentum": "momentum", "nesterov": "nesterov", "adam": "adam"}
_NOISY_TOL, _EXACT_TOL = 1e-4, 1e-14
_LARGEST = 1e100
_WORTH_CHECKING = 20  # epochs on the same rows from which any run is compared with the optimum, which costs a few more
_ADVICE = {
    "too slow": "Raise max_iter or the rate, or lower tol",
    "oscillating": "Lower the rate, or choose a falling learning_rate",
    "diverging": "Lower the rate",
}


class _BaseSGD(IncrementalModel):
    """Minimises the weighted mean loss plus `alpha` times the penalty.

    Args:
        loss: "squared_error". A classifier also takes "log_loss" (its default), "hinge", "perceptron" and
            "squared_sigmoid".
        penalty: "l2", "l1", "elasticnet" or None.
        alpha: The penalty's strength: 1 / (C × the sum of the rows' weights).
        l1_ratio: The share of an "elasticnet" penalty that is L1.
        fit_intercept: Whether there is an intercept.
        solver: "sgd" for plain steps, "momentum", "nesterov" or "adam".
        batch_size: The rows in a step; None for all of them.
        eta0: The rate of textbook steps on the raw columns. None searches for one, on scaled columns.
        learning_rate: "constant", "step", "inverse_time" or "cosine". "auto" is constant if `eta0` is given.
        horizon: The schedule's length in epochs; by default 10, or 1000 steps if that is longer.
        momentum: 0.9 by default. It is also Adam's β1.
        weight_decay: Each step shrinks the weights by this times the rate, apart from the gradient.
        average: True for the mean of the weights over all steps, or the number of rows to see first. "auto" favours
            late steps, and applies if the rate is searched for and the steps are noisy.
        shuffle: Take the rows in a fresh order in each epoch.
        replace: Draw the rows with replacement.
        max_iter: The most epochs.
        tol: The relative fall in the objective that counts as progress; None runs every epoch. "auto" is 1e-14 for
            exact steps. For noisy ones it is 1e-4, and at a searched rate it waits for at least 300 steps.
        n_iter_no_change: Stop after this many epochs without progress.
        warm_start: `fit` resumes the last run.
        random_state: Seeds the order of the rows.
        class_weight: For a classifier: "balanced", or a weight for each label.

    Attributes:
        loss_curve_: The objective before training and after each epoch.
        diagnosis_: "converged", "too slow", "oscillating" or "diverging".
        eta0_: The rate that the steps start from.
        rate_search_: The search that found it, if any.
        n_iter_: The epochs of the last call.
        t_: The steps of the whole run.
    """

    _LOSSES: ClassVar[Mapping[str, Loss]]
    _run_: SGDRun

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        solver: str = "sgd",
        batch_size: int | None = 100,
        eta0: float | None = None,
        learning_rate: str = "auto",
        horizon: float | None = None,
        momentum: float | None = None,
        weight_decay: float = 0.0,
        average: bool | int | str = "auto",
        shuffle: bool = True,
        replace: bool = False,
        max_iter: int = 1000,
        tol: float | str | None = "auto",
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.loss, self.penalty, self.alpha, self.l1_ratio = loss, penalty, alpha, l1_ratio
        self.fit_intercept, self.solver, self.batch_size = fit_intercept, solver, batch_size
        self.eta0, self.learning_rate, self.horizon = eta0, learning_rate, horizon
        self.momentum, self.weight_decay, self.average = momentum, weight_decay, average
        self.shuffle, self.replace = shuffle, replace
        self.max_iter, self.tol, self.n_iter_no_change = max_iter, tol, n_iter_no_change
        self.warm_start, self.random_state = warm_start, random_state

    @property
    def diagnosis_(self) -> Diagnosis:
        if not self._has_run:
            raise not_fitted(self)
        return self._run_.diagnosis()

    def search_rate(self, X: Any, y: Any, sample_weight: Any = None) -> RateSearch:
        """The search that `fit` makes if `eta0` is None, without the fit."""
        scout = copy(self)
        shard = scout._shard(scout._training_matrix(X), y, sample_weight, resume=False)
        with serial_blas():
            search = SGDRun(replace(self._settings(scout._n_outputs), rate=None), [shard]).search
        assert search is not None
        return search

    def _publish(self, result: Coefficients) -> None:
        self.coef_, self.intercept_ = result.weights[0], result.intercept

    @property
    def _threshold(self) -> float:
        """What the run's scores must reach for the public ones to reach 0."""
        return 0.0

    def _check_convergence(self, shards: Sequence[Shard]) -> None:
        if self.tol is None:
            return
        run = self._run_
        run.compare_with_optimum(shards)
        if (diagnosis := run.diagnosis()) != "converged":
            message = f"After {self.n_iter_} epochs at a rate of {self.eta0_:g}, the descent is {diagnosis}"
            if run.attainable < run.curve[-1]:
                message += f": its objective is {run.curve[-1]:.4g}, and other weights reach {run.attainable:.4g}"
            warnings.warn(f"{message}. {_ADVICE[diagnosis]}.", ConvergenceWarning, stacklevel=4)

    def _learn(self, shards: Sequence[Shard], n_outputs: int, resume: bool, max_iter: int) -> None:
        """A run whose settings have been changed starts afresh from the weights that it had reached."""
        settings = self._settings(n_outputs)
        if hasattr(self, "coef_") and (edited := self._edits(self._run_.coefficients.shifted(-self._threshold))):
            self._run_.move_to(edited.shifted(self._threshold))
        with serial_blas():
            if resume and settings.continues(self._run_.settings):
                self._run_.adapt_to(shards)
            else:
                self._run_ = SGDRun(settings, shards, self._run_.coefficients if resume else None)
            run = self._run_
            tol: Any = self.tol
            patience = self.n_iter_no_change
            if tol == "auto":
                tol = _NOISY_TOL if run.is_noisy else _EXACT_TOL
                patience = max(patience, run.settling_epochs)
            epochs = run.epochs(shards, tol, patience)
            self.n_iter_ = minimise(epochs, tol=0, max_iter=max_iter, unit="epoch").n_iter
        if run.epochs_on_latest_rows >= _WORTH_CHECKING:
            run.compare_with_optimum(shards)
        self.t_, self.eta0_, self.rate_search_, self.loss_curve_ = run.steps, run.rate, run.search, run.curve
        self._publish(run.coefficients.shifted(-self._threshold))

    def _settings(self, n_outputs: int) -> SGDSettings:
        self._check_ranges()
        l1_ratio = {"l1": 1.0, "elasticnet": self.l1_ratio}.get(self.penalty or "", 0.0)
        alpha = float(self.alpha) if self.penalty else 0.0
        self._check_pairs(has_l1=alpha * l1_ratio > 0)
        loss = Softmax() if self.loss == "log_loss" and n_outputs > 1 else self._LOSSES[self.loss]
        order = "shuffle" if self.shuffle else "sequential"
        return SGDSettings(
            MeanObjective(loss, n_outputs, alpha * (1 - float(l1_ratio)), alpha * float(l1_ratio)),
            Rule.of(_RULES[self.solver], 0.9 if self.momentum is None else self.momentum),
            batch_size=int(self.batch_size or FULL_BATCH),
            rate=self.eta0 and float(self.eta0),
            schedule=self.learning_rate if self.learning_rate in SCHEDULES else None,
            horizon=self.horizon,
            average_after=self._average_after(),
            weight_decay=float(self.weight_decay),
            intercept=bool(self.fit_intercept),
            sampling="replace" if self.replace else order,
            seed=draw_seed(self.random_state),
        )

    def _average_after(self) -> int | None:
        if self.average == "auto":
            return None
        return int(self.average) - 1 if self.average else NEVER

    def _check_ranges(self) -> None:
        self._require_choice("loss", self._LOSSES)
        self._require_choice("penalty", ("l2", "l1", "elasticnet", None))
        self._require_choice("solver", _RULES)
        if self.learning_rate != "optimal":  # scikit-learn's name for its default
            self._require_choice("learning_rate", ("auto", *SCHEDULES))
        self._require_number("l1_ratio", 0, 1)
        for name in ("alpha", "weight_decay"):
            self._require_number(name, 0, _LARGEST)
        for name in ("max_iter", "n_iter_no_change"):
            self._require_number(name, 1, whole=True)
        if self.batch_size is not None:
            self._require_number("batch_size", 1, whole=True)
        for name in ("eta0", "horizon"):
            if getattr(self, name) is not None:
                self._require_number(name, 0, _LARGEST, above=True)
        if self.momentum is not None:
            self._require_number("momentum", 0, 0.9999)
        if self.tol not in ("auto", None):
            self._require_number("tol", 0)
        if self.average not in ("auto", False, True):
            self._require_number("average", 0, whole=True)

    def _check_pairs(self, has_l1: bool) -> None:
        constant = self.learning_rate == "constant" or (self.learning_rate not in SCHEDULES and self.eta0)
        for clash, first, second, reason in (
            (has_l1 and self.solver != "sgd", "penalty", "solver", "only plain steps keep L1's exact zeros"),
            (has_l1 and self.average not in ("auto", False), "penalty", "average", "an average loses L1's zeros"),
            (self.momentum and self.solver == "sgd", "momentum", "solver", "plain steps have no momentum"),
            (self.horizon and constant, "horizon", "learning_rate", "a constant rate has no horizon"),
            (self.replace and self.batch_size is None, "replace", "batch_size", "a full batch draws no rows"),
            (self.replace and not self.shuffle, "replace", "shuffle", "rows in order are not drawn"),
        ):
            if clash:
                one, other = (f"{name}={getattr(self, name)!r}" for name in (first, second))
                raise OptionError(f"{one} does not go with {other}: {reason}. Change one of them.")


class SGDRegressor(_BaseSGD, LinearRegressor):
    __doc__ = f"Least squares by gradient descent. {_BaseSGD.__doc__}"

    _LOSSES: ClassVar[Mapping[str, Loss]] = {"squared_error": Squared()}

    @unchanged_on_error
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more epoch, on these rows."""
        resume = self._has_run
        self._learn([self._shard(self._matrix(X, resume), y, sample_weight, resume)], 1, resume, max_iter=1)
        return self

    def _shard(self, X: Array | CSR, y: Any, sample_weight: Any, resume: bool) -> Shard:
        return shard_of(*regression_rows(X, y, sample_weight))


class SGDClassifier(_BaseSGD, IncrementalClassifier, ProbabilisticClassifier):
    __doc__ = f"""A linear classifier by gradient descent.

    With more than two classes, "log_loss" is softmax and the other losses set each class against the rest.
    {_BaseSGD.__doc__}"""

    _LOSSES: ClassVar[Mapping[str, Loss]] = {
        "log_loss": Logistic(),
        "hinge": Hinge(),
        "perceptron": Hinge(0.0),
        "squared_error": Squared(),
        "squared_sigmoid": SquaredSigmoid(),
    }

    @with_settings_of(_BaseSGD)
    def __init__(self, loss: str = "log_loss", *, class_weight: Any = None, **settings: Any) -> None:
        super().__init__(loss, **settings)
        self.class_weight = class_weight

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """Absent unless the loss fits probabilities, which is how scikit-learn's tools find out."""
        self._require_probabilities()
        return super().predict_proba

    @property
    def predict_log_proba(self) -> Callable[[Any], Array]:
        self._require_probabilities()
        return super().predict_log_proba

    def _require_probabilities(self) -> None:
        if self.loss not in ("log_loss", "squared_sigmoid"):
            raise AttributeError(f"loss={self.loss!r} gives no probabilities. Use 'log_loss', or decision_function.")

    def _log_odds(self, X: Any) -> Array:
        scores = self._scores(X)
        if self.loss == "squared_sigmoid" and scores.shape[1] > 1:
            return -np.logaddexp(0, -scores)  # each class's sigmoid, as a share of their sum
        return scores

    def _publish(self, result: Coefficients) -> None:
        self.coef_, self.intercept_ = result

    @property
    def _threshold(self) -> float:
        """Squared error fits 0 and 1, so its threshold of ½ is moved into the intercept."""
        return 0.5 if self._run_.settings.objective.is_quadratic else 0.0

"""The network as a classifier and as a regressor."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np

from oddsmith.autodiff.layers.units import ACTIVATIONS, THRESHOLD
from oddsmith.core.families import Family, Squared, family_for
from oddsmith.core.inputs import (
    WeightedRows,
    classification_rows,
    draw_seed,
    regression_rows,
    require_finite,
    rows_among,
)
from oddsmith.core.probabilities import outputs_for
from oddsmith.learners.incremental import stream_classes
from oddsmith.learners.mlp.batches import count_batches
from oddsmith.learners.mlp.network import Network
from oddsmith.learners.mlp.scaling import NetworkScaling
from oddsmith.learners.mlp.training import Descent, Limits, NetworkRun, NetworkSettings
from oddsmith.learners.protocol import (
    BaseRegressor,
    Estimator,
    ProbabilisticClassifier,
    unchanged_on_error,
    with_settings_of,
)
from oddsmith.optimize.descent.curves import Diagnosis
from oddsmith.optimize.descent.schedules import SCHEDULES, Schedule
from oddsmith.optimize.descent.updates import Rule
from oddsmith.support.errors import ConvergenceWarning, DataError, DivergenceError, OptionError, not_fitted
from oddsmith.support.types import Array
from oddsmith.tuning.splits import make_folds

AUTO_BATCH = 200
AUTO_EPOCHS, AUTO_STEPS = 10, 50  # of patience, whichever is longer: momentum alone can raise the loss for 20 steps
_JUST_POSITIVE = 1e-15  # a score that moves a probability off ½


class MLP(Estimator):
    """If some column of X is large, the network trains on a standardised copy. `coefs_` are in X's own units.

    Args:
        hidden_layer_sizes: The units in each hidden layer. `()` gives a linear model.
        activation: "relu", "tanh", "sigmoid" (or "logistic"), or "linear" (or "identity").
        solver: "adam" or "sgd".
        alpha: Each batch's summed loss gains this times half the squared weights.
        weight_decay: Each step shrinks the weights by this times the rate, as in AdamW.
        dropout: The share of hidden units that are silenced for each training row.
        batch_size: The most rows in a step; "auto" is 200 and None is all.
        learning_rate: The schedule: "constant", "step", "inverse_time" or "cosine".
        learning_rate_init: The first step's rate.
        horizon: The schedule's length in epochs.
        max_iter: The most epochs.
        shuffle: Take the rows in a fresh order in each epoch.
        random_state: Seeds the starting weights, the order of the rows and dropout.
        tol: The relative fall in the loss that counts as progress.
        warm_start: `fit` resumes the last run.
        momentum: That of "sgd".
        nesterovs_momentum: Whether "sgd" uses Nesterov's form of it.
        early_stopping: Hold rows out, stop on their loss, and keep the best epoch's weights.
        validation_fraction: The share of rows to hold out.
        beta_1: The decay of Adam's first moment.
        beta_2: The decay of Adam's second moment.
        epsilon: Added to the divisor of Adam's step.
        n_iter_no_change: Stop after this many epochs without progress; "auto" is 10, or 50 steps if that is longer.
        class_weight: For a classifier: "balanced", or a weight for each label.

    Attributes:
        coefs_: Each layer's weights, as (inputs, units).
        intercepts_: Each layer's intercepts.
        loss_curve_: Each epoch's mean training loss, with the penalty.
        validation_losses_: Each epoch's loss on the validation rows, if there are any.
        diagnosis_: "converged", "too slow", "oscillating" or "diverging".
    """

    coefs_: list[Array]
    intercepts_: list[Array]
    _run_: NetworkRun
    _scaling: NetworkScaling
    _steps_per_epoch: int  # of the first call, which fixes the schedule

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        weight_decay: float = 0.0,
        dropout: float = 0.0,
        batch_size: int | str | None = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        horizon: float = 200,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int | str = "auto",
    ) -> None:
        self.hidden_layer_sizes, self.activation = hidden_layer_sizes, activation
        self.alpha, self.weight_decay, self.dropout = alpha, weight_decay, dropout
        self.solver, self.momentum, self.nesterovs_momentum = solver, momentum, nesterovs_momentum
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.learning_rate, self.learning_rate_init, self.horizon = learning_rate, learning_rate_init, horizon
        self.batch_size, self.shuffle, self.random_state = batch_size, shuffle, random_state
        self.max_iter, self.tol, self.n_iter_no_change, self.warm_start = max_iter, tol, n_iter_no_change, warm_start
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction

    @classmethod
    def from_weights(cls, coefs: Sequence[Any], intercepts: Sequence[Any], activation: str = "threshold") -> Self:
        """A network set by hand. Each layer has weights of shape (inputs, units), and one intercept per unit."""
        model = cls(activation=activation)
        model._require_choice("activation", ACTIVATIONS)
        model.coefs_, model.intercepts_ = ([np.array(each, float) for each in part] for part in (coefs, intercepts))
        network = model._network()
        if not all(np.isfinite(array).all() for array in network.parameters):
            raise DataError("The weights hold NaN or infinity. Give finite numbers.")
        model._publish(network)
        model.hidden_layer_sizes = tuple(bias.size for bias in network.biases[:-1])
        model.n_features_in_ = len(network.weights[0])
        return model

    @unchanged_on_error
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train. Given `X_val` and `y_val`, stop early on their loss and keep the best weights."""
        if (X_val is None) != (y_val is None):
            raise OptionError("X_val and y_val go together. Pass both, or neither.")
        X = self._begin(X, sample_weight, resume=self.warm_start)
        rows = (self._rows if hasattr(self, "coefs_") else self._first_rows)(X, y, sample_weight)
        validation = None if X_val is None else self._rows(self._fitted_matrix(X_val), y_val, sample_weight_val)
        return self._train(rows, validation, once=False)

    @property
    def diagnosis_(self) -> Diagnosis:
        if not hasattr(self, "_run_"):
            raise not_fitted(self)
        return self._run_.diagnosis()

    def activations(self, X: Any) -> list[Array]:
        """Each hidden layer's values, as (rows, units): the basis functions that the network has learnt."""
        return self._network().layers(self._fitted_matrix(X), slice(-1))

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> WeightedRows:
        raise NotImplementedError

    def _first_rows(self, X: Any, y: Any, sample_weight: Any) -> WeightedRows:
        """The rows of a new fit, from which a classifier also learns its classes."""
        return self._rows(X, y, sample_weight)

    def _scores(self, X: Any) -> Array:
        return self._network().scores(self._fitted_matrix(X))

    def _network(self) -> Network:
        """Predictions come from the public weights, so that editing those has effect."""
        if not hasattr(self, "coefs_"):
            raise not_fitted(self)
        dtype = np.float32 if all(getattr(each, "dtype", None) == np.float32 for each in self.coefs_) else np.float64
        weights = tuple(np.ascontiguousarray(each, dtype) for each in self.coefs_)
        biases = tuple(np.ascontiguousarray(each, dtype).reshape(1, -1) for each in self.intercepts_)
        return Network(weights, biases, self.activation)

    def _publish(self, network: Network) -> None:
        self.coefs_, self.intercepts_ = list(network.weights), [bias[0] for bias in network.biases]
        self.n_layers_, self.n_outputs_ = len(self.coefs_) + 1, len(self.intercepts_[-1])

    def _begin(self, X: Any, sample_weight: Any, *, resume: bool) -> Any:
        """Check the settings, and convert X. An unweighted new fit skips the scan for NaN, which its loss will show."""
        self._check_settings()
        if resume and hasattr(self, "coefs_"):
            return self._fitted_matrix(X)
        return self._training_matrix(X, check_finite=sample_weight is not None)

    def _hidden(self) -> tuple[int, ...]:
        given: Any = self.hidden_layer_sizes
        sizes = tuple(given) if np.iterable(given) else (given,)
        if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
            raise OptionError(f"hidden_layer_sizes must be whole numbers above 0, such as (256, 128), not {given!r}.")
        return tuple(map(int, sizes))

    def _check_settings(self) -> None:
        self._require_choice("activation", ACTIVATIONS)
        if ACTIVATIONS[self.activation] == THRESHOLD and self._hidden():
            raise OptionError(
                "Threshold units cannot be trained: a step's gradient is zero wherever it exists, so no signal reaches "
                "their weights. Train with activation='sigmoid', a smoothed step, or set the weights with from_weights."
            )
        self._require_choice("solver", ("adam", "sgd"))
        self._require_choice("learning_rate", SCHEDULES)
        for name in ("alpha", "weight_decay", "tol"):
            self._require_number(name, 0)
        for name in ("learning_rate_init", "horizon", "epsilon"):
            self._require_number(name, 0, above=True)
        for name in ("dropout", "momentum", "beta_1", "beta_2"):
            self._require_number(name, 0, 1)
            if getattr(self, name) == 1:
                raise OptionError(f"{name} must be below 1.")
        for name, words in (("max_iter", ()), ("n_iter_no_change", ("auto",)), ("batch_size", ("auto", None))):
            if getattr(self, name) not in words:
                self._require_number(name, 1, whole=True)
        if self.early_stopping:
            self._require_number("validation_fraction", 0, 0.5, above=True)

    def _settings(self, n_rows: int, seed: int) -> NetworkSettings:
        size = AUTO_BATCH if self.batch_size == "auto" else int(self.batch_size or n_rows)
        if not hasattr(self, "_run_"):
            self._steps_per_epoch = count_batches(n_rows, size)
        schedule = Schedule.of(self.learning_rate, self.learning_rate_init, self.horizon * self._steps_per_epoch)
        if self.solver == "adam":
            rule = Rule.of("adam", self.beta_1, self.beta_2, self.epsilon)
        else:
            rule = Rule.of("nesterov" if self.nesterovs_momentum else "momentum", self.momentum)
        return NetworkSettings(
            self._family, rule, schedule, size, self.alpha, self.weight_decay, self.dropout, self.shuffle, seed
        )

    @property
    def _family(self) -> Family:
        raise NotImplementedError

    def _prepare_run(self, rows: WeightedRows, seed: int) -> None:
        """Go on with the last run if the public weights are still its own. Else start from them, or at random."""
        settings = self._settings(int(np.count_nonzero(rows.weights)), seed)
        hidden, public = self._hidden(), self._network() if hasattr(self, "coefs_") else None
        if public:
            if (trained := tuple(bias.size for bias in public.biases[:-1])) != hidden:
                raise OptionError(f"Training cannot go on with other hidden layers than {trained}. Fit a new network.")
            if self._can_continue(public, settings):
                self._run_.descent.settings = settings
                return
        scaling = NetworkScaling.of(rows, self._family, outputs_for(len(getattr(self, "classes_", ()))))
        if hidden:  # a linear model's penalty is on the raw columns, as in the linear estimators
            scaling = scaling.with_inputs(rows)
        if public:
            network = scaling.adopted(public)
        else:
            network = Network.random(rows.X.shape[1], hidden, scaling.scores, self.activation, rows.X.dtype, seed)
        self._run_, self._scaling = NetworkRun(Descent(network, settings)), scaling

    def _can_continue(self, public: Network, settings: NetworkSettings) -> bool:
        run = getattr(self, "_run_", None)
        if run is None or run.broken or run.descent.settings.rule.kind != settings.rule.kind:
            return False
        own = self._scaling.restored(run.network)
        return own.activation == public.activation and all(map(np.array_equal, own.parameters, public.parameters))

    def _hold_out(self, rows: WeightedRows, seed: int) -> tuple[WeightedRows, WeightedRows]:
        """Training rows, where those held out weigh nothing, and the rows held out."""
        require_finite(rows.X)
        usable, n_folds = np.flatnonzero(rows.weights), round(1 / self.validation_fraction)
        strata = rows.targets[usable].astype(np.intp) if self._family.has_classes else None
        held = usable[make_folds(len(usable), classes=strata, seed=seed, n_folds=n_folds) == 0]
        if len(held) == 0:
            raise DataError(f"{len(usable)} sample(s) are too few to validate on. Pass X_val, or early_stopping=False.")
        weights = rows.weights.copy()
        weights[held] = 0
        return rows._replace(weights=weights), rows.take(held)

    def _limits(self, *, once: bool) -> Limits:
        automatic = max(AUTO_EPOCHS, AUTO_STEPS // self._steps_per_epoch)
        patience = automatic if self.n_iter_no_change == "auto" else int(self.n_iter_no_change)
        return Limits(1 if once else self.max_iter, self.tol, patience)

    def _train(self, rows: WeightedRows, validation: WeightedRows | None, *, once: bool) -> Self:
        if once and self.early_stopping:
            raise OptionError("partial_fit cannot stop early. Set early_stopping=False, or use fit with warm_start.")
        seed = self._run_.descent.settings.seed if hasattr(self, "_run_") else draw_seed(self.random_state)
        if validation is None and self.early_stopping:
            rows, validation = self._hold_out(rows, seed)
        self._prepare_run(rows, seed)
        run, scaling = self._run_, self._scaling
        epochs, earlier = run.descent.epochs([scaling.standardised(rows)], rows.mean_weight), run.descent.n_epochs
        watched = None if validation is None else scaling.standardised(validation)
        run.baseline = max(run.baseline, scaling.baseline_loss(rows))
        try:
            stalled = run.advance(epochs, watched, self._limits(once=once), "learning_rate_init")
        except DivergenceError:
            require_finite(rows.X)
            raise
        self._publish(scaling.restored(run.network))
        self._describe(run, earlier)
        if not once:
            run.descent.traced = None  # its buffers can be as large as X
            if not stalled or run.descent.curve[-1] > run.loss_to_beat:
                self._warn_if_unfinished()
        return self

    def _describe(self, run: NetworkRun, earlier_epochs: int) -> None:
        units = self._scaling.scale**2
        fresh = [units * value for value in run.descent.curve[1 + earlier_epochs :]]
        self.loss_curve_: list[float] = self.loss_curve_ + fresh if earlier_epochs else fresh
        self.best_loss_: float = min(*fresh, self.best_loss_ if earlier_epochs else np.inf)
        self.validation_losses_ = [units * value for value in run.validation_losses]
        self.loss_, self.n_iter_ = fresh[-1], len(fresh)

    def _warn_if_unfinished(self) -> None:
        if (diagnosis := self.diagnosis_) != "converged":
            remedy = "Raise max_iter or" if diagnosis == "too slow" else "Lower"
            message = f"After {self.n_iter_} epochs, training is {diagnosis}. {remedy} learning_rate_init"
            warnings.warn(f"{message}, and scale the columns of X alike.", ConvergenceWarning, stacklevel=5)


class MLPClassifier(MLP, ProbabilisticClassifier):
    __doc__ = f"""A network whose output is a sigmoid for two classes and a softmax for more, trained on the log loss.

    {MLP.__doc__}"""

    @with_settings_of(MLP)
    def __init__(self, *layers: Any, class_weight: Any = None, **settings: Any) -> None:
        super().__init__(*layers, **settings)
        self.class_weight = class_weight

    @classmethod
    def from_weights(cls, coefs: Sequence[Any], intercepts: Sequence[Any], activation: str = "threshold") -> Self:
        """A network set by hand. One output gives the classes 0 and 1; more give a class each."""
        model = super().from_weights(coefs, intercepts, activation)
        if model.n_outputs_ == 2:
            raise DataError("Two classes take one output: the second class's lead. Subtract one column from the other.")
        model.classes_ = np.arange(max(model.n_outputs_, 2))
        return model

    @unchanged_on_error
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one more epoch. The first call needs `classes`: every label that will occur."""
        X = self._begin(X, sample_weight, resume=True)
        self.classes_ = stream_classes(classes, getattr(self, "classes_", None), self.class_weight)
        return self._train(self._rows(X, y, sample_weight), None, once=True)

    @property
    def _family(self) -> Family:
        return family_for(len(self.classes_))

    def _first_rows(self, X: Any, y: Any, sample_weight: Any) -> WeightedRows:
        self.classes_, rows = classification_rows(X, y, sample_weight, self.class_weight)
        return rows

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> WeightedRows:
        return rows_among(self.classes_, X, y, sample_weight, self.class_weight)

    def _scores(self, X: Any) -> Array:
        """A threshold unit fires at 0, and so does the output of a network of them."""
        scores = super()._scores(X)
        if self.activation == "threshold" and scores.shape[1] == 1:
            scores[scores == 0] = _JUST_POSITIVE
        return scores


class MLPRegressor(MLP, BaseRegressor):
    __doc__ = f"""A network with a linear output, trained on half the squared error of the standardised targets.

    {MLP.__doc__}"""

    @classmethod
    def from_weights(cls, coefs: Sequence[Any], intercepts: Sequence[Any], activation: str = "threshold") -> Self:
        model = super().from_weights(coefs, intercepts, activation)
        if model.n_outputs_ != 1:
            raise DataError(f"A regressor has one output, but the last layer has {model.n_outputs_}.")
        return model

    @unchanged_on_error
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch."""
        return self._train(self._rows(self._begin(X, sample_weight, resume=True), y, sample_weight), None, once=True)

    def predict(self, X: Any) -> Array:
        return self._scores(X)[:, 0]

    @property
    def _family(self) -> Family:
        return Squared()

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> WeightedRows:
        return regression_rows(X, y, sample_weight)

"""The perceptron."""

from collections.abc import Sequence
from typing import Any

from oddsmith.core.inputs import draw_seed
from oddsmith.core.shards import Shard
from oddsmith.learners.incremental import IncrementalClassifier
from oddsmith.learners.linear import all_finite
from oddsmith.optimize.descent.objective import Coefficients
from oddsmith.optimize.descent.perceptron import PerceptronRun
from oddsmith.optimize.driver import minimise
from oddsmith.support.errors import DataError, OptionError

_PATIENCE_ROWS = 1_000_000  # a narrow margin can keep the mistakes level for hundreds of epochs before they end


class Perceptron(IncrementalClassifier):
    """Corrects its weights on each mistake, and stops after an epoch without one. Then `separated_` is True.

    With more than two classes, a mistake raises the right class's score and lowers the highest wrong one.

    Args:
        average: Predict with the mean of the weights over all rows seen, which is far steadier where classes overlap.
        eta0: The size of a correction. It scales the weights and changes no prediction.
        fit_intercept: Whether there is an intercept.
        max_iter: The most epochs.
        tol: The relative fall in the number of mistakes that counts as progress. None never gives up.
        n_iter_no_change: Give up after this many epochs without progress; by default 5, or a million rows if longer.
        shuffle: Take the rows in a fresh order in each epoch.
        class_weight: "balanced", or a weight for each label. A row's weight scales its corrections.
        warm_start: `fit` resumes the last run.
        random_state: Seeds the order of the rows.

    Attributes:
        mistakes_: Their count in each epoch.
        separated_: Whether the last epoch made none.
    """

    _run_: PerceptronRun
    _published: Coefficients

    def __init__(
        self,
        *,
        average: bool = False,
        eta0: float = 1.0,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        n_iter_no_change: int | None = None,
        shuffle: bool = True,
        class_weight: Any = None,
        warm_start: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.average, self.eta0, self.fit_intercept = average, eta0, fit_intercept
        self.max_iter, self.tol, self.n_iter_no_change = max_iter, tol, n_iter_no_change
        self.shuffle, self.class_weight = shuffle, class_weight
        self.warm_start, self.random_state = warm_start, random_state

    def _learn(self, shards: Sequence[Shard], n_outputs: int, resume: bool, max_iter: int) -> None:
        self._check_settings()
        shape = {"average": bool(self.average), "intercept": bool(self.fit_intercept)}
        if not resume:
            self._run_ = PerceptronRun(n_outputs, shards[0].matrix, seed=draw_seed(self.random_state), **shape)
        elif shape != {"average": self._run_.average, "intercept": self._run_.intercept}:
            raise OptionError("average and fit_intercept cannot change while a run goes on. Call fit to start again.")
        elif hasattr(self, "coef_") and (edited := self._edits(self._published)):
            self._run_.move_to(edited)
        patience = self.n_iter_no_change or max(5, _PATIENCE_ROWS // sum(len(shard.targets) for shard in shards))
        sampling = "shuffle" if self.shuffle else "sequential"
        epochs = self._run_.epochs(shards, float(self.eta0), sampling, self.tol, patience)
        self.n_iter_ = minimise(epochs, tol=0, max_iter=max_iter, unit="epoch").n_iter
        self.mistakes_, self.t_ = self._run_.mistakes, self._run_.rows_seen
        self.separated_ = self.mistakes_[-1] == 0
        self._published = self._run_.coefficients(shards)
        if not all_finite(self._published.weights.ravel("K")):
            raise DataError("The perceptron's weights overflowed. Divide X, or eta0, by a constant.")
        self.coef_, self.intercept_ = self._published.shifted(0.0)

    def _check_settings(self) -> None:
        self._require_choice("average", (False, True))
        self._require_number("eta0", 0, above=True)
        self._require_number("max_iter", 1, whole=True)
        if self.tol is not None:
            self._require_number("tol", 0)
        if self.n_iter_no_change is not None:
            self._require_number("n_iter_no_change", 1, whole=True)

"""The logistic and softmax objective and its optimum in 90-digit arithmetic, independent of the package."""

import mpmath
import numpy as np

mpmath.mp.dps = 90
_exact = np.vectorize(lambda value: mpmath.mpf(float(value)), otypes=[object])
_exp, _log = np.frompyfunc(mpmath.exp, 1, 1), np.frompyfunc(mpmath.log, 1, 1)


class ExactProblem:
    """Parameters have a row per column of X and one for the intercept, and a column per output."""

    def __init__(self, X, y, C, weights=None, intercept=True):
        self.X = _exact(np.c_[X, np.full(len(X), float(intercept))])
        self.truth = np.eye(max(y) + 1, dtype=int)[y].astype(object)
        self.weights = _exact(np.ones(len(X)) if weights is None else weights)
        self.l2 = np.array([1 / mpmath.mpf(C)] * X.shape[1] + [0], dtype=object)[:, None]

    def _log_probabilities(self, parameters):
        scores = self.X @ parameters
        if scores.shape[1] == 1:
            scores = np.c_[scores * 0, scores]
        scores = scores - scores.max(axis=1, keepdims=True)
        return scores - _log(_exp(scores).sum(axis=1, keepdims=True))

    def value(self, parameters):
        losses = -(self.truth * self._log_probabilities(parameters)).sum(axis=1)
        return self.weights @ losses + (self.l2 * parameters**2).sum() / 2

    def optimum(self, parameters):
        """By damped Newton steps from `parameters`."""
        size, outputs = parameters.shape
        value = self.value(parameters)
        for _ in range(300):
            p = _exp(self._log_probabilities(parameters))[:, -outputs:]
            gradient = self.X.T @ (self.weights[:, None] * (p - self.truth[:, -outputs:])) + self.l2 * parameters
            blocks = [
                [(self.X.T * (self.weights * p[:, k] * ((k == j) - p[:, j]))) @ self.X for j in range(outputs)]
                for k in range(outputs)
            ]
            hessian = np.block(blocks) + np.diag(np.tile(self.l2[:, 0], outputs))
            hessian += np.diag([entry * mpmath.mpf("1e-50") or 1 for entry in hessian.diagonal()])
            step = mpmath.lu_solve(mpmath.matrix(hessian.tolist()), mpmath.matrix(gradient.T.ravel().tolist()))
            step = np.array(list(step), dtype=object).reshape(outputs, size).T
            if (gradient * step).sum() < value * mpmath.mpf("1e-28"):
                return value
            while (lower := self.value(parameters - step)) > value:
                step = step / 2
            parameters, value = parameters - step, lower
        raise AssertionError("the reference did not converge")

    def true_gap(self, model):
        parameters = _exact(np.r_[model.coef_.T, model.intercept_[None]])
        return float(1 - self.optimum(parameters) / self.value(parameters))


def exact_loss(family, score, label):
    """Half the unit deviance of a family of measurements, from the textbook's formula."""
    score, y = mpmath.mpf(score), mpmath.mpf(label)

    def times_log(factor, ratio_to):
        return factor * mpmath.log(factor / ratio_to) if factor else 0

    if family.name == "normal":
        return (score - y) ** 2 / 2
    if family.name in ("binomial", "logistic"):
        return times_log(y, 1 / (1 + mpmath.exp(-score))) + times_log(1 - y, 1 / (1 + mpmath.exp(score)))
    mean, p = mpmath.exp(score), mpmath.mpf(family.power)
    if p == 1:
        return times_log(y, mean) - y + mean
    if p == 2:
        return mpmath.log(mean / y) + y / mean - 1
    return y ** (2 - p) / ((1 - p) * (2 - p)) - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p)

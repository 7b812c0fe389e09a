"""Objectives and their optima in 90-digit arithmetic, independent of the package."""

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


class ExactGLM:
    """A family with one output, under the elastic net. Parameters are the weights, then the intercept."""

    def __init__(self, family, X, y, weights, offsets, C, l1_ratio):
        self.X, self.weights, self.offsets = _exact(np.c_[X, np.ones(len(X))]), _exact(weights), _exact(offsets)
        self.family, self.y = family, y
        strengths = np.array([1 / mpmath.mpf(C)] * X.shape[1] + [0], dtype=object)
        self.l1, self.l2 = strengths * l1_ratio, strengths * (1 - l1_ratio)

    def _losses(self, scores):
        return np.array([exact_loss(self.family, *row) for row in zip(scores, self.y, strict=True)], dtype=object)

    def value(self, parameters):
        penalty = self.l2 @ parameters**2 / 2 + self.l1 @ abs(parameters)
        return self.weights @ self._losses(self.X @ parameters + self.offsets) + penalty

    def optimum(self, fit):
        """By Newton steps from a close `fit`, whose signs must prove to be the optimum's."""
        parameters, h = _exact(np.append(fit.weights, fit.intercept)), mpmath.mpf("1e-25")
        signs = np.sign(parameters)
        free = (signs != 0) | (self.l1 == 0)
        for _ in range(20):
            scores = self.X @ parameters + self.offsets
            below, at, above = (self.weights * self._losses(scores + shift) for shift in (-h, 0, h))
            gradient = self.X.T @ (above - below) / (2 * h) + self.l2 * parameters + self.l1 * signs
            hessian = (self.X.T * ((above - 2 * at + below) / h**2)) @ self.X + np.diag(self.l2)
            step = np.array(list(mpmath.lu_solve(hessian[np.ix_(free, free)].tolist(), gradient[free].tolist())))
            if gradient[free] @ step < at.sum() * mpmath.mpf("1e-25"):
                assert (abs(gradient) <= self.l1)[~free].all() and (np.sign(parameters) == signs)[self.l1 > 0].all()
                return self.value(parameters)
            parameters[free] -= step
        raise AssertionError("the reference did not converge")

    def true_gap(self, fit, optimum):
        return float(1 - optimum / self.value(_exact(np.append(fit.weights, fit.intercept))))

"""How sure a linear model's weights are: the curvature of its objective at the optimum."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oddsmith.analysis.uncertainty.sandwich import Weighting, clustered_root, group_scatter, robust_root, square_root
from oddsmith.core.curvature import curvatures
from oddsmith.core.families import Family
from oddsmith.core.losses import evaluate
from oddsmith.core.shards import Shard
from oddsmith.optimize import passes
from oddsmith.optimize.factor import Centring, Factor, net, require_squares_kept
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.least_squares.normal_equations import NormalEquations, Solution
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.preconditioners import exact_hessian
from oddsmith.optimize.solve import Fit
from oddsmith.support.errors import OptionError
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array

ERRORS = ("classical", "robust", "cluster")
MOST_WEIGHTS = 5000  # their covariance must fit in memory
_LEAST_PIVOT = 1e-12  # below this, an inverse would keep too few digits to report
_POLISHED = 1e-13  # about the mean squared change of the scores; standard errors move by its square root
_MOST_STEPS = 30
_ENOUGH_GROUPS = 10_000  # for a penalised fit's intervals, which must add little to its time
_TINY = float(np.finfo(np.float64).tiny)


class Posterior(NamedTuple):
    """Each array's first axis is the terms and then the intercept, and its second is the outputs."""

    coefficients: Array
    root: Array  # times its transpose, the covariance
    null: Array  # directions that the rows say nothing about
    statistics: dict[str, float]
    penalised: bool = False
    degrees: float = np.inf  # of freedom, for Student's t
    errors: str = "classical"  # one of ERRORS

    def mapped(self, function: Callable[[Array], Array], gross: Callable[[Array], Array]) -> "Posterior":
        """The posterior of a linear `function` of the coefficients.

        `gross` is the same function with every factor positive. It tells a sum that cancels from one that is small.
        """
        null = net(function(self.null), gross(np.abs(self.null)))
        return self._replace(coefficients=function(self.coefficients), root=function(self.root), null=null)

    def of(self, design: Array, terms: Array) -> "Posterior":
        """The posterior of `design` @ the weights of `terms`."""
        return self.mapped(
            lambda array: np.tensordot(design, array[terms], 1),
            lambda array: np.tensordot(np.abs(design), array[terms], 1),
        )

    def diagonal(self) -> "Posterior":
        """Only each coefficient's own uncertainty, which takes little memory."""
        return self._replace(root=_lengths(self.root)[..., None], null=self.undetermined[..., None])

    @property
    def undetermined(self) -> Array:
        return np.count_nonzero(self.null, axis=2) > 0

    @property
    def std_errors(self) -> Array:
        return np.where(self.undetermined, np.nan, _lengths(self.root))


def _lengths(root: Array) -> Array:
    """Norms along the last axis. They are scaled first, since in a column's units squares may overflow or vanish."""
    units = np.maximum(root.max(axis=2, initial=_TINY), -root.min(axis=2, initial=0.0))
    shares = root / units[..., None]
    return units * np.sqrt(np.einsum("ijk,ijk->ij", shares, shares))


def likelihood_statistics(loss: float, rows: float, n_parameters: int) -> dict[str, float]:
    return {
        "log_likelihood": -loss,
        "aic": 2 * loss + 2 * n_parameters,
        "bic": 2 * loss + n_parameters * float(np.log(rows)),
    }


@serial_blas()
def posterior_of(
    glm: GLM,
    l2: Array,
    fit: Fit,
    tol: float = 1e-6,
    errors: str | None = None,
    groups: Array | None = None,
    class_factors: Array | None = None,
) -> Posterior:
    """The posterior at a certified fit of any family, with no L1 penalty. `groups` has a code for each row.

    By default an unpenalised fit's `errors` are clustered if there are groups, robust if some weights are not whole
    numbers, and otherwise classical. A penalised fit's are classical, and widened if there are groups.
    `class_factors` are what each class's weights have been multiplied by, if anything, so that counts of rows are still
    known for what they are.
    """
    weighting, penalised = Weighting.of(glm, class_factors), bool(l2.any())
    widened = penalised and errors is None and groups is not None and groups.min() < groups.max()
    if errors is None:
        unclustered = "classical" if weighting.whole else "robust"
        errors = "classical" if penalised else unclustered if groups is None else "cluster"
    _require_possible(errors, penalised, groups, glm.shards.layout.in_memory)
    root = None
    if glm.family.has_classes:
        posterior = measure_curvature(glm, l2, fit.weights, fit.intercept).posterior()
    elif glm.family.is_quadratic:
        equations, solution = fit.normal or _solved(NormalEquations(glm.shards, l2, glm.intercept), tol)
        posterior, root = _regression_posterior(equations, solution, weighting.n_rows), equations.factor.root
    else:
        posterior = _dispersed_posterior(glm, l2, fit, weighting.n_rows)
    if widened and groups is not None:
        return _widened(posterior, Objective(glm, np.zeros_like(l2)), l2, groups)
    if errors == "classical":
        return posterior
    return _sandwiched(posterior, Objective(glm, l2), root, weighting, groups if errors == "cluster" else None)


def _require_possible(errors: str, penalised: bool, groups: Array | None, in_memory: bool) -> None:
    if errors not in ERRORS:
        raise OptionError(f"errors must be one of {', '.join(map(repr, ERRORS))}, not {errors!r}.")
    if errors != "classical" and penalised:
        raise OptionError(f"{errors.capitalize()} errors are for a fit with no penalty. Fit again without one.")
    if errors == "cluster" and not in_memory:
        raise OptionError("Clustered errors need all the rows in memory. Fit in memory, or ask for robust errors.")
    if errors == "cluster" and groups is None:
        raise OptionError("Clustered errors need each row's group. Give the groups, or ask for robust errors.")


def _solved(equations: NormalEquations, tol: float) -> tuple[NormalEquations, Solution]:
    return equations, equations.solve(tol)


def _sandwiched(
    classical: Posterior, objective: Objective, root: Array | None, weighting: Weighting, groups: Array | None
) -> Posterior:
    """With robust errors, or clustered ones if there are `groups`. `root` is the inverse Hessian's, if known."""
    state = objective.at(objective.point_of(classical.coefficients[:-1], classical.coefficients[-1]))
    if root is None:
        root = Factor.of_hessian(_hessian(objective, state), _LEAST_PIVOT).root
    if groups is None:
        errors, root = "robust", robust_root(objective, state, root, weighting)
    else:
        errors, root = "cluster", clustered_root(objective, state, root, weighting, groups)
    root = by_class(root, max(objective.n_outputs - 1, 1), Centring.of(objective).undo)
    return classical._replace(root=root, degrees=np.inf, errors=errors)


def _widened(laplace: Posterior, objective: Objective, l2: Array, groups: Array) -> Posterior:
    """A penalised fit's covariance A⁻¹ (M + φΛ) A⁻¹, where the groups' scatter M stands in for the information.

    A is the information plus the penalty Λ, and φ the dispersion. Few groups leave M singular, so in no direction may
    the result be narrower than Laplace's own φA⁻¹.
    """
    dispersion = laplace.statistics.get("dispersion", laplace.statistics.get("residual_sd", 1.0) ** 2)
    if not dispersion > 0:
        return laplace
    state = objective.at(objective.point_of(laplace.coefficients[:-1], laplace.coefficients[-1]))
    centring, n_free = Centring.of(objective), max(objective.n_outputs - 1, 1)
    prior = _prior_precision(l2, centring, n_free)
    root = Factor.of_hessian(_information(objective, state) + prior, _LEAST_PIVOT).root
    whitened = group_scatter(objective, state, root, groups, _ENOUGH_GROUPS) + dispersion * root.T @ prior @ root
    root = by_class(root @ square_root(whitened, floor=dispersion), n_free, centring.undo)
    return laplace._replace(root=root, errors="cluster")


@serial_blas()
def unit_covariance_root(glm: GLM, l2: Array, fit: Fit) -> Array:
    """A `Posterior`'s root, were the dispersion 1."""
    objective = Objective(glm, l2)
    state = objective.at(objective.point_of(fit.weights, fit.intercept))
    return _covariance(_information(objective, state), l2, Centring.of(objective), max(glm.n_outputs - 1, 1)).root


def _dispersed_posterior(glm: GLM, l2: Array, fit: Fit, rows: float) -> Posterior:
    """Fisher's information, scaled by Pearson's estimate of the dispersion."""
    objective, penalised = Objective(glm, np.zeros_like(l2)), bool(l2.any())
    state, centring = objective.at(objective.point_of(fit.weights, fit.intercept)), Centring.of(objective)
    information = _information(objective, state)
    if not (penalised or _is_polished(state, information)):
        state = objective.at(_polish(objective, state).point)
        information = _information(objective, state)
    root, null = _covariance(information, l2, centring, 1)
    pearson, _ = glm.shards.sum(passes.pearson_sums, glm.family, state.model)
    degrees = rows - root.shape[2] + float(l2 @ np.square(root[:-1, 0]).sum(axis=1))
    dispersion = pearson / degrees if degrees > 1e-9 * rows else np.nan
    statistics = {"rows": rows, "deviance": 2 * state.value, "null_deviance": 2 * _null_loss(objective)}
    statistics |= {"dispersion": dispersion, "residual_df": degrees}
    return Posterior(centring.undo(state.point), np.sqrt(dispersion) * root, null, statistics, penalised)


def _is_polished(state: State, information: Array) -> bool:
    require_squares_kept(information.diagonal(), state.gradient[:, 0])
    whitened = Factor.of_hessian(information, _LEAST_PIVOT).root.T @ state.gradient[:, 0]
    return bool(whitened @ whitened <= _POLISHED * state.value)


def _null_loss(objective: Objective) -> float:
    """The best constant's loss. With offsets and a logit link it has no closed form, so Newton's method finds it."""
    constant = objective.best_constant()[-1, 0]
    for _ in range(_MOST_STEPS):
        value, slope, curvature = objective.shards.sum(_at_constant, objective.family, constant)
        if not objective.intercept or abs(slope) < 1e-9 * curvature:
            break
        constant -= np.clip(slope / curvature, -1.0, 1.0)
    return float(value)


def _at_constant(shard: Shard, family: Family, constant: float) -> Array:
    """The loss, its slope and its curvature, without reading the matrix."""
    scores = np.full((len(shard.targets), 1), constant) + (0.0 if shard.offsets is None else shard.offsets)
    slopes = np.empty_like(scores)
    value = evaluate(family, scores, shard.targets, shard.weights, slopes)
    return np.array([value, slopes.sum(), shard.weights @ curvatures(family, scores, shard.targets)[:, 0]])


def _regression_posterior(equations: NormalEquations, solution: Solution, rows: float) -> Posterior:
    assert solution.factor is not None
    root, null = solution.factor
    l2 = equations.l2[: len(root) - 1]
    squares = max(2 * solution.objective - float(np.square(np.sqrt(l2) * solution.coefficients[:-1]).sum()), 0.0)
    degrees = max(rows - root.shape[1] + float(np.square(np.sqrt(l2)[:, None] * root[:-1]).sum()), 0.0)
    deviation = float(np.sqrt(squares / degrees)) if degrees > 1e-9 * rows else np.nan
    statistics = {"rows": rows, "residual_sd": deviation, "residual_df": degrees, "deviance": squares}
    statistics["r2"] = 1 - squares / float(equations.squares) if equations.squares else 1.0
    if not l2.any() and deviation > 0 and np.isclose(rows, equations.total_weight):  # true of counts, not precisions
        loss = rows / 2 * float(np.log(2 * np.pi * squares / rows) + 1)
        statistics |= likelihood_statistics(loss, rows, root.shape[1])
    coefficients = solution.coefficients[:, None]
    return Posterior(coefficients, deviation * root[:, None], null[:, None], statistics, bool(l2.any()), degrees)


def deviance_statistics(loss: float, class_weights: Array, n_parameters: int, intercept: bool) -> dict[str, float]:
    rows, present = float(class_weights.sum()), class_weights[class_weights > 0]
    null_loss = -present @ np.log(present / rows) if intercept else rows * np.log(len(class_weights))
    statistics = {"rows": rows, "deviance": 2 * loss, "null_deviance": 2 * float(null_loss)}
    return statistics | likelihood_statistics(loss, rows, n_parameters)


def from_contrasts(contrasts: Array) -> Array:
    """From each class's lead over the first, along the second axis, to one score or to scores that sum to 0."""
    if contrasts.shape[1] == 1:
        return contrasts
    scores = np.concatenate([np.zeros_like(contrasts[:, :1]), contrasts], axis=1)
    return scores - scores.mean(axis=1, keepdims=True)


def by_class(stacked: Array, n_free: int, function: Callable[[Array], Array]) -> Array:
    """Apply `function` to each class's rows of `stacked`, and put the classes on the second axis."""
    return from_contrasts(np.stack([function(rows) for rows in np.split(stacked, n_free)], axis=1))


class Curvature(NamedTuple):
    """All that a logistic fit's posterior needs from the rows."""

    point: Array
    loss: float
    hessian: Array  # the loss's, in each class's lead over the first, as softmax ignores what all classes share
    l2: Array
    centring: Centring
    class_weights: Array

    @property
    def coefficients(self) -> Array:
        return self.centring.undo(self.point)

    def posterior(self) -> Posterior:
        n_free, intercept = len(self.class_weights) - 1, self.centring.intercept
        root, null = _covariance(self.hessian, self.l2, self.centring, n_free)
        statistics = deviance_statistics(self.loss, self.class_weights, root.shape[2], intercept)
        if penalised := bool(self.l2.any()):
            statistics = {name: statistics[name] for name in ("rows", "deviance", "null_deviance")}
        return Posterior(self.coefficients, root, null, statistics, penalised)


def measure_curvature(glm: GLM, l2: Array, weights: Array, intercept: Array) -> Curvature:
    """The curvature at a classifier's fit.

    An unpenalised fit is polished first, as its gap may leave a weight most of a standard error from the optimum.
    """
    objective = Objective(glm, np.zeros_like(l2))
    with serial_blas():
        state = objective.at(objective.point_of(weights, intercept))
        at = _Polished(state.point, state.value, _hessian(objective, state)) if l2.any() else _polish(objective, state)
    class_weights = glm.shards.sum(_class_weights, max(glm.n_outputs, 2))
    return Curvature(at.point, at.loss, at.hessian, l2, Centring.of(objective), class_weights)


def _class_weights(shard: Shard, n_classes: int) -> Array:
    return np.bincount(shard.targets.astype(np.intp), shard.weights, n_classes)


def _hessian(objective: Objective, state: State) -> Array:
    """The loss's Hessian. For softmax, it is in each class's lead over the first."""
    first = len(state.point) * (objective.n_outputs > 1)
    return exact_hessian(objective, state)[first:, first:]


def _information(objective: Objective, state: State) -> Array:
    """Fisher's information. For classes it equals the Hessian."""
    if objective.family.has_classes:
        return _hessian(objective, state)
    return exact_hessian(objective, state, expected=True)


def _prior_precision(l2: Array, centring: Centring, n_free: int) -> Array:
    spread = from_contrasts(np.eye(n_free))
    return np.kron(spread @ spread.T, np.diag(np.append(l2, [0.0] * centring.intercept)))


def _covariance(information: Array, l2: Array, centring: Centring, n_free: int) -> Factor:
    """The inverse of the information plus the penalty, in the shape of a `Posterior`'s arrays."""
    precision = information + _prior_precision(l2, centring, n_free)
    root, null = Factor.of_hessian(precision, _LEAST_PIVOT).tidied(np.sqrt(np.abs(precision.diagonal())))
    return Factor(by_class(root, n_free, centring.undo), by_class(null, n_free, centring.undo_null))


class _Polished(NamedTuple):
    point: Array
    loss: float
    hessian: Array


def _polish(objective: Objective, state: State) -> _Polished:
    """Exact Newton steps, halved if they overshoot. The last is too small to change the Hessian."""
    n_free = max(objective.n_outputs - 1, 1)
    for steps in range(_MOST_STEPS + 1):
        hessian, gradient = _hessian(objective, state), state.gradient[:, -n_free:].ravel(order="F")
        require_squares_kept(hessian.diagonal(), gradient)
        root = Factor.of_hessian(hessian, _LEAST_PIVOT).root
        whitened = root.T @ gradient
        step = by_class(root @ whitened, n_free, np.asarray)
        if (decrement := float(whitened @ whitened)) <= _POLISHED * state.value or steps == _MOST_STEPS:
            break
        trials = (objective.at(state.point - step / 2**halvings) for halvings in range(_MOST_STEPS))
        if (lower := next((trial for trial in trials if trial.value <= state.value * (1 + 1e-10)), None)) is None:
            return _Polished(state.point, state.value, hessian)  # rounding hides whatever is left to gain
        state = lower
    return _Polished(state.point - step, state.value - decrement / 2, hessian)

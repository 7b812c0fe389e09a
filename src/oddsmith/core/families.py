"""The families of generalised linear models. A family is one class, which holds all that is particular to it.

Scores have a row per example and a column per output: one per class for softmax, and otherwise one. A target is the
class's index, or the measurement. A loss is half the unit deviance, so it is convex in the score and never negative.

This module imports no Numba, so that a trained model can use its family. Kernels compile `value_and_derivatives` and
`fenchel_gap`, which must therefore be written in the functions of elementwise.py. List a new family in `FAMILIES`.
"""

from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

import numpy as np

from oddsmith.core.elementwise import (
    Real,
    count_deviance,
    divergence,
    exp,
    exp_remainder,
    log,
    positive_part,
    select,
    sigmoids,
    softplus,
)
from oddsmith.core.probabilities import log_probabilities, probabilities
from oddsmith.support.errors import OptionError
from oddsmith.support.types import Array

Derivatives: TypeAlias = tuple[Real, Real, Real]  # a loss's value, slope and curvature

_ABSENT = -1000.0  # a score whose exponential is exactly 0


@np.errstate(divide="ignore")
def _floored_log(means: Real) -> Real:
    return np.maximum(np.log(means), _ABSENT)


class _NoSettings(NamedTuple):
    """A family is also a named tuple of its settings, which lets Numba compile a kernel for each class."""


class _Power(NamedTuple):
    power: float = 1.5


class Family:
    """What solvers, standard errors and trained models ask of a family. The defaults suit a measurement."""

    name: ClassVar[str]  # in a model file, and after --family
    link_name: ClassVar[str]
    domain: ClassVar[str]  # completes "The labels must be ..."
    has_classes: ClassVar[bool] = False  # if not, the labels have a dispersion, which standard errors allow for
    is_quadratic: ClassVar[bool] = False  # whether the curvature is 1 at every score

    if TYPE_CHECKING:

        def _asdict(self) -> dict[str, float]: ...

    @property
    def settings(self) -> dict[str, float]:
        """`family_named(family.name, **family.settings)` is the same family."""
        return self._asdict()

    def link(self, means: Real) -> Real:
        raise NotImplementedError

    def inverse_link(self, scores: Real) -> Real:
        """The mean label. For two classes that is the second's probability, and for softmax each class's."""
        raise NotImplementedError

    def allows(self, targets: Array) -> Array:
        """Which targets lie in the `domain`."""
        raise NotImplementedError

    def value_and_derivatives(self, score: Real, target: Real) -> Derivatives:
        """A row's loss, slope and curvature."""
        raise NotImplementedError

    def fenchel_gap(self, score: Real, target: Real, shift: Real, floor: float) -> Real:
        """A row's share of the duality gap: loss(score) + conjugate(u) − u · score, at u = slope + `shift`.

        An upper bound will do. It is infinite if u has come more than 1 − `floor` of the way to the edge of the
        conjugate's domain.
        """
        raise NotImplementedError

    def variance(self, means: Array) -> Array:
        """A label's variance, less the factor of the dispersion."""
        raise NotImplementedError

    def deviance(self, scores: Array, targets: Array) -> Array:
        """Each row's unit deviance: its squared error, twice its log loss, and so on."""
        return 2 * self.value_and_derivatives(np.asarray(scores, np.float64).reshape(len(targets)), targets)[0]

    def edges(self, targets: Array) -> Array:
        """−1 or 1 for a row whose loss keeps falling as its score goes that way, and 0 where the loss has a minimum."""
        return np.zeros(len(targets), np.int8)

    def label_sums(self, targets: Array, weights: Array, offsets: Array | None, n_outputs: int) -> Array:
        """Sums over some rows, which may be added to those of other rows. `constant_from` reads them."""
        raise NotImplementedError

    def constant_from(self, sums: Array) -> Array:
        return self.link(sums[:1] / sums[1])

    def best_constant(self, targets: Array, weights: Array, offsets: Array | None = None, n_outputs: int = 1) -> Array:
        """The intercept of the best model that has no terms. With offsets and a logit link, it is only near that."""
        return self.constant_from(self.label_sums(targets, weights, offsets, n_outputs))

    # As plain tuples, all the families without settings would be false, and equal to each other.
    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.settings == other.settings

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name)


class Squared(Family, _NoSettings):
    """Half the squared error of the raw score: the normal family."""

    name, link_name, domain = "normal", "identity", "finite numbers"
    is_quadratic = True

    def link(self, means: Real) -> Real:
        return means

    def inverse_link(self, scores: Real) -> Real:
        return scores

    def allows(self, targets: Array) -> Array:
        return np.isfinite(targets)

    def value_and_derivatives(self, score: Real, target: Real) -> Derivatives:
        error = score - target
        return 0.5 * error * error, error, 1.0

    def fenchel_gap(self, score: Real, target: Real, shift: Real, floor: float) -> Real:
        return 0.5 * shift * shift

    def variance(self, means: Array) -> Array:
        return np.ones_like(means)

    def label_sums(self, targets: Array, weights: Array, offsets: Array | None, n_outputs: int) -> Array:
        return np.array([weights @ (targets if offsets is None else targets - offsets.ravel()), weights.sum()])


class _LogLink(Family):
    """Labels from 0 up, whose variance is a `power` of their mean. An exposure enters as an offset of its logarithm."""

    link_name, domain = "log", "0 or more"
    power: float

    def link(self, means: Real) -> Real:
        return _floored_log(means)

    def inverse_link(self, scores: Real) -> Real:
        return exp(scores)

    def allows(self, targets: Array) -> Array:
        return (targets >= 0) & (targets < np.inf)

    def variance(self, means: Array) -> Array:
        return means**self.power

    def edges(self, targets: Array) -> Array:
        return -(targets == 0).astype(np.int8)

    def label_sums(self, targets: Array, weights: Array, offsets: Array | None, n_outputs: int) -> Array:
        if offsets is None:
            return np.array([weights @ targets, weights.sum()])
        observed, expected = (exp((degree - self.power) * offsets.ravel()) for degree in (1, 2))
        return np.array([weights @ (targets * observed), weights @ expected])


class Poisson(_LogLink, _NoSettings):
    """Counts and rates."""

    name, power = "poisson", 1.0

    def value_and_derivatives(self, score: Real, target: Real) -> Derivatives:
        value, mean = count_deviance(score, target)
        return value, mean - target, mean

    def fenchel_gap(self, score: Real, target: Real, shift: Real, floor: float) -> Real:
        return divergence(exp(score), shift, floor)


class Gamma(_LogLink, _NoSettings):
    """Positive amounts, whose errors are in proportion to their size."""

    name, power, domain = "gamma", 2.0, "above 0"

    def allows(self, targets: Array) -> Array:
        return (targets > 0) & (targets < np.inf)

    def value_and_derivatives(self, score: Real, target: Real) -> Derivatives:
        value, ratio = exp_remainder(log(target) - score)
        return value, 1.0 - ratio, ratio

    def fenchel_gap(self, score: Real, target: Real, shift: Real, floor: float) -> Real:
        return divergence(exp(log(target) - score), -shift, floor)


class Tweedie(_LogLink, _Power):
    """Amounts that are often exactly 0. `power` is a float strictly between 1 and 2; `tweedie` checks it.

    Apart from a constant, the loss is the sum of two exponentials of the score, one rising and one falling.
    """

    name = "tweedie"

    def value_and_derivatives(self, score: Real, target: Real) -> Derivatives:
        up, down = 2.0 - self.power, self.power - 1.0
        positive, unit = positive_part(target)
        log_unit = log(unit)
        size, error = exp(up * log_unit), score - log_unit
        rise, rising = exp_remainder(up * error)
        fall, falling = exp_remainder(-down * error)
        value, falling = select(positive, rise / up + fall / down, rising / up), select(positive, falling, 0.0)
        return size * value, size * (rising - falling), size * (up * rising + down * falling)

    def fenchel_gap(self, score: Real, target: Real, shift: Real, floor: float) -> Real:
        """Any split of the shift between the two exponentials gives a bound. That by their curvatures is tight."""
        up, down = 2.0 - self.power, self.power - 1.0
        rising, falling = exp(up * score), target * exp(-down * score)
        move = select(shift == 0, 0.0, shift / (up * rising + down * falling))
        return divergence(rising / up, rising * move, floor) + divergence(falling / down, -falling * move, floor)


class Binomial(Family, _NoSettings):
    """Shares from 0 to 1. A row's weight may be its number of trials."""

    name, link_name, domain = "binomial", "logit", "from 0 to 1"

    def link(self, means: Real) -> Real:
        with np.errstate(divide="ignore"):
            return np.clip(np.log(means) - np.log1p(-means), _ABSENT, -_ABSENT)

    def inverse_link(self, scores: Real) -> Real:
        return sigmoids(scores)[0]

    def allows(self, targets: Array) -> Array:
        return (targets >= 0) & (targets <= 1)

    def value_and_derivatives(self, score: Real, target: Real) -> Derivatives:
        """As the sum of the two outcomes' deviances, since cross-entropy less the label's own entropy would cancel."""
        of_successes, success = count_deviance(-softplus(-score), target)
        of_failures, failure = count_deviance(-softplus(score), 1.0 - target)
        return of_successes + of_failures, success * (1.0 - target) - failure * target, success * failure

    def fenchel_gap(self, score: Real, target: Real, shift: Real, floor: float) -> Real:
        success, failure = sigmoids(score)
        return divergence(success, shift, floor) + divergence(failure, -shift, floor)

    def variance(self, means: Array) -> Array:
        return means * (1 - means)

    def edges(self, targets: Array) -> Array:
        return (targets == 1).astype(np.int8) - (targets == 0)

    def label_sums(self, targets: Array, weights: Array, offsets: Array | None, n_outputs: int) -> Array:
        shift = 0.0 if offsets is None else weights @ offsets.ravel()
        return np.array([weights @ targets, weights @ (1 - targets), shift])

    def constant_from(self, sums: Array) -> Array:
        successes, failures, shift = sums
        with np.errstate(divide="ignore"):
            return np.clip([np.log(successes / failures)], _ABSENT, -_ABSENT) - shift / (successes + failures)


class Logistic(Binomial):
    """Two classes: cross-entropy of the score's sigmoid."""

    name, domain = "logistic", "0 or 1"
    has_classes = True

    def allows(self, targets: Array) -> Array:
        return (targets == 0) | (targets == 1)

    def value_and_derivatives(self, score: Real, target: Real) -> Derivatives:
        sign = 2.0 * target - 1.0
        margin = sign * score
        right, wrong = sigmoids(margin)
        return softplus(-margin), -sign * wrong, right * wrong


class Softmax(Family, _NoSettings):
    """Cross-entropy of the softmax of one score per class. Its value and derivatives have kernels of their own."""

    name, link_name, domain = "softmax", "log", "the classes' indices"
    has_classes = True

    def link(self, means: Real) -> Real:
        return _floored_log(means)

    def inverse_link(self, scores: Real) -> Real:
        return probabilities(scores)

    def allows(self, targets: Array) -> Array:
        return (targets >= 0) & (targets == np.floor(targets)) & (targets < np.inf)

    def deviance(self, scores: Array, targets: Array) -> Array:
        return -2 * log_probabilities(scores)[np.arange(len(targets)), targets.astype(np.intp)]

    def edges(self, targets: Array) -> Array:
        """Every row's loss falls as its own class's score rises."""
        return np.ones(len(targets), np.int8)

    def label_sums(self, targets: Array, weights: Array, offsets: Array | None, n_outputs: int) -> Array:
        return np.bincount(targets.astype(np.intp), weights, n_outputs)

    def constant_from(self, sums: Array) -> Array:
        return self.link(sums / sums.sum())


FAMILIES: dict[str, type[Family]] = {
    kind.name: kind for kind in (Squared, Poisson, Gamma, Tweedie, Binomial, Logistic, Softmax)
}


def family_named(name: str, **settings: float) -> Family:
    if name not in FAMILIES:
        raise OptionError(f"There is no family {name!r}. Choose from {', '.join(FAMILIES)}.")
    return tweedie(**settings) if name == Tweedie.name else FAMILIES[name](**settings)


def family_for(n_classes: int) -> Logistic | Softmax:
    return Logistic() if n_classes == 2 else Softmax()


def tweedie(power: float = 1.5) -> Family:
    """The family whose variance is this power of the mean: normal at 0, Poisson at 1 and gamma at 2."""
    if 1 < power < 2:
        return Tweedie(float(power))
    if power not in (0, 1, 2):
        raise OptionError(
            f"Tweedie's power={power:g} is not supported: it has no convex loss, so no fit could be certified. "
            "Use 0 (normal), or a power from 1 (Poisson) to 2 (gamma)."
        )
    return (Squared(), Poisson(), Gamma())[int(power)]

import numpy as np
import pytest

from oddsmith import DataError
from oddsmith import autodiff as ad
from oddsmith.core.families import Binomial, Gamma, Poisson


def test_a_poisson_loss_takes_counts():
    scores, counts = np.array([0.5, -1.0, 2.0]), np.array([3.0, 0.0, 7.5])
    assert ad.grad(lambda z: ad.loss(Poisson(), z, counts))(scores) == pytest.approx(np.exp(scores) - counts)


@pytest.mark.parametrize(
    ("kind", "target", "domain"),
    [(Poisson(), -1, "0 or more"), (Gamma(), 0, "above 0"), (Binomial(), 2, "0 to 1"), (ad.Hinge(), 0.5, "whole")],
)
def test_targets_must_be_in_the_losss_own_domain(kind, target, domain):
    with pytest.raises(DataError, match=domain):
        ad.loss(kind, np.zeros(2), np.array([1.0, target]))

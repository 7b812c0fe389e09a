import numpy as np
import pytest
from scipy.stats import hypergeom

from oddsmith.analysis.histograms import Histogram, compare, log_fisher_bound, nearest_between, stability_index
from oddsmith.support.reservoir import Reservoir


@pytest.mark.parametrize(("n_before", "n_after"), [(20, 10), (300, 5000), (10_000, 3), (10_000, 5000)])
def test_the_bound_holds_the_hypergeometric_tail_closely(n_before, n_after):
    random = np.random.default_rng(0)
    before, after = random.integers(n_before // 2, size=400), random.integers(n_after + 1, size=400)
    before, after = (own[after / n_after >= before / n_before] for own in (before, after))
    exact = hypergeom.logsf(after - 1, n_before + n_after, before + after, n_after)
    excess = log_fisher_bound(before, after, n_before, n_after) - exact
    assert excess.min() > -1e-8
    assert excess[exact < np.log(1e-3)].max(initial=0) < np.log(1.1)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize(("n_before", "n_after"), [(15, 10), (50, 10_000), (10_000, 10), (2000, 2000)])
def test_p_values_of_like_rows_are_no_smaller_than_uniform(n_before, n_after, ordered):
    random = np.random.default_rng(0)
    p_values = [
        compare(*(Histogram(random.multinomial(n, shares) / n, n) for n in (n_before, n_after)), ordered=ordered)[0]
        for shares in random.dirichlet(np.full(12, 0.5), 300)
    ]
    assert np.mean(np.less(p_values, 0.05)) <= 0.05


def test_the_set_that_gained_is_named():
    before = Histogram(np.array([0.25, 0.25, 0.25, 0.25, 0]), 1000)
    for after, gained in (([0.1, 0.1, 0.4, 0.4, 0], [2, 3]), ([0.4, 0.1, 0.1, 0.4, 0], [0, 3]), ([0.2] * 5, [4])):
        assert np.flatnonzero(compare(before, Histogram(np.array(after), 1000), ordered=True).bins).tolist() == gained


def test_the_index_of_many_rows_is_the_textbook_one():
    found = stability_index(Histogram(np.array([0.5, 0.5]), 1e9), Histogram(np.array([0.2, 0.8]), 1e9))
    assert found == pytest.approx(0.3 * np.log(4))


def test_a_mixture_of_the_references_is_its_own_nearest():
    first, second, other = np.random.default_rng(0).dirichlet(np.ones(8), 3)
    references = np.array([first, second])
    assert nearest_between(references, mixed := 0.3 * first + 0.7 * second) == pytest.approx(mixed)
    assert nearest_between(references[:1], other) == pytest.approx(first)


def test_a_reservoir_draws_evenly_from_batches_of_any_size():
    reservoir, held, start = Reservoir(2000), np.empty(0, int), 0
    for size in (10, 60_000, 990, 30_000, 9000):
        added, kept = reservoir.admit(size)
        held, start = np.append(held, start + added)[kept], start + size
    assert len(set(held)) == 2000
    assert np.bincount(held // 10_000) == pytest.approx(200, abs=50)

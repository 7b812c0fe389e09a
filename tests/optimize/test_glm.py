"""Counts, amounts and shares: the fit, its certificate and its standard errors, on synthetic rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse

from oddsmith import DataError, SeparationError
from oddsmith.analysis.uncertainty.inference import tabulate
from oddsmith.analysis.uncertainty.posterior import posterior_of
from oddsmith.core.families import Binomial, Gamma, Logistic, Poisson, Squared, Tweedie
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import ShardGroup, StreamedShards
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.solve import solve
from oddsmith.support.partitions import OnePart
from oddsmith.tuning.strength import tune_C
from tests.exact import ExactGLM

LOG = sm.families.links.Log()
PEERS = {
    Poisson(): sm.families.Poisson(),
    Gamma(): sm.families.Gamma(LOG),
    Tweedie(1.4): sm.families.Tweedie(LOG, 1.4),
    Binomial(): sm.families.Binomial(),
}
families = pytest.mark.parametrize("family", PEERS, ids=repr)


def draw(family, n_rows, n_columns, seed=0):
    """X, overdispersed labels, weights and offsets."""
    random = np.random.default_rng(seed)
    X, offsets = random.standard_normal((n_rows, n_columns)), random.standard_normal(n_rows) / 2
    scores = X[:, :2].sum(axis=1) / 2 + offsets + random.standard_normal(n_rows) / 3
    means = family.inverse_link(scores)
    labels = {
        "normal": lambda: 1e5 * scores,
        "poisson": lambda: random.poisson(means),
        "gamma": lambda: 1e4 * random.gamma(2, means),
        "tweedie": lambda: random.gamma(random.poisson(means), 300),
        "binomial": lambda: random.binomial(4, means) / 4,
        "logistic": lambda: random.binomial(1, means),
    }[family.name]()
    return X, labels.astype(float), random.choice([0.0, 0.5, 1.0, 3.0], n_rows), offsets


def glm_of(family, X, y, weights, offsets=None):
    return GLM.of(Matrix.of(X), y, weights, family, offsets=offsets)


def streamed(glm):
    shards = [glm.rows.rows(start, start + 300) for start in range(0, len(glm.rows.targets), 300)]
    return GLM(StreamedShards(OnePart(ShardGroup(shards, at_once=1, room=0))), glm.family)


@pytest.mark.parametrize(("C", "l1_ratio"), [(np.inf, 0), (0.1, 0), (1.0, 1), (10.0, 0.5)])
@pytest.mark.parametrize("badly_scaled", [False, True])
@pytest.mark.parametrize("family", [*PEERS, Squared(), Logistic()], ids=repr)
def test_the_gap_never_understates_wherever_a_fit_stops(family, badly_scaled, C, l1_ratio):
    X, *rest = draw(family, 40, 3)
    if badly_scaled:
        X = X * [1e10, 1e-4, 1e4] + [1.7e12, 0, 0]
    glm, penalty = glm_of(family, X, *rest), Penalty.uniform(3, C, l1_ratio)
    exact, best = ExactGLM(family, X, *rest, C, l1_ratio), solve(glm, penalty, tol=1e-11)
    optimum = exact.optimum(best)
    assert exact.true_gap(best, optimum) <= best.gap <= 1e-11
    for tol in (1e-2, 1e-6):
        fit = solve(glm, penalty, tol=tol)
        assert exact.true_gap(fit, optimum) <= fit.gap <= tol
    for max_iter in range(4):
        early = solve(glm, penalty, tol=0, max_iter=max_iter)
        assert exact.true_gap(early, optimum) <= early.gap


@families
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_many_rows_are_certified_from_a_sampled_hessian(family, stored):
    X, *rest = draw(family, 30_000, 40)
    glm, penalty = glm_of(family, stored(X * (X > 0) * np.geomspace(1, 1e4, 40)), *rest), Penalty.uniform(40, 1.0)
    fit, best = solve(glm, penalty), solve(glm, penalty, tol=1e-12)
    assert fit.method == "L-BFGS" and best.converged
    assert 1 - best.objective / fit.objective <= fit.gap <= 1e-6


@pytest.mark.parametrize(("C", "l1_ratio"), [(np.inf, 0), (1.0, 0), (0.1, 1)])
@pytest.mark.parametrize("family", [*PEERS, Squared()], ids=repr)
def test_streamed_shards_keep_their_offsets(family, C, l1_ratio):
    glm, penalty = glm_of(family, *draw(family, 900, 4)), Penalty.uniform(4, C, l1_ratio)
    fit = solve(streamed(glm), penalty, tol=1e-12)
    assert fit.converged
    assert fit.objective == pytest.approx(solve(glm, penalty, tol=1e-12).objective, rel=1e-11)


@pytest.mark.parametrize("shape", [(30, 150), (200, 4)])
def test_an_offset_in_least_squares_is_a_smaller_label(shape):
    X, y, weights, offsets = draw(Squared(), *shape)
    glms = glm_of(Squared(), X, y, weights, 1e5 * offsets), glm_of(Squared(), X, y - 1e5 * offsets, weights)
    with_offsets, without = (solve(glm, Penalty.uniform(shape[1], 1.0)) for glm in glms)
    assert with_offsets.method == ("dual equations" if shape[0] < shape[1] else "normal equations")
    assert with_offsets.weights == pytest.approx(without.weights)
    first, second = (tune_C(glm, 0, seed=0).C for glm in glms)
    assert first == pytest.approx(second)


@families
def test_weights_and_standard_errors_match_statsmodels(family):
    X, y, weights, offsets = draw(family, 300, 3)
    X[:, 0] += 2000
    glm, kept = glm_of(family, X, y, weights, offsets), weights > 0
    fit = solve(glm, Penalty.uniform(3, np.inf))
    ours = tabulate(posterior_of(glm, np.zeros(3), fit, errors="classical"), [*"abc"], (), intercept=True)
    model = sm.GLM(y[kept], sm.add_constant(X)[kept], PEERS[family], offsets[kept], var_weights=weights[kept])
    peer = model.fit(scale="X2", tol=1e-13)
    found = [ours.weights, ours.std_errors, ours.statistics, ours.lows, ours.highs]
    assert np.array(found) == pytest.approx(np.r_[[peer.params, peer.bse, peer.tvalues], peer.conf_int().T], rel=1e-6)
    assert ours.p_values == pytest.approx(peer.pvalues, rel=1e-4)
    statistics = [ours.fit[name] for name in ("deviance", "null_deviance", "dispersion", "residual_df")]
    assert statistics == pytest.approx([peer.deviance, peer.null_deviance, peer.scale, peer.df_resid])


@pytest.mark.parametrize(("family", "label"), [(Poisson(), 0), (Tweedie(1.4), 0), (Binomial(), 0), (Binomial(), 1)])
@pytest.mark.parametrize(("level", "named"), [(2, (2,)), (0, (1, 2, 3))], ids=["a level", "the baseline"])
def test_a_level_whose_labels_are_all_at_an_edge_is_named(family, label, level, named):
    X, y, weights, offsets = draw(family, 200, 1)
    levels = np.arange(200) % 4
    glm = glm_of(family, np.c_[X, np.eye(4)[levels][:, 1:]], np.where(levels == level, label, y), weights, offsets)
    with pytest.raises(SeparationError, match="set apart") as raised:
        solve(glm, Penalty.uniform(4, np.inf))
    assert raised.value.columns == named
    assert f"in {np.count_nonzero(weights[levels == level])} rows" in str(raised.value)
    assert solve(glm, Penalty.uniform(4, 100.0)).converged


@pytest.mark.parametrize("family", [Poisson(), Logistic()], ids=repr)
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_streamed_rows_name_a_level_of_zeros(family, stored):
    X, y, weights, _ = draw(family, 900, 1)
    levels = np.arange(900) % 4
    glm = glm_of(family, stored(np.c_[X, np.eye(4)[levels][:, 1:]]), y * (levels != 3), weights)
    with pytest.raises(SeparationError) as raised:
        solve(streamed(glm), Penalty.uniform(4, np.inf))
    assert (raised.value.columns, raised.value.n_rows) == ((3,), np.count_nonzero(weights[levels == 3]))


@families
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_an_exact_fit_is_converged(family, l1_ratio):
    X, _, weights, offsets = draw(family, 50, 2)
    constant = solve(glm_of(family, X, np.full(50, 0.3), weights), Penalty.uniform(2, 1.0, l1_ratio))
    assert constant.converged and family.inverse_link(constant.intercept) == pytest.approx([0.3])
    y = family.inverse_link(X @ [0.5, -1.0] + 2 + offsets)
    noiseless = solve(glm_of(family, X, y, weights, offsets), Penalty.uniform(2, np.inf))
    assert noiseless.converged and noiseless.weights[:, 0] == pytest.approx([0.5, -1.0])


@pytest.mark.parametrize(
    ("family", "labels", "message"),
    [
        (Poisson(), [1, -1, 2], "0 or more"),
        (Gamma(), [1, 0, 2], "above 0"),
        (Binomial(), [1, 0, 2], "from 0 to 1"),
        (Tweedie(1.4), [1, np.nan, 2], "0 or more"),
        (Poisson(), [0, 0, 0], "Every label is 0"),
    ],
)
def test_labels_that_a_family_cannot_fit_are_refused(family, labels, message):
    with pytest.raises(DataError, match=message):
        solve(glm_of(family, np.eye(3), np.array(labels, float), np.ones(3)), Penalty.uniform(3, 1.0))


@families
@pytest.mark.parametrize(("n_columns", "l1_ratio"), [(25, 0), (80, 0), (80, 1)])
def test_a_tuned_C_predicts_as_well_as_the_best_on_a_grid(family, n_columns, l1_ratio):
    glm = glm_of(family, *draw(family, 6000, n_columns))
    training, test = glm.on(glm.rows.rows(0, 600)), glm.rows.rows(600, 6000)

    def deviance(C):
        fit = solve(training, Penalty.uniform(n_columns, C, l1_ratio))
        return test.weights @ family.deviance(test.scores(fit.weights, fit.intercept), test.targets)

    assert deviance(tune_C(training, l1_ratio, seed=0).C) < 1.03 * min(map(deviance, np.geomspace(1e-5, 1, 11)))

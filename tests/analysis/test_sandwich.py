"""Robust and clustered standard errors, against statsmodels on synthetic rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import linalg
from scipy.sparse import csr_array

from oddsmith import DataError, LinearRegression, LogisticRegression, OptionError
from oddsmith.analysis.uncertainty.posterior import posterior_of
from oddsmith.core.families import Binomial, Logistic, Squared
from oddsmith.core.penalty import Penalty
from oddsmith.optimize.solve import solve
from tests.analysis.test_inference import flat, sample
from tests.optimize.test_glm import PEERS, draw, glm_of, streamed

pytestmark = pytest.mark.filterwarnings("ignore:cov_type not fully supported")

GROUPS = np.random.default_rng(1).integers(25, size=300)
kinds = pytest.mark.parametrize("errors", ["robust", "cluster"])


def asked_of_peer(errors, rows):
    return {"cov_type": "HC1"} if errors == "robust" else {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS[rows]}}


@kinds
@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n_classes", "peer"), [(0, sm.OLS), (2, sm.Logit), (4, sm.MNLogit)])
def test_whole_weights_match_statsmodels_on_repeated_rows(errors, layout, intercept, n_classes, peer):
    X, y, weights = sample(300, n_classes or 5)
    X, rows = X * [1, 1e3, 1e-3] + [200, 0, 0], np.repeat(np.arange(300), weights)
    model = (LogisticRegression if n_classes else LinearRegression)(C=np.inf, fit_intercept=intercept)
    model.fit(layout(X), y, weights)
    summary = model.summary(layout(X), y, weights, errors=errors, groups=GROUPS.astype(str))
    truth = peer(y[rows], np.c_[np.ones((300, int(intercept))), X][rows]).fit(disp=0, **asked_of_peer(errors, rows))
    assert summary.std_errors == pytest.approx(flat(truth.bse), rel=1e-6)
    assert summary.p_values == pytest.approx(flat(truth.pvalues), rel=1e-3)
    assert summary.method == errors and " z " in str(summary)


@kinds
@pytest.mark.parametrize("family", [*PEERS, Logistic()], ids=repr)
def test_other_weights_are_precisions(errors, family):
    X, y, weights, offsets = draw(family, 300, 3)
    glm, kept = glm_of(family, X, y, weights, offsets), weights > 0
    fit, groups = solve(glm, Penalty.uniform(3, np.inf)), GROUPS if errors == "cluster" else None
    ours = posterior_of(glm, np.zeros(3), fit, groups=groups)
    peer_family, design = PEERS.get(family, PEERS[Binomial()]), sm.add_constant(X, prepend=False)
    peer = sm.GLM(y[kept], design[kept], peer_family, offsets[kept], var_weights=weights[kept])
    assert ours.errors == errors
    assert ours.std_errors[:, 0] == pytest.approx(peer.fit(tol=1e-13, **asked_of_peer(errors, kept)).bse, rel=1e-6)


def test_least_squares_on_fractional_weights_is_robust_unless_told_otherwise():
    X, y, weights = sample(300, 5)
    weights = (weights + 1) / 1000
    model, peer = LinearRegression().fit(X, y, weights), sm.WLS(y, sm.add_constant(X), weights)
    assert model.summary().std_errors == pytest.approx(peer.fit(cov_type="HC1").bse)
    assert model.summary(X, y, weights, errors="classical").p_values == pytest.approx(peer.fit().pvalues)


@pytest.mark.parametrize("family", [*PEERS, Squared(), Logistic()], ids=repr)
def test_streamed_rows_have_the_same_robust_errors_and_refuse_clusters(family):
    glm = glm_of(family, *draw(family, 900, 3))
    fit = solve(streamed(glm), Penalty.uniform(3, np.inf))
    ours = posterior_of(streamed(glm), np.zeros(3), fit, errors="robust")
    assert ours.std_errors == pytest.approx(posterior_of(glm, np.zeros(3), fit._replace(normal=None)).std_errors)
    with pytest.raises(OptionError, match="in memory"):
        posterior_of(streamed(glm), np.zeros(3), fit, errors="cluster")


@pytest.mark.parametrize(
    ("C", "asked", "error", "message"),
    [
        (np.inf, {"errors": "HC3"}, OptionError, "one of"),
        (np.inf, {"errors": "cluster"}, OptionError, "each row's group"),
        (np.inf, {"groups": GROUPS[:9]}, DataError, "one group per row"),
        (np.inf, {"groups": np.zeros(300)}, DataError, "two groups"),
        (np.inf, {"groups": np.where(GROUPS, GROUPS, np.nan)}, DataError, "missing"),
        (np.inf, {"groups": ["a", "b", None] * 100}, DataError, "missing"),
        (1.0, {"groups": GROUPS}, OptionError, "no penalty"),
    ],
)
def test_what_cannot_be_given_is_refused(C, asked, error, message):
    X, y, _ = sample()
    with pytest.raises(error, match=message):
        LogisticRegression(C=C).fit(X, y).summary(X, y, **asked)


@kinds
def test_a_class_weight_is_a_precision_and_leaves_counts_as_counts(errors):
    X, y, counts = sample()
    rows, model = np.repeat(np.arange(300), counts), LogisticRegression(C=np.inf, class_weight={0: 0.7, 1: 2.1})
    summary = model.fit(X, y, counts).summary(X, y, counts, errors=errors, groups=GROUPS)
    peer = sm.GLM(y[rows], sm.add_constant(X)[rows], PEERS[Binomial()], var_weights=np.array([0.7, 2.1])[y[rows]])
    assert summary.std_errors == pytest.approx(peer.fit(tol=1e-13, **asked_of_peer(errors, rows)).bse, rel=1e-6)


def test_groups_widen_a_ridge_fits_errors_by_the_closed_form():
    random = np.random.default_rng(1)
    groups = np.arange(300) // 10
    columns = np.c_[random.normal(size=30)[groups], random.normal(size=300)]
    y = 3 * (random.normal(size=30)[groups] + random.normal(size=300)) + columns[:, 1]
    glm, penalty = glm_of(Squared(), columns, y, np.ones(300)), Penalty.uniform(2, 0.02)
    fit = solve(glm, penalty)
    alone, grouped = (posterior_of(glm, penalty.l2, fit, groups=own) for own in (None, groups))
    design, prior = np.c_[columns, np.ones(300)], np.diag([50, 50, 0])
    precision, dispersion = design.T @ design + prior, alone.statistics["residual_sd"] ** 2
    residuals = y - design @ np.linalg.solve(precision, design.T @ y)
    sums = (design * residuals[:, None]).reshape(30, 10, 3).sum(axis=1)
    ratios, directions = linalg.eigh(30 / 29 * sums.T @ sums + dispersion * prior, precision)
    assert grouped.std_errors[:, 0] == pytest.approx(np.sqrt(directions**2 @ np.maximum(ratios, dispersion)))
    assert grouped.std_errors[0, 0] > 1.5 * alone.std_errors[0, 0]


def test_a_sample_of_the_groups_gives_nearly_the_same_errors(monkeypatch):
    random = np.random.default_rng(2)
    groups = random.integers(4000, size=20_000)
    columns, y = random.normal(size=(4000, 2))[groups], random.normal(size=4000)[groups]
    glm, penalty = glm_of(Squared(), columns, y, np.ones(len(y))), Penalty.uniform(2, 1.0)
    exact = posterior_of(glm, penalty.l2, fit := solve(glm, penalty), groups=groups).std_errors
    monkeypatch.setattr("oddsmith.analysis.uncertainty.posterior._ENOUGH_GROUPS", 2000)
    sampled = posterior_of(glm, penalty.l2, fit, groups=groups).std_errors
    assert sampled == pytest.approx(exact, rel=0.07) and (sampled != exact).all()

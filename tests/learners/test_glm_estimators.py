"""The Poisson, gamma and Tweedie estimators, against scikit-learn and statsmodels on synthetic rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from oddsmith import DataError, GammaRegressor, OptionError, PoissonRegressor, SeparationError, TweedieRegressor
from tests.optimize.test_glm import PEERS, draw

MODELS = [PoissonRegressor(), GammaRegressor(), TweedieRegressor(power=1.4)]
models = pytest.mark.parametrize("model", MODELS, ids=repr)


def rows_for(model, n_rows=300, n_columns=3):
    return draw(model._family(), n_rows, n_columns)


@parametrize_with_checks([*MODELS, TweedieRegressor()])
def test_follows_scikit_learns_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", [*MODELS, TweedieRegressor()], ids=repr)
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("settings", [{"alpha": 0}, {"alpha": 0.3}, {"fit_intercept": False}], ids=str)
def test_weights_predictions_and_score_are_scikit_learns(model, stored, settings):
    X, y, weights, _ = rows_for(model)
    y = y / np.abs(y).mean()
    ours = clone(model).set_params(tol=1e-12, **settings).fit(stored(X), y, weights)
    twin = getattr(linear_model, type(model).__name__)(solver="newton-cholesky", tol=1e-10, **settings)
    twin.set_params(**{name: value for name, value in model.get_params().items() if name == "power"}).fit(X, y, weights)
    assert ours.gap_ <= 1e-12 and ours.converged_
    assert np.r_[ours.coef_, ours.intercept_] == pytest.approx(np.r_[twin.coef_, twin.intercept_], abs=1e-6)
    assert ours.predict(stored(X)) == pytest.approx(twin.predict(X), abs=1e-5)
    assert ours.score(X, y, weights) == pytest.approx(twin.score(X, y, weights), abs=1e-6)


@models
def test_whole_weights_and_offsets_match_statsmodels(model):
    X, y, _, offset = rows_for(model)
    counts, groups = np.arange(300) % 4, np.arange(300) % 17
    ours = clone(model).set_params(alpha=0).fit(X, y, counts, offset)
    design, family = sm.add_constant(X), PEERS[model._family()]
    peer = sm.GLM(y, design, family, offset, freq_weights=counts).fit(scale="X2", tol=1e-13)
    assert ours.summary().std_errors == pytest.approx(peer.bse, rel=1e-6)
    assert ours.predict(X, offset) == pytest.approx(peer.fittedvalues, rel=1e-6)
    assert ours.score(X, y, counts, offset) == pytest.approx(1 - peer.deviance / peer.null_deviance)
    assert 2 * counts.sum() * ours.objective_ == pytest.approx(peer.deviance)
    rows = np.repeat(np.arange(300), counts)
    repeated = sm.GLM(y[rows], design[rows], family, offset[rows])
    for errors, kind, more in (("robust", "HC1", {}), ("cluster", "cluster", {"groups": groups[rows]})):
        summary = ours.summary(X, y, counts, offset, errors=errors, groups=groups)
        assert summary.std_errors == pytest.approx(repeated.fit(tol=1e-13, cov_type=kind, cov_kwds=more).bse, rel=1e-6)


def test_a_summary_under_a_log_link_prints_factors():
    X, y, _, _ = rows_for(PoissonRegressor())
    assert "factor" in str(PoissonRegressor(alpha=0).fit(X, y).summary())
    assert "factor" not in str(TweedieRegressor(alpha=0).fit(X, y).summary())


def test_an_exposure_is_a_rate_with_a_weight():
    X, y, _, offset = rows_for(PoissonRegressor())
    by_offset = PoissonRegressor(alpha=0).fit(X, y, offset=offset).summary(X, y, offset=offset, errors="robust")
    by_weight = PoissonRegressor(alpha=0).fit(X, y / np.exp(offset), np.exp(offset)).summary()
    assert np.r_[by_offset.weights, by_offset.std_errors] == pytest.approx(
        np.r_[by_weight.weights, by_weight.std_errors]
    )


@models
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_tuned_alpha_predicts_as_well_as_the_best_on_a_grid(model, l1_ratio):
    X, y, _, offset = rows_for(model, 4000, 40)

    def fitted(alpha):
        return clone(model).set_params(alpha=alpha, l1_ratio=l1_ratio).fit(X[:300], y[:300], offset=offset[:300])

    def unexplained(alpha):
        return 1 - fitted(alpha).score(X[300:], y[300:], offset=offset[300:])

    assert unexplained(fitted("auto").alpha_) < 1.05 * min(map(unexplained, np.geomspace(1e-3, 100, 11)))


def test_tuning_counts_whole_weights_as_rows():
    X, y, _, offset = rows_for(PoissonRegressor())
    counts = np.arange(300) % 4
    rows = np.repeat(np.arange(300), counts)
    counted = PoissonRegressor(alpha="auto").fit(X, y, counts, offset)
    assert counted.alpha_ == pytest.approx(
        PoissonRegressor(alpha="auto").fit(X[rows], y[rows], None, offset[rows]).alpha_
    )


def test_an_offset_is_routed_to_predict():
    X, y, _, offset = rows_for(PoissonRegressor())
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(PoissonRegressor().set_fit_request(offset=True).set_predict_request(offset=True))
        predicted = pipeline.fit(X, y, offset=offset).predict(X, offset=offset)
    assert predicted.sum() == pytest.approx(y.sum())


def test_a_level_of_zeros_is_named_with_its_rows():
    X, y, *_ = rows_for(PoissonRegressor())
    frame = pd.DataFrame({"age": X[:, 0], "rare": np.arange(300) < 3})
    with pytest.raises(SeparationError, match=r"column 'rare', in 3 rows.*alpha"):
        PoissonRegressor(alpha=0).fit(frame, y * ~frame.rare)


@pytest.mark.parametrize(
    ("model", "given", "error", "message"),
    [
        (GammaRegressor(), {"y": [1, 0, 2]}, DataError, "above 0, but row 1"),
        (PoissonRegressor(alpha="auto"), {"y": [1, 2, -1]}, DataError, "0 or more, but row 2"),
        (PoissonRegressor(alpha="auto"), {"y": [0, 0, 0]}, DataError, "Every label is 0"),
        (PoissonRegressor(), {"offset": [0, -np.inf, 0]}, DataError, "row 1 has -inf"),
        (PoissonRegressor(), {"offset": [0, 0]}, DataError, "one offset per row"),
        (PoissonRegressor(), {"offset": [0, 0, 5000]}, DataError, "logarithm"),
        (PoissonRegressor(alpha="auto"), {"X": [[0], [np.nan], [1]]}, DataError, "row 1, column 0"),
        (PoissonRegressor(alpha=-1), {}, OptionError, "alpha must be"),
        (TweedieRegressor(power=3), {}, OptionError, "power=3"),
        (TweedieRegressor(link="log"), {}, OptionError, "link='log'"),
    ],
)
def test_bad_input_is_refused(model, given, error, message):
    with pytest.raises(error, match=message):
        model.fit(**{"X": np.eye(3), "y": [1, 2, 3]} | given)

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import oddsmith
from oddsmith import DataError, Perceptron, SGDClassifier, SGDRegressor

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.ConvergenceWarning")

k = np.arange(60)
X = np.c_[np.sin(k), np.cos(3 * k)]
y = (X.sum(1) + np.sin(7 * k) > 0).astype(int)
NAMES = ["Perceptron", *(kind + task for kind in ("SGD", "MLP", "KNeighbors") for task in ("Classifier", "Regressor"))]


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_fit_leaves_the_estimator_as_it_was(name):
    model, wider = getattr(oddsmith, name)(), np.tile(X, 50)
    with pytest.raises(DataError, match="one label per row"):
        model.fit(wider, y[:3])
    with pytest.raises(NotFittedError):
        model.predict(wider)
    before = model.fit(X, y).predict(X)
    with pytest.raises(DataError, match="one label per row"):
        model.fit(wider, y[:3])
    assert (model.predict(X) == before).all()
    with pytest.raises(DataError, match="expecting 2 features"):
        model.predict(wider)
    if hasattr(model, "partial_fit"):
        untroubled = type(model)().fit(X, y).partial_fit(X, y)
        assert (model.partial_fit(X, y).predict(X) == untroubled.predict(X)).all()


@pytest.mark.parametrize("model", [SGDRegressor, SGDClassifier])
def test_descent_goes_on_from_weights_set_by_hand(model):
    model = model("squared_error", eta0=0.1, alpha=0, batch_size=None, max_iter=1, warm_start=True).fit(X, y)
    threshold = 0.5 * isinstance(model, SGDClassifier)
    model.coef_[...], model.intercept_ = [3, -2], 1 - threshold
    errors = X @ [3, -2] + 1 - y
    model.fit(X, y)
    np.testing.assert_allclose(model.coef_.ravel(), [3, -2] - 0.1 * errors @ X / 60)
    np.testing.assert_allclose(model.intercept_ + threshold, 1 - 0.1 * errors.mean())


def test_the_perceptron_goes_on_from_weights_set_by_hand():
    model = Perceptron().partial_fit(X, y, classes=[0, 1])
    model.coef_[:], model.intercept_[:] = [-3, -2], 0
    model.partial_fit([[1, 2]], [1])
    assert (model.coef_.tolist(), model.intercept_.tolist()) == ([[-2, 0]], [1])
    model.coef_ = np.ones((1, 3))
    with pytest.raises(DataError, match=r"coef_ must hold finite numbers in the shape \(1, 2\)"):
        model.partial_fit(X, y)


@pytest.mark.parametrize("kind", [SGDClassifier, Perceptron])
def test_training_goes_on_after_sparsify(kind):
    plain, sparsified = kind(max_iter=3).fit(X, y), kind(max_iter=3).fit(X, y).sparsify()
    assert (plain.partial_fit(X, y).coef_ == sparsified.partial_fit(X, y).coef_).all()

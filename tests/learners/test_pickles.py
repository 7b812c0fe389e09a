"""The folders in pickles/ never change: what a release has saved must open, predict and resume for ever."""

import io
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest

import oddsmith
from tests.learners.saved_estimators import CASES, DENSE, FOLDER, TWO, fitted, observed

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.ConvergenceWarning")

RELEASES = sorted(folder.name for folder in FOLDER.iterdir())


class PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        public = module == "oddsmith" and name in oddsmith.__all__
        assert public or module.split(".")[0] in ("builtins", "numpy", "scipy"), f"{module}.{name}"
        return super().find_class(module, name)


def assert_same(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[key], values, rtol=tolerance, atol=tolerance, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key], values, err_msg=key)


@pytest.mark.parametrize(("release", "name"), [(f.parent.name, f.stem) for f in sorted(FOLDER.glob("*/*.pickle"))])
def test_saved_estimators_predict_and_resume_as_they_did(release, name):
    with np.load(FOLDER / release / "expected.npz") as saved:
        expected = {key.split("/")[1]: saved[key] for key in saved if key.startswith(f"{name}/")}
    by_pickle = pickle.loads((FOLDER / release / f"{name}.pickle").read_bytes())
    saved_again = PublicNamesOnly(io.BytesIO(pickle.dumps(by_pickle))).load()
    for model in (by_pickle, saved_again, joblib.load(FOLDER / release / "all.joblib")[name]):
        assert_same(observed(name, model), expected, 1e-9)


def test_an_old_pickle_opens_in_a_process_that_has_imported_nothing():
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).t_)"
    run = subprocess.run([sys.executable, "-c", script, FOLDER / "0.1.0" / "sgd.pickle"], capture_output=True)
    assert run.stdout.strip() == b"18", run.stderr


@pytest.mark.parametrize("name", CASES)
def test_a_new_pickle_holds_only_public_names_and_plain_data(name):
    model = fitted(name)
    loaded = PublicNamesOnly(io.BytesIO(pickle.dumps(model))).load()
    assert_same(observed(name, loaded), observed(name, model), 0)


def test_every_estimator_has_a_case():
    assert {kind for kind, *_ in CASES.values()} == {n for n in dir(oddsmith) if hasattr(getattr(oddsmith, n), "fit")}


@pytest.mark.parametrize("release", RELEASES)
def test_routing_requests_are_kept(release):
    model = pickle.loads((FOLDER / release / "logistic-routed.pickle").read_bytes())
    assert model.get_metadata_routing().fit.requests == {"sample_weight": "counts"}


class Scaled(oddsmith.LogisticRegression):
    def __init__(self, factor):
        super().__init__(C=2 * factor)
        self.factor = factor


def test_a_users_subclass_keeps_its_own_name_and_attributes():
    loaded = pickle.loads(pickle.dumps(Scaled(3).fit(DENSE, TWO)))
    assert (type(loaded), loaded.factor, loaded.C, loaded.C_) == (Scaled, 3, 6, 6)


def test_a_vocabulary_may_hold_the_word_that_marks_a_record():
    model = oddsmith.BagOfWords()
    model.vocabulary_ = {"__record__": 0, "word": 1}
    assert pickle.loads(pickle.dumps(model)).vocabulary_ == {"__record__": 0, "word": 1}


def test_a_newer_format_is_refused():
    model = oddsmith.Perceptron()
    with pytest.raises(oddsmith.ModelFileError, match="newer release"):
        model.__setstate__(model.__getstate__() | {"format": 99})

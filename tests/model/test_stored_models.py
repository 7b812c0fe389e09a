"""Model files written earlier must go on giving the same answers."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import oddsmith
from oddsmith.model.codec import _annotations, _stored_class
from oddsmith.model.stored import STORED

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = sorted(FIXTURES.glob("format-*/*.odds"))

each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")


@each_model
def test_a_stored_model_predicts_as_it_did(path):
    model, expected = oddsmith.load(path), json.loads(path.with_suffix(".json").read_text())
    found = model.predict(FIXTURES / expected["data"])
    if model.schema.label.task == "tags":
        assert found == expected["predictions"]
    else:
        assert found.tolist() == pytest.approx(expected["predictions"])
    if len(model.classes):
        np.testing.assert_allclose(
            model.predict_proba(FIXTURES / expected["data"]), expected["probabilities"], atol=1e-6
        )


@each_model
def test_a_stored_model_is_explained_and_reported(path, tmp_path):
    model, expected = oddsmith.load(path), json.loads(path.with_suffix(".json").read_text())
    assert str(model.explain()).strip()
    assert model.drift(FIXTURES / expected["data"]).rows == len(expected["predictions"])
    model.report(tmp_path / "page.html")
    assert model.schema.label.name in (tmp_path / "page.html").read_text(encoding="utf-8")
    if "network" not in path.stem and path.stem not in ("best", "blend"):  # these have no reasons for single rows
        assert len({own.row for own in model.explain(FIXTURES / expected["data"])}) == len(expected["predictions"])


def test_every_stored_class_is_in_a_fixture():
    kinds = set()
    for path in MODELS:
        with zipfile.ZipFile(path) as archive:
            kinds.update(re.findall(r'"@": ?"([^"]+)"', archive.read("model.json").decode()))
    assert STORED.keys() <= kinds


@pytest.mark.parametrize(("kind", "exact"), [("imputed", 0.110522), ("tfidf", 0.443454)])
def test_the_first_format_still_gives_the_exact_optimum(kind, exact):
    model = oddsmith.load(FIXTURES / f"format-1/{kind}.odds")
    assert model.predict_proba(FIXTURES / f"{kind}.svm")[0, 1] == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("name", STORED)
def test_every_stored_class_and_field_is_in_the_manual(name):
    lines = (Path(__file__).parents[2] / "docs/model-file.md").read_text(encoding="utf-8").splitlines()
    *_, described = (line for line in lines if line.startswith("| `") and f"`{name}`" in line.split("|")[1])
    kind = _stored_class(name)
    inherited = [
        field for other in map(_stored_class, STORED) if other in kind.__bases__ for field in _annotations(other)
    ]
    assert [field for field in _annotations(kind) if field not in inherited and f"`{field}`" not in described] == []

import contextlib
import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import oddsmith
from oddsmith import ModelFileError
from oddsmith.model import file

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def rows():
    customers, reviews = (pl.read_csv(EXAMPLES / name, n_rows=300) for name in ("customers.csv", "reviews.csv"))
    return customers.with_columns(reviews["review"])


@pytest.fixture(scope="module")
def model(rows):
    return oddsmith.train(rows, "churned", cost="balanced")


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "m.odds")
    return tmp_path / "m.odds"


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def as_npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def test_a_loaded_model_is_the_same_model(model, rows, path):
    loaded = oddsmith.load(path)
    assert (loaded.predict_proba(rows) == model.predict_proba(rows)).all()
    assert (loaded.predict(rows) == model.predict(rows)).all()
    assert loaded.validation.to_dict() == model.validation.to_dict()
    loaded.save(path.with_name("again.odds"))
    assert path.with_name("again.odds").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("arrange", [np.asarray, np.asfortranarray, lambda values: values[::2, ::-1]])
def test_a_large_array_is_an_ordinary_npy_member(arrange, tmp_path):
    values = arrange(np.random.default_rng(0).random((900, 40)))
    file.write_file([values], tmp_path / "a.odds")
    assert np.array_equal(np.load(io.BytesIO(members_of(tmp_path / "a.odds")["0.npy"])), values)
    assert np.array_equal(file.read_file(tmp_path / "a.odds", list[np.ndarray], len)[0], values)


def test_a_failed_save_leaves_the_old_model(model, path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.save(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format":2', b'"format":3', "format 3.*newer release"),
        (b'"@":"summary"', b'"@":"os:system"', "does not know, os:system"),
        (b'"@":"summary"', b'"@":"training-curve"', "damaged"),
        (b'"rows":300', b'"rows":"300"', "damaged.*expected int, found str"),
    ],
)
def test_a_foreign_index_is_refused(path, old, new, message):
    members = members_of(path)
    rewrite(path, members | {"model.json": members["model.json"].replace(old, new)})
    with pytest.raises(ModelFileError, match=message):
        oddsmith.load(path)


def test_arrays_are_never_unpickled_or_sized_by_their_header(path):
    members, huge = members_of(path), io.BytesIO()
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    for content, cause in ((as_npy(np.array([{}])), "holds object"), (huge.getvalue(), "buffer is smaller")):
        rewrite(path, members | {"0.npy": content})
        with pytest.raises(ModelFileError, match=cause):
            oddsmith.load(path)


def test_the_size_limit_holds_both_ways(model, path, monkeypatch):
    monkeypatch.setattr(file, "MAX_MODEL_BYTES", 1000)
    for action in (oddsmith.load, model.save):
        with pytest.raises(ModelFileError, match="over the limit"):
            action(path)


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), len(whole) // 40):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelFileError, match="truncated" if length else "not an Oddsmith model"):
            oddsmith.load(path)


def test_a_flipped_bit_is_caught_or_harmless(path):
    whole, draw, caught = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[draw.randrange(-1500, draw.choice([0, len(whole)]))] ^= 1 << draw.randrange(8)  # often in the directory
        path.write_bytes(damaged)
        try:
            oddsmith.load(path).save(path)
        except ModelFileError:
            caught += 1
        else:
            assert path.read_bytes() == whole
    assert caught > 150


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node[:2]):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


def tampered(members, draw):
    name = draw.choice(["model.json", draw.choice(list(members))])
    if name == "model.json":
        index = json.loads(members[name])
        node, key = draw.choice(list(places(index)))
        node[key] = draw.choice(
            [None, -1, 0, 1, 10**12, 0.5, "", "text", [], [[]], {}, True, *parts(json.loads(members[name]))]
        )
        return members | {name: json.dumps(index)}
    array = np.load(io.BytesIO(members[name]))
    changes = [array[:-1], array[:0], array[None], array[::-1], array * 7, array.astype("f4"), array.astype("i8") - 9]
    return members | {name: as_npy(draw.choice(changes))}


def parts(index):
    return [node[key] for node, key in places(index) if isinstance(node[key], dict)][::25]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_tampered_file_is_refused_or_still_scores(rows, path):
    members, draw, refused = members_of(path), random.Random(0), 0
    for _ in range(400):
        rewrite(path, tampered(members, draw))
        try:
            loaded = oddsmith.load(path)
        except ModelFileError:
            refused += 1
            continue
        with contextlib.suppress(oddsmith.DataError):  # it may now ask for a column that these rows lack
            assert len(loaded.predict(rows[:20])) == 20
    assert refused > 200

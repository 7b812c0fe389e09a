"""A real scheduler and worker processes, on the loopback interface."""

import os
import signal
import socket

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import oddsmith
from oddsmith import DataError, OptionError
from oddsmith.support import progress

da = pytest.importorskip("dask.array")
psutil = pytest.importorskip("psutil")

FIXED = {"plain": True, "C": 1, "tol": 1e-11}


@pytest.fixture(scope="module")
def client():
    from oddsmith.support.cluster import connect

    oddsmith.set_threads(2)
    with connect("local") as client:
        oddsmith.set_threads(None)
        yield client


def assert_as_in_memory(model, path, **options):
    np.testing.assert_allclose(
        model.predict_proba(path), oddsmith.train(path, **options).predict_proba(path), atol=2e-5
    )


def test_a_local_cluster_listens_on_loopback_alone(client):
    pids = [os.getpid(), *client.run(os.getpid).values()]
    sockets = [each for pid in pids for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]
    assert len(pids) == 3 and {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_workers_share_one_file_or_several(client, write, table, tmp_path):
    path = write("three", lambda frame: frame.sort("label"))
    model = oddsmith.train(path, cluster=client.scheduler.address, memory="16MB", **FIXED)
    assert model.summary.rows == table.height
    assert_as_in_memory(model, path, **FIXED)

    header, *lines = path.read_text().splitlines(keepends=True)
    for part in range(3):  # each has one class, or two
        (tmp_path / f"part{part}.csv").write_text("".join([header, *lines[4000 * part : 4000 * (part + 1)]]))
    assert_as_in_memory(oddsmith.train(tmp_path / "part*.csv", cluster=client, **FIXED), path, **FIXED)


def test_tuning_is_the_same_as_on_one_machine(client, write):
    path, options = write(), {"memory": "16MB", "tol": 1e-11}
    assert_as_in_memory(oddsmith.train(path, cluster=client, **options), path, **options)


def test_texts_and_an_idle_worker(client, texts, tmp_path):
    texts.write_csv(path := tmp_path / "texts.csv")
    for limit in ({"memory": "16MB"}, {}):  # with no limit, the file is one block
        assert_as_in_memory(oddsmith.train(path, cluster=client, C=3, tol=1e-11, **limit), path, C=3, tol=1e-11)


@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [(2, {}), (3, {"class_weight": "balanced"}), (2, {"C": np.inf}), (2, {"l1_ratio": 1, "C": 0.01})],
)
def test_dask_arrays_match_numpy(client, n_classes, settings):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(3000, 6)), random.random(3000)
    y = np.array(["a", "b", "c"])[(X[:, :n_classes] + random.gumbel(size=(3000, n_classes))).argmax(axis=1)]
    X, y = (X + np.array([0, 0, 0, 0, 0, 1e6]))[y.argsort()], np.sort(y)
    with client.as_current():
        spread = da.from_array(X, (700, 4)), da.from_array(y, 1000)
        ours = oddsmith.LogisticRegression(tol=1e-12, **settings).fit(*spread, sample_weight=weights)
    expected = oddsmith.LogisticRegression(tol=1e-12, **settings).fit(X, y, weights)
    assert ours.classes_.tolist() == expected.classes_.tolist()
    assert ours.objective_ == pytest.approx(expected.objective_, rel=1e-10)
    np.testing.assert_allclose(ours.predict_proba(X), expected.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("kind", [lambda y: y.astype(object), pd.Series, list])
def test_labels_beside_a_dask_array_may_be_words(client, kind):
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.where(X[:, 0] > 0, "yes", "no")
    with client.as_current():
        ours = oddsmith.LogisticRegression().fit(da.from_array(X, (100, 2)), kind(y))
    assert ours.predict(X).tolist() == oddsmith.LogisticRegression().fit(X, y).predict(X).tolist()


def test_filtered_arrays_have_their_chunks_measured(client):
    X = np.random.default_rng(0).standard_normal((300, 3))
    y, spread = X[:, 1] + X[::-1, 2] > 0, da.from_array(X, (70, 2))
    with client.as_current():
        ours = oddsmith.LogisticRegression().fit(spread[spread[:, 0] > 0], da.from_array(y, 70)[spread[:, 0] > 0])
    assert ours.objective_ == pytest.approx(
        oddsmith.LogisticRegression().fit(X[X[:, 0] > 0], y[X[:, 0] > 0]).objective_
    )


def test_sparse_blocks_are_tuned_and_never_gathered(client, monkeypatch):
    X = np.random.default_rng(0).poisson(0.3, (2000, 30)).astype(float)
    y = X[:, 0] + np.random.default_rng(1).logistic(size=2000) > 0.5
    blocks = da.from_array(X, (500, 30)).map_blocks(sparse.csr_matrix)
    monkeypatch.setattr(da.Array, "__array__", None)
    with client.as_current():
        ours = oddsmith.LogisticRegression(C="auto").fit(blocks, y)
    assert ours.objective_ == pytest.approx(oddsmith.LogisticRegression(C=ours.C_).fit(X, y).objective_, rel=2e-6)


def test_faults_are_explained(client, write, table, tmp_path):
    with pytest.raises(DataError, match=r"The worker at tcp://127.0.0.1:\d+ cannot see the data"):
        oddsmith.train(tmp_path / "elsewhere.csv", cluster=client)
    with pytest.raises(OptionError, match="read the data themselves"):
        oddsmith.train(table, "two", cluster=client)
    with pytest.raises(OptionError, match="--cluster does not go with --model mlp"):
        oddsmith.train(write(), cluster=client, model="mlp")
    with (path := write()).open("a") as file:
        file.write("oops,1,1,0,shop 1,2024-01-01,1,no\n")
    with pytest.raises(DataError, match="line 12002, column 'a': expected a number"):
        oddsmith.train(path, cluster=client, memory="16MB")


def test_an_unreachable_scheduler_is_explained(write, monkeypatch):
    monkeypatch.setattr("oddsmith.support.cluster._CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        with pytest.raises(OptionError, match="Cannot reach a Dask scheduler"):
            oddsmith.train(write(), cluster=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


def test_a_killed_worker_costs_only_time(client, write):
    path, victims = write(), list(client.run(os.getpid).values())[:1]

    def kill_mid_fit(line):
        if "Fitting all rows · step 1" in line and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with progress.watched_by(kill_mid_fit):
        model = oddsmith.train(path, cluster=client, memory="16MB", **FIXED)
    assert not victims
    assert_as_in_memory(model, path, **FIXED)

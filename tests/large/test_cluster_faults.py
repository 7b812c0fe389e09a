"""Clusters that cannot finish, each started here on the loopback interface."""

import logging
import os
import signal
import subprocess
import sys
import time
from operator import neg

import numpy as np
import pytest

import oddsmith
from oddsmith import OddsmithError

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

from oddsmith.support import cluster  # noqa: E402


@pytest.fixture
def client(monkeypatch):
    """Of a scheduler in this process, with no workers yet."""
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.05)
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, silence_logs=logging.CRITICAL, **addresses) as own,
        distributed.Client(own) as client,
    ):
        yield client


def start_a_worker(client):
    client.cluster.scale(1)
    client.wait_for_workers(1)
    return list(client.nthreads())


def test_workers_with_another_version_or_none_are_named(client, write):
    (address,) = start_a_worker(client)
    client.run(exec, "import oddsmith; oddsmith.__version__ = '0.0.1'")
    with pytest.raises(OddsmithError, match=f"The worker at {address} has Oddsmith 0.0.1. Install"):
        oddsmith.train(write(), cluster=client)

    client.run(exec, "import sys; sys.modules['oddsmith'] = None")
    with pytest.raises(OddsmithError, match=f"The worker at {address} cannot import Oddsmith"):
        oddsmith.train(write(), cluster=client)
    X = pytest.importorskip("dask.array").from_array(np.eye(4), 2)
    with pytest.raises(OddsmithError, match="cannot import Oddsmith"):
        oddsmith.LogisticRegression().fit(X, [0, 1, 0, 1])


def test_a_scheduler_with_another_version_is_named(client, monkeypatch):
    monkeypatch.setattr(oddsmith, "__version__", "0.0.1")
    with pytest.raises(OddsmithError, match=r"The scheduler at \S+ has Oddsmith 0.0.1"):
        cluster.ClusterParts.placed(client, {})


def test_losing_every_worker_ends_the_run_and_a_newcomer_is_checked(client, monkeypatch):
    parts = cluster.ClusterParts.placed(client, dict.fromkeys(start_a_worker(client), 7))
    assert list(parts.each(neg)) == [-7]

    monkeypatch.setattr(cluster, "_WORKER_SECONDS", 0.3)
    client.cluster.scale(0)
    while client.nthreads():
        time.sleep(0.01)
    with pytest.raises(OddsmithError, match="has had no workers"):
        list(parts.each(neg))

    start_a_worker(client)
    client.run(exec, "import oddsmith; oddsmith.__version__ = '0.0.1'")
    with pytest.raises(OddsmithError, match=r"has Oddsmith 0\.0\.1"):
        list(parts.each(neg))


def test_an_array_of_unknown_length_does_not_wait_for_ever_without_workers(client, monkeypatch):
    monkeypatch.setattr(cluster, "_WORKER_SECONDS", 0.3)
    X = pytest.importorskip("dask.array").arange(40.0, chunks=10).reshape(20, 2)
    with pytest.raises(OddsmithError, match="has had no workers"):
        oddsmith.LogisticRegression().fit(X[X[:, 0] > 5], [0, 1] * 8 + [0])


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_while_local_workers_start_prints_one_line(write, tmp_path):
    command = [sys.executable, "-m", "oddsmith", "train", write(), "--cluster", "local", "-o", tmp_path / "m.odds"]
    with psutil.Popen(
        [*command, "--quiet", "--threads", "1"],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (workers := [child for child in process.children() if "spawn_main" in str(child.cmdline())]):
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(0.2)  # by now the worker is importing its libraries
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert (process.stderr.read(), process.wait()) == (b"Error: Interrupted.\n", 130)
    assert not any(worker.is_running() for worker in workers)

import os
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for the tests that import ONNX Runtime themselves
if "PYTEST_XDIST_WORKER" in os.environ:  # each core has a worker already; set before the libraries load
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("NUMBA_NUM_THREADS", "2")
    os.environ.setdefault("POLARS_MAX_THREADS", "2")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets."""
    if not (folder := os.environ.get("ODDSMITH_DATA")):
        pytest.skip("set ODDSMITH_DATA to the folder of public data sets")
    return Path(folder)

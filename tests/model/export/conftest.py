from functools import partial

import pytest

from tests.model.export.engines import POSTGRES, assert_matches, postgres_server


@pytest.fixture(scope="session")
def postgres():
    if POSTGRES is None:
        pytest.skip("install Debian's postgresql package")
    with postgres_server() as connection:
        yield connection


@pytest.fixture(params=["onnx", "duckdb", "sqlite", "postgres"])
def engine(request):
    return request.param


@pytest.fixture
def server(request, engine):
    return request.getfixturevalue("postgres") if engine == "postgres" else None


@pytest.fixture
def check(engine, server, tmp_path):
    """Asserts that the model's export gives what `predict` does on the rows."""
    return partial(assert_matches, folder=tmp_path, engine=engine, postgres=server)

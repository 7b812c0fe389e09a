import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets."""
    if not (folder := os.environ.get("ODDSMITH_DATA")):
        pytest.skip("set ODDSMITH_DATA to the folder of public data sets")
    return Path(folder)

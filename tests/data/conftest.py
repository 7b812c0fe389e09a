import math

import pytest

from oddsmith.data.options import Reading, Roles
from oddsmith.data.schema.inference import learn_schema
from oddsmith.data.sources import read


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, exactly as given."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def learnt():
    """The schema of a source, and its rows as training sees them."""

    def learn(source, label=None, reading=None, **roles):
        table = read(source, reading or Reading(), label=label)
        schema = learn_schema(table, Roles(label=label, **roles))
        return schema, schema.apply(table, labelled=True)

    return learn


@pytest.fixture
def contents():
    """Typed rows as plain lists that compare equal, with None for NaN."""

    def plain(rows):
        columns = rows.frame.to_dict(as_series=False)
        return {
            name: [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
            for name, cells in columns.items()
        }

    return plain

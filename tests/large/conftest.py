import numpy as np
import polars as pl
import pytest


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def table():
    """With gaps, a curve, a date, a level and a flag that one row has, and a label of each kind."""
    random, n = np.random.default_rng(0), 12_000
    a, b, shop = random.normal(size=n).round(3), random.gamma(2, 50, n), random.integers(30, size=n)
    scores = a + np.sin(b / 40) + np.cos(shop)
    return pl.DataFrame(
        {
            "a": a,
            "b": b,
            "seats": pl.Series(random.integers(1, 6, n)).scatter(np.arange(0, n, 9), None),
            "flag": (np.arange(n) == 7777).astype(int),
            "shop": ["lone" if row == 9000 else f"shop {k}" for row, k in enumerate(shop)],
            "day": (np.datetime64("2024-01-01") + random.integers(400, size=n)),
            "mass": random.integers(1, 4, n) / 2,
            "two": np.where(scores + random.logistic(size=n) > 0, "yes", "no"),
            "three": np.array(["low", "mid", "top"])[np.digitize(scores + random.logistic(size=n), [-1, 1])],
            "amount": 1000 + 10 * scores + random.normal(size=n),
        }
    )


@pytest.fixture(scope="session")
def texts():
    random, n = np.random.default_rng(0), 4000
    labels = random.integers(3, size=n)
    words = random.zipf(1.4, (n, 10)) % 3000 + 7 * labels[:, None] * (random.random((n, 10)) < 0.3)
    return pl.DataFrame({"text": [" ".join(f"w{word}" for word in row) for row in words], "label": labels})


@pytest.fixture(scope="session")
def write(tmp_path_factory, table):
    """A file of the table's inputs and one of its labels, after an optional `change`."""

    def write(label="two", change=lambda frame: frame, suffix="csv"):
        frame = change(table.select("a", "b", "seats", "flag", "shop", "day", "mass", label=label))
        path = tmp_path_factory.mktemp("rows") / f"rows.{suffix}"
        getattr(frame, f"write_{suffix}")(path)
        return path

    return write

"""Large synthetic files, and the peers that stream them. Running this module runs one peer."""

import sys
from pathlib import Path

import numpy as np

NUMBERS, LEVELS = 36, (4, 12, 50, 300)
ROW_BYTES = 289
_BLOCK_ROWS = 200_000


def table_block(n_rows: int, seed: int):
    """Correlated numbers and skewed categories, with a label from one fixed logistic model."""
    import polars as pl

    truth, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    lags = np.abs(np.subtract.outer(np.arange(NUMBERS), np.arange(NUMBERS)))
    X = random.standard_normal((n_rows, NUMBERS)) @ np.linalg.cholesky(0.9**lags).T
    scores = X @ truth.standard_normal(NUMBERS) * 2 / np.sqrt(NUMBERS)
    columns = {f"x{j}": X[:, j].round(4) for j in range(NUMBERS)}
    for j, count in enumerate(LEVELS):
        codes = (count * random.random(n_rows) ** 2).astype(int)
        scores += truth.standard_normal(count)[codes] / 2
        columns[f"c{j}"] = pl.Series([f"{'abcd'[j]}{level:03}" for level in range(count)]).gather(codes)
    return pl.DataFrame({"label": (scores + random.logistic(size=n_rows) > 0).astype(np.int8), **columns})


def vowpal_lines(frame):
    """The same rows in Vowpal Wabbit's own format. Numbers get numeric names, which it need not hash."""
    import polars as pl

    numbers = [pl.format(f"{j}:{{}}", f"x{j}") for j in range(NUMBERS)]
    parts = [
        pl.col("label") * 2 - 1,
        pl.lit("|"),
        *numbers,
        pl.lit("|c"),
        *(pl.col(f"c{j}") for j in range(len(LEVELS))),
    ]
    return frame.select(pl.concat_str(parts, separator=" "))


def write_table(path: Path, size: float) -> Path:
    """About `size` bytes as CSV; if the suffix is .vw, the same rows for Vowpal Wabbit."""
    n_rows = int(size / ROW_BYTES)
    with path.open("wb") as file:
        for start in range(0, n_rows, _BLOCK_ROWS):
            frame = table_block(min(_BLOCK_ROWS, n_rows - start), 1 + start)
            if path.suffix == ".vw":
                vowpal_lines(frame).write_csv(file, include_header=False)
            else:
                frame.write_csv(file, include_header=start == 0)
    return path


def write_texts(path: Path, source: Path, copies: int) -> Path:
    """Each copy of the reviews loses a different tenth of its words, so that the copies bring new phrases."""
    import polars as pl

    reviews = pl.read_csv(source).with_row_index().with_columns(pl.col("text").str.split(" ")).explode("text")
    with path.open("wb") as file:
        for copy in range(copies):
            kept = reviews.filter(np.random.default_rng(copy).random(reviews.height) > 0.1 * bool(copy))
            texts = kept.group_by("index", maintain_order=True).agg(pl.col("text").str.join(" "), pl.first("label"))
            texts.drop("index").write_csv(file, include_header=copy == 0)
    return path


def partial_fit(path: str, scores_path: str, n_test: str) -> None:
    """One epoch of scikit-learn's SGD over pandas chunks. It is told the types and the levels."""
    import pandas as pd
    from scipy import sparse
    from sklearn.linear_model import SGDClassifier

    kinds = {f"c{j}": pd.CategoricalDtype([f"{'abcd'[j]}{k:03}" for k in range(n)]) for j, n in enumerate(LEVELS)}
    offsets = NUMBERS + np.cumsum([0, *LEVELS], dtype=np.int32)

    def matrix(chunk):
        values, columns = (np.ones((len(chunk), NUMBERS + len(LEVELS)), dtype) for dtype in (np.float32, np.int32))
        values[:, :NUMBERS], columns[:, :NUMBERS] = chunk.iloc[:, 1 : 1 + NUMBERS], np.arange(NUMBERS)
        columns[:, NUMBERS:] = np.column_stack([chunk[name].cat.codes for name in kinds]) + offsets[:-1]
        starts = np.arange(len(chunk) + 1, dtype=np.int32) * values.shape[1]
        return sparse.csr_matrix((values.ravel(), columns.ravel(), starts), (len(chunk), offsets[-1]))

    model = SGDClassifier("log_loss", alpha=1e-7, learning_rate="invscaling", eta0=0.05, power_t=0.3, shuffle=False)
    for chunk in pd.read_csv(path, dtype=kinds | {f"x{j}": np.float32 for j in range(NUMBERS)}, chunksize=100_000):
        model.partial_fit(matrix(chunk), chunk["label"], classes=[0, 1])
    test = pd.DataFrame(table_block(int(n_test), 0).to_dict(as_series=False)).astype(kinds)
    np.savetxt(scores_path, model.decision_function(matrix(test)))


def vowpal_wabbit(path: str, scores_path: str, n_test: str) -> None:
    """One pass, by its own parser and driver, from its own format."""
    from vowpalwabbit import Workspace

    workspace = Workspace(arg_list=["-d", path, "--loss_function", "logistic", "--quiet"])
    lines = vowpal_lines(table_block(int(n_test), 0)).to_series()
    np.savetxt(scores_path, [workspace.predict(line[line.index("|") :]) for line in lines])


if __name__ == "__main__":
    {"partial_fit": partial_fit, "vowpal_wabbit": vowpal_wabbit}[sys.argv[1]](*sys.argv[2:])

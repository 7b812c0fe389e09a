"""Whether the scores that `train` prints hold on fresh rows, and whether `drift` stays quiet about such rows."""

import logging
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import softmax

import oddsmith
from benchmarks.datasets import public
from benchmarks.harness import Figure

N_PROBLEMS, FRESH_ROWS = 240, 20_000
SIZES = (20, 30, 50, 100, 200, 500, 1500)
KINDS = ("clean", "copies", "bootstrap", "oversampled", "counts", "weights", "groups", "rare levels", "heavy tails")
MODELS = ("linear", "linear", "linear", "mlp", "knn", "perceptron", "descent", "best")
FAR_WORSE = 1.25  # times the loss of a constant
WATCHED_SIZES, WATCHES = (10, 100, 1000, None), 5  # None is all the rows that were left
WATCHED_TEXTS = ("banking77", "clinc150", "imdb")


class Result(NamedTuple):
    seed: int
    kind: str
    model: str
    rows: int
    covered: dict[str, bool]  # for each measure
    flattered: bool  # whether the loss on fresh rows is above its interval
    against_constant: float


class World:
    """A random relation between a few columns and a label, from which any number of rows can be drawn."""

    def __init__(self, random: np.random.Generator, kind: str, n_classes: int, n_rows: int) -> None:
        self.random, self.kind, self.n_classes = random, kind, n_classes
        self.n_columns = 3 if kind == "counts" else int(random.integers(2, 10))
        strength = random.choice([0.0, 0.7, 1.5, 3.0])
        self.slopes = strength * random.normal(size=(self.n_columns, n_classes or 1)) / np.sqrt(self.n_columns)
        self.bend, self.base = random.choice([0.0, 0.5]), 0.5 * random.normal(size=n_classes or 1)
        self.level_effects = random.normal(size=(max(n_rows // 4, 2), n_classes or 1))

    def draw(self, n_rows: int) -> pl.DataFrame:
        random, extra = self.random, {}
        values, hidden = random.normal(size=(n_rows, self.n_columns)), 0.0
        if self.kind == "counts":
            values = values.round().clip(-1, 1)
        elif self.kind == "groups":
            extra["person"] = person = random.integers(max(n_rows // 4, 5), size=n_rows)
            values[:, ::2] = random.normal(size=(n_rows, values[:, ::2].shape[1]))[person]
            hidden = random.normal(size=(n_rows, self.n_classes or 1))[person]
        elif self.kind == "rare levels":
            level = random.integers(len(self.level_effects), size=n_rows)
            extra["shop"], hidden = np.char.add("s", level.astype(str)), self.level_effects[level]
        elif self.kind == "weights":
            extra["w"] = random.lognormal(0, 0.8, n_rows)
        scores = (values + self.bend * (values**2 - 1)) @ self.slopes + self.base + hidden
        if self.kind == "heavy tails":
            values = np.exp(2.5 * values)
        return pl.DataFrame(values).with_columns(**extra, y=self._labels(scores))

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        if not self.n_classes:
            noisy = scores[:, 0] + self.random.normal(size=len(scores))
            return noisy.round() if self.kind == "counts" else noisy
        passed = softmax(scores, axis=1).cumsum(axis=1) < self.random.random((len(scores), 1))
        return np.char.add("c", passed.sum(axis=1).astype(str))

    def as_given(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, Any]]:
        """The rows as a user might hand them over, and the options that go with them."""
        if self.kind == "copies":
            return pl.concat([rows] * int(self.random.integers(2, 8))), {}
        if self.kind == "bootstrap":
            return rows[self.random.integers(len(rows), size=2 * len(rows))], {}
        if self.kind == "oversampled":
            return pl.concat([rows, *[rows.filter(pl.col("y") <= rows["y"].sort()[len(rows) // 8])] * 4]), {}
        if self.kind == "counts":
            return rows.group_by(rows.columns, maintain_order=True).len("w"), {"weight": "w"}
        named = {"weights": {"weight": "w"}, "groups": {"group": "person"}, "rare levels": {"category": "shop"}}
        return rows, named.get(self.kind, {})


def try_problem(seed: int) -> Result | None:
    """None if the rows were too few to validate on."""
    random = np.random.default_rng(seed)
    kind, model, n_rows = KINDS[seed % len(KINDS)], MODELS[seed % len(MODELS)], int(random.choice(SIZES))
    n_classes = int(random.choice([2, 3] if model == "perceptron" else [0, 2, 2, 3]))
    world = World(random, kind, n_classes, n_rows)
    rows, options = world.as_given(world.draw(n_rows))
    if rows["y"].n_unique() < max(n_classes, 2):
        return None
    options |= {"solver": "minibatch"} if model == "descent" else {"model": model}
    trained = oddsmith.train(rows, "y", task="classify" if n_classes else "regress", **options)
    if trained.validation is None:
        return None
    fresh, intervals = trained.test(world.draw(FRESH_ROWS)), trained.validation.intervals
    loss = "log_loss" if n_classes else "rmse"
    covered = {name: low <= fresh[name] <= high for name, (low, high) in intervals.items()}
    flattered = fresh[loss] > intervals[loss][1]
    return Result(seed, kind, model, n_rows, covered, flattered, fresh[loss] / fresh.baseline[loss])


def summary(results: list[Result]) -> str:
    covered = np.mean([hit for result in results for hit in result.covered.values()])
    ratios = [result.against_constant for result in results]
    return (
        f"{len(results)} problems; {covered:.1%} of intervals cover; "
        f"{sum(result.flattered for result in results)} with a fresh loss above the interval; "
        f"loss at worst {max(ratios):.2f}× a constant's, and over {FAR_WORSE}× in {sum(r > FAR_WORSE for r in ratios)}"
    )


def coverage() -> Iterator[Figure]:
    """Over seeded synthetic problems of many awkward kinds."""
    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        results = list(filter(None, map(try_problem, range(N_PROBLEMS))))
    yield Figure("All (target: 90%)", summary(results))
    for name in dict.fromkeys(name for result in results for name in result.covered):
        yield Figure(name, f"{np.mean([r.covered[name] for r in results if name in r.covered]):.1%} cover")
    for field in ("model", "kind", "rows"):
        for value in sorted({getattr(result, field) for result in results}):
            yield Figure(f"{field} {value}", summary([own for own in results if getattr(own, field) == value]))


def _public_sets() -> Iterator[tuple[pl.DataFrame, str]]:
    """The rows of each table and of some texts, with their task."""
    for name, task in pl.read_csv(public("tables/INDEX.csv")).select("name", "task").iter_rows():
        rows = pl.read_csv(public(f"tables/{name}.csv.gz"), infer_schema_length=None)
        yield rows, "regress" if task == "regression" else "classify"
    for name in WATCHED_TEXTS:
        yield pl.read_csv(public(f"{name}/train.csv.gz")), "classify"


def false_alarms() -> Iterator[Figure]:
    """A model is trained on a random half of a public set, and is given rows from the other half."""
    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    alarms: dict[int | None, list[bool]] = {size: [] for size in WATCHED_SIZES}
    for rows, task in _public_sets():
        for seed in range(WATCHES):
            shuffled = rows.sample(fraction=1, shuffle=True, seed=seed)
            model, fresh = oddsmith.train(shuffled[::2], "label", task=task), shuffled[1::2]
            for size, raised in alarms.items():
                if size is None or size < len(fresh):
                    raised.append(bool(model.drift(fresh[:size]).drifted))
    for size, raised in alarms.items():
        work = f"`drift` on {size or 'all the'} fresh rows (target: under 5%)"
        yield Figure(work, f"a false alarm in {sum(raised)} of {len(raised)} runs")


CASES = [coverage, false_alarms]

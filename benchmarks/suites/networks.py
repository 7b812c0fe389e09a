"""Networks beside JAX, PyTorch and scikit-learn; gradients beside HIPS autograd; and `train --model mlp`.

Each contender takes an epoch of Adam in float32 over shuffled rows. JAX's is one jitted scan, compiled beforehand.
Oddsmith's and scikit-learn's are a whole `fit`, with its checks, its random start and, for Oddsmith, its tracing.
"""

import tempfile
import time
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import autograd
import autograd.numpy as anp
import numpy as np
from scipy import sparse
from sklearn import neural_network

import oddsmith
from benchmarks import datasets
from benchmarks.harness import Figure, Race
from oddsmith import autodiff

warnings.filterwarnings("ignore", "After .* epochs|Stochastic Optimizer")


def _jax_epoch(X, y, sizes, batch, losses):
    import jax
    import optax

    random, adam = np.random.default_rng(0), optax.adam(1e-3)
    start = [
        (random.normal(0, (2 / sum(shape)) ** 0.5, shape).astype(np.float32), np.zeros(shape[1], np.float32))
        for shape in pairwise(sizes)
    ]

    def loss(layers, x, labels):
        for weights, bias in layers[:-1]:
            x = jax.nn.relu(x @ weights + bias)
        return optax.softmax_cross_entropy_with_integer_labels(x @ layers[-1][0] + layers[-1][1], labels).mean()

    @jax.jit
    def epoch(layers, X, y, batches):
        def step(state, rows):
            value, gradient = jax.value_and_grad(loss)(state[0], X[rows], y[rows])
            change, moments = adam.update(gradient, state[1])
            return (optax.apply_updates(state[0], change), moments), value

        (layers, _), values = jax.lax.scan(step, (layers, adam.init(layers)), batches)
        return layers, values.mean()

    start, X, y = jax.device_put((start, X, y))

    def run():
        batches = random.permutation(len(y))[: len(y) // batch * batch].reshape(-1, batch)
        losses["JAX"] = float(epoch(start, X, y, batches)[1])

    run()
    return run


def _torch_epoch(X, y, sizes, batch, losses):
    import torch

    X, y = torch.from_numpy(X), torch.from_numpy(y)

    def run():
        layers = [layer for shape in pairwise(sizes) for layer in (torch.nn.Linear(*shape), torch.nn.ReLU(True))]
        network, values = torch.nn.Sequential(*layers[:-1]), []
        adam = torch.optim.Adam(network.parameters(), fused=True)
        torch.set_flush_denormal(True)
        for rows in torch.randperm(len(y)).split(batch):
            adam.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(X.index_select(0, rows)), y[rows])
            loss.backward()
            adam.step()
            values.append(loss.item())
        torch.set_flush_denormal(False)
        losses["PyTorch"] = np.mean(values)

    return run


def _race(work, X, y, hidden, batch, target=2):
    losses = {}

    def fit(name, kind):
        def run():
            losses[name] = kind(hidden, batch_size=batch, max_iter=1, alpha=0, random_state=0).fit(X, y).loss_

        return run

    sizes = (X.shape[1], *hidden, int(y.max()) + 1)
    peers = {"scikit-learn": fit("scikit-learn", neural_network.MLPClassifier)}
    if not sparse.issparse(X):
        peers |= {"JAX": _jax_epoch(X, y, sizes, batch, losses), "PyTorch": _torch_epoch(X, y, sizes, batch, losses)}
    return Race(
        f"One epoch, {work}, {'-'.join(map(str, sizes))}, batch {batch}",
        fit("Oddsmith", oddsmith.MLPClassifier),
        peers,
        target,
        note=lambda: "mean loss: " + ", ".join(f"{name} {value:.3f}" for name, value in losses.items()),
    )


def epochs():
    X, y = datasets.images("mnist", dtype=np.float32)
    yield _race("MNIST", X, y, (256, 128), 128)
    yield _race("MNIST", X, y, (100,), 100, target=1.3)


def other_shapes():
    yield _race("Fashion-MNIST", *datasets.images("fashion-mnist", dtype=np.float32), (256, 128), 128)
    X, y = datasets.gaussian(200_000, 50, classes=5)
    yield _race("200,000 synthetic rows", X.astype(np.float32), y, (64, 64), 32)
    yield _race("20,000 synthetic rows", X[:20_000].astype(np.float32), y[:20_000], (1024, 1024), 512)
    counts, labels = datasets.imdb_counts()
    yield _race("IMDb word counts", counts.astype(np.float32), labels, (32,), 200)


def small():
    """The default network, in float64."""
    X, y = datasets.gaussian(100, 10)
    ours, peer = oddsmith.MLPClassifier(), neural_network.MLPClassifier()
    for work, method, arguments, calls in (
        ("200 epochs on 100 rows", "fit", (X, y), 1),
        ("`partial_fit` on 32 rows", "partial_fit", (X[:32], y[:32]), 200),
        ("`predict` on one row", "predict", (X[:1],), 1000),
    ):
        mine, theirs = (partial(getattr(model, method), *arguments) for model in (ours, peer))
        yield Race(f"{work}, 10-100-1", mine, {"scikit-learn": theirs}, target=1, calls=calls)


def _small_graph(lib):
    """100 operations, on vectors of 10."""
    mix = np.random.default_rng(0).normal(size=(10, 10)) / 4

    def function(x):
        state = x
        for _ in range(14):
            state = lib.tanh(mix @ state + x) * 0.5 + lib.exp(-state)
        return lib.sum(state * state)

    return function


def gradients():
    x = np.linspace(-1, 1, 10)
    theirs, untraced = autograd.grad(_small_graph(anp)), autodiff.grad(_small_graph(autodiff))
    for name, ours, target in (("untraced", untraced, 2), ("replayed", autodiff.trace(untraced, x), 5)):
        yield Race(
            f"Gradient of 100 small operations, {name}",
            lambda ours=ours: ours(x),
            {"autograd": lambda: theirs(x)},
            target,
            calls=200,
            note=lambda ours=ours: f"largest difference {np.abs(ours(x) - theirs(x)).max():.0e}",
        )


def _trained(name, training, test, label=None):
    start = time.perf_counter()
    model = oddsmith.train(training, label, model="mlp")
    seconds = time.perf_counter() - start
    measures, epochs = model.test(test).measures, model.summary.fit.settings["epochs"]
    result = f"{measures['accuracy']:.2%}, log loss {measures['log_loss']:.3f}; {seconds:.1f} s, {epochs} epochs"
    return Figure(f"`train --model mlp`, {name}: test accuracy", result)


def recipe():
    for name, folder in (("MNIST", "mnist"), ("Fashion-MNIST", "fashion-mnist")):
        yield _trained(name, *(datasets.public(f"{folder}/{part}-images-idx3-ubyte.gz") for part in ("train", "t10k")))
    lines = datasets.public("letter/letter-recognition.data").read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        training, test = Path(folder, "train.csv"), Path(folder, "test.csv")
        training.write_text("".join(lines[:16_000]))
        test.write_text("".join(lines[16_000:]))
        yield _trained("letter", training, test, "1")


CASES = [epochs, other_shapes, small, gradients, recipe]

import threading
import tracemalloc

import numpy as np
import pytest

import oddsmith
from oddsmith import DataError, OddsmithError
from oddsmith import autodiff as ad
from oddsmith.autodiff.layers.products import affine
from oddsmith.autodiff.layers.units import dropout
from oddsmith.native.jit import kernel
from oddsmith.native.program import Program, Task


@pytest.fixture
def threads():
    yield oddsmith.set_threads
    oddsmith.set_threads(None)


def test_a_replay_neither_calls_the_function_nor_allocates():
    calls = []

    def function(w):
        calls.append(1)
        return ad.sum(ad.tanh(w @ w.T) ** 2)

    replay = ad.trace(ad.grad(function), np.ones((200, 200)))
    tracemalloc.start()
    replay.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(calls) == 1 and peak < 200 * 200 * 8 / 2


def test_results_survive_the_next_call_and_arguments_are_untouched():
    x = np.arange(3.0)
    replay = ad.trace(lambda v: {"same": ad.primitive(lambda a: a)(v), "twice": 2 * v}, x)
    first, second = replay(x), replay(x + 1)
    assert first["twice"].tolist() == [0, 2, 4] and second["same"].tolist() == [1, 2, 3] and x.tolist() == [0, 1, 2]


def test_indices_and_labels_can_be_inputs():
    scores = np.random.default_rng(0).normal(size=(3, 4))

    def by_hand(z, y):
        return ad.sum(ad.logsumexp(z, 1) - z[np.arange(3), y])

    ours, theirs = (
        ad.trace(ad.grad(f), scores * 0, [0, 0, 0]) for f in (lambda z, y: ad.loss(ad.Softmax(), z, y), by_hand)
    )
    np.testing.assert_allclose(ours(scores, [3, 1, 2]), theirs(scores, [3, 1, 2]))
    assert ad.trace(lambda z, row: z[row], scores, 0)(scores, 2).tolist() == scores[2].tolist()
    with pytest.raises(DataError, match="from 0 to 3"):
        ours(scores, [0, 4, 0])


def test_what_a_replay_cannot_follow_is_refused():
    with pytest.raises(OddsmithError, match="cannot branch"):
        ad.trace(lambda x: x if x > 0 else -x, 1.0)
    with pytest.raises(DataError, match="cannot depend on its values"):
        ad.trace(lambda x: x[x > 0].sum(), [1.0, 1.0])([1.0, -1.0])
    for other in ([1, 2, 3], [0.5, 1.5]):
        with pytest.raises(DataError, match=r"traced for int64 of shape \(2,\)"):
            ad.trace(lambda x: x * 2, [1, 2])(other)


def test_large_independent_nodes_run_at_the_same_time(threads):
    threads(2)
    meeting = []
    waiting = ad.primitive(lambda x: (meeting and meeting[0].wait(30), x + 1)[1])
    replay = ad.trace(lambda x: waiting(x) * waiting(x), np.zeros(200_000))
    meeting.append(threading.Barrier(2))
    assert (replay(np.ones(200_000)) == 4).all()


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (7, 1, 3),
        (9, 513, 17),
        (100, 785, 99),
        (33, 70, 900),
        (1500, 40, 130),
        (64, 3000, 200),
        (600, 300, 290),
    ],
)
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 2e-3), (np.float64, 1e-10)])
@pytest.mark.parametrize("zeros", [0, 0.6, 0.97, 1])
def test_a_layer_matches_numpy_however_it_is_cut(shape, dtype, error, zeros):
    rows, inputs, units = shape
    random = np.random.default_rng(0)
    x, w, b, g = (
        random.standard_normal(s, dtype) for s in ((rows, inputs), (inputs, units), (1, units), (rows, units))
    )
    for operand in (x, g):
        operand[random.random(operand.shape) < zeros] = 0
    gradients = ad.grad(lambda *parts: ad.sum(affine(*parts) * g), (0, 1, 2))(x, w, b)
    for ours, expected in zip(
        (affine(x, w, b), *gradients), (x @ w + b, g @ w.T, x.T @ g, g.sum(0)[None]), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=error)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_skipping_zeros_does_not_skip_nan_or_infinity(order, dtype):
    x, w = np.zeros((35, 67), dtype, order), np.random.default_rng(0).standard_normal((67, 131), dtype)
    x[0, 0], x[17, 63], x[34, 66] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(affine(x, w, np.zeros_like(w[:1])), np.einsum("ij,jk", x, w))


def test_dropout_is_unbiased_and_independent():
    first, second = (dropout(np.ones((400, 256)), np.array([11, 3_000_000_000], np.uint32), i, 0.25) for i in (0, 1))
    assert set(np.unique(first)) == {0, 4 / 3} and first.mean() == pytest.approx(1, abs=0.01)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.015


@kernel
def _mix(task, turn):
    source, target, place = task[0]
    target[place] = (source.sum() + turn + place) % 1009


@pytest.mark.parametrize("count", [1, 2, 5])
def test_each_stage_waits_for_the_last_on_any_number_of_threads(threads, count):
    threads(count)
    a, b, expected = np.zeros((3, 8), np.int64)
    Program([[[Task(_mix, (x, y, place)) for place in range(8)]] for x, y in ((a, b), (b, a))])(5, 2000)
    for turn in np.repeat(range(5, 2000), 2):
        expected = (expected.sum() + turn + np.arange(8)) % 1009
    assert a.tolist() == expected.tolist()

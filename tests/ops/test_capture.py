import functools
import gc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warploom as wl

DIGITS = Path(__file__).parents[2] / "examples/digits"


def test_capture_runs_nothing_and_each_replay_sees_new_values(device):
    x, total = wl.ones(5), wl.zeros(5)
    graph = wl.capture(lambda: wl.add(total, x + x, out=total))
    assert graph.launch_count == 2
    assert_array_equal(total.numpy(), 0)
    assert_array_equal(graph().numpy(), 2)
    x[...] = 5
    graph()
    assert_array_equal(total.numpy(), 12)


def test_a_graph_keeps_its_arrays_and_restores_those_that_it_made_from_the_host(device):
    def calls(x):
        start = wl.asarray([1.0, 2.0])
        start += x + x
        return start + wl.asarray([10.0, 20.0])

    held = [wl.ones(2)]
    graph = wl.capture(lambda: calls(held.pop()))
    gc.collect()
    others = [wl.full(2, 99.0) for _ in range(8)]
    for _ in range(2):
        assert_array_equal(graph().numpy(), [13, 24])
    assert_array_equal(others[0].numpy(), 99)


def training(rows):
    images = wl.load(DIGITS / "digits_images.npy")[:rows] / 16
    labels = wl.load(DIGITS / "digits_labels.npy")[:rows]
    weights = wl.asarray(np.random.default_rng(0).normal(size=(64, 10)).astype(np.float32), copy=True)
    optimizer = wl.optim.AdamW([weights], lr=0.02)

    def step():
        loss, grad = wl.cross_entropy(images @ weights, labels)
        optimizer.step([images.T @ grad])
        return loss

    return weights, optimizer, step


def test_replayed_training_has_the_same_bits_and_follows_the_learning_rate(device):
    results = []
    for wrap in (lambda step: step, wl.capture):
        weights, optimizer, step = training(64)
        step = wrap(step)
        losses = []
        for i in range(5):
            optimizer.lr = 0.02 / (1 + i)
            losses.append(step().item())
        results.append((losses, weights.numpy()))
    assert results[0][0] == results[1][0]
    assert results[0][0][-1] < results[0][0][0]
    assert_array_equal(results[0][1], results[1][1])


def test_a_graph_outlives_its_optimizer():
    parameter = wl.ones(3, device="cpu")
    optimizers = [wl.optim.SGD([parameter], lr=1, momentum=0.5)]
    grads = [wl.ones(3, device="cpu")]
    graph = wl.capture(lambda: optimizers.pop().step([grads.pop()]))
    gc.collect()
    others = [wl.full(3, 99.0, device="cpu") for _ in range(8)]
    graph()
    graph()
    assert_array_equal(parameter.numpy(), -1.5)
    assert_array_equal(wl.stack(others).numpy(), 99)


def test_tables_first_made_during_a_capture_serve_later_calls():
    x = np.random.default_rng(0).normal(size=1031).astype(np.complex64)
    wl.capture(lambda: wl.fft.fft(wl.asarray(x, device="cpu")))
    assert_allclose(wl.fft.fft(wl.asarray(x, device="cpu")).numpy(), np.fft.fft(x), atol=1e-3)


def test_graphs_nest_and_replays_report_faults():
    x, indices = wl.ones(3, device="cpu"), wl.zeros(1, dtype=wl.int32, device="cpu")
    inner = wl.capture(lambda: wl.take(x, indices))
    outer = wl.capture(lambda: inner() + 1)
    assert outer().item() == 2
    indices[...] = 7
    outer()
    with pytest.raises(wl.InvalidArgument, match="take"):
        wl.synchronize("cpu")


def test_reading_back_is_refused_and_the_next_call_runs(device):
    x = wl.ones(1)
    with pytest.raises(wl.Unsupported, match="cannot read an array"):
        wl.capture(lambda: (x + x).item())
    assert (x + x).item() == 2


def test_what_a_replay_could_not_repeat_is_refused():
    rows = wl.ones((4, 2), device="cpu")
    optimizer, index = wl.optim.SGD([rows], lr=0.5), wl.search.Index(rows)
    state = optimizer.state_dict()
    for call, message in [
        (lambda: setattr(optimizer, "lr", 0.1), "change an optimizer's settings"),
        (lambda: optimizer.param_groups[0].__setitem__("lr", 0.1), "change an optimizer's settings"),
        (lambda: optimizer.load_state_dict(state), "load an optimizer's state"),
        (lambda: wl.search.Index(rows), "make an Index"),
        (lambda: index.add(rows), "add to an Index"),
    ]:
        with pytest.raises(wl.Unsupported, match=message):
            wl.capture(call)
    assert (optimizer.lr, len(index)) == (0.5, 4)


@pytest.mark.parametrize(
    "read",
    [
        wl.Array.numpy,
        wl.sum,
        lambda y: y.__iadd__(1),
        lambda y: y @ y,
        lambda y: wl.put(y, [0], 1),
        lambda y: wl.optim.SGD([wl.ones((8, 8))]).step([y]),
        lambda y: wl.capture(lambda: y + 1)(),
        lambda y: np.from_dlpack(y, device="cpu"),
    ],
)
def test_a_result_has_no_values_before_the_first_replay(device, read):
    x, results = wl.ones((8, 8)), []
    graph = wl.capture(lambda: results.extend([x + x, x @ x, wl.asarray(np.ones((8, 8), "f4"), copy=True).__iadd__(x)]))
    for y in results:
        with pytest.raises(wl.Unsupported, match="no values until its graph is called"):
            read(y)
    graph()
    assert [y[0, 0].item() for y in results] == [2, 8, 2]
    read(results[0])


def test_what_a_capture_made_can_be_given_values_without_it(device):
    x, made = wl.ones(2), []
    graph = wl.capture(lambda: made.extend([x + x, wl.empty(2), wl.asarray([5.0])]) or made[1] + 1)
    made[0][...] = 3
    made[1][...] = 4
    assert [y.tolist() for y in made] == [[3, 3], [4, 4], [5]]
    assert graph().tolist() == [5, 5]


def test_an_optimizer_made_in_a_capture_steps_once_its_graph_has_run(device):
    p, made = wl.ones(1), []
    graph = wl.capture(lambda: made.append(wl.optim.Adam([p], lr=0.1)))
    with pytest.raises(wl.Unsupported, match="call the graph first"):
        made[0].step([wl.ones(1)])
    graph()
    made[0].step([wl.ones(1)])
    assert p.item() == pytest.approx(0.9)


def test_a_step_that_was_only_captured_leaves_the_optimizer_usable(device):
    p, grad = wl.ones(1), wl.ones(1)
    optimizer = wl.optim.LAMB([p], lr=0.1)
    wl.capture(lambda: optimizer.step([grad], max_grad_norm=9))
    optimizer.step([grad], max_grad_norm=9)
    assert p.item() == pytest.approx(0.9)


def test_a_capture_exports_only_what_has_its_values():
    x = wl.ones(2, device="cpu")
    wl.capture(lambda: assert_array_equal(np.from_dlpack(x), 1))
    for make in (lambda: x + x, lambda: x.__iadd__(1)):
        with pytest.raises(wl.Unsupported, match="cannot hand another library"):
            wl.capture(lambda make=make: np.from_dlpack(make()))


def layers(x, table):
    for _ in range(20):
        x = wl.tanh(x + wl.asarray(table)) * 0.5 + wl.flip(x, 0)
    return x


def test_a_graph_reuses_its_temporaries(device):
    x, table = wl.random.normal((200, 300), seed=0), [[1.0] * 300] * 200
    chain = lambda: functools.reduce(lambda y, _: wl.sin(y) + wl.flip(y, 0), range(30), x)
    before = wl.memory_stats().in_use
    graph = wl.capture(chain)
    assert wl.memory_stats().in_use - before < 4 * x.nbytes
    assert_array_equal(graph().numpy(), chain().numpy())

    # What is uploaded, or still held, must not share memory with anything.
    held = []
    graph = wl.capture(lambda: held.append(x * 2 + 1) or layers(x, table))
    for _ in range(2):
        assert_array_equal(graph().numpy(), layers(x, table).numpy())
        assert_array_equal(held[0].numpy(), (x * 2 + 1).numpy())


def test_an_empty_array_keeps_what_is_put_in_it_between_replays():
    x, made = wl.ones(1 << 16), []

    def step():
        total = wl.sum(x * 7)
        made.append(wl.empty(x.shape))
        return made[0] + 0 * total

    graph = wl.capture(step)
    made[0][...] = 3
    assert (graph().numpy() == 3).all()

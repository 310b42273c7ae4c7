"""wl.optim against float64 formulas. test_optim_torch.py has every option against PyTorch."""

import copy
import pickle

import numpy as np
import pytest

import warploom as wl
from harness import LAYOUTS, normal, rounded
from harness.optimizers import Reference, assert_follows

NAMES = ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LAMB"]
# No element, one, less than a vector, and several tiles with a ragged end.
SHAPES = [(0, 3), (), (3,), (33, 31), (40_001,)]


def array(values, dtype="float32"):
    return wl.asarray(np.array(values, np.float64 if dtype == "float64" else np.float32), copy=True).astype(dtype)


def draw(rng, shapes):
    return [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


def snapshot(optimizer):
    state = [x for entry in optimizer.state_dict()["state"].values() for x in entry.values()]
    return [x.numpy().tobytes() for x in [*optimizer.param_groups[0]["params"], *state]]


def counts(optimizer):
    return [entry["step"].item() for entry in optimizer.state_dict()["state"].values()]


def test_sgd_takes_its_first_gradient_undamped(device):
    p = array([1])
    optimizer = wl.optim.SGD([p], lr=0.1, momentum=0.9, dampening=0.5)
    for want in (0.8, 0.52):
        optimizer.step([array([2])])
        assert p.item() == pytest.approx(want, abs=1e-6)


def test_lamb_moves_a_parameter_that_is_zero(device):
    p = array([0, 0])
    wl.optim.LAMB([p], lr=0.01).step([array([3, -4])])
    np.testing.assert_allclose(p.numpy(), [-0.01, 0.01], rtol=1e-6)


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "Adagrad"])
def test_a_tiny_eps_survives_float16(device, name):
    p = array([1], "float16")
    getattr(wl.optim, name)([p], eps=1e-8).step([array([0], "float16")])
    assert p.item() == 1


def test_centered_rmsprop_clamps_its_variance(device):
    p = array(np.zeros(64))
    optimizer = wl.optim.RMSprop([p], alpha=0.3, centered=True)
    grad = array(np.linspace(1, 2, 64))
    for _ in range(30):
        optimizer.step([grad])
    assert np.isfinite(p.numpy()).all()


@pytest.mark.parametrize("name", ["SGD", "AdamW", "LAMB"])
def test_each_array_counts_its_own_steps(device, name):
    rng = np.random.default_rng(1)
    settings = {"lr": 0.01, "weight_decay": 0.1} | ({"momentum": 0.9} if name == "SGD" else {})
    references = [Reference(name, weight, **settings) for weight in draw(rng, SHAPES)]
    params = [array(reference.weight) for reference in references]
    optimizer = getattr(wl.optim, name)(params, **settings)
    for step in range(6):
        grads = [None if (step + i) % 3 == 0 or step == 4 else g for i, g in enumerate(draw(rng, SHAPES))]
        optimizer.step([None if g is None else array(g) for g in grads])
        for reference, g in zip(references, grads):
            reference.step(g)
    assert counts(optimizer) == [reference.count for reference in references]
    for p, reference in zip(params, references):
        assert_follows(p, reference.weight, 6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lamb_follows_its_formula_for_100_steps(device, dtype):
    if dtype == "float64" and not device.info.capabilities.float64:
        pytest.skip("no float64")
    rng = np.random.default_rng(2)
    shapes = [(5,), (37, 29)]
    references = [Reference("LAMB", w, 0.01, decay) for w, decay in zip(draw(rng, shapes), (0, 0.1))]
    params = [array(reference.weight, dtype) for reference in references]
    groups = [{"params": params[0]}, {"params": params[1], "weight_decay": 0.1, "maximize": True}]
    optimizer = wl.optim.LAMB(groups, lr=0.01)
    for _ in range(100):
        grads = draw(rng, shapes)
        optimizer.step([array(g, dtype) for g in grads])
        references[0].step(grads[0])
        references[1].step(-grads[1])
    for p, reference in zip(params, references):
        assert_follows(p, reference.weight, 100, dtype)


@pytest.mark.parametrize("name", ["AdamW", "LAMB"])
def test_any_strides(device, name):
    pairs = [(normal((5, 7, 33), layout=a), normal((5, 7, 33), layout=b)) for a in LAYOUTS for b in LAYOUTS]
    pairs = [(p, g) for p, g in pairs if p.layout != "broadcast"]
    params = [p.on(device) for p, _ in pairs]
    optimizer = getattr(wl.optim, name)(params, lr=0.01, weight_decay=0.1)
    references = [Reference(name, p.wide(), 0.01, 0.1) for p, _ in pairs]
    grads = [g.on(device) for _, g in pairs]
    for shift in range(2):  # a gradient's layout may change from step to step
        optimizer.step(grads[shift:] + grads[:shift])
        for i, reference in enumerate(references):
            reference.step(pairs[(i + shift) % len(pairs)][1].wide())
    for p, reference in zip(params, references):
        assert_follows(p, reference.weight, 2)


@pytest.mark.parametrize("name", ["AdamW", "LAMB"])
def test_odd_views_of_flat_buffers(device, name):
    weights, grads = draw(np.random.default_rng(9), [(13_000,)] * 2)
    parts = [slice(0, 1), slice(1, 6002), slice(6002, 12_999)]
    flat, flat_grads = array(weights), array(grads)
    optimizer = getattr(wl.optim, name)([flat[part] for part in parts], lr=0.01, weight_decay=0.1)
    optimizer.step([flat_grads[part] for part in parts])
    for part in parts:
        reference = Reference(name, weights[part], 0.01, 0.1)
        reference.step(grads[part])
        assert_follows(flat[part], reference.weight, 1)
    assert flat[-1].item() == weights[-1]


def test_views_of_one_array_leave_the_rest_alone(device):
    flat, matrix = array(np.ones(12_000)), array(np.ones((3_000, 5)))
    params = [flat[1:5_002], flat[5_004:11_000], matrix[:, :2], matrix[:, 3:]]
    wl.optim.SGD(params, lr=0.5).step([array(np.ones(p.shape)) for p in params])
    want = np.ones(12_000)
    want[1:5_002] = want[5_004:11_000] = 0.5
    np.testing.assert_array_equal(flat.numpy(), want)
    np.testing.assert_array_equal(matrix.numpy(), np.tile([0.5, 0.5, 1, 0.5, 0.5], (3_000, 1)))


def test_many_arrays_in_one_launch(device):
    most = min(16, (device.info.max_buffers - 6) // 2)
    flat = array(np.ones(20 * 2052))
    params = [flat[2052 * i : 2052 * i + 2049 + i % 3] for i in range(20)]
    with wl.forced_plan({} if device.info.capabilities.pointers else {"optim.slots": most}):
        wl.optim.SGD(params, lr=1).step([array(np.full(p.shape, i)) for i, p in enumerate(params)])
    assert [set(p.tolist()) for p in params] == [{1 - i} for i in range(20)]


def test_a_gradient_that_is_a_parameter_acts_as_a_copy(device):
    a, b = array(np.arange(9_000)), array(np.ones(9_000))
    wl.optim.SGD([a, b], lr=1).step([a[::-1], a])
    np.testing.assert_array_equal(a.numpy(), 2 * np.arange(9_000) - 8_999)
    np.testing.assert_array_equal(b.numpy(), 1 - np.arange(9_000))


def test_mixed_dtypes_keep_master_weights(device):
    rng = np.random.default_rng(3)
    dtypes = [("bfloat16", "bfloat16"), ("float16", "float32"), ("float32", "float32")]
    references = [Reference("AdamW", rounded(draw(rng, [5_003])[0], dtype), 1e-4, 0.01) for dtype, _ in dtypes]
    params = [array(reference.weight, dtype) for reference, (dtype, _) in zip(references, dtypes)]
    optimizer = wl.optim.AdamW(params, lr=1e-4)
    for _ in range(5):
        grads = [array(draw(rng, [5_003])[0], dtype) for _, dtype in dtypes]
        optimizer.step(grads)
        for reference, g in zip(references, grads):
            reference.step(g.numpy())
    state = optimizer.state_dict()["state"]
    assert "master_weights" not in state[2]
    for i, (p, reference) in enumerate(zip(params, references)):
        precise = state[i].get("master_weights", p)
        assert state[i]["exp_avg"].dtype == wl.float32
        assert_follows(precise, reference.weight, 5)
        np.testing.assert_array_equal(p.numpy(), precise.astype(p.dtype).numpy())


def test_writing_a_parameter_overrides_its_master_weight(device):
    p = array([1, 1], "bfloat16")
    optimizer = wl.optim.SGD([p], lr=2**-12)
    optimizer.step([array([1, 1], "bfloat16")])
    p[1] = 3
    optimizer.step([array([1, 1], "bfloat16")])
    assert optimizer.state_dict()["state"][0]["master_weights"].numpy().tolist() == [1 - 2**-11, 3 - 2**-12]


@pytest.mark.parametrize(
    "dtype, start, gap", [("bfloat16", 1, 2**-7), ("float16", -1, -(2**-10)), ("float16", 0, 2**-24)]
)
def test_stochastic_rounding_keeps_the_mean(device, dtype, start, gap):
    def run(steps, **options):
        params = [array(np.full(20_000, start), dtype) for _ in range(2)]
        optimizer = wl.optim.SGD(params, lr=abs(gap) / 8, **options)
        for _ in range(steps):
            optimizer.step([array(np.full(20_000, -np.sign(gap)), dtype)] * 2)
        assert "master_weights" not in optimizer.state_dict()["state"][0]
        return (np.array([p.numpy() for p in params], np.float64) - start) / gap

    once = run(1, stochastic_rounding=True)
    assert set(np.unique(once)) == {0, 1}
    assert once.mean() == pytest.approx(1 / 8, abs=0.007)  # 4 standard deviations
    assert (once[0] * once[1]).mean() == pytest.approx(1 / 64, abs=0.004)  # arrays are independent,
    assert run(4, stochastic_rounding=True).var() == pytest.approx(4 * 7 / 64, abs=0.015)  # and so are steps
    assert np.array_equal(once, run(1, stochastic_rounding=True))
    assert not np.array_equal(once, run(1, stochastic_rounding=True, seed=1))
    assert not run(4, master_weights=False).any()


@pytest.mark.parametrize("name", ["SGD", "LAMB"])
@pytest.mark.parametrize("scale_is_array", [False, True])
@pytest.mark.parametrize("max_norm", [None, 2.0, 1e6])
def test_unscaling_and_clipping(device, name, scale_is_array, max_norm):
    rng = np.random.default_rng(4)
    references = [Reference(name, weight, 0.01) for weight in draw(rng, SHAPES)]
    params = [array(reference.weight) for reference in references]
    optimizer = getattr(wl.optim, name)(params, lr=0.01)
    for left_out in (0, 4, 2):
        grads = {i: g for i, g in enumerate(draw(rng, SHAPES)) if i != left_out}
        scaled = [array(1024 * grads[i]) if i in grads else None for i in range(len(SHAPES))]
        optimizer.step(scaled, grad_scale=array(1024) if scale_is_array else 1024, max_grad_norm=max_norm)
        norm = np.sqrt(sum(np.sum(np.float64(g) ** 2) for g in grads.values()))
        for i, g in grads.items():
            references[i].step(np.float64(g) * min(1, (max_norm or np.inf) / (norm + 1e-6)))
            np.testing.assert_array_equal(scaled[i].numpy(), 1024 * g)
        if max_norm is None:
            assert optimizer.grad_norm is None and optimizer.skipped is None
        else:
            assert optimizer.grad_norm.item() == pytest.approx(norm, rel=1e-6)
    for p, reference in zip(params, references):
        assert_follows(p, reference.weight, 3)


@pytest.mark.parametrize("size", [1e20, 1e-25, 1])
def test_norms_neither_overflow_nor_underflow(device, size):
    params = [array([0]), array([0])]
    optimizer = wl.optim.SGD(params, lr=1)
    optimizer.step([array([3 * size]), array([4 * size])], max_grad_norm=1, skip_nonfinite=True)
    assert optimizer.grad_norm.item() == pytest.approx(5 * size, rel=1e-6, abs=0)
    assert params[1].item() == pytest.approx(-min(4 * size, 0.8), rel=1e-6, abs=0)
    p = array([3 * size, 4 * size])
    wl.optim.LAMB([p], lr=0.1).step([array([1, 0])])
    np.testing.assert_allclose(p.numpy(), [2.5 * size, 4 * size], rtol=1e-6)


@pytest.mark.parametrize("name", ["AdamW", "LAMB"])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_nonfinite_step_changes_nothing(device, name, bad):
    rng = np.random.default_rng(5)
    optimizer = getattr(wl.optim, name)([array(weight) for weight in draw(rng, SHAPES)])
    grads = [array(g) for g in draw(rng, SHAPES)]
    optimizer.step(grads, skip_nonfinite=True)
    assert optimizer.skipped.item() is False
    before = snapshot(optimizer)
    spoilt = array(grads[-1].numpy())
    spoilt[39_999] = bad
    optimizer.step([*grads[:-1], spoilt], skip_nonfinite=True, max_grad_norm=1)
    assert optimizer.skipped.item() is True
    assert snapshot(optimizer) == before
    optimizer.step(grads, skip_nonfinite=True)
    assert counts(optimizer) == [2] * len(SHAPES)


def test_the_last_workgroup_may_join_the_norms(device):
    if not device.info.capabilities.fences:
        pytest.skip("needs fences")
    results = []
    for concludes in (0, 1):
        rng = np.random.default_rng(0)
        params = [array(x) for x in draw(rng, SHAPES)]
        optimizer = wl.optim.LAMB(params, lr=0.1)
        with wl.forced_plan({"optim.conclude": concludes}):
            for _ in range(2):
                optimizer.step([array(x) for x in draw(rng, SHAPES)], max_grad_norm=1.0)
        results.append(np.concatenate([x.numpy().ravel() for x in params]))
    np.testing.assert_allclose(*results, rtol=0, atol=1e-6)


def test_settings_can_change(device):
    a, b = array([0]), array([0])
    optimizer = wl.optim.SGD([{"params": [a]}, {"params": [b], "lr": 2}], lr=1)
    ones = [array([1]), array([1])]
    optimizer.step(ones)
    optimizer.lr = 4
    optimizer.step(ones)
    optimizer.param_groups[1]["lr"] = 8
    optimizer.step(ones)
    assert (a.item(), b.item(), optimizer.lr, optimizer.param_groups[1]["lr"]) == (-9, -14, 4, 8)
    with pytest.raises(wl.InvalidArgument, match="whether group 0 keeps 'momentum_buffer'"):
        optimizer.param_groups[0]["momentum"] = 0.9


@pytest.mark.parametrize(
    "name, clips, launches", [("AdamW", False, 1), ("AdamW", True, 2), ("LAMB", False, 2), ("LAMB", True, 3)]
)
def test_launches_on_cuda(name, clips, launches):
    cuda = wl.offline_device("cuda:sm_90a")
    params = [wl.empty((i, 3), dtype=("float32", "bfloat16")[i % 2], device=cuda) for i in range(500)]
    optimizer = getattr(wl.optim, name)(params)
    grads = [wl.empty(p.shape[::-1], dtype=p.dtype, device=cuda).T for p in params]
    scale = wl.empty((), device=cuda)
    plan = wl.observe_plan(lambda: optimizer.step(grads, grad_scale=scale, max_grad_norm=1.0 if clips else None))
    assert len(plan.launches) == launches


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["AdamW", "LAMB"])
def test_long_arrays_repeat_bit_for_bit(device, name):
    rng = np.random.default_rng(6)
    shapes = [(6_000_001,), *((n,) for n in rng.integers(1, 50_000, 60))]
    weights, grads = draw(rng, shapes), draw(rng, shapes)
    references = [Reference(name, weight, 0.01, 0.1) for weight in weights]
    norm = np.sqrt(sum(np.sum(np.float64(g) ** 2) for g in grads))
    optimizers = [getattr(wl.optim, name)([array(w) for w in weights], lr=0.01, weight_decay=0.1) for _ in range(2)]
    for step in range(4):
        for optimizer in optimizers:
            optimizer.step([array(g * 2.0**step) for g in grads], max_grad_norm=1000)
        for reference, g in zip(references, grads):
            reference.step(np.float64(g) * 1000 / norm)
    assert snapshot(optimizers[0]) == snapshot(optimizers[1])
    for p, reference in zip(optimizers[0].param_groups[0]["params"], references):
        assert_follows(p, reference.weight, 4)


@pytest.mark.gpu
@pytest.mark.full
def test_an_array_past_2_to_the_31(device):
    length = 2**31 + 4_099
    if device.info.max_buffer_bytes < 4 * length or device.info.memory_bytes < 8 * length:
        pytest.skip("needs more memory")
    p, grad = wl.ones(length, dtype="bfloat16"), wl.zeros(length, dtype="bfloat16")
    grad[0], grad[-1] = 3, 4
    optimizer = wl.optim.SGD([p], lr=0.25, master_weights=False)
    optimizer.step([grad], skip_nonfinite=True)
    assert optimizer.grad_norm.item() == 5
    assert (p[:2].numpy().tolist(), p[-2:].numpy().tolist()) == ([0.25, 1], [1, 0])


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda p: wl.optim.SGD([]), "SGD: there are no parameters"),
        (lambda p: wl.optim.SGD({"w": p}), r"pass its \.values\(\)"),
        (lambda p: wl.optim.SGD([[1.0, 2.0]]), "SGD: parameters are updated in place, which this list cannot be"),
        (lambda p: wl.optim.SGD([p], lr=-1), "lr must not be negative, but is -1"),
        (lambda p: wl.optim.SGD([p], lr=float("nan")), "lr must be finite"),
        (lambda p: wl.optim.SGD([p], nesterov=True), "nesterov needs momentum and no dampening"),
        (lambda p: wl.optim.Adam([p], betas=(0.9, 1)), r"beta2 must be in \[0, 1\), but is 1"),
        (lambda p: wl.optim.Adam([p], betas=0.9), "betas must be two numbers"),
        (lambda p: wl.optim.Adam([{"params": [p], "momentum": 1}]), "no setting 'momentum'; there are amsgrad"),
        (lambda p: wl.optim.Adam([p, p[1:]]), "must not share memory, but 0 and 1 do"),
        (lambda p: wl.optim.Adam([p.astype("int32")]), "parameter 0 is int32"),
        (lambda p: wl.optim.Adam([wl.broadcast_to(p, (2, 3))]), "Adam"),
        (lambda p: wl.optim.Adam([p]).step([p, p]), "1 parameters but 2 gradients"),
        (lambda p: wl.optim.Adam([p]).step([p[:2]]), r"gradient 0 is \[2\], but its parameter is \[3\]"),
        (lambda p: wl.optim.Adam([p]).step([p.astype("int32")]), "gradient 0 is int32"),
        (lambda p: wl.optim.Adam([p]).step([p], grad_scale=0), "grad_scale must be real, finite and not 0"),
        (lambda p: wl.optim.Adam([p]).step([p], grad_scale=p), r"one real number on .*, but is float32 \[3\]"),
        (lambda p: wl.optim.Adam([p]).step([p], max_grad_norm=-1), "max_grad_norm must be 0 or more"),
    ],
)
def test_errors(device, make, message):
    p = array([1, 2, 3])
    with pytest.raises(wl.InvalidArgument, match=message):
        make(p)
    assert p.numpy().tolist() == [1, 2, 3]


class TestCheckpoints:
    @staticmethod
    def trained(name, steps, shapes=((7, 33), (5,)), **options):
        rng = np.random.default_rng(7)
        matrix, vector = draw(rng, shapes)
        optimizer = getattr(wl.optim, name)([array(matrix, "bfloat16").T, array(vector)], **options)
        for step in range(steps):
            TestCheckpoints.advance(optimizer, step)
        return optimizer

    @staticmethod
    def advance(optimizer, step):
        params = optimizer.param_groups[0]["params"]
        grads = [
            array(g, p.dtype) for g, p in zip(draw(np.random.default_rng(step), [p.shape for p in params]), params)
        ]
        optimizer.lr *= 0.9
        optimizer.step([grads[0], grads[1] if step % 2 else None], max_grad_norm=1)

    @pytest.mark.parametrize(
        "name, options", [*((name, {}) for name in NAMES), ("AdamW", {"stochastic_rounding": True})]
    )
    def test_a_resumed_run_continues_bit_for_bit(self, device, tmp_path, name, options):
        whole = self.trained(name, 3, lr=0.1 / 3, weight_decay=0.01, seed=5, **options)
        whole.save(tmp_path / "run.safetensors")
        resumed = self.trained(name, 1, **options)
        resumed.load(tmp_path / "run.safetensors")
        for step in range(3, 6):
            self.advance(whole, step)
            self.advance(resumed, step)
        assert snapshot(resumed) == snapshot(whole)
        assert [path.name for path in tmp_path.iterdir()] == ["run.safetensors"]

    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
    def test_a_copy_goes_on_by_itself(self, device, clone):
        p, grad = array([1, 2, 3], "bfloat16"), array([3, -1, 2], "bfloat16")
        optimizer = wl.optim.AdamW([p], lr=0.1, maximize=True, stochastic_rounding=True, seed=5)
        optimizer.step([grad])
        twin_p, twin = clone((p, optimizer))
        for each in (optimizer, twin):
            each.step([grad])
        assert snapshot(twin) == snapshot(optimizer)
        assert twin_p.tolist() == p.tolist()
        assert counts(twin) == [2]

    def test_state_dict(self, device):
        source, target = self.trained("AdamW", 3, betas=(0.5, 0.6)), self.trained("AdamW", 0)
        before = snapshot(target)
        with pytest.raises(
            wl.InvalidArgument, match=r"'exp_avg' of parameter 1 must be float32 \[5\], but is float32 \[6\]"
        ):
            target.load_state_dict(self.trained("AdamW", 2, shapes=((7, 33), (6,))).state_dict())
        assert snapshot(target) == before
        target.load_state_dict(source.state_dict())
        assert snapshot(target)[2:] == snapshot(source)[2:]
        assert target.param_groups[0]["betas"] == (0.5, 0.6)

    @pytest.mark.parametrize(
        "spoil, message",
        [
            (lambda data: data[:-1], "damaged: its arrays take"),
            (lambda data: data[:40], "cut off inside its header"),
            (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "damaged: its checksum"),
            (lambda data: data.replace(b'beta1":"0.9"', b'beta1":"0.8"'), "damaged: its checksum"),
            (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "format version 2, newer than the 1"),
            (lambda data: data.replace(b"warploom.optim", b"something.else"), "not an optimizer's checkpoint"),
            (lambda data: data.replace(b":{", b":[", 1), "damaged header"),
        ],
    )
    def test_a_bad_file_changes_nothing(self, tmp_path, spoil, message):
        path = tmp_path / "run.safetensors"
        self.trained("AdamW", 2).save(path)
        path.write_bytes(spoil(path.read_bytes()))
        self.assert_refused(path, message)

    @pytest.mark.parametrize(
        "name, options, message",
        [
            ("LAMB", {}, "the state is that of LAMB"),
            (
                "AdamW",
                {"shapes": ((7, 33), (6,))},
                r"its 'params.1' is float32 \[6\], but this optimizer's is float32 \[5\]",
            ),
            ("AdamW", {"amsgrad": True}, "keeps 'max_exp_avg_sq'"),
            ("AdamW", {"master_weights": False}, "lacks 'state.0.master_weights'"),
        ],
    )
    def test_another_optimizers_file_changes_nothing(self, tmp_path, name, options, message):
        self.trained(name, 2, **options).save(tmp_path / "run.safetensors")
        self.assert_refused(tmp_path / "run.safetensors", message)

    def assert_refused(self, path, message):
        optimizer = self.trained("AdamW", 1)
        before = snapshot(optimizer), optimizer.lr
        with pytest.raises(wl.FileError, match=message):
            optimizer.load(path)
        assert (snapshot(optimizer), optimizer.lr) == before


class TestLambHoldingItsUpdates:
    # Arrays that fit the simulator's rings, one that does not and has two levels of norms, and ragged ends.
    SHAPES = [(5000,), (0,), (2048, 3), (7,), (257 * 2048,), (4096,), (9, 2048), (2048,)]

    @pytest.fixture(autouse=True)
    def holding(self, device):
        if device.backend != "cuda" and device.info.name != "simulated GPU (wide32)":
            pytest.skip("needs warps of 32 and pointers")
        with wl.forced_plan({"optim.lamb.hold": 1}):
            yield

    def test_odd_views_of_flat_buffers(self, device):
        test_odd_views_of_flat_buffers(device, "LAMB")

    def test_it_follows_the_formula(self):
        rng = np.random.default_rng(7)
        references = [Reference("LAMB", w, 0.01, 0.1 * (i < 4)) for i, w in enumerate(draw(rng, self.SHAPES))]
        params = [array(reference.weight) for reference in references]
        params[5] = array(np.append(0, references[5].weight))[1:]
        optimizer = wl.optim.LAMB([{"params": params[:4], "weight_decay": 0.1}, {"params": params[4:]}], lr=0.01)
        for step in range(3):
            grads = [None if (step + i) % 4 == 3 else g for i, g in enumerate(draw(rng, self.SHAPES))]
            given = [None if g is None else array(2 * g) for g in grads]
            given[6] = given[6] if step != 0 else array(2 * grads[6].T.copy()).T
            optimizer.step(given, grad_scale=2)
            optimizer.step([array(np.full(p.shape, np.inf)) for p in params], skip_nonfinite=True)
            for reference, g in zip(references, grads):
                reference.step(g)
        assert counts(optimizer) == [reference.count for reference in references]
        for p, reference in zip(params, references):
            assert_follows(p, reference.weight, 3)

    @pytest.mark.parametrize("options", [{}, {"stochastic_rounding": True}])
    def test_held_and_dropped_tiles_get_the_same_bits(self, options):
        def run(offset):
            rng = np.random.default_rng(8)
            shapes, dtypes = [(6144,), (4096,)], ["bfloat16", "float32"]
            params = [array(w, dtype) for w, dtype in zip(draw(rng, shapes), dtypes)]
            optimizer = wl.optim.LAMB(params, lr=0.01, weight_decay=0.1, **options)
            for _ in range(2):
                # bfloat16 gradients that are aligned to 8 bytes only are walked alike, but their tiles are dropped.
                grads = [array(np.append(np.zeros(offset), g), "bfloat16")[offset:] for g in draw(rng, shapes)]
                optimizer.step(grads)
            return snapshot(optimizer)

        assert run(0) == run(4)

    def test_a_captured_step_replays(self):
        def run(wrap):
            params, grads = ([array(x) for x in draw(np.random.default_rng(k), [(5000,), (4096,)])] for k in range(2))
            optimizer = wl.optim.LAMB(params, lr=0.01)
            step = wrap(lambda: optimizer.step(grads))
            for _ in range(3):
                step()
            optimizer.step(grads)
            return snapshot(optimizer)

        assert run(wl.capture) == run(lambda step: step)

    def test_a_nan_stays_in_its_own_array(self):
        params = [array(np.ones(4096)) for _ in range(2)]
        grad = np.ones(4096)
        grad[7] = np.nan
        wl.optim.LAMB(params, lr=0.5).step([array(grad), array(np.ones(4096))])
        assert np.isnan(params[0].numpy()).all()
        np.testing.assert_allclose(params[1].numpy(), 0.5, rtol=1e-6)

    @pytest.mark.gpu
    def test_timing_changes_no_bit(self):
        sizes = [20_000_003, *[768, 2_359_296, 589_824, 4_194_304] * 4]

        def run(plan):
            params, grads = ([wl.random.normal([n], seed=2 * i + k) for i, n in enumerate(sizes)] for k in range(2))
            optimizer = wl.optim.LAMB(params, weight_decay=0.01)
            with wl.forced_plan(plan):
                for _ in range(10):
                    optimizer.step(grads)
            return wl.concat(params)

        waiting, impatient = (run({"optim.lamb.waits": waits}) for waits in (1, 0))
        assert wl.all(waiting == impatient).item()
        assert wl.max(wl.abs(waiting - run({"optim.lamb.hold": 0}))).item() < 5e-6


def test_later_steps_take_gradients_of_any_kind(device):
    """From the second step on, gradients that lie as their parameters do take a short cut."""
    rng = np.random.default_rng(0)
    want = [rng.integers(-8, 8, (4, 4)).astype("float32") for _ in range(40)]
    params = [wl.asarray(x, copy=True) for x in want]
    optimizer = wl.optim.SGD(params, lr=1)
    kinds = [lambda g: g, lambda g: g.T, lambda g: g.astype("float16"), lambda g: params[3], lambda g: None]
    for kind in [0, 0, 1, 0, 2, 0, 3, 0, 4, 0]:
        grads = [wl.asarray(rng.integers(-8, 8, (4, 4)).astype("float32")) for _ in params]
        grads[29] = kinds[kind](grads[29])
        want = [x if grad is None else x - grad.numpy() for x, grad in zip(want, grads)]
        optimizer.step(grads)
        assert all(np.array_equal(x.numpy(), y) for x, y in zip(params, want)), kind
    for shape in [(4, 3), (4,), (4, 4, 1)]:
        with pytest.raises(wl.InvalidArgument, match="gradient 39 is"):
            optimizer.step([*grads[:39], wl.ones(shape)])

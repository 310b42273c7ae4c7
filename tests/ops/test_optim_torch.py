"""wl.optim and warploom.torch against PyTorch's own optimizers."""

import copy
import io
import itertools
import weakref

import numpy as np
import pytest

import warploom as wl
from harness.optimizers import Reference, assert_follows

torch = pytest.importorskip("torch")

OPTIONS = {
    "SGD": {"momentum": [0, 0.9], "dampening": [0, 0.5], "nesterov": [False, True]},
    "Adam": {"betas": [(0.9, 0.999), (0.0, 0.5)], "amsgrad": [False, True], "decoupled_weight_decay": [False, True]},
    "AdamW": {"betas": [(0.8, 0.9)], "eps": [1e-8, 0.1], "amsgrad": [False, True]},
    "RMSprop": {"alpha": [0.9], "eps": [1e-3], "momentum": [0, 0.5], "centered": [False, True]},
    "Adagrad": {"lr_decay": [0, 0.1], "eps": [1e-10, 0.1]},
}
DEFAULTS = {"SGD": {"momentum": 0.9, "dampening": 0.5}, "Adagrad": {"initial_accumulator_value": 0.25}}


def every_option(name):
    options = OPTIONS[name] | {"weight_decay": [0, 0.1], "maximize": [False, True]}
    groups = [dict(zip(options, values)) for values in itertools.product(*options.values())]
    return [g for g in groups if not g.get("nesterov") or (g["momentum"] and not g["dampening"])]


@pytest.fixture
def place(device):
    """The PyTorch device whose tensors this device shares."""
    if device == wl.Device("cpu"):
        return torch.device("cpu")
    if device.backend == "cuda" and torch.cuda.is_available():
        return torch.device("cuda", device.index)
    pytest.skip("PyTorch has no tensors on this device")


class Trainer:
    """A small network; two with different optimizers see the same batches."""

    def __init__(self, make, place, dtype=torch.float32, **options):
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(2, 4, 3), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(36, 3)
        self.model = torch.nn.Sequential(*layers).to(place, dtype, memory_format=torch.channels_last)
        self.params = list(self.model.parameters())
        self.optimizer = make(
            [{"params": self.params[:2]}, {"params": self.params[2:], "lr": 0.02}], lr=0.01, **options
        )

    def backward(self, step, scale=lambda loss: loss):
        self.optimizer.zero_grad()
        batch = torch.randn(8, 2, 5, 5, generator=torch.Generator().manual_seed(step)).to(self.params[0])
        loss = (self.model(batch) - 1).square().mean()
        scale(loss).backward()
        return loss

    def train(self, steps):
        for step in steps:
            self.backward(step)
            self.optimizer.step()
        return self

    def assert_like(self, other):
        # Rounding differences feed back through the gradients, and Adam's division magnifies those in small ones.
        torch.testing.assert_close(self.params, other.params, rtol=0, atol=1e-5)


def both(name, place, **options):
    options |= DEFAULTS.get(name, {})
    return [Trainer(getattr(module, name), place, **options) for module in (wl.torch, torch.optim)]


@pytest.fixture(autouse=True)
def no_tf32():
    with torch.backends.cudnn.flags(enabled=False):
        yield


@pytest.fixture(scope="module", params=OPTIONS)
def oracle(request):
    """A name, first weights, 100 gradients, and where PyTorch ends with each combination of options."""
    name, rng = request.param, np.random.default_rng(0)
    weight, grads = rng.standard_normal(1_500, np.float32), rng.standard_normal((100, 1_500), np.float32)
    groups = [{"params": torch.tensor(weight), **options} for options in every_option(name)]
    optimizer = getattr(torch.optim, name)(groups, lr=0.01, foreach=False, **DEFAULTS.get(name, {}))
    params = [group["params"][0] for group in optimizer.param_groups]
    for grad in grads:
        for p in params:
            p.grad = torch.from_numpy(grad)
        optimizer.step()
    return name, weight, grads, [p.numpy() for p in params]


def test_100_steps_of_every_option(device, oracle):
    name, weight, grads, want = oracle
    params = [wl.asarray(weight, copy=True) for _ in want]
    groups = [{"params": p, **options} for p, options in zip(params, every_option(name))]
    optimizer = getattr(wl.optim, name)(groups, lr=0.01, **DEFAULTS.get(name, {}))
    for grad in grads:
        optimizer.step([wl.asarray(grad)] * len(params))
    for p, theirs in zip(params, want):
        assert_follows(p, theirs, 25)  # roundings differ at random, so 100 add up to far less than 100 times one


def test_100_steps_of_every_option_on_tensors(place, oracle):
    name, weight, grads, want = oracle
    params = [torch.tensor(weight, device=place) for _ in want]
    groups = [{"params": p, **options} for p, options in zip(params, every_option(name))]
    optimizer = getattr(wl.torch, name)(groups, lr=0.01, fused=True, **DEFAULTS.get(name, {}))
    for grad in torch.tensor(grads, device=place):
        for p in params:
            p.grad = grad
        optimizer.step()
    for p, theirs in zip(params, want):
        assert_follows(p.cpu(), theirs, 25)


@pytest.mark.parametrize("name", OPTIONS)
def test_defaults_are_pytorchs(name):
    theirs = getattr(torch.optim, name)([torch.zeros(1)]).defaults
    ours = getattr(wl.torch, name)([torch.zeros(1)]).defaults
    native = getattr(wl.optim, name)([wl.empty(1)]).param_groups[0]
    for keyword in theirs.keys() - {"fused", "foreach", "capturable", "differentiable", "decoupled_weight_decay"}:
        assert ours[keyword] == native[keyword] == theirs[keyword]


def test_lamb(place):
    p = torch.tensor([1.0, -2.0, 3.0], device=place)
    optimizer, reference = wl.torch.LAMB([p], lr=0.01, weight_decay=0.1), Reference("LAMB", [1, -2, 3], 0.01, 0.1)
    for grad in np.random.default_rng(0).standard_normal((5, 3), np.float32):
        p.grad = torch.tensor(grad, device=place)
        optimizer.step()
        reference.step(grad)
    assert_follows(p.cpu(), reference.weight, 5)


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_schedulers_and_closures(place, name):
    ours, theirs = both(name, place)
    for trainer in (ours, theirs):
        scheduler = torch.optim.lr_scheduler.OneCycleLR(trainer.optimizer, [0.01, 0.02], total_steps=10)
        for step in range(9):
            assert trainer.optimizer.step(lambda t=trainer, s=step: t.backward(s)) > 0
            scheduler.step()
    ours.assert_like(theirs)


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
@pytest.mark.parametrize("unscales", [False, True])
def test_grad_scaler(place, name, unscales):
    ours, theirs = both(name, place)
    for trainer in (ours, theirs):
        scaler = torch.amp.GradScaler(place.type, init_scale=256)
        for step in range(6):
            trainer.backward(step, scaler.scale)
            if step in (0, 3):
                trainer.params[1].grad[0] = torch.inf
            if unscales:
                scaler.unscale_(trainer.optimizer)
            scaler.step(trainer.optimizer)
            scaler.update()
        assert scaler.get_scale() == 64
    ours.assert_like(theirs)
    assert ours.optimizer.state[ours.params[0]]["step"] == 4


def test_clipping(place):
    ours, theirs = both("SGD", place)
    for step in range(3):
        ours.backward(step)
        theirs.backward(step)
        norm = torch.nn.utils.clip_grad_norm_(theirs.params, 0.1)
        theirs.optimizer.step()
        ours.optimizer.step(max_grad_norm=0.1)
        torch.testing.assert_close(ours.optimizer.grad_norm, norm)
    ours.assert_like(theirs)


@pytest.mark.parametrize("name", OPTIONS)
def test_state_dicts_go_both_ways(place, name):
    ours, theirs = both(name, place)
    whole = both(name, place)[1].train(range(9))
    for source, target, steps in ((theirs, ours, range(3)), (ours, theirs, range(3, 6))):
        file = io.BytesIO()
        torch.save(source.train(steps).optimizer.state_dict(), file)
        target.model.load_state_dict(source.model.state_dict())
        target.optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    theirs.train(range(6, 9)).assert_like(whole)


@pytest.mark.parametrize("name", OPTIONS)
def test_pytorch_loads_a_state_from_before_the_first_step(place, name):
    ours, theirs = both(name, place)
    theirs.optimizer.load_state_dict(ours.optimizer.state_dict())
    theirs.train(range(2)).assert_like(ours.train(range(2)))


@pytest.mark.parametrize("options", [{}, {"stochastic_rounding": True}])
def test_16_bit_runs_resume_bit_for_bit(place, options):
    whole, resumed = (Trainer(wl.torch.AdamW, place, torch.bfloat16, **options) for _ in range(2))
    resumed.model.load_state_dict(whole.train(range(3)).model.state_dict())
    resumed.optimizer.load_state_dict(whole.optimizer.state_dict())
    copied = copy.deepcopy(whole)
    for trainer in (whole, resumed, copied):
        trainer.train(range(3, 6))
    for trainer in (resumed, copied):
        torch.testing.assert_close(trainer.params, whole.params, rtol=0, atol=0)
        torch.testing.assert_close(*(t.optimizer.state_dict()["state"] for t in (trainer, whole)), rtol=0, atol=0)
    assert resumed.optimizer.state[resumed.params[0]]["exp_avg"].dtype == torch.float32


def move_parameter(trainer):
    trainer.params[0].data = trainer.params[0].data.contiguous()


def replace_state(trainer):
    state = trainer.optimizer.state[trainer.params[2]]
    state["exp_avg"] = -state["exp_avg"]


def move_state(trainer):
    moment = trainer.optimizer.state[trainer.params[2]]["exp_avg"]
    moment.data = -moment


def swap_parameter(trainer):
    param = trainer.params[2]
    other = (-param.detach()).requires_grad_()
    other.grad = param.grad
    torch.utils.swap_tensors(param, other)


def transpose_gradient(trainer):
    trainer.params[2].grad = trainer.params[2].grad.T.contiguous().T


def add_group(trainer):
    trainer.params.append(torch.ones_like(trainer.params[1]))
    trainer.params[-1].grad = torch.ones_like(trainer.params[1])
    trainer.optimizer.add_param_group({"params": trainer.params[-1], "lr": 0.5})


@pytest.mark.parametrize(
    "change",
    [
        move_parameter,
        replace_state,
        move_state,
        swap_parameter,
        transpose_gradient,
        add_group,
        lambda trainer: trainer.optimizer.state.clear(),
        lambda trainer: trainer.optimizer.state[trainer.params[1]]["step"].fill_(50),
        lambda trainer: trainer.optimizer.param_groups[0]["params"].pop(),
        lambda trainer: trainer.optimizer.param_groups[0].update(lr=torch.tensor(0.1)),
        lambda trainer: setattr(trainer.params[0], "grad", None),
        lambda trainer: trainer.params[3].requires_grad_(True),
    ],
)
def test_changes_between_steps_are_noticed(place, change):
    ours, theirs = both("AdamW", place)
    for trainer in (ours, theirs):
        trainer.params[3].requires_grad_(False)
        trainer.train(range(2)).backward(2)
        assert trainer.params[3] not in trainer.optimizer.state
        change(trainer)
        trainer.optimizer.step()
        trainer.train(range(3, 5))
    ours.assert_like(theirs)


def test_without_the_c_interface_of_recent_releases(place, monkeypatch):
    monkeypatch.setattr(torch._C, "__file__", wl._core.__file__)
    test_changes_between_steps_are_noticed(place, move_state)
    test_a_parameter_that_changes_at_the_same_address(place)
    test_refusals(place)


def test_momentum_can_start_later(place):
    ours, theirs = (Trainer(module.SGD, place, dampening=0.5).train(range(2)) for module in (wl.torch, torch.optim))
    for trainer in (ours, theirs):
        trainer.optimizer.param_groups[0]["momentum"] = 0.9
    ours.train(range(2, 5)).assert_like(theirs.train(range(2, 5)))


def test_state_is_freed_with_the_optimizer(place):
    trainer = Trainer(wl.torch.AdamW, place).train(range(2))
    moment = weakref.ref(trainer.optimizer.state[trainer.params[0]]["exp_avg"].untyped_storage())
    assert moment() is not None
    del trainer.optimizer
    assert moment() is None


def test_a_parameter_that_changes_at_the_same_address(place):
    p = torch.zeros(2, 2, device=place)
    optimizer = wl.torch.SGD([p], lr=1)
    for _ in range(3):
        p.data = p.data.T
        p.grad = torch.empty_like(p).copy_(torch.tensor([[0, 1], [0, 0]]))
        optimizer.step()
    assert p.tolist() == [[0, -2], [-1, 0]]


def test_a_parameter_with_gaps(place):
    matrix = torch.zeros(2, 3, device=place)
    p = matrix[:, :2]
    p.grad = torch.arange(6.0, device=place).view(2, 3)[:, 1:]
    wl.torch.SGD([p], lr=1, momentum=0.5).step()
    assert matrix.tolist() == [[-1, -2, 0], [-4, -5, 0]]


def test_empty_and_scalar_parameters(place):
    params = [torch.ones(shape, device=place) for shape in [(0, 3), ()]]
    optimizer = wl.torch.SGD(params, lr=0.25, momentum=1)
    for _ in range(2):
        for p in params:
            p.grad = torch.ones_like(p)
        optimizer.step()
    assert params[1] == 0.25 and optimizer.state[params[0]]["step"] == 2


def test_autograd_notices_a_step(place):
    p = torch.ones(3, device=place, requires_grad=True)
    p.grad, loss = torch.ones_like(p), (p * p).sum()
    wl.torch.SGD([p]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.gpu
def test_a_step_follows_the_current_stream_and_never_waits(place):
    p = torch.zeros(1 << 20, device=place)
    p.grad = torch.zeros_like(p)
    optimizer = wl.torch.SGD([p], lr=1)
    optimizer.step(max_grad_norm=1e9)
    spares = torch.zeros(2, 1 << 20, device=place)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(2_000_000_000)
        slept = torch.cuda.current_stream().record_event()
        for spare in spares:
            p.grad = spare.fill_(1)
            optimizer.param_groups[0]["lr"] *= 2
            optimizer.step(max_grad_norm=1e9)
        assert not slept.query()
        assert (p == -6).all()


def test_refusals(place):
    def step(p, grad):
        p.grad = grad
        wl.torch.Adam([p]).step()

    with pytest.raises(wl.Unsupported, match="must be dense"):
        step(torch.ones(3, device=place), torch.ones(3, device=place).to_sparse())
    with pytest.raises(wl.Unsupported, match="not torch.strided on meta"):
        step(*torch.ones(2, 3, device="meta"))
    with pytest.raises(wl.Unsupported, match="not torch.complex64"):
        step(*torch.ones(2, 3, dtype=torch.complex64, device=place))
    with pytest.raises(wl.Unsupported, match="differentiable"):
        wl.torch.Adam([torch.ones(1)], differentiable=True)
    with pytest.raises(ValueError, match="lr must not be negative"):
        wl.torch.Adam([torch.ones(1)], lr=-1)

    ours, theirs = (trainer.train(range(2)) for trainer in both("Adam", place))
    unfit = copy.deepcopy(theirs.optimizer.state_dict())
    unfit["state"][3]["exp_avg"] = torch.zeros(4)
    with pytest.raises(wl.InvalidArgument, match=r"'exp_avg' is \[4\], but its parameter is \[3\]"):
        ours.optimizer.load_state_dict(unfit)
    ours.train(range(2, 4)).assert_like(theirs.train(range(2, 4)))


def negated(values):
    """The same values, over memory that holds their negatives."""
    return torch._neg_view(-values)


@pytest.mark.parametrize("name", OPTIONS)
def test_lazily_negated_gradients_and_state(place, name):
    ours, theirs = (trainer.train(range(1)) for trainer in both(name, place))
    ours.backward(1)
    for p in ours.params:
        p.grad = negated(p.grad)
    state = ours.optimizer.state[ours.params[0]]
    state.update({key: negated(value) for key, value in state.items() if key != "step"})
    ours.optimizer.step()
    ours.assert_like(theirs.train(range(1, 2)))


def test_a_lazily_negated_parameter_is_refused(place):
    p = negated(torch.ones(2, device=place))
    p.grad = torch.ones(2, device=place)
    with pytest.raises(wl.Unsupported, match="resolve_neg"):
        wl.torch.SGD([p]).step()


def resumed(source, make, place, state):
    target = Trainer(make, place)
    target.model.load_state_dict(source.model.state_dict())
    target.optimizer.load_state_dict(copy.deepcopy(state))
    return target.train(range(5, 8))


@pytest.mark.parametrize(("source", "target"), [("AdamW", "Adam"), ("Adam", "AdamW")])
def test_decay_stays_decoupled_as_in_pytorch(place, source, target):
    ours, theirs = (trainer.train(range(2)) for trainer in both(source, place, weight_decay=0.5))
    expected = resumed(theirs, getattr(torch.optim, target), place, theirs.optimizer.state_dict())
    for module in (wl.torch, torch.optim):
        resumed(ours, getattr(module, target), place, ours.optimizer.state_dict()).assert_like(expected)


@pytest.mark.parametrize("name", ["AdamW", "Adagrad"])
def test_a_state_dict_that_is_kept_follows_later_steps(place, name):
    ours, theirs = (trainer.train(range(1)) for trainer in both(name, place))
    kept, expected = ours.optimizer.state_dict(), theirs.optimizer.state_dict()
    ours.train(range(1, 3))
    theirs.train(range(1, 4))
    for scale in (1, np.inf):
        ours.backward(3, lambda loss, scale=scale: loss * scale)
        ours.optimizer.step(skip_nonfinite=True)
    assert kept["state"][0]["step"] == 4
    torch.testing.assert_close(kept["state"], expected["state"], rtol=1e-4, atol=1e-5)


def test_a_finished_one_cycle_schedule_loads_and_steps(place):
    trainers = both("AdamW", place)
    for trainer in trainers:
        schedule = torch.optim.lr_scheduler.OneCycleLR(trainer.optimizer, 0.1, 5, anneal_strategy="linear")
        for step in range(5):
            trainer.train([step])
            schedule.step()
        assert trainer.optimizer.param_groups[0]["lr"] < 0
        trainer.optimizer.load_state_dict(copy.deepcopy(trainer.optimizer.state_dict()))
        trainer.train([5])
    trainers[0].assert_like(trainers[1])


def test_a_step_under_torch_compile(place):
    ours, theirs = both("AdamW", place)
    step = torch.compile(lambda: ours.optimizer.step(), backend="eager")
    for number in range(3):
        ours.backward(number)
        step()
    ours.assert_like(theirs.train(range(3)))


@pytest.mark.parametrize("name", OPTIONS)
def test_a_hook_may_wrap_the_state_dict(place, name):
    optimizer = both(name, place)[0].train(range(2)).optimizer
    optimizer.register_state_dict_post_hook(lambda _, state: {"wrapped": state})
    step = optimizer.state_dict()["wrapped"]["state"][0]["step"]
    assert (step.item(), step.dtype, step.device.type) == (2, torch.float32, "cpu")


def test_adagrad_shares_its_memory(place):
    ours, theirs = both("Adagrad", place)
    ours.optimizer.share_memory()
    ours.train(range(2)).assert_like(theirs.train(range(2)))
    assert all(ours.optimizer.state[p]["sum"].is_shared() for p in ours.params)


def test_a_graph_holds_the_tensors_of_a_step(place):
    p = torch.ones(100, device=place)
    p.grad = torch.ones_like(p)
    optimizer = wl.torch.SGD([p], lr=0.25)
    optimizer.step()
    graph = wl.capture(optimizer.step)
    storage = torch.multiprocessing.reductions.StorageWeakRef(p.grad.untyped_storage())
    optimizer.zero_grad()
    assert not storage.expired()
    graph()
    assert (p == 0.5).all()

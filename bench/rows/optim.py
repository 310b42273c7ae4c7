"""Optimizer steps against PyTorch's fastest form of each."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import warploom as wl
import warploom.torch
from bench import Machine, Race, Row, compiled, relative_error
from bench.foreach import ForeachOptimizer

Shapes = Sequence[tuple[int, ...]]

_BLOCK = [
    (768,),
    (768,),
    (768, 2304),
    (2304,),
    (768, 768),
    (768,),
    (768,),
    (768,),
    (768, 3072),
    (3072,),
    (3072, 768),
    (768,),
]
GPT2 = [(50257, 768), (1024, 768), *_BLOCK * 12, (768,), (768,)]
SMALL = [(1 + 37 * i % 2000,) for i in range(4000)]
ODD = [(1_000_003 + 1001 * i,) for i in range(101)]
LONG = [(4096, 4096)] * 6

OPTIONS: dict[str, dict[str, float]] = {"SGD": {"momentum": 0.9}, "LAMB": {"weight_decay": 0.01}}
# What a step must read and write for each float32 parameter. LAMB moves 40 where it takes two passes.
BYTES = {"SGD": 20, "AdamW": 28, "RMSprop": 20, "Adagrad": 20, "LAMB": 28}


def peer(name: str, params: list[torch.Tensor]) -> tuple[str, Any]:
    options = OPTIONS.get(name, {})
    if name == "LAMB":
        return "PyTorch foreach", ForeachOptimizer(name, params)
    form = "fused" if name in ("SGD", "AdamW") else "foreach"
    return f"PyTorch {form}", getattr(torch.optim, name)(params, lr=1e-3, **options, **{form: True})


@functools.lru_cache(maxsize=1)  # compiling takes up to a minute, and neighbouring rows race the same step
def compiled_step(machine: Machine, name: str, shapes: Shapes) -> Callable[[], None]:
    weights, grads = ([machine.randn(shape) for shape in shapes] for _ in range(2))
    params, eager = with_gradients(weights, grads), with_gradients(weights, grads)
    step = compiled(ForeachOptimizer(name, params, one=torch.ones((), device=machine.torch_device)).step)
    step()
    peer(name, eager)[1].step()
    if not same_change(params, eager, weights):
        raise AssertionError("the compiled step differs from the eager one")
    return step


def replayed(step: Callable[[], None]) -> Callable[[], None]:
    """As a CUDA graph, so that Python and the compiler's guards cost nothing."""
    step()
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
            step()
    except RuntimeError:
        # A failed capture leaves PyTorch's random numbers unusable, until another one ends.
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            torch.zeros(1, device="cuda")
        raise
    return graph.replay


def with_gradients(weights: list[torch.Tensor], grads: list[torch.Tensor]) -> list[torch.Tensor]:
    params = [weight.clone() for weight in weights]
    for param, grad in zip(params, grads):
        param.grad = grad
    return params


def same_change(ours: Sequence[Any], theirs: Sequence[Any], weights: list[torch.Tensor]) -> bool:
    """A change of 1e-3 to a weight near 1 is known to 1e-4."""

    def change(params: Sequence[Any]) -> torch.Tensor:
        tensors = [p if isinstance(p, torch.Tensor) else torch.from_numpy(p.numpy()) for p in params]
        return torch.cat([(p.to(w.device) - w).flatten() for p, w in zip(tensors, weights)])

    return relative_error(change(ours), change(theirs)) < 2e-4


def native_step(
    machine: Machine,
    name: str,
    weights: list[torch.Tensor],
    grads: list[torch.Tensor],
    device: wl.Device | str,
    **options: Any,
) -> Callable[[], Sequence[wl.Array]]:
    """Two sets of gradients take turns, since training gives new addresses at every step."""
    params = [machine.share(weight.clone(), device) for weight in weights]
    optimizer = getattr(wl.optim, name)(params, lr=1e-3, **OPTIONS.get(name, {}))
    turns = itertools.cycle([[machine.share(grad.clone(), device) for grad in grads] for _ in range(2)])

    def step() -> Sequence[wl.Array]:
        optimizer.step(next(turns), **options)
        return params

    return step


def tensor_step(
    name: str, weights: list[torch.Tensor], grads: list[torch.Tensor]
) -> Callable[[], Sequence[torch.Tensor]]:
    params = with_gradients(weights, grads)
    optimizer = getattr(warploom.torch, name)(params, lr=1e-3, **OPTIONS.get(name, {}))

    def step() -> Sequence[torch.Tensor]:
        optimizer.step()
        return params

    return step


def race(
    machine: Machine, name: str, shapes: Shapes, face: str = "wl.optim", max_grad_norm: float | None = None
) -> Race:
    weights, grads = ([machine.randn(shape) for shape in shapes] for _ in range(2))
    if face == "wl.optim":
        ours: Callable[[], Sequence[Any]] = native_step(
            machine, name, weights, grads, machine.device, max_grad_norm=max_grad_norm
        )
    else:
        ours = tensor_step(name, weights, grads)
    params = with_gradients(weights, grads)
    label, optimizer = peer(name, params)

    def theirs() -> Sequence[torch.Tensor]:
        if max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(params, max_grad_norm, foreach=True)
        optimizer.step()
        return params

    traffic = (BYTES[name] + 4 * (max_grad_norm is not None)) * sum(weight.numel() for weight in weights)
    race = Race(ours, {label: theirs}, check=lambda got: same_change(got, theirs(), weights), bytes=traffic)
    if shapes is not SMALL and max_grad_norm is None and machine.backend != "cpu":
        step = functools.partial(compiled_step, machine, name, tuple(shapes))
        race.challengers = {"torch.compile": step, "torch.compile, replayed": lambda: replayed(step())}
    return race


def against_cuda(machine: Machine, name: str, two_passes: bool = False) -> Race:
    weights, grads = ([machine.randn(shape) for shape in GPT2] for _ in range(2))
    ours, on_cuda = (native_step(machine, name, weights, grads, device) for device in (machine.device, "cuda"))

    def theirs() -> Sequence[wl.Array]:
        with wl.forced_plan({"optim.lamb.hold": 0} if two_passes else {}):
            return on_cuda()

    label = "our CUDA, two passes" if two_passes else "our CUDA"
    traffic = BYTES[name] * sum(weight.numel() for weight in weights)
    return Race(ours, {label: theirs}, check=lambda got: same_change(got, theirs(), weights), bytes=traffic)


def rows() -> Iterator[Row]:
    targets = {"AdamW": (1.1, 1.2), "SGD": (1.1, 1.2), "RMSprop": (2.7, 3.1), "Adagrad": (2.7, 3.1), "LAMB": (3, 4)}
    faces = ("wl.optim", "warploom.torch")
    for (name, (floor, goal)), face in itertools.product(targets.items(), faces):
        yield Row(f"{face}.{name} f32 GPT-2", race, (name, GPT2, face), floor=floor, goal=goal)
    for face in faces:
        note = "weak spot: PyTorch's time is that of handling each tensor on the host"
        yield Row(f"{face}.AdamW f32 4000 small arrays", race, ("AdamW", SMALL, face), floor=5, note=note)
    yield Row("wl.optim.AdamW f32 GPT-2, clipped", race, ("AdamW", GPT2, "wl.optim", 1.0))
    yield Row("wl.optim.AdamW f32 101 odd arrays", race, ("AdamW", ODD))
    yield Row("wl.optim.LAMB f32 101 odd arrays", race, ("LAMB", ODD))
    yield Row("wl.optim.LAMB f32 6 arrays of 4096x4096", race, ("LAMB", LONG))
    yield Row("cpu wl.optim.AdamW f32 2 blocks of GPT-2", race, ("AdamW", _BLOCK * 2), 0.8, 1.1, ("cpu",))
    portable = ("opencl", "webgpu")
    for name in targets:
        yield Row(f"wl.optim.{name} f32 GPT-2, portable", against_cuda, (name,), 0.85, 0.97, portable)
    yield Row("wl.optim.LAMB f32 GPT-2, portable, like for like", against_cuda, ("LAMB", True), backends=portable)

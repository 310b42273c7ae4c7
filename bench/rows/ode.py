"""ODE solvers, on a sweep of the Lorenz system's rho from 0 to 28, with t from 0 to 1, and on a sweep of Robertson's
stiff kinetics.

Errors are measured against float64 on a sample of the systems. On the Lorenz system ours may not be over 10% larger
than a peer's. On Robertson's, each side must be within ten times its tolerance.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import warploom as wl
from bench import Machine, Race, Row, relative_error

SAMPLE = 1024

Peers = dict[str, Callable[[], Any]]


def lorenz(t: Any, y: Sequence[Any], p: Sequence[Any]) -> list[Any]:
    return [10 * (y[1] - y[0]), y[0] * (p[0] - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]


def robertson(t: Any, y: Sequence[Any], p: Sequence[Any]) -> list[Any]:
    slow, middle, fast = p[0] * y[0], p[2] * y[1] * y[2], p[1] * y[1] * y[1]
    return [middle - slow, slow - middle - fast, fast]


def to_host(states: Any) -> np.ndarray:
    return states.numpy() if isinstance(states, wl.Array) else torch.from_dlpack(states).cpu().numpy()


def sweep(machine: Machine, systems: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    y0 = torch.tensor([1, 0, 0], dtype=dtype, device=machine.torch_device).repeat(systems, 1)
    return y0, torch.linspace(0, 28, systems, dtype=dtype, device=machine.torch_device)[:, None]


def error_measure(y0: torch.Tensor, rho: torch.Tensor) -> Callable[[Any], float]:
    """The relative error of end states, against 4,000 steps of RK4 in NumPy."""
    sample = slice(None, None, max(len(y0) // SAMPLE, 1))
    y, p = (x[sample].double().cpu().numpy().T for x in (y0, rho))
    h = 1 / 4000
    for _ in range(4000):
        k1 = np.array(lorenz(0, y, p))
        k2 = np.array(lorenz(0, y + h / 2 * k1, p))
        k3 = np.array(lorenz(0, y + h / 2 * k2, p))
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + np.array(lorenz(0, y + h * k3, p)))
    return lambda states: relative_error(to_host(states)[sample], y.T)


def at_equal_error(ours: Callable[[], Any], peers: Peers, error: Callable[..., float]) -> Race:
    def check(solution: Any) -> None:
        for name, theirs in peers.items():
            our_error, their_error = error(solution.y), error(theirs())
            if solution.status.any().item() or not our_error <= 1.1 * their_error:
                raise AssertionError(f"our error is {our_error:.3g}, and {name}'s {their_error:.3g}")

    return Race(ours, peers, check=check)


def cuda_kernel(name: str, y0: torch.Tensor, *options: str) -> Any:
    import cupy

    source = (Path(__file__).parents[1] / "ode.cu").read_text()
    real = "float" if y0.dtype == torch.float32 else "double"
    return cupy.RawKernel(f"typedef {real} real;\n{source}", name, ("--std=c++17", *options))


def hand_written(method: str, y0: torch.Tensor, params: torch.Tensor, settings: Sequence[float], waits: bool) -> Peers:
    """An adaptive kernel of ode.cu, with and without fast-math. Our solve always waits for the device."""
    import cupy

    states, parameters = cupy.from_dlpack(y0), cupy.from_dlpack(params)
    numbers = np.int32(len(y0)), *map(states.dtype.type, settings)

    def solve(kernel: Any) -> Any:
        y, status = cupy.empty_like(states), cupy.empty(len(states), np.int32)
        kernel((-(-len(states) // 64),), (64,), (states, parameters, y, status, *numbers))
        if waits:
            cupy.cuda.Stream.null.synchronize()
        return y

    exact, fast = cuda_kernel(method, y0), cuda_kernel(method, y0, "--use_fast_math")
    return {"hand-written CUDA": lambda: solve(exact), "hand-written CUDA, fast-math": lambda: solve(fast)}


def fixed(machine: Machine, systems: int, steps: int, dtype: torch.dtype) -> Race:
    import cupy

    y0, rho = sweep(machine, systems, dtype)
    kernel = cuda_kernel("rk4", y0)
    inputs = cupy.from_dlpack(y0), cupy.from_dlpack(rho)
    numbers = np.int32(systems), np.int32(steps), inputs[0].dtype.type(1 / steps)

    def theirs() -> Any:
        y = cupy.empty_like(inputs[0])
        kernel((-(-systems // 128),), (128,), (*inputs, y, *numbers))
        return y

    states, params = machine.share(y0), machine.share(rho)
    return at_equal_error(
        lambda: wl.ode.solve(lorenz, states, (0, 1), params, method="rk4", dt=1 / steps),
        {"hand-written CUDA": theirs},
        error_measure(y0, rho),
    )


def diffrax_peer(
    f: Any, solver: str, y0: torch.Tensor, params: torch.Tensor, settings: Sequence[float], t_eval: Any = None
) -> Peers:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import diffrax
    import jax

    end, rtol, atol = map(float, settings)
    term = diffrax.ODETerm(lambda t, y, p: jax.numpy.stack(f(t, y, p)))

    def solve_one(y: Any, p: Any) -> Any:
        control = diffrax.PIDController(rtol=rtol, atol=atol)
        saved = diffrax.SaveAt(t1=True) if t_eval is None else diffrax.SaveAt(ts=t_eval)
        method = getattr(diffrax, solver)()
        return diffrax.diffeqsolve(term, method, 0.0, end, None, y, p, stepsize_controller=control, saveat=saved).ys

    solve, is_wide = jax.jit(jax.vmap(solve_one)), y0.dtype == torch.float64
    with jax.enable_x64(is_wide):
        inputs = jax.numpy.asarray(y0.cpu().numpy()), jax.numpy.asarray(params.cpu().numpy())

    def theirs() -> Any:
        with jax.enable_x64(is_wide):
            return solve(*inputs)[:, -1].block_until_ready()

    return {"diffrax": theirs}


def scipy_peer(f: Any, y0: torch.Tensor, params: torch.Tensor, settings: Sequence[float]) -> Peers:
    """`odeint` is SciPy's fastest, since only f runs in Python."""
    from scipy.integrate import odeint

    end, rtol, atol = settings
    pairs = list(zip(y0.tolist(), params.tolist(), strict=True))
    options = {"rtol": rtol, "atol": atol, "tfirst": True, "mxstep": 100000}
    return {"SciPy": lambda: np.array([odeint(f, y, [0, end], (p,), **options)[-1] for y, p in pairs])}


def adaptive(machine: Machine, peer: str, method: str, systems: int, tolerance: float, times: int = 0) -> Race:
    y0, rho = sweep(machine, systems, torch.float32)
    t_eval, settings = np.linspace(0, 1, times) if times else None, (1, tolerance, tolerance)
    if peer == "diffrax":
        peers = diffrax_peer(lorenz, method.capitalize(), y0, rho, settings, t_eval)
    elif peer == "scipy":
        peers = scipy_peer(lorenz, y0, rho, settings)
    else:
        peers = hand_written(method, y0, rho, settings, waits=peer != "queued cuda")
    states, params = machine.share(y0), machine.share(rho)
    return at_equal_error(
        lambda: wl.ode.solve(lorenz, states, (0, 1), params, method, rtol=tolerance, atol=tolerance, t_eval=t_eval),
        peers,
        error_measure(y0, rho),
    )


def stiff(machine: Machine, peer: str, systems: int) -> Race:
    """The first rate runs from half its usual value to twice that."""
    end, rtol, atol = settings = 1e5, 1e-6, 1e-10
    y0, _ = sweep(machine, systems, torch.float64)
    rates = y0.new_tensor([0, 3e7, 1e4]).repeat(systems, 1)
    rates[:, 0] = torch.linspace(0.02, 0.08, systems)
    if peer == "diffrax":
        peers = diffrax_peer(robertson, "Kvaerno5", y0, rates, settings)
    elif peer == "scipy":
        peers = scipy_peer(robertson, y0, rates, settings)
    else:
        peers = hand_written("rodas5", y0, rates, settings, waits=peer != "queued cuda")

    def check(solution: Any) -> None:
        sample = slice(None, None, systems // 16)
        want = scipy_peer(robertson, y0[sample], rates[sample], (end, 1e-11, 1e-16))["SciPy"]()
        for name, result in {"Warploom": solution.y, **{name: call() for name, call in peers.items()}}.items():
            if not (error := relative_error(to_host(result)[sample], want)) <= 10 * rtol:
                raise AssertionError(f"{name}'s error is {error:.3g}")

    states, params = machine.share(y0), machine.share(rates)
    return Race(
        lambda: wl.ode.solve(robertson, states, (0, end), params, "rodas5", rtol=rtol, atol=atol), peers, check=check
    )


def rows() -> Iterator[Row]:
    cuda, gpus, cpu = ("cuda",), ("cuda", "vulkan"), ("cpu",)
    note = "weak spot: diffrax launches kernels for every step"
    waits, queued = "both sides wait for each solve", "the peer queues its solves, and we wait for each"
    million, robertsons = ("dopri5", 1 << 20, 1e-6), "ode rodas5 f64 2^16 Robertson, 1e-6"
    yield Row("ode rk4 f32 2^20 Lorenz, 1000 steps", fixed, (1 << 20, 1000, torch.float32), 0.95, 1.05, cuda)
    yield Row("ode dopri5 f32 2^20 Lorenz, 1e-6, CUDA", adaptive, ("cuda", *million), 0.95, 1.1, cuda, waits)
    yield Row("ode dopri5 f32 2^20 Lorenz, 1e-6", adaptive, ("diffrax", *million), 50, 250, cuda, note)
    yield Row(f"{robertsons}, CUDA", stiff, ("cuda", 1 << 16), 0.9, 1.1, cuda, waits)
    yield Row(f"{robertsons}, diffrax", stiff, ("diffrax", 1 << 16), 200, 1500, cuda, note)
    yield Row(
        "ode dopri5 f32 2^20 Lorenz, 1e-6, queued", adaptive, ("queued cuda", *million), backends=cuda, note=queued
    )
    yield Row(f"{robertsons}, queued", stiff, ("queued cuda", 1 << 16), backends=cuda, note=queued)
    yield Row("ode rk4 f32 300007 Lorenz, 777 steps", fixed, (300007, 777, torch.float32), backends=gpus)
    yield Row("ode rk4 f64 2^20 Lorenz, 1000 steps", fixed, (1 << 20, 1000, torch.float64), backends=cuda)
    yield Row(
        "ode dopri5 f32 300007 Lorenz, 1e-5, CUDA",
        adaptive,
        ("cuda", "dopri5", 300007, 1e-5),
        backends=gpus,
        note=waits,
    )
    yield Row("ode rodas5 f64 1000003 Robertson, 1e-6, CUDA", stiff, ("cuda", 1000003), backends=gpus, note=waits)
    dense = "diffrax", "tsit5", 100003, 1e-4, 50
    yield Row("ode tsit5 f32 100003 Lorenz, 1e-4, 50 times", adaptive, dense, backends=cuda, note=note)

    note = "SciPy calls f in Python"
    yield Row("ode dopri5 f32 1024 Lorenz, 1e-6", adaptive, ("scipy", "dopri5", 1024, 1e-6), backends=cpu, note=note)
    yield Row("ode rodas5 f64 256 Robertson, 1e-6", stiff, ("scipy", 256), backends=cpu, note=note)

"""ODE solvers, on a sweep of the Lorenz system's rho from 0 to 28 and t from 0 to 1.

Both sides' errors are measured against float64 on a sample of the systems, and ours may not be the larger by over 10%.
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


def lorenz(t: Any, y: Sequence[Any], p: Sequence[Any]) -> list[Any]:
    return [10 * (y[1] - y[0]), y[0] * (p[0] - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]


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
    return lambda states: relative_error(torch.from_dlpack(states)[sample], y.T)


def at_equal_error(ours: Callable[[], Any], peers: dict[str, Callable[[], Any]], error: Callable[..., float]) -> Race:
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


def hand_written(
    method: str, y0: torch.Tensor, params: torch.Tensor, settings: Sequence[float]
) -> dict[str, Callable[[], Any]]:
    """An adaptive kernel of ode.cu, with and without fast-math. Unlike our solve, it does not wait for the device."""
    import cupy

    states, parameters = cupy.from_dlpack(y0), cupy.from_dlpack(params)
    numbers = np.int32(len(y0)), *map(states.dtype.type, settings)

    def solve(kernel: Any) -> Any:
        y, status = cupy.empty_like(states), cupy.empty(len(states), np.int32)
        kernel((-(-len(states) // 64),), (64,), (states, parameters, y, status, *numbers))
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
    method: str, y0: torch.Tensor, rho: torch.Tensor, tolerance: float, t_eval: Any
) -> dict[str, Callable[[], Any]]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import diffrax
    import jax

    term = diffrax.ODETerm(lambda t, y, p: jax.numpy.stack(lorenz(t, y, p)))
    solver = diffrax.Dopri5() if method == "dopri5" else diffrax.Tsit5()
    settings = {
        "stepsize_controller": diffrax.PIDController(rtol=tolerance, atol=tolerance),
        "saveat": diffrax.SaveAt(t1=True) if t_eval is None else diffrax.SaveAt(ts=t_eval),
    }
    solve = jax.jit(jax.vmap(lambda y, p: diffrax.diffeqsolve(term, solver, 0.0, 1.0, None, y, p, **settings).ys))
    inputs = jax.numpy.asarray(y0.cpu().numpy()), jax.numpy.asarray(rho.cpu().numpy())
    return {"diffrax": lambda: solve(*inputs)[:, -1].block_until_ready()}


def adaptive(machine: Machine, peer: str, method: str, systems: int, tolerance: float, times: int = 0) -> Race:
    y0, rho = sweep(machine, systems, torch.float32)
    t_eval = np.linspace(0, 1, times) if times else None
    if peer == "diffrax":
        peers = diffrax_peer(method, y0, rho, tolerance, t_eval)
    else:
        peers = hand_written(method, y0, rho, (1, tolerance, tolerance))
    states, params = machine.share(y0), machine.share(rho)
    return at_equal_error(
        lambda: wl.ode.solve(lorenz, states, (0, 1), params, method, rtol=tolerance, atol=tolerance, t_eval=t_eval),
        peers,
        error_measure(y0, rho),
    )


def rows() -> Iterator[Row]:
    cuda = ("cuda",)
    yield Row("ode rk4 f32 2^20 Lorenz, 1000 steps", fixed, (1 << 20, 1000, torch.float32), 0.95, 1.05, cuda)
    yield Row("ode dopri5 f32 2^20 Lorenz, 1e-6, CUDA", adaptive, ("cuda", "dopri5", 1 << 20, 1e-6), 0.95, 1.1, cuda)
    yield Row("ode dopri5 f32 2^20 Lorenz, 1e-6", adaptive, ("diffrax", "dopri5", 1 << 20, 1e-6), 50, 250, cuda)
    yield Row("ode dopri5 f32 300007 Lorenz, 1e-5, CUDA", adaptive, ("cuda", "dopri5", 300007, 1e-5), backends=cuda)
    yield Row("ode rk4 f32 300007 Lorenz, 777 steps", fixed, (300007, 777, torch.float32), backends=cuda)
    yield Row("ode rk4 f64 2^20 Lorenz, 1000 steps", fixed, (1 << 20, 1000, torch.float64), backends=cuda)
    yield Row(
        "ode tsit5 f32 100003 Lorenz, 1e-4, 50 times", adaptive, ("diffrax", "tsit5", 100003, 1e-4, 50), backends=cuda
    )

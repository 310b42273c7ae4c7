"""ODE solvers, on a sweep of the Lorenz system's rho from 0 to 28 and t from 0 to 1.

Both sides' errors are measured against float64 on a sample of the systems, and ours may not be the larger by over 10%.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

import warploom as wl
from bench import Machine, Race, Row, relative_error

SAMPLE = 1024

HAND_WRITTEN = """
struct State { real x, y, z; };

__device__ State lorenz(State s, real rho) {
  return {real(10) * (s.y - s.x), s.x * (rho - s.z) - s.y, s.x * s.y - real(8.0 / 3) * s.z};
}
__device__ State along(State s, real c, State k) { return {s.x + c * k.x, s.y + c * k.y, s.z + c * k.z}; }

extern "C" __global__ void rk4(const State* y0, const real* rhos, State* y, int systems, int steps, real h) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= systems) return;
  State s = y0[i];
  const real rho = rhos[i];
  for (int step = 0; step < steps; ++step) {
    const State k1 = lorenz(s, rho);
    const State k2 = lorenz(along(s, h / 2, k1), rho);
    const State k3 = lorenz(along(s, h / 2, k2), rho);
    const State k4 = lorenz(along(s, h, k3), rho);
    s = along(s, h / 6, along(along(along(k1, 2, k2), 2, k3), 1, k4));
  }
  y[i] = s;
}
"""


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


def at_equal_error(ours: Callable[[], Any], name: str, theirs: Callable[[], Any], error: Callable[..., float]) -> Race:
    def check(solution: Any) -> None:
        our_error, their_error = error(solution.y), error(theirs())
        if solution.status.any().item() or not our_error <= 1.1 * their_error:
            raise AssertionError(f"our error is {our_error:.3g}, and {name}'s {their_error:.3g}")

    return Race(ours, {name: theirs}, check=check)


def fixed(machine: Machine, systems: int, steps: int, dtype: torch.dtype) -> Race:
    import cupy

    y0, rho = sweep(machine, systems, dtype)
    real, name = (np.float32, "float") if dtype == torch.float32 else (np.float64, "double")
    kernel = cupy.RawKernel(f"typedef {name} real;{HAND_WRITTEN}", "rk4")
    inputs = cupy.from_dlpack(y0), cupy.from_dlpack(rho)

    def hand_written() -> Any:
        y = cupy.empty_like(inputs[0])
        kernel((-(-systems // 128),), (128,), (*inputs, y, np.int32(systems), np.int32(steps), real(1 / steps)))
        return y

    states, params = machine.share(y0), machine.share(rho)
    return at_equal_error(
        lambda: wl.ode.solve(lorenz, states, (0, 1), params, method="rk4", dt=1 / steps),
        "hand-written CUDA",
        hand_written,
        error_measure(y0, rho),
    )


def adaptive(machine: Machine, method: str, systems: int, tolerance: float, times: int) -> Race:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import diffrax
    import jax

    y0, rho = sweep(machine, systems, torch.float32)
    t_eval = np.linspace(0, 1, times) if times else None
    term = diffrax.ODETerm(lambda t, y, p: jax.numpy.stack(lorenz(t, y, p)))
    solver = diffrax.Dopri5() if method == "dopri5" else diffrax.Tsit5()
    settings = {
        "stepsize_controller": diffrax.PIDController(rtol=tolerance, atol=tolerance),
        "saveat": diffrax.SaveAt(ts=t_eval) if times else diffrax.SaveAt(t1=True),
    }
    solve = jax.jit(jax.vmap(lambda y, p: diffrax.diffeqsolve(term, solver, 0.0, 1.0, None, y, p, **settings).ys))
    inputs = jax.numpy.asarray(y0.cpu().numpy()), jax.numpy.asarray(rho.cpu().numpy())
    states, params = machine.share(y0), machine.share(rho)
    return at_equal_error(
        lambda: wl.ode.solve(lorenz, states, (0, 1), params, method, rtol=tolerance, atol=tolerance, t_eval=t_eval),
        "diffrax",
        lambda: solve(*inputs)[:, -1].block_until_ready(),
        error_measure(y0, rho),
    )


def rows() -> Iterator[Row]:
    cuda = ("cuda",)
    yield Row("ode rk4 f32 2^20 Lorenz, 1000 steps", fixed, (1 << 20, 1000, torch.float32), 0.95, 1.05, cuda)
    yield Row("ode dopri5 f32 2^20 Lorenz, 1e-6", adaptive, ("dopri5", 1 << 20, 1e-6, 0), 50, 250, cuda)
    yield Row("ode rk4 f32 300007 Lorenz, 777 steps", fixed, (300007, 777, torch.float32), backends=cuda)
    yield Row("ode rk4 f64 2^20 Lorenz, 1000 steps", fixed, (1 << 20, 1000, torch.float64), backends=cuda)
    yield Row("ode tsit5 f32 100003 Lorenz, 1e-4, 50 times", adaptive, ("tsit5", 100003, 1e-4, 50), backends=cuda)

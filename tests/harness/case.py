"""One row of the case table, and how it is run."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Sequence

import numpy as np
import pytest

import warploom as wl

from . import browser, vulkan
from .compare import EXACT, Tolerance, assert_close
from .devices import MATRIX_SIMULATORS, SIMULATORS, TARGETS, default_device, is_real_gpu
from .inputs import COMPLEX, FLOATS, Guarded, Input, map_inputs, reseeded


@dataclasses.dataclass
class Case:
    """`op(*args, **kwargs)` must give what `reference(*args, **kwargs)` does.

    op         A name such as "fft.rfft", or any callable (then give `name`, the op for the support table).
    args       Inputs, lists of them, and plain values. The reference gets NumPy arrays: `Input.wide()`.
    reference  Independent of Warploom. Returns an array, or a tuple for several results.
    tolerance  One, or a tuple with one for each result.
    dtype      The result's, or a tuple. By default the reference's if that is an integer or bool; else real or complex
               as the reference is, with the precision of the first real or complex Input.
    plan       For `wl.forced_plan`. The case is skipped on a device that refuses the plan or makes no such choice,
               and fails if every device and offline target does.
    needs      Capabilities by name, "gpu", or functions of a DeviceInfo. float64 is inferred from the dtypes.
    full       Outside the sample that covers every op and variant: without --full it runs on cpu alone.
    slow       Runs nowhere without --full.
    mutates    Positions of the arguments that the op writes. All others must stay unchanged.
    offline    False if the op reads device memory while planning, so that it cannot be compiled without a device.
    label      Added to the test's name, which shows the op, the arguments and the plan.

    An op with `out=` runs a second time, into poisoned memory between guard bytes.
    """

    op: str | Callable
    args: Sequence
    reference: Callable
    kwargs: dict = dataclasses.field(default_factory=dict)
    tolerance: Tolerance | tuple = EXACT
    dtype: str | tuple | None = None
    plan: dict = dataclasses.field(default_factory=dict)
    needs: Sequence = ()
    full: bool = False
    slow: bool = False
    mutates: Sequence = ()
    offline: bool = True
    name: str = ""
    label: str = ""

    def __post_init__(self):
        if not self.name:
            module = getattr(self.op, "__module__", None) or ""
            prefix = module.removeprefix("warploom.") + "." if module.startswith("warploom.") else ""
            self.name = self.op if isinstance(self.op, str) else prefix + getattr(self.op, "__name__", "op")
        self.args, self.kwargs = reseeded((tuple(self.args), self.kwargs))
        self.needs = (self.needs,) if isinstance(self.needs, str) or callable(self.needs) else tuple(self.needs)

    def __str__(self):
        settings = [f"{key}={_brief(value)}" for key, value in (self.kwargs | self.plan).items()]
        return "-".join(filter(None, [self.name, self.label, *map(_brief, self.args), *settings]))

    @property
    def function(self):
        return functools.reduce(getattr, self.op.split("."), wl) if isinstance(self.op, str) else self.op

    @property
    def dtypes(self):
        """Those of its Inputs, then those that it asks for."""
        found = []
        map_inputs(lambda x: found.append(x.dtype), (self.args, self.kwargs))
        named = [value for key, value in self.kwargs.items() if key.endswith("dtype")]
        return found + [str(dtype) for dtype in named + list(_as_tuple(self.dtype)) if dtype is not None]


def load_table(families=()):
    """(family, case) for these families, or for all."""
    families = families or [module.name for module in pkgutil.iter_modules(importlib.import_module("cases").__path__)]
    return [(family, case) for family in families for case in importlib.import_module(f"cases.{family}").cases()]


def _brief(value):
    if isinstance(value, list | tuple):
        return f"({','.join(map(_brief, value))})"[:80]
    return getattr(value, "__name__", "function") if callable(value) else str(value).replace(" ", "")[:60]


def _as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def skip_unless(device, *needs):
    """Skips the test on a device that lacks any of these: a capability's name, "gpu", or a function of DeviceInfo."""
    info = device.info
    for need in needs:
        if callable(need):
            met = need(info)
        else:
            met = is_real_gpu(info) if need == "gpu" else getattr(info.capabilities, need)
        if not met:
            pytest.skip(f"needs {getattr(need, '__name__', need)}")


def _expected_dtype(case, reference):
    if reference.dtype.kind not in "fc":
        return reference.dtype.name
    given = next((dtype for dtype in case.dtypes if dtype in FLOATS + COMPLEX), "float32")
    wide = given in ("float64", "complex128")
    if reference.dtype.kind == "c":
        return "complex128" if wide else "complex64"
    return given if given in FLOATS else "float64" if wide else "float32"


def _takes_out(function):
    with contextlib.suppress(ValueError):
        return "out" in inspect.signature(function).parameters
    return False


def _observed(case, call):
    """Runs `call` under the case's plan, and returns its result and what it launched."""
    results = []
    try:
        with wl.forced_plan(case.plan):
            plan = wl.observe_plan(lambda: results.append(call()))
    except wl.Unsupported as error:
        if not case.plan:
            raise
        pytest.skip(f"refuses the plan: {error}")
    if unmade := set(case.plan) - {choice.name for choice in plan.choices}:
        pytest.skip(f"makes no choice named {', '.join(sorted(unmade))}")
    return results[0], plan


def _check(case, results, wanted, wide_arguments):
    assert len(results) == len(wanted), f"there are {len(results)} results, not {len(wanted)}"
    for index, (got, want) in enumerate(zip(results, wanted)):
        what = f"result {index}" if len(results) > 1 else "the result"
        dtype = case.dtype[index] if isinstance(case.dtype, tuple) else case.dtype
        dtype = dtype or _expected_dtype(case, want)
        assert got.dtype == dtype, f"{what} has dtype {got.dtype}, not {dtype}"
        tolerance = case.tolerance[index] if isinstance(case.tolerance, tuple) else case.tolerance
        if callable(tolerance.scale):
            args, kwargs = wide_arguments
            tolerance = dataclasses.replace(tolerance, scale=tolerance.scale(*args, **kwargs))
        assert_close(got, want, tolerance, what)


_compiled = set()


def _compile(device, source):
    if (device, source) in _compiled:
        return
    if device.backend == "vulkan":
        vulkan.validate(source)
    elif device.backend == "webgpu":
        browser.check(source)
    else:
        wl.compile_offline(device, source)
    _compiled.add((device, source))


def compile_together(cases, device):
    """Compiles these cases' kernels as one file, since hipRTC spends most of its time starting.

    Whatever goes wrong is left for `run_case` to meet again, and to report under the case that it belongs to.
    """
    sources = {}
    for case in cases:
        with contextlib.suppress(Exception, pytest.skip.Exception):
            sources |= {launch.source: None for launch in run_case(case, device, compile=False)}
    if not sources:
        return
    parts = [f"namespace part{index} {{\n{source}}}\n" for index, source in enumerate(sources)]
    with contextlib.suppress(wl.CompileError):
        wl.compile_offline(device, "".join(parts).replace('extern "C" ', ""))
        _compiled.update((device, source) for source in sources)


def run_case(case, device, compile=True):
    """Runs and checks the case; on an offline device, returns its launches, having compiled them if asked to."""
    wide = {"float64", "complex128"} & set(case.dtypes)
    skip_unless(device, *case.needs, *["float64"] * bool(wide))
    placed, written = [], []

    def place(x, among):
        among.append(x.guarded(device))
        return among[-1].array

    args = [
        map_inputs(functools.partial(place, among=written if position in case.mutates else placed), argument)
        for position, argument in enumerate(case.args)
    ]
    kwargs = map_inputs(functools.partial(place, among=placed), case.kwargs)
    call = functools.partial(case.function, *args, **kwargs)

    if device.info.offline:
        if not case.offline:
            pytest.skip("cannot be planned without a device")
        # An op may prepare a table on cpu, whose launches show IR rather than a printed kernel.
        launches = [launch for launch in _observed(case, call)[1].launches if launch.source.startswith(("//", ";"))]
        for launch in launches if compile else ():
            _compile(device, launch.source)
        return launches

    results = _as_tuple(_observed(case, call)[0] if case.plan else call())
    wide_args, wide_kwargs = map_inputs(Input.wide, (case.args, case.kwargs))
    with np.errstate(all="ignore"):
        wanted = [np.asarray(want) for want in _as_tuple(case.reference(*wide_args, **wide_kwargs))]
        _check(case, results, wanted, (wide_args, wide_kwargs))
        if len(results) == 1 and not case.mutates and "out" not in kwargs and _takes_out(case.function):
            out = Guarded(results[0].shape, str(results[0].dtype), device)
            with wl.forced_plan(case.plan):
                assert call(out=out.array) is out.array, "the op did not return `out`"
            _check(case, (out.array,), wanted, (wide_args, wide_kwargs))
            out.assert_guards_unchanged("`out`")
    for guarded in placed:
        guarded.assert_unchanged("an input")
    for guarded in written:
        guarded.assert_guards_unchanged("an input")


def is_taken(case, device):
    """Whether the device has all that the case needs, and accepts its plan."""
    with contextlib.suppress(pytest.skip.Exception), default_device(device):
        run_case(case, device, compile=False)
        return True
    return False


def runs_somewhere(case):
    """Whether any kind of device takes a case that `cpu` skips, be it present or not."""
    offline = [wl.offline_device(target) for target in (*TARGETS, "opencl", "metal")]
    return any(is_taken(case, device) for device in offline + list(map(wl.Device, (*SIMULATORS, *MATRIX_SIMULATORS))))

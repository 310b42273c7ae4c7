"""Runs exported kernels without Warploom: CUDA through CuPy's RawKernel, and OpenCL through its C interface.

    warploom source softmax --target opencl --shape 300x1000 > softmax.cl
    python run.py softmax.cl x.npy -o y.npy

Everything that it needs, it reads from the comments at the head of each launch.
"""

import argparse
import ctypes
import importlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Buffers = dict[str, NDArray[np.uint8]]


@dataclass
class Launch:
    source: str
    entry: str
    workgroups: int
    threads: int
    shared_bytes: int
    # A number, or a buffer's name and a byte offset in it.
    arguments: list[np.generic | tuple[str, int]]


def read_launch(source: str) -> Launch:
    def find(pattern: str) -> str:
        match = re.search(pattern, source)
        return match[1] if match else "0"

    arguments: list[np.generic | tuple[str, int]] = []
    for kind, value in re.findall(r"^//   \w+: (.+) = (.+)$", source, re.MULTILINE):
        name, _, offset = value.removesuffix(" bytes").partition(" + ")
        arguments.append((name, int(offset or 0)) if "array" in kind else np.dtype(kind).type(value))
    return Launch(
        source,
        entry=find(r"// (\w+): launch with"),
        workgroups=int(find(r"Workgroups: (\d+)")),
        threads=int(find(r"workgroups of (\d+) threads")),
        shared_bytes=int(find(r"Dynamic shared memory: (\d+)")),
        arguments=arguments,
    )


def run_cuda(launches: list[Launch], buffers: Buffers) -> None:
    cupy = importlib.import_module("cupy")
    on_device = {name: cupy.asarray(data) for name, data in buffers.items()}
    for launch in launches:
        kernel = cupy.RawKernel(launch.source, launch.entry)
        kernel.max_dynamic_shared_size_bytes = launch.shared_bytes
        arguments = tuple(on_device[a[0]][a[1] :] if isinstance(a, tuple) else a for a in launch.arguments)
        kernel((launch.workgroups,), (launch.threads,), arguments, shared_mem=launch.shared_bytes)
    for name, data in buffers.items():
        data[:] = on_device[name].get()


def run_opencl(launches: list[Launch], buffers: Buffers) -> None:
    library = ctypes.CDLL("libOpenCL.so.1")
    size, byref = ctypes.c_size_t, ctypes.byref
    all_devices, copy_host_memory = ctypes.c_uint64(0xFFFFFFFF), ctypes.c_uint64(1 << 5)

    def call(name: str, *arguments: Any) -> None:
        if status := library[name](*arguments):
            raise RuntimeError(f"{name} failed with {status}")

    def create(name: str, *arguments: Any) -> ctypes.c_void_p:
        function, status = library[name], ctypes.c_int()
        function.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(function(*arguments, byref(status)))
        if status.value:
            raise RuntimeError(f"{name} failed with {status.value}")
        return handle

    platform, device = ctypes.c_void_p(), ctypes.c_void_p()
    call("clGetPlatformIDs", 1, byref(platform), None)
    call("clGetDeviceIDs", platform, all_devices, 1, byref(device), None)
    context = create("clCreateContext", None, 1, byref(device), None, None)
    queue = create("clCreateCommandQueue", context, device, ctypes.c_uint64(0))
    on_device = {
        name: create("clCreateBuffer", context, copy_host_memory, size(data.size), data.ctypes)
        for name, data in buffers.items()
    }
    for launch in launches:
        program = create("clCreateProgramWithSource", context, 1, byref(ctypes.c_char_p(launch.source.encode())), None)
        call("clBuildProgram", program, 1, byref(device), b"", None, None)
        kernel = create("clCreateKernel", program, launch.entry.encode())
        values: list[bytes] = []
        for a in launch.arguments:
            values += [bytes(on_device[a[0]]), np.int64(a[1]).tobytes()] if isinstance(a, tuple) else [a.tobytes()]
        for index, value in enumerate([*values, bytes(4)]):
            call("clSetKernelArg", kernel, index, size(len(value)), value)
        grid, workgroup = byref(size(launch.workgroups * launch.threads)), byref(size(launch.threads))
        call("clEnqueueNDRangeKernel", queue, kernel, 1, None, grid, workgroup, 0, None, None)
    for name, data in buffers.items():
        call("clEnqueueReadBuffer", queue, on_device[name], 1, size(0), size(data.size), data.ctypes, 0, None, None)


def run(text: str, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """The results of an exported op, given its arrays in order."""
    if "values that the library works out" in text or ": tensor map" in text:
        raise ValueError("these kernels take a table or a tensor map, which the text does not hold")
    text = "\n".join(line.rstrip() for line in text.splitlines())
    sources = re.split(r"^(?=// .*\n// Launch \d+ of)", text, flags=re.MULTILINE)[1:]
    if not sources or "// Launch 1 of" not in sources[0]:
        raise ValueError("it lacks the comments with which `warploom source` starts its output")
    listed = re.findall(r"^//   (\w+): (\d+) bytes; (.*)$", sources[0], re.MULTILINE)
    buffers = {name: np.zeros(int(length), np.uint8) for name, length, _ in listed}

    def arrays(role: str) -> list[NDArray[Any]]:
        forms = [(name, re.search(role + r", (\w+) \[(.*?)\]", roles)) for name, _, roles in listed]
        return [
            np.ndarray([int(n) for n in re.findall(r"\d+", form[2])], form[1], buffers[name])
            for name, form in forms
            if form
        ]

    places = arrays("holds the argument")
    if (wanted := [place.shape for place in places]) != (given := [array.shape for array in inputs]):
        raise ValueError(f"it was exported for arrays of the shapes {wanted}, but the inputs have {given}")
    for place, array in zip(places, inputs, strict=True):
        place[...] = array
    (run_cuda if "__global__" in text else run_opencl)([read_launch(source) for source in sources], buffers)
    return arrays("receives the result")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="what `warploom source` printed, for cuda or opencl")
    parser.add_argument("inputs", nargs="*", help="a .npy file for each array")
    parser.add_argument("-o", "--output", action="append", required=True, help="a .npy file for each result")
    options = parser.parse_args()
    inputs = [np.load(path) for path in options.inputs]
    try:
        results = run(options.source.read_text("utf-8-sig"), inputs)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(f"cannot run {options.source}: {error}")
    for path, result in zip(options.output, results, strict=True):
        np.save(path, result)


if __name__ == "__main__":
    main()

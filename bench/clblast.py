"""CLBlast's matmul as a peer, on an OpenCL context of its own."""

import ctypes
from ctypes import byref, c_float, c_size_t, c_uint64, c_void_p

import numpy as np
from numpy.typing import NDArray

GPU = 4
COPY_HOST_MEMORY = 1 << 5
ROW_MAJOR, PLAIN, TRANSPOSED = 101, 111, 112


def _check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"OpenCL or CLBlast failed with status {status}")


class SquareProduct:
    """a @ b or a @ b.T in float32, on the first platform's first GPU. A call waits for its result."""

    def __init__(self, a: NDArray[np.float32], b: NDArray[np.float32], transposed: bool) -> None:
        try:
            self._cl, self._blast = ctypes.CDLL("libOpenCL.so.1"), ctypes.CDLL("libclblast.so.1")
        except OSError as error:
            raise ModuleNotFoundError(name="libclblast1") from error
        cl = self._cl
        cl.clCreateContext.restype = cl.clCreateCommandQueue.restype = cl.clCreateBuffer.restype = c_void_p
        platform, device = c_void_p(), c_void_p()
        _check(cl.clGetPlatformIDs(1, byref(platform), None))
        _check(cl.clGetDeviceIDs(platform, c_uint64(GPU), 1, byref(device), None))
        context = c_void_p(cl.clCreateContext(None, 1, byref(device), None, None, None))
        self._queue = c_void_p(cl.clCreateCommandQueue(context, device, c_uint64(0), None))
        self._buffers = [
            c_void_p(
                cl.clCreateBuffer(
                    context, c_uint64(COPY_HOST_MEMORY), c_size_t(x.nbytes), c_void_p(x.ctypes.data), None
                )
            )
            for x in (a, b, np.zeros_like(a))
        ]
        size = c_size_t(len(a))
        left, right, out = ((buffer, c_size_t(0), size) for buffer in self._buffers)
        order = ROW_MAJOR, PLAIN, TRANSPOSED if transposed else PLAIN
        self._arguments = (*order, size, size, size, c_float(1), *left, *right, c_float(0), *out)

    def __call__(self) -> None:
        _check(self._blast.CLBlastSgemm(*self._arguments, byref(self._queue), None))
        _check(self._cl.clFinish(self._queue))

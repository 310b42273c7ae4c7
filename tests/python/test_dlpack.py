import ctypes
import sys

import numpy as np
import pytest

import warploom as wl
from harness import DTYPES, LAYOUTS, normal
from harness.programs import run


class Producer:
    """Offers a tensor through DLPack alone; a `legacy` one knows nothing of version 1.0."""

    def __init__(self, tensor, legacy=False):
        self.__dlpack_device__ = tensor.__dlpack_device__
        self.__dlpack__ = (lambda stream=None: tensor.__dlpack__()) if legacy else tensor.__dlpack__


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("legacy", [False, True])
def test_both_ways_keep_address_and_strides(layout, legacy):
    x = normal((3, 4, 5), layout=layout).on("cpu")
    theirs = np.from_dlpack(x, copy=False)
    np.testing.assert_array_equal(theirs, x.numpy(), strict=True)
    back = wl.from_dlpack(Producer(theirs, legacy))
    assert (back.data_ptr(), back.strides) == (x.data_ptr(), x.strides)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    x = normal(5, dtype).on("cpu")
    assert wl.from_dlpack(Producer(x)).dtype == dtype
    if dtype != "bfloat16":
        np.testing.assert_array_equal(np.from_dlpack(x), x.numpy(), strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
def test_scalars_and_empty_arrays(shape):
    assert np.from_dlpack(wl.from_dlpack(np.ones(shape))).shape == shape


def address_of_tensor(capsule):
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")


def test_byte_offset():
    capsule = np.arange(8, dtype="float32")[:3].__dlpack__()
    ctypes.c_uint64.from_address(address_of_tensor(capsule) + 40).value = 12  # DLTensor's last field
    assert wl.from_dlpack(capsule).tolist() == [3, 4, 5]
    with pytest.raises(wl.InvalidArgument, match="only once"):
        wl.from_dlpack(capsule)


def test_read_only_stays_read_only():
    values = np.ones(3, "float32")
    values.flags.writeable = False
    x = wl.from_dlpack(values)
    with pytest.raises(wl.InvalidArgument, match="read-only"):
        x[0] = 2
    assert not np.from_dlpack(x).flags.writeable
    with pytest.raises(BufferError):
        x.__dlpack__()


def test_each_side_keeps_the_other_alive_and_then_lets_go():
    values = np.ones(3)
    references = sys.getrefcount(values)
    exported, unused = np.from_dlpack(wl.from_dlpack(values)), wl.from_dlpack(values).__dlpack__()
    assert sys.getrefcount(values) == references + 2
    del exported, unused
    wl.synchronize("cpu")
    assert sys.getrefcount(values) == references


def test_a_reversed_view_is_exported_as_a_copy_since_pytorch_aborts_on_it():
    x = wl.arange(3, device="cpu")[::-1]
    assert (np.from_dlpack(x).strides, np.from_dlpack(x).tolist()) == ((8,), [2, 1, 0])
    assert wl.from_dlpack(x).data_ptr() == x.data_ptr()


def test_refusals():
    negated = Producer(np.ones(1))
    negated.is_neg = lambda: True
    with pytest.raises(wl.InvalidArgument, match="resolve_neg"):
        wl.asarray(negated)
    capsule = np.ones(4, "uint16").__dlpack__()
    ctypes.c_uint16.from_address(address_of_tensor(capsule) + 22).value = 4  # the dtype's lanes
    with pytest.raises(wl.Unsupported, match="16 bits and 4 lanes"):
        wl.from_dlpack(capsule)
    with pytest.raises(TypeError, match="list has no __dlpack__"):
        wl.from_dlpack([1])


def test_any_device_exports_a_copy_to_the_host(device):
    x = wl.asarray([1.0, 2.0])
    copied = np.from_dlpack(x, device="cpu", copy=True)
    x[0] = 5
    assert copied.tolist() == [1, 2]


def test_pytorch_can_be_imported_after_us_and_shares_memory():
    program = """
import warploom as wl, torch
tensor = torch.ones(2, 3, dtype=torch.bfloat16, requires_grad=True).T
x = wl.asarray(tensor, torch.bfloat16, torch.device("cpu"))
print(x.dtype, x.strides, torch.from_dlpack(x).data_ptr() == tensor.data_ptr())
"""
    assert run(sys.executable, "-c", program).stdout == "bfloat16 (1, 3) True\n"


@pytest.fixture
def torch_cuda(device):
    torch = pytest.importorskip("torch")
    if device.backend != "cuda" or not torch.cuda.is_available():
        pytest.skip("needs PyTorch on the same CUDA device")
    return torch


@pytest.mark.gpu
def test_a_gpu_tensor_is_shared_where_it_lies(torch_cuda, device):
    tensor = torch_cuda.randn(6, 8, device=str(device), dtype=torch_cuda.bfloat16, requires_grad=True).T[1::2]
    x = wl.asarray(tensor)
    assert (x.device, x.data_ptr(), x.strides) == (device, tensor.data_ptr(), tensor.stride())
    assert torch_cuda.equal(torch_cuda.from_dlpack(x), tensor)


@pytest.mark.gpu
def test_an_export_waits_for_queued_work(torch_cuda):
    x = wl.zeros((1 << 24,))
    for _ in range(200):
        x += 1
    with torch_cuda.cuda.stream(torch_cuda.cuda.Stream()):
        assert (torch_cuda.from_dlpack(x) == 200).all().item()


@pytest.mark.gpu
def test_an_import_waits_for_queued_work(torch_cuda):
    with torch_cuda.cuda.stream(torch_cuda.cuda.Stream()):
        tensor = torch_cuda.zeros(1 << 24, device="cuda")
        for _ in range(200):
            tensor += 1
        assert (wl.from_dlpack(tensor).numpy() == 200).all()


@pytest.mark.gpu
def test_a_borrowed_stream_is_ordered_with_the_default_one(torch_cuda):
    x = wl.zeros((1 << 24,))
    stream = torch_cuda.cuda.Stream()
    for _ in range(50):
        x += 1
        with wl.stream(stream):
            x += 2
    assert (x.numpy() == 150).all()

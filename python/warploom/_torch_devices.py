"""PyTorch's devices and streams, as Warploom's."""

import contextlib
import functools

import torch

from ._core import Device, Unsupported, stream


@functools.cache
def our_device(device: torch.device) -> Device:
    return Device("cpu" if device.type == "cpu" else f"{'hip' if torch.version.hip else 'cuda'}:{device.index}")


def on_current_stream(device: torch.device) -> contextlib.AbstractContextManager[None]:
    if device.type == "cpu":
        return contextlib.nullcontext()
    if torch.cuda.is_current_stream_capturing():
        raise Unsupported("warploom.torch: a step or call cannot be captured in a CUDA graph; take it after the replay")
    return stream(torch.cuda.current_stream(device).cuda_stream, our_device(device))

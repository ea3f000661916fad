"""Finds the work on a GPU that a transfer must wait for."""

import sys
from collections.abc import Callable
from typing import Any

from ._arguments import integer, wrong_type

# Gives a framework's current stream on a GPU.
FindStream = Callable[[int], int]


def torch_stream(gpu: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(gpu).cuda_stream)


def cupy_stream(gpu: int) -> int:
    cuda = sys.modules["cupy"].cuda
    with cuda.Device(gpu):
        return int(cuda.get_current_stream().ptr)


def choose_stream(given: Any, gpu: int | None, current: FindStream | None) -> int | None:
    """A stream's handle, -1 for no work, or None for all of the GPU's."""
    if given is None:
        return current(gpu) if current is not None and gpu is not None else None
    if hasattr(given, "__cuda_stream__"):
        # It was an attribute before it became a method.
        said = given.__cuda_stream__
        handle = (said() if callable(said) else said)[1]
    else:
        handle = getattr(given, "cuda_stream", getattr(given, "ptr", given))
    if isinstance(handle, bool) or not hasattr(handle, "__index__"):
        raise wrong_type("the stream", "a CUDA stream or its handle", given)
    return integer("the stream", handle, -1)

"""Finds the bytes of arrays, tensors and buffers, and keeps them in place."""

import bisect
import contextlib
import functools
import math
import operator
import re
import sys
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arguments import check_host_address, integer, is_of, wrong_type
from ._errors import InvalidArgument
from ._streams import FindStream, cupy_stream, torch_stream

# DLPack's numbers for plain memory, and for that which CUDA or ROCm has pinned.
_HOST_DEVICES = (1, 3, 11)
# And for CUDA's device memory, and its managed memory.
_CUDA_DEVICES = (2, 13)


@dataclass(frozen=True, slots=True)
class Region:
    address: int
    size: int
    writable: bool
    # Keeps the bytes alive, and where their exporter allows it, locked.
    holder: object
    # For bytes that cannot be locked.
    is_in_place: Callable[[], bool] | None = None
    gpu: int | None = None
    # Of the framework that it comes from.
    current_stream: FindStream | None = None


def is_memory(given: Any) -> bool:
    if hasattr(given, "__dlpack__") or hasattr(given, "__cuda_array_interface__"):
        return True
    try:
        memoryview(given).release()
    except TypeError:
        return False
    except (ValueError, BufferError):
        pass
    return True


def export(given: Any, name: str) -> Region:
    """`name` is for errors."""
    region = _export(given, name)
    if region.gpu is None and region.size > 0:
        check_host_address(name, region.address)
    return region


def _export(given: Any, name: str) -> Region:
    if is_of(given, "torch", "Tensor"):
        return _export_tensor(given, name)
    if is_of(given, "numpy", "ndarray"):
        return _export_ndarray(given, name)
    try:
        view = memoryview(given)
    except (TypeError, ValueError, BufferError) as failure:
        if hasattr(given, "__dlpack__"):
            return _export_dlpack(given, name)
        if hasattr(given, "__cuda_array_interface__"):
            return _export_cuda_array(given, name)
        if isinstance(failure, TypeError):
            raise wrong_type(name, "a buffer-protocol, DLPack or CUDA array", given) from None
        raise InvalidArgument(f"{name} cannot be used: {failure}") from failure
    # Leaving out the names of a structure's fields.
    if "O" in view.format and "O" in re.sub(":[^:]*:", "", view.format):
        raise _holds_objects(name)
    if not view.c_contiguous:
        raise _not_contiguous(name)
    holder = (view, _lock_ndarrays(view.obj))
    return Region(_native.address_of(view), view.nbytes, not view.readonly, holder)


def extents(regions: list[Region]) -> list[tuple[int, int, bool]]:
    """Each one's address, size, and whether it can be written.

    A tensor, and any view of one, claims that even in a read-only mapping, so the kernel is asked.
    """
    starts, ends = [], []
    with (
        contextlib.suppress(FileNotFoundError, PermissionError),
        open("/proc/self/maps", "rb") as maps,
    ):
        for start, end in re.findall(rb"(?m)^(\w+)-(\w+) .-", maps.read()):
            starts.append(int(start, 16))
            ends.append(int(end, 16))

    def is_writable(region: Region) -> bool:
        # The processor may not touch a GPU's addresses at all.
        if region.gpu is not None:
            return region.writable
        first = bisect.bisect_right(ends, region.address)
        return region.writable and (
            first == len(ends) or starts[first] >= region.address + region.size
        )

    return [(each.address, each.size, is_writable(each)) for each in regions]


def _not_contiguous(name: str) -> InvalidArgument:
    return InvalidArgument(f"{name} is not contiguous in row-major order")


def _out_of_reach(name: str, device: object) -> InvalidArgument:
    return InvalidArgument(f"{name} is on the device {device}, and not on the host or a CUDA GPU")


def _gpu_at(address: int, size: int, name: str) -> int | None:
    """For what claims to be on a GPU. Without bytes, it need not have an address there."""
    if size == 0:
        return None
    if (gpu := _native.gpu_of(address)) is None:
        raise InvalidArgument(
            f"{name} is given as a GPU's memory, but the CUDA driver has none at {address:#x}"
        )
    return gpu


def _holds_objects(name: str) -> InvalidArgument:
    return InvalidArgument(f"{name} holds Python objects, which are pointers and not data")


def _lock_ndarrays(exporter: Any) -> list[object]:
    """Locks what the exporter is a view of, too."""
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", ())
    locks: list[object] = []
    while isinstance(exporter, ndarray):
        # NumPy resizes no array that has a weak reference, even with refcheck=False.
        locks.append(weakref.ref(exporter))
        exporter = exporter.base
    # An array does not always lock the mmap or bytearray that it lies in.
    if locks and exporter is not None:
        with contextlib.suppress(TypeError, ValueError, BufferError):
            locks.append(memoryview(exporter))
    return locks


def _export_ndarray(array: Any, name: str) -> Region:
    """The buffer protocol would refuse some dtypes, such as bfloat16."""
    if array.dtype.hasobject:
        raise _holds_objects(name)
    if not array.flags.c_contiguous:
        raise _not_contiguous(name)
    address, read_only = array.__array_interface__["data"]
    return Region(address, array.nbytes, not read_only, (array, _lock_ndarrays(array)))


def _export_tensor(tensor: Any, name: str) -> Region:
    """DLPack would refuse some dtypes and every parameter, and cannot lock the storage either."""
    if tensor.device.type not in ("cpu", "cuda"):
        raise _out_of_reach(name, tensor.device)
    if tensor.layout != sys.modules["torch"].strided or not tensor.is_contiguous():
        raise _not_contiguous(name)
    if tensor.is_conj() or tensor.is_neg():
        raise InvalidArgument(f"{name} is a lazy view, whose bytes are not its values")
    storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
    address, size = tensor.data_ptr(), tensor.numel() * tensor.element_size()
    end = tensor.storage_offset() * tensor.element_size() + size

    def is_in_place() -> bool:
        now = (tensor.data_ptr(), tensor.numel() * tensor.element_size())
        return now == (address, size) and storage.nbytes() >= end and tensor.is_contiguous()

    if size > 0 and (address == 0 or not is_in_place()):
        raise InvalidArgument(f"{name} has no storage for its elements")
    gpu = _gpu_at(address, size, name) if tensor.device.type == "cuda" else None
    return Region(address, size, True, storage, is_in_place, gpu, torch_stream)


def _export_dlpack(exporter: Any, name: str) -> Region:
    device = exporter.__dlpack_device__() if hasattr(exporter, "__dlpack_device__") else (1, 0)
    is_cuda = device[0] in _CUDA_DEVICES
    if not is_cuda and device[0] not in _HOST_DEVICES:
        raise _out_of_reach(name, device)
    current = cupy_stream if is_of(exporter, "cupy", "ndarray") else None
    # With -1 CuPy makes no stream wait, and each transfer finds its own. Others, such as JAX, may
    # not know that number, or have yet to give their work to the GPU.
    unordered = types.SimpleNamespace(__dlpack__=functools.partial(exporter.__dlpack__, stream=-1))
    try:
        array = _native.DLPackArray(unordered if current else exporter)
    except InvalidArgument as failure:
        raise InvalidArgument(f"{name} cannot be used: {failure}") from None
    if not array.is_contiguous():
        raise _not_contiguous(name)
    address, size, writable = array.extent()
    gpu = _gpu_at(address, size, name) if is_cuda else None
    return Region(address, size, writable, (array, exporter), gpu=gpu, current_stream=current)


def _export_cuda_array(exporter: Any, name: str) -> Region:
    said = exporter.__cuda_array_interface__
    try:
        shape = [integer("a length", each, 0) for each in said["shape"]]
        kind, width = said["typestr"][1], said["typestr"][2:].partition("[")[0]
        # The length of a string counts its characters.
        item = integer("the item size", int(width or 0) * (4 if kind == "U" else 1), 0)
        size = integer("the size", item * math.prod(shape), 0)
        pointer, read_only = said["data"]
        address = integer("the address", pointer or 0, 0)
        packed = [item * math.prod(shape[i + 1 :]) for i in range(len(shape))]
        steps = list(
            zip(shape, map(operator.index, said.get("strides") or packed), packed, strict=True)
        )
    except (LookupError, TypeError, ValueError, AttributeError) as failure:
        raise InvalidArgument(f"{name} has a wrong __cuda_array_interface__: {failure!r}") from None
    if kind == "O":
        raise _holds_objects(name)
    if said.get("mask") is not None:
        raise InvalidArgument(f"{name} has a mask, so its bytes are not its values")
    if size > 0 and any(length > 1 and step != wanted for length, step, wanted in steps):
        raise _not_contiguous(name)
    gpu = _gpu_at(address, size, name)
    return Region(address, size, not read_only, exporter, gpu=gpu)

"""Finds the bytes of arrays, tensors and buffers, and keeps them in place."""

import bisect
import contextlib
import re
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arguments import wrong_type
from ._errors import InvalidArgument

# DLPack's numbers for plain memory, and for that which CUDA or ROCm has pinned.
_HOST_DEVICES = (1, 3, 11)


@dataclass(frozen=True, slots=True)
class Region:
    address: int
    size: int
    writable: bool
    # Keeps the bytes alive, and where their exporter allows it, locked.
    holder: object
    # For bytes that cannot be locked.
    is_in_place: Callable[[], bool] | None = None


def is_memory(given: Any) -> bool:
    if hasattr(given, "__dlpack__"):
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
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(given, torch.Tensor):
        return _export_tensor(given, name)
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(given, numpy.ndarray):
        return _export_ndarray(given, name)
    try:
        view = memoryview(given)
    except (TypeError, ValueError, BufferError) as failure:
        if hasattr(given, "__dlpack__"):
            return _export_dlpack(given, name)
        if isinstance(failure, TypeError):
            raise wrong_type(name, "a buffer-protocol or DLPack object", given) from None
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
        first = bisect.bisect_right(ends, region.address)
        return region.writable and (
            first == len(ends) or starts[first] >= region.address + region.size
        )

    return [(each.address, each.size, is_writable(each)) for each in regions]


def _not_contiguous(name: str) -> InvalidArgument:
    return InvalidArgument(f"{name} is not contiguous in row-major order")


def _not_on_host(name: str, device: object) -> InvalidArgument:
    return InvalidArgument(f"{name} is on the device {device}, and must be in the host's memory")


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
    if tensor.device.type != "cpu":
        raise _not_on_host(name, tensor.device)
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
    return Region(address, size, True, storage, is_in_place)


def _export_dlpack(exporter: Any, name: str) -> Region:
    device = exporter.__dlpack_device__() if hasattr(exporter, "__dlpack_device__") else (1, 0)
    if device[0] not in _HOST_DEVICES:
        raise _not_on_host(name, device)
    try:
        array = _native.DLPackArray(exporter)
    except InvalidArgument as failure:
        raise InvalidArgument(f"{name} cannot be used: {failure}") from None
    if not array.is_contiguous():
        raise _not_contiguous(name)
    return Region(*array.extent(), (array, exporter))

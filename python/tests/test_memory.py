import array
import ctypes
import gc
import mmap
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from conftest import Lender, wait_until

import rdmio


class OnlyDLPack:
    def __init__(self, inner: np.ndarray, device: int = 1) -> None:
        self.inner = inner
        self.__dlpack__ = inner.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


def read_only(writable: np.ndarray) -> np.ndarray:
    writable.flags.writeable = False
    return writable


def claiming_to_be_writable() -> np.ndarray:
    constant = np.frombuffer(mmap.mmap(-1, 8, access=mmap.ACCESS_READ))
    claim = constant.__array_interface__ | {"data": (constant.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=claim, kept=constant))


@pytest.mark.parametrize(
    "sink",
    [
        bytearray(16),
        mmap.mmap(-1, 16),
        memoryview(bytearray(32))[8:24],
        array.array("d", [0, 0]),
        (ctypes.c_int32 * 4)(),
        np.zeros((2, 4), np.float16),
        np.zeros(2, "datetime64[s]"),
        np.zeros(2, [("One", "i4"), ("two", "f4")]),
        np.zeros((), np.complex128),
        OnlyDLPack(np.zeros((2, 1, 2), np.float32)),
    ],
    ids=lambda sink: type(sink).__name__,
)
def test_fills_memory_in_place(engine: rdmio.Engine, peer: rdmio.Peer, sink: Any) -> None:
    token = engine.register([b"abcdefghABCDEFGH"], 8).wait().lease([1, 0], "read").token
    peer.read(engine.register(sink, 8).wait(), [0, 1], token).wait()
    filled = getattr(sink, "inner", sink)
    assert (
        filled.tobytes() if hasattr(filled, "tobytes") else bytes(filled)
    ) == b"ABCDEFGHabcdefgh"


@pytest.mark.parametrize(
    ("regions", "words"),
    [
        ([np.zeros(8), np.zeros(16)[::2]], "region 1 is not contiguous"),
        (np.zeros((4, 2)).T, "not contiguous"),
        (memoryview(bytearray(16))[::-1], "not contiguous"),
        (OnlyDLPack(np.zeros((4, 2)).T), "not contiguous"),
        (OnlyDLPack(np.zeros(8), device=10), "on the device"),
        (OnlyDLPack(np.zeros(8), device=2), "the CUDA driver has none"),
        (np.array([None]), "Python objects"),
        (memoryview(np.array([None])), "Python objects"),
        ([1, 2], "region 0 must be a buffer-protocol, DLPack or CUDA array, not int"),
        (None, "not NoneType"),
        ([], "1 to 65536 regions"),
        (bytearray(), "empty"),
        (bytearray(12), "no multiple"),
        ([bytearray(8), bytearray(16)], "region 1 has 16 bytes"),
        ([bytearray(8)] * 2, "overlap"),
    ],
)
def test_refuses_unfit_memory(engine: rdmio.Engine, regions: Any, words: str) -> None:
    with pytest.raises(rdmio.InvalidArgument, match=words):
        engine.register(regions, 8).wait()


@pytest.mark.parametrize(
    "source",
    [
        bytes(8),
        read_only(np.zeros(1)),
        OnlyDLPack(read_only(np.zeros(1))),
        mmap.mmap(-1, 8, access=mmap.ACCESS_READ),
        claiming_to_be_writable(),
        OnlyDLPack(claiming_to_be_writable()),
    ],
    ids=lambda source: type(source).__name__,
)
def test_read_only_memory_is_only_a_source(
    engine: rdmio.Engine, peer: rdmio.Peer, source: Any
) -> None:
    sink = bytearray(b"x" * 8)
    constant, changeable = (engine.register(each).wait() for each in (source, sink))
    with pytest.raises(ValueError, match="read-only"):
        constant.lease([0], "write")
    with pytest.raises(ValueError, match="read-only"):
        peer.read(constant, [0], changeable.lease([0], "read").token).wait()
    peer.write(constant, [0], changeable.lease([0], "write").token).wait()
    assert sink == bytes(8)


def test_locks_memory_until_its_pool_is_closed(engine: rdmio.Engine) -> None:
    plain, under_array = bytearray(8), bytearray(8)
    mapped, under_ndarray = mmap.mmap(-1, 8), mmap.mmap(-1, 8)
    whole = np.zeros(16, np.uint8)
    views = [np.frombuffer(under_array), np.ndarray(1, buffer=under_ndarray), whole[8:]]
    changes: list[Callable[[], None]] = [
        lambda: plain.extend(b"x"),
        lambda: under_array.extend(b"x"),
        lambda: whole.resize(1 << 20, refcheck=False),
        mapped.close,
        under_ndarray.close,
    ]
    with engine.register([plain, mapped, *views]).wait() as pool:
        del views
        pool.lease([0], "read")
        for change in changes:
            with pytest.raises((BufferError, ValueError)):
                change()
    for change in changes:
        change()

    refused = engine.register(plain, 2)
    plain.extend(b"x")
    with pytest.raises(ValueError, match="no multiple"):
        refused.wait()
    kept = engine.register(plain).wait()
    engine.close()
    plain.extend(b"x")
    with pytest.raises(rdmio.Closed):
        kept.lease([0], "read")


def test_a_lease_keeps_its_memory_alive(engine: rdmio.Engine, peer: rdmio.Peer) -> None:
    source, sink = np.full(1 << 20, 7, np.uint8), np.zeros(1 << 20, np.uint8)
    watched = weakref.ref(source)
    lease = engine.register(source).wait().lease([0], "read")
    del source
    gc.collect()
    peer.read(engine.register(sink).wait(), [0], lease.token).wait()
    assert (sink == 7).all()
    assert watched() is not None
    lease.revoke().wait()
    wait_until(lambda: watched() is None)


def test_an_operation_keeps_all_that_it_needs_and_no_more(lender: Lender) -> None:
    engine, sink = rdmio.Engine(), np.zeros(4 << 20, np.uint8)
    watched = weakref.ref(sink)
    pool = engine.register(sink, 4096).wait()
    reading = engine.connect(lender.address).wait().read(pool, range(1024), lender.token)
    address = engine.listen("tcp://127.0.0.1:0").address
    del engine, sink, pool
    gc.collect()
    reading.wait()
    wait_until(lambda: watched() is None)

    del reading
    with rdmio.Engine() as other:

        def is_refused() -> bool:
            try:
                other.connect(address).wait()
            except ConnectionError:
                return True
            return False

        wait_until(is_refused)

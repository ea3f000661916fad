"""GPU memory on the fake CUDA driver, which LD_LIBRARY_PATH must lead to.

The other tests run without any driver, so ctest names this file to a pytest of its own.
"""

import contextlib
import ctypes
import gc
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest
from conftest import wait_until

import rdmio

SIZE = 64

fake = ctypes.CDLL("libcuda.so.1")
fake.fake_cuda_allocate.restype = fake.fake_cuda_stream.restype = ctypes.c_void_p
pointer, long = ctypes.c_void_p, ctypes.c_long
BUSY, IDLE = fake.fake_cuda_stream(1, 1), fake.fake_cuda_stream(1, 1)


class OnGpu:
    """Bytes on GPU 1."""

    def __init__(self) -> None:
        self.address = fake.fake_cuda_allocate(1, long(SIZE))

    def hold_fill(self) -> None:
        fake.fake_cuda_launch_fill(pointer(BUSY), pointer(self.address), 7, long(SIZE), long(-1))

    def peek(self) -> bytes:
        copy = ctypes.create_string_buffer(SIZE)
        fake.fake_cuda_peek(copy, pointer(self.address), long(SIZE))
        return copy.raw

    def as_ndarray(self) -> np.ndarray:
        """The processor cannot touch it."""
        return np.frombuffer((ctypes.c_char * SIZE).from_address(self.address), np.int64)


class CudaArray(OnGpu):
    def __init__(self, **changes: object) -> None:
        super().__init__()
        usual = {"shape": (4, 1, 4), "typestr": "<f4", "data": (self.address, False), "version": 3}
        self.__cuda_array_interface__ = usual | changes


class DLPackArray(OnGpu):
    def __init__(self, device: int = 2) -> None:
        super().__init__()
        self.kind = device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.kind, 1

    def __dlpack__(self, stream: int | None = None, **options: Any) -> Any:
        assert stream == (-1 if isinstance(self, CupyArray) else None)
        return self.as_ndarray().__dlpack__(**options)


class CupyArray(DLPackArray):
    pass


class Tensor(OnGpu):
    layout = "strided"

    def __init__(self, device: str = "cuda") -> None:
        super().__init__()
        self.device = types.SimpleNamespace(type=device)
        self.is_conj = self.is_neg = self.storage_offset = lambda: 0
        self.is_contiguous = self.element_size = lambda: 1
        self.numel = self.nbytes = lambda: SIZE

    def data_ptr(self) -> int:
        return int(self.address)

    def untyped_storage(self) -> "Tensor":
        return self


class Frameworks:
    """Stands in for PyTorch's and CuPy's `cuda`."""

    def __init__(self) -> None:
        self.streams = {0: 0, 1: IDLE}
        self.devices = [0]

    def current_stream(self, gpu: int) -> object:
        return types.SimpleNamespace(cuda_stream=self.streams[gpu])

    def get_current_stream(self) -> object:
        return types.SimpleNamespace(ptr=self.streams[self.devices[-1]])

    @contextlib.contextmanager
    def Device(self, gpu: int) -> Iterator[None]:
        self.devices.append(gpu)
        yield
        self.devices.pop()


@pytest.fixture(autouse=True)
def cuda(monkeypatch: pytest.MonkeyPatch, engine: rdmio.Engine) -> Iterator[Frameworks]:
    made = Frameworks()
    torch = types.SimpleNamespace(Tensor=Tensor, strided="strided", cuda=made)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=CupyArray, cuda=made))
    yield made
    fake.fake_cuda_reset()


def operations(
    engine: rdmio.Engine, peer: rdmio.Peer, array: object
) -> list[Callable[..., rdmio.Operation[None]]]:
    """One for each call that takes a stream."""
    pool, host = (engine.register(each).wait() for each in (array, bytearray(SIZE)))
    return [
        lambda **given: peer.read(host, [0], pool.lease([0], "read", **given).token),
        lambda **given: peer.read(pool, [0], host.lease([0], "read").token, **given),
        lambda **given: peer.write(pool, [0], host.lease([0], "write").token, **given),
        lambda **given: peer.send(array, **given),
    ]


def is_held(operation: rdmio.Operation[None]) -> bool:
    try:
        operation.wait(0.01)
    except TimeoutError:
        return True
    return False


@pytest.mark.parametrize("make", [CudaArray, DLPackArray, lambda: DLPackArray(13), Tensor])
def test_moves_and_sends_gpu_memory(engine: rdmio.Engine, url: str, make: Any) -> None:
    listener = engine.listen(url)
    peer = engine.connect(listener.address).wait()
    first, second, text = make(), make(), bytes(range(SIZE))
    host, one, other = (engine.register(each, SIZE // 2).wait() for each in (text, first, second))
    assert (host.gpu, one.gpu) == (None, 1)
    peer.read(one, [0, 1], host.lease([0, 1], "read").token).wait()
    peer.write(one, [0, 1], other.lease([1, 0], "write").token).wait()
    assert first.peek() == text
    peer.send(second).wait()
    assert listener.accept().wait().receive().wait() == text[SIZE // 2 :] + text[: SIZE // 2]


@pytest.mark.parametrize(
    "name",
    [
        int,
        lambda handle: types.SimpleNamespace(cuda_stream=handle),
        lambda handle: types.SimpleNamespace(ptr=handle),
        lambda handle: types.SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
        lambda handle: types.SimpleNamespace(__cuda_stream__=(0, handle)),
    ],
)
def test_waits_for_the_given_stream(engine: rdmio.Engine, peer: rdmio.Peer, name: Any) -> None:
    array = Tensor()
    array.hold_fill()
    for start in operations(engine, peer, array):
        start(stream=name(IDLE)).wait(60)
        start(stream=name(-1)).wait(60)
        assert is_held(start(stream=name(BUSY)))


@pytest.mark.parametrize("make", [Tensor, CupyArray])
def test_waits_for_the_frameworks_stream_at_each_call(
    engine: rdmio.Engine, peer: rdmio.Peer, cuda: Frameworks, make: Any
) -> None:
    array = make()
    array.hold_fill()
    for start in operations(engine, peer, array):
        cuda.streams[1] = IDLE
        start().wait(60)
        cuda.streams[1] = BUSY
        assert is_held(start())


@pytest.mark.parametrize("make", [CudaArray, DLPackArray, lambda: CudaArray(stream=IDLE)])
def test_waits_for_all_work_otherwise(engine: rdmio.Engine, peer: rdmio.Peer, make: Any) -> None:
    array = make()
    array.hold_fill()
    assert all(is_held(start()) for start in operations(engine, peer, array))
    mixed = engine.register([Tensor(), make()]).wait()
    host = engine.register([bytearray(SIZE), bytearray(SIZE)]).wait()
    assert is_held(peer.read(mixed, [0], host.lease([0], "read").token))


def test_the_hosts_memory_waits_for_a_stream_that_is_named(
    engine: rdmio.Engine, peer: rdmio.Peer
) -> None:
    CudaArray().hold_fill()
    for start in operations(engine, peer, bytearray(SIZE)):
        start().wait(60)
        start(stream=IDLE).wait(60)
        assert is_held(start(stream=BUSY))


@pytest.mark.parametrize("make", [CudaArray, DLPackArray, Tensor])
def test_a_send_keeps_its_tensor_alive(engine: rdmio.Engine, url: str, make: Any) -> None:
    listener, array = engine.listen(url), make()
    array.hold_fill()
    watched = weakref.ref(array)
    engine.connect(listener.address).wait().send(array, stream=BUSY)
    del array
    gc.collect()
    assert watched() is not None
    fake.fake_cuda_release_kernels()
    assert listener.accept().wait().receive().wait() == bytes([7]) * SIZE
    wait_until(lambda: watched() is None)


def test_follows_the_cuda_array_interface(engine: rdmio.Engine, peer: rdmio.Peer) -> None:
    for changes in (
        {"strides": (16, 999, 4)},
        {"shape": (8,), "typestr": "<M8[s]", "strides": None},
        {"shape": (), "typestr": "<U16"},
    ):
        assert engine.register(CudaArray(**changes)).wait().block_bytes == SIZE
    constant = engine.register(CudaArray(data=(OnGpu().address, True))).wait()
    constant.lease([0], "read")
    with pytest.raises(ValueError, match="read-only"):
        constant.lease([0], "write")
    peer.send(CudaArray(shape=(0, 4), data=(0, False))).wait()


@pytest.mark.parametrize(
    ("regions", "words"),
    [
        (CudaArray(strides=(4, 4, 16)), "not contiguous"),
        (CudaArray(mask=CudaArray()), "has a mask"),
        (CudaArray(typestr="|O"), "Python objects"),
        (CudaArray(shape=(0,), data=(0, False)), "empty"),
        (CudaArray(shape=(1 << 24,)), "runs past its allocation"),
        (CudaArray(shape=(-1,)), "wrong __cuda_array_interface__"),
        (CudaArray(data=None), "wrong __cuda_array_interface__"),
        (CudaArray(data=(4096, False)), "the CUDA driver has none at 0x1000"),
        ([CudaArray(), bytearray(SIZE)], "region 1 is in the host's memory"),
    ],
)
def test_refuses_unfit_arrays(engine: rdmio.Engine, regions: Any, words: str) -> None:
    with pytest.raises(rdmio.InvalidArgument, match=words):
        engine.register(regions).wait()


@pytest.mark.parametrize("stream", ["0", 1.5, True, -2, 1 << 64, object()])
def test_refuses_what_is_no_stream(engine: rdmio.Engine, stream: Any) -> None:
    with pytest.raises(rdmio.InvalidArgument, match="the stream must be"):
        engine.register(CudaArray()).wait().lease([0], "read", stream=stream)


def test_refuses_a_device_pointer_as_ordinary_memory(
    engine: rdmio.Engine, peer: rdmio.Peer
) -> None:
    pool = engine.register(bytearray(8)).wait()
    token = pool.lease([0], "read").token
    array = OnGpu().as_ndarray()
    buffers = [array, memoryview(array), (ctypes.c_int64 * 4).from_address(array.ctypes.data)]
    regions, lists = [*buffers, DLPackArray(1), Tensor("cpu")], [*buffers, Tensor("cpu")]
    uses: list[tuple[Callable[[Any], object], list[Any]]] = [
        (engine.register, regions),
        (peer.send, regions),
        (lambda given: peer.read(pool, [0], given), buffers),
        (lambda given: peer.read(pool, given, token), lists),
        (lambda given: pool.lease(given, "read"), lists),
    ]
    for use, disguises in uses:
        for each in disguises:
            with pytest.raises(ValueError, match="host's memory, but its address is on GPU 1"):
                use(each)


@pytest.mark.parametrize(
    ("function", "code", "kind", "words"),
    [
        (b"cuEventCreate", 2, "no_resources", "GPU 1 is out of memory"),
        (b"cuStreamCreate", 2, "no_resources", "GPU 1 is out of memory"),
        (b"cuEventQuery", 999, "io_error", "cuEventQuery failed"),
    ],
)
def test_names_a_failed_driver_call(
    engine: rdmio.Engine, peer: rdmio.Peer, function: bytes, code: int, kind: str, words: str
) -> None:
    starts = operations(engine, peer, CudaArray())
    fake.fake_cuda_fail(function, long(0), code)
    for start in starts:
        with pytest.raises(rdmio.Error, match=words) as raised:
            start().wait(60)
        assert raised.value.kind == kind
    fake.fake_cuda_stop_failing()
    for start in starts:
        start().wait(60)

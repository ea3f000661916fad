"""PyTorch's CUDA tensors. They need a GPU, and so far have not been run on one."""

import gc
from typing import Any

import pytest

import rdmio

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def fill_late(tensor: Any, value: int) -> None:
    """After about a tenth of a second on the current stream."""
    torch.cuda._sleep(200_000_000)
    tensor.fill_(value)


@pytest.mark.parametrize(
    ("source_on", "sink_on"), [("cuda",) * 2, ("cuda", "cpu"), ("cpu", "cuda")]
)
def test_moves_slices_of_tensors(
    engine: rdmio.Engine, url: str, source_on: str, sink_on: str
) -> None:
    peer = engine.connect(engine.listen(url).address).wait()
    source = torch.rand(4, 512, 8192, device=source_on).bfloat16()
    sink = torch.zeros_like(source, device=sink_on)
    lent, own = (engine.register(list(each[1:3]), 16384).wait() for each in (source, sink))
    peer.read(own, range(512), lent.lease(range(511, -1, -1), "read").token).wait()
    assert torch.equal(sink[1:3].cpu(), source[1:3].flip(1).cpu())
    assert not sink[0].any()
    assert not sink[3].any()


@pytest.mark.parametrize("is_given", [False, True])
def test_waits_for_the_stream_of_each_call(engine: rdmio.Engine, url: str, is_given: bool) -> None:
    listener = engine.listen(url)
    peer = engine.connect(listener.address).wait()
    source, sink = torch.zeros(2, 1 << 20, dtype=torch.uint8, device="cuda")
    lent, own = (engine.register(each).wait() for each in (source, sink))
    torch.cuda.synchronize()
    side = torch.cuda.Stream()
    token = own.lease([0], "write").token
    starts: list[Any] = [
        lambda stream: peer.read(own, [0], lent.lease([0], "read", stream=stream).token, stream=-1),
        lambda stream: peer.write(lent, [0], token, stream=stream),
        lambda stream: peer.send(source, stream=stream),
    ]
    for value, start in enumerate(starts, 1):
        with torch.cuda.stream(side):
            fill_late(source, value)
        with torch.cuda.stream(None if is_given else side):
            start(side if is_given else None).wait(60)
        assert sink.eq(min(value, 2)).all()
    assert listener.accept().wait().receive().wait() == bytes([3]) * len(source)


def test_a_revoke_waits_for_no_kernel(engine: rdmio.Engine, peer: rdmio.Peer) -> None:
    pool = engine.register(torch.zeros(1024, device="cuda")).wait()
    sink = engine.register(bytearray(4096)).wait()
    peer.read(sink, [0], pool.lease([0], "read").token).wait()
    torch.cuda._sleep(4_000_000_000)
    lease = pool.lease([0], "read")
    reading = peer.read(sink, [0], lease.token)
    lease.revoke().wait()
    with pytest.raises(rdmio.AccessDenied):
        reading.wait()
    assert not torch.cuda.current_stream().query()


def test_a_send_keeps_its_tensor_from_the_allocator(engine: rdmio.Engine, url: str) -> None:
    listener = engine.listen(url)
    peer = engine.connect(listener.address).wait()
    tensor = torch.zeros(1 << 20, dtype=torch.uint8, device="cuda")
    fill_late(tensor, 1)
    peer.send(tensor)
    del tensor
    gc.collect()
    torch.full((1 << 20,), 2, dtype=torch.uint8, device="cuda")
    assert listener.accept().wait().receive().wait() == bytes([1]) * (1 << 20)


def test_pinned_memory_is_the_hosts(engine: rdmio.Engine) -> None:
    assert engine.register(torch.zeros(8, pin_memory=True)).wait().gpu is None
    assert engine.register(torch.zeros(8, device="cuda:0")).wait().gpu == 0

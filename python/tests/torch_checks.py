"""PyTorch is too large for every run, so scripts/test-wheel names this file to pytest."""

import gc
import mmap
from collections.abc import Callable
from typing import Any

import pytest
import torch

import rdmio

DTYPES = [
    torch.bfloat16,
    torch.float16,
    torch.float8_e4m3fn,
    torch.complex64,
    torch.int64,
    torch.bool,
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_moves_tensors_in_place(engine: rdmio.Engine, peer: rdmio.Peer, dtype: Any) -> None:
    source = torch.randint(0, 2, (2, 4, 64)).to(dtype)
    sink = torch.zeros(2, 4, 64).to(dtype)
    lent, own = (engine.register(list(each), source[0, 0].nbytes).wait() for each in (source, sink))
    lease = lent.lease(torch.tensor([3, 2, 1, 0]), "read")
    peer.read(own, torch.arange(4, dtype=torch.int32), lease.token).wait()
    assert torch.equal(sink.view(torch.uint8), source.view(torch.uint8).flip(1))


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_a_tensor_in_read_only_memory_is_only_a_source(engine: rdmio.Engine) -> None:
    tensor = torch.frombuffer(mmap.mmap(-1, 8, access=mmap.ACCESS_READ), dtype=torch.uint8)
    pool = engine.register(tensor).wait()
    pool.lease([0], "read")
    with pytest.raises(rdmio.InvalidArgument, match="read-only"):
        pool.lease([0], "write")


def test_keeps_a_parameter_alive(engine: rdmio.Engine, peer: rdmio.Peer) -> None:
    lease = engine.register(torch.nn.Parameter(torch.ones(1 << 20))).wait().lease([0], "read")
    gc.collect()
    with torch.inference_mode():
        sink = torch.zeros(1 << 20)
    peer.read(engine.register(sink).wait(), [0], lease.token).wait()
    assert sink.eq(1).all()


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (torch.zeros(4, 2).T, "not contiguous"),
        (torch.zeros(1).expand(4), "not contiguous"),
        (torch.zeros(4).to_sparse(), "not contiguous"),
        (torch.zeros(4, device="meta"), "on the device meta"),
        (torch.zeros(4, dtype=torch.complex64).conj(), "lazy view"),
    ],
)
def test_refuses_unfit_tensors(engine: rdmio.Engine, tensor: Any, words: str) -> None:
    with pytest.raises(rdmio.InvalidArgument, match=words):
        engine.register(tensor).wait()


@pytest.mark.parametrize(
    "change",
    [
        lambda tensor: tensor.resize_(1 << 22),
        lambda tensor: tensor.resize_(8),
        lambda tensor: tensor.untyped_storage().resize_(0),
        lambda tensor: tensor.set_(torch.zeros(1 << 20)),
        lambda tensor: tensor.share_memory_(),
    ],
)
def test_catches_a_changed_storage_at_both_ends(
    engine: rdmio.Engine, peer: rdmio.Peer, change: Callable[[Any], object]
) -> None:
    tensor = torch.zeros(1 << 20)
    changed, sound = (engine.register(each).wait() for each in (tensor, torch.zeros(1 << 20)))
    to_read, to_write = changed.lease([0], "read"), changed.lease([0], "write")
    peer.read(sound, [0], to_read.token).wait()
    change(tensor)
    for call in (
        lambda: changed.lease([0], "read"),
        lambda: peer.read(changed, [0], sound.lease([0], "read").token),
        lambda: peer.write(changed, [0], sound.lease([0], "write").token),
        lambda: peer.read(sound, [0], to_read.token).wait(),
        lambda: peer.write(sound, [0], to_write.token).wait(),
    ):
        with pytest.raises(rdmio.InvalidArgument, match="resized or replaced"):
            call()

import array
import datetime
import logging
import pickle
import secrets
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from conftest import Lender, Start, line_of, pause

import rdmio


def test_lends_blocks_and_passes_messages(engine: rdmio.Engine, url: str) -> None:
    cache = np.random.default_rng(1).integers(0, 256, (2, 16, 4096), np.uint8)
    expected = cache.copy()
    expected[:, [0, 1, 2]] = expected[:, [7, 6, 5]] = cache[:, [3, 9, 4]]
    listener = engine.listen(url)
    pool = engine.register(list(cache), block_bytes=4096).wait()
    assert (pool.regions, pool.blocks, pool.block_bytes) == (2, 16, 4096)
    peer = engine.connect(listener.address).wait(timeout=60)
    assert peer.transport in url

    with pool.lease([3, 9, 4], "read") as source, pool.lease([7, 6, 5], "write") as sink:
        peer.read(pool, [0, 1, 2], source.token).wait()
        peer.write(pool, [0, 1, 2], sink.token).wait()
        sink.finished().wait()
    assert sink.ended().wait() == "revoked"
    assert (cache == expected).all()

    for message in (b"done", b"", bytearray(b"x" * 100_000), np.arange(3, dtype=np.uint8)):
        peer.send(message)
    peer.close().wait()
    accepted = listener.accept().wait()
    assert [accepted.receive().wait() for _ in range(4)] == [
        b"done",
        b"",
        b"x" * 100_000,
        b"\0\1\2",
    ]
    with pytest.raises(rdmio.EndOfStream):
        accepted.receive().wait()
    counters = engine.counters()
    assert (counters["reads"], counters["bytes_written"], counters["failovers"]) == (1, 24576, 0)


@pytest.mark.parametrize(
    "blocks",
    [
        (2, 0),
        range(2, -1, -2),
        iter([2, 0]),
        [np.int32(2), np.uint64(0)],
        np.array([2, 0], np.uint16),
        np.array([0, 1, 2], ">i8")[::-2],
        array.array("i", [2, 0]),
    ],
)
def test_takes_any_list_of_integers(engine: rdmio.Engine, peer: rdmio.Peer, blocks: Any) -> None:
    sink = bytearray(b"...")
    token = engine.register(b"ab", 1).wait().lease([0, 1], "read").token
    peer.read(engine.register(sink, 1).wait(), blocks, token).wait()
    assert sink == b"b.a"


@pytest.mark.parametrize(
    ("blocks", "words"),
    [
        ([0, 4], "block 4 is out of range"),
        ([0, -1], "block -1 is out of range"),
        ([0, 2**64], "out of range"),
        ([1, 1], "block 1 is named twice"),
        ([1], "differ in length"),
        (range(10**15), "at most 4194304 blocks"),
        ([0.0, 1.0], "integers"),
        (np.array([True, False]), "mask"),
        (np.zeros((2, 1), int), "one-dimensional"),
        ({0, 1}, "not set"),
        (b"\0\1", "not bytes"),
        (3, "integers"),
    ],
)
def test_refuses_wrong_blocks(
    engine: rdmio.Engine, peer: rdmio.Peer, blocks: Any, words: str
) -> None:
    sink = bytearray(4)
    token = engine.register(b"ab", 1).wait().lease([0, 1], "read").token
    with pytest.raises(rdmio.InvalidArgument, match=words):
        peer.read(engine.register(sink, 1).wait(), blocks, token).wait()
    assert sink == bytes(4)


def test_errors_name_the_cause_and_fit_pythons_own(engine: rdmio.Engine, peer: rdmio.Peer) -> None:
    pool = engine.register(bytearray(2), 1).wait()
    stale = pool.lease([0], "read", ttl=datetime.timedelta(milliseconds=1))
    assert stale.ended().wait() == "expired"
    closed = engine.listen("tcp://127.0.0.1:0")
    closed.close()
    wrong: Any = "text"
    cases: list[tuple[Callable[[], object], type[Exception], str]] = [
        (lambda: peer.read(pool, [1], stale.token).wait(), PermissionError, "expired"),
        (lambda: peer.read(pool, [1], stale.token[::-1]).wait(), ValueError, "mangled"),
        (lambda: peer.read(pool, [1], wrong), TypeError, "token must be"),
        (lambda: peer.read(wrong, [1], stale.token), TypeError, "pool must be"),
        (stale.renew, ValueError, "expired"),
        (lambda: pool.lease([0], wrong), ValueError, '"read" or to "write"'),
        (lambda: pool.lease([0], "read", ttl=-1), ValueError, "ttl"),
        (lambda: pool.lease([0], "read", ttl=float("nan")), ValueError, "NaN"),
        (lambda: pool.lease([0], "read", ttl=float("inf")), ValueError, "365 days"),
        (lambda: peer.send(wrong), TypeError, "not str"),
        (lambda: peer.send(bytes(peer.max_message_size + 1)).wait(), ValueError, "67108864"),
        (lambda: peer.receive().wait(0.001), TimeoutError, "timed out"),
        (lambda: engine.connect(closed.address).wait(), ConnectionError, "refused|listen"),
        (lambda: engine.listen("nonsense://"), ValueError, "nonsense"),
        (lambda: engine.listen(closed.address, luck=1), ValueError, "luck"),
        (lambda: rdmio.Engine(threads=0), ValueError, "at least 1"),
    ]
    for call, kind, words in cases:
        with pytest.raises(rdmio.Error, match=words) as raised:
            call()
        assert isinstance(raised.value, kind)
        assert pickle.loads(pickle.dumps(raised.value)).kind == raised.value.kind


def test_passes_options_on() -> None:
    with rdmio.Engine(transports=["tcp"], peer_timeout=0.5, packing=False, device=None) as engine:
        address = engine.listen("auto://127.0.0.1:0").address
        peer = engine.connect(address, max_message_size="8k", retry=True).wait()
        assert (peer.transport, peer.max_message_size) == ("tcp", 8192 - 16)
        with pytest.raises(ValueError, match="'&'"):
            engine.connect(address, device=Path("a&b"))


def test_takes_credentials(url: str, tmp_path: Path) -> None:
    right, wrong = tmp_path / "right key", tmp_path / "wrong"
    for path in (right, wrong):
        path.touch(0o600)
        path.write_text(secrets.token_hex(32))
    sink = bytearray(6)
    with rdmio.Engine(psk_file=right) as engine:
        address = engine.listen(url).address
        with pytest.raises(rdmio.AccessDenied):
            engine.connect(address, psk_file=wrong).wait()
        peer = engine.connect(address).wait()
        token = engine.register(b"secret").wait().lease([0], "read").token
        peer.read(engine.register(sink).wait(), [0], token).wait()
        assert (bytes(sink), peer.identity) == (b"secret", "")


def test_logs_through_logging(caplog: pytest.LogCaptureFixture) -> None:
    with caplog.at_level(logging.INFO, "rdmio"), rdmio.Engine() as engine:
        with engine.listen("tcp://127.0.0.1:0") as listener:
            engine.connect(listener.address).wait()
        with pytest.raises(ConnectionError):
            engine.connect(listener.address).wait()
    levels = {record.levelname for record in caplog.records if listener.address in record.message}
    assert levels == {"INFO", "WARNING"}


def test_serves_many_threads(engine: rdmio.Engine, peer: rdmio.Peer) -> None:
    cache = np.zeros((16, 1024), np.int64)
    pool = engine.register(cache, cache[0].nbytes).wait()

    def work(block: int) -> None:
        for value in range(100):
            cache[block] = value
            with pool.lease([block], "read") as lease:
                peer.read(pool, [block + 8], lease.token).wait()
            assert (cache[block + 8] == value).all()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_a_wait_that_times_out_gives_the_blocks_back(engine: rdmio.Engine, lender: Lender) -> None:
    late, wanted = np.zeros((2, 4 << 20), np.uint8)
    late_pool, pool = (engine.register(each, 4096).wait() for each in (late, wanted))
    peer = engine.connect(lender.address).wait()
    pause(lender.process)
    timed_out, cancelled = (peer.read(late_pool, range(1024), lender.token) for _ in range(2))
    with pytest.raises(rdmio.TimedOut):
        timed_out.wait(0.01)
    assert timed_out.done()
    assert not cancelled.done()
    cancelled.cancel()
    with pytest.raises(rdmio.Cancelled):
        cancelled.wait()

    lender.process.send_signal(signal.SIGCONT)
    peer.read(pool, range(1024), lender.token).wait()
    assert (wanted == 7).all()
    assert not late.any()
    pause(lender.process)
    orphan = peer.read(pool, range(1024), lender.token)
    lender.process.kill()
    with pytest.raises(ConnectionError):
        orphan.wait()


def test_revokes_under_a_stopped_writer(engine: rdmio.Engine, start: Start, url: str) -> None:
    program = """
        import os, signal, sys, rdmio
        engine = rdmio.Engine()
        pool = engine.register(bytes([7]) * (64 << 20), 4096).wait()
        peer = engine.connect(sys.argv[1]).wait()
        try:
            while True:
                peer.write(pool, range(pool.blocks), bytes.fromhex(sys.argv[2])).wait()
        except rdmio.AccessDenied:
            print("denied")
    """
    cache = np.zeros(64 << 20, np.uint8)
    pool = engine.register(cache, 4096).wait()
    lease = pool.lease(range(pool.blocks)[::-1], "write", ttl=600)
    writer = start(program, engine.listen(url).address, lease.token.hex())
    lease.finished(2).wait()
    pause(writer)
    lease.revoke().wait()
    cache[:] = 1
    writer.send_signal(signal.SIGCONT)
    assert line_of(writer) == "denied"
    assert (cache == 1).all()

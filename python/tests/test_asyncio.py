import asyncio
import functools
import gc
import os
import signal
from collections.abc import Callable, Coroutine
from typing import Any

import numpy as np
import pytest
import uvloop
from conftest import Lender, pause

import rdmio

Run = Callable[[Coroutine[Any, Any, None]], None]

pytestmark = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


def test_awaits_every_operation(run: Run, url: str) -> None:
    cache = np.arange(200)

    async def main() -> None:
        async with rdmio.Engine() as engine:
            pool = await engine.register(cache, cache.itemsize)
            listener = engine.listen(url)
            accepted, peer = await asyncio.gather(
                listener.accept(), engine.connect(listener.address)
            )
            async with peer, pool.lease([199], "read") as lease:
                ended = asyncio.create_task(lease.ended())
                await asyncio.gather(*(peer.read(pool, [i], lease.token) for i in range(100)))
                await lease.finished(100)
                await peer.send(b"done")
            assert (await ended, await accepted.receive()) == ("revoked", b"done")
            with pytest.raises(rdmio.EndOfStream):
                await accepted.receive()

    run(main())
    assert (cache[:100] == 199).all()


def test_a_cancelled_task_ends_only_after_its_transfer(
    run: Run, engine: rdmio.Engine, lender: Lender
) -> None:
    sink = np.zeros(4 << 20, np.uint8)
    peer = engine.connect(lender.address).wait()
    read = functools.partial(
        peer.read, engine.register(sink, 4096).wait(), range(1024), lender.token
    )
    pause(lender.process)

    async def wrapped(reading: rdmio.Operation[None]) -> None:
        await reading

    async def main() -> None:
        for timeout in (0, 0.01):
            reading = read()
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(reading, timeout)
            assert reading.done()

        reading = read()
        task = asyncio.create_task(wrapped(reading))
        while not task.done():
            await asyncio.sleep(0)
            task.cancel()
        assert task.cancelled()
        assert reading.done()

    run(main())
    lender.process.send_signal(signal.SIGCONT)
    peer.read(engine.register(bytearray(4 << 20), 4096).wait(), range(1024), lender.token).wait()
    assert not sink.any()


def test_a_cancelled_receive_loses_no_message(run: Run, engine: rdmio.Engine, url: str) -> None:
    listener = engine.listen(url)
    sender, receiver = engine.connect(listener.address).wait(), listener.accept().wait()

    async def main() -> None:
        receiving = receiver.receive()
        task = asyncio.create_task(receiving)
        await asyncio.sleep(0)
        sender.send(b"first")
        sender.send(b"second")
        # Without a turn of the loop, so that the task has its message when it is cancelled.
        while not receiving.done():
            os.sched_yield()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert [await receiver.receive(), await receiver.receive()] == [b"first", b"second"]

    run(main())


def test_a_closed_loop_leaves_no_descriptor(run: Run, engine: rdmio.Engine) -> None:
    pool = engine.register(b"x").wait()

    async def main() -> None:
        await pool.lease([0], "read", ttl=0.002).ended()

    def descriptors_after(loops: int) -> int:
        for _ in range(loops):
            run(main())
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    # The engine's thread may still hold the last loop's.
    assert descriptors_after(1) + 1 >= descriptors_after(20)

"""A prefill process lends its cache, a decode process pulls it, and a scheduler passes the tokens.

Usage: prefill_decode.py [URL]
"""

import asyncio
import multiprocessing
import sys
from multiprocessing.connection import Connection

import numpy as np

import rdmio

LAYERS, BLOCKS, BLOCK_VALUES = 4, 16, 8192
PROMPTS = [(101, 5), (102, 9), (103, 7), (104, 12)]  # a number, and the blocks that it needs


def new_cache() -> np.ndarray:
    """One array for each layer. A model's would be tensors."""
    return np.zeros((LAYERS, BLOCKS, BLOCK_VALUES), np.float16)


def attention(prompt: int, blocks: int) -> np.ndarray:
    """Stands for the model."""
    return np.random.default_rng(prompt).random((LAYERS, blocks, 1)).astype(np.float16)


async def prefill(url: str, scheduler: Connection) -> None:
    cache = new_cache()
    free = asyncio.Queue[int]()
    for block in np.random.default_rng().permutation(BLOCKS):
        free.put_nowait(block)

    async def take_back(lease: rdmio.Lease, blocks: list[int]) -> None:
        # Leaving this revokes the lease. If decode had died or stalled, it would have expired.
        async with lease:
            try:
                await lease.finished()
            except rdmio.AccessDenied:
                print("nobody pulled blocks", blocks)
        for block in blocks:
            free.put_nowait(block)

    async with rdmio.Engine() as engine:
        listener = engine.listen(url)
        pool = await engine.register(list(cache), block_bytes=cache[0, 0].nbytes)
        lent = []
        while request := await asyncio.to_thread(scheduler.recv):
            prompt, count = request
            blocks = [await free.get() for _ in range(count)]
            cache[:, blocks] = attention(prompt, count)
            lease = pool.lease(blocks, "read", ttl=60)
            lent.append(asyncio.create_task(take_back(lease, blocks)))
            scheduler.send((listener.address, lease.token))
        await asyncio.gather(*lent)


def run_prefill(url: str, scheduler: Connection) -> None:
    asyncio.run(prefill(url, scheduler))


def run_decode(scheduler: Connection) -> None:
    cache = new_cache()
    with rdmio.Engine() as engine:
        pool = engine.register(list(cache), block_bytes=cache[0, 0].nbytes).wait()
        peers: dict[str, rdmio.Peer] = {}
        while request := scheduler.recv():
            prompt, count, address, token = request
            if address not in peers:
                peers[address] = engine.connect(address).wait()
            peers[address].read(pool, range(count), token).wait(timeout=60)
            is_right = (cache[:, :count] == attention(prompt, count)).all()
            scheduler.send((is_right, peers[address].transport))


def main() -> None:
    url = sys.argv[1] if len(sys.argv) > 1 else "auto://127.0.0.1:0"
    context = multiprocessing.get_context("fork")
    to_prefill, at_prefill = context.Pipe()
    context.Process(target=run_prefill, args=(url, at_prefill), daemon=True).start()
    at_prefill.close()
    to_decode, at_decode = context.Pipe()
    context.Process(target=run_decode, args=(at_decode,), daemon=True).start()
    at_decode.close()

    for prompt, count in PROMPTS:
        to_prefill.send((prompt, count))
        to_decode.send((prompt, count, *to_prefill.recv()))
        is_right, transport = to_decode.recv()
        if not is_right:
            sys.exit(f"prompt {prompt}: the cache is wrong")
        print(f"prompt {prompt}: pulled {count} blocks of {LAYERS} layers over {transport}")
    to_prefill.send(None)
    to_decode.send(None)
    for child in multiprocessing.active_children():
        child.join()


if __name__ == "__main__":
    main()

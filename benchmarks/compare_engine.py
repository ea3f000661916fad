"""The transfer of engine_transfer.cpp from Python, beside C++, memcpy, pyzmq and gloo.

scripts/compare-engine runs it. Each figure has two new processes, and the rows take turns.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

import numpy as np

import rdmio

REGIONS, BLOCKS, BLOCK_BYTES = 64, 1024, 16 << 10
URLS = {"shm": "auto://127.0.0.1:0?transports=shm", "TCP": "tcp://127.0.0.1:0"}

# One end of a transfer. It gets its cache, the order of its blocks, and a pipe to the other end.
# The reader's returns the function that is timed.
End = Callable[[np.ndarray, np.ndarray, Connection], Callable[[], object]]


def marks(seed: int) -> np.ndarray:
    return (np.arange(REGIONS * BLOCKS) % 251 + seed).astype(np.uint8).reshape(REGIONS, BLOCKS, 1)


def rdmio_owner(url: str, cache: np.ndarray, order: np.ndarray, pipe: Connection) -> rdmio.Engine:
    engine = rdmio.Engine()
    lease = engine.register(list(cache), BLOCK_BYTES).wait().lease(order, "read", ttl=600)
    pipe.send((engine.listen(url).address, lease.token))
    return engine


def rdmio_reader(cache: np.ndarray, order: np.ndarray, pipe: Connection) -> Callable[[], object]:
    engine = rdmio.Engine()
    pool = engine.register(list(cache), BLOCK_BYTES).wait()
    address, token = pipe.recv()
    peer = engine.connect(address).wait()
    return lambda: peer.read(pool, order, token).wait()


def zmq_owner(url: str, cache: np.ndarray, order: np.ndarray, pipe: Connection) -> object:
    import zmq

    socket = zmq.Context.instance().socket(zmq.PAIR)
    socket.copy_threshold = 0
    socket.bind(url)
    frames = [[region[block] for block in order] for region in cache]
    pipe.send(socket.last_endpoint)
    socket.send(b"")
    socket.recv()
    for region in frames:
        socket.send_multipart(region, copy=False)
    return socket


def zmq_reader(cache: np.ndarray, order: np.ndarray, pipe: Connection) -> Callable[[], object]:
    import zmq

    socket = zmq.Context.instance().socket(zmq.PAIR)
    socket.connect(pipe.recv())
    socket.recv()
    blocks = [region[block] for region in cache for block in order]

    def pull() -> None:
        socket.send(b"")
        for block in blocks:
            socket.recv_into(block)

    return pull


def gloo_end(
    folder: str, rank: int, packs: bool, cache: np.ndarray, order: np.ndarray, _: Connection
) -> Callable[[], object]:
    """Sends each block as it lies, or packs each region's blocks into one message."""
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = f"file://{folder}/store-{os.getppid() if rank == 0 else os.getpid()}"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    regions, index = torch.from_numpy(cache).view(torch.int64), torch.from_numpy(order)
    blocks = [[region[block] for block in order] for region in regions]
    packed = torch.ones_like(regions[:2])

    def move() -> None:
        dist.barrier()
        start = partial(dist.isend, dst=1) if rank == 0 else partial(dist.irecv, src=0)
        if not packs:
            for region in blocks:
                for work in [start(block) for block in region]:
                    work.wait()
            return
        # One region is packed or unpacked while another travels.
        previous = None
        for i in range(REGIONS + 1):
            if rank == 0 and i < REGIONS:
                torch.index_select(regions[i], 0, index, out=packed[i % 2])
            if previous is not None:
                previous.wait()
            previous = start(packed[i % 2]) if i < REGIONS else None
            if rank == 1 and i > 0:
                regions[i - 1].index_copy_(0, index, packed[(i - 1) % 2])

    dist.barrier()
    if rank == 0:
        move()
    return move


def new_cache(seed: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.random.default_rng(seed).permutation(BLOCKS)
    cache = np.empty((REGIONS, BLOCKS, BLOCK_BYTES), np.uint8)
    cache[:, order] = marks(seed)
    return cache, order


def run_owner(owner: Callable[..., object], pipe: Connection) -> None:
    kept = owner(*new_cache(1), pipe)
    pipe.recv()
    del kept


def run_reader(owner: Callable[..., object], reader: End, result: Connection) -> None:
    here, there = multiprocessing.Pipe()
    other = multiprocessing.get_context("fork").Process(target=run_owner, args=(owner, there))
    other.start()
    cache, order = new_cache(2)
    transfer = reader(cache, order, here)
    start = time.perf_counter()
    transfer()
    took = time.perf_counter() - start
    here.send(None)
    other.join()
    if not all((got[order] == mark).all() for got, mark in zip(cache, marks(1), strict=True)):
        raise SystemExit("the bytes are wrong")
    result.send(cache.nbytes / 2**30 / took)


def in_python(owner: Callable[..., object], reader: End) -> float:
    here, there = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    context.Process(target=run_reader, args=(owner, reader, there)).start()
    there.close()
    return float(here.recv())


def calling_time(regions: int, blocks: int) -> float:
    """The microseconds of the calling thread for one `read` and its `wait`."""
    with rdmio.Engine() as engine:
        source, sink = (
            engine.register(list(np.ones((regions, blocks, 64), np.uint8)), 64).wait()
            for _ in range(2)
        )
        order = np.random.default_rng(1).permutation(blocks)
        token = source.lease(order, "read").token
        peer = engine.connect(engine.listen(URLS["shm"]).address).wait()
        times = []
        for _ in range(21):
            start = time.thread_time()
            peer.read(sink, order, token).wait()
            times.append(time.thread_time() - start)
    return statistics.median(times) * 1e6


def compare(program: str, rounds: int, folder: str) -> None:
    def in_cpp(what: str) -> float:
        return float(subprocess.check_output([program, what]))

    def gloo(packs: bool) -> float:
        return in_python(partial(gloo_end, folder, 0, packs), partial(gloo_end, folder, 1, packs))

    rows: dict[str, Callable[[], float]] = {"memcpy": partial(in_cpp, "memcpy")}
    for name, url in URLS.items():
        rows[f"Python, {name}"] = partial(in_python, partial(rdmio_owner, url), rdmio_reader)
        rows[f"C++, {name}"] = partial(in_cpp, url)
    for name, url in (("ipc", f"ipc://{folder}/zmq"), ("TCP", "tcp://127.0.0.1:*")):
        rows[f"pyzmq, {name}"] = partial(in_python, partial(zmq_owner, url), zmq_reader)
    rows["gloo, by block"] = partial(gloo, False)
    rows["gloo, packed"] = partial(gloo, True)

    speeds: dict[str, list[float]] = {name: [] for name in rows}
    for turn in range(rounds):
        for name in reversed(rows) if turn % 2 else rows:
            speeds[name].append(rows[name]())

    def spread(values: list[float]) -> str:
        return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"

    for name, values in speeds.items():
        print(f"{name:16} {spread(values)} GiB/s")
    for ours, theirs, target in (
        ("Python, shm", "C++, shm", 0.95),
        ("Python, TCP", "C++, TCP", 0.95),
        ("Python, shm", "memcpy", 0.8),
        ("Python, shm", "pyzmq, ipc", 2),
        ("Python, TCP", "pyzmq, TCP", 1),
        ("Python, shm", "gloo, packed", 1),
        ("Python, TCP", "gloo, packed", 1),
        ("Python, TCP", "gloo, by block", 1),
    ):
        ratios = [a / b for a, b in zip(speeds[ours], speeds[theirs], strict=True)]
        verdict = "met" if statistics.median(ratios) >= target else "MISSED"
        print(f"{ours} over {theirs:15} {spread(ratios)}, target {target}: {verdict}")
    for regions, blocks in ((1, 1024), (64, 1024), (1, 16384), (64, 16384)):
        took = calling_time(regions, blocks)
        print(f"calling thread, {regions:2} regions, {blocks:5} blocks: {took:.0f} us")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of engine_transfer")
    parser.add_argument("--rounds", type=int, default=9)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(given.program, given.rounds, scratch)

"""A trainer sends each new version of its weights to several workers.

Usage: weights.py [URL]
"""

import json
import multiprocessing
import sys

import numpy as np

import rdmio

SHAPES = {"embedding": (4096, 256), "attention": (256, 768), "bias": (256,)}
WORKERS, VERSIONS = 3, 2


def new_model() -> dict[str, np.ndarray]:
    return {name: np.zeros(shape, np.float32) for name, shape in SHAPES.items()}


def register(engine: rdmio.Engine, model: dict[str, np.ndarray]) -> dict[str, rdmio.Pool]:
    """Tensors differ in size, so each is a pool of one block."""
    return {name: engine.register(tensor).wait() for name, tensor in model.items()}


def checksum(model: dict[str, np.ndarray]) -> bytes:
    return repr([float(tensor.sum()) for tensor in model.values()]).encode()


def work(address: str) -> None:
    model = new_model()
    with rdmio.Engine() as engine:
        pools = register(engine, model)
        trainer = engine.connect(address).wait()
        for _ in range(VERSIONS):
            tokens = json.loads(trainer.receive().wait())
            reads = [trainer.read(pools[name], [0], bytes.fromhex(tokens[name])) for name in pools]
            for read in reads:
                read.wait()
            trainer.send(checksum(model)).wait()


def main() -> None:
    model = new_model()
    with rdmio.Engine() as engine:
        pools = register(engine, model)
        listener = engine.listen(sys.argv[1] if len(sys.argv) > 1 else "auto://127.0.0.1:0")
        for _ in range(WORKERS):
            multiprocessing.get_context("spawn").Process(
                target=work, args=[listener.address]
            ).start()
        workers = [listener.accept().wait(timeout=60) for _ in range(WORKERS)]

        for version in range(VERSIONS):
            for tensor in model.values():
                tensor += np.random.default_rng().random(tensor.shape, np.float32)
            leases = {name: pool.lease([0], "read", ttl=60) for name, pool in pools.items()}
            tokens = json.dumps({name: lease.token.hex() for name, lease in leases.items()})
            for worker in workers:
                worker.send(tokens.encode())
            for lease in leases.values():
                # Training may go on once the lease has ended, whatever a slow worker does.
                with lease:
                    lease.finished(WORKERS).wait()
            if any(worker.receive().wait() != checksum(model) for worker in workers):
                sys.exit(f"version {version}: a worker's weights are wrong")
            print(f"version {version}: sent to {WORKERS} workers over {workers[0].transport}")


if __name__ == "__main__":
    main()

"""The engine, and its connections."""

import contextlib
import itertools
from typing import Any

from . import _memory, _native, _service
from ._arguments import Blocks, integer, packed_blocks, token_bytes, with_options, wrong_type
from ._errors import Closed, ConnectionFailed
from ._operation import Handle, Operation, Scoped
from ._pool import Pool
from ._streams import choose_stream


class Peer(Scoped):
    """A connection to another engine, over which each may use the other's leases.

    One from `Engine.connect` is closed once it has been dropped and its operations have completed.
    One from `Listener.accept` is served until either end closes it.

    An operation on a GPU's memory waits for the work that `stream` has been given when it is
    called. By default that is PyTorch's or CuPy's current stream for their tensors, and else all
    the GPU's work. The call itself does not wait.
    """

    def __init__(self, parent: Handle, native: _native.Peer, service: _service.Service) -> None:
        super().__init__(parent)
        self._native = native
        self._service = service

    @property
    def address(self) -> str:
        """The other end's URL."""
        return self._native.address()

    @property
    def identity(self) -> str:
        """The name in the certificate that it has proved. Empty if it has proved none."""
        return self._native.identity()

    @property
    def transport(self) -> str:
        """One of "shm", "rdma" and "tcp"."""
        return self._native.transport()

    @property
    def max_message_size(self) -> int:
        """The most that `send` takes."""
        return self._native.max_message_size()

    def read(
        self, pool: Pool, blocks: Blocks, token: bytes, *, stream: Any = None
    ) -> Operation[None]:
        """Fills `blocks` of `pool` from the blocks of the token's lease, in its order.

        It succeeds only if the lease held throughout. If it is refused no byte has moved, but after
        any other failure the blocks may hold anything. Transfers run side by side, in no order.
        """
        return Operation(self, self._native.read(*_transfer(pool, blocks, token, stream)))

    def write(
        self, pool: Pool, blocks: Blocks, token: bytes, *, stream: Any = None
    ) -> Operation[None]:
        """Copies `blocks` of `pool` into the blocks of the token's lease, in its order.

        Success means that all of it has landed. A lease takes one write at a time.
        """
        return Operation(self, self._native.write(*_transfer(pool, blocks, token, stream)))

    def send(self, message: Any, *, stream: Any = None) -> Operation[None]:
        """Sends a copy of some bytes, behind earlier messages and once earlier writes completed.

        A GPU's bytes, and any that wait for a `stream`, are not copied by the call: it keeps them
        alive, and they must not change until it has completed.
        """
        region = _memory.export(message, "the message")
        after = choose_stream(stream, region.gpu, region.current_stream)
        if region.gpu is None and after in (None, -1):
            return Operation(self, self._native.send(region.address, region.size))
        reports, key = self._service.reports, _service.hold_regions([region])
        started = self._native.send_borrowed(region.address, region.size, after, reports, key)
        return Operation(self, started)

    def receive(self) -> Operation[bytes]:
        """The next message. After the last it raises `EndOfStream`. Cancelling loses none."""
        return Operation(self, self._native.receive())

    def close(self) -> Operation[None]:
        """Fails the transfers in both directions, and ends the connection.

        It succeeds once the other engine holds every message.
        """
        return Operation(self, self._native.close())

    _end = close

    # The operations of a connection that has failed have said so already.

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(Closed, ConnectionFailed):
            super().__exit__()

    async def __aexit__(self, *error: object) -> None:
        with contextlib.suppress(Closed, ConnectionFailed):
            await super().__aexit__()


def _transfer(
    pool: Pool, blocks: Blocks, token: bytes, stream: Any
) -> tuple[_native.Pool, bytes, bytes, int | None]:
    if not isinstance(pool, Pool):
        raise wrong_type("the pool", "what engine.register(...).wait() returns", pool)
    return pool._checked(), packed_blocks(blocks), token_bytes(token), pool._stream(stream)


class Listener(Handle):
    """Serves other engines, whether or not they are accepted, until it or its engine is closed."""

    def __init__(self, engine: Handle, native: _native.Listener, service: _service.Service) -> None:
        super().__init__(engine)
        self._native = native
        self._service = service

    @property
    def address(self) -> str:
        """Its URL, with the real port."""
        return self._native.address()

    def accept(self) -> Operation[Peer]:
        """The next peer that has connected. Only messages and the peer's own leases need it."""
        return Operation(
            self, self._native.accept(), lambda native: Peer(self, native, self._service)
        )

    def close(self) -> None:
        """Frees the address. Peers that have connected are still served."""
        self._native.close()

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Engine(Handle):
    """Moves blocks of memory between processes, on `threads` threads of its own.

    Any thread may use it and all that it makes. `options` are those of connections, such as
    `peer_timeout=2` or `device="mlx5_0"`, for each `listen` and `connect`. It is closed at the end
    of its `with` block, when it and all its objects have been dropped, or when Python exits.
    """

    def __init__(self, *, threads: int = 2, **options: object) -> None:
        super().__init__(None)
        self._options = options
        self._service, self._native = _service.open_engine(integer("threads", threads, 1, 256))

    def __del__(self) -> None:
        if hasattr(self, "_native"):
            self._service.close_later(self._native)

    def listen(self, address: str, **options: object) -> Listener:
        """Listens on a URL, such as "auto://0.0.0.0:7471". Port 0 picks a free one."""
        native = self._native.listen(with_options(address, self._options | options))
        return Listener(self, native, self._service)

    def connect(self, address: str, **options: object) -> Operation[Peer]:
        """Connects to another engine's listener. With `retry=True` it waits for that to start."""
        started = self._native.connect(with_options(address, self._options | options))
        return Operation(self, started, lambda native: Peer(self, native, self._service))

    def register(self, regions: Any, block_bytes: int | None = None) -> Operation[Pool]:
        """Makes a pool of one or several arrays, tensors or buffers, without copying them.

        They must be contiguous, of equal size, and must not overlap. Each is cut into blocks of
        `block_bytes`, or else is one block. Read-only memory can only be a source. They all lie
        in the host's memory, or all on one CUDA GPU.
        """
        if _memory.is_memory(regions) or not hasattr(regions, "__iter__"):
            regions = [regions]
        listed = itertools.islice(regions, _native.MAX_POOL_REGIONS + 1)
        exported = [_memory.export(each, f"region {i}") for i, each in enumerate(listed)]
        if block_bytes is None:
            block_bytes = max((each.size for each in exported), default=1) or 1
        size = integer("block_bytes", block_bytes, 1)
        extents = _memory.extents(exported)
        can_move = any(each.is_in_place for each in exported)
        # No one stream covers the work of several frameworks.
        finders = {each.current_stream for each in exported}
        current = finders.pop() if len(finders) == 1 else None
        service = self._service
        key = _service.hold_regions(exported)
        del exported
        started = self._native.register(extents, size, service.reports, key, can_move)
        # Regions that were refused are let go of at once.
        service.drain()
        return Operation(self, started, lambda native: Pool(self, native, service, key, current))

    def counters(self) -> dict[str, int]:
        """The counts of its leases, transfers and connections, by name."""
        return self._native.counters()

    def close(self) -> None:
        """Closes its listeners, pools and peers. When it returns, every operation has completed."""
        self._service.close(self._native)

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> "Engine":
        return self

    async def __aexit__(self, *error: object) -> None:
        import asyncio

        try:
            await asyncio.to_thread(self.close)
        except BaseException:
            # A cancelled task must not go on while its memory is in use.
            self.close()
            raise

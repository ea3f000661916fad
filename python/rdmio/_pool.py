"""Pools of blocks, and leases on them."""

from typing import Any, Literal

from . import _native
from ._arguments import Blocks, Seconds, integer, packed_blocks, seconds
from ._errors import InvalidArgument
from ._operation import Handle, Operation, Scoped
from ._service import Service, check_regions
from ._streams import FindStream, choose_stream


class Lease(Scoped):
    """Blocks that are lent to whoever presents `token`, for any number of transfers.

    It comes from `Pool.lease`. Dropping it does not end it, but leaving its `with` block does.
    """

    def __init__(self, pool: "Pool", native: _native.Lease, ttl: float) -> None:
        super().__init__(pool)
        self._native = native
        self._ttl = ttl

    @property
    def token(self) -> bytes:
        """32 bytes for the peer. Whoever has them may use the lease, so keep them secret."""
        return self._native.token()

    def renew(self, ttl: Seconds | None = None) -> None:
        """Makes it last for `ttl` seconds from now, by default for as long as it first did.

        Raises `AccessDenied` if it has ended.
        """
        self._native.renew(self._ttl if ttl is None else seconds("ttl", ttl))

    def revoke(self) -> Operation[None]:
        """Ends it, and fails its transfers.

        Once this has completed the blocks are yours again, even if a peer is stopped, dead or cut
        off. It cannot be cancelled or time out.
        """
        return Operation(self, self._native.revoke())

    def ended(self) -> Operation[Literal["revoked", "expired"]]:
        """Completes once it has ended and the blocks are yours again, and tells why.

        Cancelling it or its timeout stops only the wait, and the blocks stay lent.
        """
        return Operation(self, self._native.ended())

    def finished(self, transfers: int = 1) -> Operation[None]:
        """Completes once so many transfers have succeeded. Raises `AccessDenied` if it ends first.

        The lease goes on, so revoke it before you change its blocks or trust a write.
        """
        return Operation(self, self._native.finished(integer("transfers", transfers, 0)))

    _end = revoke


class Pool(Scoped):
    """Regions that are cut into blocks. Block `i` is the `i`-th block of every region.

    It comes from `Engine.register`. It keeps its regions alive until it is closed, or until it has
    been dropped and its leases and transfers have ended.
    """

    def __init__(
        self,
        engine: Handle,
        native: _native.Pool,
        service: Service,
        key: int,
        current_stream: FindStream | None,
    ) -> None:
        super().__init__(engine)
        self._native = native
        self._service = service
        self._key = key
        self._current_stream = current_stream

    @property
    def regions(self) -> int:
        """The number of regions."""
        return self._native.regions()

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return self._native.blocks()

    @property
    def block_bytes(self) -> int:
        """The size of a block in one region."""
        return self._native.block_bytes()

    @property
    def gpu(self) -> int | None:
        """The number of the GPU that it lies on, or None for the host's memory."""
        return self._native.gpu()

    def lease(
        self,
        blocks: Blocks,
        right: Literal["read", "write"],
        ttl: Seconds = 30,
        *,
        stream: Any = None,
    ) -> Lease:
        """Lends the blocks, to be read or written, for `ttl` seconds from now.

        On a GPU, its transfers wait for the work that `stream` has been given so far. By default
        that is PyTorch's or CuPy's current stream for their tensors, and else all the GPU's work.
        """
        if right not in ("read", "write"):
            raise InvalidArgument(f'a lease is to "read" or to "write", not {right!r}')
        time = seconds("ttl", ttl)
        listed, after = packed_blocks(blocks), self._stream(stream)
        return Lease(self, self._checked().lease(listed, right == "write", time, after), time)

    def close(self) -> Operation[None]:
        """Revokes its leases and fails its transfers. Then the regions may be resized or closed."""
        service = self._service
        return Operation(self, self._native.close(), lambda _: service.drain())

    _end = close

    def _stream(self, given: Any) -> int | None:
        return choose_stream(given, self.gpu, self._current_stream)

    def _checked(self) -> _native.Pool:
        check_regions(self._key)
        return self._native

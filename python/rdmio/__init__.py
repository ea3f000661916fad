"""Moves blocks of memory between processes under leases, over RDMA, shared memory or TCP.

An `Engine` registers arrays as a `Pool` of blocks, and lends some of them with a `Lease`. A `Peer`
that has the lease's token reads or writes them. Once the lease has ended, the owner may reuse the
blocks, whatever has become of that peer.
"""

try:
    from ._native import VERSION as __version__
except ImportError as failure:
    if "libibverbs" in str(failure) or "librdmacm" in str(failure):
        raise ImportError(
            f"{failure} (install rdma-core's libraries, which need no card: on Debian, "
            "libibverbs1 and librdmacm1)"
        ) from failure
    raise

from ._engine import Engine, Listener, Peer
from ._errors import (
    AccessDenied,
    Cancelled,
    Closed,
    ConnectionFailed,
    EndOfStream,
    Error,
    InvalidArgument,
    TimedOut,
)
from ._operation import Operation
from ._pool import Lease, Pool

__all__ = [
    "AccessDenied",
    "Cancelled",
    "Closed",
    "ConnectionFailed",
    "EndOfStream",
    "Engine",
    "Error",
    "InvalidArgument",
    "Lease",
    "Listener",
    "Operation",
    "Peer",
    "Pool",
    "TimedOut",
    "__version__",
]

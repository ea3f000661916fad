"""The exceptions, and the C++ error that each stands for."""


class Error(Exception):
    """The base of every error. `kind` is the name that C++ has for it, such as "peer_lost"."""

    kind = "io_error"


class TimedOut(Error, TimeoutError):
    """The time was up, so the operation was cancelled. It touches no memory any more."""

    kind = "timed_out"


class Cancelled(Error):
    """The operation was cancelled. It touches no memory any more."""

    kind = "cancelled"


class Closed(Error):
    """This process has closed the engine, pool, listener or peer, or has it only from a fork."""

    kind = "closed"


class ConnectionFailed(Error, ConnectionError):
    """A connection could not be made, or the peer has ended it or died."""

    kind = "peer_lost"


class EndOfStream(ConnectionFailed):
    """The peer has closed in good order, and all of its messages have been received."""

    kind = "end_of_stream"


class InvalidArgument(Error, ValueError):
    """An argument is wrong or past a limit. No byte has moved."""

    kind = "invalid_argument"


class WrongType(InvalidArgument, TypeError):
    """An `InvalidArgument` that Python would call a `TypeError`."""


class AccessDenied(Error, PermissionError, ValueError):
    """The token is stale, its lease has ended or has the other right, or a credential is wrong."""

    kind = "access_denied"


# For the native module, in the order of `rdmio::errc`, which never changes.
KINDS: list[tuple[str, type[Error]]] = [
    ("end_of_stream", EndOfStream),
    ("timed_out", TimedOut),
    ("cancelled", Cancelled),
    ("closed", Closed),
    ("peer_closed", ConnectionFailed),
    ("peer_lost", ConnectionFailed),
    ("rejected", ConnectionFailed),
    ("refused", ConnectionFailed),
    ("unreachable", ConnectionFailed),
    ("address_in_use", Error),
    ("no_device", Error),
    ("would_block", Error),
    ("too_large", InvalidArgument),
    ("invalid_argument", InvalidArgument),
    ("unsupported", Error),
    ("access_denied", AccessDenied),
    ("no_resources", Error),
    ("protocol", ConnectionFailed),
    ("io_error", Error),
]

"""The operations that an engine returns."""

import math
import os
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

from . import _native
from ._arguments import Seconds, seconds

T = TypeVar("T")

# How often the main thread looks for signals while it waits, in seconds.
_SIGNAL_CHECK = 0.05


class Handle:
    """What belongs to an engine, and keeps it from being closed as garbage."""

    def __init__(self, parent: "Handle | None") -> None:
        self._root: Handle | None = parent and (parent._root or parent)
        self._pid: int = parent._pid if parent else os.getpid()

    def __reduce__(self) -> str:
        raise TypeError(
            f"rdmio's {type(self).__name__} belongs to its process (pass an address or a token)"
        )


class Operation(Handle, Coroutine[Any, Any, T]):
    """Work that has started: `wait()` for it, or `await` it.

    Once it has completed, in whatever way, it touches no memory. Dropping it lets the work go on.
    Only a receive or an accept is withdrawn then, and loses nothing.
    """

    def __init__(
        self,
        parent: Handle,
        native: _native.Operation,
        convert: Callable[[Any], T] = lambda value: value,
    ) -> None:
        super().__init__(parent)
        self._native = native
        self._convert = convert
        self._value: list[T] = []
        self._steps: Generator[Any, None, T] | None = None
        if self._pid != os.getpid():
            native.result()  # raises the reason

    def wait(self, timeout: Seconds | None = None) -> T:
        """Blocks until it has completed, without the GIL, and returns its value or raises.

        After `timeout` seconds, or on Ctrl-C, it is cancelled, and this still waits for it to
        complete. So the blocks are yours when this returns or raises. If it succeeds before a
        timeout takes effect, its value is returned.
        """
        native = self._native
        try:
            limit = math.inf if timeout is None else seconds("timeout", timeout)
            deadline = time.monotonic() + limit
            step = _SIGNAL_CHECK if threading.current_thread() is threading.main_thread() else limit
            while not (native.done() or native.done_within(min(step, deadline - time.monotonic()))):
                if time.monotonic() >= deadline:
                    native.time_out()
        except BaseException:
            native.abandon()
            native.done_within(math.inf)
            raise
        return self._result()

    def done(self) -> bool:
        """Whether it has completed. It neither blocks nor cancels."""
        return self._native.done()

    def cancel(self) -> None:
        """Hastens the end, whatever the peer does. The blocks are yours once it has completed."""
        self._native.cancel()

    def __await__(self) -> Generator[Any, None, T]:
        """Cancelling the task cancels the operation, and takes effect once that has completed."""
        return self._await(None)

    def _await(self, cancel: BaseException | None) -> Generator[Any, None, T]:
        from . import _asyncio  # which blocking programs need not load

        yield from _asyncio.complete(self._native, cancel).__await__()
        return self._result()

    def _result(self) -> T:
        value = self._native.result()
        if not self._value:
            self._value.append(self._convert(value))
        return self._value[0]

    # These make it a coroutine. Otherwise asyncio would wrap it in one, and a task that is
    # cancelled before its first step would end while the operation goes on.

    def send(self, value: Any, /) -> Any:
        """For asyncio."""
        self._steps = self._steps or self._await(None)
        return self._steps.send(value)

    def throw(self, error: Any, /, *details: Any) -> Any:
        """For asyncio."""
        if self._steps is not None:
            return self._steps.throw(error, *details)
        self._steps = self._await(error() if isinstance(error, type) else error)
        return next(self._steps)

    def close(self) -> None:
        """For asyncio."""
        if self._steps is None:
            self._native.abandon()
            self._native.done_within(math.inf)
        else:
            self._steps.close()


S = TypeVar("S", bound="Scoped")


class Scoped(Handle):
    """Ends with a `with` or `async with` block."""

    def _end(self) -> Operation[None]:
        raise NotImplementedError

    def __enter__(self: S) -> S:
        return self

    def __exit__(self, *error: object) -> None:
        self._end().wait()

    async def __aenter__(self: S) -> S:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._end()

"""Wakes asyncio's tasks when operations complete."""

import asyncio
import itertools
import os
import weakref

from . import _native


class _Notifier:
    """One for each event loop. Its reader is what keeps it alive, until the loop is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._queue = _native.Queue()
        self._tags = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._queue.fileno(), self._wake)

    def watch(self, operation: _native.Operation) -> asyncio.Future[None]:
        tag = next(self._tags)
        future = self._waiting[tag] = self._loop.create_future()
        self._queue.watch(operation, tag)
        return future

    def _wake(self) -> None:
        while (tag := self._queue.pop()) is not None:
            future = self._waiting.pop(tag)
            if not future.done():
                future.set_result(None)


_notifiers = weakref.WeakValueDictionary[int, _Notifier]()
os.register_at_fork(after_in_child=_notifiers.clear)


async def complete(operation: _native.Operation, cancel: BaseException | None = None) -> None:
    """Waits for the operation. A cancellation is passed on only once that has completed."""
    try:
        while not operation.done():
            if cancel is not None:
                operation.abandon()
            loop = asyncio.get_running_loop()
            notifier = _notifiers.get(id(loop)) or _notifiers.setdefault(id(loop), _Notifier(loop))
            try:
                await notifier.watch(operation)
            except asyncio.CancelledError as again:
                cancel = again
        if cancel is not None:
            raise cancel
    except BaseException:
        # It blocks only if the coroutine is closed or interrupted, and so cannot await.
        operation.abandon()
        if not operation.done():
            operation.done_within(float("inf"))
        raise
    finally:
        # Its traceback has this frame.
        cancel = None

"""What a process does for all of its engines, since their threads never run Python.

One daemon thread hands their log to `logging`, lets go of the objects that they no longer use, and
closes the engines that the program has dropped.
"""

import atexit
import itertools
import logging
import os
import select
import threading

from . import _native
from ._errors import Closed, InvalidArgument
from ._memory import Region

_logger = logging.getLogger("rdmio")
_logger.addHandler(logging.NullHandler())

# The tag 0 only wakes the thread.
_keys = itertools.count(1)
# The regions of each pool and of each message on a GPU, until its engine reports the key.
_held: dict[int, list[Region]] = {}


class Service:
    def __init__(self) -> None:
        self.reports = _native.Reports()
        self.engines: set[_native.Engine] = set()
        self._dropped: list[_native.Engine] = []
        self._draining = threading.RLock()
        self._thread = threading.Thread(target=self._run, name="rdmio", daemon=True)
        self._thread.start()

    def close_later(self, engine: _native.Engine) -> None:
        """For finalizers, which may run on a thread that the engine would wait for."""
        self._dropped.append(engine)
        self.reports.queue.push(0)

    def close(self, engine: _native.Engine) -> None:
        engine.close()
        self.engines.discard(engine)
        self.drain()

    def drain(self) -> None:
        """When it returns, all that has been reported so far has been dealt with."""
        if self is not _service:
            return
        with self._draining:
            while (key := self.reports.queue.pop()) is not None:
                _held.pop(key, None)
            for is_warning, text in self.reports.take_log():
                _logger.log(logging.WARNING if is_warning else logging.INFO, "%s", text)
        # Another thread may have taken the tag that was to wake ours.
        if (self._dropped or _exiting) and threading.current_thread() is not self._thread:
            self.reports.queue.push(0)

    def stop(self) -> None:
        for engine in list(self.engines):
            self.close(engine)
        self.reports.queue.push(0)
        self._thread.join()

    def _run(self) -> None:
        poller = select.poll()
        poller.register(self.reports.queue, select.POLLIN)
        while not _exiting:
            poller.poll()
            self.drain()
            while self._dropped:
                self.close(self._dropped.pop())


_lock = threading.RLock()
_service: Service | None = None
_exiting = False


def open_engine(threads: int) -> tuple[Service, _native.Engine]:
    global _service
    with _lock:
        if _exiting:
            raise Closed("cannot make an engine while the interpreter exits")
        _service = _service or Service()
        engine = _native.Engine(threads, _service.reports)
        _service.engines.add(engine)
        return _service, engine


def hold_regions(regions: list[Region]) -> int:
    key = next(_keys)
    _held[key] = regions
    return key


def check_regions(key: int) -> None:
    """The native module calls this too, before each transfer of a peer's."""
    for index, region in enumerate(_held.get(key, ())):
        if region.is_in_place is not None and not region.is_in_place():
            raise InvalidArgument(
                f"the storage of region {index} has been resized or replaced since it was "
                "registered (register the tensor again)"
            )


@atexit.register
def _close_all() -> None:
    """Before the interpreter frees the memory that transfers may be using."""
    global _exiting
    with _lock:
        _exiting = True
    if _service is not None:
        _service.stop()


def _start_afresh() -> None:
    global _lock, _service
    _lock, _service = threading.RLock(), None
    _held.clear()


os.register_at_fork(after_in_child=_start_afresh)

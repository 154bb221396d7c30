"""Bounds how many threads do something at once."""

import contextlib
import threading
from collections.abc import Iterator

from ._caller import interrupted_by


class Turns:
    """A semaphore that serves its waiters in order. A cancelled caller stops waiting at once, with no polling."""

    def __init__(self, count: int) -> None:
        self._lock = threading.Lock()
        self._free = count
        # An ordered set. Whoever gives a waiter its turn removes it.
        self._waiters: dict[threading.Event, None] = {}

    @contextlib.contextmanager
    def take(self, timeout: float) -> Iterator[bool]:
        """Yields False if the timeout or a cancellation came first."""
        woken = threading.Event()
        with self._lock:
            self._waiters[woken] = None
            self._give_out()
        try:
            with interrupted_by(woken.set):
                woken.wait(timeout)
            yield woken not in self._waiters
        finally:
            with self._lock:
                if woken in self._waiters:
                    del self._waiters[woken]
                else:
                    self._free += 1
                    self._give_out()

    def _give_out(self) -> None:
        if self._free and self._waiters:
            first = next(iter(self._waiters))
            del self._waiters[first]
            self._free -= 1
            first.set()

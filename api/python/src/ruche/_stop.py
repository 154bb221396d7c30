"""The signal that tells work to stop, and why."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from ._errors import Error

# Bounds each last word to the cluster once work has been told to stop.
CLOSE_TIMEOUT = 5.0


class Stop(threading.Event):
    """An Event with a cause, which other stops can follow. The first cause wins."""

    def __init__(self, refresh: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self.cause: Error | None = None
        self._refresh = refresh
        self._firing = threading.Lock()
        self._followers: list[Stop] = []

    def is_set(self) -> bool:
        # The thread that keeps a deadline runs late in a process that was paused.
        self._refresh()
        return super().is_set()

    def fire(self, cause: Error) -> None:
        with self._firing:
            if self.cause:
                return
            self.cause, followers = cause, list(self._followers)
        self.set()
        for follower in followers:
            follower.fire(cause)

    @contextlib.contextmanager
    def following(self, leader: "Stop") -> Iterator[None]:
        with leader._firing:
            leader._followers.append(self)
        try:
            if leader.cause:
                self.fire(leader.cause)
            yield
        finally:
            with leader._firing:
                leader._followers.remove(self)


class Stoppable:
    """The side of a Stop that a program sees."""

    _stop: Stop

    @property
    def stopped(self) -> threading.Event:
        """Set when the work must stop: by this process's clock, before the cluster can give it to another."""
        return self._stop

    @property
    def cause(self) -> Error | None:
        """Why stopped is set, or None."""
        return self._stop.cause if self._stop.is_set() else None


def grace(stop: Stop) -> Callable[[], bool]:
    """Returns what cancels a call a little while after it finds stop fired."""
    deadline = float("inf")

    def over() -> bool:
        nonlocal deadline
        if stop.cause:
            deadline = min(deadline, time.monotonic() + CLOSE_TIMEOUT)
        return time.monotonic() > deadline

    return over

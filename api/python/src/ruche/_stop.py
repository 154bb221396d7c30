"""The signal that tells work to stop, and why."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ._errors import Error

# Bounds each last word to the cluster once work has been told to stop.
# With the default grace, a result that cannot be recorded is then logged within the 30 seconds that Kubernetes allows.
CLOSE_TIMEOUT = 4.0


class Stop(threading.Event):
    """An Event with a cause, which other stops can follow. The first cause wins."""

    def __init__(self, refresh: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self.cause: Error | None = None
        # Set once some code has looked, and found it set.
        self.noticed = False
        self._refresh = refresh
        self._firing = threading.Lock()
        self._followers: list[Stop] = []

    def is_set(self) -> bool:
        # The thread that keeps a deadline runs late in a process that was paused.
        self._refresh()
        return self._notice(super().is_set())

    def wait(self, timeout: float | None = None) -> bool:
        return self._notice(super().wait(timeout))

    def _notice(self, is_set: bool) -> bool:
        if is_set:
            self.noticed = True
        return is_set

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


@dataclass(frozen=True)
class Shift:
    """The two stages in which a worker's time under one lease ends."""

    # Fired when it is to take no more.
    taking: Stop = field(default_factory=Stop)
    # Fired a grace later, when its handlers must stop.
    working: Stop = field(default_factory=Stop)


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

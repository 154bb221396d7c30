"""The signal that tells work to stop, and why."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ._errors import Error

# Bounds each final call to the cluster after work has been told to stop. With the default grace, a result that cannot
# be recorded is then logged within the 30 seconds that Kubernetes allows.
CLOSE_TIMEOUT = 4.0


class Stop(threading.Event):
    """An Event with a cause, like a cancelled context in Go. It fires its children too. The first cause wins."""

    def __init__(self, refresh: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self.cause: Error | None = None
        # True once is_set or wait has returned True.
        self.noticed = False
        self._refresh = refresh
        self._firing = threading.Lock()
        self._listeners: dict[object, Callable[[Error], object]] = {}

    def is_set(self) -> bool:
        # Check the deadline here too, because its own thread runs late in a process that was paused.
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
            self.cause, listeners = cause, list(self._listeners.values())
        self.set()
        for listener in listeners:
            listener(cause)

    @contextlib.contextmanager
    def calling(self, listener: Callable[[Error], object]) -> Iterator[None]:
        """Gives listener the cause, once, if this has fired or fires during the block. It must not block."""
        key = object()
        with self._firing:
            cause = self.cause
            self._listeners[key] = listener
        try:
            if cause:
                listener(cause)
            yield
        finally:
            with self._firing:
                del self._listeners[key]

    def child_of(self, parent: "Stop") -> contextlib.AbstractContextManager[None]:
        return parent.calling(self.fire)


@dataclass(frozen=True)
class WorkerLoop:
    """The stop signals of a worker's loop under one lease."""

    # Fired when the loop must stop taking tasks.
    taking: Stop = field(default_factory=Stop)
    # Fired one grace period later, when its handlers must stop.
    working: Stop = field(default_factory=Stop)


class Stoppable:
    """The public interface to a Stop."""

    _stop: Stop

    @property
    def stopped(self) -> threading.Event:
        """Set when the work must stop: by this process's clock, before the cluster can reassign it."""
        return self._stop

    @property
    def cause(self) -> Error | None:
        """Why stopped is set, or None."""
        return self._stop.cause if self._stop.is_set() else None


def delayed_cancel(stop: Stop, delay: float | None = None) -> Callable[[], bool]:
    """Returns a cancellation check that turns true a delay, or else CLOSE_TIMEOUT, after it first finds stop fired."""
    deadline = float("inf")

    def cancelled() -> bool:
        nonlocal deadline
        if stop.cause:
            deadline = min(deadline, time.monotonic() + (delay or CLOSE_TIMEOUT))
        return time.monotonic() > deadline

    return cancelled

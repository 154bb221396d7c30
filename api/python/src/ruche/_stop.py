"""The signal that tells work to stop, and why."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from ._errors import Error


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

"""Catches the signals that tell workers to drain."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator


class _Catcher:
    """Records the first SIGTERM or SIGINT. The next has its usual effect."""

    def __init__(self) -> None:
        self.caught: list[int] = []
        self.users = 0
        self.pid = os.getpid()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
        self._before = {number: was for number, was in handlers.items() if was not in (signal.SIG_IGN, None)}
        for number in self._before:
            signal.signal(number, self._catch)

    def restore(self) -> None:
        for number, was in self._before.items():
            if signal.getsignal(number) == self._catch:
                signal.signal(number, was)

    def _catch(self, number: int, frame: object) -> None:
        # It takes no lock: the thread that it interrupts may hold it.
        self.restore()
        self.caught.append(number)
        if os.getpid() != self.pid:
            # A child that a handler forked has no worker to stop.
            signal.raise_signal(number)


_catcher: _Catcher | None = None


@contextlib.contextmanager
def catching_signals() -> Iterator[list[int]]:
    """Yields a list that gets the signal. The workers of one event loop share it, so one signal drains them all."""
    global _catcher
    if threading.current_thread() is not threading.main_thread():
        yield []
        return
    if not _catcher or not _catcher.users or _catcher.pid != os.getpid():
        _catcher = _Catcher()
    catcher = _catcher
    catcher.users += 1
    try:
        yield catcher.caught
    finally:
        catcher.users -= 1
        if not catcher.users:
            catcher.restore()

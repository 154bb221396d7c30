"""Runs short blocking jobs on a bounded number of threads, so that a burst of calls needs few connections."""

import contextlib
import functools
import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager

from ._turns import Turns

# For a system that states no limit on open files.
_DEFAULT_LONG_POLLS = 4096

# Its attribute "pool" is set while the thread counts towards a pool's size, and "turns" once it has left one.
_this_thread = threading.local()


class Pool:
    """Starts jobs in order. It has threads only while it has jobs.

    A job that must wait leaves the pool with its thread, so long polls and outages never hold up other jobs.
    """

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._size = size
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._jobs: deque[Callable[[], object]] = deque()
        self._threads = 0
        self._turns = Turns(self._size)

    def submit(self, job: Callable[[], object]) -> None:
        if self._pid != os.getpid():
            self._reset()
        with self._lock:
            if self._threads < self._size and self._start_thread():
                self._threads += 1
            if not self._threads:
                raise RuntimeError("the process cannot start another thread")
            self._jobs.append(job)

    def _start_thread(self) -> bool:
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:
            return False
        return True

    def _serve(self) -> None:
        _this_thread.pool = self
        while _this_thread.pool:
            with self._lock:
                if not self._jobs:
                    self._threads -= 1
                    return
                job = self._jobs.popleft()
            try:
                job()
            except Exception:
                logging.getLogger("ruche").exception("a background job raised")

    def _leave(self) -> None:
        """The thread stays if jobs are waiting and no other can be started for them."""
        with self._lock:
            if not self._jobs:
                self._threads -= 1
            elif not self._start_thread():
                return
        _this_thread.pool, _this_thread.turns = None, self._turns


def turn_to_connect(timeout: float) -> AbstractContextManager[bool]:
    """Bounds the attempts of the threads that have left a pool, which would all connect at once after an outage.

    It yields False at the timeout. Other threads need no turn.
    """
    return _turn(getattr(_this_thread, "turns", None), timeout)


def turn_to_wait(timeout: float) -> AbstractContextManager[bool]:
    """Like turn_to_connect, for long polls. With no bound they could use up the sockets that renewals need."""
    return _turn(_long_polls(os.getpid()) if hasattr(_this_thread, "turns") else None, timeout)


@functools.cache
def _long_polls(_pid: int) -> Turns:
    """Each process allows them half of the files that it may open."""
    files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 0
    return Turns(files // 2 if files > 0 else _DEFAULT_LONG_POLLS)


def _turn(turns: Turns | None, timeout: float) -> AbstractContextManager[bool]:
    return turns.take(timeout) if turns else contextlib.nullcontext(True)


def leave_pool() -> None:
    """Says that this thread's job is about to wait. It does nothing on a thread that is in no pool."""
    pool: Pool | None = getattr(_this_thread, "pool", None)
    if pool:
        pool._leave()

"""Runs short blocking jobs on a bounded number of threads, so that a burst of calls needs few connections."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable

# Its attribute "pool" is set while the thread counts towards a pool's size.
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

    def submit(self, job: Callable[[], object]) -> None:
        if self._pid != os.getpid():
            self._reset()
        self._jobs.append(job)
        self._grow()

    def _grow(self) -> None:
        with self._lock:
            if not self._jobs or self._threads >= self._size:
                return
            self._threads += 1
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:
            # The process can start no more threads. The job waits for one of the pool's, if it has any.
            with self._lock:
                self._threads -= 1
                if not self._threads:
                    self._jobs.clear()
                    raise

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

    def _replace_thread(self) -> None:
        with self._lock:
            self._threads -= 1
        self._grow()


def leave_pool() -> None:
    """Says that this thread's job is about to wait. It does nothing on a thread that is in no pool."""
    pool: Pool | None = getattr(_this_thread, "pool", None)
    if pool:
        _this_thread.pool = None
        pool._replace_thread()

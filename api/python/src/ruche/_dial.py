"""Dials several endpoints in parallel."""

import queue
import threading
import time
from collections.abc import Callable, Sequence

from ._connection import Check, Connection
from ._endpoint import Endpoint

# How long the first endpoint is tried alone. A dead machine sends no refusal, so the others cannot wait for one.
_HEAD_START = 0.25
_CHECK_INTERVAL = 0.05


class ParallelDial:
    """Tries the first endpoint alone. The next starts as soon as a try fails, and all the rest after the head start.

    Slower dials are left to finish, and their connections become idle ones. Otherwise a distant node could never
    replace a near one that is reachable but partitioned.
    """

    def __init__(self, endpoints: Sequence[Endpoint], dial: Callable[[Endpoint], Connection]) -> None:
        self.failures: dict[Endpoint, Exception] = {}
        self._endpoints = endpoints
        self._dial = dial
        self._started = 0
        self._outcomes: queue.SimpleQueue[tuple[Endpoint, Connection | Exception]] = queue.SimpleQueue()
        self._done = False

    def run(self, check: Check) -> tuple[Endpoint, Connection] | None:
        """Returns the first connection that is made, or None once every endpoint has failed."""
        slow = time.monotonic() + _HEAD_START
        try:
            while len(self.failures) < len(self._endpoints):
                self._start_up_to(len(self._endpoints) if time.monotonic() > slow else len(self.failures) + 1)
                try:
                    endpoint, outcome = self._outcomes.get(timeout=_CHECK_INTERVAL)
                except queue.Empty:
                    check()
                    continue
                if isinstance(outcome, Connection):
                    return endpoint, outcome
                self.failures[endpoint] = outcome
            return None
        finally:
            self._done = True
            self._save_unused()

    def _start_up_to(self, count: int) -> None:
        for endpoint in self._endpoints[self._started : count]:
            self._started += 1
            try:
                threading.Thread(target=self._try, args=(endpoint,), name="ruche-dial", daemon=True).start()
            except RuntimeError:
                # The interpreter is shutting down, and the caller still needs its reply.
                self._try(endpoint)

    def _try(self, endpoint: Endpoint) -> None:
        try:
            self._outcomes.put((endpoint, self._dial(endpoint)))
        except Exception as error:  # noqa: BLE001 - the thread that called run reports it
            self._outcomes.put((endpoint, error))
        if self._done:
            self._save_unused()

    def _save_unused(self) -> None:
        while True:
            try:
                endpoint, outcome = self._outcomes.get_nowait()
            except queue.Empty:
                return
            if isinstance(outcome, Connection):
                endpoint.put_idle(outcome)

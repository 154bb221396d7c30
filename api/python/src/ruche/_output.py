"""Sends what a handler writes to its task's output."""

import codecs
import io
import threading
import time
from collections.abc import Callable

from ._call import call, require
from ._core import Core
from ._errors import Error, is_outage, is_transient
from ._pool import leave_pool
from ._records import Delivery
from ._report import MAX_REPORT_BACKOFF, WORKER_RETRY_DELAY, log

# How long small writes are collected before they are sent as one.
_BATCH_DELAY = 0.1
# A drain that takes longer than this may be waiting out an outage.
_SLOW_DRAIN = 1.0
_MAX_BATCH_BYTES = 256 << 10
# The longest character. A batch can always hold one.
_MIN_BATCH_BYTES = 4
# The cluster's limit on a task's output. It also bounds what waits here during an outage.
_MAX_OUTPUT_BYTES = 64 << 20


class Output(io.TextIOBase):
    """A text file that is sent on in the background. A write never waits for the cluster, and a refusal is only logged.

    What the cluster has of an attempt's output is always a prefix of what was written.
    """

    def __init__(self, core: Core, delivery: Delivery, cancelled: Callable[[], bool]) -> None:
        self._core = core
        self._delivery = delivery
        self._cancelled = cancelled
        self._changed = threading.Condition()
        self._unsent = bytearray()
        # The bytes of this attempt that the cluster is known to have.
        self._sent = 0
        self._batch_bytes = _MAX_BATCH_BYTES
        # Set once no more text is accepted.
        self._ended = threading.Event()
        # Set while a job that sends a batch is queued or running.
        self._is_sending = False

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"a task's output is text, not {type(text).__name__}; decode it, or use task.attach")
        with self._changed:
            if text and not self._ended.is_set() and self._sent + len(self._unsent) <= _MAX_OUTPUT_BYTES:
                self._unsent += text.encode(errors="backslashreplace")
                if not self._is_sending:
                    self._send_soon()
        return len(text)

    def _drain(self) -> None:
        """Returns once all that was written has been sent or given up. It must come before the fence ends."""
        with self._changed:
            self._ended.set()
            if not self._changed.wait_for(lambda: not self._is_sending, _SLOW_DRAIN):
                leave_pool()
                self._changed.wait_for(lambda: not self._is_sending)

    def _send_soon(self) -> None:
        """One job sends one batch, so the tasks of a client take turns on its few threads."""
        due = time.monotonic() + _BATCH_DELAY
        self._core.output_pool.submit(lambda: self._send_at(due))
        self._is_sending = True

    def _send_at(self, due: float) -> None:
        is_sent = False
        try:
            if len(self._unsent) < self._batch_bytes:
                self._ended.wait(due - time.monotonic())
            self._send_batch()
            is_sent = True
        except Error as error:
            # A handler learns from task.stopped that its fence has ended.
            if error.reason != "STALE_FENCE":
                log.warning("delivery %d: the rest of this attempt's output is dropped: %s", self._delivery.id, error)
        finally:
            with self._changed:
                self._is_sending = False
                self._changed.notify_all()
                if not is_sent:
                    self._ended.set()
                    self._unsent.clear()
                if self._unsent:
                    self._send_soon()

    def _send_batch(self) -> None:
        """The offset makes it safe to send again, whatever became of the last try."""
        delay = WORKER_RETRY_DELAY
        while True:
            with self._changed:
                # This leaves out a character that the batch's end cuts in two.
                text, size = codecs.utf_8_decode(self._unsent[: self._batch_bytes])
            request = {"deliveryId": self._delivery.id, "fence": self._delivery.fence, "attemptOffset": self._sent}
            is_last_try = self._ended.is_set()
            try:
                require(self._core, "output", "a task's output", self._cancelled)
                call(self._core, "AppendOutput", {**request, "text": text}, self._cancelled)
                break
            except Error as error:
                if error.reason == "TOO_LARGE" and size > _MIN_BATCH_BYTES:
                    # Halving finds what fits the swarm's limit on a body, or the room that the output has left.
                    self._batch_bytes = max(size // 2, _MIN_BATCH_BYTES)
                    continue
                # An outage holds up the result too. A full quota does not, so the result must not wait for it.
                if not is_transient(error) or self._cancelled() or (is_last_try and not is_outage(error)):
                    raise
                if delay == WORKER_RETRY_DELAY:
                    log.warning("delivery %d: its output is held back: %s", self._delivery.id, error)
            self._ended.wait(delay)
            delay = min(2 * delay, MAX_REPORT_BACKOFF)
        with self._changed:
            del self._unsent[:size]
            self._sent += size

"""The worker's loop: a lease, takers under it, and a new lease when it is lost."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ._call import LONG_WAIT
from ._codec import duration, seconds_of
from ._enrolment import ProcessAgent
from ._errors import Error, LeaseExpiredError, LeaseHeldError, UnauthenticatedError, is_passing, refuse
from ._lease import Lease, open_lease
from ._core import Link
from ._handler import perform
from ._report import WORKER_PAUSE, log
from ._steps import deliveries_of
from ._stop import CLOSE_TIMEOUT, Shift, Stop
from ._task import Handler

_POLL_EVERY = 0.1


@dataclass
class Worker:
    link: Link
    queue: str
    handler: Handler
    concurrency: int
    ttl: float
    grace: float
    instance: str
    # Set if this process enrolled the agent for itself.
    agent: ProcessAgent | None
    _stop: Stop = field(default_factory=Stop)
    # Fired when there is to be no grace, as after a second Ctrl-C.
    _abort: Stop = field(default_factory=Stop)

    def run(self, asked: threading.Event) -> None:
        """Leaves the calling thread free to hear signals, whatever the others are blocked on."""
        failures: list[BaseException] = []
        with _hearing_signals() as heard:
            thread = _start(self._work, failures)
            try:
                while thread.is_alive():
                    if heard or asked.is_set():
                        self._stop.fire(_stopping())
                    thread.join(_POLL_EVERY)
            finally:
                self._stop.fire(_stopping())
                self._abort.fire(_stopping())
        if failures:
            raise failures[0]

    def _work(self) -> None:
        while True:
            token, lease = self.link.token, None
            try:
                lease = self._await_lease()
                self._shift(lease)
            except Error as error:
                if self._stop.cause:
                    return
                # A token that ends under a live lease was revoked, and enrolling again would undo that.
                absent = lease is None or lease._holdings.lapsed is not None
                retired = isinstance(error, UnauthenticatedError) and absent and self._enrol_again(token)
                if not retired and not isinstance(error, LeaseExpiredError):
                    raise
                log.warning("%s", error)
                if retired:
                    self._stop.wait(WORKER_PAUSE)

    def _enrol_again(self, token: str) -> bool:
        """Returns False if the agent is not one that can be retired. After a passing failure, the loop comes back."""
        try:
            return self.agent is not None and self.agent.replace(token)
        except Error as error:
            if not is_passing(error):
                raise
            log.warning("could not enrol again: %s", error)
            return True

    def _await_lease(self) -> Lease:
        """Opens the agent's lease once its last has run out.

        It gives up if that one is still being renewed after a grace, by when a draining process would have ended.
        """
        held, remaining, renewals, met = 0, 0.0, 0, 0.0
        while True:
            try:
                return open_lease(self.link, self.instance, self.ttl, {}, self._stop.is_set)
            except LeaseHeldError as error:
                left = seconds_of(error.detail.get("lease", {}).get("remaining"))
                if error.lease_id != held:
                    renewals, met = 0, time.monotonic()
                    log.warning(
                        "waiting for lease %d to end; if its process died, that takes %.0f s", error.lease_id, left
                    )
                elif left > remaining and time.monotonic() - met > self.grace:
                    renewals += 1
                    # One renewal may be the last of a process that is stopping.
                    if renewals > 1:
                        raise
                held, remaining = error.lease_id, left
            except Error as error:
                if not is_passing(error) or self._stop.cause:
                    raise
                log.warning("%s", error)
            self._stop.wait(WORKER_PAUSE)

    def _shift(self, lease: Lease) -> None:
        """Works under one lease, and raises what first stopped a taker."""
        shift = Shift()
        failures: list[BaseException] = []

        def taker() -> None:
            try:
                self._take_all(lease, shift)
            except Error as error:
                if isinstance(error, LeaseExpiredError | UnauthenticatedError):
                    # The other handlers must stop now, and not at the end of the grace.
                    lease._holdings.end(error)
                shift.taking.fire(error)
            finally:
                shift.taking.fire(refuse("WORKER_STOPPING", "one of the worker's threads failed"))

        try:
            with shift.taking.following(self._stop), shift.working.following(self._abort):
                self._drain([_start(taker, failures) for _ in range(self.concurrency)], shift)
        finally:
            for stage in (shift.taking, shift.working):
                stage.fire(refuse("WORKER_STOPPING", "the worker could not start its threads"))
            deadline = time.monotonic() + CLOSE_TIMEOUT
            try:
                lease._close(lambda: time.monotonic() > deadline)
            except Error as error:
                log.warning("%s", error)
        assert shift.taking.cause
        raise failures[0] if failures else shift.taking.cause

    def _drain(self, takers: list[threading.Thread], shift: Shift) -> None:
        """Waits for the taking to end, and then for the takers. After the grace, it tells their handlers to stop."""
        shift.taking.wait()
        deadline = time.monotonic() + self.grace
        for thread in takers:
            thread.join(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
        shift.working.fire(_stopping())
        for thread in takers:
            thread.join()

    def _take_all(self, lease: Lease, shift: Shift) -> None:
        taking = shift.taking
        while not taking.cause:
            if not lease.wait(_POLL_EVERY):
                continue
            try:
                taken = lease._take({"queue": self.queue, "wait": duration(LONG_WAIT)}, taking.is_set)
            except Error as error:
                if taking.cause or not (is_passing(error) or error.reason == "STALE_FENCE"):
                    raise
                log.warning("%s", error)
                taking.wait(WORKER_PAUSE)
                continue
            for delivery in deliveries_of(taken):
                perform(delivery, lease, self.handler, shift)


def _stopping() -> Error:
    return refuse("WORKER_STOPPING", "the worker is stopping")


def _start(run: Callable[[], None], failures: list[BaseException]) -> threading.Thread:
    def guarded() -> None:
        try:
            run()
        except BaseException as error:  # noqa: BLE001 - the thread that joins this one raises it
            failures.append(error)

    # A daemon, so that a second Ctrl-C ends the program even if a handler never returns.
    thread = threading.Thread(target=guarded, name="ruche-worker", daemon=True)
    thread.start()
    return thread


@contextlib.contextmanager
def _hearing_signals() -> Iterator[list[int]]:
    """Notes the first SIGTERM or SIGINT. The next has its usual effect."""
    heard: list[int] = []
    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if on_main else ()
    before = {number: was for number in numbers if (was := signal.getsignal(number)) not in (signal.SIG_IGN, None)}
    pid = os.getpid()

    def restore() -> None:
        for number, was in before.items():
            signal.signal(number, was)

    def hear(number: int, frame: object) -> None:
        # It takes no lock: the thread that it interrupts may hold it.
        restore()
        heard.append(number)
        if os.getpid() != pid:
            # A child that a handler forked has no worker to stop.
            signal.raise_signal(number)

    for number in before:
        signal.signal(number, hear)
    try:
        yield heard
    finally:
        restore()

"""The worker's loop: a lease, takers under it, and a new lease when it is lost."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ._call import LONG_POLL
from ._codec import duration, seconds_of
from ._core import Core
from ._enrolment import ProcessAgent
from ._errors import Error, LeaseExpiredError, LeaseHeldError, UnauthenticatedError, is_transient, refuse
from ._handler import run_task
from ._lease import Lease, open_lease
from ._records import Delivery
from ._report import WORKER_RETRY_DELAY, log
from ._routes import Routes
from ._signals import catching_signals
from ._steps import deliveries_of, source_of
from ._stop import CLOSE_TIMEOUT, Stop, WorkerLoop
from ._task import Handler

POLL_INTERVAL = 0.1


class Runner(Protocol):
    """Runs a worker's handlers, on threads or on an event loop."""

    # How many threads take tasks.
    takers: int

    def await_room(self, timeout: float) -> int:
        """Returns how many tasks a taker may take now, or 0 at the timeout."""

    def run(self, delivery: Delivery, lease: Lease, loop: WorkerLoop) -> None:
        """Runs a task, or starts it."""

    def join(self) -> None:
        """Waits until the tasks that were started have been reported."""


@dataclass
class ThreadRunner:
    """Each taker runs the tasks that it takes."""

    routes: Routes[Handler]
    takers: int

    def await_room(self, timeout: float) -> int:
        return 1

    def run(self, delivery: Delivery, lease: Lease, loop: WorkerLoop) -> None:
        run_task(delivery, lease, self.routes.handler_for(delivery), loop)

    def join(self) -> None:
        pass


def check_work_options(concurrency: int, grace: float) -> None:
    if concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, not {concurrency}")
    if not grace >= 0:
        raise ValueError(f"grace must be 0 seconds or more, not {grace}")


@dataclass
class Worker:
    core: Core
    routes: Routes[Any]
    runner: Runner
    ttl: float
    grace: float
    instance: str
    # Set if this process enrolled the agent for itself.
    agent: ProcessAgent | None
    _stop: Stop = field(default_factory=Stop)
    # Fired when there is to be no grace, as after a second Ctrl-C.
    _abort: Stop = field(default_factory=Stop)
    _failures: list[BaseException] = field(default_factory=list)

    def run(self, stop_event: threading.Event) -> None:
        """Leaves the calling thread free to handle signals, whatever the others are blocked on."""
        with catching_signals() as caught:
            thread = self.start()
            try:
                while thread.is_alive():
                    if caught or stop_event.is_set():
                        self.drain()
                    thread.join(POLL_INTERVAL)
            finally:
                self.abort()
        self.raise_failure()

    def start(self) -> threading.Thread:
        return _start(self._work, self._failures)

    def drain(self) -> None:
        self._stop.fire(_stopping())

    def abort(self) -> None:
        self.drain()
        self._abort.fire(_stopping())

    def raise_failure(self) -> None:
        if self._failures:
            raise self._failures[0]

    def _work(self) -> None:
        while True:
            token, lease = self.core.token, None
            try:
                lease = self._await_lease()
                self._run_loop(lease)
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
                    self._stop.wait(WORKER_RETRY_DELAY)

    def _enrol_again(self, token: str) -> bool:
        """Returns False if the agent is not one that can be retired. After a transient failure, the caller retries."""
        try:
            return self.agent is not None and self.agent.replace(token)
        except Error as error:
            if not is_transient(error):
                raise
            log.warning("could not enrol again: %s", error)
            return True

    def _await_lease(self) -> Lease:
        """Opens the agent's lease once its previous lease has ended.

        It gives up if that lease is still being renewed after the grace, by when a draining process would have exited.
        """
        held, remaining, renewals, first_seen = 0, 0.0, 0, 0.0
        while True:
            try:
                return open_lease(self.core, self.instance, self.ttl, {}, self._stop.is_set)
            except LeaseHeldError as error:
                left = seconds_of(error.detail.get("lease", {}).get("remaining"))
                if error.lease_id != held:
                    renewals, first_seen = 0, time.monotonic()
                    log.warning(
                        "waiting for lease %d to end; if its process died, that takes %.0f s", error.lease_id, left
                    )
                elif left > remaining and time.monotonic() - first_seen > self.grace:
                    renewals += 1
                    # One renewal may be the last of a process that is stopping.
                    if renewals > 1:
                        raise
                held, remaining = error.lease_id, left
            except Error as error:
                if not is_transient(error) or self._stop.cause:
                    raise
                log.warning("%s", error)
            self._stop.wait(WORKER_RETRY_DELAY)

    def _run_loop(self, lease: Lease) -> None:
        """Works under one lease, and raises what first stopped a taker."""
        loop = WorkerLoop()
        failures: list[BaseException] = []

        def taker() -> None:
            try:
                self._take_loop(lease, loop)
            except Error as error:
                if isinstance(error, LeaseExpiredError | UnauthenticatedError):
                    # The other handlers must stop now, and not at the end of the grace.
                    lease._holdings.end(error)
                loop.taking.fire(error)
            finally:
                loop.taking.fire(refuse("WORKER_STOPPING", "one of the worker's threads failed"))
                self.runner.join()

        try:
            with loop.taking.child_of(self._stop), loop.working.child_of(self._abort):
                self._drain([_start(taker, failures) for _ in range(self.runner.takers)], loop)
        finally:
            for stage in (loop.taking, loop.working):
                stage.fire(refuse("WORKER_STOPPING", "the worker could not start its threads"))
            deadline = time.monotonic() + CLOSE_TIMEOUT
            try:
                lease._close(lambda: time.monotonic() > deadline)
            except Error as error:
                log.warning("%s", error)
        assert loop.taking.cause
        raise failures[0] if failures else loop.taking.cause

    def _drain(self, takers: list[threading.Thread], loop: WorkerLoop) -> None:
        """Waits for the taking to end, and then for the takers. After the grace, it tells their handlers to stop."""
        loop.taking.wait()
        deadline = time.monotonic() + self.grace
        for thread in takers:
            thread.join(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
        loop.working.fire(_stopping())
        for thread in takers:
            thread.join()

    def _take_loop(self, lease: Lease, loop: WorkerLoop) -> None:
        taking = loop.taking
        while not taking.cause:
            room = self.runner.await_room(POLL_INTERVAL)
            if not lease.wait(POLL_INTERVAL) or not room:
                continue
            request = source_of(self.routes.next_order()) | {"wait": duration(LONG_POLL), "limit": room}
            try:
                taken = lease._take(request, taking.is_set)
            except Error as error:
                if taking.cause or not (is_transient(error) or error.reason == "STALE_FENCE"):
                    raise
                log.warning("%s", error)
                taking.wait(WORKER_RETRY_DELAY)
                continue
            for delivery in deliveries_of(taken):
                self.runner.run(delivery, lease, loop)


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

"""Runs a worker's handlers as asyncio tasks. Threads take the tasks and report them, and a running handler has none."""

import asyncio
import contextlib
import contextvars
import threading
import time
from collections.abc import Callable
from typing import Protocol

from ._aio_bridge import call_soon, resolve
from ._aio_durable import AsyncDurable
from ._aio_lease import Lease
from ._aio_task import Handler, task_of
from ._errors import refuse
from ._handler import RunningAttempt, begin_attempt
from ._lease import Lease as BlockingLease
from ._outcomes import HandBack
from ._pool import Pool
from ._records import Delivery
from ._routes import Routes
from ._signals import catching_signals
from ._stop import WorkerLoop
from ._worker import POLL_INTERVAL, Worker

# The most tasks in one take. A worker with much room then leaves some of a burst to the others.
_MAX_TAKE = 100
# How long a task waits for a blocked event loop to start it, before it is handed back for another worker.
_START_TIMEOUT = 2.0
# Reports have their own threads, so that the program's calls cannot hold them up.
_REPORT_THREADS = 16


class Flag(Protocol):
    """An asyncio.Event or a threading.Event."""

    def is_set(self) -> bool: ...


async def run_worker(worker: Worker, stop: Flag | None) -> None:
    """A cancellation stops the worker with no grace, and waits until it has handed back its work."""
    with catching_signals() if stop is None else contextlib.nullcontext(list[int]()) as caught:
        thread = worker.start()
        try:
            while thread.is_alive():
                if caught or (stop and stop.is_set()):
                    worker.drain()
                await asyncio.sleep(POLL_INTERVAL)
        except asyncio.CancelledError:
            worker.abort()
            while thread.is_alive():
                await asyncio.sleep(POLL_INTERVAL)
            raise
        finally:
            worker.abort()
    worker.raise_failure()


class LoopRunner:
    """One thread takes as many tasks as there is room for, once the event loop has reached those that it took last."""

    takers = 1

    def __init__(self, routes: Routes[Handler], concurrency: int, pool: Pool) -> None:
        self._routes = routes
        self._concurrency = concurrency
        self._pool = pool
        self._reports = Pool("ruche-report", _REPORT_THREADS)
        self._loop = asyncio.get_running_loop()
        # Each handler starts with a copy of the context variables of the code that called work.
        self._context = contextvars.copy_context()
        self._changed = threading.Condition()
        # The tasks that have been taken and not yet reported. The loop itself holds an asyncio task only weakly.
        self._running: set[_HandlerRun] = set()
        # The tasks that the event loop has yet to reach, with the time to hand each back, or None once that is done.
        self._queued: dict[_HandlerRun, float | None] = {}

    def await_room(self, timeout: float) -> int:
        if self._loop.is_closed():
            raise refuse("WORKER_STOPPING", "the worker's event loop was closed")
        with self._changed:
            self._hand_back_overdue()
            return self._changed.wait_for(self._room, timeout)

    def _room(self) -> int:
        return 0 if self._queued else min(self._concurrency - len(self._running), _MAX_TAKE)

    def _hand_back_overdue(self) -> None:
        for run, due in self._queued.items():
            if due is not None and due <= time.monotonic():
                self._queued[run] = None
                run.report(None, HandBack())

    def run(self, delivery: Delivery, lease: BlockingLease, loop: WorkerLoop) -> None:
        attempt = begin_attempt(delivery, lease, loop)
        if not attempt:
            return
        run = _HandlerRun(attempt, self._routes.handler_for(delivery), self._pool, self._reports, self._forget)
        with self._changed:
            self._running.add(run)
            self._queued[run] = time.monotonic() + _START_TIMEOUT
        call_soon(self._loop, lambda: self._start(run))

    def _start(self, run: "_HandlerRun") -> None:
        with self._changed:
            is_handed_back = self._queued.pop(run) is None
            self._changed.notify_all()
        if not is_handed_back:
            self._context.copy().run(run.start)

    def _forget(self, run: "_HandlerRun") -> None:
        with self._changed:
            self._running.remove(run)
            self._changed.notify_all()

    def join(self) -> None:
        with self._changed:
            while self._running and not self._loop.is_closed():
                self._hand_back_overdue()
                self._changed.wait(POLL_INTERVAL)


class _HandlerRun:
    """One call of a handler. Callbacks watch over it, since a program may cancel every asyncio task as it exits."""

    def __init__(
        self,
        attempt: RunningAttempt,
        handler: Handler,
        pool: Pool,
        reports: Pool,
        forget: Callable[["_HandlerRun"], None],
    ) -> None:
        blocking = attempt.task
        self._attempt = attempt
        self._handler = handler
        self._reports = reports
        self._forget = forget
        self._stop = blocking._stop
        self._durable = AsyncDurable(blocking.lease._core, blocking._durable, pool, lambda: self._running.cancel())
        self._task = task_of(blocking, Lease(blocking.lease, pool), self._durable)

    def start(self) -> None:
        loop = asyncio.get_running_loop()
        self._running = loop.create_task(self._call(), name=f"ruche delivery {self._task.id}")
        self._running.add_done_callback(self._ended)
        self._attempt.running.enter_context(self._stop.calling(lambda _: call_soon(loop, self._stopped)))

    async def _call(self) -> tuple[object, BaseException | None]:
        try:
            with self._attempt.trace.current():
                return await resolve(self._handler(self._task)), None
        except (KeyboardInterrupt, GeneratorExit):
            # These are meant for the program, and only happen to arrive in a handler.
            raise
        except BaseException as error:  # noqa: BLE001 - whatever a handler raises ends only its attempt
            return None, error

    def _stopped(self) -> None:
        if self._running.cancel():
            # A handler that catches the cancellation and returns None has not finished its task.
            self._stop.noticed = True
        else:
            self._durable.cancel_active()

    def _ended(self, running: "asyncio.Task[tuple[object, BaseException | None]]") -> None:
        self._durable.end()
        result, error = (None, HandBack()) if running.cancelled() or running.exception() else running.result()
        if self._stop.cause:
            self._durable.cancel_active()
            if isinstance(error, asyncio.CancelledError):
                error = self._stop.cause
        self.report(result, error)

    def report(self, result: object, error: BaseException | None) -> None:
        self._reports.submit(lambda: self._report(result, error))

    def _report(self, result: object, error: BaseException | None) -> None:
        try:
            self._attempt.end(result, error)
        except BaseException:
            # Otherwise the lease would hold the task for as long as it lives.
            self._attempt.task.lease._holdings.abandon(self._task.fence)
            raise
        finally:
            self._forget(self)

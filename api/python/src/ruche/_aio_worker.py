"""Runs a worker's handlers as asyncio tasks. Threads take the tasks and report them, and a running handler has none."""

import asyncio
import contextlib
import contextvars
import threading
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
    """One thread takes as many tasks as there is room for."""

    takers = 1

    def __init__(self, routes: Routes[Handler], concurrency: int, pool: Pool) -> None:
        self._routes = routes
        self._concurrency = concurrency
        self._pool = pool
        self._loop = asyncio.get_running_loop()
        # Each handler starts with a copy of the context variables of the code that called work.
        self._context = contextvars.copy_context()
        self._changed = threading.Condition()
        # The tasks that have been taken and not yet reported. The loop itself holds an asyncio task only weakly.
        self._running: set[_HandlerRun] = set()

    def await_room(self, timeout: float) -> int:
        with self._changed:
            self._changed.wait_for(lambda: len(self._running) < self._concurrency, timeout)
            return min(self._concurrency - len(self._running), _MAX_TAKE)

    def run(self, delivery: Delivery, lease: BlockingLease, loop: WorkerLoop) -> None:
        attempt = begin_attempt(delivery, lease, loop)
        if not attempt:
            return
        run = _HandlerRun(attempt, self._routes.handler_for(delivery), self._pool, self._forget)
        with self._changed:
            self._running.add(run)
        if not call_soon(self._loop, lambda: self._context.copy().run(run.start)):
            loop.taking.fire(refuse("WORKER_STOPPING", "the worker's event loop was closed"))
            run.report(None, HandBack())

    def _forget(self, run: "_HandlerRun") -> None:
        with self._changed:
            self._running.remove(run)
            self._changed.notify_all()

    def join(self) -> None:
        with self._changed:
            while self._running and not self._loop.is_closed():
                self._changed.wait(POLL_INTERVAL)


class _HandlerRun:
    """One call of a handler. Callbacks watch over it, since a program may cancel every asyncio task as it exits."""

    def __init__(
        self, attempt: RunningAttempt, handler: Handler, pool: Pool, forget: Callable[["_HandlerRun"], None]
    ) -> None:
        blocking = attempt.task
        self._attempt = attempt
        self._handler = handler
        self._pool = pool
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
        self._pool.submit(lambda: self.report(result, error))

    def report(self, result: object, error: BaseException | None) -> None:
        try:
            self._attempt.end(result, error)
        except BaseException:
            # Otherwise the lease would hold the task for as long as it lives.
            self._attempt.task.lease._holdings.abandon(self._task.fence)
            raise
        finally:
            self._forget(self)

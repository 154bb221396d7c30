"""The asyncio client. Most of its methods are the blocking client's, made awaitable."""

import contextlib
import functools
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from ._aio_bridge import Returned, awaitable, on_this_loop, run_blocking
from ._aio_lease import Holding, Lease
from ._aio_streams import AsyncListing, downloading, iterable
from ._aio_task import Handler
from ._aio_worker import Flag, LoopRunner, run_worker
from ._caller import check_caller, shielded, undo_if_cancelled
from ._client import Client as Blocking
from ._clock import MAX_SLEEP
from ._errors import Error, refuse
from ._lease import AnyLease
from ._pool import Pool
from ._records import Entry, Event, Sent
from ._routes import Routes
from ._steps import Send
from ._worker import Worker, check_work_options

# How many calls that do not wait are in flight at once. Each has a thread and a connection.
_CALL_THREADS = 32


class Client:
    """Talks to one cluster as one caller, with the arguments and the methods of ruche.Client.

    It connects at the start of async with, or else at its first call. Any event loops may share it.

    Cancelling a call ends it. What a cancelled take, claim, lock, lease or upload had acquired is given back.
    Any other command may have applied.
    """

    def __init__(
        self,
        endpoints: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        agent: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        swarm: str | None = None,
        timeout: float = 30,
        fixed_endpoints: bool = False,
    ) -> None:
        self._connect = functools.partial(
            Blocking,
            endpoints,
            token,
            agent=agent,
            ca=ca,
            swarm=swarm,
            timeout=timeout,
            fixed_endpoints=fixed_endpoints,
        )
        self._pool = Pool("ruche-call", _CALL_THREADS)
        self._connecting = threading.Lock()
        self._connected: Blocking | None = None
        self._closed = False
        # The reason why the latest try at connecting failed.
        self._failure: Exception | None = None

    async def _run(self, method: Callable[[Any], Returned]) -> Returned:
        failure = self._failure
        return await run_blocking(self._pool, lambda: method(self._connected or self._connect_once(failure)))

    def _connect_once(self, earlier_failure: Exception | None) -> Blocking:
        """Calls that began together share one try, so that each does not wait out a timeout in turn."""
        while not self._connecting.acquire(timeout=MAX_SLEEP):
            check_caller()
        try:
            if self._failure and self._failure is not earlier_failure:
                raise self._failure
            if not self._connected and not self._closed:
                self._connected = self._connect()
            if self._connected and not self._closed:
                return self._connected
            self._close()
            raise refuse("CLOSED", "the client was closed")
        except Exception as error:
            self._failure = error
            raise
        finally:
            self._connecting.release()

    async def close(self) -> None:
        """Ends calls in flight and stops renewing leases. Close a Lease first to hand back its work at once."""
        self._closed = True
        # The client's own threads may all be busy with the calls that this ends.
        await run_blocking(Pool("ruche-close", 1), self._close)

    def _close(self) -> None:
        if self._connected:
            self._connected.close()

    async def __aenter__(self) -> "Client":
        try:
            await self._run(lambda _: None)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    call = awaitable(Blocking.call)
    enrol = awaitable(Blocking.enrol)

    # Messages
    send = awaitable(Blocking.send)
    fetch = awaitable(Blocking.fetch)
    mark = awaitable(Blocking.mark)
    advance_cursor = awaitable(Blocking.advance_cursor)
    message = awaitable(Blocking.message)

    # Tasks
    take = awaitable(Blocking.take)
    progress = awaitable(Blocking.progress)
    finish = awaitable(Blocking.finish)
    inputs = iterable(Blocking.inputs)
    children = iterable(Blocking.children)
    memos = iterable(Blocking.memos)
    decline = awaitable(Blocking.decline)
    cancel = awaitable(Blocking.cancel)
    requeue = awaitable(Blocking.requeue)
    preempt = awaitable(Blocking.preempt)

    # Shared state
    get = awaitable(Blocking.get)
    list_keys = iterable(Blocking.list_keys)
    put = awaitable(Blocking.put)
    delete = awaitable(Blocking.delete)
    conflicts = iterable(Blocking.conflicts)
    commit = awaitable(Blocking.commit)

    # Claims
    claim = awaitable(Blocking.claim)
    release = awaitable(Blocking.release)

    # Jobs
    job = awaitable(Blocking.job)
    jobs = iterable(Blocking.jobs)
    set_job = awaitable(Blocking.set_job)
    close_job = awaitable(Blocking.close_job)
    purge = awaitable(Blocking.purge)
    results = iterable(Blocking.results)

    # Flow control
    set_throttle = awaitable(Blocking.set_throttle)
    remove_throttle = awaitable(Blocking.remove_throttle)
    throttles = iterable(Blocking.throttles)
    cool_down = awaitable(Blocking.cool_down)
    reopen = awaitable(Blocking.reopen)
    set_queue = awaitable(Blocking.set_queue)
    queues = iterable(Blocking.queues)

    # Schedules
    set_schedule = awaitable(Blocking.set_schedule)
    pause_schedule = awaitable(Blocking.pause_schedule)
    remove_schedule = awaitable(Blocking.remove_schedule)
    schedules = iterable(Blocking.schedules)

    # History, attachments and output
    search_messages = iterable(Blocking.search_messages)
    search_writes = iterable(Blocking.search_writes)
    upload = awaitable(Blocking.upload)
    download = downloading(Blocking.download)
    append_output = awaitable(Blocking.append_output)
    read_output = iterable(Blocking.read_output)
    follow_output = iterable(Blocking.follow_output)

    async def submit(
        self, job: str, steps: Iterable[Send], *, progress: Callable[[int], object] | None = None
    ) -> list[Sent]:
        """Sends a job's steps, and is safe to run again. progress may be async. See ruche.Client.submit."""
        sends, report = list(steps), on_this_loop(progress) if progress else None
        return await self._run(lambda client: Blocking.submit(client, job, sends, progress=report))

    async def update(
        self,
        key: str,
        change: Callable[[Entry | None], str | Awaitable[str]],
        *,
        lease: AnyLease | None = None,
        fences: Sequence[int] = (),
    ) -> Entry:
        """Reads a key, calls change, and writes the result, until that wins its race. change may be async."""
        changed: Callable[[Entry | None], str] = on_this_loop(change)
        return await self._run(lambda client: Blocking.update(client, key, changed, lease=lease, fences=fences))

    async def watch(self, after_revision: int | None = None, *, key_prefix: str = "") -> AsyncIterator[Event]:
        """Returns an iterator of every event after a revision, or after this was awaited. See ruche.Client.watch."""
        events = AsyncListing(self, lambda client: Blocking.watch(client, after_revision, key_prefix=key_prefix))
        await events.open()
        return events

    async def lease(self, *, ttl: float = 15, instance: str = "", takeover: int = 0, inherit: bool = False) -> Lease:
        """Opens the agent's one lease and keeps it alive. See ruche.Client.lease."""
        opening = functools.partial(Blocking.lease, ttl=ttl, instance=instance, takeover=takeover, inherit=inherit)
        return Lease(await self._run(opening), self._pool)

    @contextlib.asynccontextmanager
    async def lock(
        self,
        *exclusive: str,
        shared: str | Sequence[str] = (),
        wait: float = 0,
        ttl: float = 15,
        reason: str = "",
        lease: AnyLease | None = None,
    ) -> AsyncIterator[Holding]:
        """Claims resources for an async with block, and keeps the claim alive. See ruche.Client.lock."""
        held = contextlib.ExitStack()

        def acquire(client: Blocking) -> Holding:
            lock = client.lock(*exclusive, shared=shared, wait=wait, ttl=ttl, reason=reason, lease=lease)
            undo_if_cancelled(held.close)
            return Holding(held.enter_context(lock))

        def release(_: Blocking) -> None:
            with shielded():
                held.close()

        holding = await self._run(acquire)
        try:
            yield holding
        except BaseException:
            # The block's own exception matters more.
            with contextlib.suppress(Error):
                await self._run(release)
            raise
        await self._run(release)

    async def work(
        self,
        queue: str | Sequence[str] | Mapping[str, Handler],
        handler: Handler | None = None,
        *,
        concurrency: int = 1,
        ttl: float = 15,
        grace: float = 25,
        instance: str = "",
        stop: Flag | None = None,
    ) -> None:
        """Runs an async handler on each task, as up to concurrency asyncio tasks. See ruche.Client.work.

        It drains and returns when stop is set or, if there is no stop, at SIGTERM or Ctrl-C. Handlers that outlast the
        grace are cancelled. Cancelling this call cancels them at once, and hands back their tasks.
        """
        routes = Routes(queue, handler)
        check_work_options(concurrency, grace)
        client: Blocking = await self._run(lambda connected: connected)
        runner = LoopRunner(routes, concurrency, self._pool)
        await run_worker(Worker(client._core, routes, runner, ttl, grace, instance, client._agent), stop)

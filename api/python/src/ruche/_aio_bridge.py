"""Turns the blocking client's methods into coroutines, with their signatures and their documentation.

A call holds a thread only while it is in flight. So both clients run the same code for retries, failover and renewals.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

from ._caller import Caller, check_caller, interrupted_by
from ._pool import Pool, leave_pool

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

# How long a cancelled caller waits for its call to end and give back what it took. The rest is done in the background.
_CANCEL_TIMEOUT = 1.0


class Wrapper(Protocol):
    """An object of ruche.aio, which stands for one of the blocking client's."""

    async def _run(self, method: Callable[[Any], Returned]) -> Returned:
        """Calls method with the blocking object, on a thread."""


def awaitable(
    method: Callable[Concatenate[Any, Arguments], Returned],
) -> Callable[Concatenate[Wrapper, Arguments], Coroutine[Any, Any, Returned]]:
    @functools.wraps(method)
    async def run(self: Wrapper, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        return await self._run(lambda blocking: method(blocking, *args, **kwargs))

    return run


def immediate(
    method: Callable[Concatenate[Any, Arguments], Returned],
) -> Callable[Concatenate[Any, Arguments], Returned]:
    """For a method that never waits for the cluster."""

    @functools.wraps(method)
    def run(self: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        return method(self._blocking, *args, **kwargs)

    return run


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> bool:
    """Has the loop run callback, from any thread. Returns False if the loop has been closed."""
    try:
        loop.call_soon_threadsafe(callback)
    except RuntimeError:
        return False
    return True


async def run_blocking(pool: Pool, function: Callable[[], Returned]) -> Returned:
    """Always runs function. A cancellation ends the calls that it makes, and gives back what they acquired."""
    caller = Caller()
    outcome: concurrent.futures.Future[Returned] = concurrent.futures.Future()

    def serve() -> None:
        with caller.served():
            try:
                outcome.set_result(function())
            except BaseException as error:  # noqa: BLE001 - the caller raises it
                outcome.set_exception(error)

    ended = _start(pool, serve)
    try:
        await ended.wait()
    except asyncio.CancelledError:
        if caller.cancel():
            ended = _start(pool, caller.undo)
        timer = asyncio.get_running_loop().call_later(_CANCEL_TIMEOUT, ended.set)
        await ended.wait()
        timer.cancel()
        raise
    return outcome.result()


def _start(pool: Pool, job: Callable[[], object]) -> asyncio.Event:
    """The job sees the caller's context variables, such as its current span."""
    loop, context, ended = asyncio.get_running_loop(), contextvars.copy_context(), asyncio.Event()

    def run() -> None:
        try:
            context.run(job)
        finally:
            call_soon(loop, ended.set)

    pool.submit(run)
    return ended


async def resolve(value: Returned | Awaitable[Returned]) -> Returned:
    return cast(Returned, await value if inspect.isawaitable(value) else value)


def on_this_loop(callback: Callable[[Any], Returned | Awaitable[Returned]]) -> Callable[[Any], Returned]:
    """Returns a function with which blocking code runs the program's callback on the event loop, and waits for it."""
    loop = asyncio.get_running_loop()

    async def run(argument: object) -> Returned:
        return await resolve(callback(argument))

    def call(argument: object) -> Returned:
        leave_pool()
        check_caller()
        future = asyncio.run_coroutine_threadsafe(run(argument), loop)
        with contextlib.suppress(concurrent.futures.CancelledError), interrupted_by(future.cancel):
            return future.result()
        raise asyncio.CancelledError

    return call

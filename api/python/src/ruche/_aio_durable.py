"""Durable calls from the asyncio tasks of one handler, which are its branches.

A call that must wait is parked, so that the other branches can finish their steps and send their children. Once no
durable call is under way, the task is suspended for all the parked calls together, and the handler is cancelled.
Unlike any other exception, a cancellation passes cleanly through gather, TaskGroup and timeout.

A call gets its name when it is made, and not when it is awaited. So the calls that one branch hands to gather have the
same names in every run.
"""

import asyncio
import contextlib
import inspect
import json
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ._aio_bridge import Returned, resolve, run_blocking
from ._call import require
from ._children import Child, derived_name
from ._core import Core
from ._durable import Durable, check_outside_step, is_inside_step
from ._outcomes import dead_end
from ._pool import Pool
from ._records import Input
from ._replay import running_among
from ._unwind import Unwind

# How long no durable call must be under way before the task is suspended. A branch needs a few turns of the event loop
# to get from one call to its next.
_SUSPEND_DELAY = 0.01

Branch = asyncio.Task[Any]


@dataclass(frozen=True)
class _Wait:
    """What a parked call waits for. It has neither if the run's outcome is already decided."""

    children: Sequence[int] = ()
    sleep_memo: str = ""
    seconds: float = 0


class AsyncDurable:
    """Only the event loop's thread uses it."""

    def __init__(self, core: Core, durable: Durable, pool: Pool, cancel_handler: Callable[[], object]) -> None:
        self._core = core
        self._durable = durable
        self._pool = pool
        self._cancel_handler = cancel_handler
        self._active: Counter[Branch | None] = Counter()
        self._parked: dict[asyncio.Future[None], _Wait] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._has_ended = False
        # The last step of each name, until it begins. One that is cancelled before then cannot note that itself.
        self._unstarted: dict[str, Coroutine[Any, Any, Any]] = {}
        # The branch that has used each kind and name, and with which options.
        self._owners: dict[tuple[str, str], tuple[Branch | None, Mapping[str, Any] | None]] = {}

    async def run_blocking(self, function: Callable[[], Returned]) -> Returned:
        """The attempt is not reported until function has ended, even if its caller is cancelled.

        Nor is the task suspended meanwhile, so a branch that reports progress still goes on to send its children.
        """
        run = self._durable.run

        def held() -> Returned:
            try:
                return function()
            finally:
                run.release()

        run.hold()
        with self._under_way():
            return await run_blocking(self._pool, held)

    async def run_durably(self, function: Callable[[], Returned]) -> Returned:
        """For a blocking call that may end the run, and needs no name."""
        async with self._call():
            return await self.run_blocking(function)

    def step(self, name: str, run: Callable[[], object]) -> Coroutine[Any, Any, Any]:
        check_outside_step("task.step")
        if asyncio.iscoroutine(run):
            run.close()
        memo = self._durable.name_step(name, run)
        replay = self._durable.replay
        previous = self._unstarted.get(name)
        if previous and inspect.getcoroutinestate(previous) == inspect.CORO_CLOSED:
            replay.note_failure(name, "it was cancelled before it began")
        # The repeat of a failed step stops the run, even if it comes from another branch, as under wait_for.
        if not replay.failure_of(name):
            self._own("step", name)
        step = self._unstarted[name] = self._step(name, memo, run)
        return step

    async def _step(self, name: str, memo: str, run: Callable[[], object]) -> Any:
        durable = self._durable
        self._unstarted.pop(name, None)
        async with self._call():
            with durable.replay.noting_failure(name):
                await self._check("memos", "task.step")
                if durable.replay.failure_of(name):
                    # A wait that came first stands.
                    self._unwind_for_parked()
                    durable.stop_if_failed(name)
                saved = durable.replay.memos.get(memo)
                if saved is None:
                    with durable.inside_step(name) as used:
                        text = durable.encode_step(name, await resolve(run()))
                        saved = await self.run_blocking(lambda: durable.save_step(memo, text, name, used))
                return json.loads(saved)

    def sleep(self, name: str, seconds: float) -> Coroutine[Any, Any, None]:
        check_outside_step("task.sleep")
        memo = self._durable.name_sleep(name, seconds)
        self._own("sleep", name)
        return self._sleep(memo, seconds)

    async def _sleep(self, memo: str | None, seconds: float) -> None:
        async with self._call():
            await self._check("memos", "task.sleep")
        if memo:
            await self._park(_Wait(sleep_memo=memo, seconds=seconds))

    def children(
        self, children: Sequence[Child], result: Callable[[list[Input]], Returned], *, wait: bool = True
    ) -> Coroutine[Any, Any, Returned]:
        """Sends the children, and returns what result makes of them."""
        check_outside_step("a child task")
        steps = [self._durable.replay.step_of(child) for child in children]
        for child in children:
            derived = derived_name(child.to, child.body, child.options.get("attachments", ()))
            # Two children with no name and the same content can stand in for each other.
            if child.name and child.name != derived:
                self._own("child", child.name)
            else:
                self._own("child", child.name or derived_name(child.to, child.body), child.options)

        async def send() -> Returned:
            async with self._call():
                await self._check("task-trees", "a child task")
                sent = await self.run_blocking(lambda: self._durable.start_children(steps, children))
            running = running_among(sent)
            if wait and running:
                await self._park(_Wait(children=running))
            return result(sent)

        return send()

    def _own(self, kind: str, name: str, options: Mapping[str, Any] | None = None) -> None:
        """Refuses a name that two branches use. Their order can change, so its counter could swap their results."""
        branch = asyncio.current_task()
        owner, owners_options = self._owners.setdefault((kind, name), (branch, options))
        if owner is not branch and (options is None or options != owners_options):
            problem = f"two asyncio tasks of the handler have a {kind} named {name!r}, and a rerun could swap them"
            raise dead_end(RuntimeError(f"{problem}; give each its own name"))

    async def _check(self, feature: str, what: str) -> None:
        if feature not in self._core.nodes.features:
            await self.run_blocking(lambda: require(self._core, feature, what))
        self._durable.check_call(feature, what)

    @contextlib.asynccontextmanager
    async def _call(self) -> AsyncIterator[None]:
        """Marks a durable call as under way. If the run unwinds, the call is parked until the others have finished."""
        if self._has_ended:
            raise asyncio.CancelledError
        run = self._durable.run
        try:
            with self._under_way(), run:
                yield
            return
        except BaseException as error:
            # A TaskGroup in a step wraps Unwind in a group, which is no Exception either.
            is_unwind = isinstance(error, Unwind) or (run.unwinding and not isinstance(error, Exception))
            # Inside a step, Unwind must first leave the step's function.
            if not is_unwind or is_inside_step() or isinstance(error, asyncio.CancelledError):
                raise
        await self._park(_Wait())

    @contextlib.contextmanager
    def _under_way(self) -> Iterator[None]:
        """Puts off the suspension until the block has ended."""
        branch = asyncio.current_task()
        self._active[branch] += 1
        try:
            yield
        finally:
            self._active[branch] -= 1
            if not self._active[branch]:
                del self._active[branch]
            self._suspend_soon()

    async def _park(self, wait: _Wait) -> NoReturn:
        """Ends only by a cancellation. If the program's own comes first, the task does not wait for this call."""
        if not self._has_ended:
            parked: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._parked[parked] = wait
            self._suspend_soon()
            try:
                await parked
            finally:
                del self._parked[parked]
        raise asyncio.CancelledError

    def _suspend_soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._parked and not self._active:
            self._timer = asyncio.get_running_loop().call_later(_SUSPEND_DELAY, self._suspend)

    def _suspend(self) -> None:
        if self._active or all(parked.done() for parked in self._parked):
            return
        with contextlib.suppress(Unwind):
            self._unwind_for_parked()
        self._cancel_handler()
        self._cancel_parked()

    def _unwind_for_parked(self) -> None:
        """Suspends the task for the parked calls. It returns if none waits, or if the outcome is already decided."""
        run = self._durable.run
        if run.unwinding:
            return
        waits = [wait for parked, wait in self._parked.items() if not parked.done()]
        sleeps = [wait for wait in waits if wait.sleep_memo]
        children = [child for wait in waits for child in wait.children]
        # The children run meanwhile, and the next run waits for those that have not ended.
        if sleeps:
            run.sleep([each.sleep_memo for each in sleeps], max(each.seconds for each in sleeps))
        elif children:
            run.wait_for(children)

    def _cancel_parked(self) -> None:
        for parked in self._parked:
            parked.cancel()

    def end(self) -> None:
        """Refuses further calls, once the handler has ended. Steps that are under way go on."""
        self._has_ended = True
        self._cancel_parked()

    def cancel_active(self) -> None:
        for branch in self._active:
            if branch:
                branch.cancel()

"""What an async handler sees of one attempt at some work."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NoReturn

from . import _task
from ._aio_bridge import Returned, awaitable, immediate
from ._aio_durable import AsyncDurable
from ._aio_lease import Lease, Stopped
from ._aio_streams import downloading
from ._children import Call, CallOptions, children_of, question_for, result_of
from ._errors import Error
from ._output import Output
from ._records import Attachment, Delivery, Input

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._attachments import Source


class TaskStep(str):
    """task.step: the task's own step name, as in any Delivery, which a handler can also call to run a step."""

    _durable: AsyncDurable

    def __call__(self, name: str, run: Callable[[], object]) -> Coroutine[Any, Any, Any]:
        """Returns the value that this step has saved, or else calls run, awaits that, and saves the value as JSON.

        The value is decoded from that JSON on the first run too, so a tuple always comes back as a list.
        If run raises or is cancelled, nothing is saved, and it runs again when the handler does.
        """
        return self._durable.step(name, run)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        # A copy, such as one that is sent to another process, is only the name.
        return str, (str(self),)


def task_of(blocking: _task.Task, lease: Lease, durable: AsyncDurable) -> Task:
    step = TaskStep(blocking.step)
    step._durable = durable
    values = {each.name: getattr(blocking, each.name) for each in fields(Delivery)} | {"step": step}
    stopped = Stopped(blocking._stop)
    return Task(**values, lease=lease, output=blocking.output, stopped=stopped, _blocking=blocking, _durable=durable)


@dataclass(frozen=True, kw_only=True)
class Task(Delivery):
    """One attempt at some work, with the fields and the methods of ruche.Task.

    The handler gets CancelledError when the task is cancelled, times out or may go to another worker, and when this
    worker's grace has run out. cause then says which. It also gets it, with no cause, when the task is suspended.

    use, on_complete, on_fail and writes to output never wait, so they are not awaited.
    """

    step: TaskStep
    lease: Lease = field(repr=False, compare=False)
    output: Output = field(repr=False, compare=False)
    stopped: Stopped = field(repr=False, compare=False)
    _blocking: _task.Task = field(repr=False, compare=False)
    _durable: AsyncDurable = field(repr=False, compare=False)

    progress = awaitable(_task.Task.progress)
    save = awaitable(_task.Task.save)
    download = downloading(_task.Task.download)
    use = immediate(_task.Task.use)
    on_complete = immediate(_task.Task.on_complete)
    on_fail = immediate(_task.Task.on_fail)

    @property
    def cause(self) -> Error | None:
        """Why stopped is set, or None."""
        return self._blocking.cause

    def call(self, queue: str, body: str = "", **options: Unpack[CallOptions]) -> Coroutine[Any, Any, str]:
        """Runs a child task and returns its result. If it ends in any other way, this raises ChildError."""
        return self._durable.children([Call(queue, body, **options)._child], lambda ended: result_of(ended[0]))

    def gather(self, calls: Iterable[Call]) -> Coroutine[Any, Any, list[Input]]:
        """Runs child tasks side by side. Once all have ended, returns each one's state and result, in order."""
        return self._durable.children(children_of(calls), list)

    def spawn(self, queue: str, body: str = "", **options: Unpack[CallOptions]) -> Coroutine[Any, Any, int]:
        """Starts a child task, and returns its message id without waiting. It goes on after this task completes."""
        child = Call(queue, body, **options)._child
        return self._durable.children([child], lambda sent: sent[0].message_id, wait=False)

    def ask(
        self,
        agent: str,
        question: str,
        *,
        about: str = "",
        attachments: Sequence[Attachment] = (),
        timeout: float | None = None,
    ) -> Coroutine[Any, Any, str]:
        """Sends a question as a task to an agent or to queue:NAME, and returns the answer. See ruche.Task.ask."""
        child = question_for(agent, question, about, attachments, timeout)
        return self._durable.children([child], lambda ended: result_of(ended[0]))

    def sleep(self, seconds: float, *, name: str = "sleep") -> Coroutine[Any, Any, None]:
        """Suspends the task for this long, once. It holds no worker meanwhile."""
        return self._durable.sleep(name, seconds)

    async def cool_down(self, seconds: float) -> NoReturn:
        """Closes the throttles of the task's queue for every worker, and hands the task back at no cost in attempts."""
        await self._durable.run_durably(lambda: self._blocking.cool_down(seconds))

    async def attach(self, source: Source, name: str = "", *, content_type: str = "") -> None:
        """Uploads a path, bytes or a binary file now, and adds it to the result. See ruche.Task.attach."""
        await self._durable.run_durably(lambda: self._blocking.attach(source, name, content_type=content_type))

    async def _run(self, method: Callable[[Any], Returned]) -> Returned:
        return await self._durable.run_blocking(lambda: method(self._blocking))


# It returns text, bytes, None or any value that JSON can hold.
Handler = Callable[[Task], Awaitable[object]]

"""What a handler sees of one attempt at some work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn

from ._attachments import Source, download, name_of
from ._children import Call, CallOptions, children_of, question_for, result_of
from ._codec import Json
from ._durable import Durable, check_outside_step
from ._errors import Error
from ._lease import Lease
from ._outcomes import dead_end
from ._output import Output
from ._records import Attachment, Delivery, Input
from ._result_files import ResultFiles
from ._steps import Step, encode_step
from ._stop import Stop, Stoppable

if TYPE_CHECKING:
    from typing_extensions import Unpack


class TaskStep(str):
    """task.step: the task's own step name, as in any Delivery, which a handler can also call to run a step."""

    _durable: Durable

    def __call__(self, name: str, run: Callable[[], object]) -> Any:
        """Returns the value that this step has saved, or else calls run and saves its value as JSON.

        The value is decoded from that JSON on the first run too, so a tuple always comes back as a list.
        If run raises, nothing is saved, and it runs again when the handler does.
        """
        return self._durable.step(name, run)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        # A copy, such as one that is sent to another process, is only the name.
        return str, (str(self),)


def task_of(delivery: Delivery, lease: Lease, stop: Stop, durable: Durable, output: Output) -> Task:
    step = TaskStep(delivery.step)
    step._durable = durable
    fields = vars(delivery) | {"step": step}
    files = ResultFiles(lease._core, delivery.id, stop)
    return Task(**fields, lease=lease, output=output, _stop=stop, _durable=durable, _files=files)


@dataclass(frozen=True, kw_only=True)
class Task(Delivery, Stoppable):
    """One attempt at some work. Its lease can hold the claims that it needs.

    stopped is set when it is cancelled, times out or may go to another worker, or this worker's grace has run out.

    call, gather, ask and sleep suspend the task, which frees the worker. The handler later runs again from the top, and
    the steps, children and sleeps that have finished return at once. They are matched by name, and a name that repeats
    in one run gets a counter. inputs holds its prerequisites if it was sent with_inputs, on every run.

    output is a text file that others can follow while the task runs, as in print(token, end="", file=task.output).
    """

    step: TaskStep
    lease: Lease = field(repr=False, compare=False)
    output: Output = field(repr=False, compare=False)
    _stop: Stop = field(repr=False, compare=False)
    _durable: Durable = field(repr=False, compare=False)
    _files: ResultFiles = field(repr=False, compare=False)
    _on_complete: list[Json] = field(repr=False, compare=False, default_factory=list)
    _on_fail: list[Json] = field(repr=False, compare=False, default_factory=list)

    def progress(self, note: str = "") -> None:
        """Records that the task is advancing, with a human-readable note."""
        self._durable.progress({"note": note})

    def save(self, checkpoint: str) -> None:
        """Stores the checkpoint that the next attempt receives. It counts as progress."""
        self._durable.progress({"checkpoint": checkpoint})

    def use(self, /, **amounts: int) -> None:
        """Adds to the usage of the task and its job, as in use(tokens=1200). It is counted even if the attempt fails.

        Inside a step, it is reported with the step's value. Otherwise it goes with the next saved step, progress or
        outcome, and each run of the handler counts it again.
        """
        self._durable.use(amounts)

    def call(self, queue: str, body: str = "", **options: Unpack[CallOptions]) -> str:
        """Runs a child task and returns its result. If it ends in any other way, this raises ChildError."""
        return result_of(self.gather([Call(queue, body, **options)])[0])

    def gather(self, calls: Iterable[Call]) -> list[Input]:
        """Runs child tasks side by side. Once all have ended, returns each one's state and result, in order."""
        return self._durable.gather(children_of(calls))

    def spawn(self, queue: str, body: str = "", **options: Unpack[CallOptions]) -> int:
        """Starts a child task, and returns its message id without waiting. It goes on after this task completes."""
        return self._durable.spawn(Call(queue, body, **options)._child)

    def ask(
        self,
        agent: str,
        question: str,
        *,
        about: str = "",
        attachments: Sequence[Attachment] = (),
        timeout: float | None = None,
    ) -> str:
        """Sends a question as a task to an agent, such as a person, or to queue:NAME. Returns the answer.

        It raises DeclinedError if the agent declines, and ExpiredError if nobody has taken it within timeout seconds.
        about is what they are to approve or judge, such as a draft. They get it in full, below the question. An answer
        holds only for what they saw: if the text or the attachments differ in a later run, they are asked again.
        """
        return result_of(self._durable.gather([question_for(agent, question, about, attachments, timeout)])[0])

    def sleep(self, seconds: float, *, name: str = "sleep") -> None:
        """Suspends the task for this long, once. It holds no worker meanwhile."""
        self._durable.sleep(name, seconds)

    def cool_down(self, seconds: float) -> NoReturn:
        """Closes the throttles of the task's queue for every worker, and hands the task back at no cost in attempts.

        It is for a provider's rate limit. If the queue has no throttle, only this task waits.
        """
        self._durable.cool_down(seconds)

    def attach(self, source: Source, name: str = "", *, content_type: str = "") -> None:
        """Uploads a path, bytes or a binary file now, and adds it to the result if this run completes or fails.

        name defaults to the file's own. A result has up to 16 files, with different names. If the file is refused, as
        for its name or at the swarm's quota, the error makes the task dead at once unless the handler catches it.
        """
        # A later run would skip the step, and its result would lack the file.
        check_outside_step("task.attach")
        try:
            with self._durable.run:
                self._files.add(source, name or name_of(source), content_type)
        except (Error, TypeError) as error:
            # At the quota, each retry would pay for the work again, and history frees its room only slowly.
            if not isinstance(error, Error) or error.reason in ("INVALID", "TOO_LARGE", "FORBIDDEN", "QUOTA_EXCEEDED"):
                dead_end(error)
            raise

    def download(self, attachment: Attachment) -> BinaryIO:
        """Streams an attachment of the task's message, or of one of its inputs or children, and checks its digest."""
        return download(attachment, self.id, self._durable.read)

    def on_complete(self, *steps: Step) -> None:
        """Adds writes and follow-ups that apply together with the task's completion, and so exactly once.

        If one loses a race, the task is retried. If one is refused for any other reason, the task is dead, with its
        result kept.
        """
        self._on_complete.extend([encode_step(step) for step in steps])

    def on_fail(self, *steps: Step) -> None:
        """Like on_complete, for steps that apply if the handler raises Fail."""
        self._on_fail.extend([encode_step(step) for step in steps])


# It returns text, bytes, None or any value that JSON can hold.
Handler = Callable[[Task], object]

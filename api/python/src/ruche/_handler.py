"""Runs a handler on one task, and converts what it returned or raised to an outcome."""

import contextlib
import inspect
import itertools
import traceback
from collections.abc import Iterator
from dataclasses import replace

from ._codec import Json, decode, json_text
from ._core import Core
from ._durable import Durable
from ._errors import Error
from ._holding import Holding
from ._lease import Lease
from ._listing import pages
from ._outcomes import Fail, HandBack, Retry, deciding_error, is_dead_end
from ._output import Output
from ._pool import leave_pool
from ._records import Delivery, Input, Memo, Outcome
from ._report import WORKER_RETRY_DELAY, log, report_with_fallback
from ._steps import Finish
from ._stop import Stop, WorkerLoop, delayed_cancel
from ._task import Handler, Task, task_of
from ._tracing import trace_attempt
from ._unwind import Unwind

# How long a stopping worker goes on sending output after its grace. The result needs the rest of its time.
_OUTPUT_TIMEOUT = 1.0


def run_task(delivery: Delivery, lease: Lease, handler: Handler, loop: WorkerLoop) -> None:
    attempt = begin_attempt(delivery, lease, loop)
    if not attempt:
        return
    try:
        with attempt.trace.current():
            result = handler(attempt.task)
    except BaseException as error:  # noqa: BLE001 - whatever a handler raises ends only its attempt
        attempt.end(None, error)
    else:
        attempt.end(result, None)


class RunningAttempt:
    """All that a worker does for one task, apart from calling the handler. Whoever makes one must call end."""

    def __init__(self, delivery: Delivery, lease: Lease, holding: Holding, loop: WorkerLoop) -> None:
        self.trace = trace_attempt(delivery)
        self._loop = loop
        stop = Stop(lease._holdings.check_deadline)
        durable = Durable(lease._core, delivery, stop, loop.working, self.trace)
        # What the task has waited for would make its inputs differ from one run to the next.
        prerequisites = tuple(each for each in delivery.inputs if each.prerequisite)
        output = Output(lease._core, delivery, delayed_cancel(loop.working, _OUTPUT_TIMEOUT))
        self.task = task_of(replace(delivery, inputs=prerequisites), lease, stop, durable, output)
        # It is closed once the handler and its durable calls have ended.
        self.running = contextlib.ExitStack()
        self.running.enter_context(stop.child_of(holding._stop))
        self.running.enter_context(stop.child_of(loop.working))
        self.running.enter_context(lease._holdings.timing_out(stop, delivery.attempt_remaining))

    def end(self, result: object, error: BaseException | None) -> None:
        """Reports the outcome of a handler that has returned result or raised error."""
        task, accepted = self.task, None
        try:
            with self.running:
                task._durable.run.end()
                finish = _outcome(task, self._loop, result, error)
            with self.trace.current():
                accepted = self._report(finish)
        finally:
            self.trace.end(accepted or "lost", task._durable.usage.outside_steps)
        if accepted == "handed_back":
            # Taking again immediately would busy-loop, or send a whole queue to a provider that is rate-limiting.
            leave_pool()
            self._loop.taking.wait(WORKER_RETRY_DELAY)

    def _report(self, finish: Finish) -> Outcome | None:
        task, durable = self.task, self.task._durable
        task.output._drain()
        finish = replace(finish, usage=durable.usage.close())
        by_outcome = {"completed": task._on_complete, "failed": task._on_fail, "suspended": durable.run.last_steps}
        steps = by_outcome.get(finish.outcome, [])
        if finish.outcome == "failed" and task._on_complete and not steps:
            advice = "give on_fail those that a failure should apply"
            log.warning("delivery %d: it failed, so its on_complete steps were left out; %s", task.id, advice)
        if finish.outcome in ("completed", "failed", "dead"):
            finish = replace(finish, attachments=list(task._files.attachments.values()))
        with contextlib.closing(task._files):
            return report_with_fallback(task, finish, steps, self._loop)


def begin_attempt(delivery: Delivery, lease: Lease, loop: WorkerLoop) -> RunningAttempt | None:
    """Returns None if the task is handed back instead."""
    holdings = lease._holdings
    holding = holdings.reserve(delivery.fence)
    if loop.taking.cause or holding.cause:
        holdings.abandon(delivery.fence)
        return None
    try:
        delivery = _with_all_pages(lease._core, delivery)
    except Error as error:
        log.warning("delivery %d: it is handed back, as its inputs or memos could not be read: %s", delivery.id, error)
        holdings.abandon(delivery.fence)
        return None
    return RunningAttempt(delivery, lease, holding, loop)


def _with_all_pages(core: Core, delivery: Delivery) -> Delivery:
    """Adds the prerequisites and memos that the take had no room for."""

    def rest(operation: str, field: str, token: str) -> Iterator[Json]:
        found = pages(core, operation, {"deliveryId": delivery.id, "pageToken": token}) if token else ()
        return (each for page in found for each in page.get(field, ()))

    def is_earlier(each: Input) -> bool:
        # Inputs are in the order sent, and a prerequisite was sent before its task. The children follow.
        return each.message_id < delivery.message_id

    if not delivery.inputs_page_token and not delivery.memos_page_token:
        return delivery
    inputs = delivery.inputs
    if all(map(is_earlier, inputs)):
        later = (decode(Input, each) for each in rest("ListInputs", "inputs", delivery.inputs_page_token))
        inputs += tuple(itertools.takewhile(is_earlier, later))
    memos = tuple(decode(Memo, each) for each in rest("ListMemos", "memos", delivery.memos_page_token))
    return replace(delivery, inputs=inputs, inputs_page_token="", memos=delivery.memos + memos, memos_page_token="")


def _outcome(task: Task, loop: WorkerLoop, result: object, error: BaseException | None) -> Finish:
    """Once a call has begun to unwind the handler, that decides the outcome, whatever the handler does next."""
    run = task._durable.run
    if run.unwinding or isinstance(error, Unwind):
        if error is None:
            advice = "let BaseException pass, and catch only Exception"
            log.warning(
                "delivery %d: the handler returned after it was unwound, so its result is ignored; %s", task.id, advice
            )
        return run.ending() or _interrupted(task)
    if error is not None:
        return _outcome_of_error(task, loop, error)
    if result is None and _was_interrupted(task):
        return _interrupted(task)
    try:
        # A late result is reported too: the cluster keeps it for review.
        return Finish(task.id, task.fence, _text_of(result))
    except Exception as error:  # noqa: BLE001 - encoding runs the user's own code
        # Another attempt would fail in the same way.
        problem = f"the handler returned a {type(result).__name__}, which is not text or JSON ({error})"
        log.error("delivery %d: %s", task.id, problem)
        return _ending(task, "dead", f"{problem}; the result was:\n{_describe(result)}")


def _outcome_of_error(task: Task, loop: WorkerLoop, raised: BaseException) -> Finish:
    error = deciding_error(raised)
    if isinstance(error, Fail):
        return _ending(task, "dead" if is_dead_end(error) else "failed", str(error))
    if isinstance(error, Retry):
        return _ending(task, "retry", str(error), error.after)
    if isinstance(error, HandBack):
        return _interrupted(task) if error.after is None else _ending(task, "handed_back", str(error), error.after)
    if error is not task.cause:
        log.error("delivery %d: the handler raised", task.id, exc_info=raised)
    # Ctrl-C also reaches a handler's subprocesses, which is not the task's fault.
    if task.cause or loop.taking.cause:
        return _interrupted(task)
    why = "".join(traceback.format_exception_only(error)).strip()
    return _ending(task, "dead" if is_dead_end(error) else "retry", why)


def _ending(task: Task, outcome: Outcome, why: str, after: float | None = None) -> Finish:
    return Finish(task.id, task.fence, why or "the handler gave no reason", outcome=outcome, retry_after=after)


def _interrupted(task: Task) -> Finish:
    if task.cause and task.cause.reason == "ATTEMPT_TIMED_OUT":
        return _ending(task, "retry", task.cause.message)
    return Finish(task.id, task.fence, outcome="handed_back")


def _was_interrupted(task: Task) -> bool:
    """Reports whether a handler that returned None was interrupted.

    One that never saw that the worker was stopping has finished its task.
    """
    noticed = task._stop.noticed
    return task.cause is not None and (noticed or task.cause.reason != "WORKER_STOPPING")


def _text_of(result: object) -> str:
    if result is None or isinstance(result, str):
        return result or ""
    if isinstance(result, bytes | bytearray):
        return result.decode(errors="surrogateescape")
    return json_text(result)


def _describe(result: object) -> str:
    if inspect.iscoroutine(result):
        result.close()
        return "a coroutine that never ran; await it, in a handler of ruche.aio"
    try:
        return repr(result)
    except Exception:  # noqa: BLE001 - a broken __repr__ must not stop the worker
        return object.__repr__(result)

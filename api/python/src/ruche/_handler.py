"""Runs a handler on one task, and converts what it returned or raised to an outcome."""

import contextlib
import inspect
import itertools
import traceback
from collections.abc import Iterator
from dataclasses import replace

from ._call import pages
from ._codec import Json, decode, json_text
from ._core import Core
from ._durable import Durable
from ._errors import Error
from ._lease import Lease
from ._outcomes import Fail, HandBack, Retry, is_dead_end
from ._output import Output
from ._records import Delivery, Input, Memo, Outcome
from ._report import log, report_with_fallback
from ._steps import Finish
from ._stop import Stop, WorkerLoop, delayed_cancel
from ._task import Handler, Task, task_of
from ._unwind import Unwind

# How long a stopping worker goes on sending output after its grace. The result needs the rest of its time.
_OUTPUT_TIMEOUT = 1.0


def run_task(delivery: Delivery, lease: Lease, handler: Handler, loop: WorkerLoop) -> None:
    holdings = lease._holdings
    holding = holdings.reserve(delivery.fence)
    if loop.taking.cause or holding.cause:
        holdings.abandon(delivery.fence)
        return
    try:
        delivery = _with_all_pages(lease._core, delivery)
    except Error as error:
        log.warning("delivery %d: it is handed back, as its inputs or memos could not be read: %s", delivery.id, error)
        holdings.abandon(delivery.fence)
        return
    stop = Stop(holdings.check_deadline)
    durable = Durable(lease._core, delivery, stop, loop.working)
    # What the task has waited for would make its inputs differ from one run to the next.
    prerequisites = tuple(each for each in delivery.inputs if each.prerequisite)
    output = Output(lease._core, delivery, delayed_cancel(loop.working, _OUTPUT_TIMEOUT))
    task = task_of(replace(delivery, inputs=prerequisites), lease, stop, durable, output)
    timeout = holdings.timing_out(stop, task.attempt_remaining)
    with stop.child_of(holding._stop), stop.child_of(loop.working), timeout:
        finish = _run(handler, task, loop)
    output._drain()
    finish = replace(finish, usage=durable.usage.close())
    steps_by_outcome = {"completed": task._on_complete, "failed": task._on_fail, "suspended": durable.run.last_steps}
    steps = steps_by_outcome.get(finish.outcome, [])
    if finish.outcome == "failed" and task._on_complete and not steps:
        advice = "give on_fail those that a failure should apply"
        log.warning("delivery %d: it failed, so its on_complete steps were left out; %s", task.id, advice)
    if finish.outcome in ("completed", "failed", "dead"):
        finish = replace(finish, attachments=list(task._files.attachments.values()))
    with contextlib.closing(task._files):
        report_with_fallback(task, finish, steps, loop)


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


def _run(handler: Handler, task: Task, loop: WorkerLoop) -> Finish:
    def ending(outcome: Outcome, why: str, after: float | None = None) -> Finish:
        return Finish(task.id, task.fence, why or "the handler gave no reason", outcome=outcome, retry_after=after)

    def interrupted() -> Finish:
        if task.cause and task.cause.reason == "ATTEMPT_TIMED_OUT":
            return ending("retry", task.cause.message)
        return Finish(task.id, task.fence, outcome="handed_back")

    try:
        result = _call_handler(handler, task)
    except Unwind:
        return task._durable.run.ending() or interrupted()
    except Fail as error:
        return ending("dead" if is_dead_end(error) else "failed", str(error))
    except Retry as error:
        return ending("retry", str(error), error.after)
    except HandBack as error:
        return interrupted() if error.after is None else ending("handed_back", str(error), error.after)
    except BaseException as error:  # noqa: BLE001 - whatever a handler raises ends only its attempt
        if error is not task.cause:
            log.exception("delivery %d: the handler raised", task.id)
        # Ctrl-C also reaches a handler's subprocesses, which is not the task's fault.
        if task.cause or loop.taking.cause:
            return interrupted()
        why = "".join(traceback.format_exception_only(error)).strip()
        return ending("dead" if is_dead_end(error) else "retry", why)
    if result is None and _was_interrupted(task):
        return interrupted()
    try:
        # A late result is reported too: the cluster keeps it for review.
        return Finish(task.id, task.fence, _text_of(result))
    except Exception as error:  # noqa: BLE001 - encoding runs the user's own code
        # Another attempt would fail in the same way.
        problem = f"the handler returned a {type(result).__name__}, which is not text or JSON ({error})"
        log.error("delivery %d: %s", task.id, problem)
        return ending("dead", f"{problem}; the result was:\n{_describe(result)}")


def _call_handler(handler: Handler, task: Task) -> object:
    """Once a call has begun to unwind the handler, that decides the outcome, whatever the handler does next."""
    run = task._durable.run
    try:
        result = handler(task)
    except BaseException:
        run.end()
        # The Unwind may have been replaced on its way, as by an exception group.
        if run.unwinding:
            raise Unwind from None
        raise
    run.end()
    if run.unwinding:
        advice = "let BaseException pass, and catch only Exception"
        log.warning(
            "delivery %d: the handler returned after it was unwound, so its result is ignored; %s", task.id, advice
        )
        raise Unwind
    return result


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
        return "a coroutine that never ran; call asyncio.run on it inside the handler"
    try:
        return repr(result)
    except Exception:  # noqa: BLE001 - a broken __repr__ must not stop the worker
        return object.__repr__(result)

"""Runs a handler on one task, and converts what it returned or raised to an outcome."""

import inspect
import json
import traceback

from ._lease import Lease
from ._records import Delivery, Outcome
from ._report import log, report_with_fallback
from ._steps import Finish
from ._stop import Stop, WorkerLoop
from ._task import Fail, HandBack, Handler, Retry, Task


def run_task(delivery: Delivery, lease: Lease, handler: Handler, loop: WorkerLoop) -> None:
    holdings = lease._holdings
    holding = holdings.reserve(delivery.fence)
    if loop.taking.cause or holding.cause:
        holdings.abandon(delivery.fence)
        return
    stop = Stop(holdings.check_deadline)
    task = Task(**vars(delivery), lease=lease, _stop=stop)
    timeout = holdings.timing_out(stop, task.attempt_remaining)
    with stop.child_of(holding._stop), stop.child_of(loop.working), timeout:
        finish = _run(handler, task, loop)
    steps = {"completed": task._on_complete, "failed": task._on_fail}.get(finish.outcome, [])
    if finish.outcome == "failed" and task._on_complete and not steps:
        advice = "give on_fail those that a failure should apply"
        log.warning("delivery %d: it failed, so its on_complete steps were left out; %s", task.id, advice)
    report_with_fallback(task, finish, steps, loop)


def _run(handler: Handler, task: Task, loop: WorkerLoop) -> Finish:
    def ending(outcome: Outcome, why: str, after: float | None = None) -> Finish:
        return Finish(task.id, task.fence, why or "the handler gave no reason", outcome=outcome, retry_after=after)

    def interrupted() -> Finish:
        if task.cause and task.cause.reason == "ATTEMPT_TIMED_OUT":
            return ending("retry", task.cause.message)
        return Finish(task.id, task.fence, outcome="handed_back")

    try:
        result = handler(task)
    except Fail as error:
        return ending("failed", str(error))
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
        return ending("retry", "".join(traceback.format_exception_only(error)).strip())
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
    # A surrogate needs JSON's own escape, since \xe9 is not one.
    return json.dumps(result, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace").decode()


def _describe(result: object) -> str:
    if inspect.iscoroutine(result):
        result.close()
        return "a coroutine that never ran; call asyncio.run on it inside the handler"
    try:
        return repr(result)
    except Exception:  # noqa: BLE001 - a broken __repr__ must not stop the worker
        return object.__repr__(result)

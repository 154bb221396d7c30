"""Runs a handler on one task, and reads what it returned or raised."""

import inspect
import json
import traceback

from ._lease import Lease
from ._records import Delivery, Outcome
from ._report import conclude, log
from ._steps import Finish
from ._stop import Shift, Stop
from ._task import Fail, HandBack, Handler, Retry, Task


def perform(delivery: Delivery, lease: Lease, handler: Handler, shift: Shift) -> None:
    holdings = lease._holdings
    holding = holdings.answer_for(delivery.fence)
    if shift.taking.cause or holding.cause:
        holdings.disown(delivery.fence)
        return
    stop = Stop(holdings.check_deadline)
    task = Task(**vars(delivery), lease=lease, _stop=stop)
    timeout = holdings.timing_out(stop, task.attempt_remaining)
    with stop.following(holding._stop), stop.following(shift.working), timeout:
        finish = _run(handler, task, shift)
    steps = {"completed": task._on_complete, "failed": task._on_fail}.get(finish.outcome, [])
    if finish.outcome == "failed" and task._on_complete and not steps:
        advice = "give on_fail those that a failure should apply"
        log.warning("delivery %d: it failed, so its on_complete steps were left out; %s", task.id, advice)
    conclude(task, finish, steps, shift)


def _run(handler: Handler, task: Task, shift: Shift) -> Finish:
    def ending(outcome: Outcome, why: str, after: float | None = None) -> Finish:
        return Finish(task.id, task.fence, why or "the handler gave no reason", outcome=outcome, retry_after=after)

    def cut_short() -> Finish:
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
        return cut_short() if error.after is None else ending("handed_back", str(error), error.after)
    except BaseException as error:  # noqa: BLE001 - whatever a handler raises ends only its attempt
        if error is not task.cause:
            log.exception("delivery %d: the handler raised", task.id)
        # Ctrl-C also reaches a handler's subprocesses, which is no fault of its task.
        if task.cause or shift.taking.cause:
            return cut_short()
        return ending("retry", "".join(traceback.format_exception_only(error)).strip())
    if result is None and _gave_up(task):
        return cut_short()
    try:
        # Even if it is late: the cluster then keeps the result for review.
        return Finish(task.id, task.fence, _text_of(result))
    except Exception as error:  # noqa: BLE001 - encoding runs the user's own code
        # Another attempt would cost as much, and end the same way.
        mistake = f"the handler returned a {type(result).__name__}, which is not text or JSON ({error})"
        log.error("delivery %d: %s", task.id, mistake)
        return ending("dead", f"{mistake}; the result was:\n{_describe(result)}")


def _gave_up(task: Task) -> bool:
    """A bare return is how a handler gives up. One that never saw that the worker was stopping has finished."""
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

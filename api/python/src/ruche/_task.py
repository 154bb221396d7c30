"""One attempt at some work: what its handler sees, and how its outcome is reported."""

import contextlib
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from ._call import call
from ._codec import Json, duration
from ._errors import Error, InvalidError, is_passing, refuse
from ._lease import Lease
from ._records import Delivery, Outcome
from ._steps import Finish, Step, encode_step, request_of
from ._stop import Stop

# The time between tries at something that the cluster cannot grant yet.
WORKER_PAUSE = 0.25
# Bounds each last word to the cluster once a worker has been told to stop.
CLOSE_TIMEOUT = 5.0
# How much of a result that the cluster refuses is kept with the failure.
_KEPT_CHARACTERS = 512


class Fail(Exception):
    """Raised by a handler: the task is not tried again, and its dependants are cancelled."""


class Retry(Exception):
    """Raised by a handler: the task is tried again after this many seconds, instead of its backoff."""

    def __init__(self, after: float | None = None, message: str = "") -> None:
        # Refuses here, in the handler, what could not be reported later.
        duration(after)
        super().__init__(after, message)
        self.after = None if after is None else max(after, 0)

    def __str__(self) -> str:
        return str(self.args[1])


class HandBack(Exception):
    """Raised by a handler: the task is offered again at once, at no cost in attempts."""


@dataclass(frozen=True, kw_only=True)
class Task(Delivery):
    """One attempt at some work. Its lease can hold the claims that it needs."""

    lease: Lease = field(repr=False, compare=False)
    _stop: Stop = field(repr=False, compare=False)
    _steps: list[Json] = field(repr=False, compare=False, default_factory=list)

    @property
    def stopped(self) -> threading.Event:
        """Set when the task is cancelled, times out or may go to another worker, or this worker is stopping."""
        return self._stop

    @property
    def cause(self) -> Error | None:
        """Why stopped is set, or None."""
        return self._stop.cause if self._stop.is_set() else None

    def progress(self, note: str = "") -> None:
        """Shows that the task is moving, with a note for people."""
        self._progress({"note": note})

    def save(self, checkpoint: str) -> None:
        """Stores the checkpoint that the next attempt receives. It counts as progress."""
        self._progress({"checkpoint": checkpoint})

    def _progress(self, request: Json) -> None:
        # A handler that is stopping may save, but must not be kept for long by a cluster that is away.
        call(self.lease._link, "Progress", {"deliveryId": self.id, "fence": self.fence, **request}, grace(self._stop))

    def on_complete(self, *steps: Step) -> None:
        """Adds writes and follow-ups that apply together with the task's completion, and so exactly once.

        If one is refused, the task is retried.
        """
        self._steps.extend([encode_step(step) for step in steps])


Handler = Callable[[Task], str | None]
# Hears of a failure that the worker rides out, and of the task that it concerns.
Tell = Callable[[BaseException, Task | None], None]


def grace(stop: Stop) -> Callable[[], bool]:
    """Returns what cancels a call a little while after it finds stop fired."""
    deadline = float("inf")

    def over() -> bool:
        nonlocal deadline
        if stop.cause:
            deadline = min(deadline, time.monotonic() + CLOSE_TIMEOUT)
        return time.monotonic() > deadline

    return over


def perform(delivery: Delivery, lease: Lease, handler: Handler, shift: Stop, tell: Tell) -> None:
    """Runs the handler on a task and reports the outcome."""
    holding = lease.holding(delivery.fence)
    if holding.cause:
        return
    # Not the holding's own stop: work whose holding has stopped is handed back while its handler still runs.
    stop = Stop(lease._holdings.check_deadline)
    task = Task(**vars(delivery), lease=lease, _stop=stop)
    with stop.following(holding._stop), stop.following(shift), contextlib.ExitStack() as timers:
        if task.attempt_remaining is not None:
            late = refuse("ATTEMPT_TIMED_OUT", "the attempt ran past its timeout")
            timer = threading.Timer(task.attempt_remaining, stop.fire, [late])
            timers.callback(timer.cancel)
            timer.start()
        finish = _run(handler, task, tell)

    steps = task._steps if finish.outcome is Outcome.COMPLETED else []
    refusal = _report(task, finish, steps, shift, tell)
    if refusal and (instead := _fallback(finish, refusal, bool(steps))):
        tell(refusal, task)
        refusal = _report(task, instead, [], shift, tell)
    if refusal:
        # If the task is somehow still held, the next renewal hands it back.
        lease._holdings.disown(task.fence)
        if finish.outcome is not Outcome.HANDED_BACK or refusal.reason != "STALE_FENCE":
            message = f"{refusal.message} (the outcome was {finish.outcome.value}; {_beginning(finish.result)})"
            tell(refuse(refusal.reason, message, refusal.applied, refusal.detail), task)


def _run(handler: Handler, task: Task, tell: Tell) -> Finish:
    def ending(outcome: Outcome, why: str, after: float | None = None) -> Finish:
        text = (why or "the handler gave no reason").encode(errors="replace").decode()
        return Finish(task.id, task.fence, text, outcome=outcome, retry_after=after)

    def cut_short() -> Finish:
        if task.cause and task.cause.reason == "ATTEMPT_TIMED_OUT":
            return ending(Outcome.RETRY, task.cause.message)
        return Finish(task.id, task.fence, outcome=Outcome.HANDED_BACK)

    try:
        result: object = handler(task)
    except Fail as error:
        return ending(Outcome.FAILED, str(error))
    except Retry as error:
        return ending(Outcome.RETRY, str(error), error.after)
    except HandBack:
        return cut_short()
    except BaseException as error:  # noqa: BLE001 - even sys.exit must not cost the other tasks an attempt
        if error is not task.cause:
            tell(error, task)
        if task.cause:
            return cut_short()
        return ending(Outcome.RETRY, "".join(traceback.format_exception_only(error)).strip())
    if result is None and task.cause:
        # A bare return is how a handler gives up, and must not pass for finished work.
        return cut_short()
    if result is None or isinstance(result, str):
        # Even if it is late: the cluster then keeps the result for review.
        return Finish(task.id, task.fence, result or "")
    # Another attempt would cost as much, and end the same way.
    mistake = TypeError(f"the handler returned a {type(result).__name__}, not a str; {_beginning(repr(result))}")
    tell(mistake, task)
    return ending(Outcome.FAILED, str(mistake))


def _beginning(result: str) -> str:
    return f"the result began {result[:_KEPT_CHARACTERS]!r}"


def _fallback(refused: Finish, refusal: Error, had_steps: bool) -> Finish | None:
    """Returns what to report instead of an outcome that the cluster refused."""
    if isinstance(refusal, InvalidError):
        # Another attempt would cost as much, and end the same way.
        outcome = Outcome.FAILED if refused.outcome is Outcome.COMPLETED else refused.outcome
    elif not had_steps or refusal.reason in ("STALE_FENCE", "CLOSED", "CALL_CANCELLED") or is_passing(refusal):
        return None
    else:
        outcome = Outcome.RETRY
    why = f"the outcome was refused ({refusal}); {_beginning(refused.result)}"
    return Finish(refused.delivery_id, refused.fence, why, outcome=outcome)


def _report(task: Task, finish: Finish, steps: list[Json], shift: Stop, tell: Tell) -> Error | None:
    """Goes on trying for as long as the worker runs, and a little longer: the work has been paid for."""
    operation, request, over = "Finish", request_of(finish), grace(shift)
    if steps:
        # A Finish can be repeated as it is; the other steps need a key.
        meta = {"idempotencyKey": f"ruche/finish/{finish.fence}"}
        operation, request = "Commit", {"meta": meta, "steps": [{"finish": request}, *steps]}
    while True:
        try:
            call(task.lease._link, operation, request, over)
        except Error as error:
            if not is_passing(error) or over():
                return error
            tell(error, task)
            time.sleep(WORKER_PAUSE)
        else:
            return None

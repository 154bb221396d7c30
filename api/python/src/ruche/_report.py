"""Reports an attempt's outcome or, if the cluster refuses that, the nearest that it accepts."""

from __future__ import annotations

import contextlib
import logging
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ._call import call, supports
from ._codec import Json
from ._core import Core
from ._errors import Error, is_from_node, is_transient
from ._records import Outcome
from ._steps import Finish, request_of
from ._stop import WorkerLoop, delayed_cancel

if TYPE_CHECKING:
    from ._task import Task

log = logging.getLogger("ruche")

# How long a worker waits before it retries after a transient refusal.
WORKER_RETRY_DELAY = 0.25
# Bounds the backoff between retries of a report. Each retry writes the whole result to the Raft log.
MAX_REPORT_BACKOFF = 4.0
# Allows one fallback each for an invalid retry delay, a refused step, a refused attachment and an oversized result.
_MAX_FALLBACKS = 4
# These refusals do not depend on the outcome, so another outcome would not help.
_NO_FALLBACK = ("UNAUTHENTICATED", "CLUSTER_CHANGED", "CALL_FORGOTTEN")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOTE_ESCAPED = r"the result was not UTF-8 text, so some of its bytes are written as escapes such as \xe9"


def report_with_fallback(task: Task, asked: Finish, steps: list[Json], loop: WorkerLoop) -> Outcome | None:
    """Returns the outcome that the cluster accepted, if any."""
    cancelled = delayed_cancel(loop.working)
    finish = asked = _escaped(task, asked, cancelled)
    refusal = _report(task, finish, steps, loop, cancelled)
    for _ in range(_MAX_FALLBACKS):
        if not refusal or _kept_for_review(refusal):
            break
        instead = _fallback(task.lease._core, finish, refusal, bool(steps), cancelled)
        if not instead:
            break
        outcome = "; the task is marked dead, and can be requeued" if instead.outcome == "dead" else ""
        log.warning("delivery %d: %s%s", task.id, refusal, outcome)
        finish, steps = instead, []
        refusal = _report(task, finish, steps, loop, cancelled)
    if refusal:
        _give_up(task, asked, refusal)
        return None
    return finish.outcome


def _escaped(task: Task, finish: Finish, cancelled: Callable[[], bool]) -> Finish:
    """Escapes the bytes of a result that are not UTF-8, and says so in the task's progress note."""

    def escape(match: re.Match[str]) -> str:
        # Python keeps a byte that is not UTF-8 as one of these surrogates.
        code = ord(match[0])
        return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"

    text, count = _SURROGATE.subn(escape, finish.result)
    if count and finish.outcome == "completed":
        log.warning("delivery %d: %s", task.id, _NOTE_ESCAPED)
        # The error can be ignored: the result matters more than the note, and its report will hit the same problem.
        with contextlib.suppress(Error):
            note = {"deliveryId": task.id, "fence": task.fence, "note": _NOTE_ESCAPED}
            call(task.lease._core, "Progress", note, cancelled)
    return replace(finish, result=text)


def _without_attachments(finish: Finish, error: Error) -> Finish:
    """A result that lacks its files must not pass for complete."""
    result = f"its attachments were refused ({error}); the result was:\n{finish.result}"
    return replace(finish, outcome="dead", result=result, attachments=())


def _kept_for_review(refusal: Error) -> bool:
    """Reports whether a refusal says that the result is kept for review."""
    return any(int(conflict.get("deliveryId", 0)) for conflict in refusal.detail.get("conflicts", ()))


def _give_up(task: Task, finish: Finish, refusal: Error) -> None:
    task.lease._holdings.abandon(task.fence)
    if finish.outcome == "completed" and not _kept_for_review(refusal):
        # The log record holds what may be the only copy.
        message = "delivery %d: its result may not have been recorded: %s"
        log.error(message, task.id, refusal, extra={"result": finish.result})
    elif finish.outcome in ("completed", "failed") or refusal.reason != "STALE_FENCE":
        # STALE_FENCE is only worth reporting if the attempt had a final outcome, which is now lost.
        log.warning("delivery %d: %s", task.id, refusal)


def _fallback(
    core: Core, refused: Finish, refusal: Error, had_steps: bool, cancelled: Callable[[], bool]
) -> Finish | None:
    """Never turns an outcome into a failure, which would cancel the task's dependants."""
    if is_transient(refusal) or refusal.reason in _NO_FALLBACK:
        return None
    if refused.outcome == "suspended":
        # Another attempt would ask for the same wait.
        dead = Finish(refused.delivery_id, refused.fence, f"its suspension was refused ({refusal})", outcome="dead")
        return None if refusal.reason == "STALE_FENCE" else replace(dead, usage=refused.usage)
    if had_steps:
        # Another attempt would be refused in the same way, unless a step only lost a race.
        # STALE_FENCE may refer to a step's fence. If it refers to the task's, the retry is refused too.
        lost_race = refusal.reason in ("CONFLICT", "STALE_FENCE", "CLAIM_HELD")
        result = f"the outcome was refused ({refusal}); the result was:\n{refused.result}"
        if lost_race:
            return replace(refused, outcome="retry", result=result, attachments=())
        return replace(refused, outcome="dead", result=result)
    if refusal.reason == "TOO_LARGE":
        try:
            limit = _body_limit(core, cancelled)
        except Error:
            return None
        size = len(refused.result.encode())
        if size > limit:
            why = f"the result was over the limit of {limit} bytes, so give it to task.attach instead"
            return _shortened(refused, limit, why)
        if not is_from_node(refusal):
            # A proxy has a lower limit, and does not say what it is.
            return _shortened(refused, size // 4, f"the result was refused ({refusal})")
    if refused.attachments and refusal.reason in ("INVALID", "NOT_FOUND", "TOO_LARGE"):
        return _without_attachments(refused, refusal)
    if refusal.reason == "INVALID" and refused.retry_after is not None:
        return replace(refused, outcome="retry", retry_after=None)
    return None


def _body_limit(core: Core, cancelled: Callable[[], bool]) -> int:
    # At feature level 1, a swarm has no limits of its own.
    limits = call(core, "GetCaller", {}, cancelled).get("limits") or call(core, "Describe", {}, cancelled)["limits"]
    return int(limits["bodyBytes"])


def _shortened(finish: Finish, limit: int, why: str) -> Finish:
    if finish.outcome == "completed":
        finish = replace(finish, outcome="dead", result=f"{why}; it began:\n{finish.result}")
    return replace(finish, result=finish.result.encode()[:limit].decode(errors="ignore"))


def _report(
    task: Task, finish: Finish, steps: list[Json], loop: WorkerLoop, cancelled: Callable[[], bool]
) -> Error | None:
    """Retries transient failures until CLOSE_TIMEOUT after the worker's grace has ended."""
    delay = WORKER_RETRY_DELAY
    while True:
        try:
            _finish(task.lease._core, finish, steps, cancelled)
        except Error as error:
            # If the conflict quota has no room for a late result, retrying would block the worker indefinitely.
            no_room = error.reason == "QUOTA_EXCEEDED" and not task.lease._holdings.may_hold(task.fence)
            if not is_transient(error) or no_room or cancelled():
                return error
            log.warning("delivery %d: %s", task.id, error)
        else:
            return None
        # After the grace there is too little time left to back off.
        if loop.working.wait(delay):
            time.sleep(WORKER_RETRY_DELAY)
        delay = min(2 * delay, MAX_REPORT_BACKOFF)


def _finish(core: Core, finish: Finish, steps: list[Json], cancelled: Callable[[], bool]) -> None:
    """Safe to repeat: Finish is idempotent, and a commit with other steps has an idempotency key."""
    with_details = finish.outcome == "handed_back" and finish.retry_after is not None
    if (with_details or finish.outcome == "dead") and not supports(core, "recoverable-outcomes"):
        # At feature level 1 this is the nearest that leaves work which can be requeued.
        finish = replace(finish, outcome="retry")
    if steps:
        meta = {"idempotencyKey": f"ruche/finish/{finish.fence}"}
        ending = {"finish": request_of(finish)}
        # A sleep's memo needs the fence, so it comes first. A follow-up joins the job only if it comes after.
        ordered = [*steps, ending] if finish.outcome == "suspended" else [ending, *steps]
        call(core, "Commit", {"meta": meta, "steps": ordered}, cancelled)
    else:
        call(core, "Finish", request_of(finish), cancelled)

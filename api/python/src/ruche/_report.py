"""Reports an attempt's outcome or, if the cluster refuses that, the nearest that it accepts."""

import contextlib
import logging
import re
import time
from collections.abc import Callable
from dataclasses import replace

from ._call import call, supports
from ._codec import Json
from ._errors import Error, is_passing
from ._core import Link
from ._steps import Finish, request_of
from ._stop import Shift, grace
from ._task import Task

log = logging.getLogger("ruche")

# The time between tries at something that the cluster cannot grant yet.
WORKER_PAUSE = 0.25
# Bounds the backoff of a report, each try of which logs the whole result.
_LONGEST_REPORT_PAUSE = 4.0
# Covers a pause that is too long, a step that is refused and a text that is too large.
_MOST_FALLBACKS = 3
# These say nothing of what was reported, so another outcome would not help.
_NOT_OF_THE_REPORT = ("UNAUTHENTICATED", "CLUSTER_CHANGED", "CALL_FORGOTTEN")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOTE_ESCAPED = r"the result was not UTF-8 text, so some of its bytes are written as escapes such as \xe9"


def conclude(task: Task, asked: Finish, steps: list[Json], shift: Shift) -> None:
    over = grace(shift.working)
    finish = asked = _escaped(task, asked, over)
    refusal = _report(task, finish, steps, shift, over)
    for _ in range(_MOST_FALLBACKS):
        if not refusal or _kept_late(refusal):
            break
        instead = _fallback(task.lease._link, finish, refusal, bool(steps), over)
        if not instead:
            break
        outcome = "; the task is marked dead, and can be requeued" if instead.outcome == "dead" else ""
        log.warning("delivery %d: %s%s", task.id, refusal, outcome)
        finish, steps = instead, []
        refusal = _report(task, finish, steps, shift, over)
    if refusal:
        _give_up(task, asked, refusal)
    elif finish.outcome == "handed_back":
        # Taking more at once would spin, or rush a whole queue at a provider that is refusing.
        shift.taking.wait(WORKER_PAUSE)


def _escaped(task: Task, finish: Finish, over: Callable[[], bool]) -> Finish:
    """Makes a result text, which is all that the cluster stores, and says so where its reader will look."""

    def escape(match: re.Match[str]) -> str:
        # Python keeps a byte that is not UTF-8 as one of these surrogates.
        code = ord(match[0])
        return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"

    text, count = _SURROGATE.subn(escape, finish.result)
    if count and finish.outcome == "completed":
        log.warning("delivery %d: %s", task.id, _NOTE_ESCAPED)
        # The result matters more than the note, and its report will meet whatever is wrong.
        with contextlib.suppress(Error):
            note = {"deliveryId": task.id, "fence": task.fence, "note": _NOTE_ESCAPED}
            call(task.lease._link, "Progress", note, over)
    return replace(finish, result=text)


def _kept_late(refusal: Error) -> bool:
    """Reports whether a refusal says that the result is kept for review."""
    return any(int(conflict.get("deliveryId", 0)) for conflict in refusal.detail.get("conflicts", ()))


def _give_up(task: Task, finish: Finish, refusal: Error) -> None:
    task.lease._holdings.disown(task.fence)
    if finish.outcome == "completed" and not _kept_late(refusal):
        # The record holds what may be the only copy.
        message = "delivery %d: its result may not have been recorded: %s"
        log.error(message, task.id, refusal, extra={"result": finish.result})
    elif finish.outcome in ("completed", "failed") or refusal.reason != "STALE_FENCE":
        # An attempt that the cluster ended first has lost nothing, unless it had a result.
        log.warning("delivery %d: %s", task.id, refusal)


def _fallback(link: Link, refused: Finish, refusal: Error, had_steps: bool, over: Callable[[], bool]) -> Finish | None:
    """Never turns an outcome into a failure, which would cancel the task's dependants."""
    if is_passing(refusal) or refusal.reason in _NOT_OF_THE_REPORT:
        return None
    if had_steps:
        # Another attempt would cost as much and end the same way, unless a step only lost a race.
        # STALE_FENCE may be a step's. If it is the task's, the retry is refused in turn.
        lost_race = refusal.reason in ("CONFLICT", "STALE_FENCE", "CLAIM_HELD")
        result = f"the outcome was refused ({refusal}); the result was:\n{refused.result}"
        return replace(refused, outcome="retry" if lost_race else "dead", result=result)
    if refusal.reason == "TOO_LARGE":
        try:
            return _shortened(refused, _body_limit(link, over))
        except Error:
            return None
    if refusal.reason == "INVALID" and refused.retry_after is not None:
        return replace(refused, outcome="retry", retry_after=None)
    return None


def _body_limit(link: Link, over: Callable[[], bool]) -> int:
    # At feature level 1, a swarm has no limits of its own.
    limits = call(link, "GetCaller", {}, over).get("limits") or call(link, "Describe", {}, over)["limits"]
    return int(limits["bodyBytes"])


def _shortened(finish: Finish, limit: int) -> Finish:
    if finish.outcome == "completed":
        advice = "so store it elsewhere and return a reference"
        result = f"the result was over the limit of {limit} bytes, {advice}; it began:\n{finish.result}"
        finish = replace(finish, outcome="dead", result=result)
    return replace(finish, result=finish.result.encode()[:limit].decode(errors="ignore"))


def _report(task: Task, finish: Finish, steps: list[Json], shift: Shift, over: Callable[[], bool]) -> Error | None:
    """Goes on trying for as long as the worker runs, through its grace, and a little longer."""
    pause = WORKER_PAUSE
    while True:
        try:
            _finish(task.lease._link, finish, steps, over)
        except Error as error:
            # A late result that there is no room to keep must not take a worker out of service.
            unwanted = error.reason == "QUOTA_EXCEEDED" and not task.lease._holdings.may_hold(task.fence)
            if not is_passing(error) or unwanted or over():
                return error
            log.warning("delivery %d: %s", task.id, error)
        else:
            return None
        # Once the grace has ended, there is too little time to back off in.
        if shift.working.wait(pause):
            time.sleep(WORKER_PAUSE)
        pause = min(2 * pause, _LONGEST_REPORT_PAUSE)


def _finish(link: Link, finish: Finish, steps: list[Json], over: Callable[[], bool]) -> None:
    """Is safe to repeat: a Finish as it is, and the other steps by their key."""
    explained = finish.outcome == "handed_back" and finish.retry_after is not None
    if (explained or finish.outcome == "dead") and not supports(link, "recoverable-outcomes"):
        # At feature level 1 this is the nearest that leaves work which can be requeued.
        finish = replace(finish, outcome="retry")
    if steps:
        meta = {"idempotencyKey": f"ruche/finish/{finish.fence}"}
        call(link, "Commit", {"meta": meta, "steps": [{"finish": request_of(finish)}, *steps]}, over)
    else:
        call(link, "Finish", request_of(finish), over)

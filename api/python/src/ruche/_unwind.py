"""Ends one run of a handler early, as when it must wait, and decides the outcome. It does no I/O."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from ._codec import Json
from ._pool import leave_pool
from ._records import Delivery, Outcome
from ._steps import Finish

# The most messages that one suspension can wait for. The next run waits for the rest.
_MAX_WAIT_FOR = 10_000
# The most sleeps that one suspension can stand for: a commit has 1,000 steps by default.
_MAX_SLEEPS = 999
# A shorter timeout could be rounded to none.
_MIN_SLEEP = 0.001


class Unwind(BaseException):
    """Leaves a handler whose attempt is over. It is no Exception, so that `except Exception` lets it pass."""

    def __init__(self) -> None:
        super().__init__("the attempt is over; let this exception leave the handler")


class Run:
    """A durable call enters this as a context manager. Once one has unwound, no other begins, in any thread."""

    def __init__(self, delivery: Delivery) -> None:
        self.unwinding = False
        # The steps to commit together with a suspension.
        self.last_steps: list[Json] = []
        self._delivery = delivery
        self._finish: Finish | None = None
        self._awaited: list[int] = []
        self._active_calls = 0
        self._returned = False
        self._changed = threading.Condition()

    def __enter__(self) -> None:
        with self._changed:
            if self.unwinding or self._returned:
                raise Unwind
            self._active_calls += 1

    def __exit__(self, *_: object) -> None:
        self.release()

    def hold(self) -> None:
        """Keeps the run from ending until release, even if it is unwinding."""
        with self._changed:
            self._active_calls += 1

    def release(self) -> None:
        with self._changed:
            self._active_calls -= 1
            if self._returned:
                self._changed.notify_all()

    def wait_for(self, messages: Sequence[int]) -> NoReturn:
        with self._changed:
            self._awaited += messages
        self.unwind(self.outcome("suspended"))

    def sleep(self, memos: Sequence[str], seconds: float) -> NoReturn:
        """The memos are committed with the suspension, so a run that finds one has slept."""
        attempt: Json = {"deliveryId": self._delivery.id, "fence": self._delivery.fence}
        steps = [{"progress": {**attempt, "memo": {"name": memo, "value": "null"}}} for memo in memos[:_MAX_SLEEPS]]
        self.unwind(replace(self.outcome("suspended"), wait_timeout=max(seconds, _MIN_SLEEP)), steps)

    def outcome(self, outcome: Outcome, why: str = "", after: float | None = None) -> Finish:
        return Finish(self._delivery.id, self._delivery.fence, why, outcome=outcome, retry_after=after)

    def unwind(self, finish: Finish | None, steps: Sequence[Json] = ()) -> NoReturn:
        """Ends the run. finish is None if the task was told to stop. The first call decides, unless a later is dead."""
        with self._changed:
            if not self.unwinding or (finish and finish.outcome == "dead"):
                self._finish, self.last_steps = finish, list(steps)
                self.unwinding = True
        raise Unwind

    def end(self) -> None:
        """Waits for the calls that other threads have under way, since a step that is cut off is paid for again."""
        with self._changed:
            self._returned = True
            if self._active_calls:
                leave_pool()
            self._changed.wait_for(lambda: not self._active_calls)

    def ending(self) -> Finish | None:
        """Returns the outcome of a run that was unwound and has ended, or None if the task was told to stop."""
        finish = self._finish
        # A sleep's memo says that it is over, so no child may end that wait early.
        if finish and finish.outcome == "suspended" and finish.wait_timeout is None:
            return replace(finish, wait_for=self._awaited[:_MAX_WAIT_FOR])
        return finish

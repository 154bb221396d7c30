"""What a handler sees of one attempt at some work, and what it can raise."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ._call import call
from ._codec import Json, duration
from ._lease import Lease
from ._records import Delivery
from ._steps import Step, encode_step
from ._stop import Stop, Stoppable, delayed_cancel


class Fail(Exception):
    """Raised by a handler: the task's dependants are cancelled, and it is not tried again unless it is requeued."""


class _DelayedOutcome(Exception):
    def __init__(self, after: float | None = None, message: str = "") -> None:
        # Validate the delay here, in the handler, rather than when the outcome is reported.
        duration(after)
        super().__init__(after, message)
        self.after = None if after is None else max(after, 0)

    def __str__(self) -> str:
        return str(self.args[1])


class Retry(_DelayedOutcome):
    """Raised by a handler: the task is tried again after this many seconds, instead of its backoff."""


class HandBack(_DelayedOutcome):
    """Raised by a handler: the task is offered again without using up an attempt, at once or after this many seconds.

    It is for problems that the task did not cause, such as a provider's rate limit.
    """

    def __init__(self, after: float | str | None = None, message: str = "") -> None:
        if isinstance(after, str):
            # Like any exception, it can be raised with only a message.
            super().__init__(None, after)
        else:
            super().__init__(after, message)


@dataclass(frozen=True, kw_only=True)
class Task(Delivery, Stoppable):
    """One attempt at some work. Its lease can hold the claims that it needs.

    stopped is set when it is cancelled, times out or may go to another worker, or this worker's grace has run out.
    """

    lease: Lease = field(repr=False, compare=False)
    _stop: Stop = field(repr=False, compare=False)
    _on_complete: list[Json] = field(repr=False, compare=False, default_factory=list)
    _on_fail: list[Json] = field(repr=False, compare=False, default_factory=list)

    def progress(self, note: str = "") -> None:
        """Records that the task is advancing, with a human-readable note."""
        self._progress({"note": note})

    def save(self, checkpoint: str) -> None:
        """Stores the checkpoint that the next attempt receives. It counts as progress."""
        self._progress({"checkpoint": checkpoint})

    def _progress(self, request: Json) -> None:
        # A stopping handler may still save, but an unavailable cluster must not block it for long.
        call(
            self.lease._core,
            "Progress",
            {"deliveryId": self.id, "fence": self.fence, **request},
            delayed_cancel(self._stop),
        )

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

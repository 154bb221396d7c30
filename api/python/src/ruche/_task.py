"""What a handler sees of one attempt at some work, and what it can raise."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ._call import call
from ._codec import Json, duration
from ._lease import Lease
from ._records import Delivery
from ._steps import Step, encode_step
from ._stop import Stop, Stoppable, grace


class Fail(Exception):
    """Raised by a handler: the task's dependants are cancelled, and it is not tried again unless it is requeued."""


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
class Task(Delivery, Stoppable):
    """One attempt at some work. Its lease can hold the claims that it needs.

    stopped is set when it is cancelled, times out or may go to another worker, or this worker is stopping.
    """

    lease: Lease = field(repr=False, compare=False)
    _stop: Stop = field(repr=False, compare=False)
    _steps: list[Json] = field(repr=False, compare=False, default_factory=list)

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

        If one is refused, the task is retried; if one is malformed or too large, the task fails.
        """
        self._steps.extend([encode_step(step) for step in steps])


Handler = Callable[[Task], str | None]

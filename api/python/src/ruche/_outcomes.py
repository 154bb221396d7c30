"""The exceptions with which a handler chooses its task's outcome."""

import sys
from typing import TypeVar

from ._codec import duration
from ._records import Input

Raised = TypeVar("Raised", bound=Exception)


def dead_end(error: Raised) -> Raised:
    """Marks an error that another attempt would only repeat. If it leaves the handler, the task is dead at once."""
    vars(error)["_dead_end"] = True
    return error


def is_dead_end(error: BaseException) -> bool:
    return "_dead_end" in vars(error)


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


def deciding_error(error: BaseException) -> BaseException:
    """Returns the member of an exception group that chooses the outcome, or else the error itself."""
    if sys.version_info >= (3, 11) and isinstance(error, BaseExceptionGroup):  # noqa: F821
        members = [deciding_error(each) for each in error.exceptions]
        deciding = [each for each in members if is_dead_end(each)]
        deciding += [each for kind in (Fail, Retry, HandBack) for each in members if isinstance(each, kind)]
        return deciding[0] if deciding else error
    return error


class ChildError(Fail):
    """A child ended without completing. state says how, and text says why.

    Another attempt would find the same, so a handler that lets it pass is not retried. Its task is dead if the child
    is, and otherwise fails. To run the child again, requeue both.
    """

    def __init__(self, child: Input) -> None:
        super().__init__(child)
        self.child = child
        self.state = child.state
        self.text = child.result

    def __str__(self) -> str:
        return f"child {self.child.step}, sent to {self.child.recipient}, ended as {self.state}: {self.text}"


class DeclinedError(ChildError):
    """The agent declined the task or the question."""


class ExpiredError(ChildError):
    """Nobody took the task or the question in time."""

"""Refusals, typed by reason."""

from typing import Literal

from ._codec import Json, decode
from ._records import Claim, Conflict, claim_of

Applied = Literal["no", "yes", "unknown"]


class Error(Exception):
    """A refusal. A reason with no subclass of its own is raised as this.

    reason is a stable name such as CONFLICT, applied says whether the command took effect, and detail is
    the node's ruche.v1.Error as JSON.
    """

    def __init__(self, reason: str, message: str, applied: Applied = "no", detail: Json | None = None) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.applied = applied
        self.detail = detail or {}

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        """The records that keep the refused writes or result, without their values."""
        return tuple(decode(Conflict, each) for each in self.detail.get("conflicts", ()))

    @property
    def suggestions(self) -> tuple[str, ...]:
        """Similar names, for a name that does not exist."""
        return tuple(self.detail.get("suggestions", ()))


class InvalidError(Error):
    """The request is malformed, is over a limit, or reuses a key or a step with other content."""


class UnauthenticatedError(Error):
    """The token is missing, unknown or revoked."""


class ForbiddenError(Error):
    """The caller has no grant for this."""


class NotFoundError(Error):
    """The thing or a recipient does not exist, or the caller may not see it."""


class ConflictError(Error):
    """The write lost a compare-and-swap. conflicts is empty if it was not kept for review."""


class LeaseHeldError(Error):
    """The agent already has a lease."""

    @property
    def lease_id(self) -> int:
        """The id of the agent's existing lease, for a takeover."""
        return int(self.detail.get("lease", {}).get("id", 0))


class ClaimHeldError(Error):
    """Another claim overlaps a resource."""

    @property
    def claim(self) -> Claim:
        """The blocking claim, with only the resource that overlaps. Its fence is 0 if it is waiting ahead in line."""
        return claim_of(self.detail.get("claim", {}))

    @property
    def overlap(self) -> str:
        """A path or name that both cover."""
        return str(self.detail.get("overlap", ""))


class LeaseExpiredError(Error):
    """The lease has ended."""


class StaleFenceError(Error):
    """The fence has ended, or is not the caller's."""


class CompactedError(Error):
    """The events asked for have been dropped."""


class NoCoordinatorError(Error):
    """No coordinator could be reached in time. Nothing was applied."""


class OutcomeUnknownError(Error):
    """The command may or may not have applied. Only an idempotency key makes it safe to send again."""


_BY_REASON: dict[str, type[Error]] = {
    "INVALID": InvalidError,
    "TOO_LARGE": InvalidError,
    "KEY_REUSED": InvalidError,
    "UNAUTHENTICATED": UnauthenticatedError,
    "FORBIDDEN": ForbiddenError,
    "NOT_FOUND": NotFoundError,
    "UNKNOWN_RECIPIENT": NotFoundError,
    "CONFLICT": ConflictError,
    "LEASE_HELD": LeaseHeldError,
    "CLAIM_HELD": ClaimHeldError,
    "LEASE_EXPIRED": LeaseExpiredError,
    "STALE_FENCE": StaleFenceError,
    "COMPACTED": CompactedError,
    "NO_COORDINATOR": NoCoordinatorError,
    "OUTCOME_UNKNOWN": OutcomeUnknownError,
}

# These describe the failure of one attempt. Any other reason is the state machine's decision on the command.
_ATTEMPT_FAILURES = {
    "OUTCOME_UNKNOWN",
    "NO_COORDINATOR",
    "OVERLOADED",
    "STALE_EPOCH",
    "UNAUTHENTICATED",
    "CLUSTER_CHANGED",
    "CALL_FORGOTTEN",
    "UNAVAILABLE_OPERATION",
    "CALL_CANCELLED",
    "CLOSED",
}

# A call raises the last two if its time runs out just as they come.
_TRANSIENT = {"NO_COORDINATOR", "OUTCOME_UNKNOWN", "OVERLOADED", "QUOTA_EXCEEDED", "STALE_EPOCH", "CALL_CANCELLED"}


def refuse(reason: str, message: str, applied: Applied = "no", detail: Json | None = None) -> Error:
    return _BY_REASON.get(reason, Error)(reason, message, applied, detail)


def unknown(why: str) -> Error:
    advice = "the command may have applied, so send it again only with the same idempotency key"
    return refuse("OUTCOME_UNKNOWN", f"{why}; {advice}", "unknown")


def cause_of_unknown(error: Error) -> str:
    """Returns what an OUTCOME_UNKNOWN says happened, without its advice."""
    return error.message.removesuffix(unknown("").message)


def is_from_node(error: Error) -> bool:
    return "header" in error.detail


def needs_level_2(what: str) -> Error:
    advice = "once every node has it, run: ruche admin upgrade"
    return refuse("UNAVAILABLE_OPERATION", f"{what} needs feature level 2; {advice}")


def is_decision(error: Error) -> bool:
    return error.reason not in _ATTEMPT_FAILURES


def is_outage(error: Error) -> bool:
    """Reports whether a call ran out of time before a coordinator could decide it."""
    return is_transient(error) and not is_decision(error)


def is_transient(error: Error) -> bool:
    """Reports whether the same request may succeed later."""
    return error.reason in _TRANSIENT

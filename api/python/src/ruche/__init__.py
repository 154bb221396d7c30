"""The Python client for Ruche.

A Client finds the coordinator, follows it through elections, and resends a call until it has its
outcome, so that each command applies at most once. Client.work runs a worker; Client.submit and
Client.results are its planner's side.

Only the names in __all__ are promised.
"""

from ._client import Client
from ._errors import (
    AlreadyFinishedError,
    Applied,
    ClaimHeldError,
    ClusterChangedError,
    CompactedError,
    ConflictError,
    Error,
    ForbiddenError,
    InvalidError,
    KeyReusedError,
    LeaseExpiredError,
    LeaseHeldError,
    NoCoordinatorError,
    NotFoundError,
    OutcomeUnknownError,
    QuotaExceededError,
    StaleFenceError,
    UnauthenticatedError,
    UnknownRecipientError,
)
from ._holding import Holding
from ._lease import Lease
from ._records import (
    Attempt,
    Claim,
    Conflict,
    ConflictKind,
    Counts,
    Delivery,
    DeliveryState,
    Entry,
    Event,
    EventType,
    Job,
    Message,
    Outcome,
    Queue,
    Result,
    Sent,
    Stamp,
)
from ._steps import Delete, Finish, Put, Release, Send, Step, Take
from ._task import Fail, HandBack, Retry, Task

__all__ = [
    "AlreadyFinishedError",
    "Applied",
    "Attempt",
    "Claim",
    "ClaimHeldError",
    "Client",
    "ClusterChangedError",
    "CompactedError",
    "Conflict",
    "ConflictError",
    "ConflictKind",
    "Counts",
    "Delete",
    "Delivery",
    "DeliveryState",
    "Entry",
    "Error",
    "Event",
    "EventType",
    "Fail",
    "Finish",
    "ForbiddenError",
    "HandBack",
    "Holding",
    "InvalidError",
    "Job",
    "KeyReusedError",
    "Lease",
    "LeaseExpiredError",
    "LeaseHeldError",
    "Message",
    "NoCoordinatorError",
    "NotFoundError",
    "Outcome",
    "OutcomeUnknownError",
    "Put",
    "Queue",
    "QuotaExceededError",
    "Release",
    "Result",
    "Retry",
    "Send",
    "Sent",
    "StaleFenceError",
    "Stamp",
    "Step",
    "Take",
    "Task",
    "UnauthenticatedError",
    "UnknownRecipientError",
]

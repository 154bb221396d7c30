"""The Python client for Ruche.

A Client finds the coordinator, follows it through elections, and resends a call until it has its
outcome, so that each command applies at most once. Client.work runs a worker, Client.submit sends it
a job, and Client.results reads the results.

Only the names in __all__ are promised.
"""

from ._client import Client
from ._errors import (
    ClaimHeldError,
    CompactedError,
    ConflictError,
    Error,
    ForbiddenError,
    InvalidError,
    LeaseExpiredError,
    LeaseHeldError,
    NoCoordinatorError,
    NotFoundError,
    OutcomeUnknownError,
    StaleFenceError,
    UnauthenticatedError,
)
from ._holding import Holding
from ._lease import Lease
from ._records import (
    Attempt,
    Claim,
    Conflict,
    Counts,
    Delivery,
    Entry,
    Event,
    Job,
    Message,
    Result,
    Sent,
    Stamp,
)
from ._steps import Delete, Finish, Put, Release, Send
from ._task import Fail, HandBack, Retry, Task

__all__ = [
    "Attempt",
    "Claim",
    "ClaimHeldError",
    "Client",
    "CompactedError",
    "Conflict",
    "ConflictError",
    "Counts",
    "Delete",
    "Delivery",
    "Entry",
    "Error",
    "Event",
    "Fail",
    "Finish",
    "ForbiddenError",
    "HandBack",
    "Holding",
    "InvalidError",
    "Job",
    "Lease",
    "LeaseExpiredError",
    "LeaseHeldError",
    "Message",
    "NoCoordinatorError",
    "NotFoundError",
    "OutcomeUnknownError",
    "Put",
    "Release",
    "Result",
    "Retry",
    "Send",
    "Sent",
    "StaleFenceError",
    "Stamp",
    "Task",
    "UnauthenticatedError",
]

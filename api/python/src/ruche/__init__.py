"""The Python client for Ruche.

A Client finds the coordinator, follows it through elections, and resends a call until it has its
outcome, so that each command applies at most once. Client.work runs a worker, Client.submit sends it
a job, and Client.results reads the results. ruche.aio has the same client for asyncio.

Only the names in __all__ are promised.
"""

from ._children import Call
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
from ._outcomes import ChildError, DeclinedError, ExpiredError, Fail, HandBack, Retry
from ._records import (
    Attachment,
    Attempt,
    Claim,
    Conflict,
    Counts,
    Delivery,
    Entry,
    Event,
    Input,
    Job,
    Memo,
    Message,
    OutputChunk,
    Queue,
    Result,
    Sent,
    Stamp,
    Throttle,
    Write,
)
from ._schedules import Schedule
from ._steps import Delete, Finish, Put, Release, Send
from ._task import Task

__all__ = [
    "Attachment",
    "Attempt",
    "Call",
    "ChildError",
    "Claim",
    "ClaimHeldError",
    "Client",
    "CompactedError",
    "Conflict",
    "ConflictError",
    "Counts",
    "DeclinedError",
    "Delete",
    "Delivery",
    "Entry",
    "Error",
    "Event",
    "ExpiredError",
    "Fail",
    "Finish",
    "ForbiddenError",
    "HandBack",
    "Holding",
    "Input",
    "InvalidError",
    "Job",
    "Lease",
    "LeaseExpiredError",
    "LeaseHeldError",
    "Memo",
    "Message",
    "NoCoordinatorError",
    "NotFoundError",
    "OutcomeUnknownError",
    "OutputChunk",
    "Put",
    "Queue",
    "Release",
    "Result",
    "Retry",
    "Schedule",
    "Send",
    "Sent",
    "StaleFenceError",
    "Stamp",
    "Task",
    "Throttle",
    "UnauthenticatedError",
    "Write",
]

"""What replies hold. Fields have the names and meanings that the .proto files give them.

Durations are seconds. Enum values are strings, in lower case and without their prefix; a later node may send others.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from ._codec import Json, decode

DeliveryState = Literal[
    "unspecified",
    "blocked",
    "pending",
    "delivered",
    "read",
    "acknowledged",
    "accepted",
    "completed",
    "failed",
    "dead",
    "cancelled",
    "declined",
    "expired",
    "suspended",
]

Outcome = Literal["completed", "failed", "handed_back", "retry", "dead", "suspended"]

AfterPolicy = Literal["unspecified", "completed", "ended"]

Overlap = Literal["skip", "allow"]

JobOutcome = Literal["running", "completed", "failed", "cancelled"]

ConflictKind = Literal["stale_parent", "already_exists", "deleted", "fenced", "proposed"]

EventType = Literal[
    "agent_added",
    "agent_updated",
    "agent_revoked",
    "authority_requested",
    "authority_decided",
    "lease_opened",
    "lease_ended",
    "message_sent",
    "delivery_changed",
    "cursor_advanced",
    "key_put",
    "key_deleted",
    "conflict_recorded",
    "conflict_resolved",
    "conflict_superseded",
    "work_progressed",
    "claim_taken",
    "claim_released",
    "record_kept",
    "job_changed",
    "queue_changed",
    "throttle_changed",
    "schedule_changed",
]


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """When an attempt reached a state; implied if the recipient skipped it."""

    state: DeliveryState
    time: datetime | None
    implied: bool


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """An attempt that ended without finishing its task."""

    number: int
    agent: str
    instance: str
    fence: int
    start_time: datetime | None
    end_time: datetime | None
    cause: str


@dataclass(frozen=True, kw_only=True)
class Attachment:
    """A file on a message or a result. message_id is 0 while it is only uploaded."""

    name: str
    content_type: str
    digest: str
    size: int
    message_id: int


@dataclass(frozen=True, kw_only=True)
class OutputChunk:
    """A part of a task's output. offset is where it begins, in bytes of UTF-8."""

    offset: int
    text: str
    attempt: int
    time: datetime | None


@dataclass(frozen=True, kw_only=True)
class Input:
    """A task that another waited for or spawned. Once it has ended, result is its result or why it has none."""

    message_id: int
    delivery_id: int
    recipient: str
    step: str
    state: DeliveryState
    result: str
    # It is among the prerequisites of the task that it is an input of.
    prerequisite: bool
    # Those of its result.
    attachments: tuple[Attachment, ...]


@dataclass(frozen=True, kw_only=True)
class Memo:
    """The saved result of one step inside a handler."""

    name: str
    value: str


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """One message on its way to one recipient. Only fetch and take set the body and its attachments.

    If a page token is set, the reply had no room for all the inputs or memos. Client.inputs and Client.memos list them.
    """

    id: int
    message_id: int
    sender: str
    sender_instance: str
    recipient: str
    sequence: int
    state: DeliveryState
    attempt: int
    subject: str
    body: str
    content_type: str
    work: bool
    fence: int
    lease_id: int
    holder: str
    result: str
    job: str
    step: str
    correlation_id: str
    checkpoint: str
    note: str
    progress_time: datetime | None
    available_in: float | None
    attempt_remaining: float | None
    max_concurrency: int
    stamps: tuple[Stamp, ...]
    history: tuple[Attempt, ...]
    parent_id: int
    job_sender: str
    fairness_key: str
    usage: dict[str, int] = field(hash=False)
    headers: dict[str, str] = field(hash=False)
    inputs: tuple[Input, ...]
    inputs_page_token: str
    memos: tuple[Memo, ...]
    memos_page_token: str
    attachments: tuple[Attachment, ...]
    result_attachments: tuple[Attachment, ...]
    output_bytes: int
    queued_for: float | None
    throttled_for: float | None


@dataclass(frozen=True, kw_only=True)
class Message:
    """What a sender wrote, and how far each recipient has got. A search may give only some of the deliveries."""

    id: int
    sender: str
    sender_instance: str
    to: tuple[str, ...]
    subject: str
    body: str
    content_type: str
    work: bool
    max_attempts: int
    priority: int
    after: tuple[int, ...]
    blocked_by: tuple[int, ...]
    job: str
    step: str
    correlation_id: str
    create_time: datetime | None
    job_sender: str
    parent_id: int
    depth: int
    headers: dict[str, str] = field(hash=False)
    fairness_key: str
    cost: int
    after_policy: AfterPolicy
    attachments: tuple[Attachment, ...]
    deliveries: tuple[Delivery, ...]
    delivery_count: int


@dataclass(frozen=True, kw_only=True)
class Sent:
    """The reply to a send; existing if the job already had this step."""

    message_id: int
    deliveries: tuple[Delivery, ...]
    existing: bool
    conflict_id: int


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One key of the shared state. The next write names its revision as the parent."""

    key: str
    value: str
    revision: int
    author: str
    update_time: datetime | None


@dataclass(frozen=True, kw_only=True)
class Write:
    """One put or delete of a key."""

    key: str
    value: str
    revision: int
    author: str
    time: datetime | None
    deleted: bool


@dataclass(frozen=True, kw_only=True)
class Conflict:
    """A refused write or a late result, kept for review."""

    id: int
    kind: ConflictKind
    key: str
    author: str
    parent: int
    proposed: str
    winner: int
    lease_id: int
    epoch: int
    delete: bool
    delivery_id: int
    fence: int
    create_time: datetime | None
    attachments: tuple[Attachment, ...]


@dataclass(frozen=True, kw_only=True)
class Claim:
    """Resources held under a lease. The agent, instance and reason are set for a blocking claim."""

    fence: int
    lease_id: int
    exclusive: tuple[str, ...]
    shared: tuple[str, ...]
    agent: str
    instance: str
    reason: str


def claim_of(fields: Json) -> Claim:
    resources = fields.get("resources", ())
    exclusive = [each["resource"] for each in resources if not each.get("shared")]
    shared = [each["resource"] for each in resources if each.get("shared")]
    return decode(Claim, {**fields, "exclusive": exclusive, "shared": shared})


@dataclass(frozen=True, kw_only=True)
class Event:
    """One change. It names things and holds no bodies."""

    revision: int
    commit: int
    type: EventType
    actor: str
    time: datetime | None
    agent: str
    key: str
    sender: str
    message_id: int
    delivery_id: int
    state: DeliveryState
    attempt: int
    lease_id: int
    conflict_id: int
    request_id: int
    cause: str
    queue: str
    fence: int
    name: str


@dataclass(frozen=True, kw_only=True)
class Counts:
    """The deliveries of a job or a queue, by state."""

    blocked: int
    delayed: int
    ready: int
    accepted: int
    completed: int
    failed: int
    dead: int
    cancelled: int
    declined: int
    expired: int
    suspended: int
    total: int


@dataclass(frozen=True, kw_only=True)
class Job:
    """A sender's named group of messages; settled once nothing more can happen without a requeue.

    It is open while a submit has not ended. purged counts the deliveries whose results are gone.
    It is paused by set_job, or while over_budget names some usage that has reached its budget.
    """

    name: str
    sender: str
    counts: Counts
    settled: bool
    outcome: JobOutcome
    open: bool
    purged: int
    usage: dict[str, int] = field(hash=False)
    budget: dict[str, int] = field(hash=False)
    paused: bool
    over_budget: tuple[str, ...]
    max_depth: int
    max_tasks: int
    spawned: int
    trace_headers: dict[str, str] = field(hash=False)


def job_of(fields: Json) -> Job:
    job = decode(Job, fields)
    if fields.get("outcome", "JOB_OUTCOME_UNSPECIFIED") != "JOB_OUTCOME_UNSPECIFIED":
        return job
    # At feature level 1 the coordinator may be a node of the first release, which gives no outcome.
    counts = job.counts
    if not job.settled:
        return replace(job, outcome="running")
    if counts.completed == counts.total:
        return replace(job, outcome="completed")
    return replace(job, outcome="cancelled" if counts.completed + counts.cancelled == counts.total else "failed")


@dataclass(frozen=True, kw_only=True)
class Result:
    """A delivery that has finished or died, and the revision at which it did."""

    revision: int
    delivery: Delivery


@dataclass(frozen=True, kw_only=True)
class Queue:
    """A queue's counts and settings. workers counts the leases that have asked it for work."""

    name: str
    counts: Counts
    workers: int
    paused: bool
    throttles: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Throttle:
    """A limit that some queues share, and how much of it is in use. closed_for is what is left of a cool-down."""

    name: str
    concurrency: int
    rate: int
    per: float | None
    per_key: bool
    queues: tuple[str, ...]
    running: int
    used: int
    closed_for: float | None
    reopening: bool

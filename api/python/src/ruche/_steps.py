"""The steps of a commit or a job. Each holds the arguments of the Client method of the same name."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from datetime import datetime
from typing import Any, TypeAlias

from ._codec import Json, decode, duration, json_name, seconds_of, timestamp
from ._records import AfterPolicy, Attachment, Delivery, Entry, Outcome, Sent


@dataclass(frozen=True)
class Send:
    """A message to agent ids, group:NAME or queue:NAME. Durations are seconds."""

    to: str | Sequence[str]
    body: str = ""
    _: KW_ONLY
    subject: str = ""
    content_type: str = ""
    work: bool = False
    priority: int = 0
    max_attempts: int | None = None
    delay: float | None = None
    expires_in: float | None = None
    backoff: float | None = None
    max_backoff: float | None = None
    attempt_timeout: float | None = None
    after: Sequence[int] = ()
    job: str = ""
    step: str = ""
    after_steps: str | Sequence[str] = ()
    correlation_id: str = ""
    expire_time: datetime | None = None
    propose_key: str = ""
    parent_fence: int | None = None
    after_policy: AfterPolicy | None = None
    with_inputs: bool = False
    headers: Mapping[str, str] | None = None
    fairness_key: str = ""
    cost: int | None = None
    run_time: datetime | None = None
    attachments: Sequence[Attachment] = ()


@dataclass(frozen=True)
class Put:
    """Writes a key if its revision is the parent. With 0, the key must not exist."""

    key: str
    value: str
    _: KW_ONLY
    parent: int
    supersedes: int = 0
    discard_on_conflict: bool = False


@dataclass(frozen=True)
class Delete:
    """Deletes a key if its revision is the parent."""

    key: str
    _: KW_ONLY
    parent: int
    supersedes: int = 0
    discard_on_conflict: bool = False


@dataclass(frozen=True)
class Finish:
    """Ends an attempt."""

    delivery_id: int
    fence: int
    result: str = ""
    _: KW_ONLY
    outcome: Outcome = "completed"
    retry_after: float | None = None
    wait_for: Sequence[int] = ()
    wait_timeout: float | None = None
    usage: Mapping[str, int] | None = None
    attachments: Sequence[Attachment] = ()


@dataclass(frozen=True)
class Release:
    """Frees a claim."""

    fence: int


Step: TypeAlias = Send | Put | Delete | Finish | Release

_KINDS = {Send: "send", Put: "put", Delete: "delete", Finish: "finish", Release: "release"}
_DURATIONS = {"delay", "expires_in", "backoff", "max_backoff", "attempt_timeout", "retry_after", "wait_timeout"}


def names_of(names: str | Sequence[str]) -> list[str]:
    """Treats a single string as one name, not as a list of letters."""
    return [names] if isinstance(names, str) else list(names)


def source_of(queues: Sequence[str]) -> Json:
    """Returns the fields of a Take that name its queues. Feature level 1 knows only the field for one."""
    if not queues:
        raise ValueError('there are no queues; name one, or give "" for the inbox')
    return {"queue": queues[0]} if len(queues) == 1 else {"queues": list(queues)}


def request_of(step: Step) -> Json:
    request = {}
    for field in fields(step):
        value = getattr(step, field.name)
        if field.name in _DURATIONS:
            value = duration(value)
        elif field.name in ("to", "after_steps"):
            value = names_of(value)
        elif field.name in ("after", "wait_for"):
            value = list(value)
        elif field.name == "attachments":
            value = [_encode_attachment(each) for each in value]
        elif isinstance(value, Mapping):
            value = dict(value)
        elif isinstance(value, datetime):
            value = timestamp(value)
        elif field.name in ("outcome", "after_policy") and value:
            value = f"{field.name}_{value}".upper()
        # A node that does not know a field refuses it, even with its default value.
        if value is not False and value not in (None, "", [], {}):
            request[json_name(field.name)] = value
    return request


def _encode_attachment(attachment: Attachment) -> Json:
    if not isinstance(attachment, Attachment):
        raise TypeError(f"an attachment is what Client.upload returns, not {type(attachment).__name__}")
    return {json_name(name): value for name, value in vars(attachment).items()}


def send_of(request: Json) -> Send:
    """Decodes the message that a schedule sends, which has no times and waits for nothing."""
    options: dict[str, Any] = {"to": tuple(request.get("to", ()))}
    for field in fields(Send):
        value = request.get(json_name(field.name))
        if not value or field.name in ("to", "after_policy"):
            continue
        if field.name in _DURATIONS:
            options[field.name] = seconds_of(value)
        elif field.name in ("cost", "parent_fence"):
            options[field.name] = int(value) or None
        else:
            options[field.name] = value
    return Send(**options)


def encode_step(step: Step) -> Json:
    if type(step) not in _KINDS:
        raise TypeError(f"a step is a Send, Put, Delete, Finish or Release, not {type(step).__name__}")
    return {_KINDS[type(step)]: request_of(step)}


def decode_result(result: Json) -> Any:
    ((kind, reply),) = result.items()
    match kind:
        case "send":
            return decode(Sent, reply)
        case "put" | "delete":
            return decode(Entry, reply["entry"])
        case "finish":
            return decode(Delivery, reply["delivery"])
    return None


def deliveries_of(reply: Json) -> list[Delivery]:
    return [decode(Delivery, each) for each in reply.get("deliveries", ())]

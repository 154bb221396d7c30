"""The children that a handler asks for, and what it gets back from them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from ._outcomes import ChildError, DeclinedError, ExpiredError, dead_end
from ._records import Attachment, Input

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Keeps a question's subject short enough for a list.
_MAX_SUBJECT_BYTES = 120
# It begins the name of a child that was given none.
DERIVED_PREFIX = "call-"


class Child(NamedTuple):
    """A child to send. Every run makes one for each earlier child too, so it is much cheaper to build than a Send."""

    to: str
    body: str
    name: str
    # The other fields of its Send.
    options: Mapping[str, Any]


class CallOptions(TypedDict, total=False):
    # Identifies the child in every run of the handler. By default its queue and body do.
    name: str
    subject: str
    content_type: str
    priority: int
    max_attempts: int | None
    delay: float | None
    expires_in: float | None
    backoff: float | None
    max_backoff: float | None
    attempt_timeout: float | None
    correlation_id: str
    headers: Mapping[str, str] | None
    fairness_key: str
    cost: int | None
    # From Client.upload, or from a message or a result.
    attachments: Sequence[Attachment]


class Call:
    """A child task for Task.gather. Its options, other than name, are fields of Send.

    It joins its parent's job, and inherits the priority, fairness key and headers. Give it a name if its body can
    differ between runs of the handler: otherwise each new body is a new child.
    """

    def __init__(self, queue: str, body: str = "", **options: Unpack[CallOptions]) -> None:
        for option in options.keys() - CallOptions.__optional_keys__:
            raise dead_end(TypeError(f"unexpected keyword argument {option!r}"))
        _check_text("a child's body", body)
        fields: dict[str, Any] = dict(options)
        if "attachments" in fields:
            fields["attachments"] = _checked_attachments(fields["attachments"])
        self._child = Child(f"queue:{queue.removeprefix('queue:')}", body, fields.pop("name", ""), fields)

    def __repr__(self) -> str:
        return f"Call({self._child.to!r}, {self._child.body!r}, name={self._child.name!r})"


def children_of(calls: Iterable[Call]) -> list[Child]:
    children = []
    for each in calls:
        if not isinstance(each, Call):
            raise dead_end(TypeError(f"gather takes a list of ruche.Call, not of {type(each).__name__}"))
        children.append(each._child)
    return children


def derived_name(to: str, body: str, attachments: Sequence[Attachment] = ()) -> str:
    parts = [to, body, *(part for each in attachments for part in (each.name, each.digest))]
    return DERIVED_PREFIX + hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:16]


def question_for(
    agent: str, question: str, about: str, attachments: Sequence[Attachment], timeout: float | None
) -> Child:
    """Its name comes from all that the agent sees, so an answer is matched with nothing else."""
    attachments = _checked_attachments(attachments)
    _check_text("the question", question)
    _check_text("about", about)
    if not question.strip():
        raise dead_end(ValueError("the question is empty; say what is to be answered or approved"))
    if agent.lower().startswith("group:"):
        raise dead_end(ValueError("a question has one answer, so ask one agent, or a queue that the group takes from"))
    if timeout is not None and not timeout > 0:
        raise dead_end(ValueError(f"a question's timeout must be above 0, or None for no limit, not {timeout}"))
    # Lists show only the subject.
    first_line = question.strip().partition("\n")[0]
    subject = first_line.encode(errors="replace")[:_MAX_SUBJECT_BYTES].decode(errors="ignore").strip()
    body = f"{question}\n\n{about}" if about else question
    options = {"subject": subject, "expires_in": timeout, "attachments": attachments}
    return Child(agent, body, derived_name(agent, body, attachments), options)


def result_of(child: Input) -> str:
    if child.state == "dead":
        raise dead_end(ChildError(child))
    if child.state != "completed":
        raise {"declined": DeclinedError, "expired": ExpiredError}.get(child.state, ChildError)(child)
    return child.result


def _checked_attachments(given: Sequence[Attachment]) -> tuple[Attachment, ...]:
    if not isinstance(given, Sequence) or not all(isinstance(each, Attachment) for each in given):
        raise dead_end(TypeError("attachments must be a list of what Client.upload returns, or of a message's own"))
    return tuple(given)


def _check_text(what: str, value: object) -> None:
    if not isinstance(value, str):
        raise dead_end(TypeError(f"{what} must be a str, not {type(value).__name__}; encode it with json.dumps"))

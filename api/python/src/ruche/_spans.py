"""Makes the spans that docs/tracing.md lists. None holds a body, or an error's text."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ._codec import Json
from ._errors import Error
from ._records import Delivery
from ._tracing import AttemptTrace

Attributes = dict[str, str | int]

_FAILED_OUTCOMES = ("failed", "retry", "dead", "lost")
# The largest integer that an attribute holds.
_MAX_INT = (1 << 63) - 1

_tracer = trace.get_tracer("ruche")
_w3c = TraceContextTextMapPropagator()


class AttemptSpans(AttemptTrace):
    def __init__(self, delivery: Delivery) -> None:
        to, now = delivery.recipient, time.time_ns()
        shared = _messaging(to, delivery.job)
        shared |= {"messaging.message.id": str(delivery.message_id), "ruche.delivery.id": str(delivery.id)}
        shared |= {"ruche.attempt": delivery.attempt}
        parent = _context_in(delivery.headers)

        queued_at = now - _nanoseconds(delivery.queued_for)
        queued = _start(f"queued {to}", SpanKind.INTERNAL, parent or Context(), shared, queued_at)
        in_queued = trace.set_span_in_context(queued, Context())
        if delivery.throttled_for:
            throttled = _start(f"throttled {to}", SpanKind.INTERNAL, in_queued, shared, queued_at)
            throttled.end(queued_at + _nanoseconds(delivery.throttled_for))
        queued.end(now)

        own = _operation("process") | {"ruche.agent": delivery.holder, "ruche.fairness_key": delivery.fairness_key}
        self._span = _start(f"process {to}", SpanKind.CONSUMER, parent or in_queued, shared | own, now)

    def current(self) -> AbstractContextManager[object]:
        return _use(self._span)

    def within(self) -> AbstractContextManager[object]:
        is_inside = trace.get_current_span().get_span_context().trace_id == self._span.get_span_context().trace_id
        return contextlib.nullcontext() if is_inside else self.current()

    @contextlib.contextmanager
    def step(self, name: str, usage: Mapping[str, int]) -> Iterator[None]:
        with self.within():
            span = _start(f"step {name}", SpanKind.INTERNAL, None, {})
        try:
            with _use(span):
                yield
        except BaseException:
            _mark_failed(span, "_OTHER")
            raise
        finally:
            _set_usage(span, usage)
            span.end()

    def end(self, outcome: str, usage: Mapping[str, int]) -> None:
        self._span.set_attribute("ruche.outcome", outcome)
        _set_usage(self._span, usage)
        if outcome in _FAILED_OUTCOMES:
            _mark_failed(self._span, outcome)
        self._span.end()


def send_in_span(
    request: Json, send: Callable[[Json], Json], can_carry: Callable[[], bool], job_headers: Callable[[str], Json]
) -> Json:
    messages = _sends_in(request, "steps")
    if not messages or not all(map(_is_well_formed, messages)):
        return send(request)
    recipients = {to for message in messages for to in message["to"]}
    to, job = recipients.pop() if len(recipients) == 1 else "", messages[0].get("job") or ""
    attributes = _messaging(to, job) | _operation("send")
    if len(messages) > 1:
        attributes["messaging.batch.message_count"] = len(messages)
    carries = can_carry()
    parent = _parent_of_send(messages[0], lambda: job_headers(job) if job and carries else {})
    span = _start(f"send {to}".strip(), SpanKind.PRODUCER, parent, attributes)
    try:
        reply = send(_with_context(request, span) if carries else request)
        if len(messages) == 1:
            span.set_attribute("messaging.message.id", str(_sends_in(reply, "results")[0].get("messageId", "")))
        return reply
    except BaseException as error:
        _mark_failed(span, error.reason if isinstance(error, Error) else "_OTHER")
        raise
    finally:
        span.end()


def _sends_in(fields: Json, steps: str) -> list[Json]:
    """Takes the request or the reply of a Send, or of a Commit whose list has this name."""
    if steps not in fields:
        return [fields]
    return [step["send"] for step in fields[steps] or () if _is_send(step)]


def _is_send(step: object) -> bool:
    return isinstance(step, dict) and bool(step.get("send"))


def _is_well_formed(message: object) -> bool:
    """The node explains what is wrong with any other."""
    if not isinstance(message, dict) or not isinstance(message.get("to"), list | tuple):
        return False
    headers = message.get("headers") or {}
    if not isinstance(headers, dict):
        return False
    return all(isinstance(each, str) for each in (*message["to"], *headers, *headers.values()))


def _parent_of_send(first: Json, job_headers: Callable[[], Json]) -> Context | None:
    """Returns None for the current span, or for a new trace."""
    given = _context_in(first.get("headers") or {})
    if given or trace.get_current_span().get_span_context().is_valid:
        return given
    inherited = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
    return _context_in(inherited) or _context_in(job_headers())


def _with_context(request: Json, span: Span) -> Json:
    """Never changes the caller's request."""
    carried: dict[str, str] = {}
    _w3c.inject(carried, trace.set_span_in_context(span))

    def traced(message: Json) -> Json:
        headers = message.get("headers") or {}
        if any(name.lower() == "traceparent" for name in headers):
            return message
        others = {name: value for name, value in headers.items() if name.lower() != "tracestate"}
        return {**message, "headers": others | carried}

    if "steps" not in request:
        return traced(request)
    steps = [{**step, "send": traced(step["send"])} if _is_send(step) else step for step in request["steps"]]
    return {**request, "steps": steps}


def _context_in(headers: Mapping[str, str]) -> Context | None:
    context = _w3c.extract({name.lower(): value for name, value in headers.items()}, Context())
    return context if trace.get_current_span(context).get_span_context().is_valid else None


def _start(name: str, kind: SpanKind, parent: Context | None, attributes: Attributes, at: int | None = None) -> Span:
    kept = {key: value for key, value in attributes.items() if value != ""}
    return _tracer.start_span(name, parent, kind, kept, start_time=at)


def _use(span: Span) -> AbstractContextManager[object]:
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def _messaging(to: str, job: str) -> Attributes:
    return {"messaging.system": "ruche", "messaging.destination.name": to, "ruche.job": job}


def _operation(name: str) -> Attributes:
    return {"messaging.operation.name": name, "messaging.operation.type": name}


def _set_usage(span: Span, usage: Mapping[str, int]) -> None:
    span.set_attributes({f"ruche.usage.{name}": min(amount, _MAX_INT) for name, amount in dict(usage).items()})


def _mark_failed(span: Span, error_type: str) -> None:
    span.set_status(StatusCode.ERROR)
    span.set_attribute("error.type", error_type)


def _nanoseconds(seconds: float | None) -> int:
    return round((seconds or 0) * 1e9)

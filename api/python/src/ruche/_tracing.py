"""Decides whether to trace, as docs/tracing.md states. While tracing is off, it imports nothing of OpenTelemetry."""

import contextlib
import functools
import logging
import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from ._codec import Json
from ._records import Delivery

log = logging.getLogger("ruche")


class AttemptTrace:
    """The spans of one attempt. This class makes none."""

    def current(self) -> AbstractContextManager[object]:
        """Makes the attempt's span the current one."""
        return contextlib.nullcontext()

    def within(self) -> AbstractContextManager[object]:
        """Like current, but keeps a span that the handler has started. Its own threads begin with none."""
        return contextlib.nullcontext()

    def step(self, name: str, usage: Mapping[str, int]) -> AbstractContextManager[object]:
        """Covers a step that runs. The usage is read when it ends."""
        return contextlib.nullcontext()

    def end(self, outcome: str, usage: Mapping[str, int]) -> None:
        pass


_setting_up = threading.Lock()


def set_up() -> None:
    """Registers a tracer provider if the variables ask for tracing, and the program has registered none."""
    if _is_asked_for():
        with _setting_up:
            if not _is_on():
                _register_provider()


def flush() -> None:
    """Sends the spans that have ended, and waits a short time for that."""
    if _is_on():
        from ._trace_export import flush_provider

        flush_provider()


def trace_attempt(delivery: Delivery) -> AttemptTrace:
    if not _is_on():
        return AttemptTrace()
    from ._spans import AttemptSpans

    return AttemptSpans(delivery)


def trace_send(
    request: Json, send: Callable[[Json], Json], can_carry: Callable[[], bool], job_headers: Callable[[str], Json]
) -> Json:
    """Makes a Send or a Commit. can_carry reports whether the cluster takes trace context in a message's headers."""
    if not _is_on():
        return send(request)
    from ._spans import send_in_span

    return send_in_span(request, send, can_carry, job_headers)


def _is_on() -> bool:
    """Reports whether a provider is registered. A program may register its own after it has made a client."""
    api = sys.modules.get("opentelemetry.trace")
    # The function is missing while another thread is still importing the module.
    if api is None or not hasattr(api, "get_tracer_provider"):
        return False
    return not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider | api.NoOpTracerProvider)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _is_asked_for() -> bool:
    if _variable("OTEL_SDK_DISABLED") == "true":
        return False
    exporters = _variable("OTEL_TRACES_EXPORTER")
    if exporters:
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(_variable("OTEL_EXPORTER_OTLP_ENDPOINT") or _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))


@functools.cache
def _register_provider() -> None:
    """Runs once, so it warns once."""
    if (_variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc":
        advice = "set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and use the collector's HTTP port, usually 4318"
        log.warning("no spans are exported, since this client does not send OTLP over grpc; %s", advice)
        return
    try:
        from ._trace_export import register_provider

        register_provider()
    except ImportError as error:
        packages = "opentelemetry-sdk and opentelemetry-exporter-otlp-proto-http"
        log.warning("no spans are exported (%s); install ruche[otel], which adds %s", error, packages)
    except ValueError as error:
        log.warning("no spans are exported, since an OTEL_ variable is wrong: %s", error)

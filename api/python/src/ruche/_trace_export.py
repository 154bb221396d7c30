"""Sets up the OpenTelemetry SDK for a program that has not, and sends its last spans."""

import atexit
import contextlib
import threading
import time

from opentelemetry import trace

_FLUSH_TIMEOUT = 2.0

# The thread of the latest flush, and when to stop waiting for it.
_flushing: tuple[threading.Thread, float] | None = None


def register_provider() -> None:
    # A program that registers its own provider need not have these packages.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    is_named = OTELResourceDetector().detect().attributes.get("service.name")
    resource = Resource.create({} if is_named else {"service.name": "ruche"})
    # The SDK's own shutdown would wait up to 30 seconds for a collector that is down.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    atexit.register(_flush_at_exit)


def flush_provider() -> None:
    """Uses a thread, since the SDK's flush can outlast its timeout."""
    global _flushing
    flush = getattr(trace.get_tracer_provider(), "force_flush", None)
    if not flush:
        return
    thread = threading.Thread(target=flush, name="ruche-spans", daemon=True)
    # An interpreter that is shutting down may refuse to start a thread.
    with contextlib.suppress(RuntimeError):
        thread.start()
        _flushing = (thread, time.monotonic() + _FLUSH_TIMEOUT)
        thread.join(_FLUSH_TIMEOUT)


def _flush_at_exit() -> None:
    """Does not wait again for a collector that has just kept a closing client waiting."""
    if not _flushing or not _flushing[0].is_alive() or time.monotonic() < _flushing[1]:
        flush_provider()

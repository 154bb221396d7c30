"""Runs programs with the OTEL_ variables set, and checks what an OTLP receiver gets."""

import importlib.util
import os
import socket
import threading
import unittest
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from case import Case

TRACE_ID, PARENT_ID = "ab" * 16, "cd" * 8

BLOCKING = """
import threading, ruche
from concurrent.futures import ThreadPoolExecutor
from opentelemetry import trace

def plan(task):
    def think():
        task.use(tokens=50)
        with trace.get_tracer("own").start_as_current_span("model"):
            return "SECRET"
    task.step("think", think)
    with ThreadPoolExecutor() as pool:
        pool.submit(task.gather, [ruche.Call("study", "SECRET 1"), ruche.Call("study", "fail")]).result()
    task.use(tokens=7)
    task.on_complete(ruche.Send("queue:publish", "SECRET"))
    stop.set()

def study(task):
    def fail():
        raise ruche.Fail("SECRET")
    return task.step("read", fail if task.body == "fail" else str)

stop = threading.Event()
with ruche.Client() as client:
    client.send("queue:plan", "SECRET", subject="SECRET", job="bees", step="plan", fairness_key="acme")
    client.work({"plan": plan, "study": study}, stop=stop)
"""

AIO = """
import asyncio, ruche.aio
from opentelemetry import trace

async def plan(task):
    async def think():
        task.use(tokens=50)
        with trace.get_tracer("own").start_as_current_span("model"):
            return "SECRET"
    await task.step("think", think)
    await task.gather([ruche.Call("study", "SECRET 1"), ruche.Call("study", "fail")])
    task.use(tokens=7)
    task.on_complete(ruche.Send("queue:publish", "SECRET"))
    stop.set()

async def study(task):
    def fail():
        raise ruche.Fail("SECRET")
    return await task.step("read", fail if task.body == "fail" else str)

async def main():
    async with ruche.aio.Client() as client:
        await client.send("queue:plan", "SECRET", subject="SECRET", job="bees", step="plan", fairness_key="acme")
        await client.work({"plan": plan, "study": study}, concurrency=4, stop=stop)

stop = asyncio.Event()
asyncio.run(main())
"""

# Prints the traceparent of a message that it sends, and whether OpenTelemetry was loaded. It closes no client.
SENDER = """
import logging, sys, ruche
logging.basicConfig(stream=sys.stdout)
ruche.Client()
client = ruche.Client()
sent = client.send("queue:q", job="bees")
print(client.message(sent.message_id).headers.get("traceparent"), "opentelemetry.trace" in sys.modules)
"""


class Receiver(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bodies: list[bytes] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def resources(self) -> list[Any]:
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

        return [each for body in self.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]

    def spans(self) -> list[Any]:
        return [span for each in self.resources() for scope in each.scope_spans for span in scope.spans]


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(200)
        self.end_headers()


def attributes(of: Any) -> dict[str, Any]:
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in of.attributes}


@unittest.skipUnless(os.environ.get("CI") or importlib.util.find_spec("opentelemetry"), "it needs ruche[otel]")
class TracingTest(Case):
    def setUp(self) -> None:
        super().setUp()
        self.receiver = Receiver()
        self.addCleanup(self.receiver.server_close)
        self.addCleanup(self.receiver.shutdown)

    def run_traced(self, program: str, **variables: str) -> str:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.receiver.server_port}"} | variables
        return self.output(self.python("-c", program, RUCHE_TOKEN=self.worker_token, **variables))

    def test_a_job_of_the_blocking_client_is_one_trace(self) -> None:
        self.check_job(BLOCKING)

    def test_a_job_of_the_asyncio_client_is_one_trace(self) -> None:
        self.check_job(AIO)

    def check_job(self, program: str) -> None:
        self.run_traced(program, TRACEPARENT=f"00-{TRACE_ID}-{PARENT_ID}-01")
        spans = self.receiver.spans()
        self.assertEqual({span.trace_id.hex() for span in spans}, {TRACE_ID})
        names = {span.span_id.hex(): span.name for span in spans} | {PARENT_ID: "outside"}
        expected = {
            ("outside", "send queue:plan"): 1,
            ("send queue:plan", "queued queue:plan"): 2,
            ("send queue:plan", "process queue:plan"): 2,
            ("process queue:plan", "step think"): 1,
            ("step think", "model"): 1,
            ("process queue:plan", "send queue:study"): 1,
            ("send queue:study", "queued queue:study"): 2,
            ("send queue:study", "process queue:study"): 2,
            ("process queue:study", "step read"): 2,
            ("process queue:plan", "send queue:publish"): 1,
        }
        self.assertEqual(Counter((names[span.parent_span_id.hex()], span.name) for span in spans), expected)
        self.assertNotIn(b"SECRET", b"".join(self.receiver.bodies))
        self.assertEqual(attributes(self.receiver.resources()[0].resource)["service.name"], "ruche")

        used = {span.name: attributes(span).get("ruche.usage.tokens") for span in spans}
        self.assertEqual((used["step think"], used["process queue:plan"]), (50, 7))
        failed = {(span.name, attributes(span)["error.type"]) for span in spans if span.status.code}
        self.assertEqual(failed, {("step read", "_OTHER"), ("process queue:study", "failed")})
        first = {span.name: attributes(span) for span in reversed(spans)}
        self.assertEqual(first["send queue:study"]["messaging.batch.message_count"], 2)
        (done,) = self.worker.message(int(first["send queue:plan"]["messaging.message.id"])).deliveries
        process = {
            "messaging.system": "ruche",
            "messaging.destination.name": "queue:plan",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.message.id": str(done.message_id),
            "ruche.job": "bees",
            "ruche.delivery.id": str(done.id),
            "ruche.attempt": 1,
            "ruche.agent": "worker",
            "ruche.fairness_key": "acme",
            "ruche.outcome": "suspended",
        }
        self.assertEqual(first["process queue:plan"], process)

    def test_a_throttled_task_that_is_lost_and_a_refused_send(self) -> None:
        self.operator.set_throttle("model", concurrency=1)
        self.operator.set_queue("q", throttles="model")
        self.send("ahead")
        (ahead,) = self.planner.take("q")
        self.send("untraced")
        self.planner.get("key")
        self.planner.finish(ahead.id, ahead.fence)
        program = """
import contextlib, logging, threading, ruche
logging.disable()
def handle(task):
    with contextlib.suppress(ruche.NotFoundError):
        client.send("nobody")
    client.finish(task.id, task.fence, outcome="handed_back")
    stop.set()
    return "late"
stop, client = threading.Event(), ruche.Client()
client.work("q", handle, stop=stop)
"""
        self.run_traced(program)
        by_name = {span.name: span for span in reversed(self.receiver.spans())}
        queued, throttled, process = (by_name[f"{kind} queue:q"] for kind in ("queued", "throttled", "process"))
        self.assertEqual((throttled.parent_span_id, process.parent_span_id), (queued.span_id, queued.span_id))
        self.assertEqual(throttled.start_time_unix_nano, queued.start_time_unix_nano)
        self.assertLess(throttled.end_time_unix_nano, queued.end_time_unix_nano)
        self.assertEqual(queued.end_time_unix_nano, process.start_time_unix_nano)
        self.assertEqual(attributes(process)["ruche.outcome"], "lost")
        self.assertEqual(attributes(by_name["send nobody"])["error.type"], "UNKNOWN_RECIPIENT")

    def test_separate_sends_to_one_job_share_a_trace(self) -> None:
        printed = [self.run_traced(SENDER, OTEL_SERVICE_NAME="asker") for _ in range(2)]
        first, second = self.receiver.spans()
        self.assertEqual((second.trace_id, second.parent_span_id), (first.trace_id, first.span_id))
        self.assertIn(f"{second.trace_id.hex()}-{second.span_id.hex()}", printed[1])
        self.assertEqual(attributes(self.receiver.resources()[0].resource)["service.name"], "asker")

    def test_while_it_is_off_nothing_is_loaded_or_added(self) -> None:
        for name, value in (("EXPORTER_OTLP_ENDPOINT", ""), ("SDK_DISABLED", "TRUE"), ("TRACES_EXPORTER", "none")):
            self.assertEqual(self.run_traced(SENDER, **{f"OTEL_{name}": value}), "None False\n")
        self.assertRegex(self.run_traced(SENDER, OTEL_EXPORTER_OTLP_PROTOCOL="grpc"), r"^WARN.*grpc.*\nNone False\n$")
        without = "import sys; sys.modules['opentelemetry'] = None" + SENDER
        self.assertRegex(self.run_traced(without), r"^WARN.*ruche\[otel\].*\nNone False\n$")
        self.assertEqual(self.receiver.bodies, [])

    def test_the_programs_own_provider_is_used(self) -> None:
        program = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
"""
        self.assertIn('"name": "send queue:q"', self.run_traced(program + SENDER))
        self.assertEqual(self.receiver.bodies, [])

    def test_a_silent_collector_does_not_keep_the_process(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as silent:
            url = f"http://127.0.0.1:{silent.getsockname()[1]}"
            printed = self.run_traced(SENDER, OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_EXPORTER_OTLP_TIMEOUT="3600")
        self.assertRegex(printed, "^00-.* True")

import { trace } from "@opentelemetry/api";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { suite, test } from "node:test";
import { Fail } from "ruche";
import { Cluster, eventually, listen, script } from "./cluster.ts";

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
const cluster = await Cluster.start();
const { operator } = cluster;

function spansOf(job: string) {
  const all = exporter.getFinishedSpans();
  const traces = all.filter((span) => span.attributes["ruche.job"] === job).map((span) => span.spanContext().traceId);
  return all.filter((span) => traces.includes(span.spanContext().traceId));
}

function pathOf(span): string {
  const parent = exporter
    .getFinishedSpans()
    .find((each) => each.spanContext().spanId === span.parentSpanContext?.spanId);
  const own = [span.name, span.attributes["ruche.outcome"], span.attributes["error.type"] && "!"]
    .filter(Boolean)
    .join(" ");
  return parent ? `${pathOf(parent)} > ${own}` : own;
}

test("a job is one trace, with its waits and usage and without its content", async (t) => {
  const child = await cluster.work(t, (task) =>
    task.step("think", () => {
      task.use({ tokens: 3 });
      throw new Fail("secret");
    }),
  );
  const parent = await cluster.work(t, async (task) => {
    task.use({ tokens: 1 });
    await task.step("plan", () => {
      task.use({ tokens: 50 });
      trace.getTracer("own").startSpan("model").end();
    });
    await task.gather([{ queue: child, body: "secret" }]);
    task.onComplete({ send: { to: "queue:next", body: "secret" } });
  });
  await operator.setQueue({ queue: parent, paused: true });
  const sent = await operator.send({ to: `queue:${parent}`, body: "secret", job: "traced", fairnessKey: "acme" });
  await eventually(async () => Date.now() - sent.deliveries[0].stamps[0].time!.getTime() > 300);
  await operator.setQueue({ queue: parent, paused: false });
  await eventually(() => spansOf("traced").some((span) => span.attributes["ruche.outcome"] === "completed"));
  await eventually(() => spansOf("traced").some((span) => span.attributes["ruche.outcome"] === "failed"));

  const spans = spansOf("traced");
  const paths = spans.map((span) => pathOf(span).replaceAll(`queue:${parent}`, "P").replaceAll(`queue:${child}`, "C"));
  const inner = "send P > process P suspended";
  assert.deepEqual(
    paths.sort(),
    [
      "send P",
      "send P > queued P",
      "send P > queued P",
      "send P > queued P > throttled P",
      inner,
      `${inner} > step plan`,
      `${inner} > step plan > model`,
      `${inner} > send C`,
      `${inner} > send C > queued C`,
      `${inner} > send C > process C failed !`,
      `${inner} > send C > process C failed ! > step think !`,
      "send P > process P completed",
      "send P > process P completed > send queue:next",
    ].sort(),
  );
  const tokens = spans.reduce((sum, span) => sum + Number(span.attributes["ruche.usage.tokens"] ?? 0), 0);
  assert.deepEqual([tokens, (await operator.getJob({ job: "traced" })).job.usage.tokens], [55, 55]);
  const last = spans.find((span) => span.attributes["ruche.outcome"] === "completed")!;
  assert.deepEqual(last.attributes, {
    "messaging.system": "ruche",
    "messaging.destination.name": `queue:${parent}`,
    "messaging.operation.name": "process",
    "messaging.operation.type": "process",
    "messaging.message.id": `${sent.messageId}`,
    "ruche.job": "traced",
    "ruche.delivery.id": `${sent.deliveries[0].id}`,
    "ruche.attempt": 2,
    "ruche.agent": (await cluster.reaches(sent, "completed")).holder,
    "ruche.fairness_key": "acme",
    "ruche.outcome": "completed",
    "ruche.usage.tokens": 1,
  });
  assert.ok(!JSON.stringify(spans.map((span) => [span.attributes, span.events, span.status])).includes("secret"));
});

test("separate sends to a job share a trace, and a caller's own traceparent is kept", async () => {
  await operator.submit("shared", [
    { to: "queue:a", step: "a" },
    { to: "queue:b", step: "b" },
  ]);
  await assert.rejects(operator.send({ to: "nobody", job: "shared" }));
  const [batch, refused] = spansOf("shared");
  assert.equal(batch.attributes["messaging.batch.message_count"], 2);
  assert.deepEqual([pathOf(refused), refused.attributes["error.type"]], ["send > send nobody !", "UNKNOWN_RECIPIENT"]);

  const traceparent = `00-${"a".repeat(32)}-${"b".repeat(16)}-01`;
  const { messageId } = await operator.send({ to: "queue:a", job: "own", headers: { traceparent } });
  assert.deepEqual((await operator.getMessage({ messageId })).message.headers, { traceparent });
  assert.equal(spansOf("own")[0].parentSpanContext?.spanId, "b".repeat(16));
});

test("a request that is reused before its call has ended is sent as it was", async () => {
  const request = { to: "queue:reused", body: "" };
  const sending = ["a", "b"].map((body) => operator.send(Object.assign(request, { body })));
  const [{ messageId }] = await Promise.all(sending);
  assert.equal((await operator.getMessage({ messageId })).message.body, "a");
});

suite("the variables", { concurrency: true }, () => {
  const source = `
    import { createRequire } from "node:module";
    const client = new ruche.Client();
    const { message } = await client.getMessage({ messageId: (await client.send({ to: "queue:traced" })).messageId });
    const loaded = Object.keys(createRequire(process.cwd() + "/").cache).some((path) => path.includes("opentelemetry"));
    console.log(JSON.stringify({ ...message.headers, loaded }));`;

  async function run(t, env: Record<string, string>, answers = true) {
    let received = "";
    const collector = createServer(async (request, response) => {
      received += `${request.url} ${request.headers["content-type"]} ${await buffer(request)}`;
      if (answers) response.end();
    });
    const endpoint = `http://127.0.0.1:${await listen(t, collector)}`;
    const program = script(t, source, {
      ...(await cluster.agent()).env,
      OTEL_EXPORTER_OTLP_ENDPOINT: endpoint,
      ...env,
    });
    assert.deepEqual(await program.ended, [0, null], program.stderr);
    return { ...JSON.parse(program.stdout), received, warnings: program.stderr };
  }

  test("an endpoint turns tracing on, and spans are sent when the process ends", async (t) => {
    const { traceparent, tracestate, loaded, received } = await run(t, {
      TRACEPARENT: `00-${"c".repeat(32)}-${"d".repeat(16)}-01`,
      TRACESTATE: "a=b",
    });
    assert.match(traceparent, /^00-c{32}-(?!d{16})[\da-f]{16}-01$/);
    assert.deepEqual([tracestate, loaded], ["a=b", true]);
    assert.match(received, /^\/v1\/traces application\/x-protobuf [^]*service\.name[^]{4}ruche[^]*send queue:traced/);
  });

  test("a collector that never answers fails nothing", async (t) => {
    const { received, warnings } = await run(t, { OTEL_SERVICE_NAME: "planner" }, false);
    assert.match(received, /service\.name[^]{4}planner/);
    assert.equal(warnings, "");
  });

  for (const [name, value, warning] of [
    ["OTEL_EXPORTER_OTLP_ENDPOINT", "", /^$/],
    ["OTEL_SDK_DISABLED", "true", /^$/],
    ["OTEL_TRACES_EXPORTER", "none", /^$/],
    ["OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", /^ruche: no spans are exported.*\n$/],
  ] as const) {
    test(`with ${name}=${value}, no code is loaded and no header is added`, async (t) => {
      const { warnings, ...seen } = await run(t, { [name]: value });
      assert.deepEqual(seen, { loaded: false, received: "" });
      assert.match(warnings, warning);
    });
  }
});

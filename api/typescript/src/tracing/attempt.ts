// The spans of one attempt at a task.

import type { Span } from "@opentelemetry/api";
import type { Delivery, Outcome } from "../gen/types.ts";
import type { Tracer } from "./tracer.ts";

/** What has been used within a span, by name. */
type Amounts = ReadonlyMap<string, number>;

const FAILURES = ["failed", "retry", "dead", "lost"];

/** run returns the outcome that the cluster accepted. usage is read once it has. */
export async function traceAttempt(
  tracer: Tracer | undefined,
  delivery: Delivery,
  usage: Amounts,
  run: () => Promise<Outcome | "lost">,
): Promise<Outcome | "lost"> {
  if (!tracer) return await run();
  const { recipient, queuedFor = 0, throttledFor = 0 } = delivery;
  const attributes = {
    "messaging.system": "ruche",
    "messaging.destination.name": recipient,
    "messaging.message.id": String(delivery.messageId),
    "ruche.job": delivery.job,
    "ruche.delivery.id": String(delivery.id),
    "ruche.attempt": delivery.attempt,
  };
  const parent = tracer.extract(delivery.headers);
  const startTime = Date.now();
  const waiting = { kind: "INTERNAL", attributes, startTime: startTime - queuedFor } as const;
  const queued = tracer.start(`queued ${recipient}`, { ...waiting, parent });
  if (throttledFor > 0) {
    const throttled = tracer.start(`throttled ${recipient}`, { ...waiting, parent: queued.spanContext() });
    throttled.end(waiting.startTime + throttledFor);
  }
  queued.end(startTime);

  const span = tracer.start(`process ${recipient}`, {
    kind: "CONSUMER",
    parent: parent ?? queued.spanContext(),
    startTime,
    attributes: {
      ...attributes,
      "messaging.operation.name": "process",
      "messaging.operation.type": "process",
      "ruche.agent": delivery.holder,
      "ruche.fairness_key": delivery.fairnessKey,
    },
  });
  const outcome = await tracer.within(span, run);
  setUsage(span.setAttribute("ruche.outcome", outcome), usage);
  tracer.end(span, FAILURES.includes(outcome) ? outcome : undefined);
  return outcome;
}

/** usage is read once run has ended. */
export async function traceStep<Value>(
  tracer: Tracer | undefined,
  name: string,
  usage: Amounts,
  run: () => Promise<Value>,
): Promise<Value> {
  if (!tracer) return await run();
  const span = tracer.start(`step ${name}`, { kind: "INTERNAL", parent: tracer.current(), attributes: {} });
  let errorType: string | undefined = "_OTHER";
  try {
    const value = await tracer.within(span, run);
    errorType = undefined;
    return value;
  } finally {
    setUsage(span, usage);
    tracer.end(span, errorType);
  }
}

function setUsage(span: Span, usage: Amounts): void {
  for (const [name, amount] of usage) span.setAttribute(`ruche.usage.${name}`, amount);
}

import type { SpanContext } from "@opentelemetry/api";
import { RucheError } from "../errors.ts";
import type { CommitRequest, CommitResponse, SendRequest, SendResponse } from "../gen/types.ts";
import { copyOf } from "../rpc/codec.ts";
import type { Core } from "../rpc/core.ts";
import { after, follow } from "../signals.ts";
import { loadTracer } from "./provider.ts";
import type { Headers, Tracer } from "./tracer.ts";

const JOB_LOOKUP_TIMEOUT = 1000;

/** Makes a Send or a Commit within a `send` span, and gives its messages that span's context. */
export async function traceSends<Request extends object, Reply extends object>(
  core: Core,
  name: "Send" | "Commit",
  request: Request,
  send: (request: Request) => Promise<Reply>,
  signal: AbortSignal | undefined,
): Promise<Reply> {
  const loading = loadTracer(core.log);
  if (!loading) return await send(request);
  const given = copyOf(name, request);
  const steps = name === "Send" ? [{ send: given as SendRequest }] : ((given as CommitRequest).steps ?? []);
  const messages = steps.flatMap((step) => step.send ?? []);
  const tracer = await loading;
  const [first] = messages;
  if (!tracer || !first) return await send(given);

  const [only, ...others] = new Set(messages.flatMap((message) => message.to ?? []));
  const to = others.length === 0 ? only : undefined;
  const span = tracer.start(to ? `send ${to}` : "send", {
    kind: "PRODUCER",
    parent: await parentOf(core, tracer, first, signal),
    attributes: {
      "messaging.system": "ruche",
      "messaging.destination.name": to,
      "messaging.operation.name": "send",
      "messaging.operation.type": "send",
      "messaging.batch.message_count": messages.length > 1 ? messages.length : undefined,
      "ruche.job": first.job,
    },
  });
  try {
    const headers = (await core.supports("tracing", signal)) ? tracer.inject(span) : {};
    const traced = steps.map((step) => (step.send ? { ...step, send: withHeaders(step.send, headers) } : step));
    const reply = await send((name === "Send" ? traced[0]?.send : { ...given, steps: traced }) as Request);
    const sent =
      name === "Send" ? (reply as SendResponse) : (reply as CommitResponse).results.find((each) => each.send)?.send;
    if (sent && messages.length === 1) span.setAttribute("messaging.message.id", String(sent.messageId));
    tracer.end(span);
    return reply;
  } catch (error) {
    tracer.end(span, error instanceof RucheError ? error.reason : "_OTHER");
    throw error;
  }
}

function withHeaders(message: SendRequest, headers: Headers): SendRequest {
  if (message.headers?.traceparent || !headers.traceparent) return message;
  return { ...message, headers: { ...message.headers, ...headers } as Record<string, string> };
}

async function parentOf(
  core: Core,
  tracer: Tracer,
  first: SendRequest,
  signal?: AbortSignal,
): Promise<SpanContext | undefined> {
  const inherited = { traceparent: process.env.TRACEPARENT, tracestate: process.env.TRACESTATE };
  const near = tracer.extract(first.headers ?? {}) ?? tracer.current() ?? tracer.extract(inherited);
  if (near || !first.job) return near;
  const lookup = new AbortController();
  const cancels = [follow(lookup, signal), after(JOB_LOOKUP_TIMEOUT, () => lookup.abort())];
  try {
    const { job } = await core.call("GetJob", { job: first.job, meta: { swarm: first.meta?.swarm } }, lookup);
    return tracer.extract(job.traceHeaders);
  } catch {
    return undefined;
  } finally {
    cancels.forEach((cancel) => cancel());
  }
}

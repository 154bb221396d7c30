import type * as otel from "@opentelemetry/api";
import { AsyncLocalStorage } from "node:async_hooks";

export type Headers = Record<string, string | undefined>;
export type Attributes = Record<string, string | number | undefined>;

export interface SpanOptions {
  kind: "INTERNAL" | "PRODUCER" | "CONSUMER";
  /** With none, the span begins a trace. */
  parent: otel.SpanContext | undefined;
  attributes: Attributes;
  startTime?: number;
}

const TRACEPARENT = /^(?!ff)([\da-f]{2})-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})(-.*)?$/;

/** Makes spans with the OpenTelemetry API, which this module does not load. */
export class Tracer {
  readonly #api: typeof otel;
  readonly #tracer: otel.Tracer;
  readonly #onEnd: () => void;
  /** Keeps a task's children in its trace if the program's provider came with no context manager. */
  readonly #own = new AsyncLocalStorage<otel.Span>();

  constructor(api: typeof otel, onEnd: () => void) {
    this.#api = api;
    this.#tracer = api.trace.getTracer("ruche");
    this.#onEnd = onEnd;
  }

  start(name: string, { kind, parent, attributes, startTime }: SpanOptions): otel.Span {
    const { ROOT_CONTEXT, SpanKind, trace } = this.#api;
    const context = parent ? trace.setSpanContext(ROOT_CONTEXT, parent) : ROOT_CONTEXT;
    const given = Object.entries(attributes).filter(([, value]) => value !== undefined && value !== "");
    const options = { kind: SpanKind[kind], attributes: Object.fromEntries(given) };
    return this.#tracer.startSpan(name, startTime === undefined ? options : { ...options, startTime }, context);
  }

  /** The span gets no description of the error, which could quote a body. */
  end(span: otel.Span, errorType?: string): void {
    if (errorType) span.setAttribute("error.type", errorType).setStatus({ code: this.#api.SpanStatusCode.ERROR });
    span.end();
    this.#onEnd();
  }

  /** Runs a function with the span as the current one. */
  within<Value>(span: otel.Span, run: () => Value): Value {
    const { context, trace } = this.#api;
    return this.#own.run(span, () => context.with(trace.setSpan(context.active(), span), run));
  }

  current(): otel.SpanContext | undefined {
    const found = (this.#api.trace.getActiveSpan() ?? this.#own.getStore())?.spanContext();
    return found && this.#api.isSpanContextValid(found) ? found : undefined;
  }

  /** Reads W3C trace context, whichever propagator the program has chosen. */
  extract({ traceparent = "", tracestate }: Headers = {}): otel.SpanContext | undefined {
    const [, version, traceId, spanId, flags, rest] = TRACEPARENT.exec(traceparent.trim()) ?? [];
    if (!traceId || !spanId || !flags || (version === "00" && rest)) return undefined;
    const found: otel.SpanContext = { traceId, spanId, traceFlags: parseInt(flags, 16), isRemote: true };
    if (tracestate) found.traceState = this.#api.createTraceState(tracestate);
    return this.#api.isSpanContextValid(found) ? found : undefined;
  }

  inject(span: otel.Span): Headers {
    const context = span.spanContext();
    if (!this.#api.isSpanContextValid(context)) return {};
    const flags = context.traceFlags.toString(16).padStart(2, "0");
    const tracestate = context.traceState?.serialize() || undefined;
    return { traceparent: `00-${context.traceId}-${context.spanId}-${flags}`, tracestate };
  }
}

// Decides whether tracing is on, and loads OpenTelemetry only if it is.

import type { TracerProvider } from "@opentelemetry/api";
import type * as Otlp from "@opentelemetry/exporter-trace-otlp-proto";
import type * as Resources from "@opentelemetry/resources";
import type * as Sdk from "@opentelemetry/sdk-trace-node";
import { keepingAlive, pause } from "../signals.ts";
import { messageOf, type Logger } from "../text.ts";
import { Tracer } from "./tracer.ts";

const PACKAGES =
  "@opentelemetry/api @opentelemetry/sdk-trace-node @opentelemetry/resources @opentelemetry/exporter-trace-otlp-proto";
const FLUSH_TIMEOUT = 2000;
// The SDK's default would drop spans when a thousand handlers end together.
const MAX_QUEUED_SPANS = 32_768;

type Flushable = TracerProvider & { forceFlush?: () => Promise<void>; getDelegate?: () => Flushable };

let loading: Promise<Tracer | undefined> | undefined;
let isEnabled: boolean | undefined;
let hasUnsent = true;

/** Every copy of the API keeps what has been registered here, so it can be seen with none loaded. */
function registeredProvider(): Flushable | undefined {
  const globals = globalThis as Record<symbol, { trace?: Flushable } | undefined>;
  return globals[Symbol.for("opentelemetry.js.api.1")]?.trace;
}

function variable(name: string): string {
  return process.env[name]?.trim().toLowerCase() ?? "";
}

function isEnabledByVariables(log: Logger): boolean {
  const exporters = variable("OTEL_TRACES_EXPORTER");
  const endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") || variable("OTEL_EXPORTER_OTLP_ENDPOINT");
  const isAsked = exporters ? exporters.split(/\s*,\s*/).includes("otlp") : endpoint !== "";
  if (!isAsked || variable("OTEL_SDK_DISABLED") === "true") return false;
  if ((variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") || variable("OTEL_EXPORTER_OTLP_PROTOCOL")) !== "grpc")
    return true;
  log.warn(
    "no spans are exported, as the OTLP protocol is grpc; use http/protobuf, which collectors take on port 4318",
  );
  return false;
}

/** Returns nothing if tracing is off. The program may register a provider at any time. */
export function loadTracer(log: Logger): Promise<Tracer | undefined> | undefined {
  if (loading || registeredProvider() || (isEnabled ??= isEnabledByVariables(log))) loading ??= load(log);
  return loading;
}

async function load(log: Logger): Promise<Tracer | undefined> {
  try {
    const api = await import("@opentelemetry/api");
    // A bundler lets an optional package be missing only if its import is awaited directly inside a try block.
    if (!registeredProvider()) {
      register(
        await import("@opentelemetry/sdk-trace-node"),
        await import("@opentelemetry/resources"),
        await import("@opentelemetry/exporter-trace-otlp-proto"),
      );
    }
    flushBeforeExit();
    return new Tracer(api, () => (hasUnsent = true));
  } catch (error) {
    const why = messageOf(error).split("\n")[0];
    log.warn(`tracing is off, as OpenTelemetry did not load (${why}); run: npm install ${PACKAGES}`);
    return undefined;
  }
}

function register(sdk: typeof Sdk, resources: typeof Resources, { OTLPTraceExporter }: typeof Otlp): void {
  if (registeredProvider()) return;
  // An export that is under way keeps the process alive, so its timeout bounds the wait at the exit.
  const hasTimeout = variable("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT") || variable("OTEL_EXPORTER_OTLP_TIMEOUT");
  const exporter = new OTLPTraceExporter(hasTimeout ? {} : { timeoutMillis: FLUSH_TIMEOUT });
  const queue = variable("OTEL_BSP_MAX_QUEUE_SIZE") ? {} : { maxQueueSize: MAX_QUEUED_SPANS };
  const resource = resources
    .defaultResource()
    .merge(resources.resourceFromAttributes({ "service.name": "ruche" }))
    .merge(resources.detectResources({ detectors: [resources.envDetector] }));
  new sdk.NodeTracerProvider({ resource, spanProcessors: [new sdk.BatchSpanProcessor(exporter, queue)] }).register();
}

function flushBeforeExit(): void {
  // The event comes again after each flush, so there must be nothing to do the second time.
  process.on("beforeExit", () => void (hasUnsent && flushSpans()));
}

/** Sends the spans that have ended. A collector that is down is no error. */
export async function flushSpans(): Promise<void> {
  if (!(await loading)) return;
  hasUnsent = false;
  const provider = registeredProvider();
  const flushing = (provider?.getDelegate?.() ?? provider)?.forceFlush?.().catch(() => {});
  await keepingAlive(() => Promise.race([flushing, pause(FLUSH_TIMEOUT)]));
}

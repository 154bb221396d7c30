// Package tracing makes a Ruche client's spans with OpenTelemetry, so that a job is one trace. Put the result of [FromEnv] or
// [New] in [client.Config.Tracer]. docs/tracing.md lists the spans and their attributes.
//
// No span holds a body, a result or an error's text.
package tracing

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	scope        = "ruche"
	flushTimeout = 2 * time.Second
	// otherError is the error.type of a failure that has no reason.
	otherError = "_OTHER"
)

// New returns a tracer that uses a program's own provider. Closing a client flushes the provider, if it has a ForceFlush.
func New(provider trace.TracerProvider) client.Tracer {
	return &tracer{
		spans: func() trace.Tracer { return provider.Tracer(scope) },
		flush: func() { flush(provider) },
	}
}

type tracer struct {
	spans func() trace.Tracer
	flush func()
}

func flush(provider trace.TracerProvider) {
	if flusher, ok := provider.(interface{ ForceFlush(context.Context) error }); ok {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		// A collector that is down fails nothing.
		_ = flusher.ForceFlush(ctx)
	}
}

func (t *tracer) Flush() { t.flush() }

func (t *tracer) StartSend(ctx context.Context, sends []*api.SendRequest, inherited func() (map[string]string, bool)) (
	map[string]string, func(uint64, error),
) {
	ctx = orEnvironment(withParent(ctx, sends[0].Headers))
	if !hasParent(ctx) {
		headers, join := inherited()
		if !join {
			return nil, func(uint64, error) {}
		}
		ctx = withParent(ctx, headers)
	}
	to := recipientOf(sends)
	attributes := slices.Concat(messaging(to, sends[0].Job), operation("send"))
	if len(sends) > 1 {
		attributes = append(attributes, attribute.Int("messaging.batch.message_count", len(sends)))
	}
	ctx, span := t.spans().Start(ctx, spanName("send", to), trace.WithSpanKind(trace.SpanKindProducer), withAttributes(attributes))
	return headersOf(ctx), func(id uint64, err error) {
		if err != nil {
			fail(span, cmp.Or(api.ReasonOf(err), otherError))
		} else if len(sends) == 1 {
			span.SetAttributes(idAttribute("messaging.message.id", id))
		}
		span.End()
	}
}

// recipientOf returns the one recipient of some sends, or "" if they have several.
func recipientOf(sends []*api.SendRequest) (to string) {
	for _, send := range sends {
		for _, address := range send.To {
			if to != "" && to != wire.Fold(address) {
				return ""
			}
			to = wire.Fold(address)
		}
	}
	return to
}

func (t *tracer) StartAttempt(task *api.Delivery) client.Span {
	start, to := time.Now(), task.Recipient
	queuedAt := start.Add(-task.QueuedFor.AsDuration())
	attributes := append(messaging(to, task.Job), idAttribute("messaging.message.id", task.MessageId),
		idAttribute("ruche.delivery.id", task.Id), attribute.Int64("ruche.attempt", int64(task.Attempt)))

	// The worker's own context has nothing to do with the task.
	parent := withParent(context.Background(), task.Headers)
	inQueue, queued := t.spans().Start(parent, spanName("queued", to), trace.WithTimestamp(queuedAt), withAttributes(attributes))
	if held := task.ThrottledFor.AsDuration(); held > 0 {
		_, throttled := t.spans().Start(inQueue, spanName("throttled", to), trace.WithTimestamp(queuedAt), withAttributes(attributes))
		throttled.End(trace.WithTimestamp(queuedAt.Add(held)))
	}
	queued.End(trace.WithTimestamp(start))
	if !hasParent(parent) {
		parent = inQueue
	}

	attributes = append(attributes, attribute.String("ruche.agent", task.Holder), attribute.String("ruche.fairness_key", task.FairnessKey))
	_, process := t.spans().Start(parent, spanName("process", to), trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(start),
		withAttributes(append(attributes, operation("process")...)))
	return &running{span: process, isAttempt: true}
}

func (t *tracer) StartStep(ctx context.Context, name string) client.Span {
	_, step := t.spans().Start(orEnvironment(ctx), spanName("step", name))
	return &running{span: step}
}

// withParent makes the trace context in some headers the parent of the next span, if it is valid.
func withParent(ctx context.Context, headers map[string]string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(headers))
}

func hasParent(ctx context.Context) bool {
	return trace.SpanContextFromContext(ctx).IsValid()
}

// orEnvironment gives a context that has no span the parent that the process was started with.
func orEnvironment(ctx context.Context) context.Context {
	if hasParent(ctx) {
		return ctx
	}
	return withParent(ctx, map[string]string{wire.TraceParent: os.Getenv("TRACEPARENT"), wire.TraceState: os.Getenv("TRACESTATE")})
}

func headersOf(ctx context.Context) map[string]string {
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	return headers
}

// Environment returns TRACEPARENT and TRACESTATE for a program that a handler starts. They name the current span or, if
// there is none, the parent in a task's headers. One that has no value is left out, and must be unset for the program.
func Environment(ctx context.Context, headers map[string]string) map[string]string {
	if !hasParent(ctx) {
		ctx = withParent(ctx, headers)
	}
	variables := map[string]string{}
	for name, value := range headersOf(ctx) {
		variables[strings.ToUpper(name)] = value
	}
	return variables
}

func spanName(operation, subject string) string {
	if subject == "" {
		return operation
	}
	return operation + " " + validText(subject)
}

func messaging(to, job string) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("messaging.system", "ruche"), attribute.String("messaging.destination.name", validText(to)),
		attribute.String("ruche.job", validText(job)),
	}
}

// validText mends a name that the cluster will refuse. OTLP cannot encode it, so it would cost a whole batch of spans.
func validText(name string) string {
	return strings.ToValidUTF8(name, "\uFFFD")
}

func operation(name string) []attribute.KeyValue {
	return []attribute.KeyValue{attribute.String("messaging.operation.name", name), attribute.String("messaging.operation.type", name)}
}

func idAttribute(key string, id uint64) attribute.KeyValue {
	return attribute.String(key, strconv.FormatUint(id, 10))
}

// withAttributes leaves out those with an empty value.
func withAttributes(attributes []attribute.KeyValue) trace.SpanStartOption {
	return trace.WithAttributes(slices.DeleteFunc(slices.Clone(attributes), func(a attribute.KeyValue) bool {
		return a.Value.Type() == attribute.STRING && a.Value.AsString() == ""
	})...)
}

package tracing

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/ruchehq/ruche/api/client"
)

// FromEnv returns a tracer that exports over OTLP/HTTP as the standard OTEL_* variables say, or nil if they leave tracing off.
// It sets nothing up before the first span.
//
// warn is told of a protocol that cannot be used, and of the first export that fails in each outage. It may be called from
// any goroutine. Neither fails a call to the cluster.
func FromEnv(warn func(error)) client.Tracer {
	if !isOn() {
		return nil
	}
	var started atomic.Pointer[sdktrace.TracerProvider]
	return &tracer{
		spans: sync.OnceValue(func() trace.Tracer {
			provider, err := newProvider(warn)
			if err != nil {
				warn(fmt.Errorf("no spans will be exported: %w", err))
				return noop.Tracer{}
			}
			started.Store(provider)
			return provider.Tracer(scope)
		}),
		flush: func() {
			if provider := started.Load(); provider != nil {
				flush(provider)
			}
		},
	}
}

func isOn() bool {
	if strings.EqualFold(variable("OTEL_SDK_DISABLED"), "true") {
		return false
	}
	exporters := strings.ToLower(variable("OTEL_TRACES_EXPORTER"))
	if exporters != "" {
		return slices.Contains(strings.Fields(strings.ReplaceAll(exporters, ",", " ")), "otlp")
	}
	_, endpoint := otlpSetting("ENDPOINT")
	return endpoint != ""
}

func variable(name string) string {
	return strings.TrimSpace(os.Getenv(name))
}

// otlpSetting returns one of the exporter's settings, and its variable. The one for traces comes before the one for all signals.
func otlpSetting(suffix string) (name, value string) {
	name = "OTEL_EXPORTER_OTLP_TRACES_" + suffix
	if variable(name) == "" {
		name = "OTEL_EXPORTER_OTLP_" + suffix
	}
	return name, variable(name)
}

func newProvider(warn func(error)) (*sdktrace.TracerProvider, error) {
	if name, protocol := otlpSetting("PROTOCOL"); strings.EqualFold(protocol, "grpc") {
		return nil, errors.New(name + " is grpc, and Ruche exports only over HTTP; set it to http/protobuf, and use the collector's port 4318")
	}
	// By default the first retry comes after 5 seconds, which is longer than a command waits at its exit.
	exporter, err := otlptracehttp.New(context.Background(), otlptracehttp.WithRetry(otlptracehttp.RetryConfig{
		Enabled: true, InitialInterval: 250 * time.Millisecond, MaxInterval: 5 * time.Second, MaxElapsedTime: time.Minute,
	}))
	if err != nil {
		return nil, err
	}
	// The provider reads the variables again, and reports one that is malformed.
	process, _ := resource.New(context.Background(),
		resource.WithAttributes(attribute.String("service.name", "ruche")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	batcher := sdktrace.WithBatcher(&warningExporter{SpanExporter: exporter, warn: warn})
	return sdktrace.NewTracerProvider(batcher, sdktrace.WithResource(process)), nil
}

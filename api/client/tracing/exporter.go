package tracing

import (
	"context"
	"fmt"
	"sync/atomic"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// warningExporter reports the first failure of each outage. The SDK would log one for every batch.
type warningExporter struct {
	sdktrace.SpanExporter
	warn    func(error)
	failing atomic.Bool
}

func (e *warningExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	wasFailing := e.failing.Swap(err != nil)
	if err != nil && !wasFailing {
		e.warn(fmt.Errorf("spans could not be exported: %w", err))
	}
	return nil
}

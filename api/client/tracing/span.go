package tracing

import (
	"cmp"
	"context"
	"math"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/ruchehq/ruche/api"
)

// running is the span of an attempt or a step.
type running struct {
	span      trace.Span
	isAttempt bool

	mu    sync.Mutex
	usage map[string]uint64
	// reported is an outcome that the handler has reported by itself.
	reported api.Outcome
}

// currentKey is the key of the innermost attempt, or step, that a context has entered.
type currentKey struct{ isAttempt bool }

func (r *running) Enter(ctx context.Context) context.Context {
	key := currentKey{r.isAttempt}
	if ctx.Value(key) == r {
		return ctx
	}
	return trace.ContextWithSpan(context.WithValue(ctx, key, r), r.span)
}

func (r *running) Use(name string, amount uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.usage == nil {
		r.usage = map[string]uint64{}
	}
	// An attribute is signed.
	r.usage[name] += min(amount, math.MaxInt64-r.usage[name])
}

func (r *running) End(outcome api.Outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.span.IsRecording() {
		return
	}
	for name, amount := range r.usage {
		r.span.SetAttributes(attribute.Int64("ruche.usage."+name, int64(amount)))
	}
	if r.isAttempt {
		setOutcome(r.span, cmp.Or(outcome, r.reported))
	} else if outcome != api.Outcome_OUTCOME_COMPLETED {
		fail(r.span, otherError)
	}
	r.span.End()
}

// Reported is for a handler that has ended its attempt with a Finish of its own, so that the cluster will refuse the
// worker's. The attempt's span then has this outcome, and is not marked as lost. ctx is the handler's.
func Reported(ctx context.Context, outcome api.Outcome) {
	if r, ok := ctx.Value(currentKey{isAttempt: true}).(*running); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.reported = outcome
	}
}

func setOutcome(span trace.Span, outcome api.Outcome) {
	name := strings.ToLower(strings.TrimPrefix(outcome.String(), "OUTCOME_"))
	switch outcome {
	case api.Outcome_OUTCOME_UNSPECIFIED:
		name = "lost"
		fail(span, name)
	case api.Outcome_OUTCOME_FAILED, api.Outcome_OUTCOME_RETRY, api.Outcome_OUTCOME_DEAD:
		fail(span, name)
	}
	span.SetAttributes(attribute.String("ruche.outcome", name))
}

// fail gives a span no description, since an error's text can quote a body.
func fail(span trace.Span, errorType string) {
	span.SetStatus(codes.Error, "")
	span.SetAttributes(attribute.String("error.type", errorType))
}

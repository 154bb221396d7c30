package client

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// traceLookupTimeout bounds each question that tracing puts to the cluster before a send.
	traceLookupTimeout = time.Second
	// maxTracedBytes leaves room in a request for its meta.
	maxTracedBytes = wire.MaxRequestBytes - 128<<10
)

// A Tracer makes a client's spans. Package tracing has the one for OpenTelemetry, so that this package need not link that.
type Tracer interface {
	// StartSend starts the span of a request that sends some messages. It returns the trace context to put in their headers.
	// If ctx gives the span no parent, inherited returns the context of the first message's job, if that has one. If join is
	// false, the messages inherit a context that the client cannot see, and a span would start a second trace.
	StartSend(ctx context.Context, sends []*api.SendRequest, inherited func() (headers map[string]string, join bool)) (
		headers map[string]string, end func(firstID uint64, err error))
	// StartAttempt starts the span of an attempt at a task that has just been taken, and records its time in the queue.
	StartAttempt(task *api.Delivery) Span
	// StartStep starts the span of a durable step.
	StartStep(ctx context.Context, name string) Span
	// Flush exports the spans that have ended. It must soon give up on a collector that does not answer.
	Flush()
}

// A Span is an attempt or a step that is running. Its methods are safe for concurrent use.
type Span interface {
	// Enter returns a context in which the span, or one inside it, is the current one.
	Enter(ctx context.Context) context.Context
	// Use adds to the span's usage.
	Use(name string, amount uint64)
	// End ends the span with the outcome that the cluster accepted, or with none. A second call does nothing.
	End(outcome api.Outcome)
}

// optionalSpan does nothing when tracing is off.
type optionalSpan struct{ span Span }

func (s optionalSpan) enter(ctx context.Context) context.Context {
	if s.span == nil {
		return ctx
	}
	return s.span.Enter(ctx)
}

func (s optionalSpan) use(name string, amount uint64) {
	if s.span != nil {
		s.span.Use(name, amount)
	}
}

func (s optionalSpan) end(outcome api.Outcome) {
	if s.span != nil {
		s.span.End(outcome)
	}
}

func (c *Client) startAttempt(task *api.Delivery) optionalSpan {
	if c.config.Tracer == nil {
		return optionalSpan{}
	}
	return optionalSpan{c.config.Tracer.StartAttempt(task)}
}

func (c *Client) startStep(ctx context.Context, name string) optionalSpan {
	if c.config.Tracer == nil {
		return optionalSpan{}
	}
	return optionalSpan{c.config.Tracer.StartStep(ctx, name)}
}

// traceSends starts the span of a Send or a Commit, and returns the request to send in its place. The caller's is never changed.
func traceSends[Req request](ctx context.Context, c *Client, req Req) (_ Req, end func(firstID uint64, err error)) {
	if c.config.Tracer == nil {
		return req, untraced
	}
	sends, ofTask := sendsOf(req)
	if len(sends) == 0 {
		return req, untraced
	}
	ctx, cancel := context.WithTimeout(ctx, traceLookupTimeout)
	defer cancel()
	// A cluster that cannot be asked is left to fail the send itself.
	supported, _ := c.Supports(ctx, api.FeatureTracing)
	headers, end := c.config.Tracer.StartSend(ctx, sends, func() (map[string]string, bool) {
		if ofTask || !supported || sends[0].GetJob() == "" {
			return nil, !ofTask
		}
		found, _ := c.GetJob(ctx, &api.GetJobRequest{Meta: &api.Meta{Swarm: req.GetMeta().GetSwarm()}, Job: sends[0].Job})
		return found.GetJob().GetTraceHeaders(), true
	})
	if !supported || len(headers) == 0 {
		return req, end
	}
	traced := proto.CloneOf(req)
	sends, _ = sendsOf(traced)
	for _, send := range sends {
		addTrace(send, headers)
	}
	if proto.Size(traced) > maxTracedBytes {
		// Tracing must not get a request refused.
		return req, end
	}
	return traced, end
}

func untraced(uint64, error) {}

// sendsOf returns the sends of a Send or a Commit. ofTask is set if the first is a task's child or follow-up.
func sendsOf(req request) (sends []*api.SendRequest, ofTask bool) {
	switch req := req.(type) {
	case *api.SendRequest:
		sends = append(sends, req)
	case *api.CommitRequest:
		for _, step := range req.GetSteps() {
			sends = append(sends, step.GetSend())
			ofTask = ofTask || step.GetFinish() != nil
		}
	}
	sends = slices.DeleteFunc(sends, func(send *api.SendRequest) bool { return send == nil })
	return sends, len(sends) > 0 && (sends[0].ParentFence != 0 || ofTask && sends[0].Job != "")
}

func addTrace(send *api.SendRequest, headers map[string]string) {
	if send.Headers[wire.TraceParent] != "" {
		return
	}
	if send.Headers == nil {
		send.Headers = map[string]string{}
	}
	delete(send.Headers, wire.TraceState)
	maps.Copy(send.Headers, headers)
}

package client_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/api/client/tracing"
	"github.com/ruchehq/ruche/tests/testtraces"
)

const (
	secret       = testtraces.Secret
	outsideTrace = "0af7651916cd43dd8448eb211c80319c"
	outsideSpan  = "00-" + outsideTrace + "-b7ad6b7169203331-01"
)

// traced is a fixture whose planner and worker export to a receiver. Its tests set variables, so they are not parallel.
type traced struct {
	*fixture
	receiver *testtraces.Receiver
	tracer   client.Tracer
}

func newTraced(t *testing.T) traced {
	receiver := testtraces.Start(t)
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", receiver.URL+"/v1/traces")
	t.Setenv("TRACEPARENT", "")
	tracer := tracing.FromEnv(func(err error) { t.Error(err) })
	t.Cleanup(tracer.Flush)
	connect := func() (string, *client.Client) {
		name, token := newAgent(shared)
		config := shared.Config(token)
		config.Tracer = tracer
		return name, shared.ConnectWith(config)
	}
	_, planner := connect()
	name, worker := connect()
	return traced{&fixture{t, shared, planner, worker, name, make(chan error, 1000)}, receiver, tracer}
}

func (c traced) spans() testtraces.Spans {
	c.tracer.Flush()
	return c.receiver.Spans()
}

// wantTree demands one trace with this outline, in which Q stands for the queue. Times in the queue are left out.
func (c traced) wantTree(want string) testtraces.Spans {
	c.t.Helper()
	spans := c.spans()
	spans.CheckOneTrace(c.t)
	if got := spans.Outline(c.name); got != want {
		c.t.Fatalf("the trace is:%s\nwant:%s", got, want)
	}
	return spans
}

func (c traced) awaitJob() *api.Job {
	c.t.Helper()
	var job *api.Job
	shared.Eventually("the job to settle", func() bool {
		got, err := c.planner.GetJob(c.t.Context(), &api.GetJobRequest{Job: c.name})
		check(c.t, err)
		job = got.Job
		return job.Settled
	})
	return job
}

func TestAJobIsOneTraceThroughRetriesChildrenAndFollowUps(t *testing.T) {
	c := newTraced(t)
	c.send(&api.SendRequest{Job: c.name, Subject: secret, Body: secret, Backoff: noBackoff, Headers: map[string]string{"key": secret}})
	stop := c.work(client.Worker{}, func(ctx context.Context, task *client.Task) (string, error) {
		check(t, task.Use(ctx, "tokens", 1))
		if task.Body != secret {
			return "", client.Fail(errors.New(secret))
		}
		_, err := client.Step(ctx, task, "think", func(ctx context.Context) (string, error) {
			check(t, task.Use(ctx, "tokens", 100))
			if task.Attempt == 1 {
				return "", errors.New(secret)
			}
			return secret, nil
		})
		if err == nil {
			// A child is inside its task's span, whatever context it is sent with.
			_, err = task.Gather(t.Context(), client.ToQueue(c.name, "a"+secret), client.ToQueue(c.name, "b"+secret))
		}
		followUp := client.ToQueue(c.name, "last")
		followUp.Job = task.Job
		task.OnComplete(&api.Step{Step: &api.Step_Send{Send: followUp}})
		return secret, err
	})
	job := c.awaitJob()
	stop()
	spans := c.wantTree(`
send Q
  process Q completed
    send Q
      process Q failed error=failed
  process Q retry error=retry
    step think error=_OTHER
  process Q suspended
    send Q
      process Q failed error=failed
      process Q failed error=failed
    step think
`)
	if want := map[string]uint64{"tokens": 206}; !maps.Equal(spans.Usage(), want) || !maps.Equal(job.Usage, want) {
		t.Errorf("the spans used %v, and the job %v", spans.Usage(), job.Usage)
	}
	if inSteps := spans.Named("step").Usage()["tokens"]; inSteps != 200 {
		t.Errorf("the steps used %d tokens", inSteps)
	}
}

func TestAnAttemptShowsItsTimeQueuedAndThrottled(t *testing.T) {
	c := newTraced(t)
	operator := shared.Connect(shared.OperatorToken)
	pause := func(paused bool) {
		_, err := operator.SetQueue(t.Context(), &api.SetQueueRequest{Queue: c.name, Paused: &paused})
		check(t, err)
	}
	pause(true)
	c.send(&api.SendRequest{Job: c.name, FairnessKey: "tenant"})
	time.Sleep(20 * time.Millisecond)
	pause(false)
	handler, calls := manualHandler(t)
	stop := c.work(client.Worker{}, handler)
	call := await(t, calls)
	call.answer <- nil
	c.awaitJob()
	stop()

	spans := c.wantTree("\nsend Q\n  process Q completed\n")
	queued, throttled, process := spans.Named("queued")[0], spans.Named("throttled")[0], spans.Named("process")[0]
	if queued.Length() != call.QueuedFor.AsDuration() || throttled.Length() != call.ThrottledFor.AsDuration() || !queued.End.Equal(process.Start) {
		t.Errorf("%v has the spans %+v, %+v and %+v", call.Delivery, queued, throttled, process)
	}
	if current := trace.SpanContextFromContext(call.ctx).SpanID().String(); current != process.ID {
		t.Errorf("the handler's span is %s, not %s", current, process.ID)
	}
	if has := process.Attributes; has["ruche.job"] != c.name || has["ruche.fairness_key"] != "tenant" || has["ruche.agent"] != c.name {
		t.Errorf("the attempt has %v", has)
	}
}

func TestACancelledAttemptIsLost(t *testing.T) {
	c := newTraced(t)
	task := c.send(&api.SendRequest{})
	handler, calls := manualHandler(t)
	stop := c.work(client.Worker{}, handler)
	call := await(t, calls)
	_, err := c.planner.Cancel(t.Context(), &api.CancelRequest{MessageId: task.MessageId})
	check(t, err)
	call.answer <- nil
	stop()
	c.wantTree("\nsend Q\n  process Q lost error=lost\n")
}

func TestSeparateSendsToAJobShareItsTrace(t *testing.T) {
	c := newTraced(t)
	first := &api.SendRequest{Job: c.name, Meta: &api.Meta{IdempotencyKey: "first"}}
	sent := c.send(first)
	if again := c.send(first); again.Id != sent.Id || first.Headers != nil {
		t.Errorf("a resend made %v after %v, and left the request as %v", again, sent, first)
	}
	_, err := c.planner.Send(t.Context(), &api.SendRequest{To: []string{"nobody", "\xff"}, Job: c.name, Body: secret})
	wantRefusal(t, err, api.ReasonInvalid, api.Applied_APPLIED_NO)
	c.wantTree("\nsend Q\n  send error=INVALID\n  send Q\n")
}

func TestASendChoosesItsParent(t *testing.T) {
	c := newTraced(t)
	headersOf := func(ctx context.Context, send *api.SendRequest) map[string]string {
		send.To = []string{"queue:" + c.name}
		sent, err := c.planner.Send(ctx, send)
		check(t, err)
		got, err := c.planner.GetMessage(ctx, &api.GetMessageRequest{MessageId: sent.MessageId})
		check(t, err)
		return got.Message.Headers
	}
	headersOf(t.Context(), &api.SendRequest{Job: c.name})

	t.Setenv("TRACEPARENT", outsideSpan)
	t.Setenv("TRACESTATE", "vendor=1")
	got := headersOf(t.Context(), &api.SendRequest{Job: c.name, Headers: map[string]string{"tracestate": "stray=1"}})
	if !strings.Contains(got["traceparent"], outsideTrace) || got["traceparent"] == outsideSpan || got["tracestate"] != "vendor=1" {
		t.Errorf("the environment comes before the job, but the headers are %v", got)
	}

	unsampled := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})
	inSpan := trace.ContextWithSpanContext(t.Context(), unsampled)
	got = headersOf(inSpan, &api.SendRequest{})
	if !strings.Contains(got["traceparent"], unsampled.TraceID().String()) || !strings.HasSuffix(got["traceparent"], "-00") || len(got) != 1 {
		t.Errorf("the current span comes before the environment, but the headers are %v", got)
	}

	got = headersOf(inSpan, &api.SendRequest{Headers: map[string]string{"traceparent": outsideSpan}})
	if spans := c.spans(); got["traceparent"] != outsideSpan || len(spans) != 3 || spans[2].Trace != outsideTrace {
		t.Errorf("the caller's header comes first, but the headers are %v, and the spans:\n%s", got, spans.Tree())
	}
}

func TestAChildThatIsSentOutsideAHandlerKeepsItsParentsTrace(t *testing.T) {
	c := newTraced(t)
	c.send(&api.SendRequest{})
	taken, err := c.worker.Take(t.Context(), &api.TakeRequest{Queue: c.name})
	check(t, err)
	_, err = c.worker.Send(t.Context(), &api.SendRequest{To: []string{"queue:" + c.name}, ParentFence: taken.Deliveries[0].Fence})
	check(t, err)
	child, err := c.worker.Take(t.Context(), &api.TakeRequest{Queue: c.name})
	check(t, err)
	if got, root := child.Deliveries[0].Headers["traceparent"], c.wantTree("\nsend Q\n")[0]; got != root.TraceParent() {
		t.Errorf("the child has the context %s, not %s", got, root.TraceParent())
	}
}

func TestAnUntracedSendersTaskStartsATraceOfItsOwn(t *testing.T) {
	c := newTraced(t)
	_, token := newAgent(shared)
	c.planner = shared.Connect(token)
	c.send(&api.SendRequest{Job: c.name, Headers: map[string]string{"traceparent": "nonsense"}})
	// This is the worker's, and has nothing to do with the task.
	t.Setenv("TRACEPARENT", outsideSpan)
	stop := c.work(client.Worker{}, func(context.Context, *client.Task) (string, error) { return "", nil })
	c.awaitJob()
	stop()
	c.wantTree("\nqueued Q\n  process Q completed\n")
}

func TestTracingThatIsOffAllocatesNothing(t *testing.T) {
	if allocations := testing.AllocsPerRun(100, client.TraceATask(nil)); allocations != 0 {
		t.Errorf("a task's tracing makes %v allocations", allocations)
	}
}

// One operation is all the tracing of a task with one step. When on, the collector is on loopback.
func BenchmarkTracing(b *testing.B) {
	b.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", testtraces.Start(b).URL)
	on := tracing.FromEnv(func(err error) { b.Error(err) })
	defer on.Flush()
	for name, tracer := range map[string]client.Tracer{"off": nil, "on": on} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for task := client.TraceATask(tracer); b.Loop(); {
				task()
			}
		})
	}
}

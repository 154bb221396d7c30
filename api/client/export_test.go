package client

import (
	"context"

	"github.com/ruchehq/ruche/api"
)

// The intervals that a test may change while no other runs.
var RefreshInterval, WorkerRetryDelay, FeatureCacheTTL = &refreshInterval, &workerRetryDelay, &featureCacheTTL

// UploadRenewalInterval is how often an open upload is renewed. It may be changed in the same way.
var UploadRenewalInterval = &uploadRenewalInterval

// CloseTimeout is how long a report may take once the grace has ended.
const CloseTimeout = closeTimeout

// Endpoints returns the URLs that the client knows, the one in use first.
func (c *Client) Endpoints() (urls []string) {
	for _, e := range c.nodes.all() {
		urls = append(urls, e.url)
	}
	return urls
}

// UnheldTask returns a task that no worker has taken, for calls that must be refused before they send anything.
func (c *Client) UnheldTask() *Task {
	return &Task{lease: &Lease{client: c}}
}

// RenewalTargets returns the URLs that a renewal goes to after this many unanswered ones.
func (l *Lease) RenewalTargets(unanswered int) (urls []string) {
	for _, e := range l.renewalTargets(unanswered) {
		urls = append(urls, e.url)
	}
	return urls
}

// TraceATask returns a function that makes each call which tracing adds to the life of a task with one step.
func TraceATask(tracer Tracer) func() {
	c, ctx := &Client{config: Config{Tracer: tracer}}, context.Background()
	c.features.learn([]string{api.FeatureTracing})
	send, taken := &api.SendRequest{To: []string{"queue:q"}}, &api.Delivery{Recipient: "queue:q"}
	return func() {
		sent, end := traceSends(ctx, c, send)
		end(1, nil)
		taken.Headers = sent.Headers
		attempt := c.startAttempt(taken)
		step := c.startStep(attempt.enter(ctx), "step")
		step.enter(ctx)
		step.use("tokens", 1)
		step.end(api.Outcome_OUTCOME_COMPLETED)
		attempt.end(api.Outcome_OUTCOME_COMPLETED)
	}
}

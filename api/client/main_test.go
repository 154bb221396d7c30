package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// waitTimeout bounds a wait for something that must happen.
const waitTimeout = time.Minute

// shared is a one-node cluster that no test disturbs. The examples, and the tests that need no fault, use it.
var shared *testcluster.Cluster

func TestMain(m *testing.M) {
	tb := &processTB{}
	defer tb.end()
	// Turn off periodic refreshes, so that a client learns about nodes only from its replies.
	*client.RefreshInterval = time.Hour
	shared = testcluster.Start(tb, testcluster.Options{Nodes: 1})
	tb.check(errors.Join(
		os.Setenv("RUCHE_ENDPOINTS", shared.Nodes[0].URL),
		os.Setenv("RUCHE_TOKEN", shared.AddAgent("planner")),
		os.Setenv("READER_TOKEN", shared.AddAgent("reader")),
		os.Setenv("BUILDER_TOKEN", shared.AddAgent("builder")),
		os.Setenv("WORKER_TOKEN", shared.AddAgent("worker")),
		os.Setenv("EDITOR_TOKEN", shared.AddAgent("editor")),
		os.Unsetenv("RUCHE_CA"),
		os.Unsetenv("RUCHE_SWARM"),
	))
	testcluster.Main(m)
}

// processTB is a testing.TB that lives as long as the test process, to own the shared cluster.
type processTB struct {
	testing.TB
	mu       sync.Mutex
	cleanups []func()
}

func (*processTB) Helper()                           {}
func (*processTB) Failed() bool                      { return false }
func (*processTB) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (*processTB) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (*processTB) Errorf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

// Cleanup is called by tests that run in parallel.
func (w *processTB) Cleanup(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cleanups = append(w.cleanups, f)
}

func (w *processTB) TempDir() string {
	dir, err := os.MkdirTemp("", "ruche-client")
	w.check(err)
	w.Cleanup(func() { w.check(os.RemoveAll(dir)) })
	return dir
}

func (w *processTB) check(err error) {
	if err != nil {
		w.Fatal(err)
	}
}

func (w *processTB) end() {
	for _, cleanup := range slices.Backward(w.cleanups) {
		cleanup()
	}
}

var agents atomic.Int64

// newAgent adds an agent whose name no other test, and no earlier run of this one, has used.
func newAgent(c *testcluster.Cluster) (name, token string) {
	name = fmt.Sprint("agent", agents.Add(1))
	return name, c.AddAgent(name)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err error, reason string, applied api.Applied) {
	t.Helper()
	var refusal *api.Error
	if !errors.As(err, &refusal) || refusal.Reason != reason || refusal.Applied != applied {
		t.Fatalf("got %v (%v), want %s (%v)", err, refusal.GetApplied(), reason, applied)
	}
}

// await returns the next value from a channel.
func await[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(waitTimeout):
		t.Fatal("gave up waiting")
	}
	return value
}

// ended waits for a context to end, and returns why it did.
func ended(ctx context.Context, t *testing.T) error {
	t.Helper()
	await(t, ctx.Done())
	return context.Cause(ctx)
}

// setInterval is for tests that are not parallel.
func setInterval(t *testing.T, interval *time.Duration, to time.Duration) {
	was := *interval
	t.Cleanup(func() { *interval = was })
	*interval = to
}

// inBackground runs a call and delivers its error.
func inBackground(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

func create(key string) *api.PutRequest {
	return &api.PutRequest{Key: key, Value: "v", Parent: new(uint64)}
}

// sendWork returns the one delivery of a new task.
func sendWork(t *testing.T, c *client.Client, to string) *api.Delivery {
	t.Helper()
	sent, err := c.Send(t.Context(), &api.SendRequest{To: []string{to}, Body: "task", Work: true})
	check(t, err)
	return sent.Deliveries[0]
}

func openConflicts(t *testing.T, c *client.Client) []*api.Conflict {
	t.Helper()
	listed, err := c.ListConflicts(t.Context(), &api.ListConflictsRequest{})
	check(t, err)
	return listed.Conflicts
}

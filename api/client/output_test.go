package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// follow returns a task's output from an offset to its end, and the number of chunks.
func (c *fixture) follow(task *api.Delivery, offset uint64) (text string, chunks int) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
	defer cancel()
	var all strings.Builder
	for chunk, err := range c.planner.FollowOutput(ctx, &api.ReadOutputRequest{DeliveryId: task.Id, Offset: offset}) {
		check(c.t, err)
		all.WriteString(chunk.Text)
		chunks++
	}
	return all.String(), chunks
}

func TestOutputIsBatchedAndKeepsCharactersWhole(t *testing.T) {
	c := newFixture(t, shared)
	task, text := c.send(&api.SendRequest{Backoff: noBackoff}), strings.Repeat("aé世🐝", 1000)
	c.work(client.Worker{}, func(_ context.Context, task *client.Task) (string, error) {
		if task.Attempt == 1 {
			fmt.Fprint(task.Output(), "caf\xe9 \xf0\x9f")
			return "", errors.New("once more")
		}
		for _, b := range []byte(text) {
			_, _ = task.Output().Write([]byte{b})
		}
		return "", nil
	})
	const first = "caf\uFFFD \uFFFD"
	if got, chunks := c.follow(task, 0); got != first+text || chunks > len(text)/10 {
		t.Errorf("got %.100q, of %d bytes in %d chunks", got, len(got), chunks)
	}
	if got, _ := c.follow(task, uint64(len(first))); got != text {
		t.Errorf("from an offset, got %.100q", got)
	}
}

func TestOutputThatIsRefusedDoesNotFailItsTask(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	for _, test := range []struct {
		limits      *api.Limits
		written     int
		least, most uint64
		reason      string
	}{
		{&api.Limits{BodyBytes: 10_000}, 100_000, 300_000, 300_000, ""},
		{&api.Limits{BodyBytes: 1 << 20, HistoryBytes: 2 << 20}, 2 << 20, 1, 2 << 20, api.ReasonQuotaExceeded},
		{&api.Limits{HistoryBytes: 1 << 30}, 23 << 20, 64<<20 - 2, 64 << 20, api.ReasonTooLarge},
	} {
		_, err := cluster.Operator.SetLimits(t.Context(), &api.SetLimitsRequest{Limits: test.limits})
		check(t, err)
		c := newFixture(t, cluster)
		task := c.send(&api.SendRequest{})
		stop := c.work(client.Worker{}, func(_ context.Context, task *client.Task) (string, error) {
			_, err := io.Copy(task.Output(), io.MultiReader(strings.NewReader(strings.Repeat("世", test.written))))
			return "done", err
		})
		if got := c.want(task, completed, 1, "done").OutputBytes; got < test.least || got > test.most {
			t.Errorf("under %v, %d bytes were kept", test.limits, got)
		}
		if test.reason != "" {
			c.awaitRefusal(test.reason)
		}
		stop()
		if len(c.errors) > 0 {
			t.Errorf("under %v, the worker also reported %v", test.limits, <-c.errors)
		}
	}
}

func testOutputAcrossFaults(t *testing.T, cluster *testcluster.Cluster) {
	c, leader := newFixture(t, cluster), cluster.Leader()
	task, witness := c.send(&api.SendRequest{}), cluster.Connect(cluster.OperatorToken, cluster.Others(leader)[0])
	handle, calls := manualHandler(t)
	stop := c.work(client.Worker{}, handle)
	defer stop()
	call, followed := await(t, calls), make(chan string, 1)
	go func() {
		defer close(followed)
		text, _ := c.follow(task, 0)
		followed <- text
	}()

	// The append applies, and the coordinator stops before its reply is out.
	leader.Clients.MuteAccepted()
	fmt.Fprint(call.Output(), "one ")
	cluster.Eventually("the append to commit", func() bool {
		read, _ := witness.ReadOutput(t.Context(), &api.ReadOutputRequest{DeliveryId: task.Id})
		return read.GetBytes() > 0
	})
	fmt.Fprint(call.Output(), "two ")
	check(t, leader.Stop())
	leader.Clients.Heal()
	defer leader.Start()
	fmt.Fprint(call.Output(), "three")
	call.answer <- nil
	if got := await(t, followed); got != "one two three" {
		t.Errorf("got %q", got)
	}
}

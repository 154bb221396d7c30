package client_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func TestAWorkerServesItsQueuesInTurn(t *testing.T) {
	c := newFixture(t, shared)
	busy, idle, quiet := c.name, c.name+"-idle", c.name+"-quiet"
	for _, queue := range []string{busy, busy, busy, busy, quiet, quiet} {
		sendWork(t, c.planner, "queue:"+queue)
	}
	served := make(chan string, 10)
	c.work(client.Worker{Queues: []string{"queue:" + strings.ToUpper(quiet), idle, busy}},
		func(_ context.Context, task *client.Task) (string, error) {
			served <- task.Queue()
			return "", nil
		})
	var got []string
	for range 6 {
		got = append(got, await(t, served))
	}
	if want := []string{busy, quiet, busy, quiet, busy, busy}; !slices.Equal(got, want) {
		t.Errorf("it served %v, want %v", got, want)
	}
	sendWork(t, c.planner, "queue:"+idle)
	if queue := await(t, served); queue != idle {
		t.Errorf("it woke for %s", queue)
	}
}

func TestQueuesThatCannotBeServedAreRefusedBeforeALeaseIsOpened(t *testing.T) {
	node := startFake(t, hangUp)
	c := node.connect(t, client.Config{})
	err := c.Work(t.Context(), client.Worker{Queues: []string{"a", "b"}}, nil)
	wantRefusal(t, err, api.ReasonUnavailableOperation, notApplied)
	if !strings.Contains(err.Error(), "several queues with one worker needs feature level 2") {
		t.Errorf("the refusal is %v", err)
	}
	wantRefusal(t, c.Work(t.Context(), client.Worker{Queues: []string{""}}, nil), api.ReasonInvalid, notApplied)
	if received := node.received(); len(received) > 0 {
		t.Errorf("the node was sent %v", received)
	}
}

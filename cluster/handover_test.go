package cluster_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// https://github.com/hashicorp/raft/issues/696
func TestTheLeadGoesRoundAndEveryNodeCanLeadAgain(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	for i := range 6 {
		successor := c.Nodes[(i+1)%3]
		for range 2 {
			res, err := c.Operator.TransferCoordinator(t.Context(), &api.TransferCoordinatorRequest{Node: successor.Name})
			if err != nil || res.Header.Coordinator != successor.Name {
				t.Fatalf("the transfer to %s gave %v, %v", successor.Name, res, err)
			}
		}
		writeKeys(t, c.Operator, fmt.Sprint("k", i, "-"), 1)
	}
	dead := c.Others(c.Leader())[0]
	stop(t, dead)
	for _, unfit := range []*testcluster.Node{dead, c.Join()} {
		_, err := c.Operator.TransferCoordinator(t.Context(), &api.TransferCoordinatorRequest{Node: unfit.Name})
		if api.ReasonOf(err) != api.ReasonUnsafeChange {
			t.Errorf("the transfer to %s gave %v", unfit.Name, err)
		}
	}
}

func TestADrainingLeaderHandsOverAndLeavesNoOutcomeUnknown(t *testing.T) {
	// It is not parallel, because a handover has only 2 seconds. Raft itself allows it one election timeout.
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Drain: true, ElectionTimeout: 2 * time.Second})
	token, leader := c.AddAgent("alice"), c.Leader()
	node, epoch := leader.Running, leader.Running.Header().Epoch
	waiting := submitToLeader(t, c, token, &api.FetchRequest{Wait: durationpb.New(time.Minute)})
	var (
		writers sync.WaitGroup
		written atomic.Int64
	)
	for writer := range 8 {
		writers.Go(func() {
			for i := 0; ; i++ {
				replies := submitTo(t, node, token, create(fmt.Sprint(writer, "-", i), ""))
				if replies == nil {
					return
				}
				if reply := <-replies; reply.Err == nil {
					written.Add(1)
				} else if reply.Err.Reason != api.ReasonNoCoordinator {
					t.Errorf("a write got %v", reply.Err)
				}
			}
		})
	}
	c.Eventually("some writes", func() bool { return written.Load() > 50 })
	stop(t, leader)
	writers.Wait()
	// Its own state shows that the next epoch began while it still ran.
	if header := node.Header(); header.Epoch <= epoch || header.Coordinator == leader.Name {
		t.Errorf("it stopped in epoch %d, at %v", epoch, header)
	}
	if reply := <-waiting; reply.Err.GetReason() != api.ReasonNoCoordinator {
		t.Errorf("the wait got %v", reply)
	}
}

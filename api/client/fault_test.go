package client_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// These share one cluster, and each leaves it healthy for the next. A cluster each would starve their elections on a busy machine.
func TestThreeNodes(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 3})
	for _, test := range []struct {
		name string
		run  func(*testing.T, *testcluster.Cluster)
	}{
		{"a lost reply has one effect", testLostReply},
		{"32 takers have one winner", testOneWinner},
		{"a worker that is cut off stops first", testCutOffWorker},
		{"a watch has no gap across a leader's stop", testWatchAcrossStop},
		{"a leader's stop disturbs no handler", testWorkerAcrossStop},
		{"a completion whose reply is lost has one follow-up", testOnCompleteAcrossLostReply},
		{"a cut-off worker's usage is counted once", testUsageOfACutOffWorker},
		{"a tree survives a killed coordinator", testTreeAcrossAKilledCoordinator},
		{"an attachment survives a lost reply and two elections", testAttachmentAcrossFaults},
		{"output has no gap or repeat across a lost reply and an election", testOutputAcrossFaults},
		{"paging survives a lost reply and a restart", testPaging},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, cluster) })
		cluster.AwaitHealthy()
	}
}

// The forwarded case is rqlite/rqlite#1628.
func testLostReply(t *testing.T, cluster *testcluster.Cluster) {
	for _, hop := range []string{"leader to client", "leader to follower", "follower to client"} {
		key, token := newAgent(cluster)
		leader := cluster.Leader()
		others := cluster.Others(leader)
		via, witness, gate := others[0], leader, others[0].Clients
		switch hop {
		case "leader to client":
			via, witness, gate = leader, others[0], leader.Clients
		case "leader to follower":
			gate = leader.Peers
		}
		// The first write must open the swarm's link to the leader, since none can be opened through a muted gate.
		via.AwaitToken(token)
		c, observer := cluster.Connect(token, via), cluster.Connect(token, witness)
		before, err := c.Put(t.Context(), create(key))
		check(t, err)

		gate.MuteAccepted()
		var put *api.PutResponse
		done := inBackground(func() (err error) {
			put, err = c.Put(t.Context(), &api.PutRequest{Key: key, Value: hop, Parent: &before.Entry.Revision})
			return err
		})
		var stored *api.GetResponse
		cluster.Eventually("the write to commit", func() bool {
			stored, _ = observer.Get(t.Context(), &api.GetRequest{Key: key})
			return stored.GetEntry().GetValue() == hop
		})
		gate.Heal()
		check(t, await(t, done))
		// After an election, the reply may have come another way.
		if put.Entry.Revision != stored.Entry.Revision || !put.Header.Replayed && put.Header.Epoch == before.Header.Epoch {
			t.Errorf("%s: got %v, want a replay of revision %d", hop, put, stored.Entry.Revision)
		}
		if open := openConflicts(t, c); len(open) > 0 {
			t.Errorf("%s: the write conflicted with itself: %v", hop, open)
		}
	}
}

// This is gastownhall/beads#4657.
func testOneWinner(t *testing.T, cluster *testcluster.Cluster) {
	name, token := newAgent(cluster)
	task := sendWork(t, cluster.Operator, name)
	var (
		winners atomic.Int64
		running sync.WaitGroup
	)
	start := make(chan struct{})
	for i := range 32 {
		c := cluster.Connect(token, cluster.Nodes[i%3])
		running.Go(func() {
			defer c.Close()
			<-start
			// Half name the task, and half ask for whatever there is.
			taken, err := c.Take(t.Context(), &api.TakeRequest{DeliveryId: task.Id * uint64(i%2)})
			if err != nil {
				t.Error(err)
			}
			winners.Add(int64(len(taken.GetDeliveries())))
		})
	}
	close(start)
	running.Wait()
	if winners.Load() != 1 {
		t.Errorf("%d takers won", winners.Load())
	}
}

func testCutOffWorker(t *testing.T, cluster *testcluster.Cluster) {
	name, token := newAgent(cluster)
	via := cluster.Others(cluster.Leader())[0]
	c := cluster.Connect(token, via)
	lease, task := working(t, c, name)
	via.Clients.Cut()
	again := takeNext(t, cluster.Connect(token).Take)
	if cause := context.Cause(lease.Holding(task.Fence)); again.Id != task.Id || !errors.Is(cause, client.ErrLapsed) {
		t.Errorf("another took %v while the holder's context had cause %v", again, cause)
	}
	via.Clients.Heal()
	wantRefusal(t, awaitPermanentEnd(t, lease), api.ReasonLeaseExpired, notApplied)
	wantRefusal(t, complete(t, c, task), api.ReasonStaleFence, notApplied)
}

func testWatchAcrossStop(t *testing.T, cluster *testcluster.Cluster) {
	const writes = 60
	prefix, token := newAgent(cluster)
	writer, watcher := cluster.Connect(token), cluster.Connect(token)
	from := cluster.Status().Header.Revision
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	// The writer keeps a little ahead of the watcher, so that both are busy when the leader stops.
	ahead := make(chan struct{}, 5)
	wrote := inBackground(func() error {
		for i := range writes {
			ahead <- struct{}{}
			if _, err := writer.Put(ctx, create(fmt.Sprint(prefix, "/", i))); err != nil {
				return err
			}
		}
		return nil
	})
	seen := 0
	for event, err := range watcher.Watch(ctx, &api.WatchRequest{AfterRevision: &from, KeyPrefix: prefix + "/"}) {
		check(t, err)
		if event.Key != fmt.Sprint(prefix, "/", seen) {
			t.Fatalf("event %d is %v", seen, event)
		}
		<-ahead
		seen++
		if seen == writes {
			break
		} else if seen == writes/2 {
			leader := cluster.Leader()
			check(t, leader.Stop())
			defer leader.Start()
		}
	}
	check(t, await(t, wrote))
}

// This is anthropics/claude-code#63684.
func testPaging(t *testing.T, cluster *testcluster.Cluster) {
	const messages, page = 2000, 20
	name, token := newAgent(cluster)
	for first := 0; first < messages; first += 500 {
		batch := &api.CommitRequest{}
		for i := range 500 {
			send := &api.SendRequest{To: []string{name}, Body: strconv.Itoa(first + i)}
			batch.Steps = append(batch.Steps, &api.Step{Step: &api.Step_Send{Send: send}})
		}
		_, err := cluster.Operator.Commit(t.Context(), batch)
		check(t, err)
	}
	c := cluster.Connect(token)
	fetch := func(next int) (ids []uint64) {
		fetched, err := c.Fetch(t.Context(), &api.FetchRequest{Limit: page})
		check(t, err)
		if len(fetched.Deliveries) != min(page, messages-next) {
			t.Fatalf("after %d messages, a page has %d", next, len(fetched.Deliveries))
		}
		for i, d := range fetched.Deliveries {
			if d.Body != strconv.Itoa(next+i) || d.State != api.DeliveryState_DELIVERY_STATE_DELIVERED {
				t.Fatalf("message %d is %v", next+i, d)
			}
			ids = append(ids, d.Id)
		}
		return ids
	}
	for next := 0; next < messages; next += page {
		switch next {
		case messages / 4:
			// The reader never acts on this reply.
			fetch(next)
		case messages / 2:
			// The reader and every node restart with a page fetched and not acknowledged.
			fetch(next)
			c.Close()
			for _, n := range cluster.Nodes {
				check(t, n.Stop())
			}
			for _, n := range cluster.Nodes {
				n.Start()
			}
			c = cluster.Connect(token)
		}
		_, err := c.Mark(t.Context(), &api.MarkRequest{
			DeliveryIds: fetch(next), State: api.DeliveryState_DELIVERY_STATE_ACKNOWLEDGED, AdvanceCursor: true,
		})
		check(t, err)
	}
	fetch(messages)
}

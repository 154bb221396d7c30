package cluster

import (
	"slices"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/fair"
	"github.com/ruchehq/ruche/internal/store"
)

func callOf(swarm string, bytes int) *call {
	return &call{Request: &fsm.Request{Bytes: bytes, Command: &store.Command{}}, swarm: swarm}
}

func mustAdd(t *testing.T, q *queue, c *call) *call {
	t.Helper()
	if refusal := q.add(c); refusal != nil {
		t.Fatal(refusal)
	}
	return c
}

// runEntry does with a batch what the state machine and the proposer would, and returns the calls that ran.
func runEntry(q *queue, batch []*call, cost func(*call) int) []*call {
	spent, ran := 0, 0
	for ; ran < len(batch) && spent < fsm.EntryBudget; ran++ {
		spent += batch[ran].charge(fsm.Result{Cost: cost(batch[ran])})
	}
	q.putBack(batch[ran:])
	return batch[:ran]
}

func TestAFullLaneRefusesOnlyItsOwnSwarm(t *testing.T) {
	for _, priority := range []bool{false, true} {
		for _, size := range []int{0, 1 << 20} {
			q := newQueue(nil)
			var refusal *api.Error
			queued := -1
			for ; refusal == nil && queued <= maxLaneBytes/minQueuedBytes; queued++ {
				flood := callOf("flood", size)
				flood.priority = priority
				refusal = q.add(flood)
			}
			if refusal.GetReason() != api.ReasonOverloaded || queued*size > maxLaneBytes {
				t.Fatalf("%d calls of %d bytes ended with %v", queued, size, refusal)
			}
			neighbour, otherLane := callOf("neighbour", 0), callOf("flood", 0)
			neighbour.priority, otherLane.priority = priority, !priority
			mustAdd(t, q, neighbour)
			mustAdd(t, q, otherLane)
			first := runEntry(q, q.take(false), func(c *call) int { return 1 + c.Bytes })
			second := q.take(false)
			if !slices.Contains(first, otherLane) || !slices.Contains(slices.Concat(first, second), neighbour) {
				t.Fatalf("a call is behind the flood's %d of %d bytes", queued, size)
			}
			if (len(first)-3)*(size+callBytes) >= maxBatchBytes || !first[0].priority {
				t.Fatalf("the batch has %d calls, or does not start with a renewal", len(first))
			}
			if out := len(q.close()) + len(first) + len(second); out != queued+2 {
				t.Fatalf("%d calls went in and %d came out", queued+2, out)
			}
		}
	}
}

func TestDeferredCallsKeepTheirOrderAndAreSeldomLoggedAgain(t *testing.T) {
	const calls = 3000
	for name, costlyEvery := range map[string]int{"all costly": 1, "every other": 2, "a few": 50} {
		q := newQueue(nil)
		var sent, ran []*call
		costs := map[*call]int{}
		for i := range calls {
			c := mustAdd(t, q, callOf("swarm", 100))
			sent, costs[c] = append(sent, c), 1000
			if i%costlyEvery == 0 {
				costs[c] = fsm.EntryBudget
			}
		}
		logged := 0
		for q.length() > 0 {
			batch := q.take(false)
			logged += len(batch)
			ran = append(ran, runEntry(q, batch, func(c *call) int { return costs[c] })...)
		}
		if !slices.Equal(ran, sent) || logged > 3*calls {
			t.Errorf("%s: %d of %d calls ran, perhaps out of order, and %d were logged", name, len(ran), calls, logged)
		}
	}
}

func TestACheapSwarmRunsAheadOfCostlyOnesWhichTakeTurns(t *testing.T) {
	q := newQueue(nil)
	for range 100 {
		mustAdd(t, q, callOf("a", 0))
		q.addWoken(callOf("b", 0))
	}
	cost := func(c *call) int {
		if c.swarm == "cheap" {
			return 1000
		}
		return 2 * fsm.EntryBudget
	}
	ran := map[string]int{}
	for entry := range 42 {
		// Each costly swarm has shown its cost by then.
		for i := 0; i < 200 && entry >= 2; i++ {
			mustAdd(t, q, callOf("cheap", 0))
		}
		for _, c := range runEntry(q, q.take(false), cost) {
			ran[c.swarm]++
		}
	}
	if ran["cheap"] != 40*200 || ran["a"] != 21 || ran["b"] != 21 {
		t.Errorf("these ran: %v", ran)
	}
}

func TestASwarmWithUnreadRepliesRunsOnlyRenewals(t *testing.T) {
	replies := fair.NewBudget(maxReplyBytes)
	q := newQueue(replies)
	replies.Add("slow", maxReplyBytes)
	renewal := callOf("slow", 0)
	renewal.priority = true
	held, neighbour := mustAdd(t, q, callOf("slow", 0)), mustAdd(t, q, callOf("neighbour", 0))
	mustAdd(t, q, renewal)
	<-q.notify
	if batch := q.take(false); !slices.Equal(batch, []*call{renewal, neighbour}) || len(q.notify) > 0 {
		t.Fatalf("the batch has %d calls, or the queue asks for another", len(batch))
	}
	replies.Remove("slow", maxReplyBytes)
	if len(q.notify) == 0 || !slices.Equal(q.take(false), []*call{held}) {
		t.Fatal("the call did not go on once there was room")
	}
}

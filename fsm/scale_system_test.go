//go:build system

package fsm

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// Each of these tests takes seconds to build or restore a large state.

// drainBounded ticks while anything is overdue.
func (w *world) drainBounded() {
	w.t.Helper()
	for w.nextTimer() == 0 {
		w.checkCost("a tick", func() (request, all int) { return 0, w.apply(w.epoch, w.newBatch()).Cost })
	}
}

func TestSystemEveryOperationKeepsToTheBudgetOnALargeState(t *testing.T) {
	const rounds, triesEach = 3, 3
	for seed := range uint64(rounds) {
		w, random := largeWorld(t), rand.New(rand.NewPCG(seed, 0))
		names := slices.Sorted(maps.Keys(operations))
		random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		// Reads come first, while everything is still there, and again beside the cleanups.
		reads := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !operations[name].read })
		for _, name := range slices.Concat(reads, names) {
			for range triesEach {
				text := callerOf(operations[name], random.IntN) + " " + name + " " + choose(recipes[name].fields, random.IntN)
				if err := w.bounded(text).Err; err.GetReason() == api.ReasonTooLarge && strings.Contains(err.Message, "more work") {
					t.Errorf("%s is a small request, and got %v", text, err)
				}
			}
		}
		// Everything that can run out then does, all at once.
		for range 2 {
			w.clock, w.wall = w.clock+year, w.wall.Add(year)
			w.checkCost("a year", func() (request, all int) { return 0, w.apply(w.epoch, w.newBatch()).Cost })
			w.drainBounded()
		}
	}
}

// Each of these is too large for one entry. The check runs in the entry after it, and again once all is cleaned up.
func TestSystemLargeOperationsTakeEffectAtOnce(t *testing.T) {
	for operation, test := range map[string]struct {
		check, reason string
		left          func(*machine) int
	}{
		"operator RevokeAgent name=b": {"b Fetch", api.ReasonUnauthenticated, func(m *machine) int {
			return m.unfinished.Count(name{defaultSwarm, "b"})
		}},
		"operator RevokeAgent name=c remove=true": {"a Send to=c", api.ReasonUnknownRecipient, func(m *machine) int {
			return m.leasesOf.Count(name{defaultSwarm, "c"})
		}},
		"a Cancel queue=q": {"a Finish deliveryId=$work fence=$fence outcome=completed", api.ReasonStaleFence, func(m *machine) int {
			return m.unfinished.Count(name{defaultSwarm, "queue:q"})
		}},
		"a Cancel job=j": {"a Progress deliveryId=$work fence=$fence", api.ReasonStaleFence, func(m *machine) int {
			return m.unfinished.Count(name{defaultSwarm, "a/j"})
		}},
		"a CloseLease leaseId=$lease": {"a Put key=new parent=0 fences=$fence", api.ReasonStaleFence, func(m *machine) int {
			return m.workOf.Count(name{defaultSwarm, "a"})
		}},
		"a OpenLease takeover=$lease": {"a RenewLease leaseId=$lease", api.ReasonLeaseExpired, func(m *machine) int {
			return m.workOf.Count(name{defaultSwarm, "a"})
		}},
		"operator RemoveSwarm name=default confirm=default": {"a GetCaller", api.ReasonUnauthenticated, func(m *machine) int {
			return int(m.usage[defaultSwarm].state) + m.leases.Len() + m.edges.Len() + m.inboxes.Len() - 2
		}},
	} {
		t.Run(operation, func(t *testing.T) {
			w := largeWorld(t)
			if err := w.bounded(operation).Err; err != nil || test.left(w.m) == 0 {
				t.Fatalf("got %v, and %d is left for later entries", err, test.left(w.m))
			}
			if err := w.bounded(test.check).Err; err.GetReason() != test.reason {
				t.Errorf("%s got %v at once, want %s", test.check, err, test.reason)
			}
			// A restart in the middle loses nothing.
			w.m = restored(t, w.m)
			w.drainBounded()
			if err := w.bounded(test.check).Err; err.GetReason() != test.reason || test.left(w.m) != 0 {
				t.Errorf("%s got %v in the end, and %d is left", test.check, err, test.left(w.m))
			}
		})
	}
}

func TestSystemNobodyTakesWorkWhoseCancellationIsPending(t *testing.T) {
	w := largeWorld(t)
	if got := w.must("a Cancel job=j").(*api.CancelResponse); got.Cancelled != largeCount || got.More {
		t.Fatalf("got %v", got)
	}
	fresh := w.must("a Send to=queue:q job=j priority=-1").(*api.SendResponse).Deliveries[0].Id
	if err := w.bounded("a Requeue job=j states=cancelled").Err; err.GetReason() != api.ReasonOverloaded {
		t.Errorf("a requeue in the middle got %v", err)
	}
	var taken []*api.Delivery
	for len(taken) == 0 {
		taken = w.must("b Take queue=q limit=10").(*api.TakeResponse).Deliveries
	}
	if len(taken) != 1 || taken[0].Id != fresh {
		t.Errorf("took %v, want only what was sent after the cancel", taken)
	}
}

// The budget must never refuse what the documented limits allow.
func TestSystemRequestsAtTheLimitsFit(t *testing.T) {
	w := largeWorld(t)
	if held := w.must("a OpenLease takeover=$lease inherit=true").(*api.OpenLeaseResponse).Holdings; len(held) != 1000 {
		t.Errorf("inherited %d claims; the tasks had one attempt each", len(held))
	}
	w = newWorld(t)
	var agents, after strings.Builder
	for i := range defaultRecipients {
		fmt.Fprintf(&agents, "{name=m%d tokenHash=#m%[1]d groups=all}", i)
	}
	w.must("operator ApplyWorkload workload={record=r agents=[" + strings.Replace(agents.String(), " groups=all", "", 2) + "]}")
	w.addAgents("", "a")
	w.must("a Send to=[m0 m1 group:all] work=true job=j -> $m=messageId")
	w.must("a Cancel messageId=$m")
	w.drainBounded()
	if got := w.must("a Requeue messageId=$m").(*api.RequeueResponse).Requeued; got != defaultRecipients {
		t.Errorf("requeued %d", got)
	}
	w.repeat("a Commit", maxHoldings, 1000, always("{send={to=queue:q job=k}}"))
	w.must("a OpenLease -> $l=id")
	for range maxHoldings / 1000 {
		for _, d := range w.must("a Take queue=q limit=1000 leaseId=$l").(*api.TakeResponse).Deliveries {
			fmt.Fprint(&after, d.MessageId, " ")
		}
	}
	w.must("a Send to=[m0 m1 group:all] job=j after=[" + after.String() + "]")
	if held := w.must("a OpenLease takeover=$l inherit=true").(*api.OpenLeaseResponse).Holdings; len(held) != maxHoldings {
		t.Errorf("inherited %d", len(held))
	}
}

func TestSystemARequestOverItsBudgetChangesNothing(t *testing.T) {
	w := largeWorld(t)
	var after strings.Builder
	for _, id := range w.m.unfinishedIn.IDs(defaultSwarm)[:1000] {
		fmt.Fprint(&after, id, " ")
	}
	edges, revision := w.m.edges.Len(), w.m.root.Revision
	// Each send is within every limit. Together they would make 100,000 edges.
	err := w.bounded("a Commit steps=[" + strings.Repeat("{send={to=b after=["+after.String()+"]}}", 100) + "]").Err
	if err.GetReason() != api.ReasonTooLarge || w.m.edges.Len() != edges || w.m.root.Revision != revision {
		t.Errorf("got %v, with %d new edges", err, w.m.edges.Len()-edges)
	}
}

func TestSystemAnEntryLeavesWhatDoesNotFitToTheNext(t *testing.T) {
	w := largeWorld(t)
	broadcast := w.command("c Send to=group:team call={client=c sequence=1 born=$now}")
	commands := []*store.Command{broadcast}
	for range 20 {
		commands = append(commands, w.command("c Send to=group:team"))
	}
	last := w.command("a Put key=new parent=0 call={client=c sequence=1 born=$now}")
	applied := w.apply(w.epoch, w.newBatch(append(commands, last)...))
	ran := slices.IndexFunc(applied.Results, func(r Result) bool { return r.Deferred })
	if ran < 1 || !applied.Results[len(commands)].Deferred || applied.Cost > EntryBudget+applied.Results[0].Cost {
		t.Fatalf("%d commands ran, at a cost of %d", ran, applied.Cost)
	}
	if result := w.apply(w.epoch, w.newBatch(last)).Results[0]; result.Err != nil || result.Replayed || result.Deferred {
		t.Errorf("the command that was put off then got %v", result)
	}
}

func TestSystemWaitingForABroadcastCostsARecipientWhatItCostsTheSender(t *testing.T) {
	w := largeWorld(t)
	commit := " Commit steps=[" + strings.Repeat("{send={to=a after=$other}}", 1000) + "]"
	w.addAgents("", "reviewer")
	w.must("operator UpdateAgent name=reviewer addGrants={action=review pattern=agent:member-999}")
	sender := w.bounded("c" + commit)
	// A reviewer has to look through the recipients, but only once.
	for caller, extra := range map[string]int{"member-999": 0, "reviewer": 2 * 2000 * table.ReadCost} {
		if got := w.bounded(caller + commit); got.Err != nil || sender.Err != nil || got.Cost > sender.Cost*101/100+extra {
			t.Errorf("%s: %v at a cost of %d, and the sender's is %d", caller, got.Err, got.Cost, sender.Cost)
		}
	}
}

func TestSystemAClaimCostsNoMoreBesideThousands(t *testing.T) {
	const claim = "c Claim resources={resource=path:**/another.go}"
	few := newWorld(t)
	few.addAgents("", "c")
	w := largeWorld(t)
	w.must("a CloseLease leaseId=$lease")
	w.drainBounded()
	if alone, beside := few.bounded(claim), w.bounded(claim); beside.Err != nil || beside.Cost > 2*alone.Cost {
		t.Errorf("it costs %d alone, and %d beside 5,000: %v", alone.Cost, beside.Cost, beside.Err)
	}
}

func TestSystemLeaseIsDeadBeforeItIsSwept(t *testing.T) {
	const held = 4000
	for call, want := range map[string]string{
		"bob RenewLease leaseId=$l":                           api.ReasonLeaseExpired,
		"bob Finish deliveryId=$d fence=$f outcome=completed": api.ReasonStaleFence,
		"bob Put key=k parent=0 fences=$f":                    api.ReasonStaleFence,
		"bob Take deliveryId=$d -> $again=fence":              "",
		"bob OpenLease":                                       "",
	} {
		w := newWorld(t)
		w.addAgents("", "bob")
		w.must("bob OpenLease ttl=1s -> $l=id")
		for range held / 1000 {
			w.must("bob Commit steps=[" + strings.Repeat("{send={to=bob work=true}}", 1000) + "]")
			last := w.must("bob Take limit=1000 leaseId=$l").(*api.TakeResponse).Deliveries[999]
			w.labels["$d"], w.labels["$f"] = last.Id, last.Fence
		}
		w.advance(time.Second)
		if w.m.held.Count(w.labels["$l"]) != held-sweepBudget || w.nextTimer() != 0 {
			t.Fatal("one entry must release its budget, and leave the rest due at once")
		}
		w.renewTwin()
		if err := w.try(call).Err; err.GetReason() != want {
			t.Errorf("%s: got %v, want %q", call, err, want)
		}
		w.advance(0)
		w.advance(0)
		if w.m.leases.Get(w.labels["$l"]) != nil {
			t.Errorf("%s: the sweep did not finish", call)
		}
		w.checkTwin()
	}
}

func TestSystemALargeJobIsRequeuedAndDroppedInSteps(t *testing.T) {
	const size = 10 * sweepBudget
	w := newWorld(t)
	w.addAgents("", "alice")
	w.must("alice Send to=queue:q job=j step=0")
	w.sendMany(size, func(i int) string { return fmt.Sprintf("to=queue:q job=j step=%d afterSteps=%d", i+1, i/2) })
	w.must("alice Take queue=q -> $d=id $f=fence")
	w.must("alice Finish deliveryId=$d fence=$f outcome=failed")
	// The requeue comes while the failure is still propagating.
	w.must("alice Requeue job=j")
	w.drain()
	wantCounts(t, w.counts(), &api.Counts{Ready: 1, Blocked: size, Total: size + 1})

	w.must("alice Cancel job=j")
	w.drain()
	calls := 0
	for page := (&api.RequeueResponse{More: true}); page.More; calls++ {
		page = w.must(fmt.Sprintf("alice Requeue job=j states=cancelled pageToken=%q", page.NextPageToken)).(*api.RequeueResponse)
	}
	w.drain()
	if calls < 2 {
		t.Errorf("%d call requeued them all", calls)
	}
	wantCounts(t, w.counts(), &api.Counts{Ready: 1, Blocked: size, Total: size + 1})

	w.must("alice Cancel job=j")
	w.drain()
	w.advance(30 * day)
	w.renewTwin()
	for call, want := range map[string]string{
		"alice GetJob job=j": api.ReasonNotFound,
		"alice Send to=queue:q job=j step=0 call={client=c sequence=1 born=$now}": api.ReasonOverloaded,
	} {
		if err := w.try(call).Err; err.GetReason() != want {
			t.Errorf("while it is dropped, %s got %v", call, err)
		}
	}
	w.drain()
	w.must("alice Send to=queue:q job=j step=0 call={client=c sequence=1 born=$now}")
	wantCounts(t, w.counts(), &api.Counts{Ready: 1, Total: 1})
	w.checkTwin()
}

func TestSystemACancelCoversDependantsThatAreStillBeingRestored(t *testing.T) {
	for selector, cancelled := range map[string]uint64{
		"job=k sender=a": fanOut, "queue=r": fanOut, "messageId=$last": 1, "deliveryId=$lastDelivery": 1,
	} {
		t.Run(selector, func(t *testing.T) {
			w := restoringWorld(t)
			w.must("operator Cancel " + selector)
			w.drain()
			wantCounts(t, w.countsOfJob("k"), &api.Counts{Cancelled: cancelled, Blocked: fanOut - cancelled, Total: fanOut})
		})
	}
}

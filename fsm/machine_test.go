package fsm

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

func (w *world) command(text string) *store.Command {
	w.t.Helper()
	r, err := w.parse(text).prepare()
	if err != nil {
		w.t.Fatalf("%.200s: %v", text, err)
	}
	return r.Command
}

// A snapshot taken as the replica stops must not claim an entry that it half applied.
func TestUnreadableBatchLeavesNoTrace(t *testing.T) {
	w := populated(t)
	want, put := digestOf(t, w.m), w.command("a Put key=new parent=0")
	for name, batch := range map[string]*store.Batch{
		"later format":    {Format: store.Format + 1, Epoch: 1, Commands: []*store.Command{put}},
		"unknown command": w.newBatch(put, &store.Command{Operation: "Teleport"}),
		"logged read":     w.newBatch(put, &store.Command{Operation: "Get"}),
		"broken request":  w.newBatch(put, &store.Command{Operation: "Put", Request: []byte{0xff}}),
	} {
		if _, err := w.m.Apply(w.index+1, 1, batch); err == nil || digestOf(t, w.m) != want {
			t.Fatalf("%s: applied in whole or in part (%v)", name, err)
		}
	}
}

func TestCommandsOfABatchStandAlone(t *testing.T) {
	w := populated(t)
	w.renewTwin()
	first := w.command("a Put key=one parent=0 idempotencyKey=one")
	results := w.apply(1, w.newBatch(
		first,
		w.command("b Commit steps=[{put={key=two parent=0}} {send={to=zed}}]"),
		first,
		w.command("b Put key=two parent=0"),
		w.command("operator RevokeAgent name=b"),
		w.command("b Put key=three parent=0"),
	)).Results
	var got []string
	for _, result := range results {
		got = append(got, result.Err.GetReason())
	}
	want := []string{"", api.ReasonUnknownRecipient, "", "", "", api.ReasonUnauthenticated}
	if !slices.Equal(got, want) || !results[2].Replayed {
		t.Errorf("got %q, want %q with the third replayed", got, want)
	}
	w.must("a Get key=one")
	w.checkTwin()
}

// CLUSTER_CHANGED would make the client give up, and the node is only new.
func TestEmptyReplicaDoesNotClaimAnotherCluster(t *testing.T) {
	r, _ := newWorld(t).parse("a Get key=k stale=true clusterId=hive").prepare()
	if err := newMachine(nil).Read(r, Time{}, false).Err; err.GetReason() != api.ReasonNoCoordinator {
		t.Errorf("got %v, want NO_COORDINATOR", err)
	}
}

func TestAdmitKeepsUnknownCallersOutOfTheLog(t *testing.T) {
	w := populated(t)
	for caller, want := range map[string]string{
		"a": "", "operator": api.ReasonForbidden, "invite": api.ReasonUnauthenticated, "nobody": api.ReasonUnauthenticated,
	} {
		r, _ := w.parse(caller + " Fetch").prepare()
		if err := w.m.Admit(r); err.GetReason() != want {
			t.Errorf("%s: got %v, want %q", caller, err, want)
		}
	}
}

func TestWaitingWatchKeepsItsPlace(t *testing.T) {
	w := populated(t)
	r, _ := w.parse("a ListEvents keyPrefix=mine wait=1s").prepare()
	w.must("operator SetLimits limits={eventBytes=1}")
	// Each of these compacts the one before, which the watcher has already passed.
	for _, key := range []string{"other-1", "other-2", "mine"} {
		if result := w.m.Read(r, Time{}, true); result.WaitOn == nil {
			t.Fatalf("before %s: got %v, want a wait", key, result)
		}
		w.must("a Put parent=0 key=" + key)
	}
	answer := answerOf("ListEvents", w.m.Read(r, Time{}, true))
	if reply, _ := answer.(*api.ListEventsResponse); len(reply.GetEvents()) != 1 || reply.Events[0].Key != "mine" {
		t.Errorf("got %v, want the one event", answer)
	}
}

// FuzzApply requires that no request panics, stops a replica, or leaves state that a snapshot loses.
func FuzzApply(f *testing.F) {
	callers := []string{"a", "b", "red/a", "operator", "invite", "enrolment", "node:n1", "nobody"}
	seed := populated(f)
	for _, name := range slices.Sorted(maps.Keys(operations)) {
		for _, pick := range []func(int) int{func(int) int { return 0 }, func(n int) int { return n - 1 }} {
			caller := callerOf(operations[name], func(int) int { return 0 })
			seed.aim(caller, pick)
			l := seed.parse(caller + " " + name + " " + choose(recipes[name].fields, pick))
			f.Add(name, uint8(slices.Index(callers, caller)), l.payload)
		}
	}
	f.Fuzz(func(t *testing.T, operation string, caller uint8, payload []byte) {
		w := populated(t)
		w.renewTwin()
		a := attempt{caller: callers[int(caller)%len(callers)], operation: operation, payload: payload}
		// The second time may be a replay.
		for range 2 {
			if err := w.send(a).Err; err != nil && (err.Reason == "" || err.Message == "" || len(encode(err)) == 0) {
				t.Fatalf("the refusal is incomplete: %v", err)
			}
		}
		w.renewTwin()
		w.advance(10 * year)
		w.checkTwin()
	})
}

func TestAReadGoesByThePresentTime(t *testing.T) {
	w := populated(t)
	w.must("operator RotateToken name=a tokenHash=#new grace=1m")
	before := digestOf(t, w.m)
	r, _ := w.parse("a Get key=k1 stale=true").prepare()
	for after, want := range map[time.Duration]string{59 * time.Second: "", time.Minute: api.ReasonUnauthenticated} {
		now := Time{WallMs: w.wall.Add(after).UnixMilli()}
		if err := w.m.Read(r, now, false).Err; err.GetReason() != want || w.m.IsValidCredential(credentialOf("a"), now) != (want == "") {
			t.Errorf("after %v, with no entry since, got %v", after, err)
		}
	}
	if digestOf(t, w.m) != before {
		t.Error("a read changed the state")
	}
}

func TestFinishedWorkNeedsNoEntryUntilItsRetentionEnds(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a")
	w.must("a Send to=a -> $d=id")
	w.must("a Mark deliveryIds=$d state=acknowledged")
	if onClusterClock, onCalendar := w.m.Due(Time{Elapsed: day}); onClusterClock != Never || onCalendar != 29*day {
		t.Errorf("the next timers are due in %v and %v", onClusterClock, onCalendar)
	}
}

func TestAddsDataCoversAllThatStoresMuch(t *testing.T) {
	w := populated(t)
	for text, want := range map[string]bool{
		"a Progress checkpoint=x":                        true,
		"a Finish result=x*5000":                         true,
		"a Commit steps={progress={checkpoint=x}}":       true,
		"a ResolveConflict value=x*5000":                 true,
		"operator ApplyWorkload":                         true,
		"a Progress note=x":                              false,
		"a Commit steps=[{finish={result=x}} {take={}}]": false,
		"a Purge job=j":                                  false,
	} {
		if r, _ := w.parse(text).prepare(); w.m.AddsData(r) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

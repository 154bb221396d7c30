package fsm

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// These are the stories that are too long to write out.

// https://github.com/anthropics/claude-code/issues/63684
func TestLongInboxHasNoGap(t *testing.T) {
	const count = 2000
	w := newWorld(t)
	w.addAgents("", "alice", "bob")
	for i := range count {
		w.must(fmt.Sprintf("alice Send to=bob body=%d", i))
	}
	for next := 0; next < count; {
		if next == count/2 {
			// This page's reply is lost, and the cluster restarts.
			w.must("bob Fetch limit=20")
			w.m = restored(t, w.m)
		}
		page := w.must("bob Fetch limit=20").(*api.FetchResponse).Deliveries
		if len(page) != 20 {
			t.Fatalf("the page after %d has %d deliveries", next, len(page))
		}
		for _, d := range page {
			if d.Body != strconv.Itoa(next) || d.State != stateDelivered {
				t.Fatalf("got %v, want message %d, delivered", d, next)
			}
			next++
		}
		w.must(fmt.Sprintf("bob AdvanceCursor sequence=%d", page[19].Sequence))
	}
}

func TestTimersKeepPaceWithFullEntries(t *testing.T) {
	const sends = 3 * sweepBudget
	w := newWorld(t)
	w.addAgents("", "a")
	w.must("operator SetLimits limits={retention=1s}")
	r, _ := w.parse("a Send to=queue:q expiresIn=1s").prepare()
	for range 6 {
		w.clock, w.wall = w.clock+time.Second, w.wall.Add(time.Second)
		w.apply(1, w.newBatch(slices.Repeat([]*store.Command{r.Command}, sends)...))
	}
	if w.m.messages.Len() != 2*sends {
		t.Errorf("%d messages are kept, and only those of the last two entries should be", w.m.messages.Len())
	}
}

func TestARefusedCommitSendsNothing(t *testing.T) {
	w := populated(t)
	for _, cause := range []string{"steps={put={key=k1 parent=0}}", "fences=1"} {
		// A send that ran would wake its recipient, even though it is rolled back.
		w.changed = nil
		err := w.try("a Commit " + cause + " steps={send={to=b}}").Err
		if err == nil || slices.Contains(w.changed, Topic{kind: topicInbox, name: name{defaultSwarm, "b"}}) {
			t.Errorf("with %s, the send ran (%v)", cause, err)
		}
	}
}

func TestDefaultsDoNotSwellAnEntry(t *testing.T) {
	step := encode(&api.CommitRequest{Steps: []*api.Step{{Step: &api.Step_Take{Take: &api.TakeRequest{}}}}})
	payload := bytes.Repeat(step, wire.MaxRequestBytes/2/len(step))
	w := populated(t)
	r, _ := Prepare("Commit", credentialOf("a"), payload)
	if size := len(r.Command.Request); size > wire.MaxRequestBytes {
		t.Errorf("a request of %d bytes is logged as %d", len(payload), size)
	}
	if err := w.apply(1, w.newBatch(r.Command)).Results[0].Err; err.GetReason() != api.ReasonTooLarge {
		t.Errorf("got %v, want TOO_LARGE", err)
	}
}

// Names are never reused, so revoked agents pile up for ever.
func TestSuggestionsCountRevokedAgentsAsScanned(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a", "b", "c")
	w.must("operator RevokeAgent name=a")
	var offered []string
	w.m.beginAsCluster(defaultSwarm).agentNames("", func(name string) bool {
		offered = append(offered, name)
		return len(offered) < 2
	})
	if !slices.Equal(offered, []string{"", "b"}) {
		t.Errorf("a scan of two gave %q", offered)
	}
}

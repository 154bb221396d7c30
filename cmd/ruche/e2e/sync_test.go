//go:build system && unix

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
)

// killSyncs empties the outbox by syncs that each get through an entry, and die at some point of a later one.
// It returns how many left work undone.
func (u *user) killSyncs() (cutShort int) {
	for {
		p := u.start("sync")
		for start := time.Now(); p.running() && p.stdout() == "" && time.Since(start) < patience; {
			time.Sleep(100 * time.Microsecond)
		}
		time.Sleep(rand.N(8 * time.Millisecond))
		if p.kill(); p.stdout() == "" {
			u.t.Fatal("a sync got nowhere")
		}
		if strings.Contains(u.run("continuity", "outbox"), "Nothing is queued") {
			return cutShort
		}
		cutShort++
	}
}

func TestKillingSyncLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	u := newLoneNode(t).newUser(t)
	must(u.Put(t.Context(), &api.PutRequest{Key: "taken", Parent: new(uint64)}))(t)
	rounds, parent := 0, "0"
	for kills := 0; kills < 30; {
		for range 10 {
			u.run("send", u.name+"-planner", "--body", fmt.Sprint(rounds), "--offline")
			u.run("put", "count", fmt.Sprint(rounds), "--parent", parent, "--offline")
			u.run("put", "taken", fmt.Sprint(rounds), "--parent", "0", "--offline")
			rounds, parent = rounds+1, "queued"
		}
		kills += u.killSyncs()
		parent = fmt.Sprint(must(u.Get(t.Context(), &api.GetRequest{Key: "count"}))(t).Entry.Revision)
	}

	received := must(u.Fetch(t.Context(), &api.FetchRequest{Limit: 1000}))(t).Deliveries
	conflicts := must(u.operator.ListConflicts(t.Context(), &api.ListConflictsRequest{Limit: 1000}))(t).Conflicts
	if len(received) != rounds || len(conflicts) != rounds {
		t.Fatalf("there are %d messages and %d conflicts, want %d of each", len(received), len(conflicts), rounds)
	}
	for i := range rounds {
		if want := fmt.Sprint(i); received[i].Body != want || conflicts[i].Key != "taken" || conflicts[i].Proposed != want {
			t.Errorf("in place %d are %v and %v", i, received[i], conflicts[i])
		}
	}
	if count := u.run("get", "count"); count != fmt.Sprint(rounds-1) {
		t.Errorf("the last write that applied is %s", count)
	}
}

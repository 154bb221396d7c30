//go:build unix

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
)

func TestKillingSyncLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	const rounds = 30
	u := newLoneNode(t).newUser(t)
	must(u.Put(t.Context(), &api.PutRequest{Key: "taken", Parent: new(uint64)}))(t)
	for i, parent := 0, "0"; i < rounds; i, parent = i+1, "queued" {
		u.run("send", u.name+"-planner", "--body", fmt.Sprint(i), "--offline")
		u.run("put", "count", fmt.Sprint(i), "--parent", parent, "--offline")
		u.run("put", "taken", fmt.Sprint(i), "--parent", "0", "--offline")
	}

	// Each run gets through an entry, and dies at some point of a later one.
	kills := 0
	for ; !strings.Contains(u.run("continuity", "outbox"), "Nothing is queued"); kills++ {
		p := u.start("sync")
		for start := time.Now(); p.running() && p.stdout() == "" && time.Since(start) < patience; {
			time.Sleep(100 * time.Microsecond)
		}
		time.Sleep(rand.N(4 * time.Millisecond))
		if p.kill(); p.stdout() == "" {
			t.Fatal("a sync got nowhere")
		}
	}
	if kills < 2 {
		t.Fatal("no sync was cut short")
	}

	mail := must(u.Fetch(t.Context(), &api.FetchRequest{Limit: 1000}))(t).Deliveries
	conflicts := must(u.operator.ListConflicts(t.Context(), &api.ListConflictsRequest{Limit: 1000}))(t).Conflicts
	if len(mail) != rounds || len(conflicts) != rounds {
		t.Fatalf("there are %d messages and %d conflicts, want %d of each", len(mail), len(conflicts), rounds)
	}
	for i := range rounds {
		if want := fmt.Sprint(i); mail[i].Body != want || conflicts[i].Key != "taken" || conflicts[i].Proposed != want {
			t.Errorf("in place %d are %v and %v", i, mail[i], conflicts[i])
		}
	}
	if count := u.run("get", "count"); count != fmt.Sprint(rounds-1) {
		t.Errorf("the last write that applied is %s", count)
	}
}

package main

import (
	"os"
	"testing"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
)

// If a digest changes, this build reads stored state, or replays a stored log, differently from
// the one that wrote it. testdata/format1.txtar runs a node on the same files.
func TestFormat1GivesTheSameState(t *testing.T) {
	check := func(what string, state *fsm.Snapshot, want string) {
		if got, err := state.Digest(); err != nil || got != want {
			t.Errorf("the digest of the %s is %s (%v), want %s", what, got, err, want)
		}
	}
	file, err := os.Open("testdata/format1/backup")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	restored, err := fsm.Restore(file)
	if err != nil {
		t.Fatal(err)
	}
	check("backup", restored.Snapshot(), "99d640b155ef82c34f0ef5f0f292f806274cec7d20c73be055b650ec9a7d569e")
	replayed, err := cluster.ReadFolder("testdata/format1/folder")
	if err != nil {
		t.Fatal(err)
	}
	check("folder", replayed, "1af8a2222fee746ad40450ac7c71a3de75f2912561dd16f9e522d5da95921c71")
}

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
	check("backup", restored.Snapshot(), "be8583fffc6604d71b01a6688ab43237795325f1de6a12a3f51561d04bcd61d0")
	replayed, err := cluster.ReadFolder("testdata/format1/folder")
	if err != nil {
		t.Fatal(err)
	}
	check("folder", replayed, "44044f5cf100d9b66999286318c7e7d5c50684d3d48ac785703f43e5f8443550")
}

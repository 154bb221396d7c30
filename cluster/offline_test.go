package cluster_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func keysIn(t *testing.T, state *cluster.State) int {
	t.Helper()
	defer state.Close()
	var saved bytes.Buffer
	if err := state.Save(&saved); err != nil {
		t.Fatal(err)
	}
	m, err := fsm.Restore(&saved, nil)
	if err != nil {
		t.Fatal(err)
	}
	_, _, keys := m.Counts()
	return keys
}

func TestAStoppedFolderGivesItsLastWriteOrWhatPrecedesDamage(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1, SnapshotBytes: 64 << 10})
	node := c.Nodes[0]
	writeKeys(t, c.Operator, "old", 100)
	if _, err := cluster.ReadFolder(node.Dir); err == nil || !strings.Contains(err.Error(), "another ruche process") {
		t.Errorf("a running node's folder gave %v", err)
	}
	stop(t, node)
	c.SetSnapshotBytes(1 << 30)
	node.Start()
	writeKeys(t, c.Operator, "new", 3)
	stop(t, node)

	log := filepath.Join(node.Dir, "raft.db")
	before := readFile(t, log)
	state, err := cluster.ReadFolder(node.Dir)
	if err != nil || keysIn(t, state) != 103 || !bytes.Equal(readFile(t, log), before) {
		t.Fatalf("the whole folder gave %v, or lacks keys, or has changed", err)
	}
	damageFile(t, log, func(data []byte) []byte { return bytes.ReplaceAll(data, []byte("new1."), []byte("NEW1.")) })
	state, err = cluster.ReadFolder(node.Dir)
	if err == nil || keysIn(t, state) != 101 {
		t.Errorf("the damaged folder gave %v, and %d keys", err, keysIn(t, state))
	}
	if err := os.RemoveAll(filepath.Join(node.Dir, "snapshots")); err != nil {
		t.Fatal(err)
	}
	state, err = cluster.ReadFolder(node.Dir)
	if err == nil || state != nil {
		t.Errorf("without its snapshot it gave %v", err)
	}
}

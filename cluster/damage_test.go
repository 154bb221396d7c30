package cluster_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func fileHolds(t *testing.T, n *testcluster.Node, text string) bool {
	return bytes.Contains(readFile(t, filepath.Join(n.Dir, "raft.db")), []byte(text))
}

// https://github.com/nats-io/nats-server/issues/7549
func TestADamagedFolderStopsTheNodeAndSaysWhatToDo(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1, SnapshotBytes: 64 << 10})
	node := c.Nodes[0]
	writeKeys(t, c.Operator, "old", 100)
	c.Eventually("the log to be compacted", func() bool {
		first, _ := node.Running.Log()
		return first > 1
	})
	stop(t, node)
	// Without snapshots from here on, the next write is sure to be in the log alone.
	c.SetSnapshotBytes(1 << 30)
	node.Start()
	writeKeys(t, c.Operator, "new", 1)
	stop(t, node)

	swap := func(text, other string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(text), []byte(other)) }
	}
	flip := func(text string) func([]byte) []byte { return swap(text, strings.ToUpper(text)) }
	flipAt := func(at int) func([]byte) []byte {
		return func(data []byte) []byte {
			data[at] ^= 1
			return data
		}
	}
	cut := func(data []byte) []byte { return data[:len(data)/2] }
	for name, test := range map[string]struct {
		file string
		// damage returns nil to remove the file.
		damage func([]byte) []byte
	}{
		"altered entry":       {"raft.db", flip(valueOf("new0"))},
		"empty log":           {"raft.db", func([]byte) []byte { return []byte{} }},
		"missing log":         {"raft.db", func([]byte) []byte { return nil }},
		"truncated log":       {"raft.db", func(data []byte) []byte { return data[:3*os.Getpagesize()] }},
		"altered snapshot":    {"snapshots/*/state.bin", flip(valueOf("old0"))},
		"truncated snapshot":  {"snapshots/*/state.bin", cut},
		"unreadable snapshot": {"snapshots/*/meta.json", cut},
		"missing snapshot":    {"snapshots/*/state.bin", func([]byte) []byte { return nil }},
		"altered membership":  {"snapshots/*/meta.json", swap(`"Suffrage":0`, `"Suffrage":1`)},
		"altered size":        {"snapshots/*/meta.json", swap(`"Size":`, `"Size":1`)},
		"altered term":        {"raft.db", flip("CurrentTerm")},
		"lost term":           {"raft.db", flip("RucheFacts")},
		"first root page":     {"raft.db", flipAt(64)},
		"second root page":    {"raft.db", flipAt(os.Getpagesize() + 64)},
	} {
		t.Run(name, func(t *testing.T) {
			whole := node.Dir
			defer func() { node.Dir = whole }()
			node.Dir = t.TempDir()
			if err := os.CopyFS(node.Dir, os.DirFS(whole)); err != nil {
				t.Fatal(err)
			}
			damageFile(t, filepath.Join(node.Dir, test.file), test.damage)
			err := node.TryStart()
			if err == nil {
				_ = node.Stop()
			}
			if err == nil || !strings.Contains(err.Error(), "is damaged") || !strings.Contains(err.Error(), "ruche admin join") {
				t.Fatalf("the start gave %v", err)
			}
		})
	}
	node.Start()
	checkKeys(t, c.Operator, "old", 100)
	checkKeys(t, c.Operator, "new", 1)
}

func damageFile(t *testing.T, pattern string, damage func([]byte) []byte) {
	paths, err := filepath.Glob(pattern)
	if len(paths) != 1 {
		t.Fatalf("%s matches %v: %v", pattern, paths, err)
	}
	if data := damage(readFile(t, paths[0])); data == nil {
		err = os.Remove(paths[0])
	} else {
		err = os.WriteFile(paths[0], data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFolderInUseIsRefused(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	node := c.Nodes[0]
	_, openErr := cluster.Open(cluster.Config{Dir: node.Dir, Self: node.Member()})
	for _, err := range []error{openErr, cluster.CheckFree(node.Dir)} {
		if err == nil || !strings.Contains(err.Error(), "another ruche process") {
			t.Errorf("got %v", err)
		}
	}
	stop(t, node)
	if err := cluster.CheckFree(node.Dir); err != nil {
		t.Fatal(err)
	}
}

func TestAHalfWrittenSnapshotIsSwept(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	node := c.Nodes[0]
	stop(t, node)
	left := filepath.Join(node.Dir, "snapshots", "2-9-1.tmp")
	if err := os.Mkdir(left, 0o700); err != nil {
		t.Fatal(err)
	}
	node.Start()
	if _, err := os.Stat(left); !os.IsNotExist(err) {
		t.Fatalf("it is still there: %v", err)
	}
}

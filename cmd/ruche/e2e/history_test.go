//go:build system && unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ruchehq/ruche/tests/testhistory"
)

// hasCheckpoint reports whether a node has a complete snapshot with tables of the archive.
func (n *node) hasCheckpoint() bool {
	tables, _ := filepath.Glob(filepath.Join(n.dataDir, "snapshots", "*[0-9]", "archive", "*.sst"))
	return len(tables) > 0
}

func TestABackupHoldsTheHistoryThatIsOnDisk(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	c := &cluster{shell: newShell(t).with("RUCHE_SNAPSHOT_AFTER=64KiB", "TMPDIR="+scratch)}
	eventually(t, "a cluster is founded", func() bool {
		c.nodes = nil
		return c.found()
	})
	first, token := c.nodes[0], c.addAgent("historian")
	history := testhistory.Store(t, c.connect(token), 20, 2)
	eventually(t, "there is a checkpoint", first.hasCheckpoint)
	// After a restart, the older history is on disk alone, and the newer is in the log.
	first.kill()
	c.serve(first)
	c.run("admin", "backup", "online")
	first.signal(syscall.SIGTERM)
	first.wait()
	c.run("admin", "backup", "offline", "--data-dir", first.dataDir)

	for _, backup := range []string{"online", "offline"} {
		if said := c.run("admin", "backup", "verify", backup); !strings.Contains(said, "Agents: 1. Messages: 20. Keys: 1.") {
			t.Errorf("backup verify said: %s", said)
		}
		if left := must(os.ReadDir(scratch))(t); len(left) > 0 {
			t.Errorf("backup verify left %v", left)
		}
		n, restored := c.newNode("from-"+backup), &cluster{shell: c.shell}
		operator := c.field("operatorToken", append([]string{"admin", "restore", backup, "--keep-tokens"}, n.flags()...)...)
		if hidden := must(filepath.Glob(filepath.Join(n.dataDir, ".*")))(t); !n.hasCheckpoint() || len(hidden) > 0 {
			t.Errorf("the folder restored from %s has no checkpoint, or has %v", backup, hidden)
		}
		restored.shell = c.with("RUCHE_TOKEN=" + operator)
		if !restored.add(n) {
			t.Fatal("a port was taken")
		}
		history.Check(restored.connect(token))
		restored.run("admin", "verify")
	}
}

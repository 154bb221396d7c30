//go:build system

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const smallDiskBytes = 40 << 20

// smallDisk returns a folder on a file system that is mounted in a namespace of its own.
func smallDisk(s shell) string {
	dir := s.t.TempDir()
	mount := fmt.Sprintf("mount -t tmpfs -o size=%d small %q", smallDiskBytes, dir)
	if out, err := exec.Command("unshare", "--mount", "sh", "-c", mount).CombinedOutput(); err != nil {
		s.t.Skipf("mounting a small disk needs root: %v: %s", err, out)
	}
	holder := s.launch(s.program("unshare", "--mount", "sh", "-c", mount+" && echo mounted && exec sleep infinity"))
	eventually(s.t, "the disk is mounted", func() bool { return holder.stdout() != "" })
	return fmt.Sprintf("/proc/%d/root%s", holder.cmd.Process.Pid, dir)
}

// fillDisk writes a file that leaves so many bytes free.
func fillDisk(t *testing.T, path string, free int64) {
	if err := os.WriteFile(path, make([]byte, smallDiskBytes), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
	if err := os.Truncate(path, must(os.Stat(path))(t).Size()-free); err != nil {
		t.Fatal(err)
	}
}

func TestAMigrationSurvivesAFullDiskAtEachStep(t *testing.T) {
	t.Parallel()
	disk := smallDisk(newShell(t))
	m := newMigration(t)
	n, original := m.node, m.node.dataDir
	dataDir, junk := filepath.Join(disk, "data"), filepath.Join(disk, "junk")
	n.kill()
	checkAdvice := func() {
		t.Helper()
		if n.running() {
			return
		}
		if code, said := n.wait(), n.stderr(); code != 1 || !strings.Contains(said, "start the node again") || strings.Contains(said, "damaged") {
			t.Fatalf("on a full disk, the node exited with %d, and said: %s", code, said)
		}
	}
	// The room grows until it is enough for the whole migration.
	for free, migrated := int64(0), false; !migrated; free += max(free/2, 8<<10) {
		copyFolder(t, dataDir, original)
		m.serveFolder(dataDir)
		m.awaitHealthy()
		fillDisk(t, junk, free)
		upgrade := m.start("admin", "upgrade")
		eventually(t, "the migration has ended or failed", func() bool {
			migrated = n.hasCheckpoint()
			return migrated || !n.running() || strings.Contains(n.stderr(), "cannot take a snapshot")
		})
		if migrated && free == 0 {
			t.Fatal("the disk was never full")
		}
		upgrade.kill()
		checkAdvice()
		n.kill()

		// A start on the full disk may fail too, and must do no harm.
		m.serveFolder(dataDir)
		checkAdvice()
		n.kill()

		if err := os.Remove(junk); err != nil {
			t.Fatal(err)
		}
		m.finish(dataDir, upgrade.wait() == 0)
		if err := os.RemoveAll(dataDir); err != nil {
			t.Fatal(err)
		}
	}
}

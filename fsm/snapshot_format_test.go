package fsm

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"os"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
)

// A verdict or a cleanup lasts only a few entries, so the backups in these tests are made here and not by a running node.

var (
	rewriteFormat1 = flag.Bool("rewrite-format1", false, "write the snapshot of format 1 that holds a verdict")
	rewriteFormat2 = flag.Bool("rewrite-format2", false, "write the backup of format 2 that holds a cleanup")
)

func TestFormat1HoldsAVerdict(t *testing.T) {
	// fan is wider than the sweep budget of format 1's first release.
	const path, fan = "../cmd/ruche/testdata/format1/verdict.gz", 1100
	if *rewriteFormat1 {
		writeFixture(t, path, func(w *world) {
			w.must("a Send to=queue:q job=fan step=first -> $first=messageId")
			for range fan {
				w.must("a Send to=queue:q job=fan after=$first")
			}
			w.must("a Cancel messageId=$first")
		})
	}
	m := readFixture(t, path)
	if m.verdicts.First() == nil {
		t.Fatal("restored no verdict")
	}
	wantJobCancelled(t, m, "fan", fan+1)
}

func TestFormat2HoldsACleanup(t *testing.T) {
	// tasks is more than one command cancels.
	const path, tasks = "../cmd/ruche/testdata/format2/cleanup.gz", 3000
	if *rewriteFormat2 {
		writeFixture(t, path, func(w *world) {
			for range tasks {
				w.must("a Send to=queue:q job=wide")
			}
			w.must("a Cancel job=wide")
		})
	}
	m := readFixture(t, path)
	if m.cleanups.First() == nil {
		t.Fatal("restored no cleanup")
	}
	wantJobCancelled(t, m, "wide", tasks)
}

func writeFixture(t *testing.T, path string, fill func(*world)) {
	w := newWorld(t)
	w.addCallers()
	fill(w)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if err := errors.Join(w.m.Snapshot().Save(packer), packer.Close(), os.WriteFile(path, packed.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func readFixture(t *testing.T, path string) *machine {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	m, err := restoreChecked(unpacked)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// wantJobCancelled makes a cluster of a restored machine, which must then finish cancelling a job.
func wantJobCancelled(t *testing.T, m *machine, job string, tasks uint64) {
	w := newWorld(t)
	w.restoreAsNewCluster(m, w.wall)
	w.advance(time.Second)
	w.drain()
	wantCounts(t, w.countsOfJob(job), &api.Counts{Cancelled: tasks, Total: tasks})
}

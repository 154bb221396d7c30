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

var rewriteFormat2 = flag.Bool("rewrite-format2", false, "write the backup of format 2 that holds a cleanup")

const (
	cleanupFile = "../cmd/ruche/testdata/format2/cleanup.gz"
	// cleanupTasks is more than one command cancels.
	cleanupTasks = 3000
)

func TestFormat2HoldsACleanup(t *testing.T) {
	if *rewriteFormat2 {
		writeCleanup(t)
	}
	file, err := os.Open(cleanupFile)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	m, err := restoreChecked(unpacked)
	if err != nil || m.cleanups.First() == nil {
		t.Fatalf("restored no cleanup: %v", err)
	}
	w := newWorld(t)
	w.restoreAsNewCluster(m, w.wall)
	for range cleanupTasks / stepsPerTurn {
		w.advance(time.Millisecond)
	}
	if counts := w.must("a GetJob job=wide").(*api.GetJobResponse).Job.Counts; counts.Cancelled != cleanupTasks {
		t.Errorf("the job has %v", counts)
	}
}

func writeCleanup(t *testing.T) {
	w := newWorld(t)
	w.addCallers()
	for range cleanupTasks {
		w.must("a Send to=queue:q job=wide")
	}
	w.must("a Cancel job=wide")
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if err := errors.Join(w.m.Snapshot().Save(packer), packer.Close(), os.WriteFile(cleanupFile, packed.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
}

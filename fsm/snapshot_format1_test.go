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

var rewriteFormat1 = flag.Bool("rewrite-format1", false, "write the snapshot of format 1 that holds a verdict")

const (
	verdictFile = "../cmd/ruche/testdata/format1/verdict.gz"
	// verdictFan is wider than the sweep budget of format 1's first release.
	verdictFan = 1100
)

func TestFormat1HoldsAVerdict(t *testing.T) {
	if *rewriteFormat1 {
		writeVerdict(t)
	}
	file, err := os.Open(verdictFile)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	m, err := restoreChecked(unpacked)
	if err != nil || m.verdicts.First() == nil {
		t.Fatalf("restored no verdict: %v", err)
	}
	w := newWorld(t)
	w.restoreAsNewCluster(m, w.wall)
	w.advance(time.Second)
	if counts := w.must("a GetJob job=fan").(*api.GetJobResponse).Job.Counts; counts.Cancelled != verdictFan+1 {
		t.Errorf("the job has %v", counts)
	}
}

func writeVerdict(t *testing.T) {
	w := newWorld(t)
	w.addCallers()
	w.must("a Send to=queue:q job=fan step=first -> $first=messageId")
	for range verdictFan {
		w.must("a Send to=queue:q job=fan after=$first")
	}
	w.must("a Cancel messageId=$first")
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if err := errors.Join(w.m.Snapshot().Save(packer), packer.Close(), os.WriteFile(verdictFile, packed.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
}

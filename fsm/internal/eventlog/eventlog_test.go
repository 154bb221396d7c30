package eventlog

import (
	"slices"
	"testing"
)

func TestRevisionBeforeCountsBackAcrossChunks(t *testing.T) {
	const count = 500
	r := &Log{Compacted: 1}
	for i := uint64(1); i <= count; i++ {
		r.Add(Event{3 * i, 3 * i, make([]byte, 100)})
	}
	for back := 1; back < count+2; back++ {
		if got := len(slices.Collect(r.After(r.RevisionBefore(back)))); got != min(back, count) {
			t.Fatalf("%d back gave %d events", back, got)
		}
	}
}

func TestALogKeepsWholeCommitsAcrossItsChunks(t *testing.T) {
	const limit, size = 5 * chunkBytes, 1000
	r := &Log{}
	for revision := uint64(1); revision <= 300; revision++ {
		r.Add(Event{revision, revision - (revision-1)%3, make([]byte, size)})
		if revision%3 == 0 {
			r.Trim(limit)
		}
	}
	if want := uint64(300 - limit/(3*(size+overheadBytes))*3); r.Compacted != want {
		t.Fatalf("it is compacted to %d, want %d", r.Compacted, want)
	}
	for from := r.Compacted; from <= 300; from++ {
		if got := slices.Collect(r.After(from)); len(got) != int(300-from) || len(got) > 0 && got[0].Revision != from+1 {
			t.Errorf("%d events follow revision %d", len(got), from)
		}
	}
}

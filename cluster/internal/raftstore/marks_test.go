package raftstore

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"
)

func TestATruncatedLogHasNotGoneBackwards(t *testing.T) {
	s, _ := newStore(t)
	if err := s.StoreLogs([]*raft.Log{{Index: 1, Term: 1}, {Index: 2, Term: 3}, {Index: 3, Term: 3}}); err != nil {
		t.Fatal(err)
	}
	reported := s.OwnMark()
	// The leader of term 4 has an entry of term 2 in their place.
	if err := errors.Join(s.DeleteRange(2, 3), s.StoreLog(&raft.Log{Index: 2, Term: 2})); err != nil {
		t.Fatal(err)
	}
	s = reopen(t, s)
	own, last := s.OwnMark(), s.LastSynced()
	if reported.Log != (Position{3, 3}) || !own.Covers(reported) || last != (Position{2, 2}) {
		t.Errorf("it reported %v, and is now at %v with a log that ends at %v", reported, own, last)
	}
}

func TestMarksAreWrittenOnlyWhenTheyChange(t *testing.T) {
	s, _ := newStore(t)
	reached := Mark{3, 2, Position{3, 9}}
	s.Marks.Raise("a", reached)
	if err := s.saveMarks(); err != nil {
		t.Fatal(err)
	}
	for _, restart := range []bool{false, true} {
		if restart {
			s = reopen(t, s)
		}
		if got := s.Marks.Of("a"); got != reached {
			t.Fatalf("restart %v: the mark is %v", restart, got)
		}
		before := s.writes.Load()
		s.Marks.Raise("a", reached)
		s.Marks.Raise("a", Mark{1, 1, Position{1, 20}})
		if err := s.saveMarks(); err != nil || s.writes.Load() != before {
			t.Errorf("restart %v: an unchanged mark was written: %v", restart, err)
		}
	}
}

package cluster

import (
	"testing"

	"github.com/ruchehq/ruche/internal/store"
)

func TestOnlyMostVotersTogetherCanCutALeadersTimeShort(t *testing.T) {
	voter := func(id string, vacant, last uint64) *store.Report {
		return &store.Report{Node: &store.Node{Id: id}, VacantTerm: vacant, LastIndex: last}
	}
	endingIn := func(term uint64, r *store.Report) *store.Report {
		r.LastTerm = term
		return r
	}
	for name, test := range map[string]struct {
		voters []*store.Report
		want   string
	}{
		"one that a firewall refuses": {[]*store.Report{nil, voter("a", 7, 9), voter("b", 0, 9)}, ""},
		"one that means an old term":  {[]*store.Report{nil, voter("a", 7, 9), voter("b", 6, 9)}, ""},
		"half":                        {[]*store.Report{nil, nil, voter("a", 7, 9), voter("b", 7, 9)}, ""},
		"the longer log":              {[]*store.Report{nil, voter("a", 7, 10), voter("b", 7, 9)}, "a"},
		"the later term": {
			[]*store.Report{nil, endingIn(6, voter("a", 7, 10)), endingIn(7, voter("b", 7, 9))}, "b",
		},
		"one that gives no term": {[]*store.Report{nil, voter("a", 7, 10), endingIn(7, voter("b", 7, 9))}, "a"},
		"equal logs":             {[]*store.Report{voter("b", 7, 9), nil, voter("a", 7, 9)}, "b"},
	} {
		if got := successorOf(7, test.voters); got != test.want {
			t.Errorf("%s: the successor is %q", name, got)
		}
	}
}

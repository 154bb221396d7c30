package cluster

import (
	"testing"

	"github.com/ruchehq/ruche/internal/store"
)

func TestOnlyMostVotersTogetherCanCutALeadersTimeShort(t *testing.T) {
	voter := func(id string, vacant, last uint64) *store.Report {
		return &store.Report{Node: &store.Node{Id: id}, VacantTerm: vacant, LastIndex: last}
	}
	for name, test := range map[string]struct {
		voters []*store.Report
		want   string
	}{
		"one that a firewall refuses": {[]*store.Report{nil, voter("a", 7, 9), voter("b", 0, 9)}, ""},
		"one that means an old term":  {[]*store.Report{nil, voter("a", 7, 9), voter("b", 6, 9)}, ""},
		"half":                        {[]*store.Report{nil, nil, voter("a", 7, 9), voter("b", 7, 9)}, ""},
		"the longer log":              {[]*store.Report{nil, voter("a", 7, 10), voter("b", 7, 9)}, "a"},
		"equal logs":                  {[]*store.Report{voter("b", 7, 9), nil, voter("a", 7, 9)}, "b"},
	} {
		if got := heirOf(7, test.voters); got != test.want {
			t.Errorf("%s: the heir is %q", name, got)
		}
	}
}

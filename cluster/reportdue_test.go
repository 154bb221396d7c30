package cluster

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ruchehq/ruche/internal/store"
)

func TestAReportIsDueWhenItChangesAndBeforeItGoesStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		report := func(index uint64) *store.Report {
			return &store.Report{Node: &store.Node{Id: "b"}, Marks: []*store.Mark{{LogIndex: index}}, WallMs: time.Now().UnixMilli()}
		}
		for id, wantRounds := range map[string]int{"c": 2, "a": 3} {
			var sent sentReports
			if !sent.isDue(id, report(1)) {
				t.Errorf("%s is not due its first report", id)
			}
			sent.put(id, report(1))
			if !sent.isDue(id, report(2)) {
				t.Errorf("%s is not due a new mark", id)
			}
			rounds := 0
			for ; !sent.isDue(id, report(1)); rounds++ {
				time.Sleep(reportInterval)
			}
			if rounds != wantRounds || time.Duration(rounds)*reportInterval >= reportTTL {
				t.Errorf("%s is due the same report after %d rounds", id, rounds)
			}
		}
	})
}

package fsm

import (
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
)

func TestASearchForLaterTimesSkipsTheRecordsOfLevel1(t *testing.T) {
	w := newWorldAt(t, 1)
	w.addAgents("", "a")
	w.repeat("a Commit", 1000, 1000, always("{send={to=queue:q}}"))
	w.advance(time.Hour)
	w.must("a Send to=queue:q")
	w.wall = w.wall.Add(-time.Hour)
	w.upgrade()
	w.drain()
	if found := w.must("a SearchMessages sinceTime=2030-01-01T01:00:00Z").(*api.SearchMessagesResponse); len(found.Messages) != 1 {
		t.Errorf("a search for the last message gave %v", found)
	}
	w.must("a SearchMessages sinceTime=2030-01-01T01:00:01Z")
	if cost := w.m.meter.Used; cost > 10*searchCost {
		t.Errorf("a search that begins after every message cost %d", cost)
	}
}

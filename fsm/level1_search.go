package fsm

import "github.com/ruchehq/ruche/internal/store"

// Feature level 1 did not record how far the wall clock went back, so the times of its records may be in any order. A
// search therefore looks at every one of them, unless its period begins after the latest.

// beginWatchingWall runs at the upgrade to level 2.
func (t *tx) beginWatchingWall() {
	setRoot(t, &t.root.Level1Revision, t.root.Revision)
	setRoot(t, &t.root.LatestWallMs, t.root.WallMs)
	if t.messages.First() != nil {
		t.postpone(&store.Cleanup{Kind: cleanupFindLevel1Latest, Swarm: allSwarms})
	}
}

func (t *tx) noteNextLevel1Message(c *store.Cleanup) (done bool) {
	done = true
	t.meter.Charge(searchCost)
	t.messages.Ascend(c.NextId, func(message *store.Message) bool {
		t.noteLevel1Time(message.Id, message.CreatedMs)
		c.NextId, done = message.Id+1, message.Id > t.root.Level1Revision
		return false
	})
	return done
}

// noteLevel1Time does nothing for a record of level 2.
func (t *tx) noteLevel1Time(revision uint64, ms int64) {
	if revision <= t.root.Level1Revision && ms > t.root.Level1LatestMs {
		setRoot(t, &t.root.Level1LatestMs, ms)
	}
}

// isAfterLevel1 reports whether every record of level 1 is known to be earlier than a time.
func (m *machine) isAfterLevel1(ms int64) bool {
	finding := cleanupName{cleanupFindLevel1Latest, name{swarm: allSwarms}}
	return m.root.Level1LatestMs < ms && m.cleanupOf[finding] == nil
}

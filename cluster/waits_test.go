package cluster

import (
	"slices"
	"testing"
	"time"

	"github.com/ruchehq/ruche/fsm"
)

func TestWorkWakesOnlyAsManyAsItCanServeUntilItIsTaken(t *testing.T) {
	var (
		w      = newWaits()
		calls  []*call
		topics = []fsm.Topic{{}}
	)
	for range 4 {
		c := &call{Request: &fsm.Request{}, ctx: t.Context(), until: time.Now().Add(time.Hour)}
		w.park(c, topics, func(*call) {})
		calls = append(calls, c)
	}
	for i, step := range []struct {
		changed []fsm.Topic
		supply  int
		want    []*call
	}{
		{slices.Concat(topics, topics), 1, calls[:1]},
		// The first left without the work, so nothing has changed, and it is still there.
		{nil, 1, calls[1:2]},
		{nil, 0, nil},
		{topics, 5, calls[2:]},
	} {
		if woken := w.wake(step.changed, func(fsm.Topic) (int, bool) { return step.supply, true }); !slices.Equal(woken, step.want) {
			t.Fatalf("step %d woke %d calls, or the wrong ones", i, len(woken))
		}
	}
	if w.budget.Held() != 0 || len(w.byTopic) != 0 || len(w.partlyWoken) != 0 {
		t.Fatalf("left behind: %+v", w)
	}
}

func TestOneSwarmCannotUseAllTheRoomToWait(t *testing.T) {
	w := newWaits()
	defer w.wakeAll()
	park := func(swarm string) bool {
		c := callOf(swarm, 1<<20)
		c.ctx, c.until = t.Context(), time.Now().Add(time.Hour)
		return w.park(c, []fsm.Topic{{}}, func(*call) {})
	}
	for parked := 0; park("flood"); parked++ {
		if parked<<20 > maxParkedBytes {
			t.Fatal("there is no limit")
		}
	}
	if !park("neighbour") {
		t.Error("the neighbour has no room")
	}
}

package cluster

import (
	"reflect"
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

// A Take that names one queue twice does this, as does one whose queues each have a suspect.
func TestACallMayWaitForOneTopicTwice(t *testing.T) {
	w := newWaits()
	c := &call{Request: &fsm.Request{}, ctx: t.Context(), until: time.Now().Add(time.Hour)}
	w.park(c, []fsm.Topic{{}, {}}, func(*call) {})
	if woken := w.wakeAll(); len(woken) != 1 || len(w.byTopic) != 0 || w.budget.Held() != 0 {
		t.Errorf("woke %d calls, and left behind %+v", len(woken), w)
	}
}

func TestACallIsChargedForEachTopicThatItWaitsFor(t *testing.T) {
	const topics = 128
	w := newWaits()
	c := &call{Request: &fsm.Request{}, ctx: t.Context(), until: time.Now().Add(time.Hour)}
	w.park(c, make([]fsm.Topic, topics), func(*call) {})
	if held, least := w.budget.Held(), topics*int(reflect.TypeFor[fsm.Topic]().Size()); held < least {
		t.Errorf("it was charged %d bytes, and its topics alone take %d", held, least)
	}
	w.wakeAll()
	if held := w.budget.Held(); held != 0 {
		t.Errorf("%d bytes are still held", held)
	}
}

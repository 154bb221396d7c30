package fsm

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestStatsCountEachThingOnce(t *testing.T) {
	w := newWorld(t)
	w.must("operator CreateSwarm name=red")
	w.addAgents("", "a", "b")
	w.must("a Send to=queue:q job=j maxAttempts=1")
	w.must("b Take queue=q ttl=2s")
	w.must("a Send to=queue:r expiresIn=2s")
	w.must("a Send to=queue:s attemptTimeout=1s")
	sent := w.wall
	w.must("b Take queue=s ttl=1m")
	w.must("b OpenLease ttl=1m")
	w.must("a Put key=k parent=0")
	w.try("b Put key=k parent=0")

	w.clock, w.wall = w.clock+3*time.Second, w.wall.Add(3*time.Second)
	if got, want := w.apply(1, w.newBatch()).Expiries, (Expiries{Leases: 1, Attempts: 1, Deliveries: 1}); got != want {
		t.Errorf("expired %+v, want %+v", got, want)
	}
	w.must("a Send to=[a b] job=k")
	all := w.m.Stats()
	if f := all[0]; f.Leases != 1 || f.Unfinished != 4 || f.Dead != 1 || f.OpenConflicts != 1 ||
		!f.Oldest.Equal(sent) || f.StateBytes == 0 {
		t.Errorf("the default swarm has %+v", f)
	}
	if f := all[1]; f.Swarm != "red" || f.Unfinished != 0 || !f.Oldest.IsZero() {
		t.Errorf("the other has %+v", f)
	}
}

func (w *world) namedStats(caller string) []NamedStats {
	w.t.Helper()
	all, accepted := w.m.NamedStats(credentialOf(caller))
	if !accepted {
		w.t.Fatalf("the token of %s was not accepted", caller)
	}
	return all
}

func TestStatsNameOnlyWhatTheCallerCouldList(t *testing.T) {
	w := newWorld(t)
	w.must("operator CreateSwarm name=red")
	w.addAgents("grants={action=read pattern=queue:open}", "scraper", "gone")
	w.must("operator RevokeAgent name=gone")
	w.must("operator SetQueue swarm=red queue=open paused=true")
	for _, local := range []string{"open", "secret"} {
		w.must("operator SetThrottle name=" + local)
		w.must(fmt.Sprintf("operator SetQueue queue=%s throttles=%[1]s", local))
		w.must(fmt.Sprintf("operator SetSchedule name=%s cron=@daily send={to=queue:%[1]s}", local))
	}
	if all := w.namedStats("operator"); len(all) != 2 || len(all[0].Queues)+len(all[0].Throttles)+len(all[0].Schedules) != 6 {
		t.Errorf("the operator got %+v", all)
	}
	all := w.namedStats("scraper")
	if f := all[0]; len(all) != 1 || len(f.Queues) != 1 || len(f.Throttles) != 1 || len(f.Schedules) != 0 ||
		f.Queues[0].Name != "open" || f.Throttles[0].Name != "open" {
		t.Errorf("the agent got %+v", all)
	}
	for _, caller := range []string{"nobody", "stranger", "gone"} {
		if all, accepted := w.m.NamedStats(credentialOf(caller)); accepted || all != nil {
			t.Errorf("%s got %+v", caller, all)
		}
	}
}

func TestStatsSumTheUsageThatAQueueHasReported(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a")
	w.must("a Send to=queue:q -> $d=id")
	w.must("a Take queue=q -> $f=fence")
	w.must("a Progress deliveryId=$d fence=$f usage={tokens=1}")
	w.try("a Commit steps=[{progress={deliveryId=$d fence=$f usage={tokens=10}}} {send={to=nobody}}]")
	w.must("a Finish deliveryId=$d fence=$f outcome=completed usage={tokens=100}")
	if used := w.namedStats("a")[0].Queues[0].Usage["tokens"]; used != 101 {
		t.Errorf("the queue has used %d", used)
	}
	w.must("operator Purge queue=q")
	if len(w.m.reported) != 0 {
		t.Errorf("%v has outlived its queue", w.m.reported)
	}
}

func TestStatsCountTheSchedulesThatCannotSend(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "gone")
	w.must("operator SetSchedule name=overlaps cron=@hourly send={to=queue:q}")
	w.must("operator SetSchedule name=refused cron=@hourly send={to=gone}")
	w.must("operator RevokeAgent name=gone")
	s := &story{world: w}
	for range 2 {
		s.step("plan 1h")
		w.advance(time.Hour)
	}
	want := []ScheduleStats{{"overlaps", 1, 1}, {"refused", 0, 2}}
	if failing, got := w.m.Stats()[0].FailingSchedules, w.namedStats("operator")[0].Schedules; failing != 1 || !slices.Equal(got, want) {
		t.Errorf("%d are failing, of %v", failing, got)
	}
}

func TestStatsListABoundedNumberOfQueuesAndThrottles(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a")
	w.must("operator SetQueue queue=z paused=true")
	add := func(from, to int) (stats NamedStats, cost int) {
		for i := from; i < to; i++ {
			w.must(fmt.Sprintf("a Send to=queue:q%d", i))
			w.must(fmt.Sprintf("operator SetThrottle name=t%d", i))
		}
		stats = w.namedStats("operator")[0]
		return stats, w.m.meter.Used
	}
	if f, _ := add(0, maxListed-1); len(f.Queues) != maxListed || f.MoreQueues || len(f.Throttles) != maxListed-1 || f.MoreThrottles {
		t.Errorf("within the bound, got %+v", f)
	}
	_, costAtBound := add(maxListed-1, maxListed+1)
	f, cost := add(maxListed+1, 3*maxListed)
	if len(f.Queues) != maxListed || !f.MoreQueues || len(f.Throttles) != maxListed || !f.MoreThrottles || !f.Queues[0].Paused {
		t.Errorf("past the bound, got %+v", f)
	}
	if cost == 0 || cost > costAtBound {
		t.Errorf("the cost went from %d to %d", costAtBound, cost)
	}

	const swarms = 40
	for i := range swarms - 1 {
		w.must(fmt.Sprintf("operator CreateSwarm name=s%d", i))
	}
	all := w.namedStats("operator")
	if len(all[0].Queues) != maxListedInAll/swarms || len(all[1].Queues)+len(all[1].Throttles) != 0 {
		t.Errorf("of %d swarms, the first lists %d queues, and the second has %+v", swarms, len(all[0].Queues), all[1])
	}
}

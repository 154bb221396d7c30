package fsm

import (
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

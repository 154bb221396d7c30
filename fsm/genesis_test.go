package fsm

import (
	"fmt"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

func secondGenesis() *store.Genesis {
	return Genesis("second", "ca2", credentialOf("heir"), &store.Node{Id: "r1", Name: "r1", Level: store.Level}).Genesis
}

// restoreAsNewCluster gives the world a new cluster, made from a copy of a machine.
func (w *world) restoreAsNewCluster(backup *machine, now time.Time) {
	w.m, w.twin = restored(w.t, backup), nil
	w.m.ResetForNewCluster(secondGenesis(), now, true)
	w.index, w.epoch = GenesisIndex, w.m.Header().Epoch
	w.renewTwin()
	w.beginEpoch("r1")
}

// https://github.com/etcd-io/etcd/issues/16028
func TestARestoreRefusesWhatTheOldClusterHandedOut(t *testing.T) {
	w := populated(t)
	w.must("a Send to=queue:once maxAttempts=1")
	w.must("b Take queue=once -> $held=fence")
	backup := restored(t, w.m)
	w.must("a Get key=k1 -> $before=revision")
	w.must("a Put key=k1 value=later parent=$before -> $after=revision")
	w.must("c OpenLease -> $late=id")
	w.beginEpoch("n1")

	// A wall clock that is far behind must not matter.
	w.restoreAsNewCluster(backup, time.Unix(1, 0))
	for text, want := range map[string]string{
		"a Get key=k1 clusterId=hive":                               api.ReasonClusterChanged,
		"operator GetCaller":                                        api.ReasonUnauthenticated,
		"a RenewLease leaseId=$l":                                   api.ReasonLeaseExpired,
		"c RenewLease leaseId=$late":                                api.ReasonLeaseExpired,
		"b Put key=new parent=0 fences=$held":                       api.ReasonStaleFence,
		"a Put key=k1 parent=$after":                                api.ReasonConflict,
		"a Get key=k1 epoch=2":                                      api.ReasonStaleEpoch,
		"a ListEvents afterRevision=$after":                         api.ReasonCompacted,
		"red/a ListEvents afterRevision=$after":                     api.ReasonCompacted,
		"b Send to=a call={client=c sequence=2 born=9}":             api.ReasonCallForgotten,
		"invite Join node={id=n2 name=n2 url=u peerAddr=p level=2}": api.ReasonUnauthenticated,
	} {
		if got := w.try(text).Err.GetReason(); got != want {
			t.Errorf("%s: got %q, want %s", text, got, want)
		}
	}
	if got := w.must("a Get key=k1").(*api.GetResponse).Entry; got.Value != "v" || got.Revision != w.labels["$before"] {
		t.Errorf("the key is %v", got)
	}
	if nodes := w.must("heir GetStatus").(*api.GetStatusResponse).Nodes; len(nodes) != 1 || nodes[0].Name != "r1" {
		t.Errorf("the nodes are %v", nodes)
	}
	// The restore cost the work no attempt, and the receipts are there.
	if taken := w.must("c Take queue=once").(*api.TakeResponse).Deliveries; len(taken) != 1 || taken[0].Fence < restoreGap {
		t.Errorf("took %v", taken)
	}
	if !w.try("b Send to=[a c] work=true body=job idempotencyKey=i").Replayed {
		t.Error("a keyed command ran again")
	}
	w.checkTwin()
}

func TestASecondRestoreStartsBeyondTheFirst(t *testing.T) {
	w := populated(t)
	// The backup of a restored cluster has revisions that the gap takes past the clock.
	w.restoreAsNewCluster(w.m, w.wall)
	backup := w.m
	w.restoreAsNewCluster(backup, w.wall)
	w.must("a Send to=queue:p body=low priority=-1")
	w.must("a Send to=queue:p body=high priority=1")
	// Priorities share a number with revisions, which are now very large.
	if taken := w.must("a Take queue=p").(*api.TakeResponse).Deliveries; taken[0].Body != "high" {
		t.Errorf("took %v", taken)
	}
	first := w.m.Header()
	w.restoreAsNewCluster(backup, w.wall.Add(time.Minute))
	if second := w.m.Header(); second.Revision <= first.Revision || second.Epoch <= first.Epoch {
		t.Errorf("after %v came %v", first, second)
	}
}

func TestARestoreHoldsTheBackupsTokens(t *testing.T) {
	w := populated(t)
	w.must("operator RotateToken name=c tokenHash=#c2 grace=1000h")
	w.m.ResetForNewCluster(secondGenesis(), w.wall, false)
	w.index, w.epoch = GenesisIndex, w.m.Header().Epoch
	w.renewTwin()
	works := func(want map[string]bool) {
		t.Helper()
		for caller, want := range want {
			call := caller + " GetCaller"
			if caller == "enrolment" {
				call = "enrolment Enrol tokenHash=#new"
			}
			if err := w.try(call).Err; (err == nil) != want || w.m.IsValidCredential(credentialOf(caller), Time{}) != want {
				t.Errorf("%s got %v", caller, err)
			}
		}
	}
	works(map[string]bool{"a": false, "red/a": false, "c": false, "c2": false, "enrolment": false, "heir": true})
	// Tokens that are made now work at once, and a held one gets no grace.
	w.must("heir RevokeAgent name=b")
	w.must("heir RotateToken name=a tokenHash=#a2 grace=1h")
	w.must("heir AddAgent name=fresh tokenHash=#fresh")
	works(map[string]bool{"a": false, "a2": true, "fresh": true})
	w.must("heir AdmitTokens")
	works(map[string]bool{"a": false, "b": false, "red/a": true, "c2": true, "enrolment": true})
	w.checkTwin()
}

// Whoever restores an old backup wants what is in it, though its delays have long passed.
func TestRetentionStartsAfreshAtARestore(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a")
	w.must("a Send to=queue:q job=j")
	w.must("a Cancel job=j")
	w.must("a Send to=queue:later delay=2000h")
	w.wall = w.wall.Add(year)
	w.restoreAsNewCluster(w.m, w.wall)
	w.advance(30*day - time.Second)
	w.must("a GetJob job=j")
	if taken := w.must("a Take queue=later").(*api.TakeResponse).Deliveries; len(taken) != 1 {
		t.Errorf("took %v", taken)
	}
	w.advance(time.Second)
	if err := w.try("a GetJob job=j").Err; err.GetReason() != api.ReasonNotFound {
		t.Errorf("after its retention, got %v", err)
	}
}

// The owner may have been revoked since the backup.
func TestARestoreHoldsAnAgentsSchedulesWithItsToken(t *testing.T) {
	w := newWorld(t)
	w.addAgents("grants=[{action=review pattern=*} {action=send pattern=*}]", "a")
	w.must("a SetSchedule name=s cron=@hourly send={to=queue:q}")
	w.m.ResetForNewCluster(secondGenesis(), w.wall, false)
	w.index, w.epoch = GenesisIndex, w.m.Header().Epoch
	occur := func() *store.Schedule {
		s := w.m.Unplanned(1)[0]
		w.must(fmt.Sprintf("node:r1 PlanSchedule plan=%d nextMs=%d", s.Plan, s.After.Add(time.Hour).UnixMilli()))
		w.advance(time.Hour)
		return w.m.schedules.First()
	}
	if s := occur(); s.Sent != 0 || s.Problem == "" {
		t.Errorf("while tokens were held, got %v", s)
	}
	w.must("heir AdmitTokens")
	if s := occur(); s.Sent != 1 {
		t.Errorf("once they were admitted, got %v", s)
	}
}

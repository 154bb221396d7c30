package fsm

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/fsm/internal/snapfile"
	"github.com/ruchehq/ruche/internal/store"
)

// populated returns a world with a record of every kind.
func populated(t tester) *world {
	w := newWorld(t)
	w.addCallers()
	for _, text := range []string{
		"operator CreateInvite secretHash=#used",
		"used Join node={id=gone name=gone url=g peerAddr=g level=2}",
		"operator RemoveNode node=gone",
		"a OpenLease -> $l=id",
		"b Send to=[a c] work=true body=job idempotencyKey=i call={client=c sequence=1}",
		"a Take leaseId=$l",
		"a Put key=k1 value=v parent=0",
		"a Put key=k2 parent=0 -> $k=revision",
		"a Delete key=k2 parent=$k",
		"a Claim resources={resource=path:s} leaseId=$l",
		"b Claim resources={resource=name:n} -> $f=fence",
		"operator ForceRelease fence=$f reason=r",
		"a Send to=queue:q job=j step=s -> $m=messageId",
		"operator AddAgent name=removed tokenHash=#removed",
		"operator RevokeAgent name=removed remove=true",
		"a Send to=queue:q job=j step=t afterSteps=s",
		"operator SetThrottle name=t rate=5 per=1h",
		"operator SetQueue queue=r throttles=t",
		"operator SetSchedule name=s cron=@daily send={to=queue:r}",
		"a Send to=queue:r fairnessKey=x headers={h=v} -> $d=id",
		"a Take queue=r -> $r=fence",
		"a Progress deliveryId=$d fence=$r memo={name=m} usage={tokens=1}",
		"a AppendOutput deliveryId=$d fence=$r text=out",
		"a UploadAttachment data=x last=true",
		"a Send to=b body=z*1025 attachments={name=f digest=%x}",
		"a UploadAttachment data=y",
		"a Finish deliveryId=$d fence=$r outcome=suspended waitFor=$m",
	} {
		w.must(text)
	}
	w.try("a Put key=k1 value=lost parent=0")
	w.try("c Claim resources={resource=path:s} wait=1s")
	// Only a fan wider than the sweep budget leaves a verdict behind, and that would slow every test of damage.
	w.m.verdicts.Put(&store.Verdict{MessageId: w.labels["$m"], Swarm: defaultSwarm, Spoiled: true})
	w.m.beginAsCluster(defaultSwarm).postpone(&store.Cleanup{Kind: cleanupCancel, Target: "queue:none"})
	// So would the thousands of events that it takes to archive some.
	w.m.beginAsCluster(defaultSwarm).archiveEvents(w.m.eventsOf(defaultSwarm), 2)
	w.m.undo.Commit()
	return w
}

func TestSnapshotHoldsEveryTable(t *testing.T) {
	snapshot := populated(t).m.Snapshot()
	const rootEventsAndSum = 3
	if tables := reflect.TypeFor[tables]().NumField(); len(snapshot.views) != tables+rootEventsAndSum {
		t.Errorf("there are %d tables and %d sections", tables, len(snapshot.views))
	}
	for i, section := range snapshot.sections(true, false) {
		if len(slices.Collect(section)) == 0 && i+1 != kindArchiveSum {
			t.Errorf("populated makes no record of kind %d", i+1)
		}
	}
}

func TestDamagedSnapshotIsRefused(t *testing.T) {
	data := saved(t, populated(t).m.Snapshot())
	refused := func(damaged []byte) bool {
		m, err := Restore(bytes.NewReader(damaged), nil)
		return m == nil && err != nil
	}
	// Any byte of a stored file may flip, or the file be cut: https://github.com/nats-io/nats-server/issues/7549
	for i := range data {
		flipped := slices.Clone(data)
		flipped[i] ^= 1 << (i % 8)
		if !refused(flipped) || !refused(data[:i]) {
			t.Fatalf("a flip or a cut at byte %d went unnoticed", i)
		}
	}
	if !refused(append(data, 0)) {
		t.Error("a byte past the end went unnoticed")
	}
}

func TestSnapshotOfAnotherFormatAsksForAnUpgrade(t *testing.T) {
	data := saved(t, populated(t).m.Snapshot())
	binary.BigEndian.PutUint32(data[len(snapfile.Magic):], store.Format+1)
	if _, err := Restore(bytes.NewReader(data), nil); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

// The outcome of a wide Send between long names can be this large.
func TestAnyRecordThatIsSavedCanBeRestored(t *testing.T) {
	const size = 65 << 20
	m := newMachine(nil)
	m.calls.Put(&store.Call{Client: 1, Sequence: 1, Outcome: &store.Outcome{Reply: make([]byte, size)}})
	if got := len(restored(t, m).calls.First().GetOutcome().GetReply()); got != size {
		t.Errorf("restored %d bytes of %d", got, size)
	}
}

func TestSnapshotIsUnaffectedByLaterWrites(t *testing.T) {
	w := populated(t)
	want := digestOf(t, w.m)
	snapshot := w.m.Snapshot()
	// Saving beside the writes lets the race detector see any memory that they share.
	during := make(chan string, 1)
	go func() {
		digest, _ := snapshot.Digest()
		during <- digest
	}()
	w.must("operator SetLimits limits={eventBytes=500}")
	w.must("a RenewLease leaseId=$l")
	w.must("c Fetch")
	w.must("operator UpdateAgent name=b removeGroups=team removeGrants={action=send pattern=*}")
	w.must("operator RevokeAgent name=c")
	for i := range 200 {
		w.must(fmt.Sprintf("a Put key=key-%d parent=0", i))
	}
	w.beginEpoch("n1")
	w.advance(200 * time.Hour)

	after, err := snapshot.Digest()
	if during := <-during; err != nil || during != want || after != want {
		t.Errorf("the digest was %s, then %s, then %s (%v)", want, during, after, err)
	}
	if digestOf(t, w.m) == want {
		t.Error("the writes did not change the machine's own digest")
	}
}

package fsm

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// Stored events and outcomes count towards the digest, so the generated encoders must give the library's bytes.
func TestEventsAndStampsAreEncodedAsProtobufWould(t *testing.T) {
	for _, ms := range []int64{0, -1500, 1000, 1_900_000_000_123} {
		for _, e := range []*api.Event{{}, filled(t, &api.Event{})} {
			tx := newMachine(nil).beginAsCluster(defaultSwarm)
			tx.root.WallMs = ms
			tx.emit(e)
			if got := slices.Collect(tx.events.All)[0].Data; !bytes.Equal(got, encode(e)) || !proto.Equal(e.Time, showTime(ms)) {
				t.Errorf("%v is encoded as %v", e, mustDecode(got, &api.Event{}))
			}
		}
	}
	d := &store.Delivery{State: stateFailed, Implied: 2, StampsMs: []int64{-1500, 1000, 0, 0, 0, 1_900_000_000_123}}
	want := &api.Delivery{Stamps: []*api.Stamp{
		{State: statePending, Time: showTime(-1500)},
		{State: stateDelivered, Time: showTime(1000), Implied: true},
		{State: stateFailed, Time: showTime(1_900_000_000_123)},
	}}
	if got := encodeStamps(d); !bytes.Equal(got, encode(want)) {
		t.Errorf("%v is encoded as %v", want, mustDecode(got, &api.Delivery{}))
	}
}

// eventsFrom follows the pages of ann's events, and returns their revisions.
func (w *world) eventsFrom(after uint64) (revisions []uint64) {
	for after < w.m.root.Revision {
		page := w.must(fmt.Sprint("ann ListEvents afterRevision=", after)).(*api.ListEventsResponse)
		for _, e := range page.Events {
			revisions = append(revisions, e.Revision)
		}
		after = page.Revision
	}
	return revisions
}

func (w *world) putKeys(prefix string, count, inCommit int) {
	w.repeat("ann Commit", count, inCommit, func(i int) string { return fmt.Sprintf("{put={key=%s%d parent=0}}", prefix, i) })
}

func TestOlderEventsMoveToTheArchiveAndAreStillListed(t *testing.T) {
	const keys = 5000
	w := newWorld(t)
	w.putTwinOnDisk()
	w.addAgents("", "ann")
	start := w.m.root.Revision
	w.putKeys("k", keys/2, 100)
	w.renewTwin()
	w.putKeys("l", keys/2, 100)
	w.restartTwin()
	if inMemory := w.m.eventsOf(defaultSwarm).Len(); inMemory >= maxBack+eventsInChunk {
		t.Errorf("%d events are in memory", inMemory)
	}
	firstInMemory := w.m.eventsOf(defaultSwarm).First().Revision
	for _, after := range []uint64{start, eventsInChunk - 1, eventsInChunk, firstInMemory - 2, firstInMemory - 1, firstInMemory} {
		got := w.eventsFrom(after)
		if len(got) != int(start+keys-after) || got[0] != after+1 || len(slices.Compact(slices.Sorted(slices.Values(got)))) != len(got) {
			t.Errorf("after revision %d came %d events, from %d", after, len(got), got[0])
		}
	}
	if back := w.must(fmt.Sprint("ann ListEvents back=", maxBack)).(*api.ListEventsResponse); back.Events[0].Revision != start+keys-maxBack+1 {
		t.Errorf("going back began at %d", back.Events[0].Revision)
	}
	w.must("operator RemoveSwarm name=default confirm=default")
	w.drain()
	if left := w.m.eventChunks.Len(); left != 0 {
		t.Errorf("%d chunks have outlived their swarm", left)
	}
}

func TestArchivedEventsCountAgainstTheLimit(t *testing.T) {
	const limit, chunkBytes = 400_000, 128 * eventsInChunk
	w := newWorld(t)
	w.addAgents("", "ann")
	w.must(fmt.Sprintf("operator SetLimits limits={eventBytes=%d}", limit))
	w.putKeys("k", 8000, 100)
	log := w.m.eventsOf(defaultSwarm)
	if log.ArchivedBytes == 0 || log.Bytes() > limit || log.Bytes() < limit-chunkBytes {
		t.Errorf("the events take %d bytes, and %d are archived", log.Bytes(), log.ArchivedBytes)
	}
	if kept := w.eventsFrom(log.Compacted); len(kept) != int(w.m.root.Revision-log.Compacted) {
		t.Errorf("%d events follow revision %d", len(kept), log.Compacted)
	}
	if result := w.bounded(fmt.Sprint("ann ListEvents afterRevision=", log.Compacted-1)); result.Err.GetReason() != api.ReasonCompacted {
		t.Errorf("a dropped event gave %v", result.Err)
	}

	w.must("operator SetLimits limits={eventBytes=1}")
	w.putKeys("last", 10, 10)
	if log.Len() != 10 || log.ArchivedBytes != 0 || w.m.eventChunks.Len() != 0 {
		t.Errorf("a lower limit left %d events and %d chunks", log.Len(), w.m.eventChunks.Len())
	}
}

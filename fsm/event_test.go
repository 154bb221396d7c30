package fsm

import (
	"bytes"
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

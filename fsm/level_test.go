package fsm

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/store"
)

func TestABuildBelowTheClustersLevelStops(t *testing.T) {
	w := populated(t)
	w.m.root.Level = store.Level + 1
	_, applyErr := w.m.Apply(w.index+1, 1, w.newBatch())
	snapshot := w.m.Snapshot()
	snapshot.views = append(snapshot.views, view{live: slices.Values([][]byte{encode(&store.Swarm{Name: "a later kind"})})})
	_, restoreErr := Restore(bytes.NewReader(saved(t, snapshot)), nil)
	for _, err := range []error{applyErr, restoreErr} {
		if err == nil || !strings.Contains(err.Error(), "upgrade ruche") {
			t.Errorf("got %v", err)
		}
	}
}

// In a rolling upgrade, builds that word a refusal differently run side by side.
func TestWordingChangesNeitherDigestNorQuota(t *testing.T) {
	w := populated(t)
	refusal := w.try("a Put key=k1 value=lost parent=0 idempotencyKey=r call={client=c sequence=1}").Err
	other := restored(t, w.m)
	reworded := proto.CloneOf(other.receipts.Get(other.receiptOf.Get(nameReceipt(defaultSwarm, "a", "r"))))
	if reworded.Outcome.Wording != refusal.Message || bytes.Contains(reworded.Outcome.Reply, []byte(refusal.Message)) {
		t.Fatalf("%v was kept as %v", refusal, reworded)
	}
	reworded.Outcome.Wording += ", in other words"
	other.receipts.Put(reworded)
	if digestOf(t, other) != digestOf(t, w.m) || other.usage[defaultSwarm] != w.m.usage[defaultSwarm] {
		t.Error("the wording counts")
	}
}

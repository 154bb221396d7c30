package fsm

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/store"
)

// FuzzRestore requires that a snapshot with a true checksum is refused, or gives a machine that works.
func FuzzRestore(f *testing.F) {
	seed := populated(f)
	add := func(s *Snapshot) {
		data := saved(f, s)
		f.Add(data[:len(data)-sha256.Size])
	}
	add(seed.m.Snapshot())
	add(newMachine(nil).Snapshot())
	// Leaving out one kind of record leaves the ids that point to it dangling.
	for kind := range seed.m.Snapshot().views {
		s := seed.m.Snapshot()
		s.views[kind] = viewNothing(nil)
		add(s)
	}
	for _, name := range slices.Sorted(maps.Keys(corruptions)) {
		m := restored(f, seed.m)
		corruptions[name](m)
		add(m.Snapshot())
	}
	// Restore lets this in, so a replay must not decode it as another operation's reply.
	mislabelled := restored(f, seed.m)
	outcome := mislabelled.calls.First().Outcome
	outcome.Operation, outcome.Reply = "Teleport", []byte{0xff}
	add(mislabelled.Snapshot())

	calls := []attempt{seed.parse("b Send to=[a c] work=true body=job idempotencyKey=i call={client=c sequence=1}").attempt}
	first := func(int) int { return 0 }
	for _, name := range slices.Sorted(maps.Keys(operations)) {
		caller := callerOf(operations[name], first)
		seed.aim(caller, first)
		calls = append(calls, seed.parse(caller+" "+name+" "+choose(recipes[name].fields, first)).attempt)
	}

	f.Fuzz(func(t *testing.T, body []byte) {
		sum := sha256.Sum256(body)
		data := slices.Concat(body, sum[:])
		root, skimErr := VerifySnapshot(bytes.NewReader(data))
		m, err := restoreChecked(bytes.NewReader(data))
		if err != nil {
			return
		}
		if skimErr != nil || !proto.Equal(root, m.root) {
			t.Fatalf("Restore found the root %v, and VerifySnapshot %v (%v)", m.root, root, skimErr)
		}
		again := restored(t, m)
		if digestOf(t, again) != digestOf(t, m) {
			t.Fatal("saving and restoring changed the digest")
		}
		w := &world{t: t, m: m, index: root.Index, epoch: root.Epoch, clock: time.Duration(root.ClockNs), wall: seed.wall}
		for _, call := range calls {
			w.send(call)
		}
		// A second copy meets the timers with nothing tidied by those calls.
		w.m = again
		w.advance(10 * year)
		restored(t, w.m)
	})
}

// corruptions lists inconsistent states that would make a machine fail later, if Restore accepted them.
var corruptions = map[string]func(*machine){
	"no limits":                func(m *machine) { m.root.Limits = nil },
	"a claim of nothing":       func(m *machine) { m.claims.First().Resources = nil },
	"a claim with no lease":    func(m *machine) { m.claims.First().LeaseId++ },
	"work with no lease":       func(m *machine) { m.deliveries.First().LeaseId++ },
	"work with no stamps":      func(m *machine) { m.deliveries.First().StampsMs = nil },
	"a delivery of no message": func(m *machine) { m.deliveries.First().MessageId++ },
	"a missing delivery":       func(m *machine) { m.deliveries.Remove(m.deliveries.First()) },
	"an edge to no message":    func(m *machine) { m.edges.First().Dependant++ },
	"a request of no agent":    func(m *machine) { m.requests.First().Agent = "zed" },
	"a request for nothing":    func(m *machine) { m.requests.First().Grant = nil },
	"a lease in no swarm":      func(m *machine) { m.leases.First().Swarm = "zed" },
	"a job named as an agent":  func(m *machine) { m.deliveries.First().Job = "a" },
	"a verdict on message 0":   func(m *machine) { m.verdicts.First().MessageId = 0 },
	"a garbled call":           func(m *machine) { m.calls.First().Outcome.Reply = []byte{0xff} },
	"a receipt of no operation": func(m *machine) {
		m.receipts.Put(&store.Receipt{Serial: 1, Outcome: &store.Outcome{Operation: "Teleport"}})
	},
	"a claim with fence 0":   func(m *machine) { m.claims.First().Fence = 0 },
	"enrolment 0":            func(m *machine) { m.enrolments.First().Serial = 0 },
	"an agent with no inbox": func(m *machine) { m.inboxes.Remove(m.inboxes.First()) },
}

func TestCorruptStateWithAValidChecksumIsRefused(t *testing.T) {
	for name, corrupt := range corruptions {
		m := populated(t).m
		corrupt(m)
		if _, err := Restore(bytes.NewReader(saved(t, m.Snapshot())), nil); err == nil {
			t.Errorf("%s went unnoticed", name)
		}
	}
}

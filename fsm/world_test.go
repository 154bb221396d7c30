package fsm

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/store"
)

// tester is what testing.TB and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// world acts as the coordinator for one machine and its twin, a replica that must always agree with it.
type world struct {
	t tester
	m *machine
	// twin was restored from a snapshot. It is nil until the first call of renewTwin.
	twin *machine
	// disk, if set, holds the twin's archive. The machine's is in memory.
	disk *twinDisk

	index, epoch uint64
	clock        time.Duration
	wall         time.Time
	// changed gathers the topics that batches have woken.
	changed []Topic
	labels  labels
	// digests holds the shorthand of each digest that a call has given.
	digests map[string]string
}

func newWorld(t tester) *world {
	return newWorldAt(t, store.Level)
}

func newWorldAt(t tester, level uint32) *world {
	w := &world{t: t, m: newMachine(nil), epoch: 1, wall: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), labels: labels{}}
	first := &store.Node{Id: "n1", Name: "n1", Url: "http://n1", PeerAddr: "n1:7421", Level: level}
	w.apply(1, Genesis("hive", "ca", credentialOf("operator"), first))
	return w
}

// credentialOf makes a caller's name its token.
func credentialOf(caller string) []byte {
	if caller == "nobody" {
		return nil
	}
	if id, ok := strings.CutPrefix(caller, memberPrefix); ok {
		return MemberCredential(id)
	}
	return secret.Hash(caller)
}

func (w *world) newBatch(commands ...*store.Command) *store.Batch {
	return &store.Batch{
		Format: store.FormatAt(w.m.root.Level), Epoch: w.epoch, ClockNs: int64(w.clock), WallMs: w.wall.UnixMilli(), Commands: commands,
	}
}

func (w *world) apply(term uint64, batch *store.Batch, prepared ...*Request) Applied {
	w.t.Helper()
	w.index++
	applied, err := w.m.Apply(w.index, term, batch, prepared...)
	if err != nil {
		w.t.Fatalf("apply: %v", err)
	}
	w.changed = append(w.changed, applied.Changed...)
	if w.twin == nil {
		return applied
	}
	// The twin decodes each command and packs every record, and the machine does neither.
	defer w.twin.packAbove(0)
	if w.index%5 == 0 {
		// A follower gives no replies, so only its digest can show a difference.
		followed, err := w.twin.ApplyAsFollower(w.index, term, mustDecode(encode(batch), &store.Batch{}))
		if err != nil || followed.Cost != applied.Cost {
			w.t.Fatalf("following cost %d, and leading %d: %v", followed.Cost, applied.Cost, err)
		}
		return applied
	}
	other, err := w.twin.Apply(w.index, term, mustDecode(encode(batch), &store.Batch{}))
	if err != nil || other.Rejected != applied.Rejected || other.Cost != applied.Cost || !slices.Equal(other.Changed, applied.Changed) ||
		!slices.EqualFunc(other.Results, applied.Results, sameResult) {
		w.t.Fatalf("the twin applied\n%v, %v\nand the machine\n%v", other, err, applied)
	}
	return applied
}

func sameResult(a, b Result) bool {
	return bytes.Equal(a.Reply.AppendTo(nil), b.Reply.AppendTo(nil)) &&
		a.Ticket == b.Ticket && a.Deferred == b.Deferred && a.Cost == b.Cost && proto.Equal(a.Err, b.Err) && a.Replayed == b.Replayed &&
		slices.Equal(a.WaitOn, b.WaitOn) &&
		slices.EqualFunc(a.Lost, b.Lost, func(x, y *api.Loss) bool { return proto.Equal(x, y) })
}

func (w *world) advance(duration time.Duration) {
	w.clock, w.wall = w.clock+duration, w.wall.Add(duration)
	batch := w.newBatch()
	batch.ElapsedNs = int64(duration)
	w.apply(w.epoch, batch)
}

func (w *world) beginEpoch(node string) {
	w.epoch++
	batch := w.newBatch()
	batch.Begin = node
	w.apply(w.epoch, batch)
}

// attempt is one sending of a request.
type attempt struct {
	caller, operation string
	payload           []byte
	// final is a wait's last try, whose time has run out.
	final bool
	// proposedIn and storedUnder replace the present epoch, if set.
	proposedIn, storedUnder uint64
}

func (a attempt) prepare() (*Request, *api.Error) {
	return Prepare(a.operation, credentialOf(a.caller), a.payload)
}

// send takes an attempt the way that a coordinator would.
func (w *world) send(a attempt) Result {
	w.t.Helper()
	r, err := a.prepare()
	if err != nil {
		return Result{Err: err}
	}
	mayWait := r.Wait > 0 && !a.final
	if r.Command == nil {
		return w.read(a, mayWait)
	}
	if err := w.m.rules().admit(r); err != nil {
		return Result{Err: err}
	}
	defer w.checkUntouched(r, proto.Clone(r.message))
	r.Command.MayWait = mayWait
	batch, term := w.newBatch(r.Command), w.epoch
	if a.proposedIn != 0 {
		batch.Epoch = a.proposedIn
	}
	if a.storedUnder != 0 {
		term = a.storedUnder
	}
	return w.apply(term, batch, r).Results[0]
}

// checkUntouched fails if a handler has changed its request. The coordinator would apply the changed one
// after a wait, and its followers the original.
func (w *world) checkUntouched(r *Request, before proto.Message) {
	if !proto.Equal(r.message, before) {
		w.t.Fatalf("%s changed its request from %v to %v", r.Operation, before, r.message)
	}
}

func (w *world) now() Time {
	return Time{Clock: w.clock, WallMs: w.wall.UnixMilli()}
}

// nextTimer returns the time until the next timer of either clock, or Never.
func (w *world) nextTimer() time.Duration {
	onClusterClock, onCalendar := w.m.Due(Time{})
	return min(onClusterClock, onCalendar)
}

func (w *world) read(a attempt, mayWait bool) Result {
	w.t.Helper()
	// A read that waits notes its place in its Request, so each machine gets its own.
	on := func(m *machine) Result {
		r, _ := a.prepare()
		defer w.checkUntouched(r, proto.Clone(r.message))
		return m.Read(r, w.now(), mayWait)
	}
	result := on(w.m)
	if w.twin != nil {
		if other := on(w.twin); !sameResult(other, result) {
			w.t.Fatalf("the twin read\n%v\nand the machine\n%v", other, result)
		}
	}
	return result
}

func saved(t tester, s *Snapshot) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := s.Save(&out); err != nil || uint64(out.Len()) != s.Size() {
		t.Fatalf("saved %d bytes of %d: %v", out.Len(), s.Size(), err)
	}
	return out.Bytes()
}

func restored(t tester, m *machine) *machine {
	t.Helper()
	m, err := restoreChecked(bytes.NewReader(saved(t, m.Snapshot())))
	if err != nil {
		t.Fatalf("restore: %v", err)
	}
	return m
}

func digestOf(t tester, m *machine) string {
	t.Helper()
	snapshot := m.Snapshot()
	defer snapshot.Close()
	digest, err := snapshot.Digest()
	if err != nil {
		t.Fatalf("save: %v", err)
	}
	return digest
}

// restoreChecked is Restore, for tests that look inside the machine.
func restoreChecked(r io.Reader) (*machine, error) {
	m, err := Restore(r, nil)
	inner, _ := m.(*machine)
	return inner, err
}

// upgrade takes a world from feature level 1 to this build's.
func (w *world) upgrade() {
	w.t.Helper()
	for _, node := range w.m.Nodes() {
		w.must(fmt.Sprintf("node:%s UpdateNode node={id=%[1]s url=%s peerAddr=%s level=%d}", node.Id, node.Url, node.PeerAddr, store.Level))
	}
	w.must("operator RaiseLevel")
}

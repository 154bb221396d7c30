package cluster

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/store"
)

// FuzzEntry requires that an entry is refused with no trace, or does the same on a replica loaded from a snapshot.
func FuzzEntry(f *testing.F) {
	operator, agent := []byte("operator"), secret.Hash("a")
	command := func(credential []byte, operation string, request proto.Message) *store.Command {
		payload, err := proto.Marshal(request)
		r, refusal := fsm.Prepare(operation, credential, payload)
		if err != nil || refusal != nil {
			f.Fatal(err, refusal)
		}
		return r.Command
	}
	batch := func(clock time.Duration, commands ...*store.Command) *store.Batch {
		return &store.Batch{Format: store.Format, Epoch: 1, ClockNs: int64(clock), WallMs: 1 << 40, Commands: commands}
	}
	work := []*store.Command{
		command(agent, "OpenLease", &api.OpenLeaseRequest{}),
		command(agent, "Send", &api.SendRequest{Meta: &api.Meta{IdempotencyKey: "i"}, To: []string{"a"}, Body: "job", Work: true}),
		command(agent, "Take", &api.TakeRequest{}),
		command(agent, "Claim", &api.ClaimRequest{Resources: []*api.Resource{{Resource: "path:src"}}}),
		command(agent, "Put", &api.PutRequest{Key: "k", Value: "v", Parent: new(uint64)}),
	}
	setUp := batch(0, command(operator, "AddAgent", &api.AddAgentRequest{Name: "a", TokenHash: hex.EncodeToString(agent)}))
	setUp.Commands = append(setUp.Commands, work...)
	for _, seed := range []*store.Batch{
		setUp, batch(time.Hour, work...), batch(math.MaxInt64, work...), batch(-1),
		batch(0, command(operator, "RevokeAgent", &api.RevokeAgentRequest{Name: "a"})),
		batch(0, work[4], &store.Command{Operation: "Teleport"}),
		batch(0, work[4], &store.Command{Operation: "Put", Request: []byte{0xff}}),
		{Format: store.Format + 1, Epoch: 1},
		{Format: store.Format, Epoch: 2, Begin: "id", Commands: work},
		fsm.Genesis("other", "", agent, &store.Node{Id: "other"}),
	} {
		data, err := proto.Marshal(seed)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data, seed.Epoch)
		f.Add(data[:len(data)-1], seed.Epoch)
	}
	f.Fuzz(func(t *testing.T, data []byte, term uint64) {
		r, _ := foundedReplica(t)
		for _, result := range r.Apply(entryOf(t, 2, setUp)).(*fsm.Applied).Results {
			if result.Err != nil {
				t.Fatal(result.Err)
			}
		}
		twin, before := reloaded(t, r), replicaDigest(t, r)
		entry := &raft.Log{Index: 3, Term: term, Data: data}
		applied, err := r.apply(entry)
		if err != nil {
			if !errors.Is(err, fsm.ErrTooNew) || replicaDigest(t, r) != before {
				t.Fatalf("the refusal left a trace, or gives no advice: %v", err)
			}
			return
		}
		if read, _ := decode(entry); len(applied.Results) != len(read.Commands) || r.state.Index() != entry.Index {
			t.Fatalf("%v gave %d results, and left the index at %d", read, len(applied.Results), r.state.Index())
		}
		want := replicaDigest(t, r)
		if _, err := twin.apply(entry); err != nil || replicaDigest(t, twin) != want || replicaDigest(t, reloaded(t, r)) != want {
			t.Fatalf("a replica that loaded a snapshot differs (%v)", err)
		}
	})
}

func reloaded(t *testing.T, r *replica) *replica {
	var file bytes.Buffer
	next := newReplica(0, nil)
	if err := errors.Join(r.state.Snapshot().Save(&file), next.load(&file, "")); err != nil {
		t.Fatal(err)
	}
	return next
}

func replicaDigest(t *testing.T, r *replica) string {
	digest, err := r.state.Snapshot().Digest()
	if err != nil {
		t.Fatal(err)
	}
	return digest
}

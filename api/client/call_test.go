package client_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	notApplied = api.Applied_APPLIED_NO
	unknown    = api.Applied_APPLIED_UNKNOWN
)

type script = []*api.PipelineReply

func TestWhatIsResent(t *testing.T) {
	for name, test := range map[string]struct {
		meta   *api.Meta
		script script
		// epochs and sequences are what each attempt must carry.
		epochs, sequences []uint64
		reason            string
		applied           api.Applied
	}{
		"a reply from a lower epoch is discarded": {
			script: script{written(4), written(5)}, epochs: []uint64{5, 5}, sequences: []uint64{1, 1},
		},
		"so is a refusal": {
			script: script{refused(api.ReasonConflict, 4), written(5)}, epochs: []uint64{5, 5}, sequences: []uint64{1, 1},
		},
		"a new epoch is adopted": {
			script: script{refused(api.ReasonStaleEpoch, 6), written(6)}, epochs: []uint64{5, 6}, sequences: []uint64{1, 1},
		},
		"a pinned epoch is not": {
			meta: &api.Meta{Epoch: 5}, script: script{refused(api.ReasonStaleEpoch, 6)},
			epochs: []uint64{5}, sequences: []uint64{1}, reason: api.ReasonStaleEpoch, applied: notApplied,
		},
		"overload, an election and a broken stream are ridden out": {
			script: script{refused(api.ReasonOverloaded, 5), refused(api.ReasonNoCoordinator, 5), hangUp, written(5)},
			epochs: []uint64{5, 5, 5, 5}, sequences: []uint64{1, 1, 1, 1},
		},
		"CLUSTER_CHANGED is final": {
			script: script{refused(api.ReasonClusterChanged, 5)},
			epochs: []uint64{5}, sequences: []uint64{1}, reason: api.ReasonClusterChanged, applied: notApplied,
		},
		"a later attempt's failure leaves unknown unknown": {
			script: script{refused(api.ReasonOutcomeUnknown, 5), refused(api.ReasonNoCoordinator, 5), refused(api.ReasonUnauthenticated, 5)},
			epochs: []uint64{5, 5, 5}, sequences: []uint64{1, 1, 1}, reason: api.ReasonOutcomeUnknown, applied: unknown,
		},
		"a stored outcome settles it": {
			script: script{hangUp, refused(api.ReasonConflict, 5)},
			epochs: []uint64{5, 5}, sequences: []uint64{1, 1}, reason: api.ReasonConflict, applied: notApplied,
		},
		"a forgotten call that never ran gets a new number": {
			script: script{refused(api.ReasonCallForgotten, 5), written(5)}, epochs: []uint64{5, 5}, sequences: []uint64{1, 2},
		},
		"one that may have run does not": {
			script: script{hangUp, refused(api.ReasonCallForgotten, 5)},
			epochs: []uint64{5, 5}, sequences: []uint64{1, 1}, reason: api.ReasonOutcomeUnknown, applied: unknown,
		},
		"unless a key stands behind it": {
			meta: &api.Meta{IdempotencyKey: "k"}, script: script{hangUp, refused(api.ReasonCallForgotten, 5), written(5)},
			epochs: []uint64{5, 5, 5}, sequences: []uint64{1, 1, 2},
		},
	} {
		t.Run(name, func(t *testing.T) {
			node, put := startFake(t, test.script...), create("k")
			put.Meta = proto.CloneOf(test.meta)
			reply, err := node.connect(t, client.Config{}).Put(t.Context(), put)
			if test.reason != "" {
				wantRefusal(t, err, test.reason, test.applied)
			} else if err != nil || reply.Entry.Revision < 5 {
				t.Errorf("got %v and %v, want the reply of epoch 5 or later", reply, err)
			}
			var epochs, sequences []uint64
			for _, meta := range node.received() {
				epochs, sequences = append(epochs, meta.Epoch), append(sequences, meta.Call.Sequence)
				if meta.ClusterId != "c" {
					t.Errorf("an attempt names cluster %q", meta.ClusterId)
				}
			}
			if !slices.Equal(epochs, test.epochs) || !slices.Equal(sequences, test.sequences) {
				t.Errorf("sent epochs %v and sequences %v, want %v and %v", epochs, sequences, test.epochs, test.sequences)
			}
			if !proto.Equal(put.Meta, test.meta) {
				t.Errorf("the caller's meta became %v", put.Meta)
			}
		})
	}
}

func TestStaleReadTakesALowerEpoch(t *testing.T) {
	node := startFake(t, written(4))
	_, err := node.connect(t, client.Config{}).Get(t.Context(), &api.GetRequest{Key: "k", Stale: true})
	check(t, err)
	if received := node.received(); len(received) != 1 || received[0].Epoch != 0 {
		t.Errorf("sent %v, want one attempt with no epoch", received)
	}
}

func TestGivingUpSaysWhetherItMayHaveApplied(t *testing.T) {
	hasty := client.Config{Timeout: 20 * time.Millisecond}
	_, err := startFake(t, refused(api.ReasonNoCoordinator, 5)).connect(t, hasty).Put(t.Context(), create("k"))
	wantRefusal(t, err, api.ReasonNoCoordinator, notApplied)
	_, err = startFake(t, hangUp, refused(api.ReasonNoCoordinator, 5)).connect(t, hasty).Put(t.Context(), create("k"))
	wantRefusal(t, err, api.ReasonOutcomeUnknown, unknown)
	_, err = startFake(t, hangUp).connect(t, hasty).Get(t.Context(), &api.GetRequest{Key: "k"})
	wantRefusal(t, err, api.ReasonNoCoordinator, notApplied)
}

func TestRefusedConnectionLeavesUnknownUnknown(t *testing.T) {
	node := startFake(t, hangUp)
	c := node.connect(t, client.Config{})
	node.change(func() { node.refusal = refuse.With(api.ReasonForbidden, "not for this host") })
	_, err := c.Put(t.Context(), create("k"))
	wantRefusal(t, err, api.ReasonOutcomeUnknown, unknown)
}

func TestSilentNodeDoesNotHangACall(t *testing.T) {
	t.Parallel()
	c := startFake(t, nil).connect(t, client.Config{Timeout: time.Millisecond})
	err := await(t, inBackground(func() error {
		_, err := c.Put(t.Context(), create("k"))
		return err
	}))
	wantRefusal(t, err, api.ReasonOutcomeUnknown, unknown)
}

func TestCancellingACommandLeavesItUnknown(t *testing.T) {
	node := startFake(t, nil)
	_, err := node.connect(t, client.Config{}).Put(untilReceived(t, node), create("k"))
	wantRefusal(t, err, api.ReasonOutcomeUnknown, unknown)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("%v does not wrap the context's error", err)
	}
}

func TestCancellingAWaitLearnsItsOutcome(t *testing.T) {
	take := &api.TakeRequest{Wait: durationpb.New(time.Minute)}
	node := startFake(t, nil, refused(api.ReasonNoCoordinator, 5))
	_, err := node.connect(t, client.Config{}).Take(untilReceived(t, node), take)
	if !errors.Is(err, context.Canceled) || api.ReasonOf(err) != "" {
		t.Errorf("a wait that took nothing ended with %v", err)
	}

	work, err := proto.Marshal(&api.TakeResponse{Header: header(5), Deliveries: []*api.Delivery{{Id: 1, Fence: 2}}})
	check(t, err)
	node = startFake(t, nil, &api.PipelineReply{Response: work})
	taken, err := node.connect(t, client.Config{}).Take(untilReceived(t, node), take)
	if len(taken.GetDeliveries()) != 1 {
		t.Errorf("work taken just before the cancellation was dropped: %v", err)
	}
}

// untilReceived returns a context that ends once a call has reached the node.
func untilReceived(t *testing.T, node *fake) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		select {
		case <-node.arrived:
		case <-ctx.Done():
		}
	}()
	return ctx
}

func TestUnsendableRequestIsRefusedHere(t *testing.T) {
	node := startFake(t, written(5))
	c := node.connect(t, client.Config{})
	_, err := c.Put(t.Context(), &api.PutRequest{Key: "k", Value: "\xff"})
	wantRefusal(t, err, api.ReasonInvalid, notApplied)
	_, err = c.Put(t.Context(), &api.PutRequest{Key: "k", Value: strings.Repeat("v", 5<<20)})
	wantRefusal(t, err, api.ReasonTooLarge, notApplied)
	if received := node.received(); len(received) > 0 {
		t.Errorf("%d requests were sent", len(received))
	}
}

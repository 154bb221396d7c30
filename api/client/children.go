package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// maxChildrenBytes bounds the children in one commit. It leaves room in the request for its meta and each step's framing.
const maxChildrenBytes = wire.MaxRequestBytes - 256<<10

// These match a [*ChildError], with [errors.Is].
var (
	ErrDeclined = errors.New("ruche: its recipient declined it")
	ErrExpired  = errors.New("ruche: nobody took it up in time")
)

// ChildError says how a child ended, if it did not complete. Its Result says why.
//
// Another attempt would find the same, so a handler that returns it is not retried. Its task is dead if the child is,
// and otherwise fails. To run the child again, requeue both.
type ChildError struct{ *api.Input }

func (e *ChildError) Error() string {
	state := wire.Fold(strings.TrimPrefix(e.State.String(), "DELIVERY_STATE_"))
	return fmt.Sprintf("child %q, sent to %s, ended as %s: %s", e.Step, e.Recipient, state, e.Result)
}

// Is matches [ErrDeclined] and [ErrExpired].
func (e *ChildError) Is(target error) bool {
	return target == ErrDeclined && e.State == api.DeliveryState_DELIVERY_STATE_DECLINED ||
		target == ErrExpired && e.State == api.DeliveryState_DELIVERY_STATE_EXPIRED
}

// ToQueue returns a request that sends a task to a queue, for [Task.Call], [Task.Gather] or [Task.Spawn].
func ToQueue(queue, body string) *api.SendRequest {
	return &api.SendRequest{To: []string{queuePrefix + strings.TrimPrefix(queue, queuePrefix)}, Body: body}
}

// Call spawns a child as [Task.Spawn] does, and returns [ErrSuspended] until it has ended. Then it returns the child's
// result, or a [*ChildError].
func (t *Task) Call(ctx context.Context, child *api.SendRequest) (string, error) {
	ended, err := t.Gather(ctx, child)
	if err != nil {
		return "", err
	}
	switch failure := (&ChildError{ended[0]}); failure.State {
	case api.DeliveryState_DELIVERY_STATE_COMPLETED:
		return ended[0].Result, nil
	case api.DeliveryState_DELIVERY_STATE_DEAD:
		return "", deadEnd(failure)
	default:
		return "", Fail(failure)
	}
}

// Gather spawns children as [Task.Spawn] does, and returns [ErrSuspended] until all have ended. Then it returns the state
// and result of each, in the order given. A child that did not complete is no error here: check its State.
func (t *Task) Gather(ctx context.Context, children ...*api.SendRequest) ([]*api.Input, error) {
	ctx, end, err := t.beginCall(ctx, api.FeatureTaskTrees)
	if err != nil {
		return nil, err
	}
	defer end()
	spawned, err := t.spawn(ctx, children)
	if err != nil {
		return nil, err
	}
	var awaited []uint64
	for _, child := range spawned {
		if !child.State.HasEnded() {
			awaited = append(awaited, child.MessageId)
		}
	}
	if len(awaited) > 0 {
		t.run.await(awaited)
		return nil, ErrSuspended
	}
	return spawned, nil
}

// Spawn sends a task to one agent or queue as a child of this one, and returns its message's id without waiting. The child
// joins this task's job, and is cancelled if this task is. However often the handler runs, the child is sent once.
//
// Children are matched by their Step alone, and a name that repeats in one run gets a counter, as in [Step]. A child with
// no Step is named after its recipient and body. Those must then be the same in every run, so compute them inside a step
// if they could vary. A handler that asks for other children in ten runs in a row gets an error.
func (t *Task) Spawn(ctx context.Context, child *api.SendRequest) (messageID uint64, err error) {
	ctx, end, err := t.beginCall(ctx, api.FeatureTaskTrees)
	if err != nil {
		return 0, err
	}
	defer end()
	spawned, err := t.spawn(ctx, []*api.SendRequest{child})
	if err != nil {
		return 0, err
	}
	return spawned[0].MessageId, nil
}

// spawn sends the children that no earlier attempt has sent, and returns what is known of each.
func (t *Task) spawn(ctx context.Context, children []*api.SendRequest) ([]*api.Input, error) {
	sends, err := t.nameChildren(children)
	if err != nil {
		return nil, deadEnd(err)
	}
	earlier, err := t.earlierChildren(ctx)
	if err != nil {
		return nil, err
	}
	spawned := make([]*api.Input, len(sends))
	var unsent []int
	for i, send := range sends {
		spawned[i] = earlier[send.Step]
		// Sending it again restores a child that was cancelled together with this task.
		if spawned[i] == nil || spawned[i].State == api.DeliveryState_DELIVERY_STATE_CANCELLED {
			unsent = append(unsent, i)
		}
	}
	if slices.Contains(spawned, nil) {
		if err := t.checkDivergence(ctx); err != nil {
			return nil, err
		}
	}
	batches := sendBatches{sends: sends, order: unsent, maxBytes: maxChildrenBytes}
	// A cancelled child whose content has changed cannot be restored, so it stays cancelled.
	batches.ignores = func(i int, refusal *api.Error) bool {
		return spawned[i] != nil && refusal.Reason == api.ReasonKeyReused
	}
	batches.maxSteps, err = t.childrenPerCommit(ctx, len(unsent))
	if err != nil {
		return nil, err
	}
	err = batches.each(func(steps []*api.Step, chosen []int) error {
		return t.retry(ctx, func() error {
			committed, err := t.lease.client.Commit(ctx, &api.CommitRequest{Steps: steps})
			for n, result := range committed.GetResults() {
				i := chosen[n]
				if spawned[i] == nil || result.GetSend().Deliveries[0].State != spawned[i].State {
					// A Send's reply has no result, so the state is left out. If the child has ended, the wait is over at once.
					spawned[i] = &api.Input{MessageId: result.GetSend().MessageId}
				}
			}
			return err
		})
	})
	return spawned, deadEndIfRefused(err)
}

// nameChildren returns the request to send for each child.
func (t *Task) nameChildren(children []*api.SendRequest) ([]*api.SendRequest, error) {
	sends := make([]*api.SendRequest, len(children))
	for i, child := range children {
		if to := child.GetTo(); len(to) != 1 || strings.HasPrefix(wire.Fold(to[0]), "group:") {
			return nil, refuse.Invalid("child %d goes to %q, and must go to one agent or one queue; send a child to each", i+1, to)
		}
		send := proto.CloneOf(child)
		if send.Step == "" {
			send.Step = wire.DerivedStep(send.To[0], send.Body)
		}
		send.Step, send.ParentFence, send.Work = t.run.uniqueName(kindChild, send.Step), t.Fence, true
		sends[i] = send
	}
	return sends, nil
}

// childrenPerCommit returns how many of some children the swarm's limits allow in one commit.
func (t *Task) childrenPerCommit(ctx context.Context, children int) (most int, err error) {
	if children <= 1 {
		return 1, nil
	}
	err = t.retry(ctx, func() error {
		caller, err := t.lease.client.GetCaller(ctx, &api.GetCallerRequest{})
		most = int(min(caller.GetLimits().GetSteps(), caller.GetLimits().GetRecipients(), uint64(children)))
		return err
	})
	return max(most, 1), err
}

// savedChildren holds the children of a task's earlier attempts, once a call has needed them.
type savedChildren struct {
	mu     sync.Mutex
	byStep map[string]*api.Input
	// checked is set once this run has passed checkDivergence.
	checked bool
}

func (t *Task) earlierChildren(ctx context.Context) (map[string]*api.Input, error) {
	t.children.mu.Lock()
	defer t.children.mu.Unlock()
	if t.children.byStep == nil && t.Attempt > 1 {
		all, err := readPages(ctx, t, "", t.childrenPage)
		if err != nil {
			return nil, err
		}
		t.children.byStep = indexBy(all, (*api.Input).GetStep)
	}
	return t.children.byStep, nil
}

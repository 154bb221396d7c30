package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
)

const finalPage = 1000

// Finish waits for the workers to do every task, and then reads the whole state into the history.
// The callers' context must have ended.
func (w *Workload) Finish(ctx context.Context) error {
	w.running.Wait()
	operator, err := w.connect(ctx)
	if err != nil {
		return err
	}
	defer operator.Close()
	err = rig.Retry(ctx, func() error {
		left, err := operator.ListDeliveries(ctx, &api.ListDeliveriesRequest{Queue: Queue})
		if err == nil && len(left.Deliveries) > 0 {
			return fmt.Errorf("tasks are left undone, such as %v", left.Deliveries[0])
		}
		return err
	})
	w.Close()
	// Leases may still run out, and late requests arrive. The state is read until it stops changing.
	var r *finalRead
	failure := rig.Retry(ctx, func() error {
		r = &finalRead{ctx: ctx, operator: operator}
		return r.all()
	})
	if failure == nil {
		for _, op := range r.ops {
			w.record(op)
		}
	}
	return errors.Join(err, failure)
}

// finalRead is one attempt to read the whole state.
type finalRead struct {
	ctx      context.Context
	operator *client.Client

	mu  sync.Mutex
	ops []*history.Op
	err error
}

// read makes and records one call. On a failure it returns nil, and keeps the error in r.
func read[Req, Res proto.Message](r *finalRead, call func(context.Context, Req) (Res, error), req Req) Res {
	op := &history.Op{Process: history.Final, Agent: Operator, Start: history.Now(), Request: proto.Clone(req)}
	res, err := call(r.ctx, req)
	op.Response, op.End = res, history.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.err = err
	}
	r.ops = append(r.ops, op)
	return res
}

// paged calls page with each token that it returns.
func paged(page func(token string) (next string)) {
	for token := page(""); token != ""; {
		token = page(token)
	}
}

func (r *finalRead) all() error {
	o := r.operator
	if leases := read(r, o.ListLeases, &api.ListLeasesRequest{}); len(leases.GetLeases()) > 0 {
		return fmt.Errorf("a lease that nobody renews lives on: %v", leases.Leases[0])
	}
	for after := new(uint64); ; {
		page := read(r, o.ListEvents, &api.ListEventsRequest{AfterRevision: after, Limit: finalPage})
		after = new(page.GetRevision())
		if len(page.GetEvents()) == 0 {
			break
		}
	}
	paged(func(token string) string {
		return read(r, o.ListKeys, &api.ListKeysRequest{Values: true, Limit: finalPage, PageToken: token}).GetNextPageToken()
	})
	lists := []*api.ListDeliveriesRequest{}
	for _, reader := range readers {
		lists = append(lists, &api.ListDeliveriesRequest{Agent: reader})
	}
	for _, list := range append(lists, &api.ListDeliveriesRequest{Queue: Queue}) {
		paged(func(token string) string {
			list.All, list.Limit, list.PageToken = true, finalPage, token
			return read(r, o.ListDeliveries, list).GetNextPageToken()
		})
	}
	paged(r.conflicts)
	read(r, o.VerifyReplicas, &api.VerifyReplicasRequest{})
	if r.err == nil && r.ops[0].Header().GetRevision() != r.ops[len(r.ops)-1].Header().GetRevision() {
		return errors.New("the state goes on changing")
	}
	return r.err
}

// conflicts reads a page of them, each with its value.
func (r *finalRead) conflicts(token string) (next string) {
	page := read(r, r.operator.ListConflicts, &api.ListConflictsRequest{Limit: finalPage, PageToken: token})
	var readers sync.WaitGroup
	defer readers.Wait()
	for share := range slices.Chunk(page.GetConflicts(), 20) {
		readers.Go(func() {
			for _, conflict := range share {
				read(r, r.operator.GetConflict, &api.GetConflictRequest{ConflictId: conflict.Id})
			}
		})
	}
	return page.GetNextPageToken()
}

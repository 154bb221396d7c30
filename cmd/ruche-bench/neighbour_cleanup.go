package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

// These cases are single calls that change a great many records.

const (
	heavyQueue = "heavy"
	heavyJob   = "heavy"
	// maxSteps is the default limit on one commit.
	maxSteps = 1000
)

// commitAll applies so many steps, in commits that are as large as they may be.
func (a *agent) commitAll(ctx context.Context, count int, step func(i int) *api.Step) error {
	return forEach(ctx, (count+maxSteps-1)/maxSteps, 4, func(ctx context.Context, batch int) error {
		commit := &api.CommitRequest{}
		for i := batch * maxSteps; i < min((batch+1)*maxSteps, count); i++ {
			commit.Steps = append(commit.Steps, step(i))
		}
		_, err := a.Commit(ctx, commit)
		return err
	})
}

// sendAll sends so many messages that differ only in their bodies.
func (a *agent) sendAll(ctx context.Context, count int, model *api.SendRequest) error {
	return a.commitAll(ctx, count, func(i int) *api.Step {
		send := proto.CloneOf(model)
		send.Body = valueOf(0, i)
		return &api.Step{Step: &api.Step_Send{Send: send}}
	})
}

func toHeavyQueue() []string { return []string{"queue:" + heavyQueue} }

// expectCounts compares all the deliveries of the heavy swarm.
func (h *heavyRun) expectCounts(ctx context.Context, want *api.Counts) error {
	summary, err := h.operator.GetSummary(ctx, &api.GetSummaryRequest{})
	if err == nil && !proto.Equal(summary.Counts, want) {
		err = fmt.Errorf("the swarm has {%v}, and should have {%v}", summary.Counts, want)
	}
	return err
}

// cleanupTo times the cleanup until the swarm has these counts.
func (h *heavyRun) cleanupTo(ctx context.Context, want *api.Counts) error {
	return h.cleanup(ctx, func() error { return h.expectCounts(ctx, want) })
}

func (h *heavyRun) allCancelled() *api.Counts {
	return &api.Counts{Cancelled: uint64(h.size), Total: uint64(h.size)}
}

func expectRefusal(what string, err error, reason string) error {
	if api.ReasonOf(err) != reason {
		return fmt.Errorf("%s should give %s, and gave: %s", what, reason, fmt.Sprint(err))
	}
	return nil
}

func (a *agent) expectLockedOut(ctx context.Context) error {
	_, err := a.Fetch(ctx, &api.FetchRequest{})
	return expectRefusal("the token of "+a.name, err, api.ReasonUnauthenticated)
}

func (h *heavyRun) revoke(ctx context.Context) error {
	reader, err := h.newAgent(ctx, "reader")
	if err != nil {
		return err
	}
	if err := h.defaultAgent.sendAll(ctx, h.size, &api.SendRequest{To: []string{reader.name}}); err != nil {
		return err
	}
	if err := h.operation(func() error {
		_, err := h.operator.RevokeAgent(ctx, &api.RevokeAgentRequest{Name: reader.name})
		return cmp.Or(err, reader.expectLockedOut(ctx))
	}); err != nil {
		return err
	}
	return h.cleanupTo(ctx, h.allCancelled())
}

func (h *heavyRun) cancelQueue(ctx context.Context) error {
	if err := h.defaultAgent.sendAll(ctx, h.size, &api.SendRequest{To: toHeavyQueue()}); err != nil {
		return err
	}
	if err := h.operation(func() error {
		reply, err := h.operator.Cancel(ctx, &api.CancelRequest{Queue: heavyQueue})
		return cmp.Or(err, expect("the count cancelled", int(reply.GetCancelled()), h.size))
	}); err != nil {
		return err
	}
	taken, err := h.defaultAgent.Take(ctx, &api.TakeRequest{Queue: heavyQueue})
	err = cmp.Or(err, expect("the count taken after the cancel", len(taken.GetDeliveries()), 0))
	if err != nil {
		return err
	}
	return h.cleanupTo(ctx, h.allCancelled())
}

func (h *heavyRun) removeSwarm(ctx context.Context) error {
	if err := h.defaultAgent.sendAll(ctx, h.size, &api.SendRequest{To: toHeavyQueue()}); err != nil {
		return err
	}
	if err := h.operation(func() error {
		_, err := h.operator.RemoveSwarm(ctx, &api.RemoveSwarmRequest{Name: wire.DefaultSwarm, Confirm: wire.DefaultSwarm})
		return cmp.Or(err, h.defaultAgent.expectLockedOut(ctx))
	}); err != nil {
		return err
	}
	// The default swarm takes agents again once all that it held has gone.
	if err := h.cleanup(ctx, func() error {
		_, err := h.register(ctx, h.defaultAgent.name)
		return err
	}); err != nil {
		return err
	}
	return h.expectCounts(ctx, &api.Counts{})
}

// endJob sends a job and cancels it, which is the quickest way to one that has finished. It then times its removal.
func (h *heavyRun) endJob(ctx context.Context, remove func() error) error {
	return inOrder(
		func() error {
			return h.defaultAgent.sendAll(ctx, h.size, &api.SendRequest{To: toHeavyQueue(), Job: heavyJob})
		},
		func() error {
			_, err := h.defaultAgent.Cancel(ctx, &api.CancelRequest{Job: heavyJob})
			return err
		},
		func() error { return poll(ctx, func() error { return h.expectCounts(ctx, h.allCancelled()) }) },
		func() error { return h.operation(remove) },
		func() error { return h.cleanupTo(ctx, &api.Counts{}) },
	)
}

// isJobGone fails if the job shows as anything but whole or gone.
func (h *heavyRun) isJobGone(ctx context.Context) (bool, error) {
	reply, err := h.defaultAgent.GetJob(ctx, &api.GetJobRequest{Job: heavyJob})
	if api.ReasonOf(err) == api.ReasonNotFound {
		return true, nil
	}
	if err == nil && !proto.Equal(reply.Job.Counts, h.allCancelled()) {
		err = fmt.Errorf("a part of the job shows: {%v}", reply.Job)
	}
	return false, err
}

func (h *heavyRun) dropJob(ctx context.Context) error {
	return h.endJob(ctx, func() error {
		err := h.retainFor(ctx, time.Second)
		for gone := false; err == nil && !gone; {
			gone, err = h.isJobGone(ctx)
		}
		return err
	})
}

func (h *heavyRun) purgeJob(ctx context.Context) error {
	return h.endJob(ctx, func() error {
		reply, err := h.defaultAgent.Purge(ctx, &api.PurgeRequest{Job: heavyJob})
		if err != nil {
			return err
		}
		gone, err := h.isJobGone(ctx)
		return cmp.Or(err, expect("the count purged", int(reply.Purged), h.size), expect("whether the job is gone", gone, true))
	})
}

func (h *heavyRun) requeue(ctx context.Context) error {
	root, err := h.defaultAgent.Send(ctx, &api.SendRequest{To: []string{"queue:root"}, Job: heavyJob})
	if err != nil {
		return err
	}
	finishRoot := func(outcome api.Outcome) error {
		task, err := h.defaultAgent.takeOne(ctx, &api.TakeRequest{Queue: "root"})
		if err != nil {
			return err
		}
		finish := completion(task)
		finish.Outcome = outcome
		return h.operation(func() error {
			_, err := h.defaultAgent.Finish(ctx, finish)
			return err
		})
	}
	requeueRoot := func() error {
		reply, err := h.defaultAgent.Requeue(ctx, &api.RequeueRequest{MessageId: root.MessageId})
		return cmp.Or(err, expect("the count requeued", reply.GetRequeued(), 1))
	}
	dependant := &api.SendRequest{To: toHeavyQueue(), Job: heavyJob, After: []uint64{root.MessageId}}
	size := uint64(h.size)
	return inOrder(
		func() error { return h.defaultAgent.sendAll(ctx, h.size, dependant) },
		func() error { return finishRoot(api.Outcome_OUTCOME_FAILED) },
		func() error { return h.cleanupTo(ctx, &api.Counts{Failed: 1, Cancelled: size, Total: size + 1}) },
		func() error { return h.operation(requeueRoot) },
		func() error { return h.cleanupTo(ctx, &api.Counts{Ready: 1, Blocked: size, Total: size + 1}) },
		func() error { return finishRoot(api.Outcome_OUTCOME_COMPLETED) },
		func() error { return h.cleanupTo(ctx, &api.Counts{Completed: 1, Ready: size, Total: size + 1}) },
	)
}

func (h *heavyRun) takeOverLease(ctx context.Context) error {
	if err := h.defaultAgent.sendAll(ctx, h.size, &api.SendRequest{To: toHeavyQueue()}); err != nil {
		return err
	}
	ttl := durationpb.New(caseTimeout)
	first, err := h.defaultAgent.OpenLease(ctx, &api.OpenLeaseRequest{Ttl: ttl})
	if err != nil {
		return err
	}
	take := &api.TakeRequest{Meta: &api.Meta{LeaseId: first.Lease.Id}, Queue: heavyQueue, Limit: 1000}
	for held := 0; held < h.size; {
		taken, err := h.defaultAgent.Take(ctx, take)
		if err != nil || len(taken.Deliveries) == 0 {
			return cmp.Or(err, expect("the count taken", held, h.size))
		}
		held += len(taken.Deliveries)
	}
	if err := h.operation(func() error {
		next, err := h.defaultAgent.OpenLease(ctx, &api.OpenLeaseRequest{Ttl: ttl, Takeover: first.Lease.Id, Inherit: true})
		err = cmp.Or(err, expect("the count inherited", len(next.GetHoldings()), h.size))
		if err != nil {
			return err
		}
		_, err = h.defaultAgent.CloseLease(ctx, &api.CloseLeaseRequest{Meta: &api.Meta{LeaseId: next.Lease.Id}})
		return err
	}); err != nil {
		return err
	}
	return h.cleanupTo(ctx, &api.Counts{Ready: uint64(h.size), Total: uint64(h.size)})
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/sleep"
)

// These cases are commands whose cost could be the product of two sizes.

const (
	audience = "audience"
	// parkingTime is long enough for a fleet's calls to reach the coordinator and start waiting.
	parkingTime = 3 * time.Second
)

// withFleet gives so many agents a connection each.
func (h *heavyRun) withFleet(ctx context.Context, size int, use func(fleet) error) error {
	f, err := h.newFleet(ctx, size)
	defer f.close()
	if err != nil {
		return err
	}
	return use(f)
}

// atOnce has every agent of a fleet do the same.
func (f fleet) atOnce(ctx context.Context, do func(context.Context, *client.Client) error) error {
	return forEach(ctx, len(f), len(f), func(ctx context.Context, i int) error { return do(ctx, f[i]) })
}

// addAudience fills a group with agents that never connect, and returns the token of the last by name.
func (h *heavyRun) addAudience(ctx context.Context, size int) (last string, err error) {
	err = forEach(ctx, size, maxCallers, func(ctx context.Context, i int) error {
		token, err := h.register(ctx, fmt.Sprintf("member-%06d", i), audience)
		if i == size-1 {
			last = token
		}
		return err
	})
	return last, err
}

func toAudience() *api.SendRequest {
	return &api.SendRequest{To: []string{"group:" + audience}, Body: valueOf(0, 0)}
}

// commitAfter returns a commit of so many tasks, each of which waits for all the prerequisites.
func commitAfter(count int, prerequisites []uint64) *api.CommitRequest {
	commit := &api.CommitRequest{}
	for range count {
		send := &api.SendRequest{To: toHeavyQueue(), After: prerequisites}
		commit.Steps = append(commit.Steps, &api.Step{Step: &api.Step_Send{Send: send}})
	}
	return commit
}

// sendRepeatedly returns the messages' ids.
func (a *agent) sendRepeatedly(ctx context.Context, count int, send *api.SendRequest) (ids []uint64, err error) {
	for range count {
		sent, err := a.Send(ctx, send)
		if err != nil {
			return nil, err
		}
		ids = append(ids, sent.MessageId)
	}
	return ids, nil
}

func (h *heavyRun) fetch(ctx context.Context) error {
	return h.withFleet(ctx, h.size, func(f fleet) error {
		_, heard, err := h.whileListening(ctx, f, filler[:1<<20], func() error {
			sleep.For(ctx, h.bench.quickDuration(parkingTime))
			h.began = time.Now()
			return nil
		})
		h.row.OperationMs = milliseconds(heard)
		return err
	})
}

func (h *heavyRun) sendAfterBroadcasts(ctx context.Context) error {
	token, err := h.addAudience(ctx, h.size)
	if err != nil {
		return err
	}
	last, err := h.connect(ctx, token)
	if err != nil {
		return err
	}
	defer last.Close()
	broadcasts, err := h.defaultAgent.sendRepeatedly(ctx, 10, toAudience())
	if err != nil {
		return err
	}
	sends := h.size / 2
	commit := commitAfter(sends, broadcasts)
	start := time.Now()
	if _, err := h.defaultAgent.Commit(ctx, commit); err != nil {
		return err
	}
	h.row.Note = formatMs(milliseconds(time.Since(start))) + " for their sender"
	if err := h.operation(func() error {
		_, err := last.Commit(ctx, commit)
		return err
	}); err != nil {
		return err
	}
	ready, blocked := uint64(len(broadcasts)*h.size), uint64(2*sends)
	return h.expectCounts(ctx, &api.Counts{Ready: ready, Blocked: blocked, Total: ready + blocked})
}

func globOf(i int) []*api.Resource { return resources(fmt.Sprintf("path:**/file%d.go", i)) }

// claimGlobs returns the fences.
func (h *heavyRun) claimGlobs(ctx context.Context, count int) ([]uint64, error) {
	lease, err := h.defaultAgent.OpenLease(ctx, &api.OpenLeaseRequest{Ttl: durationpb.New(caseTimeout)})
	if err != nil {
		return nil, err
	}
	fences := make([]uint64, count)
	return fences, forEach(ctx, count, 16, func(ctx context.Context, i int) error {
		claim, err := h.defaultAgent.Claim(ctx, &api.ClaimRequest{Meta: &api.Meta{LeaseId: lease.Lease.Id}, Resources: globOf(i)})
		fences[i] = claim.GetFence()
		return err
	})
}

// releaseClaim's operation lasts until the first waiter has the claim, and its cleanup until each has had it in turn.
func (h *heavyRun) releaseClaim(ctx context.Context) error {
	start := time.Now()
	fences, err := h.claimGlobs(ctx, h.size)
	if err != nil {
		return err
	}
	h.row.Note = formatMs(milliseconds(time.Since(start))) + " to take them"
	last := h.size - 1
	return h.withFleet(ctx, max(h.size/5, 2), func(f fleet) error {
		var held atomic.Bool
		held.Store(true)
		granted, served := make(chan struct{}, len(f)), make(chan error, 1)
		go func() {
			defer close(granted)
			served <- f.atOnce(ctx, func(ctx context.Context, c *client.Client) error {
				fence, err := awaitClaim(ctx, c, globOf(last))
				if err != nil {
					return err
				}
				if held.Swap(true) {
					return errors.New("two agents held the claim at once")
				}
				granted <- struct{}{}
				_, err = c.GetCaller(ctx, &api.GetCallerRequest{Meta: &api.Meta{Fences: []uint64{fence}}})
				held.Store(false)
				_, unreleased := c.Release(ctx, &api.ReleaseRequest{Fence: fence})
				return cmp.Or(err, unreleased)
			})
		}()
		sleep.For(ctx, h.bench.quickDuration(parkingTime))
		if err := h.operation(func() error {
			held.Store(false)
			_, err := h.defaultAgent.Release(ctx, &api.ReleaseRequest{Fence: fences[last]})
			if err == nil {
				<-granted
			}
			return err
		}); err != nil {
			return err
		}
		start := time.Now()
		err := <-served
		h.row.CleanupMs = milliseconds(time.Since(start))
		return err
	})
}

func awaitClaim(ctx context.Context, c *client.Client, wanted []*api.Resource) (fence uint64, err error) {
	for {
		claim, err := c.Claim(ctx, &api.ClaimRequest{Resources: wanted, Wait: durationpb.New(time.Minute)})
		if api.ReasonOf(err) != api.ReasonClaimHeld {
			return claim.GetFence(), err
		}
	}
}

// timeFleet times a fleet of the case's size, whose agents all do the same at once.
func (h *heavyRun) timeFleet(ctx context.Context, do func(context.Context, *client.Client) error) error {
	return h.withFleet(ctx, h.size, func(f fleet) error {
		return h.operation(func() error { return f.atOnce(ctx, do) })
	})
}

func (h *heavyRun) broadcast(ctx context.Context) error {
	recipients := h.bench.quickCount(10_000)
	if _, err := h.addAudience(ctx, recipients); err != nil {
		return err
	}
	if err := h.timeFleet(ctx, func(ctx context.Context, c *client.Client) error {
		sent, err := c.Send(ctx, toAudience())
		return cmp.Or(err, expect("the count of deliveries", len(sent.GetDeliveries()), recipients))
	}); err != nil {
		return err
	}
	total := uint64(h.size * recipients)
	return h.expectCounts(ctx, &api.Counts{Ready: total, Total: total})
}

// commitOverBudget sends commits that are within every limit on size, and would store 100,000 dependencies.
func (h *heavyRun) commitOverBudget(ctx context.Context) error {
	const count = 100
	return h.withFleet(ctx, h.size, func(f fleet) error {
		prerequisites, err := h.defaultAgent.sendRepeatedly(ctx, count, &api.SendRequest{To: []string{"group:" + everyone}})
		if err != nil {
			return err
		}
		commit := commitAfter(maxSteps, prerequisites)
		if err := h.operation(func() error {
			return f.atOnce(ctx, func(ctx context.Context, c *client.Client) error {
				_, err := c.Commit(ctx, commit)
				if api.ReasonOf(err) == api.ReasonTooLarge && !strings.Contains(err.Error(), "more work") {
					return fmt.Errorf("the commit met another limit before its budget: %w", err)
				}
				return expectRefusal("the commit", err, api.ReasonTooLarge)
			})
		}); err != nil {
			return err
		}
		total := uint64(count * h.size)
		return h.expectCounts(ctx, &api.Counts{Ready: total, Total: total})
	})
}

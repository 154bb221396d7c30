package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/sleep"
)

const everyone = "everyone"

// fleet is agents that each have a connection of their own, as they would in processes of their own.
type fleet []*client.Client

// newFleet returns the clients that must be closed, even if it fails.
func (r *ruche) newFleet(ctx context.Context, size int) (fleet, error) {
	f := make(fleet, size)
	return f, forEach(ctx, size, 64, func(ctx context.Context, i int) error {
		token, err := r.register(ctx, fmt.Sprint("agent-", i), everyone)
		if err == nil {
			f[i], err = r.connect(ctx, token)
		}
		return err
	})
}

func (f fleet) close() {
	for _, c := range f {
		if c != nil {
			c.Close()
		}
	}
}

// lease gives each agent one that renews itself. lapsed counts those that ever lapsed.
func (f fleet) lease(ctx context.Context, ttl time.Duration) (lapsed func() int, err error) {
	held := make([]context.Context, len(f))
	err = forEach(ctx, len(f), 64, func(ctx context.Context, i int) error {
		lease, err := f[i].Lease(ctx, &api.OpenLeaseRequest{Ttl: durationpb.New(ttl)})
		if err == nil {
			held[i] = lease.Context()
		}
		return err
	})
	return func() (count int) {
		for _, lease := range held {
			if lease.Err() != nil {
				count++
			}
		}
		return count
	}, err
}

// listen returns once every agent has had a message with this body.
func (f fleet) listen(ctx context.Context, body string) error {
	return forEach(ctx, len(f), len(f), func(ctx context.Context, i int) error {
		for {
			got, err := f[i].Fetch(ctx, &api.FetchRequest{Wait: durationpb.New(time.Minute)})
			if err != nil {
				return err
			}
			if len(got.Deliveries) > 0 {
				return expect("the body", got.Deliveries[0].Body, body)
			}
		}
	})
}

// whileListening has the fleet wait on its inboxes during meanwhile, then sends to all of it at once.
func (r *ruche) whileListening(ctx context.Context, f fleet, body string, meanwhile func() error) (sent, heard time.Duration, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	listened := make(chan error, 1)
	go func() { listened <- f.listen(ctx, body) }()
	if err := meanwhile(); err != nil {
		return 0, 0, err
	}
	start := time.Now()
	if _, err := r.defaultAgent.Send(ctx, &api.SendRequest{To: []string{"group:" + everyone}, Body: body}); err != nil {
		return 0, 0, err
	}
	sent = time.Since(start)
	err = <-listened
	return sent, time.Since(start), err
}

func (b *bench) quickDuration(duration time.Duration) time.Duration {
	if b.quick {
		return duration / 20
	}
	return duration
}

// measureAgents loads a cluster whose agents renew their leases and wait on their inboxes.
func (b *bench) measureAgents(ctx context.Context, r *ruche, size int) (read readings, err error) {
	f, err := r.newFleet(ctx, size)
	defer f.close()
	if err != nil {
		return nil, err
	}
	lapsed, err := f.lease(ctx, 15*time.Second)
	if err != nil {
		return nil, err
	}
	l := newLoad(swapJob(r.defaultAgent, "probe", maxCallers), maxCallers)
	_, _, err = r.whileListening(ctx, f, valueOf(0, 0), func() error {
		sleep.For(ctx, b.quickDuration(5*time.Second))
		idle, err := r.residentBytes()
		got, failure := l.runFor(ctx, b.quickDuration(20*time.Second))
		read.note("resident_mib", idle/(1<<20))
		read.note("calls_per_second", got.rate())
		read.note("longest_pause_ms", milliseconds(got.pause))
		return cmp.Or(err, failure, l.check(ctx))
	})
	read.note("leases_lapsed", float64(lapsed()))
	return read, err
}

func (b *bench) measureFanOut(ctx context.Context, r *ruche, size int) (read readings, err error) {
	f, err := r.newFleet(ctx, size)
	defer f.close()
	if err != nil {
		return nil, err
	}
	sent, heard, err := r.whileListening(ctx, f, valueOf(0, 0), func() error {
		sleep.For(ctx, b.quickDuration(3*time.Second))
		return nil
	})
	if err != nil {
		return nil, err
	}
	read.note("send_ms", milliseconds(sent))
	read.note("all_have_it_ms", milliseconds(heard))
	// A copy for each recipient would show in a follower, which holds no connections, as a mebibyte each.
	follower := r.follower()
	before, err := follower.residentBytes()
	if err != nil {
		return nil, err
	}
	_, err = r.defaultAgent.Send(ctx, &api.SendRequest{To: []string{"group:" + everyone}, Body: strings.Repeat("x", 1<<20)})
	err = cmp.Or(err, r.awaitCaughtUp(ctx, follower))
	if err != nil {
		return nil, err
	}
	after, err := follower.residentBytes()
	read.note("growth_for_1_mib_body_kib", (after-before)/(1<<10))
	return read, err
}

// measureExpiry takes each task under a detached lease of its own, and renews none.
func (b *bench) measureExpiry(ctx context.Context, r *ruche, size int) (read readings, err error) {
	const queue = "abandoned"
	ttl := max(b.quickDuration(4*time.Second), time.Second)
	if err := forEach(ctx, size, maxCallers, func(ctx context.Context, i int) error {
		_, err := r.defaultAgent.Send(ctx, &api.SendRequest{To: []string{"queue:" + queue}, Body: valueOf(0, i)})
		return err
	}); err != nil {
		return nil, err
	}
	// Each lease is shorter than the last by the time between them, so that all end together.
	deadline := time.Now().Add(2 * ttl)
	if err := forEach(ctx, size, 64, func(ctx context.Context, _ int) error {
		_, err := r.defaultAgent.takeOne(ctx, &api.TakeRequest{Queue: queue, Ttl: durationpb.New(time.Until(deadline))})
		return err
	}); err != nil {
		return nil, err
	}
	sleep.For(ctx, time.Until(deadline)-ttl/8)
	var (
		over     atomic.Bool
		watching sync.WaitGroup
		offered  time.Duration
		failure  error
	)
	watching.Go(func() {
		defer over.Store(true)
		failure = eventually(ctx, "the work to be offered again", func(ctx context.Context) error {
			counts, err := r.defaultAgent.counts(ctx, queue)
			return cmp.Or(err, expect("the count ready", int(counts.GetReady()), size))
		})
		offered = time.Since(deadline)
	})
	l := newLoad(swapJob(r.defaultAgent, "probe", maxCallers), maxCallers)
	got, err := l.runUntil(ctx, over.Load)
	watching.Wait()
	read.note("all_offered_again_ms", milliseconds(offered))
	read.note("calls_per_second", got.rate())
	read.note("longest_pause_ms", milliseconds(got.pause))
	return read, cmp.Or(err, failure, l.check(ctx))
}

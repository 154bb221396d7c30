package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/sleep"
)

// fillFunc stores so many records, and returns a job that uses them.
type fillFunc func(ctx context.Context, a *agent, size int) (job, error)

// fillDeliveries leaves a queue that stays as long, since each caller sends one task for each that it takes.
func fillDeliveries(ctx context.Context, a *agent, size int) (job, error) {
	if err := forEach(ctx, size, 4*maxCallers, func(ctx context.Context, i int) error {
		_, err := a.Send(ctx, &api.SendRequest{To: []string{"queue:" + a.name}, Body: valueOf(0, i)})
		return err
	}); err != nil {
		return job{}, err
	}
	return a.taskJob(ctx, maxCallers, taskOptions{backlog: size})
}

// fillKeys has each caller swap keys at random, from a share that is spread over them all.
func fillKeys(ctx context.Context, a *agent, size int) (job, error) {
	revisions := make([]uint64, size)
	swap := func(ctx context.Context, i int) (err error) {
		revisions[i], err = a.swap(ctx, "key-"+strconv.Itoa(i), valueOf(0, i), revisions[i])
		return err
	}
	return job{
		call: func(ctx context.Context, caller, _ int) error {
			return swap(ctx, caller+maxCallers*rand.N(size/maxCallers))
		},
		verify: func(ctx context.Context, _ []int) error {
			return forEach(ctx, size/10, maxCallers, func(ctx context.Context, i int) error {
				return checkKey(ctx, a, "key-"+strconv.Itoa(10*i), valueOf(0, 10*i), revisions[10*i])
			})
		},
	}, forEach(ctx, size, 4*maxCallers, swap)
}

// keyedKeys gives every swap an idempotency key.
type keyedKeys struct {
	*agent
	last *atomic.Int64
}

func (k keyedKeys) swap(ctx context.Context, key, value string, parent uint64) (uint64, error) {
	reply, err := k.Put(ctx, &api.PutRequest{Meta: k.keyed(0, int(k.last.Add(1))), Key: key, Value: value, Parent: &parent})
	return reply.GetEntry().GetRevision(), err
}

func fillReceipts(ctx context.Context, a *agent, size int) (job, error) {
	store := keyedKeys{a, &atomic.Int64{}}
	_, err := newLoad(swapJob(store, "fill", maxCallers), maxCallers).runUntil(ctx, func() bool { return store.last.Load() >= int64(size) })
	swaps := swapJob(store, "probe", maxCallers)
	return job{swaps.call, func(ctx context.Context, made []int) error {
		_, err := a.GetReceipt(ctx, &api.GetReceiptRequest{IdempotencyKey: a.keyed(0, 1).IdempotencyKey})
		return cmp.Or(err, swaps.verify(ctx, made))
	}}, err
}

// filledCluster is a cluster that has been filled with records.
type filledCluster struct {
	*ruche
	readings
	load *load
	// since sums the turns after the one in which the leader took its first snapshot. cycles is the same sum up to its
	// latest snapshot, so it covers whole snapshot cycles.
	since, cycles sample
	snapshots     int
	// The longest pauses in turns with a snapshot on any node, and in the others.
	snapshotPause, otherPause time.Duration
}

// interleaved keeps both clusters running, and loads them in turns, since the machine's speed drifts.
func interleaved(fill fillFunc) scaleFunc {
	return func(b *bench, ctx context.Context, size int) (readings, readings, error) {
		var tenth, full filledCluster
		err := b.withRuche(ctx, func(small *ruche) error {
			return b.withRuche(ctx, func(large *ruche) error {
				tenth.ruche, full.ruche = small, large
				return inOrder(
					func() error { return tenth.fill(ctx, fill, size/10) },
					func() error { return full.fill(ctx, fill, size) },
					func() error { return tenth.recover(ctx) },
					func() error { return full.recover(ctx) },
					func() error { return b.alternate(ctx, &tenth, &full) },
				)
			})
		})
		return tenth.readings, full.readings, err
	}
}

func (s *filledCluster) fill(ctx context.Context, fill fillFunc, size int) error {
	a, err := s.newAgent(ctx, "filler")
	if err != nil {
		return err
	}
	j, err := fill(ctx, a, size)
	if err != nil {
		return err
	}
	s.load = newLoad(j, maxCallers)
	resident, err := s.residentBytes()
	s.note("resident_mib", resident/(1<<20))
	s.note("resident_bytes_each", resident/float64(size))
	s.awaitSnapshots(ctx)
	return err
}

// recover times a follower's restart, and a new node's catching up.
func (s *filledCluster) recover(ctx context.Context) error {
	follower := s.follower()
	follower.kill()
	grow := func() error { return s.grow(ctx) }
	return inOrder(
		func() error {
			return s.timeCatchUp(ctx, "restart_ms", slices.Index(s.servers, follower), follower.start)
		},
		func() error { return s.timeCatchUp(ctx, "catch_up_ms", clusterSize, grow) },
		func() error { return s.shrink(ctx) },
	)
}

// timeCatchUp makes one write, calls start, and records how long the node with this index takes to catch up.
func (s *filledCluster) timeCatchUp(ctx context.Context, name string, node int, start func() error) error {
	_, err := s.defaultAgent.swap(ctx, name, "", 0)
	began := time.Now()
	if err := errors.Join(err, start()); err != nil {
		return err
	}
	err = s.awaitCaughtUp(ctx, s.servers[node])
	s.note(name, milliseconds(time.Since(began)))
	return err
}

// applied asks a node itself for the last entry that it has applied.
func (r *ruche) applied(ctx context.Context, node string) (float64, error) {
	return r.gauge(ctx, node, "ruche_applied_index")
}

// gauge returns one of a node's metrics that has no labels.
func (r *ruche) gauge(ctx context.Context, node, name string) (float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.urls[node]+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	found := regexp.MustCompile(`(?m)^` + name + ` (.*)$`).FindSubmatch(text)
	if found == nil {
		return 0, cmp.Or(err, fmt.Errorf("%s gives no %s", node, name))
	}
	return strconv.ParseFloat(string(found[1]), 64)
}

// awaitCaughtUp returns once a node has applied what the leader has now.
func (r *ruche) awaitCaughtUp(ctx context.Context, node *server) error {
	goal, err := r.applied(ctx, r.leader)
	if err != nil {
		return err
	}
	return eventually(ctx, node.name, func(ctx context.Context) error {
		index, err := r.applied(ctx, node.name)
		if err == nil && index < goal {
			err = fmt.Errorf("it is at entry %.0f, before %.0f", index, goal)
		}
		return err
	})
}

// shrink takes out the node that grow added.
func (r *ruche) shrink(ctx context.Context) error {
	if _, err := awaitLeader(ctx, r); err != nil {
		return err
	}
	extra := r.servers[clusterSize:]
	_, err := r.operator.RemoveNode(ctx, &api.RemoveNodeRequest{Node: extra[0].name})
	extra.stop()
	r.servers = r.servers[:clusterSize]
	r.awaitSnapshots(ctx)
	return err
}

// alternate measures from the end of one snapshot to the end of a later one, unless the run is quick.
// Over any shorter time a large state would be charged too much of a snapshot's cost, or none.
func (b *bench) alternate(ctx context.Context, tenth, full *filledCluster) error {
	turn := time.Second
	if b.quick {
		turn /= 10
	}
	for first := true; first || !b.quick && min(tenth.snapshots, full.snapshots) < 2; first = false {
		// The larger state's snapshots are further apart.
		if err := errors.Join(tenth.takeTurn(ctx, turn), full.takeTurn(ctx, 3*turn)); err != nil {
			return err
		}
	}
	for _, s := range []*filledCluster{tenth, full} {
		if err := s.load.check(ctx); err != nil {
			return err
		}
		if s.snapshots == 0 {
			s.cycles = s.since
		}
		s.note("calls_per_second", s.cycles.rate())
		s.note("snapshots", float64(s.snapshots))
		s.note("snapshot_pause_ms", milliseconds(s.snapshotPause))
		s.note("other_pause_ms", milliseconds(s.otherPause))
	}
	return nil
}

// takeTurn keeps running while a snapshot is being written, so that the turn includes all its cost.
func (s *filledCluster) takeTurn(ctx context.Context, turn time.Duration) error {
	var over atomic.Bool
	leaders, all := s.snapshotsOf(s.leader), s.snapshotsOf("*")
	go func() {
		defer over.Store(true)
		sleep.For(ctx, turn)
		s.awaitSnapshots(ctx)
	}()
	got, err := s.load.runUntil(ctx, over.Load)
	s.since = sample{calls: s.since.calls + got.calls, took: s.since.took + got.took}
	if s.snapshotsOf("*") != all {
		s.snapshotPause = max(s.snapshotPause, got.pause)
	} else {
		s.otherPause = max(s.otherPause, got.pause)
	}
	if s.snapshotsOf(s.leader) != leaders {
		s.snapshots++
		if s.snapshots == 1 {
			s.cycles, s.since = s.since, sample{}
		} else {
			s.cycles = s.since
		}
	}
	return err
}

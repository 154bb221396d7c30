package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const valueBytes = 256

// filler is random, since NATS compresses what it replicates.
var filler = func() string {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	text := make([]byte, 1<<20+valueBytes)
	for i := range text {
		text[i] = letters[rand.N(len(letters))]
	}
	return string(text)
}()

// valueOf returns what a caller writes at its nth call, so that it can be checked.
func valueOf(caller, n int) string {
	label := labelOf(caller, n) + " "
	start := (caller*7919 + n*valueBytes) % (len(filler) - valueBytes)
	return label + filler[start:start+valueBytes-len(label)]
}

func labelOf(caller, n int) string {
	return strconv.Itoa(caller) + "." + strconv.Itoa(n)
}

// checkBody fails unless the text came from valueOf.
func checkBody(text string) error {
	var caller, n int
	if _, err := fmt.Sscanf(text, "%d.%d ", &caller, &n); err != nil || caller < 0 || n < 0 || text != valueOf(caller, n) {
		return fmt.Errorf("the body %.20q was never sent", text)
	}
	return nil
}

// job is one kind of work on one cluster.
type job struct {
	// call makes a caller's nth call, counted from 1.
	call func(ctx context.Context, caller, n int) error
	// verify reads back what the calls did, given how many each caller made.
	verify func(ctx context.Context, made []int) error
}

// load is a job and its closed-loop callers. It can be run many times.
type load struct {
	job
	made []int
}

func newLoad(j job, callers int) *load {
	return &load{j, make([]int, callers)}
}

// sample is what one run of a load gave.
type sample struct {
	calls int
	took  time.Duration
	// latencies is sorted. In a long run it holds only a sample of the calls.
	latencies []time.Duration
	// pause is the longest time in which no call was answered.
	pause time.Duration
}

func (s sample) rate() float64 {
	return float64(s.calls) / s.took.Seconds()
}

func (s sample) quantileMs(q float64) float64 {
	return milliseconds(s.latencies[int(q*float64(len(s.latencies)-1))])
}

func milliseconds(d time.Duration) float64 {
	return float64(d) / float64(time.Millisecond)
}

func (l *load) runFor(ctx context.Context, duration time.Duration) (sample, error) {
	end := time.Now().Add(duration)
	// Some clients would wait for ever.
	ctx, cancel := context.WithDeadline(ctx, end.Add(settleTimeout))
	defer cancel()
	return l.runUntil(ctx, func() bool { return time.Now().After(end) })
}

// runUntil lets each caller finish its call, and counts that time too.
func (l *load) runUntil(ctx context.Context, enough func() bool) (sample, error) {
	var (
		mu   sync.Mutex
		s    sample
		last = time.Now()
	)
	start := last
	err := forEach(ctx, len(l.made), len(l.made), func(ctx context.Context, caller int) error {
		for more := true; more; more = !enough() {
			sent := time.Now()
			if err := l.call(ctx, caller, l.made[caller]+1); err != nil {
				return err
			}
			l.made[caller]++
			mu.Lock()
			now := time.Now()
			s.calls++
			if s.calls < 1<<18 || s.calls%16 == 0 {
				s.latencies = append(s.latencies, now.Sub(sent))
			}
			s.pause = max(s.pause, now.Sub(last))
			last = now
			mu.Unlock()
		}
		return nil
	})
	s.took = last.Sub(start)
	slices.Sort(s.latencies)
	return s, err
}

func (l *load) check(ctx context.Context) error {
	if err := l.verify(ctx, l.made); err != nil {
		return fmt.Errorf("reading back: %w", err)
	}
	return nil
}

// forEach runs do for every number below count, atOnce at a time, and returns the first failure.
func forEach(ctx context.Context, count, atOnce int, do func(ctx context.Context, i int) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var (
		next    atomic.Int64
		running sync.WaitGroup
	)
	for range atOnce {
		running.Go(func() {
			for i := int(next.Add(1) - 1); i < count && ctx.Err() == nil; i = int(next.Add(1) - 1) {
				if err := do(ctx, i); err != nil {
					fail(err)
				}
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

func expect[V comparable](what string, got, want V) error {
	if got != want {
		return fmt.Errorf("%s is %.40v, and should be %.40v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
	return nil
}

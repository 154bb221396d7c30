package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
)

// attemptInterval spaces out writes that overlap, so that no client's time-out or backoff is part of the figure.
const attemptInterval = 10 * time.Millisecond

// singleLeader is a system with one leader, and a client that knows all its nodes.
type singleLeader interface {
	system
	anyNode() keyStore
}

// failover returns the time from a kill -9 of the leader until a write that was sent after it succeeds.
func failover(ctx context.Context, s singleLeader, tag string) (time.Duration, error) {
	// Wait a random time, so that the kill is not synchronised with the nodes' election timers.
	sleep.For(ctx, time.Second+rand.N(time.Second/2))
	leader, err := awaitLeader(ctx, s)
	if err != nil {
		return 0, err
	}
	store := s.anyNode()
	if _, err := store.swap(ctx, tag, valueOf(0, 0), 0); err != nil {
		return 0, err
	}
	killed := time.Now()
	leader.kill()
	first, err := firstWrite(ctx, store, tag)
	if err == nil {
		err = checkKey(ctx, store, first.key, valueOf(0, 0), first.revision)
	}
	if err == nil {
		err = leader.start()
	}
	if err == nil {
		_, err = awaitLeader(ctx, s)
	}
	return first.at.Sub(killed), err
}

type written struct {
	key      string
	revision uint64
	at       time.Time
}

func firstWrite(ctx context.Context, store keyStore, tag string) (written, error) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	done := make(chan written)
	for i := 0; ; i++ {
		attempts.Go(func() {
			key := fmt.Sprint(tag, "-", i)
			if revision, err := store.swap(ctx, key, valueOf(0, 0), 0); err == nil {
				select {
				case done <- written{key, revision, time.Now()}:
				case <-ctx.Done():
				}
			}
		})
		select {
		case first := <-done:
			return first, nil
		case <-time.After(attemptInterval):
		case <-ctx.Done():
			return written{}, fmt.Errorf("no write succeeded after the leader was killed: %w", ctx.Err())
		}
	}
}

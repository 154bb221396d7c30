package raftstore

import (
	"sync"
	"time"
)

// activity records when the log last grew.
type activity struct {
	mu sync.Mutex
	at time.Time
	// next is nil unless somebody may be waiting on it.
	next chan struct{}
}

func (a *activity) record() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.at = time.Now()
	if a.next != nil {
		close(a.next)
		a.next = nil
	}
}

// IdleFor returns nil if an append to the log has begun within a time. Otherwise its result is closed when the next one begins.
func (s *Store) IdleFor(d time.Duration) <-chan struct{} {
	a := &s.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.at) < d {
		return nil
	}
	if a.next == nil {
		a.next = make(chan struct{})
	}
	return a.next
}

// Package fair shares a number of bytes among owners, such as swarms, so that none can use them all up.
// It only counts: it allocates nothing for its callers, and knows nothing of what the bytes are for.
package fair

import (
	"container/list"
	"context"
	"sync"
)

// minShare is what an owner may hold however much the others do.
const minShare = 64 << 10

// Budget gives an owner more while it holds less than twice what is free. So one owner alone can get
// two thirds of the total, and each of two gets two fifths. A new owner always has room.
//
// An owner that has room may add any amount, so it can pass its share by one item.
type Budget struct {
	mu   sync.Mutex
	free int
	held map[string]int
	// waiting holds a list of waiters for each owner that has no room.
	waiting map[string]*list.List
}

type waiter struct {
	bytes int
	// granted is called with the budget locked.
	granted func()
}

// NewBudget returns a budget of which nothing is held.
func NewBudget(total int) *Budget {
	return &Budget{free: total, held: map[string]int{}, waiting: map[string]*list.List{}}
}

func (b *Budget) hasRoom(owner string) bool {
	return b.held[owner] < max(2*b.free, minShare)
}

func (b *Budget) add(owner string, bytes int) {
	b.free -= bytes
	held := b.held[owner] + bytes
	if held == 0 {
		delete(b.held, owner)
	} else {
		b.held[owner] = held
	}
}

// HasRoom reports whether an owner is within its share.
func (b *Budget) HasRoom(owner string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.hasRoom(owner)
}

// IsShort reports whether any owner has used up its share.
func (b *Budget) IsShort() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for owner := range b.held {
		if !b.hasRoom(owner) {
			return true
		}
	}
	return false
}

// Held returns what all the owners hold.
func (b *Budget) Held() (bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, held := range b.held {
		bytes += held
	}
	return bytes
}

// Add counts bytes whether or not there is room for them.
func (b *Budget) Add(owner string, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.add(owner, bytes)
}

// TryAdd counts bytes if the owner has room, and reports whether it had.
func (b *Budget) TryAdd(owner string, bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.hasRoom(owner) {
		return false
	}
	b.add(owner, bytes)
	return true
}

// Acquire waits for room, behind the owner's earlier waiters, and counts bytes. If ctx ends first, it counts nothing.
func (b *Budget) Acquire(ctx context.Context, owner string, bytes int) error {
	if b.TryAdd(owner, bytes) {
		return nil
	}
	granted := make(chan struct{})
	line, place := b.enqueue(owner, waiter{bytes, func() { close(granted) }})
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-granted:
		return nil
	default:
		line.Remove(place)
		return ctx.Err()
	}
}

// WhenRoom calls notify once, as soon as the owner has room. notify must not block or use the budget.
func (b *Budget) WhenRoom(owner string, notify func()) {
	b.enqueue(owner, waiter{granted: notify})
}

func (b *Budget) enqueue(owner string, w waiter) (*list.List, *list.Element) {
	b.mu.Lock()
	defer b.mu.Unlock()
	line := b.waiting[owner]
	if line == nil {
		line = list.New()
		b.waiting[owner] = line
	}
	place := line.PushBack(w)
	b.grant()
	return line, place
}

// Remove gives back bytes that the owner holds.
func (b *Budget) Remove(owner string, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.add(owner, -bytes)
	b.grant()
}

// grant serves one waiter of each owner in turn, until none that waits has room.
func (b *Budget) grant() {
	for served := len(b.waiting) > 0; served; {
		served = false
		for owner, line := range b.waiting {
			if line.Len() == 0 {
				delete(b.waiting, owner)
			} else if b.hasRoom(owner) {
				w := line.Remove(line.Front()).(waiter)
				b.add(owner, w.bytes)
				w.granted()
				served = true
			}
		}
	}
}

package pipeline

import (
	"context"
	"runtime"
	"sync"

	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// frameBytes is where a frame is cut. Its last item may take it past that.
	frameBytes = 1 << 20
	// itemBytes is charged for each item, so that small ones count too.
	itemBytes = 128
)

// SendQueue gathers what many goroutines have to send into frames for one writer.
type SendQueue[T any] struct {
	size func(T) int

	mu     sync.Mutex
	items  []T
	bytes  int
	closed bool
	// filled and drained each hold at most one signal.
	filled, drained chan struct{}
}

// NewSendQueue returns an empty queue for items of the given size.
func NewSendQueue[T any](size func(T) int) *SendQueue[T] {
	return &SendQueue[T]{
		size:    func(item T) int { return itemBytes + size(item) },
		filled:  make(chan struct{}, 1),
		drained: make(chan struct{}, 1),
	}
}

// Add never blocks. It reports false, and keeps nothing, if the queue is closed.
func (q *SendQueue[T]) Add(item T) bool {
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return false
	}
	q.items = append(q.items, item)
	q.bytes += q.size(item)
	first := len(q.items) == 1
	q.mu.Unlock()
	if first {
		sleep.Wake(q.filled)
	}
	return true
}

// Close returns the items that will now never be sent.
func (q *SendQueue[T]) Close() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	unsent := q.items
	q.items, q.bytes, q.closed = nil, 0, true
	sleep.Wake(q.drained)
	return unsent
}

// Bytes returns the size of what has yet to be sent.
func (q *SendQueue[T]) Bytes() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes
}

// WaitBelow blocks one producer while more than limit bytes are unsent.
func (q *SendQueue[T]) WaitBelow(ctx context.Context, limit int) {
	for q.Bytes() > limit && ctx.Err() == nil {
		sleep.Until(ctx, q.drained)
	}
}

// Drain sends frames until send fails or ctx ends. send must not keep the slice.
func (q *SendQueue[T]) Drain(ctx context.Context, send func([]T) error) error {
	for sleep.Until(ctx, q.filled) {
		// Producers that are ready to run get to share this frame.
		runtime.Gosched()
		for frame := q.nextFrame(); len(frame) > 0; frame = q.nextFrame() {
			if err := send(frame); err != nil {
				return err
			}
			// The items that follow share its array, which would keep these in memory.
			clear(frame)
			sleep.Wake(q.drained)
		}
	}
	return ctx.Err()
}

func (q *SendQueue[T]) nextFrame() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	count, bytes := 0, 0
	for ; count < len(q.items) && bytes < frameBytes; count++ {
		bytes += q.size(q.items[count])
	}
	frame := q.items[:count:count]
	q.items, q.bytes = q.items[count:], q.bytes-bytes
	if len(q.items) == 0 {
		q.items = nil
	}
	return frame
}

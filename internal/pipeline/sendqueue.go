package pipeline

import (
	"context"
	"runtime"
	"sync"
)

const (
	// frameBytes is where a frame is cut. Its last item may take it past that.
	frameBytes = 1 << 20
	// itemBytes is charged for each item, so that small ones count too.
	itemBytes = 128
)

// Outbox gathers what many goroutines have to send into frames for one writer.
type Outbox[T any] struct {
	size func(T) int

	mu     sync.Mutex
	items  []T
	bytes  int
	closed bool
	// filled and drained each hold at most one signal.
	filled, drained chan struct{}
}

// NewOutbox returns an empty outbox for items of the given size.
func NewOutbox[T any](size func(T) int) *Outbox[T] {
	return &Outbox[T]{
		size:    func(item T) int { return itemBytes + size(item) },
		filled:  make(chan struct{}, 1),
		drained: make(chan struct{}, 1),
	}
}

// Add never blocks. It reports false, and keeps nothing, if the outbox is closed.
func (o *Outbox[T]) Add(item T) bool {
	o.mu.Lock()
	if o.closed {
		o.mu.Unlock()
		return false
	}
	o.items = append(o.items, item)
	o.bytes += o.size(item)
	first := len(o.items) == 1
	o.mu.Unlock()
	if first {
		signal(o.filled)
	}
	return true
}

// Close returns the items that will now never be sent.
func (o *Outbox[T]) Close() []T {
	o.mu.Lock()
	defer o.mu.Unlock()
	unsent := o.items
	o.items, o.bytes, o.closed = nil, 0, true
	signal(o.drained)
	return unsent
}

// Bytes returns the size of what has yet to be sent.
func (o *Outbox[T]) Bytes() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.bytes
}

// WaitBelow blocks one producer while more than limit bytes are unsent.
func (o *Outbox[T]) WaitBelow(ctx context.Context, limit int) {
	for o.Bytes() > limit && ctx.Err() == nil {
		select {
		case <-o.drained:
		case <-ctx.Done():
		}
	}
}

// Drain sends frames until send fails or ctx ends. send must not keep the slice.
func (o *Outbox[T]) Drain(ctx context.Context, send func([]T) error) error {
	for {
		select {
		case <-o.filled:
		case <-ctx.Done():
			return ctx.Err()
		}
		// Producers that are ready to run get to share this frame.
		runtime.Gosched()
		for frame := o.cut(); len(frame) > 0; frame = o.cut() {
			if err := send(frame); err != nil {
				return err
			}
			// The items that follow share its array, which would keep these in memory.
			clear(frame)
			signal(o.drained)
		}
	}
}

func (o *Outbox[T]) cut() []T {
	o.mu.Lock()
	defer o.mu.Unlock()
	count, bytes := 0, 0
	for ; count < len(o.items) && bytes < frameBytes; count++ {
		bytes += o.size(o.items[count])
	}
	frame := o.items[:count:count]
	o.items, o.bytes = o.items[count:], o.bytes-bytes
	if len(o.items) == 0 {
		o.items = nil
	}
	return frame
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

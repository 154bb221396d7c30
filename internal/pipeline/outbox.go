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

	mu    sync.Mutex
	items []T
	bytes int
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

// Add never blocks.
func (o *Outbox[T]) Add(item T) {
	o.mu.Lock()
	o.items = append(o.items, item)
	o.bytes += o.size(item)
	first := len(o.items) == 1
	o.mu.Unlock()
	if first {
		signal(o.filled)
	}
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

// Drain sends frames until send fails or ctx ends.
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

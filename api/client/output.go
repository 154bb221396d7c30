package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// An attempt sends a short batch every appendInterval on average, and up to appendBurst in a row. So a line is
	// sent at once, and a stream of tokens is batched.
	appendInterval = 100 * time.Millisecond
	appendBurst    = 10
	// maxUnsentBytes is how far a handler may get ahead of the cluster before a write waits.
	maxUnsentBytes = 4 * chunkBytes
	// lastFlushTimeout bounds the wait for the last output once a worker's grace has ended. The result matters more.
	lastFlushTimeout = 500 * time.Millisecond
)

var (
	replacement     = []byte(string(utf8.RuneError))
	errOutputBehind = errors.New("the attempt ended while the cluster was behind")
)

// Output is a task's live output, which [Client.FollowOutput] and "ruche logs" read. It is safe for concurrent use.
//
// Writes are batched and sent in the background, once each and in order. All are sent before the attempt's outcome.
// A character may be split between writes, and bytes that are not UTF-8 become U+FFFD.
//
// Output never fails a task. If the cluster refuses some, as past 64 MiB or at a quota, the rest of this attempt's
// is dropped and [Worker.OnError] is told. At feature level 1 all of it is dropped.
type Output struct {
	task *Task

	mu sync.Mutex
	// unsent is valid UTF-8 that follows the sent bytes of this attempt. partial is the start of a character that follows it.
	unsent, partial []byte
	sent            uint64
	// dropping is set once nothing more is accepted.
	dropping bool
	// stopSender is set while a goroutine sends. due is when it may next send a short batch.
	stopSender context.CancelFunc
	due        time.Time
	// progressed is closed when unsent shrinks. It is nil unless someone waits for that.
	progressed chan struct{}
	// hurry cuts the sender's pause short. It is made with the first sender.
	hurry chan struct{}
}

// Output returns the writer of the task's live output.
func (t *Task) Output() *Output {
	return &t.output
}

// Write always succeeds. It waits while 1 MiB has yet to be sent, for as long as the handler's context lasts.
func (o *Output) Write(data []byte) (int, error) {
	if err := o.accept(data); err != nil {
		o.reportDropped(err)
	}
	return len(data), nil
}

func (o *Output) accept(data []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.dropping && len(o.unsent) >= maxUnsentBytes {
		if !o.awaitProgress(o.task.working) {
			// To accept later writes would leave a gap.
			o.dropping = true
			return errOutputBehind
		}
	}
	if !o.dropping {
		text := slices.Concat(o.partial, data)
		whole := wholeCharacters(text)
		o.partial = bytes.Clone(text[whole:])
		o.enqueue(bytes.ToValidUTF8(text[:whole], replacement))
	}
	return nil
}

// wholeCharacters returns the length of text without any character that is cut off at its end.
func wholeCharacters(text []byte) int {
	for i := len(text) - 1; i >= max(len(text)-utf8.UTFMax, 0); i-- {
		if utf8.RuneStart(text[i]) && !utf8.FullRune(text[i:]) {
			return i
		}
	}
	return len(text)
}

// enqueue needs o.mu.
func (o *Output) enqueue(text []byte) {
	o.unsent = append(o.unsent, text...)
	if len(o.unsent) > 0 && o.stopSender == nil {
		if o.hurry == nil {
			o.hurry = make(chan struct{}, 1)
		}
		var ctx context.Context
		ctx, o.stopSender = context.WithCancel(context.Background())
		go o.send(ctx)
	}
}

// awaitProgress needs o.mu, and releases it while it waits. It returns false if ctx ends first.
func (o *Output) awaitProgress(ctx context.Context) bool {
	if o.progressed == nil {
		o.progressed = make(chan struct{})
	}
	progressed := o.progressed
	sleep.Wake(o.hurry)
	o.mu.Unlock()
	defer o.mu.Lock()
	return sleep.Until(ctx, progressed)
}

// Flush waits until what has been written is in the cluster or has been dropped, or until ctx ends.
// A handler needs it only before it ends the attempt with a Finish of its own.
func (o *Output) Flush(ctx context.Context) {
	o.mu.Lock()
	defer o.mu.Unlock()
	end := o.sent + uint64(len(o.unsent))
	for o.stopSender != nil && o.sent < end {
		if !o.awaitProgress(ctx) {
			return
		}
	}
}

// close sends the rest, and ends the sender. working is the context that ends with the worker's grace.
func (o *Output) close(working context.Context) {
	o.mu.Lock()
	if len(o.partial) > 0 && !o.dropping {
		o.enqueue(replacement)
	}
	o.dropping = true
	stopSender := o.stopSender
	o.mu.Unlock()
	if stopSender != nil {
		flushing, done := withDelayedCancel(working, lastFlushTimeout, ErrStopping)
		defer done()
		o.Flush(flushing)
		stopSender()
	}
}

// send appends batches until none is left.
func (o *Output) send(ctx context.Context) {
	for limit, more := chunkBytes, true; more; {
		o.pace(ctx)
		req := o.nextBatch(limit)
		err := o.append(ctx, req)
		switch reason := api.ReasonOf(err); {
		case reason == api.ReasonTooLarge && len(req.Text) > utf8.UTFMax:
			// A shorter batch may fit the limit on a body, or what is left of the limit on output.
			limit = max(len(req.Text)/2, utf8.UTFMax)
			sleep.Wake(o.hurry)
			continue
		case err != nil && reason != api.ReasonStaleFence && reason != api.ReasonUnavailableOperation:
			o.reportDropped(err)
		}
		more = o.advance(len(req.Text), err)
	}
}

// pace waits until the next short batch is due, unless someone is waiting for it.
func (o *Output) pace(ctx context.Context) {
	if earliest := time.Now().Add(-appendBurst * appendInterval); o.due.Before(earliest) {
		o.due = earliest
	}
	select {
	case <-time.After(time.Until(o.due)):
		o.due = o.due.Add(appendInterval)
	case <-o.hurry:
	case <-ctx.Done():
	}
}

func (o *Output) nextBatch(limit int) *api.AppendOutputRequest {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch := o.unsent[:min(len(o.unsent), limit)]
	return &api.AppendOutputRequest{
		DeliveryId: o.task.Id, Fence: o.task.Fence, Text: string(batch[:wholeCharacters(batch)]), AttemptOffset: new(o.sent),
	}
}

// append waits out an outage, but not a full quota. The offset makes the request safe to repeat.
func (o *Output) append(ctx context.Context, req *api.AppendOutputRequest) error {
	c := o.task.lease.client
	for {
		err := c.require(ctx, api.FeatureOutput, "a task's output")
		if err == nil {
			_, err = c.AppendOutput(ctx, req)
		}
		if !isTransient(err) || api.ReasonOf(err) == api.ReasonQuotaExceeded || !sleep.For(ctx, workerRetryDelay) {
			return err
		}
	}
}

// advance removes a batch that was sent, or everything if it failed. It reports whether the sender must go on.
func (o *Output) advance(size int, err error) (more bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil {
		o.sent, o.unsent = o.sent+uint64(size), o.unsent[size:]
	} else {
		o.dropping, o.unsent = true, nil
	}
	if o.progressed != nil {
		close(o.progressed)
		o.progressed = nil
	}
	if len(o.unsent) == 0 {
		o.stopSender()
		o.stopSender, o.unsent = nil, nil
	}
	return o.stopSender != nil
}

func (o *Output) reportDropped(cause error) {
	o.task.loop.taskError(o.task.Id, fmt.Errorf("the rest of this attempt's output is dropped: %w", cause))
}

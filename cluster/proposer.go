package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// maxReadBytes bounds the replies to one entry's reads. The rest ride the next, so
// that many readers of a large value neither fill the memory nor hold up renewals.
const maxReadBytes = 8 << 20

// proposer serves one epoch. While one entry is in flight, calls queue; all that
// wait then form the next. Only a busy crowd is ever held back: see linger.
//
// A read is answered after the first entry sealed after it arrived has
// committed. That proves that this node still led, so the read is linearizable.
// Reads with no command beside them may have that proof from a confirmer instead.
type proposer struct {
	node  *Node
	epoch uint64
	queue queue
	// handovers ends the epoch between two entries, when no call's outcome is in doubt.
	handovers chan *handover
	ended     chan struct{}

	// The rest belongs to run's goroutine.
	clock     clock
	linger    linger
	confirmer confirmer
	waits     waits
	woken     lane
	// answers are held until the state is unlocked, since a caller's done may read it.
	answers []answer
}

type answer struct {
	to    *call
	reply Reply
}

// batch is the calls that ride one entry.
type batch struct {
	entry *store.Batch
	// now is the time that its calls see. due is set if the clocks need an entry, whatever the calls do.
	now      fsm.Time
	due      bool
	commands []*call
	requests []*fsm.Request
	reads    []*call
	// refused holds, for a call that was not admitted, the answer once this node is known to be current.
	refused map[*call]*api.Error
}

func newProposer(n *Node, epoch uint64) *proposer {
	return &proposer{
		node: n, epoch: epoch, clock: newClock(n, epoch), queue: queue{filled: make(chan struct{}, 1)},
		handovers: make(chan *handover), ended: make(chan struct{}),
	}
}

// run returns when the epoch is over for this node.
func (p *proposer) run() error {
	tick := time.NewTimer(0)
	defer tick.Stop()
	for r := p.node.raft; ; {
		ticked := false
		select {
		case <-p.queue.filled:
		case <-tick.C:
			ticked = true
		case <-r.LeaderCh():
			if r.State() != raft.Leader || r.CurrentTerm() != p.epoch {
				return raft.ErrLeadershipLost
			}
		case h := <-p.handovers:
			return h
		case <-p.node.ctx.Done():
			return context.Cause(p.node.ctx)
		}
		p.linger.wait(p.node.ctx, &p.queue)
		calls := p.gather()
		if len(calls) == 0 && !ticked && len(p.waits.rationed) == 0 {
			continue
		}
		start, b := time.Now(), p.sort(calls)
		applied, err := p.carry(b)
		if err != nil {
			b.abandon(err)
			return err
		}
		p.node.replica.read(func(m fsm.Machine) {
			p.answer(m, b, applied)
			tick.Stop()
			if wait, pending := p.clock.nextReading(m, b.now); pending {
				tick.Reset(wait)
			}
		})
		p.linger.plan(len(p.answers), p.queue.length(), time.Since(start))
		for _, a := range p.answers {
			a.to.done(a.reply)
		}
		clear(p.answers)
		p.answers = p.answers[:0]
	}
}

// gather returns the calls for the next entry, less those whose callers have gone.
func (p *proposer) gather() []*call {
	for _, c := range p.queue.takeNudged() {
		if p.waits.unpark(c) {
			p.woken.add(c)
		}
	}
	return slices.DeleteFunc(p.queue.take(&p.woken), func(c *call) bool {
		if c.ctx.Err() == nil {
			return false
		}
		c.done(Reply{Err: refuse.With(api.ReasonCallCancelled, "the caller stopped waiting, and nothing was done")})
		return true
	})
}

// carry commits the batch's entry, unless it needs none.
func (p *proposer) carry(b *batch) (fsm.Applied, error) {
	n := p.node
	if len(b.commands) == 0 && !b.entry.Audit && !b.due &&
		(len(b.reads) == 0 || p.confirmer.confirm(n.peers, raft.ServerID(n.id), p.epoch, n.servers())) {
		return fsm.Applied{}, nil
	}
	b.now.Stamp(b.entry)
	p.clock.seal()
	// The state is about to be at that time.
	b.now = fsm.Time{}
	return n.commit(b.entry, b.requests...)
}

// sort parts the calls into commands and the rest.
func (p *proposer) sort(calls []*call) *batch {
	now := time.Now()
	b := &batch{entry: &store.Batch{Epoch: p.epoch}, now: p.clock.read(), refused: map[*call]*api.Error{}}
	b.commands, b.requests, b.entry.Commands = make([]*call, 0, len(calls)), make([]*fsm.Request, 0, len(calls)), make([]*store.Command, 0, len(calls))
	p.node.replica.read(func(m fsm.Machine) {
		for _, c := range calls {
			if c.Command == nil {
				b.reads, b.entry.Audit = append(b.reads, c), b.entry.Audit || c.audit
			} else if refusal := p.node.admit(m, c.Request); refusal != nil {
				b.reads, b.refused[c] = append(b.reads, c), refusal
			} else {
				c.Command.MayWait = now.Before(c.until)
				b.commands, b.entry.Commands = append(b.commands, c), append(b.entry.Commands, c.Command)
				b.requests = append(b.requests, c.Request)
			}
		}
		b.due = len(b.commands) == 0 && p.clock.needsEntry(m, b.now)
	})
	return b
}

func (p *proposer) answer(m fsm.Machine, b *batch, applied fsm.Applied) {
	heading := newHeading(m.Header())
	// Park before waking: a later command in this batch may have brought what an earlier one waits for.
	for i, c := range b.commands {
		p.settle(c, heading, applied.Results[i])
	}
	reads := b.reads
	for _, c := range p.waits.wake(applied.Changed, m.Supply) {
		// A woken read has had its proof of leadership, and needs no entry of its own.
		if c.Command == nil {
			reads = append(reads, c)
		} else {
			p.woken.add(c)
			p.queue.signal()
		}
	}
	now, room := time.Now(), maxReadBytes
	for _, c := range reads {
		result := fsm.Result{Err: b.refused[c]}
		if result.Err == nil && room <= 0 {
			p.woken.add(c)
			p.queue.signal()
			continue
		} else if result.Err == nil {
			result = m.Read(c.Request, b.now, now.Before(c.until))
			room -= result.Reply.Size()
		}
		p.settle(c, heading, result)
	}
}

func (p *proposer) settle(c *call, heading heading, result fsm.Result) {
	if result.Deferred {
		p.woken.add(c)
		p.queue.signal()
		return
	}
	if result.WaitOn != nil {
		if p.waits.park(c, result.WaitOn, p.queue.nudge) {
			return
		}
		result.Err = overloaded()
	}
	p.answers = append(p.answers, answer{c, heading.reply(result)})
}

// abandon answers the calls of an entry that this node did not see commit.
func (b *batch) abandon(cause error) {
	for _, c := range b.commands {
		if errors.Is(cause, errNotApplied) {
			c.done(Reply{Err: noCoordinator()})
		} else {
			c.done(Reply{Err: refuse.Unknown("the coordinator lost its place while committing")})
		}
	}
	for _, c := range b.reads {
		c.done(Reply{Err: noCoordinator()})
	}
}

// close answers every call that is left. None of them has had any effect.
func (p *proposer) close() {
	close(p.ended)
	for _, c := range slices.Concat(p.queue.close(), p.woken.calls, p.waits.wakeAll()) {
		c.done(Reply{Err: noCoordinator()})
	}
}

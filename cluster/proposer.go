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

// costlyWork is the cost of an entry, or of the reads after it, past which renewals go by themselves.
const costlyWork = fsm.EntryBudget / 2

// readBudget is the cost past which a batch runs no more reads. It can be small, since reads need no entry.
const readBudget = costlyWork

// proposer serves one epoch. While one entry is in flight, calls queue; all that
// wait then form the next. Only a busy crowd is ever held back: see linger.
//
// A read is answered after the first entry sealed after it arrived has
// committed. That proves that this node still led, so the read is linearizable.
// Reads with no command beside them may have that proof from a confirmer instead.
//
// A renewal waits for about one costly step at most. After a costly entry, or costly
// reads, the renewals that have arrived get an entry before anything else runs.
type proposer struct {
	node  *Node
	epoch uint64
	queue *queue
	// handovers ends the epoch between two entries, when no call's outcome is in doubt.
	handovers chan *handover
	ended     chan struct{}

	// The rest belongs to run's goroutine.
	clock     clock
	linger    linger
	confirmer confirmer
	waits     waits
	// renewalsFirst is set after costly work.
	renewalsFirst bool
	// proven holds reads that have had their proof of leadership, while renewals go first.
	proven []*call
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
	// refused holds the answers to calls that were not admitted, until this node is known to be current.
	refused []refusedCall
	// onlyRenewals is set if the other calls were left in the queue.
	onlyRenewals bool
}

type refusedCall struct {
	*call
	refusal *api.Error
}

func newProposer(n *Node, epoch uint64) *proposer {
	return &proposer{
		node: n, epoch: epoch, clock: newClock(n, epoch), queue: newQueue(n.replies), waits: newWaits(),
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
		if err := p.step(tick, ticked); err != nil {
			return err
		}
	}
}

// step carries one batch, answers its calls, and sets tick for the next reading of the clock.
func (p *proposer) step(tick *time.Timer, ticked bool) error {
	onlyRenewals := p.renewalsFirst && p.queue.hasRenewals()
	if !onlyRenewals {
		p.linger.wait(p.node.ctx, p.queue)
	}
	calls := p.gather(onlyRenewals)
	if len(calls)+len(p.proven)+len(p.waits.rationed) == 0 && !ticked {
		return nil
	}
	start, b := time.Now(), p.sort(calls)
	b.onlyRenewals = onlyRenewals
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
	return nil
}

// gather returns the calls for the next entry, less those whose callers have gone.
func (p *proposer) gather(onlyRenewals bool) []*call {
	for _, c := range p.queue.takeNudged() {
		if p.waits.unpark(c) && !p.dropIfCancelled(c) {
			p.queue.addWoken(c)
		}
	}
	return slices.DeleteFunc(p.queue.take(onlyRenewals), p.dropIfCancelled)
}

func (p *proposer) dropIfCancelled(c *call) bool {
	if c.ctx.Err() == nil {
		return false
	}
	p.endClaimWait(c)
	c.done(Reply{Err: callCancelled()})
	return true
}

// carry commits the batch's entry, unless it needs none.
func (p *proposer) carry(b *batch) (fsm.Applied, error) {
	n := p.node
	if len(b.commands) == 0 && !b.entry.Audit && !b.due &&
		(len(b.reads)+len(b.refused) == 0 || p.confirmer.confirm(n.peers, raft.ServerID(n.id), p.epoch, n.servers())) {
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
	b := &batch{entry: &store.Batch{Epoch: p.epoch}, now: p.clock.read()}
	b.commands, b.requests, b.entry.Commands = make([]*call, 0, len(calls)), make([]*fsm.Request, 0, len(calls)), make([]*store.Command, 0, len(calls))
	p.node.replica.read(func(m fsm.Machine) {
		for _, c := range calls {
			if c.Command == nil {
				b.reads, b.entry.Audit = append(b.reads, c), b.entry.Audit || c.audit
			} else if refusal := p.node.admit(m, c.Request); refusal != nil {
				b.refused = append(b.refused, refusedCall{c, refusal})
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
	var deferred []*call
	// Park before waking: a later command in this batch may have brought what an earlier one waits for.
	for i, c := range b.commands {
		if result := applied.Results[i]; result.Deferred {
			deferred = append(deferred, c)
		} else {
			c.charge(result)
			p.settle(c, heading, result)
		}
	}
	p.queue.putBack(deferred)
	for _, c := range b.refused {
		p.settle(c.call, heading, fsm.Result{Err: c.refusal})
	}
	p.proven = append(p.proven, b.reads...)
	for _, c := range p.waits.wake(applied.Changed, m.Supply) {
		// A woken read has had its proof of leadership, and needs no entry of its own.
		if c.Command == nil {
			p.proven = append(p.proven, c)
		} else {
			p.queue.addWoken(c)
		}
	}
	// An entry of renewals is never followed by another, however costly it was.
	p.renewalsFirst = applied.Cost >= costlyWork && !b.onlyRenewals
	if p.renewalsFirst && p.queue.hasRenewals() {
		return
	}
	if p.read(m, heading, b.now) >= costlyWork {
		p.renewalsFirst = true
	}
}

// read runs the proven reads until they have used their budget, and returns their cost. The rest queue again.
func (p *proposer) read(m fsm.Machine, heading heading, now fsm.Time) (cost int) {
	var deferred []*call
	started := time.Now()
	for _, c := range p.proven {
		if cost >= readBudget || !c.reserved && !p.node.replies.HasRoom(c.swarm) {
			deferred = append(deferred, c)
			continue
		}
		result := m.Read(c.Request, now, started.Before(c.until))
		cost += c.charge(result)
		p.settle(c, heading, result)
	}
	p.queue.putBack(deferred)
	p.proven = nil
	return cost
}

// settle parks a call that has run, or gives it its answer.
func (p *proposer) settle(c *call, heading heading, result fsm.Result) {
	if result.WaitOn != nil {
		c.claimTicket = result.Ticket
		if p.waits.park(c, result.WaitOn, p.queue.nudge) {
			return
		}
		result.Err = overloaded()
	}
	if result.Err != nil && result.Err.Reason != api.ReasonClaimHeld {
		p.endClaimWait(c)
	}
	p.answers = append(p.answers, answer{c, heading.reply(result)})
}

// endClaimWait gives up a call's place in the line for a claim, if it has one, so that those behind it go on.
// The command takes the renewals' lane, and so runs before whatever the caller sends next.
func (p *proposer) endClaimWait(c *call) {
	if c.claimTicket == 0 {
		return
	}
	request, refusal := p.node.prepareOwn("EndClaimWait", &store.EndClaimWaitRequest{Ticket: c.claimTicket})
	if refusal != nil {
		p.node.log.Error("cannot end a claim's wait, so it keeps its place until that expires", "error", refusal)
		return
	}
	p.queue.addWoken(&call{Request: request, ctx: p.node.ctx, done: func(Reply) {}, swarm: c.swarm, reserved: true})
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
	for _, c := range b.refused {
		c.done(Reply{Err: noCoordinator()})
	}
}

// close answers every call that is left. None of them has had any effect.
func (p *proposer) close() {
	close(p.ended)
	for _, c := range slices.Concat(p.queue.close(), p.proven, p.waits.wakeAll()) {
		c.done(Reply{Err: noCoordinator()})
	}
}

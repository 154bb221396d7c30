package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster/internal/raftnet"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// costlyWork is the cost of an entry, or of the reads after it, past which renewals go by themselves.
const costlyWork = fsm.EntryBudget / 2

// readBudget is the cost past which a batch runs no more reads. It can be small, since reads need no entry.
const readBudget = costlyWork

// proposer serves one epoch. It keeps one entry in flight, and the calls that queue meanwhile form the next batch.
//
// A read is answered only after this node has proved that it still led when the read arrived, so reads are linearizable.
// The commit of the batch's entry is that proof. A batch of only reads uses ReadIndex instead, and logs nothing.
//
// After a costly entry, or costly reads, the waiting renewals get an entry to themselves before anything else runs.
// So a renewal waits for about one costly step at most.
type proposer struct {
	node  *Node
	epoch uint64
	queue *queue
	// handovers ends the epoch between two entries, when no call's outcome is in doubt.
	handovers chan *handover
	ended     chan struct{}

	// The rest belongs to run's goroutine.
	clock      clock
	batchDelay batchDelay
	readIndex  raftnet.ReadIndex
	waits      waits
	// renewalsFirst is set after costly work.
	renewalsFirst bool
	// confirmedReads have had their proof of leadership. They wait here while renewals go first.
	confirmedReads []*call
	// answers are held until the state is unlocked, since a caller's done may read it.
	answers []answer
	// lastPlan is the latest plan of a schedule that has been proposed in this epoch.
	lastPlan uint64
}

// answer is a reply that has yet to be given to its call.
type answer struct {
	to    *call
	reply Reply
}

// batch is the calls that share one entry, or one ReadIndex.
type batch struct {
	entry *store.Batch
	// now is the time that its calls see. due is set if the clocks need an entry even though there is no command.
	now      fsm.Time
	due      bool
	commands []*call
	requests []*fsm.Request
	reads    []*call
	// refused holds the answers to calls that were not admitted, until this node has proved that it still leads.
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
	r := p.node.raft
	for {
		ticked := false
		select {
		case <-p.queue.notify:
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

// step commits one batch, answers its calls, plans schedules, and sets tick for the next reading of the clock.
// An epoch begins with a tick, so its first step needs no call.
func (p *proposer) step(tick *time.Timer, ticked bool) error {
	onlyRenewals := p.renewalsFirst && p.queue.hasRenewals()
	if !onlyRenewals {
		p.batchDelay.wait(p.node.ctx, p.queue)
	}
	calls := p.nextCalls(onlyRenewals)
	if len(calls)+len(p.confirmedReads)+len(p.waits.partlyWoken) == 0 && !ticked {
		return nil
	}
	start := time.Now()
	b := p.newBatch(calls)
	b.onlyRenewals = onlyRenewals
	applied, err := p.commitBatch(b)
	if err != nil {
		b.abandon(err)
		return err
	}
	var unplanned []fsm.Unplanned
	p.node.replica.read(func(m fsm.Machine) {
		p.answer(m, b, applied)
		unplanned = m.Unplanned(maxPlans)
		tick.Stop()
		if wait, pending := p.clock.nextReading(m, b.now); pending {
			tick.Reset(wait)
		}
	})
	p.planSchedules(unplanned)
	p.batchDelay.plan(len(p.answers), p.queue.length(), time.Since(start))
	for _, a := range p.answers {
		a.to.done(a.reply)
	}
	clear(p.answers)
	p.answers = p.answers[:0]
	return nil
}

// nextCalls returns the calls for the next entry, less those whose callers have gone.
func (p *proposer) nextCalls(onlyRenewals bool) []*call {
	for _, c := range p.queue.takeEndedWaits() {
		wasParked := p.waits.unpark(c)
		if wasParked && !p.dropIfCancelled(c) {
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
	c.done(Reply{Err: refuse.Cancelled()})
	return true
}

// commitBatch commits the batch's entry, unless it needs none.
func (p *proposer) commitBatch(b *batch) (fsm.Applied, error) {
	n := p.node
	needsEntry := len(b.commands) > 0 || b.entry.Audit || b.due
	if !needsEntry && len(b.reads)+len(b.refused) > 0 {
		// If the heartbeats do not prove leadership in time, an empty entry must.
		needsEntry = !p.readIndex.Confirm(n.transport, p.epoch, n.transport.Servers())
	}
	if !needsEntry {
		return fsm.Applied{}, nil
	}
	b.now.Stamp(b.entry)
	p.clock.markLogged()
	// The entry moves the state to that time, so the reads use the state's own.
	b.now = fsm.Time{}
	return n.commit(b.entry, b.requests...)
}

// newBatch sorts the calls into commands, reads, and commands that are refused before they are logged.
func (p *proposer) newBatch(calls []*call) *batch {
	now := time.Now()
	b := &batch{entry: &store.Batch{Epoch: p.epoch}, now: p.clock.read()}
	b.commands = make([]*call, 0, len(calls))
	b.requests = make([]*fsm.Request, 0, len(calls))
	b.entry.Commands = make([]*store.Command, 0, len(calls))
	p.node.replica.read(func(m fsm.Machine) {
		for _, c := range calls {
			if c.Command == nil {
				b.reads = append(b.reads, c)
				b.entry.Audit, b.entry.CheckArchive = b.entry.Audit || c.audit, b.entry.CheckArchive || c.checkArchive
			} else if refusal := p.node.admit(m, c.Request); refusal != nil {
				b.refused = append(b.refused, refusedCall{c, refusal})
			} else {
				c.Command.MayWait = now.Before(c.until)
				b.commands = append(b.commands, c)
				b.entry.Commands = append(b.entry.Commands, c.Command)
				b.requests = append(b.requests, c.Request)
			}
		}
		b.due = len(b.commands) == 0 && p.clock.needsEntry(m, b.now)
	})
	return b
}

// answer handles the results of a committed batch, wakes the calls that it unblocks, and runs the reads.
func (p *proposer) answer(m fsm.Machine, b *batch, applied fsm.Applied) {
	header := encodeHeader(m.Header())
	var deferred []*call
	// Park before waking: a later command in this batch may have brought what an earlier one waits for.
	for i, c := range b.commands {
		if result := applied.Results[i]; result.Deferred {
			deferred = append(deferred, c)
		} else {
			c.charge(result)
			p.parkOrAnswer(c, header, result)
		}
	}
	p.queue.putBack(deferred)
	for _, c := range b.refused {
		p.parkOrAnswer(c.call, header, fsm.Result{Err: c.refusal})
	}
	p.confirmedReads = append(p.confirmedReads, b.reads...)
	for _, c := range p.waits.wake(applied.Changed, m.WakeLimit) {
		// A woken read has had its proof of leadership, and needs no entry of its own.
		if c.Command == nil {
			p.confirmedReads = append(p.confirmedReads, c)
		} else {
			p.queue.addWoken(c)
		}
	}
	// Two entries of only renewals never come in a row, or costly renewals would starve the rest.
	p.renewalsFirst = applied.Cost >= costlyWork && !b.onlyRenewals
	if p.renewalsFirst && p.queue.hasRenewals() {
		return
	}
	cost := p.runReads(m, header, b.now)
	if cost >= costlyWork {
		p.renewalsFirst = true
	}
}

// runReads runs the confirmed reads until they have used their budget, and returns their cost. The rest queue again.
func (p *proposer) runReads(m fsm.Machine, header encodedHeader, now fsm.Time) (cost int) {
	var deferred []*call
	started := time.Now()
	for _, c := range p.confirmedReads {
		if c.Slow {
			p.passOn(c)
			continue
		}
		if cost >= readBudget || !c.priority && !p.node.replies.HasRoom(c.swarm) {
			deferred = append(deferred, c)
			continue
		}
		result := m.Read(c.Request, now, started.Before(c.until))
		cost += c.charge(result)
		p.parkOrAnswer(c, header, result)
	}
	p.queue.putBack(deferred)
	p.confirmedReads = nil
	return cost
}

// passOn leaves a confirmed read to the goroutine that serves stale reads. The state only moves forward, so the read
// is still linearizable there.
func (p *proposer) passOn(c *call) {
	c.confirmed = true
	if refusal := p.node.staleReads.add(c); refusal != nil {
		p.answers = append(p.answers, answer{c, Reply{Err: refusal}})
	}
}

// parkOrAnswer parks a call that has run and must wait, and otherwise prepares its answer.
func (p *proposer) parkOrAnswer(c *call, header encodedHeader, result fsm.Result) {
	if result.WaitOn != nil {
		c.claimTicket = result.Ticket
		if p.waits.park(c, result.WaitOn, p.queue.endWait) {
			return
		}
		result.Err = overloaded()
	}
	if result.Err != nil && result.Err.Reason != api.ReasonClaimHeld {
		p.endClaimWait(c)
	}
	p.answers = append(p.answers, answer{c, header.reply(result)})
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
	p.queue.addWoken(&call{Request: request, ctx: p.node.ctx, done: func(Reply) {}, swarm: c.swarm, priority: true})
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
	for _, c := range slices.Concat(p.queue.close(), p.confirmedReads, p.waits.wakeAll()) {
		c.done(Reply{Err: noCoordinator()})
	}
}

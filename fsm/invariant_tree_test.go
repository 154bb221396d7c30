package fsm

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// These are the model's rules for trees, flow control and usage. They scan the tables, and trust no index.

// checkWaits requires that whatever waits has something to wait for, and that no wait is part of a cycle.
func (o *model) checkWaits() {
	running, awaited := map[uint64]bool{}, map[uint64][]uint64{}
	for _, d := range o.m.deliveries.All {
		running[d.MessageId] = running[d.MessageId] || !hasEnded(d)
	}
	for _, wait := range o.m.waits.All {
		o.require(running[wait.Awaited], "%v was left behind", wait)
		awaited[wait.Waiter] = append(awaited[wait.Waiter], wait.Awaited)
	}
	needs := map[uint64][]uint64{}
	for id, d := range o.m.deliveries.All {
		message := o.m.messages.Get(d.MessageId)
		sleeps := d.AvailableNs > o.m.now() && len(d.Inputs) == 0
		o.require(d.Suspended == (len(awaited[id]) > 0) || d.Suspended && sleeps, "%v waits for %v", d, awaited[id])
		o.require(d.State != stateBlocked || !message.AfterEnded || len(awaited[message.Id]) > 0, "%v is blocked for ever", d)
		if waitsForEver(d) {
			needs[message.Id] = append(needs[message.Id], awaited[id]...)
		}
		if d.State == stateBlocked {
			needs[message.Id] = append(needs[message.Id], o.m.blockersOf(message.Id)...)
		}
		if waitsForEver(d) && d.Job != "" {
			outside := slices.ContainsFunc(awaited[id], func(id uint64) bool { return o.m.deliveries.Get(id+1).Job != d.Job })
			o.require(d.WakesAlone == outside, "%v waits for %v", d, awaited[id])
		}
		if parent := o.m.deliveries.Get(d.Parent); parent != nil {
			o.require(d.Job == parent.Job, "%v is not in the job of its parent %v", d, parent)
			o.require(message.Depth == o.m.messages.Get(parent.MessageId).Depth+1, "%v is not one level below %v", message, parent)
		}
	}
	// Peel off what needs nothing that is left. Only a cycle can remain.
	for before := -1; len(needs) != before; {
		before = len(needs)
		maps.DeleteFunc(needs, func(_ uint64, ids []uint64) bool {
			return !slices.ContainsFunc(ids, func(id uint64) bool { return needs[id] != nil })
		})
	}
	o.require(len(needs) == 0, "these messages wait for each other: %v", needs)
}

// checkLanes requires that each lane has one head, and that nothing stays set aside without a cause.
func (o *model) checkLanes() {
	heads := map[laneName]int{}
	for _, d := range o.m.deliveries.All {
		if isInLine(d) && d.FairnessKey != "" {
			heads[laneOf(d)] += countTrue(d.Turn != 0)
		}
		o.require(!d.Parked || isReady(d) && isPaused(o.m.job(jobOf(d))), "%v is parked for nothing", d)
		o.require(d.ThrottledBy == "" || isReady(d) && o.m.throttleOfKey(d) != nil, "%v is throttled for nothing", d)
		o.require(d.Booking == nil || isReady(d) && !isPaused(o.m.job(jobOf(d))), "%v has booked room that it cannot use", d)
	}
	for _, window := range o.m.windows.All {
		per := o.m.throttleByName[name{window.Swarm, window.Throttle}].GetPerNs()
		o.require(window.StartedNs[0]+per > o.m.root.ClockNs, "%v has outlived its period", window)
	}
	for lane, count := range heads {
		o.require(count == 1, "%v has %d heads", lane, count)
	}
}

// checkUsage requires that a job's usage is that of its tasks, unless some have been purged.
func (o *model) checkUsage() {
	sums := map[name]uint64{}
	for _, d := range o.m.deliveries.All {
		sums[jobOf(d)] += amountOf(d.Usage, "tokens")
	}
	for _, job := range o.m.jobRecords.All {
		sum := sums[nameOfJob(job)]
		o.require(amountOf(job.Usage, "tokens") == sum || job.Purged != nil, "%v has tasks that used %d", job, sum)
	}
	for _, memo := range o.m.memos.All {
		d := o.m.deliveries.Get(memo.DeliveryId)
		o.require(d != nil && d.State != stateCompleted, "%v has outlived its task", memo)
	}
}

// checkSpawned requires that a request which spawned something kept within its job's caps, and was counted.
func (o *model) checkSpawned(before *machine) {
	spawned := map[name]uint64{}
	for id, message := range o.m.messages.All {
		if before.messages.Get(id) == nil && (message.Parent != 0 || message.FollowUp) {
			job := o.m.job(jobOfMessage(message))
			spawned[nameOfJob(job)] += uint64(message.Deliveries)
			o.require(message.FollowUp || message.Depth <= cmp.Or(job.MaxDepth, defaultMaxDepth), "%v is too deep for %v", message, job)
		}
	}
	for owner, count := range spawned {
		job := o.m.job(owner)
		o.require(job.Spawned == before.job(owner).GetSpawned()+count && job.Spawned <= cmp.Or(job.MaxTasks, defaultMaxTasks),
			"%v has just spawned %d", job, count)
	}
}

// checkTurns requires that a Take from a queue passes over no key whose turn came earlier, and sends its own key to the back.
func (o *model) checkTurns(before *machine, taken *store.Delivery) {
	was := before.deliveries.Get(taken.Id)
	if !isLaneHead(was) {
		return
	}
	for id, d := range o.m.deliveries.All {
		if !isLaneHead(d) || recipientOf(d) != recipientOf(taken) || d.Priority != taken.Priority {
			continue
		}
		if d.FairnessKey == taken.FairnessKey {
			o.require(d.Turn >= taken.Fence, "%v did not go to the back after %v", d, taken)
		} else if d.ThrottledBy == "" && before.deliveries.Get(id).GetThrottledBy() == "" {
			o.require(d.Turn >= was.Turn, "%v passed over %v", was, d)
		}
	}
}

// checkSchedules requires that each schedule has a next time or waits for one, and that each occurrence is one job.
func (o *model) checkSchedules() {
	for serial, s := range o.m.schedules.All {
		o.require(countTrue(s.Paused, s.Plan != 0, s.NextMs != 0) == 1 || s.Plan == 0 && s.NextMs == 0 && o.neverOccurs[serial],
			"%v has no next time, or more than one", s)
		o.require(s.NextMs == 0 || s.NextMs > s.LastMs && s.NextNs > o.m.now(), "%v is overdue, or would repeat an occurrence", s)
		old := o.schedules[serial]
		o.require(s.Sent >= old.GetSent() && (s.Sent > old.GetSent()) == (s.LastMs > old.GetLastMs()), "%v became %v", old, s)
		if s.Sent > old.GetSent() && !o.stepwise {
			o.require(o.m.all.Has(name{s.Swarm, s.LastJob}), "%v sent nothing", s)
			last := name{s.Swarm, old.GetLastJob()}
			overlaps := o.m.inState[stateAccepted].Count(last) > 0 && last.local != s.LastJob
			o.require(!overlaps || s.Overlap == api.Overlap_OVERLAP_ALLOW, "%v did not wait for %v", s, last)
		}
		o.schedules[serial] = s
	}
}

func withoutUsage(d *store.Delivery) *store.Delivery {
	d = proto.CloneOf(d)
	d.Usage = nil
	for _, attempt := range d.History {
		attempt.LateUsageCounted, attempt.LateMemo = false, ""
	}
	// A task that has no job gets one when another delivery of its message spawns a child.
	d.Job = ""
	return d
}

func hasMoreUsageOrDeadWork(before, after *machine) bool {
	for id, d := range after.deliveries.All {
		old := before.deliveries.Get(id)
		usageGrew := !slices.EqualFunc(old.GetUsage(), d.Usage, func(a, b *store.Amount) bool { return proto.Equal(a, b) })
		neverStarts := after.whyNeverStarts(recipientOf(d), after.costOfTask(d)) != ""
		if old != nil && (usageGrew || neverStarts && d.State == stateDead && old.State != stateDead) {
			return true
		}
	}
	return false
}

type start struct {
	clockNs int64
	units   uint64
}

// checkStarts requires that each task which a Take has started was allowed to by every pause and throttle.
func (o *model) checkStarts(before *machine, req request, reply proto.Message) {
	var taken []*api.Delivery
	switch reply := reply.(type) {
	case *api.TakeResponse:
		taken = reply.Deliveries
		if len(taken) > 0 && req.(*api.TakeRequest).DeliveryId == 0 {
			o.checkTurns(before, o.m.deliveries.Get(taken[0].Id))
		}
	case *api.CommitResponse:
		for _, result := range reply.Results {
			taken = append(taken, result.GetTake().GetDeliveries()...)
		}
	case *api.SetThrottleResponse, *api.RemoveThrottleResponse, *api.ApplyWorkloadResponse, *api.RemoveSwarmResponse:
		clear(o.starts)
	}
	for _, shown := range taken {
		// A Take that names a task which its lease already holds starts nothing.
		if d := o.m.deliveries.Get(shown.Id); d != nil && shown.Fence > before.root.Revision {
			o.require(!before.job(jobOf(d)).GetPaused(), "%v started in a paused job", d)
			o.require(!o.m.settingsOf[recipientOf(d)].GetPaused(), "%v started in a paused queue", d)
			// An earlier step of a Commit can only add to the usage.
			for _, budget := range before.job(jobOf(d)).GetBudget() {
				o.require(showAmounts(before.job(jobOf(d)).Usage)[budget.Name] < budget.Amount, "%v started past its job's budget", d)
			}
			for _, throttle := range o.m.throttlesOf(recipientOf(d)) {
				o.checkStartUnder(throttle, d, o.bookedBefore(before, throttle, d))
			}
		}
	}
}

// bookedBefore returns the costs of the tasks of other queues that had booked room under a throttle before this one, and still wait.
func (o *model) bookedBefore(before *machine, throttle *store.Throttle, d *store.Delivery) (costs []uint64) {
	own := before.deliveries.Get(d.Id).GetBooking()
	for id, other := range before.deliveries.All {
		limit := limitOf(throttle, d)
		waits := slices.Contains(bookedLimits(other), limit) && slices.Contains(bookedLimits(o.m.deliveries.Get(id)), limit) &&
			o.m.bookedThrottle(other, limit) != nil
		if waits && other.Recipient != d.Recipient && (own == nil || other.Booking.Ticket < own.Ticket) {
			costs = append(costs, o.m.costOfTask(other))
		}
	}
	return costs
}

func (o *model) checkStartUnder(throttle *store.Throttle, d *store.Delivery, booked []uint64) {
	o.require(throttle.CoolDown == nil || throttle.CoolDown.Step > 0, "%v started during the cool-down of %v", d, throttle)
	running := len(booked)
	for _, other := range o.m.deliveries.All {
		shares := slices.Contains(o.m.throttlesOf(recipientOf(other)), throttle) && limitOf(throttle, other) == limitOf(throttle, d)
		running += countTrue(shares && other.State == stateAccepted)
	}
	o.require(throttle.Concurrency == 0 || running <= int(throttle.Concurrency), "%d tasks run or have booked under %v", running, throttle)

	window, now := limitOf(throttle, d), o.m.root.ClockNs
	o.starts[window] = append(o.starts[window], start{now, o.m.costOfTask(d)})
	var units uint64
	for _, cost := range booked {
		units += cost
	}
	for _, s := range o.starts[window] {
		if s.clockNs > now-throttle.PerNs {
			units += s.units
		}
	}
	o.require(throttle.Rate == 0 || units <= throttle.Rate, "%d units started or are booked in one window of %v", units, throttle)
}

// checkSupply requires that a Take changes a task of any queue whose takers would be woken. Otherwise they would be
// woken again for ever. The taker must be allowed to take from every queue.
func (o *model) checkSupply(taker string) {
	for queue := range allCounters(&o.m.queues) {
		supply, _ := o.m.WakeLimit(Topic{kind: topicWork, name: name{queue.swarm, typeQueue + queue.local}})
		if supply == 0 {
			continue
		}
		trial := *o.world
		trial.m, trial.twin = restored(o.t, o.m), nil
		trial.must(taker + " Take queue=" + queue.local)
		unchanged := slices.EqualFunc(o.m.deliveries.Values(), trial.m.deliveries.Values(), func(a, b *store.Delivery) bool {
			return proto.Equal(a, b)
		})
		o.require(!unchanged, "%v would wake %d takers for nothing", queue, supply)
	}
}
